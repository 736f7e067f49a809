"""The rest of ndarray's methods and attributes, attached when one of them is first used."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

import ops
from dispatch.autograd.escapes import note_read
from dispatch.data.sharing import can_lend, lend
from dispatch.tensor import freeze, is_readonly
from dispatch.tools.callers import note_array_library
from dispatch.tools.watch import watcher
from ops._core.convert import is_fortran, is_in_shared_memory
from ops._core.public import door
from ops._interop import exchange
from ops._interop.fallback import run_in_numpy
from ops._members.flat import flatiter
from ops._numpy.inspection import API_VERSIONS
from ops._numpy.selection import put
from ops._primitives.creation import as_shape
from ops._tensor import Tensor


class Flags:
    """`x.flags`."""

    __slots__ = ("_tensor",)
    aligned, writebackifcopy = True, False
    c_contiguous = contiguous = property(lambda self: self._tensor.layout.contiguous)
    f_contiguous = fortran = property(lambda self: is_fortran(self._tensor))
    forc = property(lambda self: self.c_contiguous or self.f_contiguous)
    fnc = property(lambda self: self.f_contiguous and not self.c_contiguous)
    owndata = property(lambda self: self._tensor.base is None)
    writeable = property(
        lambda self: not is_readonly(self._tensor),
        lambda self, write: _setflags(self._tensor, write),
    )
    _NAMES = ("C_CONTIGUOUS", "F_CONTIGUOUS", "OWNDATA", "WRITEABLE", "ALIGNED", "WRITEBACKIFCOPY")

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def _attribute(self, key: str) -> str:
        name = next((each for each in self._NAMES if each[0] == key), key).lower()
        if not key.isupper() or not hasattr(self, name):
            raise KeyError(f"unknown flag {key!r}")
        return name

    def __getitem__(self, key: str) -> Any:
        return getattr(self, self._attribute(key))

    def __setitem__(self, key: str, value: bool) -> None:
        setattr(self, self._attribute(key), value)

    def __repr__(self) -> str:
        return "".join(f"  {name} : {self[name]}\n" for name in self._NAMES)


def _setflags(x: Tensor, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if uic or (align is not None and not align):
        raise ValueError("setflags: a tensor is always aligned, and is no copy to write back")
    if write and is_readonly(x):
        raise ValueError("setflags: a read-only tensor stays so; write to a .copy()")
    if write is not None and not write:
        if tracer := watcher():
            tracer.give_up("it makes a tensor read-only")
        freeze(x)


def _sort(x: Tensor, axis: int = -1, *args: Any, **options: Any) -> None:
    if x.device == "cpu" and is_in_shared_memory(x) and can_lend(x) and not (args or options):
        # A mapped file may be too large to copy.
        lend(x).sort(axis)
    else:
        x[...] = ops.sort(x, operator.index(axis), *args, **options)


def _partition(x: Tensor, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    x[...] = ops.partition(x, kth, operator.index(axis), *args, **options)


def _resize(x: Tensor, *shape: Any, refcheck: bool = True) -> None:
    shape = as_shape(shape[0] if len(shape) == 1 else shape)
    if shape == x.shape:
        return
    if math.prod(shape) != x.size or not x.layout.contiguous:
        raise ValueError(
            "resize: a tensor cannot change its size in place; use ops.resize or ops.pad"
        )
    x.shape = shape


def _byteswap(x: Tensor, inplace: bool = False) -> Any:
    swapped = run_in_numpy(numpy.ndarray.byteswap, (x[...],), {})
    return x.copy_(swapped) if inplace else swapped


def _in_numpy(name: str, writes: bool = False) -> Callable[..., Any]:
    def method(x: Tensor, *args: Any, **options: Any) -> Any:
        def call(array: Any, *args: Any, **options: Any) -> Any:
            return getattr(array, name)(*args, **options)

        call.__name__ = name
        if name in ("dumps", "tobytes"):
            note_read(x, "pickle" if name == "dumps" else "read")
        return run_in_numpy(call, (x, *args), options, writes)

    return door(method, None, "ops", f"Tensor.{name}", takes_any=True)


def _as_number(name: str) -> Callable[..., Any]:
    """A method of Python's numbers, which only scalars have."""

    def method(x: Tensor) -> Any:
        if x.ndim or x.dtype.kind == "c":
            raise TypeError(f"{name}: needs a real scalar, got {x.dtype} of shape {x.shape}")
        if name == "as_integer_ratio":
            note_read(x)
        return getattr(float(x.item()) if name == "is_integer" else x.item(), name)()

    return method


def _round(x: Tensor, ndigits: int | None = None) -> Any:
    return _as_number("__round__")(x) if ndigits is None else ops.round(x, ndigits)


def _namespace(x: Tensor, /, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"array API version {api_version!r} is not one of {API_VERSIONS}")
    note_array_library()
    return ops


ATTRIBUTES: dict[str, Any] = {
    "__array_interface__": property(exchange.array_interface),
    "__array_namespace__": _namespace,
    "__dlpack__": exchange.to_dlpack,
    "__dlpack_device__": exchange.dlpack_device,
    "__round__": _round,
    "byteswap": _byteswap,
    "compress": lambda x, condition, *args, **options: ops.compress(condition, x, *args, **options),
    "ctypes": property(lambda x: exchange.pinned(x).ctypes),
    "data": property(memoryview),
    "flags": property(Flags),
    "flat": property(flatiter, lambda x, values: flatiter(x).__setitem__(..., values)),
    "partition": _partition,
    "put": lambda x, indices, values, mode="raise": put(x, indices, values, mode),
    "resize": _resize,
    "setflags": _setflags,
    "sort": _sort,
}
for _name in (
    "argsort",
    "choose",
    "cumprod",
    "cumsum",
    "repeat",
    "round",
    "searchsorted",
    "take",
    "trace",
):
    ATTRIBUTES[_name] = getattr(ops, _name)
for _name in (
    "argpartition",
    "dump",
    "dumps",
    "getfield",
    "setfield",
    "tobytes",
    "tofile",
):
    ATTRIBUTES[_name] = _in_numpy(_name, writes=_name == "setfield")
for _name in ("__ceil__", "__floor__", "__trunc__", "as_integer_ratio", "bit_count", "is_integer"):
    ATTRIBUTES[_name] = _as_number(_name)
