"""Print "N passed, N failed" for the test cases in Meson's testlog.json files.

Meson counts programs. The cases inside one are read from what cmocka or unittest printed.
Any other program is one case.
"""

import json
import re
import sys
from collections import Counter
from pathlib import Path


def total(pattern: str, output: str) -> int:
    return sum(map(int, re.findall(pattern, output, re.MULTILINE)))


def count(result: str, output: str) -> Counter[str]:
    ran = total(r"^Ran (\d+) tests? in ", output) + total(r"^\[=+\] (?:\w+: )?(\d+) test\(s\) run", output)
    failed = total(r"[( ](?<!expected )(?:failures|errors)=(\d+)[,)]", output)
    failed += total(r"^\[  FAILED  \] (?:\w+: )?(\d+) test", output)
    skipped = total(r"[( ]skipped=(\d+)[,)]", output) + total(r"^\[  SKIPPED \] (?:\w+: )?(\d+) test", output)
    if result == "SKIP":
        return Counter(skipped=max(ran, 1))
    if result == "OK":
        return Counter(passed=max(ran - skipped, 0) if ran else 1, skipped=skipped)
    failed = max(min(failed, ran), 1)  # one case can fail in several subtests, and a crash prints no count
    return Counter(passed=max(ran - failed - skipped, 0), failed=failed, skipped=skipped)


def main() -> None:
    cases: Counter[str] = Counter()
    for log in sys.argv[1:]:
        for test in map(json.loads, Path(log).read_text().splitlines()):
            cases += count(test["result"], test.get("stdout", "") + "\n" + test.get("stderr", ""))
    skipped = f", {cases['skipped']} skipped" if cases["skipped"] else ""
    print(f"{cases['passed']} passed, {cases['failed']} failed{skipped}")


if __name__ == "__main__":
    main()
