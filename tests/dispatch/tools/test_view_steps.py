"""A region's steps give the view that its strides give."""

import random

import numpy
import pytest

import ops
from dispatch.tensor import region_of
from dispatch.tools.view_steps import described, steps_of


def applied(array, step):
    if step.kind == "slice":
        ranges = [each if isinstance(each, range) else [each] for each in step.detail]
        return array[numpy.ix_(*ranges)].reshape(step.shape)
    if step.kind == "pad":
        filling = numpy.full((*array.shape[:-1], step.shape[-1] - array.shape[-1]), -1)
        return numpy.concatenate([array, filling], -1)
    if step.kind == "broadcast":
        return numpy.broadcast_to(array, step.shape)
    return array.transpose(step.detail) if step.kind == "transpose" else array.reshape(step.shape)


def random_view(rng, x):
    choice = rng.randrange(6) if x.ndim else 5
    if choice == 0:
        return x.transpose(rng.sample(range(x.ndim), x.ndim))
    if choice == 1:
        rows = rng.choice([n for n in range(1, x.size + 1) if x.size % n == 0])
        reshaped = x.reshape(rng.choice([(-1,), (rows, -1)]))
        return x if reshaped.base is None or not ops.shares_memory(x, reshaped) else reshaped
    if choice == 2:
        return x[(slice(None),) * rng.randrange(x.ndim) + (0, ...)]
    if choice == 3:
        return x[
            tuple(slice(rng.randrange(n), None, rng.choice([1, 1, 2, -1, -3])) for n in x.shape)
        ]
    return x.diagonal() if choice == 4 and x.ndim > 1 else ops.broadcast_to(x, (2, *x.shape))


def test_any_chain_of_plain_views_has_steps_that_give_its_elements():
    for seed in range(1500):
        rng = random.Random(seed)
        shape = rng.choice([(60,), (6, 10), (4, 1, 6), (3, 4, 5)])
        array = numpy.arange(numpy.prod(shape)).reshape(shape)
        x = ops.array(array, order=rng.choice("CF"))
        for _ in range(rng.randrange(1, 5)):
            x = random_view(rng, x)
        for step in steps_of(region_of(x)):
            array = applied(array, step)
            assert array.shape == step.shape
        assert array.tolist() == x.tolist(), seed


@pytest.mark.parametrize(
    "text",
    ["[...]", "[1:, :]", "[:, 2]", "[::-1, 1:5:2]", "[2:0:-1, :]", ".transpose(1, 0)",
     ".reshape(3, 8)", ".reshape(12, 2)[:, 0]", "[0, :].reshape(1, 6)"],
)  # fmt: skip
def test_a_view_is_described_as_it_would_be_written(text):
    shown = described(region_of(eval(f"ops.zeros((4, 6)){text}")))
    assert shown == text.replace("1:5:2", "1:4:2")


def test_windows_that_overlap_and_other_dtypes_keep_their_strides():
    x = ops.zeros(6)
    assert described(region_of(ops.sliding_window_view(x, 3))).startswith("<float64[4, 3]")
    assert steps_of(region_of(x.view("i8"))) is None
