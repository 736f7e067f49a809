"""Random programs of views, writes, reductions and reads give NumPy's values and strides."""

import numpy
import pytest

import fusers
import ops
from tests.support.programs import LARGE_SHAPES, run_program


def moving_strides(x):
    return [stride for stride, size in zip(x.strides, x.shape, strict=True) if size > 1]


def check(seed, **options):
    expected, expected_reads = run_program(numpy, seed, **options)
    live, reads = run_program(ops, seed, **options)
    if seed % 2:
        fusers.evaluate(live)
    for got, wanted in zip(live + reads, expected + expected_reads, strict=True):
        numpy.testing.assert_array_equal(numpy.asarray(got), wanted, strict=True)
    assert list(map(moving_strides, live)) == list(map(moving_strides, expected))


@pytest.mark.parametrize("first", range(0, 600, 50))
def test_first_tier_matches_numpy(first, compile_mode):
    compile_mode("never")
    for seed in range(first, first + 50):
        check(seed)


def test_large_arrays_match_numpy(compile_mode):
    compile_mode("never")
    for seed in range(100):
        check(seed, shapes=LARGE_SHAPES)


@pytest.mark.parametrize("seed", range(4))
def test_second_tier_matches_numpy(seed, compile_mode):
    compile_mode("wait")
    check(seed)
