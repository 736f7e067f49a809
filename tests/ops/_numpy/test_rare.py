"""Functions that leave NumPy only for a gradient: against NumPy, and its finite differences."""

import math

import numpy
import pytest

import ops
from tests.support.samples import leaves

X = numpy.array([0.7, -1.3, 2.1, 0.4])
CALLS = """
np.asarray_chkfinite(x), np.asarray_chkfinite([x[0], 1], complex)
np.real_if_close(x + 1e-16j), np.real_if_close(x * 1j), np.real_if_close(x[0] + 0.01j, 0.1)
np.sort_complex(x), np.sort_complex(x * (1 + 1j))
np.unique(np.r_[x, x]), np.unique(x, True, True, True), np.unique(x, return_counts=True)
np.unique(np.stack([x, -x, x]), return_inverse=True, axis=0)
np.linalg.tensorinv(np.diag(x).reshape(4, 2, 2) + 1, 1)
np.linalg.tensorsolve(np.diag(x).reshape(2, 2, 4) + 1, x.reshape(2, 2))
np.linalg.tensorsolve(np.diag(x).reshape(2, 4, 2) + 1, x, axes=(0, 2))
np.polyadd(x, [1, 2]), np.polysub(x[0], x), np.polymul([0, 1, x[0]], x), np.polymul(x, 0)
np.polydiv(x, [x[0], 2]), np.polydiv([1, 2], x), np.polydiv(np.polymul(x, [1, 2]), x)[0]
np.polyder(x), np.polyder(x, 2), np.polyder(x, 0), np.polyder(x[:1])
np.polyint(x), np.polyint(x, 2, x[:2]), np.polyint([1, 2], 3, x[0])
np.poly(x), np.poly(x.reshape(2, 2)), np.poly([x[0] + 1j, x[0] - 1j]), np.poly([x[0] + 1j])
np.roots(x), np.roots([0, 1, x[2], -1]), np.roots([x[0], 1, 0]), np.roots(x[:1])
np.polyfit(x, x**3, 2), np.polyfit([0, 1, 2, 4], np.c_[x, -x * x], 1, w=x * x, cov=True)
np.polyfit(x, [1, 2, 0, 5], 1, full=True)[:4], np.polyfit(x, x * x, 1, cov="unscaled")
np.unwrap(3 * x), np.unwrap(np.outer(x, x), axis=0, period=x[0] + 0.01), np.unwrap(4 * x, 9)
[np.linalg.cond(x.reshape(2, 2), p) for p in (None, -2, 1, -1, "fro", np.inf)]
np.linalg.cond(np.stack([x, x**2]).reshape(2, 2, 2) + 1j), np.linalg.cond(np.c_[x, x**3])
np.geomspace(x[0], 9, 5), np.geomspace(x[1], -x[2:], 3, False, axis=1), np.geomspace(x[1], 2j, 3)
np.arange(x[1], x[2], x[0] / 3), np.arange(1, np.round(x[2]) + 1), np.arange(x[0], 3, dtype=int)
np.modf(x * 3), np.modf(x[1]), np.frexp(x * 3), np.frexp(x[0])
np.histogram([1, 2, 2, 5], 3, weights=x), np.histogram(x, [-1, 0.5, 2], weights=x * 1j)
np.histogram(x, 3), np.histogram(x, 2, (x[1] - 1, 1), True, x * x), np.histogram(x[:1], 3, density=True)
np.histogram([0, 1, 3], np.sort(x), density=True), np.histogram_bin_edges(x, 3)
np.histogram2d(x, x**2, (3, 4), weights=x), np.histogram2d(x, -x, [-2, 0, 3], density=True)
np.histogramdd(np.c_[x, x**2, -x], 3, [None, (0, 3), None], True, x * x), np.histogramdd([x], 3)
[np.pad(x, (2, 9), mode, reflect_type="odd") for mode in ("reflect", "symmetric")]
[np.pad(x.reshape(2, 2), (1, 2), mode) for mode in ("maximum", "mean", "median", "minimum")]
np.pad(x, 2, "mean", stat_length=(1, 3)), np.pad(x, 1, "empty")[1:-1], np.pad(x[:1], 2, "reflect", reflect_type="odd")
np.pad(np.outer(x, x), [(0, 2), (3, 1)], "linear_ramp", end_values=(x[0], 2))
np.pad(x.reshape(2, 2), 1, lambda line, widths, axis, options: line.__setitem__(0, line[2] * 2))
[getattr(np.random.default_rng(1), name)(x, x[0], (2, 4)) for name in ("normal", "laplace", "logistic", "gumbel", "lognormal")]
[(r.exponential(x * x), r.rayleigh(scale=x[0], size=2), r.gamma([1, 2], x[2]), r.uniform(x, 3), np.array(r.normal(x[0]))) for r in (np.random.default_rng(1), np.random.RandomState(1))]
[np.random.default_rng(1).multivariate_normal(x[:2], np.diag(x[2:]) + x[0], 3, method=way) for way in ("svd", "eigh", "cholesky")]
np.random.RandomState(1).multivariate_normal([x[0], 1], np.diag(x[2:]) + x[0]), np.random.RandomState(1).uniform(3, x)
np.vectorize(lambda a, b: a * b if a > b else np.sin(a))(x, x[::-1, None])
np.vectorize(lambda a: a * x[0] if a > 1 else 0.0)([0, 1, 2])
np.vectorize(lambda a, s, k: (a * len(s), k[0] * a), excluded="k")(x, ["a", "bc"] * 2, k=x)
np.vectorize(lambda a: 1 if a > 0 else a * a, otypes=[float])(x), np.vectorize(abs)(x[0])
np.vectorize(np.outer, signature="(n),(m)->(n,m)")(x.reshape(2, 2), x[:3])
np.vectorize(abs, otypes="d")(x[:0])
np.polynomial.polynomial.polyvalfromroots(x, x[:2] * 2), np.polynomial.polynomial.polyval(x[0], [x[1]])
np.polynomial.polynomial.polyvalfromroots(x[:2], x.reshape(2, 2) + 1, False)
""".strip().splitlines()  # noqa: E501
SERIES = """
{f}val(x, [1, 2, 3, 4, 5]), {f}val(0.3, x), {f}val([x, -x], np.outer(x, x[:2])), {f}val(x, x[:1])
{f}val(x, np.outer(x, x), False), {f}val2d(x, -x, np.outer(x, x)), {f}vander(x, 3)
{f}val3d(x, x, x**2, np.ones((2, 3, 2))), {f}grid2d(x, x[:2], np.outer(x, x[1:]))
{f}grid3d(x, [1, 2], x[0], np.ones((2, 3, 2))), {f}der(x, 2, 3), {f}der(np.outer(x, x), axis=1)
{f}int(x, 2, [1, 2], 0.5), {f}fit(x, x**3, 2, w=x), {f}fit(x, np.c_[x, x**4], [0, 2])
{c}([1, 2, 3], [0, 4])(x), {c}(x)(0.3), {c}(x, [0, 4]).deriv()(x), {c}(x).integ(1, 2).coef
{c}.fit([0, 1, 2, 4], x, 2)(x)
""".strip().splitlines()
CALLS += [
    line.format(f=f"np.polynomial.{module}.{prefix}", c=f"np.polynomial.{kind}")
    for module, prefix, kind in (
        ("polynomial", "poly", "Polynomial"), ("chebyshev", "cheb", "Chebyshev"),
        ("legendre", "leg", "Legendre"), ("laguerre", "lag", "Laguerre"),
        ("hermite", "herm", "Hermite"), ("hermite_e", "herme", "HermiteE"),
    )
    for line in SERIES
]  # fmt: skip


