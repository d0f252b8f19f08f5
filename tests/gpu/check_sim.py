"""The simulated driver answers as the real one does, and the example gives the same result under the shim.

Usage: check_sim.py BUILD. It runs itself with the argument "probe" on each driver, and compares the answers.
"""

import ctypes
import json
import os
import subprocess
import sys
import tempfile
import threading
from ctypes import byref, c_float, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

ROOT = Path(__file__).parents[2]
PTX = b".version 7.0\n.target sm_52\n.address_size 64\n.visible .entry work() { ret; }\n"
GLOBAL, THREAD_LOCAL, RELAXED = range(3)


class Probe:
    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.answers = {"a call before cuInit": self.cuda.cuCtxSynchronize()}
        self.cuda.cuInit(0)
        self.answers["a call with no context"] = self.cuda.cuMemAlloc_v2(byref(c_void_p()), c_size_t(8))
        self.context = self.make("cuDevicePrimaryCtxRetain", 0)
        self.cuda.cuCtxSetCurrent(self.context)
        self.stream, self.event = self.make("cuStreamCreate", 0), self.make("cuEventCreate", 0)
        self.function = self.make("cuModuleGetFunction", self.make("cuModuleLoadData", PTX), b"work")
        library = self.make("cuLibraryLoadData", PTX, None, None, 0, None, None, 0)
        self.kernel = self.make("cuLibraryGetKernel", library, b"work")

    def make(self, name, *arguments):
        handle = c_void_p()
        assert getattr(self.cuda, name)(byref(handle), *arguments) == 0, name
        return handle

    def launch(self, stream, block=1, shared=0):
        return self.cuda.cuLaunchKernel(self.function, 1, 1, 1, block, 1, 1, shared, stream, None, None)

    def elapsed(self):
        return self.cuda.cuEventElapsedTime(byref(c_float()), self.event, self.event)

    def misuse(self):
        cuda, out = self.cuda, c_void_p()
        self.answers |= {
            "cuFuncGetName of a CUkernel fails": cuda.cuFuncGetName(byref(out), self.kernel) != 0,
            "cuKernelGetName of a CUfunction fails": cuda.cuKernelGetName(byref(out), self.function) != 0,
            "time of an unrecorded event": self.elapsed(),
            "query of an unrecorded event": cuda.cuEventQuery(self.event),
            "a block of 2048": self.launch(None, block=2048),
            "64 KiB of shared memory": self.launch(None, shared=64 << 10),
            "an allocation of 0": cuda.cuMemAlloc_v2(byref(out), c_size_t(0)),
            "an allocation of 1 TiB": cuda.cuMemAlloc_v2(byref(out), c_size_t(1 << 40)),
            "the type of pageable memory": cuda.cuPointerGetAttribute(byref(c_int()), 2, byref(out)),
            "an unknown function": cuda.cuGetProcAddress_v2(b"cuNone", byref(out), 12000, c_uint64(0), None),
            "capture of the legacy stream": cuda.cuStreamBeginCapture_v2(None, GLOBAL),
        }

    def beside_capture(self, capturing, other, call):
        """What a call in another thread returns, and then what ending the capture does."""
        results = []

        def run():
            self.cuda.cuCtxSetCurrent(self.context)
            self.cuda.cuThreadExchangeStreamCaptureMode(byref(c_int(other)))
            results.append(call())

        self.cuda.cuStreamBeginCapture_v2(self.stream, capturing)
        self.launch(self.stream)
        thread = threading.Thread(target=run)
        thread.start()
        thread.join()
        return [*results, self.cuda.cuStreamEndCapture(self.stream, byref(c_void_p()))]

    def captures(self):
        cuda = self.cuda
        cuda.cuEventRecord(self.event, self.stream)
        cuda.cuCtxSynchronize()
        calls = {
            "event query": lambda: cuda.cuEventQuery(self.event),
            "elapsed time": self.elapsed,
            "event creation": lambda: cuda.cuEventCreate(byref(c_void_p()), 0),
            "pinned allocation": lambda: cuda.cuMemAllocHost_v2(byref(c_void_p()), c_size_t(8)),
            "legacy launch": lambda: self.launch(None),
            "legacy capture status": lambda: cuda.cuStreamIsCapturing(None, byref(c_int())),
            "context wait": cuda.cuCtxSynchronize,
        }
        for name, call in calls.items():
            for modes in (GLOBAL, GLOBAL), (GLOBAL, RELAXED), (THREAD_LOCAL, GLOBAL):
                self.answers[f"{name} beside a capture, modes {modes}"] = self.beside_capture(*modes, call)

    def reset(self):
        self.cuda.cuDevicePrimaryCtxReset_v2(0)
        self.answers["a call after a reset"] = self.cuda.cuEventCreate(byref(c_void_p()), 0)
        again = self.make("cuDevicePrimaryCtxRetain", 0)
        self.answers["a reset keeps the primary context's handle"] = again.value == self.context.value


def output(*command, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, timeout=20, check=True)
    return done.stdout


def example(build):
    """Built as ./quickstart builds it where there is a GPU."""
    flags = output(sys.executable, "-B", ROOT / "tools/cuda_flags.py").splitlines()
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder) / "example"
        output("cc", "-O2", ROOT / "examples/power_iteration.c", *flags, "-lm", "-o", program)
        return output(program), output(program, LD_PRELOAD=build / "shim/libgpushim.so")


def main():
    if sys.argv[1] == "probe":
        probe = Probe()
        probe.misuse()
        probe.captures()
        probe.reset()
        print(json.dumps(probe.answers))
        return 0
    build = Path(sys.argv[1]).resolve()
    real = json.loads(output(sys.executable, __file__, "probe"))
    simulated = json.loads(output(sys.executable, __file__, "probe", LD_LIBRARY_PATH=build / "tests/sim"))
    differing = [name for name in real if real[name] != simulated[name]]
    for name in real:
        print(
            f"FAILED {name}: real {real[name]}, simulated {simulated[name]}"
            if name in differing
            else f"ok {name}"
        )
    bare, preloaded = example(build)
    print("ok" if bare == preloaded else "FAILED", "the example:", preloaded.strip())
    return bool(differing) or bare != preloaded


if __name__ == "__main__":
    sys.exit(main())
