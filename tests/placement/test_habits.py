"""What a run did outranks what its text suggested, and the line on stderr is true."""

import re
import unittest

from scripts import PYTHON, PackageTest
from server import BUSY, FULL, OCCUPANT

WORKERS = """
    context = multiprocessing.get_context("spawn")
    import ranks
    workers = [context.Process(target=ranks.run, args=(each,)) for each in map(int, os.environ["ORDER"])]
    for count, worker in enumerate(workers, 1):
        worker.start()
        while not os.path.exists("meeting") or os.path.getsize("meeting") < count:
            card.time.sleep(0.01)
    for worker in workers:
        worker.join()
"""
RANKS = "import card\ndef run(n):\n card.say(**{str(n): card.use(n)}), card.meet(2, 'meeting')"


class Guesses(PackageTest):
    def gpus_of(self, count, words="a.py", **variables):
        return [run["gpu"] for run in self.runs(count, words, **variables)]

    def test_a_rank_that_is_loras_moves(self):
        for words, variables, gpus in (
            ("--rank 16", {}, [1]),
            ("rank=8", {}, [1]),
            ("", {"RANK": 16}, [1]),
            ("--rank 1", {"GPUSHIM_POLICY": "auto"}, [1]),
            ("--rank 0 --world-size 1", {}, [1]),
            ("--local_rank=0", {}, [0, 1]),
            ("--process-id 1", {}, [0, 1]),
            ("--rank 0 --world-size 2", {"GPUSHIM_POLICY": "auto"}, [0, 0]),
        ):
            self.install("card.work(0)", name := "lora" + re.sub(r"\W", "_", words))
            self.assertEqual(self.gpus_of(len(gpus), f"{name}.py {words}", **variables), gpus, words)

    def test_a_large_rank_that_the_script_turns_into_a_device_stays(self):
        self.install("card.work(1)", text="set_device(args.rank % count)")
        self.assertEqual(self.gpus_of(1, "a.py --rank 17"), [1])

    def test_ranks_that_are_started_by_hand_never_meet_on_one_card(self):
        self.install("card.work(int(sys.argv[2]))")
        for _ in range(3):
            self.assertEqual([self.answers(f"a.py --rank {rank}")["gpu"] for rank in (0, 1)], [0, 1])

    def test_a_sweep_over_it_spreads(self):
        self.install("card.work(0, 4)")
        sweep = f"for r in 4 8 16 32; do {PYTHON} a.py --rank $r & done; wait"
        said = self.launch("sh", "-c", sweep, SIM_GPUS=4, MASTER_ADDR="a", MASTER_PORT=1)
        self.assertCountEqual([each["gpu"] for each in said], range(4))

    def test_a_zero_holds_a_program_once_unless_it_has_been_a_device(self):
        self.install("card.work(0)")
        self.assertEqual(self.gpus_of(2, "a.py 0"), [0, 1])
        self.install("card.work(int(sys.argv[1]))", "b")
        self.assertEqual([self.answers(f"b.py {number}")["gpu"] for number in "010"], [0, 1, 0])

    def test_a_draw_that_never_falls_on_another_device_stops_counting(self):
        self.install("card.work(0)", text="gpu = random.choice(free)")
        self.assertEqual(self.gpus_of(6), [0, 0, 0, 0, 0, 1])

    def test_a_choice_that_an_earlier_version_stored_still_holds(self):
        self.install("card.work(0)")
        key, mask = 0, (1 << 64) - 1

        def mix(word):
            for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
                word = (word ^ word >> shift) * factor & mask
            return word ^ word >> 31

        for letter in bytes((self.folder / "a.py").resolve()) + b"\0":
            key = mix((key ^ mix(letter)) + 0x9E3779B97F4A7C15 & mask)
        (self.folder / "run").mkdir()
        path = self.folder / f"run/history-{(self.folder / 'run').stat().st_uid}"
        path.write_bytes(bytes(mix(key | 1) % 512 * 64) + (key | 1).to_bytes(8, "little"))
        self.assertEqual(self.gpus_of(1), [0])
        self.assertIn("an earlier run", self.said)


