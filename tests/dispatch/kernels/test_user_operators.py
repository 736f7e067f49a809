"""Users' operators of every shape, with only a schema and a NumPy kernel."""

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey, Library
from tests.support.libraries import assert_equal, both_sizes, define

SCALE_ = "scale_(Tensor(a!) self, float factor=2.0) -> Tensor(a!)"


@pytest.fixture(params=["enabled", "disabled"])
def either_mode(request):
    with getattr(functionalize, request.param)():
        yield


in_both_modes = pytest.mark.usefixtures("either_mode")


def scale(x, factor):
    x *= factor
    return x


@in_both_modes
@both_sizes
def test_a_pure_operator_runs_at_once_on_read_only_arrays(lib, size):
    given = []

    def kernel(x):
        given.append((type(x), x.flags.writeable))
        return x.cumsum()

    result = define(lib, "running(Tensor x) -> Tensor", kernel)(ops.arange(size)[::-1] * 2)
    assert given == [(numpy.ndarray, False)]
    assert_equal(result + 1, (numpy.arange(size)[::-1] * 2).cumsum() + 1)


@in_both_modes
def test_a_kernel_cannot_write_to_an_unmarked_argument(lib):
    op, x = define(lib, "f(Tensor x, float factor) -> Tensor", scale), ops.ones(2)
    with pytest.raises(ValueError, match=r"demo::f: .*read-only"):
        op(x, 2)
    assert x.tolist() == [1, 1]


@in_both_modes
@both_sizes
@pytest.mark.parametrize(
    "view",
    [lambda x: x, lambda x: x[::-2], lambda x: x.reshape(-1, 3).T[1:], lambda x: x[2, ...]],
    ids=["base", "reversed", "transposed", "element"],
)
def test_a_mutating_operator_writes_through_any_view(lib, size, view):
    op, want = define(lib, SCALE_, scale), numpy.arange(float(size))
    x = ops.array(want) + 0
    other, pending, snapshot, before = x[1:], x + 1, x.detach(), want.copy()
    target = view(x)
    assert op(target, 3.0) is target
    op(target)
    view(want)[...] *= 6
    assert_equal(x, want)
    assert_equal(other, want[1:])
    assert_equal(pending, before + 1)
    assert numpy.array_equal(snapshot, before)


@in_both_modes
def test_a_mutating_operator_writes_to_a_numpy_array(lib):
    array = numpy.ones(4)
    define(lib, SCALE_, scale)(array[::2])
    assert array.tolist() == [2, 1, 2, 1]


@both_sizes
@pytest.mark.parametrize("shared", [False, True])
def test_a_mutating_kernel_that_fails_writes_nothing(lib, size, shared):
    def kernel(x, factor):
        x[0] = 9
        raise KeyError("halfway")

    held = numpy.zeros(size)
    x = ops.asarray(held, copy=not shared)
    with pytest.raises(KeyError):
        define(lib, SCALE_, kernel)(x)
    assert_equal(x, numpy.zeros(size))


def test_a_mutating_kernel_that_returns_a_new_array_is_told_to_write(lib):
    with pytest.raises(TypeError, match=r"demo::scale_.*must write into its argument"):
        define(lib, SCALE_, lambda x, factor: x * factor)(ops.ones(2))


def test_a_mutating_operator_respects_read_only_tensors_and_leaves(lib):
    op = define(lib, SCALE_, scale)
    with pytest.raises(ValueError, match=r"demo::scale_: .*read-only"):
        op(ops.broadcast_to(ops.ones(1), 3))
    leaf = ops.ones(1, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"demo::scale_: .*leaf"):
        op(leaf)
    with ops.no_grad():
        op(leaf)
    assert leaf.item() == 2 and leaf.is_leaf and leaf.requires_grad


@in_both_modes
def test_a_read_argument_keeps_its_value_while_an_overlapping_one_is_written(lib):
    def kernel(x, y):
        for index in range(len(x)):
            x[index] += y[index]

    x = ops.ones(4)
    define(lib, "add_(Tensor(a!) x, Tensor y) -> ()", kernel)(x[1:], x[:-1])
    assert x.tolist() == [1, 2, 2, 2]


