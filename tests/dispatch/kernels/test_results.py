"""What users' kernels, keys and rules return is checked, and the error names the operator."""

import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey
from tests.support.libraries import assert_equal, both_sizes, define

ERRORS = (TypeError, ValueError)
ROLL = "rolled(Tensor(a) x) -> Tensor(a)"


def changing(lib, change, **place):
    """A key that hands each result to `change`."""
    key = lib.define_key("Changing", **place or {"below": DispatchKey.Functionalize})

    @lib.fallback(key)
    def _(op, keys, *args):
        result = op.redispatch(keys, *args)
        with dispatch.exclude(key):
            return change(result)

    return dispatch.include(key)


@pytest.mark.parametrize("kind", ["CPU", "Composite", "Functionalize"])
@pytest.mark.parametrize(
    ("returns", "result"),
    [
        ("int", lambda x: 2.5),
        ("float", lambda x: x),
        ("float", lambda x: 1j),
        ("float", lambda x: "1"),
        ("bool", lambda x: None),
        ("str", lambda x: 1),
        ("int[]", lambda x: 1),
        ("Tensor[2]", lambda x: [x]),
        ("Tensor[]", lambda x: [x, None]),
        ("(Tensor, Tensor)", lambda x: (x, x, x)),
        ("()", lambda x: x + 1),
        ("Tensor", lambda x: numpy.ma.array([1, 2], mask=[0, 1])),
    ],
)
def test_a_result_of_the_wrong_count_or_type_is_refused(lib, kind, returns, result):
    op = lib.define(f"f(Tensor x) -> {returns}")
    lib.impl(op, getattr(DispatchKey, kind), lambda *args: result(args[-1]))
    with pytest.raises(TypeError, match="demo::f: "):
        op(ops.ones(2))


@pytest.mark.parametrize("kind", ["CPU", "Composite", "InplaceOrView"])
@pytest.mark.parametrize("shape", [(), (2,)])
@pytest.mark.parametrize("returns", ["Tensor(a!)", "()"])
def test_a_new_array_in_place_of_a_write_is_refused(lib, kind, shape, returns):
    op = lib.define(f"f_(Tensor(a!) x) -> {returns}")
    lib.impl(op, getattr(DispatchKey, kind), lambda *args: args[-1] * 2)
    with pytest.raises(TypeError, match=r"demo::f_: .*must write"):
        op(ops.ones(shape))


def test_an_elementwise_kernel_must_give_the_broadcast_shape(lib):
    x = ops.ones(3)
    lib.impl("ops::exp", DispatchKey.CPU, lambda x: x[:1])
    with pytest.raises(ValueError, match=r"ops::exp: .*shape \(1,\)"):
        ops.exp(x)


@both_sizes
def test_a_key_that_narrows_results_leaves_each_tensor_its_dtype(lib, size):
    bump_ = define(lib, "bump_(Tensor(a!) x) -> ()", lambda x: x.__iadd__(1))
    x, want = ops.arange(float(size)), numpy.arange(float(size))
    with changing(lib, lambda result: result.astype("float32")):
        x[1:] += 1
        x[[0, 2]] = 7.0
        bump_(x)
    want[1:] += 1
    want[[0, 2]] = 7.0
    assert_equal(x, want + 1)


@both_sizes
@pytest.mark.parametrize("change", [lambda result: result[:1], lambda result: result * 1j])
def test_a_key_cannot_give_a_tensor_another_shape_or_kind(lib, size, change):
    x, source = ops.zeros(size), ops.ones(size - 1)
    with pytest.raises(ERRORS, match="ops::as_strided_"), changing(lib, change):
        x[1:] = source
    assert_equal(x, numpy.zeros(size))


def test_a_key_cannot_give_a_copy_for_a_view(lib):
    x, guard = ops.zeros(3), changing(lib, ops.copy, above=DispatchKey.Functionalize)
    with pytest.raises(TypeError, match=r"ops::select: .*a copy"), guard:
        x[1:]


@both_sizes
def test_the_new_result_of_a_mutating_composite_aliases_nothing(lib, size):
    counted = lib.define("counted(Tensor(a!) calls, Tensor x) -> Tensor")
    lib.impl(counted, DispatchKey.Composite, lambda calls, x: (calls.add_(1), x)[1])
    x = ops.ones(size)
    y = counted(ops.zeros(1), x)
    y *= 5
    assert_equal(x, numpy.ones(size))


def test_a_composite_that_returns_its_argument_gives_an_ordinary_result(lib):
    same = lib.define("same(Tensor x) -> Tensor")
    lib.impl(same, DispatchKey.Composite, lambda x: x)
    x = ops.ones(2, requires_grad=True)
    with ops.no_grad():
        assert not same(x).requires_grad
    y = same(x)
    y *= 3
    y.sum().backward()
    assert (x.tolist(), x.grad.tolist()) == ([1, 1], [3, 3])


@pytest.mark.parametrize("view", [lambda x: x, lambda x: x[1:]])
def test_a_composite_cannot_write_to_an_unmarked_argument(lib, view):
    op, x = lib.define("f(Tensor x) -> Tensor"), ops.ones(3)
    lib.impl(op, DispatchKey.Composite, lambda x: x.add_(1))
    with pytest.raises(ValueError, match=r"demo::f: .*read-only"):
        op(view(x))
    x += 1
    assert x.tolist() == [2, 2, 2]


