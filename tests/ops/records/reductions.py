"""Reductions, and the functions that are written in them."""

import numpy
import scipy.special

from tests.ops.records import ALL, FLOATS, INTEGERS, Record

ONES = numpy.ones((2, 3))
BAD_AXES = [(ValueError, (ONES, (2,), False, float)), (ValueError, (ONES, (0, 0), False, float))]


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
    return values * scipy.special.expit(gates.astype(float)).astype(_inexact(x))


def _inexact(x):
    return numpy.result_type(x.dtype, numpy.float16)


def _normalising(name):
    def reference(x, axis):
        return getattr(scipy.special, name)(x.astype(float), axis).astype(_inexact(x))

    def samples(make):
        yield from _along_an_axis(make)
        if make.dtype.kind == "f" and not make.smooth:
            yield numpy.array([[1000, 1001, -numpy.inf]], make.dtype), -1

    bad = [(numpy.exceptions.AxisError, (ONES, 2))]
    return Record(name, reference, samples, INTEGERS + FLOATS, bad, ulps=32, cancels=True)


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


RECORDS = [
    Record(
        "nan_extreme",
        lambda x, axes, keepdims, largest: (numpy.fmax if largest else numpy.fmin).reduce(
            x, axes, keepdims=keepdims
        ),
        _with_holes,
        FLOATS,
        [(ValueError, (ONES[:0], (0,), False, True))],
    ),
    Record(
        "count_nonzero",
        lambda x: (x != 0).sum(),
        lambda make: [(make(make.n, 2).T,), (make(),), (make(0),), (make.special(),)],
    ),
    _reduction("sum", numpy.add, ulps=64, cancels=True),
    _reduction("prod", numpy.multiply, low=-1, high=1.5, ulps=256, cancels=True),
    _reduction("max", numpy.maximum, ulps=1),
    _reduction("min", numpy.minimum, ulps=1),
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
