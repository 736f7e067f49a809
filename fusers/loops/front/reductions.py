"""Reductions and matrix products. A sum of floats keeps the order that it has outside a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy

from fusers.loops.back.builder import constant, is_inexact
from fusers.loops.back.program import ONE, ZERO, Flow, Move, Operand, Poll, Product, Sum, Var, whole
from fusers.loops.front import arrays, elementwise
from fusers.loops.front.samples import Result, result_of
from fusers.loops.front.values import Array, Lazy, Number, Value, python_int
from fusers.loops.front.writer import Writer
from fusers.loops.terms import OURS, Refusal

# The backward pass of a product with more multiplications than this is left to BLAS.
_LARGE_PRODUCT = 1 << 17
Elements = Callable[[Sequence[Operand]], Operand]


def _fold(
    w: Writer,
    shape: arrays.Shape,
    first: Operand,
    step: Callable[[Operand, Sequence[Operand]], Operand],
) -> Operand:
    cell = Var(first.type, is_cell=True)
    w.emit(Move(cell, first))
    with w.nest(shape) as at:
        w.emit(Move(cell, step(w.read(cell), at)))
    return w.read(cell)


def _extreme(w: Writer, name: str, shape: arrays.Shape, get: Elements) -> Operand:
    first = get([ZERO] * len(shape))
    type = first.type
    found = _fold(w, shape, first, lambda best, at: w.let(name, type, best, get(at)))
    if not (w.is_taped and is_inexact(type)):
        return found
    # Ties share the gradient, so it is that of their mean.
    zero, best = constant(type, 0), w.let("copy", type, found)

    def ties(at: Sequence[Operand]) -> Operand:
        value = get(at)
        return w.any([w.test("equal", value, best), w.test("isnan", value)])

    count = _fold(w, shape, ZERO, lambda count, at: w.add(count, w.cast(ties(at), "i8")))
    total = _fold(w, shape, zero, lambda total, at: w.add(total, w.where(ties(at), get(at), zero)))
    return w.let("copy", type, best, flow=Flow("divide", (total, w.cast(count, type))))


def _place_of_extreme(w: Writer, test: str, shape: arrays.Shape, get: Elements) -> Operand:
    first, strides = get([ZERO] * len(shape)), arrays.dense_strides(w, shape)
    best = Var(first.type, is_cell=True)
    w.emit(Move(best, first))

    def step(place: Operand, at: Sequence[Operand]) -> Operand:
        old, new = w.read(best), get(at)
        # The first NaN wins.
        wins = w.all([w.test("equal", old, old), w.negation(w.test(test, new, old))])
        w.emit(Move(best, w.let("where", first.type, wins, new, old)))
        return w.where(wins, w.position(ZERO, at, strides), place)

    return _fold(w, shape, ZERO, step)


def _in_order(w: Writer, name: str, type: str, shape: arrays.Shape, get: Elements) -> Operand:
    """A reduction whose result does not depend on how it is grouped."""
    if name in ("max", "min"):
        return _extreme(w, f"{name}imum", shape, get)
    if name in ("argmax", "argmin"):
        return _place_of_extreme(
            w, "less_equal" if name == "argmax" else "greater_equal", shape, get
        )
    op = {"any": "logical_or", "all": "logical_and", "prod": "multiply"}.get(name, "add")
    first = constant(type, name in ("all", "prod"))

    def step(total: Operand, at: Sequence[Operand]) -> Operand:
        term = w.cast(get(at), "b1") if name == "count_nonzero" else get(at)
        return w.let(op, type, total, w.cast(term, type))

    return _fold(w, shape, first, step)


def _given_back(w: Writer, array: Array, result: Result) -> Value:
    array = replace(array, flavour=result.flavour)
    return array if result.is_array else arrays.as_number(w, array)


def _summed(w: Writer, value: Value, axes: range, kept: arrays.Shape, result: Result) -> Value:
    source = arrays.lazy(w, value)
    if not arrays.is_ordered(source):
        raise Refusal("it sums an array that is not in C order")
    if isinstance(value, Array) and arrays.is_dense(value) and value.type == result.type:
        terms = value
        arrays.note_work(w, source)
    else:
        is_view = isinstance(value, Array) and len(axes) > 1
        if result.flavour != OURS and (is_view or source.type != result.type):
            # NumPy would sum a larger one in pieces.
            w.check(w.test("greater", w.product(source.shape), whole(numpy.getbufsize())))
        terms = arrays.copied(w, arrays.cast(w, source, result.type))
    parts = (
        source.shape[: axes.start],
        source.shape[axes.start : axes.stop],
        source.shape[axes.stop :],
    )
    totals = arrays.allocate(w, result.type, kept, OURS)
    split = tuple(map(w.product, parts))
    w.emit(Sum(totals.buffer, terms.buffer, terms.offset, split, result.flavour == OURS, w.exit()))
    return _given_back(w, totals, result)


def reduce(
    w: Writer, name: str, function: Callable[..., Any], value: Value, axes: range, keeps: bool
) -> Value:
    source = arrays.lazy(w, value)
    shape = source.shape
    axis = None if len(axes) == len(shape) else axes[0] if len(axes) == 1 else tuple(axes)
    result = result_of(w, function, value, axis=axis, keepdims=keeps)
    before, reduced, after = shape[: axes.start], shape[axes.start : axes.stop], shape[axes.stop :]
    kept = (*before, *[ONE] * (len(axes) * keeps), *after)
    if name in ("mean", "max", "min", "argmax", "argmin"):
        w.check(w.test("equal", w.product(reduced), ZERO))
    if source.type == "f2" or (name == "prod" and is_inexact(source.type)):
        raise Refusal(f"it takes the {name} of floats whose rounding depends on the order")
    if name == "mean" and result.type not in ("f4", "f8"):
        raise Refusal("it takes the mean of complex numbers")
    if name in ("sum", "mean") and is_inexact(result.type):
        total = _summed(w, value, axes, kept, result)
        if name == "sum":
            return total
        w.check(w.test("greater", w.product(reduced), whole(1 << 24)))
        return elementwise.operate(w, "divide", total, python_int(w.product(reduced)))
    if source.type[0] == "c":
        raise Refusal(f"it takes the {name} of complex numbers")
    if kept and not arrays.is_ordered(source):
        raise Refusal("it makes an array that is not in C order")
    arrays.note_work(w, source)

    def one(at: Sequence[Operand]) -> Operand:
        first, last = at[: len(before)], at[len(at) - len(after) :]
        return _in_order(
            w, name, result.type, reduced, lambda own: source.at([*first, *own, *last])
        )

    if not result.is_array:
        return Number(one(()), result.flavour)
    totals = arrays.allocate(w, result.type, kept, result.flavour)
    with w.nest(kept) as at:
        arrays.put(w, totals, at, one(at))
    return totals


def variance(w: Writer, function: Callable[..., Any], value: Value, is_root: bool) -> Value:
    """Of a vector, by the steps that NumPy and `ops` both take."""
    source, result = arrays.lazy(w, value), result_of(w, function, value)
    if source.type != "f8" or len(source.shape) != 1:
        raise Refusal("it takes the variance of something other than a vector of float64")
    w.check(w.test("equal", source.shape[0], ZERO))

    def mean(terms: Value) -> Value:
        total = _summed(w, terms, range(1), (), result)
        return elementwise.operate(w, "divide", total, python_int(source.shape[0]))

    apart = elementwise.operate(w, "subtract", source, mean(value))
    found = mean(elementwise.operate(w, "power", apart, python_int(2)))
    root = "root_of_squares" if result.flavour == OURS else "sqrt"
    return elementwise.apply(w, root, lambda x: x, found) if is_root else found


def in_turn(
    w: Writer, value: Array | Lazy, step: Callable[[Value, Value], Value], first: Value | None
) -> Value:
    """Python's `sum`, `min` or `max` of a vector."""
    source = arrays.lazy(w, value)
    if len(source.shape) != 1 or source.type == "b1":
        raise Refusal("it reduces something other than a vector of numbers with a built-in")
    w.check(w.test("equal", source.shape[0], ZERO))
    w.emit(Poll(source.shape[0]))

    def item(place: Operand) -> Number:
        return Number(source.at([place]), source.flavour)

    start = item(ZERO) if first is None else step(first, item(ZERO))
    assert isinstance(start, Number)

    def onward(total: Operand, at: Sequence[Operand]) -> Operand:
        found = step(Number(total, start.flavour), item(w.add(at[0], ONE)))
        assert isinstance(found, Number)
        return found.operand

    rest = (w.subtract(source.shape[0], ONE),)
    return Number(_fold(w, rest, start.operand, onward), start.flavour)


