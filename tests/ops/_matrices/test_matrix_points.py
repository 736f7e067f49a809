"""Derivatives of linear algebra at ties, at zeros, and beside what `where` leaves out."""

import numpy
import pytest
from numpy.linalg import LinAlgError

import dispatch
import fusers
import ops
from ops import linalg
from tests.support.points import Known, Refused, Smooth

each_dtype = pytest.mark.parametrize("dtype", [float, complex])


def noise(*shape, dtype=float, seed=5):
    real, imag = numpy.random.default_rng(seed).normal(size=(2, *shape))
    return real + 1j * imag if dtype is complex else real


def rotation(n, dtype=float, seed=1):
    return numpy.linalg.qr(noise(n, n, dtype=dtype, seed=seed)).Q


def hermitian(values, dtype=float):
    q = rotation(len(values), dtype)
    return q * values @ q.conj().T


def oblong(values, rows, columns, dtype=float):
    count = len(values)
    return rotation(rows, dtype)[:, :count] * values @ rotation(columns, dtype, 2)[:count]


def check(point, function):
    point.check(lambda *args: function(ops, *args), lambda *args: function(numpy, *args))


def refused(function, *args, order=1):
    check(Refused(*args, error=LinAlgError, order=order), function)


def projector(columns):
    return columns @ columns.conj().mT


def lower_projector(np, a):
    return projector(np.linalg.eigh(a).eigenvectors[..., :-1])


def top_pair(np, a):
    values, vectors = np.linalg.eigh(a, "U")
    return values[..., -1, None, None] * projector(vectors[..., -1:])


def sum_of_exponentials(np, a):
    return np.exp(np.linalg.eigvalsh(a)).sum()


def log_of_squares(np, a):
    return np.log((np.linalg.eigh(a, "U").eigenvalues ** 2).sum())


@pytest.mark.parametrize("f", [lower_projector, top_pair, sum_of_exponentials, log_of_squares])
@pytest.mark.parametrize("gap", [0, 1e-13, 1e-9, 1e-6])
@each_dtype
def test_tied_eigenvalues_do_no_harm_to_what_is_smooth(f, gap, dtype):
    values = numpy.array([1, 1 + gap, 1 + 2 * gap, 3])
    check(Smooth(numpy.stack([hermitian(values, dtype), numpy.diag(values)]), tolerance=1e-4), f)


def polar_factor(np, a):
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def best_of_rank_one(np, a):
    u, s, vh = np.linalg.svd(a)
    return s[0] * u[:, :1] @ vh[:1]


def trailing_spaces(np, a):
    u, _, vh = np.linalg.svd(a)
    return projector(u[:, 1:]), projector(vh[1:].mT)


def nuclear_norm(np, a):
    return np.linalg.norm(a, "nuc")


def spectral_norm(np, a):
    return np.linalg.norm(a, 2)


def sum_of_cosines(np, a):
    return np.cos(np.linalg.svdvals(a)).sum()


def pseudoinverse(np, a):
    return np.linalg.pinv(a, 0.1)


def fit(np, a):
    x, _, _, values = np.linalg.lstsq(a, a[:, :2] ** 2, 0.1)
    return x, (values**2).sum()


ANY_RANK = [sum_of_cosines, pseudoinverse, fit]
ONLY_THE_LARGEST = [best_of_rank_one, trailing_spaces, spectral_norm]
SINGULAR_CASES = [
    *[(f, (2, 2, 2)) for f in (polar_factor, nuclear_norm, *ANY_RANK)],
    *[(f, (3, 1, 1)) for f in ONLY_THE_LARGEST],
    *[(f, (3, 0, 0)) for f in (*ONLY_THE_LARGEST, *ANY_RANK)],
    *[(f, (2, 2, 0)) for f in ANY_RANK],
    (sum_of_cosines, (0, 0, 0)),
]


