"""Indexing with arrays and masks, on a back end's own arrays and on shapes alone."""

from __future__ import annotations

import math
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.rules.expression import broadcast_shape
from ops._primitives.host import add_rows, uncopied

Index = tuple[Any, ...]

_LONG_COLUMN = 8
_MOST_VISITED = 100_000
_WHOLE = slice(None)


def along(axis: int, entry: Any) -> Index:
    """The key that applies `entry` to one axis."""
    return (*(slice(None),) * axis, entry)


def has_mask(index: Index) -> bool:
    return any(isinstance(entry, Tensor) and entry.dtype == bool for entry in index)


def _selected_shape(shape: tuple[int, ...], index: Index, given: Any = None) -> Any:
    """NumPy's answer, or its error, for stand-ins that take no memory. Those for the index's arrays
    have the shape `given`, or else their own. None means a scalar."""
    stand_ins = tuple(
        numpy.broadcast_to(numpy.intp(0), given or entry.shape)
        if isinstance(entry, Tensor)
        else entry
        for entry in index
    )
    result = numpy.empty(shape, "V0")[stand_ins]
    return result.shape if isinstance(result, numpy.ndarray) else None


def _large_selected_shape(shape: tuple[int, ...], index: Index) -> Any:
    """NumPy visits each selected element, even if it has no bytes. Two empty selections that differ
    in one axis show where the arrays' own axes go."""
    try:
        common = broadcast_shape(*[entry.shape for entry in index if isinstance(entry, Tensor)])
    except ValueError:
        common = ()
    if not common:
        return _selected_shape(shape, index)
    one, two = (_selected_shape(shape, index, (0, size)) for size in (1, 2))
    place = next(axis for axis in range(len(one)) if one[axis] != two[axis])
    return (*one[: place - 1], *common, *one[place + 1 :])


def take_meta(x: Tensor | Layout, index: Index) -> Any:
    if has_mask(index):
        raise RuntimeError(
            "the shape of a masked result depends on values, which meta tensors lack"
        )
    most = x.size * math.prod(entry.size for entry in index if isinstance(entry, Tensor))
    find = _large_selected_shape if most > _MOST_VISITED else _selected_shape
    return find(x.shape, index), x.dtype


def put_meta(x: Tensor, index: Index, values: Tensor | None, combine: str | None) -> None:
    if not has_mask(index):
        shape = take_meta(x, index)[0] or ()
        if values is not None:
            values.layout.broadcast_strides(Layout(shape, bool))


def _rows(x: Any, index: Index) -> Any:
    """The array of row numbers, if that is all that the index is and `x` is stored by rows."""
    rows = index[0] if 0 < len(index) <= x.ndim and x.flags.c_contiguous else None
    if type(rows) is not numpy.ndarray or rows.dtype.kind != "i" or not rows.ndim:
        return None
    for entry in index[1:]:
        if type(entry) is not slice or entry != _WHOLE:
            return None
    return rows if rows.flags.c_contiguous else None


def take(xp: Any, x: Any, index: Index) -> Any:
    rows = _rows(x, index) if x.ndim > 1 and x.size else None
    return x[index] if rows is None else x.take(uncopied(rows), 0)


def take_in_order(xp: Any, x: Any, indices: Any, axis: int) -> Any:
    """NumPy's `take` would copy all of an array that is not contiguous."""
    if x.flags.c_contiguous and x.flags.aligned and x.size:
        return x.take(uncopied(indices), axis)
    return numpy.asarray(x[along(axis, indices)], order="C")


def _broadcast(values: Any, shape: tuple[int, ...]) -> Any:
    return values if values.shape == shape else numpy.broadcast_to(values, shape)


