"""check_watch.py BUILD [FOLDER TO KEEP THE PROFILES IN]: on a real GPU, a stuck or faulty job says where,
a slow-down is dated, energy agrees with the card's own counter, and programs exit cleanly beside the watcher.

Nothing else may use the GPU meanwhile. The frameworks import while the loops run.
"""

import contextlib
import ctypes
import json
import subprocess
import sys
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

from lockstep import HERE, Bench

TOPICS = (
    "Time",
    "Wall",
    "Busy",
    "Warning",
    "Waiting",
    "Quiet",
    "Last",
    "Verdict",
    "Change",
    "Course",
    "Energy",
    "Notes",
    "Advice",
)
PATIENCE_S = 50
DEADLINE = time.monotonic() + PATIENCE_S


class Job:
    def __init__(self, bench, name, *words):
        self.name, self.cli, self.lines = name, bench.build / "cli/gpushim", []
        command, self.environment = bench.command("gpushim", words, bench.folder / name)
        self.errors = bench.folder / f"{name}.err"
        with self.errors.open("w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen(
                ["timeout", "-s", "KILL", f"{max(DEADLINE - time.monotonic(), 0.1):.1f}", "sh", "-c"]
                + ['echo $$; exec "$@"', "sh", *command],
                env=self.environment,
                text=True,
                **pipes,
            )
        self.pid = self.process.stdout.readline().strip()
        bench.runs.append(self)

    def kill(self):
        if self.process.poll() is None:
            subprocess.run(["sh", "-c", 'kill -KILL "$0"', self.pid], check=False)
        self.process.wait()

    def gpushim(self, *words):
        environment = self.environment | {"LD_PRELOAD": ""}
        return subprocess.check_output([self.cli, *words], env=environment, text=True, timeout=5)

    def read(self):
        return json.loads(self.gpushim("report", "--format", "json", "--pid", self.pid))

    def note_report(self):
        shown = False
        for line in self.gpushim("report", "--pid", self.pid).splitlines():
            shown = line.startswith(TOPICS) or (shown and line.startswith(" " * 9))
            self.lines += [line] * shown

    def go(self):
        print(file=self.process.stdin, flush=True)

    def await_wait(self):
        """Returns the first profile that shows a wait, and how long that took."""
        assert "ready\n" in self.process.stdout, "it never got to its wait"
        began = time.monotonic()
        while not (profile := self.read())["waits"] and time.monotonic() < began + 2:
            time.sleep(0.05)
        return profile, time.monotonic() - began

    def read_when(self, condition):
        while self.process.poll() is None:
            time.sleep(0.3)
            with contextlib.suppress(subprocess.CalledProcessError):  # it has no record yet
                if condition(profile := self.read()):
                    self.note_report()
                    return profile
        self.note_report()
        raise AssertionError(f"it ended first, with status {self.process.returncode}")

    def finish(self):
        output = self.process.stdout.read()
        assert self.process.wait() == 0, f"status {self.process.returncode}"
        profile = self.read()
        assert profile["processes"][0]["complete"] and profile["series"], "incomplete, or no series"
        return output, profile


def total(profile, column):
    return sum(each[column] for each in profile["series"])


def counted_joules():
    """The counter of the machine's first GPU."""
    nvml, device, energy = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_void_p(), ctypes.c_ulonglong()
    assert not nvml.nvmlInit_v2() and not nvml.nvmlDeviceGetHandleByIndex_v2(0, ctypes.byref(device))
    assert not nvml.nvmlDeviceGetTotalEnergyConsumption(device, ctypes.byref(energy))
    return energy.value / 1000


def loop(job, slowed):
    before, began = counted_joules(), time.monotonic()
    output, profile = job.finish()
    counted, seconds = counted_joules() - before, time.monotonic() - began
    ns, joules = total(profile, "ns"), profile["energy_joules"]
    job.note_report()
    job.lines += [
        f"planted at {float(output):.2f} s; {joules:.0f} J in {ns / 1e9:.2f} s, and the counter "
        f"{counted:.0f} J in {seconds:.2f} s; busy {total(profile, 'busy_ns') / ns:.1%}, "
        f"load {total(profile, 'load_ns') / ns:.1%}",
        f"launches {[round(each['launches']) for each in profile['series']]}",
    ]
    changes = [each for each in profile["changes"] if each["kind"] != "throttled"]
    assert [each["kind"] for each in changes] == ["slower"] * slowed, changes
    for change in changes:
        assert abs(change["at_ns"] - float(output) * 1e9) <= 0.05 * profile["processes"][0]["wall_ns"]
        assert abs(change["size"] - 1.2) < 0.05
    # The counter also covers the time before and after the context, at no more than the mean power.
    assert 0.9 * counted * ns / 1e9 / seconds < joules < 1.05 * counted, "energy"
    assert abs(total(profile, "busy_ns") - total(profile, "load_ns")) < 0.15 * ns, "load"