@pytest.mark.parametrize(("f", "values"), SINGULAR_CASES)
@pytest.mark.parametrize("shape", [(3, 3), (5, 3), (3, 4)])
@each_dtype
def test_tied_and_zero_singular_values_do_no_harm_to_what_is_smooth(f, values, shape, dtype):
    diagonal = numpy.eye(shape[0], 3, dtype=dtype) * values @ numpy.eye(3, shape[1])
    for a in (oblong(values, *shape, dtype), diagonal):
        check(Smooth(a, step=2e-3), f)


def test_the_polar_factor_of_a_rotation_differentiates_in_single_precision():
    weights = noise(3, 3).astype("f4")
    for seed in range(20):
        q = rotation(3, seed=seed).astype("f4")
        got = ops.grad(lambda a: (polar_factor(ops, a) * weights).sum())(q)
        numpy.testing.assert_allclose(got, (weights - q @ weights.T @ q) / 2, atol=1e-5)


def test_an_elastic_energy_differentiates_at_rest():
    def energy(np, a):
        u, values, vh = np.linalg.svd(a)
        return ((a - u @ vh) ** 2).sum() + (values.prod() - 1) ** 2

    check(Smooth(numpy.eye(3), order=1), energy)


def function_of(np, a, f):
    values, vectors = np.linalg.eigh(a)
    return vectors * f(values) @ vectors.conj().T


@pytest.mark.parametrize("values", [(1, 1, 1, 3), (0, 0, 0, 2, 2), (1, 1 + 1e-13, 1 + 1e-10, 3)])
@each_dtype
def test_a_function_of_a_matrix_has_a_gradient_at_a_tie(values, dtype):
    for a in (hermitian(values, dtype), numpy.diag(values).astype(dtype)):
        check(Smooth(a, order=1, tolerance=1e-4), lambda np, a: function_of(np, a, np.exp))


@each_dtype
def test_a_function_of_the_identity_has_a_gradient(dtype):
    weights = noise(3, 3)
    slope = ops.grad(lambda a: (function_of(ops, a, ops.exp).real * weights).sum())
    want = numpy.e * (numpy.tril(weights + weights.T) - numpy.diag(weights.diagonal()))
    for a in (hermitian([1, 1, 1], dtype), numpy.eye(3, dtype=dtype)):
        numpy.testing.assert_allclose(slope(a).to_numpy(), want, atol=1e-9)


@each_dtype
def test_shrinking_tied_singular_values_has_a_gradient(dtype):
    def shrunk(np, a):
        u, values, vh = np.linalg.svd(a, full_matrices=False)
        return u * np.maximum(values - 0.5, 0) @ vh

    check(Smooth(oblong([2, 2, 0], 4, 3, dtype), order=1), shrunk)


def test_a_function_of_a_large_matrix_is_not_refused_for_its_close_values():
    x = noise(200, 220)
    a, weights = x @ x.T / 220, noise(200, 200)
    slope = ops.grad(lambda a: (function_of(ops, a, lambda w: w) * weights).sum())
    want = numpy.tril(weights + weights.T) - numpy.diag(weights.diagonal())
    numpy.testing.assert_allclose(slope(a.astype("f4")), want, atol=0.02)


def root_and_exponential(np, a):
    values, vectors = np.linalg.eigh(a)
    return [vectors * f(values) @ vectors.T for f in (np.sqrt, np.exp)]


def general_exponential(np, a):
    values, vectors = np.linalg.eig(a)
    return vectors * np.exp(values) @ np.linalg.inv(vectors)


def put_together(np, a, f=lambda values: values):
    u, values, vh = np.linalg.svd(a, full_matrices=False)
    return u * f(values) @ vh


