"""One user's archive: who a process is, how it gets there, and how a job is found again."""

import gzip
import json
import os
import pwd
import random
import re
import shutil
import subprocess
import time
import unittest

from archiving import LAUNCH, ArchiveTest, launches
from harness import SHIM, row

IDENTITY = "scheduler", "job", "step", "given_gpus"
SLURM = {"SLURM_JOB_ID": 12, "SLURM_JOB_GPUS": "4,5,6", "CUDA_VISIBLE_DEVICES": "0"}
POD = {"KUBERNETES_SERVICE_HOST": "kubernetes", "HOSTNAME": "train-0", "NVIDIA_VISIBLE_DEVICES": "GPU-a0"}


class Identity(ArchiveTest):
    def process(self, *command, **variables):
        return self.profile(*command, LAUNCH, "k", 1, 5000, **variables)["processes"][0]

    def test_each_scheduler_is_known(self):
        for variables, expected in (
            ({"HOSTNAME": "desk", "CUDA_VISIBLE_DEVICES": 0}, ("", "", "", "")),
            (SLURM, ("Slurm", "12", "", "4,5,6")),
            (SLURM | POD | {"SLURM_STEP_ID": 2, "SLURM_STEP_GPUS": 5}, ("Slurm", "12", "2", "5")),
            ({"PBS_JOBID": "31.head", "CUDA_VISIBLE_DEVICES": 0}, ("PBS", "31.head", "", "0")),
            (
                {"LSB_JOBID": 9, "LSB_JOBINDEX": 3, "CUDA_VISIBLE_DEVICES_ORIG": "2,3"},
                ("LSF", "9", "3", "2,3"),
            ),
            ({"LSB_JOBID": 9, "LSB_JOBINDEX": 3, "LSB_BATCH_JID": "9[3]"}, ("LSF", "9[3]", "", "")),
            (POD, ("Kubernetes", "train-0", "", "GPU-a0")),
            (POD | {"NVIDIA_VISIBLE_DEVICES": "all"}, ("Kubernetes", "train-0", "", "")),
        ):
            with self.subTest(variables):
                process = self.process(USER="somebody-else", **variables)
                self.assertEqual(tuple(process[key] for key in IDENTITY), expected)
                self.assertEqual(process["user"], pwd.getpwuid(os.geteuid()).pw_name)

    def test_given_gpus_keep_their_names_inside_a_device_cgroup(self):
        for gpus, given, uuids, index in (
            (2, "2,5", ["a0", "a1"], "5"),
            (4, "1,3", ["a1", "a3"], "1"),
            (1, "2,5", [], "0"),
        ):
            shutil.rmtree(self.archive, ignore_errors=True)
            machine = {"SIM_GPUS": ",".join(["h100"] * gpus), "SIM_STATE": self.folder / f"machine{gpus}"}
            process = self.process(
                SLURM_JOB_ID=1, SLURM_JOB_GPUS=given, CUDA_VISIBLE_DEVICES=min(gpus - 1, 1), **machine
            )
            self.assertEqual(re.findall("GPU-(..)", process["given_uuids"]), uuids)
            (entry,) = self.entries()
            self.assertEqual((entry[6], entry[12]), (process["given_uuids"] or given, index))

    def test_a_job_begins_with_its_first_process_unless_the_scheduler_tells(self):
        before = time.time() * 1e6 - 20_000  # a process's start is known to a tick
        process = self.process("sh", "-c", 'sleep 0.2; "$@"; true', "sh", **SLURM)
        times = [process[key] for key in ("job_began_us", "began_us", "start_us", "ended_us")]
        self.assertEqual([before, *times], sorted([before, *times]))
        self.assertGreater(process["began_us"] - process["job_began_us"], 170_000)
        self.assertLess(process["ended_us"], time.time() * 1e6)
        self.assertEqual(self.process(SLURM_JOB_START_TIME=1000, **SLURM)["job_began_us"], 1000_000_000)


