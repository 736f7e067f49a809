"""The elementwise operators. `elementwise(name, ...)` makes the record of one."""

import numpy
import pytest

from tests.ops.records import FLOATS, Record
from tests.support.points import Known, Smooth

NUMBERS = (True, 0, 2, -3, 300, 2**70, 1.5, -0.0, numpy.nan, 1e300, 2 - 1j)
PARTNERS = {"b": "int8", "i": "uint8", "u": "float32", "f": "int16", "c": "float64"}


INF, NAN = numpy.inf, numpy.nan
ZERO = [Smooth(0.0, order=3), Smooth(1e-17)]
COMPLEX_ZERO = [*ZERO, Smooth(0j)]


def flat(*args, gradients):
    return Known(*args, gradients=gradients, curvatures=[0] * len(gradients))


STEP = [flat(0.0, gradients=[0]), flat(0.5, gradients=[0]), flat(NAN, gradients=[0])]
KINK = [flat(0.0, gradients=[0]), flat(-INF, gradients=[-1]), flat(1e-310, gradients=[1])]
TIES = [flat(x, x, gradients=[0.5, 0.5]) for x in (1.0, INF)] + [flat(NAN, 1.0, gradients=[1, 1])]
ZERO_FACTORS = [Smooth(0.0, 0.0, order=3), Smooth(0.0, 2.0), Smooth(1 + 2j, 0j)]
CLIPS = [
    flat(0.0, 0.0, 1.0, gradients=[1, 0, 0]),
    flat(1.0, 0.0, 1.0, gradients=[1, 0, 0]),
    flat(1.0, 1.0, 1.0, gradients=[1, 0, 0]),
    flat(NAN, 0.0, 1.0, gradients=[0, 0, 0]),
    Smooth(1.0, 2.0, 1.0),
]
ANALYTIC_AT_ZERO = """
    square cube fourth_power exp exp2 expm1 log1p sin cos tan sinh cosh arcsin arccos arctanh
"""
POINTS = {
    **dict.fromkeys(["add", "subtract", "multiply", "chain", "chain_both"], ZERO_FACTORS),
    **dict.fromkeys(ANALYTIC_AT_ZERO.split(), COMPLEX_ZERO),
    **dict.fromkeys(["floor", "ceil", "trunc", "rint"], STEP),
    **dict.fromkeys(("maximum", "minimum"), TIES),
    **dict.fromkeys(("clip_between", "clip_between_swapped"), CLIPS),
    **{name: [flat(1.0, 1.0, gradients=[1, 0])] for name in ("clip_below", "clip_above")},
    "absolute": [*KINK, flat(0j, gradients=[0]), Smooth(1j), Smooth(-1 + 0j)],
    "fabs": KINK,
    "sign": [*STEP, flat(0j, gradients=[0]), Smooth(1j)],
    "copysign": [flat(0.0, -1.0, gradients=[0, 0]), flat(2.0, -0.0, gradients=[-1, 0])],
    "relu": [flat(0.0, gradients=[0]), flat(NAN, gradients=[1])],
    "divide": [
        Smooth(0.0, 2.0),
        Known(1.0, 0.0, gradients=[INF, -INF]),
        Known(1.0, numpy.array(2**-20, "f2"), gradients=[2**20, -INF]),
    ],
    "floor_divide": [flat(4.0, 2.0, gradients=[0, 0])],
    **{name: [flat(4.0, 2.0, gradients=[1, -2])] for name in ("remainder", "fmod")},
    "reciprocal": [Known(0.0, gradients=[-INF]), flat(INF, gradients=[0])],
    **{name: [Known(0.0, gradients=[INF]), Smooth(1.0)] for name in ("log", "log2", "log10")},
    **{name: [Known(0.0, gradients=[INF])] for name in ("sqrt", "cbrt")},
    "root_of_squares": [flat(0.0, gradients=[0])],
    "hypot": [
        flat(0.0, 0.0, gradients=[0, 0]),
        Smooth(0.0, -2.0),
        Known(3e-200, 4e-200, gradients=[0.6, 0.8]),
        Known(3e200, 4e200, gradients=[0.6, 0.8]),
    ],
    "arctan2": [
        flat(0.0, 0.0, gradients=[0, 0]),
        flat(1.0, INF, gradients=[0, 0]),
        Smooth(0.0, 2.0),
        Smooth(2.0, 0.0),
    ],
    "power": [
        *[Smooth(0.0, numpy.float64(y), order=3) for y in (0, 1, 2, 3)],
        *[Smooth(0.0, numpy.array(y, "u1"), order=3) for y in (0, 1, 2)],
        Smooth(-2.0, 3),
        Smooth(1.0, 0.0),
        Smooth(2.0, 0.0),
        Smooth(2.0, 1.0),
        flat(0.0, 3.0, gradients=[0, 0]),
        Known(0.0, 0.0, gradients=[0, 0]),
        Known(0.0, 0.5, gradients=[INF, 0]),
        Known(0.0, -1.0, gradients=[-INF, -INF]),
    ],
    "logaddexp": [
        Smooth(1.0, 1.0, order=3),
        flat(-INF, 2.0, gradients=[0, 1]),
        flat(INF, 2.0, gradients=[1, 0]),
        flat(-INF, -INF, gradients=[0.5, 0.5]),
    ],
    **{
        name: [*ZERO, *[flat(x, gradients=[0]) for x in (-INF, -1e200, 1e200, INF)]]
        for name in ("sigmoid", "tanh", "erf", "arctan")
    },
    "arcsinh": [*COMPLEX_ZERO, flat(INF, gradients=[0])],
    "arccosh": [Known(1.0, gradients=[INF]), Known(1e200, gradients=[1e-200])],
    "sine_ratio": [
        *[Smooth(x, order=3) for x in (0.0, 2e-16, 1e-8, 1e-4, 0.999, 1.0, 1e-9j)],
        Known(1e-9, gradients=[-1e-9 / 3], curvatures=[-1 / 3]),
        Known(numpy.array(1e-3, "f4"), gradients=[-1e-3 / 3], curvatures=[-1 / 3]),
    ],
    "where": [flat(numpy.array(False), NAN, 1.0, gradients=[0, 1])],
}


