"""A program that never calls CUDA cannot tell that the shim is there."""

import re
import shutil
import sys
import unittest

from harness import SHIM
from safety import HERE, SafetyTest


class Bystanders(SafetyTest):
    def same(self, *command):
        if not shutil.which(command[0]):
            self.skipTest(f"{command[0]} is not installed")
        results = [
            self.run_program(*command, shim=shim, status=None, GPUSHIM_OUTPUT="p.json", GPUSHIM_POLCY="typo")
            for shim in (False, True)
        ]
        self.assertEqual(*[(each.returncode, each.stdout, each.stderr) for each in results])
        self.assertTrue(results[0].stdout, results[0].stderr)
        self.assertEqual([path for path in ("run", "p.json") if (self.folder / path).exists()], [])

    def test_shells(self):
        for shell in "sh", "bash":
            self.same(
                shell, "-c", "export A=1; (echo $A | cat; ls /proc/self/fd); unset A; echo $(echo b); exit 7"
            )

    def test_coreutils(self):
        self.same("ls", "/", "/no such file")
        self.same("sort", __file__)

    def test_git(self):
        self.same("git", "hash-object", __file__)

    def test_python(self):
        code = (
            "import os, ctypes, sqlite3; os.fork() or os._exit(3); print(os.wait()[1], os.listdir('/dev/fd'))"
        )
        self.same(sys.executable, "-c", code)

    def test_perl(self):
        self.same("perl", "-MPOSIX", "-e", "print floor(2.5), `echo a`; exit 4")

    def test_node(self):
        self.same("node", "-e", "console.log(require('child_process').execSync('echo a').toString())")

    def test_java(self):
        self.same("java", "--version")

    def test_go(self):
        self.same("go", "version")

    def test_a_weak_reference_finds_no_working_cuda(self):
        self.same(HERE / "weak")

    def test_the_shim_makes_no_thread_no_file_and_no_signal_handler(self):
        def traced(*preload):
            trace = self.folder / "trace"
            wanted = "trace=%file,%network,clone,?clone3,rt_sigaction,nanosleep,clock_nanosleep"
            self.run_program("strace", "-o", trace, "-e", wanted, *preload, "sh", "-c", "(:)", shim=False)
            lines = trace.read_text().splitlines()
            loading = r'\.so|getcwd|LD_|tests/sim|^\w+stat\w*\(\d+, ""'
            return [re.sub(r"\(.*", "", line) for line in lines if not re.search(loading, line)]

        self.assertEqual(traced("-E", f"LD_PRELOAD={SHIM}"), traced())

    def test_the_shim_needs_only_glibc(self):
        dynamic = self.run_program("readelf", "-d", SHIM, shim=False).stdout
        needed = set(re.findall(r"NEEDED.*\[(ld|\w+)", dynamic))
        self.assertLessEqual({"libc"}, needed)
        self.assertLessEqual(needed, {"libc", "libm", "libdl", "libpthread", "ld"})
        self.assertNotIn("GLIBC_PRIVATE", self.run_program("readelf", "-V", SHIM, shim=False).stdout)


if __name__ == "__main__":
    unittest.main()
