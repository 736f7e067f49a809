"""Arithmetic on Python's own numbers. Whatever would raise, or need more than 64 bits, is left to
Python."""

from __future__ import annotations

import math
import operator
import sys
from dataclasses import replace
from typing import Any

from fusers.loops.back.emit import LIBM
from fusers.loops.back.program import ZERO, Const, Operand, whole
from fusers.loops.front.values import Either, Number, Pack, Value, python_bool, python_int
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import PYTHON, PYTHON_TYPES, TOO_LARGE, Refusal

COMPARISONS = ("less", "less_equal", "greater", "greater_equal", "equal", "not_equal")
OPERATORS: dict[str, Any] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul,
    "divide": operator.truediv, "floor_divide": operator.floordiv, "remainder": operator.mod,
    "power": operator.pow, "left_shift": operator.lshift, "right_shift": operator.rshift,
    "bitwise_and": operator.and_, "bitwise_or": operator.or_, "bitwise_xor": operator.xor,
    "negative": operator.neg, "positive": operator.pos, "invert": operator.invert, "absolute": abs,
    "less": operator.lt, "less_equal": operator.le, "greater": operator.gt,
    "greater_equal": operator.ge, "equal": operator.eq, "not_equal": operator.ne,
}  # fmt: skip
_BITS = ("bitwise_and", "bitwise_or", "bitwise_xor")
_NOUGHT = Const("f8", 0.0)


def literal(value: Any) -> Number:
    if type(value) is int and 2**63 <= value < 2**64:
        return Number(Const("u8", value), PYTHON)
    if type(value) is int and not -(2**63) <= value < 2**63:
        raise Refusal(TOO_LARGE)
    return Number(Const(PYTHON_TYPES[type(value)], value), PYTHON)


def is_wide(value: Value) -> bool:
    """Whether it is an integer that may need all 64 bits, and has no sign, as a hash is."""
    return isinstance(value, Number) and value.flavour == PYTHON and value.type == "u8"


def narrowed(w: Writer, value: Any) -> Any:
    """With ordinary integers for wide ones. One that needs its last bit is left to Python."""
    if isinstance(value, Either) and any(map(is_wide, value.options.values())):
        return w.cases(lambda each: narrowed(w, each), value)
    if isinstance(value, Pack) and not value.step:
        return replace(value, items=tuple(narrowed(w, each) for each in value.items))
    return truncated(w, value.operand) if is_wide(value) else value


def _on_wide(w: Writer, name: str, x: Operand, y: Operand) -> Value:
    """For two integers, of which at least one is wide."""
    is_exact = name in (*_BITS, *COMPARISONS, "right_shift", "floor_divide", "remainder")
    if not is_exact:
        return _integers(w, name, truncated(w, x).operand, truncated(w, y).operand)
    for each in (x, y):
        if each.type == "i8" and name != "bitwise_and":
            w.check(w.test("less", each, ZERO))
    sides = w.cast(x, "u8"), w.cast(y, "u8")
    if name in COMPARISONS:
        return python_bool(w.test(name, *sides))
    if name in ("floor_divide", "remainder"):
        w.check(w.test("equal", sides[1], Const("u8", 0)))
    result = w.let(name, "u8", *sides)
    is_masked = name == "bitwise_and" and y.type == "i8" and isinstance(y, Const) and y.value >= 0
    is_shifted = name == "right_shift" and isinstance(y, Const) and y.value > 0
    if is_masked or is_shifted or (name == "remainder" and y.type == "i8"):
        return python_int(w.cast(result, "i8"))
    return Number(result, PYTHON)


def exactly_real(w: Writer, x: Operand) -> Operand:
    """An integer as a float, for where Python does not round it first."""
    if x.type == "i8" and not (isinstance(x, Const) and abs(x.value) <= 2**53):
        w.check(w.test("outside", w.add(x, whole(2**53)), whole(2**54)))
    return w.cast(x, "f8")


def _finite(w: Writer, result: Operand) -> Operand:
    """Python raises for most of the results that are not finite, so it gets them all."""
    w.check(w.negation(w.test("isfinite", result)))
    return result


def _checked(w: Writer, name: str, x: Operand, y: Operand) -> Number:
    result = w.let(name, "i8", x, y)
    if result not in (x, y, ZERO):
        w.check(w.test(f"{name}_overflows", x, y))
    return python_int(result)


