"""`meta=`, `derivative=` and `expression=`, in the ways that people write them."""

import contextlib
import functools

import numpy
import pytest
import scipy.special

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey, ExpressionError, SchemaError
from tests.support.libraries import assert_equal, both_sizes, define

SCALED = "f(Tensor x, float factor=2.0) -> Tensor"


def on_meta(*shape):
    return ops.zeros(shape, "f4", device="meta")


@pytest.mark.parametrize(
    "meta",
    [
        lambda x, factor: (x.shape[1:], x.dtype),
        lambda x, factor: [[x.shape[1]], "float32"],
        lambda x, factor: (x.shape[1], numpy.float32),
        lambda x, factor: x.shape[1:],
        lambda x, factor: x[0],
        lambda x, factor: x.sum(0) * factor,
        lambda x, factor: ops.empty(3, x.dtype, device="meta"),
        lambda x, factor: numpy.empty(3, x.dtype),
        lambda *args: dispatch.Layout((3,), args[0].dtype),
    ],
)
@pytest.mark.parametrize("as_kernel", [False, True])
def test_meta_gives_anything_with_a_shape(lib, meta, as_kernel):
    op = lib.define(SCALED, meta=None if as_kernel else meta)
    if as_kernel:
        lib.impl(op, DispatchKey.Meta, meta)
    result = op(on_meta(2, 3))
    assert (result.shape, result.dtype, result.device, result.base) == ((3,), "f4", "meta", None)


def test_meta_for_several_results_and_lists(lib):
    op = lib.define(
        "f(Tensor x) -> (Tensor, Tensor[], int)", meta=lambda x: (x.shape, [(None, int), x], 4)
    )
    first, (second, third), count = op(on_meta(2, 3))
    assert [first.shape, second.shape, third.shape, count] == [(2, 3), (), (2, 3), 4]


@pytest.mark.parametrize(
    ("meta", "form"),
    [
        (lambda x: x, r"meta\(x, factor\)"),
        (lambda x, factor: (x.dtype, x.shape), r"\(shape, dtype\)"),
        (lambda x, factor: None, r"\(shape, dtype\)"),
    ],
)
def test_a_wrong_meta_is_shown_the_right_form(lib, meta, form):
    with pytest.raises(TypeError, match=f"demo::f: .*{form}"):
        lib.define(SCALED, meta=meta)(on_meta(2))


@pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
def test_on_meta_tensors_only_a_new_result_needs_a_rule(lib, mode):
    x = on_meta(4)[1:]
    with mode():
        assert define(lib, "g_(Tensor(a!) x) -> Tensor(a!)", pytest.fail)(x) is x
        with pytest.raises(
            NotImplementedError, match=r"demo::f: no kernel for the key Meta.*meta="
        ):
            define(lib, SCALED, pytest.fail)(x)


def test_a_views_meta_rule_gives_a_view_and_no_key_sees_its_calls(lib):
    op, x = lib.define("odd(Tensor(a) x) -> Tensor(a)", meta=lambda x: x[1::2]), on_meta(4)
    with dispatch.record() as calls:
        view = op(x)
    assert (view.base is x, view.strides, [call.op for call in calls]) == (True, (8,), [op])


def scaled_square(x, factor):
    return factor * x * x


def _with_default(grad, x, factor=100.0, unrelated=2):
    return unrelated * grad * x * factor


@pytest.mark.parametrize(
    "derivative",
    [
        lambda grad, x, factor: 2 * grad * x * factor,
        lambda x, factor, grad: (2 * grad * x * factor,),
        lambda grad_output, x, factor: (2 * grad_output * x * factor, None),
        lambda g, result, x: 2 * g * result / x,
        lambda x, out: 2 * out / x,
        lambda grad, *args: 2 * grad * args[0] * args[1],
        lambda grad, x, /, *, factor: 2 * grad * x * factor,
        _with_default,
        functools.partial(lambda two, x, factor: two * x * factor, 2),
        {"x": lambda x, factor: 2 * x * factor},
        [lambda x, factor: 2 * x * factor],
        "2 * factor * x",
        "grad * 2 * out / inexact(x)",
        {"x": "astype(factor * (x + x), x)"},
    ],
)
def test_a_derivatives_parameters_are_matched_by_name(lib, derivative):
    op = define(lib, SCALED, scaled_square, derivative=derivative)
    first = ops.grad(lambda x: 5 * op(x, 3.0))
    assert (first(2.0).item(), ops.grad(first)(2.0).item()) == (60, 30)


