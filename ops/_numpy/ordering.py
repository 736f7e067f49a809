"""Sorting and searching, and the statistics of rank."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Operator
from dispatch.autograd import no_grad
from dispatch.rules.expression import NUMBERS
from ops._core.base import Tensor
from ops._core.convert import as_tensor, as_tensors, asarray, cast, copy, has_gradient, unboxed
from ops._core.library import named
from ops._core.versions import NUMPY
from ops._elementwise import clip, floor, invert, isnan, negative, select_where
from ops._interop.fallback import run_in_numpy
from ops._numpy.selection import take, take_along_axis
from ops._primitives import routines
from ops._primitives.creation import as_integer, empty
from ops._primitives.joining import stack
from ops._primitives.reductions import dtype_of_out
from ops._primitives.views import broadcast_to, moveaxis, ravel, reshape
from ops._ufunc import deliver, with_value, writable

__all__ = [
    "argsort", "bincount", "median", "nanmedian", "nanpercentile", "nanquantile", "partition",
    "percentile", "quantile", "searchsorted", "sort", "unique_values",
]  # fmt: skip

_INTP = numpy.dtype(numpy.intp)


def _ordered(op: Operator, a: Any, axis: Any, kind: Any, order: Any, stable: Any, down: Any) -> Any:
    name, a = op.schema.name, as_tensor(a)
    a = ravel(a) if axis is None or (not a.ndim and op is routines.argsort) else a
    axis = normalize_axis_index(0 if axis is None else axis, a.ndim, name)
    if order is not None:
        raise ValueError(f"{name}: order= is for structured arrays, and tensors have no fields")
    if kind is not None:
        if not isinstance(kind, str):
            raise TypeError(f"{name}: kind must be a string, got {kind!r}")
        # NumPy reads only the first letter.
        letter = kind[:1].lower()
        if stable is not None or letter not in ("q", "h", "m", "s"):
            raise ValueError(f"{name}: takes either stable= or one of NumPy's kinds, got {kind!r}")
        stable = letter in "ms"
    if not down:
        return op(a, axis, bool(stable))
    # This reverses the order of the numbers, and leaves NaN last and ties as they were.
    reverse = negative if a.dtype.kind in "fc" else invert
    result = op(reverse(a), axis, stable is not False)
    return reverse(result) if op is routines.sort else result


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    return _ordered(routines.sort, a, axis, kind, order, stable, descending)


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    axis = None if axis is None else as_integer(axis)
    return _ordered(routines.argsort, a, axis, kind, order, stable, descending)


def partition(
    a: Any,
    kth: Any,
    axis: int | None = -1,
    kind: str = "introselect",
    order: Any = None,
    descending: bool | None = None,
) -> Any:
    a = as_tensor(a)
    # Only later releases of NumPy take `descending`, and then no `kind`.
    options: dict[str, Any] = {"order": order}
    if descending is not None:
        options["descending"] = descending
    if kind != "introselect":
        options["kind"] = kind
    with no_grad():
        result = run_in_numpy(numpy.partition, (a, kth, axis), options)
    if not has_gradient(a):
        return result
    # The same elements in the same places, picked by rank.
    axis = None if axis is None else operator.index(axis)
    picked = take_along_axis(sort(a, axis), argsort(argsort(result, axis), axis), axis)
    return with_value(picked, result)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = as_tensors((a, v))
    if sorter is None or a.ndim != 1:
        return routines.searchsorted(a, v, side)
    sorter = as_tensor(sorter, a)
    if sorter.dtype.kind not in "iu" or sorter.ndim != 1:
        raise TypeError(
            f"searchsorted: the sorter must be a vector of integers, got {sorter.layout}"
        )
    if sorter.shape != a.shape:
        raise ValueError(f"searchsorted: the sorter must have shape {a.shape}")
    try:
        ordered = take(a, select_where(sorter < 0, len(a), cast(sorter, _INTP)))
    except IndexError:
        raise ValueError(f"searchsorted: the sorter must index {len(a)} elements") from None
    return routines.searchsorted(ordered, v, side)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if isinstance(x, list | tuple) and not x:
        x = asarray(x, numpy.intp)
    return routines.bincount(x, weights, as_integer(minlength))


def _sorted_lines(name: str, a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """The reduced axes as one, in order and in front."""
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim, name)
    rest = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    lines = moveaxis(a, axes, range(-len(axes), 0))
    lines = reshape(lines, (*rest, math.prod(a.shape[k] for k in axes)))
    return moveaxis(sort(lines), -1, 0)


def _unless_nan(result: Tensor, lines: Tensor) -> Any:
    """NaN sorts last, and spoils its line."""
    if lines.dtype.kind in "fc":
        result = select_where(isnan(lines[-1]), lines[-1], result)
    return unboxed(result)


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    lines = _sorted_lines("median", as_tensor(a), axis, keepdims)
    middle = lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1]
    # NumPy finds the mean in `out`, whose dtype may be wider.
    scratch = (
        None
        if out is None
        else empty(lines.shape[1:], dtype_of_out("median", out), device=lines.device)
    )
    result = middle.mean(0, out=scratch)
    result = _unless_nan(result, lines) if len(lines) else result
    return deliver("median", asarray(result) if keepdims else result, out, "unsafe")


def _delivered(name: str, result: Tensor, out: Any, keepdims: bool, casting: str) -> Any:
    """Unlike a reduction's, these results may be broadcast into `out`."""
    if out is None:
        return asarray(result) if keepdims else unboxed(result)
    return deliver(name, broadcast_to(result, writable(name, out).shape), out, casting)


