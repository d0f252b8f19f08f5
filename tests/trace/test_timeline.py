"""What the timeline of a running job holds when events time it, and how timelines are joined."""

import gzip
import json
import random
import statistics
import sys
import unittest

from harness import CLI, dawdling
from tracing import SCRIPT, TRACED, WITH_EVENTS, WORK_A_STEP, TraceTest, arrows, counts, of


class Timeline(TraceTest):
    variables = WITH_EVENTS

    def test_whole_steps_have_their_work_ranges_and_table(self):
        job = self.start()
        for _ in range(2):
            events = self.trace(job, "--steps", 10)
            self.assert_work(events, 10 * WORK_A_STEP)
            for kind, us in ("kernel", 200), ("graph", 400):
                self.assertAlmostEqual(
                    statistics.median(each["dur"] for each in of(events, kind)), us, delta=1
                )
            self.assertEqual(list(counts(events, "step")), [f"step {number}" for number in range(1, 11)])
            self.assertEqual(counts(events, "nvtx"), {"step": 10, "the whole loop": 1})
            self.assertRegex(self.said, r"pieces of GPU work and 10 steps in .*, timed with events")
            self.assertRegex(self.said, rf"ms {len(of(events, 'kernel'))} \S+ .s \S+ .s kick")

    def test_a_range_that_opens_as_the_timeline_ends_is_not_taken_for_an_old_one(self):
        job = self.start(**dawdling("gpushim-trace"))
        self.assertEqual(counts(self.trace(job, "--steps", 3), "nvtx"), {"step": 3, "the whole loop": 1})

    def test_arrows_lead_from_each_launch_to_its_work(self):
        events = self.trace(self.start(), "--steps", 10)
        work = [each for each in events if "call" in each.get("args", {})]
        self.assertEqual(arrows(events), sorted((each["args"]["call"], each["name"]) for each in work))
        self.assertEqual(len(set(arrows(events))), 4)

    def test_steps_need_no_range(self):
        self.assert_work(self.trace(self.start(TRACED, "orbit"), "--steps", 4), 4 * WORK_A_STEP)

    def test_calls_and_kernels_have_their_lines_of_python(self):
        (self.folder / "train.py").write_text(SCRIPT)
        events = self.trace(self.start(sys.executable, "train.py"), "--steps", 10)
        lines = {(each["name"], each["args"]["line"]) for each in of(events, "kernel")}
        self.assertEqual(lines, {("first", "train.py:4"), ("second", "train.py:5")})
        lines = {each["args"]["line"] for each in of(events, "runtime") if "Synchronize" in each["name"]}
        self.assertEqual(lines, {"train.py:6"})

    def test_work_beside_other_streams_is_marked_as_a_bound(self):
        job = self.start()
        self.tell(job, "hold")
        events = self.trace(job, "--steps", 20)
        self.assertTrue(all("length" in each["args"] for each in of(events, "kernel")))
        self.assertIn("< at most", self.said)

    def test_work_on_a_shared_gpu_is_marked_so_too(self):
        job = self.start(SIM_GPUS="h100:process=4242/20G")
        self.until(
            lambda: all("length" in each["args"] for each in of(self.trace(job, "--steps", 5), "kernel"))
        )
        self.assertRegex(self.said, r"% <\S+ ms \d+ \S+ .s \S+ .s kick")

    def test_it_says_why_a_process_has_no_work_to_show(self):
        self.trace(self.start(GPUSHIM_TIMING="host"), "--for", "10ms", status=2)
        self.assertIn("not timed in this process", self.said)
        self.trace(self.start(GPUSHIM_FROM_START=0), "--for", "10ms", status=2)
        self.assertIn("has paused measuring", self.said)

    def test_the_file_of_the_option_goes_on_meanwhile(self):
        job = self.start(GPUSHIM_TRACE="own.json")
        self.assert_work(self.trace(job, "--steps", 5), 5 * WORK_A_STEP)
        (kick,) = (each for each in self.end(job)["kernels"] if "kick" in each["name"])
        own = json.loads((self.folder / "own.json").read_text())
        self.assertEqual(counts(own, "runtime")["cudaLaunchKernel"], kick["count"] + 2)
        self.assertEqual(counts(self.answer(self.ask("own.json")), "kernel"), counts(own, "kernel"))

    def test_several_processes_or_a_whole_launch_give_one_file(self):
        run = self.start(
            CLI, "run", "sh", "-c", f"exec 3<&0; {TRACED} step <&3 & {TRACED} step; wait", shim=False
        )
        self.assertEqual(run.stdout.readline(), "ready\n")
        events = self.trace(run, "--pid", self.start().pid, "--pid", run.pid, "--steps", 5)
        self.assertEqual(len({each["pid"] for each in events}), 3)
        self.assert_work(events, 3 * 5 * WORK_A_STEP)
        run.stdin.close()
        run.wait(60)

    def test_hosts_are_joined_on_one_clock_though_their_pids_are_the_same(self):
        here = self.trace(self.start(GPUSHIM_OUTPUT="none", RANK=3), "--steps", 5)
        own = here[0]["args"]
        self.assertRegex(own["name"], r" rank 3: .*traced")
        text = (self.folder / "t.json").read_text()
        text = text.replace(f'"{own["host"]}"', '"far"').replace(
            str(own["unix_lead_ns"]), str(own["unix_lead_ns"] + 5000)
        )
        (self.folder / "far.json.gz").write_bytes(gzip.compress(text.encode()))
        for files in ["t.json", "far.json.gz"], ["t.json"]:
            joined = self.answer(self.ask(*files))
            near, far = joined[: len(here)], joined[len(here) :]
            self.assertEqual(near, here)
            self.assertRegex(far[0]["args"]["name"], r"^far rank 3: [^:]*traced")
            self.assertNotIn(here[0]["pid"], {each["pid"] for each in far})
            for ours, theirs in zip(of(near, "kernel"), of(far, "kernel"), strict=True):
                self.assertAlmostEqual(theirs["ts"] - ours["ts"], 5, places=2)
            self.assertEqual(arrows(joined), sorted(arrows(here) * 2))

    def test_a_timeline_that_is_given_twice_counts_once_and_a_later_one_of_its_process_counts_too(self):
        job = self.start(GPUSHIM_OUTPUT="none")
        first = self.trace(job, "--steps", 5)
        (self.folder / "t.json").rename(self.folder / "first.json")
        second = self.trace(job, "--steps", 5)
        joined = self.answer(self.ask("first.json", "t.json", "first.json"))
        self.assertIn("left out 1 timeline of first.json", self.said)
        self.assertEqual(counts(joined, "kernel"), counts(first + second, "kernel"))
        self.assertEqual(self.answer(self.ask("t.json", "first.json")), joined)

    def test_an_input_that_was_not_read_whole_is_not_overwritten(self):
        self.trace(self.start(), "--steps", 2)
        whole = (self.folder / "t.json").read_text()
        for text in '{"format": "gpushim-profile"}\n', whole.replace("\n,", "\n;", 1):
            (self.folder / "kept.json").write_text(text)
            result = self.run_program(
                CLI, "trace", "kept.json", "t.json", "-o", "./kept.json", shim=False, status=2
            )
            self.assertIn("not overwritten", result.stderr)
            self.assertEqual((self.folder / "kept.json").read_text(), text)

    def test_a_timeline_that_was_saved_on_windows_is_the_same(self):
        events = self.trace(self.start(), "--steps", 2)
        text = (self.folder / "t.json").read_text()
        (self.folder / "saved.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(self.answer(self.ask("saved.json")), events)

    def test_the_ending_of_another_format_is_pointed_out_in_any_case(self):
        self.trace(self.start(), "--steps", 2)
        for name, is_other in ("a.html", True), ("b.HTML", True), ("c.Csv.gz", True), ("d.JSON", False):
            said = self.run_program(CLI, "trace", "t.json", "-o", name, shim=False).stderr
            self.assertEqual(f"{name} gets JSON" in said, is_other, said)

    def test_a_damaged_timeline_still_gives_json_and_a_clean_table(self):
        kernel = {"ph": "X", "pid": 7, "tid": 8, "ts": 100.125, "dur": 20.5, "cat": "kernel", "name": "kick"}
        first = {"ph": "M", "name": "process_name", "pid": 7, "args": {"name": "app"}}
        whole = ("[" + "\n,".join(map(json.dumps, [first] + [kernel] * 60)) + "\n]\n").encode()
        for seed in range(30):
            draw, text = random.Random(seed), bytearray(whole)
            for _ in range(20):
                at = draw.randrange(whole.index(b"\n"), len(text))
                text[at : at + draw.randrange(3)] = draw.choice(
                    [b"\\u001b", b"\xff", b'"', b"}", b"\n", b"\0", b"9e999", b""]
                )
            (self.folder / "bad.json").write_bytes(text)
            self.assertTrue(of(self.answer(self.ask("bad.json"), status=2), "kernel"), seed)
            self.assertIn("made no sense", self.said)
            self.assertTrue(self.said.isprintable(), seed)


if __name__ == "__main__":
    unittest.main()
