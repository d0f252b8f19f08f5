"""gpushim diff: its ranking, its judgements and its refusals."""

import json
import random
import re
import unittest
from itertools import permutations
from pathlib import Path

from profiles import SAXPY, CommandTest, profile, stats, work

MAIN = work("main", [100_000] * 100)

SECOND = 10**9
SAMPLES = Path(__file__).parents[1] / "report/samples"


def run(busy, *rows, idle=0.1, startup=1, unexplained=0, **process):
    """A profile with its busy time. All are in seconds."""
    content = profile(*rows, wall_ns=int((startup + busy + idle) * SECOND), **process)
    times = {"startup_ns": startup, "busy_ns": busy, "unexplained_ns": unexplained}
    content["gpus"][0] |= {key: int(seconds * SECOND) for key, seconds in times.items()}
    return content


def observed(source, busy, *rows, margin=0, **more):
    """The same in version 2."""
    content = run(busy, *rows, **more) | {"version": 2}
    content["gpus"][0] |= {"busy_source": source, "busy_margin_ns": int(margin * SECOND)}
    content["gpus"][0]["work_ns"] = content["processes"][0]["gpu_ns"]
    return content


def took(name, seconds, suspect=0, **changes):
    row = work(name, [int(seconds * SECOND / 100)] * 100, margin_ns=suspect * SECOND, **changes)
    return row | {"suspect_ns": int(suspect * SECOND)}


