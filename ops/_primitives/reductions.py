"""Reductions: six primitives, which fuse, and the statistics written in them."""

from __future__ import annotations

import builtins
import functools
import math
import operator
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Layout, Operator
from dispatch.data.dtypes import DTYPES
from dispatch.data.scalars import as_numbers
from dispatch.rules.transforming import along_axis
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensor, asarray, cast, copy, unboxed
from ops._core.library import define
from ops._core.versions import NUMPY
from ops._elementwise import (
    add,
    logical_and,
    logical_or,
    maximum,
    minimum,
    multiply,
    root_of_squares,
    select_where,
    square,
)
from ops._primitives.creation import zeros
from ops._primitives.factors import to_factors
from ops._primitives.host import uncopied
from ops._primitives.views import broadcast_to, ravel, reshape
from ops._ufunc import (
    as_mask,
    cast_operand,
    check_cast,
    check_output,
    deliver,
    laid_out_like,
    single,
)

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
_BOOL, _SINGLE, _DOUBLE, _INTP = map(as_dtype, (bool, "f4", "f8", numpy.intp))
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
    share = divided(_kept(grad, x.shape, axes), _sum(chosen, axes, True, numpy.intp))
    return select_where(chosen, share, 0)


def divided(total: Tensor, count: Any) -> Tensor:
    """`total / count` in the dtype of `total`, which may be too narrow to hold the count."""
    wide = cast(total, _SINGLE) if total.dtype.char == "e" else total
    if not isinstance(count, Tensor):
        return cast(wide / float(count), total.dtype)
    quotient = wide / (cast(count, wide.dtype.char.lower()) if wide.dtype.kind in "fc" else count)
    return laid_out_like(quotient, total) if total.ndim else cast(quotient, total.dtype)


def _reduction(name: str, ufunc: str, **rules: Any) -> Operator:
    schema = f"{name}(Tensor x, int[] axes, bool keepdims, dtype dtype) -> Tensor"
    return define(schema, reduction=ufunc, **rules)


_sum = _reduction("sum", "add", derivative=_spread, role="sum", linear="x")
_prod = _reduction("prod", "multiply", derivative=to_factors)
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
nan_extreme: Operator = define(
    "nan_extreme(Tensor x, int[] axes, bool keepdims, bool largest) -> Tensor",
    kernel=_skipping_nan,
    cuda=gpu.routines.kernel("nan_extreme"),
    meta=lambda x, axes, keepdims, largest: _max(x, axes, keepdims, x.dtype),
    derivative=_to_extremes,
    batching=lambda batched, x, axes, *rest: nan_extreme(
        x, [k % (x.ndim - 1) + 1 for k in axes], *rest
    ),
)
_count_true = define(
    "count_nonzero(Tensor x) -> Tensor",
    kernel=lambda xp, x: xp.asarray(xp.count_nonzero(x), numpy.intp)[()],
    cuda=gpu.routines.kernel("count_nonzero"),
    meta=lambda x: (None, numpy.intp),
    batching=lambda batched, x: _sum(x != 0, _EVERY_AXIS[x.ndim][1:], False, _INTP),
)


def as_axes(name: str, axis: Any, ndim: int) -> Axes:
    if axis is None:
        return _EVERY_AXIS[ndim]
    if type(axis) is int:
        return () if not ndim and axis in (0, -1) else (normalize_axis_index(axis, ndim, name),)
    return normalize_axis_tuple(axis, ndim, name)


_checked_axes = functools.lru_cache(maxsize=256)(as_axes)


def ufunc_axes(name: str, axis: Any, ndim: int) -> Axes:
    """A ufunc takes integers and tuples of them, but no lists or booleans."""
    if axis is None or type(axis) is int:
        return as_axes(name, axis, ndim)
    if type(axis) is tuple and set(map(type, axis)) == {int}:
        return _checked_axes(name, axis, ndim)
    entries = axis if isinstance(axis, tuple) else (axis,)
    if builtins.any(isinstance(each, bool | list) for each in entries):
        raise TypeError(f"{name}: axis must be an integer or a tuple of integers, got {axis!r}")
    return as_axes(name, axis if isinstance(axis, tuple) else operator.index(axis), ndim)


def dtype_of_out(name: str, out: Any) -> numpy.dtype[Any]:
    out = single(name, out)
    if not isinstance(out, Tensor | numpy.ndarray):
        raise TypeError(f"{name}: out must be a tensor or an array, got a {type(out).__name__}")
    return out.dtype


