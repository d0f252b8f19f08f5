"""What reports say of a series whose every figure is known."""

import json
import re
import unittest

from harness import CLI
from watching import WatchTest

STEP, MIB = 10**8, 1 << 20


def job(rank=0, gpu=0, start_s=0, shared=False, held=lambda at: 0, **columns):
    """Ten seconds of one process. Each column is a function of the time in seconds."""
    owner = {"host": "node", "pid": 100 + rank}
    start = {"start_us": 10**15 + start_s * 10**6}
    columns = {
        "launches": lambda at: 230,
        "busy_ns": lambda at: STEP * 9 // 10,
        "joules": lambda at: 30,
    } | columns
    bins = [(owner | {"gpu": gpu, "at_ns": (i + 1) * STEP}, i / 10) for i in range(100)]
    return {
        "format": "gpushim-profile",
        "version": 1,
        "processes": [owner | start | {"rank": rank, "complete": True, "wall_ns": 100 * STEP}],
        "gpus": [owner | {"gpu": gpu, "name": "H100", "shared": shared}],
        "calls": [],
        "kernels": [],
        "memory": [key | {"bytes": int(held(at))} for key, at in bins],
        "series": [
            key | start | {"ns": STEP} | {name: of(at) for name, of in columns.items()} for key, at in bins
        ],
    }


SLOWS = {
    "launches": lambda at: 230 if at < 6 else 100,
    "busy_ns": lambda at: STEP * (9 if at < 6 else 4) // 10,
}


class Course(WatchTest):
    def save(self, *jobs):
        for i, each in enumerate(jobs):
            (self.folder / f"{i}.json").write_text(json.dumps(each))
        return [f"{i}.json" for i in range(len(jobs))]

    def text(self, *jobs):
        return self.said("report", *self.save(*jobs))

    def merged(self, *jobs):
        return json.loads(self.gpushim("report", "--format", "json", *self.save(*jobs)))

    def test_a_steady_run_has_bars_and_energy_but_no_change(self):
        text = self.text(job())
        self.assertRegex(text, "Course █+ Launches a second, 0 to 2,300 ▇+ GPU busy, 0 to 100%")
        self.assertIn("Energy ~3,000 J (0.83 Wh), a mean of 300 W.", text)
        self.assertNotRegex(text, "Change|shared")

    def test_fewer_launches_are_drawn_but_without_steps_are_no_slowdown(self):
        text = self.text(job(**SLOWS))
        high, low = re.search("Course (█+)[▄-▇]?(▃+) ", text).groups()
        self.assertAlmostEqual(len(high) / len(high + low), 0.6, delta=0.02)
        self.assertNotIn("slower", text)

    def test_growing_memory_has_its_rate(self):
        text = self.text(job(held=lambda at: (500 + 100 * at) * MIB))
        self.assertRegex(text, "Memory grows steadily, by 100 MiB a second.* GPU memory, 0 to 1.4")
        self.assertNotIn("grows", self.text(job(held=lambda at: min(at, 2) * 500 * MIB)))

    def test_throttling_has_its_time_and_cause_unless_the_card_was_idle(self):
        hot = {"hot_ns": lambda at: STEP * (at >= 7)}
        self.assertIn(
            "throttled for 3.00 s (30.0% of the time), first at 7.00 s, held down by heat.",
            self.text(job(**hot)),
        )
        idle = {"launches": lambda at: 230 * (at < 7), "busy_ns": lambda at: STEP * (at < 7)}
        self.assertNotIn("hrottled", self.text(job(**hot, **idle)))

    def test_a_cards_energy_counts_once_however_many_processes_read_it(self):
        for second, joules in ({"gpu": 1}, 6000), ({}, 3000), ({"start_s": 4}, 4200), ({"start_s": 99}, 6000):
            self.assertAlmostEqual(self.merged(job(), job(1, **second))["energy_joules"], joules, places=2)
        self.assertIn("includes other processes' work", self.text(job(shared=True)))

    def test_a_shared_cards_load_is_not_drawn(self):
        for shared in False, True:
            self.assertEqual("Load" in self.text(job(shared=shared, load_ns=lambda at: STEP)), not shared)

    def test_ranks_merge_and_the_one_that_throttled_is_named(self):
        ranks = job(), job(1, gpu=1, hot_ns=lambda at: STEP * (at >= 6)), job(2, gpu=2)
        text = self.text(*ranks)
        self.assertRegex(text, "first at 6.00 s.* That is GPU 1 of rank 1 alone.* second, 0 to 6,900")
        self.assertEqual(self.text(self.merged(*ranks)), text)

    def test_the_bars_fit_any_width(self):
        for columns in 40, 64, 80, 120:
            text = self.on_terminal(CLI, "report", *self.save(job(**SLOWS)), COLUMNS=columns)
            self.assertEqual("█" in text, columns >= 64)
            self.assertLessEqual(max(map(len, text.splitlines())), columns)

    def test_the_page_gets_every_track(self):
        page = self.gpushim("report", "--format", "html", *self.save(job(**SLOWS, held=lambda at: MIB)))
        course = json.loads(re.search(r'id="data">(.*?)</script>', page, re.S)[1])["course"]
        tracks = {track["title"]: track for track in course["tracks"]}
        self.assertEqual(list(tracks), ["Launches a second", "GPU busy", "GPU memory", "Power"])
        self.assertEqual(tracks["GPU busy"]["heights"], [0.9] * 60 + [0.4] * 40)

    def test_the_time_between_runs_does_not_lower_their_figures(self):
        for start_s in 13, 3600, 10**6:
            text = self.text(job(held=lambda at: 500 * MIB), job(1, start_s=start_s, held=lambda at: MIB))
            self.assertRegex(text, "second, 0 to 2,300 .* memory, 0 to 500 MiB .* Power, 0 to 300 W")


if __name__ == "__main__":
    unittest.main()
