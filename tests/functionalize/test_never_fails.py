"""A kernel that is declared never to fail midway writes in place, where nobody can tell."""

import numpy
import pytest

import dispatch
import ops


@pytest.fixture
def poke():
    """The operator, and the address that each of its calls wrote to."""
    addresses = []

    def kernel(x, place, other):
        addresses.append(x.ctypes.data)
        x[place] = -1
        x[0] = other[place]

    with dispatch.Library("demo") as lib:
        op = lib.define(
            "poke_(Tensor(a!) x, int place, Tensor other) -> Tensor(a!)",
            never_fails=True,
            derivative={"x": lambda grad: grad * ops.array([0, 1, 0, 1])},
        )
        lib.impl(op, dispatch.DispatchKey.CPU, kernel)
        yield op, addresses


def test_it_writes_where_the_tensor_lies(poke):
    (op, addresses), x, other = poke, ops.arange(5000.0), ops.ones(9)
    home = numpy.asarray(x).ctypes.data
    for place in range(1, 9):
        assert op(x, place, other) is x
    assert set(addresses) == {home} and x[:10].tolist() == [1, *[-1] * 8, 9]


def test_no_reader_snapshot_or_other_argument_sees_the_write(poke):
    op, x = poke[0], ops.arange(5000.0)
    pending, kept, view = x * 2, x.detach(), x[1:]
    op(view, 2, view)
    assert (pending[3], kept[3], x[:4].tolist(), view[2]) == (6, 3, [0, 3, 2, -1], -1)


def test_a_gradient_still_passes_and_a_bad_call_writes_nothing(poke):
    op, x = poke[0], ops.arange(4.0)
    assert ops.grad(lambda x: op(x, 2, ops.ones(4)).sum())(x).tolist() == [0, 1, 0, 1]
    with pytest.raises(IndexError):
        op(x, 7, x)
    assert x.tolist() == [0, 1, 2, 3]


def test_only_a_mutating_operator_can_declare_it():
    with dispatch.Library("demo") as lib, pytest.raises(ValueError, match="never_fails="):
        lib.define("f(Tensor x) -> Tensor", never_fails=True)
