import numpy
import pytest
from numpy.testing import assert_allclose

import ops
from tests.support import batch_pitfalls

each_pitfall = pytest.mark.parametrize(
    "pitfall", [fn for name, fn in vars(batch_pitfalls).items() if name.startswith("batch_")]
)
X, V = numpy.random.default_rng(0).normal(size=(2, 6, 5))


def point_for(pitfall):
    """Zeros are a tie, at which an order has no derivative."""
    x = X.copy()
    x[2, 1:3] *= pitfall is not batch_pitfalls.batch_products_with_zero_factors
    return x


def slope(fn, x):
    return (numpy.array(fn(x + 1e-6 * V)) - numpy.array(fn(x - 1e-6 * V))) / 2e-6


@each_pitfall
@pytest.mark.parametrize("axis", [0, 1, 2])
@pytest.mark.parametrize("size", [1, 3, 5, 6])
def test_vmap_is_a_loop(pitfall, axis, size):
    """A misplaced batch axis would hide behind a shape error unless it is as long as another."""
    shape = [8, 7]
    shape.insert(axis, size + 2)
    larger = numpy.random.default_rng(size).normal(size=shape)
    ours, inner = ops.array(larger), (slice(1, -1),) * 3
    got = ops.vmap(lambda x: pitfall(ops, x), axis, axis)(ours[inner])
    wanted = [pitfall(numpy, x) for x in numpy.moveaxis(larger[inner], axis, 0)]
    assert_allclose(got, numpy.stack(wanted, axis), 1e-12, 1e-12)
    assert_allclose(ours, larger, 1e-12, 1e-12)


@each_pitfall
def test_forward_mode_and_jacobians_match_finite_differences(pitfall):
    point = point_for(pitfall)
    wanted = slope(lambda x: pitfall(numpy, x), point)
    assert_allclose(ops.jvp(lambda x: pitfall(ops, x), [point], [V])[1], wanted, 1e-6, 1e-7)
    for jacobian in (ops.jacfwd, ops.jacrev, ops.jacobian):
        got = jacobian(lambda x: pitfall(ops, x))(point)
        assert_allclose(numpy.tensordot(got, V, 2), wanted, 1e-6, 1e-7)


@each_pitfall
def test_hessians_match_finite_differences(pitfall):
    point = point_for(pitfall)

    def loss(x):
        return ops.sin(pitfall(ops, x)).sum()

    wanted = slope(ops.grad(loss), point)
    for hessian in (ops.hessian(loss), ops.jacfwd(ops.jacfwd(loss)), ops.jacfwd(ops.grad(loss))):
        assert_allclose(numpy.tensordot(hessian(point), V, 2), wanted, 1e-5, 1e-5)
