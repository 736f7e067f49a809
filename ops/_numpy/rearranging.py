"""Composites that change a tensor's shape, or move and repeat its elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch.autograd.escapes import lost_gradient
from dispatch.tensor import is_scalar
from dispatch.tools.callers import users_frame
from ops._core.base import Tensor
from ops._core.convert import (
    as_tensor,
    as_tensors,
    asarray,
    cast,
    copy,
    has_gradient,
    is_fortran,
    is_only_fortran,
    new_layout,
)
from ops._core.versions import NUMPY
from ops._interop.fallback import run_in_numpy
from ops._numpy.padding import pad
from ops._numpy.selection import take
from ops._primitives.creation import as_integer, as_shape, laid_out, zeros
from ops._primitives.index_kernels import along
from ops._primitives.joining import concatenate, join
from ops._primitives.views import (
    broadcast_to,
    flip,
    moveaxis,
    ravel,
    reshape,
    split,
    swapaxes,
    with_axis,
)

__all__ = [
    "append", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays",
    "column_stack", "delete", "dsplit", "dstack", "fliplr", "flipud", "hsplit", "hstack", "insert",
    "pad", "repeat", "resize", "roll", "rollaxis", "rot90", "row_stack", "tile", "trim_zeros",
    "vsplit", "vstack",
]  # fmt: skip


# NumPy assembles more elements than this, times the depth of the lists, by another method.
_LARGE_BLOCK = 2 * 512 * 512

_WORTH_BLOCKS = 1 << 17


def with_rank(x: Tensor, ndim: int) -> Tensor:
    return x if x.ndim >= ndim else x[(None,) * (ndim - x.ndim)]


def _with_depth(x: Tensor) -> Tensor:
    return x if x.ndim >= 3 else with_rank(x, 2)[..., None]


def _each(function: Callable[[Tensor], Tensor], arrays: Sequence[Any]) -> Any:
    results = tuple([function(each) for each in as_tensors(arrays)])
    return results[0] if len(results) == 1 else results


def atleast_1d(*arys: Any) -> Any:
    return _each(lambda x: with_rank(x, 1), arys)


def atleast_2d(*arys: Any) -> Any:
    return _each(lambda x: with_rank(x, 2), arys)


def atleast_3d(*arys: Any) -> Any:
    return _each(_with_depth, arys)


def hstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    pieces = [with_rank(each, 1) for each in as_tensors(tup)]
    return concatenate(
        pieces, int(bool(pieces) and pieces[0].ndim > 1), dtype=dtype, casting=casting
    )


def vstack(tup: Any, *, dtype: Any = None, casting: Any = "same_kind") -> Any:
    """Join arrays along their first axis, with a vector as one row."""
    pieces = [with_rank(each, 2) for each in as_tensors(tup)]
    return concatenate(pieces, 0, dtype=dtype, casting=casting)


row_stack = vstack


def dstack(tup: Any) -> Any:
    return concatenate([_with_depth(each) for each in as_tensors(tup)], 2)


def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else with_rank(x, 2).T for x in as_tensors(tup)], 1)


def _nesting(blocks: Any) -> tuple[int, list[Any]]:
    """The depth of the lists, and the blocks within them."""
    if isinstance(blocks, tuple):
        raise TypeError("block: arrange the blocks in lists, not tuples")
    if not isinstance(blocks, list):
        return 0, [blocks]
    found = [_nesting(each) for each in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("block: lists must not be empty, and must be equally deep")
    return found[0][0] + 1, [block for _, inner in found for block in inner]


def _assembled(blocks: Any, depth: int, pieces: Iterator[Tensor]) -> Any:
    if not depth:
        return next(pieces)
    return concatenate([_assembled(each, depth - 1, pieces) for each in blocks], -depth)


def block(arrays: Any) -> Any:
    depth, blocks = _nesting(arrays)
    if not depth:
        return copy(arrays, "C")
    pieces = as_tensors(blocks)
    ndim = max(depth, *[piece.ndim for piece in pieces])
    pieces = [with_rank(piece, ndim) for piece in pieces]
    if depth * sum(piece.size for piece in pieces) <= _LARGE_BLOCK:
        return _assembled(arrays, depth, iter(pieces))
    dtype = numpy.result_type(*{piece.dtype for piece in pieces})
    result = _assembled(arrays, depth, (cast(piece, dtype) for piece in pieces))
    is_reversed = all(map(is_fortran, pieces)) and not all(x.layout.contiguous for x in pieces)
    return laid_out(result, new_layout(result.shape, dtype, "F" if is_reversed else "C"))


def append(arr: Any, values: Any, axis: int | None = None) -> Any:
    return concatenate(as_tensors((arr, values)), axis)


def _of_rank(name: str, x: Any, ndim: int) -> Tensor:
    tensor = as_tensor(x)
    if tensor.ndim < ndim:
        raise ValueError(f"{name}: needs at least {ndim} dimensions, got shape {tensor.shape}")
    return tensor


def hsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    ary = _of_rank("hsplit", ary, 1)
    return split(ary, indices_or_sections, int(ary.ndim > 1))


def vsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(_of_rank("vsplit", ary, 2), indices_or_sections, 0)


def dsplit(ary: Any, indices_or_sections: Any) -> list[Tensor]:
    return split(_of_rank("dsplit", ary, 3), indices_or_sections, 2)


def fliplr(m: Any) -> Tensor:
    return _of_rank("fliplr", m, 2)[:, ::-1]


def flipud(m: Any) -> Tensor:
    return _of_rank("flipud", m, 1)[::-1]


def rot90(m: Any, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    # `k` may be a float, as `angle / 90` is. Before 2.5, NumPy only compares it.
    k = int(k) if NUMPY >= (2, 5) else k
    m, k = as_tensor(m), next((turns for turns in range(3) if k % 4 == turns), 3)
    if k % 2 and bool in map(type, axes):
        raise ValueError(f"rot90: the axes must be integers, got {axes}")
    first, second = normalize_axis_tuple(axes, m.ndim, "rot90")
    turned = flip(m, [(), (second,), (first, second), (first,)][k])
    return swapaxes(turned, first, second) if k % 2 else turned


def rollaxis(a: Any, axis: int, start: int = 0) -> Tensor:
    a = as_tensor(a)
    axis = normalize_axis_index(axis, a.ndim, "rollaxis")
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim, "rollaxis")
    return moveaxis(a, axis, start - (axis < start))


def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Tensor, ...]:
    tensors = as_tensors(args)
    shape = numpy.broadcast_shapes(*[each.shape for each in tensors])
    return tuple([each if each.shape == shape else broadcast_to(each, shape) for each in tensors])


def _is_for_poly1d() -> bool:
    frame = users_frame()
    return frame is not None and frame.f_code is numpy.poly1d.__init__.__code__


def trim_zeros(filt: Any, trim: str = "fb", axis: Any = None) -> Any:
    if not isinstance(filt, Tensor):
        return run_in_numpy(numpy.trim_zeros, (filt, trim, axis), {})
    if (ends := trim.lower()) not in ("fb", "bf", "f", "b"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or both, got {trim!r}")
    axes = range(filt.ndim) if axis is None else normalize_axis_tuple(axis, filt.ndim, "trim_zeros")
    key = [slice(None)] * filt.ndim
    for each in axes:
        (places,) = filt.any(tuple(k for k in range(filt.ndim) if k != each)).nonzero()
        if not places.size:
            key[each] = slice(0)
        else:
            start, stop = int(places[0]), int(places[-1]) + 1
            key[each] = slice(start if "f" in ends else None, stop if "b" in ends else None)
    trimmed = filt[tuple(key)] if axes else filt
    if trimmed.size < filt.size and has_gradient(filt) and _is_for_poly1d():
        raise lost_gradient("poly1d drops a leading coefficient of zero, unlike polyval")
    return trimmed


def _swapped(x: Tensor, cuts: list[tuple[int, int]]) -> Tensor:
    """With the parts before and after a cut exchanged, on each of some axes."""
    if not cuts:
        return x
    (axis, cut), *rest = cuts
    halves = x[along(axis, slice(cut, None))], x[along(axis, slice(cut))]
    joined: Tensor = join([_swapped(half, rest) for half in halves], axis)
    return joined


def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    result = a = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    totals = [0] * a.ndim
    pairs: Any = [(shift, axis)]
    if not (type(shift) is type(axis) is int):
        pairs = numpy.broadcast(_on_host(shift), normalize_axis_tuple(axis, a.ndim, "roll", True))
        if pairs.ndim > 1:
            raise ValueError(f"roll: shift must be a number or a vector, got shape {pairs.shape}")
    for step, each in pairs:
        totals[normalize_axis_index(each, a.ndim, "roll")] += int(step)
    sizes = enumerate(zip(totals, a.shape, strict=True))
    cuts = [(each, -step % size) for each, (step, size) in sizes if size and step % size]
    # Blocks of two axes are copied once, but their gradients would not lie side by side.
    count = 2 if a.size >= _WORTH_BLOCKS and not has_gradient(a) else 1
    for first in range(0, len(cuts), count):
        result = _swapped(result, cuts[first : first + count])
    return copy(a) if result is a else laid_out(result, a.layout.compact())


def _repeated(x: Tensor, counts: Sequence[int], is_tiled: bool) -> Tensor:
    """Each axis repeated as a whole, or else element by element, by broadcasting along a new axis
    beside it. Axes of length one are left out meanwhile, so that there are never too many."""
    shape = [count * size for count, size in zip(counts, x.shape, strict=True)]
    if 0 in shape:
        return reshape(copy(ravel(x)[:0]), shape)
    key: list[Any] = []
    spread: list[int] = []
    for count, size in zip(counts, x.shape, strict=True):
        pair = [(None, count), (slice(None), size)]
        for entry, length in pair if is_tiled else pair[::-1]:
            if length != 1:
                key.append(entry)
                spread.append(length)
            elif entry is not None:
                key.append(0)
    return reshape(copy(broadcast_to(x[(*key, ...)], spread), "C"), shape)


def tile(A: Any, reps: Any) -> Tensor:
    reps = tuple(map(operator.index, reps if numpy.iterable(reps) else [reps]))
    if min(reps, default=0) < 0:
        raise ValueError(f"tile: counts cannot be negative, got {reps}")
    x = with_rank(as_tensor(A), len(reps))
    if all(count == 1 for count in reps):
        return copy(x)
    return _repeated(x, (1,) * (x.ndim - len(reps)) + reps, is_tiled=True)


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    a, axis = with_axis(
        "repeat", with_rank(as_tensor(a), 1), None if axis is None else as_integer(axis)
    )
    repeats = _on_host(repeats)
    if _is_integer(repeats) and repeats >= 0:
        counts = [int(repeats) if each == axis else 1 for each in range(a.ndim)]
        return _repeated(a, counts, is_tiled=False)
    return take(a, numpy.arange(a.shape[axis]).repeat(repeats), axis)


def resize(a: Any, new_shape: Any) -> Tensor:
    a, shape = ravel(a), as_shape(new_shape)
    if not a.size:
        return zeros(shape, a.dtype, device=a.device)
    if min(shape, default=0) < 0:
        raise ValueError(f"resize: sizes cannot be negative, got {shape}")
    size = math.prod(shape)
    return reshape(tile(a, -(-size // a.size))[:size], shape)


def _on_host(positions: Any) -> Any:
    if not isinstance(positions, Tensor):
        return positions
    return positions.item() if is_scalar(positions) else numpy.asarray(positions)


def _is_integer(place: Any) -> bool:
    return type(place) is int or isinstance(place, numpy.integer)


def _ordered_as(result: Tensor, x: Tensor) -> Tensor:
    """In Fortran order if `x` is, and otherwise in C order."""
    return laid_out(result, new_layout(result.shape, x.dtype, "F" if is_only_fortran(x) else "C"))


def _spliced(x: Tensor, axis: int, start: int, dropped: int, *added: Tensor) -> Tensor:
    """`x` with a run of slices along the axis replaced by others."""
    before, after = x[along(axis, slice(start))], x[along(axis, slice(start + dropped, None))]
    return _ordered_as(join((before, *added, after), axis), x)


def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    arr, axis = with_axis("delete", arr, axis)
    obj, size = _on_host(obj), arr.shape[axis]
    if not isinstance(obj, slice) and not _is_integer(obj):
        places = numpy.asarray(obj)
        obj = places.item() if places.size == 1 and places.dtype.kind in "iu" else obj
    if _is_integer(obj) and -size <= int(obj) < size:
        return _spliced(arr, axis, int(obj) % size, 1)
    if isinstance(obj, slice) and (run := range(size)[obj]).step == 1:
        return _spliced(arr, axis, run.start, len(run))
    kept = arr[along(axis, numpy.delete(numpy.arange(size), obj))]
    return _ordered_as(kept, arr) if isinstance(obj, slice) else kept


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    (arr, axis), obj = with_axis("insert", arr, axis), _on_host(obj)
    values, size = asarray(values, arr.dtype, device=arr.device), arr.shape[axis]
    is_one = _is_integer(obj) and -size <= int(obj) <= size
    count = 1 if is_one else numpy.insert(numpy.zeros(size, bool), obj, True).size - size
    if count == 1:
        # At one place, any number of slices can go in.
        values = with_rank(values, arr.ndim)
        if axis and (is_one or not (isinstance(obj, slice) or numpy.ndim(obj))):
            values = moveaxis(values, 0, axis)
        count = values.shape[axis]
    added = zeros((*arr.shape[:axis], count, *arr.shape[axis + 1 :]), arr.dtype, device=arr.device)
    added[...] = values
    if is_one:
        return _spliced(arr, axis, int(obj) + size if obj < 0 else int(obj), 0, added)
    order = numpy.insert(numpy.arange(size), obj, numpy.arange(size, size + count))
    return _ordered_as(join((arr, added), axis)[along(axis, order)], arr)
