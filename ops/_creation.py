"""New tensors. A filled one is a number broadcast by `convert`, so it fuses into its first use."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy

from dispatch import Layout
from dispatch.autograd.node import make_leaf
from dispatch.dtypes import code_of
from dispatch.expression import NUMBERS
from dispatch.storage import allocate, get_device
from dispatch.tensor import from_number, wrap
from dispatch.watch import watcher
from ops import _quick
from ops._convert import adopted, as_dtype, as_tensor, asarray, convert, layout_like, new_layout
from ops._library import define
from ops._tensor import Tensor

__all__ = [
    "arange", "empty", "empty_like", "eye", "full", "full_like", "linspace",
    "ones", "ones_like", "zeros", "zeros_like",
]  # fmt: skip

_INTP = numpy.dtype(numpy.intp)

_arange = define(
    "arange(Scalar start, Scalar stop, Scalar step, dtype dtype, Device? device) -> Tensor",
    kernel=lambda xp, start, stop, step, dtype, device: xp.arange(start, stop, step, dtype),
    meta=lambda start, stop, step, dtype, device: (
        (max(math.ceil((stop - start) / step), 0),),
        dtype,
    ),
)


def as_shape(shape: Any) -> tuple[int, ...]:
    if type(shape) is int or (type(shape) is not tuple and not numpy.iterable(shape)):
        return (operator.index(shape),)
    return tuple(map(operator.index, shape))


def filled(layout: Layout, value: Any, device: Any = None, requires_grad: bool = False) -> Tensor:
    place = get_device(device)
    if type(value) in NUMBERS:
        source = from_number(value, layout.code, place)
    else:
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
        dtype = as_tensor(fill_value).dtype
    return filled(new_layout(as_shape(shape), dtype, order), fill_value, device, requires_grad)


def zeros(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    requires_grad: bool = False,
    like: Any = None,
) -> Tensor:
    if order == "C" and not (device or requires_grad):
        result = _quick.filled(shape, dtype, 0)
        if result is not None:
            return result
    return filled(new_layout(as_shape(shape), dtype, order), 0, device, requires_grad)


def ones(
    shape: Any,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
    requires_grad: bool = False,
    like: Any = None,
) -> Tensor:
    if order == "C" and not (device or requires_grad):
        result = _quick.filled(shape, dtype, 1)
        if result is not None:
            return result
    return filled(new_layout(as_shape(shape), dtype, order), 1, device, requires_grad)


def _unfilled(layout: Layout, device: Any) -> Tensor:
    # A trace would keep the uninitialised memory as a constant.
    if watcher() is not None:
        return filled(layout, 0, device)
    return wrap(allocate(get_device(device), layout))


def empty(
    shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None, like: Any = None
) -> Tensor:
    layout = _quick.c_layout(shape, dtype) if order == "C" else None
    return _unfilled(layout or new_layout(as_shape(shape), dtype, order), device)


def _like(a: Any, dtype: Any, order: str, shape: Any, device: Any) -> tuple[Layout, Any]:
    a = as_tensor(a)
    layout = layout_like(a, dtype, order)
    if shape is not None:
        shape = as_shape(shape)
        if len(shape) == a.ndim:
            layout = Layout(shape, layout.dtype, order=layout.order)
        else:
            layout = new_layout(shape, layout.dtype, "F" if order == "F" else "C")
    return layout, a.device if device is None else device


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


def zeros_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full_like(a, 0, dtype, order, subok, shape, device=device)


def ones_like(
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return full_like(a, 1, dtype, order, subok, shape, device=device)


def empty_like(
    prototype: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Tensor:
    return _unfilled(*_like(prototype, dtype, order, shape, device))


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
    if dtype is None and all(type(each) is int and abs(each) < 1 << 63 for each in bounds):
        dtype = _INTP
    elif dtype is None:
        dtype = numpy.result_type(numpy.intp, *[numpy.asarray(each).dtype for each in bounds])
    result: Tensor = _arange(*bounds, dtype, device)
    return result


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
    dtype = None if dtype is None else as_dtype(dtype)
    ends = [numpy.asarray(end) if isinstance(end, Tensor) else end for end in (start, stop)]
    with numpy.errstate(all="ignore"):
        points, step = numpy.linspace(
            ends[0], ends[1], num, endpoint, retstep=True, dtype=dtype, axis=axis
        )
        result, step = adopted(points, device), asarray(step, device=device)[()]
        # The values are NumPy's. The gradient comes from terms that are exactly zero.
        for end, weights in ((start, (1, 0)), (stop, (0, 1))):
            if (
                isinstance(end, Tensor)
                and end.requires_grad
                and code_of(result.dtype) >= code_of("f2")
            ):
                ramp, slope = numpy.linspace(*weights, num, endpoint, retstep=True)
                shape = [1] * result.ndim
                shape[axis] = num
                change = end - end.detach()
                spread = change.reshape((1,) * (result.ndim - 1 - end.ndim) + end.shape)
                spread = spread[(slice(None),) * (axis % result.ndim) + (None,)]
                result += spread * asarray(ramp.reshape(shape), device=device)
                step = step + change * float(slope)
    return (result, step) if retstep else result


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
