"""Makes JSON profiles whose every figure is known, and runs the command on them."""

import json
import math
import statistics
from collections import Counter

from harness import CLI, ShimTest

SAXPY = "_Z5saxpyifPfS_"


def bucket(ns):
    shift = max(int(ns).bit_length() - 5, 0)
    return shift * 16 + (int(ns) >> shift)


def stats(times, **changes):
    ordered = sorted(times)
    return {
        "count": len(times),
        "samples": len(times),
        "total_ns": sum(times),
        "mean_ns": statistics.fmean(times),
        "stddev_ns": math.dist(times, [statistics.fmean(times)] * len(times)) / math.sqrt(len(times)),
        "min_ns": ordered[0],
        "max_ns": ordered[-1],
        "p50_ns": ordered[(len(times) - 1) // 2],
        "p99_ns": ordered[-1],
        "histogram": [number for pair in Counter(map(bucket, ordered)).items() for number in pair],
    } | changes


def work(name, times, call="cudaLaunchKernel", library="runtime", gpu=0, kind="kernel", **changes):
    """`changes` go into the statistics of its time."""
    key = {"kind": kind, "name": name, "call": call, "library": library, "gpu": gpu}
    return key | {"count": len(times), "time": stats(times, **changes)}


def profile(*rows, model="NVIDIA H100", host_ns=3000, **process):
    """The profile of one process that did this work. Rows that share a kernel or a call are listed apart,
    and merge when they are read."""
    process = {
        "host": "node",
        "pid": 100,
        "start_us": 1,
        "rank": -1,
        "command": "app",
        "complete": True,
    } | process
    process["gpu_ns"] = int(sum(row["time"]["total_ns"] for row in rows))
    owner = {"host": process["host"], "pid": process["pid"]}
    return {
        "format": "gpushim-profile",
        "version": 1,
        "processes": [process],
        "gpus": [owner | {"gpu": gpu, "name": model} for gpu in {row["gpu"] for row in rows}],
        "calls": [
            {
                "name": row["call"],
                "library": row["library"],
                "count": row["count"],
                "host": stats([host_ns] * row["count"]),
                "gpu": row["time"],
            }
            for row in rows
        ],
        "kernels": [
            {"symbol": row["name"], "count": row["count"], "gpu": row["time"]}
            for row in rows
            if row["kind"] == "kernel"
        ],
        "work": list(rows),
    }


class CommandTest(ShimTest):
    def gpushim(self, *words, **settings):
        return self.run_program(CLI, *words, **{"shim": False} | settings)

    def save(self, name, contents):
        (self.folder / name).write_text(json.dumps(contents))
        return name

    def report(self, *words):
        return json.loads(self.gpushim("report", "--format", "json", *words).stdout)

    def assert_refused(self, *words, saying, status=2, **variables):
        result = self.gpushim(*words, status=status, **variables)
        self.assertRegex(result.stderr, saying)
        self.assertEqual(result.stdout, "")


def counts(table, key="symbol"):
    return {row[key]: row["count"] for row in table}
