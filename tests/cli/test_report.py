"""gpushim report on profiles: merging, filters, and what it refuses."""

import gzip
import json
import lzma
import os
import random
import re
import unittest
from pathlib import Path

from harness import CLI, row
from profiles import SAXPY, CommandTest, counts, profile, stats, work

SAMPLE = Path(__file__).parents[1] / "report/version1.json"


class Merging(CommandTest):
    def test_counts_and_totals_are_exact_and_percentiles_close_in_any_order(self):
        generator = random.Random(1)
        times = [
            [int(generator.lognormvariate(9 + rank % 3, 1)) + 50 for _ in range(200)] for rank in range(12)
        ]
        names = [
            self.save(f"{r}.json", profile(work("k", t), pid=r + 1, rank=r)) for r, t in enumerate(times)
        ]
        everything = sorted(sum(times, []))
        for _ in range(3):
            generator.shuffle(names)
            kernel = row(self.report(*names)["kernels"], symbol="k")
            self.assertEqual((kernel["count"], kernel["gpu"]["total_ns"]), (2400, sum(everything)))
            for key, true in ("p50_ns", everything[1199]), ("p99_ns", everything[2375]):
                self.assertAlmostEqual(kernel["gpu"][key], true, delta=true / 32)

    def test_a_process_given_twice_counts_once(self):
        one = profile(work("k", [5000] * 10))
        self.save("a.json", one)
        (self.folder / "copy.json").write_text(json.dumps(one, indent=2, sort_keys=True), newline="\r\n")
        result = self.gpushim("report", "-f", "json", "a.json", "a.json", "copy.json")
        self.assertEqual(counts(json.loads(result.stdout)["kernels"]), {"k": 10})
        self.assertIn("left out 2", result.stderr)

    def test_a_reused_pid_is_another_process(self):
        others = [{}, {"start_us": 2}, {"host": "other"}, {"start_us": 0}, {"start_us": 0, "command": "b"}]
        names = [self.save(f"{i}.json", profile(work("k", [5000]), **o)) for i, o in enumerate(others)]
        self.assertEqual(counts(self.report(*names)["kernels"]), {"k": 5})

    def test_a_merged_profile_is_refused_after_a_part_and_covers_later_ones(self):
        parts = [self.save(f"{pid}.json", profile(work("k", [5000]), pid=pid)) for pid in (1, 2)]
        self.gpushim("report", *parts, "-o", "all.json")
        self.assert_refused("report", "1.json", "all.json", saying="all.json: some of its processes")
        self.assertEqual(counts(self.report("all.json", *parts)["kernels"]), {"k": 2})

    def test_two_readings_of_one_process_are_refused(self):
        self.save("early.json", profile(work("k", [5000]), complete=False))
        self.save("late.json", profile(work("k", [5000] * 2)))
        self.assert_refused("report", "early.json", "late.json", saying="late.json: .*another time")

    def test_a_large_profile_comes_through_a_pipe(self):
        self.save("a.json", profile(*(work(f"k{i}", [5000]) for i in range(500))))
        result = self.run_program("sh", "-c", 'cat a.json | "$0" report -f json -', CLI, shim=False)
        self.assertEqual(len(json.loads(result.stdout)["kernels"]), 500)

    def test_progress_shows_only_on_a_terminal_and_is_wiped(self):
        self.save("a.json", profile(work("k", [5000])))
        os.mkfifo(self.folder / "in")
        slow = ["sh", "-c", '{ sleep 0.3; cat a.json; } >in & "$0" report -o out.json in', str(CLI)]
        self.assertEqual(self.run_program(*slow, shim=False).stderr, "")
        self.assertRegex(self.on_terminal(*slow), r"\[#+\] 1/1.*\r\x1b\[K$")


