"""The code of the README and of the pages under docs/, for the tests that run it."""

import contextlib
import io
import re
import sys
import types
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def blocks(page, language="python"):
    """Each is padded, so that an error gives the page's own line numbers."""
    text = PAGES[page].read_text()
    found = re.finditer(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in found]


def run(page):
    """Runs the page's Python as one script, and returns its names.

    A comment after a `print` is a line that the block must print.
    """
    script = sys.modules["page"] = types.ModuleType("page")
    for code in blocks(page):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(code, PAGES[page], "exec"), vars(script))
        for line in re.findall(r"^print\(.*\)  # (.*)", code, re.MULTILINE):
            assert line in output.getvalue().splitlines(), f"{page} printed {output.getvalue()}"
    return vars(script)