class Counts(PackageTest):
    gpus = f"2x{BUSY},2"

    def cards(self, words="a.py", **variables):
        return sorted(self.answers(words, **variables).values())

    def test_a_command_that_says_how_many_gets_the_best_on_every_run(self):
        self.write({"installed/ranks.py": RANKS})
        self.install(WORKERS)
        for words, order in ("--tp 2", "01"), ("--tp 2", "10"), ("--tensor-parallel-size=2", "10"):
            self.assertEqual(self.cards(f"a.py {words}", ORDER=order), [2, 3])
            self.assertNotIn("spread", self.said)

    def test_workers_that_used_two_cards_get_the_best_two_next_time(self):
        self.write({"installed/ranks.py": RANKS})
        for order in "01", "10":
            self.install(WORKERS, name := f"server{order}")
            runs = [self.cards(f"{name}.py {words}", ORDER=order) for words in ("", "", "--port 81")]
            self.assertEqual(runs, [[1, 3], [2, 3], [2, 3]], order)

    def test_a_number_that_was_their_count_holds_them_once(self):
        """YOLOX has -d for it."""
        self.write({"installed/ranks.py": RANKS})
        for name, code, words, second in (
            ("a", WORKERS, "-d 2", [2, 3]),
            ("b", "card.say(zero=card.use(0), one=card.use(1))", "--gpus 2", [2, 3]),
            ("c", "card.say(zero=card.use(0), one=card.use(1))", "--gpus 0,1", [0, 1]),
        ):
            self.install(code, name)
            runs = [self.cards(f"{name}.py {words}", ORDER="01") for _ in range(3)]
            self.assertEqual(runs, [[0, 1], second, second], words)

    def test_a_launch_that_only_speaks_of_nvidia_smi_is_held_once(self):
        self.install("card.work(int(os.environ['LOCAL_RANK']), 2)", text="'nvidia-smi'")
        launch = {"MASTER_ADDR": "a", "MASTER_PORT": 1, "LOCAL_WORLD_SIZE": 2}
        ranks = f"rm -f meeting; for r in 1 0; do LOCAL_RANK=$r {PYTHON} a.py & done; wait"
        runs = [sorted(each["gpu"] for each in self.launch("sh", "-c", ranks, **launch)) for _ in range(2)]
        self.assertEqual(runs, [[0, 1], [2, 3]])

    def test_one_process_that_used_two_gets_the_best_even_if_its_script_names_them(self):
        for name, text, first in ("a", "", [1, 3]), ("b", "x.to('cuda:1')", [0, 1]):
            self.install("card.say(one=card.use(1), zero=card.use(0))", name, text)
            self.assertEqual([self.cards(f"{name}.py") for _ in range(3)], [first, [2, 3], [2, 3]])

    def test_a_count_that_the_run_belied_is_dropped(self):
        self.install("card.work(0)")
        self.assertEqual(
            [self.cards("a.py --num_gpus 2", SIM_GPUS=f"{FULL},h100") for _ in range(3)], [[0], [1], [1]]
        )

    def test_a_number_that_held_a_launch_stops_counting_unless_it_shifted_the_ranks(self):
        launch = {"MASTER_ADDR": "a", "MASTER_PORT": 1, "LOCAL_WORLD_SIZE": 2}
        for name, shift, cards in ("a", 0, [[0, 1], [2, 3]]), ("b", 1, [[1, 2], [1, 2]]):
            self.install(f"card.work(int(os.environ['LOCAL_RANK']) + {shift}, 2)", name)
            ranks = f"rm -f meeting; for r in 1 0; do LOCAL_RANK=$r {PYTHON} {name}.py 1 & done; wait"
            runs = [sorted(each["gpu"] for each in self.launch("sh", "-c", ranks, **launch)) for _ in cards]
            self.assertEqual(runs, cards)

    def test_a_parent_that_starts_cuda_before_its_launch_gets_the_best_next_time(self):
        self.install("""
            rank = int(os.environ.get("LOCAL_RANK", 0))
            card.cuda.cuInit(0)
            if not rank:
                os.environ.update(MASTER_ADDR="a", MASTER_PORT="1", WORLD_SIZE="2", LOCAL_RANK="0")
                child = subprocess.Popen(sys.orig_argv, env=os.environ | {"LOCAL_RANK": "1"})
            card.say(**{str(rank): card.use(rank)}), card.meet(2, "meeting")
            rank or child.wait()
        """)
        self.assertEqual([self.cards() for _ in range(3)], [[1, 3], [2, 3], [2, 3]])

    def test_a_parent_that_works_before_or_after_its_ranks_keeps_their_count(self):
        for name, before, after in ("a", "card.use(0)", ""), ("b", "card.cuda.cuInit(0)", "card.use(0)"):
            code = f"""
                if rank := os.environ.get("LOCAL_RANK"):
                    return card.say(**{{rank: card.use(int(rank))}}), card.meet(2, "meeting")
                {before}
                launch = os.environ | dict(MASTER_ADDR="a", MASTER_PORT="1", WORLD_SIZE="2")
                ranks = [subprocess.Popen(sys.orig_argv, env=launch | dict(LOCAL_RANK=n)) for n in "01"]
                [each.wait() for each in ranks]
                {after}
            """
            self.install(code, name)
            self.assertEqual([self.cards(f"{name}.py") for _ in range(5)], [[1, 3]] + [[2, 3]] * 4, name)

    def test_a_command_that_took_one_card_is_not_given_the_count_of_another(self):
        self.install("card.say(**{str(n): card.use(n) for n in range(1 + ('--both' in sys.argv))})")
        runs = [self.cards(f"a.py {words}", SIM_GPUS=f"{FULL},h100") for words in ("", "--both", "")]
        self.assertEqual(runs, [[1], [0, 1], [1]])

    def test_a_run_on_one_card_pushes_nothing_out_of_a_full_history(self):
        self.install("card.work(0)")
        (self.folder / "run").mkdir()
        path, full = self.folder / f"run/history-{(self.folder / 'run').stat().st_uid}", b"x" * (32 << 10)
        path.write_bytes(full)
        self.assertEqual(self.cards(), [3])
        self.assertTrue(path.read_bytes() == full)

    def test_a_count_gives_way_to_a_later_choice(self):
        self.install("card.say(**{each: card.use(int(each)) for each in os.environ['WHICH']})")
        self.assertEqual([self.cards(WHICH=which) for which in ("01", "3", "3")], [[1, 3], [1], [3]])

    def test_the_large_share_stays_on_the_card_that_it_was_meant_for(self):
        for _ in range(3):
            said = self.launch(
                OCCUPANT, STEPS="use=0 use=1 say", LLAMA_ARG_TENSOR_SPLIT="1,3", SIM_GPUS=f"{BUSY},h100"
            )
            self.assertEqual(said[0]["gpu"], 1)

    def test_the_large_share_moves_to_no_smaller_card(self):
        machine = {
            "SIM_GPUS": "a100:util=90,h100:used=10G:util=100,a100,a100",
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
        }
        for name, words, shares in ("a", "", "1, 3"), ("b", "-ts 1,3", None):
            self.install("card.say(small=card.use(0), large=card.use(1))", name)
            runs = self.runs(3, f"{name}.py {words}", LLAMA_ARG_TENSOR_SPLIT=shares, **machine)
            self.assertEqual(runs, [{"small": small, "large": 1} for small in (0, 3, 3)], words)


