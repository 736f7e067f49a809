"""Diagonals and triangles."""

from __future__ import annotations

import operator
from typing import Any

from dispatch import Layout
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensor, cast
from ops._elementwise import select_where
from ops._numpy.selection import cycled, destination, put
from ops._primitives.creation import arange, eye, zeros
from ops._primitives.indexing import assignable
from ops._primitives.views import diagonal, ravel, strided
from ops._ufunc import writable

__all__ = ["diag", "diagflat", "fill_diagonal", "identity", "trace", "tri", "tril", "triu"]


def identity(n: int, dtype: Any = None, *, device: Any = None, like: Any = None) -> Tensor:
    return eye(n, dtype=dtype, device=device)


def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = float,
    *,
    device: Any = None,
    like: Any = None,
) -> Tensor:
    rows, columns, k = operator.index(N), operator.index(N if M is None else M), operator.index(k)
    k = max(min(k, columns), -rows)
    below = arange(k, rows + k, device=device)[:, None] >= arange(columns, device=device)
    return cast(below, as_dtype(dtype))


def _lower_mask(m: Tensor, k: int) -> Tensor:
    if not m.ndim:
        raise TypeError("a triangle needs at least one dimension")
    return tri(m.shape[-2:][0], m.shape[-1], k, bool, device=m.device)


def tril(m: Any, k: int = 0) -> Any:
    m = as_tensor(m)
    return select_where(_lower_mask(m, k), m, False)


def triu(m: Any, k: int = 0) -> Any:
    m = as_tensor(m)
    return select_where(_lower_mask(m, k - 1), False, m)


def diag(v: Any, k: int = 0) -> Tensor:
    v, k = as_tensor(v), operator.index(k)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ValueError(f"diag: needs one or two dimensions, got shape {v.shape}")
    result = zeros((len(v) + abs(k),) * 2, v.dtype, device=v.device)
    fill_diagonal(result[max(-k, 0) :, max(k, 0) :], v)
    return result


def diagflat(v: Any, k: int = 0) -> Tensor:
    return diag(ravel(v), k)


def trace(
    a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None, out: Any = None
) -> Any:
    line = diagonal(a, offset, axis1, axis2)
    return line.sum(-1) if dtype is None and out is None else line.sum(-1, dtype, out)


def fill_diagonal(a: Any, val: Any, wrap: bool = False) -> None:
    a = writable("fill_diagonal", a, val)
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix or equal dimensions, got {a.shape}")
    destination("fill_diagonal", a, val)
    if wrap and a.shape[0] > a.shape[1]:
        put(a, arange(0, a.size, a.shape[1] + 1, device=a.device), val)
    elif (values := assignable(a, val)).size:
        line = strided(a, Layout((min(a.shape),), a.dtype, (sum(a.strides),)), 0)
        line[...] = cycled(values, line.shape) if values.ndim else values