@pytest.mark.parametrize(
    "derivative",
    [lambda ctx, grad: 0, lambda grad, y: 0, lambda *args: 0, numpy.cos.outer, 2, "2 * y"],
)
def test_a_wrong_derivative_is_refused_with_the_names_it_may_use(lib, derivative):
    with pytest.raises((TypeError, ExpressionError), match=r"^f: .*x.*factor"):
        lib.define(SCALED, derivative=derivative)


def test_an_argument_named_grad_is_not_mistaken_for_the_gradient(lib):
    schema = "step(Tensor x, Tensor grad) -> Tensor"
    with pytest.raises(TypeError, match="lambda g, x, grad"):
        lib.define(schema, derivative=lambda grad: (grad, -grad))
    op = define(lib, schema, numpy.multiply, derivative=lambda g, x, grad: (g * grad, g * x))
    assert ops.gradcheck(op, (2.0 * ops.ones(2), 3.0 * ops.ones(2)))


@pytest.mark.parametrize(
    "derivative",
    [
        lambda grad, x, y: (grad * y, grad * x),
        lambda grad, x, n, y: (grad * y, None, grad * x),
        {"x": "y", "y": lambda grad, x: grad * x},
        ("y", "x"),
    ],
)
def test_gradients_are_summed_back_to_each_arguments_shape(lib, derivative):
    schema = "f(Tensor x, int n, Tensor y) -> Tensor"
    op = define(lib, schema, lambda x, n, y: x * y, derivative=derivative)
    assert ops.gradcheck(op, (numpy.arange(3.0), 1, numpy.array([[2.0], [5.0]])), order=2)


def test_several_results_give_a_tuple_of_gradients(lib):
    schema = "f(Tensor x) -> (Tensor, Tensor, Tensor)"
    with pytest.raises(TypeError, match="several results"):
        lib.define(schema, derivative=lambda x: x)
    op = define(
        lib,
        schema,
        lambda x: (numpy.sin(x), x > 0, numpy.cos(x)),
        derivative=lambda grad, out: grad[0] * out[2] - grad[2] * out[0],
    )
    assert ops.gradcheck(op, (numpy.array([-1.0, 2.0]),), order=2)
    assert ops.grad(lambda x: op(x)[0])(0.0).item() == 1


def test_a_list_argument_gets_a_list_of_gradients(lib):
    op = define(
        lib, "f(Tensor[] xs) -> Tensor[]", lambda xs: xs[::-1], derivative=lambda grad: grad[::-1]
    )
    assert ops.gradcheck(op, ([numpy.ones(2), numpy.ones(3)],))


def test_a_mutating_operators_derivative_sees_the_values_from_before(lib):
    square_ = define(
        lib, "square_(Tensor(a!) x) -> ()", lambda x: numpy.square(x, out=x), derivative="2 * x"
    )

    def program(x):
        square_(x[1:])
        square_(x[:2])
        return x.sum()

    assert ops.grad(program)(ops.full(3, 2.0)).tolist() == [4, 32, 4]


