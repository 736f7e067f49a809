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
np.polydiv(x, [x[0], 2]), np.polydiv([1, 2], x), np.polydiv(np.polymul(x, [1, 2]), x)
np.polyder(x), np.polyder(x, 2), np.polyder(x, 0), np.polyder(x[:1])
np.polyint(x), np.polyint(x, 2, x[:2]), np.polyint([1, 2], 3, x[0])
np.poly(x), np.poly(x.reshape(2, 2)), np.poly([x[0] + 1j, x[0] - 1j]), np.poly([x[0] + 1j])
np.roots(x), np.roots([0, 1, x[2], -1]), np.roots([x[0], 1, 0]), np.roots(x[:1])
np.vectorize(lambda a, b: a * b if a > b else np.sin(a))(x, x[::-1, None])
np.vectorize(lambda a: a * x[0] if a > 1 else 0.0)([0, 1, 2])
np.vectorize(lambda a, s, k: (a * len(s), k[0] * a), excluded="k")(x, ["a", "bc"] * 2, k=x)
np.vectorize(lambda a: 1 if a > 0 else a * a, otypes=[float])(x), np.vectorize(abs)(x[0])
np.vectorize(np.outer, signature="(n),(m)->(n,m)")(x.reshape(2, 2), x[:3])
np.vectorize(abs, otypes="d")(x[:0])
""".strip().splitlines()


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
    for call in (ops.asarray_chkfinite, lambda x: ops.polyder(x, -1), lambda x: ops.roots(x[None])):
        with pytest.raises(ValueError):
            call(x)