def swap(x, y):
    x[...], y[...] = y.copy(), x.copy()
    return y, x.sum(), x.size


@in_both_modes
def test_an_operator_may_write_several_arguments_and_return_more(lib):
    schema = "swap_(Tensor(a!) x, Tensor(b!) y) -> (Tensor(b!), Tensor, int)"
    x = ops.arange(4)
    odd = x[1::2]
    same, total, size = define(lib, schema, swap)(x[::2], odd)
    assert same is odd
    assert (x.tolist(), total.item(), size) == ([1, 0, 3, 2], 4, 2)


def test_written_arguments_that_overlap_are_refused(lib):
    op, x = define(lib, "swap_(Tensor(a!) x, Tensor(b!) y) -> ()", swap), ops.arange(4)
    for pair in [(x, x), (x[1:], x[:-1])]:
        with pytest.raises(ValueError, match=r"demo::swap_: .*overlap"):
            op(*pair)
    assert x.tolist() == [0, 1, 2, 3]


@in_both_modes
def test_lists_optional_arguments_and_out(lib):
    def step(params, grads, count, *, out):
        for param, grad in zip(params, grads, strict=True):
            param -= 0 if grad is None else grad
        out[...] = params[0]
        if count is not None:
            count += 1

    schema = (
        "step(Tensor(a!)[] params, Tensor?[] grads, Tensor(b!)? count, *, Tensor(c!) out) -> ()"
    )
    op, base, count, out = define(lib, schema, step), ops.zeros((2, 2)), ops.zeros(1), ops.ones(2)
    assert op(list(base), [ops.ones(2), None], count, out=out) is None
    op([base[1]], [[2, 3]], None, out=out)
    assert (base.tolist(), count.item(), out.tolist()) == ([[-1, -1], [-2, -3]], 1, [-2, -3])


def test_results_of_every_kind(lib):
    schema = "f(Tensor[] xs) -> (Tensor, Tensor[], Tensor?, Tensor?[], float, bool, int[], str)"
    op = define(
        lib,
        schema,
        lambda xs: (xs[0].max(), xs, None, [None, [1]], xs[0].sum(), xs[0].all(), xs[0], "text"),
    )
    with dispatch.record():
        peak, copies, nothing, (hole, one), *plain = op([ops.arange(3), numpy.ones(1)])
    assert {peak: 0} == {2: 0}
    assert [each.tolist() for each in (*copies, one)] == [[0, 1, 2], [1], [1]]
    assert nothing is hole is None
    assert repr(plain) == "[3.0, False, [0, 1, 2], 'text']"


def test_an_operator_may_take_no_tensor_and_return_none(lib):
    ramp = define(lib, "ramp(int n) -> Tensor", numpy.arange)
    maybe = define(lib, "maybe(Tensor x) -> Tensor?", lambda x: None)
    with dispatch.record():
        assert maybe(ramp(3)) is None
    assert_equal(ramp(3), numpy.arange(3))


@pytest.mark.parametrize(
    ("returns", "result"),
    [
        ("Tensor", None),
        ("Tensor", (1, 2)),
        ("Tensor", "text"),
        ("(Tensor, Tensor)", numpy.ones(2)),
        ("Tensor[]", None),
        ("Tensor(a)", [1]),
    ],
    ids=repr,
)
def test_a_result_that_does_not_fit_the_schema_names_the_operator(lib, returns, result):
    with pytest.raises(TypeError, match="demo::f: "):
        define(lib, f"f(Tensor(a) x) -> {returns}", lambda x: result)(ops.ones(2))


@in_both_modes
@both_sizes
@pytest.mark.parametrize("alias", [lambda x: x, lambda x: x[::-1], lambda x: x.view()])
def test_an_output_that_aliases_an_input_against_the_schema_is_copied(lib, size, alias):
    held = numpy.zeros(size)
    for x in (ops.zeros(size), ops.asarray(held)):
        result = define(lib, f"f{id(x)}(Tensor x) -> Tensor", alias)(x)
        result += 1
        x += 5
        assert_equal(result, numpy.full(size, 1.0))
        assert_equal(x, numpy.full(size, 5.0))


