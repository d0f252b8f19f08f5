"""Forks, threads, exit handlers and descriptors work as they do without the shim."""

import json
import subprocess
import sys
import unittest

from harness import SHIM, dawdling, record_bytes, row
from safety import EVERY_OPTION, HERE, PLUGINS, SafetyTest, calls, kernels

LIFETIME = HERE / "lifetime"


class Lifetime(SafetyTest):
    def test_workers_that_skip_exit_handlers_are_in_their_parents_report(self):
        profile = self.unnoticed(LIFETIME, "workers")
        self.assertEqual(kernels(profile), {"worker": 30, "parent": 5})
        self.assertEqual(calls(profile)["cuDriverGetVersion"], 1)
        self.assertEqual(sorted(each["complete"] for each in profile["processes"]), [False] * 3 + [True])

    def test_a_child_may_read_its_variables_while_the_loaders_lock_is_held(self):
        self.unnoticed(LIFETIME, "fork_in_loader")

    def test_a_handler_may_destroy_a_stream_or_a_context_in_the_midst_of_a_wait(self):
        for what in "stream", "context":
            self.run_program(LIFETIME, "interrupted", what, SIM_REALTIME=1)

    def test_a_handler_may_destroy_a_stream_that_the_watcher_is_about_to_ask(self):
        for _ in range(5):
            self.run_program(LIFETIME, "interrupted", "stream", SIM_REALTIME=1, **dawdling("gpushim"))

    def test_python_workers_are_reported_by_a_parent_that_never_used_cuda(self):
        code = f"""if 1:
            import ctypes, multiprocessing
            def work(count):
                ctypes.CDLL("{PLUGINS[-1]}").plugin_launch(b"pooled", count)
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(work, range(10))
        """
        for run in None, "abc":  # the second is a `gpushim run` on another host
            profile = self.unnoticed(sys.executable, "-c", code, GPUSHIM_INTERNAL_RUN=run)
            self.assertEqual(kernels(profile), {"pooled": 45})

    def test_a_fork_servers_workers_are_reported_once_by_the_program_or_else_by_the_server(self):
        (self.folder / "pool.py").write_text(f"""if 1:
            import ctypes, multiprocessing, os, sys
            def work(count):
                ctypes.CDLL("{PLUGINS[-1]}").plugin_launch(b"pooled", count)
            if __name__ == "__main__":
                with multiprocessing.get_context("forkserver").Pool(3) as pool:
                    pool.map(work, range(10))
                exec(sys.argv[1])
        """)
        for ending, count, plain in ("pass", 45, True), ("work(5)", 50, True), ("os._exit(0)", 45, False):
            self.run_program(sys.executable, "pool.py", ending, GPUSHIM_OUTPUT="out.json")
            (path,) = self.folder.glob("out*.json")
            self.assertEqual(
                (kernels(json.loads(path.read_text())), path.name == "out.json"), ({"pooled": count}, plain)
            )
            path.unlink()

    def test_a_fork_after_cuinit_gets_cudas_own_error_and_leaves_the_parent_alone(self):
        profile = self.unnoticed(LIFETIME, "fork_after_init")
        self.assertEqual((kernels(profile), calls(profile)), ({"parent": 10}, {"cudaLaunchKernel": 11}))

    def test_a_fork_while_other_threads_are_in_hooks_does_not_hang(self):
        self.assertEqual(calls(self.unnoticed(LIFETIME, "fork_in_hooks"))["cuDriverGetVersion"], 100)

    def test_thousands_of_threads_are_counted_in_the_room_of_a_few(self):
        profile = self.unnoticed(LIFETIME, "threads", 4000)
        self.assertEqual(kernels(profile), {"first": 1, "brief": 8000, "ending": 4000})
        self.assertLessEqual(record_bytes(self.records()[0]), 128 << 10)

    def test_calls_from_constructors_destructors_and_exit_handlers_are_counted(self):
        profile = self.unnoticed(LIFETIME, "handlers", PLUGINS[-1], PLUGIN="call")
        self.assertEqual(kernels(profile), {"constructor": 1, "destructor": 1, "at_exit": 3})

    def test_a_constructor_that_runs_before_ours_may_call_cuda_and_fork(self):
        plugin = PLUGINS[-1]
        profile = self.unnoticed("true", others=plugin, LD_PRELOAD=f"{SHIM}:{plugin}", PLUGIN="fork")
        self.assertEqual(kernels(profile), {"constructor": 1, "destructor": 1, "at_exit": 1})
        self.assertEqual(len(profile["processes"]), 2)

    def test_reused_descriptors_are_never_written_to(self):
        self.run_program(LIFETIME, "descriptors", SIM_STATE=None)
        self.assertEqual((self.folder / "data").read_bytes(), b"")
        self.assertEqual(len(kernels(self.report())), 401)

    def test_the_report_reaches_a_stderr_that_the_program_closes_at_exit(self):
        self.assertIn("cudaLaunchKernel", self.run_program(LIFETIME, "closing_stderr").stderr)

    def test_the_report_does_not_split_the_programs_output(self):
        output = subprocess.check_output(
            [LIFETIME, "long_output"], env=self.environment(), stderr=subprocess.STDOUT, text=True
        )
        self.assertRegex(output, r"(?s) {5997}end\n.*cudaLaunchKernel")

    def test_relative_paths_hold_after_a_change_of_directory(self):
        (self.folder / "elsewhere").mkdir()
        self.run_program(LIFETIME, "directory", GPUSHIM_DIR="run", GPUSHIM_OUTPUT="here.json")
        self.assertEqual(list((self.folder / "elsewhere").iterdir()), [])
        for profile in self.report("here.json"), self.report():
            self.assertEqual(len(kernels(profile)), 401)

    def test_exit_from_a_signal_handler_inside_a_call_reports_without_entering_the_driver(self):
        kernel = row(self.unnoticed(LIFETIME, "exit_in_call")["kernels"], symbol="before")
        self.assertEqual(kernel["count"], 3)
        self.assertLess(kernel["gpu"]["samples"], 3)

    def test_exit_while_other_threads_launch_gives_a_report(self):
        for _ in range(5):
            self.assertGreater(kernels(self.unnoticed(LIFETIME, "exit_while_busy"))["busy"], 0)

    def test_a_process_ends_with_the_last_of_its_own_threads(self):
        self.assertEqual(kernels(self.unnoticed(LIFETIME, "main_ends_first")), {"first": 1, "last": 1})

    def test_each_new_context_has_its_kernels_counted_however_many_streams_are_busy(self):
        profile = self.unnoticed(LIFETIME, "resets_in_a_crowd", SIM_GPUS=2)
        self.assertEqual(kernels(profile), {"long": 1200, "brief": 100})

    def test_a_call_does_not_become_a_cancellation_point(self):
        self.assertEqual(kernels(self.unnoticed(LIFETIME, "cancelled")), {"after": 1})

    def test_a_thread_with_a_small_stack_may_start_cuda_and_exit(self):
        self.assertEqual(len(kernels(self.unnoticed(LIFETIME, "small_stack", SIM_GPUS=8))), 400)


class LifetimeWithEveryOption(Lifetime):
    def environment(self, shim=True, **variables):
        return super().environment(shim, **EVERY_OPTION | variables)


class Locks(SafetyTest):
    steady = True

    def interrupt_each_lock(self, way):
        result = self.run_program(
            HERE / "locks", way, status=None, timeout=300, SIM_TICK_NS=2000, **EVERY_OPTION
        )
        self.assertEqual(result.returncode, 0, f"at lock {result.stdout}")
        self.assertGreater(int(result.stdout), 50)

    def test_a_signal_handler_may_exit_under_any_lock_though_exit_handlers_use_cuda(self):
        self.interrupt_each_lock("exit")

    def test_a_child_can_use_any_lock_that_another_thread_held_at_the_fork(self):
        self.interrupt_each_lock("fork")


if __name__ == "__main__":
    unittest.main()
