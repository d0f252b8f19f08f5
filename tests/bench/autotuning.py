"""What two autotuners read and choose. It says that it is ready, and begins at the end of its input.

Then it prints lines of a name, a tab and a figure or a choice.
"""

import os
import sys

import torch
from triton.testing import do_bench


def main():
    print("ready", flush=True)
    sys.stdin.read()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})  # cores differ in speed
    for side in 256, 4096:
        a = torch.randn(side, side, device="cuda", dtype=torch.bfloat16)
        figures = do_bench(lambda a=a: a @ a, quantiles=[0, 0.5, 0.99])
        for name, ms in zip(("minimum", "median", "p99"), figures, strict=True):
            print(f"do_bench, side {side}, {name}\t{ms * 1e6}")
    torch.backends.cudnn.benchmark = True
    layers = [
        (
            torch.nn.Conv2d(depth, depth, width, device="cuda"),
            torch.randn(32, depth, size, size, device="cuda"),
        )
        for depth, size in ((32, 112), (64, 56), (256, 14))
        for width in (1, 3)
    ]
    for layer, x in layers:
        layer(x)
    for number, (layer, x) in enumerate(layers):
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            layer(x)
            torch.cuda.synchronize()
        kernels = sorted(each.name for each in profile.events() if each.device_type.name == "CUDA")
        print(f"cudnn.benchmark, layer {number}\t{kernels}")


main()
