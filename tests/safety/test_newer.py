"""The shim notices a graph function that its headers lack once that is called, and not before."""

import subprocess
import unittest

from harness import SHIM
from safety import HERE, SafetyTest

SYMBOLS = {
    words[-1]: words[0]
    for words in map(str.split, subprocess.check_output(["nm", SHIM], text=True).splitlines())
}
FLAG_AT = int(SYMBOLS["driver_has_unseen_graph_calls"], 16) - int(SYMBOLS["gpushim_first_copy"], 16)
LOOK_UPS = "by_address", "by_handle", "by_default"
NOTICED, UNNOTICED = ["flag 0", "flag 1"], ["flag 0", "flag 0"]


class Newer(SafetyTest):
    def lines(self, *words):
        result = self.run_program(HERE / "newer", *words, SIM_DRIVER_VERSION=99000, FLAG_AT=FLAG_AT)
        return result.stdout.splitlines()

    def test_a_new_function_gets_its_arguments_and_is_noticed_at_its_call(self):
        for how in LOOK_UPS:
            lines = self.lines(how, "cuGraphNewerPrint")
            self.assertEqual(lines, ["flag 0", "0 0 3 4 5 6 7 8 9 0.5 0.25", "flag 1"], how)

    def test_a_new_way_to_capture_is_noticed(self):
        for how in LOOK_UPS:
            self.assertEqual(self.lines(how, "cuStreamNewerCapture"), NOTICED, how)

    def test_a_new_version_of_a_known_function_is_noticed(self):
        self.assertEqual(self.lines("by_address", "cuGraphNodeSetEnabled"), NOTICED)
        self.assertEqual(self.lines("by_handle", "cuGraphNodeSetEnabled_v9"), NOTICED)

    def test_getters_graphics_and_known_functions_are_not(self):
        for how in LOOK_UPS:
            for name in "cuGraphNewerGetCount", "cuGraphicsNewerMap":
                self.assertEqual(self.lines(how, name), UNNOTICED, how)
        self.assertEqual(self.lines("by_handle", "cuGraphNodeSetEnabled"), UNNOTICED)

    def test_a_module_that_links_one_is_noticed_before_the_next_launch_of_a_graph(self):
        for linked, expected in ("call", NOTICED), ("table", NOTICED), ("getter", UNNOTICED):
            self.assertEqual(self.lines("by_module", HERE / f"libnewer_{linked}.so"), expected, linked)


if __name__ == "__main__":
    unittest.main()
