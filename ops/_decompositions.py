"""Factorisations into several matrices, and the least-squares solutions that rest on them.

Where LAPACK makes an arbitrary choice, such as a basis among equal singular values, a derivative is
that of any function which does not depend on the choice.
"""

from __future__ import annotations

from typing import Any

from dispatch import Operator
from ops._creation import arange
from ops._elementwise import rint, select_where
from ops._joining import join
from ops._lapack import adjoint, halved_lower, lapack_dtype, solve, square_layout, to_lower
from ops._library import define
from ops._products import conjugated
from ops._tensor import Tensor

Tensors = tuple[Tensor, ...]


def _ratio(top: Tensor, bottom: Tensor) -> Any:
    """Equal or zero values do no harm to a function that does not use their vectors."""
    return top / select_where((bottom == 0) & (top == 0), 1, bottom)


def _gaps(values: Tensor) -> Any:
    return values[..., None, :] - values[..., None]


def _sums(values: Tensor) -> Any:
    return values[..., None, :] + values[..., None]


def _mixed(by_values: Tensor, turns: Tensor, gaps: Tensor) -> Any:
    """A gradient in the basis of the vectors: values on the diagonal, and rotations off it."""
    places = arange(gaps.shape[-1], device=gaps.device)
    on_diagonal = places[:, None] == places
    mixing = _ratio(turns, select_where(on_diagonal, 1, gaps))
    return select_where(on_diagonal, by_values[..., None], mixing)


def _by_spectrum(grad: Tensors, out: Tensors) -> Any:
    values, vectors = out
    inner = _mixed(grad[0], adjoint(vectors) @ grad[1], _gaps(values))
    return to_lower(vectors @ inner @ adjoint(vectors))


eigh = define(
    "eigh(Tensor a) -> (Tensor, Tensor)",
    kernel=lambda xp, a: tuple(xp.linalg.eigh(a)),
    meta=lambda a: ((a.shape[:-1], lapack_dtype(a).char.lower()), square_layout(a)),
    derivative=_by_spectrum,
)


def _by_general_spectrum(grad: Tensors, out: Tensors) -> Any:
    (values, vectors), by_vectors = out, grad[1]
    # LAPACK gives each vector a length of one, and makes its largest element real.
    along = (conjugated(vectors) * by_vectors).sum(-2, keepdims=True)
    by_vectors = by_vectors - vectors * along.real
    if vectors.dtype.kind == "c":
        rows = arange(values.shape[-1], device=values.device)[:, None]
        is_largest = rows == abs(vectors).argmax(-2, keepdims=True)
        by_vectors = by_vectors - select_where(is_largest, 1j * along.imag / vectors.real, 0)
    inner = _mixed(grad[0], adjoint(vectors) @ by_vectors, conjugated(_gaps(values)))
    return solve(adjoint(vectors), inner @ adjoint(vectors))


# The values decide whether the results are complex, so there is no `meta`.
eig = define(
    "eig(Tensor a) -> (Tensor, Tensor)",
    kernel=lambda xp, a: tuple(xp.linalg.eig(a)),
    derivative=_by_general_spectrum,
)


def _first_columns(basis: Tensor, grad: Tensor, count: int) -> tuple[Tensor, Any]:
    """Columns that only complete a basis follow the first ones, and pass their gradient to them."""
    if basis.shape[-1] == count:
        return basis, grad
    first, rest = basis[..., :count], basis[..., count:]
    return first, grad[..., :count] - rest @ (adjoint(grad[..., count:]) @ first)


def _factor_layouts(a: Tensor, is_full: bool) -> Any:
    dtype, (*batch, rows, columns) = lapack_dtype(a), a.shape
    inner = rows if is_full else min(rows, columns)
    return ((*batch, rows, inner), dtype), ((*batch, inner, columns), dtype)


def _by_factors(grad: Tensors, out: Tensors) -> Any:
    count = min(out[1].shape[-2:])
    q, by_q = _first_columns(out[0], grad[0], count)
    r, by_r = out[1][..., :count, :count], grad[1][..., :count, :count]
    # The columns of a wide matrix beyond the first square are `q` times those of `r`.
    beyond, by_beyond = out[1][..., :count, count:], grad[1][..., :count, count:]
    by_q = by_q + q @ (beyond @ adjoint(by_beyond))
    half = halved_lower(r @ adjoint(by_r) - adjoint(by_q) @ q)
    by_square = adjoint(solve(r, adjoint(by_q + q @ (half + adjoint(half)))))
    return join((by_square, q @ by_beyond), q.ndim - 1)


qr = define(
    "qr(Tensor a, bool is_full) -> (Tensor, Tensor)",
    kernel=lambda xp, a, is_full: tuple(xp.linalg.qr(a, "complete" if is_full else "reduced")),
    meta=_factor_layouts,
    derivative=_by_factors,
)


