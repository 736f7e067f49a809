"""Reductions, and the functions that are written in them."""

import numpy
import pytest

from tests.ops.records import ALL, FLOATS, INTEGERS, Record
from tests.support.points import Known, Smooth

ONES = numpy.ones((2, 3))
BAD_AXES = [(ValueError, (ONES, (2,), False, float)), (ValueError, (ONES, (0, 0), False, float))]


INF, NAN = numpy.inf, numpy.nan


def _whole(values, dtype="f8"):
    return numpy.array(values, dtype), (0,), False, numpy.dtype(dtype)


FACTORS = [
    *[
        Smooth(*_whole(x), order=3)
        for x in ([0], [0, 2, 3], [0, 2, 0], [0, 0, 0, 2], [0] * 4, [1e-20, 2, -1e-17])
    ],
    Smooth(*_whole([0, 1j, 0, 2 - 1j], "c16")),
    Smooth(numpy.arange(12.0).reshape(2, 3, 2) % 3, (2, 0), True, numpy.dtype("f8")),
    Known(
        *_whole([1e-30, 1e-20, 2], "f4"), gradients=[[2e-20, 2e-30, 0]], curvatures=[[2, 2, 1e-20]]
    ),
    Known(*_whole([1e200, 1e200, 1e-300]), gradients=[[1e-100, 1e-100, INF]]),
    Known(*_whole([1e-200, 1e-100, 1e300, 1e200]), gradients=[[INF, 1e300, 1e-100, 1]]),
    Known(*_whole([1e-200, 1e-200, 1e300, 2]), gradients=[[2e100, 2e100, 0, 1e-100]]),
    Known(*_whole([1e-200j, 1e-200, 1e300, 2], "c16"), gradients=[[2e100, -2e100j, 0, -1e-100j]]),
    Known(*_whole(range(600)), gradients=[[INF] + [0] * 599]),
    Known(
        numpy.array([[2, NAN], [0, 3]]),
        (1,),
        False,
        numpy.dtype("f8"),
        through=lambda np, products: np.where(np.isnan(products), 0, products),
        gradients=[[[0, 0], [3, 0]]],
        curvatures=[[[0, 0], [1, 1]]],
    ),
]
TIES = [
    Known(*_whole([2, 2, 2, 2]), gradients=[0.25], curvatures=[0]),
    Known(*_whole([NAN, 2, NAN]), gradients=[[0.5, 0, 0.5]]),
    Known(*_whole(numpy.ones(2**16), "f2"), gradients=[2**-16], ulps=0),
]
LEFT_OUT = [
    Smooth(numpy.zeros(3), 0),
    Smooth(numpy.array([0, -INF, 1]), 0, through=lambda np, result: result[::2]),
    Smooth(numpy.array([[0, 1], [-INF, -INF], [NAN, 0]]), 1, through=lambda np, result: result[0]),
]


