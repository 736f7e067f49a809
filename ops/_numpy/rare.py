"""Formulas for functions that run in NumPy unless an argument needs a gradient.

They gain nothing from fusion, and NumPy knows their every case. So each formula here need only
take numbers, of which some are floating.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy

from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, cast
from ops._elementwise import isfinite
from ops._interop.crossing import peek
from ops._interop.fallback import FORMULAS
from ops._numpy.calculus import convolve
from ops._numpy.ordering import sort
from ops._numpy.selection import take
from ops._primitives.creation import arange, ones, zeros
from ops._primitives.joining import concatenate


def _formula(function: Callable[..., Any]) -> Callable[..., Any]:
    name = function.__name__
    FORMULAS[getattr(numpy, name, None) or getattr(numpy.linalg, name)] = function
    return function


@_formula
def asarray_chkfinite(a: Any, dtype: Any = None, order: Any = None) -> Tensor:
    a = asarray(a, dtype, order)
    if not isfinite(a).all():
        raise ValueError("array must not contain infs or NaNs")
    return a


@_formula
def real_if_close(a: Any, tol: float = 100) -> Tensor:
    a = asarray(a)
    return a if numpy.real_if_close(peek(a), tol).dtype == a.dtype else a.real


@_formula
def sort_complex(a: Any) -> Tensor:
    a = sort(a)
    return a if a.dtype.kind == "c" else cast(a, complex)


@_formula
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    **options: Any,
) -> Any:
    """Of equal elements, the first has the gradient."""
    ar = as_tensor(ar)
    _, first, *rest = numpy.unique(peek(ar), True, return_inverse, return_counts, axis, **options)  # type: ignore[call-overload]
    rest = [asarray(each, device=ar.device) for each in (first, *rest)]
    values, rest = take(ar, rest[0], axis), rest[not return_index :]
    return (values, *rest) if rest else values


@_formula
def tensorinv(a: Any, ind: int = 2) -> Tensor:
    a = as_tensor(a)
    if ind <= 0:
        raise ValueError("Invalid ind argument.")
    inverse = above.ops.linalg.inv(a.reshape(math.prod(a.shape[ind:]), -1))
    return inverse.reshape(a.shape[ind:] + a.shape[:ind])


@_formula
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Tensor:
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        a = a.transpose([*(each for each in range(a.ndim) if each not in axes), *axes])
    shape = a.shape[b.ndim :]
    if a.size != math.prod(shape) ** 2:
        raise numpy.linalg.LinAlgError(f"tensorsolve: shape {a.shape} is not square at {b.ndim}")
    return above.ops.linalg.solve(a.reshape(math.prod(shape), -1), b.ravel()).reshape(shape)


# Polynomials, as their coefficients from the highest power down.


def _coefficients(p: Any) -> Tensor:
    if isinstance(p, numpy.poly1d):
        raise TypeError("a poly1d cannot hold a gradient; pass its .coeffs")
    p = as_tensor(p)
    if p.ndim > 1:
        raise ValueError(f"a polynomial needs a vector of coefficients, got shape {p.shape}")
    return p.reshape(-1)


def _without_leading_zeros(p: Tensor) -> Tensor:
    """NumPy drops them, so the result's size jumps where such a coefficient moves."""
    return p[next(iter(numpy.flatnonzero(peek(p))), len(p) - 1) :]


def _aligned(*polynomials: Any) -> list[Tensor]:
    given = list(map(_coefficients, polynomials))
    size = max(map(len, given))
    return [concatenate([zeros(size - len(p), p.dtype, device=p.device), p]) for p in given]


@_formula
def polyadd(a1: Any, a2: Any) -> Tensor:
    return operator.add(*_aligned(a1, a2))


@_formula
def polysub(a1: Any, a2: Any) -> Tensor:
    return operator.sub(*_aligned(a1, a2))


@_formula
def polymul(a1: Any, a2: Any) -> Tensor:
    return convolve(*[_without_leading_zeros(_coefficients(each)) for each in (a1, a2)])


@_formula
def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    u, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    left = u.astype(numpy.result_type(u.dtype, v.dtype))
    quotient = zeros(max(len(u) - len(v) + 1, 1), left.dtype, device=u.device)
    for place in range(len(u) - len(v) + 1):
        quotient[place] = left[place] / v[0]
        left[place : place + len(v)] -= quotient[place] * v
    kept = len(numpy.polydiv(peek(u), peek(v))[1])
    return quotient, left[len(left) - kept :]


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"the order of a derivative or integral must not be negative, got {m}")
    return int(m)


@_formula
def polyder(p: Any, m: int = 1) -> Tensor:
    p = _coefficients(p)
    for _ in range(_order(m)):
        p = p[:-1] * arange(len(p) - 1, 0, -1, device=p.device)
    return p


@_formula
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    p, m = _coefficients(p), _order(m)
    k = _coefficients(0.0 if k is None else k)
    if 1 != len(k) < m:
        raise ValueError(f"polyint: k must be a number, or have at least {m} elements")
    for step in range(m):
        constant = k if len(k) == 1 else k[step : step + 1]
        p = concatenate([p / arange(len(p), 0, -1, device=p.device), constant])
    return p


@_formula
def poly(seq_of_zeros: Any) -> Tensor:
    given = as_tensor(seq_of_zeros)
    is_real = numpy.poly(peek(given)).dtype.kind != "c"
    p = ones(1, given.dtype, device=given.device)
    for zero in above.ops.linalg.eigvals(given) if given.ndim == 2 else given.reshape(-1):
        p = convolve(p, concatenate([ones(1, zero.dtype, device=p.device), -zero[None]]))
    return p.real if is_real else p


@_formula
def roots(p: Any) -> Tensor:
    """The eigenvalues of the companion matrix. NumPy orders them otherwise if one is zero."""
    p = _without_leading_zeros(_coefficients(p))
    if len(p) < 2:
        return p[:0]
    companion = asarray(numpy.eye(len(p) - 1, k=-1), p.dtype, device=p.device)
    companion[0] = -p[1:] / p[0]
    found = above.ops.linalg.eigvals(companion)
    return found[abs(numpy.roots(peek(p))[:, None] - peek(found)).argmin(1)]
