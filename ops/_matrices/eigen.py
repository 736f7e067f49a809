"""Eigenvalues and singular values, and their vectors.

Where LAPACK makes an arbitrary choice, such as a basis among equal singular values, a function that
does not depend on the choice gets its derivative. For one that does, backward raises.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy

from dispatch import Operator
from dispatch.autograd import is_grad_enabled, readers
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import has_tangent
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import has_gradient
from ops._core.library import define
from ops._elementwise import isfinite, select_where
from ops._matrices import bending, hidden, spectra, ties
from ops._matrices.lapack import (
    MATRIX,
    adjoint,
    halved_lower,
    lapack_dtype,
    refusing,
    square_layout,
    to_lower,
)
from ops._matrices.products import on_host
from ops._matrices.spectra import Channels, first_columns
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
    a: Tensor, triangle: str, factors: Tensors, grads: Tensors, channels: Channels
) -> Any:
    half = halved_lower(a if triangle == "L" else adjoint(a))
    whole = half + adjoint(half)
    if is_grad_enabled():
        # The first derivative needs no stand-ins, as its products cancel NaN.
        whole, factors = _without_left_out(whole, factors, grads)
    values, vectors = factors if factors[1:] else (factors[0], eigh(whole)[1])
    total = spectra.by_values(whole, grads[0], (values, vectors, vectors), channels, False)
    if factors[1:]:
        total = total + spectra.by_hermitian_vectors(whole, values, vectors, grads, channels.counts)
    return to_lower(total) if triangle == "L" else adjoint(to_lower(total))


def _by_singular(a: Tensor, factors: Tensors, grads: Tensors, channels: Channels) -> Any:
    a, factors = _without_left_out(a, factors, grads)
    values, count, is_wide = factors[0], min(a.shape[-2:]), a.shape[-2] < a.shape[-1]
    if factors[1:]:
        u, by_u = first_columns(factors[1], grads[1], count)
        v, by_v = first_columns(adjoint(factors[2]), adjoint(grads[2]), count)
        grads = (grads[0], by_v, by_u) if is_wide else (grads[0], by_u, by_v)
    else:
        u, _, vh = svd(a, False)
        v = adjoint(vh)
    tall, thin = (adjoint(a), (values, v, u)) if is_wide else (a, (values, u, v))
    total = spectra.by_values(tall, grads[0], thin, channels, True)
    if factors[1:]:
        total = total + spectra.by_singular_vectors(tall, thin, grads, channels.counts)
    return adjoint(total) if is_wide else total


def _by_general(a: Tensor, factors: Tensors, grads: Tensors, channels: Channels) -> Any:
    if not factors[1:]:
        # With vectors, LAPACK may find the values in another order.
        found = eig(a)
        places = _matching(factors[0], found[0])
        is_same = places[..., None] == arange(a.shape[-1], device=a.device)
        by_values = select_where(is_same, grads[0][..., None, :], 0).sum(-1)
        factors, grads = found, (by_values, zeros(a.shape, found[1].dtype, device=a.device))
    return spectra.by_general_spectrum(factors[0], factors[1], grads, channels.counts)


def _uses_shape(a: Any) -> tuple[int, ...]:
    return (*a.shape[:-2], len(ties.USES))


def by_factors(
    a: Tensor, kind: str, factors: Tensors, grads: Tensors, channels: Channels | None = None
) -> Any:
    """`kind` is "singular", "general", or the triangle of a Hermitian matrix."""
    channels = channels or Channels(None, None, None, zeros(_uses_shape(a), device=a.device))
    if kind == "singular":
        return _by_singular(a, factors, grads, channels)
    if kind == "general":
        return _by_general(a, factors, grads, channels)
    return _by_hermitian(a, kind, factors, grads, channels)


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
    return [(spectra.link_shape(a), dtype), (_uses_shape(a), dtype.char.lower())]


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
# A gradient of zero does not tell whether the loss reads a factor. This rule runs only if it does.
# `x` is the factor at `place`. The rule saves `factors` and `kind` for hidden.py.
_mark = define(
    "mark(Tensor x, Tensor uses, int place, Tensor[] factors, str kind) -> Tensor",
    kernel=lambda xp, x, *_: x.copy("K"),
    batching=as_stacks("ops::mark"),
    meta=lambda x, *_: x,
    derivative={
        "x": lambda grad, factors, kind: grad,
        "uses": lambda grad, place: spectra.count_of(ties.VECTORS if place else ties.VALUES, grad),
    },
)


def _pulled(gradients: list[Tensor]) -> Any:
    is_pulled = functools.reduce(operator.or_, [(each != 0).any() for each in gradients])
    return spectra.count_of(ties.PULLED, gradients[0]) * is_pulled


readers.trails |= {_track: (hidden.VALUES,), _mark: (hidden.VECTORS, bending.OPEN)}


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
    fixed = [cut(each) for each in factors]
    *found, _, uses = _track(a, fixed, kind)
    if len(found) == 1:
        return (found[0],)
    readers.listeners[_mark], readers.rerouters[_mark] = _pulled, bending.reroute
    return tuple(_mark(x, uses, place, fixed, kind) for place, x in enumerate(found))
