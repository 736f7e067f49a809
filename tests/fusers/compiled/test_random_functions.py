"""Random functions give the same results with and without `jit`, on misses and on hits."""

import numpy
import pytest

import fusers
import ops
from tests.support.functions import assert_all_equal, random_arguments, random_function


def moving_strides(x):
    return [stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1]


def check_values(seed, xp, **options):
    compiled = fusers.jit(random_function(ops, seed), **options)
    for draw in range(3):
        bases, args = random_arguments(xp, seed, draw)
        expected_bases, expected_args = random_arguments(numpy, seed, draw)
        results, expected = compiled(*args), random_function(numpy, seed)(*expected_args)
        assert all(isinstance(each, type(args[0])) for each in results)
        assert list(map(moving_strides, results)) == list(map(moving_strides, expected))
        assert_all_equal([*results, *bases, *args], [*expected, *expected_bases, *expected_args])
        # The results must alias the arguments, and one another, as NumPy's do.
        for each in (results[0], expected[0], bases[0], expected_bases[0]):
            each += 1
        assert_all_equal([*results, *bases], [*expected, *expected_bases])
    assert (compiled.misses, compiled.hits) == (1, 2)


@pytest.mark.parametrize("xp", [ops, numpy], ids=["tensors", "arrays"])
@pytest.mark.parametrize("first", range(0, 120, 20))
def test_values_writes_and_aliases_are_numpys(first, xp, compile_mode):
    compile_mode("never")
    for seed in range(first, first + 20):
        check_values(seed, xp, optimize=bool(seed % 5))


def test_the_second_tier_replays_alike(compile_mode):
    compile_mode("wait")
    check_values(3, ops)


def gradients_of(function, seed, draw):
    """The first and second derivatives of a loss, by the bases that the arguments view."""
    leaves = [
        ops.asarray(base, "float64", requires_grad=True)
        for base in random_arguments(numpy, seed, draw)[0]
    ]
    bases = [leaf * 1 for leaf in leaves]
    results = function(*random_arguments(ops, seed, bases=bases)[1])
    loss = sum((each * each).sum() for each in (*results, *bases))
    loss.backward(create_graph=True)
    first = [leaf.grad for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    sum(((each - 1) * each).sum() for each in first).backward()
    return [numpy.asarray(each) for each in (*first, *[leaf.grad for leaf in leaves])]


@pytest.mark.parametrize("first", range(0, 40, 10))
def test_two_orders_of_gradients_are_the_plain_functions(first, compile_mode):
    compile_mode("never")
    for seed in range(first, first + 10):
        function = random_function(ops, seed, steps=6)
        compiled = fusers.jit(function, nderivs=seed % 3)
        expected = gradients_of(function, seed, 0)
        miss, hit = gradients_of(compiled, seed, 0), gradients_of(compiled, seed, 0)
        assert_all_equal(hit, miss)
        for got, wanted in zip(hit, expected, strict=True):
            # Sums are taken in another order, and some of their terms are float32.
            numpy.testing.assert_allclose(got, wanted, rtol=0, atol=1e-6 * abs(wanted).max())
        assert (compiled.misses, compiled.hits) == (1, 1)
