"""Overhead and accuracy, beside the peers: `bench.py BUILD [PART...]`. docs/performance.md has the method.

The parts hooks, counts and footprint need no GPU.
NSYS names Nsight Systems' command if it is not on the PATH.
"""

import argparse
import itertools
import json
import math
import random
import subprocess
import sys
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "gpu"))
from instructions import LINE, PAGE, count_call, simulated
from lockstep import Bench, intervals_held, read_kernels, total_error
from turns import show, show_choices, show_inside, switch_turns, take_turns

HERE = Path(__file__).resolve().parent
PEERS = ["bare", "gpushim", "cupti", "nsys"]
MICRO = {"driver_launch": 1000, "runtime_launch": 1000, "getter": 50000, "queue": 2000, "new_shapes": 1000}
MICRO |= {"many_streams": 1000, "graphs": 100, "small_copies": 1000, "gemms": 400}
WORKLOADS = {"torch_tiny": 1, "torch_decode": 1, "torch_resnet": 1, "cupy_mix": 25, "jax_mlp": 40}
WORKLOADS |= {"torch_llama": 1, "torch_vit": 1, "torch_mobilenet": 1, "torch_recurrent": 1}
WORKLOADS |= {"torch_bert": 1, "torch_swin": 1}
WORKLOADS |= {"torch_graph_llama": 5, "torch_graph_mlp": 25}
OPTIONS = ["TIMING=all", "TIMING=host", "TIMING=off", "LOG=@log", "TRACE=@trace", "STACKS=1", "HANDLE_POOL=1"]
OPTIONS += ["LIMITS=stack=4K", "FROM_START=0"]


def warm(sets, cases, factor):
    """Past loading, and past the samples of a row that is warming up: `lengths` and `harm` measure those."""
    for runs in sets:
        for run in runs:
            for case, count in cases.items():
                run.step(case, count * factor)


def accuracy(bench, name, sets):
    """Compares the very runs that were timed. gpushim's goes on."""
    for runs in sets:
        ours, truth = (next(run for run in runs if run.tool == tool) for tool in ("gpushim", "cupti"))
        truth.finish()
        command = [bench.build / "cli/gpushim", "report", "--pid", str(ours.pid()), "-o", f"{ours.stem}.json"]
        subprocess.run(command, env=bench.command("bare", [], None)[1], check=True, capture_output=True)
        ours, truth = ours.kernels(), truth.kernels()
        total = sum(each[1] for each in truth.values())
        pairs = [(ours.get(symbol, (0, 0, 0)), each) for symbol, each in truth.items()]
        major = [(a, b) for a, b in pairs if b[1] > total / 100]
        close = sum(abs(a[1] - b[1]) <= max(0.05 * b[1], 300 * b[0]) for a, b in major)
        held = intervals_held(ours, truth)
        print(
            f"{name}: kernel time {total_error(ours, truth):+.2%} of CUPTI's; "
            f"{close} of {len(major)} major kernels within 5% or 0.3 us; "
            f"{held} of {len(pairs)} intervals hold; "
            f"counts {'equal' if all(a[0] == b[0] for a, b in pairs) else 'DIFFER'}",
            flush=True,
        )


def show_means(ours, truth):
    """For runs that have made more steps than CUPTI's."""
    total = sum(
        ours[name][1] / ours[name][0] * count for name, (count, _, _) in truth.items() if name in ours
    )
    print(f"    its means at CUPTI's counts: {total / sum(each[1] for each in truth.values()) - 1:+.2%}")


def bare_and_ours():
    return [tool for tool in PEERS if tool not in ("cupti", "nsys")]


def ours_among(sets):
    """For each kind of gpushim, its runs."""
    return [runs for runs in zip(*sets, strict=True) if runs[0].preload]


def end(sets):
    for run in (run for runs in sets for run in runs):
        run.kill()


def micro_program(bench):
    if not hasattr(bench, "micro"):
        bench.micro = bench.compile(HERE / "micro.cu", "-cudart", "shared", "-lcublas", "-lcurand", "-lcuda")
    return bench.micro


