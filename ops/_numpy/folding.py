"""A ufunc's `reduce`, `accumulate` and `reduceat` as one call for each slice, which is slower than
NumPy's loop but can be differentiated."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from typing import Any

import numpy

from dispatch.autograd import no_grad
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import is_batched
from dispatch.rules.reduction import REDUCERS
from dispatch.tools.watch import watcher
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, unboxed
from ops._elementwise import hypot, select_where, sqrt
from ops._numpy.ordering import argsort
from ops._numpy.selection import take_along_axis
from ops._primitives.joining import concatenate, stack
from ops._primitives.reductions import ufunc_axes
from ops._primitives.views import broadcast_to, expand_dims, moveaxis, reshape
from ops._ufunc import laid_out_like, with_value


def _one_axis(name: str, x: Tensor, axis: Any) -> int:
    axes = ufunc_axes(name, axis, x.ndim)
    if len(axes) != 1:
        raise ValueError(f"{name}: takes one axis, got {axis} for shape {x.shape}")
    return axes[0]


def _slices(x: Tensor, axes: tuple[int, ...]) -> Tensor:
    moved = moveaxis(x, axes, range(len(axes)))
    return reshape(moved, (math.prod(moved.shape[: len(axes)]), *moved.shape[len(axes) :]))


def _reduce(
    ufunc: Any, x: Tensor, axis: Any, keepdims: bool, where: Any = True, **options: Any
) -> Tensor:
    axes = ufunc_axes("reduce", axis, x.ndim)
    if len(axes) > 1:
        # NumPy refuses this if the order matters.
        ufunc.original.reduce(numpy.ones((1, 1)), (0, 1))
    slices, initial = _slices(x, axes), options.get("initial", ufunc.identity)
    if initial is not None:
        total = broadcast_to(asarray(initial, x.dtype, device=x.device), slices.shape[1:])
    elif len(slices) and where is True:
        total, slices = slices[0], slices[1:]
    else:
        raise ValueError(f"{ufunc.__name__}.reduce: has no identity, so this call needs initial=")
    if ufunc is hypot and initial is not None:
        if where is not True:
            slices, where = _slices(select_where(where, x, 0), axes), True
        # A running total of zero would be a kink that the whole does not have.
        slices = take_along_axis(slices, argsort(-abs(cut(slices)), 0), 0)
    if where is True:
        total = functools.reduce(ufunc, slices, total)
    else:
        masks = _slices(broadcast_to(as_tensor(where, x), x.shape), axes)
        for each, mask in zip(slices, masks, strict=True):
            total = select_where(mask, ufunc(total, each), total)
    return unboxed((expand_dims(total, axes) if keepdims else total).copy())


def _accumulate(ufunc: Any, x: Tensor, axis: Any) -> Any:
    axis = _one_axis("accumulate", x, axis)
    if not x.size:
        return x.copy()
    lines = moveaxis(x, axis, 0)
    if ufunc is not hypot:
        return stack(list(itertools.accumulate(lines, ufunc)), axis)
    # A running total of zero is a kink that later totals do not have. So they get the leading zeros
    # apart, in a factor of one.
    is_leading = (lines != 0).cumsum(0) == 0
    totals = stack(list(itertools.accumulate(select_where(is_leading, 0, lines), hypot)))
    rest = (select_where(is_leading, lines, 0) ** 2).sum(0)
    totals = select_where(is_leading, 0, totals * sqrt(1 + rest / totals / totals))
    return moveaxis(concatenate([lines[:1], totals[1:]]), 0, axis)


def _reduceat(ufunc: Any, x: Tensor, indices: Any, axis: Any) -> Any:
    axis = _one_axis("reduceat", x, axis)
    lines, starts = moveaxis(x, axis, 0), list(map(operator.index, indices))
    if not all(0 <= start < len(lines) for start in starts):
        raise IndexError(f"reduceat: an index is out of bounds for {len(lines)} elements")
    if not starts:
        return moveaxis(lines[:0], 0, axis).copy()
    spans = itertools.pairwise([*starts, len(lines)])
    pieces = [lines[start : max(stop, start + 1)] for start, stop in spans]
    if ufunc.__name__ in REDUCERS:
        return stack([ufunc.reduce(piece) for piece in pieces], axis)
    if ufunc is hypot:
        return stack([ufunc.reduce(each) if len(each) > 1 else each[0] for each in pieces], axis)
    # Unlike `reduce`, this starts from the first element even if there is an identity.
    return stack([functools.reduce(ufunc, piece) for piece in pieces], axis)


_FOLDS: dict[str, Any] = {"reduce": _reduce, "accumulate": _accumulate, "reduceat": _reduceat}


def with_gradient(
    ufunc: Any, method: str, x: Tensor, args: tuple[Any, ...], options: dict[str, Any]
) -> Tensor:
    """A method in the dtype of `x`, with the bits of NumPy's loop, which may round otherwise."""
    is_inexact = x.dtype.kind in "fc"
    tracer = watcher()
    is_captured = tracer is not None and tracer.needs_graph
    if is_inexact and (x.device != "cpu" or is_captured or is_batched(x)):
        # Neither another device, a captured graph nor a batch can wait for NumPy.
        return _FOLDS[method](ufunc, x, *args, **options)
    with no_grad():
        value = as_tensor(ufunc.in_numpy(method, x, *args, dtype=x.dtype, **options))
    if not is_inexact:
        return value
    folded = _FOLDS[method](ufunc, x, *args, **options)
    if method != "accumulate" and ufunc.skips_elements and x.dtype.kind == "f":
        return laid_out_like(folded, value) if value.ndim else folded
    return with_value(folded, value)
