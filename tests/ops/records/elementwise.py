"""The elementwise operators. `elementwise(name, ...)` makes the record of one."""

import numpy
import scipy.special

from tests.ops.records import Record

NUMBERS = (True, 0, 2, -3, 300, 2**70, 1.5, -0.0, numpy.nan, 1e300, 2 - 1j)
PARTNERS = {"b": "int8", "i": "uint8", "u": "float32", "f": "int16", "c": "float64"}


def _samples(arity, low, high):
    def samples(make):
        def operands(*shapes, dtype=None):
            return tuple(make(*shape, low=low, high=high, dtype=dtype) for shape in shapes[:arity])

        n = make.n
        yield operands(*[(n,)] * arity)
        if arity > 1:
            yield operands((2, 1), (n,), ())
            (x,), number = operands((n,)), high / 2
            yield from [(x, number, x)[:arity], (number, x, 1)[:arity]]
            if make.dtype.kind == "c":
                (real,) = operands((n,), dtype="float64")
                yield from [(x, real, x)[:arity], (real, x, real)[:arity]]
        if make.smooth:
            return
        grids = numpy.meshgrid(*[make.special()] * min(arity, 2))
        grids = [numpy.resize(grid, max(grid.size, n)) for grid in grids]
        yield (*grids, grids[0][::-1])[:arity]
        if make.large:
            return
        yield tuple(each.T for each in operands(*[(2, n)] * arity))
        yield operands(*[()] * arity)
        yield operands((0, 2), (2,), (1,))
        if arity > 1:
            other = operands((n,), dtype=PARTNERS[make.dtype.kind])[0]
            yield (x, other, x)[:arity]
            for number in NUMBERS:
                yield (make.special(), number, 1)[:arity]
                yield (number, make.special(), 1.5)[:arity]

    return samples


def elementwise(name, reference=None, arity=None, low=-3, high=3, bad=(), **fields):
    """Every dtype is tried: where NumPy has no loop for one, the operator must refuse it too."""
    reference = reference or getattr(numpy, name)
    arity = arity or getattr(reference, "nin", 1)
    ones = [numpy.ones(size, bool) for size in (2, 3, 2)]
    bad = [*bad, (TypeError, ("text", *ones)[:arity])]
    if arity > 1:
        bad.append((ValueError, tuple(each.astype(int) for each in ones[:arity])))
    return Record(name, reference, _samples(arity, low, high), bad=bad, strides=True, **fields)


def _inexact(x):
    return x.astype(numpy.result_type(x.dtype, numpy.float16))


def _erf(x):
    if x.dtype.kind == "c":
        raise TypeError("erf takes real numbers")
    return scipy.special.erf(x.astype(float)).astype(_inexact(x).dtype)


EXACT = """
    add subtract multiply divide floor_divide negative positive reciprocal square conjugate absolute
    fabs copysign sign floor ceil trunc rint maximum minimum equal not_equal less less_equal greater
    greater_equal isnan isinf isfinite signbit logical_and logical_or logical_xor logical_not
    bitwise_and bitwise_or bitwise_xor invert left_shift right_shift remainder fmod deg2rad rad2deg
"""
ON_THE_LINE = """
    cbrt hypot exp exp2 expm1 logaddexp sin cos tan arctan arctan2 sinh cosh tanh arcsinh
"""
POSITIVE = {"low": 0.3, "high": 3, "ulps": 4}
WITHIN_ONE = {"low": -0.9, "high": 0.9, "ulps": 4}

RECORDS = [
    *[elementwise(name) for name in EXACT.split()],
    *[elementwise(name, ulps=4) for name in ON_THE_LINE.split()],
    *[elementwise(name, **POSITIVE) for name in ("log", "log2", "log10", "log1p")],
    *[elementwise(name, **WITHIN_ONE) for name in ("arcsin", "arccos", "arctanh")],
    elementwise("arccosh", low=1.2, high=4, ulps=4),
    elementwise("sqrt", low=0.3),
    elementwise("power", bad=[(ValueError, (numpy.arange(3), -1))], **POSITIVE),
    elementwise("cube", lambda x: x**3, ulps=4),
    elementwise("fourth_power", lambda x: x**4, ulps=4),
    elementwise("erf", _erf, ulps=4),
    elementwise("sigmoid", lambda x: 1 / (1 + numpy.exp(-_inexact(x))), ulps=4),
    elementwise("relu", lambda x: numpy.maximum(x, 0)),
    elementwise("where", numpy.where, 3),
    elementwise("chain", lambda grad, factor: numpy.where(grad == 0, 0, grad * factor), 2),
    elementwise("chain_both", lambda x, y: numpy.where((x == 0) | (y == 0), 0, x * y), 2),
]
