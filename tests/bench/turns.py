"""Timings in pairs of short turns, and what they show."""

import bisect
import collections
import math
import random
import statistics
import subprocess
import time
from pathlib import Path

from unhook import write_table


def interval(values):
    """The median, and its 95% interval from the order statistics."""
    ordered = sorted(values)
    low = max(math.floor(len(ordered) / 2 - 0.98 * math.sqrt(len(ordered))), 0)
    return statistics.median(ordered), ordered[low], ordered[-1 - low]


def show(name, times):
    """`times` has each tool's turns, which are paired with those of the first. The mean holds rare costs."""
    bare, *others = times
    usual = statistics.median(times[bare])
    print(f"{name}: {bare} {usual:,.1f} ns, {len(times[bare])} turns")
    for tool in others:
        differences = [ours - theirs for ours, theirs in zip(times[tool], times[bare], strict=True)]
        added, low, high = interval(differences)
        mean, margin = (
            statistics.mean(differences),
            2 * statistics.pstdev(differences) / len(differences) ** 0.5,
        )
        print(
            f"    {tool:24} {added:+,.1f} ns [{low:+,.1f}, {high:+,.1f}]  {added / usual:+.2%}"
            f" [{low / usual:+.2%}, {high / usual:+.2%}]; mean {mean / usual:+.2%} +-{margin / usual:.2%}",
            flush=True,
        )


def show_choices(name, choices):
    """`choices` has each tool's processes, and for each of those what it chose."""
    for tool, processes in choices.items():
        shares = [
            statistics.mean(
                a == b for bare in choices["bare"] if bare is not own for a, b in zip(own, bare, strict=True)
            )
            for own in processes
        ]
        print(
            f"{name}, {tool}: {statistics.mean(shares):.0%} of choices are another bare process's;",
            *(f"{share:.0%}" for share in sorted(shares)),
        )


def take_turns(sets, case, count, rounds, pin=True):
    """Each set is one process a tool. A turn's first step wakes the process and the GPU, and is not timed."""
    times = {run.tool: [] for run in sets[0]}
    for runs in sets:
        for _ in range(rounds):
            for run in random.sample(runs, len(runs)):
                if pin:
                    run.pin()
                times[run.tool].append(run.steps([(case, max(count // 10, 1)), (case, count)])[1])
    return times


def switch_turns(runs, case, count, seconds, pin=True):
    """Turns inside each process, with and without gpushim's wrappers. The caches get a step to catch up."""
    times = {"unhooked": [], runs[0].tool: []}
    for run in runs:
        if not Path(table := f"{run.address}.hooks").exists():
            write_table(run.pid(), run.preload, table)
        if pin:
            run.pin()
        end = time.monotonic() + seconds / len(runs)
        while time.monotonic() < end:
            order = [hooked for _ in range(4) for hooked in random.sample([0, 1], 2)]
            answers = run.steps(
                [
                    request
                    for hooked in order
                    for request in (("hook", hooked), (case, max(count // 5, 1)), (case, count))
                ]
            )
            for hooked, ns in zip(order, answers[2::3], strict=True):
                [*times.values()][hooked].append(ns)
        run.step("hook", 1)
    return times


def show_inside(run, count, when):
    """Where inside.c found the threads that launch. What a wrapper calls is the program's own."""
    ticks = run.step("inside", count)
    listing = subprocess.run(["nm", "-n", run.preload], check=True, capture_output=True, text=True).stdout
    symbols = [
        (int(words[0], 16), words[2]) for words in map(str.split, listing.splitlines()) if len(words) == 3
    ]
    places = [*map(int, Path(f"{run.address}.inside").read_text().split())]
    Path(f"{run.stem}.places").write_text(" ".join(map(str, places)))
    found = collections.Counter()
    for place in places:
        name = symbols[bisect.bisect(symbols, (abs(place), "~")) - 1][1]
        wrapper = "@" in name or name.startswith(("wrap_", "rest_", "getenv"))
        found["the wrappers" if wrapper else name] += place > 0 or not wrapper
    share = found.total() / ticks
    margin = 2 * (share / ticks) ** 0.5
    print(
        f"    in gpushim and what it calls, {when}: {share:.2%} +-{margin:.2%} of the time;",
        ", ".join(f"{name} {each / ticks:.2%}" for name, each in found.most_common(10)),
    )