EXPRESSIONS = {
    "x * y + k": lambda x, y, k: x * y + k,
    "x": lambda x, y, k: x + 0 * y,
    "2 - 0": lambda x, y, k: numpy.full(y.shape, 2),
    "x if x > y else k * y": lambda x, y, k: numpy.where(x > y, x, k * y),
    "0 < x < y or not y": lambda x, y, k: (x > 0) & (x < y) | (y == 0),
    "np.maximum(x, y) - min(x, k) + abs(y)": lambda x, y, k: (
        numpy.maximum(x, y) - numpy.minimum(x, k) + abs(y)
    ),
    "clip(x, -k, k) * relu(y)": lambda x, y, k: x.clip(-k, k) * y.clip(0),
    "sqrt(k / math.pi) * (x + y)": lambda x, y, k: (k / numpy.pi) ** 0.5 * (x + y),
    "sigmoid(x) + erf(y)": lambda x, y, k: scipy.special.expit(x) + scipy.special.erf(y),
    "(x + y) * 10**20 * 10**-19 / (k - 1)": lambda x, y, k: (x + y) * 10 / (k - 1),
    "astype(where(x > y, 1, 0.5), y)": lambda x, y, k: numpy.where(x > y, 1, 0.5).astype("f4"),
    "abs(x) ** 0.5 + y ** k": lambda x, y, k: abs(x) ** 0.5 + y**k,
}


@both_sizes
@pytest.mark.parametrize("text", EXPRESSIONS)
def test_an_expression_means_the_same_fused_unfused_and_on_meta(lib, size, text):
    op = lib.define("f(Tensor x, Tensor y, *, int k=3) -> Tensor", expression=text)
    x = numpy.linspace(-4, 4, size, dtype="f4")
    y = numpy.stack([x[::-1], x * x])
    want = EXPRESSIONS[text](x, y, 3)
    with fusers.disabled():
        unfused = op(x, y)
    for got in (op(ops.array(x), ops.array(y)), unfused):
        numpy.testing.assert_allclose(numpy.asarray(got), want, 1e-5, 1e-6, strict=True)
    predicted = op(on_meta(size), on_meta(2, size))
    assert (predicted.shape, predicted.dtype) == (want.shape, want.dtype)


@both_sizes
def test_number_arguments_do_not_change_the_dtype_by_their_value(lib, size):
    op = lib.define("f(Tensor x, int n) -> Tensor", expression="x * 2 ** (n - 2)")
    x = ops.ones(size, "i1")
    assert_equal(op(x, 4), numpy.full(size, 4, "i1"))
    for n, error in [(1, ValueError), (12, OverflowError), (10**9, OverflowError)]:
        with pytest.raises(error, match="demo::f"):
            op(x, n)


def test_an_expression_fuses_with_its_neighbours_forward_and_backward(lib):
    op = lib.define("f(Tensor x, float k=2) -> Tensor", expression="k * x * x", derivative="2*k*x")
    x, seed = ops.asarray(numpy.arange(3000.0), requires_grad=True), ops.asarray(numpy.ones(3000))
    fusers.evaluate()
    fusers.reset_stats()
    result = op(x + 1, 3) - 1
    assert_equal(result, 3 * numpy.arange(1.0, 3001) ** 2 - 1)
    result.backward(seed)
    assert_equal(x.grad, 6 * numpy.arange(1.0, 3001))
    assert fusers.stats().launches == 2


@pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
def test_an_expression_gives_in_place_and_out_forms(lib, mode):
    lib.define("f(Tensor self, float k=2) -> Tensor", expression="self * k")
    own = lib.define("g_(Tensor(a!) self, Tensor other) -> ()", expression="self - other")
    x = ops.arange(4.0)
    with mode():
        dispatch.get_op("demo::f_")(x[2:])
        dispatch.get_op("demo::f.out")(x[3:], 10, out=x[:1])
        assert own(x[1:], 1) is None
        with pytest.raises(TypeError, match="Cannot cast"):
            dispatch.get_op("demo::f_")(ops.arange(3))
    assert x.tolist() == [60, 0, 3, 5]


def test_a_kernel_wins_over_an_expression(lib):
    op = define(lib, "f(Tensor x) -> Tensor", lambda x: x + 1, expression="x + 2")
    assert_equal(op(ops.zeros(3000)), numpy.ones(3000))