def test_a_composite_view_that_copies_follows_its_base_by_its_inverse(lib):
    rolled = lib.define(ROLL, inverse=lambda view: ops.roll(view, -1))
    lib.impl(rolled, DispatchKey.Composite, lambda x: ops.roll(x, 1))

    def program(x):
        view = rolled(x)
        view[0] *= view[1]
        x[1] += 1
        return view

    assert program(ops.arange(2.0, 5)).tolist() == [8, 2, 4]
    assert ops.gradcheck(program, (numpy.arange(2.0, 5),), order=2)


def test_a_read_only_composite_view_leaves_its_source_writable(lib):
    op, x = lib.define("f(Tensor(a) x) -> Tensor(a)", readonly=True), ops.ones(1)
    lib.impl(op, DispatchKey.Composite, lambda x: x)
    view = op(x)
    x += 1
    with pytest.raises(ValueError, match="read-only"):
        view += 1
    assert view.tolist() == [2]


def test_a_view_in_the_other_byte_order_has_its_own_values(lib):
    swapped = define(lib, ROLL, lambda x: x.view(x.dtype.newbyteorder()))
    assert swapped(ops.ones(2, "i2")).tolist() == [256, 256]


def test_a_view_whose_shape_would_change_raises(lib):
    x = ops.ones(3)
    view = define(lib, ROLL, lambda x: x[x > 0])(x)
    x[0] = 0
    with pytest.raises(ValueError, match=r"demo::rolled_copy: .*shape \(2,\)"):
        view.tolist()


@pytest.mark.parametrize("inverse", [lambda view: None, lambda view: view * 0.5, lambda view: "a"])
def test_a_wrong_inverse_writes_nothing(lib, inverse):
    x = ops.arange(3)
    view = define(lib, ROLL, lambda x: numpy.roll(x, 1), inverse=inverse)(x)
    with pytest.raises(ERRORS, match="inverse of demo::rolled"):
        view[0] = 7
    assert (x.tolist(), view.tolist()) == ([0, 1, 2], [2, 0, 1])


@pytest.mark.parametrize("meta", [lambda x: [x], lambda x: [x, (x.shape, None)], lambda x: 3])
def test_a_wrong_meta_rule_is_refused(lib, meta):
    with pytest.raises(TypeError, match="demo::f: "):
        lib.define("f(Tensor x) -> Tensor[2]", meta=meta)(ops.ones(2, device="meta"))


@pytest.mark.parametrize(
    "derivative",
    [
        lambda grad: grad[:1],
        lambda grad: grad.sum(),
        lambda grad: ops.outer(grad, grad),
        lambda grad: (grad, grad),
        lambda grad: grad.tolist(),
        lambda grad: grad.to_device("meta"),
    ],
)
def test_a_gradient_of_the_wrong_shape_is_refused(lib, derivative):
    op = define(lib, "f(Tensor x) -> Tensor", numpy.copy, derivative=derivative)
    with pytest.raises(ERRORS, match="derivative of demo::f"):
        ops.grad(lambda x: op(x).sum())(ops.ones(3))


@pytest.mark.parametrize("count", [0, 2, 4])
def test_a_list_needs_a_gradient_for_each_item(lib, count):
    op = define(lib, "f(Tensor[] xs) -> Tensor", sum, derivative=lambda grad: [grad] * count)
    with pytest.raises(TypeError, match="demo::f must give 3 gradients"):
        op([ops.ones(2, requires_grad=True) for _ in range(3)]).sum().backward()


def test_a_gradient_is_summed_over_broadcast_axes_and_spread_from_one_number(lib):
    rules = {"x": lambda grad: grad, "y": lambda grad, x: grad * ops.ones_like(x)}
    op = define(
        lib, "f(Tensor x, Tensor y) -> Tensor", lambda x, y: (x + y).sum(), derivative=rules
    )
    assert ops.gradcheck(op, (numpy.ones((2, 3)), numpy.ones(3)))


def test_a_formula_that_writes_to_its_gradient_spoils_no_other(lib):
    rules = {"x": lambda grad: grad.multiply_(2), "y": lambda: 1}
    op = define(lib, "f(Tensor x, Tensor y) -> Tensor", lambda x, y: 2 * x + y, derivative=rules)
    assert ops.gradcheck(op, (numpy.ones(3), numpy.ones(3)))


@pytest.mark.parametrize("kind", ["CPU", "Composite"])
def test_a_float_result_carries_its_gradient(lib, kind):
    total = lib.define("total(Tensor x) -> float", derivative=lambda x: 2 * x)
    lib.impl(total, getattr(DispatchKey, kind), lambda x: (x * x).sum())
    assert type(total(ops.ones(3))) is float
    assert ops.gradcheck(lambda x: x.sum() * total(x), (numpy.arange(3.0),), order=2)


def test_a_float_result_with_no_derivative_raises_in_backward(lib):
    total = define(lib, "total(Tensor x) -> float", numpy.sum)
    with pytest.raises(NotImplementedError, match="demo::total has no derivative"):
        ops.grad(lambda x: x.sum() * total(x))(ops.ones(3))
