"""Each package imports only those beneath it, in Python, in Cython and by name at run time."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["dispatch", "functionalize", "fusers", "ops"]
OUTSIDE = ["tests", "examples", "benchmarks"]
IMPORT = re.compile(
    r"""^\s*from\s+(\w+)[\w.]*\s+c?import\b
      | ^\s*c?import\s+([\w., ]+)
      | (?:import_module|__import__)\(\s*f?["'](\w+)""",
    re.MULTILINE | re.VERBOSE,
)


def imported(source):
    found = [name for groups in IMPORT.findall(source) for name in "".join(groups).split(",")]
    return {re.split(r"\W", name.strip())[0] for name in found}


@pytest.mark.parametrize(
    "line",
    [
        "import ops",
        "import numpy, ops._views as views",
        "    from ops._tensor cimport Tensor",
        "cimport ops._core.geometry",
        "front = importlib.import_module('ops._primitives.views')",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert "ops" in imported(f"x = 1\n{line}\n")


@pytest.mark.parametrize("package", LAYERS)
def test_package_imports_only_those_beneath_it(package):
    forbidden = {*LAYERS[LAYERS.index(package) + 1 :], *OUTSIDE}
    suffixes = (".py", ".pyi", ".pyx", ".pxd")
    files = [path for path in (ROOT / package).rglob("*") if path.suffix in suffixes]
    assert files
    assert {path: bad for path in files if (bad := imported(path.read_text()) & forbidden)} == {}


def test_a_clone_that_is_not_built_says_so(tmp_path):
    shutil.copytree(ROOT / "dispatch", tmp_path / "dispatch", ignore=shutil.ignore_patterns("*.so"))
    command = [sys.executable, "-S", "-c", "import dispatch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "not built" in done.stderr and "make build" in done.stderr
