"""Run `python -m tests.support.mixing FIRST LAST` for more seeds."""

import pytest

from tests.support.mixing import check


@pytest.mark.parametrize("seed", range(200))
def test_a_program_of_tensors_arrays_and_outside_writes_agrees_with_numpy(seed):
    check(seed)
