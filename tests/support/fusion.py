"""Counting launches, and comparing results bit for bit."""

from contextlib import contextmanager

import numpy

import fusers
import ops
from fusers.common.deferring import thresholds


def random_tensors(*shapes, dtype="float64", requires_grad=False):
    """Tensors that are already computed, with the arrays that they equal."""
    rng = numpy.random.default_rng(0)
    arrays = [rng.uniform(-2, 2, shape).astype(dtype) for shape in shapes]
    return [ops.array(each, requires_grad=requires_grad) for each in arrays], arrays


def launches_of(function, *args):
    """How many loops it takes to compute what `function` returns, and that result."""
    fusers.evaluate()
    fusers.reset_stats()
    result = function(*args)
    fusers.evaluate(result)
    return fusers.stats().launches, result


@contextmanager
def always_planned():
    """Even one small operator, or work whose sizes keep changing, gets a plan."""
    limits = thresholds.current
    before = limits.lone_elements, limits.restless_misses
    limits.lone_elements, limits.restless_misses = -1, 1 << 60
    try:
        yield
    finally:
        limits.lone_elements, limits.restless_misses = before


def bits(x):
    """The elements as bytes, with every NaN made the same."""
    with ops.no_grad():
        array = numpy.array(x, order="C")
    if array.dtype.kind in "fc":
        array[numpy.isnan(array)] = numpy.nan
    return array.dtype, array.shape, array.tobytes()