def _neutral(op: Operator, dtype: numpy.dtype[Any]) -> Any:
    """What stands for an element that is left out."""
    if op not in (_max, _min):
        return dtype.type(_COMBINE[op].identity)
    if dtype.kind in "iu":
        return dtype.type(numpy.iinfo(dtype).min if op is _max else numpy.iinfo(dtype).max)
    if dtype.kind == "b":
        return dtype.type(op is _min)
    worst = -math.inf if op is _max else math.inf
    return dtype.type(complex(worst, worst) if dtype.kind == "c" else worst)


def _starting_from(op: Operator, a: Tensor, axes: Axes, keepdims: bool, initial: Tensor) -> Any:
    dtype = initial.dtype
    if not builtins.all(a.shape[each] for each in axes):
        shape = _sum(a, axes, keepdims, dtype).shape
        return unboxed(copy(broadcast_to(initial, shape), "C"))
    if op is not _prod or dtype.kind not in "fc":
        return _COMBINE[op](initial, op(a, axes, keepdims, dtype))
    # The first factor decides whether a later one overflows.
    is_first = zeros([n if k in axes else 1 for k, n in enumerate(a.shape)], bool, device=a.device)
    is_first[(0,) * a.ndim] = True
    a = cast_operand(a, dtype)
    return op(select_where(is_first, initial * a, a), axes, keepdims, dtype)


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
        axes = _EVERY_AXIS[a.ndim] if axis is None else ufunc_axes(op.schema.name, axis, a.ndim)
        return op(a, axes, keepdims if type(keepdims) is bool else bool(keepdims), dtype)
    name = op.schema.name
    axes, out = ufunc_axes(name, axis, a.ndim), single(name, out)
    if where is not True:
        mask = broadcast_to(as_mask(name, where, a), a.shape)
        if initial is None and op in (_max, _min):
            raise ValueError(f"{name}: has no identity, so where= needs initial=")
        a = select_where(mask, cast_operand(a, dtype), _neutral(op, dtype))
    if initial is None:
        result = op(a, axes, bool(keepdims), dtype)
    elif (initial := asarray(initial, dtype, device=a.device)).ndim:
        raise ValueError(f"{name}: initial must be one number, got shape {initial.shape}")
    else:
        result = _starting_from(op, a, axes, bool(keepdims), initial)
    return asarray(result) if out is Ellipsis else deliver(name, result, out, "unsafe")


def promoted(name: str, a: Tensor, out: Any) -> numpy.dtype[Any]:
    """NumPy reduces in a dtype that holds both the elements and `out`."""
    if out is None or out is Ellipsis:
        return a.dtype
    return as_dtype(numpy.result_type(a.dtype, dtype_of_out(name, out)))


def total_dtype(a: Tensor, dtype: Any, out: Any) -> numpy.dtype[Any]:
    if dtype is not None:
        return as_dtype(dtype)
    return _TOTALS[a.layout.code] if out is None or out is Ellipsis else promoted("sum", a, out)


