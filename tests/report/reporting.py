"""The base of tests that turn made-up profiles into reports."""

import json

from harness import BUILD, CLI, ShimTest
from profiles import save

HOSTILE = [
    '=HYPERLINK("x")',
    "</script><script>document.title='run'</script>",
    "<!--<script>",
    "<img src=x onerror=\"document.title='run'\">",
    'quote" comma, back\\slash',
    "%s%n",
    "\u6f22\u5b57",
]


class ReportTest(ShimTest):
    def report(self, *profiles, options=(), status=0):
        paths = [save(self.folder / f"{i}.json", content) for i, content in enumerate(profiles)]
        return self.run_program(CLI, "report", *options, *paths, shim=False, status=status)

    def written(self, format_name, *profiles):
        return self.report(*profiles, options=["--format", format_name]).stdout

    def merged(self, *profiles):
        return json.loads(self.written("json", *profiles))

    def screen(self, content, columns=100):
        """The report as a process prints it at exit."""
        path = save(self.folder / "screen.json", content)
        return self.run_program(BUILD / "tests/report/deliver", path, "", shim=False, COLUMNS=columns).stderr
