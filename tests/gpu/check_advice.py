"""check_advice.py BUILD: on a real GPU, each flawed example earns its advice, and its correction is faster
and earns none. They run one at a time, since they would slow each other. $KEEP keeps their profiles."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLES = {
    "idle": "Idle GPU",
    "pageable": "Pageable copies",
    "allocations": "Allocations in a loop",
    "handles": "Handles in a loop",
    "synchronization": "Frequent synchronization",
    "tiny": "Tiny kernels",
    "occupancy": "Low occupancy",
    "grid": "Small grid",
}
LEAST_GAIN = 1.1


def run(shim, program, folder, example, version):
    """Returns the loop's seconds, its result, and the titles of the findings."""
    path = folder / f"advice-{example}-{version}.json"
    environment = os.environ | {"LD_PRELOAD": str(shim), "GPUSHIM_OUTPUT": str(path)}
    ended = subprocess.run(
        [program, example, version], env=environment, capture_output=True, text=True, timeout=20
    )
    if ended.returncode:
        sys.exit(f"FAIL {example} {version}: status {ended.returncode}: {ended.stderr}")
    seconds, result = ended.stdout.split()
    return float(seconds), result, [finding["title"] for finding in json.loads(path.read_text())["advice"]]


def main():
    shim = Path(sys.argv[1]).resolve() / "shim/libgpushim.so"
    failures = 0
    with tempfile.TemporaryDirectory() as scratch:
        program, folder = Path(scratch) / "advice", Path(os.environ.get("KEEP", scratch)).resolve()
        source = Path(__file__).with_name("advice.cu")
        subprocess.run(
            ["nvcc", "-O2", "-arch=native", source, "-lcublas", "-o", program], check=True, timeout=120
        )
        for example, title in EXAMPLES.items():
            slow, before, earned = run(shim, program, folder, example, "flawed")
            fast, after, left = run(shim, program, folder, example, "corrected")
            good = title in earned and not left and slow > LEAST_GAIN * fast and before == after
            failures += not good
            print(
                f"{'ok' if good else 'FAIL'} {example}: {slow:.3f} s with {earned},"
                f" then {fast:.3f} s with {left} ({slow / fast:.1f} times faster;"
                f" results {before} and {after})",
                flush=True,
            )
    return failures > 0


if __name__ == "__main__":
    sys.exit(main())
