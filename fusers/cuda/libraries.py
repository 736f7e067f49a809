"""The operators that cuBLAS, cuSOLVER and cuFFT compute, with NumPy's results where CuPy's differ.

Each takes the device and then its operator's arguments.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from dispatch.layout import Layout
from dispatch.storage import copied
from fusers.cuda import eager
from fusers.cuda.device import CudaDevice

_FAILURES = {
    "solve": "Singular matrix",
    "inv": "Singular matrix",
    "cholesky": "Matrix is not positive definite",
}


def matmul(device: CudaDevice, a: Any, b: Any) -> Any:
    """For a row times a column, CuPy rounds each product to the dtype before it adds them."""
    is_dot = a.shape[:-1] in ((), (1,)) and b.shape[1:] in ((), (1,))
    if is_dot and numpy.result_type(a.dtype, b.dtype) == "f2":
        cast = device.namespace.asarray
        return cast(device.cupy.matmul(cast(a, "f4"), cast(b, "f4")), "f2")
    return device.cupy.matmul(a, b)


def _lapack(name: str, device: CudaDevice, matrices: Sequence[Any], *options: Any) -> Any:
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
    import cupyx

    try:
        with cupyx.errstate(linalg="raise"):
            results = getattr(device.cupy.linalg, name)(*operands, *options)
    except numpy.linalg.LinAlgError as error:
        raise numpy.linalg.LinAlgError(_FAILURES.get(name, "did not converge")) from error

    def narrowed(result: Any) -> Any:
        wanted = {"c": dtype, "f": dtype.char.lower()}.get(result.dtype.kind)
        return device.namespace.asarray(result, wanted)

    if not isinstance(results, tuple):
        return narrowed(results)
    # Of several results, only NumPy's scalars become tensors that act as scalars.
    return tuple(
        each if each.ndim else device.cupy.asnumpy(each)[()] for each in map(narrowed, results)
    )


def _of_one_matrix(name: str, device: CudaDevice, a: Any, *options: Any) -> Any:
    return _lapack(name, device, [a], *options)


inv, cholesky, det, slogdet, eigh, svd = (
    functools.partial(_of_one_matrix, name)
    for name in ("inv", "cholesky", "det", "slogdet", "eigh", "svd")
)


def solve(device: CudaDevice, a: Any, b: Any) -> Any:
    return _lapack("solve", device, [a, b])


def qr(device: CudaDevice, a: Any, is_full: bool) -> Any:
    return _lapack("qr", device, [a], "complete" if is_full else "reduced")


def svdvals(device: CudaDevice, a: Any) -> Any:
    return _lapack("svd", device, [a], False, False)


def pinv(device: CudaDevice, a: Any, cutoff: float) -> Any:
    """Only the factors are found in double precision, as in NumPy."""
    if not a.size:
        return numpy.linalg.pinv(device.cupy.asnumpy(a))
    xp = device.namespace
    u, values, vh = svd(device, xp.conjugate(a) if a.dtype.kind == "c" else a, False)
    least = xp.multiply(xp.max(values, -1, keepdims=True), numpy.float64(cutoff))
    inverses = xp.where(xp.greater(values, least), xp.divide(1, values), 0)
    return xp.matmul(vh.swapaxes(-2, -1), xp.multiply(inverses[..., None], u.swapaxes(-2, -1)))


def lstsq(device: CudaDevice, a: Any, b: Any, cutoff: float) -> Any:
    is_system = a.ndim == b.ndim == 2 and a.shape[0] == b.shape[0]
    if is_system and a.size and b.size and "f2" not in (a.dtype, b.dtype):
        return _lapack("lstsq", device, [a, b], cutoff)
    # NumPy raises, or knows the results for no elements.
    return numpy.linalg.lstsq(device.cupy.asnumpy(a), device.cupy.asnumpy(b), cutoff)


def eig(device: CudaDevice, a: Any) -> Any:
    """CuPy's results are always complex, and the derivative needs LAPACK's choice of phase."""
    return tuple(numpy.linalg.eig(device.cupy.asnumpy(a)))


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
