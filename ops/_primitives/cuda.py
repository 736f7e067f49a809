"""The CUDA kernels of the operators whose stock kernels CuPy would get wrong, and the CUDA Array
Interface. Nothing here imports CuPy, or fusers.cuda, until a tensor is on a GPU."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any

from dispatch import DispatchKey, get_op
from dispatch.kernels.backends import ArrayKernel
from dispatch.storage import allocate, copy_pieces, get_device
from dispatch.tensor import wrap
from ops._core.library import library
from ops._matrices import (
    decompositions,  # noqa: F401
    lapack,  # noqa: F401
    products,  # noqa: F401
)
from ops._primitives import (
    creation,  # noqa: F401
    fourier,  # noqa: F401
    indexing,  # noqa: F401
    reductions,  # noqa: F401
    routines,  # noqa: F401
)
from ops._primitives.joining import join

_CHECKED = {
    "routines": (
        "argmax", "argmin", "argsort", "convolve", "cumprod", "cumsum", "interp", "searchsorted",
        "sort",
    ),
    "libraries": (
        "cholesky", "det", "eigh", "inv", "pinv", "qr", "slogdet", "solve", "svd", "svdvals",
        "fft", "ifft", "rfft", "irfft",
    ),
}  # fmt: skip


def _register(name: str, make: Callable[[Any], Callable[..., Any]]) -> None:
    """`make(namespace)` gives a stock kernel: one that fusion may stand in for."""
    library.impl(name, DispatchKey.CUDA, ArrayKernel(make, True))


def _imported(module: str, name: str, xp: Any) -> Callable[..., Any]:
    return partial(getattr(importlib.import_module(f"fusers.cuda.{module}"), name), xp.device)


def _checked(module: str, name: str, xp: Any) -> Callable[..., Any]:
    """CuPy lets bad arguments pass that NumPy refuses, so the shape rule sees them first."""
    kernel, meta = _imported(module, name, xp), get_op(f"ops::{name}").meta
    assert meta is not None

    def run(*args: Any) -> Any:
        meta(*[wrap(xp.device.view(arg)) if isinstance(arg, xp.ndarray) else arg for arg in args])
        return kernel(*args)

    return run


def _transfer(gpu: Any, x: Any, device: str, source: str) -> Any:
    target, value = get_device(device), gpu.download(gpu.view(x))
    if target is not value.device:
        value = target.adopt(value.device.to_host(value), False)
    return wrap(value)


def _concatenate(gpu: Any, pieces: tuple[Any, ...], axis: int) -> Any:
    """CuPy's result is always in C order, while NumPy's follows the pieces."""
    values = [gpu.view(piece) for piece in pieces]
    assert join.meta is not None
    layout = join.meta([wrap(value, value.layout) for value in values], axis)
    result = allocate(gpu, layout)
    copy_pieces(values, axis, result)
    return wrap(result)


_register("to_device", lambda xp: partial(_transfer, xp.device))
_register("concatenate", lambda xp: partial(_concatenate, xp.device))
_register("index", partial(_imported, "indexing", "take"))
_register("index_put_", partial(_imported, "indexing", "put"))
_register("last_writes", partial(_imported, "indexing", "last_writes"))
for _name in ("eig", "lstsq", "matmul"):
    _register(_name, partial(_imported, "libraries", _name))
for _name in ("arange", "bincount", "count_nonzero", "nan_extreme", "nonzero"):
    _register(_name, partial(_imported, "routines", _name))
for _module, _names in _CHECKED.items():
    for _name in _names:
        _register(_name, partial(_checked, _module, _name))
