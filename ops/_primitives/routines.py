"""Primitives that work along an axis or on whole vectors, and so run in the back end."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Layout, Operator
from dispatch.rules.transforming import along_axis
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._core.library import define
from ops._elementwise import chain, clip, isfinite, select_where
from ops._matrices.products import conjugated
from ops._primitives.creation import zeros
from ops._primitives.factors import to_running_factors
from ops._primitives.host import uncopied
from ops._primitives.indexing import line_key, update_at
from ops._primitives.views import flip


def _along(x: Tensor, axis: int, dtype: Any = None) -> Any:
    if not 0 <= axis < x.ndim:
        raise numpy.exceptions.AxisError(axis, x.ndim)
    return x.layout if dtype is None else (x.shape, dtype)


def _from_the_end(x: Tensor, axis: int) -> Tensor:
    return flip(cumsum(flip(x, axis), axis), axis)


cumsum: Operator = define(
    "cumsum(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: xp.cumsum(x, axis, x.dtype),
    cuda=gpu.routines.checked("cumsum"),
    batching=along_axis("ops::cumsum"),
    linear="x",
    meta=_along,
    derivative=lambda grad, axis: _from_the_end(grad, axis),
)
cumprod: Operator = define(
    "cumprod(Tensor x, int axis) -> Tensor",
    kernel=lambda xp, x, axis: xp.cumprod(x, axis, x.dtype),
    cuda=gpu.routines.checked("cumprod"),
    batching=along_axis("ops::cumprod"),
    meta=_along,
    derivative=to_running_factors,
)


def _unsorted(grad: Tensor, x: Tensor, axis: int) -> Tensor:
    ranks = argsort(argsort(x, axis, True), axis, False)
    return grad[line_key("sort", grad, ranks, axis % grad.ndim)]


sort = define(
    "sort(Tensor x, int axis, bool stable) -> Tensor",
    kernel=lambda xp, x, axis, stable: xp.sort(x, axis, "stable" if stable else None),
    cuda=gpu.routines.checked("sort"),
    batching=along_axis("ops::sort"),
    meta=lambda x, axis, stable: _along(x, axis),
    derivative=_unsorted,
)
argsort: Operator = define(
    "argsort(Tensor x, int axis, bool stable) -> Tensor",
    kernel=lambda xp, x, axis, stable: xp.argsort(x, axis, "stable" if stable else None),
    cuda=gpu.routines.checked("argsort"),
    batching=along_axis("ops::argsort"),
    meta=lambda x, axis, stable: _along(x, axis, numpy.intp),
)


def _check_vectors(*vectors: Tensor) -> None:
    if any(each.ndim != 1 for each in vectors):
        raise ValueError(f"expected one dimension, got shapes {[each.shape for each in vectors]}")


def _places_layout(ordered: Tensor, x: Tensor, side: str) -> Any:
    _check_vectors(ordered)
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', got {side!r}")
    return x.shape or None, numpy.intp


searchsorted: Operator = define(
    "searchsorted(Tensor ordered, Tensor x, str side) -> Tensor",
    kernel=lambda xp, ordered, x, side: xp.searchsorted(uncopied(ordered), uncopied(x), side),
    cuda=gpu.routines.checked("searchsorted"),
    meta=_places_layout,
    batching=lambda batched, *args: NotImplemented if batched[0] else searchsorted(*args),
)
bincount = define(
    "bincount(Tensor x, Tensor? weights, int minlength) -> Tensor",
    kernel=lambda xp, x, weights, minlength: xp.bincount(uncopied(x), uncopied(weights), minlength),
    cuda=gpu.routines.kernel("bincount"),
    linear="weights",
    derivative={"weights": lambda grad, x: grad[cast(x, numpy.intp)]},
)


def _interpolated_layout(x: Tensor, knots: Tensor, values: Tensor) -> Any:
    _check_vectors(knots, values)
    if knots.shape != values.shape or not knots.size:
        raise ValueError(f"needs a value for each knot, got {knots.size} and {values.size}")
    return x.shape or None, numpy.float64


def _by_segments(grad: Tensor, x: Tensor, knots: Tensor, values: Tensor) -> Any:
    low = clip(searchsorted(knots, x, "right") - 1, 0, max(len(knots) - 2, 0))
    high = clip(low + 1, None, len(knots) - 1)
    is_inside = (x >= knots[0]) & (x <= knots[-1]) & (knots[high] > knots[low])
    width = select_where(is_inside, knots[high] - knots[low], 1)
    part = select_where(is_inside, (x - knots[low]) / width, x >= knots[-1])
    by_x = select_where(is_inside, chain(grad, (values[high] - values[low]) / width), 0)

    def shared(amount: Tensor) -> Tensor:
        total = zeros(knots.shape, grad.dtype, device=grad.device)
        update_at("add", total, low, chain(amount, 1 - part))
        update_at("add", total, high, chain(amount, part))
        return total

    return by_x, shared(-by_x), shared(grad)


interp: Operator = define(
    "interp(Tensor x, Tensor knots, Tensor values) -> Tensor",
    kernel=lambda xp, x, knots, values: xp.interp(*map(uncopied, (x, knots, values))),
    cuda=gpu.routines.checked("interp"),
    meta=_interpolated_layout,
    derivative=_by_segments,
    batching=lambda batched, *args: NotImplemented if any(batched[1:]) else interp(*args),
)


def _convolved_layout(a: Tensor, v: Tensor, mode: str) -> Any:
    _check_vectors(a, v)
    short, long = sorted((a.size, v.size))
    lengths = {"full": long + short - 1, "same": long, "valid": long - short + 1}
    if not short or mode not in lengths:
        raise ValueError(f"needs two non-empty vectors and a mode from {list(lengths)}")
    return (lengths[mode],), numpy.result_type(a.dtype, v.dtype)


def _deconvolved(grad: Tensor, layout: Layout, other: Tensor) -> Any:
    full = zeros(layout.size + other.size - 1, grad.dtype, device=grad.device)
    start = (full.size - grad.size) // 2
    full[start : start + grad.size] = grad
    if other.dtype.kind in "fc":
        # An element that reaches only results with no gradient must do no harm, even if it is NaN.
        counts = zeros(full.size + 1, numpy.intp, device=grad.device)
        counts[1:] = cumsum(cast(full != 0, numpy.intp), 0)
        is_reached = counts[layout.size :] != counts[: other.size]
        other = select_where(is_reached | isfinite(other), other, 0)
    return convolve(full, conjugated(other[::-1]), "valid")


convolve: Operator = define(
    "convolve(Tensor a, Tensor v, str mode) -> Tensor",
    kernel=lambda xp, a, v, mode: xp.convolve(uncopied(a), uncopied(v), mode),
    cuda=gpu.routines.checked("convolve"),
    meta=_convolved_layout,
    linear="a, v",
    derivative={
        "a": lambda grad, a_layout, v: _deconvolved(grad, a_layout, v),
        "v": lambda grad, v_layout, a: _deconvolved(grad, v_layout, a),
    },
)

# A call that uses or sets a random generator's state, and gives an array. See ops/random.py.
draw = define(
    "draw(Any call, Tensor[] parameters) -> Tensor",
    kernel=lambda xp, call, parameters: call(xp, parameters),
    batching=lambda batched, call, parameters: (
        call.for_batch(batched[1], parameters) if hasattr(call, "for_batch") else NotImplemented
    ),
)
