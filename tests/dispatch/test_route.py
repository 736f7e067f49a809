"""What each key sees of a call: `record`, and composites."""

import weakref

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey
from tests.support.libraries import assert_equal, define, watch

CPU, COMPOSITE, FUNCTIONALIZE = DispatchKey.CPU, DispatchKey.Composite, DispatchKey.Functionalize


def names(calls):
    return [call.op.schema.name for call in calls]


def test_a_write_through_a_view_as_each_key_sees_it():
    x = ops.zeros(4)
    with (
        dispatch.record() as first,
        dispatch.record(below=FUNCTIONALIZE) as pure,
        dispatch.record(below=DispatchKey.Fusion) as last,
    ):
        x[1:].add_(1)
    assert names(first) == ["select", "add_"]
    assert names(pure) == names(last) == ["as_strided_copy", "add", "as_strided_scatter"]
    assert x.tolist() == [0, 1, 1, 1]


def test_with_functionalize_off_views_and_writes_reach_the_back_end():
    x = ops.zeros(4)
    with functionalize.disabled(), dispatch.record(below=DispatchKey.Fusion) as calls:
        x[1:].add_(1)
    assert names(calls)[:2] == ["select", "add_"]


def test_a_record_keeps_no_tensor_and_ends_with_its_block():
    x = ops.zeros(4)
    with pytest.raises(ValueError), dispatch.record() as calls:
        x + ops.asarray([1, 2])
    x + 1
    reference, layout = weakref.ref(x), x.layout
    del x
    assert reference() is None
    assert (names(calls), calls[0].args[0]) == (["add"], layout)


def test_records_do_not_use_up_the_keys():
    x = ops.zeros(1)
    for _ in range(60):
        with dispatch.record() as calls:
            ops.negative(x)
    assert names(calls) == ["negative"]


def test_nothing_passes_functionalize_that_aliases_or_mutates_forward_or_backward(lib):
    bump_ = define(
        lib, "bump_(Tensor(a!) x) -> ()", lambda x: x.__iadd__(1), derivative=lambda g: g
    )
    odd = define(lib, "odd(Tensor(a) x) -> Tensor(a)", lambda x: x[1::2])
    leaf = ops.ones((4, 4), requires_grad=True)
    with dispatch.record(below=FUNCTIONALIZE) as calls:
        x = leaf * 2
        bump_(odd(x.T))
        x[[0, 0], 1] = x.diagonal()[:2]
        x[x > 2] *= 2
        ops.add.at(x, [1, 1], 1)
        ops.exp(x[0], out=x[1])
        ops.glu(x.reshape(2, 8)).sum().backward()
    assert {"bump_functional", "as_strided_copy", "index_scatter", "chain"} <= set(names(calls))
    assert [call.op for call in calls if call.op.schema.is_view or call.op.schema.is_mutable] == []


@pytest.fixture
def norm(lib):
    op = lib.define("norm(Tensor x) -> Tensor")
    lib.impl(op, COMPOSITE, lambda x: ops.sqrt((x * x).sum()))
    return op


def test_a_composite_needs_no_rules(norm):
    x = ops.asarray(numpy.full(2500, 2.0))
    fusers.evaluate()
    fusers.reset_stats()
    assert norm(x).item() == 100
    assert fusers.stats().launches <= 2 and fusers.stats().operators == 3
    assert_equal(ops.grad(norm)(x), numpy.full(2500, 0.02))
    assert norm(ops.zeros(3, "f4", device="meta")).dtype == "f4"
    assert "decomposes" in dispatch.dump_table(norm)


@pytest.mark.parametrize("anchor", [FUNCTIONALIZE, DispatchKey.InplaceOrView], ids=str)
def test_keys_above_functionalize_see_a_composite_whole_and_those_below_its_parts(
    lib, norm, anchor
):
    (above, whole), x = watch(lib, above=anchor), ops.ones(2)
    with dispatch.include(above), dispatch.record(below=FUNCTIONALIZE) as parts:
        norm(x)
    assert (whole, names(parts)) == (["demo::norm"], ["multiply", "sum", "sqrt"])