def stuck(job, call):
    profile, took = job.await_wait()
    job.lines.append(f"shown after {took:.2f} s: {profile['waits']}")
    time.sleep(1)
    top = job.gpushim("top", "--once", "-d", "200ms")
    job.kill()
    job.note_report()
    job.lines += [line for line in top.splitlines() if job.pid in line]
    assert took < 2 and call in profile["waits"][0]["call"] and f"pid {job.pid}: {call}" in top
    after = job.read()
    (wait,) = after["waits"]
    assert 1.3e9 < wait["ns"] < after["processes"][0]["wall_ns"], f"after the kill: {wait}"
    assert "main (" in wait["stack"], f"no stack: {wait}"
    assert any("hang" in each["name"] for each in after["unfinished"]), after["unfinished"]
    kernels = [each["name"] for each in after["launches"] if "Launch" in each["call"]]
    assert "hang" in kernels[0] and not after["gpus"][0]["waiting_ns"], after["launches"]
    assert after["gpus"][0]["busy_ns"] > wait["ns"] - 3e8, "the GPU reads as idle"
    assert not [each for each in after["advice"] if each["title"] == "Idle GPU"]


def fault(job):
    assert job.process.wait() == 0, "no illegal address"
    job.note_report()
    suspects = {each["name"] for each in job.read()["launches"] if each["fault"] == "an illegal address"}
    assert "_Z5strayPf" in suspects and not any("hang" in name for name in suspects), suspects


def collective(job):
    assert "ready\n" in job.process.stdout, "it never got to its wait"
    (gpu,) = job.read_when(lambda profile: profile["processes"][0]["stuck_for_ns"] > 2.5e9)["gpus"]
    assert gpu["waiting_ns"] > 2e9, gpu


def collective_in_full_queue(job):
    """The driver cannot be asked meanwhile, so the time is only known to within its interval."""
    assert "ready\n" in job.process.stdout, "it never got to its wait"
    profile = job.read_when(lambda profile: profile["processes"][0]["stuck_for_ns"] > 2.5e9)
    (gpu,) = profile["gpus"]
    assert gpu["waiting_ns"] + gpu["busy_margin_ns"] > 2e9, gpu
    assert "ncclStandIn" in str(profile["unfinished"]), profile["unfinished"]


def nccl(job):
    profile = job.read_when(lambda profile: any(each["pending_ns"] > 1e9 for each in profile["members"]))
    world, child = profile["members"]
    job.lines.append(f"{world} {child}")
    assert world["communicator"] and child["communicator"] not in ("", world["communicator"])
    assert (child["started"], child["finished"], child["queued"]) == (21, 20, True)
    _, profile = job.finish()
    counts = {(each["call"], each["problem"]): each["count"] for each in profile["problems"]}
    assert counts == {
        ("ncclAllReduce", "bytes=4000 f32"): 21,
        ("ncclGroupEnd", "2 x mixed bytes=8000 f32"): 21,
    }, counts


def loader(job):
    job.go()
    profile = job.read_when(
        lambda profile: profile["processes"][0]["idle_for_ns"] > 2.1e9 and profile["work"]
    )
    top = job.gpushim("top", "--once", "-d", "100ms")
    job.lines += top.splitlines()[:24]
    line = (HERE / "watch_frameworks.py").read_text().partition("# loads")[0].count("\n") + 1
    assert f"s, at watch_frameworks.py:{line}, in pid {job.pid}." in top
    assert "Data loading" not in [each["title"] for each in profile["advice"]]


def hangs(bench, program):
    """The jobs that may run side by side, each with its check and that check's arguments."""
    waits = {"synchronize": "cuCtxSynchronize", "copy": "cuMemcpyDtoH", "free": "cuMemFree"}
    return [
        (Job(bench, "loader", sys.executable, HERE / "watch_frameworks.py", "loader"), loader),
        *((Job(bench, name, program, "stuck", name), stuck, call) for name, call in waits.items()),
        *(
            (Job(bench, f"collective-{each}", program, "collective", each), collective)
            for each in ("event", "copy")
        ),
        (Job(bench, "collective-launch", program, "collective", "launch"), collective_in_full_queue),
        (Job(bench, "fault", program, "fault"), fault),
        (Job(bench, "nccl", program, "nccl"), nccl),
    ]


def pytorch(job):
    job.go()
    profile, took = job.await_wait()
    job.note_report()
    job.lines.append(f"shown after {took:.2f} s; unfinished {profile['unfinished']}"[:600])
    job.finish()
    assert profile["waits"] and profile["unfinished"] and profile["processes"][0]["collectives"] == 2


def jax(job):
    job.go()
    job.finish()
    job.note_report()


def judge(job, check, *arguments):
    try:
        check(job, *arguments)
        failure = ""
    except Exception:
        failure = traceback.format_exc(-1) + job.errors.read_text()[-800:]
    job.kill()
    left = DEADLINE - time.monotonic()
    head = f"{'FAIL' if failure else 'ok  '} {job.name}, at {PATIENCE_S - left:.1f} s"
    print("\n    ".join([head, *job.lines, *failure.splitlines()]), flush=True)
    return not failure


def main():
    with Bench(*sys.argv[1:]) as bench, ThreadPoolExecutor(11) as threads:
        frameworks = [
            (Job(bench, name, sys.executable, HERE / "watch_frameworks.py", name), check)
            for name, check in (("torch", pytorch), ("jax", jax))
        ]
        program = bench.compile(HERE / "watch.cu", "-lnccl")
        good = [
            judge(Job(bench, name, program, "loop", factor), loop, factor > 1)
            for name, factor in (("slowed", 1.2), ("steady", 1))
        ]
        good += threads.map(lambda each: judge(*each), hangs(bench, program) + frameworks)
    sys.exit(not all(good))


if __name__ == "__main__":
    main()
