"""Programs that were started apart, and share GPU memory, end up on one card."""

import json
import unittest

from scripts import PYTHON, PackageTest
from server import BUSY, OCCUPANT

OFFER = """
    gpu, handle = card.use(0), ctypes.create_string_buffer(64)
    card.cuda.cuIpcGetMemHandle(handle, card.take(1 << 30))
    with open("handle", "wb") as file:
        file.write(handle.raw)
    card.say(gpu=gpu)
    sys.stdin.readline()
"""
OPEN = """
    class Handle(ctypes.Structure):
        _fields_ = [("bytes", ctypes.c_uint8 * 64)]
    handle = Handle.from_buffer_copy(open("handle", "rb").read())
    gpu, memory = card.use(0), ctypes.c_uint64()
    card.say(gpu=gpu, status=card.cuda.cuIpcOpenMemHandle_v2(ctypes.byref(memory), handle, 1))
"""
AWAIT = "\n    card.work(0), sys.stdin.readline()"
APART = 217


class Partners(PackageTest):
    gpus = f"{BUSY},2"

    def begin(self, name, **variables):
        job = self.start(launcher=(*PYTHON.split(), f"{name}.py"), **variables)
        return job, job.said()["gpu"]

    def test_a_client_follows_its_server_from_its_second_run_and_others_still_spread(self):
        self.install(OFFER, "server")
        self.install(OPEN, "client")
        server, gpu = self.begin("server")
        self.assertEqual((gpu, self.answers("client.py")), (2, {"gpu": 1, "status": APART}))
        self.assertIn(f"pid {server.pid}, whose devices are other cards", self.said)
        self.assertEqual(self.answers("client.py"), {"gpu": 2, "status": 0})
        server.end()
        self.assertEqual(self.begin("server")[1], 2)
        self.assertEqual(self.answers("client.py"), {"gpu": 2, "status": 0})
        self.occupy(1)

    def test_a_client_that_shows_what_it_will_do_follows_on_its_first_run(self):
        self.install(OFFER, "server")
        self.install(OPEN, "client", text="cupy.cuda.runtime.ipcOpenMemHandle(handle)")
        self.assertEqual(self.begin("server")[1], 2)
        self.assertEqual(json.loads(self.run_program(OCCUPANT.with_name("sharer")).stdout), {"status": 0})
        self.assertEqual(self.runs(2, "client.py"), [{"gpu": 2, "status": 0}] * 2)

    def test_a_server_that_opens_what_its_client_offers(self):
        self.install(AWAIT + OPEN + "    sys.stdin.readline()", "server")
        for name, text, statuses in (
            ("plain", "", [APART, 0]),
            ("triton", "import cuda_shared_memory", [0, 0]),
        ):
            self.install(OFFER, name, text)
            for status in statuses:
                server, client = self.begin("server")[0], self.begin(name)[0]
                server.go_on()
                self.assertEqual(server.said()["status"], status, name)
                server.end(), client.end()

    def test_one_whose_partner_cannot_follow_it_keeps_the_drivers_order(self):
        for turn, (server, client) in enumerate(
            (one, other)
            for fixed in ({"LD_PRELOAD": None}, {"CUDA_VISIBLE_DEVICES": 0})
            for one, other in ((fixed, {}), ({}, fixed))
        ):
            self.install(OFFER, f"server{turn}")
            self.install(OPEN, f"client{turn}")
            for status in APART, 0, 0:
                job, _ = self.begin(f"server{turn}", **server)
                self.assertEqual(
                    self.answers(f"client{turn}.py", **client)["status"], status, (server, client)
                )
                job.end()

    def test_a_server_stays_for_a_client_that_cannot_follow_though_another_can(self):
        self.install(OFFER, "server")
        self.install(OPEN, "client")
        for statuses in [APART, APART], [0, 0], [0, 0]:
            job, _ = self.begin("server")
            runs = [self.answers("client.py", CUDA_VISIBLE_DEVICES=only) for only in (0, None)]
            self.assertEqual([run["status"] for run in runs], statuses)
            job.end()

    def test_another_programs_offer_does_not_part_a_client_from_its_server(self):
        for turn, variables in enumerate(({}, {"CUDA_VISIBLE_DEVICES": "0,2"})):
            for name, code in ("other", OFFER), ("server", OFFER), ("client", OPEN):
                self.install(code, f"{name}{turn}")
            statuses = []
            for _ in range(4):
                jobs = self.begin(f"other{turn}", **variables), self.begin(f"server{turn}")
                statuses.append(self.answers(f"client{turn}.py")["status"])
                for job, _ in jobs:
                    job.end()
            self.assertEqual(statuses[1:], [0, 0, 0], variables)

    def test_a_client_of_one_of_two_like_servers_does_not_follow_the_other_for_ever(self):
        self.install(OPEN, "client")
        self.install(OFFER, "server")
        job, _ = self.begin("server")
        self.answers("client.py")
        job.end()
        statuses = []
        for _ in range(2):
            jobs, handles = [], []
            for _ in range(2):
                jobs.append(self.begin("server")[0])
                handles.append((self.folder / "handle").read_bytes())
            for handle in handles:
                (self.folder / "handle").write_bytes(handle)
                statuses.append(self.answers("client.py")["status"])
            for job in jobs:
                job.end()
        self.assertEqual(statuses[2:], [0, 0])

    def test_two_pairs_that_know_each_other_keep_a_card_each(self):
        for pair in "ab":
            self.install(OFFER, f"server_{pair}")
            self.install(OPEN, f"client_{pair}")
            job, _ = self.begin(f"server_{pair}")
            self.answers(f"client_{pair}.py")
            job.end()
        for _ in range(3):
            jobs = []
            for pair, gpu in ("a", 2), ("b", 1):
                jobs.append(self.begin(f"server_{pair}")[0])
                self.assertEqual(self.answers(f"client_{pair}.py"), {"gpu": gpu, "status": 0})
            for job in jobs:
                job.end()

    def test_an_offer_that_nobody_was_seen_to_open_says_so_and_yields_to_a_policy(self):
        self.install(OFFER)
        self.assertEqual(self.runs(2), [{"gpu": 2}, {"gpu": 0}])
        self.assertIn("offered GPU memory in an earlier run, perhaps to", self.said)
        self.assertEqual(self.answers(GPUSHIM_POLICY="auto"), {"gpu": 2})

    def test_sharing_within_a_job_ties_it_to_nothing(self):
        self.install(OPEN, "child")
        self.install(
            OFFER.replace("sys.stdin.readline()", f"os.system('{PYTHON} child.py'), input()"), "parent"
        )
        for card in 2, 1:
            job, gpu = self.begin("parent")
            self.assertEqual((gpu, job.said()), (card, {"gpu": card, "status": 0}))


if __name__ == "__main__":
    unittest.main()
