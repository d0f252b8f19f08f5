"""Who may ask, how a trace ends, and what the command says when it gets none."""

import os
import shutil
import signal
import subprocess
import unittest
from pathlib import Path

from harness import CLI, SHIM, SIM
from tracing import EXACT_WORK_A_STEP, PIPES, TRACED, WITH_EVENTS, WORK_A_STEP, TraceTest, of

NOBODY = 65534


class Asking(TraceTest):
    work_a_step = EXACT_WORK_A_STEP

    def test_a_trace_lasts_as_long_as_asked(self):
        (stretch,) = of(self.trace(self.start(), "--for", " 300MS "), "stretch")
        self.assertGreaterEqual(stretch["dur"], 300e3)

    def test_an_interrupt_ends_it_with_a_whole_file(self):
        command = self.ask_for_long(self.start())
        command.send_signal(signal.SIGINT)
        self.assertTrue(of(self.answer(command), "stretch"))

    def test_it_ends_when_the_command_dies_and_only_one_may_ask_at_a_time(self):
        job = self.start()
        command = self.ask_for_long(job)
        self.trace(job, status=2)
        self.assertIn("is being traced by another command", self.said)
        command.kill()
        command.wait()
        self.await_rest(job)
        self.assertFalse(self.tell(job, "attached"))
        self.assertEqual(
            [path.name for path in self.folder.rglob("*") if "trace" in path.name or path.name[0] == "."], []
        )
        self.assert_work(self.trace(job, "--steps", 5), 5 * self.work_a_step)

    def test_a_job_that_exits_or_is_killed_meanwhile_leaves_what_there_was(self):
        job = self.start()
        command = self.ask_for_long(job)
        self.end(job)
        self.assertTrue(of(self.answer(command), "stretch"))
        self.assertIn("since the process exits", self.said)
        job = self.start()
        command = self.ask_for_long(job)
        job.kill()
        self.assertEqual({each["pid"] for each in of(self.answer(command, status=2), "kernel")}, {job.pid})
        self.assertRegex(self.said, "died")

    def test_a_stopped_an_idle_and_a_gone_process_are_told_apart(self):
        job = self.start()
        job.send_signal(signal.SIGSTOP)
        os.waitpid(job.pid, os.WUNTRACED)
        self.assertIsNone(self.trace(job, status=2))
        self.assertIn("is stopped, by a signal or a debugger", self.said)
        job.send_signal(signal.SIGCONT)
        self.tell(job, "idle")
        self.assertIsNone(self.trace(job, "--for", "10ms", status=2))
        self.assertIn(f"so it is idle or stuck. `gpushim report --pid {job.pid}` shows where", self.said)
        self.trace(job, "--for", "10ms", "--steps", 1, status=2)
        self.assertIn("began no step", self.said)
        self.end(job)
        self.trace(job, status=2)
        self.assertIn(f"process {job.pid} is gone", self.said)
        self.trace(self.start(shim=False), status=2)
        self.assertIn("has no running record", self.said)

    def test_what_cannot_work_is_refused_before_the_job_is_asked(self):
        job = self.start()
        for words, said in (
            (["--for", "11m"], "from 1ms to 10m"),
            (["--for", "soon"], "such as 2s"),
            (["--steps", "0"], "--steps"),
            (["--for", "10m", "-o", "missing/t.json"], "cannot write missing/t.json"),
        ):
            self.trace(job, *words, status=2)
            self.assertIn(said, self.said)
        self.assertNotIn("gpushim trace", str(self.end(job)["notes"]))

    @unittest.skipIf(os.geteuid(), "needs root")
    def test_only_the_owner_and_root_can_ask(self):
        self.folder.chmod(0o777)
        for path in CLI, SHIM, TRACED, *filter(Path.is_file, SIM.glob("lib*.so.*")):
            shutil.copy(path, self.folder)
        environment = self.environment(
            LD_LIBRARY_PATH=self.folder,
            LD_PRELOAD=self.folder / SHIM.name,
            SIM_STATE=None,
            SIM_REALTIME=1,
            GPUSHIM_OUTPUT="none",
            **self.variables,
        )
        place = {"env": environment, "cwd": self.folder}
        with subprocess.Popen(["./traced", "step"], user=NOBODY, **place, **PIPES) as job:
            self.assertEqual(job.stdout.readline(), "ready\n")
            for user, status, said in (
                (NOBODY - 1, 2, "Only its owner"),
                (NOBODY, 0, "5 steps"),
                (0, 0, "5 steps"),
            ):
                words = ["./gpushim", "trace", "--pid", str(job.pid), "--steps", "5", "-o", f"{user}.json"]
                result = subprocess.run(
                    words, user=user, **place, capture_output=True, text=True, check=False
                )
                self.assertEqual(result.returncode, status, result.stderr)
                self.assertIn(said, result.stdout + result.stderr)


class AskingWithEvents(Asking):
    variables = WITH_EVENTS
    work_a_step = WORK_A_STEP


if __name__ == "__main__":
    unittest.main()