class Output(CommandTest):
    def setUp(self):
        super().setUp()
        self.save(
            "a.json", profile(work("often", [1000] * 50), work("long", [900000]), work("big", [20000] * 49))
        )

    def test_the_extension_chooses_the_format_unless_one_is_named(self):
        for extension, name in (
            ("JSON", "json"),
            ("csv", "csv"),
            ("html", "html"),
            ("Htm", "html"),
            ("collapsed", "folded"),
            ("prom", "prometheus"),
            ("x", "text"),
        ):
            self.gpushim("report", "a.json", "-o", f"out.{extension}")
            expected = self.gpushim("report", "a.json", "--format", f" {name.upper()} ").stdout
            self.assertEqual((self.folder / f"out.{extension}").read_text(), expected)
            self.gpushim("report", "a.json", "-o", f"out.{extension}.gz")
            unpacked = gzip.decompress((self.folder / f"out.{extension}.gz").read_bytes())
            self.assertEqual(unpacked, (self.folder / f"out.{extension}").read_bytes())
        self.assertEqual(self.report("out.JSON.gz"), self.report("a.json"))
        self.assertIn("out.pdf gets plain text", self.gpushim("report", "a.json", "-o", "out.pdf").stderr)
        self.gpushim("report", "a.json", "-f", "json", "-o", "out.csv")
        self.assertEqual(json.loads((self.folder / "out.csv").read_text())["version"], 2)

    def test_rows_follow_the_sort_key(self):
        orders = {
            "total": "big long often",
            "count": "often big long",
            "mean": "long big often",
            "NAME": "big long often",
        }
        for key, order in orders.items():
            text = self.gpushim("report", "a.json", "--sort", key).stdout
            self.assertEqual(" ".join(re.findall(r"  (often|long|big)$", text, re.M)[:3]), order)

    def test_an_input_is_never_overwritten(self):
        before = (self.folder / "a.json").read_text()
        (self.folder / "link.html").symlink_to("a.json")
        for output in "a.json", "./a.json", "link.html":
            self.assert_refused("report", "a.json", "-o", output, saying="is an input")
        self.assertEqual((self.folder / "a.json").read_text(), before)

    def test_a_bad_input_is_named_and_costs_neither_the_others_nor_the_output(self):
        good = (self.folder / "a.json").read_text()
        (self.folder / "out.json").write_text("precious")
        (self.folder / "cut.json").write_text(good[:200])
        (self.folder / "new.json").write_text(good.replace('"version": 1', '"version": 3'))
        (self.folder / "empty.json").touch()
        (self.folder / "foreign.json").write_text('{"traceEvents": []}')
        packed = gzip.compress(good.encode())
        (self.folder / "cut.json.gz").write_bytes(packed[:-20])
        (self.folder / "bad.json.gz").write_bytes(packed[:-8] + bytes(8))
        (self.folder / "a.json.xz").write_bytes(lzma.compress(good.encode()))
        causes = {
            "cut.json.gz": "cut short",
            "bad.json.gz": "damaged",
            "a.json.xz": "not with gzip",
            "cut.json": "cut short",
            "new.json": "newer",
            "empty.json": "empty",
            "foreign.json": "not a gpushim profile",
            "/dev/zero": "not a gpushim profile",
        }
        for name, cause in causes.items():
            self.assert_refused("report", name, "-o", "out.json", saying=f"{name}: .*{cause}")
        result = self.gpushim("report", *causes, "a.json", "-f", "json")
        merged = json.loads(result.stdout)
        self.assertEqual(merged["kernels"], self.report("a.json")["kernels"])
        for name, cause in causes.items():
            for text in result.stderr, "\n".join(note["text"] for note in merged["notes"]):
                self.assertRegex(text, f"{name} is missing from the report: .*{cause}")
        self.gpushim("report", *causes, "-o", "out.json", status=2)
        for name, cause in {"mistyped.json": "No such file", ".": "folder"}.items():
            self.assert_refused("report", "a.json", name, "-o", "out.json", saying=f"{name}: .*{cause}")
        self.assertEqual((self.folder / "out.json").read_text(), "precious")

    def test_a_pipe_with_a_slow_reader_gets_all_of_the_report(self):
        self.save("a.json", profile(*(work(f"k{i}", [5000]) for i in range(500))))
        script = (
            '"$0" report a.json -f json -o /dev/fd/3 3>&1 >/dev/null | { dd bs=1 count=1; sleep 2; cat; }'
        )
        result = self.run_program("sh", "-c", script, CLI, shim=False)
        self.assertEqual(len(json.loads(result.stdout)["kernels"]), 500)

    def test_a_failed_write_is_an_error(self):
        self.assert_refused("report", "a.json", "-o", "no/out.txt", saying="no/out.txt: No such file")
        result = self.run_program("sh", "-c", '"$0" report a.json >/dev/full', CLI, shim=False, status=2)
        self.assertEqual(result.stderr.count("No space left"), 1)

    def test_a_bad_flag_says_what_is_accepted(self):
        for flag in (
            "--format=xml",
            "--sort=size",
            "--limit=0",
            "--gpu=a",
            "--rank=3-1",
            "--pid=1x",
            "--name= ",
        ):
            self.assert_refused("report", "a.json", flag, saying=f"{flag.split('=')[0]} .* accepted: ")


