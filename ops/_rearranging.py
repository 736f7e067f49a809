"""Composites that change a tensor's shape, or move and repeat its elements."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import trees
from dispatch.tensor import is_scalar
from ops._convert import as_tensor, asarray, copy, is_only_fortran
from ops._creation import as_shape, full, zeros
from ops._fallback import run_in_numpy
from ops._joining import as_tensors, concatenate, join
from ops._selection import along, take
from ops._tensor import Tensor
from ops._views import broadcast_to, flip, moveaxis, ravel, reshape, split, swapaxes

__all__ = [
    "append", "atleast_1d", "atleast_2d", "atleast_3d", "block", "broadcast_arrays",
    "column_stack", "delete", "dsplit", "dstack", "fliplr", "flipud", "hsplit", "hstack", "insert",
    "pad", "repeat", "resize", "roll", "rollaxis", "rot90", "row_stack", "tile", "trim_zeros",
    "vsplit", "vstack",
]  # fmt: skip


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


def hstack(tup: Any, **options: Any) -> Any:
    pieces = [with_rank(each, 1) for each in as_tensors(tup)]
    return concatenate(pieces, int(bool(pieces) and pieces[0].ndim > 1), **options)


def vstack(tup: Any, **options: Any) -> Any:
    return concatenate([with_rank(each, 2) for each in as_tensors(tup)], 0, **options)


row_stack = vstack


def dstack(tup: Any) -> Any:
    return concatenate([_with_depth(each) for each in as_tensors(tup)], 2)


def column_stack(tup: Any) -> Any:
    return concatenate([x if x.ndim > 1 else with_rank(x, 2).T for x in as_tensors(tup)], 1)


def _nesting(blocks: Any) -> tuple[int, int]:
    """The depth of the lists, and the highest rank within them."""
    if isinstance(blocks, tuple):
        raise TypeError("block: arrange the blocks in lists, not tuples")
    if not isinstance(blocks, list):
        return 0, getattr(blocks, "ndim", 0)
    found = [_nesting(each) for each in blocks]
    if len({depth for depth, _ in found}) != 1:
        raise ValueError("block: lists must not be empty, and must be equally deep")
    return found[0][0] + 1, max(ndim for _, ndim in found)


def _assembled(blocks: Any, depth: int, ndim: int, like: Tensor | None) -> Any:
    if not depth:
        return with_rank(as_tensor(blocks, like), ndim)
    return concatenate([_assembled(each, depth - 1, ndim, like) for each in blocks], -depth)


def block(arrays: Any) -> Any:
    depth, ndim = _nesting(arrays)
    like = next((each for each in trees.flatten(arrays)[0] if isinstance(each, Tensor)), None)
    return _assembled(arrays, depth, max(depth, ndim), like) if depth else copy(arrays)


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
    m, k = as_tensor(m), operator.index(k) % 4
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


def trim_zeros(filt: Any, trim: str = "fb", **options: Any) -> Any:
    if not isinstance(filt, Tensor) or filt.ndim != 1 or trim.lower() not in ("fb", "bf", "f", "b"):
        return run_in_numpy(numpy.trim_zeros, (filt, trim), options)
    (places,) = filt.nonzero()
    if not places.size:
        return filt[:0]
    trim = trim.lower()
    return filt[places[0] if "f" in trim else None : places[-1] + 1 if "b" in trim else None]


def roll(a: Any, shift: Any, axis: Any = None) -> Tensor:
    result = a = as_tensor(a)
    if axis is None:
        return reshape(roll(ravel(a), shift, 0), a.shape)
    totals = [0] * a.ndim
    pairs: Any = (
        [(shift, axis)] if type(shift) is type(axis) is int else numpy.broadcast(shift, axis)
    )
    for step, each in pairs:
        totals[normalize_axis_index(each, a.ndim, "roll")] += int(step)
    for each, (step, size) in enumerate(zip(totals, a.shape, strict=True)):
        if size and (cut := -step % size):
            halves = result[along(each, slice(cut, None))], result[along(each, slice(cut))]
            result = join(halves, each)
    return copy(a) if result is a else result


def _repeated(x: Tensor, spread: Sequence[int], shape: Sequence[int]) -> Tensor:
    return reshape(copy(broadcast_to(x, spread), "C"), shape)


def tile(A: Any, reps: Any) -> Tensor:
    reps = as_shape(reps)
    x = with_rank(as_tensor(A), len(reps))
    pairs = list(zip((1,) * (x.ndim - len(reps)) + reps, x.shape, strict=True))
    return _repeated(
        x[(*(None, slice(None)) * x.ndim, ...)],
        [size for pair in pairs for size in pair],
        [count * size for count, size in pairs],
    )


def repeat(a: Any, repeats: Any, axis: int | None = None) -> Tensor:
    a = as_tensor(a)
    a, axis = (ravel(a), 0) if axis is None else (with_rank(a, 1), axis)
    axis = normalize_axis_index(axis, a.ndim, "repeat")
    before, size, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if type(repeats) is int and repeats >= 0:
        spread = (*before, size, repeats, *after)
        return _repeated(a[along(axis + 1, None)], spread, (*before, size * repeats, *after))
    return take(a, numpy.arange(size).repeat(_on_host(repeats)), axis)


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


def _spliced(x: Tensor, axis: int, start: int, dropped: int, *added: Tensor) -> Tensor:
    """`x` with a run of slices along the axis replaced by others."""
    before, after = x[along(axis, slice(start))], x[along(axis, slice(start + dropped, None))]
    joined: Tensor = join((before, *added, after), axis)
    return joined


def delete(arr: Any, obj: Any, axis: int | None = None) -> Tensor:
    arr = ravel(arr) if axis is None else as_tensor(arr)
    axis = normalize_axis_index(axis or 0, arr.ndim, "delete")
    obj, size = _on_host(obj), arr.shape[axis]
    if _is_integer(obj) and -size <= obj < size:
        return _spliced(arr, axis, int(obj) % size, 1)
    return take(arr, numpy.delete(numpy.arange(size), obj), axis)


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Tensor:
    arr, obj = ravel(arr) if axis is None else as_tensor(arr), _on_host(obj)
    axis = normalize_axis_index(axis or 0, arr.ndim, "insert")
    values, size = asarray(values, arr.dtype, arr.device), arr.shape[axis]
    is_one = _is_integer(obj) and -size <= obj <= size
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
    return take(join((arr, added), axis), order, axis)


def _per_axis(given: Any, ndim: int) -> list[list[Any]]:
    pairs: list[list[Any]] = numpy.broadcast_to(given, (ndim, 2)).tolist()
    return pairs


def _border(x: Tensor, axis: int, span: slice, widths: list[int], side: int, mode: str) -> Any:
    """What goes before the part `span` of an axis, or for side 1, after it."""
    inside, width = x[along(axis, span)], 1 if mode == "edge" else widths[side]
    size, skipped = inside.shape[axis], int(mode == "reflect")
    if width + skipped > size:
        places = numpy.pad(numpy.arange(size), widths, mode)  # type: ignore[call-overload]
        return take(inside, places[-width:] if side else places[:width], axis)
    start = size - skipped - width if side == (mode != "wrap") else skipped
    near = inside[along(axis, slice(start, start + width))]
    return near[along(axis, slice(None, None, -1))] if mode in ("reflect", "symmetric") else near


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a = as_tensor(array)
    known = {"constant_values"} if mode == "constant" else set()
    is_native = mode in ("constant", "edge", "wrap", "reflect", "symmetric") and a.size and a.ndim
    if not is_native or isinstance(pad_width, dict) or not known.issuperset(options):
        return run_in_numpy(numpy.pad, (a, pad_width, mode), options)
    if numpy.asarray(pad_width).dtype.kind != "i":
        raise TypeError(f"pad: pad_width must be of integral type, got {pad_width!r}")
    widths = _per_axis(numpy.asarray(pad_width), a.ndim)
    if min(map(min, widths)) < 0:
        raise ValueError(f"pad: widths cannot be negative, got {pad_width!r}")
    inside = [
        slice(before, before + size) for (before, _), size in zip(widths, a.shape, strict=True)
    ]
    shape = [span.stop + after for span, (_, after) in zip(inside, widths, strict=True)]
    values = options.get("constant_values", 0)
    is_uniform = mode == "constant" and not numpy.ndim(values)
    if type(values) is float and a.dtype.kind == "i":
        values = int(values)
    order = "F" if is_only_fortran(a) else "C"
    result = full(shape, as_tensor(values, a) if is_uniform else 0, a.dtype, order, device=a.device)
    result[tuple(inside)] = a
    for axis, span in enumerate([] if is_uniform else inside):
        for side, border in enumerate((slice(span.start), slice(span.stop, None))):
            if not widths[axis][side]:
                continue
            if mode == "constant":
                source = broadcast_to(as_tensor(values, a), (a.ndim, 2))[axis, side]
            else:
                source = _border(result, axis, span, widths[axis], side, mode)
            result[along(axis, border)] = source
    return result
