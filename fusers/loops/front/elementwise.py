"""Operators and elementwise functions, on numbers and arrays alike.

The instructions come from the operators' own expressions, so each result has the bits that it has
outside a loop. Those depend on whose value it is: NumPy's sine is not keyfuse's.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from dispatch import Operator, get_op
from dispatch.rules.clipping import CLIPS, form_between
from dispatch.rules.expression import PRIMITIVES, Expression
from dispatch.rules.powers import cheaper_powers
from dispatch.rules.typed import Body, Typed, type_expression
from fusers.loops.back.builder import constant, is_inexact, tag
from fusers.loops.back.program import FALSE, TRUE, ZERO, Const, Flow, Operand
from fusers.loops.front import arrays, python_numbers
from fusers.loops.front.objects import lists
from fusers.loops.front.python_numbers import OPERATORS
from fusers.loops.front.samples import WEAK, Result, result_of, sample
from fusers.loops.front.values import (
    Array,
    Either,
    Lazy,
    Live,
    Number,
    Value,
    described,
    python_bool,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import NUMPY, OURS, PYTHON, Refusal

Kernel = Callable[[Sequence[Operand]], Operand]
# keyfuse has its own loops for these.
_UNLIKE_NUMPY = frozenset({"sin", "cos", "exp", "tanh", "fmax", "fmin"})


@functools.cache
def _expression(name: str) -> Expression:
    """NumPy's ufuncs need no operator, since a program need not import `ops`."""
    if name == "where":
        return Expression("where(x, y, z)", "xyz")
    if name in CLIPS:
        return Expression(CLIPS[name], [x for x in ("x", "low", "high") if x in CLIPS[name]])
    if name in PRIMITIVES and hasattr(numpy, name):
        return Expression(f"{name}({', '.join('xy'[: PRIMITIVES[name].nin])})", "xy")
    return _expression_of(get_op(f"ops::{name}"))


def _expression_of(op: Operator) -> Expression:
    assert op.pointwise
    return op.pointwise.expression


@functools.lru_cache(maxsize=4096)
def _typed(expression: Expression, kinds: tuple[Any, ...], as_numpy: bool) -> Typed:
    typed = type_expression(
        expression, [WEAK[x[1:]] if x[0] == "~" else numpy.dtype(x) for x in kinds]
    )
    steps = tuple(
        each._replace(name=f"numpy_{each.name}")
        if as_numpy and each.name in _UNLIKE_NUMPY
        else each
        for each in typed.body.instructions
    )
    return typed._replace(body=Body(typed.body.inputs, steps, typed.body.outputs))


def _is_weak(value: Value) -> bool:
    return isinstance(value, Number) and value.flavour == PYTHON


def _with_flow(w: Writer, x: Operand, op: Operator | str, args: Sequence[Any]) -> Operand:
    if not (w.is_taped and is_inexact(x.type)):
        return x
    return w.let("copy", x.type, x, flow=Flow(op, tuple(args)))


def _kernel(
    w: Writer, op: Operator | str, values: Sequence[Any], flavour: str
) -> tuple[str, Kernel]:
    """The result's type, and the function from the values' elements to the result's. The checks on
    Python's numbers are made at once."""
    expression = _expression(op) if isinstance(op, str) else _expression_of(op)
    kinds = tuple("~" * _is_weak(each) + each.type for each in values)
    try:
        typed = _typed(expression, kinds, flavour == NUMPY)
        terms = expression.numbers([each.known if _is_weak(each) else None for each in values])
    except (ArithmeticError, TypeError, ValueError):
        raise Unreachable from None
    if not typed.deferrable:
        raise Refusal("it has a power of integers that could fail")
    fixed: dict[int, Operand] = {}
    for place, (kind, payload, dtype) in enumerate(typed.sources):
        if kind == "number":
            fixed[place] = arrays.converted(w, values[payload], tag(dtype))
        elif kind != "tensor":
            if (number := terms[payload] if kind == "term" else payload) is None:
                raise Refusal(
                    f"a number that it gives to {getattr(op, 'name', op)} is not a constant"
                )
            fixed[place] = arrays.converted(w, python_numbers.literal(number), tag(dtype))
    type = tag(typed.body.dtypes[typed.body.outputs[0]])

    def kernel(elements: Sequence[Operand]) -> Operand:
        inputs = [fixed.get(k) or elements[each.payload] for k, each in enumerate(typed.sources)]
        result = w.inline(typed.body, inputs)
        if not (w.is_taped and is_inexact(type)):
            return result
        pairs = zip(values, elements, strict=True)
        return _with_flow(w, result, op, [_for_derivative(w, *pair, type) for pair in pairs])

    return type, kernel


def _for_derivative(w: Writer, value: Any, element: Operand, type: str) -> Any:
    if not _is_weak(value):
        return element
    if value.known is not None:
        return value.known
    return (
        element if value.type == "b1" or value.type[0] + type[0] == "cf" else w.cast(element, type)
    )


