import pytest

from tests.fusers.loops import fuzz


@pytest.mark.parametrize("seed", range(24))
def test_a_random_nest_compiles_and_does_what_python_does(seed):
    assert fuzz.check(seed, fuzz.WAYS[seed % len(fuzz.WAYS)])
