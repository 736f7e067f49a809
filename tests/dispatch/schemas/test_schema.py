import math

import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey, SchemaError, parse_schema
from tests.support.libraries import assert_equal, define


@pytest.mark.parametrize(
    ("text", "is_view", "is_mutable"),
    [
        ("f() -> ()", False, False),
        ("add.Tensor(Tensor self, Tensor other, *, Scalar alpha=1) -> Tensor", False, False),
        ("scale_(Tensor(a!) self, float factor=2.0) -> Tensor(a!)", False, True),
        ("f.out(Tensor x, *, Tensor(a!) out) -> Tensor(a!)", False, True),
        ("step(Tensor(a!)[] params, Tensor?[] grads, Tensor(b!)? state=None) -> ()", False, True),
        ("t(Tensor(a) self) -> Tensor(a)", True, False),
        ("halves(Tensor(a) x, int[2] size=1, int[]? axes=[0, -1]) -> Tensor(a)[]", True, False),
        ("f(Tensor x, str mode='a b', bool c=True) -> (Tensor values, int count)", False, False),
        (
            "f(float a=-inf, complex b=-2.0j, dtype? c=None, Device d='cpu') -> Tensor?",
            False,
            False,
        ),
    ],
)
def test_a_schema_prints_as_it_was_written(text, is_view, is_mutable):
    schema = parse_schema(text)
    assert (str(schema), schema.is_view, schema.is_mutable) == (text, is_view, is_mutable)


def test_the_parts_of_a_schema():
    schema = parse_schema(
        " ns::f.g ( Tensor(a!) x,\n float y = 1e-3, *, float z=nan ) -> Tensor(a!)"
    )
    x, y, z = schema.arguments
    assert (schema.namespace, schema.name, schema.overload) == ("ns", "f", "g")
    assert (x.name, x.type, x.alias, x.is_written) == ("x", "Tensor", "a", True)
    assert (y.default, y.keyword_only, z.keyword_only) == (0.001, False, True)
    assert math.isnan(z.default)


def test_pytorchs_spellings_are_understood():
    given = parse_schema("f(Tensor(a -> *) x, SymInt n, ScalarType? t=None) -> Tensor(a)[]")
    assert str(given) == "f(Tensor(a) x, int n, dtype? t=None) -> Tensor(a)[]"
    assert parse_schema("f() -> None").returns == ()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "expected an operator name"),
        ("f(Tensor x)", "expected '->'"),
        ("f(Tensor x -> Tensor", "expected ','"),
        ("f(Tensor) -> Tensor", "expected a name"),
        ("f(Tensr x) -> Tensor", "unknown type 'Tensr'"),
        ("f(Tensor x) -> Tensor y z", "expected the end"),
        ("f(Tensor x); -> Tensor", "unexpected ';'"),
        ("f(Tensor x, Tensor x) -> Tensor", "two arguments are named 'x'"),
        ("f(int a=1, int b) -> Tensor", "'b' has no default"),
        ("f(int a=1.5) -> Tensor", "default of 'a'"),
        ("f(Tensor x=None) -> Tensor", "default of 'x'"),
        ("f(int[2] a=[1]) -> Tensor", "default of 'a'"),
        ("f(int a=len) -> Tensor", "expected a default"),
        ("f(int[0] a) -> Tensor", "length"),
        ("f(Tensor x, *) -> Tensor", "expected ','"),
        ("f(*, int a, *, int b) -> Tensor", "expected a type"),
        ("f(int(a) n) -> Tensor", "only a Tensor"),
        ("f(Tensor x) -> Tensor(a)", "alias mark"),
        ("f(Tensor(a) x) -> Tensor(a!)", "alias mark"),
        ("f(Tensor(a!) x) -> Tensor(a!)[]", "type of the argument"),
        ("f(Tensor x, Tensor(a) y) -> Tensor(a)", "first argument"),
        ("f(Tensor(a) x, Tensor(b!) y) -> Tensor(a)", "writes nothing"),
        ("f(Tensor(a)[] x) -> Tensor(a)", "one Tensor"),
    ],
)
def test_a_malformed_schema_is_quoted_with_the_cause(lib, text, cause):
    with pytest.raises(SchemaError) as error:
        lib.define(text)
    assert repr(text) in str(error.value) and cause in str(error.value)


def test_arguments_reach_the_kernel_complete_and_converted(lib):
    calls = []

    def kernel(x, size, factor, axes, bias, *, kind):
        calls.append((type(x), size, factor, type(factor), axes, bias, kind))
        return x

    schema = (
        "f(Tensor x, int[2] size, float factor=2, int[] axes=[0], Tensor? bias=None, *,"
        " dtype kind='float32') -> Tensor"
    )
    op = define(lib, schema, kernel)
    assert_equal(op([1, 2], 3), numpy.array([1, 2]))
    op(axes=range(2), x=numpy.ones(2), size=[numpy.int8(1), 2], factor=ops.ones(()), kind=int)
    assert calls == [
        (numpy.ndarray, (3, 3), 2.0, float, (0,), None, "float32"),
        (numpy.ndarray, (1, 2), 1.0, float, (0, 1), None, "int64"),
    ]


@pytest.mark.parametrize(
    ("args", "kwargs", "cause"),
    [
        ((), {}, "missing the argument 'x'"),
        ((1, 2, 3), {}, "takes 2 positional arguments"),
        ((1,), {"x": 1}, "two values for 'x'"),
        ((1,), {"m": 1}, "unknown argument 'm'"),
        ((1, 2.5), {}, "'int n=1' cannot be a float"),
        ((None,), {}, "'Tensor x' cannot be a NoneType"),
        ((1,), {"mode": 1}, "cannot be a int"),
    ],
)
def test_a_call_that_does_not_fit_names_the_operator(lib, args, kwargs, cause):
    op = define(lib, "f(Tensor x, int n=1, *, str mode='') -> Tensor", lambda x, n, mode: x)
    with pytest.raises(TypeError, match=f"demo::f: .*{cause}"):
        op(*args, **kwargs)


def test_an_argument_may_have_any_name(lib):
    op = lib.define("f(Tensor self, *, int op, int keys, int lambda) -> Tensor")
    lib.impl(op, DispatchKey.CPU, lambda x, a, b, c: x + a + b + c)
    with dispatch.record():
        assert op(self=ops.zeros(()), op=1, keys=2, **{"lambda": 4}).item() == 7
