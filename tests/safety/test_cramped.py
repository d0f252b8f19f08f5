"""A thread with a small stack can do under the shim what it can without."""

import sys
import unittest

from safety import EVERY_OPTION, HERE, PLUGINS, SafetyTest, kernels

CRAMPED = HERE / "cramped"
KIB = 1024
CASES = "start", "work", "graph", "fail", "split", "leave", "handler"
# How much the loader takes to bind a symbol late depends on the processor.
VARIABLES = {"LC_ALL": "C.UTF-8", "LD_BIND_NOW": 1, "SIM_GPUS": 8}


class Cramped(SafetyTest):
    def environment(self, shim=True, **variables):
        return super().environment(shim, **VARIABLES | variables)

    def depth(self, case, size, **variables):
        self.run_program(CRAMPED, case, size, **variables)
        return len((self.folder / "stack").read_bytes().lstrip(b"\xff"))

    def test_of_a_small_stack_the_shim_takes_little_more_than_its_thread_local_variables(self):
        for case in CASES:
            for options in {}, EVERY_OPTION | {"STARTED": 1}:
                bare = self.depth(case, 64 * KIB, shim=False, **options)
                added = self.depth(case, 64 * KIB, **options) - bare
                self.assertLess(added, 8 * KIB, case)

    def test_a_stack_that_counts_as_roomy_has_twice_the_room_that_is_needed(self):
        for case in CASES:
            self.assertLess(self.depth(case, 1024 * KIB, **EVERY_OPTION), 64 * KIB, case)

    def test_the_least_stack_is_enough(self):
        self.assertIsNotNone(self.unnoticed(CRAMPED, "start", "least"))
        for case in CASES:
            self.assertIsNotNone(self.unnoticed(CRAMPED, case, "least", STARTED=1, **EVERY_OPTION), case)

    def test_counts_and_stacks_are_those_of_a_roomy_thread(self):
        def summary(size):
            profile = self.profile(CRAMPED, "work", size)
            return kernels(profile), {each["stack"] for each in profile["stacks"] if each["kind"] == "memory"}

        counts, stacks = summary(32 * KIB)
        self.assertEqual((counts, stacks), summary(1024 * KIB))
        self.assertEqual(sorted(counts.values()), [300, 3000])
        self.assertIn("cramped+", "".join(stacks))

    def test_python_threads_with_the_least_stack_may_start_cuda_and_have_lines(self):
        (self.folder / "small.py").write_text(f"""if 1:
            import ctypes, threading
            plugin = ctypes.CDLL("{PLUGINS[-1]}")
            def work():
                plugin.plugin_launch(b"small", 500)
            threading.stack_size(32768)
            for _ in range(4):
                threading.Thread(target=work).start()
        """)
        profile = self.unnoticed(sys.executable, "small.py")
        self.assertEqual(kernels(profile), {"small": 2000})
        self.assertIn("small.py:5", "".join(each["stack"] for each in profile["stacks"]))


if __name__ == "__main__":
    unittest.main()