def _matrix(w: Writer, value: Value, type: str) -> Array:
    if isinstance(value, Array) and value.type == type:
        return value
    return arrays.copied(w, arrays.cast(w, arrays.lazy(w, value), type))


def product(w: Writer, function: Callable[..., Any], x: Value, y: Value) -> Value:
    """`x @ y`, by the loop of NumPy's own `matmul`, which calls BLAS."""
    first, second = arrays.lazy(w, x), arrays.lazy(w, y)
    if not (1 <= len(first.shape) <= 2 and 1 <= len(second.shape) <= 2):
        raise Refusal("it multiplies something other than vectors and matrices")
    result = result_of(w, function, x, y)
    type, terms = result.type, first.shape[-1]
    w.check(w.test("not_equal", terms, second.shape[0]))
    total = None
    if w.is_taped and is_inexact(type) and not result.is_array and type != "f2":
        first, second = arrays.cast(w, first, type), arrays.cast(w, second, type)
        w.emit(Poll(terms))

        def step(total: Operand, at: Sequence[Operand]) -> Operand:
            return w.add(total, w.multiply(first.at(at), second.at(at)))

        total = _fold(w, (terms,), constant(type, 0), step)
        if not (isinstance(x, Array) and isinstance(y, Array)):
            return Number(total, result.flavour)
    left, right = _matrix(w, x, type), _matrix(w, y, type)
    rows, columns = left.shape[:-1], right.shape[1:]
    sizes = w.product(rows), terms, w.product(columns)
    if w.is_taped and rows and columns:
        w.check(w.test("greater", w.product(sizes), whole(_LARGE_PRODUCT)))
    target = arrays.allocate(w, type, (*rows, *columns), OURS)
    w.emit(Poll(w.product(sizes)))
    w.emit(
        Product(
            target.buffer,
            (left.buffer, left.offset, *(left.strides if rows else (ZERO, *left.strides))),
            (right.buffer, right.offset, *(right.strides if columns else (*right.strides, ZERO))),
            sizes,
            total is None,
        )
    )
    if total is None:
        return _given_back(w, target, result)
    # The loop above is for its gradient alone, so its arithmetic is dropped.
    value = w.let("copy", type, arrays.element(w, target, ()), flow=Flow(None, (total,)))
    return Number(value, result.flavour)


