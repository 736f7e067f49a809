"""`numpy.linalg` on tensors. What is not defined here runs in NumPy, with no derivative."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import normalize_axis_index
from numpy.linalg import LinAlgError

from ops._core.base import Tensor
from ops._core.convert import as_tensor, as_tensors, cast, copy, has_gradient
from ops._core.public import publish
from ops._elementwise import absolute, copysign
from ops._interop.fallback import counterpart, run_in_numpy
from ops._matrices import contractions, decompositions, diagonals, eigen, lapack
from ops._matrices.contractions import tensordot, vecdot
from ops._matrices.eigen import tracked
from ops._matrices.norms import matrix_norm, norm, vector_norm
from ops._matrices.products import dot, matmul
from ops._numpy import rare  # noqa: F401
from ops._numpy.ordering import argsort, sort
from ops._numpy.selection import take_along_axis
from ops._primitives import views
from ops._primitives.creation import empty_like
from ops._primitives.views import matrix_transpose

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
    op = lapack.solve_quickly if has_gradient(a) else lapack.solve
    return op(a, b[:, None])[..., 0] if b.ndim == 1 else op(a, b)


def inv(a: Any) -> Any:
    return lapack.inv(a)


def det(a: Any) -> Any:
    return lapack.det(a)


def slogdet(a: Any) -> SlogdetResult:
    return SlogdetResult(*lapack.slogdet(a))


def cholesky(a: Any, /, *, upper: bool = False) -> Any:
    a = as_tensor(a)
    return copy(lapack.cholesky(a.mT).mT, "C") if upper and a.ndim > 1 else lapack.cholesky(a)


def _triangle(name: str, UPLO: str) -> str:
    if (triangle := UPLO.upper()) not in ("L", "U"):
        raise ValueError(f"{name}: UPLO must be 'L' or 'U', got {UPLO!r}")
    return triangle


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    a, triangle = as_tensor(a), _triangle("eigh", UPLO)
    return EighResult(*tracked(a, triangle, *eigen.eigh(a, triangle)))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    a, triangle = as_tensor(a), _triangle("eigvalsh", UPLO)
    return tracked(a, triangle, eigen.eigvalsh(a, triangle))[0]


def eig(a: Any) -> EigResult:
    a = as_tensor(a)
    return EigResult(*tracked(a, "general", *eigen.eig(a)))


def eigvals(a: Any) -> Any:
    return tracked(a := as_tensor(a), "general", eigen.eigvals(a))[0]


def qr(a: Any, mode: str = "reduced") -> Any:
    if mode in ("reduced", "complete"):
        return QRResult(*decompositions.qr(a, mode == "complete"))
    if mode == "r" and has_gradient(a):
        return qr(a).R
    return run_in_numpy(numpy.linalg.qr, (a, mode), {})


def _hermitian_svd(a: Any, compute_uv: bool) -> Any:
    if not compute_uv:
        return sort(absolute(eigvalsh(a)))[..., ::-1]
    values, u = eigh(a)
    order = argsort(absolute(values))[..., ::-1]
    values, u = take_along_axis(values, order, -1), take_along_axis(u, order[..., None, :], -1)
    signs = copysign(1.0, values.detach())
    return SVDResult(u, values * signs, lapack.adjoint(u * signs[..., None, :]))


def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    if hermitian:
        return _hermitian_svd(a, compute_uv)
    if not compute_uv:
        return svdvals(a)
    u, values, vh = eigen.svd(a := as_tensor(a), bool(full_matrices))
    values, u, vh = tracked(a, "singular", values, u, vh)
    return SVDResult(u, values, vh)


def svdvals(x: Any, /) -> Any:
    x = as_tensor(x)
    return tracked(x, "singular", eigen.svdvals(x))[0]


def _number(cutoff: Any) -> float:
    """A result is constant in its cutoff between one singular value and the next."""
    return float(cutoff.item() if isinstance(cutoff, Tensor) else cutoff)


def pinv(a: Any, rcond: Any = None, hermitian: bool = False, *, rtol: Any = _NOT_GIVEN) -> Any:
    if rcond is not None and rtol is not _NOT_GIVEN:
        raise ValueError("pinv: rcond and rtol cannot both be given")
    a, cutoff = as_tensor(a), rtol if rtol is not _NOT_GIVEN else 1e-15 if rcond is None else rcond
    if hermitian or not a.size or numpy.ndim(cutoff):
        return run_in_numpy(numpy.linalg.pinv, (a, None, hermitian), {"rtol": cutoff})
    if cutoff is None:
        cutoff = max(a.shape[-2:]) * numpy.finfo(a.dtype).eps
    return decompositions.pinv(a, _number(cutoff))


def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    a, b = as_tensors((a, b))
    eps = math.ulp(1.0)
    cutoff = eps * max(a.shape, default=1) if rcond is None else _number(rcond)
    # As in LAPACK, a cutoff that is no fraction stands for the unit of rounding.
    cutoff = eps / 2 if cutoff <= 0 or cutoff >= 1 else cutoff
    x, errors, rank, values = decompositions.lstsq(a, b[:, None] if b.ndim == 1 else b, cutoff)
    if has_gradient(a):
        (values,) = tracked(cast(a, x.dtype), "singular", values)
    return x[:, 0] if b.ndim == 1 else x, errors, rank, values


def matrix_power(a: Any, n: int) -> Any:
    a = as_tensor(a)
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise LinAlgError(f"matrix_power: expected square matrices, got shape {a.shape}")
    if (n := operator.index(n)) == 0:
        identity = empty_like(a)
        identity[...] = lapack.identity_like(a)
        return identity
    a, n, result = inv(a) if n < 0 else a, abs(n), None
    if n == 3:
        # NumPy's grouping, which decides where a product overflows.
        return a @ a @ a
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
    if len(factors) == 2:
        return dot(factors[0], factors[1], out)
    first, *middle, last = factors
    if any(each.ndim != 2 for each in middle) or not {first.ndim, last.ndim} <= {1, 2}:
        raise LinAlgError("multi_dot: expected matrices, or vectors in the first and last places")
    factors = [first if first.ndim == 2 else first[None], *middle]
    factors.append(last if last.ndim == 2 else last[:, None])
    sizes = [*map(len, factors), factors[-1].shape[1]]

    @functools.cache
    def cheapest(start: int, stop: int) -> tuple[int, int]:
        """The least cost of a run of factors, and where to cut it."""
        outer = sizes[start] * sizes[stop]
        costs = [
            (cheapest(start, cut)[0] + cheapest(cut, stop)[0] + outer * sizes[cut], cut)
            for cut in range(start + 1, stop)
        ]
        return min(costs, default=(0, start))

    result = _chained(factors, cheapest, 0, len(factors), out)
    if first.ndim == last.ndim == 1:
        return result[0, 0]
    return result if first.ndim == last.ndim else result.ravel()


def _chained(factors: list[Tensor], cheapest: Any, start: int, stop: int, out: Any = None) -> Any:
    if stop - start == 1:
        return factors[start]
    cut = cheapest(start, stop)[1]
    return dot(_chained(factors, cheapest, start, cut), _chained(factors, cheapest, cut, stop), out)


def cross(x1: Any, x2: Any, /, *, axis: int = -1) -> Any:
    x1, x2 = as_tensors((x1, x2))
    if any(not x.ndim or x.shape[normalize_axis_index(axis, x.ndim)] != 3 for x in (x1, x2)):
        raise ValueError(f"cross: needs vectors of 3 elements, got shapes {x1.shape}, {x2.shape}")
    return contractions.cross(x1, x2, axis=axis)


def outer(x1: Any, x2: Any, /) -> Any:
    x1, x2 = as_tensors((x1, x2))
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: needs vectors, got shapes {x1.shape} and {x2.shape}")
    return contractions.outer(x1, x2)


def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    return views.diagonal(x, offset, -2, -1)


def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Any:
    return diagonals.trace(x, offset, -2, -1, dtype)


publish(globals(), __all__, numpy.linalg)
