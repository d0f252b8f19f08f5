"""check_busy.py BUILD: on a real GPU, busy time and intervals agree with the kernels' own clocks.

The programs run one at a time, and nothing else may use the GPU meanwhile.
"""

import contextlib
import json
import os
import subprocess
import sys

from lockstep import HERE, Bench

CASES = ["one_long", "rare", "rare_on_idle_gpu", "filling", "side_by_side", "serialised", "pipeline"]
CASES += ["joined", "unseen", "unseen_side_by_side", "awaited_side_by_side", "long_firsts"]
CASES += ["many_kernels", "many_overlapping"] * 2
CASES += ["hidden", "sparse_host_functions", "sparse_polled", "steady"]
ON_A_LOADED_HOST = ["hidden", "sparse_host_functions"]
ON_A_SHARED_CARD = ["many_kernels"] * 2 + ["rare_on_idle_gpu", "sparse_polled"]
GAP_NS = 1100  # that the card counts beside each launch
LONG_RUN_NS = 3e9


def holds(gpu, truth_ns):
    """An upper bound holds whatever is below it."""
    error = gpu["total_ns"] - truth_ns
    return abs(error) <= gpu.get("margin_ns", 0) or (error > 0 and gpu.get("upper_bound", False))


def describe(name, time, truth=""):
    bound = "<" * time.get("upper_bound", False)
    return f"{name} {bound}{time['total_ns'] / 1e6:.1f} +-{time.get('margin_ns', 0) / 1e6:.1f}{truth}"


def check(bench, program, case, shared=False):
    """Returns whether the busy time is right, and for each kernel whether its interval holds."""
    stem = bench.folder / f"{len(list(bench.folder.iterdir()))}-{case}"
    command, environment = bench.command("gpushim", [program, case], stem)
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=30)
    busy, *lines = output.stdout.splitlines()
    truth = {name: int(ns) for name, ns in map(str.split, lines)}
    profile = json.loads(stem.with_suffix(".json").read_text())
    gpu, wall = profile["gpus"][0], profile["processes"][0]["wall_ns"]
    kernels = {
        name: next(each["gpu"] for each in profile["kernels"] if name in each["name"]) for name in truth
    }
    held = [holds(kernels[name], ns) for name, ns in truth.items()]
    gaps = GAP_NS * sum(each["count"] for each in profile["kernels"]) * (gpu["busy_source"] == "card")
    error = gpu["busy_ns"] - int(busy) - gaps
    allowed = 0.03 * wall + gpu["busy_margin_ns"] * (shared or wall < LONG_RUN_NS)
    widest = max(kernels[name].get("margin_ns", 0) / ns for name, ns in truth.items())
    good = abs(error) <= allowed and gpu["shared"] == shared and (case != "steady" or widest <= 0.1)
    good &= (gpu["serialising"] > 4) == (case == "serialised")
    shown = [name for name, right in zip(truth, held, strict=True) if not right or len(truth) < 3][:4]
    print(
        f"{'ok  ' if good else 'FAIL'} {case}: "
        f"busy {gpu['busy_ns'] / 1e6:.1f} +-{gpu['busy_margin_ns'] / 1e6:.1f} "
        f"ms by {gpu['busy_source']} of {int(busy) / 1e6:.1f}, {error / wall:+.2%} of {wall / 1e9:.1f} s; "
        f"unexplained {gpu['unexplained_ns'] / 1e6:.1f}; serialising {gpu['serialising']}; "
        f"{sum(held)} of {len(held)} hold, the widest +-{widest:.0%}",
        *(describe(name, kernels[name], f" ({truth[name] / 1e6:.1f})") for name in shown),
        sep="; ",
        flush=True,
    )
    return good, held


@contextlib.contextmanager
def beside(title, command, count):
    print(title, flush=True)
    others = [subprocess.Popen(command) for _ in range(count)]
    try:
        yield
    finally:
        for other in others:
            other.kill()
            other.wait()


def main():
    with Bench(*sys.argv[1:]) as bench:
        program = bench.compile(HERE / "busy.cu")
        results = [check(bench, program, case) for case in CASES]
        with beside("On a loaded host:", ["sh", "-c", "while :; do :; done"], 2 * os.cpu_count()):
            results += [check(bench, program, case) for case in ON_A_LOADED_HOST]
        with beside("On a shared card:", [program, "neighbour"], 1):
            results += [check(bench, program, case, shared=True) for case in ON_A_SHARED_CARD]
    held = [each for _, intervals in results for each in intervals]
    enough = sum(held) >= 0.93 * len(held)
    print("ok  " if enough else "FAIL", f"{sum(held)} of {len(held)} intervals hold")
    sys.exit(not (enough and all(good for good, _ in results)))


main()
