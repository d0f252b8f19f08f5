"""What the timeline of a running job holds when CUPTI records it, and when events must stand in."""

import json
import signal
import sys
import time
import unittest

from harness import dawdling
from tracing import SCRIPT, TRACED, WORK_A_STEP, TraceTest, arrows, counts, of


class Exact(TraceTest):
    def test_whole_steps_have_every_kernel_copy_and_node(self):
        job = self.start()
        for _ in range(2):
            events = self.trace(job, "--steps", 5)
            times = sorted((each["name"], each["dur"]) for each in of(events, "kernel"))
            self.assertEqual(
                times, sorted([("kick", 200)] * 15 + [("first_node", 100), ("second_node", 300)] * 5)
            )
            self.assertEqual([each["args"]["bytes"] for each in of(events, "copy")], [1000] * 5)
            self.assertEqual([each["args"]["bytes"] for each in of(events, "memset")], [2000] * 5)
            self.assertEqual(list(counts(events, "step")), [f"step {number}" for number in range(1, 6)])
            self.assertEqual(counts(events, "nvtx"), {"step": 5, "the whole loop": 1})
            self.assertRegex(self.said, r"35 pieces of GPU work and 5 steps in .*, recorded exactly by CUPTI")
            self.assertIn(
                "59.9% 3.00 ms 15 200 us 200 us kick 29.9% 1.50 ms 5 300 us 300 us second_node", self.said
            )
            self.assertNotIn("lack", self.said)

    def test_steps_and_ranges_are_whole_though_the_answering_thread_is_late(self):
        events = self.trace(self.start(**dawdling("gpushim-trace")), "--steps", 3)
        self.assertEqual(counts(events, "nvtx"), {"step": 3, "the whole loop": 1})
        self.assertEqual(counts(events, "kernel"), {"kick": 9, "first_node": 3, "second_node": 3})

    def test_arrows_lead_from_each_launch_to_its_work(self):
        events = self.trace(self.start(), "--steps", 3)
        step = [
            ("cuMemcpyHtoDAsync", "HtoD pageable"),
            ("cuMemsetD8Async", "memset"),
            ("cuGraphLaunch", "first_node"),
        ]
        self.assertEqual(arrows(events), sorted((step + [("cudaLaunchKernel", "kick")] * 3) * 3))

    def test_it_says_what_cupti_has_dropped(self):
        self.trace(self.start(SIM_CUPTI_DROPS=7), "--steps", 1)
        self.assertIn("It lacks at least 7 pieces", self.said)

    def test_steps_need_no_range(self):
        events = self.trace(self.start(TRACED, "orbit"), "--steps", 4)
        self.assertEqual(counts(events, "kernel"), {"kick": 12, "first_node": 4, "second_node": 4})

    def test_kernels_have_their_lines_of_python(self):
        (self.folder / "train.py").write_text(SCRIPT)
        events = self.trace(self.start(sys.executable, "train.py"), "--steps", 3)
        lines = {(each["name"], each["args"]["line"]) for each in of(events, "kernel")}
        self.assertEqual(lines, {("first", "train.py:4"), ("second", "train.py:5")})

    def test_a_process_that_times_only_the_host_has_its_work_too(self):
        events = self.trace(self.start(GPUSHIM_TIMING="host"), "--steps", 2)
        self.assertEqual(counts(events, "kernel")["kick"], 6)
        self.assertNotIn("not timed", self.said)

    def test_the_file_of_the_option_goes_on_meanwhile(self):
        job = self.start(GPUSHIM_TRACE="own.json", GPUSHIM_TIMING="all")
        self.assertEqual(counts(self.trace(job, "--steps", 2), "kernel")["kick"], 6)
        (kick,) = (each for each in self.end(job)["kernels"] if "kick" in each["name"])
        own = json.loads((self.folder / "own.json").read_text())
        self.assertEqual(counts(own, "runtime")["cudaLaunchKernel"], kick["count"] + 2)

    def test_timing_of_all_work_resumes_with_the_first_launch_after_it(self):
        job = self.start(GPUSHIM_TRACE="own.json", GPUSHIM_TIMING="all")
        self.tell(job, "flood")
        command = self.ask_for_long(job)
        for line in ["idle"] + ["flood"] * 5:
            self.tell(job, line)
        command.send_signal(signal.SIGINT)
        self.answer(command)
        self.await_rest(job)
        resumed_us = time.monotonic() * 1e6
        for line in "flood", "step":
            self.tell(job, line)
        self.end(job)
        own = json.loads((self.folder / "own.json").read_text())
        later = [each for each in of(own, "kernel") if each["ts"] > resumed_us]
        self.assertEqual(counts(later, "kernel")["brief"], 1000)

    def test_events_stand_in_for_a_cupti_that_cannot_serve_and_say_why(self):
        for variables, reason in (
            ({"SIM_CUPTI_VERSION": 23}, "a CUPTI before CUDA 12.6 cannot be detached safely"),
            ({"SIM_DRIVER_VERSION": 12040}, "under a driver before CUDA 12.6"),
            ({"SIM_CUPTI_REFUSES": 1}, "CUPTI refused"),
        ):
            with self.subTest(reason):
                job = self.start(**variables)
                events = self.trace(job, "--steps", 5)
                self.assert_work(events, 5 * WORK_A_STEP)
                self.assertRegex(self.said, f"{reason}.*, timed with events")
                self.assertIn(reason, of(events, "gpushim")[0]["name"])
                self.assertFalse(self.tell(job, "attached"))
                self.end(job)


if __name__ == "__main__":
    unittest.main()