def test_a_key_that_falls_through_for_a_composite_sees_its_parts(lib, norm):
    (key, seen), x = watch(lib, above=FUNCTIONALIZE), ops.ones(2)
    lib.impl(norm, key, dispatch.fallthrough)
    with dispatch.include(key):
        norm(x)
    assert seen == ["ops::multiply", "ops::sum", "ops::sqrt"]


@pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
@pytest.mark.parametrize("derivative", [None, lambda grad: 7 * grad])
def test_a_back_ends_kernel_wins_over_a_composite_unless_a_derivative_is_missing(
    lib, derivative, mode
):
    op = define(lib, "f(Tensor x) -> Tensor", lambda x: x + 10, derivative=derivative)
    lib.impl(op, COMPOSITE, lambda x: x * 2)
    leaf = ops.ones(1, requires_grad=True)
    with mode():
        with ops.no_grad():
            assert op(leaf).item() == 11
        result = op(leaf)
        assert op(ops.ones(3, device="meta")).shape == (3,)
    result.backward()
    assert (result.item(), leaf.grad.item()) == ((11, 7) if derivative else (2, 2))


def test_a_composite_may_write_and_make_views(lib):
    double_ = lib.define("double_(Tensor(a!) x) -> Tensor(a!)")
    tail = lib.define("tail(Tensor(a) x) -> Tensor(a)")
    lib.impl(tail, COMPOSITE, lambda x: x[1:])

    @lib.impl(double_, COMPOSITE)
    def _(x):
        x *= 2

    leaf = ops.ones(3, requires_grad=True)
    x = leaf.copy()
    view = tail(x)
    assert double_(view) is view
    x.sum().backward()
    assert x.tolist() == leaf.grad.tolist() == [1, 2, 2]


def test_a_pure_composites_result_is_never_an_alias(lib):
    op, x = lib.define("both(Tensor x) -> (Tensor, Tensor[])"), ops.zeros(2)
    lib.impl(op, COMPOSITE, lambda x: (x, [x[:1]]))
    same, (part,) = op(x)
    same += 1
    part += 2
    assert x.tolist() == [0, 0]


@pytest.mark.parametrize(
    "result", [None, numpy.ones((2, 2)), (numpy.ones(2), 1), [1, 2, 3]], ids=repr
)
@pytest.mark.parametrize("returns", ["Tensor", "(Tensor, int)", "Tensor[]"])
def test_a_kernel_on_tensors_must_return_what_the_schema_says(lib, returns, result):
    op = lib.define(f"f(Tensor x) -> {returns}")
    lib.impl(op, COMPOSITE, lambda x: result)
    with pytest.raises(TypeError, match="demo::f: its kernel"):
        op(ops.ones(2))


@pytest.mark.parametrize(
    ("key", "form"),
    [
        (CPU, "kernel(x, n), on arrays"),
        (COMPOSITE, "kernel(x, n), on tensors"),
        (FUNCTIONALIZE, "kernel(keys, x, n), on tensors"),
    ],
    ids=str,
)
def test_a_kernel_with_the_wrong_parameters_is_shown_the_right_ones(lib, key, form):
    op = lib.define("f(Tensor x, int n=1) -> Tensor")
    lib.impl(op, key, lambda x: x)
    with pytest.raises(TypeError, match=r"^demo::f: the function takes \(x\)") as error:
        op(ops.ones(2))
    assert form in str(error.value)


def test_a_fallback_with_the_wrong_parameters_is_shown_the_right_ones(lib):
    key, x = lib.define_key("Short"), ops.ones(1)
    lib.fallback(key, lambda op, args: None)
    with dispatch.include(key), pytest.raises(TypeError, match=r"kernel\(op, keys, \*args"):
        ops.negative(x)
