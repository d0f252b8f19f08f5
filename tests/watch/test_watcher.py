"""The watcher thread keeps the record fresh, and is not noticed."""

import signal
import unittest
from pathlib import Path

from harness import row
from watching import WatchTest, total


def watched_for(ns):
    return lambda profile: total(profile, "ns") > ns


def watchers(process):
    tasks = Path(f"/proc/{process.pid}/task").iterdir()
    return [task for task in tasks if (task / "comm").read_text() == "gpushim\n"]


class Watcher(WatchTest):
    def test_there_is_one_and_it_takes_no_signal(self):
        process = self.start("steps", -1)
        self.read_when(process, watched_for(0))
        (task,) = watchers(process)
        blocked = int((task / "status").read_text().split("SigBlk:")[1].split()[0], 16)
        left = {number for number in signal.valid_signals() if not blocked >> (number - 1) & 1}
        self.assertEqual(left, {signal.SIGKILL, signal.SIGSTOP})

    def test_there_is_none_when_nothing_is_measured(self):
        counts = [
            len(list(Path(f"/proc/{self.start('steps', -1, GPUSHIM_TIMING=timing).pid}/task").iterdir()))
            for timing in ("off", "auto")
        ]
        self.assertLess(counts[0], counts[1])

    def test_a_sample_is_collected_while_the_program_sleeps(self):
        process = self.start("steps", -1, GPUSHIM_TIMING="all")
        self.read_when(process, lambda profile: profile["kernels"][0]["gpu"]["samples"])

    def test_a_neighbour_that_comes_later_is_noticed_and_ends_the_load(self):
        process = self.start("long_steps", SIM_REALTIME=1)
        profile = self.read_when(process, lambda profile: total(profile, "load_ns") > 2e8)
        self.assertFalse(profile["gpus"][0]["shared"])
        self.start("steps", -1, GPUSHIM_JOB="other")
        seen = total(self.read_when(process, lambda profile: profile["gpus"][0]["shared"]), "ns")
        self.assertEqual(self.read_when(process, watched_for(seen + 1e9))["series"][-1]["load_ns"], 0)

    def test_a_neighbour_that_only_the_cards_load_shows_is_noticed(self):
        process = self.start("steps", -1, SIM_GPUS="h100:util=80")
        (gpu,) = self.read_when(process, lambda profile: profile["gpus"][0]["shared"])["gpus"]
        self.assertEqual(gpu["busy_source"], "samples")
        self.assertAlmostEqual(gpu["busy_ns"], 2e6, delta=1e5)

    def test_the_series_holds_every_launch_and_the_cards_meters(self):
        for card in "h100", "t4":
            process = self.start("steps", 5, SIM_GPUS=f"{card}:watts=300:throttle=64", SIM_REALTIME=1)
            self.read_when(process, watched_for(1.2e9))
            profile = self.finish(process)
            ns = total(profile, "ns")
            self.assertAlmostEqual(total(profile, "launches"), profile["kernels"][0]["count"], delta=1)
            self.assertAlmostEqual(profile["energy_joules"] / ns * 1e9, 300, delta=1)
            self.assertEqual((total(profile, "hot_ns"), total(profile, "capped_ns")), (ns, 0))
            self.assertLessEqual(ns, profile["processes"][0]["wall_ns"])
            self.assertAlmostEqual(total(profile, "busy_ns") / profile["gpus"][0]["busy_ns"], 1, delta=0.25)

    def test_without_nvml_there_is_still_a_series(self):
        profile = self.read_when(self.start("steps", 5, SIM_NO_NVML=1), watched_for(1.2e9))
        self.assertGreater(total(profile, "launches"), 0)
        self.assertEqual(profile["energy_joules"], 0)

    def test_its_polling_leaves_a_capture_whole(self):
        process = self.start("capture", SIM_REALTIME=1)
        self.read_when(process, watched_for(7e8))
        self.assertEqual(row(self.finish(process)["kernels"], symbol="captured")["captured"], 1)

    def test_children_fork_use_nvml_and_exit_beside_it(self):
        process = self.start("forks")
        self.read_when(process, watched_for(1.5e9))
        self.assertEqual(len(self.finish(process)["processes"]), 1)


if __name__ == "__main__":
    unittest.main()
