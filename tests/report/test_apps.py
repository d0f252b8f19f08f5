"""Profiles that an H200 gave for the programs of tests/gpu/apps: a flawed program's first screen names its
cause, and a healthy one has no finding. samples/README.md says how to renew them."""

import json
import sys
import tarfile
import unittest
from pathlib import Path

from harness import BUILD, CLI, ShimTest

sys.path.append(str(Path(__file__).parents[1] / "gpu"))
from check_steps import Result, judge_findings, judge_screen
from steps_cases import KEPT


def as_rank(content, rank, **place):
    """The same profile, of another process on another GPU or host."""
    values = {"pid": rank + 1, "rank": rank} | place
    changed = json.loads(content)
    for row in (row for rows in changed.values() if isinstance(rows, list) for row in rows):
        row |= {key: value for key, value in values.items() if type(row.get(key)) is type(value)}
    return json.dumps(changed)


class Apps(ShimTest):
    def setUp(self):
        super().setUp()
        with tarfile.open(Path(__file__).with_name("samples") / "apps.tar.xz") as archive:
            for member in archive:
                (self.folder / member.name).write_bytes(archive.extractfile(member).read())

    def report(self, *words):
        return self.run_program(CLI, "report", *words, shim=False).stdout

    def test_each_first_screen_says_what_is_true_of_its_program(self):
        for case in KEPT:
            result = Result(BUILD, self.folder / case.name, again=True)
            with self.subTest(case.name):
                self.assertTrue(*judge_screen(case, result.screen))
                self.assertLessEqual(len(result.screen.splitlines()), 48)
                if not case.flawed:
                    self.assertTrue(*judge_findings(case, result.profile))

    def test_ranks_that_are_alike_get_the_advice_of_one_wherever_they_ran(self):
        def advice(*paths):
            found = json.loads(self.report("--format", "json", *paths))["advice"]
            return [(each["title"], round(each["stake_ns"], -7), each["evidence"]) for each in found]

        for name in "gpt-accumulates", "gpt-saves", "heat-swapped", "ranker-recompiles":
            content, alone = (self.folder / f"{name}.json").read_text(), advice(f"{name}.json")
            for key, values in ("gpu", range(8)), ("host", "abcdefgh"):
                for rank, value in enumerate(values):
                    (self.folder / str(rank)).write_text(as_rank(content, rank, **{key: value}))
                with self.subTest(name, spread_over=key):
                    self.assertEqual(advice(*range(8)), alone)


if __name__ == "__main__":
    unittest.main()
