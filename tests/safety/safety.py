"""What the safety tests share."""

import json
import subprocess

from harness import BUILD, CLI, ShimTest

HERE = BUILD / "tests/safety"
PLAY = BUILD / "tests/preload/play"
PLUGINS = sorted(HERE.glob("libplugin*.so"))  # one for each CUDA major of the build, oldest first


EVERY_OPTION = {
    "GPUSHIM_LOG": "calls-%p.log",
    "GPUSHIM_TRACE": "trace-%p.json",
    "GPUSHIM_STACKS": 1,
    "GPUSHIM_HANDLE_POOL": 1,
    "GPUSHIM_LIMITS": "heap=16M",
}


def kernels(profile):
    return {each["symbol"]: each["count"] for each in profile["kernels"] if each["count"]}


def calls(profile):
    return {each["name"]: each["count"] for each in profile["calls"]}


class SafetyTest(ShimTest):
    def unnoticed(self, *command, status=0, others=None, **variables):
        """Checks that the shim changes neither output nor status. Returns the profile, if there is one.

        `others` is the LD_PRELOAD of the bare run. The output is left in self.output.
        """
        path = self.folder / "profile.json"
        path.unlink(missing_ok=True)
        bare = self.run_program(*command, status=status, **variables | {"LD_PRELOAD": others})
        self.output = self.run_program(*command, status=status, GPUSHIM_OUTPUT=path, **variables).stdout
        self.assertEqual(self.output, bare.stdout)
        return json.loads(path.read_text()) if path.exists() else None

    def start(self, *command, **variables):
        """Starts a command with pipes for its input and output. It is killed when the test ends."""
        process = subprocess.Popen(
            [str(word) for word in command],
            env=self.environment(**variables),
            cwd=self.folder,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def report(self, *arguments):
        return json.loads(self.run_program(CLI, "report", "--format", "json", *arguments, shim=False).stdout)

    def records(self):
        return sorted(self.folder.glob("run/*/*.record"))