TIED, TALL = hermitian([1, 1, 3]), noise(5, 2)
HIDDEN_SLOPES = {
    "two functions at a tie": (root_and_exponential, TIED),
    "element of an exponential": (lambda np, a: function_of(np, a, np.exp)[0, 1], numpy.eye(2)),
    "sum of a logarithm": (lambda np, a: function_of(np, a, np.log).sum(), numpy.eye(2)),
    "element of a logarithm": (lambda np, a: function_of(np, a, np.log)[0, 1], numpy.eye(2)),
    "element of a logarithm beside another value": (
        lambda np, a: function_of(np, a, np.log)[0, 1],
        numpy.diag([1.0, 1, 2]),
    ),
    "element of a stretch's logarithm": (
        lambda np, a: put_together(np, a, np.log)[0, 1],
        numpy.diag([1.0, 1, 2]),
    ),
    "element beyond a tall matrix's rank": (
        lambda np, a: put_together(np, a)[2, 1],
        numpy.array([[1.0, 0], [0, 0], [0, 0]]),
    ),
    "element of the logarithm of no stretch": (
        lambda np, a: put_together(np, a, np.log)[0, 1],
        numpy.eye(2),
    ),
    "element of a zero": (lambda np, a: put_together(np, a)[0, 1], numpy.zeros((2, 2))),
    "element of a general exponential": (
        lambda np, a: general_exponential(np, a)[0, 1].real,
        numpy.diag([1.0, 1, 2]),
    ),
    "propagator": (lambda np, a: function_of(np, a, lambda w: np.exp(-1j * w)), TIED + 0j),
    "propagator at rest": (
        lambda np, a: function_of(np, a, lambda w: np.exp(-1j * w))[1, 0],
        numpy.zeros((3, 3), complex),
    ),
    "thermal state": (
        lambda np, a: function_of(np, a, lambda w: (x := np.exp(-w)) / x.sum()),
        TIED,
    ),
    "exponential of rounding errors": (
        lambda np, a: function_of(np, a, np.exp),
        hermitian([-2e-16, 1e-16, 3e-16]),
    ),
}


@pytest.mark.parametrize("case", HIDDEN_SLOPES)
def test_a_slope_that_the_factors_hide_is_found(case):
    function, a = HIDDEN_SLOPES[case]
    check(Smooth(a, order=1), function)


@pytest.mark.parametrize("unit", [1e-12, 1e-20])
def test_tiny_values_are_not_taken_for_ties(unit):
    def loss(a):
        values, vectors = linalg.eigh(a)
        return (vectors * values @ vectors.T)[2, 0] / a[0, 0] + vectors[1, 0] ** 2

    a = hermitian([1, 2, 4])
    numpy.testing.assert_allclose(ops.grad(loss)(a * unit) * unit, ops.grad(loss)(a), 1e-9)


DEPENDENT = numpy.array([[0.1, 0.3, 1], [0.2, 0.6, 5], [0.7, 2.1, 2]])
REFUSALS = {
    "one tied vector": (lambda np, a: np.linalg.eigh(a)[1][:, 0] ** 2, TIED),
    "one tied singular vector": (lambda np, a: np.linalg.svd(a)[0][:, 1] ** 2, TIED),
    "one tied general vector": (lambda np, a: np.linalg.eig(a)[1][:, 1] * [1, 2], numpy.eye(2)),
    "eigenvector's phase": (lambda np, a: np.linalg.eigh(a)[1], hermitian([1, 2, 3], complex)),
    "singular vector's phase": (lambda np, a: np.linalg.svd(a)[0], noise(2, 2, dtype=complex)),
    "phase with no largest element": (
        lambda np, a: np.linalg.eig(a)[1],
        numpy.array([[0.0, -1], [1, 0]]),
    ),
    "svd's completion": (lambda np, a: np.linalg.svd(a)[0], TALL),
    "svd's completion by rows": (lambda np, a: np.linalg.svd(a)[2], TALL.T),
    "qr's completion": (lambda np, a: np.linalg.qr(a, "complete")[0], TALL),
    "polar factor of low rank": (polar_factor, oblong([2, 0], 4, 2)),
    "dependent columns": (lambda np, a: np.matmul(*np.linalg.qr(a)), DEPENDENT),
    "defective matrix": (lambda np, a: np.linalg.eigvals(a) ** 2, numpy.array([[1.0, 1], [0, 1]])),
}


@pytest.mark.parametrize("case", REFUSALS)
def test_what_rests_on_lapacks_choice_is_refused(case):
    refused(*REFUSALS[case])


