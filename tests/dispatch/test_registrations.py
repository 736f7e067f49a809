"""A registration either runs or is refused."""

import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey, DispatchKeySet, Library
from tests.support.libraries import assert_equal, both_sizes, define, watch

CPU = DispatchKey.CPU


@pytest.mark.parametrize("place", ["Autograd", "Functionalize", "Fusion", "Below", "Lowest"])
def test_a_composite_reaches_a_kernel_for_a_lower_key(lib, place):
    on, seen = [], []
    if not hasattr(DispatchKey, place):
        on = [lib.define_key(place, above=CPU if place == "Lowest" else DispatchKey.Autograd)]
        lib.fallback(on[0], dispatch.fallthrough)
    softmax = dispatch.get_op("ops::softmax")

    @lib.impl(softmax, on[0] if on else getattr(DispatchKey, place))
    def _(keys, *args):
        seen.append(1)
        return softmax.redispatch(keys, *args)

    with dispatch.include(*on):
        gradient = ops.grad(lambda x: softmax(x)[0])(ops.zeros(2))
    assert (seen, gradient.tolist()) == ([1], [0.25, -0.25])


@both_sizes
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("add_", lambda x: x.add_(1)),
        ("add.out", lambda x: ops.add(x, 1, out=x)),
        ("copy_", lambda x: x.copy_(x + 1)),
    ],
)
def test_a_kernel_for_an_in_place_form_runs(size, name, call):
    x, before = ops.zeros(size, "f4"), dispatch.all_ops()
    with Library("first") as first, Library("second") as second:
        first.impl(f"ops::{name}", CPU, lambda *args: None)
        second.impl(f"ops::{name}", CPU, lambda *args: args[-(name == "add.out")].fill(7))
        first.close()
        with dispatch.record(below=DispatchKey.Functionalize):
            call(x)
    call(x)
    assert_equal(x, numpy.full(size, 8, "f4"))
    assert dispatch.all_ops() == before


def test_a_kernel_for_a_view_with_a_rule_runs(lib):
    x = ops.arange(4).reshape(2, 2)
    lib.impl("ops::transpose", CPU, lambda x, axes: x[::-1])
    x.T[0] = 9
    assert x.tolist() == [[0, 1], [9, 9]]


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("exp", "Composite"),
        ("argmax", "Composite"),
        ("add_", "Autograd"),
        ("transpose", "Fusion"),
        ("index_put_", "Autograd"),
    ],
)
def test_a_kernel_that_calls_would_pass_by_is_refused(lib, name, key):
    before = dispatch.dump_table(f"ops::{name}")
    with pytest.raises(ValueError, match=f"ops::{name}: "):
        lib.impl(f"ops::{name}", getattr(DispatchKey, key), print)
    assert dispatch.dump_table(f"ops::{name}") == before


def test_a_rule_that_another_would_hide_is_refused(lib):
    with pytest.raises(dispatch.SchemaError, match="kernel= would never run"):
        lib.define("f(Tensor(a) x) -> Tensor(a)", view=print, kernel=print)


def test_forms_whose_arguments_are_in_another_order_are_not_paired(lib):
    schema = "affine(Tensor x, *, float gain, float bias) -> Tensor"
    affine = define(lib, schema, lambda x, gain, bias: x * gain + bias)
    schema = "affine_(Tensor(a!) x, *, float bias, float gain) -> ()"
    with pytest.raises(dispatch.SchemaError, match="same order"):
        lib.define(schema, pure=affine)
    x = ops.full(2, 10.0)
    define(lib, schema, lambda x, gain, bias: numpy.copyto(x, x * gain + bias))(x, gain=2, bias=5)
    assert x.tolist() == [25, 25]


def test_a_guard_or_a_set_of_a_closed_key_never_means_a_new_one():
    with Library("old") as lib:
        guard = dispatch.include(lib.define_key("Guarded"))
        keys = DispatchKeySet(lib.define_key("Listed"))
    x = ops.ones(1)
    for _ in range(60):
        with Library("new") as lib:
            key, seen = watch(lib)
            with guard, dispatch.include(keys):
                x + 1
            assert not seen and key not in keys
