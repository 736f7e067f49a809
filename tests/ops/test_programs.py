"""Whole programs give the same arrays after `import ops as np`."""

import inspect
from pathlib import Path

import pytest

from tests.support.samples import assert_close, is_like

SOURCES = sorted(path for path in (Path(__file__).parent / "programs").glob("[a-z]*.py"))


def programs(path, module):
    source = path.read_text()
    assert source.count("import numpy as np\n") == 1
    names = {}
    exec(compile(source.replace("import numpy as", f"import {module} as"), path, "exec"), names)
    return {k: each for k, each in names.items() if inspect.isfunction(each) and k[0] != "_"}


@pytest.mark.parametrize(
    ("path", "name"),
    [pytest.param(path, name, id=name) for path in SOURCES for name in programs(path, "numpy")],
)
@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning")  # from NumPy 2.5
def test_a_program_gives_numpys_arrays(path, name, compile_mode):
    compile_mode("never")
    expected, results = programs(path, "numpy")[name](), programs(path, "ops")[name]()
    for place, (got, want) in enumerate(zip(results, expected, strict=True)):
        assert is_like(got, want)
        # Sums are rounded differently, and each step of a program carries that on.
        ulps = 32 if want.dtype == "f4" else 1024
        assert_close(got, want, ulps, cancels=True, label=f"result {place}")
