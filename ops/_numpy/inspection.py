"""Questions about tensors and dtypes that read no values, and the array API's inspection."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import MethodDescriptorType, WrapperDescriptorType
from typing import Any

import numpy

from dispatch.storage import get_device
from dispatch.tensor import is_scalar
from dispatch.tools.attending import default_device_name
from ops._core import above, public, quick
from ops._core.base import Tensor
from ops._core.convert import asarray, is_only_fortran
from ops._core.door import is_foreign
from ops._core.overlap import may_share_memory, shares_memory
from ops._members.flat import flatiter

__all__ = [
    "__array_api_version__", "__array_namespace_info__", "can_cast", "common_type", "finfo",
    "flatiter", "iinfo", "iscomplexobj", "isfortran", "isrealobj", "isscalar", "may_share_memory",
    "ndarray", "ndim", "result_type", "shape", "shares_memory", "size",
]  # fmt: skip

__array_api_version__ = "2025.12"
API_VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12", __array_api_version__)


@functools.cache
def _for_either(name: str) -> Callable[..., Any]:
    """An unbound method, as in `np.ndarray.__getitem__(self, key)`."""

    @functools.wraps(getattr(numpy.ndarray, name), updated=())
    def method(x: Any, /, *args: Any, **options: Any) -> Any:
        kind = type(x) if isinstance(x, Tensor) else numpy.ndarray
        return getattr(kind, name)(x, *args, **options)

    method.__module__ = "ops"
    return public.returning_numbers(method)


class _ArrayType(type):
    """It lets `ndarray` pass for both NumPy's class and `Tensor`."""

    def __new__(cls, name: str, bases: tuple[type, ...], names: dict[str, Any], **more: Any) -> Any:
        if not bases:
            return super().__new__(cls, name, bases, names)
        bases = tuple(numpy.ndarray if isinstance(each, cls) else each for each in bases)
        return type(name, bases, names, **more)

    def __eq__(cls, other: object) -> bool:
        return other is cls or other is numpy.ndarray or other is above.ops.Tensor

    def __hash__(cls) -> int:
        return hash(numpy.ndarray)

    __instancecheck__ = staticmethod(quick.is_array)

    def __subclasscheck__(cls, other: type) -> bool:
        return other is cls or issubclass(other, Tensor | numpy.ndarray)

    def __getattribute__(cls, name: str) -> Any:
        theirs = vars(numpy.ndarray).get(name)
        if isinstance(theirs, MethodDescriptorType | WrapperDescriptorType):
            return _for_either(name)
        if name.startswith("_"):
            return super().__getattribute__(name)
        return getattr(above.ops.Tensor, name)

    def __dir__(cls) -> list[str]:
        return dir(above.ops.Tensor)


class ndarray(metaclass=_ArrayType):
    """Makes an uninitialised tensor. Its instances are arrays, and tensors that are not scalars.
    A class that derives from it derives from NumPy's own."""

    def __new__(
        cls,
        shape: Any,
        dtype: Any = float,
        buffer: Any = None,
        offset: int = 0,
        strides: Any = None,
        order: Any = None,
    ) -> Any:
        if isinstance(buffer, Tensor):
            buffer = memoryview(buffer)
        kind: Any = numpy.ndarray if cls is ndarray else cls
        array = numpy.ndarray.__new__(kind, shape, dtype, buffer, offset, strides, order)
        device = default_device_name() if buffer is None else None
        return array if is_foreign(array) else asarray(array, device=device)

    def __class_getitem__(cls, parameters: Any) -> type:
        return cls


def _stand_in(item: Any) -> Any:
    if type(item) in (list, tuple) and any(
        issubclass(kind, Tensor | list | tuple) for kind in set(map(type, item))
    ):
        return [_stand_in(each) for each in item]
    if not isinstance(item, Tensor):
        return item
    return numpy.ndarray(item.shape, item.dtype, bytes(16), strides=(0,) * item.ndim)


def _without_values(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def call(*args: Any, **options: Any) -> Any:
        return function(*map(_stand_in, args), **{key: _stand_in(x) for key, x in options.items()})

    call.__module__ = "ops"
    return call


can_cast = _without_values(numpy.can_cast)
common_type = _without_values(numpy.common_type)
_size_along = _without_values(numpy.size)


def result_type(*arrays_and_dtypes: Any) -> numpy.dtype[Any]:
    return numpy.result_type(*[x.dtype if isinstance(x, Tensor) else x for x in arrays_and_dtypes])


def iscomplexobj(x: Any) -> bool:
    return x.dtype.kind == "c" if isinstance(x, Tensor) else numpy.iscomplexobj(_stand_in(x))


def isrealobj(x: Any) -> bool:
    return not iscomplexobj(x)


def shape(a: Any) -> tuple[int, ...]:
    return a.shape if isinstance(a, Tensor) else numpy.shape(_stand_in(a))


def size(a: Any, axis: Any = None) -> Any:
    if isinstance(a, Tensor) and type(axis) is int and -a.ndim <= axis < a.ndim:
        return a.shape[axis]
    return a.size if axis is None and isinstance(a, Tensor) else _size_along(a, axis)


def ndim(a: Any) -> int:
    return len(shape(a))


def isscalar(element: Any) -> bool:
    return is_scalar(element) if isinstance(element, Tensor) else numpy.isscalar(element)


def isfortran(a: Any) -> bool:
    return is_only_fortran(a) if isinstance(a, Tensor) else numpy.isfortran(a)


def finfo(dtype: Any) -> Any:
    return numpy.finfo(dtype.dtype if isinstance(dtype, Tensor) else dtype)


def iinfo(int_type: Any) -> Any:
    return numpy.iinfo(int_type.dtype if isinstance(int_type, Tensor) else int_type)


class __array_namespace_info__:
    """The array API's inspection of this namespace."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": 64}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        """The devices that hold values. "meta" is not one."""
        try:
            return "cpu", get_device("cuda").name
        except (ValueError, RuntimeError, ImportError):
            return ("cpu",)

    def default_dtypes(self, *, device: Any = None) -> dict[str, Any]:
        get_device(device)
        return dict(numpy.__array_namespace_info__().default_dtypes())

    def dtypes(self, *, device: Any = None, kind: Any = None) -> dict[str, Any]:
        get_device(device)
        return dict(numpy.__array_namespace_info__().dtypes(kind=kind))
