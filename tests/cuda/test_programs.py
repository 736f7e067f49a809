"""Whole programs with device="cuda" give NumPy's values and strides."""

import numpy
import pytest

import fusers
import ops
from tests.support.programs import run_program
from tests.support.samples import moving_strides


class OnGpu:
    """`ops`, with new tensors on the GPU."""

    def __getattr__(self, name):
        return getattr(ops, name)

    def asarray(self, data, dtype=None):
        return ops.asarray(data, dtype, device="cuda")


def check(seed):
    expected, expected_reads = run_program(numpy, seed)
    live, reads = run_program(OnGpu(), seed)
    fusers.evaluate(live)
    for got, wanted in zip(live + reads, expected + expected_reads, strict=True):
        numpy.testing.assert_array_equal(numpy.asarray(got), wanted, strict=True)
    assert list(map(moving_strides, live)) == list(map(moving_strides, expected))
    assert {each.device for each in live} == {"cuda"}


@pytest.mark.parametrize("seed", range(10))
def test_random_programs_match_numpy(seed):
    check(seed)