@both_sizes
def test_arrays_that_a_kernel_keeps_are_not_shared_with_tensors(lib, size):
    scratch, kept = numpy.zeros(size), []
    op = define(lib, "f(Tensor x) -> Tensor", lambda x: kept.append(x) or scratch[:])
    twice = define(lib, "g(Tensor x) -> (Tensor, Tensor)", lambda x: (x + 1,) * 2)
    x = ops.zeros(size)
    result, (first, second) = op(x), twice(x)
    scratch += 1
    x += 1
    first += 1
    assert not result.any() and not kept[0].any() and (second == 1).all()


@in_both_modes
@both_sizes
def test_a_view_operator_needs_only_a_kernel(lib, size):
    odd = define(lib, "odd(Tensor(a) x, int step=2) -> Tensor(a)", lambda x, step: x[1::step])
    want = numpy.arange(float(size))
    x = ops.array(want) + 0
    view = odd(x[::-1])
    view[1:] *= 2
    x += 1
    want[::-1][1::2][1:] *= 2
    assert_equal(x, want + 1)
    assert_equal(view, want[::-1][1::2] + 1)
    assert view.base is x


def test_a_strided_view_has_a_derivative_with_no_rule(lib):
    odd = define(lib, "odd(Tensor(a) x) -> Tensor(a)", lambda x: x[1::2])

    def program(x):
        odd(x)[...] *= x[::2]
        return x.sum()

    assert ops.grad(program)(ops.asarray([2.0, 3.0])).tolist() == [4, 2]


@in_both_modes
def test_a_view_operator_may_return_several_views(lib):
    rows = define(lib, "rows(Tensor(a) x) -> Tensor(a)[]", lambda x: x)
    ends = define(lib, "ends(Tensor(a) x) -> (Tensor(a), Tensor(a)[])", lambda x: (x[:1], [-x]))
    x = ops.zeros((2, 2))
    first, (negated,) = ends(rows(x)[1])
    first += 1
    assert (x.tolist(), negated.tolist()) == ([[0, 0], [1, 0]], [-1, 0])


ROLL = "rolled(Tensor(a) x, int shift) -> Tensor(a)"


def unrolled(view, shift):
    return ops.concatenate([view[shift:], view[:shift]])


def _in_place(base, view, shift):
    base[...] = unrolled(view, shift)


@in_both_modes
@pytest.mark.parametrize(
    "inverse",
    [
        lambda base, view, shift: unrolled(view, shift),
        lambda a, b, c: unrolled(b, c),
        lambda base, mutated_view, *args: unrolled(mutated_view, *args),
        lambda view, base, shift: unrolled(view, shift),
        lambda view, x, /, *, shift: unrolled(view, shift),
        lambda base, view: unrolled(view, 1),
        unrolled,
        lambda view: numpy.roll(numpy.asarray(view), -1),
        _in_place,
    ],
)
def test_a_view_that_strides_cannot_express_is_written_by_its_inverse(lib, inverse):
    x = ops.arange(6)
    view = define(lib, ROLL, numpy.roll, inverse=inverse)(x[1:], 1)
    assert view.tolist() == [5, 1, 2, 3, 4]
    part = view[:2]
    part *= 10
    assert x.tolist() == [0, 10, 2, 3, 4, 50]
    x[-1] = 7
    assert (view.tolist(), part.tolist()) == ([7, 10, 2, 3, 4], [7, 10])


def test_gradients_flow_through_an_inverse(lib):
    rolled = define(
        lib,
        ROLL,
        numpy.roll,
        inverse=unrolled,
        derivative=lambda grad, shift: unrolled(grad, shift),
    )

    def program(x):
        view = rolled(x, 1)
        view[:2] *= view[2:]
        return x * view

    assert ops.gradcheck(program, (numpy.arange(1.0, 5.0),), order=2)