def _built(w: Writer, values: Sequence[Value], result: Result, kernel: Kernel) -> Value:
    """The kernel's value on numbers, or the array of its values."""
    parts = [arrays.lazy(w, each) for each in values]
    shape = arrays.broadcast(w, *[each.shape for each in parts])
    parts = [arrays.fitted(w, each, shape) for each in parts]
    if not result.is_array:
        return Number(kernel([each.at(()) for each in parts]), result.flavour)
    return Lazy(
        result.type,
        shape,
        result.flavour,
        lambda at: kernel([each.at(at) for each in parts]),
        tuple(read for each in parts for read in each.reads),
        TRUE if all(map(arrays.is_ordered, parts)) else FALSE,
    )


def _power_kernel(w: Writer, x: Any, y: Any, result: Result, is_operator: bool) -> Kernel:
    type, are_numbers = result.type, isinstance(x, Number) and isinstance(y, Number)
    fixed = [arrays.converted(w, each, type) if _is_weak(each) else None for each in (x, y)]

    def operands(elements: Sequence[Operand]) -> list[Operand]:
        return [held or w.cast(each, type) for held, each in zip(fixed, elements, strict=True)]

    if not is_inexact(type):
        if y.type[0] == "i":
            if not isinstance(y, Number):
                raise Refusal("it raises integers to an array of powers")
            w.check(w.test("less", w.cast(y.operand, "i8"), ZERO))
        return lambda elements: w.cast(
            w.let("whole_power", "i8", *[w.cast(each, "i8") for each in operands(elements)]), type
        )
    name = "numpy_power" if isinstance(y, Number) else "power"
    cheap: dict[float, str] = {}
    if result.flavour == OURS:
        name = "power" if are_numbers and (is_operator or _is_weak(y)) else name
        if _is_weak(y) and y.type in ("i8", "f8") and not _is_weak(x):
            cheap = {0.5: "sqrt"}
            if is_inexact(x.type):
                cheap = cheaper_powers(x.type[0], are_numbers, is_operator)
            if x.type[0] == "c" and -1 in cheap and y.type == "f8" and y.known in (None, -1):
                # NumPy's releases differ in whether -1.0 takes a reciprocal.
                w.check(w.test("equal", w.cast(y.operand, "f8"), Const("f8", -1.0)))
    elif are_numbers and is_operator:
        name = "libm"
    elif _is_weak(y) and y.type in ("i8", "f8") and x.type == type:
        if type[0] == "c" and y.type == "f8":
            raise Refusal("it takes a power of complex numbers")
        cheap = {2: "square", 0.5: "sqrt", -1: "reciprocal"}
    if type == "f2" or (type[0] == "c" and name != "power" and not (cheap or y.known == 2)):
        raise Refusal(f"it takes a power of {numpy.dtype(type)}")
    strong = Number(Const(type, 0), result.flavour)
    kernels = {
        value: _kernel(w, op, [strong], result.flavour)[1]
        for value, op in cheap.items()
        if y.known in (None, value) and (y.type == "f8" or value != 0.5)
    }

    def kernel(elements: Sequence[Operand]) -> Operand:
        base, exponent = operands(elements)
        if kernels and y.known is not None:
            return kernels[y.known]([base])
        if name != "libm":
            value = w.let(name, type, base, exponent)
        elif type[0] == "c":
            value = w.let("plain_product", type, base, base)
        else:
            value = python_numbers.libm_power(w, base, exponent)
        value = _with_flow(w, value, "power", [base, getattr(y, "known", None) or exponent])
        for number, other in kernels.items():
            value = w.where(
                w.test("equal", y.operand, constant(y.type, number)), other([base]), value
            )
        return value

    return kernel


def _as_numpy_scalars(w: Writer, name: str, values: Sequence[Any], type: str) -> Operand | None:
    """What NumPy's scalars work out themselves, with other roundings than its ufuncs'."""
    if name == "multiply" and type[0] == "c":
        return w.let("plain_product", type, *[arrays.converted(w, each, type) for each in values])
    if name == "absolute" and values[0].type[0] == "c":
        parts = [w.let(part, type, values[0].operand) for part in ("real", "imag")]
        return w.let("libm_hypot", type, *parts)
    return None


def _computed(
    w: Writer, op: Operator | str, function: Callable[..., Any], values: Sequence[Value]
) -> Value:
    is_operator = isinstance(op, str) and function is OPERATORS.get(op)
    numbers = [each for each in values if isinstance(each, Number)]
    if is_operator and len(numbers) == len(values) and all(map(_is_weak, numbers)):
        return python_numbers.operate(w, str(op), *numbers)
    for each in values:
        if not isinstance(each, Number | Array | Lazy):
            raise Refusal(f"it computes with {described(each)}")
    values = [python_numbers.narrowed(w, each) for each in values]
    numbers = [each for each in values if isinstance(each, Number)]
    result = result_of(w, function, *values)
    if result.flavour == PYTHON:
        # Python's complex numbers take NumPy's floats for their own.
        return python_numbers.operate(w, str(op), *[Number(x.operand, PYTHON) for x in numbers])
    if op == "power":
        return _built(w, values, result, _power_kernel(w, *values, result, is_operator))  # type: ignore[call-arg]
    if is_operator and result.flavour == NUMPY and len(numbers) == len(values):
        special = _as_numpy_scalars(w, str(op), values, result.type)
        if special:
            return Number(special, NUMPY)
    if all(map(_is_weak, values)):
        values = [Number(each.operand, result.flavour) for each in numbers]
    type, kernel = _kernel(w, op, values, result.flavour)
    if type != result.type:
        raise Refusal(f"it gives {getattr(op, 'name', op)} operands of unusual types")
    return _built(w, values, result, kernel)


