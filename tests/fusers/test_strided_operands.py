"""Loops read and write strided memory of every item size, stride and row length."""

import itertools

import numpy
import pytest
from numpy.testing import assert_array_equal

import ops

DTYPES = ["uint8", "int16", "float32", "float64", "complex128"]
STEPS = [1, -1, 2, 3, 4, 5, -2]


def numbered(shape, dtype):
    return (numpy.arange(numpy.prod(shape)) % 97).astype(dtype).reshape(shape)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("width", [2, 3, 4, 5, 17, 70])
def test_strided_rows_are_read_and_written(width, dtype):
    rows = 9001 // width
    for step, flipped in itertools.product(STEPS, (False, True)):

        def program(xp, step=step, flipped=flipped):
            base = xp.asarray(numbered((rows, width * abs(step) + 1), dtype))
            base = base.copy(order="F") if flipped else base
            view = base[:, 1:][:, ::step]
            plain = xp.asarray(numbered((rows, width), dtype))
            read = plain + view + plain[0] + plain[:, :1].copy() + view[:, -1:]
            view[...] = read + 1
            return read, base

        for got, expected in zip(program(ops), program(numpy), strict=True):
            assert_array_equal(numpy.asarray(got), expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 4, 5])
def test_short_rows_are_summed_from_left_to_right(width, dtype):
    points = numpy.random.default_rng(0).normal(size=(3001, width)).astype(dtype)
    assert_array_equal(numpy.asarray(ops.array(points).sum(1)), sum(points.T), strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("width", [2, 3, 4, 7, 8, 67, 1100, 4200])
def test_the_extremes_of_a_row_are_nan_wherever_it_holds_one(width, dtype):
    places = numpy.unique(numpy.linspace(0, width - 1, 150).astype(int))
    rows = numpy.random.default_rng(0).normal(size=(300, width)).astype(dtype)
    rows[numpy.arange(len(places)), places] = numpy.nan
    rows[-1], rows[-2] = numpy.inf, -numpy.inf
    assert_array_equal(numpy.asarray(ops.array(rows).max(1)), rows.max(1), strict=True)
    assert_array_equal(numpy.asarray(ops.array(rows).min(1)), rows.min(1), strict=True)
