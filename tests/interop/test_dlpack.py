import gc

import jax
import jax.numpy as jnp
import numpy
import pytest
import torch

import ops
from tests.ops.records import ALL

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.T,
    "sliced": lambda x: x[1:, ::2],
    "empty": lambda x: x[:0],
    "no axes": lambda x: x[1, 2, ...],
}
PEERS = {"torch": (torch.from_dlpack, torch.tensor), "jax": (jnp.from_dlpack, jnp.array)}


def grid(dtype="float64"):
    return (numpy.arange(1200).reshape(30, 40) % 7).astype(dtype)


@pytest.mark.parametrize("dtype", ALL)
@pytest.mark.parametrize("peer", PEERS)
def test_every_dtype_goes_both_ways(peer, dtype):
    take, make = PEERS[peer]
    data = grid(dtype)
    pending = ops.asarray(data) + data
    numpy.testing.assert_array_equal(numpy.asarray(take(pending)), data + data, strict=True)
    taken = ops.from_dlpack(make(data))
    assert isinstance(taken, ops.Tensor)
    numpy.testing.assert_array_equal(numpy.asarray(taken + taken), data + data, strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_lent_to_torch_is_shared_both_ways(view):
    expected, base = grid(), ops.asarray(grid())
    theirs = torch.from_dlpack(view(base))
    theirs += 100
    view(expected)[...] += 100
    numpy.testing.assert_array_equal(numpy.asarray(base), expected)
    base *= 2
    numpy.testing.assert_array_equal(theirs.numpy(), 2 * view(expected), strict=True)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_taken_from_torch_is_shared_both_ways(view):
    expected, base = grid(), torch.tensor(grid())
    ours = ops.from_dlpack(view(base))
    ours += 100
    view(expected)[...] += 100
    numpy.testing.assert_array_equal(base.numpy(), expected)
    base *= 2
    numpy.testing.assert_array_equal(numpy.asarray(ours), 2 * view(expected), strict=True)


def test_torch_cannot_write_to_what_was_read_before():
    x = ops.asarray(grid())
    weight = ops.asarray(2.0, requires_grad=True)
    earlier, snapshot = x + 1, x.detach()
    theirs = torch.from_dlpack(x)
    later, later_snapshot, loss = x + 1, x.detach(), (weight * x).sum()
    theirs.zero_()
    loss.backward()
    assert not x.any()
    assert float(weight.grad) == grid().sum()
    for kept in (earlier - 1, later - 1, snapshot, later_snapshot):
        numpy.testing.assert_array_equal(numpy.asarray(kept), grid())


@pytest.mark.parametrize("peer", PEERS)
def test_memory_outlives_its_first_owner(peer):
    take, make = PEERS[peer]
    lent, taken = take(ops.asarray(grid()) + 1), ops.from_dlpack(make(grid() + 1))
    gc.collect()
    for _ in range(8):
        numpy.asarray(ops.asarray(grid()) - 9), make(grid() - 9)
    numpy.testing.assert_array_equal(numpy.asarray(lent), grid() + 1)
    numpy.testing.assert_array_equal(numpy.asarray(taken), grid() + 1)


def test_a_copy_shares_nothing():
    ours, theirs = ops.zeros(600), torch.zeros(600)
    torch.from_dlpack(ours, copy=True).add_(1)
    ops.from_dlpack(theirs, copy=True)[...] = 1
    assert not ours.any()
    assert not theirs.any()


def test_an_array_of_jax_stays_immutable():
    theirs = jnp.array(grid())
    with pytest.raises(ValueError, match="read-only"):
        ops.from_dlpack(theirs)[0] = -1
    numpy.testing.assert_array_equal(numpy.asarray(theirs), grid())


@pytest.mark.parametrize("peer", PEERS)
def test_a_gradient_is_never_dropped_silently(peer):
    take, _ = PEERS[peer]
    x = ops.asarray(grid(), requires_grad=True)
    with pytest.raises(BufferError, match="detach"):
        take(x)
    numpy.testing.assert_array_equal(numpy.asarray(take(x.detach())), grid())


def test_torch_cannot_write_to_a_tensor_through_its_snapshot():
    x = ops.asarray(grid(), requires_grad=True)
    torch.from_dlpack(x.detach()).zero_()
    numpy.testing.assert_array_equal(numpy.asarray(x.detach()), grid())


def test_gradients_through_writes_match_both_peers():
    def in_place(xp, x):
        y = x * 1
        y[1:, ::2] *= xp.tanh(x[:-1, 1::2])
        return (y.T @ y).sum()

    def functional(x):
        y = x.at[1:, ::2].multiply(jnp.tanh(x[:-1, 1::2]))
        return (y.T @ y).sum()

    ours = numpy.asarray(ops.grad(lambda x: in_place(ops, x))(ops.asarray(grid())))
    leaf = torch.tensor(grid(), requires_grad=True)
    in_place(torch, leaf).backward()
    numpy.testing.assert_allclose(ours, leaf.grad.numpy(), rtol=1e-9)
    numpy.testing.assert_allclose(ours, jax.grad(functional)(jnp.array(grid())), rtol=1e-9)


def test_torch_gets_the_right_values_or_an_error():
    x = ops.arange(3.0)
    assert torch.as_tensor(x).tolist() == torch.tensor(x).tolist() == [0, 1, 2]
    with pytest.raises((BufferError, RuntimeError, ValueError)):
        torch.asarray(x)
    for convert in (torch.tensor, torch.as_tensor):
        with pytest.raises((BufferError, RuntimeError, ValueError)):
            convert(x[::-1])