def _uniform(w: Writer, value: Value, others: Sequence[Array | Lazy]) -> Value:
    """One number for several kinds, if beside these arrays they would all come to the same."""
    options = list(value.options.values()) if isinstance(value, Either) else []
    numbers = [each for each in options if isinstance(each, Number)]
    if any(map(python_numbers.is_wide, options)):
        return value
    if not (options and others) or len(numbers) < len(options):
        return value
    flavour = OURS if any(each.flavour == OURS for each in numbers) else NUMPY
    samples = [sample(w, x) if x.flavour == PYTHON else numpy.dtype(x.type) for x in numbers]
    type, *rest = {tag(numpy.result_type(*[x.type for x in others], each)) for each in samples}
    if rest or not (is_inexact(type) or {each.type for each in numbers} == {type}):
        return value

    def one(number: Number) -> Value:
        return Number(arrays.converted(w, number, type), flavour)

    return w.cases(one, value)


def apply(w: Writer, op: Operator | str, function: Callable[..., Any], *values: Value) -> Value:
    """`function(*values)`, which is the operator `op`, or the ufunc of that name."""
    if op != "power":
        others = [each for each in values[op == "where" :] if isinstance(each, Array | Lazy)]
        values = tuple(_uniform(w, each, others) for each in values)
    return w.cases(lambda *each: _computed(w, op, function, each), *values)


def operate(w: Writer, name: str, *values: Value) -> Value:
    """One of Python's operators, by the name of its ufunc."""
    return apply(w, name, OPERATORS[name], *values)


def update(w: Writer, name: str, target: Array | Lazy, value: Value) -> Lazy:
    """What `target += value` stores."""

    def check(value: Value) -> Value:
        result_of(w, getattr(operator, "i" + OPERATORS[name].__name__.rstrip("_")), target, value)
        return target if isinstance(target, Array) else value

    for each in w.kinds.options(value).values() if isinstance(value, Either) else [value]:
        check(each)
    result = operate(w, name, target, value)
    if isinstance(result, Either):
        result = w.cases(lambda x: _as_type(w, x, target), result)
    computed = arrays.lazy(w, result)
    if len(computed.shape) > len(target.shape):
        raise Unreachable
    return computed


def _as_type(w: Writer, value: Value, like: Array | Lazy) -> Value:
    source = arrays.cast(w, arrays.lazy(w, value), like.type)
    return Lazy(like.type, source.shape, like.flavour, source.at, source.reads)


def clip(
    w: Writer, function: Callable[..., Any], x: Value, low: Value | None, high: Value | None
) -> Value:
    def one(x: Any, *bounds: Any) -> Value:
        if low is None or high is None:
            name = "clip_above" if low is None else "clip_below"
            return _computed(w, name, lambda x, y: function(x, low and y, high and y), (x, *bounds))
        if _is_weak(x):
            x = Number(x.operand, NUMPY)
        is_constant = not any(getattr(each, "shape", ()) for each in bounds)
        name = form_between(numpy.dtype(x.type), is_constant)
        return _computed(w, name, function, (x, *bounds))

    return w.cases(one, x, *filter(None, (low, high)))


def part(w: Writer, x: Operand, name: str) -> Operand:
    """`x.real` or `x.imag`."""
    if x.type[0] != "c":
        return x if name == "real" else constant(x.type, 0)
    real = "f4" if x.type == "c8" else "f8"
    if name == "real":
        return w.cast(x, real)
    turned = w.multiply(x, Const(x.type, -1j)) if w.is_taped else x
    return w.let("imag", real, x, flow=Flow(None, (turned,)))


def truth(w: Writer, value: Value) -> Operand:
    """`bool(value)`."""

    def one(value: Value) -> Value:
        value = arrays.as_number(w, value)
        if isinstance(value, Number):
            w.tests_elements |= value.flavour != PYTHON
            return Number(w.cast(value.operand, "b1"), PYTHON)
        if isinstance(value, Live):
            return python_bool(w.test("greater", lists.size(w, value), ZERO))
        if getattr(value, "form", "") == "numbers":
            return python_bool(w.test("greater", value.items[0].shape[0], ZERO))  # type: ignore[union-attr]
        if getattr(value, "form", "") in ("tuple", "list"):
            return python_numbers.literal(bool(value.items))  # type: ignore[union-attr]
        if type(found := getattr(value, "value", ...)) in (str, type(None)):
            return python_numbers.literal(bool(found))
        raise Refusal(f"it tests the truth of {described(value)}")

    result = w.cases(one, value, may_be_none=True)
    assert isinstance(result, Number)
    return result.operand
