"""Graphs on a real GPU: `check_graphs.py BUILD [FOLDER TO KEEP THE PROFILES IN]`.

Results must be the same as without the shim, and counts and times as CUPTI's. GRAPHS_ONLY may name some of
the parts that main() lists, GRAPHS_SEEDS the fuzzer's seeds, and GRAPHS_WORKLOADS some of workloads.py.
GRAPHS_PROGRAMS may name a folder with builds of graphs.cu, graph_fuzz.cu, graph_users.cu, graph_costs.cu and
sleeping_waits.cu: `nvcc -O2 -arch=sm_90 NAME.cu -o FOLDER/NAME -lcuda`.

This file has the parts about results. Those about times and costs have files of their own.
"""

import collections
import itertools
import os
import re
import sys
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
    part_seconds,
    profile_of,
    program,
    results,
    run_case,
    run_part,
    say,
    starting,
    tell,
)
from check_graphs_costs import check_costs, check_waits
from check_graphs_times import check_frameworks, check_users, start_workloads
from lockstep import Bench, read_kernels

# For each kind of graph, part of the reason why its nodes have no times. "" means that they must have some.
KINDS = dict.fromkeys(["captured", "by_hand", "node_updates", "whole_updates"], "")
KINDS |= dict.fromkeys(["two_streams", "threads", "branches", "waiting_3", "behind_a_waiter"], "")
KINDS |= dict.fromkeys(["waiting_wide", "beside_a_wide_waiter"], "")
KINDS |= dict.fromkeys(["host_nodes", "event_nodes", "dependent_launches", "user_objects"], "")
KINDS |= {"waiting_8": "connections", "memory_nodes": "memory", "conditional_nodes": "conditional"}
KINDS |= {"child_updates": "child graph"}
SIDE_BY_SIDE = 6
LAST_SEED_S = 35  # no seed starts later than this


def judge_kind(case, reason, started):
    runs = {tool: each.result() for tool, each in started.items()}
    for tool in sorted(runs.keys() - {"bare", "cupti"}):
        lines, stem = runs[tool]
        if fault := fault_of(lines, runs["bare"][0]):
            say(False, f"{case}, {tool}: {fault}")
            continue
        truth = counts_of(read_kernels("cupti", runs["cupti"][1])) if "cupti" in runs else None
        profile, ours = profile_of(stem), counts_of(read_kernels(tool, stem))
        unknown = {each["symbol"] for each in profile["kernels"] if each["uncounted"]}
        counted = truth is None or ours == {name: truth[name] for name in truth.keys() - unknown}
        reasons = sorted({graph["reason"] for graph in profile["graphs"]})
        timed = reasons == [""] if reason else "" in reasons
        good = counted and (reason in str(reasons) and not timed if reason else timed)
        text = f"{node_samples(profile)} samples of nodes {reasons} {'' if counted else (ours, truth)}"
        say(good, f"{case}, {tool}: {text}")


def check_kinds(bench):
    path = program(bench, "graphs")
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        started = {
            case: {tool: pool.submit(run_case, bench, path, tool, case) for tool in [*TOOLS, EAGER]}
            for case in KINDS
        }
        for case, runs in started.items():
            attempt(judge_kind, case, KINDS[case], runs)


def check_full_gpu(bench, path):
    with ThreadPoolExecutor(1) as pool:
        runs = {tool: pool.submit(run_case, bench, path, tool, "full_gpu") for tool in TOOLS[:2]}
        judge_kind("full_gpu", "full", runs)


def check_branches(bench, path):
    profile = profile_of(run_case(bench, path, "gpushim", "branches")[1])
    whole = profile["graphs"][0]["time"]["mean_ns"]
    nodes = sum(each["time"].get("total_ns", 0) for each in nodes_of(profile)) / 900
    say(
        whole < 250e3 and 590e3 < nodes < 640e3,
        f"3 branches of 200 us: whole {whole:.0f}, nodes {nodes:.0f} ns",
    )


def check_memory(bench, path):
    bare, ours = (run_case(bench, path, tool, "server") for tool in ["bare", EAGER])
    more = {name: value - figures(bare[0])[name] for name, value in figures(ours[0]).items()}
    timed = sum(not graph["reason"] for graph in profile_of(ours[1])["graphs"])
    fault = fault_of(ours[0], bare[0])
    text = f"500 graphs, 20 used, {timed} with times: {more} more than {figures(bare[0])} {fault}"
    say(more["gpu_mib"] <= 64 and not fault, text)


def check_alone(bench):
    """The kinds that need the GPU to themselves."""
    for check in check_full_gpu, check_branches, check_memory:
        attempt(check, bench, program(bench, "graphs"))


