"""The rules of `scipy.integrate` for samples, in the samples and mostly in their places too."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import integrate, special

from ops._core.convert import as_tensor, asarray
from ops._matrices.lapack import refusing
from ops._numpy import calculus
from ops._scipy.border import constant, form, is_live, run_in_scipy
from ops._scipy.operators import along, dtype_from, in_place_of, inexact


@form(integrate.trapezoid)
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = inexact(y)
    return calculus.trapezoid(y, x, dx, axis).astype(y.dtype, copy=False)


def _samples(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, Any]:
    """The values and the widths between them, along the last axis."""
    y = inexact(y).swapaxes(axis, -1)
    if x is None:
        return y, dx * numpy.ones(y.shape[-1] - 1, y.real.dtype)
    x = as_tensor(x)
    x = x if x.ndim == 1 else x.swapaxes(axis, -1)
    if x.ndim not in (1, y.ndim) or x.shape[-1] != y.shape[-1]:
        raise ValueError(f"x must have the shape of y or be as long as its axis, got {x.shape}")
    return y, numpy.diff(x)


@form(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if initial not in (None, 0):
        raise ValueError(f"cumulative_trapezoid: initial must be None or 0, got {initial}")
    y, widths = _samples(y, x, dx, axis)
    areas = widths * (y[..., 1:] + y[..., :-1]) / 2
    totals = calculus.cumulative_sum(areas, axis=-1, include_initial=initial is not None)
    return totals.swapaxes(axis, -1)


def _over(top: Any, bottom: Any) -> Any:
    return numpy.where(bottom == 0, 0, top / bottom)


def _simpson_trial(y: Any, x: Any, dx: Any) -> Any:
    return integrate.simpson(y, x=x, dx=dx)


@form(integrate.simpson)
def simpson(y: Any, x: Any = None, *, dx: Any = 1.0, axis: int = -1) -> Any:
    """A parabola through each three samples. If an interval is left, one through the last three."""
    y, widths = _samples(y, x, dx, axis)
    widths, count = as_tensor(widths), y.shape[-1]
    places = None if x is None else as_tensor(x)
    dtype = dtype_from(_simpson_trial, y, places, dx, length=min(count, 4 - count % 2))
    widths = widths.astype(numpy.result_type(widths.dtype, numpy.finfo(dtype).dtype), copy=False)
    if count == 2:
        areas = widths * (y[..., :1] + y[..., 1:]) / 2
    else:
        end = count - 1 - (count + 1) % 2
        left, right = widths[..., 0:end:2], widths[..., 1:end:2]
        both, ratio = left + right, _over(left, right)
        areas = (both / 6) * (
            y[..., 0:end:2] * (2 - _over(1, ratio))
            + y[..., 1:end:2] * _over(both * both, left * right)
            + y[..., 2 : end + 1 : 2] * (2 - ratio)
        )
    if count > 2 and not count % 2:
        left, right = widths[..., -2:-1], widths[..., -1:]
        last = (right / 6) * (
            y[..., -1:] * _over(2 * right + 3 * left, left + right)
            + y[..., -2:-1] * _over(right + 3 * left, left)
            - y[..., -3:-2] * _over(right * right, left * (left + right))
        )
        areas = numpy.concatenate([areas, last], -1)
    return areas.swapaxes(axis, -1).sum(axis).astype(dtype, copy=False)


@form(integrate.cumulative_simpson)
def cumulative_simpson(
    y: Any, *, x: Any = None, dx: Any = 1.0, axis: int = -1, initial: Any = None
) -> Any:
    if is_live(x) or numpy.ndim(dx) or (x is not None and numpy.ndim(x) != 1):
        return NotImplemented
    start = None if initial is None else 0
    unit = as_tensor(dx).dtype.type(1)
    rule = functools.partial(
        integrate.cumulative_simpson, x=constant(x), dx=unit, axis=0, initial=start
    )
    totals = in_place_of(inexact(y), axis, rule) * (dx if x is None else 1)
    return totals if initial is None else totals + initial


@form(integrate.romb)
def romb(y: Any, dx: Any = 1.0, axis: int = -1, show: bool = False) -> Any:
    return dx * along(inexact(y), axis, functools.partial(integrate.romb, axis=0))


def _quadrature_trial(a: Any, b: Any) -> Any:
    return integrate.fixed_quad(numpy.positive, a, b)[0]


@form(integrate.fixed_quad, always=True)
def fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    """Always here, since the integrand may close over a live tensor."""
    dtype = dtype_from(_quadrature_trial, a, b)
    b = asarray(b, dtype)
    b = refusing(b, numpy.isinf(a) | numpy.isinf(b), "the limits must be finite", 0)
    nodes, weights = (x.astype(b.real.dtype) for x in run_in_scipy(special.roots_legendre, n))
    values = func((b - a) * (nodes + 1) / 2.0 + a, *args)
    return (b - a) / 2.0 * (weights * values).sum(-1), None