class Line(PackageTest):
    def test_it_names_the_card_that_is_used_or_none(self):
        for number, (code, words, variables, start) in enumerate(
            (
                ("card.work(0)", "1", {}, "GPU 0 "),
                ("card.work(1)", "1", {}, "GPU 1 "),
                ("card.work(0)", "--gpus 1", {}, "GPU 0 "),
                ("card.work(1)", "", {"GPUSHIM_POLICY": "off"}, "GPU 1 "),
                ("card.cuda.cuInit(0)", "1", {}, "the driver's order stands"),
                ("card.work(0)", "1", {"GPUSHIM_TIMING": "off"}, "the driver's order stands"),
            )
        ):
            self.install(code, f"a{number}")
            self.answers(f"a{number}.py {words}", **variables)
            self.assertRegex(self.said, f"^gpushim: {start}[^\n]*\n$")

    def test_it_says_once_that_the_variable_came_too_late(self):
        late = "os.environ['CUDA_VISIBLE_DEVICES'] = '1'"
        for name, code, text, gpu in (
            ("a", f"card.cuda.cuInit(0)\n{late}\ncard.work(0)", late, 0),
            ("b", f"card.cuda.cuInit(0)\n{late}\ncard.work(0)", "", 1),
            ("c", f"card.work(0)\n{late}", "", 1),
        ):
            self.install(code, name, text)
            self.assertEqual(self.answers(f"{name}.py"), {"gpu": gpu})
            self.assertRegex(self.said, f"^gpushim: GPU {gpu} ")
            self.assertEqual(self.said.count("too late"), 1)
        self.install(f"{late}\ncard.work(0)", "d")
        self.answers("d.py")
        self.assertNotIn("too late", self.said)


if __name__ == "__main__":
    unittest.main()
