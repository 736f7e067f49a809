"""Tied vectors under jit, capture, checkpoint and vmap."""

import gc

import numpy
import pytest
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import dispatch
import functionalize
import fusers
import ops
from dispatch.autograd.node import Node
from tests.support.ties import (
    METRIC,
    WAYS,
    assert_is_slope,
    checkpointed,
    curved,
    first_of_two,
    loss_of,
    matrices,
    stages,
)


@pytest.mark.parametrize("way", WAYS)
def test_every_transform_tells_the_two_kinds_apart(way):
    a, smooth = matrices(1, 1)[1], "u = v[:, np.argsort(w)[:2]]; x @ u @ u.T * r.sum()"
    right, refused = (WAYS[way](*stages(ops, text)) for text in (smooth, "v * r ** 2 @ vt"))
    for _ in range(2):
        assert_is_slope(right(ops.array(a)), loss_of(numpy, smooth), a)
        with pytest.raises(LinAlgError, match="off the tie"):
            refused(ops.array(a))


@pytest.mark.parametrize("border", [fusers.jit, checkpointed])
def test_vectors_are_followed_out_of_a_call_that_gives_only_their_products(border):
    @border
    def parts(a):
        v = ops.linalg.eigh(a)[1]
        return a @ v, a * 0 + v

    def square(a):
        moved, v = parts(a)
        return (v * (v * moved).sum(0) ** 2 @ v.T)[0, 1]

    apart = matrices(1, 2)[1]
    expected = (apart @ METRIC + METRIC @ apart)[0, 1]
    for _ in range(2):
        assert (ops.grad(square)(apart) * METRIC).sum() == pytest.approx(expected)
        with pytest.raises(LinAlgError, match="off the tie"):
            ops.grad(square)(matrices(1, 1)[1])


@pytest.mark.parametrize(
    "text",
    [
        "v * w.prod() @ vt",
        "np.linalg.qr(a)[0]",
        "rest = np.linalg.svd(data @ a)[0][:, 4:]; rest @ rest.T",
    ],
)
@pytest.mark.parametrize("way", ["vmap of grad", "grad of vmap"])
def test_a_batch_of_factorings_takes_no_call_for_each_sample(way, text):
    loss = loss_of(ops, text)
    batched = {
        "vmap of grad": ops.vmap(ops.grad(loss)),
        "grad of vmap": ops.grad(lambda a: ops.vmap(loss)(a).sum()),
    }[way]
    counts = []
    for size in (3, 7):
        stack = ops.stack([matrices(1, 1.5 + k / 10)[1] for k in range(size)])
        with dispatch.record(below=dispatch.DispatchKey.Autograd) as calls:
            found = batched(stack)
        counts.append(len(calls))
        assert_allclose(found, [ops.grad(loss)(a) for a in stack], 1e-9, 1e-9)
    assert counts[0] == counts[1]


def test_vectors_may_be_indexed_by_a_mask_beside_an_array():
    text = "(v[:, :, None] * x[0])[np.eye(4) > 0, np.arange(4)] ** 2"
    a = matrices(1, 2)[1]
    found = first_of_two(ops.vmap(ops.grad(loss_of(ops, text))))(ops.array(a))
    assert_is_slope(found, loss_of(numpy, text), a)


LOGARITHM = "v * np.log(w) @ vt"


@pytest.mark.parametrize("first", [1, 2])
def test_jit_keeps_a_trace_for_values_that_tie_and_one_for_those_that_do_not(first):
    compiled = fusers.jit(ops.grad(loss_of(ops, LOGARITHM)))
    for second in [first, first, 3 - first] * 3:
        a = matrices(1, second)[1]
        assert_is_slope(compiled(ops.array(a)), loss_of(numpy, LOGARITHM), a)
    assert compiled.misses == 2


def test_a_trace_that_draws_makes_way_when_values_come_to_part():
    slope, ours, theirs = ops.grad(loss_of(ops, LOGARITHM)), *map(ops.random.default_rng, (0, 0))
    compiled = fusers.jit(lambda a: slope(a * (1 + ours.random(1))))
    for second in [1] * 2 + [2] * 6:
        a = ops.array(matrices(1, second)[0])
        assert_allclose(compiled(a), slope(a * (1 + theirs.random(1))), 1e-9, 1e-9)
    assert compiled.misses == 5


def test_a_captured_gradient_needs_to_have_met_a_tie():
    slope = ops.grad(loss_of(ops, LOGARITHM))
    tied, apart = (matrices(1, second)[1] for second in (1, 2))
    graph = functionalize.capture(slope, ops.array(tied))
    for a in (tied, matrices(1, 1)[0], apart):
        assert_is_slope(graph(ops.array(a))[0], loss_of(numpy, LOGARITHM), a)
    with pytest.raises(RuntimeError, match="tie"):
        functionalize.capture(slope, ops.array(apart))(ops.array(tied))


@pytest.mark.parametrize("way", ["grad of jit", "out of jit", "checkpoints", "vmap of grad"])
def test_backward_at_a_tie_leaves_nothing_for_the_collector(way):
    slope, a = WAYS[way](*stages(ops, f"x @ ({LOGARITHM})")), ops.array(matrices(1, 1)[1])
    for _ in range(2):
        slope(a)
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        slope(a)
        gc.collect()
        assert not [each for each in gc.garbage if isinstance(each, ops.Tensor | Node)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


def test_a_compiled_loop_may_read_the_vectors():
    def loss(np, a):
        w, v = np.linalg.eigh((a + a.T) / 2)
        square = v * 0
        for i in range(4):
            for j in range(4):
                for k in range(4):
                    square[j, k] += v[j, i] * w[i] ** 2 * v[k, i]
        return curved(square.ravel())

    compiled = fusers.jit(lambda a: loss(ops, a))
    for a in (*matrices(1, 2), matrices(1, 1)[1]):
        assert_is_slope(ops.grad(compiled)(a), lambda a: loss(numpy, a), a)
