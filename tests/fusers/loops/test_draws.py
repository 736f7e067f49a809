"""A compiled loop draws the plain function's random numbers, and leaves its generators alike."""

import random

import numpy
import pytest

import fusers
import ops
from tests.support.loops import outcome, runs


def same_draws(kernel, make, *args):
    found = []
    for each in (kernel, fusers.jit(kernel, strict=True)):
        rng = make()
        found.append([outcome(each, __file__, rng, *args), rng.random(), rng.random()])
    assert found[1] == found[0]
    assert runs(kernel)
    return found[0][0]


def seeded(module):
    module.seed(3)
    return module


@pytest.mark.parametrize("np", [numpy, ops], ids=["numpy", "ops"])
def test_numpys_global_and_new_generators(np):
    def legacy(rng):
        total, x = 0.0, np.zeros(3)
        for i in range(1, 30):
            total += (
                rng.rand()
                + rng.normal(0, i)
                + rng.normal(1, i)
                + rng.randn()
                + rng.randint(i)
                + rng.uniform(-1, high=i)
            )
            x += rng.randn(3) * rng.normal(scale=0.5) + rng.randint(-(2**40), 9, size=3)
            last = rng.choice(i), rng.choice([-1, 1]), rng.choice(x)
        return total, x, last

    def new(rng):
        total = 0.0
        for i in range(1, 30):
            total += rng.random() + rng.standard_normal() + rng.normal(i, 2) + rng.poisson(4)
            last = rng.integers(i), rng.choice(i), rng.choice((0.5, 2.0))
        return total, last

    before = runs(new)
    same_draws(legacy, lambda: seeded(np.random))
    same_draws(new, lambda: np.random.default_rng(3))
    assert runs(legacy) == runs(new) == before + 1


def test_pythons_generator():
    def kernel(rng):
        total = 0
        while rng.random() < 0.98:
            total += rng.gauss(0, 2) + rng.randint(1, 6) + rng.randrange(5) + rng.uniform(1, 2)
            total += rng.choice((1, 2.5))
        return total

    same_draws(kernel, lambda: seeded(random))
    same_draws(kernel, lambda: random.Random(4))


def test_a_statement_that_python_takes_over_draws_the_same_numbers_again():
    def walk(rng, count):
        return sum(rng.integers(2) for _ in range(count))

    def kernel(rng, count):
        total = 1
        for i in range(4):
            total = (rng.random() < 0.9) + int(walk(rng, count)) * 2**62 * (i % 2) + total % 7
            rng.normal(0, 2 - i)

    for count in (5, 100_000):
        assert same_draws(kernel, lambda: numpy.random.default_rng(3), count)[0] is ValueError


@pytest.mark.parametrize("order", [1, 2])
def test_gradients_see_the_numbers_that_were_drawn(order):
    def kernel(rate, rng):
        x = ops.ones(2)
        for _ in range(20):
            noise = rng.standard_normal(2)
            noise *= rate
            x += 0.1 * ops.sin(x * rate * rng.random()) + noise
        return x.sum()

    found = []
    for each in (kernel, fusers.jit(kernel, strict=True)):
        rng, slope = ops.random.default_rng(1), ops.grad(each)
        found.append([(ops.grad(slope) if order == 2 else slope)(0.5, rng), rng.random()])
    assert runs(kernel)
    numpy.testing.assert_allclose(*found, rtol=1e-11)