def _levels(name: str, q: Any, like: Tensor) -> Tensor:
    levels = q if isinstance(q, Tensor) else asarray(q, device=like.device)
    given = levels if isinstance(q, Tensor) else numpy.asarray(q)
    if levels.ndim > 2:
        raise ValueError(f"{name}: q has at most two dimensions, got shape {levels.shape}")
    if not ((given >= 0) & (given <= 1)).all():
        raise ValueError(f"{name}: quantiles must be in the range [0, 1]")
    return levels


def _between(low: Tensor, high: Tensor, part: Tensor, is_weak: bool) -> Any:
    rest = 1 - part
    if is_weak and low.dtype.kind == "f":
        part, rest = cast(part, low.dtype), cast(rest, low.dtype)
    # Measured from the nearer end, the result is monotonic and exact at both.
    return select_where(part >= 0.5, high - (high - low) * rest, low + (high - low) * part)


def _of_all(lines: Tensor, levels: Tensor, is_weak: bool) -> Any:
    places = levels * (len(lines) - 1)
    below = cast(floor(places), _INTP)
    low, high = take(lines, below, 0), take(lines, clip(below + 1, None, len(lines) - 1), 0)
    part = reshape(places - floor(places), levels.shape + (1,) * (lines.ndim - 1))
    return _unless_nan(_between(low, high, part, is_weak), lines)


def _of_numbers(lines: Tensor, levels: Tensor, is_weak: bool) -> Any:
    """NaN sorts last, so each line has its own end."""
    last = clip((~isnan(lines)).sum(0) - 1, 0)
    places = reshape(levels, (-1, *[1] * last.ndim)) * cast(last, levels.dtype)
    below = cast(floor(places), _INTP)
    low, high = (take_along_axis(lines, each, 0) for each in (below, clip(below + 1, None, last)))
    result = _between(low, high, places - floor(places), is_weak)
    # NumPy stores the quantiles of each line side by side.
    result = moveaxis(copy(moveaxis(result, 0, -1), "C"), -1, 0)
    return unboxed(reshape(result, levels.shape + last.shape))


def _quantile(original: Any, of_lines: Callable[[Tensor, Tensor, bool], Any]) -> Any:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        a = as_tensor(a)
        if a.dtype.kind == "c":
            raise TypeError(f"{name}: complex numbers have no quantiles")
        if NUMPY < (2, 4) and isinstance(q, float):
            # NumPy's own float64 then left the dtype to the data, as Python's float does.
            q = float(q)
        levels = _levels(name, q, a)
        is_native = method == "linear" and weights is None and a.size and a.dtype.kind in "iuf"
        if is_native and levels.dtype.kind in "iu" and of_lines is _of_all and out is None:
            # The ends are taken as they are, so integers stay integers.
            lines = _sorted_lines(name, a, axis, keepdims)
            return _unless_nan(take(lines, cast(levels, _INTP) * (len(lines) - 1), 0), lines)
        if not is_native or levels.dtype.kind != "f":
            options = {"method": method, "keepdims": keepdims, "weights": weights, "out": out}
            return run_in_numpy(original, (a, q, axis), options)
        result = of_lines(_sorted_lines(name, a, axis, keepdims), levels, type(q) in NUMBERS)
        casting = "same_kind" if of_lines is _of_all else "unsafe"
        return _delivered(name, result, out, keepdims, casting)

    name = original.__name__
    return named(name, function)


quantile = _quantile(numpy.quantile, _of_all)
nanquantile = _quantile(numpy.nanquantile, _of_numbers)


def _percentile(name: str, of_fractions: Callable[..., Any]) -> Any:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: Any = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: Any = None,
    ) -> Any:
        if isinstance(q, Tensor) or type(q) in NUMBERS:
            q = q / 100
        else:
            a = as_tensor(a)
            hundred = a.dtype.type(100) if NUMPY < (2, 4) and a.dtype.kind == "f" else 100
            q = numpy.asarray(numpy.asarray(q) / hundred)
        return of_fractions(a, q, axis, out, overwrite_input, method, keepdims, weights=weights)

    return named(name, function)


percentile = _percentile("percentile", quantile)
nanpercentile = _percentile("nanpercentile", nanquantile)


def nanmedian(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    a = as_tensor(a)
    if a.dtype.kind not in "fc" or not a.size:
        return median(a, axis, out, keepdims=keepdims)
    lines = _sorted_lines("nanmedian", a, axis, keepdims)
    count = (~isnan(lines)).sum(0)
    middle = take_along_axis(lines, stack([(count - 1) // 2, count // 2]), 0)
    # A lone middle element is not doubled, which could overflow.
    result = select_where(count % 2, middle[0], middle.mean(0))
    return _delivered("nanmedian", result, out, keepdims, "unsafe")


def unique_values(x: Any) -> Any:
    """Sorted. NumPy promises no order, but scikit-learn would otherwise swap its classes."""
    return run_in_numpy(numpy.unique, (x,), {"equal_nan": False})
