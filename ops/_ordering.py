"""Sorting and searching, and the statistics of rank."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index

from dispatch import Operator
from dispatch.expression import NUMBERS
from ops import _routines
from ops._convert import as_tensor, asarray, cast, copy
from ops._elementwise import clip, floor, isnan, select_where
from ops._fallback import run_in_numpy
from ops._joining import as_tensors
from ops._reductions import as_axes
from ops._selection import take
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import flip, moveaxis, ravel, reshape

__all__ = ["argsort", "bincount", "median", "percentile", "quantile", "searchsorted", "sort"]


def _ordered(op: Operator, a: Any, axis: Any, kind: Any, order: Any, stable: Any, down: Any) -> Any:
    name, a = op.schema.name, as_tensor(a)
    a = ravel(a) if axis is None or (not a.ndim and op is _routines.argsort) else a
    axis = normalize_axis_index(axis or 0, a.ndim, name)
    if order is not None:
        raise ValueError(f"{name}: order= is for structured arrays, and tensors have no fields")
    if kind is not None:
        # NumPy reads only the first letter.
        letter = kind[:1].lower()
        if stable is not None or letter not in ("q", "h", "m", "s"):
            raise ValueError(f"{name}: takes either stable= or one of NumPy's kinds, got {kind!r}")
        stable = letter in "ms"
    if not down:
        return op(a, axis, bool(stable))
    result = flip(op(flip(a, axis), axis, stable is not False), axis)
    return copy(result) if op is _routines.sort else a.shape[axis] - 1 - result


def sort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    return _ordered(_routines.sort, a, axis, kind, order, stable, descending)


def argsort(
    a: Any,
    axis: int | None = -1,
    kind: str | None = None,
    order: Any = None,
    *,
    stable: bool | None = None,
    descending: bool = False,
) -> Any:
    return _ordered(_routines.argsort, a, axis, kind, order, stable, descending)


def searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    a, v = as_tensors((a, v))
    if sorter is not None and numpy.shape(sorter) != a.shape:
        raise ValueError(f"searchsorted: the sorter must have shape {a.shape}")
    return _routines.searchsorted(a if sorter is None else take(a, sorter), v, side)


def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    if isinstance(x, list | tuple) and not x:
        x = asarray(x, numpy.intp)
    return _routines.bincount(x, weights, operator.index(minlength))


def _sorted_lines(name: str, a: Tensor, axis: Any, keepdims: bool) -> Tensor:
    """The reduced axes as one, in order and in front."""
    axes = as_axes(name, axis, a.ndim)
    rest = [1 if k in axes else n for k, n in enumerate(a.shape) if keepdims or k not in axes]
    lines = moveaxis(a, axes, range(-len(axes), 0))
    lines = reshape(lines, (*rest, math.prod(a.shape[k] for k in axes)))
    return moveaxis(sort(lines), -1, 0)


def _unless_nan(result: Tensor, lines: Tensor) -> Any:
    """NaN sorts last, and spoils its line."""
    if lines.dtype.kind in "fc":
        result = select_where(isnan(lines[-1]), lines[-1], result)
    return result if result.ndim else result[()]


def median(
    a: Any, axis: Any = None, out: Any = None, overwrite_input: bool = False, keepdims: bool = False
) -> Any:
    lines = _sorted_lines("median", as_tensor(a), axis, keepdims)
    middle = lines[(len(lines) - 1) // 2 : len(lines) // 2 + 1].mean(0)
    return deliver("median", _unless_nan(middle, lines) if len(lines) else middle, out, "unsafe")


def quantile(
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
    levels = q if isinstance(q, Tensor) else asarray(q, device=a.device)
    is_native = method == "linear" and weights is None and a.size and a.dtype.kind in "iuf"
    if not is_native or levels.dtype.kind != "f":
        options = {"method": method, "keepdims": keepdims, "weights": weights, "out": out}
        return run_in_numpy(numpy.quantile, (a, q, axis), options)
    given = levels if isinstance(q, Tensor) else numpy.asarray(q)
    if not ((given >= 0) & (given <= 1)).all():
        raise ValueError("quantile: quantiles must be in the range [0, 1]")
    lines = _sorted_lines("quantile", a, axis, keepdims)
    places = levels * (len(lines) - 1)
    below = cast(floor(places), numpy.dtype(numpy.intp))
    low, high = take(lines, below, 0), take(lines, clip(below + 1, None, len(lines) - 1), 0)
    part = reshape(places - floor(places), levels.shape + (1,) * (lines.ndim - 1))
    rest = 1 - part
    if type(q) in NUMBERS and a.dtype.kind == "f":
        part, rest = cast(part, a.dtype), cast(rest, a.dtype)
    # Measured from the nearer end, the result is monotonic and exact at both.
    result = select_where(part >= 0.5, high - (high - low) * rest, low + (high - low) * part)
    return deliver("quantile", _unless_nan(result, lines), out, "unsafe")


def percentile(a: Any, q: Any, *args: Any, **options: Any) -> Any:
    q = q if isinstance(q, Tensor) or type(q) in NUMBERS else numpy.asarray(q)
    return quantile(a, q / 100, *args, **options)
