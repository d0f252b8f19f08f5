"""The JSON profile: what it holds, how it merges, and what is refused."""

import copy
import json
import random
import statistics
import unittest

from harness import BUILD, CLI, row
from profiles import (
    REAL_SAMPLES,
    SAMPLE,
    call,
    kernel,
    minimal_stats,
    percentile,
    process,
    profile,
    sample,
    stats,
)
from reporting import HOSTILE, ReportTest


class Json(ReportTest):
    def read(self, content, status):
        (self.folder / "in.json").write_bytes(content)
        return self.run_program(CLI, "report", "--format", "json", "in.json", shim=False, status=status)

    def assert_kept(self, old, new, where):
        """Later tables and columns may be there too, but must say that nothing is known."""
        if isinstance(old, dict):
            self.assertLessEqual(old.keys(), new.keys(), where)
            for key in new.keys() - old.keys() - {"measured_format"}:
                self.assertFalse(new[key], f"{where}.{key}")
            for key in old:
                self.assert_kept(old[key], new[key], f"{where}.{key}")
        elif isinstance(old, list):
            self.assertEqual(len(old), len(new), where)
            for i, pair in enumerate(zip(old, new, strict=True)):
                self.assert_kept(*pair, f"{where}[{i}]")
        elif isinstance(old, float):  # the mean and the margin are worked out from rounded figures
            self.assertAlmostEqual(old, new, delta=0.002, msg=where)
        else:
            self.assertEqual(old, new, where)

    def test_a_profile_of_any_version_is_rewritten_with_nothing_lost(self):
        self.assertGreaterEqual(len(REAL_SAMPLES), 2)
        for path in SAMPLE, *REAL_SAMPLES:
            with self.subTest(path.name):
                old = json.loads(path.read_text())
                new = self.merged(old)
                self.assertEqual(self.merged(new), new)
                self.assertEqual({each["measured_format"] for each in new["processes"]}, {old["version"]})
                if "stacks" not in old:
                    self.assertEqual(len(new.pop("stacks")), len(old["sites"]))
                for was, now in zip(old.get("time", []), new["time"], strict=True):
                    self.assertEqual({key: now[key] for key in was}, was)
                for content in old, new:
                    for key in "version", "written_by", "time", "advice":
                        content.pop(key, None)
                self.assert_kept(old, new, path.name)

    def test_a_real_profile_gives_the_same_reports_after_a_rewrite(self):
        for path in REAL_SAMPLES:
            content = json.loads(path.read_text())
            for format_name in "text", "csv", "prometheus", "folded":
                with self.subTest(path.name, format=format_name):
                    report = self.written(format_name, content)
                    self.assertIn("cublasSgemm", report)
                    self.assertEqual(self.written(format_name, self.merged(content)), report)

    def test_each_process_keeps_what_measured_it_through_merges(self):
        version = self.run_program(CLI, "--version", shim=False).stdout.split()[1]
        fresh = self.profile(BUILD / "tests/preload/play", "launch", "k", 5000, 1, "sync")
        later = profile(processes=[process(2, measured_by="0.2.9")], version=2)
        merged = self.merged(self.merged(sample(), fresh), later)
        for content in fresh, merged:
            self.assertEqual((content["version"], content["written_by"]), (2, version))
        self.assertEqual(
            [(each["measured_by"], each["measured_format"]) for each in merged["processes"]],
            [("", 1), (version, 2), ("0.2.9", 2)],
        )

    def test_line_ends_a_mark_key_order_and_unknown_keys_change_nothing(self):
        resaved = json.loads(
            SAMPLE.read_text(), parse_int=lambda text: float(text) if len(text) < 9 else int(text)
        )
        text = json.dumps(resaved | {"later": [1]}, sort_keys=True, indent=2).replace("\n", "\r\n")
        self.assertEqual(
            self.read(text.encode("utf-8-sig"), 0).stdout, self.read(SAMPLE.read_bytes(), 0).stdout
        )

    def test_merged_figures_are_those_of_all_the_samples(self):
        chance = random.Random(1)
        parts = [[int(chance.lognormvariate(9 + i, 1)) for _ in range(50 * i + 1)] for i in range(5)]
        profiles = [
            profile(processes=[process(i)], kernels=[kernel("k", part)]) for i, part in enumerate(parts)
        ]
        merged = self.merged(self.merged(*profiles[:2]), *profiles[2:])
        every = sum(parts, [])
        gpu = row(merged["kernels"], symbol="k", count=len(every))["gpu"]
        self.assertEqual(
            (gpu["total_ns"], gpu["min_ns"], gpu["max_ns"]), (sum(every), min(every), max(every))
        )
        self.assertAlmostEqual(gpu["stddev_ns"], statistics.pstdev(every), delta=0.01)
        for key, fraction in ("p50_ns", 0.5), ("p99_ns", 0.99):
            self.assertAlmostEqual(gpu[key] / percentile(every, fraction), 1, delta=1 / 32)

    def test_estimates_merge_by_what_they_stand_for(self):
        often, rare = kernel("k", [90, 110], count=1000), kernel("k", [5000] * 8)
        merged = self.merged(profile(kernels=[often]), profile(processes=[process(2)], kernels=[rare]))
        gpu = merged["kernels"][0]["gpu"]
        self.assertEqual((gpu["samples"], gpu["total_ns"], gpu["estimated"]), (10, 140000, True))
        self.assertAlmostEqual(gpu["p99_ns"], 110, delta=4)
        self.assertAlmostEqual(gpu["margin_ns"], often["gpu"]["margin_ns"], delta=0.01)

    def test_profiles_with_only_the_required_keys_merge(self):
        tables = {"calls": [call("cudaFree", [10, 30], make=minimal_stats)]}
        tables["kernels"] = [kernel("_Z1kv", [100, 300], count=10, make=minimal_stats)]
        merged = self.merged(*(profile(processes=[process(i)], **tables) for i in (1, 2)))
        host, gpu = merged["calls"][0]["host"], row(merged["kernels"], name="k()", count=20)["gpu"]
        self.assertEqual((host["samples"], host["total_ns"], host["stddev_ns"]), (4, 80, 10))
        self.assertEqual((gpu["samples"], gpu["total_ns"], gpu["mean_ns"]), (4, 4000, 200))
        self.assertEqual(merged["calls"][0]["gpu"], minimal_stats([]))
        self.assertNotIn("histogram", gpu)
        self.assertIn("rough", merged["notes"][0]["text"])

    def test_untimed_launches_stay_untimed_with_only_the_required_keys(self):
        rows = kernel("k", [100], make=minimal_stats), kernel("k", [], count=9, make=minimal_stats)
        merged = self.merged(*(profile(processes=[process(i)], kernels=[rows[i]]) for i in (0, 1)))
        gpu = merged["kernels"][0]["gpu"]
        self.assertEqual((gpu["count"], gpu["untimed"], gpu["mean_ns"]), (10, 9, 100))

    def test_names_stay_text(self):
        names = [*HOSTILE, "a\nb\x1b\x7f"]
        merged = self.merged(profile(kernels=[kernel(name, [1]) for name in names]))
        self.assertEqual([each["symbol"] for each in merged["kernels"]], names)

    def test_bad_files_are_refused_with_their_cause(self):
        def with_gpu(**change):
            return profile(kernels=[kernel("k", [5]) | {"gpu": stats([5]) | change}])

        cases = [
            (b"", "empty"),
            (b"gpushim  ./app", "not a gpushim profile"),
            (SAMPLE.read_text().encode("utf-16"), "UTF-16"),
            (SAMPLE.read_bytes() * 2, "damaged JSON"),
            (b'{"a":' * 10000, "damaged JSON"),
            ({"traceEvents": []}, "not a gpushim profile"),
            (profile(version=3), "version 3, newer"),
            ({"calls": [{"later": 1}], "format": "gpushim-profile", "version": 3}, "version 3, newer"),
            (SAMPLE.read_bytes().replace(b'"notes"', b'"calls"'), 'two lists "calls"'),
            *(
                (text, "damaged JSON")
                for text in (b'{"calls": [{} {}]}', b'{"a": 1,}', b"{1: 2}", b'{"a" 1}')
            ),
            (profile(calls={}), 'no list "calls"'),
            (profile(calls=[None]), 'row 1 of "calls"'),
            (profile(calls=[{"name": "x"}]), 'no "count"'),
            *(
                (profile(calls=[call("x", [1], count=count)]), 'impossible "count"')
                for count in (-1, 1.5, "1")
            ),
            (profile(calls=[call("x", [1], count=10**30)]), '(impossible "count"|number expected)'),
            *((with_gpu(total_ns=total), 'impossible "gpu"') for total in (-1, 1e300, "5")),
            (with_gpu(samples=2), 'impossible "gpu"'),
            (with_gpu(min_ns=6), 'impossible "gpu"'),
            (with_gpu(histogram=[100000, 1]), 'impossible "gpu"'),
        ]
        for content, cause in cases:
            with self.subTest(cause):
                result = self.read(content if isinstance(content, bytes) else json.dumps(content).encode(), 2)
                self.assertRegex(result.stderr, f"in.json.*{cause}")

    def test_a_file_cut_anywhere_is_refused(self):
        whole = SAMPLE.read_bytes().rstrip()
        for size in [len(whole) - 1, *random.Random(1).sample(range(1, len(whole)), 30)]:
            self.assertIn("cut short", self.read(whole[:size], 2).stderr)

    def test_no_odd_value_breaks_any_format(self):
        chance, whole, accepted = random.Random(1), sample(), 0
        for trial in range(150):
            damaged = copy.deepcopy(whole)
            for _ in range(3):
                node = chance.choice(
                    chance.choice([rows for rows in damaged.values() if rows and isinstance(rows, list)])
                )
                key = chance.choice(list(node))
                if isinstance(node[key], dict):
                    node, key = node[key], chance.choice(list(node[key]))
                node[key] = chance.choice(
                    ["", "x" * 5000] if isinstance(node[key], str) else [0, 1, -1, 2**62, None]
                )
            options = ["--format", ("text", "json", "csv", "html", "prometheus")[trial % 5]]
            result = self.report(damaged, options=options, status=None)
            self.assertIn(result.returncode, (0, 2), result.stderr)
            if "html" not in options:
                self.assertNotRegex(result.stdout, r"\b(nan|inf)\b")
            accepted += not result.returncode
        self.assertGreater(accepted, 40)


if __name__ == "__main__":
    unittest.main()