def sum(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    if axis is dtype is out is initial is None and where is True and isinstance(a, Tensor):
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
    return _reduce(_max, a, axis, promoted("max", a, out), out, keepdims, initial, where)


def min(
    a: Any,
    axis: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    return _reduce(_min, a, axis, promoted("min", a, out), out, keepdims, initial, where)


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
    is_whole = axis is None and not keepdims
    if is_whole and (a.dtype.kind != "f" or a.size < _COUNTED_AT_ONCE):
        count = _count_true(a)
    else:
        count = sum(a if a.dtype == _BOOL else a != 0, axis, numpy.intp, keepdims=keepdims)
    # NumPy 2.2 gives Python's own integer.
    if NUMPY < (2, 3) and is_whole and not isinstance(number := as_numbers(count), Tensor):
        return int(number)
    return count


def _count(name: str, a: Tensor, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is not True:
        return sum(broadcast_to(as_mask(name, where, a), a.shape), axis, keepdims=keepdims)
    entries = () if axis is None else axis if isinstance(axis, tuple) else (axis,)
    sizes = [a.shape[normalize_axis_index(each, a.ndim, name)] for each in entries]
    return a.size if axis is None else math.prod(sizes)


def total_for(
    name: str, a: Tensor, axis: Any, dtype: Any, out: Any, keepdims: bool, where: Any
) -> Tensor:
    """The sum as it would stand in `out`, where NumPy goes on to divide it. Nothing is written."""
    total: Tensor = sum(a, axis, total_dtype(a, dtype, out), keepdims=keepdims, where=where)
    return total if out is None else cast(total, dtype_of_out(name, out))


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
    if dtype is out is None and where is True and a.size and a.ndim and a.dtype.char in "fdFD":
        total = _sum(a, ufunc_axes("mean", axis, a.ndim), bool(keepdims), a.dtype)
        return total / (a.size // total.size)
    count, is_half = _count("mean", a, axis, keepdims, where), dtype is None and a.dtype == "f2"
    if is_half or (dtype is None and a.dtype.kind in "biu"):
        dtype = _SINGLE if is_half else _DOUBLE
    result = divided(total_for("mean", a, axis, dtype, out, keepdims, where), count)
    if out is None:
        return cast(result, a.dtype) if is_half else result
    return deliver("mean", result, single("mean", out))


def squared_size(x: Tensor) -> Any:
    return square(x.real) + square(x.imag) if x.dtype.kind == "c" else square(x)


def lost_freedom(name: str, ddof: Any, correction: Any) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError(f"{name}: ddof and correction cannot both be given")
    return ddof if correction is None else correction


def _variance(
    name: str,
    a: Tensor,
    axis: Any,
    dtype: Any,
    out: Any,
    lost: Any,
    keepdims: bool,
    where: Any,
    mean: Any,
) -> Tensor:
    freedom = _count(name, a, axis, keepdims, where) - lost
    if dtype is None and a.dtype.kind in "biu":
        dtype = _DOUBLE
    if mean is None:
        total = sum(a, axis, dtype, keepdims=True, where=where)
        mean = divided(total, _count(name, a, axis, True, where))
    total = total_for(name, squared_size(a - mean), axis, dtype, out, keepdims, where)
    is_tensor = isinstance(freedom, Tensor)
    return divided(total, maximum(freedom, 0) if is_tensor else builtins.max(freedom, 0))


def deviation(name: str, variance: Tensor, out: Any) -> Any:
    """NumPy takes the root of an array in place, so only a scalar may be of an integer dtype."""
    root = root_of_squares(variance)
    if variance.ndim or out is not None:
        check_output(name, root.dtype, variance.dtype, "same_kind")
    return deliver(name, cast(root, variance.dtype), single(name, out))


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
    lost = lost_freedom("var", ddof, correction)
    variance = _variance("var", as_tensor(a), axis, dtype, out, lost, keepdims, where, mean)
    return deliver("var", variance, single("var", out))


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
    lost = lost_freedom("std", ddof, correction)
    variance = _variance("std", as_tensor(a), axis, dtype, out, lost, keepdims, where, mean)
    return deviation("std", variance, out)


def _position_layout(x: Tensor, axis: int) -> Any:
    if not x.shape[axis]:
        raise ValueError("attempt to get the position of an extreme in an empty sequence")
    return x.shape[:axis] + x.shape[axis + 1 :] or None, numpy.intp


_argmax = define(
    "argmax(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: uncopied(x).argmax(axis),
    cuda=gpu.routines.checked("argmax"),
    batching=along_axis("ops::argmax"),
    meta=_position_layout,
)
_argmin = define(
    "argmin(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: uncopied(x).argmin(axis),
    cuda=gpu.routines.checked("argmin"),
    batching=along_axis("ops::argmin"),
    meta=_position_layout,
)


def _position(op: Operator, a: Tensor, axis: int | None, out: Any, keepdims: bool) -> Any:
    if axis is out is None and not keepdims:
        return op(a if a.ndim == 1 else a.ravel(), 0)
    name = op.schema.name
    if isinstance(axis, tuple):
        raise TypeError(f"{name}: takes one axis, got {axis}")
    axes = ufunc_axes(name, axis, a.ndim)
    result = op(a, axes[0]) if axis is not None and axes else op(ravel(a), 0)
    if keepdims and a.ndim:
        result = reshape(result, [1 if k in axes else size for k, size in enumerate(a.shape)])
    if getattr(out, "shape", None) == result.shape:
        check_cast(name, dtype_of_out(name, out), _INTP, "safe")
    return deliver(name, result, out, "unsafe")


def argmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position(_argmax, as_tensor(a), axis, out, keepdims)


def argmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return _position(_argmin, as_tensor(a), axis, out, keepdims)
