"""Making tensors of other things, and changing a tensor's dtype, order or device."""

from __future__ import annotations

import warnings
from typing import Any

import numpy

from dispatch import DispatchKey, Layout, Operator
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut, make_leaf
from dispatch.dtypes import DTYPES, code_of
from dispatch.storage import get_device
from dispatch.tensor import device_of, from_array, is_scalar, share_array, wrap
from ops import _quick
from ops._library import define, library
from ops._tensor import Tensor

__all__ = ["array", "asarray", "astype", "copy"]

ARRAYS = (Tensor, numpy.ndarray)
_SEQUENCES = (list, tuple)
_array_without_warnings = numpy.errstate(all="ignore")(numpy.array)

convert = define(
    "convert(Tensor x, Layout layout) -> Tensor",
    role="convert",
    derivative=lambda grad: grad,
)

transfer: Operator = define(
    "to_device(Tensor x, str device, str source) -> Tensor",
    derivative=lambda grad, device, source: transfer(grad, source, device),
)


@library.impl(transfer, DispatchKey.CPU)
def _from_host(x: Any, device: str, source: str) -> Any:
    return wrap(get_device(device).adopt(x, False))


@library.impl(transfer, DispatchKey.Meta)
def _from_meta(x: Tensor, device: str, source: str) -> Any:
    raise RuntimeError(f"a meta tensor has no values to move to {device!r}")


def as_dtype(dtype: Any) -> numpy.dtype[Any]:
    return DTYPES[code_of(dtype)]


def as_tensor(data: Any, like: Tensor | None = None) -> Tensor:
    """`data` itself if it is a tensor. Anything but an array goes to the device of `like`."""
    if isinstance(data, Tensor):
        return data
    device = None if like is None or type(data) is numpy.ndarray else like.device
    return _from_data(data, None, device, None, None)


def has_gradient(x: Any) -> bool:
    """Whether what is computed from `x` here would be recorded for backward."""
    return isinstance(x, Tensor) and x.requires_grad and is_grad_enabled()


def layout_like(x: Tensor, dtype: Any = None, order: str | None = "K") -> Layout:
    """The layout of a copy of `x` in NumPy's order "C", "F", "A" or "K"."""
    layout, order = x.layout, (order or "K").upper()
    if order == "K" or (order == "C" and layout.ndim < 2):
        return layout.compact(-1 if dtype is None else code_of(dtype))
    if order == "A":
        order = "F" if is_only_fortran(x) else "C"
    return new_layout(layout.shape, layout.dtype if dtype is None else dtype, order)


def new_layout(shape: tuple[int, ...], dtype: Any, order: str | None = "C") -> Layout:
    if order not in ("C", "F", "c", "f", None):
        raise ValueError(f"order must be one of 'C', 'F', 'A', or 'K' (got {order!r})")
    if order in ("F", "f"):
        return Layout(shape, dtype, order=range(len(shape))[::-1])
    return _quick.c_layout(shape, dtype) or Layout(shape, dtype)


def is_fortran(x: Tensor) -> bool:
    return x.layout == new_layout(x.shape, x.dtype, "F")


def is_only_fortran(x: Tensor) -> bool:
    return not x.layout.contiguous and is_fortran(x)


def cast(x: Tensor, dtype: Any) -> Tensor:
    """`x` itself if it has the dtype, else a converted copy. A scalar stays a scalar."""
    if x.dtype == dtype:
        return x
    result: Tensor = convert(x, x.layout.compact(code_of(dtype)))
    return result[()] if is_scalar(x) else result


def unboxed(x: Tensor) -> Tensor:
    """A scalar in place of a 0-d array, as most of NumPy's functions give."""
    return x if x.ndim or is_scalar(x) else x[()]


def warn_if_imaginary_is_lost(x: Tensor, dtype: numpy.dtype[Any]) -> None:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        message = "Casting complex values to real discards the imaginary part"
        warnings.warn(message, numpy.exceptions.ComplexWarning, stacklevel=3)


def to_device(x: Tensor, device: Any, /, *, stream: Any = None) -> Tensor:
    """`x` on a device: itself if it is already there."""
    name = get_device(device).name
    moved: Tensor = x if name == x.device else transfer(x, name, x.device)
    return moved


