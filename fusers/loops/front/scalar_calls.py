"""Python's built-in functions, those of `math`, and NumPy's scalar types."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy

from fusers.loops.back.builder import is_inexact, tag
from fusers.loops.back.program import ZERO, Const, Flow, Operand
from fusers.loops.front import arrays, elementwise, python_numbers, reductions, sequences
from fusers.loops.front.objects import lists
from fusers.loops.front.samples import sample
from fusers.loops.front.values import (
    Array,
    Lazy,
    Number,
    Pack,
    Thing,
    Value,
    described,
    python_bool,
    python_int,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import NUMPY, OURS, PYTHON, Refusal

_WIDEST = {"b": "b1", "f": "f8", "c": "c16"}
# The operators that have the derivatives of `math`'s functions, where the names differ.
_OPERATOR_NAMES = {
    "acos": "arccos", "acosh": "arccosh", "asin": "arcsin", "asinh": "arcsinh", "atan": "arctan",
    "atanh": "arctanh", "atan2": "arctan2", "pow": "power", "radians": "deg2rad",
    "degrees": "rad2deg",
}  # fmt: skip


def on_numbers(w: Writer, name: str, function: Callable[..., Value], *values: Value) -> Value:
    def one(*values: Value) -> Value:
        numbers = [arrays.as_number(w, each) for each in values]
        w.tests_elements |= any(getattr(each, "flavour", "") == OURS for each in numbers)
        for each in numbers:
            if not isinstance(each, Number):
                raise Refusal(f"it calls {name} on {described(each)}")
        return function(*numbers)

    return w.cases(one, *values)


def cut(w: Writer, x: Operand) -> Operand:
    """The same value, with no gradient."""
    return w.let("copy", x.type, x) if w.is_taped and not isinstance(x, Const) else x


def _leaving(w: Writer, number: Number) -> Number:
    if number.flavour != PYTHON:
        w.escape(number.operand)
    return Number(cut(w, number.operand), number.flavour)


def _may_have_gradient(w: Writer, number: Number) -> bool:
    return w.is_taped and number.flavour == OURS and is_inexact(number.type)


def item(w: Writer, value: Value, keeps_gradient: bool = False) -> Value:
    def one(number: Number) -> Value:
        if number.flavour == PYTHON:
            raise Unreachable
        if keeps_gradient and _may_have_gradient(w, number):
            return number
        if number.type[0] in "iu":
            return python_numbers.truncated(w, number.operand)
        return Number(w.cast(cut(w, number.operand), _WIDEST[number.type[0]]), PYTHON)

    return on_numbers(w, "item", one, value)


def from_math(w: Writer, name: str, values: list[Value], keeps_gradient: bool) -> Value:
    def one(*numbers: Number) -> Value:
        result = python_numbers.from_math(w, name, *numbers)
        if result.type != "f8":
            return result
        if not (keeps_gradient and any(_may_have_gradient(w, each) for each in numbers)):
            for each in numbers:
                _leaving(w, each)
            return result
        if name == "erfc" or (name == "log" and len(numbers) > 1):
            raise Refusal(f"it needs the gradient of math.{name}")
        flow = Flow(
            _OPERATOR_NAMES.get(name, name), tuple(w.cast(x.operand, "f8") for x in numbers)
        )
        return Number(w.let("copy", "f8", result.operand, flow=flow), OURS)

    return on_numbers(w, f"math.{name}", one, *values)


def to_scalar(w: Writer, kind: type, value: Value, keeps_gradient: bool) -> Value:
    """A call of `float`, or of one of NumPy's scalar types."""
    type = tag(kind)

    def one(number: Number) -> Value:
        if keeps_gradient and is_inexact(type) and _may_have_gradient(w, number):
            return Number(arrays.converted(w, number, type), OURS)
        number = _leaving(w, number) if is_inexact(type) else number
        if number.flavour != PYTHON and number.type[0] in "iu" and type[0] in "iu":
            return Number(w.cast(number.operand, type), NUMPY)
        return Number(arrays.converted(w, number, type), PYTHON if kind is float else NUMPY)

    if kind is float and isinstance(value, Thing) and value.value in ("inf", "-inf", "nan"):
        return python_numbers.literal(float(value.value))
    return on_numbers(w, kind.__name__, one, value)


def _complex(w: Writer, *values: Value) -> Value:
    def one(*numbers: Number) -> Value:
        parts = [_leaving(w, each) for each in numbers]
        if len(parts) == 1:
            return Number(w.cast(parts[0].operand, "c16"), PYTHON)
        reals = [python_numbers.real_of(w, each) for each in parts]
        return Number(w.let("complex", "c16", *reals), PYTHON)

    if not 1 <= len(values) <= 2:
        raise Unreachable
    return on_numbers(w, "complex", one, *values)


def _best(test: str) -> Callable[..., Value]:
    def best(w: Writer, *values: Value) -> Value:
        def better(old: Value, new: Value) -> Value:
            return w.select(elementwise.truth(w, elementwise.operate(w, test, new, old)), new, old)

        if len(values) == 1 and isinstance(values[0], Array | Lazy):
            return reductions.in_turn(w, values[0], better, None)
        if len(values) == 1:
            if not (isinstance(values[0], Pack) and values[0].form in ("tuple", "list")):
                raise Refusal(f"it calls Python's min or max on {described(values[0])}")
            values = values[0].items
        if not values:
            raise Unreachable
        return functools.reduce(better, map(w.settled, values))

    return best


