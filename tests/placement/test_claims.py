"""Jobs that run side by side: claims, and the queue. TRIALS=100 repeats the crowded cases."""

import fcntl
import json
import os
import random
import shutil
import signal
import struct
import sys
import time
import unittest
from collections import Counter
from itertools import pairwise
from pathlib import Path

from harness import CLI
from server import OCCUPANT, ServerTest

TRIALS = int(os.environ.get("TRIALS", "2"))
EAGER = OCCUPANT.with_name("libeager.so")
WAITING = {"GPUSHIM_EXCLUSIVE": 1, "GPUSHIM_WAIT": "forever"}


class Claims(ServerTest):
    def test_simultaneous_jobs_spread_evenly(self):
        for _ in range(TRIALS):
            jobs = [self.start("hold use=0 say hold", SIM_GPUS=8) for _ in range(64)]
            for job in jobs:
                job.go_on()
            self.assertEqual(Counter(job.said()["gpu"] for job in jobs), dict.fromkeys(range(8), 8))
            for job in jobs:
                job.end()

    def test_claims_steer_memory_and_compute_too(self):
        for policy in ("memory", "compute"):
            jobs = [self.start("say hold", GPUSHIM_POLICY=policy) for _ in range(4)]
            self.assertCountEqual([job.said()["order"][0] for job in jobs], range(4))

    def test_a_killed_jobs_claim_is_gone_at_once_though_its_fork_lives(self):
        job = self.occupy(0, "use=0 linger say hold")
        self.expect([3, 1, 2, 0])
        job.kill()
        job.wait()
        self.expect([0, 1, 2, 3])

    def test_a_claim_follows_the_uuid_when_gpus_are_renumbered(self):
        self.occupy(2, CUDA_VISIBLE_DEVICES="2")
        self.expect([3, 2], CUDA_VISIBLE_DEVICES="GPU-a2,GPU-a3")

    def test_a_job_claims_the_cards_that_its_user_names(self):
        self.occupy(-1, "say hold", "--gpu_ids", "0,1")
        self.expect([3, 1, 2, 0])

    def test_a_lone_process_trades_an_unused_claim_for_the_card_that_it_works_on(self):
        self.occupy(1, "init use=1 say hold")
        self.expect([0, 2], GPUSHIM_COUNT=2, GPUSHIM_EXCLUSIVE=1)

    def test_bare_contexts_on_every_card_claim_none_of_them(self):
        self.occupy(0, "context=1 context=2 context=3 use=0 say hold")
        self.expect([3, 1, 2], GPUSHIM_COUNT=3, GPUSHIM_EXCLUSIVE=1)

    def test_claims_never_stop_a_job_without_a_requirement(self):
        self.occupy(0, GPUSHIM_EXCLUSIVE=1, SIM_GPUS=1)
        self.expect([0], SIM_GPUS=1)
        self.expect([], SIM_GPUS=1, GPUSHIM_EXCLUSIVE=1, saying="claimed by")

    def test_required_memory_is_set_aside_until_it_is_taken_and_not_twice(self):
        job = self.start("use=0 say hold alloc=50 say hold", GPUSHIM_MIN_FREE="50G", SIM_GPUS=1)
        for _ in ("before", "after"):
            job.said()
            self.expect([], SIM_GPUS=1, GPUSHIM_MIN_FREE="40G")
            self.expect([0], SIM_GPUS=1, GPUSHIM_MIN_FREE="25G")
            job.go_on()

    def test_claims_come_back_after_the_program_closes_every_descriptor(self):
        self.occupy(0, "init close use=0 say hold")
        self.expect([3, 1, 2, 0])

    @unittest.skipIf(os.geteuid(), "only root can act as two users")
    def test_claims_cross_users_whatever_their_umask(self):
        # The build may lie where other users cannot read, so each job loads its libraries as root.
        script = """
import ctypes, os, sys
cuda, uuid = ctypes.CDLL("libcuda.so.1"), ctypes.create_string_buffer(16)
ctypes.CDLL("libnvidia-ml.so.1"), os.umask(0o77), os.setuid(int(os.environ["AS"]))
cuda.cuInit(0), cuda.cuDeviceGetUuid_v2(uuid, 0)
print('{"gpu": %d}' % (uuid.raw[0] - 0xA0), flush=True)
sys.stdin.read()
"""
        self.folder.chmod(0o777)
        for gpu in 0, 3, 2:
            self.occupy(
                gpu,
                launcher=(sys.executable, "-S", "-c", script),
                AS=60000 + gpu,
                SIM_STATE=None,
            )


CONTAINER = ("unshare", "--map-root-user", "--pid", "--fork", "--mount-proc")


