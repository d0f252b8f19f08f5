"""CUPTI comes and goes only while the program is at rest, and gives way to the program's own profiler."""

import os
import re
import select
import signal
import time
import unittest
from pathlib import Path

from harness import CLI, row
from tracing import TraceTest, counts, of

KERNELS_A_STEP = 5
RIVALS_PATIENCE_S = 20
LONGEST_HOLD_S = 10


def resident_mib(job):
    return int(re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{job.pid}/status").read_text())[1]) / 1024


class Detaching(TraceTest):
    def end_trace_during(self, job, line):
        """Returns the events of a trace that ends after the job has obeyed the line."""
        command = self.ask_for_long(job)
        self.tell(job, line)
        command.send_signal(signal.SIGINT)
        events = self.answer(command)
        self.assertIn("CUPTI stays attached", self.said)
        self.assertTrue(self.tell(job, "attached"))
        return events

    def seconds_stuck(self, job):
        report = self.run_program(CLI, "report", "--pid", job.pid, shim=False).stdout
        found = re.search(r"has spent at least ([\d.]+) s on held", report)
        return float(found[1]) if found else 0

    def assert_it_goes_after(self, job, line):
        self.tell(job, "step")
        self.tell(job, line)
        self.await_rest(job)
        self.assertFalse(self.tell(job, "attached"))
        self.tell(job, "step")
        return self.end(job)

    def test_threads_that_launch_graphs_survive_many_traces(self):
        job = self.start()
        self.tell(job, "threads")
        for _ in range(10):
            self.assertEqual(counts(self.trace(job, "--steps", 2), "kernel")["kick"], 6)
        self.assert_it_goes_after(job, "step")

    def test_it_does_not_come_during_a_capture_or_beside_a_kernel_that_waits_for_the_program(self):
        for line, reason in ("capture", "a graph is being captured"), ("hold", "the GPU did not become idle"):
            job = self.start()
            self.tell(job, line)
            self.trace(job, "--steps", 3)
            self.assertIn(reason, self.said)
            self.assertFalse(self.tell(job, "attached"))
            job.kill()

    def test_it_breaks_no_capture_that_began_behind_our_back(self):
        job = self.start()
        self.tell(job, "capture unseen")
        self.trace(job, "--steps", 3)
        self.assertIn("a graph is being captured", self.said)
        self.tell(job, "end capture")
        self.end(job)

    def test_graphs_that_are_launched_while_it_cannot_go_do_no_harm(self):
        job = self.start()
        self.assertTrue(of(self.end_trace_during(job, "capture"), "kernel"))
        self.assertIn("CUPTI stayed attached", str(self.assert_it_goes_after(job, "end capture")["notes"]))

    def test_a_trace_ends_beside_a_kernel_that_does_not_and_says_what_it_may_lack(self):
        job = self.start()
        self.assertTrue(of(self.end_trace_during(job, "hold"), "kernel"))
        self.assertIn("It may lack", self.said)
        self.assert_it_goes_after(job, "release")

    def test_while_it_stays_its_records_are_dropped_and_the_next_trace_is_exact(self):
        job = self.start()
        self.end_trace_during(job, "capture")
        before = resident_mib(job)
        for _ in range(200):  # whose records take over 50 MiB
            self.tell(job, "flood")
        self.until(lambda: resident_mib(job) < before + 25)
        events = self.trace(job, "--steps", 2)
        self.assertEqual(counts(events, "kernel"), {"kick": 6, "first_node": 2, "second_node": 2})
        self.assert_it_goes_after(job, "end capture")

    def assert_it_goes_after_a_trace_with(self, *lines):
        job = self.start()
        command = self.ask_for_long(job)
        for line in lines:
            self.tell(job, line)
        command.send_signal(signal.SIGINT)
        self.answer(command)
        self.assert_it_goes_after(job, "step")

    def test_it_goes_after_a_thread_was_cancelled_in_a_call(self):
        self.assert_it_goes_after_a_trace_with("hold", "cancel", "release")

    def test_it_goes_after_a_capture_that_can_never_be_ended(self):
        for owner in "stream", "context", "thread":
            with self.subTest(owner):
                self.assert_it_goes_after_a_trace_with(f"drop {owner}")

    def start_with_slow_cupti(self):
        """Returns an idle job whose calls are held back, and the pipe whose end lets CUPTI come."""
        gate = self.folder / "gate"
        os.mkfifo(gate)
        job = self.start(SIM_SUBSCRIBE_GATE=gate)
        self.tell(job, "idle")
        self.ask("--pid", job.pid)
        return job, gate.open("w")

    def test_a_thread_that_cupti_waits_for_is_not_held_anew_at_each_call(self):
        job, gate = self.start_with_slow_cupti()
        with gate:
            print("flood", file=job.stdin)
            self.assertTrue(select.select([job.stdout], [], [], 10 * LONGEST_HOLD_S)[0])
            job.stdout.readline()
            self.tell(job, "step")
        self.await_rest(job)
        self.end(job)

    def test_calls_are_still_held_back_after_the_job_was_suspended(self):
        job, gate = self.start_with_slow_cupti()
        with gate:
            print("step", file=job.stdin)
            time.sleep(0.2)
            job.send_signal(signal.SIGSTOP)
            time.sleep(LONGEST_HOLD_S)
            job.send_signal(signal.SIGCONT)
            self.assertFalse(select.select([job.stdout], [], [], 0.2)[0])
        job.stdout.readline()
        self.await_rest(job)
        self.end(job)

    def test_a_job_may_exit_while_it_stays(self):
        job = self.start()
        self.end_trace_during(job, "capture")
        self.end(job)

    def test_it_does_not_come_to_a_job_that_began_to_exit_while_it_was_loading(self):
        gate = self.folder / "gate"
        os.mkfifo(gate)
        job = self.start(SIM_CUPTI_GATE=gate)
        self.ask("--pid", job.pid)
        with gate.open("w"):
            self.tell(job, "exit")
        self.await_rest(job)
        self.assertFalse(self.tell(job, "attached"))
        self.end(job)

    def test_an_exit_handler_that_calls_cupti_does_not_wait_for_a_trace_that_is_over(self):
        job = self.start()
        self.ask_for_long(job)
        self.tell(job, "exit")
        self.await_rest(job)
        began = time.monotonic()
        self.tell(job, "tidy")
        self.assertLess(time.monotonic() - began, RIVALS_PATIENCE_S)
        self.end(job)

    def test_a_launch_that_we_hold_back_is_not_said_to_be_slow(self):
        job = self.start()
        for line in "only launch", "flood", "flood", "flood", "hold":  # from then on, few launches are timed
            self.tell(job, line)
        self.trace(job, "--for", "300ms")
        self.assertIn("the GPU did not become idle", self.said)
        self.tell(job, "release")
        host = row(self.end(job)["calls"], name="cudaLaunchKernel")["host"]
        self.assertLess(host["max_ns"], 1.5e9)

    def test_a_job_that_sticks_after_a_trace_still_says_where(self):
        job = self.start()
        self.trace(job, "--for", "50ms")
        self.await_rest(job)
        for line in "idle", "hold":
            self.tell(job, line)
        self.until(lambda: self.seconds_stuck(job))
        self.tell(job, "release")
        self.end(job)

    def test_a_job_that_sticks_during_a_trace_still_says_where(self):
        job = self.start()
        command = self.ask_for_long(job)
        for line in "idle", "hold":
            self.tell(job, line)
        command.send_signal(signal.SIGINT)
        self.answer(command)
        self.assertIn("CUPTI stays attached", self.said)
        self.until(lambda: self.seconds_stuck(job))
        earlier = self.seconds_stuck(job)
        self.until(lambda: self.seconds_stuck(job) > earlier + 1)
        self.tell(job, "release")
        self.tell(job, "step")
        self.await_rest(job)
        self.assertFalse(self.tell(job, "attached"))

    def test_it_gives_way_to_the_programs_profiler_until_that_has_detached(self):
        for lines in [], ["capture"]:
            with self.subTest(lines):
                job = self.start()
                command = self.ask_for_long(job)
                for line in lines:
                    self.tell(job, line)
                self.assertEqual(self.tell(job, "profile"), KERNELS_A_STEP)
                self.assertTrue(of(self.answer(command), "kernel"))
                self.assertIn("since the program has started a profiler of its own", self.said)
                self.trace(job, "--steps", 5)
                self.assertRegex(self.said, "the program's own profiler.*timed with events")
                for line in lines:
                    self.tell(job, f"end {line}")
                self.tell(job, "finalize")
                self.trace(job, "--steps", 1)
                self.assertIn("exactly by CUPTI", self.said)
                self.end(job)

    def test_it_gives_way_after_its_trace_too(self):
        job = self.start()
        self.end_trace_during(job, "capture")
        self.assertEqual(self.tell(job, "profile"), KERNELS_A_STEP)
        self.await_rest(job)
        self.end(job)


if __name__ == "__main__":
    unittest.main()
