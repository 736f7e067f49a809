"""The gradient of a call that is left to the library, from a formula with the same derivative.

    y = inv(a)          has the library's value, and the gradient of  -(y @ a @ y)  with y held

Only the formula's first derivative matters: not its value, nor its rounding. Each takes a `Call`,
whose `function` gives the library's result for any arguments, then this call's result, and then the
function's own arguments.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy

from fusers.loops import steps
from fusers.loops.back.builder import constant
from fusers.loops.back.program import FALSE, ONE, ZERO, Move, Operand, Var, whole
from fusers.loops.front import arrays, elementwise, indexing, reductions
from fusers.loops.front.array_calls import FUNCTIONS, Call
from fusers.loops.front.values import NONE, Array, Lazy, Number, Pack, Thing, Value, python_int
from fusers.loops.front.writer import Writer
from fusers.loops.terms import NUMPY, OURS, Refusal

# For a larger matrix the library's own backward pass is quicker.
_LARGEST_INVERSE = whole(48)
_PADDINGS = ("constant", "edge", "reflect", "symmetric", "wrap")


def _unusual(c: Call) -> Refusal:
    return Refusal(f"it calls {c.name} in that way, with a gradient")


def _of_rank(c: Call, value: Value, *ranks: int) -> Array:
    if not (isinstance(value, Array) and len(value.shape) in ranks):
        raise _unusual(c)
    return value


def _product(w: Writer, *factors: Value) -> Value:
    return reduce(lambda x, y: reductions.product(w, operator.matmul, x, y), factors)


def _total(c: Call, name: str, x: Value, axis: Value = NONE, keeps: Value | None = None) -> Value:
    call = Call(c.w, getattr(numpy, name), name, OURS)
    return FUNCTIONS[name](call, x, axis, keepdims=keeps)


# Linear algebra.


def _require_within(w: Writer, number: Value, low: float, high: float) -> None:
    assert isinstance(number, Number)
    size = w.let("absolute", "f8", w.cast(number.operand, "f8"))
    tests = w.test("less", constant("f8", low), size), w.test("less", size, constant("f8", high))
    w.check(w.negation(w.all(tests)))


def _inverse(c: Call, a: Value) -> Value:
    """With no gradient. A badly conditioned matrix is left to Python."""
    inverse = c.w.inputs.take(0, steps.from_numpy, "linalg.inv")
    held = replace(_of_rank(c, a, 2), flavour=NUMPY)
    c.w.check(c.w.test("greater", held.shape[0], _LARGEST_INVERSE))
    found = replace(c.function(held, step=getattr(inverse, "step", 0)), flavour=OURS)
    largest = [_total(c, "max", elementwise.operate(c.w, "absolute", x)) for x in (a, found)]
    condition = elementwise.operate(c.w, "multiply", *largest)
    _require_within(c.w, condition, 0, 1e7 if found.type == "f8" else 1e3)
    return found


def _inv(c: Call, out: Value, a: Value, /) -> Value:
    return elementwise.operate(c.w, "negative", _product(c.w, out, _of_rank(c, a, 2), out))


def _solve(c: Call, out: Value, a: Value, b: Value, /) -> Value:
    inverse, right = _inverse(c, a), _of_rank(c, b, 1, 2)
    return _product(
        c.w, inverse, elementwise.operate(c.w, "subtract", right, _product(c.w, a, out))
    )


def _det(c: Call, out: Value, a: Value, /) -> Value:
    # The cofactors may be in range where their product with an element is not.
    _of_rank(c, a, 2)
    limit = 1e150 if getattr(out, "type", "") == "f8" else 1e18
    _require_within(c.w, out, 1 / limit, limit)
    return elementwise.operate(
        c.w, "multiply", out, _trace(c, out, _product(c.w, _inverse(c, a), a))
    )


def _trace(c: Call, out: Value, a: Value, /) -> Value:
    w, matrix = c.w, _of_rank(c, a, 2)
    shape, strides = (w.let("minimum", "i8", *matrix.shape),), (w.add(*matrix.strides),)
    return _total(c, "sum", replace(matrix, shape=shape, strides=strides, is_dense=FALSE))


def _inner(c: Call, out: Value, a: Value, b: Value, /) -> Value:
    return _product(c.w, _of_rank(c, a, 1), _of_rank(c, b, 1))


def _cross(c: Call, out: Value, a: Value, b: Value, /) -> Value:
    w, sides = c.w, [_of_rank(c, each, 1) for each in (a, b)]
    w.check(w.any(w.test("not_equal", each.shape[0], whole(3)) for each in sides))

    def term(*places: int) -> Value:
        factors = [indexing.row(w, x, whole(k % 3)) for x, k in zip(sides, places, strict=True)]
        return elementwise.operate(w, "multiply", *factors)

    items = [elementwise.operate(w, "subtract", term(k, k + 1), term(k + 1, k)) for k in (1, 2, 3)]
    return indexing.from_items(w, items, getattr(out, "type", ""), OURS)


# Reductions.


def _squares(c: Call, x: Value, axis: Value, keeps: Value | None) -> Value:
    return _total(c, "sum", elementwise.operate(c.w, "multiply", x, x), axis, keeps)


def _root(c: Call, x: Value) -> Value:
    return elementwise.apply(c.w, "root_of_squares", lambda x: x, x)


def _norm(
    c: Call, out: Value, x: Value, /, *, axis: Value = NONE, keepdims: Value | None = None
) -> Value:
    return _root(c, _squares(c, x, axis, keepdims))


def _variance(
    c: Call, out: Value, a: Value, /, axis: Value = NONE, *, ddof: Value | None = None,
    keepdims: Value | None = None,
) -> Value:  # fmt: skip
    w = c.w
    mean = _total(c, "mean", a, axis, python_int(1))
    squares = _squares(c, elementwise.operate(w, "subtract", a, mean), axis, keepdims)
    count = w.let("floor_divide", "i8", *[w.product(arrays.lazy(w, x).shape) for x in (a, mean)])
    free = w.subtract(count, arrays.as_index(w, ddof) if ddof else ZERO)
    w.check(w.test("less", free, ONE))
    found = elementwise.operate(w, "divide", squares, python_int(free))
    return _root(c, found) if c.name == "std" else found


def _prod(c: Call, out: Value, a: Value, /) -> Value:
    w, source = c.w, arrays.lazy(c.w, a)
    w.emit(Move(total := Var(source.type, is_cell=True), constant(source.type, 1)))
    with w.nest(source.shape) as at:
        w.emit(Move(total, w.multiply(w.read(total), source.at(at))))
    return Number(w.read(total), OURS)


# Functions that only move elements. A second call, on their positions, tells where each has gone.


def _moved(c: Call, data: Sequence[Value], call: Callable[..., Value]) -> Value:
    w = c.w
    if not all(isinstance(each, Array | Number) for each in data):
        raise _unusual(c)
    sources = [arrays.cast(w, arrays.lazy(w, each), "f8") for each in data]
    # The first element stands for the zeros that a function adds.
    starts: list[Operand] = [ONE]
    for each in sources:
        starts.append(w.add(starts[-1], w.product(each.shape)))
    pool = arrays.allocate(w, "f8", (starts[-1],), OURS)
    arrays.put(w, pool, [ZERO], constant("f8", 0))

    def numbered(source: Lazy, start: Operand) -> Value:
        strides = arrays.dense_strides(w, source.shape)
        arrays.fill(w, replace(pool, offset=start, shape=source.shape, strides=strides), source)
        return Lazy("i8", source.shape, NUMPY, lambda at: w.position(start, at, strides))

    places = arrays.lazy(w, call(*map(numbered, sources, starts)))
    if places.type != "i8":
        raise _unusual(c)
    return arrays.mapped(places, "f8", lambda place: w.load(pool.buffer, place))


def _of_first(c: Call, out: Value, a: Value, /, *args: Value, **options: Value) -> Value:
    return _moved(c, [a], lambda x: c.function(x, *args, **options))


def _pad(c: Call, out: Value, a: Value, /, pad_width: Value, mode: Value | None = None) -> Value:
    if mode and not (isinstance(mode, Thing) and mode.value in _PADDINGS):
        raise _unusual(c)
    return _of_first(c, out, a, pad_width, *filter(None, [mode]))


def _append(c: Call, out: Value, a: Value, values: Value, /, axis: Value = NONE) -> Value:
    more = values.items if isinstance(values, Pack) and values.form in ("list", "tuple") else None
    if more:
        return _moved(c, [a, *more], lambda x, *rest: c.function(x, Pack("tuple", rest), axis))
    return _moved(c, [a, values], lambda *each: c.function(*each, axis))


def _of_several(c: Call, out: Value, items: Value, /, **options: Value) -> Value:
    if not (isinstance(items, Pack) and items.form in ("list", "tuple")):
        raise _unusual(c)
    return _moved(c, items.items, lambda *each: c.function(Pack("tuple", each), **options))


FORMULAS: dict[str, Any] = {
    "inv": _inv, "solve": _solve, "det": _det, "trace": _trace, "inner": _inner, "vdot": _inner,
    "cross": _cross, "norm": _norm, "std": _variance, "var": _variance, "prod": _prod,
    "pad": _pad, "append": _append, "column_stack": _of_several, "stack": _of_several,
    **dict.fromkeys(("delete", "diag", "repeat", "roll", "take", "tile"), _of_first),
    "tril": _of_first, "triu": _of_first,
}  # fmt: skip
