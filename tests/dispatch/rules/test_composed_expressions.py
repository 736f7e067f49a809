"""An expression may name values, and call other operators that have one."""

import numpy
import pytest

import fusers
import ops
from dispatch import ExpressionError, Library
from tests.support.fusion import launches_of

SOFT = "soft(Tensor x, float beta=2) -> Tensor"


@pytest.mark.parametrize("size", [5, 3000])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("t = exp(-x); t / (1 + t)", lambda x, soft: numpy.exp(-x) / (1 + numpy.exp(-x))),
        ("""
         t = x * x
         x = t + 1
         t * x
         """, lambda x, soft: x * x * (x * x + 1)),
        ("(t := x + 1) * t", lambda x, soft: (x + 1) ** 2),
        ("t = x + 1; unused = exp(t); t", lambda x, soft: x + 1),
        ("t = exp(x); x", lambda x, soft: x),
        ("x * tanh(soft(x))", lambda x, soft: x * numpy.tanh(soft(x, 2))),
        ("soft(x, beta=3) + demo.soft(-x, 1)", lambda x, soft: soft(x, 3) + soft(-x, 1)),
        ("soft(soft(x), x * x + 1)", lambda x, soft: soft(soft(x, 2), x * x + 1)),
        ("x + soft(0)", lambda x, soft: x + float(soft(0, 2))),
    ],
)  # fmt: skip
def test_values_and_dtypes_are_those_of_the_formula_written_out(lib, size, text, expected):
    lib.define(SOFT, expression="log1p(exp(beta * x)) / beta")
    op = lib.define("f(Tensor x) -> Tensor", expression=text)
    x = numpy.linspace(-2, 2, size, dtype="float32")
    wanted = expected(x, lambda x, beta: numpy.log1p(numpy.exp(beta * x)) / beta)
    for guard in (fusers.enabled, fusers.disabled):
        with guard():
            numpy.testing.assert_allclose(op(ops.array(x)).to_numpy(), wanted, 1e-5, strict=True)
    assert op(ops.zeros(size, "float32", device="meta")).dtype == "float32"


def test_a_call_is_part_of_the_same_loop_and_a_derivative_may_make_one(lib):
    with Library("other") as other:
        other.define(
            "step(Tensor x) -> Tensor", expression="1 / (1 + exp(-x))", derivative="out * (1 - out)"
        )
        op = lib.define(
            "swish(Tensor x) -> Tensor",
            expression="x * other.step(x)",
            derivative="s = other.step(x); s + out * (1 - s)",
        )
    x = ops.array(numpy.linspace(-2, 2, 3000))
    assert launches_of(lambda: op(x + 1) * 2)[0] == 1
    assert ops.gradcheck(op, (numpy.linspace(-2, 2, 5),), order=2)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("opaque(x)", "demo::opaque has no expression="),
        ("soft(x, 1, 2)", "does not fit"),
        ("soft(x, gamma=1)", "does not fit"),
        ("soft(x, 1, beta=1)", "does not fit"),
        ("soft()", "does not fit"),
        ("f(x)", "unknown function 'f'"),
        ("nowhere.soft(x)", "unknown function 'nowhere.soft'"),
        ("t = x", "and then the result"),
        ("x; x", "and then the result"),
        ("t = t + 1; t", "'t' is not an argument"),
    ],
)
def test_a_bad_call_or_assignment_is_refused(lib, text, cause):
    lib.define(SOFT, expression="log1p(exp(beta * x)) / beta")
    lib.define("opaque(Tensor x) -> Tensor")
    with pytest.raises(ExpressionError, match=cause):
        lib.define("f(Tensor x) -> Tensor", expression=text)


def test_calls_that_double_at_each_level_are_refused_at_the_limit(lib):
    lib.define("f0(Tensor x) -> Tensor", expression="sin(x)")
    with pytest.raises(ExpressionError, match="over 4096 terms"):
        for level in range(30):
            lib.define(f"f{level + 1}(Tensor x) -> Tensor", expression=f"f{level}(f{level}(x))")
