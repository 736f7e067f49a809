"""Scans, sorting, searching and the like, with NumPy's results where CuPy's functions differ.

Each takes the device and then its operator's arguments. CuPy's own kernels take denormal float32
numbers for zero, so none is asked to compare them.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.layout import Layout
from dispatch.rules.reduction import reduced_layout
from dispatch.rules.typed import DType
from dispatch.storage import Value, allocate, copied
from fusers.cuda import eager, scalars
from fusers.cuda.codegen import block
from fusers.cuda.device import CudaDevice
from fusers.cuda.handwritten import for_each_item

# One thread adds up a line of this length in less time than CuPy's scan takes to launch.
_SHORT_LINE = 1024
# A window this long fills a warp.
_LONG_WINDOW = 32


def arange(device: CudaDevice, start: Any, stop: Any, step: Any, dtype: DType, _: Any) -> Any:
    """NumPy's step is the difference of the first two elements, once they have the dtype."""
    count = (stop - start) / step
    if dtype.kind in "bc" or not 2 < count < math.inf:
        return numpy.arange(start, stop, step, dtype=dtype)
    ends = numpy.empty(2, dtype)
    ends[0], ends[1] = start, start + step
    positions = device.cupy.arange(math.ceil(count), dtype=numpy.int64)
    if dtype == positions.dtype and ends.tolist() == [0, 1]:
        return positions
    first, second = [eager.on_host(end, "f4" if dtype == "f2" else dtype) for end in ends]
    text = "astype(where(a == 0, b, where(a == 1, c, b + astype(a, b) * (c - b))), d)"
    like = eager.on_host(0, dtype)
    return device.release(eager.evaluate(device, text, device.view(positions), first, second, like))


@functools.lru_cache(maxsize=256)
def _scanner(
    device: CudaDevice, name: str, dtype: DType, lines: int, length: int, inner: int
) -> Callable[[list[int]], Any]:
    """A thread takes each line of (outer, length, inner) in order, which gives NumPy's bits."""
    kind, folded = scalars.type_name(dtype), scalars.spell(name, dtype, "xy", [dtype] * 2)
    step = ["at += a.inner;", f"{kind} y = given[at];", f"x = {folded};", "running[at] = x;"]
    body = [
        "Index at = i / a.inner * a.length * a.inner + i % a.inner;",
        f"{kind} x = running[at] = given[at];",
        "#pragma unroll 8",
        *block("for (Index k = 1; k < a.length; k++)", step),
    ]
    arrays, sizes = {"given": dtype, "running": dtype}, {"length": length, "inner": inner}
    return for_each_item(device.gpu, lines, arrays, sizes, body)


