"""Matrix products."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Layout
from ops._convert import astype
from ops._elementwise import conjugate, multiply
from ops._joining import as_tensors
from ops._library import define
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import matrix_transpose, moveaxis, reshape

__all__ = ["dot", "matmul"]


def _product_layout(a: Tensor, b: Tensor) -> Any:
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    batch = numpy.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = batch + a.shape[-2:-1] + b.shape[1:][-1:]
    return shape or None, numpy.result_type(a.dtype, b.dtype)


def conjugated(x: Tensor) -> Tensor:
    result: Tensor = conjugate(x) if x.dtype.kind == "c" else x
    return result


def _rows(x: Tensor) -> Tensor:
    return x if x.ndim == 2 else reshape(x, (x.size // max(x.shape[-1], 1), x.shape[-1]))


def _by_left(grad: Tensor, a_layout: Layout, b: Tensor) -> Any:
    b = conjugated(b)
    if b.ndim == 1:
        return grad[..., None] * b
    if a_layout.ndim == 1:
        return product(b, grad[..., None])[..., 0]
    return product(grad, matrix_transpose(b))


def _by_right(grad: Tensor, a: Tensor, b_layout: Layout) -> Any:
    a = conjugated(a)
    if a.ndim == 1:
        return grad * a if b_layout.ndim == 1 else a[:, None] * grad[..., None, :]
    if b_layout.ndim == 1:
        return product(grad[..., None, :], a)[..., 0, :]
    if b_layout.ndim == 2 and a.size and grad.size:
        # One product over the whole batch, rather than one for each item and then a sum.
        a, grad = _rows(a), _rows(grad)
    return product(matrix_transpose(a), grad)


product = define(
    "matmul(Tensor a, Tensor b) -> Tensor",
    kernel=lambda xp, a, b: xp.matmul(a, b),
    meta=_product_layout,
    derivative={"a": _by_left, "b": _by_right},
)


def matmul(x1: Any, x2: Any, /, out: Any = None, dtype: Any = None, **options: Any) -> Any:
    if options:
        from ops._fallback import run_in_numpy

        return run_in_numpy(numpy.matmul, (x1, x2), {"out": out, "dtype": dtype, **options})
    if dtype is not None:
        x1, x2 = (astype(each, dtype, casting="same_kind", copy=False) for each in (x1, x2))
    return product(x1, x2) if out is None else deliver("matmul", product(x1, x2), out)


def dot(a: Any, b: Any, out: Any = None) -> Any:
    if type(a) is type(b) is Tensor and out is None and a.ndim and 0 < b.ndim <= 2:
        return product(a, b)
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        result = multiply(a, b)
    elif b.ndim <= 2:
        result = product(a, b)
    else:
        columns = moveaxis(b, -2, 0)
        flat = reshape(columns, (len(columns), numpy.prod(columns.shape[1:])))
        result = reshape(product(a, flat), a.shape[:-1] + columns.shape[1:])
    return deliver("dot", result, out, "no")
