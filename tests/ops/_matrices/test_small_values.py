"""A matrix that is almost zero has values far apart for their size, which `exp` may not tell."""

import numpy
import pytest
import scipy.linalg
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import ops
from tests.support.ties import (
    DATA,
    FACTORINGS,
    STEP,
    WAYS,
    assert_is_slope,
    loss_of,
    matrices,
    stages,
)

APART = matrices(1, 2)[1]
SCALES = [("d", 10.0**-k) for k in (13, 14, 15, 16, 18, 30)]
SCALES += [("f", 10.0**-k) for k in (6, 7, 8, 10, 15)]
# With their slopes at zero.
WEIGHTS = {
    "np.exp(w)": 1,
    "1 / (1 + w)": -1,
    "np.log(1 + w)": 1,
    "np.exp(w) - 1": 1,
    "np.cos(w)": 0,
}


def function_of(a, kind, weights):
    if kind == "svd":
        v, w, _ = ops.linalg.svd(a)
    else:
        w, v = getattr(ops.linalg, kind)(a if kind == "eig" else (a + a.T.conj()) / 2)
    inverse = ops.linalg.inv(v) if kind == "eig" else v.T.conj()
    return v * eval(weights, {"np": ops, "w": w}) @ inverse


@pytest.mark.parametrize("kind", FACTORINGS)
@pytest.mark.parametrize("weights", WEIGHTS)
@pytest.mark.parametrize(("dtype", "scale"), SCALES)
def test_a_function_of_a_tiny_matrix_has_the_slope_that_it_has_at_zero(dtype, scale, weights, kind):
    seed = (STEP if kind == "eig" else STEP + STEP.T).astype(dtype)
    a = (APART + (kind == "eig") * STEP / 9) / 4
    slope = ops.grad(lambda a: (function_of(a, kind, weights).real * seed).sum())
    expected = seed * WEIGHTS[weights]
    if kind == "svd":
        # Of `sqrt(a @ a.T)`.
        expected = 2 * scipy.linalg.solve_sylvester(a, a, expected) @ a
    assert_allclose(slope((a * scale).astype(dtype)), expected, 0, 1e-11 if dtype == "d" else 3e-5)


@pytest.mark.parametrize("scale", [1e-13, 1e-16, 1e-24])
@pytest.mark.parametrize(
    ("kind", "a", "weights", "factor"),
    [
        ("eigh", APART + 1j * (STEP - STEP.T), "np.exp(-1j * w)", -1j),
        ("eig", STEP - STEP.T + APART / 9, "np.exp(w)", 1),
    ],
    ids=["eigh", "eig"],
)
def test_so_has_one_with_complex_vectors(kind, a, weights, factor, scale):
    step = 1j * (STEP - STEP.T) + STEP + STEP.T if kind == "eigh" else STEP.T

    def loss(t):
        return (function_of(a * scale + t * step, kind, weights) * DATA[:4]).real.sum()

    expected = (factor * step * DATA[:4]).real.sum()
    assert ops.grad(loss)(0.0) == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("shape", [(4, 4), (6, 4), (4, 6)])
@pytest.mark.parametrize("scale", [1e-13, 1e-16, 1e-24])
def test_an_odd_function_of_tiny_singular_values_has_its_slope(scale, shape):
    def loss(a):
        u, s, vh = ops.linalg.svd(a, full_matrices=False)
        return (u * (ops.exp(s) - ops.exp(-s)) @ vh * seed).sum()

    a, seed = numpy.resize(DATA, shape), numpy.resize(DATA[::-1], shape)
    assert_allclose(ops.grad(loss)(a * scale), 2 * seed, 0, 1e-11)


