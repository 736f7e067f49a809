"""The rules for lengths of zero and for tied factors see across `jit`, `checkpoint` and loops."""

import functools

import numpy
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import fusers
import ops
from dispatch.autograd import gradients


def checkpointed(f):
    return functools.partial(ops.checkpoint, f)


BORDERS = {
    "jit": fusers.jit,
    "checkpoint": checkpointed,
    "nested": lambda f: checkpointed(checkpointed(fusers.jit(f))),
}


def chained(stages):
    def f(x):
        for stage in stages:
            x = stage(x)
        return x

    return f


def cut_up(stages, border):
    """The whole function, with a border after each stage, before it, or around each."""
    border = BORDERS[border]
    for k in range(1, len(stages)):
        yield chained([border(chained(stages[:k])), *stages[k:]])
        yield chained([*stages[:k], border(chained(stages[k:]))])
    yield chained([border(stage) for stage in stages])


def stored(n):
    table = ops.zeros(3)
    table[1:] = n[::-1]
    return table


# Each with its Hessian at zero, as a multiple of the identity.
OF_LENGTHS = {
    "cosine": ([ops.linalg.norm, lambda n: n / 2, ops.cos], -0.25),
    "moved": ([abs, stored, lambda t: (t**2).sum()], 2),
    "two results": ([ops.linalg.norm, lambda n: (n, n + 1), lambda p: p[1] * ops.exp(-p[0])], -1),
}


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("case", OF_LENGTHS)
def test_a_smooth_function_of_a_length_has_its_hessian_at_zero(case, border):
    stages, curvature = OF_LENGTHS[case]
    for f in cut_up(stages, border):
        for hessian in (ops.hessian(f), ops.hessian(f), ops.jacfwd(ops.grad(f))):
            assert_allclose(hessian(ops.zeros(2)), curvature * numpy.eye(2))


def batched(f):
    return lambda x: ops.vmap(f)(ops.array([x]))[0]


@pytest.mark.parametrize("border", ["jit", "checkpoint"])
@pytest.mark.parametrize(
    "third",
    [
        lambda f: ops.grad(ops.grad(ops.grad(f))),
        lambda f: ops.jacfwd(ops.jacfwd(ops.grad(f))),
        lambda f: batched(ops.grad(ops.grad(ops.grad(f)))),
    ],
)
def test_a_third_derivative_knows_a_length_again(third, border):
    stages = [lambda t: (t, abs(t) * (1 + t)), lambda p: ops.cos(p[1]) * ops.exp(p[0])]
    for f in cut_up(stages, border):
        # The series is 1 + t - 4 * t**3 / 3.
        assert third(f)(0.0) == pytest.approx(-8)


def lengths_in_a_loop(x):
    lengths = ops.zeros(2)
    for i in range(2):
        lengths[i] = abs(x[i]) / 2
    return lengths


def squares_in_a_loop(lengths):
    total = 0.0
    for i in range(2):
        total += lengths[i] ** 2
    return total


@pytest.mark.parametrize("compiled", [[0], [1], [0, 1]])
def test_a_length_is_followed_into_and_out_of_a_compiled_loop(compiled):
    stages = [lengths_in_a_loop, squares_in_a_loop]
    f = chained([fusers.jit(x, strict=True) if k in compiled else x for k, x in enumerate(stages)])
    for hessian in (ops.hessian(f), ops.jacfwd(ops.grad(f)), ops.jacfwd(ops.jacfwd(f))):
        assert_allclose(hessian(ops.zeros(2)), numpy.eye(2) / 2)


@pytest.mark.parametrize("border", BORDERS)
def test_a_result_of_an_opened_call_has_its_whole_gradient_and_its_hooks_run_once(border):
    both = BORDERS[border](lambda x: ((n := abs(x)), 3 * n))
    for _ in range(2):
        x, seen = ops.array([0.0, -2], requires_grad=True), []
        length, triple = both(x)
        length.register_hook(lambda gradient, seen=seen: seen.append(gradient.tolist()))
        loss = (length**2 + triple).sum()
        found = gradients(loss, [length, x], create_graph=True)
        assert [each.tolist() for each in found] == [[3, 7], [0, -7]]
        loss.backward()
        assert seen == [[3, 7], [3, 7]]
        assert x.grad.tolist() == [0, -7]