def outer(
    w: Writer, function: Callable[..., Any], x: Value, y: Value, op: Any = "multiply"
) -> Value:
    """`function` is that of the operator, or else `outer` itself."""
    first, second = arrays.lazy(w, x), arrays.lazy(w, y)
    if len(first.shape) != 1 or len(second.shape) != 1:
        raise Refusal("it takes an outer product of something other than vectors")
    flavour = result_of(w, function, x, y).flavour
    shape, reads = (*first.shape, ONE), arrays.repeated(first)
    column = Lazy(first.type, shape, flavour, lambda at: first.at(at[:1]), reads)
    if op == "multiply":
        return elementwise.operate(w, op, column, second)
    return elementwise.apply(w, op, function, column, second)


def norm(w: Writer, function: Callable[..., Any], value: Value) -> Value:
    source, result = arrays.lazy(w, value), result_of(w, function, value)
    if source.type not in ("f4", "f8") or len(source.shape) != 1:
        raise Refusal("it takes the norm of something other than a vector of floats")
    if result.flavour != OURS:
        vector = _matrix(w, value, source.type)
        total = product(w, lambda x, y: x @ y, vector, vector)
        return elementwise.apply(w, "sqrt", lambda x: x, total)
    squares = elementwise.operate(w, "power", source, python_int(2))
    total = _summed(w, squares, range(1), (), result)
    return elementwise.apply(w, "root_of_squares", lambda x: x, total)
