"""Indexing with arrays and masks, and what may be assigned. Basic indexing is in _tensor.pyx."""

from __future__ import annotations

import functools
from typing import Any

import numpy

from dispatch import DispatchKey, Layout, Operator, Region, get_op
from dispatch.kernels.transforming import is_batched, level_of, plain_tensor
from dispatch.rules.expression import NUMBERS
from dispatch.tensor import device_of, from_number, is_scalar, make_view, read
from dispatch.transforms.selections import Selection, batched_mask, is_ragged
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import (
    as_tensor,
    asarray,
    cast,
    has_gradient,
    is_in_shared_memory,
    warn_if_imaginary_is_lost,
)
from ops._core.door import is_foreign
from ops._core.keys import as_index
from ops._core.library import define, library
from ops._direct.indexing import combined_at
from ops._elementwise import select_where
from ops._primitives import index_batching
from ops._primitives.creation import arange, zeros
from ops._primitives.index_kernels import (
    Index,
    along,
    axes_used,
    find_last_writes,
    take,
    take_in_order,
    take_meta,
)
from ops._primitives.pieces import Piece
from ops._primitives.region_writes import (
    add_at_offsets,
    check_linear,
    overlapping_axes,
    overwritable,
)
from ops._primitives.regions import copy_, index_put_, view_copy
from ops._primitives.views import broadcast_to

__all__ = ["nonzero"]

_LINEAR = ("add", "subtract")


def _one_entry_per_axis(index: Index, ndim: int) -> list[Any]:
    entries: list[Any] = []
    for entry in index:
        is_mask = isinstance(entry, Tensor) and entry.dtype == bool and entry.ndim
        entries += nonzero(entry) if is_mask else [entry]
    # An ellipsis stays, since it keeps arrays apart even when it stands for no axis.
    place = next((k for k, entry in enumerate(entries) if entry is Ellipsis), len(entries))
    entries[place:place] = [slice(None)] * (ndim - sum(map(axes_used, entries)))
    return entries


def _coordinates(shape: tuple[int, ...], index: Index, device: str) -> list[Tensor]:
    """For each axis, where on it the selected elements lie, in a shape that broadcasts to theirs.

    Each comes from indexing a stand-in that has the selected positions on that axis and one
    element on the others, so NumPy's rules place the axes and nothing costs the size of `shape`.
    """
    entries = _one_entry_per_axis(index, len(shape))
    places = [place for place, entry in enumerate(entries) if axes_used(entry)]
    lines, first, every = [], list(entries), list(entries)
    for place, size in zip(places, shape, strict=True):
        entry = entries[place]
        if type(entry) is slice:
            lines.append(arange(*entry.indices(size), device=device))
            first[place] = every[place] = slice(None)
        else:
            entry = asarray(entry, numpy.intp, device=device)
            lines.append(entry.reshape(-1) % size)
            first[place] = zeros((1,) * entry.ndim, numpy.intp, device=device)
            every[place] = arange(entry.size, device=device).reshape(entry.shape)
    return [
        gather(
            line.reshape([line.size if each == place else 1 for each in places]),
            (*first[:place], every[place], *first[place + 1 :]),
        )
        for place, line in zip(places, lines, strict=True)
    ]


class _IndexPiece(Piece):
    """The gradient of what `index` picks from a tensor, or from a region of it."""

    def __init__(self, grad: Tensor, index: Index, region: Region | None = None) -> None:
        self.grad, self.size, self.index, self.region = grad, grad.size, index, region

    def within(self, region: Region) -> Piece:
        if self.region is not None:
            return super().within(region)
        check_linear(region)
        return _IndexPiece(self.grad, self.index, region)

    def add_to(self, total: Tensor) -> Tensor:
        if (region := self.region) is None:
            return index_put_(overwritable(total, total.layout), self.index, self.grad, "add")
        view, total = region.view, overwritable(total, region.base)
        if overlapping_axes(view):
            lines = _coordinates(view.shape, self.index, total.device)
            offsets = sum(line * stride for line, stride in zip(lines, view.strides, strict=True))
            add_at_offsets(total, as_tensor(offsets + region.offset), self.grad)
        else:
            index_put_(make_view(total, view, region.offset), self.index, self.grad, "add")
        return total


_take_on_gpu = gpu.indexing.kernel("take")
gather = define(
    "index(Tensor x, Index index) -> Tensor",
    kernel=take,
    cuda=_take_on_gpu,
    meta=take_meta,
    derivative=lambda grad, index: _IndexPiece(grad, index),
    linear="x",
    batching=index_batching.gather,
)


