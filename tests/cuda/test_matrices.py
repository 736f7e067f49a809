"""Derivatives of linear algebra at special points are those of the CPU."""

import numpy
import pytest

import ops
from tests.ops._matrices import test_matrix_points as points


def two_derivatives(loss, w, *rest, device):
    w, *rest = (ops.array(each, device=device) for each in (w, *rest))
    curvature = ops.grad(lambda w: (abs(ops.grad(loss)(w, *rest)) ** 2).sum())
    return [ops.grad(loss)(w, *rest).to_numpy(), curvature(w).to_numpy()]


def check(loss, *args, tolerance=1e-9):
    found = [two_derivatives(loss, *args, device=device) for device in ("cuda", "cpu")]
    numpy.testing.assert_allclose(*found, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize(
    ("case", "dtype"), [("matrices", "f4"), ("stack", "c16"), ("matrix by vector", "f8")]
)
def test_what_where_leaves_out_adds_nothing(case, dtype):
    x, w = points.noise(3, 2, 2).astype(dtype), points.noise(2, 2, seed=6).astype(dtype)
    x[1, 0] = numpy.nan, numpy.inf

    def loss(w, x, is_whole):
        return (abs(ops.where(is_whole, points.BY_ITEM[case](x, w).T, 0)) ** 2).sum()

    check(loss, w, x, [True, False, True], tolerance=1e4 * numpy.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("f", "a"),
    [
        (points.lower_projector, points.TIED),
        (points.sum_of_exponentials, points.TIED),
        (points.polar_factor, points.oblong([2, 2], 3, 2)),
        (lambda np, a: np.linalg.det(a), points.DEPENDENT),
        (lambda np, a: np.linalg.qr(a).R ** 2, points.TALL),
        (lambda np, a: np.linalg.eigvals(a).real.sum(), points.DEPENDENT),
    ],
)
def test_ties_and_singular_matrices_differentiate(f, a):
    check(lambda a: ops.sin(f(ops, a)).sum(), a)


@pytest.mark.parametrize("case", ["propagator", "element beyond a tall matrix's rank"])
def test_a_slope_that_the_factors_hide_is_found(case):
    f, a = points.HIDDEN_SLOPES[case]
    slope = ops.grad(lambda a: ops.sin(f(ops, a).real).sum())
    found = [slope(ops.array(a, device=device)).to_numpy() for device in ("cuda", "cpu")]
    numpy.testing.assert_allclose(*found, atol=1e-9, equal_nan=False)
