"""Elementwise operators, from their typed expressions. So a user's needs no rule of its own.

A ufunc is one ONNX operator, or else a formula in other ufuncs. ONNX defines more than runtimes
implement, so formulas also stand in for functions that onnxruntime has only in float32, and narrow
dtypes compute in wide ones.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from dispatch.rules.expression import Expression
from dispatch.rules.typed import Typed, type_expression
from ops._onnx.builder import Builder, Unsupported, Value

_BOOL, _SINGLE, _DOUBLE = numpy.dtype(bool), numpy.dtype("f4"), numpy.dtype("f8")
_LONG, _UNSIGNED = numpy.dtype("i8"), numpy.dtype("u8")

_ANY = {
    "add": "Add", "subtract": "Sub", "multiply": "Mul", "absolute": "Abs", "maximum": "Max",
    "minimum": "Min", "equal": "Equal", "less": "Less", "less_equal": "LessOrEqual",
    "greater": "Greater", "greater_equal": "GreaterOrEqual", "positive": "Identity",
    "conjugate": "Identity",
}  # fmt: skip
_IN_DOUBLE = _ANY | {
    "divide": "Div", "negative": "Neg", "reciprocal": "Reciprocal", "sqrt": "Sqrt", "exp": "Exp",
    "log": "Log", "sin": "Sin", "cos": "Cos", "tanh": "Tanh", "floor": "Floor", "ceil": "Ceil",
    "rint": "Round", "power": "Pow", "float_power": "Pow", "isnan": "IsNaN", "isinf": "IsInf",
    "fabs": "Abs",
}  # fmt: skip
_IN_SINGLE = _IN_DOUBLE | {
    "tan": "Tan", "arcsin": "Asin", "arccos": "Acos", "arctan": "Atan", "sinh": "Sinh",
    "cosh": "Cosh", "arcsinh": "Asinh", "arccosh": "Acosh", "arctanh": "Atanh", "erf": "Erf",
}  # fmt: skip
_IN_INTEGERS = _ANY | {
    "bitwise_and": "BitwiseAnd", "bitwise_or": "BitwiseOr", "bitwise_xor": "BitwiseXor",
    "invert": "BitwiseNot", "sign": "Sign", "floor": "Identity", "ceil": "Identity",
    "trunc": "Identity", "fmax": "Max", "fmin": "Min",
}  # fmt: skip
_IN_BOOLEANS = {
    "add": "Or", "maximum": "Or", "bitwise_or": "Or", "logical_or": "Or", "multiply": "And",
    "minimum": "And", "bitwise_and": "And", "logical_and": "And", "bitwise_xor": "Xor",
    "logical_xor": "Xor", "not_equal": "Xor", "invert": "Not", "logical_not": "Not",
}  # fmt: skip

# The operands are x and y.
_FORMULAS = {
    "not_equal": "~(x == y)",
    "square": "x * x",
    "logical_and": "(x != 0) & (y != 0)",
    "logical_or": "(x != 0) | (y != 0)",
    "logical_xor": "(x != 0) ^ (y != 0)",
    "logical_not": "x == 0",
}
_FLOAT_FORMULAS = _FORMULAS | {
    "sign": "where(x > 0, 1, where(x < 0, -1, abs(x)))",
    "signbit": "(x < 0) | (1 / x < 0)",
    "copysign": "abs(x) * where(signbit(y), astype(-1, x), 1)",
    "isfinite": "abs(x) < inf",
    "trunc": "copysign(floor(abs(x)), x)",
    "fmax": "where(isnan(x), y, where(isnan(y), x, maximum(x, y)))",
    "fmin": "where(isnan(x), y, where(isnan(y), x, minimum(x, y)))",
    "heaviside": "where(x == 0, y, where(x > 0, 1, where(x < 0, 0, x)))",
    "remainder": "m = fmod(x, y); copysign(where((m != 0) & ((m < 0) != (y < 0)), m + y, m), y)",
    "floor_divide": """
        m = fmod(x, y)
        q = (x - m) / y - ((m != 0) & ((m < 0) != (y < 0)))
        copysign(where(y == 0, x / y, floor(q) + (q - floor(q) > 0.5)), x / y)""",
    "deg2rad": "x * (pi / 180)",
    "radians": "x * (pi / 180)",
    "rad2deg": "x * (180 / pi)",
    "degrees": "x * (180 / pi)",
    "exp2": "2.0 ** x",
    "log2": "log(x) / log(2.0)",
    "log10": "log(x) / log(10.0)",
    # The rounding of 1 + x, or of exp(x), cancels between the two factors.
    "log1p": "u = 1 + x; where((u == 1) | (u == inf), x, log(u) * (x / (u - 1)))",
    "expm1": "u = exp(x); where(u == 1, x, where(abs(x) < 1, (u - 1) * (x / log(u)), u - 1))",
    "logaddexp": "where(x == y, x + log(2.0), maximum(x, y) + log1p(exp(-abs(x - y))))",
    "logaddexp2": "where(x == y, x + 1, maximum(x, y) + log1p(exp2(-abs(x - y))) / log(2.0))",
    "cbrt": """
        r = abs(x) ** (1 / 3)
        copysign(where((r > 0) & (r < inf), r + (abs(x) / (r * r) - r) / 3, r), x)""",
    "hypot": """
        large = maximum(abs(x), abs(y)); ratio = minimum(abs(x), abs(y)) / large
        where(isinf(x) | isinf(y), inf, where(large == 0, 0, large * sqrt(1 + ratio * ratio)))""",
    "arctan2": """
        slope = where(abs(x) == abs(y), astype(x != 0, x), abs(x / y))
        copysign(where(signbit(y), pi - arctan(slope), arctan(slope)), x)""",
    "tan": "sin(x) / cos(x)",
    "arcsin": "arctan(x / sqrt((1 - x) * (1 + x)))",
    "arccos": "2 * arctan(sqrt((1 - x) / (1 + x)))",
    "cosh": "h = exp(abs(x) / 2); h * (h / 2) + 0.5 / h / h",
    "sinh": "tanh(x) * cosh(x)",
    "arcsinh": """
        a = abs(x)
        copysign(where(a > 1e8, log(a) + log(2.0), log1p(a + a * a / (1 + sqrt(1 + a * a)))), x)""",
    "arccosh": """
        t = where(x < 1, nan, x - 1)
        where(x > 1e8, log(x) + log(2.0), log1p(t + sqrt(t * t + 2 * t)))""",
    "arctanh": "a = abs(x); copysign(log1p(2 * a / (1 - a)) / 2, x)",
    # SciPy's.
    "expit": "1 / (1 + exp(-x))",
    "log_expit": "minimum(x, 0) - log1p(exp(-abs(x)))",
    "logit": "where(abs(x - 0.5) < 0.25, 2 * arctanh(2 * x - 1), log(x / (1 - x)))",
    "xlogy": "where((x == 0) & (y == y), 0, x * log(y))",
    "xlog1py": "where((x == 0) & (y == y), 0, x * log1p(y))",
    "entr": "where(x == 0, 0, where(x < 0, -inf, -x * log(x)))",
}
_INTEGER_FORMULAS = _FORMULAS | {
    "negative": "0 - x",
    "isnan": "x != x",
    "isinf": "x != x",
    "isfinite": "x == x",
    "remainder": "m = fmod(x, y); where((m != 0) & ((m < 0) != (y < 0)), m + y, m)",
    "reciprocal": "astype(1.0 / x, x)",
}


def widened(dtype: numpy.dtype[Any]) -> numpy.dtype[Any]:
    """A dtype that holds all the values of this one, and that runtimes compute in."""
    if dtype.kind == "f":
        return numpy.promote_types(dtype, _SINGLE)
    return dtype if dtype == _UNSIGNED else numpy.promote_types(dtype, numpy.int32)


@functools.cache
def _parsed(text: str, names: tuple[str, ...]) -> Expression:
    return Expression(text, names)


def formula(g: Builder, text: str, **operands: Any) -> Value:
    """An expression, as `expression=` takes it, of values and Python numbers."""
    return lowered(g, _parsed(text, tuple(operands)), list(operands.values()))


@functools.lru_cache(maxsize=1024)
def _typed(expression: Expression, kinds: tuple[Any, ...], _: str) -> Typed:
    """The last argument tells `float` from float64, which compare as equal."""
    return type_expression(expression, kinds)


def _number(g: Builder, number: Any, dtype: numpy.dtype[Any]) -> Value:
    try:
        with numpy.errstate(over="ignore"):
            return g.constant(number, dtype)
    except OverflowError:
        raise Unsupported(f"{number} does not fit {dtype}") from None


def lowered(g: Builder, expression: Expression, args: Sequence[Any]) -> Value:
    kinds: Any = tuple(each.dtype if isinstance(each, Value) else type(each) for each in args)
    typed, numbers = _typed(expression, kinds, repr(kinds)), expression.numbers(args)
    values = []
    for kind, payload, dtype in typed.sources:
        given = {"number": args, "tensor": args, "term": numbers}.get(kind)
        found = payload if given is None else given[payload]
        values.append(found if kind == "tensor" else _number(g, found, dtype))
    for name, dtype, operands in typed.body.instructions:
        values.append(g.cast(_instruction(g, name, [values[each] for each in operands]), dtype))
    return values[typed.body.outputs[0]]


def select(g: Builder, test: Value, x: Value, y: Value) -> Value:
    wide = _LONG if x.dtype == _UNSIGNED else widened(x.dtype)
    first, second, known = g.cast(x, wide), g.cast(y, wide), g.number(x)
    if wide.kind != "f" or (known is not None and (known or not numpy.signbit(known))):
        return g.cast(g.op("Where", test, first, second), x.dtype)
    # onnxruntime's `Where` keeps -0.0 only in its second choice. A `Not` would be optimised away.
    one = g.constant(1, wide)
    factors = g.op("Where", g.op("Xor", test, True), one, first), g.op("Where", test, one, second)
    return g.cast(g.op("Mul", *factors), x.dtype)


def _instruction(g: Builder, name: str, operands: list[Value]) -> Value:
    """Its result in any dtype that holds it."""
    if name == "cast":
        return operands[0]
    if name == "where":
        return select(g, *operands)
    dtype = operands[0].dtype
    if dtype == _BOOL and name in _IN_BOOLEANS:
        return g.op(_IN_BOOLEANS[name], *operands)
    if len({each.dtype for each in operands}) > 1:
        return _mixed(g, name, *operands)
    wide = widened(dtype)
    operands = [g.cast(each, wide) for each in operands]
    direct = {_SINGLE: _IN_SINGLE, _DOUBLE: _IN_DOUBLE}.get(wide, _IN_INTEGERS)
    formulas, routines = _BY_KIND[wide.kind]
    if name in direct:
        return g.op(direct[name], *operands)
    if name in routines:
        return routines[name](g, *operands)
    if name in formulas:
        return formula(g, formulas[name], **dict(zip("xy", operands, strict=False)))
    raise Unsupported(f"ONNX has nothing for the function {name} of {dtype}")


def _mixed(g: Builder, name: str, x: Value, y: Value) -> Value:
    """NumPy compares int64 with uint64 exactly."""
    if name == "ldexp":
        return formula(g, "x * exp2(astype(y, x))", x=g.cast(x, _DOUBLE), y=y)
    is_negative = formula(g, "x < 0", x=x if x.dtype == _LONG else y)
    if_negative = getattr(numpy, name)(*((-1, 0) if x.dtype == _LONG else (0, -1)))
    otherwise = _instruction(g, name, [g.cast(x, _UNSIGNED), g.cast(y, _UNSIGNED)])
    return select(g, is_negative, g.constant(if_negative), otherwise)


def _arctan(g: Builder, x: Value) -> Value:
    """One step of Newton's method from the float32 result cubes its error."""
    x = formula(g, "clip(x, -1e20, 1e20)", x=x)
    y = g.cast(g.op("Atan", g.cast(x, _SINGLE)), _DOUBLE)
    return formula(g, "s = sin(y); c = cos(y); y - (s - x * c) / (c + x * s)", x=x, y=y)


