"""Products of vectors and tensors, written in `multiply`, `sum` and `matmul`."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from ops._core.base import Tensor
from ops._core.convert import as_tensors, asarray, cast
from ops._elementwise import multiply
from ops._interop.fallback import run_in_numpy
from ops._matrices.products import as_gufunc, conjugated, in_order, product, scaled
from ops._numpy.rearranging import with_rank
from ops._primitives.creation import as_integer, as_shape
from ops._primitives.joining import join
from ops._primitives.views import expand_dims, moveaxis, ravel, reshape, transpose

__all__ = ["cross", "inner", "kron", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]


def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = (x if x.ndim == 1 else ravel(x) for x in as_tensors((a, b)))
    return multiply(a[:, None], b) if out is None else multiply(a[:, None], b, out=out)


def vdot(a: Any, b: Any, /) -> Any:
    a, b = as_tensors((a, b))
    return product(conjugated(reshape(a, -1)), reshape(b, -1))


def inner(a: Any, b: Any, /) -> Any:
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        return scaled(a, b)
    return in_order(product(a, b), "C") if b.ndim == 1 else tensordot(a, b, (-1, -1))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensors((a, b))
    left, right = axes if numpy.iterable(axes) else (range(-axes, 0), range(axes))
    left = normalize_axis_tuple(as_shape(left), a.ndim)
    right = normalize_axis_tuple(as_shape(right), b.ndim)
    summed = [a.shape[k] for k in left]
    if summed != [b.shape[k] for k in right]:
        raise ValueError(
            f"tensordot: shape-mismatch for sum, {left} of {a.shape} and {right} of {b.shape}"
        )
    a = transpose(a, [*[k for k in range(a.ndim) if k not in left], *left])
    b = transpose(b, [*right, *[k for k in range(b.ndim) if k not in right]])
    rows, columns = a.shape[: a.ndim - len(left)], b.shape[len(right) :]
    flat = product(
        reshape(a, (math.prod(rows), math.prod(summed))),
        reshape(b, (math.prod(summed), math.prod(columns))),
    )
    return reshape(flat, rows + columns)


def _dot_of_rows(x1: Tensor, x2: Tensor) -> Any:
    if not x1.ndim or not x2.ndim or x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot: shapes {x1.shape} and {x2.shape} hold no vectors of one length")
    if numpy.result_type(x1.dtype, x2.dtype) == "f2":
        # NumPy rounds only the total to float16.
        return cast(_dot_of_rows(cast(x1, numpy.dtype("f4")), x2), numpy.dtype("f2"))
    if x1.ndim == x2.ndim == 1:
        return product(conjugated(x1), x2)
    terms = conjugated(x1) * x2
    return terms.sum(-1, terms.dtype)


def vecdot(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    if options.keys() & {"axes", "signature"} or out is Ellipsis:
        return run_in_numpy(numpy.vecdot, (x1, x2), {"out": out, **options})
    x1, x2 = as_tensors((x1, x2))
    axis, keepdims = as_integer(options.pop("axis", -1)), options.pop("keepdims", False)
    if not isinstance(keepdims, bool):
        raise TypeError(f"vecdot: keepdims must be a bool, got {keepdims!r}")
    if axis != -1 and x1.ndim and x2.ndim:
        x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if not keepdims:
        return as_gufunc(numpy.vecdot, _dot_of_rows, x1, x2, out, options)

    def kept(x1: Tensor, x2: Tensor) -> Any:
        return expand_dims(_dot_of_rows(x1, x2), axis)

    return as_gufunc(numpy.vecdot, kept, x1, x2, out, options)


def _check_ranks(name: str, matrix: Tensor, vector: Tensor) -> None:
    if matrix.ndim < 2 or not vector.ndim:
        raise ValueError(f"{name}: {matrix.shape} and {vector.shape} are no matrix and vector")


def _matrix_by_vector(x1: Tensor, x2: Tensor) -> Any:
    _check_ranks("matvec", x1, x2)
    return product(x1, x2[..., None])[..., 0]


def _vector_by_matrix(x1: Tensor, x2: Tensor) -> Any:
    _check_ranks("vecmat", x2, x1)
    return product(conjugated(x1)[..., None, :], x2)[..., 0, :]


def matvec(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    return as_gufunc(numpy.matvec, _matrix_by_vector, x1, x2, out, options)


def vecmat(x1: Any, x2: Any, /, out: Any = None, **options: Any) -> Any:
    return as_gufunc(numpy.vecmat, _vector_by_matrix, x1, x2, out, options)


def kron(a: Any, b: Any) -> Any:
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        return multiply(with_rank(a, b.ndim), b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    axisa, axisb, axisc = map(operator.index, (axisa, axisb, axisc))
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        raise ValueError(f"cross: needs vectors, got shapes {a.shape} and {b.shape}")
    u, v = (x if k == -1 else moveaxis(x, k, -1) for x, k in ((a, axisa), (b, axisb)))
    if u.shape[-1] == v.shape[-1] == 2:
        return asarray(u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0], order="C")
    if not u.shape[-1] == v.shape[-1] == 3:
        return run_in_numpy(numpy.cross, (a, b, axisa, axisb, axisc), {})
    p, q = [u[..., k : k + 1] for k in range(3)], [v[..., k : k + 1] for k in range(3)]
    parts = [p[j] * q[k] - p[k] * q[j] for j, k in ((1, 2), (2, 0), (0, 1))]
    result = in_order(join(parts, max(u.ndim, v.ndim) - 1), "C")
    return result if axisc == -1 else moveaxis(result, -1, axisc)
