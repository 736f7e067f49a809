"""Running totals, differences, integrals, interpolation and convolution."""

from __future__ import annotations

import operator
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Operator
from dispatch.autograd import no_grad
from dispatch.rules.expression import NUMBERS
from ops._core.base import Tensor
from ops._core.convert import as_tensor, as_tensors, cast, has_gradient, unboxed
from ops._core.library import named
from ops._elementwise import select_where
from ops._interop.fallback import run_in_numpy
from ops._matrices.products import conjugated
from ops._numpy.rearranging import with_rank
from ops._primitives import routines
from ops._primitives.creation import as_integer, full, zeros_like
from ops._primitives.index_kernels import along
from ops._primitives.joining import concatenate
from ops._primitives.reductions import total_dtype
from ops._primitives.views import broadcast_to, ravel
from ops._ufunc import cast_operand, deliver, laid_out_like, single, with_value

__all__ = [
    "convolve", "correlate", "cumprod", "cumsum", "cumulative_prod", "cumulative_sum", "diff",
    "ediff1d", "gradient", "interp", "polyval", "trapezoid", "vander",
]  # fmt: skip

_FLOAT = numpy.dtype(float)
_MODES = dict(enumerate(("valid", "same", "full")))


def _running(op: Operator, a: Tensor, axis: Any, dtype: Any, out: Any, start: Any = None) -> Any:
    name = op.schema.name
    a = ravel(a) if axis is None or not a.ndim else a
    axis = normalize_axis_index(0 if axis is None else as_integer(axis), a.ndim, name)
    result = op(cast_operand(a, total_dtype(a, dtype, out)), axis)
    if start is not None:
        first = full(_one_thick(a, axis), start, result.dtype, device=a.device)
        result = concatenate((first, result), axis)
    return deliver(name, result, single(name, out), "unsafe")


def _one_thick(a: Tensor, axis: int) -> tuple[int, ...]:
    return (*a.shape[:axis], 1, *a.shape[axis + 1 :])


