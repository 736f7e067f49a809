"""`numpy.linalg` on tensors. What is not defined here runs in NumPy, with no derivative."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.linalg import LinAlgError

from ops import _contractions, _decompositions, _diagonals, _lapack, _views
from ops._contractions import tensordot, vecdot
from ops._convert import as_tensor, cast, copy, has_gradient
from ops._creation import eye
from ops._elementwise import absolute, select_where, sqrt, square
from ops._fallback import counterpart, run_in_numpy
from ops._joining import as_tensors
from ops._products import conjugated, dot, matmul
from ops._tensor import Tensor
from ops._ufunc import deliver
from ops._views import matrix_transpose

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh",
    "inv", "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_transpose", "multi_dot",
    "norm", "outer", "pinv", "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace",
    "vecdot", "vector_norm",
]  # fmt: skip
__all__ += [name for name in numpy.linalg.__all__ if name not in __all__]

_NOT_GIVEN = object()


def __getattr__(name: str) -> Any:
    return counterpart(numpy.linalg, name, globals())


def __dir__() -> list[str]:
    return __all__


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class EigResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def solve(a: Any, b: Any) -> Any:
    a, b = as_tensors((a, b))
    return _lapack.solve(a, b[:, None])[..., 0] if b.ndim == 1 else _lapack.solve(a, b)


def inv(a: Any) -> Any:
    return _lapack.inv(a)


def det(a: Any) -> Any:
    return _lapack.det(a)


def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*_lapack.slogdet(a))


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = as_tensor(a)
    return copy(_lapack.cholesky(a.mT).mT, "C") if upper and a.ndim > 1 else _lapack.cholesky(a)


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    a = as_tensor(a)
    if UPLO.upper() == "L" or (UPLO.upper() == "U" and has_gradient(a)):
        return EighResult(*_decompositions.eigh(a if UPLO.upper() == "L" else conjugated(a.mT)))
    # The other triangle gives other signs to the vectors.
    return EighResult(*run_in_numpy(numpy.linalg.eigh, (a, UPLO), {}))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    if has_gradient(a):
        return eigh(a, UPLO).eigenvalues
    return run_in_numpy(numpy.linalg.eigvalsh, (a, UPLO), {})


def eig(a: Any) -> EigResult:
    return EigResult(*_decompositions.eig(a))


def eigvals(a: Any) -> Any:
    return eig(a).eigenvalues if has_gradient(a) else run_in_numpy(numpy.linalg.eigvals, (a,), {})


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("reduced", "complete"):
        return QRResult(*_decompositions.qr(a, mode == "complete"))
    if mode == "r" and has_gradient(a):
        return qr(a).R
    return run_in_numpy(numpy.linalg.qr, (a, mode), {})


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return run_in_numpy(numpy.linalg.svd, (a, full_matrices, compute_uv, True), {})
    return SVDResult(*_decompositions.svd(a, bool(full_matrices))) if compute_uv else svdvals(a)


def svdvals(x: Any, /) -> Any:
    return _decompositions.svdvals(x)


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Any:
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("pinv: rcond and rtol cannot both be given")
    a, cutoff = as_tensor(a), rtol if rtol is not _NOT_GIVEN else 1e-15 if rcond is None else rcond
    if hermitian or not a.size or numpy.ndim(cutoff):
        return run_in_numpy(numpy.linalg.pinv, (a, None, hermitian), {"rtol": cutoff})
    if cutoff is None:
        cutoff = max(a.shape[-2:]) * numpy.finfo(a.dtype).eps
    return _decompositions.pinv(a, float(cutoff))


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a, b = as_tensors((a, b))
    eps = math.ulp(1.0)
    # As in LAPACK, a cutoff that is no fraction stands for the unit of rounding.
    cutoff = eps * max(a.shape, default=1) if rcond is None else rcond if 0 < rcond < 1 else eps / 2
    x, *rest = _decompositions.lstsq(a, b[:, None] if b.ndim == 1 else b, float(cutoff))
    return x[:, 0] if b.ndim == 1 else x, *rest


def matrix_power(a: Any, n: int) -> Any:
    a, n = as_tensor(a), operator.index(n)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power: expected square matrices, got shape {a.shape}")
    if n == 0:
        identity = eye(a.shape[-1], dtype=a.dtype, device=a.device)
        return copy(_views.broadcast_to(identity, a.shape), "C")
    a, n, result = inv(a) if n < 0 else a, abs(n), None
    while True:
        if n & 1:
            result = a if result is None else result @ a
        n >>= 1
        if not n:
            return result
        a = a @ a


def multi_dot(arrays: Sequence[Any], *, out: Any = None) -> Any:
    factors = as_tensors(arrays)
    if len(factors) < 2:
        raise ValueError("multi_dot: expected at least two arrays")
    if len(factors) > 2 and any(each.ndim != 2 for each in factors[1:-1]):
        raise LinAlgError("multi_dot: only the first and last arrays may be other than matrices")
    sizes = [math.prod(factors[0].shape[:-1]), *[len(each) for each in factors[1:]]]
    sizes.append(math.prod(factors[-1].shape[1:]))

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least cost of a run of factors, and where to cut it."""
        outer = sizes[start] * sizes[stop]
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + outer * sizes[cut], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    return deliver("multi_dot", _chained(factors, cheapest, 0, len(factors)), out, "no")


