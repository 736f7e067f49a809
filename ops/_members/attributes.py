"""The rarer of ndarray's methods and attributes. This loads when one of them is first used."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd.escapes import note_read
from dispatch.data.sharing import can_lend, lend, set_writable
from dispatch.tensor import is_readonly
from dispatch.tools.callers import note_array_library
from dispatch.tools.watch import watcher
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import is_fortran, is_in_shared_memory
from ops._core.public import door
from ops._core.twins import opaque_way
from ops._interop import exchange
from ops._interop.fallback import run_in_numpy
from ops._members.flat import flatiter
from ops._numpy import numerics, ordering, selection
from ops._numpy.inspection import API_VERSIONS
from ops._primitives.creation import as_shape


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
        lambda self, write: setflags(self._tensor, write),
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


def setflags(x: Tensor, write: Any = None, align: Any = None, uic: Any = None) -> None:
    if uic or (align is not None and not align):
        raise ValueError("setflags: a tensor is always aligned, and is no copy to write back")
    if write is not None and bool(write) == is_readonly(x):
        if tracer := watcher():
            tracer.give_up(f"it makes a tensor {'writable' if write else 'read-only'}")
        set_writable(x, bool(write))


def sort(x: Tensor, axis: int = -1, *args: Any, **options: Any) -> None:
    if x.device == "cpu" and is_in_shared_memory(x) and can_lend(x) and not (args or options):
        # A mapped file may be too large to copy.
        lend(x).sort(axis)
    else:
        x[...] = ordering.sort(x, operator.index(axis), *args, **options)


def partition(x: Tensor, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    x[...] = ordering.partition(x, kth, operator.index(axis), *args, **options)


def resize(x: Tensor, *shape: Any, refcheck: bool = True) -> None:
    if not shape or shape[0] is None:
        return
    shape = as_shape(shape[0] if len(shape) == 1 else shape)
    if shape == x.shape:
        return
    if math.prod(shape) != x.size or not x.layout.contiguous:
        raise ValueError(
            "resize: a tensor cannot change its size in place; use ops.resize or ops.pad"
        )
    x.shape = shape


def byteswap(x: Tensor, inplace: bool = False) -> Any:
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

    model = getattr(numpy.ndarray, name)
    made = door(method, None, "ops", f"Tensor.{name}", model, takes_any=True)
    made.direct = opaque_way(name, model)
    return made


def _as_number(name: str) -> Callable[..., Any]:
    """A method of Python's numbers, which only scalars have."""

    def method(x: Tensor) -> Any:
        if x.ndim or x.dtype.kind == "c":
            raise TypeError(f"{name}: needs a real scalar, got {x.dtype} of shape {x.shape}")
        if name == "as_integer_ratio":
            note_read(x)
        return getattr(float(x.item()) if name == "is_integer" else x.item(), name)()

    return method


def rounded(x: Tensor, ndigits: int | None = None) -> Any:
    return _as_number("__round__")(x) if ndigits is None else numerics.round(x, ndigits)


def namespace(x: Tensor, /, *, api_version: str | None = None) -> Any:
    if api_version not in (None, *API_VERSIONS):
        raise ValueError(f"array API version {api_version!r} is not one of {API_VERSIONS}")
    note_array_library()
    return above.ops


def compress(x: Tensor, condition: Any, *args: Any, **options: Any) -> Any:
    return selection.compress(condition, x, *args, **options)


def put(x: Tensor, indices: Any, values: Any, mode: str = "raise") -> None:
    selection.put(x, indices, values, mode)


array_interface = property(exchange.array_interface)
ctypes = property(lambda x: exchange.pinned(x).ctypes)
flags = property(Flags)
flat = property(flatiter, lambda x, values: flatiter(x).__setitem__(..., values))

argpartition = _in_numpy("argpartition")
dump = _in_numpy("dump")
dumps = _in_numpy("dumps")
getfield = _in_numpy("getfield")
setfield = _in_numpy("setfield", writes=True)
tobytes = _in_numpy("tobytes")
tofile = _in_numpy("tofile")

ceil = _as_number("__ceil__")
floor = _as_number("__floor__")
trunc = _as_number("__trunc__")
as_integer_ratio = _as_number("as_integer_ratio")
bit_count = _as_number("bit_count")
is_integer = _as_number("is_integer")
