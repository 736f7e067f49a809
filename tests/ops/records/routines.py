"""Scans, sorting, Fourier transforms and random draws."""

import numpy

from tests.ops.records import COMPLEX, INTEGERS, REAL, Record
from tests.support.points import Known, Smooth

ONES = numpy.ones((2, 3))
LAPACK = ("int16", "float32", "float64", *COMPLEX)


def _only(key):
    return lambda np, result: result[key]


RUNNING_FACTORS = [
    *[
        Smooth(numpy.array(x), 0, order=3)
        for x in ([0.0], [0.0, 0], [2.0, 0, 3, 0, 0, 1], [1e-20, 2, 1e-17], [0, 1j, 0, 2 - 1j])
    ],
    Smooth(numpy.arange(6.0).reshape(3, 2) % 3, 0),
    Smooth(numpy.array([2, 0, numpy.nan, numpy.inf]), 0, through=_only(slice(2))),
    Known(
        numpy.array([1e-30, 1e-20, 2], "f4"), 0, through=_only(-1), gradients=[[2e-20, 2e-30, 0]]
    ),
    Known(
        numpy.array([1e-200, 1e-200, 1e300, 1e300]), 0, gradients=[[numpy.inf] * 2 + [1e-100] * 2]
    ),
]
SORTED_TIES = [
    Known(
        numpy.array([1.0, 0, 1]), 0, False, through=_only(1), gradients=[[1, 0, 0]], curvatures=[0]
    )
]
_CORNER = numpy.array([0.0, 1, 2]), numpy.array([0.0, 1, 4])
KNOTS = [
    Known(1.0, *_CORNER, gradients=[3, [0, -3, 0], [0, 1, 0]]),
    Known(2.0, *_CORNER, gradients=[3, [0, 0, -3], [0, 0, 1]]),
    Known(numpy.inf, *_CORNER, gradients=[0, 0, [0, 0, 1]], curvatures=[0, 0, 0]),
    Smooth(
        numpy.array([0.5, 1.5, numpy.nan]),
        _CORNER[0],
        numpy.array([0, 1, numpy.nan]),
        through=_only(0),
    ),
]
GAPS = [
    Smooth(numpy.array([1, 0, 2, numpy.nan]), numpy.array([2.0, 0]), mode, through=_only(slice(2)))
    for mode in ("full", "same", "valid")
]


def _lines(make, *rest):
    return [(make(make.n, 2), 0, *rest), (make(2, make.n).T, 1, *rest), (make(0), 0, *rest)]


def _factors(make):
    x = make(3, 4)
    x[0, 1] = x[1, 0] = 0
    return [*_lines(make)[1:], (x, 1)]


def _ordering(name, reference, **fields):
    return Record(
        name,
        lambda x, axis, stable: reference(x, axis, stable=stable),
        lambda make: _lines(make, True) + _lines(make, False),
        bad=[(IndexError, (ONES, 2, True))],
        **fields,
    )


def _transform(name, dtypes=LAPACK):
    return Record(
        name,
        getattr(numpy.fft, name),
        lambda make: [
            (make(make.n, 2), make.n, 0, "backward"),
            (make(2, 3), 6, 1, "ortho"),
            (make(5), 4, 0, "forward"),
            (make(2), 5, 0, "backward"),
        ],
        dtypes,
        bad=[(ValueError, (ONES, 0, 0, "ortho")), (ValueError, (ONES, 2, 0, "sideways"))],
    )


def _knots(make):
    return [(make(make.n + 3), numpy.array([-2.0, -0.5, 1.0, 2.0]), make(4))]


def _scaled_draw(xp, parameters):
    return xp.asarray(numpy.random.default_rng(0).random(3)) * parameters[0]


RECORDS = [
    Record(
        "cumsum", lambda x, axis: x.cumsum(axis, x.dtype), _lines, bad=[(IndexError, (ONES, 2))]
    ),
    Record(
        "cumprod",
        lambda x, axis: x.cumprod(axis, x.dtype),
        _factors,
        bad=[(IndexError, (ONES, 2))],
        points=RUNNING_FACTORS,
    ),
    _ordering("sort", numpy.sort, points=SORTED_TIES),
    _ordering("argsort", numpy.argsort),
    Record(
        "searchsorted",
        numpy.searchsorted,
        lambda make: [(numpy.sort(make(5)), make(make.n, 2), side) for side in ("left", "right")],
        bad=[(ValueError, (ONES, ONES, "left")), (ValueError, (ONES[0], ONES, "middle"))],
    ),
    Record(
        "bincount",
        numpy.bincount,
        lambda make: [
            (make(make.n, low=0, dtype="int32"), weights, 2)
            for weights in (make(make.n), None)[: 2 - make.smooth]
        ],
        dtypes=("float32", "float64"),
        bad=[(ValueError, (numpy.array([-1]), None, 0)), (TypeError, (ONES[0], None, 0))],
        meta=False,
    ),
    Record(
        "interp",
        numpy.interp,
        _knots,
        dtypes=("float64",),
        bad=[(ValueError, (ONES, ONES[0], ONES[:, 0]))],
        points=KNOTS,
    ),
    Record(
        "convolve",
        numpy.convolve,
        lambda make: [
            (make(m), make(n), mode)
            for m, n in [(make.n + 2, 2), (2, 4), (3, 3)]
            for mode in ("full", "same", "valid")
        ],
        dtypes=INTEGERS + LAPACK[1:],
        bad=[(ValueError, (ONES, ONES, "full")), (ValueError, (ONES[0], ONES[0, :0], "full"))],
        points=GAPS,
    ),
    Record(
        "draw",
        lambda call, parameters: call(numpy, parameters),
        lambda make: [(_scaled_draw, [make(3)])],
        dtypes=("float64",),
        meta=False,
        differentiable=False,
    ),
    _transform("fft"),
    _transform("ifft"),
    _transform("rfft", REAL),
    _transform("irfft"),
]
