"""The methods of a tensor that differ from the namespace's functions, and the slow paths of its
signs. They are Python so that a door takes the calls they make for keyfuse's own."""

from __future__ import annotations

import itertools
import sys
import traceback
from typing import Any

import numpy

from dispatch import get_op
from dispatch.data.dtypes import Unholdable
from dispatch.data.sharing import lend
from dispatch.kernels.transforming import is_batched, plain_tensor
from dispatch.tensor import device_of, glimpse, is_readonly, is_scalar, read
from ops import _elementwise
from ops._core import convert
from ops._core.base import Tensor
from ops._core.public import door
from ops._matrices import products
from ops._members.shortcuts import filled_with
from ops._primitives import indexing, regions, views
from ops._ufunc import UFUNCS


def reshape(x: Tensor, *shape: Any, order: str = "C", copy: bool | None = None) -> Tensor:
    return views.reshape(x, shape[0] if len(shape) == 1 else shape, order, copy=copy)


def ravel(x: Tensor, order: str = "C") -> Tensor:
    return views.ravel(x, order)


def transpose(x: Tensor, *axes: Any) -> Tensor:
    return views.transpose(x, axes[0] if len(axes) == 1 else axes or None)


def copy(x: Tensor, order: str = "C") -> Tensor:
    if order == "C" and x.layout.contiguous and x.ndim:
        return convert.convert(x, x.layout)
    return x if is_scalar(x) else convert.copy(x, order)


def _is_array_class(item: Any) -> bool:
    return isinstance(item, type) and issubclass(item, numpy.ndarray)


def view(x: Tensor, dtype: Any = None, type: Any = None) -> Tensor:
    """The same memory, as another dtype if one is given."""
    if getattr(dtype, "__name__", None) in ("ndarray", "Tensor") or _is_array_class(dtype):
        dtype, type = None, dtype
    if type is not None and type.__name__ not in ("ndarray", "Tensor"):
        raise Unholdable(f"view: a tensor cannot be viewed as a {type.__name__}")
    return views.view(x, dtype)


def flatten(x: Tensor, order: str = "C") -> Tensor:
    return convert.copy(ravel(x, order))


def copy_(x: Tensor, source: Any) -> Tensor:
    """Overwrite every element with `source`, broadcast and cast, and return this tensor."""
    result: Tensor = regions.copy_(x, indexing.assignable(x, source))
    return result


def fill(x: Tensor, value: Any) -> None:
    if not filled_with(x, value):
        regions.copy_(x, indexing.stored(x, value, True))


def set_real(x: Tensor, value: Any) -> None:
    copy_(views.real(x), value)


def set_imag(x: Tensor, value: Any) -> None:
    if x.dtype.kind != "c":
        raise TypeError("array does not have imaginary part to set")
    copy_(views.imag(x), value)


def conjugate(x: Tensor) -> Any:
    return _elementwise.conjugate(x) if x.dtype.kind == "c" else x


def to_numpy(x: Tensor, dtype: Any = None) -> numpy.ndarray[Any, Any]:
    """A copy of the values. Without this, matplotlib takes a matrix for a list of its rows."""
    return numpy.array(read(x), dtype)


def tolist(x: Tensor) -> Any:
    return read(x).tolist()


def in_place(name: str) -> Any:
    """The method `name_`, behind its door."""
    ufunc, op = UFUNCS[name], get_op(f"ops::{name}_")

    def method(x: Tensor, *others: Any, **options: Any) -> Any:
        return ufunc(x, *others, out=x, **options) if options else op(x, *others)

    method.__name__ = f"{name}_"
    method.__doc__ = f"`ops.{name}` in place. Returns this tensor."

    def twin(x: Any, *others: Any, alpha: Any = None, **options: Any) -> Any:
        assert ufunc.original is not None
        scaled = others if alpha is None else [each * alpha for each in others]
        ufunc.original(x, *scaled, out=x, **options)
        return x

    return door(method, ufunc.original and twin, "ops", f"Tensor.{name}_", writes_first=True)


def has_values(x: Tensor) -> bool:
    """A meta tensor has none, and one sample of a batch has no one set of them."""
    return x.device != "meta" and not is_batched(x)


def represent(x: Tensor) -> str:
    if is_batched(x):
        return f"Tensor(shape={x.shape}, dtype={x.dtype}, batch={plain_tensor(x)})"
    if x.device == "meta":
        return f"Tensor(shape={x.shape}, dtype={x.dtype}, device='meta')"
    extras = (
        f", device={x.device!r}" * (x.device != "cpu") + ", requires_grad=True" * x.requires_grad
    )
    text = numpy.array_repr(glimpse(x).view(type("Tensor", (numpy.ndarray,), {})))
    return f"{text[:-1]}{extras})"


def formatted(x: Tensor, spec: str) -> str:
    return format(read(x)[()], spec) if spec or has_values(x) else str(x)


def pandas_tag(x: Tensor) -> str:
    """pandas takes any other sequence of booleans for positions or labels. This private tag, which
    its own wrapper of an array has, makes it a mask."""
    if x.dtype != bool or x.ndim != 1:
        raise AttributeError("_typ")
    frames = itertools.islice(traceback.walk_stack(sys._getframe(1)), 4)
    callers = [frame.f_code.co_name for frame, _ in frames]
    # As the data of a column, what has the tag is copied.
    if "sanitize_array" in callers:
        raise AttributeError("_typ")
    # pandas 2 wants the tag of all its arrays there, and elsewhere would then use their methods.
    return "extension" if "is_bool_indexer" in callers[:3] else "npy_extension"


def cuda_interface(x: Tensor) -> dict[str, Any]:
    """From now on the tensor's memory is shared. The consumer waits for the stream named here."""
    if not x.device.startswith("cuda"):
        raise AttributeError(f"a tensor on {x.device} has no __cuda_array_interface__")
    if x.requires_grad:
        raise BufferError("cannot share a tensor that requires a gradient; share x.detach()")
    with device_of(x):
        interface: dict[str, Any] = lend(x).__cuda_array_interface__
    return interface | {"data": (interface["data"][0], is_readonly(x))}


def power_in_place(x: Tensor, y: Any) -> Any:
    return _elementwise.power.as_operator(x, y, out=x)


def matmul_in_place(x: Tensor, y: Any) -> Any:
    return products.matmul(x, y, out=x)


def quotient_and_remainder(x: Any, y: Any) -> tuple[Any, Any]:
    return x // y, x % y


def store(x: Tensor, key: Any, value: Any) -> None:
    x[key] = value
