import numpy
import pytest

import ops

INPUTS = [0.5, -2, [1, 4], [0.5, -3.0], numpy.float32([2, -2]), numpy.int8([-4]), [-2 + 0j, 1j]]


@pytest.mark.parametrize("name", numpy.emath.__all__)
@pytest.mark.parametrize("x", INPUTS, ids=str)
def test_a_result_turns_complex_where_numpys_does(name, x):
    args = {"logn": (3, x), "power": (x, -2)}.get(name, (x,))
    with numpy.errstate(all="ignore"):
        expected = getattr(numpy.emath, name)(*args)
    found = getattr(ops.emath, name)(*args)
    assert numpy.isscalar(found) == numpy.isscalar(expected)
    numpy.testing.assert_allclose(numpy.array(found), expected, rtol=1e-6, strict=True)