@pytest.mark.parametrize(
    "differentiate",
    [
        ops.jacrev,
        lambda f: ops.grad(fusers.jit(f)),
        lambda f: fusers.jit(ops.grad(f)),
        lambda f: ops.grad(lambda a: ops.checkpoint(f, a)),
        lambda f: lambda a: ops.vmap(ops.grad(f))(a[None]),
        lambda f: ops.grad(lambda a: ops.vmap(f)(a[None]).sum()),
    ],
)
@pytest.mark.parametrize("corner", [0, 1])
def test_a_slope_that_the_factors_hide_is_found_under_any_transform(differentiate, corner):
    def element(a):
        values, vectors = linalg.eigh(a)
        logarithm = vectors * ops.log(values) @ vectors.T
        return logarithm[0, 1] + corner * logarithm[2, 2]

    slope = differentiate(element)
    for second, secant in [(3, numpy.log(3) / 2), (1, 1), (1, 1), (3, numpy.log(3) / 2)]:
        found = slope(ops.diag([1.0, second, 2])).reshape(3, 3)
        numpy.testing.assert_allclose(found, [[0, 0, 0], [secant, 0, 0], [0, 0, corner / 2]])


@pytest.mark.parametrize(
    "form",
    [
        "u * f @ vh", "u @ (f[:, None] * vh)", "u @ np.diag(f) @ vh",
        "np.einsum('ij,j,jk', u, f, vh)", "(u[:, None] * vh.T * f).sum(-1)",
        "sum(x * np.outer(a, b) for x, a, b in zip(f, u.T, vh))",
    ],
)  # fmt: skip
@pytest.mark.parametrize(
    ("a", "hidden", "seen"),
    [
        (numpy.diag([1.0, 1, 2]), (1, 0), (2, 0)),
        (numpy.diag([1.0, 0, 2, 0])[:, :3], (3, 1), (3, 0)),
        (numpy.diag([1.0, 0, 2, 0])[:3], (1, 3), (1, 0)),
    ],
)
def test_of_a_loss_with_a_hidden_slope_no_part_is_left_out(form, a, hidden, seen):
    def loss(np, a, place):
        u, f, vh = np.linalg.svd(a, full_matrices=False)
        f = np.log(f) if a.shape == (3, 3) else f
        matrix = eval(form, {"np": np, "u": u, "f": f, "vh": vh})
        return matrix[place] + matrix[2, 2]

    step = 1e-6 * noise(*a.shape)
    for place in (hidden, seen):
        change = (loss(numpy, a + step, place) - loss(numpy, a - step, place)) / 2
        slope = ops.grad(lambda a, place: loss(ops, a, place))(a, place)
        assert (slope * step).sum() == pytest.approx(change, rel=1e-6)


@pytest.mark.parametrize("f", [lower_projector, sum_of_exponentials])
def test_a_third_derivative_at_a_tie_is_refused(f):
    refused(f, TIED, order=3)


def test_a_second_derivative_that_would_be_noise_is_refused():
    refused(lambda np, a: function_of(np, a, np.sqrt), hermitian([1, 1 + 1e-9, 3]), order=2)
    refused(lambda np, a: function_of(np, a, np.sqrt), TIED, order=2)
    refused(lambda np, a: (np.linalg.eigvals(a) ** 2).sum(), numpy.eye(2), order=2)


@pytest.mark.parametrize("text", ["np.linalg.eigh(a + a.T)[1] ** 2", "np.linalg.svd(a)[2] ** 2"])
def test_forward_mode_differentiates_the_gradient_of_vectors(text):
    def loss(np, a):
        return (eval(text) * noise(3, 3, seed=1)).sum()

    a, step = noise(2, 3, 3)
    above, at, below = (loss(numpy, a + h * step) for h in (1e-4, 0, -1e-4))
    product = ops.jvp(ops.grad(lambda a: loss(ops, a)), (a,), (step,))[1]
    assert (product * step).sum() == pytest.approx((above - 2 * at + below) / 1e-8, rel=1e-5)


def test_two_gradients_of_tied_values_are_not_mixed_up():
    a = ops.array(TIED, requires_grad=True)
    values = linalg.eigvalsh(a)
    slopes = [
        dispatch.autograd.gradients((values**n).sum(), [a], create_graph=True)[0] for n in (2, 3)
    ]
    with pytest.raises(LinAlgError, match="one gradient"):
        (slopes[0][1, 0] + slopes[1][2, 0]).backward()