class Containers(ServerTest):
    def setUp(self):
        super().setUp()
        if not shutil.which("unshare") or self.run_program(*CONTAINER, "true", status=None).returncode:
            self.skipTest("this user cannot make namespaces")

    def test_containers_that_share_the_folder_share_claims_though_their_pids_are_equal(self):
        jobs = [self.occupy(gpu, launcher=CONTAINER, SIM_STATE=None) for gpu in (0, 3, 2)]
        self.expect([1, 0, 2, 3])
        self.assertIn("pid", self.run_program(CLI, "devices", shim=False).stdout)
        jobs[1].end()
        self.expect([3], GPUSHIM_EXCLUSIVE=1, GPUSHIM_DEVICES=3, GPUSHIM_WAIT="1m")

    def test_by_default_jobs_meet_in_the_first_folder_that_all_users_can_read(self):
        if not os.path.isdir("/run/lock"):
            self.skipTest("there is no /run/lock to stand in for")
        defaults = {"GPUSHIM_DIR": None, "GPUSHIM_TIMING": "off", "SIM_STATE": None}
        for mounts, folder in (
            (["ro,mode=755 none /run/lock"], "/run/lock"),
            (["mode=700 none /run/lock", "ro,mode=755 none /var/tmp"], "/var/tmp"),
            (["ro none /run", "ro none /var"], "/"),
        ):
            script = "".join(f"mount -n -t tmpfs -o {each} && " for each in mounts) + 'exec "$0"'
            first = self.start("say hold", launcher=(*CONTAINER, "sh", "-c", script), **defaults)
            self.assertEqual(first.said()["order"][0], 0)
            pid = Path(f"/proc/{first.pid}/task/{first.pid}/children").read_text().strip()
            held = [each for each in Path(f"/proc/{pid}/fdinfo").iterdir() if "POSIX" in each.read_text()]
            self.assertEqual([os.readlink(f"/proc/{pid}/fd/{each.name}") for each in held], [folder])
            first.end()


class Obstacles(ServerTest):
    def test_nothing_left_in_the_folder_stops_claims_or_is_written_through(self):
        elsewhere, claims = self.folder / "elsewhere", self.folder / "run/claims"
        elsewhere.mkdir()
        for leave in (
            os.mkfifo,
            lambda path: path.symlink_to(elsewhere),
            lambda path: path.write_text("junk"),
        ):
            claims.parent.mkdir()
            leave(claims)
            job = self.occupy(0, "use=0 say hold")
            self.expect([3, 1, 2, 0])
            self.assertEqual(list(elsewhere.iterdir()), [])
            job.end()
            shutil.rmtree(claims.parent)

    def test_an_unusable_folder_costs_only_the_claims(self):
        (self.folder / "run").write_text("")
        self.expect([1, 0], SIM_GPUS="h100:util=90,h100", saying="claims are not shared")

    def lock(self, start, length):
        (self.folder / "run/claims").mkdir(parents=True)
        folder = os.open(self.folder / "run/claims", os.O_RDONLY)
        self.addCleanup(os.close, folder)
        fcntl.lockf(folder, fcntl.LOCK_SH, length, start)

    def test_a_lock_on_the_whole_folder_stops_nobody(self):
        self.lock(0, 0)
        self.expect([0, 1, 2, 3], saying=f"pid {os.getpid()} holds a foreign lock")

    def test_a_job_stopped_in_its_turn_holds_others_up_only_until_the_turn_lapses(self):
        began = time.monotonic()
        self.lock(2 * (int(began * 1e6) + 500_000), 1)  # the entry of a turn taken now
        self.assertGreater(self.start("say").said()["time"], began + 0.5)


