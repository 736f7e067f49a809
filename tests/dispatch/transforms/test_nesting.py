"""Transforms of transforms, of a function that closes over weights and writes through views."""

import itertools
import random

import numpy
import pytest
from numpy.testing import assert_allclose

import ops
from tests.support.nesting import NAMES, V, W, X, check_nested, model, slope, transforms

pytestmark = pytest.mark.filterwarnings("ignore::fusers.JitWarning")


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")


@pytest.mark.parametrize("names", list(itertools.product(NAMES, repeat=2)), ids=" in ".join)
def test_every_ordered_pair(names):
    check_nested(names)


TRIPLES = random.Random(0).sample(
    list(itertools.permutations([x for x in NAMES if x != "hessian"], 3)), 30
)


@pytest.mark.parametrize("names", TRIPLES, ids=" in ".join)
def test_three_deep(names):
    check_nested(names, calls=2)


@pytest.mark.parametrize("name", NAMES)
def test_backward_inside_a_transform(name):
    ours, theirs = transforms("cpu")[name]
    v, w = ops.array(V), ops.array(W)

    def by_backward(x):
        nudge = ops.zeros(3, requires_grad=True)
        (model(ops, w, x + nudge) @ v).backward(create_graph=True)
        return nudge.grad

    wanted = theirs(transforms("cpu")["grad"][1](lambda x: model(numpy, W, x)))
    assert_allclose(
        ours(by_backward)(ops.array(X)).to_numpy(), wanted(X.astype("g")).astype(float), 0, 1e-6
    )


@pytest.mark.parametrize("name", NAMES)
def test_weights_as_the_argument_of_an_outer_transform(name):
    """The inner function closes over a value of the outer level."""
    ours, theirs = transforms("cpu")[name]

    def loss(w):
        return ours(lambda x: model(ops, w, x))(ops.array(X)).sum()

    def by_numpy(w):
        return theirs(lambda x: model(numpy, w, x))(X.astype("g")).sum()

    weights = numpy.stack([W, W.T])
    wanted = [float(slope(by_numpy, w.astype("g"), W)) for w in weights]
    assert_allclose(ops.vmap(lambda w: ops.jvp(loss, [w], [W])[1])(weights), wanted, 0, 1e-6)
    assert_allclose((ops.vmap(ops.grad(loss))(weights) * W).sum((1, 2)), wanted, 0, 1e-6)
    summed = ops.grad(lambda weights: ops.vmap(loss)(weights).sum())(weights)
    assert_allclose((summed * W).sum((1, 2)), wanted, 0, 1e-6)


def test_backward_inside_vmap_refuses_a_leaf_that_all_samples_share():
    w = ops.array(W, requires_grad=True)
    with pytest.raises(RuntimeError, match="leaf that was made outside"):
        ops.vmap(lambda x: model(ops, w, x).sum().backward())(W)
    assert w.grad is None
