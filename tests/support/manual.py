"""Runs the Python blocks of the manual: each page in a process of its own, in one namespace.

A comment on the line before a block changes how it is treated:

    <!-- needs: cuda -->           it runs where there is a GPU
    <!-- needs: torch, pandas -->  it runs in `make test-interop`, which installs those modules
    <!-- output -->                it is not Python, but what the block before it must print
"""

import contextlib
import io
import linecache
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(
    r"^(?: *<!-- *(?P<mark>needs:[^\n]*?|output) *-->\s*\n)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<body>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass
class Block:
    line: int
    source: str
    needs: set[str]
    output: str | None = None

    @property
    def peers(self):
        return self.needs - {"cuda"}


def blocks_of(page):
    text, blocks = page.read_text(encoding="utf-8"), []
    for fence in _FENCE.finditer(text):
        mark, body = fence["mark"] or "", re.sub(f"(?m)^{fence['indent']}", "", fence["body"])
        if mark == "output":
            blocks[-1].output = body
        elif fence["language"] in ("python", "py"):
            needs = set(re.findall(r"[\w.]+", mark.removeprefix("needs:")))
            blocks.append(Block(text.count("\n", 0, fence.start("body")), body, needs))
    return blocks


def run_page(page, folder, peers=False):
    """The finished process. Files that the page writes go to `folder`."""
    # SciPy 1.18 calls this function of NumPy's.
    filters = ["-W", "error", "-W", "ignore:numpy.isfortran is deprecated"]
    command = [sys.executable, *filters, __file__, str(page), *["peers"] * peers]
    # With PYTHONSAFEPATH, this file's neighbours cannot shadow a module that the page imports.
    settings = {"PYTHONPATH": str(ROOT), "PYTHONSAFEPATH": "1", "MPLBACKEND": "agg"}
    return subprocess.run(
        command, cwd=folder, env=os.environ | settings, capture_output=True, text=True, timeout=300
    )


def _has_gpu():
    try:
        import cupy
    except ImportError:
        return False
    return cupy.cuda.is_available()


def _execute(page, peers):
    # A real module, so that what a page defines can be pickled.
    module = sys.modules["__main__"] = ModuleType("__main__")
    for block in blocks_of(page):
        if (block.peers and not peers) or ("cuda" in block.needs and not _has_gpu()):
            continue
        # The padding makes a traceback point at the line of the page.
        text, name = "\n" * block.line + block.source, f"{page}#{block.line}"
        # As a notebook does for each cell, so that `jit` finds the source of its loops.
        linecache.cache[name] = len(text), None, text.splitlines(True), name
        code = compile(text, name, "exec")
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(code, vars(module))
        if block.output is not None and printed.getvalue().split() != block.output.split():
            sys.exit(f"{page}:{block.line}: the block printed\n{printed.getvalue()}")


if __name__ == "__main__":
    _execute(Path(sys.argv[1]), "peers" in sys.argv[2:])
