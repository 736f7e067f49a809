"""Gradients of factorisations where LAPACK makes a choice, or the matrix is degenerate."""

import numpy
import pytest

import ops
from ops import linalg


def matrix(*shape, dtype=float):
    real, imag = numpy.random.default_rng(5).normal(size=(2, *shape))
    return real + 1j * imag if dtype is complex else real


def projector(columns):
    return columns @ columns.conj().mT


def polar_factor(a):
    u, _, vh = linalg.svd(a, full_matrices=False)
    return u @ vh


def best_of_rank_one(a):
    u, s, vh = linalg.svd(a)
    return s[0] * u[:, :1] @ vh[:1]


def null_spaces(a):
    u, s, vh = linalg.svd(a)
    return projector(u[:, len(s) - 1 :]), projector(vh[len(s) - 1 :].mT)


def complement(a):
    return projector(linalg.qr(a, "complete").Q[:, min(a.shape) - 1 :])


@pytest.mark.parametrize("function", [polar_factor, best_of_rank_one, null_spaces, complement])
@pytest.mark.parametrize("shape", [(5, 2), (3, 3), (2, 5)])
@pytest.mark.parametrize("dtype", [float, complex])
def test_what_does_not_depend_on_lapacks_choices_differentiates(function, shape, dtype):
    assert ops.gradcheck(function, (matrix(*shape, dtype=dtype),), order=2)


def nuclear_norm(a):
    return linalg.norm(a, "nuc")


def fit(a):
    return linalg.lstsq(a, a**2)[:2]


@pytest.mark.parametrize("function", [polar_factor, fit, linalg.pinv, nuclear_norm])
@pytest.mark.parametrize("shape", [(3, 3), (4, 2)])
def test_equal_singular_values_do_no_harm(function, shape):
    assert ops.gradcheck(function, (numpy.eye(*shape),))


def test_zero_singular_values_do_no_harm_to_the_largest():
    a = numpy.diag([2.0, 0, 0, 0])[:, :3]
    assert ops.gradcheck(best_of_rank_one, (a,))


def test_the_pseudoinverse_differentiates_among_matrices_of_one_rank():
    assert ops.gradcheck(
        lambda p, q: linalg.pinv(p @ q, 1e-10), (matrix(4, 2), matrix(2, 3)), order=2
    )


def test_a_third_derivative_matches_finite_differences():
    assert ops.gradcheck(
        lambda a: (linalg.svdvals(a), linalg.qr(a).R, linalg.pinv(a)), (matrix(3, 2),), order=3
    )
