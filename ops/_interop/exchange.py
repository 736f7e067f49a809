"""Taking memory from other libraries and lending it to them, and the other ways in."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import numpy

from dispatch import Layout
from dispatch.autograd.escapes import refuse_in_transform
from dispatch.data.sharing import can_lend, lend, read_only_copy
from dispatch.storage import get_device
from dispatch.tensor import device_of, is_readonly, make_view, read
from ops._core.base import Tensor
from ops._core.buffers import LateBuffer
from ops._core.convert import array, asarray, has_gradient, of_plain_class
from ops._core.exporting import exported
from ops._interop.fallback import run_in_numpy
from ops._numpy.rearranging import with_rank
from ops._primitives.joining import stack

__all__ = [
    "asanyarray", "ascontiguousarray", "asfortranarray", "from_dlpack", "frombuffer", "fromiter",
    "require",
]  # fmt: skip

_DLPACK_CPU, _DLPACK_CUDA, _DLPACK_MANAGED = 1, 2, 13


def dlpack_device(x: Tensor) -> tuple[int, int]:
    kind, _, number = x.device.partition(":")
    if kind not in ("cpu", "cuda"):
        raise BufferError(f"a tensor on {x.device!r} has no memory to export")
    return _DLPACK_CPU if kind == "cpu" else _DLPACK_CUDA, int(number or 0)


def _refuse_gradient(x: Tensor) -> None:
    """Compiled code takes no notice of the mark that would make a copy read-only."""
    if x.requires_grad:
        refuse_in_transform(x)
        raise BufferError(
            "cannot lend the memory of a tensor that requires a gradient; use .detach()"
        )


def pinned(x: Tensor) -> Any:
    """An array on the tensor's memory, whose address holds for as long as the tensor lives."""
    dlpack_device(x)
    _refuse_gradient(x)
    if not can_lend(x):
        raise BufferError("this tensor has no address to give; take that of a .copy()")
    return lend(x, True)


def _memory(x: Tensor) -> Any:
    """A flat array from the first element of `x` to its last, which holds the memory."""
    if not can_lend(x):
        return exported(x).ravel("K")
    spans = [(size - 1) * stride for size, stride in zip(x.shape, x.strides, strict=True)]
    if x.size and min(spans, default=0) < 0:
        raise BufferError("cannot lend a reversed view as a buffer; export a .copy()")
    length = x.size and sum(spans) // x.itemsize + 1
    return numpy.lib.stride_tricks.as_strided(lend(x), (length,), (x.itemsize,))


class _Interface(dict[str, Any]):
    """Asking for the address pins the memory, so libraries that only look for the attribute or
    read the shape must not do that. C code finds a buffer there, which waits to be asked."""

    tensor: Tensor

    def __getitem__(self, key: str) -> Any:
        if key != "data":
            return super().__getitem__(key)
        if can_lend(self.tensor):
            return pinned(self.tensor).__array_interface__["data"]
        return _memory(self.tensor).data

    def get(self, key: str, default: Any = None) -> Any:
        return self["data"] if key == "data" else super().get(key, default)

    def __iter__(self) -> Iterator[str]:
        # With a method of its own here, `dict(...)` reads the items through `__getitem__`.
        return super().__iter__()


def array_interface(x: Tensor) -> dict[str, Any]:
    if x.device != "cpu":
        raise AttributeError(f"a tensor on {x.device} has no __array_interface__")
    layout, kind = x.layout if can_lend(x) else x.layout.compact(), x.dtype.str
    strides = None if layout.contiguous else layout.strides
    data = LateBuffer(lambda: _memory(x))
    interface = _Interface(
        data=data, strides=strides, descr=[("", kind)], typestr=kind, shape=x.shape, version=3
    )
    interface.tensor = x
    return interface


def _with_forward_strides(x: Tensor) -> Tensor:
    """PyTorch aborts the process on a negative stride, even that of an axis of one element."""
    if all(stride >= 0 for stride in x.strides):
        return x
    if x.size and any(
        stride < 0 and size > 1 for size, stride in zip(x.shape, x.strides, strict=True)
    ):
        raise BufferError("cannot lend a reversed view through DLPack; export a .copy()")
    return make_view(x, Layout(x.shape, x.dtype, [abs(stride) for stride in x.strides]), 0)


