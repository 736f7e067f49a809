"""Making tensors of other things, and changing a tensor's dtype, order or device."""

from __future__ import annotations

import warnings
from collections import deque
from typing import Any

import numpy

from dispatch import DispatchKey, Layout, Operator
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut
from dispatch.autograd.tape import make_leaf
from dispatch.data.aliasing import root_of
from dispatch.data.dtypes import DTYPES, Unholdable, code_of
from dispatch.data.scalars import boxed
from dispatch.data.sharing import is_holdable, share_array
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import (
    device_of,
    freeze,
    from_array,
    is_scalar,
    refuse_subclass,
    set_stacker,
    value_of,
    wrap,
)
from ops._core import quick
from ops._core.base import Tensor
from ops._core.library import define, library
from ops._direct.nested import unlisted

__all__ = ["array", "asarray", "astype", "copy"]

ARRAYS = (Tensor, numpy.ndarray)
_SEQUENCES = (list, tuple, deque)
_HOST = get_device(None)
_MOST_DIMENSIONS = 64
# array-api-compat passes this for `copy=None`.
_IF_NEEDED: Any = numpy._CopyMode.IF_NEEDED
_array_without_warnings = numpy.errstate(all="ignore")(numpy.array)

convert = define(
    "convert(Tensor x, Layout layout) -> Tensor",
    role="convert",
    linear="x",
    derivative=lambda grad: grad,
)


def _from_gpu(xp: Any, x: Any, device: str, source: str) -> Any:
    target, value = get_device(device), xp.device.download(xp.device.view(x))
    if target is not value.device:
        value = target.adopt(value.device.to_host(value), False)
    return wrap(value)


