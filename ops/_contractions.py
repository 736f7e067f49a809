"""Products of vectors and tensors, written in `multiply`, `sum` and `matmul`."""

from __future__ import annotations

import math
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple

from ops._convert import asarray
from ops._elementwise import multiply
from ops._fallback import run_in_numpy
from ops._joining import as_tensors, join
from ops._products import conjugated, product
from ops._rearranging import with_rank
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import moveaxis, ravel, reshape, transpose

__all__ = ["cross", "inner", "kron", "matvec", "outer", "tensordot", "vdot", "vecdot", "vecmat"]


def outer(a: Any, b: Any, out: Any = None) -> Any:
    a, b = (x if x.ndim == 1 else ravel(x) for x in as_tensors((a, b)))
    return multiply(a[:, None], b) if out is None else multiply(a[:, None], b, out=out)


def vdot(a: Any, b: Any, /) -> Any:
    a, b = as_tensors((a, b))
    return product(conjugated(a.ravel()), b.ravel())


def inner(a: Any, b: Any, /) -> Any:
    a, b = as_tensors((a, b))
    if not a.ndim or not b.ndim:
        return a * b
    return product(a, b) if b.ndim == 1 else tensordot(a, b, (-1, -1))


def tensordot(a: Any, b: Any, axes: Any = 2) -> Tensor:
    a, b = as_tensors((a, b))
    left, right = axes if numpy.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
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


def vecdot(x1: Any, x2: Any, /, out: Any = None, *, axis: int = -1, **options: Any) -> Any:
    x1, x2 = as_tensors((x1, x2))
    if options or not x1.ndim or not x2.ndim:
        return run_in_numpy(numpy.vecdot, (x1, x2), {"out": out, "axis": axis, **options})
    x1, x2 = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if x1.shape[-1] != x2.shape[-1]:
        raise ValueError(f"vecdot: vectors of {x1.shape[-1]} and {x2.shape[-1]} elements")
    terms = conjugated(x1) * x2
    return deliver("vecdot", terms.sum(-1, terms.dtype), out)


def _check_ranks(name: str, matrix: Tensor, vector: Tensor) -> None:
    if matrix.ndim < 2 or not vector.ndim:
        raise ValueError(f"{name}: {matrix.shape} and {vector.shape} are no matrix and vector")


def matvec(x1: Any, x2: Any, /, out: Any = None) -> Any:
    x1, x2 = as_tensors((x1, x2))
    _check_ranks("matvec", x1, x2)
    return deliver("matvec", product(x1, x2[..., None])[..., 0], out)


def vecmat(x1: Any, x2: Any, /, out: Any = None) -> Any:
    x1, x2 = as_tensors((x1, x2))
    _check_ranks("vecmat", x2, x1)
    return deliver("vecmat", product(conjugated(x1)[..., None, :], x2)[..., 0, :], out)


def kron(a: Any, b: Any) -> Any:
    a, b = as_tensors((a, b))
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    blocks = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return reshape(blocks, [m * n for m, n in zip(a.shape, b.shape, strict=True)])


def cross(
    a: Any, b: Any, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Any:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_tensors((a, b))
    u, v = (x if k == -1 and x.ndim else moveaxis(x, k, -1) for x, k in ((a, axisa), (b, axisb)))
    if u.shape[-1] == v.shape[-1] == 2:
        return asarray(u[..., 0] * v[..., 1] - u[..., 1] * v[..., 0])
    if not u.shape[-1] == v.shape[-1] == 3:
        return run_in_numpy(numpy.cross, (a, b, axisa, axisb, axisc), {})
    p, q = [u[..., k : k + 1] for k in range(3)], [v[..., k : k + 1] for k in range(3)]
    result = join(
        [p[j] * q[k] - p[k] * q[j] for j, k in ((1, 2), (2, 0), (0, 1))], max(u.ndim, v.ndim) - 1
    )
    return result if axisc == -1 else moveaxis(result, -1, axisc)
