"""New tensors. A filled one is a number broadcast by `convert`, so it fuses into its first use."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from dispatch import Layout
from dispatch.autograd.node import cut
from dispatch.autograd.tape import make_leaf
from dispatch.storage import allocate, get_device
from dispatch.tensor import from_number, read, wrap
from dispatch.tools.watch import watcher
from ops._core import gpu, quick
from ops._core.base import Tensor
from ops._core.convert import (
    adopted,
    as_dtype,
    as_tensor,
    asarray,
    convert,
    has_gradient,
    is_fortran,
    is_only_fortran,
    layout_like,
    new_layout,
)
from ops._core.library import define, named

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "ones", "ones_like", "zeros",
    "zeros_like",
]  # fmt: skip

_FLOAT, _INTP = numpy.dtype(float), numpy.dtype(numpy.intp)
_PLAIN = frozenset({int, float})

_arange = define(
    "arange(Scalar start, Scalar stop, Scalar step, dtype dtype, Device? device) -> Tensor",
    kernel=lambda xp, start, stop, step, dtype, device: xp.arange(start, stop, step, dtype),
    cuda=gpu.routines.kernel("arange"),
    meta=lambda start, stop, step, dtype, device: (
        (max(math.ceil((stop - start) / step), 0),),
        dtype,
    ),
)


def as_integer(number: Any) -> int:
    """A length or an axis, where NumPy takes no boolean for one."""
    if type(number) is bool:
        raise TypeError(f"a length or an axis must be an integer, got {number}")
    return operator.index(number)


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is int:
        return (shape,)
    if type(shape) is not tuple:
        shape = tuple(shape) if numpy.iterable(shape) else (shape,)
    return tuple(map(as_integer if bool in map(type, shape) else operator.index, shape))


def filled(layout: Layout, value: Any, device: Any = None, requires_grad: bool = False) -> Tensor:
    place = get_device(device)
    quick.check_room(layout, place)
    if type(value) in (int, bool) or (type(value) is float and layout.dtype.kind in "fc"):
        source = from_number(value, layout.code, place)
    else:
        # Unlike an assignment, a fill casts any other number, even NaN to an integer.
        source = asarray(value, device=place)
    result: Tensor = convert(source, layout)
    return make_leaf(result) if requires_grad else result


def full(
    shape: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    requires_grad: bool = False,
    like: Any = None,
) -> Tensor:
    if isinstance(fill_value, Tensor) and device is None:
        device = fill_value.device
    if dtype is None:
        dtype = float if type(fill_value) is float else as_tensor(fill_value).dtype
    return filled(new_layout(as_shape(shape), dtype, order), fill_value, device, requires_grad)


def _constant(name: str, value: int) -> Callable[..., Tensor]:
    def function(
        shape: Any,
        dtype: Any = None,
        order: str = "C",
        *,
        device: Any = None,
        requires_grad: bool = False,
        like: Any = None,
    ) -> Tensor:
        if order == "C" and not (device or requires_grad):
            result = quick.filled(shape, dtype, value)
            if result is not None:
                return result
        return filled(new_layout(as_shape(shape), dtype, order), value, device, requires_grad)

    return named(name, function)


zeros, ones = _constant("zeros", 0), _constant("ones", 1)


def _unfilled(layout: Layout, device: Any) -> Tensor:
    # A trace would keep the uninitialised memory as a constant.
    if watcher() is not None:
        return filled(layout, 0, device)
    return wrap(allocate(get_device(device), layout))


def empty(
    shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Tensor:
    layout = quick.c_layout(shape, dtype) if order == "C" else None
    return _unfilled(layout or new_layout(as_shape(shape), dtype, order), device)


def _like(a: Any, dtype: Any, order: str, shape: Any, device: Any) -> tuple[Layout, Any]:
    a = as_tensor(a)
    layout = layout_like(a, dtype, order)
    if shape is not None:
        shape, order = as_shape(shape), (order or "K").upper()
        if order == "K" and len(shape) == a.ndim and not (a.layout.contiguous or is_fortran(a)):
            axes = sorted(range(a.ndim), key=lambda axis: -abs(a.strides[axis]))
            layout = Layout(shape, layout.dtype, order=axes)
        else:
            follows = order == "A" or (order == "K" and len(shape) == a.ndim)
            is_reversed = order == "F" or (follows and is_only_fortran(a))
            layout = new_layout(shape, layout.dtype, "F" if is_reversed else "C")
    return layout, a.device if device is None else device


def laid_out(x: Tensor, layout: Layout) -> Tensor:
    """A fresh result, in the memory order that NumPy gives it. That decides whether a later
    `ravel` or `reshape` is a view, and so whether a write through it arrives."""
    result: Tensor = x if x.layout == layout else convert(x, layout)
    return result


def in_c_order(x: Tensor) -> Tensor:
    return x if x.layout.contiguous else laid_out(x, new_layout(x.shape, x.dtype))


def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    layout, device = _like(a, dtype, order, shape, device)
    return filled(layout, fill_value, device)


def _constant_like(name: str, value: int | None) -> Callable[..., Tensor]:
    def function(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Tensor:
        layout, device = _like(a, dtype, order, shape, device)
        return _unfilled(layout, device) if value is None else filled(layout, value, device)

    return named(name, function)


zeros_like, ones_like = _constant_like("zeros_like", 0), _constant_like("ones_like", 1)
empty_like = _constant_like("empty_like", None)


def arange(
    start: Any = None,
    stop: Any = None,
    step: Any = None,
    dtype: Any = None,
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    if stop is None:
        start, stop = None, start
    if stop is None:
        raise TypeError("arange: a stop value is required")
    bounds = (0 if start is None else start, stop, 1 if step is None else step)
    if not _PLAIN.issuperset(map(type, bounds)) or max(map(abs, bounds)) >= 1 << 63:
        return _typed_range(bounds, dtype, device)
    if dtype is None:
        dtype = _FLOAT if float in map(type, bounds) else _INTP
    result: Tensor = _arange(*bounds, dtype, device)
    return result


def _moving_range(bounds: tuple[Any, Any, Any], dtype: Any, device: Any) -> Any:
    """The values have derivatives in the start and the step. The stop only decides the length."""
    start, stop, step = (cut(each) if has_gradient(each) else each for each in bounds)
    values: Any = _typed_range((start, stop, step), dtype, device)
    if values.dtype.kind not in "fc":
        return values
    change = (bounds[0] - start) + (bounds[2] - step) * arange(len(values), device=values.device)
    return values + change.astype(values.dtype)


def _typed_range(bounds: tuple[Any, Any, Any], dtype: Any, device: Any) -> Tensor:
    """NumPy finds the length and the step by arithmetic in the bounds' own dtypes."""
    if any(map(has_gradient, bounds)):
        return _moving_range(bounds, dtype, device)
    given: list[Any] = [read(each)[()] if isinstance(each, Tensor) else each for each in bounds]
    dtypes = [numpy.asarray(each).dtype for each in given]
    dtype = numpy.result_type(_INTP, *dtypes) if dtype is None else dtype
    if all(each in (_FLOAT, _INTP) for each in dtypes):
        result: Tensor = _arange(*given, dtype, device)
        return result
    with numpy.errstate(all="ignore"):
        return adopted(numpy.arange(*given, dtype=dtype), device)


def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: Any = "C",
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    return adopted(numpy.eye(N, M, k, as_dtype(dtype), order), device)