def hooks(bench, arguments):
    """On the simulated driver, where nearly all that is added is gpushim's own code."""
    program = bench.build / "tests/bench/hook_cost"
    tools = bare_and_ours()
    usual = ["driver_launch", "runtime_launch", "getter", "setter", "operation", "new_shapes"]
    more = ["driver_launch_16", "getter_16", "clock_reading"]
    # The simulated driver slows with the number of streams, so that case has processes of its own.
    for gpus, cases in (1, usual + more), (8, usual), (1, ["streams_32"]):
        variables = simulated(bench) | {"SIM_GPUS": str(gpus)}
        sets = [[bench.start(tool, program, **variables) for tool in tools] for _ in range(arguments.sets)]
        for case in cases:
            show(f"{case} with {gpus} simulated", take_turns(sets, case, 20000, arguments.rounds, pin=False))
        end(sets)


def counts(bench, _):
    """What a call adds when the caches are empty, by Valgrind's count."""
    for case in "driver_launch", "operation", "download", "notice", "replay", "node_update":
        bare = [count_call(bench, "bare", case, size) for size in (LINE, PAGE)]
        for tool in (tool for tool in PEERS if tool.startswith("gpushim")):
            lines, pages = (
                [a - b for a, b in zip(count_call(bench, tool, case, size), each, strict=True)]
                for size, each in zip((LINE, PAGE), bare, strict=True)
            )
            print(f"{case}, {tool}: {lines[0]:.0f} instructions, {lines[1]:.0f} lines, {pages[1]:.0f} pages")


def micro(bench, arguments):
    sets = [[bench.start(tool, micro_program(bench)) for tool in PEERS] for _ in range(arguments.sets)]
    warm(sets, MICRO, 10)
    for case, count in MICRO.items():
        show(case, take_turns(sets, case, count, arguments.rounds))
    if "cupti" in PEERS:
        accuracy(bench, "micro", sets)
    for case, count in MICRO.items():
        for runs in ours_among(sets):
            show(case, switch_turns(runs, case, count, arguments.seconds / 4))
    end(sets)


def options(bench, arguments):
    tools = ["bare", "gpushim", *(f"gpushim GPUSHIM_{option}" for option in OPTIONS)]
    sets = [[bench.start(tool, micro_program(bench)) for tool in tools]]
    cases = {"runtime_launch": 1000, "getter": 2000}
    warm(sets, cases, 5)
    for case, count in cases.items():
        show(case, take_turns(sets, case, count, arguments.rounds))
    end(sets)


def lengths(bench, arguments):
    """Whole runs of 5 us kernels from the first launch on, in turns of a second."""
    for seconds, tools, processes in (1, PEERS[:3], arguments.sets * 2), (arguments.long, PEERS[:2], 1):
        sets = [[bench.start(tool, micro_program(bench)) for tool in tools] for _ in range(processes)]
        warm(sets, {"getter": 1}, 1)
        show(f"a run of {seconds} s", take_turns(sets, "queue", 160000, seconds))
        if "cupti" in tools:
            accuracy(bench, f"a run of {seconds} s", sets[:2])
        end(sets)


def workload(bench, arguments, name, sets):
    count = WORKLOADS[name]
    runs = [run for each in sets for run in each]
    in_a_second = math.ceil(1e9 / runs[0].step("step", 3 * count))
    compared = [run for run in sets[0] if run.tool == "cupti"]
    young, aged = (math.ceil(in_a_second * seconds) for seconds in (min(2, arguments.age), arguments.age))
    print(name, flush=True)
    for run in (run for run in runs if run.preload):
        run.step("step", 3)
        show_inside(run, young, "in its first 2 s")
        run.step("step", aged - young + 1)
    for run in (run for run in runs if run.tool == "cupti"):
        run.step("step", 4 + aged * (run in compared))
    show(name, take_turns(sets, "step", count, arguments.rounds))
    if compared:
        ours = next(run for run in sets[0] if run.tool == "gpushim")
        ours.step("checksum", 1)  # as the other does at its end
        accuracy(bench, name, sets[:1])
    for each in ours_among(sets):
        show_inside(each[0], math.ceil(in_a_second * arguments.seconds / 4), "later")
        show(name, switch_turns(each, "step", count, arguments.seconds))
        each[0].finish()
        if compared:
            show_means(each[0].kernels(), compared[0].kernels())


