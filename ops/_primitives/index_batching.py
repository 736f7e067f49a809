"""The batching rules of indexing with arrays.

NumPy puts the axes of index arrays where the arrays stood if those are side by side, and else in
front. The batch axis is one more slice or one more array, so each rule ends in a transposition.
"""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Operator, get_op
from dispatch.rules.transforming import with_rank
from ops._core.base import Tensor
from ops._primitives.creation import arange
from ops._primitives.index_kernels import Index, axes_used
from ops._primitives.views import moveaxis

Marks = tuple[bool, ...]


def _for_batch(
    index: Index, marks: Marks, rank: int, size: int | None
) -> tuple[Index, list[int]] | None:
    """For an index into samples of `rank` axes: the index into their batch of `size`, or with None
    into a tensor that they share; and the order of axes that puts the batch first in its result.
    None if a mask decides the shape for each sample."""
    arrays = [(x, mark) for x, mark in zip(index, marks, strict=True) if isinstance(x, Tensor)]
    spare = rank - sum(map(axes_used, index))
    if not arrays or spare < 0 or any(x.dtype == bool and (m or not x.ndim) for x, m in arrays):
        return None
    places = [k for k, entry in enumerate(index) if isinstance(entry, Tensor | int)]
    count = max(1 if x.dtype == bool else x.ndim - mark for x, mark in arrays)
    widths = [spare if each is Ellipsis else int(k not in places) for k, each in enumerate(index)]
    is_adjacent = places[-1] - places[0] < len(places)
    before = sum(widths[: places[0]]) if is_adjacent else 0
    axes = list(range(1 + count + sum(widths) + spare * all(x is not Ellipsis for x in index)))
    if not any(marks):
        order = axes if is_adjacent else [count, *axes[:count], *axes[count + 1 :]]
        return (slice(None), *index), order
    entries = [with_rank(x, count) if mark else x for x, mark in zip(index, marks, strict=True)]
    if size is None:
        return tuple(entries), [before, *axes[:before], *axes[before + 1 :]]
    samples = with_rank(arange(size, device=arrays[0][0].device), count)
    middle = count + 1 + before
    order = [0, *axes[count + 1 : middle], *axes[1 : count + 1], *axes[middle:]]
    return (samples, *entries), order


def _is_whole(entry: Any) -> bool:
    return type(entry) is slice and entry == slice(None)


def gather(batched: tuple[Any, ...], x: Tensor, index: Index) -> Any:
    arrays = [place for place, entry in enumerate(index) if not _is_whole(entry)]
    is_plain = len(arrays) == 1 and len(index) < x.ndim and (x.ndim <= 3 or x.flags.c_contiguous)
    if is_plain and not any(batched[1]):
        entry = index[axis := arrays[0]]
        if isinstance(entry, Tensor) and entry.dtype.kind == "i" and entry.ndim:
            # In memory the batch comes first, and then as in NumPy the axes of the index.
            taken = get_op("ops::take")(x, entry, axis + 1)
            first, own = range(1, entry.ndim + 1), range(axis + 1, axis + entry.ndim + 1)
            return moveaxis(moveaxis(taken, own, first).copy(), first, own) if axis else taken
    found = _for_batch(index, batched[1], x.ndim - batched[0], len(x) if batched[0] else None)
    return (
        NotImplemented if found is None else get_op("ops::index")(x, found[0]).transpose(found[1])
    )


def last_writes(batched: tuple[Any, ...], index: Index, shape: tuple[int, ...]) -> Any:
    size = len(index[batched[0].index(True)])
    if (found := _for_batch(index, batched[0], len(shape), size)) is None:
        return NotImplemented
    return get_op("ops::last_writes")(found[0], (size, *shape)).transpose(found[1])


def put(
    index_put_: Operator,
    batched: tuple[Any, ...],
    x: Tensor,
    index: Index,
    values: Any,
    combine: str | None,
) -> Any:
    if (found := _for_batch(index, batched[1], x.ndim - 1, len(x))) is None:
        return NotImplemented
    index, order = found
    if values is not None and values.ndim:
        values = values if batched[2] else values[None]
        if values.ndim > len(order):
            return NotImplemented
        values = with_rank(values, len(order) - 1).transpose(numpy.argsort(order).tolist())
    return index_put_(x, index, values, combine)
