import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey, OpcheckError, opcheck
from tests.support.libraries import define

PURE = "f(Tensor x) -> Tensor"
WRITES = "f(Tensor(a!) x) -> Tensor(a!)"
VIEW = "f(Tensor(a) x) -> Tensor(a)"
VALUES = [-1.0, 0.0, 2.0, 3.0]


def negate(x):
    x *= -1
    return x


def rolled(x):
    return numpy.roll(x, 1)


def unrolled(view):
    return ops.concatenate([view[1:], view[:1]])


@pytest.mark.parametrize(
    ("schema", "kernel", "rules"),
    [
        (PURE, numpy.sin, {}),
        (PURE, numpy.sin, {"expression": "sin(x)", "derivative": "cos(x)"}),
        (PURE, None, {"expression": "max(x, 0)", "derivative": "where(x > 0, 1, 0)"}),
        (PURE, numpy.argsort, {"meta": lambda x: (x.shape, int)}),
        (WRITES, negate, {"derivative": lambda grad: -grad}),
        (WRITES, negate, {"expression": "-x"}),
        (VIEW, lambda x: x[::2], {}),
        (VIEW, rolled, {"inverse": unrolled, "derivative": lambda grad: unrolled(grad)}),
        ("f(Tensor x) -> (Tensor[], int)", lambda x: ([x + 1], 2), {}),
    ],
)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_sound_operator_passes_and_its_arguments_are_left_alone(
    lib, schema, kernel, rules, dtype
):
    x = ops.array(VALUES, dtype, requires_grad="derivative" in rules)
    opcheck(define(lib, schema, kernel, **rules), (x,))
    assert x.tolist() == VALUES and x.grad is None


@pytest.mark.parametrize(
    ("schema", "kernel", "rules", "finding"),
    [
        (PURE, lambda x: negate(x).copy(), {}, "writes to 'x', which is not marked"),
        (PURE, lambda x: x.sort() or -x, {}, "writes to an argument that is not marked"),
        (PURE, lambda x: x, {}, "returns an alias of 'x'"),
        (PURE, lambda x: x[::-1], {"expression": "x"}, "returns an alias of 'x'"),
        ("f(Tensor x) -> Tensor[]", lambda x: [-x, x[1:]], {}, "returns an alias of 'x'"),
        (WRITES, lambda x: -x, {}, "returns a copy"),
        (VIEW, rolled, {}, "returns a copy.*no inverse="),
        (VIEW, rolled, {"inverse": lambda view: view}, "inverse changes the base"),
        (VIEW, rolled, {"inverse": lambda base, view: base}, "inverse does not put"),
        (PURE, numpy.sum, {"meta": lambda x: x}, r"meta rule gives \['float64\[4\]'\]"),
        (PURE, numpy.isnan, {"meta": lambda x: x}, r"but its kernel \['bool\[4\]'\]"),
        (PURE, numpy.sin, {"meta": lambda x: x.shape[5]}, "meta rule raises IndexError"),
        (PURE, numpy.sin, {"expression": "cos(x)"}, "expression and its kernel disagree"),
        (WRITES, negate, {"expression": "x"}, "pure form and its kernel disagree"),
        (PURE, numpy.sin, {"derivative": "1.001 * cos(x)"}, "derivative for 'x' is wrong"),
        (WRITES, negate, {"derivative": lambda grad: grad}, "derivative for 'x' is wrong"),
        (PURE, lambda x: numpy.random.default_rng().random(4), {}, "two calls give different"),
    ],
)
def test_each_kind_of_fault_is_found(lib, schema, kernel, rules, finding):
    op, x = define(lib, schema, kernel, **rules), ops.array(VALUES)
    with pytest.raises(OpcheckError, match=f"^opcheck: demo::f: .*{finding}"):
        opcheck(op, (x,))
    assert x.tolist() == VALUES


@pytest.mark.parametrize(
    ("composite", "finding"),
    [
        (lambda x: negate(x) + 0, "writes to 'x'"),
        (lambda x: x[...], "returns an alias"),
        (lambda x: x + 1, "composite kernel and its kernel disagree"),
    ],
)
def test_faults_of_a_composite_are_found(lib, composite, finding):
    op = define(lib, PURE, numpy.negative)
    lib.impl(op, DispatchKey.Composite, composite)
    with pytest.raises(OpcheckError, match=finding):
        opcheck(op, (VALUES,))


@pytest.mark.parametrize("name", ["InplaceOrView", "Functionalize", "Fusion"])
def test_a_key_that_changes_the_result_is_found(lib, name):
    op = define(lib, PURE, numpy.sin)
    lib.impl(op, getattr(DispatchKey, name), lambda keys, x: op.redispatch(keys, x + 1))
    with pytest.raises(OpcheckError, match=f"changes with {name} excluded"):
        opcheck(op, (VALUES,))


def test_a_derivative_is_missing_only_if_an_argument_requires_a_gradient(lib):
    op = define(lib, "f(Tensor x, Tensor y) -> Tensor", numpy.multiply, derivative={"x": "y"})
    x, leaf = ops.ones(2), ops.ones(2, requires_grad=True)
    opcheck(op, (leaf, x))
    with pytest.raises(OpcheckError, match="'y' requires a gradient"):
        opcheck(op, (x, leaf))


def test_arguments_are_given_as_in_a_call(lib):
    schema = "f(Tensor[] xs, float k=2, *, Tensor(a!) out) -> Tensor(a!)"
    op = define(lib, schema, lambda xs, k, out: numpy.multiply(xs[0], k, out=out))
    out = numpy.zeros(4)
    opcheck("demo::f", ([VALUES],), {"out": out})
    assert not out.any()
    with pytest.raises(TypeError, match="missing the argument 'out'"):
        opcheck(op, ([VALUES],))
    with pytest.raises(ValueError, match="checks must be"):
        opcheck(op, checks=["speed"])


@pytest.mark.parametrize("name", ["add", "add_", "matmul", "maximum", "copy_"])
def test_built_in_operators_pass(name):
    x = ops.arange(4.0).reshape(2, 2)
    assert opcheck(dispatch.get_op(f"ops::{name}"), (x, x.T)) is None
