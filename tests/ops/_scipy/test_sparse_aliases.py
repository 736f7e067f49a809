"""Random programs in which sparse matrices of live values share, hide and merge as SciPy's do."""

import copy
import random

import numpy
import ops.scipy.sparse
import pytest
import scipy.sparse

import ops

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

UNSORTED = [
    "sparse.csr_array((x[1:7], [2, 0, 1, 2, 0, 1], [0, 2, 3, 6]))",
    "sparse.csc_array((x[:6], [2, 0, 1, 2, 1, 0], [0, 2, 3, 6]))",
]
STARTS = [
    *UNSORTED,
    "sparse.csr_array((x[:6], [0, 2, 1, 0, 1, 2], [0, 2, 3, 6]))",
    "sparse.csc_array((x[:6], [0, 2, 1, 0, 1, 2], [0, 2, 3, 6]))",
    "sparse.coo_array((x[:6], ([2, 0, 0, 1, 2, 1], [0, 1, 1, 1, 2, 0])))",
    "sparse.dia_array((x.reshape(3, 3), [0, 1, -1]), shape=(3, 3))",
    "sparse.spdiags(x[:6].reshape(2, 3), [0, 1], 3, 3)",
    "sparse.diags_array([x[:3], x[3:5]], offsets=[0, -1])",
    "sparse.csr_array(x.reshape(3, 3))",
    "sparse.csc_array(x.reshape(3, 3) * 2)",
    "sparse.csr_array(x.reshape(3, 3) * (1 + 2j))",
    "sparse.lil_array(x.reshape(3, 3))",
]
ANY = [
    "B = A.T", "B = A.real", "B = A.copy()", "B = copy.copy(A)", "B = A.tocsr()",
    "B = A.tocsc()", "B = A.tocoo()", "B = A.tocoo(copy=True)", "B = type(A)(A)", "B = -A",
    "B = abs(A)", "B = A * 0", "B = A.conj(copy=False)", "B = A.astype(complex)", "A *= 2",
    "A /= 4", "x *= 2", "x[1] = 5", "A.setdiag(s)", "A.setdiag([s, 0], 1)", "A.nnz",
    "with quiet: A.nnz", "A.tocsr().data", "B = A.imag if A.dtype == complex else None",
]  # fmt: skip
STORED = ["A.data[:1] = s", "A.data *= 3", "A.data = A.data + 1", "A.sum_duplicates()"]
COMPRESSED = [
    "A[0, 0] = s", "A[1, 2] = s", "A[2, 1] = 0", "A[1] = s", "A[[0, 2], [2, 1]] = s", "B = A[::-1]",
    "B = A + A.T", "B = A - A.T", "A.sort_indices()",
]  # fmt: skip
STEPS = {
    "csr": ANY + STORED + COMPRESSED,
    "csc": ANY + STORED + COMPRESSED,
    "coo": ANY + STORED + ["A.eliminate_zeros()", "B = A.power(2)", "B = A.todia()"],
    "dia": ANY,
    "lil": [*ANY, "A[0, 1] = s", "A[2, 2] = 0"],
}


def run(sparse, x, seed, lines):
    """SciPy's run chooses the lines, and ours repeats them."""
    rng, x = random.Random(seed), x * 1
    scope = {"sparse": sparse, "x": x, "s": x[0] + 6, "copy": copy, "quiet": ops.no_grad()}
    pool = [eval(start := rng.choice(STARTS), scope)]
    # To make room for an entry, ours sorts what SciPy's leaves in any order.
    skipped = ("A[", "A.setdiag") if start in UNSORTED else ()
    for step in range(8):
        place = rng.randrange(len(pool))
        if sparse is scipy.sparse and step == len(lines):
            steps = [line for line in STEPS[pool[place].format] if not line.startswith(skipped)]
            lines.append(random.Random(f"{seed} {step}").choice(steps))
        kind = getattr(sparse, pool[place].__class__.__name__)
        scope |= {"A": pool[place], "B": None, "type": lambda _, kind=kind: kind}
        exec(lines[step], scope)
        pool += [] if scope["B"] is None else [scope["B"]]
    return x, pool


def total(sparse, x, seed, lines):
    x, pool = run(sparse, x, seed, lines)
    weights = numpy.arange(9.0).reshape(3, 3)
    return x.sum() + sum((each.toarray().real * weights).sum() for each in pool)


@pytest.mark.parametrize("seed", range(150))
def test_random_programs(seed):
    start, lines = numpy.array([1.0, -2, 0, 3, 4, 7, 0, 8, 9]), []
    x, expected = run(scipy.sparse, start, seed, lines)
    ours, found = run(ops.scipy.sparse, ops.array(start, requires_grad=True), seed, lines)
    assert ours.tolist() == x.tolist(), lines
    for a, b in zip(found, expected, strict=True):
        with ops.no_grad():
            assert numpy.allclose(a.toarray(), b.toarray()), lines
            assert a.format == b.format and (a.format == "dia" or a.nnz == b.nnz), lines
    # No zero moves, since what SciPy stores would change.
    step = 1e-6 * start * numpy.arange(1, 10)
    above, below = (total(scipy.sparse, start + h, seed, lines) for h in (step, -step))
    slope = ops.grad(lambda x: total(ops.scipy.sparse, x, seed, lines))(start)
    assert (slope * step).sum() == pytest.approx((above - below) / 2, rel=1e-6, abs=1e-9), lines


