"""GPU times match the simulated machine's own, or are marked, or are left out."""

import unittest

from harness import BUILD, ShimTest, row


class Timing(ShimTest):
    steady = True

    def play(self, steps, **variables):
        return self.profile(BUILD / "tests/preload/play", *steps.split(), **variables)

    def kernel(self, steps, **variables):
        return row(self.play(steps, **variables)["kernels"], symbol="k")["gpu"]

    def test_all_times_every_launch_without_the_events_own_time(self):
        gpu = self.kernel("launch k 2000 15000 launch k 6000 5000 sync", GPUSHIM_TIMING="all")
        self.assertEqual(gpu["samples"], 20000)
        for name, expected in {"total": 60e6, "mean": 3000, "stddev": 1732}.items():
            self.assertAlmostEqual(gpu[name + "_ns"], expected, delta=expected * 0.002)
        self.assertAlmostEqual(gpu["p50_ns"], 2000, delta=2000 / 32)
        self.assertAlmostEqual(gpu["p99_ns"], 6000, delta=6000 / 32)
        awaited = self.kernel("launch k 2000 1 sync launch k 6000 1 sync " * 50, GPUSHIM_TIMING="all")
        self.assertAlmostEqual(awaited["min_ns"], 2000, delta=4)
        self.assertAlmostEqual(awaited["max_ns"], 6000, delta=12)

    def test_a_backlog_behind_a_sample_does_not_lengthen_it(self):
        for steps in (
            "launch k 2000 1 sync " * 50,
            "launch first 100000000 1 launch k 2000 25 launch last 1000 20 sync",
        ):
            self.assertAlmostEqual(self.kernel(steps, SIM_BACKLOG_NS=450)["mean_ns"], 2000, delta=30)

    def test_auto_samples_short_frequent_work(self):
        gpu = self.kernel("launch k 2000 300000 sync")
        self.assertLess(gpu["samples"], 3000)
        self.assertAlmostEqual(gpu["total_ns"], 600e6, delta=1e6)

    def test_auto_times_long_work_every_time_unless_the_queue_is_deep(self):
        self.assertEqual(self.kernel("launch k 24000000 1 sync " * 500)["samples"], 500)
        gpu = self.kernel("launch k 6000000 5000 sync")
        self.assertLess(gpu["samples"], 500)
        self.assertAlmostEqual(gpu["total_ns"], 30e9, delta=1e6)

    def test_a_short_program_has_true_times_for_each_of_its_first_shapes(self):
        steps = "".join(f"shape {size} 32 0 launch k {size}000 1 sync " for size in range(2, 14))
        self.assertAlmostEqual(self.kernel(steps)["total_ns"], sum(range(2, 14)) * 1000, delta=50)

    def test_shapes_without_a_sample_take_their_times_from_their_sizes(self):
        steps = "".join(f"shape {size} 32 0 launch k {size}000 1 sync " for size in range(2, 60))
        self.assertAlmostEqual(self.kernel(steps)["total_ns"] / sum(range(2, 60)), 1000, delta=10)

    def test_endless_shapes_leave_samples_for_a_new_kernel(self):
        shapes = [f"shape {i // 16 + 1} 32 0 launch old{i % 16} 3000 4 sync " for i in range(6400)]
        late = "".join(f"launch new{i} 3000 1 sync " for i in range(100))
        kernels = self.play("".join(shapes) + late)["kernels"]
        self.assertEqual([each["symbol"] for each in kernels if not each["gpu"]["total_ns"]], [])

    def test_a_kernel_launched_once_has_a_time_without_its_load(self):
        gpu = self.kernel("kernels 3000 3 launch k 4000 1 sync")
        self.assertEqual(gpu["samples"], 1)
        self.assertAlmostEqual(gpu["total_ns"], 4000, delta=10)

    def test_host_mode_gives_no_gpu_time(self):
        self.assertEqual(self.kernel("launch k 2000 10 sync", GPUSHIM_TIMING="host")["samples"], 0)

    def test_the_gpu_runs_only_the_programs_kernels(self):
        truth = self.folder / "truth"
        self.play("transfer 1000 3 launch k 2000 40 sync", GPUSHIM_TIMING="all", SIM_TRUTH=truth)
        self.assertEqual(truth.read_text().split(), ["40", "0", "80000", "k"])

    def test_no_work_is_added_beside_another_tool(self):
        profile = self.play("launch k 2000 10 sync", CUDA_INJECTION64_PATH="tool.so")
        self.assertEqual(profile["processes"][0]["timing"], "host")
        self.assertIn("not timed", profile["notes"][0]["text"])

    def test_where_streams_share_connections_a_kernel_is_timed_at_the_next_launch_or_wait(self):
        for connections in 1, 2:
            variables = {"CUDA_DEVICE_MAX_CONNECTIONS": connections}
            queued = self.kernel("launch first 100000000 1 launch k 2000 10 sync", **variables)
            self.assertAlmostEqual(queued["mean_ns"], 2000, delta=10)
            alone = self.kernel("launch k 20000000 1 sync", **variables)
            self.assertGreater(alone["mean_ns"], 19990000)
            self.assertTrue(alone["mean_ns"] < 20200000 or alone["upper_bound"])

    def test_a_wait_that_the_program_asked_to_sleep_is_not_polled(self):
        self.steady = False  # or polling would cost too little to show

        def used_ms(before, wait):
            steps = f"{before} processor_time repeat 3 run k 100000000 {wait} done processor_time".split()
            variables = {"SIM_REALTIME": 1, "CUDA_DEVICE_MAX_CONNECTIONS": 1}
            began, ended = self.run_program(BUILD / "tests/graphs/build", *steps, **variables).stdout.split()
            return int(ended) - int(began)

        self.assertLess(used_ms("sleep_in_waits", "wait"), 30)
        self.assertLess(used_ms("", "wait_for_event 3"), 30)

    def test_a_wait_that_would_spin_anyway_gives_a_long_kernel_its_time(self):
        gpu = self.kernel("stream launch k 20000000 1 finish", SIM_REALTIME=1)
        self.assertEqual(gpu["samples"], 1)

    def test_times_are_real_where_managed_memory_is_exclusive(self):
        gpu = self.kernel("transfer 1000 3 launch k 2000 10 sync", SIM_EXCLUSIVE_MANAGED=1)
        self.assertNotIn("upper_bound", gpu)
        self.assertAlmostEqual(gpu["mean_ns"], 2000, delta=10)

    def test_a_calibration_that_others_spoiled_is_mended(self):
        gpu = self.kernel("launch k 2000 1 sync " * 20, SIM_CROWDED_READINGS=8)
        self.assertAlmostEqual(gpu["min_ns"], 2000, delta=10)
        self.assertAlmostEqual(gpu["max_ns"], 2000, delta=10)

    def test_the_interval_of_a_kernel_behind_a_copy_holds_the_hand_over(self):
        profile = self.play(
            "download launch first 9000 1 launch next 9000 1 sync " * 50, SIM_HAND_OVER_NS=4000
        )
        first, later = (row(profile["kernels"], symbol=name)["gpu"] for name in ("first", "next"))
        self.assertGreater(first["mean_ns"], 12000)
        self.assertAlmostEqual(first["total_ns"], 50 * 9000, delta=first["margin_ns"])
        self.assertLess(later["margin_ns"], first["margin_ns"] / 3)

    def test_the_interval_holds_a_kernel_whose_later_readings_are_cold(self):
        cold = self.kernel("launch k 2000 1 sync " * 3 + "launch k 2700 100000 sync")
        self.assertAlmostEqual(cold["total_ns"], 100003 * 2000, delta=cold["margin_ns"])
        self.assertLess(self.kernel("launch k 2000 100000 sync")["margin_ns"], 100000 * 500)

    def test_a_driver_without_waits_for_values_gives_upper_bounds(self):
        gpu = self.kernel("launch k 2000 1 sync " * 10, SIM_NO_WAITS=1)
        self.assertTrue(gpu["upper_bound"])
        self.assertGreaterEqual(gpu["min_ns"], 2000)

    def test_events_that_give_false_times_are_not_believed(self):
        for variables in {"SIM_CONFIDENTIAL": 1}, {"SIM_FALSE_TIMES": 1}:
            profile = self.play("launch k 2000 1 sync " * 5, **variables)
            self.assertEqual(profile["kernels"][0]["gpu"]["samples"], 0)
            self.assertIn("false times", profile["notes"][0]["text"])

    def test_a_negative_reading_ends_the_timing(self):
        steps = "launch k 2000 3 sync launch k 2000000000 1 sync launch k 2000 3 sync"
        profile = self.play(steps, GPUSHIM_TIMING="all", SIM_FALSE_TIMES=10**9)
        self.assertIn("false times", profile["notes"][0]["text"])
        self.assertEqual(profile["kernels"][0]["gpu"]["samples"], 3)

    def test_a_sample_whose_delay_ran_out_is_not_trusted(self):
        gpu = self.kernel("launch k 2000 1 sync " * 60, GPUSHIM_TIMING="all", SIM_GATE_TIMEOUT=3)
        self.assertEqual(gpu["samples"], 40)
        self.assertAlmostEqual(gpu["max_ns"], 2000, delta=10)

    def test_times_of_blocking_launches_are_marked_as_upper_bounds(self):
        gpu = self.kernel("launch k 2000 20 sync", CUDA_LAUNCH_BLOCKING=1)
        self.assertTrue(gpu["upper_bound"])
        self.assertGreaterEqual(gpu["min_ns"], 2000)

    def test_an_upper_bound_holds_when_every_delay_runs_out(self):
        gpu = self.kernel("launch k 5000 1 sync " * 200, SIM_GATE_TIMEOUT=1)
        self.assertTrue(gpu["upper_bound"])
        self.assertGreaterEqual(gpu["min_ns"], 5000)

    def test_work_is_not_timed_if_the_events_cannot_be_calibrated(self):
        program = BUILD / "tests/preload/play_per_thread"
        profile = self.profile(program, "launch", "k", 2000, 5, "sync", SIM_NO_STREAMS=1)
        self.assertEqual([(each["count"], each["gpu"]["samples"]) for each in profile["kernels"]], [(5, 0)])
        self.assertIn("not timed", profile["notes"][0]["text"])

    def test_work_still_running_at_exit_is_counted_and_not_timed(self):
        profile = self.play("launch k 50000000000 1", SIM_REALTIME=1)
        self.assertEqual([(each["count"], each["gpu"]["samples"]) for each in profile["kernels"]], [(1, 0)])

    def test_timing_goes_on_after_a_reset(self):
        gpu = self.kernel("launch k 2000 5 sync reset launch k 4000 5 sync", GPUSHIM_TIMING="all")
        self.assertEqual(gpu["samples"], 10)
        self.assertAlmostEqual(gpu["total_ns"], 30000, delta=50)

    def test_copies_and_graphs_are_timed(self):
        profile = self.play("stream transfer 1000000 5 graph 5 3 sync")
        work = profile["work"]
        for name, ns in {"DtoH pinned": 21000, "DtoD": 1500, "memset": 1500}.items():
            self.assertAlmostEqual(row(work, name=name)["time"]["mean_ns"], ns, delta=10)
        self.assertAlmostEqual(row(profile["graphs"])["time"]["mean_ns"], 50000, delta=300)
        self.assertTrue(row(work, name="HtoD pageable")["time"]["upper_bound"])

    def test_a_kernel_that_serves_several_layers_is_estimated_closely(self):
        layers = row(
            self.play("pattern layers 30 0 sync pattern layers 60000 0 sync")["kernels"], symbol="layers"
        )
        self.assertLess(layers["gpu"]["samples"], 6000)
        self.assertAlmostEqual(layers["gpu"]["total_ns"], 60030 * 70000, delta=60030 * 70000 * 0.005)

    def test_sampled_totals_are_near_the_truth_and_inside_their_interval(self):
        """Each run draws its own samples, so this allows the misses that a 95% interval implies.
        Rare long runs take the looks or the card as well, and are in test_busy.py."""
        truth = self.folder / "truth"
        for pattern in "drift", "alternate":
            held = tight = 0
            for seed in range(10):
                # One stream's total would be held against the host's clock, which the simulator outruns.
                steps = f"pattern {pattern} 100000 {seed} sync stream launch other 1000 1 sync"
                kernels = self.play(steps, SIM_TRUTH=truth, GPUSHIM_INTERNAL_SEED=seed)["kernels"]
                (line,) = [line for line in truth.read_text().splitlines() if line.endswith(pattern)]
                gpu, true_ns = kernels[0]["gpu"], int(line.split()[2])
                self.assertLess(gpu["samples"], 10000)
                tight += gpu["margin_ns"] < true_ns / 2
                held += abs(gpu["total_ns"] - true_ns) <= gpu["margin_ns"]
            self.assertGreaterEqual(min(held, tight), 7, pattern)

    def test_a_shared_card_is_recorded(self):
        self.assertFalse(self.play("launch k 2000 1 sync")["gpus"][0]["shared"])
        self.assertTrue(
            self.play("launch k 2000 1 sync", SIM_GPUS="h100:process=1/10G:util=50")["gpus"][0]["shared"]
        )


if __name__ == "__main__":
    unittest.main()