transfer: Operator = define(
    "to_device(Tensor x, str device, str source) -> Tensor",
    cuda=_from_gpu,
    linear="x",
    signature="()->()",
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
    """`data` itself if it is a tensor, and a tensor on its memory if it is an array. Anything else
    goes to the device of `like`."""
    if isinstance(data, Tensor):
        return data
    if isinstance(data, numpy.ndarray):
        refuse_subclass(data)
        # A write to a copy would be lost.
        return share_array(data) if is_holdable(data) else freeze(from_array(data, _HOST, False))
    if like is None or like.device == "cpu":
        if type(data) in _SEQUENCES and isinstance(listed := unlisted(data), Tensor):
            return listed
        scalar: Tensor | None = boxed(data)
        if scalar is not None:
            return scalar
    return _from_data(data, None, None if like is None else like.device, None, None, True)


def as_tensors(arrays: Any) -> list[Tensor]:
    """The items of a sequence as tensors, with lists and numbers on the device of the others."""
    if not hasattr(arrays, "__getitem__"):
        raise TypeError(f"expected a sequence of arrays, got a {type(arrays).__name__}")
    tensors = list(arrays)
    if quick.are_tensors(tensors):
        return tensors
    like = next((each for each in tensors if isinstance(each, Tensor)), None)
    return [as_tensor(each, like) for each in tensors]


def held_tensor(holder: Any) -> Tensor | None:
    """The tensor that a labelled array, such as xarray's, has for its data."""
    is_holder = hasattr(holder, "__array_ufunc__") and not isinstance(holder, numpy.ndarray)
    data = getattr(holder, "data", None) if is_holder else None
    return data if isinstance(data, Tensor) else None


def is_seen(faults: Any) -> bool:
    """Whether any element is true. Meta tensors have no values, and so pass checks of them."""
    return faults.device != "meta" and bool(faults.any())


def has_gradient(x: Any) -> bool:
    """Whether what is computed from `x` here would be recorded for backward."""
    return isinstance(x, Tensor) and x.requires_grad and is_grad_enabled()


def is_in_shared_memory(x: Tensor) -> bool:
    return value_of(root_of(x)).is_shared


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
    return quick.c_layout(shape, dtype) or Layout(shape, dtype)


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


def _from_array(
    array: numpy.ndarray[Any, Any], dtype: Any, device: Any, order: str | None, copy: bool | None
) -> Tensor:
    place = get_device(device)
    if not is_holdable(array):
        if dtype is None and place is _HOST:
            code_of(array.dtype)
        if place is _HOST and not copy and dtype in (None, array.dtype):
            # NumPy would share it.
            return share_array(array)
        return adopted(_array_without_warnings(array, dtype, order=order or "K"), place)  # type: ignore[call-overload]
    is_copied = copy or (place is not _HOST and copy is None)
    tensor = from_array(array, place, False) if is_copied else share_array(array)
    warn_if_imaginary_is_lost(tensor, dtype or tensor.dtype)
    return _conformed(tensor, dtype, order, device, None if is_copied else copy)


def _from_cuda_interface(producer: Any) -> Tensor:
    """A tensor on the memory of an object that has `__cuda_array_interface__`."""
    first: Any = get_device("cuda")
    address, is_read_only = producer.__cuda_array_interface__["data"]
    gpu: Any = get_device(f"cuda:{first.gpu.holder_of(address)}")
    with gpu:
        # CuPy waits for the stream that the producer names.
        return gpu.share_array(gpu.cupy.asarray(producer), not is_read_only)


def _stacked(items: Any) -> Tensor:
    """A list that holds tensors, which keep their gradients and their device."""
    pieces = as_tensors(items)
    if len(shapes := {piece.shape for piece in pieces}) != 1:
        raise ValueError(f"asarray: a list's items need the same shape, got {sorted(shapes)}")
    return ROLES.concatenate(tuple([piece[None] for piece in pieces]), 0)


def _from_data(
    data: Any, dtype: Any, device: Any, order: str | None, copy: bool | None, subok: bool = False
) -> Tensor:
    if isinstance(data, numpy.ndarray):
        return _from_array(numpy.asarray(data), dtype, device, order, copy)
    if isinstance(data, _SEQUENCES) and copy is not False:
        if (
            dtype is order is None
            and device in (None, "cpu")
            and (vector := quick.vector(data)) is not None
        ):
            return vector
        if quick.needs_stacking(data):
            return _conformed(_stacked(data), dtype, order or "C", device, None)
    elif hasattr(data, "__cuda_array_interface__"):
        return _conformed(_from_cuda_interface(data), dtype, order, device, copy)
    elif type(data).__name__ == "flatiter" and isinstance(data.base, Tensor):
        return _conformed(data.base.ravel(), dtype, order, device, copy)
    elif (held := held_tensor(data)) is not None:
        return _conformed(held, dtype, order, device, copy)
    elif method := getattr(getattr(type(data), "__array__", None), "for_tensors", None):
        data = method(data) if dtype is None else method(data, dtype)
        if isinstance(data, Tensor):
            return _conformed(data, dtype, order, device, copy)
    make = numpy.array if dtype is None else _array_without_warnings
    try:
        array = make(data, dtype, copy=copy, order=order or "K", subok=subok)  # type: ignore[call-overload]
    except ValueError:
        # A class that was written with `ops` for NumPy gives a tensor here, which NumPy refuses.
        if not (hasattr(data, "__array__") and isinstance(own := data.__array__(), Tensor)):
            raise
        return _conformed(own, dtype, order, device, copy)
    refuse_subclass(array)
    return _from_array(numpy.asarray(array), None, device, None, None if copy else copy)


def of_plain_class(a: Any, dtype: Any) -> Any:
    """For the functions that keep a subclass, be it `a`'s or what its `__array__` gives."""
    refuse_subclass(a)
    if not hasattr(type(a), "__array__") or isinstance(a, (*ARRAYS, numpy.generic)):
        return a
    return _from_data(a, None if dtype is None else as_dtype(dtype), None, None, None, True)


def asarray(
    a: Any,
    dtype: Any = None,
    order: str | None = None,
    *,
    device: Any = None,
    copy: bool | None = None,
    like: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    """A tensor of `a`, on the same memory wherever NumPy's would be. A tensor is returned as it is
    unless it must be converted. `requires_grad=True` makes a new leaf, with memory of its own."""
    if copy is not None:
        copy = None if copy is _IF_NEEDED else bool(copy)
    is_usual = isinstance(a, Tensor) and a.ndim and not (device or copy or order or requires_grad)
    if is_usual and (dtype is None or a.dtype == dtype):
        return a
    if like is not None and not isinstance(like, ARRAYS):
        raise Unholdable(f"like= asks for a {type(like).__name__}")
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(a, Tensor):
        warn_if_imaginary_is_lost(a, dtype or a.dtype)
        tensor = _conformed(a, dtype, order, device, copy)
        return make_leaf(cut(tensor)) if requires_grad else tensor
    if not requires_grad:
        return _from_data(a, dtype, device, order, copy)
    if dtype is None and isinstance(a, numpy.ndarray):
        dtype = as_dtype(a.dtype.newbyteorder("="))
    tensor = _from_data(a, dtype, device, order, copy is not False)
    if tensor.base is not None and copy is False:
        raise ValueError("asarray: a leaf can share only dense memory; leave out copy=False")
    return make_leaf(tensor if copy is False else cut(tensor))


set_stacker(lambda data, device: asarray(of_plain_class(data, None), device=device))


def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: str | None = "K",
    subok: bool = False,
    ndmin: int = 0,
    ndmax: int | None = None,
    like: Any = None,
    device: Any = None,
    requires_grad: bool = False,
) -> Tensor:
    if subok:
        object = of_plain_class(object, dtype)
    if ndmin > _MOST_DIMENSIONS:
        raise ValueError(f"array: ndmin must be at most {_MOST_DIMENSIONS}, got {ndmin}")
    order = None if order == "K" else order
    tensor = asarray(
        object, dtype, order, device=device, copy=copy, like=like, requires_grad=requires_grad
    )
    # It limits only how deep lists are read.
    least = 0 if isinstance(object, ARRAYS) else tensor.ndim
    if ndmax is not None and not least <= ndmax <= _MOST_DIMENSIONS:
        raise Unholdable(f"array: {tensor.ndim} dimensions do not fit ndmax={ndmax}")
    if tensor.ndim >= ndmin:
        return tensor
    tensor = tensor[(None,) * (ndmin - tensor.ndim)]
    return make_leaf(cut(tensor)) if requires_grad else tensor
