"""Grouping and C++'s types do not show in a GPU's results."""

import numpy
import pytest

import ops
from tests.support.gpu import agree


@pytest.mark.parametrize("columns", [1, 3, 40])
def test_a_product_overflows_only_where_numpys_does(columns):
    rising = numpy.arange(5000.0)[:, None] + numpy.zeros(columns)
    swinging = numpy.where(rising % 2, 2.0**900, 2.0**-900)
    agree(lambda xp, x, y: [x.prod(0), y.prod(0)], rising, swinging)


def test_a_sum_of_negative_zeros_is_positive():
    total = ops.asarray(-numpy.zeros((1000, 3)), device="cuda").sum(0)
    assert not numpy.signbit(total.to_device("cpu").to_numpy()).any()


def test_a_boolean_may_be_any_byte():
    def program(xp, raw):
        x, y = raw.view(bool), raw[::-1].copy().view(bool)
        moved = [x.copy(), xp.where(y, x, y)]
        used = [x & y, x == y, ~x, x.astype("f4"), x.astype("i2"), x.sum(), x[1:200].all()]
        return [*[each.view("u1") for each in moved], *used, (raw * 0.25).astype(bool)]

    agree(program, (numpy.arange(3000) % 256).astype("u1"))
