"""Scans, sorting, LAPACK, Fourier transforms and random draws."""

import numpy

from tests.ops.records import COMPLEX, INTEGERS, REAL, Record
from tests.support.points import Known, Smooth

ONES = numpy.ones((2, 3))
LAPACK = ("int16", "float32", "float64", *COMPLEX)
NOT_SQUARE = [(numpy.linalg.LinAlgError, (ONES,))]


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


def _matrix(make, *batch):
    """Hermitian and well conditioned, as far as its lower triangle says."""
    return make(*batch, 3, 3, low=-1, high=1) + numpy.diag([5, 9, 14]).astype(make.dtype)


def _matrices(make):
    return [(_matrix(make),), (_matrix(make, 2).mT,)]


def _square(name, reference=None, samples=_matrices, dtypes=LAPACK, **fields):
    reference = reference or getattr(numpy.linalg, name)
    return Record(name, reference, samples, dtypes, NOT_SQUARE, **fields)


def _oblong(name, reference, *choices, dtypes=LAPACK):
    """One column at most completes a basis, since a choice among more has no derivative."""
    shapes = [(3, 3), (2, 3, 2), (2, 3), (0, 2, 2)]
    return Record(
        name,
        reference,
        lambda make: [
            (_with_full_rank(make, *shape), *rest) for shape in shapes for rest in choices
        ],
        dtypes,
        [(numpy.linalg.LinAlgError, (ONES[0], *choices[0]))],
    )


def _with_full_rank(make, *shape):
    scales = numpy.eye(*shape[-2:]) * [14, 9, 4][: shape[-1]]
    return make(*shape, low=-1, high=1) + scales.astype(make.dtype)


def _cofactors(a):
    minors = [
        [numpy.linalg.det(numpy.delete(numpy.delete(a, i, -2), j, -1)) for j in range(3)]
        for i in range(3)
    ]
    signs = numpy.array([[1, -1, 1], [-1, 1, -1], [1, -1, 1]], "i1")
    return numpy.moveaxis(numpy.array(minors), (0, 1), (-2, -1)) * signs


def _with_singular(make):
    singular = numpy.array([[1, 2, 3], [2, 4, 6], [1, 0, 1]], make.dtype)
    return _matrices(make) + [(singular,)] * (not make.smooth)


def _with_rotation(make):
    """A real matrix with complex eigenvalues among them."""
    turning = numpy.array([[1, -4, 0], [2, 1, 1], [0, 1, 5]], make.dtype)
    return [*_matrices(make), (turning + make(3, 3, low=-0.3, high=0.3),)]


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
    Record(
        "solve",
        numpy.linalg.solve,
        lambda make: [(_matrix(make), make(2, 3, 2)), (_matrix(make, 2), make(3, 1))],
        LAPACK,
        bad=[(numpy.linalg.LinAlgError, (ONES, ONES)), (ValueError, (numpy.eye(3), ONES))],
    ),
    _square("inv"),
    _square("cholesky"),
    _square("det"),
    _square("slogdet", lambda a: tuple(numpy.linalg.slogdet(a))),
    # The phase of a complex eigenvector is arbitrary, and so has no derivative to check.
    _square("eigh", lambda a: tuple(numpy.linalg.eigh(a)), dtypes=LAPACK[:3]),
    _square("eig", lambda a: tuple(numpy.linalg.eig(a)), _with_rotation, meta=False),
    _oblong(
        "qr",
        lambda a, is_full: tuple(numpy.linalg.qr(a, "complete" if is_full else "reduced")),
        (False,),
    ),
    _oblong(
        "svd",
        lambda a, is_full: tuple(numpy.linalg.svd(a, is_full)),
        (False,),
        (True,),
        dtypes=LAPACK[:3],
    ),
    _oblong("svdvals", numpy.linalg.svdvals, ()),
    # The larger cutoff drops the smallest singular value.
    _oblong("pinv", numpy.linalg.pinv, (1e-15,), (0.8,)),
    Record(
        "lstsq",
        numpy.linalg.lstsq,
        lambda make: [
            (_with_full_rank(make, rows, columns), make(rows, 2), cutoff)
            for rows, columns in [(4, 2), (3, 3), (2, 3)]
            for cutoff in (1e-15, 0.8)
        ],
        LAPACK,
        bad=[(numpy.linalg.LinAlgError, (ONES, ONES.T, 0.1))],
        meta=False,
    ),
    _square("cofactors", _cofactors, _with_singular, ulps=64, cancels=True),
    _transform("fft"),
    _transform("ifft"),
    _transform("rfft", REAL),
    _transform("irfft"),
]
