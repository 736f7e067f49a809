"""LAPACK's routines, and the operators that their derivatives and those of products call."""

import numpy
from numpy.linalg import LinAlgError

import ops._matrices.lengths  # noqa: F401 (it is loaded on first use)
from tests.ops.records import COMPLEX, Record
from tests.support.points import Refused, Smooth

ONES = numpy.ones((2, 3))
LAPACK = ("int16", "float32", "float64", *COMPLEX)
INEXACT = LAPACK[1:]
NOT_SQUARE = [(LinAlgError, (ONES,))]

RANK_ONE = numpy.outer([0.1, 0.2, 0.7], [1, 3, 2])
SINGULAR = [numpy.zeros((3, 3)), RANK_ONE, RANK_ONE + numpy.diag([1.0, 0, 0])]
# Two of its eigenvalues tie up to rounding, and all three singular values of the rotation do.
TIED = numpy.eye(3) + numpy.outer([0.3, 0.7, 1.1], [0.3, 0.7, 1.1])
ROTATION = numpy.linalg.qr(TIED).Q
HOLED = numpy.stack([TIED, numpy.full((3, 3), numpy.nan)])


def _first(np, result):
    return result[0]


def _matrix(make, *batch):
    """Hermitian and well conditioned, as far as its lower triangle says."""
    return make(*batch, 3, 3, low=-1, high=1) + numpy.diag([5, 9, 14]).astype(make.dtype)


def _matrices(make):
    return [(_matrix(make),), (_matrix(make, 2).mT,)]


def _triangles(make):
    return [(a, triangle) for (a,) in _matrices(make) for triangle in "LU"]


def _square(name, reference=None, samples=_matrices, dtypes=LAPACK, **fields):
    reference = reference or getattr(numpy.linalg, name)
    return Record(name, reference, samples, dtypes, NOT_SQUARE, **fields)