def _chained(factors: list[Tensor], cheapest: Any, start: int, stop: int) -> Any:
    if stop - start == 1:
        return factors[start]
    cut = cheapest(start, stop)[1]
    return dot(_chained(factors, cheapest, start, cut), _chained(factors, cheapest, cut, stop))


def _inexact(x: Any) -> Tensor:
    x = as_tensor(x)
    return x if x.dtype.kind in "fc" else cast(x, numpy.dtype(float))


def _of_vectors(x: Tensor, ord: Any, axes: tuple[int, ...] | None, keepdims: bool) -> Any:
    if ord is None or ord == 2:
        squares = square(x.real) + square(x.imag) if x.dtype.kind == "c" else square(x)
        total = squares.sum(axes, keepdims=keepdims)
        # The zero vector gets a gradient of zero, not NaN.
        return select_where(total == 0, 0, sqrt(total))[()] if has_gradient(x) else sqrt(total)
    if isinstance(ord, str):
        raise ValueError(f"norm: invalid order {ord!r} for vectors")
    sizes = absolute(x)
    if ord == math.inf:
        return sizes.max(axes, keepdims=keepdims, initial=None if x.size else 0)
    if ord == -math.inf:
        return sizes.min(axes, keepdims=keepdims)
    if ord in (0, 1):
        return (sizes if ord else cast(x != 0, sizes.dtype)).sum(axes, keepdims=keepdims)
    return (sizes ** float(ord)).sum(axes, keepdims=keepdims) ** (1 / float(ord))


def norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    x = _inexact(x)
    if axis is None and ord is None:
        return _of_vectors(x, 2, None, keepdims)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim, "norm")
    if len(axes) == 1:
        return _of_vectors(x, ord, axes, keepdims)
    if len(axes) != 2:
        raise ValueError(f"norm: takes one or two axes, got {len(axes)}")
    if ord in (None, "fro", "f"):
        return _of_vectors(x, 2, axes, keepdims)
    if ord in (2, -2, "nuc"):
        values = svdvals(_views.moveaxis(x, axes, (-2, -1)))
        result = _of_vectors(values, 1 if ord == "nuc" else ord * math.inf, (-1,), False)
        return _views.expand_dims(result, axes) if keepdims else result
    if ord not in (1, -1, math.inf, -math.inf):
        raise ValueError(f"norm: invalid order {ord!r} for matrices")
    sums = absolute(x).sum(axes[abs(ord) != 1], keepdims=True)
    return _of_vectors(sums, math.copysign(math.inf, ord), axes, keepdims)


def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return _of_vectors(_inexact(x), ord, axis, keepdims)


def matrix_norm(x: Any, /, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return norm(x, ord, (-2, -1), keepdims)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = as_tensors((x1, x2))
    if x1.shape[axis] != 3 or x2.shape[axis] != 3:
        raise ValueError(f"cross: needs vectors of 3 elements, got shapes {x1.shape}, {x2.shape}")
    return _contractions.cross(x1, x2, axis=axis)


def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = as_tensors((x1, x2))
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: needs vectors, got shapes {x1.shape} and {x2.shape}")
    return _contractions.outer(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    return _views.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return _diagonals.trace(x, offset, -2, -1, dtype)
