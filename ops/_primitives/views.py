"""Views. Each operator's rule gives the layout of its result and the offset from its argument."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from dispatch import Layout
from dispatch.tensor import freeze, is_scalar
from ops._core import geometry
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensor, convert, copy, is_only_fortran
from ops._core.library import define
from ops._primitives.creation import as_shape, zeros_like

__all__ = [
    "array_split", "as_strided", "broadcast_to", "diagonal", "expand_dims", "flip", "imag",
    "matrix_transpose", "moveaxis", "permute_dims", "ravel", "real", "reshape",
    "sliding_window_view", "split", "squeeze", "swapaxes", "transpose", "unstack",
]  # fmt: skip

Placed = tuple[Layout, int]

# The parts of a number are numbers, so those of Python's stay weak in promotion.
_PLAIN_NUMBERS = (int, float, complex, numpy.generic)


def _reshaped(x: Tensor, shape: tuple[int, ...]) -> Placed:
    layout = geometry.reshaped(x.layout, shape)
    if layout is None:
        raise ValueError(f"unable to avoid a copy while reshaping {x.layout} to {shape}")
    return layout, 0


def _broadcast(x: Tensor, shape: tuple[int, ...]) -> Placed:
    if len(shape) < x.ndim:
        raise ValueError(f"cannot broadcast shape {x.shape} to fewer dimensions, {shape}")
    return Layout(shape, x.dtype, x.layout.broadcast_strides(Layout(shape, bool))), 0


def _diagonal(x: Tensor, offset: int, axis1: int, axis2: int) -> Placed:
    shape, strides = x.shape, x.strides
    top, left = max(-offset, 0), max(offset, 0)
    length = max(min(shape[axis1] - top, shape[axis2] - left), 0)
    others = [axis for axis in range(x.ndim) if axis not in (axis1, axis2)]
    layout = Layout(
        [*[shape[axis] for axis in others], length],
        x.dtype,
        [*[strides[axis] for axis in others], strides[axis1] + strides[axis2]],
    )
    return layout, top * strides[axis1] + left * strides[axis2]


def _component(x: Tensor, imaginary: bool) -> Placed:
    if x.dtype.kind != "c":
        raise TypeError(f"expected a complex tensor, got {x.dtype}")
    return Layout(x.shape, f"f{x.itemsize // 2}", x.strides), imaginary * x.itemsize // 2


def _reinterpreted(x: Tensor, dtype: numpy.dtype[Any]) -> Placed:
    shape, strides = list(x.shape), list(x.strides)
    if dtype.itemsize != x.itemsize:
        if not shape:
            raise ValueError("the dtype of a 0-d tensor can change only to one of the same size")
        if shape[-1] != 1 and x.size and strides[-1] != x.itemsize:
            raise ValueError(
                "to change to a dtype of another size, the last axis must be contiguous"
            )
        shape[-1], rest = divmod(shape[-1] * x.itemsize, dtype.itemsize)
        strides[-1] = dtype.itemsize
        if rest:
            raise ValueError(f"the last axis of {x.layout} does not divide into {dtype}")
    return Layout(shape, dtype, strides), 0


select = define("select(Tensor(a) x, Any key) -> Tensor(a)", view=geometry.indexed)
permute = define("transpose(Tensor(a) x, int[] axes) -> Tensor(a)", view=geometry.transposed)
reshape_view = define("reshape(Tensor(a) x, int[] shape) -> Tensor(a)", view=_reshaped)
strided = define(
    "as_strided(Tensor(a) x, Layout layout, int offset) -> Tensor(a)",
    view=lambda x, layout, offset: (layout, offset),
)
_broadcast_to = define(
    "broadcast_to(Tensor(a) x, int[] shape) -> Tensor(a)", view=_broadcast, readonly=True
)
_take_diagonal = define(
    "diagonal(Tensor(a) x, int offset, int axis1, int axis2) -> Tensor(a)",
    view=_diagonal,
    readonly=True,
)
_take_component = define("component(Tensor(a) x, bool imaginary) -> Tensor(a)", view=_component)
_view_as = define("view(Tensor(a) x, dtype dtype) -> Tensor(a)", view=_reinterpreted)


def _as_given(view: Tensor, source: Tensor) -> Tensor:
    """NumPy's scalars give scalars where a 0-d array would give a 0-d view."""
    return view[()] if not view.ndim and is_scalar(source) else view


