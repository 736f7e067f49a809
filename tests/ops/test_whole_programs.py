"""The benchmark's programs give NumPy's results with only their import changed."""

import pytest

from benchmarks.programs.__main__ import PROGRAMS, source


def result(name, module):
    namespace = {}
    exec(source(name, module), namespace)
    return namespace["main"](steps=12)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_gives_numpys_result(name, at_once):
    at_once()
    assert result(name, "ops") == pytest.approx(result(name, "numpy"), rel=1e-10)