class Filters(CommandTest):
    def setUp(self):
        super().setUp()
        gemm = {"call": "cublasSgemm", "library": "cublas"}
        self.names = [
            self.save(
                "0.json", profile(work(SAXPY, [1000] * 1), work("tile", [1000] * 2, **gemm), pid=1, rank=0)
            ),
            self.save(
                "1.json",
                profile(work(SAXPY, [1000] * 4, gpu=1), work("tile", [1000] * 8, gpu=1), pid=2, rank=1),
            ),
            self.save(
                "2.json",
                profile(work(SAXPY, [1000] * 16, gpu=1), work(SAXPY, [1000] * 32, gpu=2), pid=3, rank=200),
            ),
        ]

    def assert_keeps(self, filters, kernels, calls):
        result = self.report(*self.names, *filters)
        self.assertEqual((counts(result["kernels"]), counts(result["calls"], "name")), (kernels, calls))
        for kernel in result["kernels"]:
            self.assertEqual(kernel["gpu"]["total_ns"], 1000 * kernel["count"])

    def test_ranks_choose_inputs(self):
        self.assert_keeps(["--rank", "1, 100-300"], {SAXPY: 52, "tile": 8}, {"cudaLaunchKernel": 60})

    def test_a_library_keeps_only_its_own_launches_of_a_kernel(self):
        self.assert_keeps(["--library", "cuBLAS, nccl"], {"tile": 2}, {"cublasSgemm": 2})

    def test_a_gpu_keeps_all_calls_but_only_its_own_share_of_their_gpu_time(self):
        self.assert_keeps(["--gpu", "1"], {SAXPY: 20, "tile": 8}, {"cudaLaunchKernel": 60})
        (call,) = self.report(*self.names, "--gpu", "1")["calls"]
        self.assertEqual((call["gpu"]["count"], call["gpu"]["total_ns"]), (28, 28000))
        self.assertIn("Filtered by GPU", self.gpushim("report", *self.names, "--gpu", "1").stdout)

    def test_a_gpu_loses_no_table(self):
        whole = json.loads(SAMPLE.read_text())
        whole["kernels"][0]["captured"] = 7
        expected = self.report(self.save("one.json", whole))
        for table in "gpus", "memory", "handles":
            whole[table].append(whole[table][0] | {"gpu": 1})
        whole["work"].append(work("elsewhere", [1000], call="cuLaunchKernel", library="driver", gpu=1))
        result = self.report(self.save("two.json", whole), "--gpu", "0")
        self.assertIn("Filtered by GPU", result["notes"].pop()["text"])
        self.assertEqual(result, expected | {"advice": []})

    def test_a_gpu_drops_the_memory_of_others_where_no_work_ran(self):
        whole = profile(work("k", [1000]))
        whole["gpus"].append(whole["gpus"][0] | {"gpu": 1})
        self.assertEqual(
            [each["gpu"] for each in self.report(self.save("a.json", whole), "--gpu=0")["gpus"]], [0]
        )

    def test_phases_have_the_gpu_time_that_passes_the_filter(self):
        rows = work("k", [1000], gpu=0), work("k", [20000], "cublasSgemm", "cublas", gpu=1)
        phases = [{"name": "step", "wall": stats([500000])}]
        self.save("a.json", profile(*(each | {"phase": "step"} for each in rows)) | {"phases": phases})
        for flag, time in ("--gpu=0", "1.00 us"), ("--gpu=1", "20.0 us"), ("--library=cublas", "20.0 us"):
            self.assertRegex(self.gpushim("report", "a.json", flag).stdout, f"100% +{time} +1 +500 us.* step")

    def test_a_gpu_has_its_own_part_of_each_gemm_size(self):
        """Each call of size m=1 queues two launches. It ran once on GPU 0, and three times on GPU 1."""
        gemm = {"call": "cublasSgemm", "library": "cublas"}
        whole = profile(
            work("tile", [1000] * 2, gpu=0, **gemm) | {"problem": "m=1"},
            work("tile", [3000] * 6, gpu=1, **gemm) | {"problem": "m=1"},
            work("tile", [5000], gpu=0, **gemm) | {"problem": "m=2"},
        )
        whole["problems"] = [
            gemm | {"problem": "m=1", "count": 4, "flops": 400, "gpu": stats([2000, 6000, 6000, 6000])},
            gemm | {"problem": "m=2", "count": 1, "flops": 800, "gpu": stats([5000])},
        ]
        self.save("a.json", whole)
        for gpu, expected in (
            ("0", [("m=1", 1, 100, 2000), ("m=2", 1, 800, 5000)]),
            ("1", [("m=1", 3, 300, 18000)]),
        ):
            sizes = self.report("a.json", "--gpu", gpu)["problems"]
            found = [
                (each["problem"], each["count"], each["flops"], each["gpu"]["total_ns"]) for each in sizes
            ]
            self.assertEqual(found, expected)

    def test_a_name_matches_as_written_in_source_or_as_a_pattern(self):
        for name in "SAXPY(int", "s*y", SAXPY:
            self.assert_keeps(["--name", name], {SAXPY: 53}, {})

    def test_a_calls_name_keeps_its_kernels(self):
        self.assert_keeps(["--name", "sgemm"], {"tile": 2}, {"cublasSgemm": 2})

    def test_one_filter_repeated_widens_and_different_ones_narrow(self):
        self.assert_keeps(
            ["--name", "tile", "--name", "saxpy", "--rank", "0-1", "--gpu", "0"], {SAXPY: 1, "tile": 2}, {}
        )

    def test_what_cannot_be_filtered_truly_is_refused(self):
        self.gpushim("report", *self.names, "-o", "all.json")
        self.assert_refused("report", "all.json", "--rank", "1", saying="all.json: it holds other ranks")
        self.save("bare.json", profile(work("k", [1000])) | {"work": []})
        self.assert_refused("report", "bare.json", "--gpu", "0", saying='no "work" table')
        self.assertEqual(counts(self.report("bare.json", "--name", "k")["kernels"]), {"k": 1})

    def test_a_filter_that_keeps_nothing_says_so(self):
        for flag in "--name=nope", "--gpu=7", "--rank=7", "--library=nope":
            self.assert_refused("report", *self.names, flag, saying="nothing in the input passes")


if __name__ == "__main__":
    unittest.main()
