"""Starts traced.c, and asks it for timelines."""

import json
import re
import subprocess
from collections import Counter
from pathlib import Path
from typing import ClassVar

from harness import BUILD, CLI, ShimTest, wait_until

TRACED = BUILD / "tests/trace/traced"
WORK_A_STEP = 6
EXACT_WORK_A_STEP = 7  # the graph has two nodes
WITH_EVENTS = {"SIM_CUPTI_VERSION": 23}
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}

SCRIPT = f"""import ctypes, os, select
cuda = ctypes.CDLL("{BUILD}/tests/lines/liblaunching.so")
def step():
    cuda.run(b"first", 100000)
    cuda.run(b"second", 300000)
    cuda.synchronize()
for _ in range(40):
    step()
os.write(1, b"ready\\n")
while not select.select([0], [], [], 0)[0]:
    step()
"""


def of(events, category):
    return [each for each in events if each.get("cat") == category]


def counts(events, category):
    return Counter(each["name"] for each in of(events, category))


def around(events, point):
    """The shortest slice round one end of an arrow."""
    return min(
        (
            each
            for each in events
            if each["ph"] == "X"
            and (each["pid"], each["tid"]) == (point["pid"], point["tid"])
            and each["ts"] <= point["ts"] <= each["ts"] + each["dur"]
        ),
        key=lambda each: each["dur"],
    )


def arrows(events):
    starts = {each["id"]: each for each in events if each["ph"] == "s"}
    ends = [each for each in events if each["ph"] == "f"]
    assert len(starts) == len(ends)
    return sorted((around(events, starts[end["id"]])["name"], around(events, end)["name"]) for end in ends)


class TraceTest(ShimTest):
    variables: ClassVar = {}

    def launch(self, *command, shim=True, stderr=None, **variables):
        environment = self.environment(
            shim, **{"GPUSHIM_OUTPUT": "profile-%p.json", "SIM_REALTIME": 1} | self.variables | variables
        )
        words = [str(word) for word in command]
        process = subprocess.Popen(words, env=environment, cwd=self.folder, stderr=stderr, **PIPES)
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def start(self, *command, **variables):
        job = self.launch(*command or (TRACED, "step"), **variables)
        self.assertEqual(job.stdout.readline(), "ready\n")
        return job

    def tell(self, job, line):
        print(line, file=job.stdin)
        return int(job.stdout.readline())

    def end(self, job):
        """Returns its profile."""
        job.stdin.close()
        self.assertEqual(job.wait(60), 0)
        return json.loads((self.folder / f"profile-{job.pid}.json").read_text())

    def until(self, condition):
        wait_until(condition, seconds=60)

    def ask(self, *words):
        return self.launch(CLI, "trace", "-o", "t.json", *words, shim=False, stderr=subprocess.STDOUT)

    def ask_for_long(self, job):
        """Returns the command once it has taken in some GPU work."""
        command = self.ask("--pid", job.pid, "--for", "10m")
        self.until(lambda: b'"cat":"kernel"' in received(command))
        return command

    def answer(self, command, status=0):
        """Keeps what it printed in self.said, and returns the events."""
        self.said = " ".join(command.communicate(timeout=120)[0].split())
        self.assertEqual(command.returncode, status, self.said)
        path = self.folder / "t.json"
        return json.loads(path.read_text()) if path.exists() else None

    def trace(self, job, *words, status=0):
        return self.answer(self.ask("--pid", job.pid, *words), status)

    def assert_work(self, events, count):
        """On a loaded host, a sample may be lost. Then the command must say so."""
        drawn = sum(len(of(events, kind)) for kind in ("kernel", "graph", "copy", "memset"))
        self.assertEqual(drawn + sum(map(int, re.findall(r"It lacks (\d+) piece", self.said))), count)

    def await_rest(self, job):
        self.until(lambda: not is_answering(job))


def received(command):
    """The start of the command's temporary file."""
    try:
        for path in Path(f"/proc/{command.pid}/fd").iterdir():
            if str(path.readlink()).endswith("(deleted)") and path.is_file():
                with path.open("rb") as file:
                    return file.read(8 << 20)
    except FileNotFoundError:
        pass
    return b""


def is_answering(job):
    try:
        return any(
            path.read_text() == "gpushim-trace\n" for path in Path(f"/proc/{job.pid}/task").glob("*/comm")
        )
    except (FileNotFoundError, ProcessLookupError):
        return True
