"""Reductions, products, and the operators that work along an axis."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

from ops._onnx.builder import Builder, Unsupported, Value
from ops._onnx.elementwise import formula, select, widened

_REDUCERS = {
    "add": "ReduceSum", "multiply": "ReduceProd", "maximum": "ReduceMax", "minimum": "ReduceMin",
    "logical_and": "ReduceMin", "logical_or": "ReduceMax",
}  # fmt: skip
_OF_BOOLEANS = {"add": "logical_or", "multiply": "logical_and"}
_LONG = numpy.dtype(numpy.int64)


def _ordered(g: Builder, x: Value) -> Value:
    """Values in the same order, in a dtype that runtimes can sort."""
    if x.dtype == numpy.uint64:
        return g.op("BitwiseXor", g.cast(x, _LONG), -(1 << 63))
    return g.cast(x, widened(x.dtype))


def _summable(g: Builder, x: Value) -> Value:
    return g.cast(x, _LONG if x.dtype == numpy.uint64 else widened(x.dtype))


def _any(g: Builder, x: Value, axes: Sequence[int], keepdims: bool) -> Value:
    return reduce(g, "logical_or", x, axes, keepdims, numpy.dtype(bool))


def _halved(g: Builder, name: str, x: Value, axis: int) -> Value:
    """A reduction by elementwise steps. onnxruntime's own takes integers through floats."""
    while (size := x.shape[axis]) > 1:
        half = size // 2
        a, b = (g.slice(x, {axis: range(start, start + half)}) for start in (0, half))
        rest = [g.slice(x, {axis: range(size - 1, size)})] if size % 2 else []
        x = g.concatenate([formula(g, f"{name}(a, b)", a=a, b=b), *rest], axis)
    return x


def reduce(
    g: Builder, name: str, x: Value, axes: Sequence[int], keepdims: bool, dtype: Any
) -> Value:
    kept = [1 if k in axes else size for k, size in enumerate(x.shape)]
    shape = kept if keepdims else [size for k, size in enumerate(kept) if k not in axes]
    if 0 in x.shape:
        return g.broadcast(g.constant(getattr(numpy, name).identity, dtype), shape)
    name = _OF_BOOLEANS.get(name, name) if dtype == numpy.bool else name
    x = g.cast(x, dtype)
    if not axes:
        return x
    if dtype.kind in "iu":
        for axis in axes:
            x = _halved(g, name, x, axis)
        return g.reshape(x, shape)
    result = g.op(_REDUCERS[name], g.cast(x, widened(dtype)), list(axes), keepdims=int(keepdims))
    if dtype.kind == "f" and name in ("maximum", "minimum"):
        has_nan = _any(g, formula(g, "isnan(x)", x=x), axes, keepdims)
        result = formula(g, "where(has_nan, nan, result)", has_nan=has_nan, result=result)
    return g.cast(result, dtype)


def _nan_extreme(g: Builder, x: Value, axes: Sequence[int], keepdims: bool, largest: bool) -> Value:
    name, worst = ("maximum", -math.inf) if largest else ("minimum", math.inf)
    if x.dtype.kind != "f":
        return reduce(g, name, x, axes, keepdims, x.dtype)
    filled = formula(g, "where(isnan(x), worst, x)", x=x, worst=worst)
    has_number = _any(g, formula(g, "x == x", x=x), axes, keepdims)
    result = reduce(g, name, filled, axes, keepdims, x.dtype)
    return formula(g, "where(has_number, result, nan)", has_number=has_number, result=result)


def _place_of(kind: str, g: Builder, x: Value, axis: int) -> Value:
    """The first NaN wins, as in NumPy."""
    place = g.op(kind, _ordered(g, x), axis=axis, keepdims=0)
    if x.dtype.kind != "f":
        return place
    is_nan = formula(g, "isnan(x)", x=x)
    first_nan = g.op("ArgMax", _ordered(g, is_nan), axis=axis, keepdims=0)
    return select(g, _any(g, is_nan, [axis % x.ndim], False), first_nan, place)


def _ranked(g: Builder, x: Value, axis: int) -> Value:
    return g.op("TopK", _ordered(g, x), [x.shape[axis]], axis=axis, largest=0, outputs=2)[1]


def _argsort(g: Builder, x: Value, axis: int, stable: bool) -> Value:
    """`TopK` is stable. A second pass puts NaN last."""
    if x.dtype.kind != "f":
        return _ranked(g, x, axis)
    order = _ranked(g, formula(g, "where(isnan(x), inf, x)", x=x), axis)
    is_nan = g.op("GatherElements", formula(g, "isnan(x)", x=x), order, axis=axis)
    return g.op("GatherElements", order, _ranked(g, is_nan, axis), axis=axis)


def _cumprod(g: Builder, x: Value, axis: int) -> Value:
    size, reach = x.shape[axis], 1
    while reach < size:
        a, b = (g.slice(x, {axis: span}) for span in (range(reach, size), range(size - reach)))
        x = g.concatenate([g.slice(x, {axis: range(reach)}), formula(g, "a * b", a=a, b=b)], axis)
        reach *= 2
    return x


