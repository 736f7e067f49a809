"""Python numbers as operands, beside `out=`, in-place targets and bounds."""

import numpy
import pytest

import dispatch
import ops
from tests.support.libraries import assert_equal, both_sizes


@both_sizes
@pytest.mark.parametrize(
    ("name", "numbers", "dtype"),
    [("add", (100, 100), "i1"), ("exp", (0,), "f4"), ("less", (1, 2.5), "f8")],
)
def test_numbers_alone_fill_out(size, name, numbers, dtype):
    expected, actual = numpy.zeros(size, dtype), ops.zeros(size, dtype)
    getattr(numpy, name)(*numbers, out=expected[::2])
    getattr(ops, name)(*numbers, out=actual[::2])
    assert_equal(actual, expected)


@both_sizes
def test_a_number_defers_to_an_in_place_target_when_another_argument_is_converted(size):
    x = ops.zeros(size, "u1")
    x.add_(2, alpha=numpy.uint8(3))
    assert_equal(x, numpy.full(size, 6, "u1"))


@both_sizes
def test_a_constant_result_in_out_leaves_the_target_in_the_graph(size):
    x = ops.asarray(numpy.ones(size), requires_grad=True)
    y = x * 2
    ops.add(ops.ones(size), 1, out=y)
    y.sum().backward()
    assert_equal(x.grad, numpy.zeros(size))


@both_sizes
def test_clip_between_numbers_keeps_the_sign_of_zero(size):
    zeros = numpy.resize([0.0, -0.0], size)
    for bounds in [(0, 1), (-1, 0), (-0.0, 1.0)]:
        actual = ops.clip(ops.array(zeros), *bounds)
        assert_equal(ops.signbit(actual), numpy.signbit(numpy.clip(zeros, *bounds)))


@both_sizes
def test_booleans_squared_have_numpys_dtypes(size):
    mask = numpy.arange(size) % 2 == 0
    assert_equal(ops.array(mask) ** 2, mask**2)
    assert_equal(ops.array(mask)[0] ** 2, mask[0] ** 2)
    assert_equal(ops.power(ops.array(mask), 2), numpy.power(mask, 2))
    assert_equal(3 ** ops.array(mask), 3**mask)


def test_an_operator_with_no_room_for_out_has_only_its_in_place_form(lib):
    arguments = ", ".join(f"Tensor x{number}" for number in range(64))
    op = lib.define(f"f({arguments}) -> Tensor", expression="x0 + x63")
    assert dispatch.get_op(f"{op.name}_").schema.is_mutable
    assert lib.find("f.out") is None