def to_dlpack(
    x: Tensor,
    /,
    *,
    stream: Any = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    dlpack_device(x)
    _refuse_gradient(x)
    # The first version of the protocol cannot mark memory read-only.
    is_old = (max_version or (0, 0))[0] < 1
    options = {"stream": stream, "max_version": max_version, "dl_device": dl_device}
    with device_of(x):
        if not copy and can_lend(x) and not (is_old and is_readonly(x)):
            return lend(_with_forward_strides(x)).__dlpack__(copy=copy, **options)
        if copy is False:
            raise BufferError("this read-only tensor can be exported only as a copy")
        if x.device != "cpu":
            return lend(array(x)).__dlpack__(**options)
        if copy or is_old:
            # NumPy makes the copy, and marks it as one.
            return read_only_copy(x).__dlpack__(copy=True, **options)
        return read_only_copy(x).__dlpack__(**options)


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Tensor:
    """A tensor on the memory of `x`, unless `copy` or another `device` is asked for."""
    if not isinstance(x, Tensor):
        kind, number = x.__dlpack_device__()
        is_for_host = device is not None and get_device(device).name == "cpu"
        if is_for_host and kind != _DLPACK_CPU:
            # Only the producer can bring its memory to the host.
            return asarray(numpy.from_dlpack(x, device="cpu", copy=copy))
        if kind not in (_DLPACK_CUDA, _DLPACK_MANAGED):
            return asarray(numpy.from_dlpack(x), device=device, copy=copy)
        if not (share := getattr(get_device(f"cuda:{number}"), "share_dlpack", None)):
            raise BufferError("from_dlpack: the CUDA back end cannot share this memory")
        x = share(x)
    return asarray(x[...], device=device, copy=copy)


def frombuffer(
    buffer: Any, dtype: Any = float, count: int = -1, offset: int = 0, *, like: Any = None
) -> Tensor:
    return asarray(numpy.frombuffer(buffer, dtype, count, offset), like=like)


def fromiter(iter: Iterable[Any], dtype: Any, count: int = -1, *, like: Any = None) -> Any:
    differentiable: dict[int, Tensor] = {}

    def detached() -> Iterator[Any]:
        for place, item in enumerate(islice(iter, None if count < 0 else count)):
            if has_gradient(item):
                differentiable[place] = item
            yield read(item) if isinstance(item, Tensor) else item

    keeps_gradient = numpy.dtype(dtype).base.kind in "fc"
    items = detached() if keeps_gradient else iter
    result = run_in_numpy(numpy.fromiter, (items, dtype, count), {})
    if differentiable:
        values = stack(list(differentiable.values()))
        result = result.to_device(values.device)
        result[list(differentiable)] = values
    return result


def asanyarray(a: Any, dtype: Any = None, order: str | None = None, **options: Any) -> Tensor:
    return asarray(of_plain_class(a, dtype), dtype, order, **options)


def ascontiguousarray(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return with_rank(asarray(a, dtype, "C", like=like), 1)


def asfortranarray(a: Any, dtype: Any = None, *, like: Any = None) -> Tensor:
    return with_rank(asarray(a, dtype, "F", like=like), 1)


def require(a: Any, dtype: Any = None, requirements: Any = None, *, like: Any = None) -> Tensor:
    wanted = {each[0].upper() for each in requirements or ()}
    if unknown := wanted - set("CFAWOE"):
        raise KeyError(unknown.pop())
    if wanted >= {"C", "F"}:
        raise ValueError('require: cannot specify both "C" and "F" order')
    order = "C" if "C" in wanted else "F" if "F" in wanted else "K"
    x = asarray(a, dtype, order=order)
    owns = a.flags.owndata if isinstance(a, numpy.ndarray) else x.base is None
    lacks = ("W" in wanted and is_readonly(x)) or ("O" in wanted and not owns)
    return array(x, order=order) if lacks else x