def cumsum(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return _running(routines.cumsum, as_tensor(a), axis, dtype, out)


def cumprod(a: Any, axis: int | None = None, dtype: Any = None, out: Any = None) -> Any:
    return _running(routines.cumprod, as_tensor(a), axis, dtype, out)


def _cumulative(op: Operator, identity: int) -> Any:
    def function(
        x: Any,
        /,
        *,
        axis: int | None = None,
        dtype: Any = None,
        out: Any = None,
        include_initial: bool = False,
    ) -> Any:
        x = as_tensor(x)
        if axis is None and x.ndim > 1:
            raise ValueError(f"{function.__name__}: shape {x.shape} needs an axis")
        return _running(op, x, axis, dtype, out, identity if include_initial else None)

    return named(op.schema.name.replace("cum", "cumulative_"), function)


cumulative_sum, cumulative_prod = (
    _cumulative(routines.cumsum, 0),
    _cumulative(routines.cumprod, 1),
)


def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    if n == 0:
        return a if type(a) is not numpy.ndarray else as_tensor(a)
    a = as_tensor(a)
    if n < 0 or not a.ndim:
        raise ValueError(f"diff: needs n >= 0 and a dimension, got {n} and shape {a.shape}")
    axis = normalize_axis_index(axis, a.ndim, "diff")
    if prepend is not None or append is not None:
        pieces = as_tensors([each for each in (prepend, a, append) if each is not None])
        a = concatenate(
            [x if x.ndim else broadcast_to(x, _one_thick(a, axis)) for x in pieces], axis
        )
    for _ in range(n):
        later, earlier = a[along(axis, slice(1, None))], a[along(axis, slice(-1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


def ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
    flat = ravel(ary)
    pieces = [each for each in (to_begin, flat[1:] - flat[:-1], to_end) if each is not None]
    return concatenate(as_tensors(pieces), None, dtype=flat.dtype)


def _slope_by(f: Tensor, spacing: Any, axis: int, edge_order: int) -> Tensor:
    """`spacing` is one step, or the coordinates along the axis."""
    if type(spacing) in NUMBERS or not (spacing := as_tensor(spacing, f)).ndim:
        return _slope(f, spacing, axis, edge_order)
    if spacing.shape != (f.shape[axis],):
        raise ValueError(
            f"gradient: coordinates {spacing.shape} do not fit axis {axis} of {f.shape}"
        )
    steps = diff(cast(spacing, _FLOAT) if spacing.dtype.kind in "iu" else spacing)
    is_even = bool((steps == steps[0]).all())
    if is_even and not has_gradient(steps):
        return _slope(f, steps[0], axis, edge_order)
    slope = _slope(f, steps[(..., *[None] * (f.ndim - 1 - axis))], axis, edge_order)
    if not is_even:
        return slope
    # The formula for even steps gives the value, but cannot say how each coordinate affects it.
    with no_grad():
        value = _slope(f, steps[0], axis, edge_order)
    return with_value(slope, value)


def _slope(f: Tensor, dx: Any, axis: int, edge_order: int) -> Tensor:
    def part(start: int | None, stop: int | None) -> Tensor:
        return f[along(axis, slice(start, stop))]

    before, middle, after = part(None, -2), part(1, -1), part(2, None)
    is_even = not getattr(dx, "ndim", 0)
    if is_even:
        inner = (after - before) / (2.0 * dx)
    else:
        p, q = dx[:-1], dx[1:]
        inner = -q / (p * (p + q)) * before + (q - p) / (p * q) * middle + p / (q * (p + q)) * after
    if edge_order == 1:
        first = (part(1, 2) - part(0, 1)) / (dx if is_even else dx[:1])
        last = (part(-1, None) - part(-2, -1)) / (dx if is_even else dx[-1:])
    else:
        if is_even:
            left, right = (-1.5 / dx, 2.0 / dx, -0.5 / dx), (0.5 / dx, -2.0 / dx, 1.5 / dx)
        else:
            p, q, r, s = dx[:1], dx[1:2], dx[-2:-1], dx[-1:]
            left = -(2.0 * p + q) / (p * (p + q)), (p + q) / (p * q), -p / (q * (p + q))
            right = s / (r * (r + s)), -(s + r) / (r * s), (2.0 * s + r) / (s * (r + s))
        first = left[0] * part(0, 1) + left[1] * part(1, 2) + left[2] * part(2, 3)
        last = right[0] * part(-3, -2) + right[1] * part(-2, -1) + right[2] * part(-1, None)
    return laid_out_like(concatenate((first, inner, last), axis), f)


def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_tensor(f)
    f = f if f.dtype.kind not in "iu" else cast(f, _FLOAT)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim, "gradient")
    spacings = varargs or (1.0,)
    if len(spacings) == 1 and not numpy.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise TypeError(f"gradient: got {len(spacings)} spacings for {len(axes)} axes")
    if edge_order > 2 or any(f.shape[each] <= edge_order for each in axes):
        raise ValueError(f"gradient: edge_order must be 1 or 2, and below the sizes in {f.shape}")
    slopes = [
        _slope_by(f, spacing, each, edge_order)
        for spacing, each in zip(spacings, axes, strict=True)
    ]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y = as_tensor(y)
    place = normalize_axis_index(axis, y.ndim, "trapezoid")
    if x is not None:
        x = as_tensor(x, y)
        dx = diff(x)[(..., *[None] * (y.ndim - 1 - place))] if x.ndim == 1 else diff(x, 1, axis)
    return (dx * (y[along(place, slice(1, None))] + y[along(place, slice(-1))]) / 2.0).sum(axis)


def _one_real(value: Any, like: Tensor) -> Tensor:
    number = as_tensor(value, like)
    if number.ndim or number.dtype.kind == "c":
        raise TypeError(f"interp: left and right must be real numbers, got {number.layout}")
    return number


def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Any:
    x, knots, values = operands = as_tensors((x, xp, fp))
    if period is not None or any(each.dtype.kind == "c" for each in operands):
        return run_in_numpy(numpy.interp, (*operands, left, right, period), {})
    x, knots, values = (cast(each, _FLOAT) for each in operands)
    result = routines.interp(x, knots, values)
    if left is not None:
        result = select_where(x < knots[0], _one_real(left, x), result)
    if right is not None:
        result = select_where(x > knots[-1], _one_real(right, x), result)
    return unboxed(result)


def convolve(a: Any, v: Any, mode: Any = "full") -> Any:
    a, v = (with_rank(each, 1) for each in as_tensors((a, v)))
    if not isinstance(mode, str):
        mode = _MODES.get(operator.index(mode), str(mode))
    return routines.convolve(a, v, mode)


def correlate(a: Any, v: Any, mode: Any = "valid") -> Any:
    a, v = as_tensors((a, v))
    if a.ndim != 1 or v.ndim != 1:
        raise ValueError(f"correlate: needs vectors, got shapes {a.shape} and {v.shape}")
    if len(a) < len(v):
        # NumPy swaps them, which moves the centre of an even window.
        return conjugated(correlate(v, a, mode))[::-1].copy()
    return convolve(a, conjugated(v[::-1]), mode)


def polyval(p: Any, x: Any) -> Any:
    if isinstance(x, numpy.poly1d):
        return run_in_numpy(numpy.polyval, (p, x), {})
    x, p = as_tensors((x, p))
    result = zeros_like(x)
    for coefficient in p:
        result = result * x + coefficient
    return result


def vander(x: Any, N: int | None = None, increasing: bool = False) -> Any:
    x = as_tensor(x)
    if x.ndim != 1:
        raise ValueError(f"vander: needs a vector, got shape {x.shape}")
    dtype = numpy.promote_types(x.dtype, int)
    result = full((len(x), len(x) if N is None else N), 1, dtype, device=x.device)
    powers = (result if increasing else result[:, ::-1])[:, 1:]
    powers[...] = cumprod(broadcast_to(x[:, None], powers.shape), 1, dtype)
    return result
