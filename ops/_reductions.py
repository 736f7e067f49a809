"""Reductions: six primitives, which fuse, and the statistics written in them."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Layout, Operator
from dispatch.dtypes import DTYPES
from ops._convert import as_dtype, as_tensor, asarray, cast
from ops._creation import empty_like
from ops._elementwise import (
    add,
    chain,
    conjugate,
    logical_and,
    logical_or,
    maximum,
    minimum,
    multiply,
    select_where,
    sqrt,
    square,
)
from ops._host import uncopied
from ops._library import define
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import broadcast_to, ravel, reshape

__all__ = [
    "all", "amax", "amin", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod",
    "std", "sum", "var",
]  # fmt: skip

Axes = tuple[int, ...]

_EVERY_AXIS = [tuple(range(ndim)) for ndim in range(65)]
_TOTALS = [
    {"b": as_dtype("i8"), "i": as_dtype("i8"), "u": as_dtype("u8")}.get(each.kind, each)
    for each in DTYPES
]
_BOOL = as_dtype(bool)
# NumPy counts floats one by one, so a fused loop is quicker for more than this many.
_COUNTED_AT_ONCE = 4096


def _kept(reduced: Tensor, shape: Axes, axes: Axes) -> Tensor:
    """A reduction's result, with its axes back as 1s."""
    if reduced.ndim in (0, len(shape)):
        return reduced
    return reduced[tuple(None if axis in axes else slice(None) for axis in range(len(shape)))]


def _spread(grad: Tensor, x_layout: Layout, axes: Axes) -> Tensor:
    return broadcast_to(_kept(grad, x_layout.shape, axes), x_layout.shape)


def _to_extremes(grad: Tensor, x: Tensor, out: Tensor, axes: Axes) -> Any:
    extreme = _kept(out, x.shape, axes)
    chosen = (x == extreme) | ((x != x) & (extreme != extreme))
    share = _kept(grad, x.shape, axes) / cast(_sum(chosen, axes, True, numpy.intp), grad.dtype)
    return select_where(chosen, share, 0)


def _to_factors(grad: Tensor, x: Tensor, axes: Axes) -> Any:
    """The product of the other factors, with no division by zero. It is exact to second order."""
    is_zero = x == 0
    safe, zeros = select_where(is_zero, 1, x), select_where(is_zero, x, 0)
    other_zeros = _sum(is_zero, axes, True, numpy.intp) - is_zero
    lone_zero = select_where(other_zeros == 1, _sum(zeros, axes, True, x.dtype) - zeros, 0)
    others = _prod(safe, axes, True, x.dtype) / safe * select_where(other_zeros == 0, 1, lone_zero)
    return chain(_kept(grad, x.shape, axes), conjugate(others))


def _reduction(name: str, ufunc: str, **rules: Any) -> Operator:
    schema = f"{name}(Tensor x, int[] axes, bool keepdims, dtype dtype) -> Tensor"
    return define(schema, reduction=ufunc, **rules)


_sum = _reduction("sum", "add", derivative=_spread, role="sum")
_prod = _reduction("prod", "multiply", derivative=_to_factors)
_max = _reduction("max", "maximum", derivative=_to_extremes)
_min = _reduction("min", "minimum", derivative=_to_extremes)
_all = _reduction("all", "logical_and")
_any = _reduction("any", "logical_or")
_COMBINE = {
    _sum: add,
    _prod: multiply,
    _max: maximum,
    _min: minimum,
    _all: logical_and,
    _any: logical_or,
}


def _skipping_nan(xp: Any, x: Any, axes: Axes, keepdims: bool, largest: bool) -> Any:
    return (xp.fmax if largest else xp.fmin).reduce(x, axes, keepdims=keepdims)


# These two run at once, since NumPy's one pass is several times quicker than a fused loop.
nan_extreme = define(
    "nan_extreme(Tensor x, int[] axes, bool keepdims, bool largest) -> Tensor",
    kernel=_skipping_nan,
    meta=lambda x, axes, keepdims, largest: _max(x, axes, keepdims, x.dtype),
    derivative=_to_extremes,
)
_count_true = define(
    "count_nonzero(Tensor x) -> Tensor",
    kernel=lambda xp, x: xp.asarray(xp.count_nonzero(x), numpy.intp)[()],
    meta=lambda x: (None, numpy.intp),
)


def as_axes(name: str, axis: Any, ndim: int) -> Axes:
    if axis is None:
        return _EVERY_AXIS[ndim]
    if type(axis) is int:
        return () if not ndim and axis in (0, -1) else (normalize_axis_index(axis, ndim, name),)
    return normalize_axis_tuple(axis, ndim, name)


def _reduce(
    op: Operator,
    a: Tensor,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    initial: Any,
    where: Any,
) -> Any:
    if out is initial is None and where is True:
        axes = _EVERY_AXIS[a.ndim] if axis is None else as_axes(op.schema.name, axis, a.ndim)
        return op(a, axes, keepdims, dtype)
    name = op.schema.name
    axes = as_axes(name, axis, a.ndim)
    if initial is not None:
        initial = asarray(initial, dtype, a.device)
    if where is not True:
        neutral = initial if op in (_max, _min) else dtype.type(_COMBINE[op].identity)
        if neutral is None:
            raise ValueError(f"{name}: has no identity, so where= needs initial=")
        a = select_where(broadcast_to(as_tensor(where, a), a.shape), cast(a, dtype), neutral)
    if initial is not None and not builtins.all(a.shape[each] for each in axes):
        op = _sum if op in (_max, _min) else op
        return deliver(
            name, _COMBINE[op](op(a, axes, bool(keepdims), dtype), initial), out, "unsafe"
        )
    result = op(a, axes, bool(keepdims), dtype)
    return deliver(
        name, result if initial is None else _COMBINE[op](result, initial), out, "unsafe"
    )


