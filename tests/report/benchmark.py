"""Times the reports on large made-up profiles. It needs chromium, but no GPU."""

import os
import re
import statistics
import subprocess
import tempfile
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


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GPUSHIM_DIR"] = scratch
        big = save(Path(scratch) / "big.json", large(10000))
        at_exit(big)
        in_browser(big)
