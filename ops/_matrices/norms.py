"""Norms of vectors and matrices. Each has a gradient of zero where it is zero."""

from __future__ import annotations

import math
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, has_gradient
from ops._elementwise import absolute, root_of_squares, select_where, sqrt, square
from ops._matrices import eigen
from ops._primitives import views
from ops._primitives.creation import as_shape
from ops._ufunc import with_value

Axes = tuple[int, ...]


def _inexact(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind in "fc" else cast(x, numpy.dtype(float))


def _held(x: Tensor, is_held: Any) -> Any:
    """The same values, of which those marked pass no gradient on."""
    return select_where(is_held, cut(x), x)[()] if has_gradient(x) else x


def _euclidean(x: Tensor, axes: Axes | None, keepdims: bool, is_dot: bool = False) -> Any:
    if is_dot and x.dtype == "f2":
        # NumPy's `dot` rounds only the total to float16.
        total = cast(square(cast(x, numpy.dtype("f4"))).sum(axes, keepdims=keepdims), x.dtype)
    else:
        squares = square(x.real) + square(x.imag) if x.dtype.kind == "c" else square(x)
        total = squares.sum(axes, keepdims=keepdims)
    return root_of_squares(total) if has_gradient(total) else sqrt(total)


def _by_powers(sizes: Tensor, ord: Any, axes: Axes | None, keepdims: bool) -> Any:
    power = cast(ord, sizes.dtype) if isinstance(ord, Tensor) else float(ord)
    if has_gradient(sizes):
        # Below an order of 1, the slope at an element of zero is infinite on both sides.
        sizes = _held(sizes, (sizes == 0) & (power < 1))
    total = (sizes**power).sum(axes, keepdims=keepdims)
    if not has_gradient(total):
        return total ** (1 / power)
    is_flat = (total == 0) | ((total == math.inf) & (power < 0))
    return _held(total ** (1 / power), is_flat)


def _of_vectors(x: Tensor, ord: Any, axes: Axes | None, keepdims: bool) -> Any:
    if isinstance(ord, str):
        raise ValueError(f"norm: invalid order {ord!r} for vectors")
    if has_gradient(ord) and ord == 0:
        raise TypeError("norm: has no derivative for an order of 0; pass ord.detach()")
    if has_gradient(ord) and abs(ord) != math.inf:
        result = _by_powers(absolute(x), ord, axes, keepdims)
        if ord != 1 and ord != 2:
            return result
        # These orders have formulas of their own, which round differently.
        return with_value(result, _of_vectors(cut(x), ord.item(), axes, keepdims))
    if ord is None or ord == 2:
        return _euclidean(x, axes, keepdims)
    sizes = absolute(x)
    if ord == math.inf:
        return sizes.max(axes, keepdims=keepdims, initial=None if x.size else 0)
    if ord == -math.inf:
        return sizes.min(axes, keepdims=keepdims)
    if ord == 0 or ord == 1:
        return (sizes if ord else cast(x != 0, sizes.dtype)).sum(axes, keepdims=keepdims)
    return _by_powers(sizes, ord, axes, keepdims)


def _of_singular_values(x: Tensor, ord: Any) -> Any:
    (values,) = eigen.tracked(x, "singular", eigen.svdvals(x))
    power = 1 if ord == "nuc" else math.copysign(math.inf, ord)
    if not has_gradient(values) or not values.size:
        return _of_vectors(values, power, (-1,), False)
    # Up to rounding, zeros get no gradient and ties share it, so no choice of LAPACK's shows.
    fixed = cut(values)
    noise = 8 * math.sqrt(values.shape[-1]) * numpy.finfo(values.dtype).eps * fixed[..., :1]
    values = _held(values, fixed <= noise)
    if ord == "nuc":
        return values.sum(-1)
    extreme = _of_vectors(fixed, power, (-1,), True)
    is_tied = abs(fixed - extreme) <= noise
    shares = cast(is_tied, values.dtype) / is_tied.sum(-1, values.dtype, keepdims=True)
    return with_value((values * shares).sum(-1), extreme.sum(-1))


def _of_matrices(x: Tensor, ord: Any, axes: Axes, keepdims: bool) -> Any:
    if has_gradient(ord):
        raise TypeError("norm: has no derivative for the order of a matrix; pass ord.detach()")
    if ord in (None, "fro", "f"):
        return _euclidean(x, axes, keepdims)
    if ord in ("nuc", 2, -2):
        result = _of_singular_values(views.moveaxis(x, axes, (-2, -1)), ord)
        return views.expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: invalid order {ord!r} for matrices")
    sums = absolute(x).sum(axes[bool(abs(ord) != 1)], keepdims=True)
    return _of_vectors(sums, math.copysign(math.inf, ord), axes, keepdims)


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    if axis is None:
        names = ("fro", "f") if x.ndim == 2 else (2,) if x.ndim == 1 else ()
        if ord is None or (not has_gradient(ord) and ord in names):
            return _euclidean(x, None, keepdims, is_dot=True)
        axis = tuple(range(x.ndim))
    elif not isinstance(axis, tuple):
        try:
            axis = (int(axis),)
        except ValueError as error:
            raise TypeError(f"norm: axis must be an integer or a tuple, got {axis!r}") from error
    # NumPy refuses a boolean only where it hands the axes to a sum as they came.
    if len(axis) == 1 or (not has_gradient(ord) and ord in (None, "fro", "f")):
        axis = as_shape(axis)
    if len(axis) == 1:
        return _of_vectors(x, ord, (normalize_axis_index(axis[0], x.ndim, "norm"),), keepdims)
    if len(axis) != 2:
        raise ValueError(f"norm: takes one or two axes, got {len(axis)}")
    return _of_matrices(x, ord, normalize_axis_tuple(axis, x.ndim, "norm"), keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    x = _inexact(x)
    if axis is not None and not isinstance(axis, tuple):
        return norm(x, ord, axis, keepdims)
    return _of_vectors(x, ord, axis and normalize_axis_tuple(as_shape(axis), x.ndim), keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)
