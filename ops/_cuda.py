"""The CUDA kernels of the operators whose stock kernels CuPy would get wrong, and the CUDA Array
Interface. Nothing here imports CuPy, or fusers.cuda, until a tensor is on a GPU."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch import DispatchKey, Layout
from dispatch.backends import ArrayKernel
from dispatch.storage import allocate, get_device, stored
from dispatch.tensor import device_of, is_readonly, lend, wrap
from ops import _indexing  # noqa: F401
from ops._joining import join
from ops._library import library
from ops._tensor import Tensor, extend


def _register(name: str, kernel: Callable[..., Any]) -> None:
    """`kernel(device, *args)`, as a stock kernel: one that fusion may stand in for."""
    library.impl(name, DispatchKey.CUDA, ArrayKernel(lambda xp: partial(kernel, xp.device), True))


def _on_gpu(name: str, *args: Any) -> Any:
    return getattr(importlib.import_module("fusers.cuda.indexing"), name)(*args)


def _transfer(gpu: Any, x: Any, device: str, source: str) -> Any:
    return wrap(get_device(device).adopt(gpu.to_host(gpu.view(x)), False))


def _concatenate(gpu: Any, pieces: tuple[Any, ...], axis: int) -> Any:
    """CuPy's result is always in C order, while NumPy's follows the pieces."""
    values = [gpu.view(piece) for piece in pieces]
    assert join.meta is not None
    layout = join.meta([wrap(value, value.layout) for value in values], axis)
    result, offset = allocate(gpu, layout), 0
    assert result.buffer is not None
    for value in values:
        part = Layout(value.layout.shape, layout.dtype, layout.strides)
        gpu.copy(stored(gpu, part, result.buffer, offset), value)
        offset += part.shape[axis] * part.strides[axis]
    return wrap(result)


_register("to_device", _transfer)
_register("concatenate", _concatenate)
_register("index", partial(_on_gpu, "take"))
_register("index_put_", partial(_on_gpu, "put"))
_register("last_writes", partial(_on_gpu, "last_writes"))


def _get_interface(x: Tensor) -> dict[str, Any]:
    """From now on the tensor's memory is shared. The consumer waits for the stream named here."""
    if not x.device.startswith("cuda"):
        raise AttributeError(f"a tensor on {x.device} has no __cuda_array_interface__")
    if x.requires_grad:
        raise BufferError("cannot share a tensor that requires a gradient; share x.detach()")
    with device_of(x):
        interface: dict[str, Any] = lend(x).__cuda_array_interface__
    return interface | {"data": (interface["data"][0], is_readonly(x))}


def from_interface(producer: Any) -> Tensor:
    """A tensor on the memory of an object that has `__cuda_array_interface__`."""
    first: Any = get_device("cuda")
    address, is_read_only = producer.__cuda_array_interface__["data"]
    gpu: Any = get_device(f"cuda:{first.gpu.holder_of(address)}")
    with gpu:
        # CuPy waits for the stream that the producer names.
        return gpu.share_array(gpu.cupy.asarray(producer), not is_read_only)


extend("__cuda_array_interface__", property(_get_interface))
