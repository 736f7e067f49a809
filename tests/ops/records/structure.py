"""Creation, conversion, joining and products."""

import warnings

import numpy

from dispatch import Layout
from tests.ops.records import ALL, FLOATS, INTEGERS, Record

ONES = numpy.ones((2, 3))


def _conversions(make):
    x = make(make.n, 2, low=0)
    yield x, Layout(x.shape, x.dtype, order=(1, 0))
    yield make(2), Layout(x.shape, x.dtype)
    for dtype in ("float64", "complex128") if make.smooth else ALL:
        yield x, Layout(x.shape, dtype)


def _converted(x, layout):
    result = numpy.empty(layout.shape, layout.dtype, "C" if layout.contiguous else "F")
    with warnings.catch_warnings(action="ignore", category=numpy.exceptions.ComplexWarning):
        result[...] = x
    return result


def _pieces(make):
    n = make.n
    yield [make(n, 2), make(1, 2), make(0, 2)], 0
    yield [make(2, n).T, make(3, n).T], 1
    yield [make(n), make(2, dtype="int8")], 0


def _factors(make):
    n = make.n
    for left, right in [
        ((2, n), (n, 3)),
        ((n,), (n,)),
        ((n,), (2, n, 2)),
        ((2, 2, n), (n,)),
        ((2, 2, n), (n, 2)),
        ((2, 1, 1, n), (2, n, 2)),
        ((2, 0), (0, 2)),
    ]:
        yield make(*left), make(*right)


RECORDS = [
    Record(
        "convert",
        _converted,
        _conversions,
        bad=[(ValueError, (ONES, Layout((3, 3), float)))],
        strides=True,
    ),
    Record(
        "to_device",
        lambda x, device, source: x.copy(),
        lambda make: [(make(make.n, 2), "cpu", "cpu")],
        bad=[(ValueError, (ONES, "abacus", "cpu"))],
        meta=False,
    ),
    Record(
        "arange",
        lambda start, stop, step, dtype, device: numpy.arange(start, stop, step, dtype),
        lambda make: [
            (*bounds, make.dtype, None)
            for bounds in [(0, 9, 1), (9, 0, -2), (0, 0, 1), (1, 4, 0.7)]
        ],
        dtypes=INTEGERS[:4] + FLOATS,
        bad=[(ZeroDivisionError, (0, 3, 0, int, None))],
    ),
    Record(
        "concatenate",
        numpy.concatenate,
        _pieces,
        bad=[(ValueError, ([ONES, ONES.T], 0)), (ValueError, ([], 0))],
        strides=True,
    ),
    Record(
        "matmul",
        numpy.matmul,
        _factors,
        bad=[(ValueError, (ONES, ONES)), (ValueError, (numpy.ones(()), ONES))],
        ulps=64,
        cancels=True,
    ),
    Record(
        "nonzero",
        lambda x: list(numpy.nonzero(x)),
        lambda make: [(make(make.n, 2) * make(make.n, 2, dtype=bool),), (make(0),)],
        meta=False,
    ),
]