def _added_across(x: Any, index: Index, values: Any) -> bool:
    """For `x[:, i, j]`, as in the backward of a convolution: each place adds a whole column."""
    arrays = index[1:]
    is_across = len(index) == x.ndim > 1 and type(index[0]) is slice and index[0] == _WHOLE
    if not (is_across and x.flags.c_contiguous and len(x) >= _LONG_COLUMN):
        return False
    if not all(type(each) is numpy.ndarray and each.dtype.kind == "i" for each in arrays):
        return False
    places = numpy.asarray(numpy.arange(x[0].size).reshape(x.shape[1:])[arrays])
    matrix, values = x.reshape(len(x), -1), _broadcast(values, (len(x), *places.shape))
    if values.flags.c_contiguous:
        add_rows(x.reshape(-1), places, values, len(x))
        return True
    columns = matrix.T.copy()
    add_rows(columns, places, numpy.moveaxis(values, 0, -1))
    matrix[...] = columns.T
    return True


def _added_quickly(x: Any, index: Index, values: Any) -> bool:
    """`numpy.add.at` by a faster way with the same order of additions, if there is one."""
    if x.dtype != values.dtype or x.dtype.char not in "fd":
        return False
    if (rows := _rows(x, index)) is not None:
        add_rows(x, rows, _broadcast(values, rows.shape + x.shape[1:]))
        return True
    # Numbering all the elements must not cost much more than the additions do.
    if not x.flags.forc or not 0 < x.size <= 8 * values.size:
        return False
    if _added_across(x, index, values):
        return True
    order: Any = "C" if x.flags.c_contiguous else "F"
    places = numpy.asarray(numpy.arange(x.size).reshape(x.shape, order=order)[index])
    add_rows(x.ravel(order), places, _broadcast(values, places.shape))
    return True


def _is_paired(x: Any, index: Index, values: Any) -> bool:
    """Whether this is one value for each place in a vector, which NumPy's `at` is quick at."""
    places = index[0] if len(index) == x.ndim == values.ndim == 1 else None
    return type(places) is numpy.ndarray and places.dtype != bool and places.shape == values.shape


def _apart(x: Any, operand: Any) -> Any:
    """Operands can overlap `x` when its memory is shared, and NumPy does not always notice."""
    overlaps = type(operand) is numpy.ndarray and numpy.may_share_memory(x, operand)
    return operand.copy() if overlaps else operand


def put(xp: Any, x: Any, index: Index, values: Any, combine: str | None) -> None:
    index, values = tuple([_apart(x, entry) for entry in index]), _apart(x, values)
    if combine is None:
        x[index] = values
    elif values is None:
        getattr(xp, combine).at(x, index)
    elif _is_paired(x, index, values):
        getattr(xp, combine).at(x, index, values)
    elif combine != "add" or not _added_quickly(x, index, values):
        if values.ndim:
            # NumPy reads past the end of a 1-D operand that it should have broadcast.
            values = _broadcast(values, _selected_shape(x.shape, index) or ())
        getattr(numpy, combine).at(x, index, values)


def axes_used(entry: Any) -> int:
    if entry is None or entry is Ellipsis:
        return 0
    return entry.ndim if getattr(entry, "dtype", None) == numpy.bool else 1


def _without_slices(index: Index, shape: tuple[int, ...]) -> tuple[Index, list[int]]:
    """The index and the shape, with one element left on each axis that no array indexes."""
    entries, sizes, axis = list(index), [1] * len(shape), 0
    for place, entry in enumerate(index):
        used = len(shape) - sum(map(axes_used, index)) if entry is Ellipsis else axes_used(entry)
        if type(entry) in (int, slice):
            entries[place] = 0 if type(entry) is int else _WHOLE
        elif entry is not Ellipsis:
            sizes[axis : axis + used] = shape[axis : axis + used]
        axis += used
    return tuple(entries), sizes


def find_last_writes(xp: Any, index: Index, shape: tuple[int, ...]) -> Any:
    """For each selected element, whether no later one is at the same place."""
    nothing = xp.zeros((), bool)
    selected = xp.broadcast_to(nothing, shape)[index]
    index, sizes = _without_slices(index, shape)
    marks = xp.broadcast_to(nothing, sizes)[index]
    marks = xp.arange(marks.size, dtype=numpy.min_scalar_type(marks.size)).reshape(marks.shape)
    # Only the entries that are written are ever touched, so the size of the scratch takes no time.
    scratch = xp.empty(sizes, marks.dtype)
    scratch[index] = marks
    return xp.broadcast_to(scratch[index] == marks, selected.shape)