def _samples(arity, low, high):
    def samples(make):
        def operands(*shapes, dtype=None):
            return tuple(make(*shape, low=low, high=high, dtype=dtype) for shape in shapes[:arity])

        n = make.n
        yield operands(*[(n,)] * arity)
        if arity > 1:
            yield operands((2, 1), (n,), ())
            (x,), number = operands((n,)), high / 2
            yield from [(x, number, numpy.roll(x, 1))[:arity], (number, x, 1)[:arity]]
            if make.dtype.kind == "c":
                (real,) = operands((n,), dtype="float64")
                yield (x, real, numpy.roll(x, 1))[:arity]
                yield (real, x, numpy.roll(real, 1))[:arity]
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


def _power_or_root(x, y):
    power = numpy.power(x, y)
    if power.dtype.kind not in "fc":
        return power
    return numpy.where(y == 0.5, numpy.sqrt(1.0 * x).astype(power.dtype), power)[()]


def second_of_equals(extreme):
    """ARM's `maximum` and `minimum` put -0.0 below 0.0, but its `clip` does not."""
    if not numpy.signbit(numpy.minimum(-0.0, 0.0)):
        return extreme
    return lambda a, b: numpy.where(a == b, b, extreme(a, b)).astype(extreme(a, b).dtype)[()]


most, least = second_of_equals(numpy.maximum), second_of_equals(numpy.minimum)


def elementwise(name, reference=None, arity=None, low=-3, high=3, bad=(), **fields):
    """Every dtype is tried: where NumPy has no loop for one, the operator must refuse it too."""
    reference = reference or getattr(numpy, name)
    arity = arity or getattr(reference, "nin", 1)
    ones = [numpy.ones(size, bool) for size in (2, 3, 2)]
    bad = [*bad, (TypeError, ("text", *ones)[:arity])]
    if arity > 1:
        bad.append((ValueError, tuple(each.astype(int) for each in ones[:arity])))
    fields.setdefault("points", POINTS.get(name, ()))
    return Record(name, reference, _samples(arity, low, high), bad=bad, strides=True, **fields)


def _inexact(x):
    return x.astype(numpy.result_type(x.dtype, numpy.float16))


def _erf(x):
    if x.dtype.kind == "c":
        raise TypeError("erf takes real numbers")
    special = pytest.importorskip("scipy.special")
    return special.erf(x.astype(float)).astype(_inexact(x).dtype)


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
    elementwise("power_or_root", _power_or_root, 2, **POSITIVE),
    elementwise(
        "half_power",
        lambda x: abs(numpy.sqrt(numpy.where(numpy.isinf(x), abs(x), x))),
        low=0.3,
        dtypes=FLOATS,
    ),
    elementwise("cube", lambda x: x**3, ulps=4),
    elementwise("fourth_power", lambda x: x**4, ulps=4),
    elementwise("erf", _erf, ulps=4),
    elementwise("sigmoid", lambda x: 1 / (1 + numpy.exp(-_inexact(x))), ulps=4),
    elementwise("relu", lambda x: numpy.maximum(x, 0)),
    elementwise("clip_below", numpy.maximum),
    elementwise("clip_above", numpy.minimum),
    elementwise("clip_between", lambda x, low, high: least(most(x, low), high), 3),
    elementwise("clip_between_swapped", lambda x, low, high: least(high, most(low, x)), 3),
    elementwise("root_of_squares", numpy.sqrt, low=0.3),
    elementwise("sine_ratio", lambda x: numpy.where(x == 0, 1, numpy.sin(x) / x), ulps=4),
    elementwise("where", numpy.where, 3),
    elementwise("chain", lambda grad, factor: numpy.where(grad == 0, 0, grad * factor), 2),
    elementwise("chain_both", lambda x, y: numpy.where((x == 0) | (y == 0), 0, x * y), 2),
]
