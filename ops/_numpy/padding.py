"""`pad`. The modes that only copy elements are written here, and the others run in NumPy."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch.tensor import read
from ops._core.base import Tensor
from ops._core.convert import as_tensor, copy, is_only_fortran
from ops._interop.fallback import run_in_numpy
from ops._numpy.selection import along, take
from ops._primitives.creation import full
from ops._primitives.views import broadcast_to

_KEYWORDS = {
    "constant": {"constant_values"},
    "edge": set(),
    "wrap": set(),
    "reflect": {"reflect_type"},
    "symmetric": {"reflect_type"},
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


def pad(array: Any, pad_width: Any, mode: Any = "constant", **options: Any) -> Any:
    a = as_tensor(array)
    is_native = isinstance(mode, str) and mode in _KEYWORDS and _KEYWORDS[mode].issuperset(options)
    if not is_native or options.get("reflect_type") == "odd":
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