def _sum(w: Writer, items: Value, /) -> Value:
    if not isinstance(items, Array | Lazy):
        raise Refusal(f"it calls Python's sum on {described(items)}")
    return reductions.in_turn(
        w, items, functools.partial(elementwise.operate, w, "add"), python_int(0)
    )


def _length(w: Writer, value: Value) -> Value:
    def one(value: Value) -> Value:
        if isinstance(value, Lazy) and value.shape:
            return python_int(value.shape[0])
        return python_int(sequences.size(w, value))

    return w.cases(one, value)


def _rounded(w: Writer, value: Value) -> Value:
    def one(number: Number) -> Value:
        if number.type == "b1" or isinstance(value, Array | Lazy):
            raise Refusal("it rounds a boolean or an array")
        return python_numbers.truncated(w, number.operand, "rint")

    return on_numbers(w, "round", one, value)


def to_places(w: Writer, number: Number, places: Value) -> Value:
    """`round(number, places)`, for one of NumPy's floats, which scales, rounds and scales back."""
    count = arrays.known_int(places, "the number of places")
    type = number.type
    if type[0] in "iu" and count >= 0:
        return number
    if not 0 <= count <= {"f4": 10, "f8": 22}.get(type, -1):
        raise Refusal(f"it rounds {numpy.dtype(type)} to {count} places")
    scale = Const(type, 10.0**count)
    scaled = w.let("multiply", type, number.operand, scale)
    w.check(w.negation(w.test("isfinite", scaled)))
    return Number(w.let("divide", type, w.let("rint", type, scaled), scale), number.flavour)


def _walk(form: str) -> Callable[..., Value]:
    def walk(w: Writer, *values: Value) -> Value:
        items = [each if isinstance(each, Pack) else w.settled(each) for each in values]
        forms = {getattr(each, "form", "") for each in items}
        if not items or (form == "reversed" and (len(items) > 1 or forms & {*sequences.ITERATORS})):
            raise Unreachable
        if form == "reversed" and sequences.may_change_size(items[0]):
            raise Refusal("it reverses a list that it may change")
        if form == "product" and not forms <= {"range", "tuple"}:
            raise Refusal("it takes the product of something other than ranges and tuples")
        return Pack(form, tuple(items))

    return walk


def _enumerate(w: Writer, items: Value, start: Value | None = None) -> Value:
    first = python_int(arrays.as_index(w, start, True) if start else ZERO)
    return Pack("enumerate", (items if isinstance(items, Pack) else w.settled(items), first))


def _zip(w: Writer, *values: Value, strict: Value | None = None) -> Value:
    result = _walk("zip")(w, *values)
    assert isinstance(result, Pack)
    if strict and sequences.may_change_size(result):
        raise Refusal("it zips lists that it may change, with strict")
    if strict:
        first, *rest = (sequences.size(w, each) for each in result.items)
        differ = w.any(w.test("not_equal", first, each) for each in rest)
        w.check(w.all([elementwise.truth(w, strict), differ]))
    return result


def _ndindex(w: Writer, *sizes: Value) -> Value:
    if len(sizes) == 1 and isinstance(sizes[0], Pack) and sizes[0].form == "tuple":
        sizes = sizes[0].items
    if not sizes:
        raise Refusal("it calls ndindex with no axes")
    arrays.checked_size(w, tuple(arrays.as_index(w, each) for each in sizes))
    return Pack("product", tuple(sequences.new_range(w, each) for each in sizes))


def _divmod(w: Writer, x: Value, y: Value) -> Value:
    parts = [
        w.settled(elementwise.operate(w, name, x, y)) for name in ("floor_divide", "remainder")
    ]
    return Pack("tuple", tuple(parts))


def _int(w: Writer, value: Value) -> Value:
    def one(number: Number) -> Value:
        is_wide = number.type == "u8"
        return (
            Number(number.operand, PYTHON)
            if is_wide
            else python_numbers.truncated(w, number.operand)
        )

    return on_numbers(w, "int", one, value)


def _code_point(w: Writer, value: Value, /) -> Value:
    if (found := lists.code_point(value)) is None:
        raise Refusal(f"it calls ord on {described(value)}")
    return found


def _is_instance(w: Writer, value: Value, classes: Value, /) -> Value:
    given = classes.items if isinstance(classes, Pack) and classes.form == "tuple" else [classes]
    kinds: Any = tuple(each.value if isinstance(each, Thing) else None for each in given)

    def one(value: Value) -> Value:
        if not isinstance(value, Number) or value.flavour == OURS or {*map(type, kinds)} - {type}:
            raise Refusal("it calls isinstance")
        return python_numbers.literal(isinstance(sample(w, value), kinds))

    return w.cases(one, value)


BUILT_IN: dict[Any, Callable[..., Value]] = {
    abs: lambda w, x, /: elementwise.operate(w, "absolute", x),
    pow: lambda w, x, y, /: elementwise.operate(w, "power", x, y),
    bool: lambda w, x, /: python_bool(elementwise.truth(w, x)),
    int: _int,
    isinstance: _is_instance,
    ord: _code_point,
    complex: _complex,
    round: _rounded,
    divmod: _divmod,
    min: _best("less"),
    max: _best("greater"),
    len: _length,
    sum: _sum,
    range: sequences.new_range,
    enumerate: _enumerate,
    zip: _zip,
    reversed: _walk("reversed"),
    numpy.ndindex: _ndindex,
    itertools.product: _walk("product"),
}