@pytest.mark.parametrize("kind", FACTORINGS)
@pytest.mark.parametrize("power", [-44, -52, -56, -100])
@pytest.mark.parametrize(
    "text",
    [
        "v * np.sqrt(w / w[-1]) @ vt",
        "v * (w / w[-1]) ** 2 @ vt",
        "v / w @ vt * w.sum()",
        "v * np.exp(w / w.sum()) @ vt",
        "v * np.maximum(w - 0.6 * w[-1], 0) @ vt / w[0]",
        "u @ ut * (w[:2].sum() / w.sum())",
        "np.outer(v[:, 3], vt[3]) * w[2] / w[3]",
        "v * r / w.sum() @ vt",
    ],
)
def test_weights_with_no_unit_are_as_exact_at_any_scale(text, power, kind):
    loss = loss_of(ops, text, kind)
    assert_is_slope(
        ops.grad(loss)(APART * 2.0**power) * 2.0**power, loss_of(numpy, text, kind), APART
    )


@pytest.mark.parametrize("top", [1e-3, 1e-4, 1e-6, 1e-9])
@pytest.mark.parametrize(
    "weights",
    [
        "1 / s",
        "s / (s * s + t * t)",
        "np.log(s)",
        "np.maximum(s - t, 0)",
        "1 / (1 + np.exp(-s / t / 9))",
    ],
)
def test_weights_in_the_unit_of_a_small_float32_matrix_keep_their_digits(weights, top):
    def loss(np, a):
        u, s, vh = np.linalg.svd(a, full_matrices=False)
        return (u * eval(weights, {"np": np, "s": s, "t": top / 50}) @ vh * DATA.astype("f")).sum()

    left, _, right = numpy.linalg.svd(DATA[::-1], full_matrices=False)
    a = (left * numpy.logspace(0, -3, 4) * top @ right).astype("f")
    steps = numpy.eye(a.size).reshape(-1, *a.shape) * top * 1e-8
    expected = [(loss(numpy, a + h) - loss(numpy, a - h)) / (2e-8 * top) for h in steps]
    slope = ops.grad(lambda a: loss(ops, a))(a)
    assert_allclose(slope.ravel(), expected, 0, 1e-5 * numpy.abs(expected).max())


@pytest.mark.parametrize("kind", FACTORINGS)
def test_a_kink_that_the_weights_have_lost_is_refused(kind):
    with pytest.raises(LinAlgError, match="differ only by rounding error"):
        ops.grad(loss_of(ops, "v * (1 + np.maximum(w - 2.5e-18, 0)) @ vt", kind))(APART * 1e-18)


@pytest.mark.parametrize("scale", [1e-13, 1e-24])
def test_a_tiny_matrix_may_tie_too(scale):
    text = "v * np.exp(w) @ vt"
    a = matrices(1, 1)[1] * scale
    assert_is_slope(ops.grad(loss_of(ops, text))(a), loss_of(numpy, text), a)


@pytest.mark.parametrize("way", WAYS)
def test_every_transform_finds_the_slope_at_a_tiny_matrix(way):
    text = "v * np.exp(w) @ vt"
    slope = WAYS[way](*stages(ops, text))
    for a in (APART, APART * 1e-17, matrices(1, 1)[1], APART * 1e-14):
        assert_is_slope(slope(ops.array(a)), loss_of(numpy, text), a)


def test_weights_that_have_lost_their_values_have_no_second_derivative():
    with pytest.raises(LinAlgError, match="second derivatives"):
        ops.hessian(loss_of(ops, "v * np.exp(w) @ vt"))(APART * 1e-17)


@pytest.mark.parametrize("text", ["u @ ut + w.sum() / unit", "v * np.sqrt(w / unit) @ vt"])
def test_others_keep_theirs(text):
    def scaled(np, unit):
        loss = loss_of(np, text.replace("unit", repr(unit)))
        return lambda t: loss((APART + t * STEP) * unit)

    below, at, above = map(scaled(numpy, 1.0), (-1e-4, 0, 1e-4))
    curvature = ops.grad(ops.grad(scaled(ops, 2.0**-60)))(0.0)
    assert curvature == pytest.approx((above - 2 * at + below) / 1e-8, rel=1e-5)
