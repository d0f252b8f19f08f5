"""A stuck job says where."""

import os
import re
import unittest

from harness import row
from watching import WatchTest, total


def has_waited(ns, threads=1):
    """It goes by the series too, since that is as far as a kill leaves the record."""
    return lambda profile: (
        sum(each["ns"] > ns for each in profile["waits"]) == threads and total(profile, "ns") > ns
    )


class Stuck(WatchTest):
    def check_time(self, profile, least_ns):
        waits = {each["call"]: each for each in profile["waits"]}
        self.assertEqual(set(waits), {"cudaDeviceSynchronize", "cudaStreamSynchronize"})
        ns, (process,) = waits["cudaDeviceSynchronize"]["ns"], profile["processes"]
        self.assertGreater(ns, least_ns)
        self.assertEqual(row(profile["calls"], name="cudaDeviceSynchronize")["host"]["total_ns"], ns)
        self.assertGreater(process["host_ns"], ns)
        self.assertGreater(process["wall_ns"], ns * 0.99)
        self.assertNotIn("Idle GPU", [each["title"] for each in profile["advice"]])
        return waits

    def test_each_threads_call_and_the_kernel_show_while_it_runs_and_after_a_kill(self):
        process = self.start("stuck")
        waits = self.check_time(self.read_when(process, has_waited(2.5e9, threads=2)), 2.5e9)
        self.assertEqual(waits["cudaDeviceSynchronize"]["thread"], process.pid)
        others = set(os.listdir(f"/proc/{process.pid}/task")) - {str(process.pid)}
        self.assertIn(str(waits["cudaStreamSynchronize"]["thread"]), others)
        for words in ("report", "--pid", process.pid), ("top", "--once"):
            self.assertRegex(
                self.said(*words),
                r"Waiting .* has not returned after [\d.]+ s \(thread \d+.*\), nor cuda.* for .*spin\.",
            )
        process.kill()
        process.wait()
        self.check_time(self.read(process), 1e9)
        self.assertRegex(self.said("report", "--pid", process.pid), r"had not returned .* ended\. .* spin\.")

    def test_top_counts_the_wait_as_time_in_calls(self):
        process = self.start("stuck")
        self.read_when(process, has_waited(5e8, threads=2))
        share = re.search(r"([\d.]+)% 0 - cudaDeviceSynchronize", self.said("top", "--once"))
        self.assertGreater(float(share[1]), 25)

    def test_the_gpu_is_busy_while_it_holds_up_a_call(self):
        for case, threads in ("stuck", 2), ("stuck_in_free", 1):
            process = self.start(case)
            profile = self.read_when(process, has_waited(2e9, threads))
            self.assertGreater(profile["gpus"][0]["busy_ns"], 1e9)
            self.assertRegex(self.said("top", "--once", "-d", "2s"), rf" {process.pid} 0 [1-9][\d.]*% 0 ")

    def test_a_launch_that_never_returns_shows_though_it_was_not_being_timed(self):
        process = self.start("stuck_in_launch")
        profile = self.read_when(process, has_waited(1e9))
        self.assertEqual(profile["waits"][0]["call"], "cudaLaunchKernel")
        self.assertGreater(row(profile["calls"], name="cudaLaunchKernel")["host"]["total_ns"], 5e8)
        self.assertRegex(self.said("report", "--pid", process.pid), r"It may be waiting on GPU 0 for spin")

    def test_a_launch_that_never_returns_may_wait_for_any_collective_ahead_of_it(self):
        process = self.start("collective_in_full_queue")
        self.read_when(process, has_waited(1e9))
        self.assertRegex(self.said("report", "--pid", process.pid), r"on GPU 0 for spin or ncclAllReduce")

    def test_a_call_that_has_returned_counts_once_and_is_no_wait(self):
        process = self.start("stuck")
        self.read_when(process, has_waited(5e8, threads=2))
        profile = self.finish(process)
        self.assertEqual((profile["waits"], profile["unfinished"]), ([], []))
        self.assertEqual(row(profile["calls"], name="cudaDeviceSynchronize")["count"], 1)

    def test_the_rank_that_is_behind_is_named_with_the_collective_that_waits_for_it(self):
        ranks = [
            self.start("collectives", 41 if rank == 1 else 42, RANK=rank, SIM_NCCL_HANG=43)
            for rank in range(3)
        ]
        for waiting in ranks[0], ranks[2]:
            self.read_when(waiting, has_waited(5e8))
        pids = [word for each in ranks for word in ("--pid", each.pid)]
        for words in ("report", *pids), ("top", "--once"):
            text = self.said(*words)
            self.assertIn("rank 1 is behind, with 41 collectives started against 42.", text)
            self.assertRegex(text, r"rank 2: cudaDeviceSynchronize has not .* ncclAllReduce \(bytes=4000 f32")
            self.assertNotIn("rank 1:", text.partition(" Last ")[0])

    def test_a_collective_that_hangs_shows_though_no_call_waits(self):
        process = self.start("collectives", -5, SIM_NCCL_HANG=4)
        self.read_when(process, lambda profile: any(each["still_ns"] > 1e9 for each in profile["unfinished"]))
        self.assertRegex(
            self.said("report", "--pid", process.pid),
            r"GPU 0 has spent at least [\d.]+ s on .*ncclAllReduce .* Collectives started: 5\.",
        )

    def test_time_in_a_collective_that_hangs_is_told_from_busy_time(self):
        cases = ("collectives", 5), ("replays", "ncclDevKernel_held"), ("replays", "held")
        *waiting, working = [self.start(*case, SIM_NCCL_HANG=4, SIM_REALTIME=1) for case in cases]
        for process in waiting:
            profile = self.read_when(process, lambda profile: total(profile, "waiting_ns") > 2e9)
            (gpu,), (own,) = profile["gpus"], profile["processes"]
            self.assertGreater(gpu["waiting_ns"], 0.8 * gpu["busy_ns"])
            self.assertGreater(own["stuck_for_ns"], 1.9e9)
            self.assertEqual(own["idle_for_ns"], 0)
            text = self.said("report", "--pid", process.pid)
            self.assertRegex(text, r"wall \(<?1?\d(\.\d+)?%\), and only in collectives for ~[\d.]+ s")
            self.assertNotRegex(text, "Bound by the GPU|do not explain")
        self.assertEqual(self.read(working)["gpus"][0]["waiting_ns"], 0)

    def test_a_kernel_that_hangs_shows_while_the_program_polls(self):
        process = self.start("polls")
        self.read_when(process, lambda profile: any(each["still_ns"] > 1e9 for each in profile["unfinished"]))
        self.assertRegex(self.said("top", "--once"), r"GPU 0 has spent at least [\d.]+ s on spin\.")

    def test_a_program_that_only_sleeps_is_not_waiting(self):
        process = self.start("collectives", -5)
        self.read_when(process, lambda profile: total(profile, "ns") > 1.5e9)
        self.assertNotIn("Waiting", self.said("report", "--pid", process.pid) + self.said("top", "--once"))


if __name__ == "__main__":
    unittest.main()