@both_sizes
def test_an_expression_may_have_many_arguments_and_constants(lib, size):
    names = [f"x{number}" for number in range(64)]
    schema = f"f({', '.join(f'Tensor {name}' for name in names)}) -> Tensor"
    op = lib.define(schema, expression=" + ".join(f"{k} * {n}" for k, n in enumerate(names)))
    assert_equal(op(*[ops.ones(size)] * 64), numpy.full(size, 2016.0))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x > 0 ? x : 0", r"where\(x > 0, x, 0\)"),
        ("out = x", "it is Python"),
        ("y + 1", "'y' is not an argument"),
        ("expf(x)", "unknown function 'expf'"),
        ("exp(x, x)", "exp takes 1 operands, got 2"),
        ("x[0]", "Subscript"),
        ("x.sum()", "Call"),
        ("x is x", "Compare"),
        ("x + (1.5 << 2)", "left_shift of numbers"),
    ],
)
def test_a_bad_expression_is_quoted_with_the_cause(lib, text, cause):
    with pytest.raises(ExpressionError, match=f"^f: bad expression .*{cause}"):
        lib.define(SCALED, expression=text)


def test_an_expression_is_a_string_on_an_elementwise_schema(lib):
    with pytest.raises(TypeError, match=r"is a string.*Composite"):
        lib.define(SCALED, expression=lambda x, factor: x * factor)
    for schema in ("f(Tensor[] x) -> Tensor", "f(Tensor x) -> ()", "f(float x) -> Tensor"):
        with pytest.raises(SchemaError, match="expression= needs"):
            lib.define(schema, expression="x")


def test_a_portable_kernel_gets_the_array_namespace(lib):
    op = lib.define(SCALED, kernel=lambda xp, x, factor: xp.cumsum(x) * factor)
    assert op([1, 2]).tolist() == [2, 6]
    with pytest.raises(TypeError, match=r"kernel\(xp, x\)"):
        lib.define("g(Tensor x) -> Tensor", kernel=lambda x: x)(1)


@both_sizes
def test_a_reduction_rule(lib, size):
    schema = "total(Tensor x, int[] axes=[0], bool keepdims=False, dtype dtype='f8') -> Tensor"
    total = lib.define(schema, reduction="add")
    assert_equal(total(ops.ones((size, 2), "i1") * 2), numpy.full(2, 2.0 * size))
    assert total(on_meta(size, 2), keepdims=True).shape == (1, 2)


@pytest.mark.parametrize("readonly", [False, True])
def test_a_view_rule(lib, readonly):
    def last(x, count):
        layout = dispatch.Layout((count,), x.dtype, x.strides)
        return layout, (len(x) - count) * x.strides[0]

    op = lib.define("last(Tensor(a) x, int count) -> Tensor(a)", view=last, readonly=readonly)
    x = ops.arange(4)
    with pytest.raises(ValueError, match="demo::last"):
        op(x, 5)
    with pytest.raises(ValueError, match="read-only") if readonly else contextlib.nullcontext():
        op(x, 2).fill(9)
    assert x.tolist() == ([0, 1, 2, 3] if readonly else [0, 1, 9, 9])
    assert op(on_meta(4), 2).shape == (2,)


def test_pure_and_scatter_rules_say_what_a_write_becomes(lib):
    running = define(lib, "running(Tensor x) -> Tensor", numpy.cumsum)
    into = lib.define("into(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", pure=running)
    sort_ = define(lib, "sort_(Tensor(a!) x) -> ()", numpy.ndarray.sort)
    scatter = lib.define("sort_scatter(Tensor base, Region region) -> Tensor", scatter_of=sort_)
    x = ops.arange(4)
    before = x[...] + 0
    with dispatch.record(below=DispatchKey.Functionalize) as calls:
        into(before[:2], out=x[2:])
        sort_(x[:0:-1])
    assert (x.tolist(), before.tolist()) == ([0, 1, 1, 0], [0, 1, 2, 3])
    assert [call.op for call in calls if call.op.name.startswith("demo")] == [running, scatter]


def test_a_derivative_may_ask_for_layouts_and_what_is_needed(lib):
    asked = []

    def derivative(grad, y_layout, needs):
        asked.append((y_layout.shape, needs))
        return None, grad

    op = define(lib, "f(Tensor x, Tensor y) -> Tensor", numpy.add, derivative=derivative)
    assert ops.grad(lambda y: op(ops.ones(3), y).sum())(ops.ones(1)).tolist() == [3]
    assert asked == [((1,), (False, True))]