def test_general_eigenvectors_differentiate_whatever_their_phase():
    def moduli(np, a):
        values, vectors = np.linalg.eig(a)
        return abs(vectors) ** 2, values

    check(Smooth(numpy.array([[0.0, -1], [1, 0]])), moduli)


def test_eigenvalues_get_their_own_gradients_in_whatever_order_they_come():
    a, step = noise(2, 150, 150)
    values, vectors = numpy.linalg.eig(a)
    slopes = numpy.linalg.solve(vectors, step @ vectors).diagonal()
    want = slopes[abs(values - numpy.linalg.eigvals(a)[70]).argmin()].real
    got = ops.grad(lambda a: linalg.eigvals(a)[70].real)(a)
    assert (got * step).sum().item() == pytest.approx(want, 1e-8)


def test_qr_differentiates_up_to_the_first_dependent_column():
    check(Smooth(DEPENDENT), lambda np, a: np.linalg.qr(a).Q[:, 0])
    check(Smooth(DEPENDENT[:, [0, 2, 1]], step=1e-4), lambda np, a: np.linalg.qr(a))


@pytest.mark.parametrize("values", [(2, 1, 1e-12), (2, 1, 0), (2, 0, 0), (0, 0, 0)])
@each_dtype
def test_a_determinant_differentiates_to_any_order_at_any_rank(values, dtype):
    stack = numpy.stack([oblong(values, 3, 3, dtype), numpy.diag(values)])
    check(Smooth(stack, order=3, step=0.1), lambda np, a: np.linalg.det(a))


@pytest.mark.parametrize("ord", [None, 1, 2, 3, 0.5, -1, 0, numpy.inf, -numpy.inf])
@each_dtype
def test_a_vector_norm_is_flat_at_zero(ord, dtype):
    point = Known(numpy.zeros(3, dtype), gradients=(0,), curvatures=(0,))
    point.check(lambda x: linalg.norm(x, ord))


@pytest.mark.parametrize("ord", ["fro", "nuc", 1, 2, -1, -2, numpy.inf, -numpy.inf])
def test_a_matrix_norm_is_flat_at_zero(ord):
    point = Known(numpy.zeros((3, 2)), gradients=(0,), curvatures=(0,))
    point.check(lambda x: linalg.norm(x, ord))


@pytest.mark.parametrize(("ord", "slope"), [(0.5, [1.5, 0, 3]), (-1, 0), (1, [1, 0, 1])])
def test_an_element_of_zero_gets_no_gradient_from_a_norm(ord, slope):
    Known(numpy.array([4.0, 0, 1]), gradients=(slope,)).check(lambda x: linalg.norm(x, ord))


def test_at_a_kink_no_choice_of_lapacks_shows_in_a_norm():
    q, a = rotation(3), oblong([2, 0, 0], 3, 3)
    numpy.testing.assert_allclose(ops.grad(linalg.norm)(q, 2), q / 3, atol=1e-14)
    numpy.testing.assert_allclose(ops.grad(linalg.norm)(a, "nuc"), a / 2, atol=1e-14)


@pytest.mark.parametrize("ord", [1.0, 2.0, 2.5, -1.5])
def test_the_order_of_a_norm_has_a_derivative(ord):
    check(Smooth(numpy.array([1.0, -2, 3]), ord), lambda np, x, p: np.linalg.norm(x, p))


def test_the_order_of_a_matrix_norm_has_none():
    with pytest.raises(TypeError, match="derivative"):
        ops.grad(lambda p: linalg.norm(numpy.eye(2), p))(2.0)


