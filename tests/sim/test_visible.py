"""The simulated driver reads CUDA_VISIBLE_DEVICES as the real one was seen to, and shares its GPUs."""

import subprocess
import sys
import unittest

from harness import ShimTest

PRELUDE = """
import ctypes, sys
cuda = ctypes.CDLL("libcuda.so.1")
status, count, uuid = cuda.cuInit(0), ctypes.c_int(), ctypes.create_string_buffer(16)
"""
LIST = f"""{PRELUDE}
cuda.cuDeviceGetCount(ctypes.byref(count))
print(status, *(cuda.cuDeviceGetUuid_v2(uuid, i) or uuid.raw.hex()[:2] for i in range(count.value)))
"""
HOLD = f"""{PRELUDE}
print(cuda.cuDevicePrimaryCtxRetain(uuid, 0), flush=True)
sys.stdin.read()
"""


class Visible(ShimTest):
    def python(self, script, **variables):
        return self.run_program(sys.executable, "-S", "-c", script, shim=False, **variables).stdout.strip()

    def expect(self, answer, values, **variables):
        for value in values:
            with self.subTest(value):
                self.assertEqual(self.python(LIST, CUDA_VISIBLE_DEVICES=value, **variables), answer)

    def test_a_list_counts_up_to_its_first_bad_entry(self):
        indices = ["0", " 0", "0 ", "0,", "00", "+0", "0x", "0.5", "0;1", "0 1", "0\r", "0,1", "0, 1", "0,-1"]
        self.expect("0 a0", [*indices, "GPU-a0", "GPU-A0", "GPU-a0,0", "0,GPU-a0", "GPU-a0,GPU-dead"])

    def test_a_bad_first_entry_leaves_no_device(self):
        indices = ["", " ", ",0", "1,0", "-1", '"0"', "[0]", "all", "NoDevFiles"]
        self.expect("100", [*indices, "GPU-", "gpu-a0", "a0", " GPU-a0", "GPU-dead,GPU-a0"])

    def test_a_repeated_gpu_is_an_invalid_device(self):
        self.expect("101", ["0,0", "GPU-a0,GPU-a0"])

    def test_the_order_is_fastest_first_unless_the_bus_is_asked_for(self):
        self.expect("0 a1 a0", [None], SIM_GPUS="t4,h100")
        self.expect("0 a0 a1", [None], SIM_GPUS="t4,h100", CUDA_DEVICE_ORDER="PCI_BUS_ID")

    def test_an_exclusive_gpu_is_free_again_when_its_holder_dies(self):
        machine = {"SIM_GPUS": "h100:exclusive"}
        with subprocess.Popen(
            [sys.executable, "-S", "-c", HOLD],
            env=self.environment(shim=False, **machine),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as holder:
            self.assertEqual(holder.stdout.readline(), b"0\n")
            self.assertEqual(self.python(HOLD, **machine), "46")
            holder.kill()
        self.assertEqual(self.python(HOLD, **machine), "0")


if __name__ == "__main__":
    unittest.main()
