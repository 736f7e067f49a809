"""Formulas, as in `rare.py`, for polynomials given by coefficients from the highest power down."""

from __future__ import annotations

import operator
from typing import Any

import numpy

from dispatch.autograd.node import cut
from ops._core import above
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray, has_gradient
from ops._interop.crossing import peek, values_of
from ops._interop.fallback import formula
from ops._matrices.lapack import refusing
from ops._numpy.calculus import convolve
from ops._primitives.creation import arange, ones, zeros
from ops._primitives.joining import concatenate

_DROPPED = (
    "backward: no derivative exists, as a polynomial has lost a leading coefficient of zero; move "
    "it off zero, or slice it off if it is constant"
)


def _coefficients(p: Any) -> Tensor:
    if isinstance(p, numpy.poly1d):
        raise TypeError("a poly1d cannot hold a gradient; pass its .coeffs")
    p = as_tensor(p)
    if p.ndim > 1:
        raise ValueError(f"a polynomial needs a vector of coefficients, got shape {p.shape}")
    return p.reshape(-1)


def _from(p: Tensor, start: int) -> Any:
    """NumPy drops zeros before `start`. The result's size jumps where one of them moves."""
    if not (start > 0 and has_gradient(p)):
        return p[start:]
    return refusing(p[start:], asarray(True, device=p.device), _DROPPED, 1)


def _without_leading_zeros(p: Any) -> Any:
    while isinstance(p, list | tuple) and len(p) > 1 and type(p[0]) is int and not p[0]:
        p = p[1:]
    p = _coefficients(p)
    return _from(p, int(next(iter(numpy.flatnonzero(peek(p))), len(p) - 1)))


def _aligned(*polynomials: Any) -> list[Tensor]:
    given = list(map(_coefficients, polynomials))
    size = max(map(len, given))
    return [concatenate([zeros(size - len(p), p.dtype, device=p.device), p]) for p in given]


@formula
def polyadd(a1: Any, a2: Any) -> Tensor:
    return operator.add(*_aligned(a1, a2))


@formula
def polysub(a1: Any, a2: Any) -> Tensor:
    return operator.sub(*_aligned(a1, a2))


@formula
def polymul(a1: Any, a2: Any) -> Tensor:
    return convolve(*[_without_leading_zeros(each) for each in (a1, a2)])


@formula
def polydiv(u: Any, v: Any) -> tuple[Tensor, Tensor]:
    u, v = _coefficients(u) + 0.0, _coefficients(v) + 0.0
    left = u.astype(numpy.result_type(u.dtype, v.dtype))
    quotient = zeros(max(len(u) - len(v) + 1, 1), left.dtype, device=u.device)
    for place in range(len(u) - len(v) + 1):
        quotient[place] = left[place] / v[0]
        left[place : place + len(v)] -= quotient[place] * v
    kept = len(numpy.polydiv(peek(u), peek(v))[1])
    left = left[max(len(left) - max(len(v) - 1, 1), 0) :]
    return quotient, _from(left, len(left) - kept)


def _order(m: Any) -> int:
    if int(m) < 0:
        raise ValueError(f"the order of a derivative or integral must not be negative, got {m}")
    return int(m)


@formula
def polyder(p: Any, m: int = 1) -> Tensor:
    p = _coefficients(p)
    for _ in range(_order(m)):
        p = p[:-1] * arange(len(p) - 1, 0, -1, device=p.device)
    return p


@formula
def polyint(p: Any, m: int = 1, k: Any = None) -> Tensor:
    p, m = _coefficients(p), _order(m)
    k = _coefficients(0.0 if k is None else k)
    if 1 != len(k) < m:
        raise ValueError(f"polyint: k must be a number, or have at least {m} elements")
    for step in range(m):
        constant = k if len(k) == 1 else k[step : step + 1]
        p = concatenate([p / arange(len(p), 0, -1, device=p.device), constant])
    return p


@formula
def poly(seq_of_zeros: Any) -> Tensor:
    given = as_tensor(seq_of_zeros)
    is_real = numpy.poly(peek(given)).dtype.kind != "c"
    p = ones(1, given.dtype, device=given.device)
    for zero in above.ops.linalg.eigvals(given) if given.ndim == 2 else given.reshape(-1):
        p = convolve(p, concatenate([ones(1, zero.dtype, device=p.device), -zero[None]]))
    return p.real if is_real else p


@formula
def roots(p: Any) -> Tensor:
    """The eigenvalues of the companion matrix. NumPy orders them otherwise if one is zero."""
    p = _without_leading_zeros(p)
    if len(p) < 2:
        return p[:0]
    companion = asarray(numpy.eye(len(p) - 1, k=-1), p.dtype, device=p.device)
    companion[0] = -p[1:] / p[0]
    found = above.ops.linalg.eigvals(companion)
    wanted = numpy.roots(peek(p))
    found = found[abs(wanted[:, None] - peek(found)).argmin(1)]
    # Later releases give complex eigenvalues always, and real roots still.
    return found if wanted.dtype.kind == found.dtype.kind else found.real.copy()


def fitted(basis: Tensor, y: Any, weights: Any, rcond: Any) -> tuple[Any, Any, list[Any]]:
    """The least squares coefficients of the columns of `basis`, the weighted columns, and the rest
    of what `lstsq` gives. As in NumPy, the columns are brought to one length first."""
    y = as_tensor(y, basis) + 0.0
    rcond = len(basis) * numpy.finfo(basis.dtype).eps if rcond is None else values_of(rcond)
    if weights is not None:
        weights = as_tensor(weights, basis)
        basis, y = basis * weights[:, None], (y.T * weights).T
    lengths = above.ops.linalg.norm(basis, axis=0)
    lengths = above.ops.where(lengths == 0, 1, lengths)
    found, *rest = above.ops.linalg.lstsq(basis / lengths, y, rcond)
    return (found.T / lengths).T, basis, [*rest, rcond]


@formula
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None,
    cov: Any = False,
) -> Any:  # fmt: skip
    # NumPy checks the arguments, and warns of a poor fit.
    numpy.polyfit(*values_of((x, y, deg, rcond, full, w, cov)))
    found, basis, rest = fitted(above.ops.vander(as_tensor(x) + 0.0, int(deg) + 1), y, w, rcond)
    if full:
        return found, *rest
    if not cov:
        return found
    lengths = above.ops.linalg.norm(cut(basis), axis=0)
    spread = above.ops.linalg.inv((basis / lengths).T @ (basis / lengths))
    spread = spread / (lengths[:, None] * lengths)
    variance = 1 if cov == "unscaled" else rest[0] / (len(basis) - len(found))
    return found, (spread if found.ndim == 1 else spread[..., None]) * variance
