"""`gpushim trace` on a real GPU: `check_trace.py BUILD DIR [CASE...]`. Nothing else may use the GPU.

A case may be a pattern, such as 'native-*'. DIR keeps each process's messages and its last timeline.
CHECK_TRACE_NATIVE names a binary of traced.cu, which is else compiled.

All cases start side by side. Each yields ALONE or SHARED, to say how it needs the GPU for its next turn.
"""

import argparse
import fnmatch
import math
import os
import signal
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from lockstep import build_tracer
from trace_jobs import BEGAN, HERE, Case, Job, Trace

TRACES = 50
ALONE, SHARED = "alone", "shared"
TURN_S = {ALONE: 15, SHARED: 45}
ATTACHING_S = 0.7
# What CUPTI 13.0 keeps of each attachment, also in a client that only subscribes and finalizes.
CUPTI_KEEPS_HOST_MIB, CUPTI_KEEPS_GPU_MIB = 0.125, 0.625


def run_all(jobs, line):
    for job in jobs:
        job.send(line)
    return [job.answer() for job in jobs]


def repeat_traces(case, job, program, count=TRACES):
    job.send(f"{program} 0")
    delays, resident, on_gpu, others = [], [], [], []
    for number in range(count):
        trace = Trace(job, program, "--for", "50ms").finish()
        if job.process.poll() is not None or case.is_late:
            raise RuntimeError(f"{job.name} ended in trace {number + 1} of {program}: {trace.summary}")
        others += [] if trace.is_exact else [trace.summary]
        delays += filter(None, [trace.delay()])
        resident.append(job.resident_mib())
        on_gpu += [job.gpu_mib()] if number in (TRACES // 5, TRACES - 1) else []
    answer = job.stop()
    case.judge(f"{program}, results", not answer["wrong"], f"after {count} traces, {answer}")
    details = f"{count - len(others)} of {count} traces. {' '.join(others[:1])}"
    case.judge(f"{program}, exact", len(others) <= count // 10, details)
    details = f"first {delays[0]:.3f} s, median {statistics.median(delays):.3f}, longest {max(delays):.3f}"
    case.judge(f"{program}, first launch", max(delays) < 0.5, details)
    if count == TRACES:
        growth = min(resident[-3:]) - min(resident[count // 5 :][:3])
        details = f"{growth:+.1f} MiB on the host, {[round(each) for each in resident[::10]]}; GPU {on_gpu}"
        later = count - count // 5
        is_flat = growth - later * CUPTI_KEEPS_HOST_MIB < 4
        is_flat &= None in on_gpu or on_gpu[1] - on_gpu[0] - later * CUPTI_KEEPS_GPU_MIB < 2
        case.judge(f"{program}, memory beside CUPTI's own", is_flat, details)


def check_native(program, case):
    job = Job(case, "native")
    job.run(f"{program} 1")
    repeat_traces(case, job, program)
    yield from ()


def check_dependent_work(case):
    job = Job(case, "native")
    job.run("plain 1")
    job.send("depend 0")
    trace = Trace(job, "depend", "--for", "100ms").finish()
    answer = job.stop()
    case.judge("no deadlock", not answer["wrong"] and trace.kernels, f"{answer} {trace.summary}")
    yield from ()


def check_exit(case):
    job = Job(case, "native")
    job.run("threads 1")
    job.send("threads 0")
    trace = Trace(job, "exit", "--for", "20s")
    time.sleep(2 * ATTACHING_S)
    job.end()
    case.judge("timeline", "process exits" in trace.finish().said and trace.kernels, trace.summary)
    yield from ()


def slowness(job, control, line):
    """Against a process that is never traced, in turns on one core: the median, and its 95% margin."""
    cores = os.sched_getaffinity(0)
    for each in job, control:
        os.sched_setaffinity(each.process.pid, {max(cores)})
    ratios = sorted(job.run(line)["seconds"] / control.run(line)["seconds"] for _ in range(149))
    for each in job, control:
        os.sched_setaffinity(each.process.pid, cores)
    return ratios[74], (ratios[86] - ratios[62]) / 2


def check_framework(framework, program, lines, case, ahead=None):
    """`lines` are the rounds whose speed is compared, and `ahead` a program that keeps its queue full."""
    job, control = Job(case, framework), Job(case, framework, "control")
    for line in *lines, f"{program} 1":
        run_all((job, control), line)
    yield ALONE
    before = [slowness(job, control, line) for line in lines]
    yield SHARED
    repeat_traces(case, job, program)
    yield ALONE
    for line, (was, margin) in zip(lines, before, strict=True):
        now, later_margin = slowness(job, control, line)
        change, doubt = now / was - 1, math.hypot(margin, later_margin)
        details = f"{change:+.2%} +-{doubt:.2%}; ratio before {was:.3f}"
        case.judge(f"time afterwards, {line}", change - doubt < 0.01, details)
    if ahead:
        job.run(f"{ahead} 1")
        repeat_traces(case, job, ahead, 2)
        job.run(lines[0])  # which waits for what is still queued
    yield SHARED


def compare_totals(case, job, truth, program, rounds):
    """The trace begins before the rounds do, and an interrupt ends it after them."""
    table = case.folder / f"{program}.tsv"
    for line in f"{program} 10", "cut /dev/null", f"{program} {rounds}", f"cut {table}":
        truth.run(line)
    rows = [line.split("\t") for line in table.read_text().splitlines()]
    job.run(f"{program} 10")
    usual = job.run(f"{program} {rounds}")["seconds"]
    trace = Trace(job, f"all-{program}", "--for", "20s")
    time.sleep(ATTACHING_S)
    traced = job.run(f"{program} {rounds}")["seconds"]
    trace.command.send_signal(signal.SIGINT)
    counts = Counter(each["name"] for each in trace.finish().kernels)
    true_counts = sorted(int(row[0]) + int(row[1]) for row in rows)
    error = sum(each["dur"] for each in trace.kernels) * 1e3 / sum(int(row[2]) for row in rows) - 1
    details = f"{counts.total()} of {sum(true_counts)} kernels, total time {error:+.2%}"
    details += f"; a round took {traced / rounds * 1e3:.2f} ms, and untraced {usual / rounds * 1e3:.2f} ms"
    details += (
        f"; began after {trace.delay('stretch') or math.nan:.3f} s. {'' if trace.is_exact else trace.summary}"
    )
    case.judge(program, sorted(counts.values()) == true_counts and abs(error) < 0.01, details)


def check_totals(framework, rounds, case):
    job, truth = Job(case, framework), Job(case, framework, "truth")
    for program in rounds:
        run_all((job, truth), f"{program} 1")
    yield ALONE
    for program, count in rounds.items():
        compare_totals(case, job, truth, program, count)
    yield SHARED


def trace_steps(case, job, subject):
    job.send("eager 0")
    trace = Trace(job, "steps", "--steps", "5", "--for", "5s").finish()
    counts = Counter(each["name"] for each in trace.kernels)
    is_whole = counts and (not trace.is_exact or all(count % 5 == 0 for count in counts.values()))
    has_lines = all("line" in each["args"] for each in trace.kernels)
    case.judge(subject, not job.stop()["wrong"] and is_whole and has_lines, trace.summary)


def check_profiler(variables, case):
    """torch.profiler must find only such numbers of GPU events as it does in a process that is not traced."""
    job, control = (Job(case, "torch", role, **variables) for role in ("traced", "control"))
    for line in "eager 100", "load_profiler 1":
        run_all((job, control), line)
    yield SHARED
    trace_steps(case, job, "five steps")
    trace = Trace(job, "overtaken", "--for", "10s")
    time.sleep(ATTACHING_S)
    run_all((job, control), "eager 5")
    usual, first = (each["results"] for each in run_all((control, job), "profiled 1"))
    has_given_way = "profiler of its own" in trace.finish().said and trace.is_exact
    case.judge("giving way", has_given_way and first == usual, f"{first}, control {usual}. {trace.summary}")
    for each in job, control:
        each.send("profiled 0")
    exact = sum(Trace(job, "beside", "--for", "100ms").finish().is_exact for _ in range(8))
    usual, found = Counter(usual) + Counter(control.stop()["results"]), job.stop()["results"]
    details = f"sessions by their GPU events {found}, control {dict(usual)}; {exact} of 8 traces exact"
    case.judge("beside it", set(found) <= set(usual), details)
    run_all((job, control), "eager 100")
    trace_steps(case, job, "after it")


CASES = {
    "native-threads": partial(check_native, "threads"),
    "native-replay": partial(check_native, "replay"),
    "native-renew": partial(check_native, "renew"),
    "native-depend": check_dependent_work,
    "native-exit": check_exit,
    "torch": partial(
        check_framework, "torch", "mixed", ("tiny 5", "tiny_graph 15", "eager 2"), ahead="ahead"
    ),
    "jax": partial(check_framework, "jax", "jax", ("jax 5",)),
    "totals-torch": partial(check_totals, "torch", {"eager": 30, "graph": 30}),
    "totals-jax": partial(check_totals, "jax", {"jax": 50}),
    "profiler": partial(check_profiler, {}),
    "profiler-teardown": partial(check_profiler, {"TEARDOWN_CUPTI": "1"}),
}


def find_native(folder):
    if named := os.environ.get("CHECK_TRACE_NATIVE"):
        return Path(named).resolve()
    subprocess.run(["nvcc", "-O2", "-arch=native", HERE / "traced.cu", "-o", folder / "traced"], check=True)
    return folder / "traced"


def take_turns(cases, end):
    def turn(case):
        wishes[case] = case.take_turn(max(min(TURN_S[wishes[case]], end - time.monotonic()), 0))

    wishes = dict.fromkeys(cases, SHARED)
    while any(wishes.values()):
        with ThreadPoolExecutor(len(cases)) as pool:
            list(pool.map(turn, [case for case in cases if wishes[case] == SHARED]))
        for case in cases:
            if wishes[case] == ALONE:
                turn(case)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=lambda word: Path(word).resolve())
    parser.add_argument("folder", type=lambda word: Path(word).resolve())
    parser.add_argument("patterns", nargs="*", default=["*"], metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--limit", type=float, default=95, help="seconds after which what is left fails")
    given = parser.parse_intermixed_args()
    if unknown := [each for each in given.patterns if not fnmatch.filter(CASES, each)]:
        parser.error(f"no case is named {unknown[0]}")
    names = [name for name in CASES if any(fnmatch.fnmatch(name, each) for each in given.patterns)]
    given.folder.mkdir(parents=True, exist_ok=True)
    native = fnmatch.filter(names, "native-*") and find_native(given.folder)
    if fnmatch.filter(names, "totals-*"):
        try:
            build_tracer(given.folder / "cupti_truth.so")
        except (subprocess.CalledProcessError, StopIteration, TypeError) as error:
            print(f"The lean tracer was not built, so the totals will fail: {error!r}")
    cases = [Case(name, CASES[name], given.build, given.folder, native) for name in names]
    take_turns(cases, BEGAN + given.limit)
    failed = [case.name for case in cases if case.has_failed]
    print(f"{len(cases) - len(failed)} of {len(cases)} cases passed. Failed: {' '.join(failed) or 'none'}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