def _taken_for_batch(batched: tuple[bool, ...], x: Tensor, indices: Tensor, axis: int) -> Any:
    if not batched[1]:
        return take_along(x, indices, axis + 1)
    marks = (*[False] * axis, True)
    found = index_batching.gather((batched[0], marks), x, along(axis, indices))
    return found if found is NotImplemented or found.flags.c_contiguous else found.copy()


# Indexing puts the indexed axis outermost in memory. This gives C order, with no second pass.
take_along: Operator = define(
    "take(Tensor x, Tensor indices, int axis) -> Tensor",
    kernel=take_in_order,
    cuda=lambda xp, x, at, axis: xp.ascontiguousarray(_take_on_gpu(xp, x, along(axis, at))),
    meta=lambda x, indices, axis: take_meta(x, along(axis, indices)),
    derivative={"x": lambda grad, indices, axis: _IndexPiece(grad, along(axis, indices))},
    linear="x",
    batching=_taken_for_batch,
)
last_writes = define(
    "last_writes(Index index, int[] shape) -> Tensor",
    kernel=find_last_writes,
    cuda=gpu.indexing.kernel("last_writes"),
    meta=lambda index, shape: take_meta(Layout(shape, bool), index),
    batching=index_batching.last_writes,
)


def _check_differentiable(region: Region, combine: str | None) -> None:
    check_linear(region)
    if combine is not None and combine not in _LINEAR:
        raise NotImplementedError(
            f"backward: index_put_ has no derivative for {combine!r}; use ops.{combine}.at"
        )


def _linear_arguments(base: Any, region: Region, index: Index, values: Any, combine: Any) -> str:
    _check_differentiable(region, combine)
    return "base values"


def _by_base(grad: Tensor, region: Region, index: Index, combine: str | None) -> Tensor:
    _check_differentiable(region, combine)
    if combine is None:
        grad = overwritable(grad, region.base)
        assign_at(make_view(grad, region.view, region.offset), index, 0)
    return grad


def _by_values(grad: Tensor, region: Region, index: Index, combine: str | None) -> Any:
    _check_differentiable(region, combine)
    picked = gather(view_copy(grad, region), index)
    if combine is not None:
        return picked if combine == "add" else -picked
    if all(each.size == 1 or each.dtype == bool for each in index if isinstance(each, Tensor)):
        return picked
    return select_where(last_writes(index, region.view.shape), picked, 0)


define(
    "index_scatter(Tensor base, Region region, Index index, Tensor? values, str? combine)"
    " -> Tensor",
    scatter_of=index_put_,
    derivative={"base": _by_base, "values": _by_values},
    linear=_linear_arguments,
    batching=functools.partial(index_batching.put, index_put_),
)


def _with_selected(x: Tensor, view: Tensor, index: Index) -> Tensor:
    return index_put_(x, index, view, None)


# `x[i]` under `vmap`, where each sample has its own integer. It is a view, as it is in a loop.
select_each = define("select_each(Tensor(a) x, Index index) -> Tensor(a)", inverse=_with_selected)
library.impl(select_each, DispatchKey.Composite, lambda x, index: gather(x, index))


def gather_or_select(x: Tensor, index: Index) -> Any:
    """For an index that may hold one sample of a batch."""
    if (mask := batched_mask(index)) is not None and is_ragged(mask):
        return Selection.of(x, index)
    tensors = [entry for entry in index if isinstance(entry, Tensor)]
    is_basic = all(is_scalar(each) and each.dtype != bool and level_of(each) for each in tensors)
    is_element = len(index) == x.ndim and all(isinstance(each, Tensor | int) for each in index)
    return select_each(x, index) if is_basic and not is_element else gather(x, index)


_nonzero = define(
    "nonzero(Tensor x) -> Tensor[]",
    kernel=lambda xp, x: xp.nonzero(x),
    cuda=gpu.routines.kernel("nonzero"),
)


def nonzero(a: Any) -> tuple[Tensor, ...]:
    return tuple(_nonzero(a))


def _may_not_fit(value: Tensor, x: Tensor) -> bool:
    """NumPy checks that a scalar fits a signed integer, where it would just cast an array."""
    is_checked = is_scalar(value) and x.dtype.kind == "i" and value.device != "meta"
    return is_checked and not numpy.can_cast(value.dtype, x.dtype)


def stored(x: Tensor, value: Any, is_element: bool) -> Tensor:
    """`assignable` for a basic index, through which NumPy checks that a scalar fits."""
    if isinstance(value, Tensor) and _may_not_fit(value, x):
        if is_batched(value):
            for each in read(plain_tensor(value)).ravel():
                from_number(each, x.layout.code, device_of(x))
        else:
            value = read(value)[()]
    # For one element, NumPy asks a subclass for its number: that of `ma.masked` is NaN.
    is_asked = is_element and isinstance(value, numpy.ndarray) and is_foreign(value)
    if isinstance(value, numpy.number) or is_asked:
        return from_number(value, x.layout.code, device_of(x))
    return assignable(x, value, is_element)


