"""The short paths for single numbers give NumPy's values, dtypes and errors."""

import itertools
import operator

import numpy
import pytest

import ops
from dispatch.data.scalars import boxed

SIGNS = "add sub mul truediv floordiv mod and_ or_ xor lshift rshift lt eq ge"
PYTHONS = [0, 1, -1, 7, 31, 32, 127, 128, 255, 256, -129, 2**31, 2**32, 2**70, 0.1, 1e-50, 1e300]


def samples(dtype):
    if dtype == "f4":
        return numpy.array([0, -0.0, 0.1, -3, 3e38, 1e-38, 1e-44, numpy.inf, numpy.nan], dtype)
    limits = numpy.iinfo(dtype)
    return numpy.array([0, 1, 7, 9, 40, limits.min, limits.max, max(limits.min, -3)], dtype)


def outcome(function, a, b):
    try:
        result = function(a, b)
    except (FloatingPointError, OverflowError, TypeError, ValueError) as error:
        return type(error)
    return result.dtype, result.tobytes() if result == result else "nan"


@pytest.mark.parametrize("errors", ["ignore", "raise"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "u2", "i4", "u4", "f4"])
def test_narrow_scalars_compute_as_numpys_do(dtype, errors):
    scalars = [(x, ops.array([x])[0]) for x in [*samples(dtype), numpy.int16(5), numpy.int64(3)]]
    others = [*scalars, *[(x, x) for x in PYTHONS]]
    with numpy.errstate(all=errors):
        for sign, (a, x), (b, y) in itertools.product(SIGNS.split(), scalars, others):
            function = getattr(operator, sign)
            assert outcome(function, x, y) == outcome(function, a, b), (sign, a, b)
            assert outcome(function, y, x) == outcome(function, b, a), (sign, b, a)


@pytest.mark.parametrize("errors", ["ignore", "raise"])
@pytest.mark.parametrize("sign", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow"])
def test_wide_scalars_have_the_bits_of_scalar_tensors(sign, errors):
    rng, function = numpy.random.default_rng(0), getattr(operator, sign)
    pythons = [0, 1, -1, 2, 3, 4, -3, 40, 2**62, -0.0, 0.5, 2.0, 3.0, 1e-200, 1e300, 1j, 1e200 - 2j]
    pythons += [*rng.normal(0, 9, 9).tolist(), *(rng.normal(0, 9, (6, 2)) @ [1, 1j]).tolist()]
    scalars = [ops.array([x])[0] for x in pythons]
    with numpy.errstate(all=errors):
        for x, y in itertools.product(scalars, [*scalars, *pythons]):
            # Python's complex numbers take a float64 on their right for a float.
            for pair in [(x, y), (y, x)][: 1 if type(y) is complex and isinstance(x, float) else 2]:
                tensors = [boxed(each) if hasattr(each, "dtype") else each for each in pair]
                got = outcome(function, *pair)
                # Integers that overflow raise only as scalars.
                if got is not FloatingPointError or {type(x), type(y)} & {float, complex}:
                    assert got == outcome(function, *tensors), pair
    for x in scalars:
        for name in ("abs", "neg"):
            call = lambda x, _: getattr(operator, name)(x)  # noqa: B023, E731
            assert outcome(call, x, 0) == outcome(call, boxed(x), 0), x
        assert (x.real, x.imag, x.imag.dtype) == (x.item().real, x.item().imag, x.real.dtype)


@pytest.mark.parametrize("bits", [numpy.random.MT19937, numpy.random.PCG64])
def test_single_integers_follow_numpys_stream(bits):
    bounds = [(1,), (2,), (5,), (256,), (257,), (-9, 3), (numpy.int64(9),), (2**29,), (2**40,)]
    drawn = []
    for xp in (ops, numpy):
        source = xp.random.RandomState(bits(3))
        drawn.append([(source.randint(*each), source.rand()) for each in bounds * 20])
        with pytest.raises(ValueError, match="low >= high"):
            source.randint(3, 3)
    assert drawn[0] == drawn[1] and {type(each) for each, _ in drawn[0]} == {int}