def eigh(a):
    return tuple(ops.linalg.eigh(a))


def logarithm_at(place):
    return [
        eigh,
        lambda p: (ops.log(p[0]), p[1] * 1, p[1].T),
        lambda p: p[1] * p[0] @ p[2],
        lambda m: m[place] + m[2, 2],
    ]


@pytest.mark.parametrize("border", BORDERS)
def test_a_slope_that_the_factors_hide_is_found(border):
    tied = numpy.diag([1.0, 1, 2])
    expected = [[0, 0, 0], [1, 0, 0], [0, 0, 0.5]]
    for f in cut_up(logarithm_at((0, 1)), border):
        for _ in range(2):
            assert_allclose(ops.grad(f)(tied), expected, atol=1e-12)
        assert_allclose(ops.vmap(ops.grad(f))(ops.array([tied])), [expected], atol=1e-12)


@pytest.mark.parametrize("border", ["jit", "checkpoint"])
@pytest.mark.parametrize("values", [ops.linalg.eigvalsh, lambda a: eigh(a)[0]])
def test_a_hidden_slope_is_refused_if_the_values_come_from_another_factoring(values, border):
    stages = [
        lambda a: (a, ops.log(values(a))),
        lambda p: (p[1], eigh(p[0])[1]),
        lambda p: (p[1] * p[0] @ p[1].T)[0, 1],
    ]
    for f in (chained(stages), *cut_up(stages, border)):
        assert ops.grad(f)(ops.diag([1.0, 3, 2]))[1, 0] == pytest.approx(numpy.log(3) / 2)
        with pytest.raises(LinAlgError, match="off the tie"):
            ops.grad(f)(ops.diag([1.0, 1, 2]))


APART = {
    "eigh": (lambda np, a: np.linalg.eigvalsh(a), lambda np, a: ((v := np.linalg.eigh(a)[1]), v.T)),
    "svd": (lambda np, a: np.linalg.svdvals(a), lambda np, a: np.linalg.svd(a)[::2]),
    "eig": (
        lambda np, a: np.linalg.eigvals(a),
        lambda np, a: ((v := np.linalg.eig(a)[1]), np.linalg.inv(v)),
    ),
}
TURN = numpy.linalg.qr(numpy.arange(9.0).reshape(3, 3) ** 2)[0]


@pytest.mark.parametrize("border", ["jit", "checkpoint"])
@pytest.mark.parametrize("kind", APART)
def test_tied_vectors_are_not_weighted_by_the_values_of_another_factoring(kind, border):
    values, vectors = APART[kind]
    stages = [
        lambda a: (a, values(ops, a) ** 2),
        lambda p: (p[1], *vectors(ops, p[0])),
        lambda p: (p[1] * p[0] @ p[2])[0, 1].real,
    ]
    step, apart = numpy.ones((3, 3)), TURN * [1, 3, 2] @ TURN.T
    for f in (chained(stages), *cut_up(stages, border)):
        # It is an element of the matrix's square.
        slope = (apart @ step + step @ apart)[0, 1]
        assert (ops.grad(f)(apart) * step).sum() == pytest.approx(slope)
        for tied in (numpy.diag([1.0, 1, 2]), TURN * [1, 1, 2] @ TURN.T):
            with pytest.raises(LinAlgError):
                ops.grad(f)(tied)


@pytest.mark.parametrize(
    "weighted",
    ["v @ ((d := ops.diag(w)) @ d) @ v.T", "v * ops.exp(w * a[0, :, None, None]) @ v.T"],
)
def test_the_values_of_another_factoring_are_followed_as_they_grow(weighted):
    def f(a):
        scope = {"ops": ops, "a": a, "v": eigh(a)[1], "w": ops.linalg.eigvalsh(a)}
        return eval(weighted, scope).sum()

    with pytest.raises(LinAlgError, match="same call"):
        ops.grad(f)(numpy.diag([1.0, 1, 2]))