def _scan(device: CudaDevice, name: str, x: Value, axis: int) -> Any:
    layout = x.layout.compact()
    result = allocate(device, layout)
    if layout.size:
        source, length = x if x.layout.dense else copied(x, layout), layout.shape[axis]
        inner = layout.strides[axis] // layout.itemsize if length > 1 else 1
        arrange = _scanner(device, name, layout.dtype, layout.size // length, length, inner)
        device.gpu.queue.submit(arrange, [source.address, result.address])
    return device.release(result)


def _cast(device: CudaDevice, x: Any, dtype: DType) -> Any:
    like = eager.on_host(0, dtype)
    return device.release(eager.evaluate(device, "astype(a, b)", device.view(x), like))


def cumsum(device: CudaDevice, x: Any, axis: int) -> Any:
    length = x.shape[axis]
    if not x.size or length <= max(_SHORT_LINE, x.size // length):
        return _scan(device, "add", device.view(x), axis)
    if x.dtype.char not in "fF":
        return device.cupy.cumsum(x, axis, x.dtype)
    # In double precision none of these numbers is denormal.
    wide = _cast(device, x, numpy.result_type(x.dtype, "f8"))
    return _cast(device, device.cupy.cumsum(wide, axis, wide.dtype), x.dtype)


def cumprod(device: CudaDevice, x: Any, axis: int) -> Any:
    """CuPy multiplies stretches of a line apart, and one may overflow where no prefix does."""
    return _scan(device, "multiply", device.view(x), axis)


def _sortable(device: CudaDevice, x: Any) -> Any:
    """CuPy sorts a vector by its bits, which puts a NaN with the sign bit first."""
    if x.ndim > 1 or x.dtype.kind != "f":
        return x
    return device.release(eager.evaluate(device, "where(a == a, a, nan)", device.view(x)))


def sort(device: CudaDevice, x: Any, axis: int, stable: bool) -> Any:
    return device.cupy.sort(_sortable(device, x), axis, "stable") if x.size else x


def argsort(device: CudaDevice, x: Any, axis: int, stable: bool) -> Any:
    if not x.size:
        return numpy.empty(x.shape, numpy.intp)
    return device.cupy.argsort(_sortable(device, x), axis, "stable")


def _first_extreme(device: CudaDevice, name: str, x: Any, axis: int) -> Any:
    """Of several NaNs, CuPy finds any one."""
    value = device.view(x)
    extreme = eager.reduce(name, value, (axis,), True, x.dtype)
    is_found = eager.evaluate(device, "(a == b) | (a != a)", value, extreme)
    return device.release(is_found).argmax(axis)


def argmax(device: CudaDevice, x: Any, axis: int) -> Any:
    return _first_extreme(device, "maximum", x, axis) if x.dtype.kind in "fc" else x.argmax(axis)


def argmin(device: CudaDevice, x: Any, axis: int) -> Any:
    return _first_extreme(device, "minimum", x, axis) if x.dtype.kind in "fc" else x.argmin(axis)


def nan_extreme(
    device: CudaDevice, x: Any, axes: tuple[int, ...], keepdims: bool, largest: bool
) -> Any:
    """CuPy's `nanmax` waits for the stream, and warns of its own accord."""
    value = device.view(x)
    # This refuses to reduce no elements.
    reduced_layout("maximum" if largest else "minimum", value.layout, axes, keepdims, x.dtype)
    name = "fmax" if largest else "fmin"
    return device.release(eager.reduce(name, value, axes, keepdims, x.dtype))


def count_nonzero(device: CudaDevice, x: Any) -> Any:
    return device.namespace.sum(device.namespace.asarray(x, bool))


def nonzero(device: CudaDevice, x: Any) -> Any:
    return device.cupy.nonzero(device.namespace.asarray(x, bool))


def searchsorted(device: CudaDevice, ordered: Any, x: Any, side: Any) -> Any:
    """CuPy compares two dtypes by the rules of C, and has no order among complex NaNs."""
    common = numpy.result_type(ordered.dtype, x.dtype)
    if common.kind == "c":
        return numpy.searchsorted(device.cupy.asnumpy(ordered), device.cupy.asnumpy(x), side)
    dtype = numpy.float64 if common.kind == "f" else common
    operands = [device.namespace.asarray(each, dtype) for each in (ordered, x)]
    return device.cupy.searchsorted(*operands, side)


def bincount(device: CudaDevice, x: Any, weights: Any, minlength: int) -> Any:
    def sample(array: Any) -> Any:
        return None if array is None else numpy.zeros(numpy.minimum(array.shape, 1), array.dtype)

    # NumPy judges the dtypes and the ranks, and knows the result for no elements.
    if not x.size:
        return numpy.bincount(sample(x), sample(weights), minlength)
    numpy.bincount(sample(x), sample(weights))
    weights = None if weights is None else device.namespace.asarray(weights, numpy.float64)
    return device.cupy.bincount(device.namespace.asarray(x, numpy.int64), weights, minlength)


def interp(device: CudaDevice, x: Any, knots: Any, values: Any) -> Any:
    """CuPy refuses points that are not in C order."""
    points = device.view(x)
    if not points.layout.contiguous:
        x = device.release(copied(points, Layout(x.shape, x.dtype)))
    return device.cupy.interp(x, knots, values)


def convolve(device: CudaDevice, a: Any, v: Any, mode: str) -> Any:
    """CuPy goes through Fourier transforms, which spread a NaN and drown the small results."""
    dtype = numpy.result_type(a.dtype, v.dtype)
    wide = numpy.dtype("f4") if dtype == "f2" else dtype
    signal, taps = (v, a) if v.size > a.size else (a, v)
    margin = taps.size - 1
    before = {"full": margin, "same": taps.size // 2, "valid": 0}[mode]
    size = {"full": signal.size + margin, "same": signal.size, "valid": signal.size - margin}[mode]

    def windows(middle: Value, dtype: DType) -> Value:
        padded = allocate(device, Layout((size + margin,), dtype))
        eager.assign(padded, eager.on_host(0, dtype))
        step = dtype.itemsize
        eager.assign(eager.window(padded, Layout(signal.shape, dtype), before * step), middle)
        return eager.window(padded, Layout((size, taps.size), dtype, (step, step)))

    # The padding is left out of the sums, since a tap may be infinite.
    is_signal = windows(eager.on_host(True, bool), numpy.dtype(bool))
    operands = [is_signal, windows(device.view(signal), wide), device.view(taps[::-1])]
    order = (0, 1) if taps.size >= _LONG_WINDOW else (1, 0)
    text = "where(a, b * astype(c, b), astype(0, b))"
    total = eager.sum_of(text, operands, Layout((size, taps.size), wide, order=order), 1)
    return device.namespace.asarray(device.release(total), dtype)
