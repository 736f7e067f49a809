"""Counting launches, and comparing results bit for bit."""

import numpy

import fusers
import ops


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


def bits(x):
    """The elements as bytes, with every NaN made the same."""
    with ops.no_grad():
        array = numpy.array(x, order="C")
    if array.dtype.kind in "fc":
        array[numpy.isnan(array)] = numpy.nan
    return array.dtype, array.shape, array.tobytes()
