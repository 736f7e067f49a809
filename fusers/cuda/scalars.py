"""The CUDA C++ for each instruction of a body. real.cuh and complex.cuh have the longer ones."""

from __future__ import annotations

from collections.abc import Sequence

import numpy

from dispatch.rules.typed import Body, DType

# In a spelling, `a` and `b` are the operands and `T` is their type. Integer arithmetic is done in
# `U`, an unsigned type at least as wide as `int`, so that overflow wraps.
_ORDERED = {
    "equal": "{a} == {b}",
    "not_equal": "{a} != {b}",
    "less": "{a} < {b}",
    "less_equal": "{a} <= {b}",
    "greater": "{a} > {b}",
    "greater_equal": "{a} >= {b}",
}
_REAL = _ORDERED | {
    "positive": "{a}",
    "conjugate": "{a}",
    "logical_not": "{a} == 0",
    "logical_and": "({a} != 0) & ({b} != 0)",
    "logical_or": "({a} != 0) | ({b} != 0)",
    "logical_xor": "({a} != 0) != ({b} != 0)",
}
_WHOLE = _REAL | {
    **dict.fromkeys(("floor", "ceil", "trunc", "absolute"), "{a}"),
    **dict.fromkeys(("maximum", "fmax"), "{a} > {b} ? {a} : {b}"),
    **dict.fromkeys(("minimum", "fmin"), "{a} < {b} ? {a} : {b}"),
    "isnan": "false",
    "isinf": "false",
    "isfinite": "true",
    "bitwise_and": "{a} & {b}",
    "bitwise_or": "{a} | {b}",
    "bitwise_xor": "{a} ^ {b}",
}
_BOOL = _WHOLE | {"add": "{a} | {b}", "multiply": "{a} & {b}", "invert": "!{a}"}
_UNSIGNED = _WHOLE | {
    "add": "({U}){a} + ({U}){b}",
    "subtract": "({U}){a} - ({U}){b}",
    "multiply": "({U}){a} * ({U}){b}",
    "square": "({U}){a} * ({U}){a}",
    "negative": "0 - ({U}){a}",
    "invert": "~{a}",
    "sign": "{a} != 0",
    "floor_divide": "{b} ? {a} / {b} : 0",
    "remainder": "{b} ? {a} % {b} : 0",
    "fmod": "{b} ? {a} % {b} : 0",
    "power": "whole_power<{U}>({a}, {b})",
    "left_shift": "({U}){b} < 8 * sizeof({T}) ? ({U}){a} << {b} : 0",
    "right_shift": "({U}){b} < 8 * sizeof({T}) ? {a} >> {b} : 0",
    "gcd": "common_divisor(magnitude<{U}>({a}), magnitude<{U}>({b}))",
    "lcm": "common_multiple(magnitude<{U}>({a}), magnitude<{U}>({b}))",
    "bitwise_count": "__popcll(magnitude<u8>({a}))",
}
_SIGNED = _UNSIGNED | {
    "absolute": "magnitude<{U}>({a})",
    "sign": "({a} > 0) - ({a} < 0)",
    "floor_divide": "signed_quotient({a}, {b})",
    "remainder": "signed_remainder({a}, {b})",
    "fmod": "{b} == 0 || {b} == -1 ? 0 : {a} % {b}",
    "right_shift": "({U}){b} < 8 * sizeof({T}) ? {a} >> {b} : -({a} < 0)",
}
_CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
_AS_IN_C = (
    *_CIRCULAR, "sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "erf",
    "floor", "ceil", "trunc", "rint", "fabs",
)  # fmt: skip
_FLOAT = _REAL | {
    **{name: name + "({a})" for name in _AS_IN_C},
    **{f"arc{name}": f"a{name}({{a}})" for name in _CIRCULAR},
    **{name: name + "({a}, {b})" for name in ("hypot", "fmod", "copysign", "nextafter")},
    **dict.fromkeys(("power", "float_power"), "pow({a}, {b})"),
    **dict.fromkeys(("deg2rad", "radians"), "{a} * (({T})PI / 180)"),
    **dict.fromkeys(("rad2deg", "degrees"), "{a} * (180 / ({T})PI)"),
    "add": "{a} + {b}",
    "subtract": "{a} - {b}",
    "multiply": "{a} * {b}",
    "divide": "{a} / {b}",
    "square": "{a} * {a}",
    "reciprocal": "1 / {a}",
    "negative": "-{a}",
    "absolute": "fabs({a})",
    "sign": "{a} > 0 ? 1 : {a} < 0 ? -1 : {a} == 0 ? 0 : {a}",
    "heaviside": "{a} > 0 ? 1 : {a} < 0 ? 0 : {a} == 0 ? {b} : {a}",
    "floor_divide": "floored_quotient({a}, {b})",
    "remainder": "floored_remainder({a}, {b})",
    "arctan2": "atan2({a}, {b})",
    "logaddexp": "log_add_exp({a}, {b})",
    "logaddexp2": "log_add_exp2({a}, {b})",
    "ldexp": "ldexp({a}, (i4)({b} > 9999 ? 9999 : {b} < -9999 ? -9999 : {b}))",
    "maximum": "{a} > {b} || is_nan({a}) ? {a} : {b}",
    "minimum": "{a} < {b} || is_nan({a}) ? {a} : {b}",
    "fmax": "{a} >= {b} || is_nan({b}) ? {a} : {b}",
    "fmin": "{a} <= {b} || is_nan({b}) ? {a} : {b}",
    "isnan": "is_nan({a})",
    "isinf": "is_inf({a})",
    "isfinite": "is_finite({a})",
    "signbit": "sign_bit({a})",
}
# float16 is computed as float32 and rounded. Of two equal extremes, NumPy gives it the first.
_HALF = {name: text for name, text in _FLOAT.items() if name != "nextafter"} | {
    "maximum": "{a} >= {b} || is_nan({a}) ? {a} : {b}",
    "minimum": "{a} <= {b} || is_nan({a}) ? {a} : {b}",
}
_IN_THE_HEADER = (
    "reciprocal", "sign", "sqrt", "exp", "expm1", "log", "log1p", "sinh", "cosh", "tanh", "arcsin",
    "arccos", "arccosh", "arctanh",
)  # fmt: skip
_COMPLEX = {
    **{name: f"c_{name}({{a}})" for name in _IN_THE_HEADER},
    **dict.fromkeys(("power", "float_power"), "c_power({a}, {b})"),
    "positive": "{a}",
    "add": "{T}{{{a}.re + {b}.re, {a}.im + {b}.im}}",
    "subtract": "{T}{{{a}.re - {b}.re, {a}.im - {b}.im}}",
    "negative": "{T}{{-{a}.re, -{a}.im}}",
    "conjugate": "{T}{{{a}.re, -{a}.im}}",
    "rint": "{T}{{rint({a}.re), rint({a}.im)}}",
    "multiply": "c_multiply({a}, {b})",
    "square": "c_multiply({a}, {a})",
    "divide": "c_divide({a}, {b})",
    "absolute": "hypot({a}.re, {a}.im)",
    "exp2": "c_exp(scaled({a}, ({U})LN2))",
    "log2": "scaled(c_log({a}), ({U})(1 / LN2))",
    "log10": "scaled(c_log({a}), ({U})(1 / LN10))",
    "sin": "over_i(c_sinh(times_i({a})))",
    "cos": "c_cosh(times_i({a}))",
    "tan": "over_i(c_tanh(times_i({a})))",
    "arcsinh": "over_i(c_arcsin(times_i({a})))",
    "arctan": "over_i(c_arctanh(times_i({a})))",
    "equal": "same({a}, {b})",
    "not_equal": "!same({a}, {b})",
    "less": "before({a}, {b})",
    "less_equal": "not_after({a}, {b})",
    "greater": "before({b}, {a})",
    "greater_equal": "not_after({b}, {a})",
    "maximum": "has_nan({a}) || not_after({b}, {a}) ? {a} : {b}",
    "minimum": "has_nan({a}) || not_after({a}, {b}) ? {a} : {b}",
    "fmax": "has_nan({b}) || not_after({b}, {a}) ? {a} : {b}",
    "fmin": "has_nan({b}) || not_after({a}, {b}) ? {a} : {b}",
    "isnan": "has_nan({a})",
    "isinf": "has_inf({a})",
    "isfinite": "!has_nan({a}) && !has_inf({a})",
    "logical_not": "!is_nonzero({a})",
    "logical_and": "is_nonzero({a}) && is_nonzero({b})",
    "logical_or": "is_nonzero({a}) || is_nonzero({b})",
    "logical_xor": "is_nonzero({a}) != is_nonzero({b})",
}
_TABLES = {"b": _BOOL, "u": _UNSIGNED, "i": _SIGNED, "f": _FLOAT, "c": _COMPLEX}
_F4, _F8 = numpy.dtype("f4"), numpy.dtype("f8")


