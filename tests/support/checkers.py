"""Runs a type checker, as a user would, on the programs in tests/typing."""

import os
import re
import subprocess
import sys

import numpy

import ops
from tests.support.manual import ROOT


def _programs():
    plain, own = ((ROOT / f"tests/typing/{x}_style.py").read_text() for x in ("numpy", "keyfuse"))
    swapped = re.sub(r"\b(import|from) numpy(?=( as|\.linalg|\.random))", r"\1 ops", plain)
    names = [f"ops.{name}" for name in sorted(set(ops.__all__) - {*dir(numpy), "row_stack"})]
    names += [f"ops.Tensor.{name}" for name in dir(ops.Tensor) if name[0] != "_"]
    every = "import ops\n" + "".join(f"print({name})\n" for name in names)
    return {"plain.py": plain, "swapped.py": swapped, "own.py": own, "every.py": every}


def check(folder, *command):
    """Only the lines that are marked `# caught` may have errors, and all of those must."""
    programs = _programs()
    for name, text in programs.items():
        (folder / name).write_text(text)
    done = subprocess.run(
        [sys.executable, "-m", *command, *programs],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=600,
    )
    found = set(re.findall(r"(\w+\.pyi?):(\d+)[:\d -]* error", done.stdout))
    lines = enumerate(programs["own.py"].splitlines(), 1)
    assert found == {("own.py", str(n)) for n, x in lines if "# caught" in x}, done.stdout