def _is_reversed(caller: str, a: Tensor, order: str | None) -> bool:
    """Whether an order means that the first axis moves fastest."""
    if order not in ("C", "F", "A", "c", "f", "a", None):
        raise ValueError(f"{caller}: cannot read the elements in order {order!r}")
    if order in ("A", "a"):
        return is_only_fortran(a)
    return order in ("F", "f")


def reshape(a: Any, shape: Any, order: str = "C", *, copy: bool | None = None) -> Tensor:
    a, shape = as_tensor(a), as_shape(shape)
    if order != "C" and _is_reversed("reshape", a, order):
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    source = a
    if copy or (copy is None and geometry.reshaped(a.layout, shape) is None):
        source = convert(a, Layout(a.shape, a.dtype))
    return _as_given(reshape_view(source, shape), a)


def ravel(a: Any, order: str = "C") -> Tensor:
    a = as_tensor(a)
    if order in ("K", "k"):
        a = permute(a, a.layout.order)
    elif _is_reversed("ravel", a, order):
        a = transpose(a)
    return reshape(a if a.layout.contiguous else copy(a, "C"), -1)


def with_axis(name: str, a: Any, axis: Any) -> tuple[Tensor, int]:
    """A tensor and one of its axes, counted from zero. None means the only axis of its `ravel`."""
    if axis is None:
        return ravel(a), 0
    a = as_tensor(a)
    return a, normalize_axis_index(axis, a.ndim, name)


def transpose(a: Any, axes: Sequence[int] | None = None) -> Tensor:
    a = as_tensor(a)
    if axes is None:
        return _as_given(permute(a, tuple(range(a.ndim - 1, -1, -1))), a)
    return _as_given(permute(a, normalize_axis_tuple(as_shape(axes), a.ndim, "transpose")), a)


permute_dims = transpose


def swapaxes(a: Any, axis1: int, axis2: int) -> Tensor:
    a = as_tensor(a)
    axes = list(range(a.ndim))
    first, second = (normalize_axis_index(axis, a.ndim, "swapaxes") for axis in (axis1, axis2))
    axes[first], axes[second] = second, first
    swapped: Tensor = permute(a, tuple(axes))
    return swapped


def matrix_transpose(x: Any, /) -> Tensor:
    x = as_tensor(x)
    if x.ndim < 2:
        raise ValueError(f"matrix_transpose: needs at least 2 dimensions, got shape {x.shape}")
    swapped: Tensor = permute(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))
    return swapped


def moveaxis(a: Any, source: Any, destination: Any) -> Tensor:
    a = as_tensor(a)
    sources = normalize_axis_tuple(source, a.ndim, "moveaxis")
    places = normalize_axis_tuple(destination, a.ndim, "moveaxis")
    if len(sources) != len(places):
        raise ValueError("moveaxis: source and destination must have the same number of axes")
    moved = dict(zip(places, sources, strict=True))
    rest = (axis for axis in range(a.ndim) if axis not in sources)
    return transpose(a, [moved[k] if k in moved else next(rest) for k in range(a.ndim)])


