"""The matrix products of backward, in which a zero gradient times NaN or infinity is zero.

cuBLAS makes the plain product. One more kernel adds up again each element that came out as NaN, so
the host never waits to learn whether there is one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.layout import Layout
from dispatch.rules.typed import DType
from dispatch.storage import Value, copied
from fusers.cuda import libraries, scalars
from fusers.cuda.codegen import block
from fusers.cuda.device import CudaDevice
from fusers.cuda.handwritten import for_each_item


@functools.lru_cache(maxsize=256)
def _mender(
    device: CudaDevice, out: Layout, a: Layout, b: Layout, gradients: str
) -> Callable[[list[int]], Any]:
    """`a` and `b` have the result's dtype and axes of the stack, with any strides."""
    dtype, kind, last = out.dtype, scalars.type_name(out.dtype), out.ndim - 1

    def spell(name: str, *operands: str) -> str:
        result: DType = dtype if name in ("add", "multiply") else numpy.dtype(bool)
        text = scalars.spell(name, result, operands, [dtype] * len(operands))
        assert text is not None
        return text

    sizes = {
        "terms": a.shape[-1],
        "left_step": a.strides[-1] // a.itemsize,
        "right_step": b.strides[-2] // b.itemsize,
    }
    find = ["Index rest = i, at_left = 0, at_right = 0;"]
    for axis in range(last, -1, -1):
        sizes[f"size{axis}"] = out.shape[axis]
        sizes[f"left{axis}"] = a.strides[axis] // a.itemsize * (axis != last)
        sizes[f"right{axis}"] = b.strides[axis] // b.itemsize * (axis != last - 1)
        find += [
            f"at_left += rest % a.size{axis} * a.left{axis};",
            f"at_right += rest % a.size{axis} * a.right{axis};",
            f"rest /= a.size{axis};",
        ]
    dead = " || ".join(spell("equal", {"a": "x", "b": "y"}[each], "zero") for each in gradients)
    term = [
        f"{kind} x = left[at_left + k * a.left_step], y = right[at_right + k * a.right_step];",
        f"if ({dead}) continue;",
        f"{kind} term = {spell('multiply', 'x', 'y')};",
        f"total = {spell('add', 'total', 'term')};",
    ]
    body = [
        f"{kind} total = result[i], zero = {{}};",
        f"if ({spell('equal', 'total', 'total')}) continue;",
        *find,
        "total = zero;",
        *block("for (Index k = 0; k < a.terms; k++)", term),
        "result[i] = total;",
    ]
    arrays = dict.fromkeys(("result", "left", "right"), dtype)
    return for_each_item(device.gpu, out.size, arrays, sizes, body)


def _mend(device: CudaDevice, result: Value, a: Any, b: Any, gradients: str) -> None:
    out = result.layout
    if not out.size or not a.size or out.dtype.kind not in "fc":
        return
    arrays = [device.namespace.asarray(each, out.dtype) for each in (a, b)]
    values = [device.view(each) for each in arrays]
    layouts = []
    for value in values:
        full = Layout(out.shape[:-2] + value.layout.shape[-2:], out.dtype)
        layouts.append(Layout(full.shape, out.dtype, value.layout.broadcast_strides(full)))
    arrange = _mender(device, out, *layouts, gradients)
    device.gpu.queue.submit(arrange, [each.address for each in (result, *values)])


def mended(device: CudaDevice, plain: Any, a: Any, b: Any, gradients: str) -> Any:
    result = copied(device.view(plain), Layout(plain.shape, plain.dtype))
    _mend(device, result, a, b, gradients)
    return device.release(result)


def chained(device: CudaDevice, a: Any, b: Any, gradients: str) -> Any:
    plain = libraries.matmul(device, a, b)
    result = device.view(plain)
    if not result.layout.contiguous:
        return mended(device, plain, a, b, gradients)
    _mend(device, result, a, b, gradients)
    return plain
