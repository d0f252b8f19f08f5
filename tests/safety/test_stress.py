"""Seeded stress and fuzzing. CI also runs these under each sanitizer. SEED picks other seeds."""

import json
import os
import time
import unittest

from harness import BUILD, CLI, row
from safety import EVERY_OPTION, HERE, PLAY, SafetyTest, calls, kernels

SEED = int(os.environ.get("SEED", "1"))


class Stress(SafetyTest):
    def environment(self, shim=True, **variables):
        # A killed process has no exit status in which to show what a sanitizer found.
        strict = dict.fromkeys(["TSAN_OPTIONS", "UBSAN_OPTIONS"], "halt_on_error=1")
        return super().environment(shim, **strict, **variables)

    def stress(self, seed, mode, **variables):
        command = CLI, "run", "--timing", mode, "--output", "all.json", "--", HERE / "stress", seed
        output = self.run_program(*command, shim=False, timeout=900, SIM_GPUS=2, **variables).stdout
        profile = json.loads((self.folder / "all.json").read_text())
        found = calls(profile) | kernels(profile)
        found["cudaSetDevice.errors"] = row(profile["calls"], name="cudaSetDevice")["errors"]
        for name, returned, begun in map(str.split, output.splitlines()):
            self.assertTrue(int(returned) <= found.get(name, 0) <= int(begun), (name, returned, begun, found))
            self.assertTrue(returned == begun or name == "cut_short")
        self.assertGreater(found["cudaDeviceReset"], 0)
        self.assertEqual(sum(each["complete"] for each in profile["processes"]), 1)

    def test_counts_are_exact_under_auto(self):
        self.stress(SEED, "auto")

    def test_counts_are_exact_with_every_option_and_reused_handles(self):
        self.stress(SEED + 1, "all", SIM_REUSE_HANDLES=1, SIM_GATE_TIMEOUT=17, **EVERY_OPTION)

    def test_a_damaged_record_is_refused_or_gives_valid_reports(self):
        steps = "launch add 5000 900 shapes grow 3 gemm 64 3 transfer 4096 2 allocate 0x100000000000 stream"
        self.run_program(PLAY, *steps.split(), "graph", 2, 2, "allocate", 64, "sync", GPUSHIM_STACKS=1)
        self.fuzz()

    def test_a_damaged_record_of_twins_is_refused_or_gives_valid_reports(self):
        graph = "new kernel a 9000 kernel b_grows 500 instantiate"
        steps = f"{graph} repeat 300 launch 1 sync done grid 2 {graph} launch 9 sync"
        self.run_program(BUILD / "tests/graphs/build", *steps.split())
        self.fuzz()

    def test_a_damaged_record_of_phases_is_refused_or_gives_valid_reports(self):
        scenes = BUILD / "tests/explain/scenes"
        if b"scene_training" not in scenes.read_bytes():
            self.skipTest("built without the NVTX headers")
        self.run_program(scenes, "training", ASAN_OPTIONS="detect_leaks=0")
        self.fuzz()

    def test_a_damaged_record_of_a_stuck_job_is_refused_or_gives_valid_reports(self):
        process = self.start(BUILD / "tests/watch/watched", "stuck", SIM_GPUS="h100:watts=300:throttle=4")
        process.stdout.readline()
        while len(self.report()["series"]) < 25:
            self.assertIsNone(process.poll())
            time.sleep(0.2)
        process.kill()
        process.wait()
        self.fuzz()

    def fuzz(self):
        output = self.run_program(HERE / "fuzz_record", *self.records(), SEED, 3000, shim=False, timeout=900)
        reports = output.stdout.split("\0")[:-1]
        self.assertTrue(
            30 < len(reports) < 570, "the damage should be neither always fatal nor always harmless"
        )
        for report in reports:
            self.assertEqual(json.loads(report, parse_constant=self.fail)["format"], "gpushim-profile")


if __name__ == "__main__":
    unittest.main()