class Diff(CommandTest):
    def diff(self, old, new, *flags, status=0):
        old, new = (each if isinstance(each, dict) else profile(*each) for each in (old, new))
        return self.gpushim(
            "diff", self.save("old.json", old), self.save("new.json", new), *flags, status=status
        )

    def judge(self, old, new, status):
        return self.diff(old, new, "--fail-above", "5%", status=status).stdout

    def test_changes_are_ranked_with_new_and_vanished_rows(self):
        old = [MAIN, work(SAXPY, [1000] * 10), work("gone", [50_000]), work("faster", [900_000])]
        new = [MAIN, work(SAXPY, [1000] * 20), work("fresh\x1b[2J", [70_000]), work("faster", [300_000])]
        text = self.diff(old, new).stdout
        names = [line.split()[-1] for line in text.split("\n\n")[0].splitlines()[2:]]
        self.assertEqual(names, ["faster", "fresh?[2J", "gone", "saxpy", "main"])
        self.assertRegex(text, r"900 us +300 us +-600 us +-66.7%")
        self.assertRegex(text, r"new +fresh")
        self.assertRegex(text, r"vanished +gone")
        self.assertRegex(text, r"\+100.0% +10 > 20 +saxpy")

    def test_a_slower_kernel_fails_even_where_the_total_hides_it(self):
        old, new = ([MAIN, work("k", [ns] * 100)] for ns in (10_000, 11_000))
        self.assertRegex(self.judge(old, new, 1), r"REGRESSION +k\n(?s:.*)FAIL: .* 1 row")
        self.assertIn("PASS", self.judge(new, old, 0))
        self.diff(old, new, "--fail-above", " 10.5 % ")
        self.assertNotIn("FAIL", self.diff(old, new).stdout)

    def test_a_regression_shows_whatever_the_limit(self):
        old, new = (
            [MAIN, work("k", [10_000] * 100)],
            [work("main", [50_000] * 100), work("k", [11_000] * 100)],
        )
        self.assertIn("REGRESSION  k", self.diff(old, new, "--fail-above=5", "--limit=1", status=1).stdout)

    def test_a_row_that_does_not_matter_and_host_time_are_not_judged(self):
        self.judge([MAIN, work("tiny", [1000])], [MAIN, work("tiny", [9000])], 0)
        self.judge(profile(MAIN), profile(MAIN, host_ns=900_000), 0)

    def test_new_rows_are_judged_through_the_total(self):
        self.judge([MAIN], [MAIN | {"name": "renamed"}], 0)
        self.assertIn("REGRESSION  all GPU work", self.judge([MAIN], [MAIN, work("extra", [900_000])], 1))

    def test_a_library_call_that_changes_to_a_slower_kernel_fails(self):
        old, new = ([MAIN, work(f"tile{ns}", [ns], "cublasSgemm", "cublas")] for ns in (300_000, 400_000))
        self.assertIn("REGRESSION  cublasSgemm", self.judge(old, new, 1))

    def test_a_kernel_that_takes_over_the_work_of_another_is_judged_through_the_total(self):
        def gemms(*kernels):
            return [
                MAIN,
                *(work(name, [ns] * count, "cublasGemmEx", "cublas") for name, ns, count in kernels),
            ]

        old = gemms(("wide", 900_000, 100), ("narrow", 1000, 100))
        for count in 100, 200:
            self.judge(old, gemms(("wide", 1000, 200 - count or 1), ("narrow", 210_000, count)), 0)
        self.judge(old, gemms(("wide", 1000, 100), ("narrow", 990_000, 100)), 1)
        self.judge([MAIN, work("k", [3000] * 100)], [MAIN, work("k", [3000] * 200)], 1)

    def test_work_that_went_pays_for_kernels_that_the_busier_card_slows(self):
        hotter = work("main", [107_000] * 100)
        self.judge([MAIN, work("unfused", [90_000] * 100)], [hotter, work("fused", [20_000] * 100)], 0)
        self.judge([MAIN, work("before", [90_000] * 100)], [hotter, work("after", [90_000] * 100)], 1)

    def test_growth_within_the_sampling_error_is_unsure(self):
        for error, status, word in (40_000, 0, "unsure"), (4_000, 1, "REGRESSION"):
            old, new = (
                [work("k", [ns] * 100, samples=10, standard_error_ns=error)] for ns in (10_000, 11_000)
            )
            self.assertRegex(self.judge(old, new, status), f"~1.00 ms +~1.10 ms .* {word} +k")

    def test_the_methods_own_error_mostly_cancels(self):
        old, new = ([work("k", [ns] * 100, margin_ns=30_000)] for ns in (2000, 2200))
        self.judge(old, new, 1)

    def test_one_interrupted_launch_is_no_regression_but_a_varied_kernel_can_have_one(self):
        self.judge([MAIN], [work("main", [100_000] * 99 + [2_000_000])], 0)
        varied = [1000, 900_000] * 5
        self.judge([work("k", varied)], [work("k", [ns * 1.1 for ns in varied])], 1)

    def test_pageable_copies_may_wander_with_the_host(self):
        for name, ns, status in ("pageable", 1.2e6, 0), ("pageable", 2e6, 1), ("pinned", 1.2e6, 1):
            old, new = ([MAIN, work(f"HtoD {name}", [time], "cudaMemcpy", kind="copy")] for time in (1e6, ns))
            self.judge(old, new, status)

    def test_a_row_that_one_side_did_not_time_is_not_counted_as_growth(self):
        blind = work("k", [1] * 10, samples=0)
        self.judge([MAIN, blind], [MAIN, work("k", [900_000] * 10)], 2)
        self.assertRegex(self.diff([MAIN, blind], [MAIN, work("k", [900_000] * 10)]).stdout, "not timed +k")

    def test_untimed_work_is_judged_through_busy_time_or_refused(self):
        rows = took("main", 1), work("k", [0] * 10, samples=0)
        self.assertIn("could hide", self.diff(rows, rows, "--fail-above=5%", status=2).stderr)
        self.judge(run(1, *rows), run(1, *rows), 0)
        self.assertRegex(self.judge(run(1, *rows), run(2, *rows, unexplained=1), 1), "REGRESSION +GPU busy")

    def test_streams_that_only_wait_for_each_other_are_no_regression(self):
        one, four = run(0.629, took("k", 0.629)), run(0.629, took("k", 2.28, upper_bound=True))
        text = self.judge(one, four, 0)
        self.assertRegex(text, r"629 ms +<2.28 s +100 +bound +k")
        self.assertNotRegex(text, r"\d{3}\.\d%")
        self.judge(four, one, 0)
        self.judge(four, run(0.7, took("k", 2.28, upper_bound=True)), 1)

    def test_streams_that_were_serialised_fail_although_their_kernels_got_faster(self):
        old, new = run(0.3, took("k", 0.7)), run(0.6, took("k", 0.6))
        self.assertRegex(self.judge(old, new, 1), r"\+100.0% .*REGRESSION +GPU busy")

    def test_a_merge_that_lacks_a_damaged_rank_is_refused(self):
        ranks = [
            self.save(f"{rank}.json", run(1, took("k", 1), pid=rank + 1, rank=rank)) for rank in range(2)
        ]
        whole = self.report(*ranks)
        (self.folder / ranks[1]).write_text("{")
        refusal = self.diff(whole, self.report(*ranks), "--fail-above=5%", status=2)
        self.assertIn("new.json is incomplete", refusal.stderr)

    def test_a_filtered_profile_is_judged_only_against_another(self):
        whole = run(2, took("main", 1), took("k", 1))
        part = self.report(self.save("whole.json", whole), "--name", "main")
        for pair in (whole, part), (part, whole):
            self.assertIn("was filtered", self.diff(*pair, "--fail-above=5%", status=2).stderr)
        self.judge(part, part, 0)

    def test_a_profile_of_some_gpus_is_judged_only_against_another(self):
        whole = profile(work("k", [SECOND]), work("k", [SECOND], gpu=1))
        part = self.report(self.save("whole.json", whole), "--gpu=0")
        self.assertIn("was filtered by GPU", self.diff(whole, part, "--fail-above=5%", status=2).stderr)
        self.judge(part, part, 0)

    def test_overlap_without_busy_time_is_refused(self):
        one, four = (profile(took("k", seconds), wall_ns=SECOND) for seconds in (0.629, 2.28))
        self.judge(one, one, 0)
        self.judge(one, four, 2)
        self.judge(four, one, 2)

    def test_a_bound_is_refused_where_a_gain_elsewhere_could_cover_its_growth(self):
        old = run(2, took("sure", 1), took("k", 3, upper_bound=True))
        self.judge(old, run(2, took("sure", 0.5), took("k", 3, upper_bound=True)), 2)
        self.judge(old, run(1.5, took("sure", 0.5), took("k", 3, upper_bound=True)), 0)

    def test_time_that_only_one_run_happened_to_sample_is_no_change(self):
        missed, seen = run(2.8, took("k", 2.2, suspect=0.6), unexplained=0.6), run(2.8, took("k", 2.8))
        self.assertRegex(self.judge(missed, seen, 0), "unexplained +k")
        self.judge(seen, missed, 0)

    def test_elapsed_time_fails_beyond_the_hosts_noise_and_start_up_never(self):
        chance = random.Random(1)
        for _ in range(30):
            idle = 10 ** chance.uniform(-2, 2)
            pair = [
                run(1, took("k", 1), idle=idle * chance.uniform(1, 1.35), startup=chance.uniform(0.2, 30))
                for _ in range(2)
            ]
            self.judge(*pair, 0)
        slower = self.judge(run(1, took("k", 1), idle=1), run(1, took("k", 1), idle=3), 1)
        self.assertEqual(re.findall("REGRESSION +(.*)", slower), ["elapsed time after start-up"])

    def test_a_library_that_loads_slowly_once_is_no_regression(self):
        old, new = run(1, took("k", 1), idle=0.5), run(1, took("k", 1), idle=4.5)
        new["calls"].append({"name": "cudnnCreate", "count": 1, "host": stats([4 * SECOND])})
        self.judge(old, new, 0)

    def test_a_profile_without_busy_time_is_still_a_baseline(self):
        old = profile(took("k", 1), wall_ns=2 * SECOND)
        self.judge(old, run(1, took("k", 1)), 0)
        self.judge(old, run(1.2, took("k", 1.2)), 1)

    def test_real_profiles_of_one_program_read_no_change_or_are_refused(self):
        samples = {path.stem: json.loads(path.read_text()) for path in SAMPLES.glob("*.json")}
        first = samples.pop("version1-first")
        mixed = self.report(SAMPLES / "version1-first.json", SAMPLES / "version1-last.json")
        rewritten = self.report(SAMPLES / "version1-first.json")
        self.assertIn("+0.0%", self.judge(first, rewritten, 0))
        for later in samples.values():
            for pair in (first, later), (later, rewritten), (mixed, later), (first, mixed):
                result = self.diff(*pair, status=2)
                self.assertRegex(result.stderr, "left what ran in them out of its kernels.* anew")
                self.assertEqual(result.stdout, "")
        last = samples["version1-last"]
        self.judge(last, self.report(SAMPLES / "version1-last.json"), 0)
        for pair in permutations(samples.values(), 2):
            result = self.diff(*pair, "--fail-above=5%", status=None)
            self.assertIn(result.returncode, (0, 2), result.stdout)

    def test_busy_times_from_unlike_sources_are_left_out_and_the_rest_is_judged(self):
        def runs(work, idle=0.1):
            row = took("k", work)
            sampled = observed("samples", work, row, idle=idle + 1)
            return run(work, row, idle=idle + 1), observed("card", work + 1, row, idle=idle), sampled

        for old, new in permutations(range(3), 2):
            result = self.diff(runs(1)[old], runs(1)[new], "--fail-above=5%")
            self.assertNotIn("GPU busy", result.stdout)
            remedy = "this gpushim" if 0 in (old, new) else "cards alone"
            self.assertRegex(result.stderr, f"busy time is not compared.*{remedy}")
            self.assertRegex(self.judge(runs(1)[old], runs(1.2)[new], 1), "REGRESSION +k")
            self.assertRegex(self.judge(runs(1)[old], runs(1, idle=3)[new], 1), "REGRESSION +elapsed")

    def test_a_merge_of_sources_compares_only_with_a_like_merge(self):
        def job(name, *sources):
            parts = [
                observed(each, 2 if each == "card" else 1, took("k", 1), pid=i)
                for i, each in enumerate(sources)
            ]
            return self.report(*(self.save(f"{name}{i}.json", each) for i, each in enumerate(parts)))

        mixed = job("a", "card", "samples", "samples")
        self.assertIn("GPU busy", self.judge(mixed, job("b", "samples", "card", "samples"), 0))
        self.assertNotIn("GPU busy", self.diff(mixed, job("c", "card", "card", "samples")).stdout)

    def test_overlap_that_unlike_busy_times_cannot_follow_is_refused(self):
        old, new = run(0.3, took("k", 0.6)), observed("card", 0.5, took("k", 0.6))
        self.assertIn("streams of old.json overlap", self.diff(old, new, "--fail-above=5%", status=2).stderr)

    def test_busy_time_must_grow_beyond_its_intervals(self):
        for source in "card", "samples":
            for margin, status, word in (0.01, 1, "REGRESSION"), (0.2, 0, "unsure"):
                pair = (observed(source, busy, took("k", 3), margin=margin) for busy in (2, 2.3))
                self.assertRegex(self.judge(*pair, status), f"{word} +GPU busy")

    def test_the_methods_own_error_does_not_cancel_between_versions(self):
        old, new = (profile(work("k", [ns] * 100, margin_ns=30_000)) for ns in (2000, 2200))
        self.assertIn("unsure", self.judge(old, new | {"version": 2}, 0))

    def test_a_floor_is_never_a_change(self):
        def calling(count, **more):
            content = profile(MAIN) | {"version": 2}
            content["calls"].append(
                {"name": "cudaGetDevice", "count": count, "host": stats([90] * count)} | more
            )
            return content

        exact, floor, higher = (
            calling(50_000),
            calling(10_000, uncounted=True),
            calling(20_000, uncounted=True),
        )
        for old, new, cells in (
            (exact, floor, "4.50 ms +>900 us +50,000 to >10,000"),
            (floor, exact, ">900 us +4.50 ms +>10,000 to 50,000"),
            (floor, higher, ">900 us +>1.80 ms +>10,000 to >20,000"),
        ):
            self.assertRegex(self.judge(old, new, 0), f"{cells} +uncounted +cudaGetDevice")

    def test_a_line_is_blamed_only_beyond_its_interval_and_for_idle_time_only_from_like_sources(self):
        def at_line(source, kind, seconds, error=0):
            place = {"kind": kind, "name": "host work", "stack": "f (/a/t.py:7)", "count": 9}
            place |= {"ns": seconds * SECOND, "error_ns": error * SECOND}
            return observed(source, 1, took("k", 1)) | {"stacks": [place]}

        for source, kind, error, blamed in (
            ("card", "gpu", 0.1, True),
            ("card", "gpu", 1.5, False),
            ("card", "idle", 0.1, True),
            ("samples", "idle", 0.1, False),
        ):
            text = self.diff(at_line("card", kind, 1), at_line(source, kind, 2, error)).stdout
            self.assertEqual("grew by ~1.00 s at t.py:7" in text, blamed, text)
            text = self.diff(at_line(source, kind, 2, error), at_line("card", kind, 1)).stdout
            self.assertEqual("fell by ~1.00 s at t.py:7" in text, blamed, text)

    def test_different_timing_modes_are_refused(self):
        result = self.diff(
            profile(MAIN, timing="auto"), profile(MAIN, timing="all"), "--fail-above=5%", status=2
        )
        self.assertIn("timing modes differ", result.stderr)

    def test_sampled_repeats_pass_and_ten_percent_is_caught(self):
        generator = random.Random(1)

        def sample(slowdown):
            rows = []
            for i in range(20):
                times = [
                    generator.gauss(10_000, 100 * (i + 1)) * (slowdown if i == 5 else 1) for _ in range(50)
                ]
                error = 5000 * stats(times)["stddev_ns"] / 50**0.5
                sampled = work(f"k{i}", times, count=5000, total_ns=100 * sum(times), standard_error_ns=error)
                rows.append(sampled | {"count": 5000})
            return rows

        flags = ["--fail-above", "5%"]
        false_alarms = sum(self.diff(sample(1), sample(1), *flags, status=None).returncode for _ in range(30))
        self.assertLessEqual(false_alarms, 1)
        for _ in range(10):
            self.assertIn("k5", re.findall(r"REGRESSION +(\w+)", self.judge(sample(1), sample(1.1), 1)))

    def test_unsound_profiles_are_shown_with_a_warning_but_never_judged(self):
        unsound = {
            "is empty": [profile(), profile(work("main", [0], samples=0))],
            "is incomplete": [profile(MAIN, complete=False)],
            "models differ": [profile(MAIN, model="NVIDIA A100")],
        }
        for cause, profiles in unsound.items():
            for bad in profiles:
                for pair in (bad, [MAIN]), ([MAIN], bad):
                    result = self.diff(*pair, "--fail-above", "5%", status=2)
                    self.assertIn(cause, result.stderr)
                    self.assertEqual(result.stdout, "")
                    self.assertIn(cause, self.diff(*pair).stderr)

    def test_bad_arguments_are_errors_and_never_regressions(self):
        self.save("a.json", profile(MAIN))
        self.assert_refused("diff", "a.json", saying="two profiles")
        self.assert_refused("diff", "a.json", "a.json", "a.json", saying="two profiles")
        self.assert_refused("diff", "a.json", "b.json", saying="b.json: No such file")
        for value in "0.05", "-5%", "nan%", "5,5%", "%", "5%%":
            self.assert_refused(
                "diff", "a.json", "a.json", f"--fail-above={value}", saying="a percentage such as"
            )


if __name__ == "__main__":
    unittest.main()