def _reduction(name, ufunc, low=-3, high=3, dtype=None, **fields):
    def samples(make):
        n, result = make.n, numpy.dtype(dtype or make.dtype)
        for shape, axes, keepdims in [
            ((n,), (0,), False),
            ((n, 2), (0,), True),
            ((2, n), (1,), False),
            ((2, n, 2), (0, 2), False),
            ((n,), (), False),
            ((), (), False),
            ((0, 2), (0,), False),
            ((0, 2), (1,), True),
        ]:
            yield make(*shape, low=low, high=high), axes, keepdims, result
        yield make(2, 2, n, low=low, high=high).T, (1,), False, result
        if not make.smooth:
            special = make.special()
            pairs = numpy.stack(numpy.meshgrid(special, special)).reshape(2, -1)
            if make.dtype.kind != "c":
                yield numpy.tile(pairs, 1 + n // pairs.size), (0,), False, result

    def reference(x, axes, keepdims, dtype):
        wide = "f4" if dtype == "f2" else dtype
        return ufunc.reduce(x, axes, wide, keepdims=keepdims).astype(dtype)

    return Record(name, reference, samples, bad=BAD_AXES, strides=True, **fields)


def _along_an_axis(make):
    yield make(make.n, 2), 1
    yield make(4, make.n), 0
    yield make(make.n, 2, 2).T, 1
    yield make(2 * make.n), 0


def _glu(x, axis):
    values, gates = numpy.split(x, 2, axis)
    special = pytest.importorskip("scipy.special")
    return values * special.expit(gates.astype(float)).astype(_inexact(x))


def _inexact(x):
    return numpy.result_type(x.dtype, numpy.float16)


def _normalising(name):
    def reference(x, axis):
        special = pytest.importorskip("scipy.special")
        return getattr(special, name)(x.astype(float), axis).astype(_inexact(x))

    def samples(make):
        yield from _along_an_axis(make)
        if make.dtype.kind == "f" and not make.smooth:
            yield numpy.array([[1000, 1001, -numpy.inf]], make.dtype), -1

    bad = [(numpy.exceptions.AxisError, (ONES, 2))]
    return Record(
        name, reference, samples, INTEGERS + FLOATS, bad, ulps=32, cancels=True, points=LEFT_OUT
    )


def _with_holes(make):
    x = make(make.n, 3)
    if not make.smooth:
        x[1, 1] = x[2] = numpy.nan
    for largest in (False, True):
        yield from [
            (x, (0,), False, largest),
            (x, (1,), True, largest),
            (x, (0, 1), False, largest),
        ]


def _product_gradient(weights, x):
    """From the definition: each running product, with one factor left out."""
    wide = x.astype(numpy.promote_types(x.dtype, numpy.longdouble))
    result, first = numpy.zeros_like(wide), x.shape[-1] - weights.shape[-1]
    for place in range(x.shape[-1]):
        others = wide.copy()
        others[..., place] = 1
        terms = weights * others.cumprod(-1)[..., first:]
        result[..., place] = terms[..., max(place - first, 0) :].sum(-1)
    return result.astype(x.dtype)


RECORDS = [
    Record(
        "product_gradient",
        _product_gradient,
        lambda make: [(make(2, count), make(2, 5)) for count in (1, 3, 5)] + [(make(0), make(0))],
        ("float32", "float64", "complex128"),
        [(ValueError, (ONES, ONES[:, :2])), (ValueError, (ONES, ONES[0]))],
        ulps=16,
        cancels=True,
        points=[Smooth(numpy.array([1.0, 0]), numpy.array([0.0, 2, 0, 0]))],
    ),
    Record(
        "nan_extreme",
        lambda x, axes, keepdims, largest: (numpy.fmax if largest else numpy.fmin).reduce(
            x, axes, keepdims=keepdims
        ),
        _with_holes,
        FLOATS,
        [(ValueError, (ONES[:0], (0,), False, True))],
        points=[
            Known(numpy.array([2, NAN, 2, 1]), (0,), False, True, gradients=[[0.5, 0, 0.5, 0]])
        ],
    ),
    Record(
        "count_nonzero",
        lambda x: (x != 0).sum(),
        lambda make: [(make(make.n, 2).T,), (make(),), (make(0),), (make.special(),)],
    ),
    _reduction("sum", numpy.add, ulps=64, cancels=True),
    _reduction("prod", numpy.multiply, low=-1, high=1.5, ulps=256, cancels=True, points=FACTORS),
    _reduction("max", numpy.maximum, ulps=1, points=TIES),
    _reduction("min", numpy.minimum, ulps=1, points=TIES),
    _reduction("all", numpy.logical_and, dtype=bool),
    _reduction("any", numpy.logical_or, dtype=bool),
    *[
        Record(name, getattr(numpy, name), _along_an_axis, ALL, [(ValueError, (ONES[:0], 0))])
        for name in ("argmax", "argmin")
    ],
    Record("glu", _glu, _along_an_axis, FLOATS, [(ValueError, (ONES, 1))], ulps=8),
    _normalising("softmax"),
    _normalising("log_softmax"),
]
