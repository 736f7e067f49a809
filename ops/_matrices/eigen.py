"""Eigenvalues and singular values, and their vectors.

Where LAPACK makes an arbitrary choice, such as a basis among equal singular values, a function that
does not depend on the choice gets its derivative. For one that does, backward raises.
"""

from __future__ import annotations

from typing import Any

import numpy

from dispatch import Operator
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import has_tangent
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import has_gradient
from ops._core.library import define
from ops._elementwise import isfinite, select_where
from ops._matrices import spectra, ties
from ops._matrices.lapack import (
    MATRIX,
    adjoint,
    halved_lower,
    lapack_dtype,
    refusing,
    square_layout,
    to_lower,
)
from ops._matrices.probing import rerouting
from ops._matrices.products import on_host
from ops._matrices.spectra import Channels, Findings
from ops._primitives.creation import arange, zeros
from ops._primitives.stacks import as_stacks

Tensors = tuple[Tensor, ...]

# The rules below take the values first and then any vectors, as `factors` and as `grads`.


def _without_left_out(a: Tensor, factors: Tensors, grads: Tensors) -> tuple[Tensor, Tensors]:
    """Finite stand-ins for each matrix that has no gradient and holds NaN or infinity."""
    is_kept = isfinite(a).all(MATRIX) | grads[0].any(-1)
    for grad in grads[1:]:
        is_kept = is_kept | grad.any(MATRIX)
    distinct = arange(factors[0].shape[-1], 0, -1, factors[0].dtype, device=a.device)
    a, *vectors = (select_where(is_kept[..., None, None], each, 0) for each in (a, *factors[1:]))
    return a, (select_where(is_kept[..., None], factors[0], distinct), *vectors)


def _by_hermitian(
    a: Tensor,
    triangle: str,
    factors: Tensors,
    grads: Tensors,
    channels: Channels,
    findings: Findings,
) -> Any:
    half = halved_lower(a if triangle == "L" else adjoint(a))
    whole = half + adjoint(half)
    if is_grad_enabled():
        # The first derivative needs no stand-ins, as its products cancel NaN.
        whole, factors = _without_left_out(whole, factors, grads)
    values, vectors = factors if factors[1:] else (factors[0], eigh(whole)[1])
    total = spectra.by_values(whole, grads[0], (values, vectors, vectors), channels, False)
    if factors[1:]:
        total = total + spectra.by_hermitian_vectors(whole, factors, grads, findings)
    return to_lower(total) if triangle == "L" else adjoint(to_lower(total))


def _by_singular(
    a: Tensor, factors: Tensors, grads: Tensors, channels: Channels, findings: Findings
) -> Any:
    a, factors = _without_left_out(a, factors, grads)
    count, is_wide = min(a.shape[-2:]), a.shape[-2] < a.shape[-1]
    vectors = spectra.long_first(factors[1:] or svd(a, False)[::2])
    u, v = (each[..., :count] if each.shape[-1] > count else each for each in vectors)
    tall, thin = adjoint(a) if is_wide else a, (factors[0], u, v)
    total = spectra.by_values(tall, grads[0], thin, channels, True)
    if factors[1:]:
        total = total + spectra.by_singular_vectors(tall, thin, factors, grads, findings)
    return adjoint(total) if is_wide else total


def _by_general(a: Tensor, factors: Tensors, grads: Tensors, findings: Findings) -> Any:
    if not factors[1:]:
        # With vectors, LAPACK may find the values in another order.
        found = eig(a)
        places = _matching(factors[0], found[0])
        is_same = places[..., None] == arange(a.shape[-1], device=a.device)
        by_values = select_where(is_same, grads[0][..., None, :], 0).sum(-1)
        factors, grads = found, (by_values, zeros(a.shape, found[1].dtype, device=a.device))
        findings = Findings(is_probed=True)
    return spectra.by_general_spectrum(factors, grads, findings)


def by_factors(
    a: Tensor, kind: str, factors: Tensors, grads: Tensors, channels: Channels | None = None
) -> Any:
    """`kind` is "singular", "general", or the triangle of a Hermitian matrix."""
    channels, findings = channels or Channels(), rerouting.findings.get(Findings())
    if kind == "singular":
        return _by_singular(a, factors, grads, channels, findings)
    if kind == "general":
        return _by_general(a, factors, grads, findings)
    return _by_hermitian(a, kind, factors, grads, channels, findings)


def _real_values(a: Tensor) -> Any:
    return square_layout(a)[0][:-1], lapack_dtype(a).char.lower()


def _values_layout(a: Tensor) -> Any:
    dtype = lapack_dtype(a)
    return (*a.shape[:-2], min(a.shape[-2:])), dtype.char.lower()


def factor_layouts(a: Tensor, is_full: bool) -> Any:
    dtype, (*batch, rows, columns) = lapack_dtype(a), a.shape
    inner = rows if is_full else min(rows, columns)
    return ((*batch, rows, inner), dtype), ((*batch, inner, columns), dtype)


def _singular_layouts(a: Tensor, is_full: bool) -> Any:
    (left, _), (*batch, rows, columns) = factor_layouts(a, is_full), a.shape
    right = (*batch, columns if is_full else min(rows, columns), columns)
    return left, _values_layout(a), (right, left[1])


