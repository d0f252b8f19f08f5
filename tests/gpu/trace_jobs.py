"""The processes of one case of check_trace.py: its programs, and the commands that trace them."""

import json
import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

HERE = Path(__file__).parent
BEGAN = time.monotonic()


class Case:
    """Keeps a case's verdicts and processes. `steps` is a generator, which runs a turn at a time."""

    def __init__(self, name, check, build, folder, native):
        self.name, self.build, self.folder, self.native = name, build, folder, native
        self.environment = os.environ | {
            "GPUSHIM_DIR": f"/dev/shm/check-trace-{os.getpid()}",
            "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
        }
        self.processes, self.jobs = [], []
        self.has_failed = self.is_late = False
        self.steps = check(self)

    def judge(self, subject, is_good, details):
        verdict = f"{'ok  ' if is_good else 'FAIL'} {self.name}, {subject}"
        print(f"{time.monotonic() - BEGAN:5.1f} s {verdict}: {details}\n", end="", flush=True)
        self.has_failed |= not is_good

    def start(self, words, variables=None, **streams):
        self.processes.append(subprocess.Popen(words, env=self.environment | (variables or {}), **streams))
        if self.is_late:
            self.kill()
        return self.processes[-1]

    def kill(self):
        for process in self.processes:
            process.kill()

    def time_out(self):
        self.is_late = True
        self.kill()

    def take_turn(self, seconds):
        """Returns what the case asks for next, or None once it is over."""
        timer = threading.Timer(seconds, self.time_out)
        timer.start()
        try:
            if wish := next(self.steps, None):
                return wish
            for job in self.jobs:
                job.process.stdin.close()
            for job in self.jobs:
                job.end()
        except Exception as error:  # noqa: BLE001, since no case may stop another
            self.judge(f"killed after {seconds:.0f} s" if self.is_late else "broken off", False, repr(error))
        finally:
            timer.cancel()
        self.kill()
        for job in self.jobs if self.has_failed else []:
            print(f"--- stderr of {job.name}\n{job.errors()}\n", end="", flush=True)
        return None


class Job:
    """traced.cu or traced_frameworks.py, under gpushim or under the lean tracer."""

    def __init__(self, case, program, role="traced", **variables):
        self.case, self.name = case, f"{case.name}.{role}"
        words = [case.native] if program == "native" else [sys.executable, HERE / "traced_frameworks.py"]
        tool = {
            "LD_PRELOAD": f"{case.build}/shim/libgpushim.so",
            "GPUSHIM_OUTPUT": f"{case.folder}/{self.name}.profile.json",
        }
        if role == "truth":
            tool = {"CUDA_INJECTION64_PATH": str(case.folder / "cupti_truth.so")}
        with open(case.folder / f"{self.name}.err", "w") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors, "bufsize": 0}
            self.process = case.start([*words, program], tool | variables, **pipes)
        case.jobs.append(self)

    def errors(self):
        """Their end, without gpushim's report."""
        text = (self.case.folder / f"{self.name}.err").read_text(errors="replace")
        return re.split(r"(?m)^gpushim  ", text)[0][-1200:].strip()

    def send(self, line):
        self.process.stdin.write(f"{line}\n".encode())

    def answer(self):
        if not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.name} died with status {self.process.wait()}")
        return json.loads(line)

    def run(self, line):
        self.send(line)
        return self.answer()

    def stop(self):
        return self.run("stop 0")

    def resident_mib(self):
        found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        return int(found[1]) / 1024 if found else 0

    def gpu_mib(self):
        """None where nvidia-smi does not list the process, as in some containers."""
        words = "nvidia-smi", "--query-compute-apps=pid,used_memory", "--format=csv,noheader,nounits"
        listed = self.case.start(words, stdout=subprocess.PIPE, text=True).communicate()[0]
        found = re.search(rf"(?m)^{self.process.pid}, (\d+)", listed)
        return found and int(found[1])

    def end(self):
        self.process.stdin.close()
        if status := self.process.wait():
            raise RuntimeError(f"{self.name} ended with status {status}")


class Trace:
    def __init__(self, job, name, *flags):
        self.path = job.case.folder / f"{job.name}-{name}.trace.json"
        self.asked_us = time.monotonic() * 1e6
        words = [
            job.case.build / "cli/gpushim",
            "trace",
            "--pid",
            str(job.process.pid),
            "-o",
            self.path,
            *flags,
        ]
        self.command = job.case.start(words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def finish(self):
        self.said = self.command.communicate()[0]
        self.path.with_suffix(".txt").write_text(self.said)
        self.summary = " ".join(self.said.split("\n\n")[0].split())[:400]
        self.is_exact = "recorded exactly by CUPTI" in self.summary
        self.events = [] if self.command.returncode else json.loads(self.path.read_text())
        self.kernels = [each for each in self.events if each.get("cat") == "kernel"]
        return self

    def delay(self, category="launch"):
        """Seconds from the command's start to the first event of a kind, or None."""
        starts = [each["ts"] for each in self.events if each.get("cat") == category]
        return (min(starts) - self.asked_us) / 1e6 if starts else None