# Each gives one result for each item of `x`, from that item and `w`.
BY_ITEM = {
    "matrix by vector": lambda x, w: x[:, 0] @ w[0],
    "vector by matrix": lambda x, w: w[0] @ x[:, 0].T,
    "matrices": lambda x, w: ops.tanh(x[:, 0] @ w) @ w,
    "transposed": lambda x, w: (w @ x[:, 0].T).T,
    "stack": lambda x, w: w @ x @ w,
    "vectors": lambda x, w: ops.stack([row @ w[0] for row in x[:, 0]]),
    "einsum": lambda x, w: ops.einsum("bij,jk,ki->b", x, w, w),
    "power": lambda x, w: linalg.matrix_power(x + w, -2),
    "solve": lambda x, w: linalg.solve(x + w, w),
    "right sides": lambda x, w: linalg.solve(w, x[:, 0].T).T,
    "det": lambda x, w: linalg.det(x + w),
    "slogdet": lambda x, w: linalg.slogdet(x + w)[1],
    "eigh": lambda x, w: linalg.eigh((x + w).mT).eigenvectors ** 2,
    "eigvalsh": lambda x, w: linalg.eigvalsh(x + w, "U"),
    "qr": lambda x, w: linalg.qr(x + w).R,
    "norm": lambda x, w: linalg.norm(x[:, 0] @ w, axis=1),
    "fft": lambda x, w: abs(ops.fft.fft(x[:, 0] @ w)),
}


@pytest.mark.parametrize("case", BY_ITEM)
@pytest.mark.parametrize("hole", [numpy.nan, numpy.inf])
@pytest.mark.parametrize("wrap", [lambda f: f, fusers.jit], ids=["plain", "jit"])
def test_what_where_leaves_out_adds_nothing_to_two_derivatives(case, hole, wrap):
    x, w = noise(3, 2, 2), noise(2, 2, seed=6) + 3 * numpy.eye(2)
    holed, is_whole = x.copy(), numpy.array([True, False, True])
    holed[1, 0, 1] = hole

    def loss(w, x, is_whole):
        return (ops.where(is_whole, BY_ITEM[case](x, w).T, 0) ** 2).sum()

    def curvature(loss):
        return ops.grad(lambda *args: (ops.grad(loss)(*args) ** 2).sum())

    for derivative in (ops.grad, curvature):
        want = derivative(loss)(w, ops.array(x[is_whole]), ops.ones(2, bool))
        found = derivative(wrap(loss))
        for _ in range(2):
            got = found(w, ops.array(holed), ops.array(is_whole))
            numpy.testing.assert_allclose(got, want, 1e-9, 1e-12, equal_nan=False)


def test_a_singular_matrix_that_is_left_out_does_not_stop_slogdet():
    stack = numpy.stack([2 * numpy.eye(2), numpy.ones((2, 2))])
    got = ops.grad(lambda a: linalg.slogdet(a).logabsdet[0])(stack)
    assert got.tolist() == [[[0.5, 0], [0, 0.5]], [[0, 0], [0, 0]]]


def test_what_is_not_left_out_keeps_its_nan_and_its_infinity():
    data = ops.array([[numpy.nan, 1, 1], [1, numpy.inf, -numpy.inf], [1, 1, numpy.inf]])
    weights = ops.array([[1.0, 0], [0, 2], [0, 3]])
    got = ops.grad(lambda w: (data @ w * weights).sum())(numpy.ones((3, 2)))
    numpy.testing.assert_equal(got.tolist(), [[numpy.nan, 5], [1, numpy.inf], [1, numpy.nan]])


def test_users_keys_see_the_products_of_backward():
    data, w = ops.array([[1.0, 2], [numpy.nan, 1]]), ops.ones((2, 2), requires_grad=True)
    loss = (data @ w)[0].sum()
    with dispatch.record() as calls:
        loss.backward()
    assert [call.op.name for call in calls].count("ops::matmul") == 1
    assert w.grad.tolist() == [[1, 1], [2, 2]]


@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "eig", "eigvals", "svd", "svdvals"])
def test_no_bit_changes_because_a_gradient_is_asked_for(name):
    a, options = noise(40, 40), {"UPLO": "U"} if name.startswith("eig") and "h" in name else {}
    got = getattr(linalg, name)(ops.array(a, requires_grad=True), **options)
    want = getattr(numpy.linalg, name)(a, **options)
    for ours, theirs in zip(got, want, strict=True):
        assert ours.tolist() == theirs.tolist()
