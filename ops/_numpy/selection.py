"""Composites that read or write chosen elements."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch.rules.expression import NUMBERS
from dispatch.tensor import is_readonly, is_scalar
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, as_tensor, as_tensors, asarray, cast, copy, is_seen, unboxed
from ops._core.versions import NUMPY
from ops._elementwise import clip, select_where
from ops._primitives.creation import as_integer, in_c_order, zeros_like
from ops._primitives.index_kernels import along
from ops._primitives.indexing import assignable, line_key, nonzero, take_along
from ops._primitives.joining import concatenate, stack
from ops._primitives.views import broadcast_to, moveaxis, ravel, reshape, with_axis
from ops._ufunc import check_cast, deliver, writable

__all__ = [
    "apply_along_axis", "apply_over_axes", "argwhere", "choose", "compress", "copyto", "extract",
    "flatnonzero", "ix_", "piecewise", "place", "put", "put_along_axis", "putmask", "select",
    "take", "take_along_axis",
]  # fmt: skip

_BOOL, _INTP = numpy.dtype(bool), numpy.dtype(numpy.intp)
# A tensor for each line's result would take far more memory than its few numbers.
_LINES_AT_ONCE = 256


def _check_array(name: str, given: Any, dtype: numpy.dtype[Any], casting: str) -> None:
    """An array must cast by a rule, where numbers and lists are converted whatever they hold."""
    is_array = not is_scalar(given) if isinstance(given, Tensor) else isinstance(given, ARRAYS)
    if is_array and given.dtype != dtype:
        check_cast(name, given.dtype, dtype, casting)


def destination(name: str, a: Any, values: Any) -> Tensor:
    """The tensor that a function writes to, which must be writable even if nothing is written."""
    target = writable(name, a, values)
    if is_scalar(target):
        raise TypeError(f"{name}: cannot write to a scalar")
    if is_readonly(target):
        raise ValueError(f"{name}: the tensor is read-only; write to a .copy()")
    return target


def _positions(name: str, given: Any, like: Tensor, size: int, mode: str | None) -> Tensor:
    _check_array(name, given, _INTP, "same_kind" if name == "take" else "safe")
    places = (
        cast(given, _INTP)
        if isinstance(given, Tensor)
        else asarray(given, _INTP, device=like.device)
    )
    if mode not in ("raise", "wrap", "clip", None):
        raise ValueError(f"{name}: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    return (
        places % size if mode == "wrap" else clip(places, 0, size - 1) if mode == "clip" else places
    )


def take(
    a: Any, indices: Any, axis: int | None = None, out: Any = None, mode: str = "raise"
) -> Any:
    a = as_tensor(a)
    a, axis = with_axis(
        "take", a if a.ndim else ravel(a), None if axis is None else as_integer(axis)
    )
    places = _positions("take", indices, a, a.shape[axis], mode)
    result = take_along(a, places, axis) if axis and places.ndim else a[along(axis, places)]
    if out is not None:
        # NumPy takes any `out` that it can read into the dtype of `a`, and casts back.
        dtype = writable("take", out, result).dtype
        if NUMPY < (2, 5) and out.shape == result.shape:
            check_cast("take", dtype, a.dtype, "safe")
        casting = "unsafe" if numpy.can_cast(dtype, a.dtype) else "same_kind"
        return deliver("take", result, out, casting)
    # Indexing may give a view, or put the indexed axis outermost in memory.
    return result if result.base is None and result.layout.contiguous else copy(result, "C")


def take_along_axis(arr: Any, indices: Any, axis: int | None = -1) -> Tensor:
    a, axis = with_axis("take_along_axis", arr, axis)
    return a[line_key("take_along_axis", a, indices, axis)]


def put_along_axis(arr: Any, indices: Any, values: Any, axis: int | None) -> None:
    name = "put_along_axis"
    a = writable(name, arr, values)
    if axis is None:
        write_flat(a, line_key(name, ravel(a), indices, 0)[0], values)
    else:
        a[line_key(name, a, indices, normalize_axis_index(axis, a.ndim, name))] = values


def unravelled(places: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
    """Places in C order as an index on each axis. One out of range is so on the first axis."""
    key = []
    for size in shape[:0:-1]:
        places, rest = divmod(places, size)
        key.append(rest)
    return (places, *key[::-1]) if shape else ()


def write_flat(a: Tensor, places: Tensor, values: Any) -> None:
    """`a.ravel()[places] = values`, in `a` itself however it is laid out."""
    if a.layout.contiguous:
        reshape(a, -1)[places] = values
    else:
        a = a.squeeze()
        a[unravelled(places, a.shape)] = values


def cycled(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """The elements, repeated or cut to fill a shape; or just one, which broadcasts."""
    if values.size == 1:
        return reshape(values, ())
    flat, count = ravel(values), math.prod(shape)
    if flat.size < count:
        flat = ravel(broadcast_to(flat, (-(-count // flat.size), flat.size)))
    return reshape(flat[:count], shape)


def put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    a = destination("put", a, v)
    places, values = ravel(_positions("put", ind, a, a.size, mode)), assignable(a, v)
    if values.size:
        write_flat(a, places, cycled(values, places.shape))


def _mask(name: str, given: Any, a: Tensor) -> Tensor:
    mask = cast(as_tensor(given, a), _BOOL)
    if mask.size != a.size:
        raise ValueError(f"{name}: the mask has {mask.size} elements and the data {a.size}")
    return reshape(mask, a.shape)


def putmask(a: Any, /, mask: Any, values: Any) -> None:
    a = destination("putmask", a, values)
    _check_array("putmask", values, a.dtype, "safe")
    mask, values = _mask("putmask", mask, a), assignable(a, values)
    if values.size:
        a[...] = select_where(mask, cycled(values, a.shape), a)


def place(arr: Any, mask: Any, vals: Any) -> None:
    a = destination("place", arr, vals)
    _check_array("place", vals, a.dtype, "safe")
    places, values = flatnonzero(_mask("place", mask, a)), assignable(a, vals)
    if places.size and not values.size:
        raise ValueError("place: cannot insert from an empty array")
    put(a, places, values)


def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    target = destination("copyto", dst, src)
    if type(src) in NUMBERS:
        check_cast("copyto", numpy.result_type(target.dtype, src), target.dtype, casting)
    else:
        src = as_tensor(src, target)
        check_cast("copyto", src.dtype, target.dtype, casting)
    source = assignable(target, src)
    if where is not True:
        mask = as_tensor(where, target)
        check_cast("copyto", mask.dtype, _BOOL, "safe")
        source = select_where(mask, source, target)
    target[...] = source


def ix_(*args: Any) -> tuple[Tensor, ...]:
    lines = []
    for axis, (given, line) in enumerate(zip(args, as_tensors(args), strict=True)):
        if line.ndim != 1:
            raise ValueError(f"ix_: each index must be a vector, got shape {line.shape}")
        if line.dtype == _BOOL or not (line.size or isinstance(given, ARRAYS)):
            line = flatnonzero(line)
        lines.append(line[(*[None] * axis, ..., *[None] * (len(args) - 1 - axis))])
    return tuple(lines)


def flatnonzero(a: Any) -> Tensor:
    return nonzero(ravel(a))[0]


def argwhere(a: Any) -> Any:
    a = as_tensor(a)
    return stack(nonzero(a)).T if a.ndim else argwhere(a[None])[:, :0]


def compress(condition: Any, a: Any, axis: int | None = None, out: Any = None) -> Any:
    a, condition = as_tensors((a, condition))
    if condition.ndim != 1:
        raise ValueError(f"compress: the condition must be a vector, got shape {condition.shape}")
    return take(a, nonzero(condition)[0], axis, out)


def extract(condition: Any, arr: Any) -> Any:
    return take(arr, flatnonzero(condition))


def _common_dtype(choices: Sequence[Any], like: Tensor) -> tuple[list[Any], numpy.dtype[Any]]:
    kept = [each if type(each) in NUMBERS else as_tensor(each, like) for each in choices]
    return kept, numpy.result_type(*[getattr(each, "dtype", each) for each in kept])


def select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    conditions = as_tensors(condlist)
    if len(conditions) != len(choicelist) or not conditions:
        raise ValueError("select: needs one or more conditions, and a choice for each")
    if any(each.dtype != _BOOL for each in conditions):
        raise TypeError("select: the conditions must be boolean")
    choices, dtype = _common_dtype([*choicelist, default], conditions[0])
    result = asarray(choices.pop(), dtype, device=conditions[0].device)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        result = select_where(condition, choice, result)
    return in_c_order(asarray(result))


def choose(a: Any, choices: Any, out: Any = None, mode: str = "raise") -> Any:
    a = as_tensor(a)
    options, dtype = _common_dtype(choices, a)
    which = _positions("choose", a, a, len(options), mode)
    if mode == "raise" and is_seen((which < 0) | (which >= len(options))):
        raise ValueError("choose: invalid entry in choice array")
    tests = [which == k for k in range(len(options))]
    result = unboxed(select(tests, options, dtype.type(0)))
    if out is not None and writable("choose", out, result).shape != result.shape:
        raise TypeError(f"choose: out has shape {out.shape}, the result {result.shape}")
    return deliver("choose", result, out, "unsafe")


def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **options: Any) -> Tensor:
    x = as_tensor(x)
    is_one = not numpy.ndim(condlist) or (x.ndim and not numpy.ndim(condlist[0]))
    masks = [cast(each, _BOOL) for each in as_tensors([condlist] if is_one else condlist)]
    if len(funclist) == len(masks) + 1:
        masks.append(~stack(masks).any(0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: got {len(funclist)} functions for {len(masks)} conditions")
    result = zeros_like(x)
    for mask, function in zip(masks, funclist, strict=True):
        if not callable(function):
            result[mask] = function
        elif (chosen := x[mask]).size:
            result[mask] = function(chosen, *args, **options)
    return result


def _shaped_like(first: Tensor, later: Any) -> Any:
    """NumPy assigns each result to a row that has the shape of the first, so it may broadcast."""
    if getattr(later, "shape", ()) == first.shape:
        return later
    rows = zeros_like(first, shape=(1, *first.shape))
    rows[0] = later
    return rows[0]


def apply_along_axis(
    func1d: Callable[..., Any], axis: int, arr: Any, *args: Any, **options: Any
) -> Tensor:
    a = as_tensor(arr)
    axis = normalize_axis_index(axis, a.ndim, "apply_along_axis")
    lines = moveaxis(a, axis, -1)
    batch = lines.shape[:-1]
    if 0 in batch:
        raise ValueError(f"apply_along_axis: there are no lines in shape {a.shape}")
    given = (func1d(lines[place], *args, **options) for place in numpy.ndindex(batch))
    # The function may give one array again and again, with other values in it.
    results = (each if isinstance(each, float) else copy(each) for each in given)
    every, stacks = itertools.chain([lead := next(results)], results), []
    first = as_tensor(lead)
    while some := list(itertools.islice(every, _LINES_AT_ONCE)):
        if first.dtype == float and all(isinstance(each, float) for each in some):
            stacks.append(asarray(some))
        else:
            alike = [_shaped_like(first, each) for each in some]
            stacks.append(stack(alike, dtype=first.dtype, casting="unsafe"))
    joined = stacks[0] if len(stacks) == 1 else concatenate(stacks)
    added = range(len(batch), len(batch) + first.ndim)
    return moveaxis(reshape(joined, batch + first.shape), added, range(axis, axis + first.ndim))


def apply_over_axes(func: Callable[..., Any], a: Any, axes: Any) -> Tensor:
    a = as_tensor(a)
    for axis in normalize_axis_tuple(axes, a.ndim, "apply_over_axes", allow_duplicate=True):
        result = as_tensor(func(a, axis), a)
        if a.ndim - result.ndim not in (0, 1):
            raise ValueError(f"apply_over_axes: the function made {a.shape} into {result.shape}")
        a = result if result.ndim == a.ndim else result[along(axis, None)]
    return a