def _erf(g: Builder, x: Value) -> Value:
    """2 / sqrt(pi) * x * exp(-x * x) * sum((2 * x * x) ** n / (2n + 1)!!), whose terms are all
    positive. Beyond 6 the function rounds to 1."""
    x = formula(g, "clip(x, -6, 6)", x=x)
    square = g.op("Mul", x, x)
    total = g.constant(1.0)
    for n in range(100, 0, -1):
        total = g.op("Add", g.op("Mul", g.op("Div", square, n + 0.5), total), 1.0)
    text = "clip(scale * x * exp(-square) * total, -1, 1)"
    return formula(g, text, scale=2 / math.sqrt(math.pi), x=x, square=square, total=total)


def _erfc(g: Builder, x: Value) -> Value:
    """Beyond 2, where 1 - erf(x) cancels, exp(-x * x) / sqrt(pi) over a continued fraction."""
    x = g.cast(x, _DOUBLE)
    fraction = far = formula(g, "maximum(x, 2)", x=x)
    for n in range(50, 0, -1):
        fraction = formula(g, "x + half / rest", x=far, half=n / 2, rest=fraction)
    text = "where(x > 2, exp(-x * x) / (sqrt(pi) * fraction), 1 - near)"
    return formula(g, text, x=x, fraction=fraction, near=_erf(g, x))