def _searchsorted(g: Builder, ordered: Value, x: Value, side: str) -> Value:
    """A binary search, unrolled. NaN is greater than any number."""
    passes = "(a < x) | isnan(x) & ~isnan(a)" if side == "left" else "(a <= x) | isnan(x)"
    (size,), count = ordered.shape, g.broadcast(g.constant(0, _LONG), x.shape)
    for bit in reversed(range(size.bit_length())):
        trial = g.op("Add", count, 1 << bit)
        a = g.op("Gather", ordered, g.op("Sub", g.op("Min", trial, size), 1))
        text = f"where((trial <= size) & ({passes}), trial, count)"
        count = formula(g, text, trial=trial, size=size, a=a, x=x, count=count)
    return count


def _interp(g: Builder, x: Value, knots: Value, values: Value) -> Value:
    x, knots, values = (g.cast(each, numpy.float64) for each in (x, knots, values))
    after, last = _searchsorted(g, knots, x, "right"), knots.shape[0] - 1
    ends = [formula(g, "clip(k - back, 0, last)", k=after, back=k, last=last) for k in (1, 0)]
    x0, x1, y0, y1 = (g.op("Gather", each, end) for each in (knots, values) for end in ends)
    text = "where(isnan(x), x, where((x0 == x1) | (x == x0), y0, (y1-y0) / (x1-x0) * (x-x0) + y0))"
    return formula(g, text, x=x, x0=x0, x1=x1, y0=y0, y1=y1)


def _matmul(g: Builder, a: Value, b: Value) -> Value:
    dtype = numpy.result_type(a.dtype, b.dtype)
    if not a.shape[-1]:
        shape = numpy.matmul(numpy.empty(a.shape), numpy.empty(b.shape)).shape
        return g.broadcast(g.constant(0, dtype), shape)
    return g.cast(g.op("MatMul", *[_summable(g, g.cast(each, dtype)) for each in (a, b)]), dtype)


def _convolve(g: Builder, a: Value, v: Value, mode: str) -> Value:
    """One shifted product for each element of the shorter vector."""
    dtype = numpy.result_type(a.dtype, v.dtype)
    a, v = sorted([g.cast(a, dtype), g.cast(v, dtype)], key=lambda each: -each.shape[0])
    (long,), (short,) = a.shape, v.shape
    total = g.constant(0, dtype)
    for k in range(short):
        before, after = (g.broadcast(g.constant(0, dtype), [n]) for n in (k, short - 1 - k))
        term = formula(g, "a * v", a=a, v=g.slice(v, {0: range(k, k + 1)}))
        total = formula(g, "total + x", total=total, x=g.concatenate([before, term, after], 0))
    start = {"full": 0, "same": (short - 1) // 2, "valid": short - 1}[mode]
    size = {"full": long + short - 1, "same": long, "valid": long - short + 1}[mode]
    return g.slice(total, {0: range(start, start + size)})


def _mended(g: Builder, plain: Value, a: Value, b: Value, gradients: str) -> Value:
    """In a product of backward, a zero gradient times NaN or infinity is zero."""
    if plain.dtype.kind != "f" or 0 in a.shape:
        return plain

    def product(left: str, right: str) -> Value:
        x, y = formula(g, left, x=g.cast(a, float)), formula(g, right, x=g.cast(b, float))
        return g.op("MatMul", g.cast(x, float), g.cast(y, float))

    def over_other_terms(left: str, right: str) -> Value:
        first = product(f"({left}) * ~isfinite(x)", right)
        return g.op("Add", first, product(f"({left}) * isfinite(x)", f"({right}) * ~isfinite(x)"))

    def without_dead_terms() -> Value:
        finite, sign = "where(isfinite(x), x, 0)", "1 * (x > 0) - (x < 0)"
        live = ["x != 0" if name in gradients else "isnan(x) | (x == x)" for name in "ab"]
        text = "where(isnan(p), where(n == 0, total, where(abs(net) == n, net * inf, nan)), p)"
        count, net = over_other_terms(*live), over_other_terms(sign, sign)
        mended = formula(g, text, p=plain, total=product(finite, finite), n=count, net=net)
        return g.cast(mended, plain.dtype)

    has_nan = _any(g, formula(g, "isnan(x)", x=plain), range(plain.ndim), False)
    return g.either(has_nan, without_dead_terms, plain)


def _refusing(g: Builder, x: Value, is_bad: Value, reason: str, order: int) -> Value:
    if not order:
        g.checks.append((None, g.place(g.cast(is_bad, _LONG), 1)))
    return x


def _depends_on_values(*_: Any) -> Value:
    raise Unsupported("the shape of its result depends on values")


RULES: dict[str, Callable[..., Value]] = {
    "argmax": functools.partial(_place_of, "ArgMax"),
    "argmin": functools.partial(_place_of, "ArgMin"),
    "argsort": _argsort,
    "bincount": _depends_on_values,
    "convolve": _convolve,
    "count_nonzero": lambda g, x: reduce(g, "add", g.cast(x, bool), range(x.ndim), False, _LONG),
    "cumprod": _cumprod,
    "cumsum": lambda g, x, axis: g.cast(
        g.op("CumSum", _summable(g, x), g.constant(axis, _LONG)), x.dtype
    ),
    "interp": _interp,
    "matmul": _matmul,
    "matmul.chain": lambda g, a, b, gradients: _mended(g, _matmul(g, a, b), a, b, gradients),
    "mend_product": _mended,
    "nan_extreme": _nan_extreme,
    "nonzero": _depends_on_values,
    "refusing": _refusing,
    "searchsorted": _searchsorted,
    "sort": lambda g, x, axis, stable: g.op(
        "GatherElements", x, _argsort(g, x, axis, stable), axis=axis
    ),
    "to_device": lambda g, x, device, source: x,
}
