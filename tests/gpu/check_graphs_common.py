"""What the parts of check_graphs.py share: running a program, reading what it left, and judging it."""

import functools
import json
import os
import subprocess
import time
import traceback
from pathlib import Path

from lockstep import HERE

TOOLS = ["bare", "gpushim", "cupti"]
EAGER = "gpushim GPUSHIM_TIMING=all"  # which runs twins often, whatever they cost
RUN_LIMIT_S = 20
PART_LIMIT_S = 70  # or a hang in every run would take many minutes to show
BEGAN = time.monotonic()
results = []
part_began = BEGAN


def say(good, text):
    results.append(good)
    print("ok  " if good else "FAIL", f"{time.monotonic() - BEGAN:3.0f} s", text, flush=True)


def tell(*words):
    print("          ", *words, flush=True)


def attempt(check, *arguments):
    try:
        check(*arguments)
    except Exception:
        about = [each for each in arguments if isinstance(each, str)]
        say(False, f"{check.__name__} {about}: {traceback.format_exc(-1)[-700:]}")


def run_part(check, *arguments):
    global part_began
    part_began = time.monotonic()
    attempt(check, *arguments)


def part_seconds():
    return time.monotonic() - part_began


@functools.cache
def program(bench, name):
    folder = os.environ.get("GRAPHS_PROGRAMS")
    return Path(folder, name).resolve() if folder else bench.compile(HERE / f"{name}.cu", "-lcuda")


def run_case(bench, path, tool, case):
    """Returns what it printed, and the stem of its files. The last line tells how it ended."""
    stem = bench.folder / f"{Path(path).name.split('.')[0]}-{case}-{tool.split()[-1].split('=')[-1]}"
    words, variables = bench.command(tool, [path, case], stem)
    limit = min(RUN_LIMIT_S, max(PART_LIMIT_S - part_seconds(), 0))
    with open(f"{stem}.out", "w") as out, open(f"{stem}.err", "w") as err:
        try:
            ended = subprocess.run(words, env=variables, stdout=out, stderr=err, timeout=limit).returncode
        except subprocess.TimeoutExpired:
            ended = f"none, after {limit:.0f} s"
    return [*Path(f"{stem}.out").read_text().splitlines(), f"= status {ended}"], stem


def starting(mark, lines):
    return [line for line in lines if line.startswith(mark)]


def figures(lines):
    return {line.split()[1]: float(line.split()[2]) for line in starting("# ", lines)}


def fault_of(lines, bare):
    """What is wrong with a run's results, or "". Bare's own must be sound too, to prove anything."""
    ours, theirs = starting("= ", lines), starting("= ", bare)
    for place, (a, b) in enumerate(zip(ours, theirs, strict=False)):
        if a != b:
            return f"{a[:200]!r} where bare has {b[:200]!r}, after {[*ours[max(place - 3, 0) : place]]}"[:800]
    if "FAILED" in str(theirs) or "gave up 0" not in str(theirs) or theirs[-1] != "= status 0":
        return f"bare itself has {starting('= FAILED', theirs)[:2]} {theirs[-2:]}"[:600]
    return ""


def profile_of(stem):
    return json.loads(Path(f"{stem}.json").read_text())


def nodes_of(profile):
    return [each for each in profile["work"] if each["graph"]]


def node_samples(profile):
    return sum(each["time"]["samples"] for each in nodes_of(profile))


def counts_of(kernels):
    return {name: each[0] for name, each in kernels.items()}