class Leaving(ArchiveTest):
    def test_every_process_leaves_its_profile_whatever_the_output(self):
        for output in "none", "stderr", "a.html":
            self.launch("k", 2, GPUSHIM_OUTPUT=output)
        self.launch("outside", job=None)
        self.assertEqual(self.archived(), {"k": 6, "outside": 1})
        self.assertEqual(len(self.entries()), 4)

    def test_workers_and_a_run_s_killed_processes_need_no_help(self):
        self.launch("worker", 2, "_exit", 3)
        self.gpushim(
            "run",
            "--archive=archive",
            "sh",
            "-c",
            "cd run; $0 whole 1 5000; $0 killed 4 5000 kill; true",
            LAUNCH,
        )
        self.assertEqual(self.archived(), {"worker": 6, "whole": 1, "killed": 4})
        self.assertEqual(self.gpushim("archive").stdout, "")

    def test_the_verb_adds_the_killed_and_compresses_each_once(self):
        self.launch("whole")
        self.launch("killed", 3, "kill")
        (path,) = self.paths()
        first, size = gzip.decompress(path.read_bytes()), path.stat().st_size
        self.assertRegex(self.gpushim("archive").stdout, "^Added 1 process of ")
        self.assertEqual(self.gpushim("archive").stdout, "")
        self.assertEqual(len(self.entries()), 2)
        self.assertLess(path.stat().st_size, size)
        packed = path.stat().st_ino, path.stat().st_mtime_ns
        for record in self.folder.glob("run/*/*.record"):  # as if the marking had been lost
            record.chmod(0o600)
        self.gpushim("archive")
        self.assertEqual(self.archived(), {"whole": 1, "killed": 3})
        self.assertEqual((path.stat().st_ino, path.stat().st_mtime_ns), packed)
        self.assertEqual(gzip.decompress(path.read_bytes()), first)

    def test_records_wait_for_the_archive_past_the_usual_limit(self):
        self.run_program("sh", "-c", "for i in $(seq 140); do $0 killed 1 5000 _exit; done", LAUNCH)
        self.launch("other", GPUSHIM_ARCHIVE=None)
        self.gpushim("archive")
        self.assertEqual(self.archived(), {"killed": 140, "other": 1})
        self.launch("next")
        self.assertEqual(len(list(self.folder.glob("run/*/*.record"))), 129)

    def test_a_missing_archive_loses_nothing_even_in_a_sweep(self):
        self.archive = self.folder / "unmounted/archive"
        self.assertRegex(
            self.launch("k").stderr, "cannot add to the archive .*No such file.*`gpushim archive`"
        )
        wait = "until [ $(find run -name '*.record' -perm -1000 | wc -l) -gt 60 ]; do sleep 0.05; done"
        self.gpushim("run", "-o", "a.json", "sh", "-c", f"$0 swept 1 5000 _exit 70; {wait}", LAUNCH)
        self.assertEqual(launches(json.loads((self.folder / "a.json").read_text())), {"swept": 70})
        self.assertIn("No such file", self.gpushim("archive", status=2).stderr)
        self.archive.mkdir(parents=True)
        self.gpushim("archive")
        self.assertEqual(self.archived(), {"k": 1, "swept": 70})

    def test_a_profile_arrives_though_the_library_is_gone_or_replaced(self):
        library = self.folder / "libgpushim.so"
        for name, content in ("gone", None), ("empty", b""), ("same", SHIM.read_bytes()):
            library.unlink(missing_ok=True)
            shutil.copy(SHIM, library)
            command, pipes = (
                (LAUNCH, name, "1", "5000", "wait"),
                {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE},
            )
            with subprocess.Popen(command, env=self.environment(LD_PRELOAD=library), **pipes) as process:
                process.stdout.readline()
                library.unlink()
                if content is not None:
                    library.write_bytes(content)
        self.assertEqual(self.archived(), {"gone": 1, "empty": 1, "same": 1})

    @unittest.skipUnless(shutil.which("valgrind"), "needs Valgrind")
    def test_a_program_under_valgrind_ends_as_it_would_have(self):
        self.run_program("valgrind", "--tool=none", LAUNCH, "k", 1, 5000)
        self.gpushim("archive")  # it may have been too slow to wait for
        self.assertEqual(self.archived(), {"k": 1})

    def test_with_no_other_copy_the_report_goes_to_stderr(self):
        (self.folder / "file").touch()
        said = self.launch("my_kernel", GPUSHIM_ARCHIVE="file/a", GPUSHIM_DIR="file").stderr
        self.assertRegex(said, "Not a directory(?s:.*)my_kernel")

    def test_any_name_of_a_job_stays_inside_the_archive(self):
        names = "../../x", "a\tb\nc", "é" * 300, "."
        for count, name in enumerate(names, 1):
            self.launch("k", count, job=name)
        self.assertEqual([launches(self.job(name)) for name in names], [{"k": n} for n in (1, 2, 3, 4)])
        self.assertEqual(len({len(entry) for entry in self.entries()}), 1)


