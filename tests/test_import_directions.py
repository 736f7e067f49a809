"""Each package imports only those beneath it, and no modules import each other in a circle."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.imports import find_circle, import_graph, imported_names

ROOT = Path(__file__).parents[1]
LAYERS = ["dispatch", "functionalize", "fusers", "ops"]
OUTSIDE = ["tests", "examples", "benchmarks"]


def sources(package):
    suffixes = (".py", ".pyi", ".pyx", ".pxd")
    files = [path for path in (ROOT / package).rglob("*") if path.suffix in suffixes]
    assert files
    return {path: path.read_text() for path in files}


def imported(source):
    """The packages that a file names, even if only for type checkers."""
    return {name.partition(".")[0] for name in imported_names(source.replace("TYPE_CHECKING", "1"))}


@pytest.mark.parametrize(
    "line",
    [
        "import ops",
        "import numpy, ops._views as views",
        "    from ops._tensor cimport Tensor",
        "cimport ops._core.geometry",
        "front = importlib.import_module('ops._primitives.views')",
        "if TYPE_CHECKING:\n    from ops import Tensor",
    ],
)
def test_every_spelling_of_an_import_is_seen(line):
    assert "ops" in imported(f"x = 1\n{line}\n")


@pytest.mark.parametrize("package", LAYERS)
def test_package_imports_only_those_beneath_it(package):
    forbidden = {*LAYERS[LAYERS.index(package) + 1 :], *OUTSIDE}
    found = {path: imported(source) & forbidden for path, source in sources(package).items()}
    assert {path: names for path, names in found.items() if names} == {}


def test_no_modules_import_each_other_in_a_circle():
    graph = import_graph(ROOT, LAYERS)
    assert "dispatch.tensor" in graph["ops._tensor"]
    assert " -> ".join(find_circle(graph)) == ""


def circle_with(root, file, source):
    """`top.a` imports `top.inner.b`, and `file` is added."""
    (root / "top" / "inner").mkdir(parents=True)
    for name in ("__init__.py", "inner/__init__.py", "inner/b.pyx"):
        (root / "top" / name).touch()
    (root / "top" / "a.py").write_text("from top.inner.b import f\n")
    (root / "top" / file).write_text(f"{source}\n")
    return find_circle(import_graph(root, ["top"]))


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("inner/b.pyx", "import numpy, top.a as a"),
        ("inner/b.pyx", "from top import (\n    c,  # (first)\n    a,\n)"),
        ("inner/b.pyx", "from ..a import g"),
        ("inner/b.pyx", "def f():\n    from top.a import g"),
        ("inner/b.pyx", "def f():\n    return import_module('top.a').g"),
        ("inner/b.pyx", "a = LazyModule('top.a')"),
        ("inner/b.pyx", "hooks = on_first_use(\n    globals(),\n    g='top.a',\n)"),
        ("inner/b.pyx", "if TYPE_CHECKING:\n    pass\nelse:\n    import top.a"),
        ("inner/b.pyx", "cimport top.a"),
        ("inner/b.pxd", "from top.a cimport G"),
        ("inner/__init__.py", "from top.a import g"),
    ],
)
def test_a_circle_is_found_however_it_is_spelt(file, source, tmp_path):
    assert "top.a" in circle_with(tmp_path, file, source)


@pytest.mark.parametrize(
    ("file", "source"),
    [
        ("inner/b.pyi", "from top.a import G"),
        ("inner/b.pyx", "if TYPE_CHECKING:\n    import numpy\n\n    from top.a import G"),
        ("inner/b.pyx", '"""Use it so:\n\nimport top.a\n"""'),
        ("__init__.py", "from top.a import g"),
    ],
)
def test_an_import_that_never_runs_or_only_goes_down_is_no_circle(file, source, tmp_path):
    assert circle_with(tmp_path, file, source) == []


@pytest.mark.parametrize("package", LAYERS)
def test_no_module_is_imported_by_a_computed_name(package):
    """The search for circles could not follow it."""
    computed = re.compile(r"""\b(?:import_module|__import__|LazyModule)\((?!\s*"[\w.]+"\s*\))""")
    files = [path.name for path, source in sources(package).items() if computed.search(source)]
    assert files == (["lazy.py"] if package == "dispatch" else [])


def test_a_clone_that_is_not_built_says_so(tmp_path):
    shutil.copytree(ROOT / "dispatch", tmp_path / "dispatch", ignore=shutil.ignore_patterns("*.so"))
    command = [sys.executable, "-S", "-c", "import dispatch"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert "not built" in done.stderr and "make build" in done.stderr
