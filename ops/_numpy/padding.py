"""`pad`. The modes that compute their borders run in NumPy, unless a gradient is needed."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch.tensor import read
from dispatch.tools.trees import objects_in
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, cast, copy, has_gradient, is_only_fortran
from ops._elementwise import select_where
from ops._interop.crossing import values_of
from ops._interop.fallback import run_in_numpy
from ops._numpy.selection import take
from ops._primitives.creation import full
from ops._primitives.index_kernels import along
from ops._primitives.joining import concatenate
from ops._primitives.views import broadcast_to, moveaxis

_KEYWORDS = {
    "constant": {"constant_values"},
    "edge": set(),
    "wrap": set(),
    "reflect": {"reflect_type"},
    "symmetric": {"reflect_type"},
}
# NumPy's functions hand a tensor to ours.
_STATISTICS: dict[str, Any] = {
    "maximum": numpy.max,
    "mean": numpy.mean,
    "median": numpy.median,
    "minimum": numpy.min,
}


def _widths(pad_width: Any, ndim: int) -> list[list[int]]:
    """Before and after each axis."""
    if isinstance(pad_width, dict):
        given = numpy.zeros((ndim, 2), int)
        for axis, width in pad_width.items():
            numpy.copyto(given[axis], width)
    elif (given := numpy.asarray(pad_width)).dtype.kind != "i":
        raise TypeError(f"pad: pad_width must be of integral type, got {pad_width!r}")
    if given.min(initial=0) < 0:
        raise ValueError(f"pad: widths cannot be negative, got {pad_width!r}")
    pairs: list[list[int]] = numpy.broadcast_to(given, (ndim, 2)).tolist()
    return pairs


def _constants(given: Any, a: Tensor) -> Tensor:
    """The values as a tensor. NumPy is asked whether those for integers fit."""
    values = as_tensor(given, a)
    if a.dtype.kind in "iu" and not numpy.can_cast(values.dtype, a.dtype):
        if isinstance(given, Tensor) or values.requires_grad:
            given = read(values)
        with numpy.errstate(all="ignore"):
            numpy.pad(numpy.empty((0,) * a.ndim, a.dtype), 0, constant_values=given)
    return values


def _border(x: Tensor, axis: int, span: slice, widths: list[int], side: int, mode: str) -> Any:
    """What goes before the part `span` of an axis, or for side 1, after it."""
    inside, width = x[along(axis, span)], 1 if mode == "edge" else widths[side]
    size, skipped = inside.shape[axis], int(mode == "reflect")
    if not size:
        raise ValueError(f"pad: mode {mode!r} cannot extend the empty axis {axis}")
    if width + skipped > size:
        places = numpy.pad(numpy.arange(size), widths, mode)  # type: ignore[call-overload]
        return take(inside, places[-width:] if side else places[:width], axis)
    start = size - skipped - width if side == (mode != "wrap") else skipped
    near = inside[along(axis, slice(start, start + width))]
    return near[along(axis, slice(None, None, -1))] if mode in ("reflect", "symmetric") else near


def _odd_border(x: Tensor, places: Any, mode: str) -> Any:
    """Turning a line about both of its ends repeats it, each time higher by twice its rise."""
    size, is_symmetric = len(x), mode == "symmetric"
    period = max(2 * (size - 1 + is_symmetric), 1)
    turns, rest = numpy.divmod(places, period)
    near = take(x, numpy.where(rest < size, rest, period - is_symmetric - rest), 0)
    is_turned, turns = (_column(each, x) for each in (rest >= size, turns))
    return select_where(is_turned, 2 * x[-1] - near, near) + 2 * turns * (x[-1] - x[0])


def _column(values: Any, x: Tensor) -> Tensor:
    return asarray(values, device=x.device)[(..., *[None] * (x.ndim - 1))]


def _computed_border(x: Tensor, width: int, side: int, mode: str, option: Any) -> Any:
    """What goes before the first axis, or for side 1, after it."""
    if mode in ("reflect", "symmetric"):
        return _odd_border(x, numpy.arange(width) + (len(x) if side else -width), mode)
    if mode == "linear_ramp":
        shares = _column(numpy.arange(width)[:: -1 if side else 1] / max(width, 1), x)
        return option + shares * (x[-side] - option)
    count = len(x) if option is None else min(round(float(option)), len(x))
    near = x[len(x) - count :] if side else x[:count]
    return broadcast_to(_STATISTICS[mode](near, 0), (width, *x.shape[1:]))


def _computed(a: Tensor, widths: list[list[int]], mode: Any, options: dict[str, Any]) -> Any:
    if not callable(mode):
        # NumPy checks the options.
        numpy.pad(numpy.ones((1,) * a.ndim), 0, mode, **values_of(options))
    if callable(mode) or mode == "empty":
        result = pad(a, widths)
        for axis in range(a.ndim) if callable(mode) else ():
            lines = moveaxis(result, axis, -1)
            for place in numpy.ndindex(lines.shape[:-1]):
                mode(lines[place], numpy.array(widths[axis]), axis, options)
        return result
    given = options.get("end_values", 0) if mode == "linear_ramp" else options.get("stat_length")
    pairs = None if given is None else broadcast_to(as_tensor(given, a), (a.ndim, 2))
    result = a
    for axis, both in enumerate(widths):
        x = moveaxis(result, axis, 0)
        before, after = (
            _computed_border(x, width, side, mode, None if pairs is None else pairs[axis, side])
            for side, width in enumerate(both)
        )
        result = moveaxis(concatenate([cast(before, a.dtype), x, cast(after, a.dtype)]), 0, axis)
    return copy(result, "F" if is_only_fortran(a) else "C")


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a = as_tensor(array)
    is_native = isinstance(mode, str) and mode in _KEYWORDS and _KEYWORDS[mode].issuperset(options)
    if not is_native or options.get("reflect_type") == "odd":
        if any(map(has_gradient, objects_in((a, options)))) and a.size:
            return _computed(a, _widths(pad_width, a.ndim), mode, options)
        return run_in_numpy(numpy.pad, (a, pad_width, mode), options)
    widths = _widths(pad_width, a.ndim)
    if not a.ndim:
        return copy(a)
    inside = [
        slice(before, before + size) for (before, _), size in zip(widths, a.shape, strict=True)
    ]
    shape = [span.stop + after for span, (_, after) in zip(inside, widths, strict=True)]
    values = _constants(options["constant_values"], a) if "constant_values" in options else 0
    is_uniform = mode == "constant" and not numpy.ndim(values)
    order = "F" if is_only_fortran(a) else "C"
    result = full(shape, values if is_uniform else 0, a.dtype, order, device=a.device)
    result[tuple(inside)] = a
    if mode == "constant" and not is_uniform:
        values = broadcast_to(values, (a.ndim, 2))
    for axis, span in enumerate([] if is_uniform else inside):
        for side, border in enumerate((slice(span.start), slice(span.stop, None))):
            if not widths[axis][side]:
                continue
            if isinstance(values, Tensor):
                source = values[axis, side, ...]
            else:
                source = _border(result, axis, span, widths[axis], side, mode)
            result[along(axis, border)] = source
    return result