def type_name(dtype: DType) -> str:
    return f"{dtype.kind}{dtype.itemsize}"


def _part(dtype: DType) -> DType:
    return _F4 if dtype.itemsize == 8 else _F8


def _tested(value: str, dtype: DType) -> str:
    """Moving a boolean keeps its byte. Any other use takes it as 0 or 1."""
    return f"(b1)({value} != 0)" if dtype.kind == "b" else value


def cast(value: str, source: DType, target: DType) -> str:
    name = type_name(target)
    if source == target:
        return value
    value = _tested(value, source)
    if source == "f2":
        return cast(f"widen({value})", _F4, target)
    if source.kind == "c" and target.kind == "b":
        return f"is_nonzero({value})"
    if source.kind == "c" and target.kind == "c":
        part = type_name(_part(target))
        return f"{name}{{({part}){value}.re, ({part}){value}.im}}"
    if source.kind == "c":
        return cast(f"{value}.re", _part(source), target)
    if target.kind == "c":
        return f"{name}{{{cast(value, source, _part(target))}, 0}}"
    if target == "f2":
        return f"narrow({value if source.kind == 'f' else cast(value, source, _F4)})"
    if source.kind == "f" and target.kind in "iu":
        through = {"u8": "u8", "i8": "i8", "u4": "i8"}.get(name, "i4")
        return f"({name})to_{through}({value})"
    return f"({name})({value}{' != 0' * (target.kind == 'b')})"