def _whole_power(w: Writer, x: Operand, y: Operand) -> Value:
    def exact() -> Value:
        if y == whole(2):
            return _checked(w, "multiply", x, x)
        w.check(w.test("power_overflows", x, y))
        return python_int(w.let("whole_power", "i8", x, y))

    def inexact() -> Value:
        return _reals(w, "power", w.cast(x, "f8"), w.cast(y, "f8"))

    return w.choose(w.test("less", y, ZERO), inexact, exact)


def _integers(w: Writer, name: str, x: Operand, y: Operand) -> Value:
    if name in ("add", "subtract", "multiply"):
        return _checked(w, name, x, y)
    if name == "divide":
        return _reals(w, name, exactly_real(w, x), exactly_real(w, y))
    if name == "power":
        return _whole_power(w, x, y)
    if name in ("floor_divide", "remainder"):
        w.check(w.test("equal", y, ZERO))
        if name == "floor_divide":
            w.check(w.all([w.test("equal", y, whole(-1)), w.test("equal", x, whole(-(2**63)))]))
    elif name.endswith("shift"):
        w.check(w.test("less", y, ZERO))
    result = w.let(name, "i8", x, y)
    if name == "left_shift":
        w.check(w.test("not_equal", w.let("right_shift", "i8", result, y), x))
        w.check(w.test("greater", y, whole(63)))
    return python_int(result)


def libm_power(w: Writer, x: Operand, y: Operand) -> Operand:
    if y == Const("f8", 2.0):
        return w.let("libm_square", "f8", x)
    return w.let("libm_pow", x.type, x, y)


def _reals(w: Writer, name: str, x: Operand, y: Operand) -> Number:
    if name == "power":
        return Number(_finite(w, libm_power(w, x, y)), PYTHON)
    if name in _BITS or name.endswith("shift"):
        raise Unreachable
    if name in ("divide", "floor_divide", "remainder") and not (isinstance(y, Const) and y.value):
        w.check(w.test("equal", y, _NOUGHT))
    return Number(w.let(name, "f8", x, y), PYTHON)


def _complex_quotient(w: Writer, x: Operand, y: Operand) -> Operand:
    """Smith's method, as CPython has it."""

    def real(name: str, *args: Operand) -> Operand:
        return w.let(name, "f8", *args)

    a, b, c, d = (real(part, each) for each in (x, y) for part in ("real", "imag"))
    is_wide = w.test("greater_equal", real("fabs", c), real("fabs", d))
    large, small = w.where(is_wide, c, d), w.where(is_wide, d, c)
    ratio = real("divide", small, large)
    scale = real("add", large, real("multiply", small, ratio))
    ar, br = real("multiply", a, ratio), real("multiply", b, ratio)
    tops = (
        w.where(is_wide, real("add", a, br), real("add", ar, b)),
        w.where(is_wide, real("subtract", b, ar), real("subtract", br, a)),
    )
    return w.let("complex", "c16", *[real("divide", top, scale) for top in tops])


def _complexes(w: Writer, name: str, first: Number, second: Number) -> Number:
    x, y = w.cast(first.operand, "c16"), w.cast(second.operand, "c16")
    if name == "power" and second.known in range(1, 9):
        total: Operand = Const("c16", 1 + 0j)
        count = int(second.known.real)
        while count:
            total = w.let("plain_product", "c16", total, x) if count & 1 else total
            x, count = w.let("plain_product", "c16", x, x), count >> 1
    elif first.type != second.type and sys.version_info >= (3, 14):
        raise Refusal("it mixes Python's real and complex numbers")
    elif name in ("add", "subtract"):
        return Number(w.let(name, "c16", x, y), PYTHON)
    elif name == "multiply":
        total = w.let("plain_product", "c16", x, y)
        if sys.version_info < (3, 14):
            return Number(total, PYTHON)
    elif name == "divide":
        total = _complex_quotient(w, x, y)
    else:
        raise Refusal(f"it takes the {name} of Python's complex numbers")
    for part in ("real", "imag"):
        _finite(w, w.let(part, "f8", total))
    return Number(total, PYTHON)


def _compared(w: Writer, name: str, x: Operand, y: Operand) -> Number:
    types = {x.type, y.type}
    if "c16" in types and name not in ("equal", "not_equal"):
        raise Unreachable
    if types <= {"b1", "i8"}:
        return python_bool(w.test(name, w.cast(x, "i8"), w.cast(y, "i8")))
    common = "c16" if "c16" in types else "f8"
    sides = [
        w.cast(exactly_real(w, each) if each.type == "i8" else each, common) for each in (x, y)
    ]
    return python_bool(w.test(name, *sides))


