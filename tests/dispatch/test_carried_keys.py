"""A key that a tensor carries gets each call on that tensor: no shortcut goes past it."""

import numpy
import pytest

import ops
from dispatch import DispatchKey
from dispatch.tensor import carrying, snapshot


@pytest.fixture
def key(lib):
    return lib.define_key("Carried", above=DispatchKey.InplaceOrView)


@pytest.fixture
def seen(lib, key):
    names = []

    @lib.fallback(key)
    def note(op, keys, /, *args, **options):
        names.append(op.schema.name)
        return op.redispatch(keys, *args, **options)

    return names


def assign(target, index, value):
    target[index] = value


CALLS = {
    "sign": (lambda x: x + x, "add"),
    "slice": (lambda x: x[1:], "select"),
    "element": (lambda x: x[1, 2], "select"),
    "transpose": (lambda x: x.T, "transpose"),
    "reshape": (lambda x: x.reshape(3, 2), "reshape"),
    "ravel": (lambda x: x.ravel(), "reshape"),
    "write of an element": (lambda x: assign(x, (1, 2), 7.0), "copy_"),
    "write of a row": (lambda x: assign(x, 1, ops.ones(3)), "copy_"),
    "write elsewhere": (lambda x: assign(ops.ones((2, 3)), slice(None), x), "copy_"),
    "view": (lambda x: -x[0][1:], "negative"),
    "snapshot": (lambda x: -snapshot(x), "negative"),
}


@pytest.mark.parametrize(("call", "name"), CALLS.values(), ids=CALLS)
def test_call_reaches_the_key_of_its_operand_only(call, name, key, seen):
    plain = ops.array(numpy.arange(6.0).reshape(2, 3))
    call(plain.copy())
    assert seen == []
    call(carrying(plain.copy(), key))
    assert name in seen


def test_list_of_scalars_is_joined_by_operators(key, seen):
    x = carrying(ops.array(2.0), key)
    assert ops.array([x, 3.0]).tolist() == [2, 3]
    assert "concatenate" in seen


def test_scalar_stays_a_tensor(key, seen):
    x = carrying(ops.array([1.0, 2.0]), key)
    assert isinstance(x[1], ops.Tensor)


def test_value_saved_for_backward_keeps_its_keys(key, seen):
    x = ops.array([1.0, 2.0], requires_grad=True)
    loss = (x * carrying(ops.array([3.0, 4.0]), key)).sum()
    seen.clear()
    loss.backward()
    assert seen and x.grad.tolist() == [3, 4]