def total(results):
    weighted = [each.ravel() * numpy.arange(1, each.size + 1) * (1 + 2j) for each in results]
    return sum(each.real.sum() for each in weighted)


@pytest.mark.parametrize("call", CALLS)
def test_values_and_gradients_are_numpys(call):
    def results(np, x):
        return list(leaves(eval(call, {"np": np, "x": x})))

    leaf = ops.array(X, requires_grad=True)
    for x in (ops.array(X), leaf):
        for found, wanted in zip(results(ops, x), results(numpy, X), strict=True):
            assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
            assert numpy.allclose(found.tolist(), wanted, rtol=1e-12, atol=1e-12)
    steps = 1e-6 * numpy.eye(4)
    slopes = [(total(results(numpy, X + h)) - total(results(numpy, X - h))) / 2e-6 for h in steps]
    found = ops.grad(lambda x: total(results(ops, x)) + 0 * x.sum())(X)
    assert found.tolist() == pytest.approx(slopes, rel=1e-6, abs=1e-7)


def test_vectorize_gives_tensors_and_serves_as_a_decorator():
    @ops.vectorize(otypes=[float])
    def root(x):
        """Text."""
        assert type(x) is int
        return math.sqrt(x)

    assert type(root(ops.arange(3))) is ops.Tensor and root.__doc__ == "Text."
    assert ops.vectorize(str)(ops.arange(2)).tolist() == ["0", "1"]


def test_what_numpy_refuses_is_refused_with_a_gradient_too():
    x = ops.array([1, numpy.inf], requires_grad=True)
    for call in (
        ops.asarray_chkfinite,
        lambda x: ops.polyder(x, -1),
        lambda x: ops.roots(x[None]),
        lambda x: ops.polyfit(x, [1, 2], -1),
        lambda x: ops.random.normal(0, -x),
        lambda x: ops.random.default_rng().uniform(x[0], 0),
    ):
        with pytest.raises(ValueError):
            call(x)


@pytest.mark.parametrize("differentiate", [ops.grad, ops.jacfwd])
@pytest.mark.parametrize(
    "text",
    [
        "np.polyval(np.polymul(x, [1, 2]), 2)", "np.roots(x)[0]", "np.poly1d(x)(2.0)",
        "np.polyval(np.polydiv(x + [1, 1, 0], [1, 2, 0])[1], 2)",
    ],
)  # fmt: skip
def test_a_leading_coefficient_of_zero_does_not_lose_its_gradient(text, differentiate):
    f, step = eval(f"lambda np, x: {text}"), numpy.array([1e-6, 0, 0])
    slope, x = differentiate(lambda x: f(ops, x)), numpy.array([-0.5, 1, 2])
    wanted = (f(numpy, x + step) - f(numpy, x - step)) / 2e-6
    assert slope(x)[0] == pytest.approx(wanted)
    with pytest.raises((ValueError, TypeError), match="leading coefficient of zero"):
        slope(numpy.array([0.0, 1, 2]))