def sound_part(lines):
    """Up to the last outcome before any failure. Some updates that driver 580 accepts make a launch fail."""
    results = starting("= ", lines)
    sound = [*itertools.takewhile(lambda line: "FAILED" not in line and line != "= status -11", results)]
    if sound == results:
        return sound
    return sound[: max((at + 1 for at, line in enumerate(sound) if "outcome" in line), default=0)]


def differences(lines, sound):
    ours = itertools.chain(starting("= ", lines), itertools.repeat(""))
    return [f"{a[:200]!r} where bare has {b[:200]!r}" for a, b in zip(ours, sound, strict=False) if a != b]


def run_seed(bench, path, seed):
    """Returns each tool's run, and its fault. Where there is one, a second bare run tells if bare repeats."""
    if part_seconds() > LAST_SEED_S:
        return None
    runs = {tool: run_case(bench, path, tool, seed) for tool in ["bare", "gpushim", EAGER]}
    sound = sound_part(runs["bare"][0])
    faults = {tool: found[0] for tool, (lines, _) in runs.items() if (found := differences(lines, sound))}
    if faults and (found := differences(run_case(bench, path, "bare", seed)[0], sound)):
        faults = {"bare does not repeat": found[0]}
    return runs, faults


def tell_coverage(outputs):
    """What the driver made of the fuzzer's calls: an action that is always refused tests little."""
    tally = collections.defaultdict(lambda: [0, 0])
    for action, *counts in re.findall(r"(\w+): family \d, (\d+) accepted, (\d+) refused", str(outputs)):
        tally[action] = [sum(pair) for pair in zip(tally[action], map(int, counts), strict=True)]
    tell("accepted/refused:", *(f"{action} {a}/{b}" for action, (a, b) in sorted(tally.items()) if a + b))
    wrong = sum(" 0 objects" not in line for each in outputs for line in each if "objects released" in line)
    tell(f"{wrong} of bare's outcomes have an object that was released early or late")


def judge_samples(tool, stems):
    profiles = [profile_of(stem) for stem in stems]
    samples = [*map(node_samples, profiles)]
    reasons = collections.Counter(graph["reason"][:50] for each in profiles for graph in each["graphs"])
    text = (
        f"fuzz, {tool}: {sum(samples)} samples of nodes, in {sum(map(bool, samples))} of {len(stems)} seeds"
    )
    say(any(samples), f"{text}; graphs by reason: {dict(reasons.most_common(8))}")


def check_fuzz(bench):
    path = program(bench, "graph_fuzz")
    seeds = os.environ.get("GRAPHS_SEEDS", "").split() or range(1, 25)
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool:
        outcomes = zip(seeds, pool.map(lambda seed: run_seed(bench, path, seed), seeds), strict=True)
        done = {seed: outcome for seed, outcome in outcomes if outcome}
    failed = {seed: faults for seed, (_, faults) in done.items() if faults}
    rounds = sum("accepted" in line for runs, _ in done.values() for line in sound_part(runs["bare"][0]))
    text = f"fuzz: {rounds} rounds of {len(done)} seeds were sound bare, and these seeds differ: {[*failed]}"
    say(bool(done) and not failed, text)
    for seed, faults in [*failed.items()][:6]:
        tell(f"seed {seed}, {[*faults]}: {[*faults.values()][-1]}")
    tell_coverage([starting("= ", runs["bare"][0]) for runs, _ in done.values()])
    for tool in "gpushim", EAGER:
        ended = [runs[tool][1] for runs, _ in done.values() if runs[tool][0][-1] == "= status 0"]
        attempt(judge_samples, tool, ended)


def main():
    parts = {
        "kinds": check_kinds,
        "fuzz": check_fuzz,
        "frameworks": lambda bench: check_frameworks(workloads),
        "users": check_users,
        "alone": check_alone,
        "waits": check_waits,
        "costs": check_costs,
    }
    chosen = os.environ.get("GRAPHS_ONLY", "").replace(",", " ").split() or parts
    if unknown := set(chosen) - set(parts):
        sys.exit(f"GRAPHS_ONLY has {sorted(unknown)}, but the parts are {[*parts]}")
    with Bench(*sys.argv[1:]) as bench:
        attempt(bench.tracer)
        workloads = {}
        if "frameworks" in chosen:  # they load meanwhile, and leave the GPU alone until they are asked
            attempt(start_workloads, bench, workloads)
        for name, check in parts.items():
            if name in chosen:
                run_part(check, bench)
    print(f"{results.count(False)} of {len(results)} failed")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