def test_a_wrong_inverse_is_shown_the_right_form(lib):
    with pytest.raises(TypeError, match=r"inverse\(base, view, shift\)"):
        lib.define(ROLL, inverse=lambda: None)
    x = ops.arange(3)
    view = define(lib, ROLL, numpy.roll, inverse=lambda view: view[:1])(x, 1)
    with pytest.raises(ValueError, match=r"demo::rolled must return the new base, of shape \(3,\)"):
        view += 1
    assert (x.tolist(), view.tolist()) == ([0, 1, 2], [2, 0, 1])


def test_without_an_inverse_such_a_view_is_read_only_and_outlives_its_library():
    x = ops.arange(3)
    with Library("demo") as lib:
        view = define(lib, ROLL, numpy.roll)(x, 1)
    x += 1
    assert view.tolist() == [3, 1, 2]
    with pytest.raises(ValueError, match="read-only"):
        view += 1


@pytest.mark.parametrize("pure_first", [False, True])
def test_an_operator_without_the_underscore_is_the_pure_form(lib, pure_first):
    pure_schema = "scale(Tensor x, float factor=2.0) -> Tensor"
    for schema in [SCALE_, pure_schema][:: -1 if pure_first else 1]:
        rules = {"derivative": lambda factor: factor} if schema is pure_schema else {}
        lib.define(schema, **rules)
    lib.impl("scale", DispatchKey.CPU, numpy.multiply)
    scale_, leaf = dispatch.get_op("demo::scale_"), ops.ones(1, requires_grad=True)
    x = leaf.copy()
    with dispatch.record(below=DispatchKey.Functionalize) as calls:
        scale_(x, 3)
    x.backward()
    assert ([call.op.name for call in calls], leaf.grad.item()) == (["demo::scale"], 3)
    with functionalize.disabled():
        assert scale_(ops.ones(1)).item() == 2


def test_a_pure_form_may_be_written_in_its_mutating_one(lib):
    scale_ = define(lib, SCALE_, scale)
    pure = lib.define("scale(Tensor self, float factor=2.0) -> Tensor")
    lib.impl(pure, DispatchKey.Composite, lambda x, factor: scale_(x.copy(), factor))
    x = ops.ones(1)
    assert (pure(x).item(), x.item(), scale_(x, 3).item()) == (2, 1, 3)


def test_a_list_is_never_taken_for_the_target_of_a_pure_form(lib):
    define(lib, "clear(Tensor[] xs) -> Tensor", lambda xs: xs[0] * 0)
    x = ops.ones(1)
    define(lib, "clear_(Tensor(a!)[] xs) -> ()", lambda xs: xs[0].fill(0))([x])
    assert x.item() == 0


@pytest.mark.parametrize("schema", ["f(Tensor x, float factor=2.0) -> Tensor", SCALE_])
def test_a_missing_derivative_raises_in_backward_only(lib, schema):
    op = define(lib, schema, scale if schema is SCALE_ else numpy.multiply)
    leaf = ops.ones(1, requires_grad=True)
    result = op(leaf + 1)
    assert result.item() == 4
    with pytest.raises(NotImplementedError, match=f"{op.name}.* has no derivative"):
        result.backward()
    assert leaf.grad is None


def test_devices_do_not_mix(lib):
    op = define(lib, "f(Tensor x, Tensor[] rest) -> Tensor", lambda x, rest: x)
    with pytest.raises(ValueError, match=r"demo::f: .*different devices \(cpu and meta\)"):
        op(ops.ones(1), [ops.ones(1, device="meta")])


def test_captured_and_compiled_functions_keep_a_users_write(lib):
    scale_ = define(lib, SCALE_, scale)

    def program(x):
        scale_(x[1:], 3.0)
        return x + 1

    graph, compiled = functionalize.capture(program, ops.zeros(3)), fusers.jit(program)
    result, (after,) = graph(ops.ones(3))
    assert (result.tolist(), after.tolist()) == ([2, 4, 4], [1, 3, 3])
    assert not any(node.op.schema.is_mutable for node in graph.nodes)
    x = ops.ones(3)
    assert [compiled(x).tolist() for _ in range(2)] == [[2, 4, 4], [2, 10, 10]]
