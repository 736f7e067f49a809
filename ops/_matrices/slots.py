"""Where a value counts the vectors of a factoring, as views, indexing and writes move its elements.

v               its last axis counts them
v.T.ravel()     so does its only axis, in steps of len(v)
v[:, 2]         none does, as one vector has been picked
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy

from dispatch import Region, Tensor
from ops._primitives.index_kernels import Index

Shape = tuple[int, ...]


class Slot(NamedTuple):
    """Place `k` on `axis`, which is negative, belongs to the vector `k // step % length`."""

    axis: int
    step: int
    length: int

    def overlaps(self, other: Slot) -> bool:
        """Those of a flattened matrix share an axis, and yet count apart."""
        ends = self.step * self.length, other.step * other.length
        return self == other or (self.axis == other.axis and max(self.step, other.step) < min(ends))


def whole(axis: int, shape: Shape) -> Slot:
    return Slot(axis, 1, shape[axis])


def picked(slot: Slot, region: Region, distance: int = 0) -> int:
    """The vector that a view's first element belongs to, or the one that many bytes further."""
    base = region.base
    place = (region.offset + distance) // base.strides[slot.axis] % base.shape[slot.axis]
    return place // slot.step % slot.length


def viewed(slot: Slot, region: Region) -> list[Slot]:
    """A slot of the base, as those of the view."""
    found, view = [], region.view
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True), -view.ndim):
        if size == 1 or not stride:
            continue
        across = region.base.strides[slot.axis] * slot.step // abs(stride)
        # A diagonal moves along several axes of the base at once, by one place on each.
        for step in (min(max(each, 1), size - 1) for each in (across, slot.step)):
            if picked(slot, region, step * stride) != picked(slot, region):
                found.append(Slot(axis, step, min(slot.length, math.ceil(size / step))))
                break
    return found


def written(region: Region) -> dict[int, list[int]]:
    """For each axis of the base, those of the view that move along it."""
    base = region.base
    return {
        axis: [each.axis for each in viewed(whole(axis, base.shape), region)]
        for axis in range(-base.ndim, 0)
        if base.shape[axis] > 1
    }


def _small(shape: Shape) -> Shape:
    return tuple(min(size, 2) for size in shape)


def _stand_in(entry: Any) -> Any:
    """An entry that reads no value, and differs along each axis along which this one may."""
    if not isinstance(entry, Tensor):
        return slice(None) if type(entry) is slice else 0 if type(entry) is int else entry
    shape = _small(entry.shape)
    if entry.dtype == bool:
        # Its two far corners, which are as many as an array beside it has along an axis.
        mask = numpy.zeros(shape, bool)
        mask.flat[[0, -1]] = True
        return mask
    return -(sum(numpy.indices(shape, sparse=True)) % 2)


def gathered(base: Shape, index: Index, result: Shape) -> dict[int, set[int]]:
    """For each axis of the base, those of `base[index]` that move along it."""
    key, found = tuple(map(_stand_in, index)), {}
    for axis, places in enumerate(numpy.indices(_small(base), sparse=True), -len(base)):
        taken = numpy.broadcast_to(places, _small(base))[key]
        moving = [k for k in range(-len(result), 0) if numpy.diff(taken, axis=k).any()]
        found[axis] = {k for k in moving if result[k] > 1}
    return found
