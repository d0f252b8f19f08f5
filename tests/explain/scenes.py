"""Plays the scenes of scenes.h under the shim."""

from collections import Counter

from harness import BUILD, SHIM, ShimTest

SCENES = BUILD / "tests/explain/scenes"
MIB = 1 << 20


class SceneTest(ShimTest):
    def play(self, scenes, **variables):
        return self.profile(SCENES, *scenes.split(), **variables)

    def run_scenes(self, scenes, **variables):
        return self.run_program(SCENES, *scenes.split(), **variables)

    def require(self, scene, function=""):
        """Skips the test unless the scene was built, and the shim wraps the function."""
        wrapped = not function or f"\0{function}\0{function}\0".encode() in SHIM.read_bytes()
        if not wrapped or f"scene_{scene}\0".encode() not in SCENES.read_bytes():
            self.skipTest(f"built without the headers for {scene}")


def sums(rows, key, value):
    result = Counter()
    for each in rows:
        result[each[key]] += each[value]
    return dict(result)
