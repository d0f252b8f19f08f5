"""What autotuners read and choose: `autotuning.py CHANNEL`, steered as lockstep.py describes.

A request names one of the functions in main() and gives its argument. The answer is what that returns.
"""

import functools
import socket
import sys
import zlib

import torch
from triton.testing import do_bench

OPERATIONS = (
    "abs acos asin atan ceil cos cosh erf exp floor log neg round rsqrt sigmoid sin sinh sqrt tan tanh"
)
LAYERS = [
    (batch, depth, size, width)
    for batch in (8, 16, 24, 32, 48, 64)
    for depth, size in ((32, 112), (64, 56), (128, 28), (256, 14))
    for width in (1, 3)
]


def bench_product(side, mode):
    a = torch.randn(side, side, device="cuda", dtype=torch.bfloat16)
    return do_bench(lambda: a @ a, 5, 25, return_mode=mode) * 1e6


def read_second_launch(number):
    """As cudnn.benchmark times each candidate: once, on an idle GPU, after one run to warm up."""
    operation = getattr(torch, OPERATIONS.split()[number // 3])
    x = torch.ones(1 << 25, device="cuda", dtype=(torch.float32, torch.float16, torch.bfloat16)[number % 3])
    start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for _ in range(2):
        torch.cuda.synchronize()
        start.record()
        operation(x)
        stop.record()
        stop.synchronize()
        ms = start.elapsed_time(stop)
    return ms * 1e6


def convolve(number):
    batch, depth, size, width = LAYERS[number]
    x = torch.empty(batch, depth, size, size, device="cuda")
    torch.conv2d(x, torch.empty(depth, depth, width, width, device="cuda"))
    torch.cuda.synchronize()
    return 0


@functools.cache
def chosen_kernels():
    """For each layer. gpushim times nothing beside a profiler, so this comes after all the choosing."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        for number in range(len(LAYERS)):
            convolve(number)
            torch.cuda._sleep(0)  # its kernel marks the end of a layer
        torch.cuda.synchronize()
    layers = [[]]
    for event in sorted(profile.events(), key=lambda each: each.time_range.start):
        if "spin_kernel" in event.name:
            layers.append([])
        elif event.device_type.name == "CUDA":
            layers[-1].append(event)
    return layers


def main():
    cases = {
        "minimum": lambda side: bench_product(side, "min"),
        "median": lambda side: bench_product(side, "median"),
        "second": read_second_launch,
        "tune": convolve,
        "choice": lambda number: zlib.crc32(str([each.name for each in chosen_kernels()[number]]).encode()),
        "chosen": lambda number: sum(each.device_time for each in chosen_kernels()[number]) * 1e3,
    }
    torch.backends.cudnn.benchmark = True
    with socket.socket(socket.AF_UNIX) as channel:
        channel.connect(sys.argv[1])
        for case, number in map(str.split, channel.makefile()):
            channel.sendall(f"{cases[case](int(number))}\n".encode())


main()
