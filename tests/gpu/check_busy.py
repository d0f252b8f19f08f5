"""check_busy.py BUILD: on a real GPU, busy time and intervals agree with the kernels' own clocks.

The programs run one at a time, and nothing else may use the GPU meanwhile.
"""

import json
import subprocess
import sys

from lockstep import HERE, Bench

CASES = ["one_long", "rare", "rare_on_idle_gpu", "filling", "side_by_side", "serialised", "pipeline"]
CASES += ["joined", "unseen", "unseen_side_by_side", "awaited_side_by_side", "long_firsts"]
CASES += ["many_kernels", "many_overlapping", "serialised"] * 4 + ["rare"] * 2


def holds(gpu, truth_ns):
    """An upper bound holds whatever is below it."""
    error = gpu["total_ns"] - truth_ns
    return abs(error) <= gpu.get("margin_ns", 0) or (error > 0 and gpu.get("upper_bound", False))


def describe(name, time, truth=""):
    bound = "<" * time.get("upper_bound", False)
    return f"{name} {bound}{time['total_ns'] / 1e6:.1f} +-{time.get('margin_ns', 0) / 1e6:.1f}{truth}"


def check(bench, program, case):
    """Returns whether the busy time is right, and for each kernel whether its interval holds."""
    command, environment = bench.command("gpushim", [program, case], bench.folder / case)
    output = subprocess.run(command, env=environment, capture_output=True, text=True, check=True, timeout=30)
    busy, *lines = output.stdout.splitlines()
    truth = {name: int(ns) for name, ns in map(str.split, lines)}
    profile = json.loads((bench.folder / f"{case}.json").read_text())
    gpu = profile["gpus"][0]
    kernels = {
        name: next(each["gpu"] for each in profile["kernels"] if name in each["name"]) for name in truth
    }
    held = [holds(kernels[name], ns) for name, ns in truth.items()]
    error = (gpu["busy_ns"] - int(busy)) / profile["processes"][0]["wall_ns"]
    good = abs(error) <= 0.03 and (gpu["serialised_ns"] > 0) == (case == "serialised")
    shown = [name for name, right in zip(truth, held, strict=True) if not right or len(truth) < 3][:4]
    print(
        f"{'ok  ' if good else 'FAIL'} {case}: busy {gpu['busy_ns'] / 1e6:.1f} ms of {int(busy) / 1e6:.1f}, "
        f"{error:+.2%} of wall; unexplained {gpu['unexplained_ns'] / 1e6:.1f}; "
        f"serialised {gpu['serialised_ns'] / 1e6:.1f}; {sum(held)} of {len(held)} hold",
        *(describe(name, kernels[name], f" ({truth[name] / 1e6:.1f})") for name in shown),
        *(describe(each["name"], each["time"]) for each in profile["work"] if "pinned" in each["name"]),
        sep="; ",
        flush=True,
    )
    return good, held


def main():
    with Bench(*sys.argv[1:]) as bench:
        program = bench.compile(HERE / "busy.cu")
        results = [check(bench, program, case) for case in CASES]
    held = [each for _, intervals in results for each in intervals]
    enough = sum(held) >= 0.93 * len(held)
    print("ok  " if enough else "FAIL", f"{sum(held)} of {len(held)} intervals hold")
    sys.exit(not (enough and all(good for good, _ in results)))


main()
