"""Indexing with arrays. Each index becomes slices, and one array of row numbers in a matrix."""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch import Region
from ops._onnx.builder import Builder, Unsupported, Value
from ops._onnx.elementwise import formula, select, widened
from ops._onnx.regions import updated, with_slice
from ops._primitives.index_kernels import along, axes_used

_REDUCTIONS = {"add": "add", "multiply": "mul", "maximum": "max", "minimum": "min"}


def _is_mask(entry: Any) -> bool:
    return isinstance(entry, Value) and entry.dtype == bool


def _by_axis(
    g: Builder, shape: tuple[int, ...], index: tuple[Any, ...]
) -> tuple[dict[int, range], dict[int, Value]]:
    """The slices of an index, and its integers and arrays of them."""
    ranges, arrays, axis = {}, {}, 0
    for entry in index:
        if isinstance(entry, slice):
            ranges[axis] = range(shape[axis])[entry]
        elif axes_used(entry) and not _is_mask(entry):
            given = entry if isinstance(entry, Value) else g.constant(entry)
            arrays[axis] = g.cast(given, numpy.int64)
        axis += len(shape) - sum(map(axes_used, index)) if entry is ... else axes_used(entry)
    return ranges, arrays


def checks(g: Builder, shape: tuple[int, ...], index: tuple[Any, ...]) -> list[Value]:
    """Values that fail the run if the index is out of range."""
    arrays = _by_axis(g, shape, index)[1]
    is_empty = any(0 in each.shape for each in arrays.values())
    return [] if is_empty else [g.place(each, shape[axis]) for axis, each in arrays.items()]


class _Selection:
    """`x[index]` is `matrix(x)[rows]`, with its axes arranged as NumPy would have them.

    The matrix has the indexed axes for its rows, and the sliced ones for its columns.
    """

    def __init__(self, g: Builder, shape: tuple[int, ...], index: tuple[Any, ...]) -> None:
        if any(map(_is_mask, index)):
            raise Unsupported(
                "the shape of a masked selection depends on values; use where(mask, a, b)"
            )
        self.g = g
        self.ranges, arrays = _by_axis(g, shape, index)
        others = [k for k in range(len(shape)) if k not in arrays]
        self.order = [*arrays, *others]
        self.sizes = [len(self.ranges.get(k, range(shape[k]))) for k in self.order]
        self.rest = self.sizes[len(arrays) :]
        self.height, self.width = math.prod(self.sizes[: len(arrays)]), math.prod(self.rest)
        rows = g.constant(0, numpy.int64)
        for k, array in arrays.items():
            if len(arrays) == 1:
                rows = array
            else:
                # Each is checked by itself, since a bad one can add up to a good row number.
                rows = formula(g, "rows * n + k", rows=rows, n=shape[k], k=g.place(array, shape[k]))
        self.batch, self.count = rows.shape, math.prod(rows.shape)
        self.rows = g.reshape(rows, [self.count])
        # Arrays that stand side by side leave their axes where they stood. Others put them first.
        places = [k for k, x in enumerate(index) if axes_used(x) and not isinstance(x, slice)]
        self.at = min(arrays) if arrays and places[-1] - places[0] < len(places) else 0
        stand_ins = [numpy.broadcast_to(0, x.shape) if isinstance(x, Value) else x for x in index]
        self.shape = numpy.shape(numpy.empty(shape, "V0")[tuple(stand_ins)])

    def matrix(self, x: Value) -> Value:
        x = self.g.transpose(self.g.slice(x, self.ranges), self.order)
        return self.g.reshape(x, [self.height, self.width])

    def _groups(self) -> tuple[int, int]:
        return math.prod(self.rest[: self.at]), math.prod(self.rest[self.at :])

    def arranged(self, picked: Value) -> Value:
        """The selection, from a matrix of the picked rows."""
        if self.at:
            picked = self.g.reshape(picked, [self.count, *self._groups()])
            picked = self.g.transpose(picked, [1, 0, 2])
        return self.g.reshape(picked, self.shape)

    def as_rows(self, values: Value) -> Value:
        values = self.g.broadcast(values, self.shape)
        if self.at:
            before, after = self._groups()
            values = self.g.reshape(values, [before, self.count, after])
            values = self.g.transpose(values, [1, 0, 2])
        return self.g.reshape(values, [self.count, self.width])

    def last_writers(self) -> Value:
        """For each row number, where it stands last."""
        g = self.g
        nothing = g.broadcast(g.constant(0, numpy.int64), [self.height])
        latest = g.op("ScatterElements", nothing, self.rows, g.arange(self.count), reduction="max")
        return g.op("Gather", latest, self.rows)


def gather(g: Builder, x: Value, index: tuple[Any, ...]) -> Value:
    selection = _Selection(g, x.shape, index)
    return selection.arranged(g.op("Gather", selection.matrix(x), selection.rows))


def take(g: Builder, x: Value, indices: Value, axis: int) -> Value:
    return gather(g, x, along(axis, indices))


def last_writes(g: Builder, index: tuple[Any, ...], shape: tuple[int, ...]) -> Value:
    found = _Selection(g, shape, index)
    is_last = g.reshape(
        g.op("Equal", found.last_writers(), g.arange(found.count)), [found.count, 1]
    )
    return found.arranged(g.broadcast(is_last, [found.count, found.width]))


def _filled(g: Builder, x: Value, index: tuple[Any, ...], value: Value) -> Value | None:
    """`x[:, mask] = number` and the like, which keep their shape whatever the mask holds."""
    others = [each for each in index if each is not ... and each != slice(None)]
    if len(others) != 1 or not _is_mask(mask := others[0]) or math.prod(value.shape) != 1:
        return None
    place = index.index(mask)
    if ... in index[:place]:
        place = x.ndim - sum(map(axes_used, index[place:]))
    mask = g.reshape(mask, mask.shape + (1,) * (x.ndim - place - mask.ndim))
    return select(g, mask, g.reshape(g.cast(value, x.dtype), ()), x)


def put(g: Builder, x: Value, index: tuple[Any, ...], values: Any, combine: str | None) -> Value:
    if combine is None and (filled := _filled(g, x, index, values)):
        return filled
    found = _Selection(g, x.shape, index)
    if not found.count * found.width:
        return x
    if combine == "subtract":
        values, combine = formula(g, "-values", values=values), "add"
    if combine and (combine not in _REDUCTIONS or values.dtype != x.dtype or x.dtype == bool):
        raise Unsupported(f"ONNX has no scatter for {combine}.at with these dtypes")
    dtype = widened(x.dtype) if combine else x.dtype
    new = found.as_rows(g.cast(values, dtype))
    if combine is None and found.count > 1:
        # ONNX leaves repeated indices undefined, so each gets the value that NumPy would leave.
        new = g.op("Gather", new, found.last_writers())
    rows = g.broadcast(g.reshape(found.rows, [found.count, 1]), new.shape)
    reduction = _REDUCTIONS[combine] if combine else "none"
    matrix = g.op("ScatterElements", g.cast(found.matrix(x), dtype), rows, new, reduction=reduction)
    block = g.reshape(g.cast(matrix, x.dtype), found.sizes)
    return with_slice(g, x, found.ranges, g.transpose(block, numpy.argsort(found.order).tolist()))


def scatter(g: Builder, base: Value, region: Region, *rest: Any) -> Value:
    return updated(g, base, region, lambda old: put(g, old, *rest))