@pytest.mark.parametrize("format", ["csr", "csc"])
@pytest.mark.parametrize("name", ["sort_indices", "sum_duplicates", "eliminate_zeros", "__abs__"])
def test_a_matrix_that_reorders_in_place_goes_on_sharing_its_arrays(format, name):
    def totals(np, module, x):
        values = x * np.array([1, 0, 1, 1, 1, 1])
        places = np.array([2, 0, 1, 2, 0, 2]), np.array([0, 2, 3, 6])
        kind, weights = getattr(module, f"{format}_array"), numpy.arange(9.0).reshape(3, 3)
        matrix = kind((values, *places))
        getattr(matrix, name)()
        values += 1
        matrix *= 3
        again = kind((values, *places))
        return (matrix.toarray() * weights).sum() + (again.toarray() * weights**2).sum()

    start = numpy.arange(1.0, 7)
    wanted = totals(numpy, scipy.sparse, start)
    slopes = [totals(numpy, scipy.sparse, start + step) - wanted for step in numpy.eye(6)]
    value, found = ops.value_and_grad(lambda x: totals(ops, ops.scipy.sparse, x))(start)
    assert (value, found.tolist()) == (wanted, slopes)


@pytest.mark.parametrize("name", ["sort_indices", "sum_duplicates", "eliminate_zeros"])
def test_a_leaf_is_not_reordered_and_its_matrix_still_follows_it(name):
    values = ops.array([0.0, 2], requires_grad=True)
    matrix = ops.scipy.sparse.csr_array((values, [1, 0], [0, 2]))
    with pytest.raises(RuntimeError, match="copy=True"):
        getattr(matrix, name)()
    with ops.no_grad():
        values += 1
    assert (matrix.toarray().tolist(), matrix.nnz) == ([[3, 1]], 2)


@pytest.mark.parametrize(
    ("line", "at_zero"), [("A *= 3", 3), ("A.data *= 3", 0), ("A.data = A.data * 3", 0)]
)
def test_a_hidden_zero_is_scaled_with_its_matrix_and_is_constant_once_data_is_set(line, at_zero):
    def total(x):
        exec(line, scope := {"A": ops.scipy.sparse.csr_array(x)})
        return scope["A"].sum()

    assert ops.grad(total)(numpy.eye(2)).tolist() == [[3, at_zero], [at_zero, 3]]


def test_a_live_value_is_not_written_past_an_alias_of_a_constant_matrix():
    def trace(s, keeps_alias):
        matrix = ops.scipy.sparse.csr_array(numpy.eye(2))
        alias = matrix.T if keeps_alias else matrix.T.copy()
        matrix *= s
        return matrix.trace() + alias.trace()

    assert ops.grad(trace)(3.0, False) == 2
    with pytest.raises(ops.LostGradientError, match="shares its values"):
        ops.grad(trace)(3.0, True)


def sharing(module, format, values):
    places = {"coo": [([0, 1], [0, 1])], "dia": [[0]]}.get(format, [[0, 1], [0, 1, 2]])
    return getattr(module, f"{format}_array")((values, *places), shape=(2, 2))


@pytest.mark.parametrize(
    ("format", "line"),
    [
        *[(format, "matrix *= s") for format in ("csr", "csc", "coo", "dia")],
        *[(format, "matrix.setdiag(s)") for format in ("csr", "coo", "dia")],
        ("csr", "matrix[1, 1] = s"), ("csc", "matrix[[0, 1], [0, 1]] = s"),
        ("csr", "matrix[0, 1] = s"),
    ],
)  # fmt: skip
def test_a_live_write_to_a_constant_matrix_reaches_the_tensor_that_it_was_made_from(format, line):
    def total(np, module, s):
        values = np.array([1.0, 2])
        matrix = sharing(module, format, values)
        exec(line, {"matrix": matrix, "s": s})
        return matrix.sum() + 10 * values.sum()

    wanted, beyond = (total(numpy, scipy.sparse, s) for s in (3.0, 4.0))
    found = ops.value_and_grad(lambda s: total(ops, ops.scipy.sparse, s))(3.0)
    assert found == (wanted, beyond - wanted)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "dia"])
def test_a_live_write_that_an_array_would_miss_is_refused_and_changes_nothing(format):
    values = numpy.array([1.0, 2])
    matrix = sharing(ops.scipy.sparse, format, values)
    with pytest.raises(ops.LostGradientError, match="shares its values"):
        matrix *= ops.asarray(3.0, requires_grad=True)
    matrix *= 2
    assert (matrix.trace(), values.tolist()) == (6, [2, 4])


@pytest.mark.parametrize("format", ["bsr", "dok"])
@pytest.mark.parametrize("line", ["m *= s", "m /= s", "m[0, 0] = s", "m.setdiag(s)"])
def test_a_live_write_that_a_format_cannot_take_is_refused_and_changes_nothing(format, line):
    m = getattr(ops.scipy.sparse, f"{format}_array")(numpy.eye(4))
    with pytest.raises(ops.LostGradientError):
        exec(line, {"m": m, "s": ops.asarray(3.0, requires_grad=True)})
    assert m.toarray().tolist() == numpy.eye(4).tolist()
