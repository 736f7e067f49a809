"""Evenly spaced points, coordinate grids, and the objects that build tensors from an index."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.rules.expression import NUMBERS
from ops._core.base import Tensor
from ops._core.convert import adopted, as_dtype, as_tensor, as_tensors, asarray, cast
from ops._core.door import Door
from ops._core.twins import direct_way
from ops._core.versions import NUMPY
from ops._elementwise import floor, isnan, power, select_where
from ops._interop.fallback import run_in_numpy
from ops._numpy.rearranging import broadcast_arrays, with_rank
from ops._primitives.creation import arange, as_shape, zeros
from ops._primitives.joining import concatenate, stack
from ops._primitives.views import expand_dims, moveaxis, reshape

__all__ = [
    "c_", "fromfunction", "indices", "linspace", "logspace", "meshgrid", "mgrid", "ogrid", "r_",
]  # fmt: skip


def _spaced(start: Any, stop: Any, num: int, endpoint: Any, device: Any) -> tuple[Tensor, Any]:
    """Points along the first axis, and their step, by the same arithmetic as NumPy's."""
    if type(start) in NUMBERS and type(stop) in NUMBERS:
        with numpy.errstate(all="ignore"):
            fresh, size = numpy.linspace(start, stop, num, endpoint, retstep=True)
        size = size if type(size) is float else asarray(size, device=device)[()]
        return adopted(fresh, device), size
    ends = [end if type(end) in NUMBERS else as_tensor(end) for end in (start, stop)]
    device = device or next((x.device for x in ends if getattr(x, "device", "cpu") != "cpu"), None)
    dtype = numpy.result_type(*[getattr(end, "dtype", end) for end in ends])
    dtype = dtype if dtype.kind in "fc" else numpy.dtype(float)
    start, stop = (asarray(end, dtype, device=device) for end in ends)
    span, gaps = stop - start, num - 1 if endpoint else num
    if NUMPY >= (2, 6):
        # Equal infinities are no distance apart. Equal finite ends keep their gradients.
        span = select_where((start == stop) & isnan(span), 0, span)
    counts = arange(num, dtype=dtype, device=span.device)[(..., *[None] * span.ndim)]
    if gaps <= 0:
        return counts * span + start, math.nan
    step = span / gaps
    # A step that underflows would put every point at the start.
    points = select_where((step == 0).any(), counts / gaps * span, counts * step) + start
    if endpoint:
        points[-1] = stop
    return points, step


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: Any = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ValueError(f"linspace: the number of samples must not be negative, got {num}")
    points, step = _spaced(start, stop, num, endpoint, device)
    points = asarray(points, order="C") if NUMPY >= (2, 6) else points
    points = moveaxis(points, 0, axis) if axis != 0 else points
    if dtype is not None:
        dtype = as_dtype(dtype)
        points = cast(floor(points) if dtype.kind in "iu" else points, dtype)
    return (points, step) if retstep else points


def logspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    if type(base) not in NUMBERS and (base := as_tensor(base)).ndim:
        given = as_tensors((start, stop, base))
        start, stop, base = (with_rank(x, max(each.ndim for each in given)) for x in given)
        base = expand_dims(base, axis)
    points = power(base, linspace(start, stop, num, endpoint, axis=axis))
    return points if dtype is None else cast(points, as_dtype(dtype))


def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Tensor, ...]:
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = [
        reshape(line, [line.size if k == axis else 1 for k in range(len(xi))])
        for line, axis in zip(as_tensors(xi), axes, strict=True)
    ]
    spread = grids if sparse else broadcast_arrays(*grids)
    return tuple([grid.copy() for grid in spread] if copy else spread)


def _lines(shape: Any, dtype: Any, device: Any) -> list[Tensor]:
    shape = as_shape(shape)
    if min(shape, default=0) < 0:
        raise ValueError(f"negative dimensions are not allowed, got {shape}")
    return [arange(size, dtype=dtype, device=device) for size in shape]


def indices(dimensions: Any, dtype: Any = int, sparse: bool = False, *, device: Any = None) -> Any:
    dtype = dtype if sparse else as_dtype(dtype)
    grids = meshgrid(*_lines(dimensions, dtype, device), sparse=sparse, indexing="ij")
    return grids if sparse else stack(grids) if grids else zeros(0, dtype, device=device)


def fromfunction(
    function: Callable[..., Any],
    shape: Any,
    *,
    dtype: Any = float,
    device: Any = None,
    like: Any = None,
    **options: Any,
) -> Any:
    return function(*meshgrid(*_lines(shape, as_dtype(dtype), device), indexing="ij"), **options)


def _from_slices(original: Any, key: Any) -> Any:
    """`original[key]`, for a slice or a sequence of them, whose bounds may be tensors."""

    def grid(*bounds: Any) -> Any:
        slices = tuple([slice(*each) for each in bounds])
        return original[slices[0] if isinstance(key, slice) else slices]

    spans = (key,) if isinstance(key, slice) else key
    return run_in_numpy(grid, tuple([(each.start, each.stop, each.step) for each in spans]), {})


class _Grid:
    """`mgrid` and `ogrid`."""

    __module__ = "ops"

    def __init__(self, original: Any) -> None:
        self._original = original

    def _sliced(self, key: Any) -> Any:
        return _from_slices(self._original, key)

    __getitem__ = Door(_sliced, takes_any=True)

    def __reduce__(self) -> str:
        return "ogrid" if self._original.sparse else "mgrid"


def _joined(settings: tuple[int, int, int], key: Any) -> Any:
    """The settings are the axis to join on, the least rank, and where a vector's own axis goes."""
    items = list(key) if isinstance(key, tuple) else [key]
    has_directive = bool(items) and type(items[0]) is str
    given = [int(part) for part in items.pop(0).split(",")] if has_directive else []
    axis, ndim, place = (*given, *settings[len(given) :])
    device = next((item.device for item in items if isinstance(item, Tensor)), "cpu")
    items = [
        _from_slices(numpy.r_, item).to_device(device) if isinstance(item, slice) else item
        for item in items
    ]
    pieces = as_tensors(items)
    dtype = numpy.result_type(
        *[item if type(item) in NUMBERS else x.dtype for item, x in zip(items, pieces, strict=True)]
    )
    for k, (item, piece) in enumerate(zip(items, pieces, strict=True)):
        # A Python integer must fit the dtype.
        typed = asarray(item, dtype, device=device) if type(item) in NUMBERS else cast(piece, dtype)
        pieces[k] = with_rank(typed, ndim)
        if 0 < piece.ndim < ndim:
            start = place if place >= 0 else place + ndim - piece.ndim + 1
            own = range(ndim - piece.ndim, ndim)
            pieces[k] = moveaxis(pieces[k], own, range(start, start + piece.ndim))
    return concatenate(pieces, axis)


class _Joiner:
    """`r_` and `c_`. Pickles of format 1 hold their settings."""

    __module__ = "ops"

    def __init__(self, axis: int, ndim: int, place: int) -> None:
        self._settings = (axis, ndim, place)

    def __reduce__(self) -> str:
        return "c_" if self._settings[0] else "r_"

    @functools.cached_property
    def _door(self) -> Door:
        name = self.__reduce__()
        twin = getattr(numpy, name).__getitem__
        join = Door(functools.partial(_joined, self._settings), twin)
        join.direct = direct_way(name, twin)
        return join

    __getitem__ = property(operator.attrgetter("_door"))


mgrid, ogrid = _Grid(numpy.mgrid), _Grid(numpy.ogrid)
r_, c_ = _Joiner(0, 1, -1), _Joiner(-1, 2, 0)