def spell(name: str, dtype: DType, values: Sequence[str], dtypes: Sequence[DType]) -> str | None:
    """One instruction on named values, or None if there is no CUDA version of it."""
    given = dtypes[0]
    if name == "cast":
        return cast(values[0], given, dtype)
    if name == "where":
        return "{} ? {} : {}".format(*values)
    if name == "at address":
        return f"*(const {type_name(dtype)}*){values[0]}"
    if name == "reciprocal" and given.kind in "iu":
        return cast(f"1.0 / {values[0]}", _F8, dtype)
    text = (_HALF if given == "f2" else _TABLES[given.kind]).get(name)
    if text is None:
        return None
    if name in _ORDERED and given != dtypes[1]:
        # int64 with uint64, which NumPy compares exactly.
        signed = [each.kind for each in dtypes].index("i")
        if_negative = text.format(a=signed, b=1 - signed)
        return f"{values[signed]} < 0 ? {if_negative} : " + text.format(
            a=f"(u8){values[0]}", b=f"(u8){values[1]}"
        )
    pairs = zip(values, dtypes, strict=True)
    values = [cast(v, t, _F4) if t == "f2" else _tested(v, t) for v, t in pairs]
    text = text.format(
        a=values[0],
        b=values[-1],
        T=type_name(_F4 if given == "f2" else given),
        U=type_name(_part(given)) if given.kind == "c" else f"u{max(given.itemsize, 4)}",
    )
    return f"narrow<f4>({text})" if dtype == "f2" else text


def supports(body: Body) -> bool:
    dtypes = body.dtypes
    return all(
        spell(name, dtype, "abc"[: len(operands)], [dtypes[each] for each in operands])
        for name, dtype, operands in body.instructions
    )


def statements(body: Body, inputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The lines that compute a body from the expressions `inputs`, and the names of its outputs."""
    dtypes, names, lines = body.dtypes, list(inputs), []
    for name, dtype, operands in body.instructions:
        text = spell(name, dtype, [names[k] for k in operands], [dtypes[k] for k in operands])
        if text is None:
            raise NotImplementedError(f"{name} has no CUDA version for {dtypes[operands[0]]}")
        names.append(f"v{len(names)}")
        # NVRTC takes exponential time over a chain of structs, each initialised from the last.
        declared = f"{names[-1]}; " * (dtype.kind == "c")
        lines.append(f"{type_name(dtype)} {declared}{names[-1]} = {text};")
    return lines, [names[value] for value in body.outputs]


def identity(name: str, dtype: DType) -> str:
    """The value that changes nothing when the reduction `name` folds it in."""
    if name in ("fmax", "fmin"):
        if dtype.kind in "fc":
            return cast("NOT_A_NUMBER", _F4, dtype)
        name = "maximum" if name == "fmax" else "minimum"
    if name not in ("maximum", "minimum") or dtype.kind == "b":
        return cast(
            str(int(name in ("multiply", "logical_and", "minimum"))), numpy.dtype("i4"), dtype
        )
    if dtype.kind in "iu":
        limits = numpy.iinfo(dtype)
        return f"({type_name(dtype)}){(limits.min if name == 'maximum' else limits.max) % 2**64}ull"
    bound = "-INF" if name == "maximum" else "INF"
    return f"{{{bound}, {bound}}}" if dtype.kind == "c" else cast(bound, _F4, dtype)
