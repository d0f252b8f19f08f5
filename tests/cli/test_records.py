"""The verbs on the records of real processes, on the simulated machine."""

import json
import re
import signal
import subprocess
import unittest

from harness import BUILD, CLI, row
from profiles import CommandTest, counts

LAUNCH = BUILD / "tests/cli/launch"


class RecordTest(CommandTest):
    def start(self, *command, shim=True, **variables):
        """Returns once the program has launched its kernels."""
        pipes = {name: subprocess.PIPE for name in ("stdin", "stdout", "stderr")}
        words = [str(word) for word in command]
        process = subprocess.Popen(
            words, env=self.environment(shim, **variables), cwd=self.folder, text=True, **pipes
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(lambda: process.stderr.closed or process.communicate())  # waits for its children too
        self.addCleanup(process.kill)
        self.assertEqual(process.stdout.readline(), "ready\n")
        return process

    def records(self):
        return list(self.folder.glob("run/records-*/*.record"))


class Run(RecordTest):
    def merged(self, script, status=0, **variables):
        self.gpushim("run", "-o", "out.json", "sh", "-c", script, LAUNCH, status=status, **variables)
        return json.loads((self.folder / "out.json").read_text())

    def test_every_process_is_in_the_report_however_it_ends(self):
        result = self.merged(
            "$0 a 1 5000; $0 a 2 5000 _exit 3; $0 a 10 5000 exec; exec $0 b 7 5000 kill", -signal.SIGKILL
        )
        self.assertEqual(counts(result["kernels"]), {"a": 27, "b": 7})
        self.assertEqual(sorted(each["complete"] for each in result["processes"]), [False] * 5 + [True] * 2)

    def test_there_is_one_report_and_only_on_stderr(self):
        result = self.gpushim("run", "sh", "-c", "$0 my_kernel 3 5000; $0 my_kernel 4 5000", LAUNCH)
        self.assertEqual(result.stdout, "")
        self.assertEqual(len(re.findall(r"^  cuLaunchKernel ", result.stderr, re.M)), 1)
        self.assertRegex(result.stderr, r"my_kernel .* 7 ")

    def test_any_format_is_written_or_else_text_goes_to_stderr(self):
        self.gpushim("run", "-o", "out.prom", LAUNCH, "my_kernel", 3, 5000)
        self.assertIn('kernel_launches{kernel="my_kernel"} 3', (self.folder / "out.prom").read_text())
        result = self.gpushim("run", "-o", "no/out.html", LAUNCH, "my_kernel", 3, 5000)
        self.assertRegex(result.stderr, r"no/out.html: No such file(?s:.*)my_kernel")

    def test_the_report_comes_after_a_signal(self):
        run = self.start(CLI, "run", LAUNCH, "my_kernel", 3, 5000, "wait", shim=False)
        run.terminate()
        self.assertEqual(run.wait(), -signal.SIGTERM)
        self.assertIn("my_kernel", run.stderr.read())

    def test_a_sites_silence_does_not_take_the_report_from_a_run(self):
        command = LAUNCH, "my_kernel", 3, 5000
        for value in "none", " OFF", "0":
            self.assertIn("my_kernel", self.gpushim("run", *command, GPUSHIM_OUTPUT=value).stderr)
        self.assertIn("GPUSHIM_TIMING is off", self.gpushim("run", *command, GPUSHIM_TIMING="off").stderr)
        for flag in "--output=none", "--timing=off":
            self.assertNotRegex(self.gpushim("run", flag, *command).stderr, "my_kernel|no report")

    def test_runs_side_by_side_keep_apart(self):
        self.start(CLI, "run", LAUNCH, "other", 3, 5000, "wait", shim=False)
        self.assertEqual(counts(self.merged("$0 mine 1 5000")["kernels"]), {"mine": 1})

    def test_a_relative_folder_holds_after_cd(self):
        self.assertEqual(
            counts(self.merged("cd /; $0 a 1 5000 _exit", GPUSHIM_DIR="here")["kernels"]), {"a": 1}
        )

    def test_a_run_without_cuda_replaces_an_old_profile(self):
        self.merged("$0 a 1 5000")
        self.assertEqual(self.merged("true")["kernels"], [])

    def test_a_run_without_timing_replaces_an_old_profile_and_says_why(self):
        old = self.save("old.json", self.merged("$0 a 1 5000"))
        result = self.gpushim("run", "--timing=off", "-o", "out.json", LAUNCH, "a", 1, 5000)
        self.assertIn("GPUSHIM_TIMING is off", result.stderr)
        self.assertEqual(self.report("out.json")["kernels"], [])
        refusal = self.gpushim("diff", old, "out.json", "--fail-above=5%", status=2).stderr
        self.assertNotIn("modes differ", refusal)
        self.assertRegex(
            self.gpushim("report", "out.json").stdout, "was measured(?s:.*)GPUSHIM_TIMING was off"
        )

    def test_diff_refuses_a_run_that_lacks_a_record(self):
        result = self.merged("$0 a 1 5000 _exit; truncate -s 4096 run/records-*/*.record; $0 a 1 5000")
        self.assertEqual([each["complete"] for each in result["processes"]], [True])
        self.assert_refused(
            "diff", "out.json", "out.json", "--fail-above=5%", saying="incomplete.*its record"
        )

    def test_a_sweep_is_counted_exactly_in_bounded_space(self):
        wait = "while [ $(ls run/records-* | wc -l) -gt 70 ]; do sleep 0.05; done"
        result = self.merged(f"$0 a 2 5000 _exit 400; {wait}")
        self.assertEqual((counts(result["kernels"]), len(result["processes"])), ({"a": 800}, 400))

    def test_without_a_usable_folder_processes_report_by_themselves(self):
        (self.folder / "file").touch()
        result = self.gpushim("run", LAUNCH, "my_kernel", 1, 5000, GPUSHIM_DIR=self.folder / "file")
        self.assertRegex(result.stderr, r"cannot keep records in .*file(?s:.*)my_kernel")

    def test_a_process_that_outlives_the_run_reports_by_itself(self):
        run = self.start(
            CLI, "run", "sh", "-c", "exec 3<&0; $0 late 1 5000 wait <&3 & exec sleep 60", LAUNCH, shim=False
        )
        run.terminate()
        run.wait()
        self.assertEqual(len(re.findall(r"^  cuLaunchKernel ", run.communicate("\n")[1], re.M)), 2)


class Report(RecordTest):
    def test_a_pid_is_read_while_it_runs_and_after_a_kill(self):
        process = self.start(LAUNCH, "a", 5, 5000, "wait")
        self.run_program(LAUNCH, "other", 1, 5000)
        for running in True, False:
            result = self.report("--pid", process.pid)
            self.assertEqual(counts(result["kernels"]), {"a": 5})
            row(result["processes"], pid=process.pid, running=running, complete=False)
            process.kill()
            process.wait()

    def test_the_pid_of_a_run_gives_all_its_processes(self):
        run = self.start(CLI, "run", "sh", "-c", "$0 a 1 5000; $0 a 2 5000 wait", LAUNCH, shim=False)
        self.assertEqual(counts(self.report("--pid", run.pid)["kernels"]), {"a": 3})

    def test_no_input_means_the_last_job_with_what_it_did_before_exec(self):
        self.assert_refused("report", saying="no records in")
        self.run_program(LAUNCH, "first", 1, 5000)
        self.run_program(LAUNCH, "last", 2, 5000, "exec")
        self.assertEqual(counts(self.report()["kernels"]), {"last": 4})
        self.assert_refused("report", "--pid", 1, saying="no record of process 1 ")

    def test_running_means_all_live_processes_or_an_empty_report(self):
        self.run_program(LAUNCH, "ended", 1, 5000)
        self.assertEqual(self.report("--running")["processes"], [])
        self.start(LAUNCH, "a", 1, 5000, "wait")
        self.start(LAUNCH, "b", 2, 5000, "wait")
        self.assertEqual(counts(self.report("--running")["kernels"]), {"a": 1, "b": 2})

    def test_a_record_and_its_own_profile_count_once(self):
        self.profile(LAUNCH, "a", 5, 5000)
        self.assertEqual(counts(self.report("profile.json", *self.records())["kernels"]), {"a": 5})

    def test_a_cut_record_is_named(self):
        self.run_program(LAUNCH, "a", 1, 5000, "_exit")
        (self.folder / "cut.record").write_bytes(self.records()[0].read_bytes()[:300])
        self.assert_refused("report", "cut.record", saying="cut.record: ")


class FullFolder(RecordTest):
    def run_in(self, size, script):
        """Runs a shell script under `gpushim run`, with this much room for records."""
        (self.folder / "run").mkdir(exist_ok=True)
        mounted = "unshare", "-Urm", "sh", "-c", 'mount -t tmpfs -o size=$0 none run && exec "$@"', size
        if self.run_program(*mounted, "true", shim=False, status=None).returncode:
            self.skipTest("this user may not mount a small file system")
        command = CLI, "run", "-o", "a.json", "sh", "-c", script, LAUNCH, BUILD / "tests/preload/play"
        said = self.run_program(*mounted, *command, shim=False).stderr
        return json.loads((self.folder / "a.json").read_text()), said

    def test_processes_without_room_for_a_record_are_in_the_report(self):
        for size, then in ("136k", "&"), ("136k", "; sleep 0.15;"), ("4k", "&"):
            with self.subTest(size=size, then=then):
                result, _ = self.run_in(size, f"for n in 1 2 4 8; do $0 k $n 5000 {then} done; wait")
                self.assertEqual([each["complete"] for each in result["processes"]], [True] * 4)
                self.assertEqual(counts(result["kernels"]), {"k": 15})
                self.assertEqual(len(list(self.folder.glob("a*.json"))), 1)

    def test_a_record_that_could_not_grow_counts_once_and_whole(self):
        result, _ = self.run_in("136k", "$1 kernels 500 2 sync")
        self.assertEqual([each["complete"] for each in result["processes"]], [True])
        self.assertEqual(list(counts(result["kernels"]).values()), [2] * 500)

    def test_a_process_that_dies_without_a_record_is_missed(self):
        result, said = self.run_in("4k", "$0 k 1 5000; $0 k 2 5000 kill; true")
        states = sorted((each["complete"], each["running"]) for each in result["processes"])
        self.assertEqual(states, [(False, False), (True, False)])
        for text in said, result["notes"][0]["text"]:
            self.assertIn("had no room", text)

    def test_a_process_that_cannot_reach_the_run_says_so_and_takes_another_name(self):
        result, said = self.run_in("4k", "$0 k 1 5000; unshare --pid --fork --mount-proc $0 k 2 5000")
        self.assertIn("reports by itself", said)
        own = json.loads((self.folder / "a.1.json").read_text())
        self.assertEqual((counts(result["kernels"]), counts(own["kernels"])), ({"k": 1}, {"k": 2}))


class Diff(RecordTest):
    watched = True

    def test_repeats_pass_and_a_slower_kernel_fails(self):
        for seed, (name, ns) in enumerate([("old", 20_000), ("same", 20_000), ("slow", 22_000)]):
            self.run_program(LAUNCH, "k", 5000, ns, GPUSHIM_OUTPUT=f"{name}.json", GPUSHIM_INTERNAL_SEED=seed)
        self.gpushim("diff", "old.json", "same.json", "--fail-above", "5%")
        self.gpushim("diff", "old.json", "slow.json", "--fail-above", "5%", status=1)


if __name__ == "__main__":
    unittest.main()
