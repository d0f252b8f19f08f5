"""On a real GPU: each case gives the same results bare, under `auto` and under `all`, with exact counts.

A case that fails or stalls bare proves nothing, so it fails here too.
"""

import argparse
import ctypes
import difflib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

HERE = Path(__file__).resolve().parent
BUILDS = {
    "static": ["safety.cu"],
    "shared": ["safety.cu", "-cudart=shared", "--default-stream=per-thread"],
    "stalls": ["stalls.cu"],
}
MODES = ("bare", "auto", "all")
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1"}
ONE_CONNECTION = {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}


@dataclass
class Case:
    command: list[str]
    variables: dict[str, str] = field(default_factory=dict)
    tool: list[str] = field(default_factory=list)
    timeout: int = 40

    def __str__(self):
        words = [Path(word).name for word in self.tool[:1] + self.command]
        return " ".join([*(f"{name}={value}" for name, value in self.variables.items()), *words])


@dataclass
class Outcome:
    status: int | str
    results: list[str]
    output: str
    exit_seconds: float
    kernels: list[dict]


def run(case, mode, shim, scratch):
    folder = Path(tempfile.mkdtemp(dir=scratch))
    variables = os.environ | case.variables
    if mode != "bare":
        variables |= {"LD_PRELOAD": str(shim), "GPUSHIM_TIMING": mode, "GPUSHIM_DIR": str(scratch / "run")}
        variables |= case.variables
        variables["GPUSHIM_OUTPUT"] = str(folder / "profile-%p.json")
    with (folder / "output").open("w") as output:
        process = subprocess.Popen(
            case.tool + case.command,
            env=variables,
            cwd=folder,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
    try:
        status = process.wait(case.timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        status = "hang"
    ended = time.monotonic()
    text = (folder / "output").read_text(errors="replace")
    stamp = re.search(r"main ends at (\S+)", text)
    return Outcome(
        status,
        re.findall(r"^= .*|ERROR SUMMARY.*", text, re.MULTILINE),
        text,
        ended - float(stamp[1]) if stamp else 0,
        [row for path in folder.glob("profile-*.json") for row in json.loads(path.read_text())["kernels"]],
    )


def count_faults(outcome):
    """The program's own kernels have plain names. PyTorch's are matched by a part, and not all are listed."""
    wanted = {
        name: int(n) for name, n in re.findall(r"^= launched (\w+) (\d+)", outcome.output, re.MULTILINE)
    }
    found = {}
    for row in outcome.kernels:
        name = next((name for name in wanted if name in row["symbol"] and "_" in name), row["symbol"])
        if row["count"] and (name in wanted or name == "[unnamed]"):
            found[name] = found.get(name, 0) + row["count"]
    return [] if found == wanted else [f"counted {found}, launched {wanted}"]


def faults(case, bare, outcome):
    found = []
    if outcome.status != bare.status:
        found.append(f"status {outcome.status}, bare {bare.status}")
    if outcome.results != bare.results:
        found += list(difflib.unified_diff(bare.results, outcome.results, lineterm="", n=0))[2:12]
    if "running_at_exit" in case.command and outcome.exit_seconds > bare.exit_seconds + 1.5:
        found.append(f"exit took {outcome.exit_seconds:.1f} s, bare {bare.exit_seconds:.1f} s")
    found += count_faults(outcome)
    if outcome.status != bare.status or (found and case.tool):
        found.append(outcome.output[-900:])
    return found


def judge(case, outcomes):
    bare = outcomes["bare"]
    failures = [f"{mode}: {each}" for mode in MODES[1:] for each in faults(case, bare, outcomes[mode])]
    if bare.status or not bare.results or re.search("FAILED|gave_up: 1", bare.output):
        failures.insert(0, f"bare: status {bare.status}: {bare.output[-500:]}")
    timed = "/".join(str(sum(row["gpu"]["samples"] for row in outcomes[mode].kernels)) for mode in MODES[1:])
    print("FAIL" if failures else "ok  ", case, f"(timed {timed})")
    for failure in failures:
        print("      ", failure)
    return not failures


def list_cases(scratch, nsys, sanitizer):
    def cases(build, names, **more):
        return [Case([str(scratch / build), *name.split()], **more) for name in names.split(", ")]

    together = [
        *cases("static", "capture 0, capture 1, capture 2, broken_capture, green 0, green 1, cooperative"),
        *cases("static", "programmatic, persistent, host_function, nulls, destroyed, lifetime"),
        *cases("static", "green_alone 0, green_alone 1, detach, small_stack 64"),
        *cases("stalls", "resident 5 384, resident 3 640, resident 31 64"),
        *cases("stalls", "backlog 0, backlog 1, backlog 2, each_other 16 0, each_other 8 1, each_other 60 0"),
        *cases("stalls", "each_thread 16, large_pair, full_gpu 0, full_gpu 1, full_gpu 2, crowd 12 7 0"),
        *cases("stalls", "crowd 0 7 0, crowd 1 16 1, crowd 1 16 2, crowd 1 7 3, crowd 1 7 4"),
        *cases("stalls", "crowd 0 12 5"),
        *cases("stalls", "persistent 0 0, persistent 0 1, persistent 2 0, persistent 10 1, overfull"),
        *cases("shared", "per_thread, capture 0, lifetime"),
        *cases("static", "per_thread", variables=BLOCKING),
        *cases("stalls", "each_other 16 0, crowd 1 8 2, backlog 1", variables=ONE_CONNECTION),
        *cases("stalls", "crowd 12 31 0", variables={"CUDA_DEVICE_MAX_CONNECTIONS": "32"}),
    ]
    for tool, words in (nsys, "profile -t cuda -s none --cpuctxsw none -o trace"), (sanitizer, ""):
        if tool:
            together += cases("static", "simple", tool=[tool, *words.split()])
        else:
            print("skip", "nsys" if words else "compute-sanitizer", "is not on PATH and was not named")
    return together, cases("static", "sticky, running_at_exit, full 0, full 1")


def compile_program(output, flags):
    libraries = Path(shutil.which("nvcc")).resolve().parents[1] / "lib64"
    ctypes.CDLL("libcuda.so.1")  # not every toolkit has a stub to link
    driver = re.search(r"/\S*/libcuda\.so\S*", Path("/proc/self/maps").read_text())[0]
    command = ["nvcc", "-arch=native", HERE / flags[0], *flags[1:], "-o", output]
    subprocess.run([*command, f"-Xlinker=-rpath={libraries},{driver}"], check=True, timeout=120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--only", default="", help="a pattern for the names of the cases to run")
    parser.add_argument("--nsys", default=shutil.which("nsys"))
    parser.add_argument("--sanitizer", default=shutil.which("compute-sanitizer"))
    arguments = parser.parse_args()
    shim = arguments.build.resolve() / "shim/libgpushim.so"
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor(9) as pool:
        scratch = Path(name)

        def start(cases):
            return [
                (case, {mode: pool.submit(run, case, mode, shim, scratch) for mode in MODES})
                for case in cases
                if re.search(arguments.only, str(case))
            ]

        def finish(started):
            return [judge(case, {mode: runs[mode].result() for mode in MODES}) for case, runs in started]

        torch = start([Case([sys.executable, str(HERE / "safety_torch.py")], timeout=90)])
        list(pool.map(compile_program, [scratch / build for build in BUILDS], BUILDS.values()))
        together, alone = list_cases(scratch, arguments.nsys, arguments.sanitizer)
        passed = finish(start(together) + torch)
        for case in alone:
            if re.search(arguments.only, str(case)):
                passed.append(judge(case, {mode: run(case, mode, shim, scratch) for mode in MODES}))
    return not (passed and all(passed))


if __name__ == "__main__":
    sys.exit(main())