def squeeze(a: Any, axis: Any = None) -> Tensor:
    a = as_tensor(a)
    if axis is None or (not a.ndim and axis in (0, -1)):
        axes = tuple(k for k, size in enumerate(a.shape) if size == 1)
    else:
        axes = normalize_axis_tuple(as_shape(axis), a.ndim, "squeeze")
    if any(a.shape[k] != 1 for k in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {a.shape} does not have size one")
    if a.ndim and not axes:
        return a
    return _as_given(a[(*[0 if k in axes else slice(None) for k in range(a.ndim)], ...)], a)


def expand_dims(a: Any, axis: Any) -> Tensor:
    a = as_tensor(a)
    ndim = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    axes, sizes = normalize_axis_tuple(axis, ndim, "expand_dims"), iter(a.shape)
    return reshape(a, tuple(1 if k in axes else next(sizes) for k in range(ndim)))


def flip(m: Any, axis: Any = None) -> Tensor:
    m = as_tensor(m)
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(axis, m.ndim, "flip")
    return m[tuple(slice(None, None, -1 if k in axes else None) for k in range(m.ndim))]


def broadcast_to(array: Any, shape: Any, subok: bool = False) -> Tensor:
    view: Tensor = _broadcast_to(as_tensor(array), as_shape(shape))
    return view


def diagonal(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    a = as_tensor(a)
    if a.ndim < 2:
        raise ValueError("diagonal: needs an array of at least two dimensions")
    view: Tensor = _take_diagonal(
        a, operator.index(offset), *normalize_axis_tuple((axis1, axis2), a.ndim, "diagonal")
    )
    return view


def real(val: Any) -> Any:
    if isinstance(val, _PLAIN_NUMBERS):
        return val.real
    val = as_tensor(val)
    return _as_given(_take_component(val, False), val) if val.dtype.kind == "c" else val


def imag(val: Any) -> Any:
    if isinstance(val, _PLAIN_NUMBERS):
        return val.imag
    val = as_tensor(val)
    is_complex = val.dtype.kind == "c"
    return _as_given(
        _take_component(val, True) if is_complex else freeze(zeros_like(val, order="A")), val
    )


def view(x: Tensor, dtype: Any = None) -> Tensor:
    """The same memory, as another dtype if one is given."""
    return _as_given(_view_as(x, x.dtype if dtype is None else as_dtype(dtype)), x)


def as_strided(
    x: Any,
    shape: Any = None,
    strides: Any = None,
    subok: bool = False,
    writeable: bool = True,
    *,
    check_bounds: bool | None = None,
) -> Tensor:
    """A view with any shape and strides, in bytes, that stays within the base. That is checked
    whatever `check_bounds` says."""
    x = as_tensor(x)
    if strides is None and not x.layout.contiguous:
        strides = x.strides
    layout = Layout(x.shape if shape is None else as_shape(shape), x.dtype, strides)
    result: Tensor = strided(x, layout, 0)
    return result if writeable else freeze(result)


def sliding_window_view(
    x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False, writeable: bool = False
) -> Tensor:
    """A view of every window of a shape, as `lib.stride_tricks.sliding_window_view` gives."""
    x, window = as_tensor(x), as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, None, True)
    if len(axes) != len(window):
        raise ValueError(f"sliding_window_view: {len(window)} window sizes for {len(axes)} axes")
    shape = list(x.shape)
    for each, size in zip(axes, window, strict=True):
        if not 0 <= size <= shape[each]:
            raise ValueError(f"sliding_window_view: a window {window} does not fit in {x.shape}")
        shape[each] -= size - 1
    strides = (*x.strides, *[x.strides[each] for each in axes])
    return as_strided(x, (*shape, *window), strides, writeable=writeable)


def array_split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    ary = as_tensor(ary)
    axis = normalize_axis_index(axis, ary.ndim, "split")
    if numpy.iterable(indices_or_sections):
        cuts = [0, *map(operator.index, indices_or_sections), ary.shape[axis]]
    else:
        count = int(indices_or_sections)
        if count <= 0:
            raise ValueError("split: the number of sections must be larger than 0")
        size, longer = divmod(ary.shape[axis], count)
        # Repeating a list fails at once if there is no room for so many sections.
        cuts = list(accumulate([size + 1] * longer + [size] * (count - longer), initial=0))
    before = (slice(None),) * axis
    return [ary[(*before, slice(start, stop))] for start, stop in pairwise(cuts)]


def split(ary: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    ary = as_tensor(ary)
    size = ary.shape[normalize_axis_index(axis, ary.ndim, "split")]
    if not numpy.iterable(indices_or_sections) and size % indices_or_sections:
        raise ValueError("split: array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    x = as_tensor(x)
    if not x.ndim:
        raise ValueError("unstack: the input must have at least one dimension")
    return tuple(moveaxis(x, axis, 0))
