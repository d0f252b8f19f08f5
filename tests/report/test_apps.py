"""Profiles that an H200 gave for the programs of tests/gpu/apps: a flawed program's first screen names its
cause, and a healthy one has no finding. samples/README.md says how to renew them."""

import json
import re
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

    def test_a_graph_on_several_gpus_is_one_row_that_holds_its_nodes(self):
        def shares(*paths):
            rows = self.report(*paths).split("\nGraphs\n")[1].split("\n\n")[0].splitlines()
            return [(row.split()[0], row.split()[-1]) for row in rows]

        content = (self.folder / "graph-decode.json").read_text()
        for rank in range(2):
            (self.folder / str(rank)).write_text(as_rank(content, rank, gpu=rank))
        self.assertEqual(shares(0, 1), shares(0))

    def test_a_filter_gives_no_false_parts_and_no_advice_even_once_saved(self):
        self.assertIn("backward 28%", self.report("resnet-loads.json"))
        for flag in "--name=gemm", "--library=cudnn":
            self.assertNotRegex(self.report("resnet-loads.json", flag), r"backward \d+%", flag)
        content = json.loads((self.folder / "resnet-loads.json").read_text())
        content["gpus"].append(content["gpus"][0] | {"gpu": 1})
        (self.folder / "two").write_text(json.dumps(content))
        self.report("two", "--gpu=0", "-o", "one.json")
        self.assertEqual(self.report("one.json"), self.report("two", "--gpu=0"))

    def test_a_brief_process_or_a_second_gpu_without_the_loop_leaves_the_steps_figures(self):
        def said(*paths):
            found = json.loads(self.report("--format", "json", *paths))
            advice = [
                (each["title"], round(each["step_stake_ns"], -5), each["evidence"])
                for each in found["advice"]
            ]
            return self.report(*paths).splitlines()[1:3], found["time"][0]["verdict"], advice

        gpu = {"host": "node", "pid": 1, "gpu": 0, "busy_ns": 1000, "work_ns": 1000, "busy_source": "samples"}
        gpu |= {"name": "NVIDIA H200", "multiprocessors": 132}
        process = {"host": "node", "pid": 1, "complete": True, "wall_ns": 10**8, "gpu_ns": 1000}
        brief = {"format": "gpushim-profile", "version": 2, "calls": [], "kernels": []}
        (self.folder / "brief").write_text(json.dumps(brief | {"processes": [process], "gpus": [gpu]}))
        for name in "bert", "clipper-waits", "gpt-saves", "plasma-flawed", "ranker-recompiles":
            with self.subTest(name):
                self.assertEqual(said(f"{name}.json", "brief"), said(f"{name}.json"))
        for name in "bert", "plasma-corrected":
            content = json.loads((self.folder / f"{name}.json").read_text())
            content["gpus"].append(
                gpu | {key: content["gpus"][0][key] for key in ("host", "pid")} | {"gpu": 1}
            )
            (self.folder / "two").write_text(json.dumps(content))
            with self.subTest(name, gpus=2):
                self.assertEqual(said("two"), said(f"{name}.json"))

    def test_a_step_is_not_judged_by_the_work_of_another_program(self):
        for names in ("vit-fp32", "bert"), ("vit-fp32", "mandelbrot"), ("resnet-loads", "gpt-keeps"):
            with self.subTest(names):
                found = json.loads(self.report("--format", "json", *(f"{name}.json" for name in names)))
                self.assertNotIn("a step", found["time"][0]["verdict"])
                self.assertIn("do not all run one loop", found["time"][0]["verdict"])
                self.assertEqual({each["step_stake_ns"] for each in found["advice"]}, {0})

    def test_advice_on_mixed_models_holds_for_each_card_that_worked_in_any_order(self):
        def advice(name, /, **second):
            for rank, changes in enumerate(({}, second)):
                content = json.loads(as_rank((self.folder / f"{name}.json").read_text(), rank, gpu=rank))
                content["gpus"][0] |= changes
                for row in content["work"]:
                    row["grid"] = [30, 1, 1]
                (self.folder / str(rank)).write_text(json.dumps(content))
            one, other = (json.loads(self.report("-f", "json", *order))["advice"] for order in ("01", "10"))
            self.assertEqual(one, other)
            return [each["title"] for each in one]

        small = {"name": "NVIDIA GeForce GTX 1650", "multiprocessors": 14}
        self.assertIn("Small grid", advice("nbody"))
        self.assertNotIn("Small grid", advice("nbody", **small))
        self.assertNotIn("Idle tensor cores", advice("vit-fp32", **small))

    def test_diff_does_not_take_a_gradual_slowdown_for_noise(self):
        def diff(*names, status):
            return self.run_program(CLI, "diff", "--fail-above=5%", *names, shim=False, status=status).stdout

        self.assertIn("3.0 times slower", diff("ensemble.json", "ensemble-slows.json", status=1))
        self.assertIn("3.0 times faster", diff("ensemble-slows.json", "ensemble.json", status=None))
        diff("ensemble-slows.json", "ensemble-slows.json", status=0)

    def test_a_hang_after_the_steps_changes_neither_their_bound_nor_what_is_at_stake(self):
        def stakes(path):
            found = json.loads(self.report("--format", "json", path))
            return found["time"][0]["bound"], [round(each["step_stake_ns"], -6) for each in found["advice"]]

        content = json.loads((self.folder / "vit-fp32.json").read_text())
        content["processes"][0] |= {"running": True, "complete": False}
        for table, keys in (
            ("processes", ("wall_ns", "stuck_for_ns")),
            ("gpus", ("busy_ns", "waiting_ns", "unexplained_ns")),
        ):
            for key in keys:
                content[table][0][key] = content[table][0].get(key, 0) + 3 * 10**9
        (self.folder / "hung").write_text(json.dumps(content))
        self.assertEqual(stakes("hung"), stakes("vit-fp32.json"))

    def test_the_causes_in_steps_are_no_more_than_the_steps_idle_time(self):
        units = {"s": 1e9, "ms": 1e6, "us": 1e3}
        for name in "chat", "clipper-small", "gpt-accumulates", "resnet-loads", "vit-logs":
            text = self.report(f"{name}.json")
            head, rows = re.search(r"\nIdle \(causes\)\n(.*In steps).*\n((?:  .*\n)+)", text).groups()
            cells = [re.search(r"~([\d.]+) (\w+)$", row[: len(head)]) for row in rows.splitlines()]
            ns = sum(float(cell[1]) * units[cell[2]] for cell in cells if cell)
            steady_ns = json.loads((self.folder / f"{name}.json").read_text())["steps"][0]["steady_ns"]
            with self.subTest(name):
                idle_percent = int(re.search(r"idles for ~(\d+)% of a step", text)[1])
                self.assertAlmostEqual(100 * ns / steady_ns, idle_percent, delta=1.5)

    def test_a_report_that_lacks_a_rank_warns_in_each_format_and_clears_nobody(self):
        (self.folder / "cut").write_text("{")
        self.assertIn("No known fault", self.report("resnet.json"))
        self.assertNotIn("No known fault", self.report("resnet.json", "cut"))
        self.assertRegex(self.report("resnet.json", "cut"), "Warning +The profile is incomplete")
        self.assertRegex(
            self.report("resnet.json", "cut", "-f", "csv"), "warnings,.The profile is incomplete"
        )


if __name__ == "__main__":
    unittest.main()
