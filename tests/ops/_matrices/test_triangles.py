"""Triangular solves, and the backward passes that use them, at sizes where they work by halves."""

from unittest import mock

import numpy
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

import ops
from ops._matrices.lapack import solve_triangular

RNG = numpy.random.default_rng(0)


def normal(shape, dtype):
    x = RNG.standard_normal(shape)
    return x + 1j * RNG.standard_normal(shape) if dtype is complex else x


@pytest.mark.parametrize("columns", [1, 70])
@pytest.mark.parametrize("is_lower", [True, False])
def test_an_ill_conditioned_triangle_is_solved_as_closely_as_by_lapack(is_lower, columns):
    x = numpy.linspace(0, 1, 150)
    a = numpy.linalg.cholesky(numpy.exp(-((x[:, None] - x) ** 2)) + 1e-10 * numpy.eye(150))
    a, exact = a if is_lower else a.T, normal((150, columns), float)
    theirs = scipy.linalg.solve_triangular(a, a @ exact, lower=is_lower)
    found = solve_triangular(numpy.where(a == 0, numpy.nan, a), a @ exact, is_lower)
    assert abs(found - exact).max() < 10 * abs(theirs - exact).max()


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("turn", [False, True])
def test_two_orders_through_a_large_factor_and_its_solve_match_finite_differences(dtype, turn):
    root, step, weights = normal((3, 2, 261, 261), dtype)
    a, b = root @ root.conj().mT + 99 * numpy.eye(261), normal((261, 2), dtype)
    step = step + step.conj().mT

    def loss(np, t):
        factor = np.linalg.cholesky(a + t * step)
        solution = np.linalg.solve(factor.mT if turn else factor, b)
        return (factor * weights).real.sum() + 100 * (abs(solution) ** 2).sum()

    behind, here, ahead = (loss(numpy, t) for t in (-1e-3, 0, 1e-3))
    slope = ops.grad(lambda t: loss(ops, t))
    assert_allclose(slope(0.0), (ahead - behind) / 2e-3, 1e-6)
    assert_allclose(ops.grad(slope)(0.0), (ahead - 2 * here + behind) / 1e-6, 1e-4)


def test_samples_that_share_a_matrix_are_solved_as_its_columns():
    a, b = normal((4, 4), float), normal((5, 4, 2), float)
    with mock.patch("numpy.linalg.solve", wraps=numpy.linalg.solve) as solve:
        found = ops.vmap(lambda b: ops.linalg.solve(a, b))(b)
    assert [call.args[1].shape for call in solve.call_args_list] == [(4, 10)]
    assert_allclose(found, numpy.linalg.solve(a, b))