def total_dtype(a: Tensor, dtype: Any, out: Any) -> numpy.dtype[Any]:
    if dtype is not None or out is not None:
        return as_dtype(numpy.result_type(a.dtype, out.dtype) if dtype is None else dtype)
    return _TOTALS[a.layout.code]


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if axis is dtype is out is initial is None and where is True and type(a) is Tensor:
        return _sum(a, _EVERY_AXIS[a.ndim], keepdims, _TOTALS[a.layout.code])
    a = as_tensor(a)
    return _reduce(_sum, a, axis, total_dtype(a, dtype, out), out, keepdims, initial, where)


def prod(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    return _reduce(_prod, a, axis, total_dtype(a, dtype, out), out, keepdims, initial, where)


def max(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    return _reduce(_max, a, axis, a.dtype, out, keepdims, initial, where)


def min(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    return _reduce(_min, a, axis, a.dtype, out, keepdims, initial, where)


amax, amin = max, min


def all(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return _reduce(_all, as_tensor(a), axis, _BOOL, out, keepdims, None, where)


def any(
    a: Any, axis: Any = None, out: Any = None, keepdims: bool = False, *, where: Any = True
) -> Any:
    return _reduce(_any, as_tensor(a), axis, _BOOL, out, keepdims, None, where)


def count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = as_tensor(a)
    if axis is None and not keepdims and (a.dtype.kind != "f" or a.size < _COUNTED_AT_ONCE):
        return _count_true(a)
    return sum(a if a.dtype == _BOOL else a != 0, axis, numpy.intp, keepdims=keepdims)


def _count(name: str, a: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return math.prod([a.shape[each] for each in as_axes(name, axis, a.ndim)])
    return sum(broadcast_to(as_tensor(where, a), a.shape), axis, keepdims=keepdims)


def mean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    if dtype is out is None and where is True and a.size and a.dtype.char in "fdFD":
        total = _sum(a, as_axes("mean", axis, a.ndim), keepdims, a.dtype)
        return total / (a.size // total.size)
    if dtype is not None:
        result_dtype = as_dtype(dtype)
    else:
        result_dtype = total_dtype(a, None, out) if a.dtype.kind in "fc" else as_dtype("f8")
    wide = "f4" if dtype is None and result_dtype == "f2" else result_dtype
    total = sum(a, axis, wide, keepdims=keepdims, where=where)
    result = cast(total / _count("mean", a, axis, keepdims, where), result_dtype)
    return deliver("mean", result, out, "unsafe")


_mean = mean


def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Any:
    a = as_tensor(a)
    if correction is not None and ddof:
        raise ValueError("var: ddof and correction cannot both be given")
    deviation = a - (_mean(a, axis, dtype, keepdims=True, where=where) if mean is None else mean)
    is_complex = deviation.dtype.kind == "c"
    squares = square(deviation.real) + square(deviation.imag) if is_complex else square(deviation)
    total = sum(squares, axis, total_dtype(squares, dtype, out), keepdims=keepdims, where=where)
    freedom = _count("var", a, axis, keepdims, where) - (correction or ddof)
    freedom = maximum(freedom, 0) if isinstance(freedom, Tensor) else builtins.max(freedom, 0)
    return deliver("var", cast(total / freedom, total.dtype), out, "unsafe")


def std(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: float | None = None,
) -> Any:
    # With `out`, the variance is found in its dtype; a call that fails must not have written to it.
    scratch = None if out is None else empty_like(out)
    variance = var(
        a, axis, dtype, scratch, ddof, keepdims, where=where, mean=mean, correction=correction
    )
    return deliver("std", sqrt(variance), out)


def _position_layout(x: Tensor, axis: int) -> Any:
    if not x.shape[axis]:
        raise ValueError("attempt to get the position of an extreme in an empty sequence")
    return x.shape[:axis] + x.shape[axis + 1 :] or None, numpy.intp


_argmax = define(
    "argmax(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: uncopied(x).argmax(axis),
    meta=_position_layout,
)
_argmin = define(
    "argmin(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: uncopied(x).argmin(axis),
    meta=_position_layout,
)


def _position(op: Operator, a: Tensor, axis: int | None, out: Any, keepdims: bool) -> Any:
    if axis is out is None and not keepdims:
        return op(a if a.ndim == 1 else a.ravel(), 0)
    axes = as_axes(op.schema.name, axis, a.ndim)
    result = op(a, axes[0]) if axis is not None and axes else op(ravel(a), 0)
    if keepdims:
        result = reshape(result, [1 if k in axes else size for k, size in enumerate(a.shape)])
    return deliver(op.schema.name, result, out)


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position(_argmax, as_tensor(a), axis, out, keepdims)


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position(_argmin, as_tensor(a), axis, out, keepdims)
