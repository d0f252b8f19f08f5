"""A neighbour that NVML does not list is noticed by its memory, however this process is listed."""

import json
import time
import unittest

from harness import CLI
from server import OCCUPANT, PATIENCE_S, ServerTest

LISTS = "self", "host", "none"


class Neighbours(ServerTest):
    gpus = "1"

    def shared(self, steps, **variables):
        return self.profile(OCCUPANT, STEPS=steps, **variables)["gpus"][0]["shared"]

    def test_one_that_was_there_first_is_noticed_by_the_shortest_run(self):
        for lists in LISTS:
            for visible in None, 0:
                with self.subTest(lists=lists, visible=visible):
                    machine = {"SIM_GPUS": "h100:used=30G:util=80", "SIM_NVML_LISTS": lists}
                    self.assertTrue(self.shared("use=0 alloc=20", CUDA_VISIBLE_DEVICES=visible, **machine))

    def test_the_process_itself_and_a_desktop_are_none(self):
        for lists in LISTS:
            for card in "h100", "h100:display:used=1G:graphics=1900M", "gb10:nomem":
                with self.subTest(lists=lists, card=card):
                    machine = {"SIM_GPUS": card, "SIM_NVML_LISTS": lists, "CUDA_VISIBLE_DEVICES": 0}
                    self.assertFalse(self.shared("use=0 alloc=40 sleep=250", **machine))

    def test_one_that_has_gone_is_none(self):
        neighbour = self.occupy(0, "use=0 alloc=30 say hold", shim=False)
        path = self.folder / "profile.json"
        job = self.start("say hold use=0", SIM_NVML_LISTS="self", GPUSHIM_OUTPUT=path)
        job.said()
        neighbour.end()
        job.go_on()
        job.wait(PATIENCE_S)
        self.assertFalse(json.loads(path.read_text())["gpus"][0]["shared"])

    def test_one_that_comes_later_is_noticed(self):
        def shared(job):
            shown = self.run_program(CLI, "report", "--format=json", "--pid", job.pid, shim=False).stdout
            return json.loads(shown)["gpus"][0]["shared"]

        places = {lists: {"SIM_STATE": self.folder / lists, "SIM_NVML_LISTS": lists} for lists in LISTS}
        jobs = [self.occupy(0, "use=0 alloc=20 say hold", GPUSHIM_JOB=1, **each) for each in places.values()]
        self.assertFalse(any(map(shared, jobs)))
        for each in places.values():
            self.occupy(0, "use=0 alloc=30 say hold", shim=False, **each)
        deadline = time.monotonic() + PATIENCE_S
        while not all(map(shared, jobs)):
            self.assertLess(time.monotonic(), deadline)
            time.sleep(0.1)


if __name__ == "__main__":
    unittest.main()