def copy(a: Any, order: str = "K", subok: bool = False) -> Tensor:
    a = as_tensor(a)
    layout = a.layout
    if not (layout.contiguous and order in ("C", "K")):
        layout = layout_like(a, None, order)
    result: Tensor = convert(a, layout)
    return result


def astype(
    x: Any,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: bool = True,
    *,
    device: Any = None,
) -> Tensor:
    x, dtype = as_tensor(x), as_dtype(dtype)
    if casting != "unsafe" and not numpy.can_cast(x.dtype, dtype, casting):
        raise TypeError(
            f"astype: cannot cast from {x.dtype!r} to {dtype!r} according to the rule {casting!r}"
        )
    warn_if_imaginary_is_lost(x, dtype)
    result = _conformed(x, dtype, order, device, copy or None)
    return result[()] if is_scalar(x) else result


def _conformed(x: Tensor, dtype: Any, order: str | None, device: Any, copy: bool | None) -> Tensor:
    if dtype is order is device is None and not (copy or is_scalar(x)):
        return x
    layout = layout_like(x, dtype, order)
    fits = x.dtype == layout.dtype and (order in (None, "K", "A") or x.layout == layout)
    moves = device is not None and get_device(device) is not device_of(x)
    if copy is False and (moves or not fits):
        raise ValueError("asarray: unable to avoid a copy, which copy=False forbids")
    if not fits or is_scalar(x) or (copy and not moves):
        x = convert(x, layout)
    return to_device(x, device) if moves else x


def adopted(fresh: numpy.ndarray[Any, Any], device: Any = None) -> Tensor:
    """A tensor that takes over an array which nothing else refers to."""
    tensor: Tensor = wrap(get_device(device).adopt(fresh, True))
    return tensor


def _from_data(data: Any, dtype: Any, device: Any, order: str | None, copy: bool | None) -> Tensor:
    if isinstance(data, _SEQUENCES) and copy is not False:
        if (
            dtype is order is None
            and device in (None, "cpu")
            and (vector := _quick.vector(data)) is not None
        ):
            return vector
        if _quick.needs_stacking(data):
            from ops._joining import stack

            return _conformed(stack(data), dtype, order or "C", device, None)
    if not isinstance(data, numpy.ndarray) and hasattr(data, "__cuda_array_interface__"):
        from ops._cuda import from_interface

        return _conformed(from_interface(data), dtype, order, device, copy is not False)
    if copy is False:
        shared = data if isinstance(data, numpy.ndarray) else numpy.asarray(data, copy=False)
        return _conformed(share_array(shared), dtype, order, device, False)
    place = get_device(device)
    if isinstance(data, numpy.ndarray):
        tensor = from_array(data, place, False)
        warn_if_imaginary_is_lost(tensor, dtype or tensor.dtype)
        return _conformed(tensor, dtype, order, None, None)
    make = numpy.array if dtype is None else _array_without_warnings
    return adopted(make(data, dtype, order=order or "K"), place)  # type: ignore[call-overload]


def asarray(
    data: Any,
    dtype: Any = None,
    device: Any = None,
    copy: bool | None = None,
    requires_grad: bool = False,
    *,
    order: str | None = None,
    like: Any = None,
) -> Tensor:
    """A tensor of `data`. An array is copied unless `copy=False`, which shares its memory. A tensor
    is returned as it is unless it must be converted. `requires_grad=True` makes a new leaf."""
    if type(data) is Tensor and data.ndim and not (device or copy or order or requires_grad):
        if dtype is None or data.dtype == dtype:
            return data
    elif device in ("C", "F", "A", "K"):
        # NumPy's third positional argument.
        device, order = None, device
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(data, Tensor):
        warn_if_imaginary_is_lost(data, dtype or data.dtype)
        tensor = _conformed(data, dtype, order, device, copy)
        return make_leaf(cut(tensor)) if requires_grad else tensor
    tensor = _from_data(data, dtype, device, order, copy)
    if requires_grad and tensor.base is not None:
        raise ValueError("asarray: a leaf can share only dense memory; leave out copy=False")
    return make_leaf(tensor) if requires_grad else tensor


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    device: Any = None,
    requires_grad: bool = False,
    like: Any = None,
) -> Tensor:
    tensor = asarray(object, dtype, device, copy, order=None if order == "K" else order)
    if tensor.ndim < ndmin:
        tensor = tensor[(None,) * (ndmin - tensor.ndim)]
    return make_leaf(cut(tensor)) if requires_grad else tensor
