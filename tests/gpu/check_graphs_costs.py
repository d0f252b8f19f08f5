"""The parts of check_graphs.py about what gpushim costs."""

import random
import statistics
import sys

from check_graphs_common import (
    EAGER,
    attempt,
    figures,
    node_samples,
    profile_of,
    program,
    run_case,
    say,
    tell,
)
from lockstep import HERE

sys.path.append(str(HERE.parent / "bench"))
from unhook import write_table

# For each case: the steps of a turn, the pairs of turns, and how much slower it may be.
COSTS = {
    "replay": (20, 250, 0.003),
    "whole_update": (10, 100, 0.05),
    "node_updates": (10, 100, 0.05),
    "capturing": (10, 50, 0.1),
}
LAUNCHING = ["replay", "whole_update", "node_updates"]
MOST_P99 = 0.03
FRESH_PROCESSES = 3
MOST_OF_A_CORE = 0.1


def switch_turns(run, case, count, pairs):
    """Each side's turns, in ns a step. They are sent together, so that the program does not sleep between."""
    order = [hooked for _ in range(pairs) for hooked in random.sample([0, 1], 2)]
    names = [f"{case}_unhooked", case]
    times = [], []
    for first in range(0, len(order), 20):
        some = order[first : first + 20]
        answers = run.steps([each for hooked in some for each in (("hook", hooked), (names[hooked], count))])
        for hooked, ns in zip(some, answers[1::2], strict=True):
            times[hooked].append(ns)
    run.step("hook", 1)
    return times


def check_case(run, case):
    """By the mean, which holds the rare costs of twins. It fails if its whole interval is over the target."""
    count, pairs, most = COSTS[case]
    bare, ours = switch_turns(run, case, count, pairs)
    usual = statistics.mean(bare)
    added = [(b - a) / usual for a, b in zip(bare, ours, strict=True)]
    mean, margin = statistics.mean(added), 2 * statistics.stdev(added) / pairs**0.5
    text = (
        f"{mean:+.2%} +-{margin:.2%} (median turn {statistics.median(added):+.2%}) on {usual / 1000:.0f} us"
    )
    say(mean - margin <= most, f"{case}: {text}; target {most:.1%}")


def check_in_turns(bench):
    """Inside one process, since two differ by more than the targets."""
    run = bench.start("gpushim", program(bench, "graph_costs"))
    try:
        run.steps([(case, 1) for case in LAUNCHING])
        run.pin()
        write_table(run.pid(), run.preload, f"{run.address}.hooks")
        run.steps([("hook", 0), *((f"{case}_unhooked", 1) for case in LAUNCHING), ("hook", 1)])
        for case in COSTS:
            attempt(check_case, run, case)
        switch_turns(run, "destruction", 100, 4)
        read = figures(run.finish().splitlines())
    finally:
        run.kill()
    tails = {case: read[f"{case}_p99"] / read[f"{case}_unhooked_p99"] - 1 for case in LAUNCHING}
    say(tails["replay"] <= MOST_P99, "p99: " + ", ".join(f"{a} {b:+.1%}" for a, b in tails.items()))
    ours, bare = (
        read[f"launch_after_destruction{side}_p50"] - read[f"launch{side}_p50"] for side in ["", "_unhooked"]
    )
    say(ours < bare + 50, f"a launch after a destruction takes {ours:+.0f} ns (unhooked {bare:+.0f})")
    profile = profile_of(run.stem)
    seen = sum(graph["count"] for graph in profile["graphs"])
    hooked = sum(1 + COSTS[case][0] * COSTS[case][1] for case in LAUNCHING)
    text = f"gpushim saw {seen} launches, {hooked} were hooked; {node_samples(profile)} samples of nodes"
    say(seen == hooked and node_samples(profile) > 0, text)


def check_fresh(bench):
    """Each process has the GPU alone from its start, and is held against its own first launches.

    A ratio fails if its median is further over bare's than the target and bare's own spread.
    """
    path = program(bench, "graph_costs")
    runs = {"bare": [], "gpushim": []}
    for _ in range(FRESH_PROCESSES):
        for tool, found in runs.items():
            found.append(figures(run_case(bench, path, tool, "alone")[0]))
    most = COSTS["replay"][2]
    for top, bottom, target in (
        ("late_p50", "early_p0", most),
        ("late_mean", "late_p50", most),
        ("late_p99", "late_p50", MOST_P99),
    ):
        bare, ours = (sorted(each[top] / each[bottom] - 1 for each in found) for found in runs.values())
        over = statistics.median(ours) - statistics.median(bare)
        shown = [" ".join(f"{each:+.2%}" for each in side) for side in (ours, bare)]
        say(over <= target + bare[-1] - bare[0], f"alone, {top} over {bottom}: {shown[0]}; bare {shown[1]}")
    for tool, found in runs.items():
        tell(
            f"{tool}, early/late us:",
            *(f"{a['early_p0'] / 1e3:.1f}/{a['late_p50'] / 1e3:.1f}" for a in found),
        )


def check_costs(bench):
    attempt(check_fresh, bench)
    attempt(check_in_turns, bench)


def check_waits(bench):
    path = program(bench, "sleeping_waits")
    bare = figures(run_case(bench, path, "bare", "")[0])
    for tool in "gpushim", EAGER:
        lines = run_case(bench, path, tool, "")[0]
        ours = figures(lines)
        shares = [
            f"{name} {ours.get(name, 1):.1%} (bare {bare.get(name, 1):.1%})" for name in ["event", "stream"]
        ]
        good = lines[-1] == "= status 0" and max(ours.values()) < MOST_OF_A_CORE
        say(good, f"sleeping waits, {tool}, of a core: {', '.join(shares)} {lines[-1]}")