def _oblong(name, reference, *choices, dtypes=LAPACK, **fields):
    """One column at most completes a basis, since a choice among more has no derivative."""
    shapes = [(3, 3), (2, 3, 2), (2, 3), (0, 2, 2)]
    return Record(
        name,
        reference,
        lambda make: [
            (_with_full_rank(make, *shape), *rest) for shape in shapes for rest in choices
        ],
        dtypes,
        [(LinAlgError, (ONES[0], *choices[0]))],
        **fields,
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


def _slopes_of_cofactors(a, step):
    """Those of three rows are quadratic, so a central difference is exact."""
    wide, dtype = numpy.result_type(a, "f8"), numpy.result_type(a, 1.0)
    a, step = a.astype(wide), step.astype(wide)
    return ((_cofactors(a + step) - _cofactors(a - step)) / 2).astype(dtype)


def _live_terms(a, b, gradients):
    a, b = a[..., None], b[..., None, :, :]
    is_dead = ((a == 0) & ("a" in gradients)) | ((b == 0) & ("b" in gradients))
    return numpy.where(is_dead, 0, a * b).sum(-2)


def _gradients_and_factors(make):
    a, b = make(2, 3, 4), make(4, 3)
    if not make.smooth:
        a[0, :2, 1] = b[2, 1:] = 0
        b[1, 0] = a[1, 0, 2] = numpy.nan
    return [(a, b, gradients) for gradients in ("a", "b", "ab")]


def _tied(samples):
    """For an operator whose arguments are functions of each other, so that none can vary alone.
    tests/ops/_matrices/test_matrix_points.py checks the derivatives that it has a part in."""
    return lambda make: [] if make.smooth else samples(make)


def _rounded_away(dtype):
    """Those of `v * (1 + w) @ v.T` at values that the weights have lost, and its two ramps."""
    weights = [[1, 1], [1, 2], [6**0.5, 2], [0, 0]]
    products, *probes = (numpy.array(SWAP, dtype) * numpy.array(x, dtype) * 2 for x in weights)
    return *numpy.array([[0, TINY], [0, 0]], dtype), [products], probes, "L"


def _known(name, cases, dtypes=("float32", "float64"), **fields):
    """`cases` pair the arguments, with lists for floating arrays, with the results."""

    def arrays(items, dtype):
        return tuple(numpy.array(x, dtype) if type(x) is list else x for x in items)

    def reference(*args):
        dtype = args[0].dtype
        for given, results in cases:
            if all(map(numpy.array_equal, arrays(given, dtype), args)):
                return arrays(results, dtype) if results[1:] else arrays(results, dtype)[0]
        raise AssertionError(f"{name} has no such case")

    def samples(make):
        return [arrays(given, make.dtype) for given, _ in cases]

    return Record(name, reference, _tied(samples), dtypes, **fields)


YES, NO = numpy.array(True), numpy.array(False)
EYE, ZEROS, SWAP, TURN = [[1, 0], [0, 1]], [[0, 0], [0, 0]], [[0, 1], [1, 0]], [[0, 1], [-1, 0]]
TINY = 2.0**-60
PAIR, NO_PAIR, NEITHER = numpy.array(SWAP, bool), numpy.zeros((2, 2), bool), numpy.zeros(2, bool)

RECORDS = [
    Record(
        "solve",
        numpy.linalg.solve,
        lambda make: [(_matrix(make), make(2, 3, 2)), (_matrix(make, 2), make(3, 1))],
        LAPACK,
        bad=[(LinAlgError, (ONES, ONES)), (ValueError, (numpy.eye(3), ONES))],
        points=[Smooth(HOLED, TIED, through=_first), Smooth(TIED, numpy.zeros((3, 1)))],
    ),
    Record(
        "solve_triangular",
        lambda a, b, is_lower: numpy.linalg.solve(numpy.tril(a) if is_lower else numpy.triu(a), b),
        lambda make: [
            (_matrix(make), make(2, 3, 2), True),
            (_matrix(make, 2), make(3, 1), False),
        ],
        LAPACK,
        bad=[(LinAlgError, (ONES, ONES, True)), (ValueError, (numpy.eye(3), ONES, True))],
        ulps=16,
        cancels=True,
    ),
    Record(
        "solve.quick",
        numpy.linalg.solve,
        lambda make: [(_matrix(make), make(2, 3, 2)), (_matrix(make, 2), make(3, 1))],
        LAPACK,
        bad=[(LinAlgError, (ONES, ONES)), (ValueError, (numpy.eye(3), ONES))],
    ),
    _square("inv", points=[Smooth(HOLED, through=_first)]),
    _square(
        "cholesky",
        points=[Smooth(numpy.eye(3)), Smooth(numpy.where(numpy.tri(3), TIED, numpy.nan))],
    ),
    _square(
        "det",
        points=[*[Smooth(a, order=3, step=0.1) for a in SINGULAR], Smooth(HOLED, through=_first)],
    ),
    _square(
        "slogdet",
        lambda a: tuple(numpy.linalg.slogdet(a)),
        points=[
            Smooth(HOLED, through=lambda np, r: r[1][0]),
            Refused(SINGULAR[0], error=LinAlgError, match="Singular"),
        ],
    ),
    # The phase of a complex eigenvector is arbitrary, and so has no derivative to check.
    Record(
        "eigh",
        lambda a, triangle: tuple(numpy.linalg.eigh(a, triangle)),
        _triangles,
        LAPACK[:3],
        [(LinAlgError, (ONES, "L"))],
        points=[
            Smooth(TIED, "U", through=lambda np, r: r[1][:, :2] @ r[1][:, :2].T),
            Refused(TIED, "L", through=lambda np, r: r[1]),
        ],
    ),
    Record(
        "eigvalsh",
        numpy.linalg.eigvalsh,
        _triangles,
        LAPACK,
        [(LinAlgError, (ONES, "L"))],
        points=[Smooth(TIED, "L", order=1, through=lambda np, w: w**2 @ np.ones(3))],
    ),
    _square(
        "eigvals",
        samples=_with_rotation,
        meta=False,
        points=[Smooth(TIED, order=1, through=lambda np, w: (w**2).sum().real)],
    ),
    _square("eig", lambda a: tuple(numpy.linalg.eig(a)), _with_rotation, meta=False),
    _oblong(
        "qr",
        lambda a, is_full: tuple(numpy.linalg.qr(a, "complete" if is_full else "reduced")),
        (False,),
        points=[Refused(RANK_ONE, False), Refused(ONES.T[:, :1], True)],
    ),
    _oblong(
        "svd",
        lambda a, is_full: tuple(numpy.linalg.svd(a, is_full)),
        (False,),
        (True,),
        dtypes=LAPACK[:3],
        points=[
            Smooth(ROTATION, True, through=lambda np, r: r[0] @ r[2]),
            Refused(ROTATION, True, through=_first),
        ],
    ),
    _oblong(
        "svdvals", numpy.linalg.svdvals, (), points=[Smooth(RANK_ONE, order=1, through=_first)]
    ),
    # The larger cutoff drops the smallest singular value.
    _oblong(
        "pinv",
        numpy.linalg.pinv,
        (1e-15,),
        (0.8,),
        points=[Smooth(a, numpy.float64(0.2), step=1e-3) for a in (RANK_ONE, ROTATION)],
    ),
    Record(
        "lstsq",
        numpy.linalg.lstsq,
        lambda make: [
            (_with_full_rank(make, rows, columns), make(rows, 2), cutoff)
            for rows, columns in [(4, 2), (3, 3), (2, 3)]
            for cutoff in (1e-15, 0.8)
        ],
        LAPACK,
        bad=[(LinAlgError, (ONES, ONES.T, 0.1))],
        meta=False,
    ),
    _square(
        "cofactors",
        _cofactors,
        _with_singular,
        ulps=64,
        cancels=True,
        points=[Smooth(a) for a in SINGULAR],
    ),
    Record(
        "cofactor_slopes",
        _slopes_of_cofactors,
        lambda make: [(a, make(3, 3)) for (a,) in _with_singular(make)],
        INEXACT,
        ulps=256,
        cancels=True,
        points=[Smooth(a, TIED) for a in SINGULAR],
    ),
    Record("matmul.chain", _live_terms, _gradients_and_factors, INEXACT, ulps=64, cancels=True),
    Record(
        "mend_product",
        lambda plain, *args: _live_terms(*args),
        _tied(lambda make: [(a @ b, a, b, which) for a, b, which in _gradients_and_factors(make)]),
        INEXACT,
        ulps=64,
        cancels=True,
    ),
    Record(
        "einsum_unless_finite",
        lambda result, operands, subscripts: numpy.einsum(subscripts, *operands),
        _tied(
            lambda make: (
                [(x, [x], "i") for x in [make(2)]] + [(make(2) + numpy.inf, [make(2)], "i")]
            )
        ),
        INEXACT,
    ),
    Record(
        "refusing",
        lambda x, is_bad, reason, order: x,
        lambda make: [(make(2), NO, "no", 0), (make(2), YES, "no", 3)],
        INEXACT,
        bad=[(LinAlgError, (ONES, YES, "no", 0))],
        points=[Refused(ONES, YES, "no derivative", 1)],
    ),
    Record(
        "refusing_later",
        lambda x, is_bad, order, reason: x,
        lambda make: [(make(2), NO, 1, 0), (make(2), YES, 4, 1)],
        INEXACT,
        points=[Refused(ONES, YES, 1, 0)],
    ),
    Record(
        "assumed",
        lambda flags, answer: numpy.array(answer),
        lambda make: [(NO_PAIR, False), (PAIR, True)],
        ("bool",),
        bad=[(RuntimeError, (PAIR, False)), (RuntimeError, (NO_PAIR, True))],
    ),
    Record(
        "weighted",
        lambda a, weights, values, left, right, *_: left * weights @ right.conj().T,
        _tied(
            lambda make: [
                (make(3, 2), *[make(2).real] * 2, make(3, 2), make(2, 2), None, None, True)
            ]
        ),
        INEXACT,
        ulps=16,
        cancels=True,
    ),
    Record(
        "track",
        lambda a, factors, kind: [*factors, numpy.zeros((5, 2), a.dtype), numpy.zeros((), a.dtype)],
        _tied(lambda make: [(make(3, 2), [make(2), make(3, 2)], "singular")]),
        INEXACT[:2],
    ),
    _known(
        "near_pairs",
        [
            (([2, 2], "L", 1, False, False), (YES, [0, 0], [1, 2], [2 * 6**0.5, 4], PAIR)),
            (([1, 2], "L", 1, False, True), (NO, [0, 0], [0, 0], [0, 0], NO_PAIR)),
            (([0, TINY], "L", 1, False, False), (NO, [0, 0], [0, 0], [0, 0], NO_PAIR)),
            (([0, TINY], "L", 1, False, True), (YES, [TINY] * 2, [1, 2], [6**0.5, 2], PAIR)),
        ],
        ulps=2,
    ),
    Record(
        "free_pairs",
        lambda values, *_: [NO, PAIR & (values[0] == values[1])],
        _tied(
            lambda make: [
                (*numpy.array([values, [0, 0]], make.dtype), [products], [], "L", True, False)
                for values, products in [
                    ([1, 1], numpy.array(SWAP, make.dtype)),
                    ([1, 2], numpy.array(TURN, make.dtype)),
                ]
            ]
        ),
        INEXACT[:2],
        bad=[(LinAlgError, (*ONES.T[:2], [numpy.array(TURN, float)], [], "L", True, False))],
    ),
    Record(
        "drowned_pairs",
        lambda values, _, products, *rest: [PAIR, numpy.array(SWAP, values.dtype)],
        _tied(lambda make: [_rounded_away(make.dtype)]),
        INEXACT[:2],
        ulps=16,
    ),
    _known("real_elements", [(([1, 1], SWAP, ZEROS), (PAIR,))]),
    _known(
        "bases_along",
        [((SWAP, [1, 2], [1, 1], EYE, EYE, False), (numpy.arange(2), ZEROS + ZEROS, NO))],
    ),
    _known(
        "basis_free",
        [((EYE, SWAP, 0), (YES,))],
        bad=[(LinAlgError, (numpy.eye(2), numpy.array(TURN, float), 0))],
    ),
    _known("matching", [(([1, 2, 3], [2, 3, 1]), (numpy.array([1, 2, 0]),))]),
    _known(
        "dependent_columns",
        [(([[1, 2], [0, 0]], numpy.array([True, False])), (numpy.array([False, True]),))],
        bad=[(LinAlgError, (numpy.array([[1.0, 2], [0, 0]]), ~NEITHER))],
    ),
]