def _ndtr(g: Builder, x: Value) -> Value:
    return g.op("Mul", _erfc(g, formula(g, "-x / sqrt(2)", x=g.cast(x, _DOUBLE))), 0.5)


def _quotient(g: Builder, x: Value, y: Value) -> Value:
    """Rounded towards zero, and zero for a zero divisor. A runtime may crash on that, and on the
    least integer over -1."""
    safe = formula(g, "where((y == 0) | (y < 0) & (y + 1 == 0), 1, y)", y=y)
    return formula(g, "where(y == safe, q, x * y)", q=g.op("Div", x, safe), x=x, y=y, safe=safe)


def _floor_divide(g: Builder, x: Value, y: Value) -> Value:
    text = "q - ((q * y != x) & ((x < 0) != (y < 0)) & (y != 0))"
    return formula(g, text, q=_quotient(g, x, y), x=x, y=y)


def _integer_power(g: Builder, x: Value, y: Value) -> Value:
    """By squaring, since `Pow` goes through floats and does not wrap."""
    result = formula(g, "where(y & 1, x, 1)", x=x, y=y)
    largest = numpy.iinfo(y.dtype).max if (known := g.number(y)) is None else int(known)
    if known is None:
        # NumPy raises for a negative power. Here it indexes past the end of one zero.
        zero = g.place(g.cast(formula(g, "y < 0", y=y), _LONG), 1)
        result = g.op("Add", result, g.cast(zero, result.dtype))
    for bit in range(1, largest.bit_length()):
        x = g.op("Mul", x, x)
        result = formula(g, "where(y & bit, r * x, r)", y=y, bit=1 << bit, r=result, x=x)
    return result


