"""The gradient of a view includes that of its own views, and not that of its base's others."""

import contextlib

import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey
from dispatch.autograd import gradients

WEIGHTS = numpy.arange(1.0, 13).reshape(3, 4)


def loss_of(h):
    return (h[0] * WEIGHTS[0]).sum() + (h.T[::-1][1:] * WEIGHTS.T[1:]).sum() + h[2, 3] * 7 + h.sum()


# The loss is linear, so this is its gradient.
WANTED = numpy.array([loss_of(each.reshape(3, 4)) for each in numpy.eye(12)]).reshape(3, 4)


@pytest.mark.parametrize("is_recorded", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda b: b.reshape(6, 4)[::2],
        lambda b: b[:12].reshape(4, 3).T,
        lambda b: b[12:].reshape(3, 4),
    ],
)
def test_every_way_of_asking_gets_the_gradient_of_a_view(view, is_recorded):
    x, seen = ops.ones(24, requires_grad=True), []
    watching = dispatch.record(below=DispatchKey.Functionalize)
    with watching if is_recorded else contextlib.nullcontext():
        base = x * 1
        h = view(base)
        loss = loss_of(h) + 100 * base[::-1].sum()
    assert gradients([loss], [h], retain_graph=True)[0].tolist() == WANTED.tolist()
    h.retain_grad()
    h.register_hook(lambda grad: seen.append(grad.tolist()) or 2 * grad)
    loss.backward()
    whole = numpy.full(24, 100.0)
    view(whole)[...] += 2 * WANTED
    assert seen == [WANTED.tolist()]
    assert (h.grad.tolist(), x.grad.tolist()) == ((2 * WANTED).tolist(), whole.tolist())


def test_views_of_views_each_get_their_own_gradient():
    x = ops.arange(4.0).requires_grad_()
    outer = (x * 1)[1:]
    inner = outer[::-1]
    loss = (inner[:2] ** 2).sum() + outer[0]
    found = gradients([loss], [inner, outer, x], create_graph=True)
    assert [each.tolist() for each in found] == [[6, 4, 0], [1, 4, 6], [0, 1, 4, 6]]
    assert gradients([found[1].sum()], [x])[0].tolist() == [0, 0, 2, 2]


def test_a_view_that_overlaps_itself_has_a_gradient_only_where_it_is_used_whole():
    h = ops.broadcast_to(ops.ones(2, requires_grad=True), (2, 2))
    assert gradients([h.sum()], [h])[0].tolist() == [[1, 1], [1, 1]]
    with pytest.raises(NotImplementedError, match="overlaps itself"):
        gradients([h[0].sum()], [h])


def test_a_checkpoint_may_take_views_of_a_view_that_it_is_given():
    x = ops.ones(12, requires_grad=True)
    h = (x * 1).reshape(3, 4)
    h.retain_grad()
    ops.checkpoint(loss_of, h).backward()
    assert h.grad.tolist() == x.grad.reshape(3, 4).tolist() == WANTED.tolist()
