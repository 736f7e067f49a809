"""A ufunc's `reduce`, `accumulate` and `reduceat` as one call for each slice, which is slower than
NumPy's loop but can be differentiated."""

from __future__ import annotations

import functools
import itertools
import operator
from typing import Any

from numpy.lib.array_utils import normalize_axis_index

from ops._joining import stack
from ops._reductions import as_axes
from ops._tensor import Tensor
from ops._views import expand_dims, moveaxis


def reduce(ufunc: Any, x: Tensor, axis: Any, keepdims: bool) -> Tensor:
    axes = as_axes("reduce", axis, x.ndim)
    if len(axes) > 1:
        # NumPy refuses this if the order matters.
        ufunc.original.reduce([[1.0]], (0, 1))
    for each in sorted(axes, reverse=True):
        x = functools.reduce(ufunc, moveaxis(x, each, 0))
    return expand_dims(x, axes).copy() if keepdims else x.copy()


def accumulate(ufunc: Any, x: Tensor, axis: int) -> Any:
    return stack(list(itertools.accumulate(moveaxis(x, axis, 0), ufunc)), axis)


def reduce_at(ufunc: Any, x: Tensor, indices: Any, axis: int) -> Any:
    lines = moveaxis(x, normalize_axis_index(axis, x.ndim, "reduceat"), 0)
    starts = list(map(operator.index, indices))
    if not all(0 <= start < len(lines) for start in starts):
        raise IndexError(f"reduceat: an index is out of bounds for {len(lines)} elements")
    spans = itertools.pairwise([*starts, len(lines)])
    return stack([ufunc.reduce(lines[start : max(stop, start + 1)]) for start, stop in spans], axis)
