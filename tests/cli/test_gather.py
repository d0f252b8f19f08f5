"""Gathering from nodes that misbehave, with scripts in Slurm's place. tests/cluster has the real one."""

import json
import os
import unittest

from profiles import counts
from test_records import LAUNCH, RecordTest

# Node 0 is this host, with a folder of records of its own.
HONEST_NODE = """while [ "${1#/}" = "$1" ]; do shift; done
GPUSHIM_DIR=$node "$@" 2>&1 | sed 's/^/0: /'
"""


class Gather(RecordTest):
    def setUp(self):
        super().setUp()
        self.variables = {"PATH": f"{self.folder}:{os.environ['PATH']}", "SECRET": "hunter2"}
        self.start(LAUNCH, "far", 5, 5000, "wait", SLURM_JOB_ID=12, GPUSHIM_DIR=self.folder / "node")
        self.script("scontrol", "")

    def script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\nnode={self.folder}/node\n{text}\n")
        (self.folder / name).chmod(0o755)

    def ask(self, job, srun, nodes=1, state="RUNNING", status=0):
        self.script("squeue", f"echo 12 10_2 {os.geteuid()} {os.getegid()} {nodes} 1000 {state}")
        self.script("srun", srun)
        result = self.gpushim("report", "--job", job, "-f", "json", status=status, **self.variables)
        self.said = result.stderr
        return json.loads(result.stdout or "null")

    def test_a_task_of_an_array_is_found_by_either_name(self):
        for job in "12", "10_2":
            self.assertEqual(counts(self.ask(job, HONEST_NODE)["kernels"]), {"far": 5})
            self.assertEqual(self.said, "")

    def test_a_node_that_breaks_off_is_missed_and_its_words_stay_text(self):
        broken = r"printf '1: @far\n1: +0123\n1: \033[2Jno memory\n9: +0\n9: .\n'"
        profile = self.ask("12", HONEST_NODE + broken, nodes=2)
        self.assertEqual(counts(profile["kernels"]), {"far": 5})
        self.assertIn(
            "Only 1 of the job's 2 nodes answered", " ".join(each["text"] for each in profile["notes"])
        )
        self.assertRegex(self.said, "gpushim: far: .*no memory")
        self.assertNotIn("\033", self.said)

    def test_a_file_that_is_no_profile_costs_no_other(self):
        profile = self.ask("12", HONEST_NODE + r"printf '1: +0123\n1: .\n1: !\n'", nodes=2)
        self.assertEqual(counts(profile["kernels"]), {"far": 5})
        self.assertIn("is missing from the report", self.said)

    def test_the_askers_variables_do_not_reach_the_job(self):
        self.ask("12", "env >$node/variables\n" + HONEST_NODE)
        self.assertNotIn("hunter2", (self.folder / "node/variables").read_text())

    def test_a_job_that_takes_no_step_is_not_asked(self):
        self.ask("12", HONEST_NODE, state="SUSPENDED", status=2)
        self.assertIn("job 12 is SUSPENDED", self.said)

    def test_without_slurm_a_trace_takes_the_jobs_processes_on_this_host(self):
        self.script("squeue", "exit 1")
        job = self.start(LAUNCH, "near", 5, 5000, "wait", PBS_JOBID="7.pbs")
        other = self.start(LAUNCH, "near", 5, 5000, "wait", PBS_JOBID="8.pbs")
        said = self.gpushim("trace", "--job", "7.pbs", "--for", "1ms", status=2, **self.variables).stderr
        self.assertIn(f"process {job.pid} finished no GPU work", said)
        self.assertNotIn(f"process {other.pid}", said)

    def test_diff_refuses_a_job_whose_nodes_did_not_all_answer_in_full(self):
        for srun, nodes in (HONEST_NODE, 2), (HONEST_NODE + "exit 2", 1):
            job = self.ask("12", srun, nodes)
            job["processes"][0] |= {"running": False, "complete": True}
            self.save("job.json", job)
            self.assert_refused(
                "diff",
                "job.json",
                "job.json",
                "--fail-above=5%",
                saying="job.json is incomplete.* may be missing",
            )


if __name__ == "__main__":
    unittest.main()
