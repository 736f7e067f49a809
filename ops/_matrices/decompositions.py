"""QR, the pseudoinverse and least squares. The last two differentiate at a constant rank."""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Operator
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import has_tangent
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import asarray, cast
from ops._core.library import define
from ops._elementwise import chain, rint, select_where
from ops._matrices import ties
from ops._matrices.eigen import Tensors, by_factors, factor_layouts, svd
from ops._matrices.lapack import adjoint, chain_solve, halved_lower, identity_like, lapack_dtype
from ops._matrices.probing.factorings import is_any
from ops._matrices.products import chain_product, on_host
from ops._matrices.spectra import first_columns, sums_of
from ops._primitives.creation import arange
from ops._primitives.joining import join
from ops._primitives.stacks import as_stacks

_dependent_columns = define(
    "dependent_columns(Tensor r, Tensor is_used) -> Tensor",
    kernel=on_host(ties.dependent_columns),
    batching=as_stacks("ops::dependent_columns"),
    meta=lambda r, is_used: (is_used.shape, bool),
)


def _by_qr(grad: Tensors, out: Tensors) -> Any:
    (q, r), rows = out, out[0].shape[-2]
    # A real basis has no choice of its last column, so that of a square need not be independent.
    count = min(r.shape[-1], rows if q.dtype.kind == "c" else max(rows - 1, 0))
    is_below = numpy.tri(r.shape[-2], r.shape[-1], -1, bool)
    by_r = select_where(asarray(is_below, device=r.device), 0, grad[1])
    # The columns beyond are `q` times those of `r`.
    beyond, by_beyond = r[..., count:], by_r[..., count:]
    by_rest = chain_product(q, by_beyond, "b")
    by_q = grad[0] + chain_product(q, chain_product(beyond, adjoint(by_beyond), "b"), "b")
    q, by_q = first_columns(q, by_q, count)
    r, by_r = r[..., :count, :count], by_r[..., :count, :count]
    is_idle = _dependent_columns(r, (by_q != 0).any(-2) | (by_r != 0).any(-2))
    r = select_where(is_idle[..., None, :], identity_like(r), r)
    half = halved_lower(chain_product(r, adjoint(by_r), "b") - chain_product(adjoint(by_q), q, "a"))
    by_square = chain_solve(r, adjoint(by_q + chain_product(q, half + adjoint(half), "b")))
    return join((adjoint(by_square), by_rest), q.ndim - 1)


qr = define(
    "qr(Tensor a, bool is_full) -> (Tensor, Tensor)",
    kernel=lambda xp, a, is_full: tuple(xp.linalg.qr(a, "complete" if is_full else "reduced")),
    cuda=gpu.libraries.checked("qr"),
    signature="(m,n)->(m,k),(k,n)",
    meta=factor_layouts,
    derivative=_by_qr,
)


def _by_dropped_values(turned: Tensor, a: Tensor, inverse: Tensor) -> Any:
    """The part of the gradient that is due to singular values which were cut off but are not 0.

    Its linear term needs no singular vectors, and so has a derivative where those values tie at 0.
    """
    rank = rint((a * inverse.mT).real.sum((-2, -1)))
    # Forward mode would refuse the singular vectors of equal values, even for a term of zero.
    if has_tangent(a) and not is_any(rank < a.shape[-1]):
        return 0
    u, values, vh = svd(a, False)
    is_kept = arange(values.shape[-1], device=a.device) < rank[..., None]
    is_noise = values <= 16 * numpy.finfo(values.dtype).eps * values[..., :1]
    small = select_where(is_kept, 0, select_where(is_noise, values - cut(values), values))
    rest = cut((u * small[..., None, :]) @ vh)
    if is_grad_enabled():
        # The same matrix, but for rounding errors that the cube below would magnify.
        moving = a - a @ (inverse @ a)
        rest = rest + select_where(is_kept.all(-1)[..., None, None], 0, moving - cut(moving))
    back, grad = adjoint(inverse), adjoint(turned)
    linear = ((rest @ (grad @ back)) @ inverse) @ back + back @ (inverse @ (back @ (grad @ rest)))
    is_pair = is_kept[..., None] != is_kept[..., None, :]
    kept = select_where(is_pair, sums_of(select_where(is_kept, values, 0)), 1)
    small = select_where(is_pair, sums_of(small), 0)
    inner, share = adjoint(u) @ turned @ adjoint(vh), small / kept
    inner = (inner + adjoint(inner) * share) * (share / (kept - small)) * (share / (kept + small))
    return linear + u @ inner @ vh


def _by_pseudoinverse(grad: Tensor, a: Tensor, out: Tensor) -> Any:
    turned, back = adjoint(grad), adjoint(out)
    if a.shape[-2] < a.shape[-1]:
        return adjoint(_by_pseudoinverse(turned, adjoint(a), back))
    # For a tall matrix, none of these products is larger than it is.
    small = out @ turned
    by_range = (turned - a @ small) @ (out @ back)
    by_rest = back @ (small - small @ (out @ a) - adjoint(small))
    return by_range + by_rest + _by_dropped_values(turned, a, out)


pinv: Operator = define(
    "pinv(Tensor a, float cutoff) -> Tensor",
    kernel=lambda xp, a, cutoff: xp.linalg.pinv(a, cutoff),
    cuda=gpu.libraries.checked("pinv"),
    signature="(m,n)->(n,m)",
    meta=lambda a, cutoff: ((*a.shape[:-2], *a.shape[:-3:-1]), lapack_dtype(a)),
    derivative=_by_pseudoinverse,
)


def _by_fit(
    grad: Tensors, a: Tensor, b: Tensor, cutoff: float, out: Tensors, needs: tuple[bool, bool]
) -> Any:
    # NumPy fits in the dtype of both, so the rank is settled in that.
    a = cast(a, out[0].dtype)
    inverse, solution = pinv(a, cutoff), out[0]
    # The residuals are empty unless the system is tall and has full rank.
    errors = b - a @ solution
    by_errors = chain(2 * grad[1] if out[1].size else 0, errors)
    by_b = adjoint(inverse) @ grad[0] + by_errors
    if not needs[0]:
        return None, by_b
    by_a = _by_pseudoinverse(chain_product(grad[0], adjoint(b), "a"), a, inverse)
    by_a = by_a - chain_product(by_errors, adjoint(solution), "a")
    return by_a + by_factors(a, "singular", (out[3],), (grad[3],)), by_b


lstsq = define(
    "lstsq(Tensor a, Tensor b, float cutoff) -> (Tensor, Tensor, Tensor, Tensor)",
    kernel=lambda xp, a, b, cutoff: tuple(xp.linalg.lstsq(a, b, cutoff)),
    cuda=gpu.libraries.kernel("lstsq"),
    derivative=_by_fit,
)