def workloads(bench, arguments):
    started = {
        name: [[bench.workload(tool, name) for tool in PEERS] for _ in range(arguments.sets)]
        for name in arguments.workloads
    }
    everyone = [run for sets in started.values() for runs in sets for run in runs]
    for run in everyone:
        run.connect()
    # Those whose kernel times are not compared may share the GPU while they build their models.
    others = [run for run in everyone if run.tool in ("bare", "nsys")]
    for run in others:
        run.ask("step", 3)
    for run in others:
        run.answer()
    for name, sets in started.items():
        workload(bench, arguments, name, sets)
        end(sets)


def alone(bench, arguments):
    """Even bare, a process that has always had the GPU to itself runs these slower than one in turns."""
    tools = bare_and_ours()
    for name in "torch_graph_mlp", "torch_graph_llama":
        times = {tool: [] for tool in tools}
        runs = [bench.workload(tool, name) for _ in range(arguments.sets) for tool in tools]
        for run in runs:
            run.connect()
        for run in random.sample(runs, len(runs)):
            run.step("step", 100)
            times[run.tool].append(run.step("step", 200 * WORKLOADS[name]))
            run.finish()
        show(f"{name}, alone", times)


def show_printed(outputs):
    """`outputs` has a tool and what it printed for each process: names with figures."""
    found = {}
    for tool, output in outputs:
        for line in output.splitlines():
            name, value = line.split("\t")
            found.setdefault(name, {"bare": []}).setdefault(tool, []).append(float(value))
    for name, values in found.items():
        show(name, values)


def printed_by(bench, tool, program):
    command, environment = bench.command(tool, [program], bench.folder / tool.replace(" ", "-"))
    return subprocess.check_output(command, env=environment | {"GPUSHIM_VERBOSITY": "quiet"}, text=True)


def harm(bench, arguments):
    """Fresh processes, since a program's first launches are the ones at risk."""
    program = bench.compile(HERE / "harm.cu")
    tools = PEERS[:2]
    order = [tool for _ in range(arguments.sets * 3) for tool in random.sample(tools, len(tools))]
    show_printed((tool, printed_by(bench, tool, program)) for tool in order)
    printed_by(bench, "cupti", program)
    ours, truth = (read_kernels(tool, bench.folder / tool) for tool in ("gpushim", "cupti"))
    errors = {}
    rows = json.loads((bench.folder / "gpushim.json").read_text())["kernels"]
    bounds = {each["symbol"] for each in rows if each["gpu"].get("upper_bound")}
    for symbol, (count, ns, _) in sorted(truth.items(), key=lambda each: each[1]):
        if ours[symbol][0] != count:  # as many as fit
            continue
        errors.setdefault(count, []).append(
            f"{ns / count / 1000:.1f}{(ours[symbol][1] - ns) / count / 1000:+.2f}" + "<" * (symbol in bounds)
        )
    for count, each in errors.items():
        print(
            f"kernels launched {count} times, CUPTI's mean and our difference in us (< for a bound):", *each
        )


def crowds(bench, arguments):
    """The cases of harm in which the host sets the pace, so that only turns can resolve them."""
    tools = [tool for tool in PEERS if tool.startswith("gpushim")]
    sets = [[bench.start(tool, micro_program(bench)) for tool in tools] for _ in range(arguments.sets)]
    warm(sets, {"threads_200": 2000, "streams_32": 3200, "request": 1}, 20)
    for runs in ours_among(sets):
        show("200 threads", switch_turns(runs, "threads_200", 50000, arguments.seconds, pin=False))
        show("32 streams of 20 us kernels", switch_turns(runs, "streams_32", 3200, arguments.seconds / 2))
        show("a small graph every 7 ms", switch_turns(runs, "request", 1, arguments.seconds))
    end(sets)


