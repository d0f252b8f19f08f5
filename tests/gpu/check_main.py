"""The main job on a real GPU, against CUPTI: `check_main.py BUILD [FOLDER TO KEEP THE PROFILES IN]`.

Each program must print the same as without the shim, and launch each kernel exactly as often as CUPTI says.
"""

import json
import sys

from lockstep import HERE, Bench, intervals_held, total_error

TOOLS = ["bare", "gpushim", "cupti"]
WORKLOADS = ["torch_tiny", "torch_decode", "torch_resnet", "torch_compile", "cupy_mix", "jax_mlp"]
MICRO_CASES = ["driver_launch", "runtime_launch", "queue", "new_shapes", "many_streams", "graphs", "gemms"]
TIME_TOLERANCE = {"torch_resnet": 0.03, "torch_decode": 0.12}
# Autotuning launches a different number of kernels each run, so nothing could be compared.
REPEATABLE = {"DETERMINISTIC": "1", "XLA_FLAGS": "--xla_gpu_autotune_level=0"}


def check(name, runs, cases, count):
    for run in runs:
        for case in cases:
            run.step(case, count)
    outputs = [run.finish() for run in runs]
    ours, truth = runs[1].kernels(), runs[2].kernels()
    counts = [{symbol: each[0] for symbol, each in kernels.items()} for kernels in (ours, truth)]
    error = total_error(ours, truth)
    held = intervals_held(ours, truth)
    untimed = sum(each["gpu"].get("untimed", 0) for each in json.loads(runs[1].text("json"))["kernels"])
    good = outputs[0] == outputs[1] and counts[0] == counts[1] and abs(error) <= TIME_TOLERANCE.get(name, 1e9)
    print(
        f"{'ok  ' if good else 'FAIL'} {name}: output {outputs[1].strip()} (bare {outputs[0].strip()}), "
        f"{sum(counts[0].values())} launches of {len(ours)} kernels (CUPTI {sum(counts[1].values())} of "
        f"{len(truth)}), kernel time {error:+.1%}, {held} intervals hold; "
        f"{untimed} launches have no time of their own",
        flush=True,
    )
    for symbol, launches in sorted(counts[0].items() ^ counts[1].items())[:6]:
        print(f"     differs: {launches} of {symbol[:100]}")
    return good


def main():
    with Bench(*sys.argv[1:]) as bench:
        workloads = {
            name: [
                bench.workload(tool, name, TORCHINDUCTOR_CACHE_DIR=f"{bench.folder}/{tool}.tmp", **REPEATABLE)
                for tool in TOOLS
            ]
            for name in WORKLOADS
        }
        results = []
        for cudart in "static", "shared":
            program = bench.compile(
                HERE.parent / "bench/micro.cu", "-cudart", cudart, "-lcublas", "-lcurand", "-lcuda"
            )
            runs = [bench.start(tool, program) for tool in TOOLS]
            results.append(check(f"nvcc, {cudart} cudart", runs, MICRO_CASES, 500))
        # Compiling takes long and the GPU little, so these three do it side by side.
        for run in workloads["torch_compile"]:
            run.ask("step", 1)
        for run in workloads["torch_compile"]:
            run.answer()
        results += [check(name, runs, ["step"], 13) for name, runs in workloads.items()]
    sys.exit(not all(results))


main()