def _unary(w: Writer, name: str, x: Operand) -> Number:
    if x.type in ("b1", "i8"):
        x = w.cast(x, "i8")
        if name in ("negative", "absolute"):
            w.check(w.test("subtract_overflows", ZERO, x))
        return python_int(w.subtract(ZERO, x) if name == "negative" else w.let(name, "i8", x))
    if name == "invert":
        raise Unreachable
    if name == "absolute" and x.type == "c16":
        parts = [w.let(part, "f8", x) for part in ("real", "imag")]
        return Number(_finite(w, w.let("libm_hypot", "f8", *parts)), PYTHON)
    return Number(w.let(name, x.type, x), PYTHON)


def _of_constants(name: str, values: list[Any]) -> Number:
    if name in ("power", "left_shift") and type(values[1]) is int and values[1] > 4096:
        raise Refusal(TOO_LARGE)
    if name == "invert":
        values = [+values[0]]
    try:
        return literal(OPERATORS[name](*values))
    except (ArithmeticError, TypeError, ValueError):
        raise Unreachable from None


def operate(w: Writer, name: str, *numbers: Number) -> Value:
    """An operator of Python's, by the name of its ufunc."""
    if all(each.known is not None for each in numbers):
        return _of_constants(name, [each.known for each in numbers])
    if len(numbers) == 1:
        return _unary(w, name, narrowed(w, numbers[0]).operand)
    if any(map(is_wide, numbers)):
        if not any(each.type[0] in "fc" for each in numbers):
            return _on_wide(w, name, *[each.operand for each in numbers])
        if name in COMPARISONS:
            numbers = tuple(narrowed(w, each) for each in numbers)
    x, y = (each.operand for each in numbers)
    types = {x.type, y.type}
    if name in COMPARISONS:
        return _compared(w, name, x, y)
    if types == {"b1"} and name in _BITS:
        return python_bool(w.test(name, x, y))
    if "c16" in types:
        return _complexes(w, name, *numbers)
    if "f8" in types:
        return _reals(w, name, w.cast(x, "f8"), w.cast(y, "f8"))
    return _integers(w, name, w.cast(x, "i8"), w.cast(y, "i8"))


def truncated(w: Writer, x: Operand, rounding: str = "trunc") -> Number:
    """`int(x)`, or another rounding to a Python integer."""
    if x.type[0] == "c":
        raise Unreachable
    if x.type[0] == "f":
        x = w.cast(x, "f8")
        w.check(w.negation(w.test("less", w.let("fabs", "f8", x), Const("f8", 2.0**63))))
        x = x if rounding == "trunc" else w.let(rounding, "f8", x)
    elif x.type == "u8":
        w.check(w.test("less", w.cast(x, "i8"), ZERO))
    return python_int(w.cast(x, "i8"))


def real_of(w: Writer, number: Number) -> Operand:
    if number.type[0] == "c":
        raise Refusal("it takes a complex number for a real one")
    return w.cast(number.operand, "f8")


_EXACT = {"sqrt": 1, "fabs": 1, "copysign": 2}
_SCALED = {"radians": math.pi / 180, "degrees": 180 / math.pi}
_TESTS = ("isnan", "isinf", "isfinite")
_ROUNDINGS = ("floor", "ceil", "trunc")
MATH = {*LIBM, *_EXACT, *_SCALED, *_TESTS, *_ROUNDINGS} - {"hypot"}


def from_math(w: Writer, name: str, *numbers: Number) -> Number:
    """A function of `math`, with libm's bits. The caller sees to gradients."""
    args = [real_of(w, each) for each in numbers]
    if name == "log" and len(numbers) == 2:
        logs = [from_math(w, name, each).operand for each in numbers]
        return _reals(w, "divide", *logs)
    if len(args) != (LIBM | _EXACT).get(name, 1):
        raise Unreachable
    if name in _ROUNDINGS:
        if numbers[0].flavour != PYTHON and numbers[0].type[0] != "f":
            raise Refusal(f"it calls math.{name} on one of NumPy's integers")
        return truncated(w, numbers[0].operand, name)
    if name in _TESTS:
        return python_bool(w.test(name, args[0]))
    if name in _SCALED:
        result = w.let("multiply", "f8", args[0], Const("f8", _SCALED[name]))
    elif name in _EXACT:
        if name == "sqrt":
            w.check(w.test("less", args[0], _NOUGHT))
        result = w.let(name, "f8", *args)
    elif name == "pow":
        result = _finite(w, libm_power(w, *args))
    else:
        result = _finite(w, w.let(f"libm_{name}", "f8", *args))
    return Number(result, PYTHON)
