"""Under `vmap` a loop stays compiled, and each sample takes its own branches."""

import numpy
import pytest

import fusers
import ops
from benchmarks.loops.loading import programs
from fusers.loops.sites import Way
from tests.support.loops import runs

A, B = numpy.random.default_rng(0).random((2, 3, 7))
WARP = programs("elements", ops)["time_warp"]


def halving(x, limit):
    steps, scale = 0, 1.0
    while x.max() > limit:
        x *= 0.5 + 0.1 * ops.sin(x[0])
        steps += 1
    else:
        scale = 2.0
    return scale * x.sum() + steps


def test_samples_take_their_own_branches_and_trip_counts():
    before = runs(halving)
    found = ops.vmap(fusers.jit(halving, strict=True), (0, None))(
        x := ops.array(A * [[1], [9], [99]]), 0.3
    )
    rows = [ops.array(each) for each in A * [[1], [9], [99]]]
    assert found.tolist() == [halving(row, 0.3) for row in rows]
    assert x.tolist() == [row.tolist() for row in rows] and runs(halving) == before + 3


def test_gradients_inside_and_outside_a_batch_are_compiled():
    compiled, plain = fusers.jit(WARP, strict=True), ops.grad(WARP, (0, 1))
    expected = numpy.array([plain(a, B[0]) for a in A])
    before = runs(WARP)
    inside = ops.vmap(ops.grad(compiled, (0, 1)), (0, None))(A, B[0])
    outside = ops.grad(lambda a, b: ops.vmap(compiled, (0, None))(a, b).sum(), (0, 1))(A, B[0])
    numpy.testing.assert_allclose(inside, expected.swapaxes(0, 1), atol=1e-14)
    numpy.testing.assert_allclose(outside[0], expected[:, 0], atol=1e-14)
    numpy.testing.assert_allclose(outside[1], expected[:, 1].sum(0), atol=1e-14)
    assert runs(WARP) == before + 9


def test_batches_nest_and_their_gradients_can_be_differentiated():
    compiled = fusers.jit(WARP, strict=True)
    table = ops.vmap(ops.vmap(compiled, (None, 0)), (0, None))(A, B)
    assert table.tolist() == [[WARP(a, b) for b in B] for a in A]
    second = ops.grad(lambda a: ops.sum(ops.vmap(ops.grad(compiled))(a, B) ** 2))(A)
    plain = ops.grad(lambda a, b: ops.sum(ops.grad(WARP)(a, b) ** 2))
    numpy.testing.assert_allclose(second, [*map(plain, A, B)], atol=1e-13)


def test_an_error_in_one_sample_is_raised():
    def kernel(x, k):
        total = 0.0
        for i in range(3):
            total += x[k + i]
        return total

    with pytest.raises(IndexError):
        ops.vmap(fusers.jit(kernel, strict=True))(A, numpy.array([0, 6, 1]))


@pytest.mark.parametrize("transform", [ops.grad, ops.vmap])
def test_jit_reaches_the_loops_inside_a_transform(transform):
    args = (A, B) if transform is ops.vmap else (A[0], B[0])
    before = runs(WARP, Way.EAGER)
    found = fusers.jit(transform(WARP))(*args)
    expected = [*map(WARP, A, B)] if transform is ops.vmap else ops.grad(WARP)(*args)
    numpy.testing.assert_allclose(found, expected, atol=1e-14)
    assert runs(WARP, Way.EAGER) > before