def _shift(direction: str, g: Builder, x: Value, y: Value) -> Value:
    """ONNX shifts only unsigned integers, so a negative one is inverted before and after."""
    is_arithmetic = direction == "RIGHT" and x.dtype.kind == "i"
    signs = formula(g, "0 - astype(x < 0, x)", x=x) if is_arithmetic else g.constant(0, x.dtype)
    bits, count = g.cast(g.op("BitwiseXor", x, signs), _UNSIGNED), g.cast(y, _UNSIGNED)
    shifted = g.op("BitShift", bits, g.op("BitwiseAnd", count, 63), direction=direction)
    shifted = formula(g, "where(count < 64, shifted, 0)", count=count, shifted=shifted)
    return g.op("BitwiseXor", g.cast(shifted, x.dtype), signs)


_Routines = dict[str, Callable[..., Value]]
_FLOAT_ROUTINES: _Routines = {
    "fmod": lambda g, x, y: g.op("Mod", x, y, fmod=1),
    "arctan": _arctan,
    "erf": _erf,
    "erfc": _erfc,
    "ndtr": _ndtr,
}
_INTEGER_ROUTINES: _Routines = {
    "fmod": lambda g, x, y: formula(g, "where(y, x - q * y, 0)", q=_quotient(g, x, y), x=x, y=y),
    "floor_divide": _floor_divide,
    "power": _integer_power,
    "left_shift": functools.partial(_shift, "LEFT"),
    "right_shift": functools.partial(_shift, "RIGHT"),
}
_BY_KIND = {
    "f": (_FLOAT_FORMULAS, _FLOAT_ROUTINES),
    "i": (_INTEGER_FORMULAS, _INTEGER_ROUTINES),
    "u": (_INTEGER_FORMULAS, _INTEGER_ROUTINES),
}
