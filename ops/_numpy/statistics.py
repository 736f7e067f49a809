"""Statistics written in the reductions: those that skip NaN, averages and covariances."""

from __future__ import annotations

import math
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from dispatch.autograd import no_grad
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensor, asarray, cast, copy, is_seen, unboxed
from ops._core.library import named
from ops._elementwise import clip, isnan, maximum, rint, select_where, sqrt, subtract
from ops._matrices.products import conjugated
from ops._numpy.calculus import cumprod, cumsum
from ops._numpy.rearranging import with_rank
from ops._primitives import reductions as plain
from ops._primitives.creation import zeros
from ops._primitives.joining import concatenate
from ops._primitives.views import broadcast_to, diagonal, moveaxis, squeeze
from ops._ufunc import as_mask, deliver, laid_out_like, single

__all__ = [
    "average", "corrcoef", "cov", "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax",
    "nanmean", "nanmin", "nanprod", "nanstd", "nansum", "nanvar", "ptp",
]  # fmt: skip


def _filled(a: Any, value: float) -> Any:
    a = as_tensor(a)
    return laid_out_like(select_where(isnan(a), value, a), a) if a.dtype.kind in "fc" else a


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
        if a.dtype.kind not in "fc":
            return reduce(a, axis, out, keepdims, initial, where)
        if initial is None and where is True:
            axes = plain.ufunc_axes(name, axis, a.ndim)
            result = plain.nan_extreme(a, axes, bool(keepdims), worst < 0)
            return deliver(name, result, single(name, out), "unsafe")
        where = _numbers(a, where)
        if initial is None:
            raise ValueError(f"{name}: has no identity, so where= needs initial=")
        dtype = plain.promoted(name, a, out)
        a, initial = cast(a, dtype), asarray(initial, dtype, device=a.device)
        start = select_where(
            isnan(initial), complex(worst, worst) if dtype.kind == "c" else worst, initial
        )
        result = reduce(a, axis, None, keepdims, start, where)
        result = select_where(plain.any(where, axis, keepdims=keepdims), result, initial)
        return deliver(name, unboxed(result), single(name, out), "unsafe")

    return named(name, function)


nanmax = _skipping_nan("nanmax", plain.max, -math.inf)
nanmin = _skipping_nan("nanmin", plain.min, math.inf)


def _with_numbers(name: str, a: Any, axis: int | None, worst: float) -> Any:
    a = as_tensor(a)
    if a.dtype.kind in "fc" and a.size and is_seen(isnan(a).all(axis)):
        raise ValueError(f"{name}: All-NaN slice encountered")
    return _filled(a, worst)


def nanargmax(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return plain.argmax(
        _with_numbers("nanargmax", a, axis, -math.inf), axis, out, keepdims=keepdims
    )


def nanargmin(a: Any, axis: int | None = None, out: Any = None, *, keepdims: bool = False) -> Any:
    return plain.argmin(_with_numbers("nanargmin", a, axis, math.inf), axis, out, keepdims=keepdims)


def _numbers(a: Tensor, where: Any) -> Any:
    if where is True:
        return ~isnan(a)
    return ~isnan(a) & broadcast_to(as_mask("where", where, a), a.shape)


def _check_inexact(name: str, dtype: Any, out: Any) -> None:
    for each in (dtype, None if out is None else plain.dtype_of_out(name, out)):
        if each is not None and as_dtype(each).kind not in "fc":
            raise TypeError(f"{name}: floating data needs a floating dtype and out, got {each}")


def _mean_of_numbers(
    name: str,
    a: Tensor,
    axis: Any,
    dtype: Any,
    out: Any,
    keepdims: bool,
    mask: Tensor,
    lost: Any = 0,
) -> Tensor:
    total = plain.total_for(name, a, axis, dtype, out, keepdims, mask)
    freedom = plain.sum(mask, axis, keepdims=keepdims) - lost
    return plain.divided(total, select_where(freedom > 0, freedom, math.nan)[()])


def nanmean(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Any:
    a = as_tensor(a)
    if a.dtype.kind not in "fc":
        return plain.mean(a, axis, dtype, out, keepdims, where=where)
    _check_inexact("nanmean", dtype, out)
    result = _mean_of_numbers("nanmean", a, axis, dtype, out, keepdims, _numbers(a, where))
    return deliver("nanmean", result, out)


def _spread(name: str, of_integers: Any, finish: Any) -> Any:
    def function(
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
        a, lost = as_tensor(a), plain.lost_freedom(name, ddof, correction)
        if a.dtype.kind not in "fc":
            return of_integers(a, axis, dtype, out, lost, keepdims, where=where, mean=mean)
        _check_inexact(name, dtype, out)
        mask = _numbers(a, where)
        if mean is None:
            mean = _mean_of_numbers(name, a, axis, dtype, None, True, mask)
        squares = plain.squared_size(cast(broadcast_to(a - mean, a.shape), a.dtype))
        variance = _mean_of_numbers(name, squares, axis, dtype, out, keepdims, mask, lost)
        return finish(name, variance, out)

    return named(name, function)


nanvar = _spread("nanvar", plain.var, deliver)
nanstd = _spread("nanstd", plain.std, plain.deviation)


def ptp(a: Any, axis: Any = None, out: Any = None, keepdims: bool = False) -> Any:
    a = as_tensor(a)
    high, low = a.max(axis, keepdims=keepdims), a.min(axis, keepdims=keepdims)
    if out is None:
        return subtract(high, low)
    # NumPy stores the maximum in `out` first, so a wide `out` widens the subtraction.
    return deliver("ptp", subtract(cast(high, plain.dtype_of_out("ptp", out)), low), out)


def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = as_tensor(a)
    axis = None if axis is None else normalize_axis_tuple(axis, a.ndim, "average")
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
        if is_seen(total == 0):
            raise ZeroDivisionError("average: the weights sum to zero")
        result = plain.sum(cast(a, dtype) * weights, axes, keepdims=keepdims) / total
    if not returned:
        return result
    return result, copy(broadcast_to(total, result.shape)) if result.ndim else total[()]


def _weights(x: Tensor, given: Any, are_counts: bool) -> Any:
    if given is None:
        return 1.0
    weights = asarray(given, float, device=x.device)
    if are_counts and is_seen(weights != rint(weights)):
        raise TypeError("cov: fweights must be whole numbers")
    if weights.shape != x.shape[1:]:
        raise RuntimeError(f"cov: weights {weights.shape} do not fit {x.shape[1]} observations")
    if is_seen(weights < 0):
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
    x = with_rank(given[0], 2) if rowvar or given[0].ndim < 2 else given[0].T
    if not len(x):
        return zeros((0, 0), device=x.device)
    if y is not None:
        # Unlike the first, a second operand of one row is one variable whatever `rowvar` says.
        more = with_rank(given[1], 2)
        x = concatenate([cast(x, dtype), cast(more if rowvar or len(more) == 1 else more.T, dtype)])
    x, lost = cast(x, dtype), int(not bias if ddof is None else ddof)
    if dtype.kind not in "fc":
        raise TypeError(f"cov: cannot subtract the mean in {dtype}; give a floating dtype")
    if fweights is None and aweights is None:
        x, freedom = x - x.mean(1, keepdims=True), x.shape[1] - lost
        products = x @ conjugated(x.T)
        return squeeze(plain.divided(products, max(freedom, 0)))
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
    # This only mends rounding, so it has no part in the derivatives.
    with no_grad():
        for part in (c.real, c.imag) if c.dtype.kind == "c" else (c,):
            clip(part, -1, 1, out=part)
    return c