def _values_layout(a: Tensor) -> Any:
    dtype = lapack_dtype(a)
    return (*a.shape[:-2], min(a.shape[-2:])), dtype.char.lower()


def _singular_layouts(a: Tensor, is_full: bool) -> Any:
    (left, _), (*batch, rows, columns) = _factor_layouts(a, is_full), a.shape
    right = (*batch, columns if is_full else min(rows, columns), columns)
    return left, _values_layout(a), (right, left[1])


def _by_singular_vectors(grad: Tensors, out: Tensors) -> Any:
    values, count = out[1], out[1].shape[-1]
    u, by_u = _first_columns(out[0], grad[0], count)
    v, by_v = _first_columns(adjoint(out[2]), adjoint(grad[2]), count)
    left, right = adjoint(u) @ by_u, adjoint(v) @ by_v
    together, apart = (0.5 * (each - adjoint(each)) for each in (left + right, left - right))
    inner = _mixed(grad[1], together, _gaps(values)) + _ratio(apart, _sums(values))
    if v.shape[-2] > count:
        return u @ (inner @ adjoint(v) + adjoint(_ratio(by_v - v @ right, values[..., None, :])))
    if u.shape[-2] > count:
        return (u @ inner + _ratio(by_u - u @ left, values[..., None, :])) @ adjoint(v)
    return u @ inner @ adjoint(v)


svd: Operator = define(
    "svd(Tensor a, bool is_full) -> (Tensor, Tensor, Tensor)",
    kernel=lambda xp, a, is_full: tuple(xp.linalg.svd(a, is_full)),
    meta=_singular_layouts,
    derivative=_by_singular_vectors,
)


def _by_singular_values(grad: Tensor, a: Tensor) -> Any:
    u, _, vh = svd(a, False)
    return (u * grad[..., None, :]) @ vh


svdvals = define(
    "svdvals(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.svd(a, False, False),
    meta=_values_layout,
    derivative=_by_singular_values,
)


def _by_cut_values(turned: Tensor, a: Tensor, inverse: Tensor) -> Any:
    """The part of the gradient that is due to singular values which were cut off but are not 0."""
    u, values, vh = svd(a, False)
    rank = rint((a * inverse.mT).real.sum((-2, -1)))
    is_kept = arange(values.shape[-1], device=a.device) < rank[..., None]
    is_pair = is_kept[..., None] != is_kept[..., None, :]
    kept, cut = (_sums(select_where(mask, values, 0)) for mask in (is_kept, ~is_kept))
    kept, cut = select_where(is_pair, kept, 1), select_where(is_pair, cut, 0)
    inner, share = adjoint(u) @ turned @ adjoint(vh), cut / kept
    inner = (adjoint(inner) + inner * share) * (share / (kept - cut) / (kept + cut))
    return u @ inner @ vh


def _by_pseudoinverse(grad: Tensor, a: Tensor, out: Tensor) -> Any:
    turned, back = adjoint(grad), adjoint(out)
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_by_pseudoinverse(turned, adjoint(a), back))
    # For a tall matrix, none of these products is larger than it is.
    small = out @ turned
    by_range = (turned - a @ small) @ (out @ back)
    by_rest = back @ (small - small @ (out @ a) - adjoint(small))
    return by_range + by_rest + _by_cut_values(turned, a, out)


pinv: Operator = define(
    "pinv(Tensor a, float cutoff) -> Tensor",
    kernel=lambda xp, a, cutoff: xp.linalg.pinv(a, cutoff),
    meta=lambda a, cutoff: ((*a.shape[:-2], *a.shape[:-3:-1]), lapack_dtype(a)),
    derivative=_by_pseudoinverse,
)


def _by_fit(
    grad: Tensors, a: Tensor, b: Tensor, cutoff: float, out: Tensors, needs: tuple[bool, bool]
) -> Any:
    inverse, solution = pinv(a, cutoff), out[0]
    # The residuals are empty unless the system is tall and has full rank.
    by_errors = 2 * (b - a @ solution) * (grad[1] if out[1].size else 0)
    by_b = adjoint(inverse) @ grad[0] + by_errors
    if not needs[0]:
        return None, by_b
    by_a = _by_pseudoinverse(grad[0] @ adjoint(b), a, inverse) - by_errors @ adjoint(solution)
    return by_a + _by_singular_values(grad[3], a), by_b


lstsq = define(
    "lstsq(Tensor a, Tensor b, float cutoff) -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=lambda xp, a, b, cutoff: tuple(xp.linalg.lstsq(a, b, cutoff)),
    derivative=_by_fit,
)