def assignable(x: Tensor, value: Any, is_element: bool = False) -> Tensor:
    """What NumPy makes of the right side of an assignment to part of `x`."""
    if type(value) in NUMBERS:
        return from_number(value, x.layout.code, device_of(x))
    if isinstance(value, numpy.number):
        value = as_tensor(value, x)
    if isinstance(value, numpy.ndarray):
        value = as_tensor(value) if not is_foreign(value) else asarray(value, x.dtype, copy=True)
    elif not isinstance(value, Tensor):
        if is_element and x.dtype.kind in "iu" and isinstance(value, list | tuple):
            raise TypeError(f"setitem: an integer element cannot be a {type(value).__name__}")
        value = asarray(value, x.dtype, device=x.device)
    if is_element and value.ndim:
        raise ValueError("setitem: setting an array element with a sequence")
    if value.dtype == x.dtype:
        return value
    warn_if_imaginary_is_lost(value, x.dtype)
    return cast(value, x.dtype)


def assign_at(x: Tensor, index: Index, value: Any) -> None:
    value, mask = value if type(value) is Selection else assignable(x, value), index[0]
    is_fill = len(index) == 1 and not value.ndim and mask.dtype == bool and mask.shape == x.shape
    if is_fill and not is_in_shared_memory(x):
        # This form fuses with whatever made the mask.
        copy_(x, select_where(mask, value, x))
    elif batched_mask(index) is not None and (target := Selection.of(x, index)).fits(value):
        target.assign(x, index, value)
    else:
        index_put_(x, index, value.refuse() if type(value) is Selection else value, None)


def _update_in_rounds(op: Operator, x: Tensor, index: Index, operands: list[Tensor]) -> None:
    """Round k applies the operator wherever an element is selected for the kth time."""
    shape = gather(x, index).shape
    if not x.ndim:
        x, index = x[None], (zeros(shape, numpy.intp, device=x.device),)
    operands = [broadcast_to(each, shape).reshape(-1) for each in operands]
    lines = [read(line) for line in _coordinates(x.shape, index, x.device)]
    places = numpy.ravel(numpy.ravel_multi_index(lines, x.shape))
    order = numpy.argsort(places, kind="stable")
    distinct, starts, counts = numpy.unique(places[order], return_index=True, return_counts=True)
    key = numpy.unravel_index(distinct, x.shape)
    values, slots = x[key], numpy.arange(distinct.size)
    for turn in range(counts.max(initial=0)):
        slots = slots[counts[slots] > turn]
        values[slots] = op(values[slots], *[each[order[starts[slots] + turn]] for each in operands])
    x[key] = values


def update_at(name: str, x: Tensor, key: Any, operand: Any) -> None:
    """`ufunc.at`: apply an operator in place at some indices, once for each time they occur."""
    if name in _LINEAR and combined_at(x, key, operand, name == "add"):
        return None
    op, index = get_op(f"ops::{name}"), as_index(x, key)
    operands = [] if operand is None else [as_tensor(operand, x)]
    if len(operands) + 1 != len(op.schema.arguments):
        wanted = "no second operand" if operands else "a second operand"
        raise ValueError(f"{name}.at: takes {wanted}")
    if name in _LINEAR:
        if numpy.result_type(x.dtype, operands[0].dtype) == x.dtype:
            operands = [cast(operands[0], x.dtype)]
    elif not isinstance(getattr(numpy, name, None), numpy.ufunc) or any(
        map(has_gradient, (x, *operands))
    ):
        return _update_in_rounds(op, x, index, operands)
    else:
        # NumPy would find a negative integer power half way through writing.
        op(zeros((), x.dtype, device=x.device), *operands)
    index_put_(x, index, operands[0] if operands else None, name)


def line_key(name: str, a: Tensor, indices: Any, axis: int) -> tuple[Any, ...]:
    """The index that picks `indices` along one axis, in each line of `a`."""
    indices = asarray(indices, device=a.device)
    if indices.dtype.kind not in "iu":
        raise IndexError(f"{name}: indices must be integers, got {indices.dtype}")
    if indices.ndim != a.ndim:
        raise ValueError(f"{name}: indices need {a.ndim} dimensions, got shape {indices.shape}")
    # An index may have one array fewer than a tensor may have axes.
    key: list[Any] = [0] * a.ndim
    for k, size in enumerate(a.shape):
        if k == axis:
            key[k] = indices
        elif size != 1:
            key[k] = arange(size, device=a.device)[(..., *[None] * (a.ndim - 1 - k))]
    return tuple(key)