eigh: Operator = define(
    'eigh(Tensor a, str triangle="L") -> (Tensor, Tensor)',
    kernel=lambda xp, a, triangle: tuple(xp.linalg.eigh(a, triangle)),
    cuda=gpu.libraries.checked("eigh"),
    signature="(n,n)->(n),(n,n)",
    meta=lambda a, triangle: (_real_values(a), square_layout(a)),
    derivative=lambda grad, a, triangle, out: by_factors(a, triangle, out, grad),
)
eigvalsh = define(
    'eigvalsh(Tensor a, str triangle="L") -> Tensor',
    kernel=on_host(numpy.linalg.eigvalsh),
    signature="(n,n)->(n)",
    meta=lambda a, triangle: _real_values(a),
    derivative=lambda grad, a, triangle, out: by_factors(a, triangle, (out,), (grad,)),
)
# The values decide whether the results of these two are complex, so there is no `meta`.
eig: Operator = define(
    "eig(Tensor a) -> (Tensor, Tensor)",
    kernel=lambda xp, a: tuple(xp.linalg.eig(a)),
    cuda=gpu.libraries.kernel("eig"),
    derivative=lambda grad, a, out: by_factors(a, "general", out, grad),
)
eigvals = define(
    "eigvals(Tensor a) -> Tensor",
    kernel=on_host(numpy.linalg.eigvals),
    derivative=lambda grad, a, out: by_factors(a, "general", (out,), (grad,)),
)
_matching = define(
    "matching(Tensor values, Tensor others) -> Tensor",
    kernel=on_host(ties.matching),
    batching=as_stacks("ops::matching"),
    meta=lambda values, others: (values.shape, numpy.intp),
)
svd: Operator = define(
    "svd(Tensor a, bool is_full) -> (Tensor, Tensor, Tensor)",
    kernel=lambda xp, a, is_full: tuple(xp.linalg.svd(a, is_full)),
    cuda=gpu.libraries.checked("svd"),
    signature="(m,n)->(m,j),(k),(l,n)",
    meta=_singular_layouts,
    derivative=lambda grad, a, out: by_factors(
        a, "singular", (out[1], out[0], out[2]), (grad[1], grad[0], grad[2])
    ),
)
svdvals = define(
    "svdvals(Tensor a) -> Tensor",
    kernel=lambda xp, a: xp.linalg.svd(a, False, False),
    cuda=gpu.libraries.checked("svdvals"),
    signature="(m,n)->(k)",
    meta=_values_layout,
    derivative=lambda grad, a, out: by_factors(a, "singular", (out,), (grad,)),
)


def _channel_layouts(a: Any, factors: Any) -> list[tuple[tuple[int, ...], Any]]:
    dtype = numpy.result_type(a.dtype, factors[0].real.dtype)
    return [(spectra.link_shape(a), dtype), (a.shape[:-2], dtype.char.lower())]


def _by_tracked(grad: Tensors, a: Tensor, kind: str, out: Tensors) -> Any:
    channels = Channels(out[-2], out[-1], cut(grad[-2]), cut(grad[-1]))
    return by_factors(a, kind, out[:-2], grad[:-2], channels)


# The factors of `a` again, then `link` and `uses`, whose gradients carry messages to the rule.
_track = define(
    "track(Tensor a, Tensor[] factors, str kind) -> Tensor[]",
    kernel=lambda xp, a, factors, kind: [
        *[each.copy("K") for each in factors],
        *[xp.zeros(*each) for each in _channel_layouts(a, factors)],
    ],
    batching=as_stacks("ops::track"),
    meta=lambda a, factors, kind: [*factors, *_channel_layouts(a, factors)],
    derivative={"a": _by_tracked},
)
rerouting.register(_track, lambda node: node.saved_at(2), lambda node: range(len(node.layouts) - 2))
rerouting.register(eigh, lambda node: node.saved_at(1), lambda _: (0, 1))
rerouting.register(eig, lambda _: "general", lambda _: (0, 1))
rerouting.register(svd, lambda _: "singular", lambda _: (1, 0, 2))


def _unless_tied(values: Tensor, *vectors: Tensor) -> Tensors:
    """Forward mode cannot see how the vectors will be used, as backward can."""
    if not vectors or not values.size:
        return values, *vectors
    fixed = cut(values)
    noise = 64 * numpy.finfo(fixed.dtype).eps * abs(fixed).max(-1, keepdims=True)[..., None]
    is_tied = (abs(fixed[..., None] - fixed[..., None, :]) <= noise).sum(-1) > 1
    reason = "jvp: the vectors of equal values have no tangent; use reverse mode"
    return refusing(values, is_tied, reason, 0), *vectors


def tracked(a: Tensor, kind: str, *factors: Tensor) -> Tensors:
    """The values of `a` and then any vectors, with the derivatives that hold at ties too."""
    if not has_gradient(a):
        return factors
    if has_tangent(a):
        return _unless_tied(*factors)
    return tuple(_track(a, [cut(each) for each in factors], kind)[:-2])
