"""Times the reports on large made-up profiles. It needs chromium and GNU time, but no GPU."""

import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from harness import BUILD, CLI
from profiles import BROWSER, large, save


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=600).stdout


def at_exit(path):
    for name, destination in (
        ("screen", ""),
        ("text", path.with_name("o.txt")),
        ("JSON", path.with_name("o.json")),
    ):
        runs = [int(output_of(BUILD / "tests/report/deliver", path, destination, "time")) for _ in range(9)]
        print(f"10,000 rows at exit, {name}: {statistics.median(runs)} ms of CPU time")


def in_browser(path):
    page = path.with_suffix(".html")
    laid_out = "<script>document.body.offsetHeight; document.title = `opened ${performance.now()}`</script>"
    page.write_text(output_of(CLI, "report", "--format", "html", path) + laid_out)
    runs = [
        float(re.search(r"opened ([\d.]+)", output_of(*BROWSER, "--dump-dom", page.as_uri()))[1])
        for _ in range(5)
    ]
    print(f"10,000 rows as HTML, laid out in a browser: {statistics.median(runs):.0f} ms")


def merging(folder):
    text = output_of(CLI, "report", "--format", "json", save(folder / "rank.json", large(2000)))
    paths = [folder / f"rank{rank}.json" for rank in range(1024)]
    for rank, path in enumerate(paths):
        path.write_text(text.replace('"pid":1,', f'"pid":{rank + 1},', 1))
    for count in 64, 256, 1024:
        start = time.monotonic()
        command = [CLI, "report", "-o", folder / "merged.json", *paths[:count]]
        peak = subprocess.run(
            ["time", "-f", "%U %M", *command], capture_output=True, text=True, check=True
        ).stderr.split()
        cost = f"{time.monotonic() - start:.1f} s, {peak[0]} s of CPU time, {int(peak[1]) >> 10} MiB"
        print(f"{count} profiles of 2,000 rows: {cost}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GPUSHIM_DIR"] = scratch
        big = save(Path(scratch) / "big.json", large(10000))
        at_exit(big)
        in_browser(big)
        merging(Path(scratch))
