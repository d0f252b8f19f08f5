"""A trace leaves the program as it was, whatever that does meanwhile."""

import signal
import unittest
from pathlib import Path

from harness import row
from tracing import WITH_EVENTS, WORK_A_STEP, TraceTest, counts


class Harmless(TraceTest):
    def test_many_traces_among_threads_that_capture_leave_nothing_behind(self):
        job = self.start()
        self.tell(job, "threads")
        for _ in range(10):
            self.assertEqual(counts(self.trace(job, "--steps", 5), "driver")["cuMemsetD8Async"], 5)
        self.await_rest(job)
        self.assertLess(max(int(path.name) for path in Path(f"/proc/{job.pid}/fd").iterdir()), 700)
        profile = self.end(job)
        (kicks,) = (each["count"] for each in profile["kernels"] if "kick" in each["name"])
        self.assertEqual(kicks, 3 * row(profile["calls"], name="cuMemsetD8Async")["count"])

    def test_a_capture_that_is_open_throughout_stays_valid(self):
        job = self.start()
        self.tell(job, "capture")
        self.assert_work(self.trace(job, "--steps", 5), 5 * WORK_A_STEP)
        self.tell(job, "end capture")
        self.end(job)

    def test_a_kernel_that_waits_for_the_program_makes_no_deadlock(self):
        job = self.start()
        self.tell(job, "hold")
        self.assert_work(self.trace(job, "--steps", 5), 5 * WORK_A_STEP)
        self.tell(job, "release")
        self.end(job)

    def test_a_fork_goes_well_and_a_descriptor_that_is_reused_is_left_alone(self):
        job = self.start()
        command = self.ask_for_long(job)
        self.assertEqual((self.tell(job, "fork"), self.tell(job, "reuse")), (0, 0))
        self.answer(command, status=2)
        self.assertIn("broke off its timeline", self.said)
        self.await_rest(job)
        self.assertEqual(Path(f"/proc/{job.pid}/fd/700").readlink(), self.folder / "own")
        self.end(job)

    def test_the_program_never_waits_for_a_command_that_is_stopped(self):
        job = self.start()
        command = self.ask_for_long(job)
        command.send_signal(signal.SIGSTOP)
        for _ in range(8):  # which is several times what the pipe holds
            self.tell(job, "flood")
        self.end(job)


class HarmlessWithEvents(Harmless):
    variables = WITH_EVENTS


if __name__ == "__main__":
    unittest.main()
