"""The books balance: busy time counts overlap once, and what the samples miss is shown.

The simulated GPU runs in real time here. A loaded host can only add to a wait, so the upper limits are wide.
"""

import json
import unittest

from harness import BUILD, ShimTest, row, tried_thrice

MS = 1000000


@tried_thrice
class Busy(ShimTest):
    def play(self, steps, program="play", **variables):
        profile = self.profile(BUILD / "tests/preload" / program, *steps.split(), SIM_REALTIME=1, **variables)
        (self.gpu,) = profile["gpus"]
        self.assertLessEqual(self.gpu["startup_ns"] + self.gpu["busy_ns"], profile["processes"][0]["wall_ns"])
        return profile

    def assert_about(self, ns, ms):
        self.assertGreater(ns, 0.93 * ms * MS)
        self.assertLess(ns, 1.3 * ms * MS)

    def test_one_long_run_of_a_short_kernel_is_unexplained_time_and_that_kernel_is_its_suspect(self):
        profile = self.play(f"launch other 9000 50 sync launch k 2000 300 sync launch k {600 * MS} 1 sync")
        self.assert_about(self.gpu["busy_ns"], 600)
        gpu = row(profile["kernels"], symbol="k")["gpu"]
        self.assertLess(abs(gpu["total_ns"] - 600.6 * MS), gpu["margin_ns"] + 30 * MS)
        self.assert_about(self.gpu["unexplained_ns"] + gpu["total_ns"], 600)
        self.assertLess(row(profile["work"], name="other")["suspect_ns"], 60 * MS)

    def test_one_long_run_that_a_sample_happens_to_meet_is_counted_once(self):
        steps = f"launch k {MS} 40 sync launch k {200 * MS} 1 sync rest 100"
        for _ in range(50):
            gpu = self.play(steps)["kernels"][0]["gpu"]
            if gpu["max_ns"] > 100 * MS:
                break
        self.assertGreater(gpu["max_ns"], 100 * MS)
        self.assert_about(gpu["total_ns"], 240)
        self.assert_about(self.gpu["busy_ns"], 240)

    def test_a_sample_that_meets_a_long_run_does_not_make_the_idle_time_after_it_busy(self):
        for _ in range(50):
            gpu = self.play("sparse", "uneven")["kernels"][0]["gpu"]
            if gpu["max_ns"] > MS and gpu["samples"] > 500:  # which shows that it stood for many
                break
        self.assertGreater(gpu["samples"], 500)
        self.assert_about(self.gpu["busy_ns"], 300)

    def test_long_runs_that_hide_among_a_steps_launches_are_busy_time(self):
        self.play("hidden", "uneven")
        self.assert_about(self.gpu["busy_ns"], 519.5)

    def test_long_runs_on_streams_side_by_side_are_busy_time_once(self):
        self.play("abreast", "uneven")
        self.assert_about(self.gpu["busy_ns"], 502.5)

    def test_work_on_a_created_stream_that_ends_before_each_wait_is_timed(self):
        gpu = self.play("stream " + f"launch k {MS} 1 rest 3 sync " * 40)["kernels"][0]["gpu"]
        self.assert_about(gpu["total_ns"], 40)

    def test_a_wait_that_comes_late_still_finds_the_long_run(self):
        self.play(f"launch k 2000 300 sync launch k {600 * MS} 1 rest 300 sync")
        self.assert_about(self.gpu["busy_ns"], 600)

    def test_rare_long_runs_are_in_the_busy_time_and_in_their_kernels_interval(self):
        held = 0
        for _ in range(5):
            profile = self.play(f"launch k 50000 499 launch k {20 * MS} 1 " * 10 + "sync")
            self.assert_about(self.gpu["busy_ns"], 449.5)
            gpu = profile["kernels"][0]["gpu"]
            held += abs(gpu["total_ns"] - 449.5 * MS) <= gpu["margin_ns"]
        self.assertGreaterEqual(held, 3)

    def test_time_in_which_the_host_does_something_else_is_not_busy(self):
        self.play(
            f"getters 1 rest 100 launch k {100 * MS} 1 rest 300 launch k {100 * MS} 1 sync rest 100 sync"
        )
        self.assert_about(self.gpu["busy_ns"], 200)
        self.assertGreater(self.gpu["startup_ns"], 99 * MS)

    def test_a_tiny_program_is_busy_for_as_long_as_its_kernels_ran(self):
        self.play("launch k 3000 2 rest 20")
        self.assertAlmostEqual(self.gpu["busy_ns"], 6000, delta=500)

    def test_kernels_that_run_side_by_side_are_counted_once_and_keep_their_own_times(self):
        profile = self.play(f"launch k {20 * MS} 1 sync several k 4 20 {20 * MS} 0 sync")
        self.assert_about(self.gpu["busy_ns"], 420)
        self.assert_about(profile["kernels"][0]["gpu"]["total_ns"], 1620)
        self.assertEqual((self.gpu["unexplained_ns"], self.gpu["serialised_ns"]), (0, 0))

    def test_time_spent_waiting_for_room_on_the_gpu_is_not_a_kernels_own(self):
        gpu = self.play(f"shape 2000 256 0 several k_fills 4 50 {2 * MS} 0 sync")["kernels"][0]["gpu"]
        self.assert_about(self.gpu["busy_ns"], 400)
        self.assert_about(gpu["total_ns"], 400)

    def test_a_first_launch_that_fills_the_gpu_casts_no_doubt_on_other_streams_once_it_has_a_time(self):
        first = "shape 100000 256 0 launch wide 1000 1 rest 5 shape 1 32 0"
        profile = self.play(f"{first} several k 4 25 {4 * MS} 0 sync")
        self.assertNotIn("upper_bound", row(profile["kernels"], symbol="k")["gpu"])

    def test_the_default_stream_is_charged_with_the_overlap_that_it_prevents(self):
        self.play(f"launch k {10 * MS} 1 sync several k 4 20 {10 * MS} 2 sync")
        self.assert_about(self.gpu["busy_ns"], 410)
        self.assert_about(self.gpu["serialised_ns"], 200)

    def test_serialising_shows_when_all_is_queued_before_any_time_is_known(self):
        self.play(f"several k 4 25 {4 * MS} 1 sync")
        self.assert_about(self.gpu["serialised_ns"], 300)

    def test_one_stream_and_the_default_stream_serialise_nothing(self):
        self.play(f"several k 1 100 {4 * MS} 1 sync")
        self.assertEqual(self.gpu["serialised_ns"], 0)

    def test_a_long_run_shows_among_very_many_tiny_ones(self):
        """A host that loses its processor just as the run ends misses part of it, so it gets a few tries."""
        steps = f"launch k 1000 200000 launch k {100 * MS} 1 launch k 1000 100000 sync"
        self.assertTrue(any(self.play(steps)["gpus"][0]["busy_ns"] > 385 * MS for _ in range(5)))

    def waits(self, *words, **variables):
        """The busy time of the first GPU, in ms. In each case, something else takes 400 ms."""
        profile = self.profile(BUILD / "tests/preload/waits", *words, SIM_REALTIME=1, **variables)
        return row(profile["gpus"], gpu=0)["busy_ns"] / MS

    def test_an_event_long_after_a_kernel_does_not_make_the_time_between_busy(self):
        self.assertLess(self.waits("late_event"), 100)

    def test_a_host_function_is_not_busy_time_for_the_work_that_waits_for_it(self):
        for how in "own", "joined", "tied":
            with self.subTest(how):
                self.assertTrue(40 < (ms := self.waits("host_function", how)) < 200, ms)

    def test_streams_that_an_event_joins_run_in_turn_and_the_default_stream_is_not_blamed(self):
        for how in "direct", "relayed":
            self.play(f"pipeline {how}", "waits")
            self.assert_about(self.gpu["busy_ns"], 320)
            self.assertEqual(self.gpu["serialised_ns"], 0)

    def test_a_wait_for_another_gpus_event_is_not_busy_time(self):
        self.assertLess(self.waits("other_gpu", SIM_GPUS=2, GPUSHIM_POLICY="off"), 100)

    def test_work_that_ran_while_measuring_was_off_is_not_busy_time(self):
        self.assertLess(self.waits("paused", GPUSHIM_FROM_START=0), 100)

    def test_time_in_which_the_process_was_stopped_is_not_busy(self):
        self.assertLess(self.waits("stopped"), 700)

    def test_a_wait_for_an_event_does_not_ask_about_every_stream_each_time(self):
        self.assertLess(int(self.run_program(BUILD / "tests/preload/waits", "crowded").stdout), 20000)

    def test_a_loop_that_waits_at_every_step_needs_no_probes(self):
        run = self.run_program(BUILD / "tests/preload/waits", "stepwise", GPUSHIM_OUTPUT="profile.json")
        (kernel,) = json.loads((self.folder / "profile.json").read_text())["kernels"]
        self.assertLess(int(run.stdout) - 2 * kernel["gpu"]["samples"], 50)

    def test_work_that_blocks_through_a_check_is_not_counted_twice(self):
        self.play(f"launch j 2000 300 launch k {190 * MS} 1 rest 130 " * 6, CUDA_LAUNCH_BLOCKING=1)
        self.assertLess(self.gpu["busy_ns"], 1290 * MS)

    def test_launches_that_block_are_busy_while_they_do(self):
        self.play(f"launch k {100 * MS} 3 sync rest 200", CUDA_LAUNCH_BLOCKING=1)
        self.assert_about(self.gpu["busy_ns"], 300)
        self.play(f"launch k 2000 3000 launch k {300 * MS} 1 sync rest 200", CUDA_LAUNCH_BLOCKING=1)
        self.assertGreater(self.gpu["busy_ns"], 290 * MS)

    def test_a_burst_whose_first_launches_end_unseen_still_has_times(self):
        profile = self.play(f"{'stream ' * 9} several k 4 50 {MS // 2} 2 rest 200 sync")
        self.assertAlmostEqual(row(profile["kernels"], symbol="k")["gpu"]["mean_ns"], MS / 2, delta=MS / 20)

    def test_a_burst_has_times_however_many_launches_before_it_ended_unseen(self):
        for lost in range(8):
            before = f"launch k {MS} 1 rest 4 query " * lost
            profile = self.play(f"stream {before} several k 4 10 {MS} 1 rest 80 sync")
            self.assert_about(row(profile["kernels"], symbol="k")["gpu"]["total_ns"], 40 + lost)

    def test_launches_that_had_no_time_yet_overlap_as_far_as_their_streams_let_them(self):
        cases = {
            f"several k 4 25 {2 * MS} 0": 50,
            f"several k 4 25 {2 * MS} 1": 200,
            f"shape 2000 256 0 several k_fills 4 25 {2 * MS} 0": 200,
            f"stream launch a {2 * MS} 25 stream launch b {2 * MS} 25": 50,
            f"stream launch k {2 * MS} 40 several k 3 1 {2 * MS} 0": 80,
            f"stream launch k {10 * MS} 3 rest 40 " * 3: 90,
        }
        for steps, ms in cases.items():
            for ending in "sync rest 100", "rest 250 sync":
                self.play(f"{steps} {ending}")
                self.assert_about(self.gpu["busy_ns"], ms)

    def test_later_first_launches_do_not_undo_a_bursts_overlap(self):
        short = "".join(f"launch k{number} 5000 1 rest 2 " for number in range(100))
        for later in short, "stream launch j 1000000 1 destroy":
            self.play(f"several k 4 25 {2 * MS} 0 sync {later} sync rest 100")
            self.assert_about(self.gpu["busy_ns"], 51)

    def test_streams_that_take_turns_are_given_no_overlap_for_launches_that_had_no_time_yet(self):
        longer = f"launch b {MS // 10} 1 sync " * 20 + "launch b 1800000 1 rest 3 " * 30
        for _ in range(3):
            profile = self.play(f"stream launch a {2 * MS} 50 sync stream {longer} sync")
            total = sum(each["gpu"]["total_ns"] for each in profile["kernels"])
            self.assertGreater(self.gpu["busy_ns"], 0.97 * min(total, 156 * MS))

    def test_launches_that_had_no_time_yet_outlive_their_stream(self):
        for ending in "sync", "rest 150", "stream launch j 1000 1 finish sync":
            self.play(f"stream launch k {2 * MS} 50 destroy {ending} rest 50")
            self.assert_about(self.gpu["busy_ns"], 100)

    def test_launches_that_had_no_time_yet_and_ended_unseen_are_busy_time(self):
        steps = f"launch j {MS // 10} 1 sync launch j {MS // 10} 199 launch k {MS} 20"
        for ending in "rest 60 sync", f"rest 60 launch j {MS // 10} 1 sync", "rest 600":
            self.play(f"{steps} {ending}")
            self.assert_about(self.gpu["busy_ns"], 40)

    def test_launches_that_had_no_time_yet_are_not_busy_time_before_they_run(self):
        known = f"launch j {MS // 10} 1 sync launch j {MS // 10} 999 sync"
        profile = self.play(f"{known} rest 500 launch k {100 * MS} 10 rest 300")
        self.assertLess(self.gpu["busy_ns"], 650 * MS)
        self.assert_about(row(profile["kernels"], symbol="k")["gpu"]["mean_ns"], 100)

    def test_launches_that_had_no_time_yet_took_no_longer_than_the_wait_that_saw_them_end(self):
        for before in "", "stream launch j 1000 1 sync stream":
            profile = self.play(f"{before} launch k {30 * MS} 3 launch k 10000 100 sync rest 300")
            self.assert_about(self.gpu["busy_ns"], 91)
            self.assert_about(row(profile["kernels"], symbol="k")["gpu"]["total_ns"], 91)

    def test_busy_time_is_unknown_where_work_is_not_timed(self):
        self.play("launch k 2000 10 sync", GPUSHIM_TIMING="host")
        self.assertEqual(self.gpu["busy_ns"], 0)


if __name__ == "__main__":
    unittest.main()
