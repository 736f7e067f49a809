"""A plan that is found again gives the values that it gave when it was made."""

import numpy
import pytest

import ops
from dispatch import Layout
from dispatch.layout import Region
from fusers.common.planning.descriptors import Descriptor, Kind, check_same_work


def test_every_step_of_a_descent_through_dstack_has_the_right_gradient():
    rng = numpy.random.default_rng(0)
    for _ in range(3):
        data = rng.random((3, 40, 30))
        channels = [ops.array(each, requires_grad=True) for each in data]
        (ops.dstack(channels) ** 3).sum().backward()
        with ops.no_grad():
            for each in channels:
                each -= 0.1 * each.grad
        got = [each.tolist() for each in channels]
        numpy.testing.assert_allclose(got, data - 0.3 * data**2)


def test_a_stacked_input_that_misses_the_loss_has_a_zero_gradient_at_every_step():
    rng = numpy.random.default_rng(0)
    for _ in range(3):
        a, b = (ops.array(rng.random(601), requires_grad=True) for _ in range(2))
        ops.sin(ops.stack([a[1:], b[1:]], 1)[:, 1]).sum().backward()
        numpy.testing.assert_allclose(b.grad.tolist()[1:], numpy.cos(b.tolist()[1:]))
        assert a.grad.tolist() == [0] * 601


def test_the_checked_mode_refuses_a_plan_for_other_work():
    dense, strided = Layout((4,), float), Layout((4,), float, (16,))
    view = Descriptor(Kind.VIEW, dense, operands=(0,), detail=Region(dense, dense))
    right, wrong = ([Descriptor(Kind.INPUT, each), view] for each in (dense, strided))
    check_same_work(right, right)
    with pytest.raises(AssertionError, match="a plan for"):
        check_same_work(right, wrong)
    with pytest.raises(AssertionError, match="laid out otherwise"):
        check_same_work(wrong, wrong)


def test_a_write_does_not_go_row_by_row_over_a_row_that_every_other_reads():
    def program(xp):
        x = xp.array(numpy.arange(64 * 900).reshape(64, 900) % 11)
        part = x[:, 2:]
        part[...] = (part * 1)[5] - (part + (part > 3).sum(axis=1, keepdims=True))
        return x

    assert numpy.array_equal(program(ops), program(numpy))
