"""The operators that cuBLAS, cuSOLVER and cuFFT compute, with NumPy's results where CuPy's differ.

Each takes the device and then its operator's arguments.
"""

from __future__ import annotations

import functools
import importlib
from typing import Any

import numpy

from dispatch.layout import Layout
from dispatch.storage import copied
from fusers.cuda import eager
from fusers.cuda.device import CudaDevice

_FAILURES = {"cholesky": "Matrix is not positive definite", "eigh": "Eigenvalues did not converge"}


def matmul(device: CudaDevice, a: Any, b: Any) -> Any:
    """For a row times a column, CuPy rounds each product to the dtype before it adds them."""
    is_dot = a.shape[:-1] in ((), (1,)) and b.shape[1:] in ((), (1,))
    if is_dot and numpy.result_type(a.dtype, b.dtype) == "f2":
        cast = device.namespace.asarray
        return cast(device.cupy.matmul(cast(a, "f4"), cast(b, "f4")), "f2")
    return device.cupy.matmul(a, b)


def _lapack(name: str, device: CudaDevice, *matrices: Any) -> Any:
    """As in NumPy, the work is in double precision, batches broadcast, and a failure raises."""
    dtype = numpy.result_type(*[a.dtype if a.dtype.kind in "fc" else "f8" for a in matrices])
    batch = numpy.broadcast_shapes(*[a.shape[:-2] for a in matrices])
    layouts = [Layout(batch + a.shape[-2:], numpy.result_type(dtype, "f8")) for a in matrices]
    if name == "solve" and not layouts[1].size:
        return numpy.empty(layouts[1].shape, dtype)
    operands = [
        device.release(copied(device.view(a), layout))
        for a, layout in zip(matrices, layouts, strict=True)
    ]
    try:
        with importlib.import_module("cupyx").errstate(linalg="raise"):
            results = getattr(device.cupy.linalg, name)(*operands)
    except numpy.linalg.LinAlgError as error:
        raise numpy.linalg.LinAlgError(_FAILURES.get(name, "Singular matrix")) from error

    def narrowed(result: Any) -> Any:
        wanted = dtype if result.dtype.kind == dtype.kind else dtype.char.lower()
        return device.namespace.asarray(result, wanted)

    if not isinstance(results, tuple):
        return narrowed(results)
    # Of several results, only NumPy's scalars become tensors that act as scalars.
    return tuple(
        each if each.ndim else device.cupy.asnumpy(each)[()] for each in map(narrowed, results)
    )


solve, inv, cholesky, det, slogdet, eigh = (
    functools.partial(_lapack, name)
    for name in ("solve", "inv", "cholesky", "det", "slogdet", "eigh")
)


def _transform(name: str, device: CudaDevice, x: Any, *options: Any) -> Any:
    return getattr(device.cupy.fft, name)(x, *options)


fft, ifft, rfft = (functools.partial(_transform, name) for name in ("fft", "ifft", "rfft"))


def irfft(device: CudaDevice, x: Any, n: int, axis: int, norm: str) -> Any:
    """NumPy ignores the imaginary parts of the terms that are their own mirror images. cuFFT
    defines its result only if they are zero."""
    if x.dtype.kind != "c":
        return device.cupy.fft.irfft(x, n, axis, norm)
    layout = Layout(x.shape, x.dtype)
    terms, part, shape = copied(device.view(x), layout), layout.dtype.char.lower(), list(x.shape)
    shape[axis] = 1
    for term in (0,) if n % 2 else (0, n // 2):
        if layout.size and term < x.shape[axis]:
            offset = term * layout.strides[axis] + layout.itemsize // 2
            parts = eager.window(terms, Layout(shape, part, layout.strides), offset)
            eager.assign(parts, eager.on_host(0, part))
    return device.cupy.fft.irfft(device.release(terms), n, axis, norm)
