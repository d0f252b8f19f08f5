"""A repeated launch stays short. Valgrind counts the instructions, so no clock is read."""

import os
import shutil
import sys
import unittest
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "gpu"))
from harness import BUILD
from instructions import count_call
from lockstep import Bench


@unittest.skipUnless(shutil.which("valgrind"), "needs Valgrind")
@unittest.skipUnless(os.uname().machine == "x86_64", "the limits are for x86-64")
class Instructions(unittest.TestCase):
    def added(self, case):
        with Bench(BUILD) as bench:
            bare, ours = (count_call(bench, tool, case)[0] for tool in ("bare", "gpushim"))
        print(f"{case}: {ours - bare} instructions")
        return ours - bare

    def test_a_launch_through_the_driver(self):
        self.assertIn(self.added("driver_launch"), range(1, 121))

    def test_a_launch_after_a_repeated_capture_has_broken(self):
        self.assertIn(self.added("launch_after_captures"), range(1, 121))

    def test_a_launch_through_the_runtime_with_ten_getters(self):
        self.assertIn(self.added("operation"), range(1, 201))


if __name__ == "__main__":
    unittest.main()
