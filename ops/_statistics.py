"""Statistics written in the reductions: those that skip NaN, averages and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy

from ops import _reductions as plain
from ops._calculus import cumprod, cumsum
from ops._convert import as_dtype, as_tensor, asarray, cast, copy, unboxed
from ops._elementwise import clip, isnan, maximum, rint, select_where, sqrt
from ops._joining import concatenate
from ops._library import named
from ops._products import conjugated
from ops._rearranging import with_rank
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import broadcast_to, diagonal, moveaxis, squeeze

__all__ = [
    "average", "corrcoef", "cov", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax",
    "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "ptp",
]  # fmt: skip


def _filled(a: Any, value: float) -> Any:
    a = as_tensor(a)
    return select_where(isnan(a), value, a) if a.dtype.kind in "fc" else a


def nansum(a: Any, *args: Any, **options: Any) -> Any:
    return plain.sum(_filled(a, 0), *args, **options)


def nanprod(a: Any, *args: Any, **options: Any) -> Any:
    return plain.prod(_filled(a, 1), *args, **options)


def nancumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return cumsum(_filled(a, 0), axis, dtype, out)


def nancumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return cumprod(_filled(a, 1), axis, dtype, out)


def _skipping_nan(name: str, reduce: Any, worst: float) -> Any:
    def function(
        a: Any,
        axis: Any = None,
        out: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Any = True,
    ) -> Any:
        a = as_tensor(a)
        if initial is not None or where is not True or a.dtype.kind not in "fc":
            return reduce(_filled(a, worst), axis, out, keepdims, initial, where)
        result = plain.nan_extreme(a, plain.as_axes(name, axis, a.ndim), keepdims, worst < 0)
        return deliver(name, result, out, "unsafe")

    return named(name, function)


nanmax = _skipping_nan("nanmax", plain.max, -math.inf)
nanmin = _skipping_nan("nanmin", plain.min, math.inf)


def _with_numbers(name: str, a: Any, axis: int | None, worst: float) -> Any:
    a = as_tensor(a)
    if a.dtype.kind in "fc" and a.size and isnan(a).all(axis).any():
        raise ValueError(f"{name}: All-NaN slice encountered")
    return _filled(a, worst)


def nanargmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return plain.argmax(
        _with_numbers("nanargmax", a, axis, -math.inf), axis, out, keepdims=keepdims
    )


def nanargmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return plain.argmin(_with_numbers("nanargmin", a, axis, math.inf), axis, out, keepdims=keepdims)


def _numbers(a: Tensor, where: Any) -> Any:
    if a.dtype.kind not in "fc":
        return where
    return ~isnan(a) if where is True else ~isnan(a) & as_tensor(where, a)


def nanmean(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
    a = as_tensor(a)
    return plain.mean(a, *args, where=_numbers(a, where), **options)


def nanvar(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: float = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
    **options: Any,
) -> Any:
    a = as_tensor(a)
    where = _numbers(a, where)
    result = plain.var(a, axis, dtype, None, ddof, keepdims, where=where, **options)
    if a.dtype.kind in "fc":
        count = plain.sum(where, axis, keepdims=keepdims)
        result = select_where(count > (options.get("correction") or ddof), result, math.nan)
    return deliver("nanvar", unboxed(result), out, "unsafe")


def nanstd(
    a: Any, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Any:
    return deliver("nanstd", sqrt(nanvar(a, axis, dtype, None, *args, **options)), out, "unsafe")


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    a = as_tensor(a)
    return deliver("ptp", a.max(axis, keepdims=keepdims) - a.min(axis, keepdims=keepdims), out)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_tensor(a)
    if weights is None:
        result = plain.mean(a, axis, keepdims=keepdims)
        total = as_tensor(result.dtype.type(a.size / max(result.size, 1)), a)
    else:
        weights, axes = as_tensor(weights, a), plain.as_axes("average", axis, a.ndim)
        if weights.shape != a.shape:
            if axis is None:
                raise TypeError("average: needs an axis when the weights have another shape")
            if weights.shape != tuple(a.shape[k] for k in axes):
                raise ValueError(f"average: weights {weights.shape} do not fit {axes} of {a.shape}")
            weights = moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)
        dtype = numpy.result_type(a.dtype, weights.dtype, *["f8"] * (a.dtype.kind in "biu"))
        total = plain.sum(weights, axes, dtype, keepdims=keepdims)
        if (total == 0).any():
            raise ZeroDivisionError("average: the weights sum to zero")
        result = plain.sum(cast(a, dtype) * weights, axes, keepdims=keepdims) / total
    if not returned:
        return result
    return result, copy(broadcast_to(total, result.shape)) if result.ndim else total[()]


def _weights(x: Tensor, given: Any, are_counts: bool) -> Any:
    if given is None:
        return 1.0
    weights = asarray(given, float, x.device)
    if are_counts and (weights != rint(weights)).any():
        raise TypeError("cov: fweights must be whole numbers")
    if weights.shape != x.shape[1:]:
        raise RuntimeError(f"cov: weights {weights.shape} do not fit {x.shape[1]} observations")
    if (weights < 0).any():
        raise ValueError("cov: weights cannot be negative")
    return weights


def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: Any = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    given = [as_tensor(each) for each in (m, y) if each is not None]
    if any(each.ndim > 2 for each in given) or (ddof is not None and ddof != int(ddof)):
        raise ValueError("cov: takes at most two dimensions, and a whole number for ddof")
    dtype = numpy.result_type("f8", *[x.dtype for x in given]) if dtype is None else as_dtype(dtype)
    rows = [with_rank(each, 2) if rowvar or each.ndim < 2 else each.T for each in given]
    x = cast(concatenate(rows) if len(rows) > 1 else rows[0], dtype)
    lost = int(not bias if ddof is None else ddof)
    if fweights is None and aweights is None:
        x, freedom = x - x.mean(1, keepdims=True), x.shape[1] - lost
        return squeeze((x @ conjugated(x.T)) * (1 / freedom if freedom > 0 else math.inf))
    counts, trust = _weights(x, fweights, True), _weights(x, aweights, False)
    weights = counts * trust
    total = weights.sum()
    x = cast(x - average(x, 1, weights, keepdims=True), dtype)
    freedom = total - lost * (weights * trust).sum() / total
    return squeeze((x @ conjugated((x * weights).T)) * (1 / maximum(freedom, 0)))


def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = sqrt(diagonal(c).real)
    c = c / spread[:, None] / spread
    return clip(c, -1, 1) if c.dtype.kind != "c" else clip(c.real, -1, 1) + 1j * clip(c.imag, -1, 1)
