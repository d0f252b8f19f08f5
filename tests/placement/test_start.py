"""Where there is no choice of GPU, NVML starts beside the program, and users see what they would have."""

import json
import os
import select
import subprocess
import sys
import time
import unittest

from harness import CLI
from server import BUSY, OCCUPANT, PATIENCE_S, ServerTest

LINE = r"\Agpushim: GPU 2 \(NVIDIA H100.* free\): the only candidate in CUDA_VISIBLE_DEVICES\n\Z"
PINNED = {"CUDA_VISIBLE_DEVICES": "2"}


class Start(ServerTest):
    def files(self, *names):
        folder = "-".join(("dev", *names))
        self.write({f"{folder}/{name}": "" for name in ("nvidiactl", "nvidia-modeset", *names)})
        return {"SIM_DEV": self.folder / folder}

    def one_gpu(self):
        return {"SIM_GPUS": 1} | self.files("nvidia5", "nvidia-uvm")

    def start_held(self, steps, **variables):
        """Returns a job that has a thread inside nvmlInit, and a file whose closing lets that go on."""
        path = self.folder / "gate"
        path.unlink(missing_ok=True)
        os.mkfifo(path)
        job = self.start(steps, SIM_NVML_GATE=path, **variables)
        deadline = time.monotonic() + PATIENCE_S
        while True:
            try:
                return job, os.fdopen(os.open(path, os.O_WRONLY | os.O_NONBLOCK), "wb")
            except OSError:
                self.assertLess(time.monotonic(), deadline, "NVML was never started")
                time.sleep(0.002)

    def claims(self, **variables):
        shown = json.loads(self.run_program(CLI, "devices", "--json", shim=False, **variables).stdout)
        return [len(gpu["claims"]) for gpu in shown["gpus"]]

    def test_on_one_gpu_a_kernel_runs_and_claims_it_while_nvml_is_still_starting(self):
        job, gate = self.start_held("init say hold race say hold", **self.one_gpu())
        with gate:
            before = job.said()
            job.go_on()
            after = job.said()
            self.assertEqual((after["gpu"], self.claims(SIM_GPUS=1)), (0, [1]))
            self.assertLess(after["time"] - before["time"], 5, "it waited for NVML until it gave up")
        self.assertRegex(job.complained(), r"GPU 0 \(NVIDIA H100.* free\): the only candidate\n")

    def test_a_pinned_job_starts_meanwhile_and_claims_without_a_kernel(self):
        job, gate = self.start_held("init say hold", **PINNED)
        with gate:
            self.assertEqual(job.said()["order"], [2])
        self.assertRegex(job.complained(), LINE)
        self.assertEqual(self.claims(), [0, 0, 1, 0])

    def test_a_job_that_chooses_waits_for_a_claim_that_is_to_come(self):
        chooser = self.start("hold say")
        began = time.monotonic()
        pinned, gate = self.start_held("init say hold", CUDA_VISIBLE_DEVICES=0)
        with gate:
            pinned.said()
            chooser.go_on()
            self.assertGreater(chooser.said()["time"] - began, 0.49)  # until the turn lapses
        pinned.complained()
        self.expect([3, 1, 2, 0])

    def test_in_doubt_or_when_asked_nvml_comes_first(self):
        self.write({"daemon/control": ""})
        for variables in (
            {"SIM_GPUS": 1},
            {"CUDA_VISIBLE_DEVICES": "1,2"},
            self.files("nvidia0", "nvidia1", "nvidia-uvm"),
            self.files("nvidia0"),
            PINNED | {"CUDA_MPS_PIPE_DIRECTORY": self.folder / "daemon"},
            PINNED | {"GPUSHIM_COUNT": 1},
            PINNED | {"GPUSHIM_DEVICES": 2},
            PINNED | {"GPUSHIM_VERBOSITY": "verbose"},
            PINNED | {"GPUSHIM_TIMING": "off"},
        ):
            with self.subTest(variables):
                job, gate = self.start_held("say hold", **variables)
                with gate:
                    self.assertFalse(select.select([job.stdout], [], [], 0.05)[0])
                self.assertEqual(job.said()["status"], 0)
                job.end()

    def test_files_that_mislead_leave_the_drivers_order(self):
        machine = self.files("nvidia0", "nvidia-uvm") | {"SIM_GPUS": f"{BUSY},h100"}
        self.expect([0, 1], saying="order stands, because only one GPU had a file", **machine)

    def test_the_line_comes_once_and_the_report_has_nvidia_smis_index(self):
        for steps in "init", "use=0", "race", "init CUDA_VISIBLE_DEVICES:1 use=0":
            with self.subTest(steps):
                variables = PINNED | {"STEPS": steps}
                said, *late = self.run_program(OCCUPANT, **variables).stderr.splitlines(keepends=True)
                self.assertRegex(said, LINE)
                self.assertEqual(["too late" in line for line in late], [True] * steps.count(":"))
                gpus = self.profile(OCCUPANT, **variables)["gpus"]
                self.assertEqual([each["gpu"] for each in gpus], [] if steps == "init" else [2])

    def test_an_exit_waits_for_the_line_and_a_fork_does_not_repeat_it(self):
        job, gate = self.start_held("init hold fork say", **PINNED)
        with gate:
            job.go_on()
            job.said()
            self.assertRaises(subprocess.TimeoutExpired, job.wait, 0.7)
        self.assertEqual(job.wait(PATIENCE_S), 0)
        self.assertRegex(job.stderr.read().decode(), LINE)

    def test_a_process_with_no_room_for_a_watcher_does_it_all_itself(self):
        job = self.start("say hold", launcher=("sh", "-c", 'ulimit -v 200000; exec "$0"'), **PINNED)
        job.said()
        self.assertEqual((len(os.listdir(f"/proc/{job.pid}/task")), self.claims()), (1, [0, 0, 1, 0]))
        self.assertRegex(job.complained(), LINE)

    def test_a_constructor_that_uses_the_gpu_under_the_loaders_lock_gets_its_index(self):
        code = f"import ctypes; ctypes.CDLL('{OCCUPANT.with_name('libeager.so')}')"
        self.assertEqual(self.profile(sys.executable, "-S", "-c", code, **PINNED)["gpus"][0]["gpu"], 2)

    def test_a_start_that_fails_is_still_explained(self):
        self.expect([], CUDA_VISIBLE_DEVICES="7", saying="no working GPU is visible")
        self.expect([2], SIM_NO_NVML=1, saying="Driver Not Loaded", **PINNED)


if __name__ == "__main__":
    unittest.main()