class Jobs(ArchiveTest):
    def test_a_job_is_its_archived_killed_and_running_processes_each_once(self):
        self.launch("whole", 1, SLURM_STEP_ID=0)
        self.launch("killed", 2, "kill", SLURM_STEP_ID=1)
        self.launch("another", job=77)
        with subprocess.Popen(
            [LAUNCH, "running", "3", "5000", "wait"],
            env=self.environment(SLURM_JOB_ID=7),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            process.stdout.readline()
            self.assertEqual(launches(self.job(7, "--here")), {"killed": 2, "running": 3})
            self.gpushim("archive")
            for record in self.folder.glob("run/*/*.record"):
                record.chmod(0o600)
            whole = self.job(" 7 ")
        self.assertEqual(launches(whole), {"whole": 1, "killed": 2, "running": 3})
        row(whole["processes"], running=True, pid=process.pid)
        shutil.rmtree(self.folder / "run")
        self.assertEqual(launches(self.job()), launches(whole))

    def test_a_job_of_pbs_is_found_without_its_server(self):
        self.launch("k", job=None, PBS_JOBID="31.head")
        self.assertEqual([launches(self.job(name)) for name in ("31", "31.head")], [{"k": 1}] * 2)
        self.launch("k", job=None, PBS_JOBID="31.other")
        self.assertRegex(self.gpushim("report", "--job", 31).stdout, r"mixes jobs 31\.\w+ and 31\.")

    def test_an_ended_part_of_an_array_or_a_heterogeneous_job_is_found_by_its_shown_name(self):
        sacct = self.folder / "sacct"
        sacct.write_text("#!/bin/sh\nprintf '%s\\n' '6|5_10' '7|5_1' '8|3+1'\n")
        sacct.chmod(0o755)
        for job in 6, 7, 8:
            self.launch("k", job, job=job)
        found = [launches(self.job(name, PATH=self.folder)) for name in ("5_1", "3+1")]
        self.assertEqual(found, [{"k": 7}, {"k": 8}])

    def test_what_is_not_found_gets_its_cause(self):
        self.launch("k")
        for words, variables, cause in (
            (["--job", "7.0"], {}, "nothing of job 7.0.* without a step"),
            (["--job", "7"], {"GPUSHIM_ARCHIVE": None}, "no archive is named"),
            (["--job", "7", "--archive", "nowhere"], {}, "nowhere: No such file"),
            (["--job", "7", "a.json"], {}, "no other input"),
            (["--here"], {}, "need --job"),
        ):
            self.assertRegex(self.gpushim("report", *words, status=2, **variables).stderr, cause)

    def job_line(self, *words):
        text = self.gpushim("report", "--job", 7, *words).stdout
        return " ".join(re.search(r"^Job +(.*(\n {4}.*)*)", text, re.M)[1].split())

    def test_a_job_that_uses_one_of_four_gpus_and_starts_late_is_mostly_wasted(self):
        given = {"SLURM_JOB_GPUS": "0,1,2,3", "SLURM_JOB_START_TIME": int(time.time()) - 4, "SLURM_PROCID": 0}
        self.run_program(LAUNCH, "k", 100, 2_000_000, SLURM_JOB_ID=7, SIM_REALTIME=1, **given)
        profile = self.job()
        (process,), (gpu,) = profile["processes"], profile["gpus"]
        share = gpu["busy_ns"] / (4 * 1000 * (process["ended_us"] - given["SLURM_JOB_START_TIME"] * 10**6))
        said = (
            r"^Mostly wasted: .*Slurm job 7 had 4 GPUs for .* used 1, beginning after .*at work for ([\d.]+)%"
        )
        self.assertAlmostEqual(float(re.search(said, self.job_line())[1]), 100 * share, delta=0.06)
        self.assertRegex(self.job_line("--rank", 0), r"^\S+'s Slurm job 7. This process had 4 GPUs")
        self.assertRegex(self.job_line("--name", "k"), r"^\S+'s Slurm job 7$")

    def test_the_time_between_two_runs_of_one_name_is_not_held(self):
        for gpu in 0, 1:
            self.launch("k", SLURM_JOB_GPUS=gpu, CUDA_VISIBLE_DEVICES=gpu, SIM_GPUS=2)
        for hour, path in enumerate(self.paths()):
            profile, began = json.loads(gzip.decompress(path.read_bytes())), 10**15 + hour * 3600 * 10**6
            profile["processes"][0] |= {"job_began_us": began, "start_us": began, "ended_us": began + 10**7}
            profile["processes"][0]["wall_ns"] = 10**10
            profile["gpus"][0]["busy_ns"] = 9 * 10**9
            path.write_text(json.dumps(profile))
        self.assertRegex(self.job_line(), r"^\S+'s .* for 90.0% of .* 2 separate spells .* within 1\.00 h")

    def test_waiting_in_collectives_is_not_work(self):
        self.launch("k", SLURM_JOB_GPUS=0)
        profile = self.job()
        profile["holds"][0] |= {"began_us": 1, "ended_us": 10_000_001}
        for waiting, said in (
            (0, r"Job +\S+'s .* 90.0% of the GPU time held\."),
            (7, "wasted.* 20.0% .* for 70.0%"),
        ):
            profile["gpus"][0] |= {"busy_ns": 9 * 10**9, "waiting_ns": waiting * 10**9}
            (self.folder / "a.json").write_text(json.dumps(profile))
            self.assertRegex(" ".join(self.gpushim("report", "a.json").stdout.split()), said)

    def test_the_time_in_which_profiling_was_paused_is_not_called_wasted(self):
        self.launch("k", SLURM_JOB_GPUS=0)
        profile = self.job()
        profile["holds"][0] |= {"began_us": 1, "ended_us": 10_000_001}
        for wall_ns, is_known in (10**10, True), (10**9, False):
            profile["processes"][0] |= {"start_us": 1, "ended_us": 10_000_001, "wall_ns": wall_ns}
            (self.folder / "a.json").write_text(json.dumps(profile))
            text = self.gpushim("report", "a.json").stdout
            self.assertEqual(("wasted" in text, "at work" in text), (is_known, is_known))

    def test_an_epilog_notes_a_job_that_never_used_its_gpus(self):
        squeue = self.folder / "squeue"
        squeue.write_text(f"#!/bin/sh\necho {int(time.time()) - 7200}\n")
        squeue.chmod(0o755)
        epilog = {"SLURM_SCRIPT_CONTEXT": "epilog_slurmd", "SLURM_JOB_UID": os.geteuid(), "SLURM_JOB_ID": 7}
        epilog |= {"PATH": f"{self.folder}:{os.environ['PATH']}", "SIM_GPUS": "h100,h100,h100"}
        self.gpushim("archive", **epilog)
        self.assertEqual(self.entries(), [])
        for _ in range(2):
            self.gpushim("archive", SLURM_JOB_GPUS="1,2", **epilog)
        self.assertRegex(self.job_line(), r"^Mostly wasted: job 7 had 2 GPUs for 2\.0\d h, and no CUDA work")
        held = {(entry[0], entry[12], entry[13][:6]) for entry in self.entries()}
        self.assertEqual(held, {("hold", "1", "GPU-a1"), ("hold", "2", "GPU-a2")})

    def test_cron_notes_a_job_once_it_has_gone_and_no_time_counts_twice(self):
        began = int(time.time()) - 7200
        job = {"SLURM_JOB_ID": 7, "SLURM_JOB_GPUS": "0,1", "SLURM_JOB_START_TIME": began}
        job["GPUSHIM_ARCHIVE"] = f"{self.archive}/"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(
            ["sh", "-c", "echo; read line"], env=self.environment(False, **job), **pipes
        ) as idle:
            idle.stdout.readline()
            self.gpushim("archive")
            self.assertEqual(self.entries(), [])
        for _ in range(2):
            self.gpushim("archive")
        self.assertEqual([entry[:2] for entry in self.entries()], [["hold", "7"]] * 2)
        self.gpushim("archive", "--job=7", "--gpus=0,1", f"--began={began + 3600}", f"--user={os.geteuid()}")
        self.assertRegex(self.job_line(), r"had 2 GPUs for 2\.0\d h")

    def test_a_hold_needs_all_its_facts(self):
        self.assertIn("without --began", self.gpushim("archive", "--job=7", "--gpus=0", status=2).stderr)
        self.assertIn("a past Unix time", self.gpushim("archive", "--began=noon", status=2).stderr)
        self.assertIn("need --job", self.gpushim("archive", "--gpus=0", "--began=1", status=2).stderr)
        for gpus in "all", "first", "0,GPU-a1":
            self.assertIn("or else UUIDs", self.gpushim("archive", "--gpus", gpus, status=2).stderr)

    def test_a_hold_waits_for_a_missing_archive_and_keeps_its_end(self):
        self.archive = self.folder / "unmounted/archive"
        hold = "--began=1000", f"--user={os.geteuid()}"
        self.gpushim("archive", "--job=7", "--gpus=0,2-3", *hold, status=2)
        failed = time.time() * 1e6
        self.archive.mkdir(parents=True)
        for _ in range(2):
            self.gpushim("archive", "--job=8", "--gpus=", *hold)
        self.assertEqual([(entry[1], entry[12]) for entry in self.entries()], [("7", gpu) for gpu in "023"])
        self.assertLess(int(self.entries()[0][10]), failed)


class Expiry(ArchiveTest):
    def plant(self, days_ago, job, size=4096):
        day = time.strftime("%Y-%m-%d", time.gmtime(time.time() - days_ago * 86400))
        folder = self.archive / str(os.geteuid()) / day / f"job-{job}"
        folder.mkdir(parents=True)
        (folder / "node-1-1.json.gz").write_bytes(gzip.compress(random.Random(job).randbytes(size)))
        (folder.parent / "node.index").write_text("x")
        (folder / "node-1-1.json.gz").chmod(0o400)
        os.utime(folder, (job, job))

    def left(self):
        return sorted(path.parent.name for path in self.paths())

    def test_old_days_go_whole_and_only_when_asked(self):
        for days in 0, 9, 12:
            self.plant(days, days)
        (stranger := self.archive / "notes/2001-01-01/a.index").parent.mkdir(parents=True)
        stranger.touch()
        for mistake in "10", "6m":
            self.assertIn("with a unit", self.gpushim("archive", "--keep", mistake, status=2).stderr)
        self.gpushim("archive")
        self.assertEqual(len(self.left()), 3)
        self.assertIn("Removed 2 files", self.gpushim("archive", "--keep", "10 Days").stdout)
        self.assertEqual(self.left(), ["job-0", "job-9"])
        self.assertEqual(len(os.listdir(self.archive / str(os.geteuid()))), 2)
        self.assertTrue(stranger.exists())

    def test_the_oldest_jobs_go_for_room_and_the_indexes_last(self):
        for days, job in (3, 1), (1, 9), (1, 10), (0, 11):
            self.plant(days, job, 1 << 20)
        self.gpushim("archive", "--max-size", "2.5M")
        self.assertEqual((self.left(), len(self.entries())), (["job-10", "job-11"], 3))
        self.gpushim("archive", "--max-size", "5K")
        self.assertEqual((self.left(), len(self.entries())), ([], 1))


if __name__ == "__main__":
    unittest.main()