class Queue(ServerTest):
    gpus = "1"

    def waiter(self, **variables):
        job = self.start(**WAITING | variables)
        self.assertIn("waiting for 1 unused GPU", job.complained())
        return job

    def test_waiting_jobs_show_what_they_wait_for_and_start_in_order(self):
        holder = self.occupy(0)
        waiters = [self.waiter() for _ in range(5)]
        self.assertRegex(waiters[0].complained(), f"GPU 0 .*claimed by .*occupant, pid {holder.pid}")
        for job in waiters:
            holder.end()
            self.assertEqual(job.said()["gpu"], 0)
            holder = job

    def test_run_keeps_its_locks_when_it_is_itself_under_the_preload(self):
        """The library's hooks see its calls of NVML, and to close the folder there would drop them."""

        def count(folder, first, end):
            if first == end:
                return 0
            asked = struct.pack("hhqqi4x", fcntl.F_WRLCK, os.SEEK_SET, first, end - first, 0)
            kind, _, start, length, _ = struct.unpack("hhqqi4x", fcntl.fcntl(folder, fcntl.F_GETLK, asked))
            if kind == fcntl.F_UNLCK:
                return 0
            return count(folder, first, start) + 1 + count(folder, start + length, end)

        counts = []
        for preloaded in False, True:
            job = self.start(
                "", launcher=(CLI, "run", "--exclusive", "sh", "-c", "echo 0; cat"), shim=preloaded
            )
            job.said()
            folder = os.open(self.folder / "run/claims", os.O_RDONLY)
            self.addCleanup(os.close, folder)
            counts.append(count(folder, 0, sys.maxsize))
            job.end()
        self.assertGreater(counts[0], 0)
        self.assertEqual(counts[1], counts[0])

    def test_a_stopped_waiter_loses_its_turn(self):
        holder, first, second = self.occupy(0), self.waiter(), self.waiter()
        first.send_signal(signal.SIGSTOP)
        holder.end()
        self.assertEqual(second.said()["gpu"], 0)

    def test_a_waiter_holds_up_nobody_who_wants_another_card(self):
        self.gpus = "2"
        self.occupy(0)
        self.waiter(GPUSHIM_DEVICES=0)
        self.occupy(1, **WAITING)

    def test_ctrl_c_ends_the_wait(self):
        self.occupy(0)
        job = self.waiter()
        job.send_signal(signal.SIGINT)
        self.assertEqual(job.wait(60), -signal.SIGINT)

    def test_ctrl_c_ends_the_wait_of_python_but_a_timer_does_not(self):
        script = """
import ctypes, signal
signal.signal(signal.SIGINT, signal.default_int_handler), signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.01, 0.01)
ctypes.CDLL("libcuda.so.1").cuInit(0)
"""
        self.occupy(0)
        job = self.waiter(launcher=(sys.executable, "-S", "-c", script))
        job.send_signal(signal.SIGINT)
        job.wait(60)
        self.assertRegex(job.stderr.read().decode(), "(?s)interrupted after.*KeyboardInterrupt")

    def test_ctrl_c_reaches_the_wait_of_a_threaded_program_while_it_looks_at_the_gpus(self):
        script = """
import ctypes, signal, threading, time
signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
ctypes.CDLL("libcuda.so.1").cuInit(0)
"""
        self.occupy(0)
        job = self.waiter(launcher=(sys.executable, "-S", "-c", script))
        folder = os.open(self.folder / "run/claims", os.O_RDONLY)
        self.addCleanup(os.close, folder)
        for _ in range(2):  # turns to choose, which keep the waiter inside one look for a second
            fcntl.lockf(folder, fcntl.LOCK_SH, 1, 2 * (int(time.monotonic() * 1e6) + 900_000))
            time.sleep(0.15)
        job.send_signal(signal.SIGINT)
        job.wait(60)
        self.assertRegex(job.stderr.read().decode(), "(?s)interrupted after.*KeyboardInterrupt")

    def test_a_library_that_calls_cuda_while_it_is_loaded_can_wait(self):
        holder = self.occupy(0)
        job = self.waiter(launcher=(sys.executable, "-S", "-c", f"import ctypes; ctypes.CDLL('{EAGER}')"))
        holder.end()
        self.assertEqual(job.wait(60), 0)
        self.assertIn("waited", job.stderr.read().decode())

    def test_the_ranks_of_a_waiting_job_start_together(self):
        holder = self.occupy(0)
        ranks = [self.waiter(GPUSHIM_JOB="one"), self.waiter(), self.waiter(GPUSHIM_JOB="one")]
        holder.end()
        self.assertEqual([ranks[0].said()["gpu"], ranks[2].said()["gpu"]], [0, 0])

    def test_exclusive_jobs_never_overlap_and_all_finish_while_some_are_killed(self):
        self.gpus = "4"
        for seed in range(max(TRIALS // 10, 1)):
            jobs = [self.start("use=0 say sleep=60 say", **WAITING) for _ in range(40)]
            killed = {}
            for job in random.Random(seed).sample(jobs, 10):
                time.sleep(0.04)
                killed[job] = time.monotonic()
                job.kill()
            spans = []
            for job in jobs:
                self.assertIn(job.wait(120), (0, -signal.SIGKILL) if job in killed else (0,))
                said = [json.loads(line) for line in job.stdout.read().splitlines()]
                if said:
                    self.assertEqual(said[0]["status"], 0)
                    spans.append(
                        (said[0]["gpu"], said[0]["time"], said[1]["time"] if said[1:] else killed[job])
                    )
                job.end()
            for before, after in pairwise(sorted(spans)):
                self.assertTrue(before[0] != after[0] or before[2] <= after[1], (before, after))


if __name__ == "__main__":
    unittest.main()