def autotuning(bench, arguments):
    """Kernels and layers are new to each process, since an autotuner times their first launches."""
    tools, kernels, layers = bare_and_ours(), range(60), range(48)
    runs = [bench.start(tool, sys.executable, HERE / "autotuning.py") for tool in tools * arguments.sets]

    def in_turns(case, numbers):
        """For each tool, each process's answers."""
        answers = {run: [] for run in runs}
        for number in numbers:
            for run in random.sample(runs, len(runs)):
                run.pin()
                answers[run].append(run.step(case, number))
        return {tool: [answers[run] for run in runs if run.tool == tool] for tool in tools}

    def show_all(name, answers):
        show(name, {tool: [*itertools.chain(*each)] for tool, each in answers.items()})

    for case, number in ("second", kernels[0]), ("tune", layers[0]):  # these load libraries, side by side
        for run in runs:
            run.ask(case, number)
        for run in runs:
            run.answer()
    show_all("a kernel's second launch", in_turns("second", kernels[1:]))
    in_turns("tune", layers[1:])
    for side, case in itertools.product((256, 4096), ("minimum", "median")):
        show_all(f"do_bench, side {side}, {case}", in_turns(case, [side] * 4))
    show_choices("cudnn.benchmark", in_turns("choice", layers[1:]))
    chosen = in_turns("chosen", layers[1:])
    show("the kernels that it chose", {tool: [*map(sum, each)] for tool, each in chosen.items()})
    end([runs])


def time_commands(bench, name, words, rounds, tools=PEERS[:2], **variables):
    """From its start to its end, or from the time that it prints."""
    times = {tool: [] for tool in tools}
    for _ in range(rounds + 1):
        for tool in random.sample(tools, len(tools)):
            command, environment = bench.command(tool, words, bench.folder / "timed.tmp")
            began = time.monotonic_ns()
            done = subprocess.run(command, env=environment | variables, check=True, capture_output=True)
            times[tool].append(time.monotonic_ns() - int(done.stdout or began))
    show(name, {tool: each[1:] for tool, each in times.items()})


def startup(bench, arguments):
    tools = bare_and_ours()
    time_commands(bench, "start of a CUDA program", [micro_program(bench)], arguments.rounds, tools)


def peak_kib(bench, tool, words):
    command, environment = bench.command(
        tool, ["/usr/bin/time", "-f", "%M", *words], bench.folder / "peak.tmp"
    )
    done = subprocess.run(
        command, env=environment | simulated(bench), check=True, capture_output=True, text=True
    )
    return int(done.stderr.split()[-1])


def footprint(bench, _):
    play = bench.build / "tests/preload/play"
    time_commands(bench, "start of a program without CUDA", ["/bin/true"], 500)
    for times in 10, 10000:
        bare, ours = (peak_kib(bench, tool, [play, "kernels", 2000, times, "sync"]) for tool in PEERS[:2])
        print(f"peak memory with 2,000 rows and {2000 * times:,} launches: {(ours - bare) / 1024:+.1f} MiB")
    tools = ["bare"] + [f"gpushim GPUSHIM_OUTPUT={output}" for output in ("stderr", "@.txt", "@.json")]
    time_commands(
        bench,
        "exit with 10,000 rows",
        [play, "kernels", 10000, 3, "sync", "now"],
        15,
        tools,
        **simulated(bench),
    )


def main():
    parts = {
        part.__name__: part
        for part in (
            hooks,
            counts,
            footprint,
            micro,
            harm,
            crowds,
            autotuning,
            options,
            startup,
            lengths,
            workloads,
            alone,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build")
    parser.add_argument("parts", nargs="*", metavar="part", help=", ".join(parts))
    parser.add_argument("--sets", type=int, default=3, help="processes for each tool")
    parser.add_argument("--rounds", type=int, default=20, help="turns for each process")
    parser.add_argument("--long", type=int, default=60, help="seconds in the long run")
    parser.add_argument("--workloads", type=lambda text: text.split(","), default=list(WORKLOADS))
    parser.add_argument("--seconds", type=float, default=8, help="of turns inside one process")
    parser.add_argument("--age", type=float, default=10, help="seconds of work before any turn")
    parser.add_argument(
        "--also", action="append", default=[], help="NAME=VALUE: gpushim with that, as a peer"
    )
    parser.add_argument("--without", action="append", default=[], choices=["cupti", "nsys"])
    parser.add_argument("--keep", help="a folder for the profiles")
    parser.add_argument("--against", type=Path, help="another libgpushim.so, to take turns with the peers")
    arguments = parser.parse_args()
    if arguments.against:
        PEERS.append(f"gpushim LD_PRELOAD={arguments.against.resolve()}")
    PEERS.extend(f"gpushim {setting}" for setting in arguments.also)
    PEERS[:] = [tool for tool in PEERS if tool not in arguments.without]
    random.seed(1)
    with Bench(arguments.build, arguments.keep) as bench:
        for name in arguments.parts or parts:
            parts[name](bench, arguments)


main()
