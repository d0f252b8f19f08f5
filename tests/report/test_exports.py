"""CSV, Prometheus and HTML, each read back by the kind of program that it is meant for."""

import csv
import io
import re
import shutil
import subprocess
import unittest

from harness import CLI, row
from profiles import SAMPLE, booked, call, kernel, large, observed, process, profile, sample
from reporting import HOSTILE, ReportTest

ODD_NAMES = profile(kernels=[kernel(name, [5]) for name in HOSTILE])


class Csv(ReportTest):
    def rows(self, content):
        lines = list(
            csv.reader(io.StringIO(self.written("csv", content).removeprefix("\ufeff")), strict=True)
        )
        self.assertEqual({len(each) for each in lines}, {len(set(lines[0]))})
        return [dict(zip(lines[0], each, strict=True)) for each in lines[1:]]

    def test_figures_stand_under_their_titles(self):
        kernels = [kernel("_Z1kif", [100, 300], count=10), kernel("unknown", [], count=3)]
        rows = self.rows(profile(calls=[call("cudaFree", [10, 30])], kernels=kernels))
        row(
            rows,
            table="calls",
            name="cudaFree",
            count="2",
            host_total_ns="40",
            host_stddev_ns="10",
            gpu_total_ns="",
        )
        row(rows, table="kernels", name="k(int, float)", gpu_total_ns="2000", gpu_total_is="estimated")
        row(rows, name="unknown", count="3", gpu_total_ns="", gpu_total_is="untimed")

    def test_a_name_that_looks_like_a_number_or_a_date_stays_text(self):
        for name, cell in ("007", "'007"), ("1e5", "'1e5"), ("2024-01-02", "'2024-01-02"), ("2 x k", "2 x k"):
            row(self.rows(profile(kernels=[kernel(name, [5])])), name=cell)

    def test_the_columns_are_the_same_for_every_profile(self):
        rows = self.rows(profile(processes=[process(complete=False)]))
        self.assertIn("incomplete", row(rows, table="warnings")["name"])
        self.assertEqual(list(rows[0]), list(self.rows(sample())[0]))

    def test_names_stay_text_in_a_spreadsheet(self):
        self.assertEqual({each["name"] for each in self.rows(ODD_NAMES)}, {"'" + HOSTILE[0], *HOSTILE[1:]})
        self.assertEqual([self.written("csv", each)[0] for each in (ODD_NAMES, profile())], ["\ufeff", "t"])

    def test_the_columns_of_the_first_release_keep_their_places(self):
        sheet = self.run_program(CLI, "report", "--format", "csv", SAMPLE, shim=False).stdout
        self.assertTrue(sheet.startswith(SAMPLE.with_suffix(".columns").read_text().strip()))


class Prometheus(ReportTest):
    @unittest.skipUnless(shutil.which("promtool"), "promtool is not installed")
    def test_promtool_accepts_it(self):
        for content in sample(), ODD_NAMES, large(200), profile(processes=[]):
            text = self.written("prometheus", content)
            result = subprocess.run(
                ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
            )
            self.assertEqual((result.returncode, result.stdout + result.stderr), (0, ""))

    def test_labels_are_bounded_and_distinct_and_totals_are_kept(self):
        kernels = [kernel("k" * 5000 + str(i), [1000 + i]) for i in range(300)] + [kernel("[other]", [10**6])]
        text = self.written("prometheus", profile(kernels=kernels))
        series = re.findall(r'gpushim_kernel_launches\{kernel="(.*)"\} (\d+)', text)
        self.assertEqual(
            (len(series), len(dict(series)), sum(int(count) for _, count in series)), (20, 20, 301)
        )
        self.assertLessEqual(max(len(label) for label, _ in series), 100)

    def test_untimed_work_has_no_seconds(self):
        text = self.written("prometheus", profile(kernels=[kernel("k", [], count=3)]))
        self.assertIn('gpushim_kernel_launches{kernel="k"} 3', text)
        self.assertNotIn("gpu_seconds", text)


@unittest.skipUnless(shutil.which("chromium"), "chromium is not installed")
class Html(ReportTest):
    def test_every_part_is_drawn(self):
        ranks = [profile(processes=[process(i, i, gpu_ns=i * 10**9)]) for i in (1, 2)]
        parts = [
            "#time .stack div",
            "#advice b",
            "#kernels svg path",
            "#memory svg path",
            "#launch-shapes td",
            ".errors",
        ]
        script = f"return [{parts}.map((part) => all(part).length),"
        script += "texts('.ranks code'), all('[src], link').length]"
        counts, labels, fetched = self.browse(script, sample(), *ranks)
        self.assertNotIn(0, counts)
        self.assertEqual((labels[1:], fetched), (["rank 1 on node", "rank 2 on node"], 0))

    def test_a_job_has_its_line_and_its_ranks_their_busy_time(self):
        ranks = [
            observed("card", 10, 1, 8, ("k", 9, 0), pid=rank + 1, rank=rank, gpu=rank) for rank in range(2)
        ]
        for each in ranks:
            each["processes"][0] |= {"job": "77", "gpu_ns": 9 * 10**9, "collective_ns": 3 * 10**9}
        jobs, busy = self.browse("return [texts('dd.job'), texts('.ranks > span')]", *ranks)
        self.assertRegex("".join(jobs), "job 77")
        self.assertEqual(busy, ["GPU busy ~8.00 s (card)"] * 2)

    def test_the_first_picture_divides_the_wall_time(self):
        script = """const first = all(".stack")[0];
            const widths = [...first.children].map((each) => each.offsetWidth / first.offsetWidth);
            return [first.parentNode.id, widths,
                texts("#wall .key > *").join(" "), names()];"""
        content = booked(10, 2, 5, ("k", 1, 4), unexplained=4)
        owner, widths, key, names = self.browse(script, content)
        self.assertEqual((owner, [round(each, 1) for each in widths]), ("wall", [0.2, 0.5, 0.3]))
        self.assertRegex(key, "start-up 2.00 s 20.0% +GPU busy ~5.00 s 50.0% +GPU idle ~3.00 s 30.0%")
        self.assertEqual(names, ["[unexplained]", "k"])

    def test_tables_sort_search_grow_and_open(self):
        kernels = [kernel(f"k{i}", [10 ** (3 + i % 5) + i] * (1 + (i == 7))) for i in range(40)]
        script = """
            const seen = [names()[0], names().length];
            press("Show"); seen.push(names().length);
            press("Count"); seen.push(names()[0]);
            press("Total"); press("Total"); seen.push(names()[0]);
            type(" K25 "); seen.push(names());
            all("#kernels tbody tr")[0].click(); seen.push(all(".detail path").length);
            return seen;"""
        self.assertEqual(
            self.browse(script, profile(kernels=kernels)), ["k39", 15, 40, "k7", "k0", ["k25"], 1]
        )

    def test_names_stay_text(self):
        content = ODD_NAMES | {"processes": [process(command=HOSTILE[1])]}
        names, title, images = self.browse("return [names(), document.title, all('img').length]", content)
        self.assertEqual((set(names), images), (set(HOSTILE), 0))
        self.assertTrue(title.startswith("gpushim: </script>"))


if __name__ == "__main__":
    unittest.main()
