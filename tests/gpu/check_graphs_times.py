"""The parts of check_graphs.py that hold the times of kernels in graphs against CUPTI's."""

import collections
import os
import statistics
from concurrent.futures import ThreadPoolExecutor

from check_graphs_common import (
    EAGER,
    TOOLS,
    attempt,
    counts_of,
    fault_of,
    figures,
    node_samples,
    nodes_of,
    profile_of,
    program,
    run_case,
    say,
    tell,
)
from lockstep import read_truth

USERS = ["decoder", "batches", "llama_updated", "llama_replayed", "server", "xla", "collectives"]
WAITING = {"exchange"}  # its time is a peer's lateness, which differs from process to process
WORKLOADS = ["torch_graph_llama", "torch_graph_mlp", "torch_graph_growing", "jax_graph", "jax_flax"]
WORKLOADS += ["torch_graph_compiled"]
REPEATABLE = {
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "TORCHINDUCTOR_DETERMINISTIC": "1",
}
TOTAL_SHARE, KERNEL_SHARE, KERNEL_NS = 0.03, 0.05, 400
TURNS, STEPS_A_TURN = 30, 50


def graphed_kernels(profile):
    """For each kernel in a graph: launches, total ns, and a margin that covers direct launches too."""
    margins = {each["symbol"]: each["gpu"].get("margin_ns", 0) for each in profile["kernels"]}
    ours = {}
    for each in nodes_of(profile):
        if each["kind"] == "kernel" and each["count"]:
            count, ns, margin = ours.get(each["name"], (0, 0, margins.get(each["name"], 0)))
            ours[each["name"]] = count + each["count"], ns + each["time"].get("total_ns", 0), margin
    return ours


def beyond(ns, low, high):
    return ns - min(max(ns, low), high)


def describe(profile, truth):
    whole = sum(each["time"].get("total_ns", 0) for each in profile["graphs"])
    spent = sum(each["time"].get("total_ns", 0) for each in nodes_of(profile))
    traced = sum(ns for _, ns in truth.values())
    reasons = collections.Counter(each["reason"][:60] for each in profile["graphs"])
    tell(
        f"ms: graphs {whole / 1e6:.1f}, their nodes {spent / 1e6:.1f}, CUPTI's kernels {traced / 1e6:.1f};",
        f"{node_samples(profile)} samples of nodes; graphs by reason: {dict(reasons.most_common(4))}",
    )


def compare(name, profile, stem, clocks=None):
    """Only what ran in graphs, since autotuning does not repeat.

    CUPTI counts twice what programmatic edges overlap. So where kernels give their own clocks, the truth lies
    between their work and their periods, which include the gap before each.
    """
    truth = {symbol: (row[1], row[3]) for symbol, row in read_truth(stem).items() if row[1]}
    ours = graphed_kernels(profile)
    if differing := sorted(counts_of(ours).items() ^ counts_of(truth).items()):
        say(False, f"{name}: counts differ from CUPTI's: {[(a[:60], b) for a, b in differing[:6]]}")
    bounds = {
        symbol: (clocks[f"work_{symbol}"], clocks[f"period_{symbol}"]) if clocks else (ns, ns)
        for symbol, (_, ns) in sorted(truth.items(), key=lambda each: -each[1][1])
        if symbol not in WAITING
    }
    low, high = map(sum, zip(*bounds.values(), strict=True))
    found = {symbol: ours.get(symbol, (0, 0, 0)) for symbol in bounds}
    error = beyond(sum(ns for _, ns, _ in found.values()), low, high) / high
    shown, misses, held = [], 0, 0
    for symbol, (least, most) in bounds.items():
        if most > high / 100:
            count, (_, ns, margin) = truth[symbol][0], found[symbol]
            off = abs(beyond(ns, least, most))
            missed = off > max(KERNEL_SHARE * most, KERNEL_NS * count)
            misses, held = misses + missed, held + (off <= margin)
            own = f"({least / count:.0f}..{most / count:.0f})" if clocks else ""
            means = f"{ns / count:.0f}+-{margin / count:.0f}/{truth[symbol][1] / count:.0f}{own}"
            shown.append(f"{symbol + ' ' if len(symbol) < 12 else ''}{means}{'!' if missed else ''}")
    text = f"total {error:+.1%}, {misses} of {len(shown)} kernels miss, {held} intervals hold"
    say(abs(error) <= TOTAL_SHARE and not misses, f"{name}: {text}")
    tell(f"ours/CUPTI{'(own clocks)' if clocks else ''} ns:", ", ".join(shown[:16]))
    describe(profile, truth)


def check_user(bench, case, bare):
    path = program(bench, "graph_users")
    traced = run_case(bench, path, "cupti", case)[1]
    for tool in "gpushim", EAGER:
        lines, stem = run_case(bench, path, tool, case)
        if fault := fault_of(lines, bare):
            say(False, f"{case}, {tool}: {fault}")
        else:
            compare(f"{case}, {tool}", profile_of(stem), traced, figures(lines))


def check_users(bench):
    """Only the bare runs, whose times do not matter, go side by side."""
    path = program(bench, "graph_users")
    with ThreadPoolExecutor(len(USERS)) as pool:
        outputs = [*pool.map(lambda case: run_case(bench, path, "bare", case)[0], USERS)]
    for case, bare in zip(USERS, outputs, strict=True):
        attempt(check_user, bench, case, bare)


def start_workloads(bench, workloads):
    for name in os.environ.get("GRAPHS_WORKLOADS", "").split() or WORKLOADS:
        workloads[name] = [
            bench.workload(tool, name, TORCHINDUCTOR_CACHE_DIR=f"{bench.folder}/{tool}.tmp", **REPEATABLE)
            for tool in TOOLS
        ]


def take_turns(runs):
    """How much slower the second run is than the first: in all, and in the median turn."""
    turns = []
    for run in runs:
        run.pin()
    for turn in range(TURNS):
        order = 1 if turn % 2 else -1
        turns.append([run.step("step", STEPS_A_TURN) for run in runs[::order]][::order])
    bare, ours = map(sum, zip(*turns, strict=True))
    return ours / bare - 1, statistics.median(b / a - 1 for a, b in turns), bare / TURNS / 1000


def check_workload(name, runs, first_steps):
    for each in first_steps:
        each.result()
    slower, median, each = take_turns(runs[:2])
    runs[2].step("step", TURNS * STEPS_A_TURN)
    with ThreadPoolExecutor() as pool:
        outputs = list(pool.map(lambda run: run.finish().strip(), runs))
    text = f"{name}: {outputs}, {slower:+.2%} (median {median:+.2%}) on {each:.0f} us"
    say(len(set(outputs)) == 1, text)
    profile = profile_of(runs[1].stem)
    compare(name, profile, runs[2].stem)
    rated = sum(each["gpu"]["samples"] > 0 for each in profile["problems"])
    phases = str({each["phase"] for each in nodes_of(profile)})[:80]
    tell(f"{rated} of {len(profile['problems'])} GEMM sizes have a rate; phases of nodes: {phases}")


def check_frameworks(workloads):
    """A first step builds the model and compiles it, so all of those are taken together."""
    with ThreadPoolExecutor(len(TOOLS) * len(workloads)) as pool:
        first = {name: [pool.submit(run.step, "step", 1) for run in runs] for name, runs in workloads.items()}
    for name, runs in workloads.items():
        attempt(check_workload, name, runs, first[name])
        for run in runs:
            run.kill()