def corotated(np, a):
    u, _, vh = np.linalg.svd(a)
    return ((a - u @ vh) ** 2).sum() + (np.linalg.svdvals(a).sum() - 2) ** 2


def leading_part(np, a):
    v = np.linalg.eigh(a + a.T)[1][:, -1:]
    return (v * np.linalg.eigvalsh(a + a.T)[-1:] @ v.T).sum()


@pytest.mark.parametrize(("f", "diagonal"), [(corotated, [1.0, 1, 1]), (leading_part, [1.0, 1, 2])])
def test_two_factorings_that_weight_no_tied_vector_have_their_derivatives(f, diagonal):
    a, step = numpy.diag(diagonal), numpy.arange(9.0).reshape(3, 3) / 9
    below, at, above = (f(numpy, a + h * step) for h in (-1e-4, 0, 1e-4))

    def slope(a):
        return (ops.grad(lambda a: f(ops, a))(a) * step).sum()

    assert slope(a) == pytest.approx((above - below) / 2e-4, 1e-6)
    assert (ops.grad(slope)(a) * step).sum() == pytest.approx((above - 2 * at + below) / 1e-8, 1e-4)


def scaled_in_a_loop(values, vectors):
    scaled = ops.zeros((3, 3))
    for i in range(3):
        for j in range(3):
            scaled[i, j] = vectors[i, j] * ops.log(values[j])
    return scaled


def test_a_slope_that_is_hidden_in_a_compiled_loop_is_found():
    scaled = fusers.jit(scaled_in_a_loop, strict=True)

    def loss(a, place):
        values, vectors = eigh(a)
        logarithm = scaled(values, vectors) @ vectors.T
        return logarithm[place] + logarithm[2, 2]

    tied = numpy.diag([1.0, 1, 2])
    assert ops.grad(loss)(tied, (2, 0))[2, 0] == pytest.approx(numpy.log(2))
    assert ops.grad(loss)(tied, (0, 1))[1, 0] == pytest.approx(1)


@pytest.mark.parametrize("border", BORDERS)
@pytest.mark.parametrize("values", [ops.linalg.eigvalsh, lambda a: eigh(a)[0]])
def test_a_function_of_tied_values_has_its_hessian(values, border):
    # The sum of the squares of a symmetric matrix's elements, of which the lower triangle is read.
    expected = numpy.diag((2 * numpy.eye(3) + 4 * numpy.tri(3, k=-1)).ravel())
    tied = ops.diag([1.0, 1, 2])
    for f in cut_up([values, lambda w: (w**2).sum()], border):
        for found in (ops.hessian(f)(tied), ops.vmap(ops.hessian(f))(tied[None])):
            assert_allclose(found.reshape(9, 9), expected, atol=1e-12)


def matrix_root(a):
    values, vectors = eigh(a)
    return vectors * ops.sqrt(values) @ vectors.T


@pytest.mark.parametrize("f", [abs, ops.linalg.norm, matrix_root, lambda a: eigh(a)[0]])
def test_a_first_derivative_opens_no_call_that_keeps_its_vectors_to_itself(f):
    a, compiled = ops.diag([1.0, 1, 2]), fusers.jit(f)
    for _ in range(2):
        ops.grad(lambda a: compiled(a).ravel()[-1] ** 2)(a)
    assert "backward of" in compiled.debug_info()


def test_factors_with_no_ties_open_no_call():
    stages = [fusers.jit(stage) for stage in logarithm_at((0, 1))]
    slope = ops.grad(chained(stages))(ops.diag([1.0, 3, 2]))
    assert slope[1, 0] == pytest.approx(numpy.log(3) / 2)
    assert all("backward of" in stage.debug_info() for stage in stages)


def test_a_checkpoint_of_a_compiled_function_takes_a_view():
    square = fusers.jit(lambda v: (v**2).sum())
    slope = ops.grad(lambda x: ops.checkpoint(square, (2 * x)[1:]))
    assert slope(ops.ones(3)).tolist() == [0, 8, 8]
