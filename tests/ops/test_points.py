"""The checks of special points can fail."""

import numpy
import pytest

import ops
from tests.support.points import Known, Refused, Smooth


def square_with_no_curvature(x):
    there = x.detach()
    return there * there + 2 * there * (x - there)


@pytest.mark.parametrize("x", [0.0, numpy.array([0, 1 + 2j])])
def test_a_smooth_point_tells_each_order_apart(x):
    Smooth(x, order=3).check(lambda x: x * x * x, lambda x: x**3)
    Smooth(x, order=1).check(square_with_no_curvature, numpy.square)
    with pytest.raises(AssertionError, match="derivative 2"):
        Smooth(x).check(square_with_no_curvature, numpy.square)


def test_a_known_point_compares_both_orders():
    Known(3.0, gradients=[6], curvatures=[2]).check(ops.square)
    with pytest.raises(AssertionError, match="order 2"):
        Known(3.0, gradients=[6], curvatures=[2]).check(square_with_no_curvature)


def test_a_value_that_changes_with_the_gradient_is_noticed():
    with pytest.raises(AssertionError, match="the value"):
        Known(3.0, gradients=[1]).check(lambda x: x + x.requires_grad)


def test_a_refusal_must_happen():
    Refused(numpy.ones(2), error=NotImplementedError).check(lambda x: x.view("f4"))
    with pytest.raises(pytest.fail.Exception):
        Refused(numpy.ones(2)).check(ops.square)
