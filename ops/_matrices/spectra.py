"""The derivatives of eigenvalues, singular values and their vectors. ties.py judges the ties.

A function of the values alone, such as `sum(w ** 2)`, has the gradient `v * weights @ v.T`, whose
own derivative at a tie is the weights' derivative. To find that, the second backward takes the
basis among the ties in which its direction is diagonal. The values' rule must then use the same
basis, and gets it as the gradient of `link`, a result that exists only to carry it there.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy

from dispatch import Operator
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._core.convert import cast
from ops._core.library import define
from ops._elementwise import chain, select_where
from ops._matrices import ties
from ops._matrices.lapack import adjoint, identity_like, refusing, slogdet, solve
from ops._matrices.products import chain_product, conjugated, on_host, sandwiched
from ops._primitives.stacks import as_stacks

_SHAKY = "backward: second derivatives cannot be found reliably where values are this close"
_THIRD = "backward: derivatives beyond the second cannot be found where values are equal"
_TWICE = (
    "backward: where values are equal, only one gradient of them can be differentiated at a time"
)
_FLAG = ((), bool)

Tensors = Sequence[Tensor]


class Channels(NamedTuple):
    """The results that carry messages between rules, and the messages that have arrived: a shift
    of the basis, and how many second derivatives have chosen one."""

    link: Tensor | None = None
    uses: Tensor | None = None
    shifts: Tensor | None = None
    choices: Tensor | None = None


class Findings(NamedTuple):
    """What `probing` has learnt of the readers of near values' vectors."""

    # The tangents of `products` along each ramp in turn. There are none if they would be zeros.
    probes: Tensors = ()
    # Whether the turns of near vectors are known to depend on nothing but the factors.
    is_probed: bool = False
    # Whether near values weight their vectors, so that the limits have derivatives themselves.
    is_weighted: bool = False
    # Like `probes`, for the values that are only small.
    of_small: Tensors = ()


def _free_layouts(values: Any, _: Any, products: Any, probes: Any, *rest: Any) -> list[Any]:
    pairs = [(shape, bool) for shape in ties.pair_shapes(values, len(products))]
    return [_FLAG, *pairs, *(products if probes else ())]


free_pairs = define(
    "free_pairs(Tensor values, Tensor by_values, Tensor[] products, Tensor[] probes, str kind,"
    " bool is_probed, bool is_weighted) -> Tensor[]",
    kernel=on_host(ties.free_pairs),
    batching=as_stacks("ops::free_pairs"),
    meta=_free_layouts,
)
drowned_pairs = define(
    "drowned_pairs(Tensor values, Tensor by_values, Tensor[] products, Tensor[] probes, str kind)"
    " -> Tensor[]",
    kernel=on_host(ties.drowned_pairs),
    batching=as_stacks("ops::drowned_pairs"),
    meta=lambda values, _, products, *rest: [
        layout
        for shape, each in zip(ties.pair_shapes(values, len(products)), products, strict=True)
        for layout in ((shape, bool), each)
    ],
)
real_elements = define(
    "real_elements(Tensor by_values, Tensor vectors, Tensor by_vectors) -> Tensor",
    kernel=on_host(ties.real_elements),
    batching=as_stacks("ops::real_elements"),
    meta=lambda by_values, vectors, by_vectors: (vectors.shape, bool),
)
bases_along = define(
    "bases_along(Tensor step, Tensor values, Tensor weights, Tensor left, Tensor right,"
    " bool is_singular) -> (Tensor, Tensor, Tensor)",
    kernel=on_host(ties.bases_along),
    batching=as_stacks("ops::bases_along"),
    meta=lambda step, values, weights, left, right, is_singular: [
        (values.shape, numpy.intp),
        (link_shape(step), left.dtype),
        _FLAG,
    ],
)
basis_free = define(
    "basis_free(Tensor rest, Tensor whole, int count) -> Tensor",
    kernel=on_host(ties.basis_free),
    batching=as_stacks("ops::basis_free"),
    meta=lambda rest, whole, count: _FLAG,
)


def link_shape(a: Any) -> tuple[int, ...]:
    """That of the left vectors above the right ones."""
    return (*a.shape[:-2], sum(a.shape[-2:]), min(a.shape[-2:]))


def gaps_of(values: Tensor) -> Any:
    return values[..., None, :] - values[..., None]


def sums_of(values: Tensor) -> Any:
    return values[..., None, :] + values[..., None]


def _inverses(gaps: Tensor, is_free: Tensor) -> Any:
    return 1 / select_where(is_free, math.inf, gaps)


def skew(x: Tensor) -> Any:
    return 0.5 * (x - adjoint(x))


def first_columns(basis: Tensor, grad: Tensor, count: int) -> tuple[Tensor, Any]:
    """Columns that only complete a basis follow the first ones, and pass their gradient to them."""
    if basis.shape[-1] == count:
        return basis, grad
    first, rest = basis[..., :count], basis[..., count:]
    if not count:
        return first, grad[..., :0]
    by_rest = select_where(basis_free(cut(rest), cut(grad), count), grad[..., count:], 0)
    return first, grad[..., :count] - sandwiched(rest, adjoint(by_rest), first)


def long_first(vectors: Tensors) -> list[Tensor]:
    """From `u` and `vh`, or their gradients, the left and right ones of a square or tall matrix."""
    u, v = vectors[0], adjoint(vectors[1])
    return [v, u] if u.shape[-2] < v.shape[-2] else [u, v]


def products_of(kind: str, vectors: Tensors, grads: Tensors) -> list[Tensor]:
    """The gradients after the values' in the basis of the vectors, by family: see ties.py."""
    if kind == "singular":
        pairs = zip(long_first(vectors), long_first(grads[1:]), strict=True)
        (u, by_u), (v, by_v) = (first_columns(*pair, grads[0].shape[-1]) for pair in pairs)
        left, right = adjoint(u) @ by_u, adjoint(v) @ by_v
        outside = [by_u - u @ left] if u.shape[-2] > v.shape[-2] else []
        return [left + right, left - right, *outside]
    (v,), by_v = vectors, grads[1]
    if kind != "general":
        return [chain_product(adjoint(v), by_v, "b")]
    # LAPACK gives each vector a length of one, and makes its largest element real.
    along = (conjugated(v) * by_v).sum(-2, keepdims=True)
    by_v = by_v - v * along.real
    is_real = real_elements(*map(cut, (grads[0], v, by_v)))
    if v.dtype.kind == "c":
        by_v = by_v - 1j * along.imag * _inverses(v.real, ~is_real)
    return [adjoint(v) @ by_v]


def _judged(
    kind: str, factors: Tensors, grads: Tensors, findings: Findings
) -> tuple[list[Tensor], list[Tensor], list[Any], Tensor]:
    """By family the products, the pairs with no quotient and their limits; and `is_shaky`."""
    products = products_of(kind, factors[1:], grads)
    given = cut(factors[0]), cut(grads[0]), [*map(cut, products)]
    flags, count = (findings.is_probed, findings.is_weighted), len(products)
    is_shaky, *found = free_pairs(*given, [*findings.probes], kind, *flags)
    free, limits = found[:count], found[count:] or [0] * count
    if findings.of_small:
        found = drowned_pairs(*given, [*findings.of_small], kind)
        for family, (is_drowned, limit) in enumerate(zip(found[::2], found[1::2], strict=True)):
            free[family] = free[family] | is_drowned
            limits[family] = select_where(is_drowned, limit, limits[family])
            is_shaky = is_shaky | is_drowned.any()
    return products, free, limits, is_shaky


def _by_weighted(
    grad: Tensor,
    weights: Tensor,
    values: Tensor,
    left: Tensor,
    right: Tensor,
    is_singular: bool,
    needs: tuple[bool, ...],
) -> Any:
    given = map(cut, (grad, values, weights, left, right))
    labels, shifts, has_ties = bases_along(*given, is_singular)
    if needs[1] and not needs[5]:
        grad = refusing(grad, has_ties, _SHAKY, 0)
    turned = sandwiched(adjoint(left), grad, right)
    slopes = chain(gaps_of(weights), _inverses(gaps_of(values), gaps_of(labels) == 0))
    inner = chain(turned - skew(turned), slopes)
    if is_singular:
        over_sums = _inverses(sums_of(values), sums_of(labels) == -2)
        inner += skew(turned) * sums_of(weights) * over_sums
    by_a = chain_product(left, inner, "b")
    if left.shape[-2] > left.shape[-1]:
        outside = grad @ right - left @ turned
        by_a += outside * (weights * _inverses(values, labels < 0))[..., None, :]
    by_a = chain_product(by_a, adjoint(right), "a")
    left, right = _shifted(left, right, shifts)
    by_weights = chain(chain_product(grad, right, "a"), conjugated(left)).real.sum(-2)
    if is_grad_enabled():
        by_a, by_weights = (refusing(each, has_ties, _THIRD, 1) for each in (by_a, by_weights))
    return by_a, by_weights, None, None, None, shifts, cast(has_ties, values.dtype)


def _weighted(xp: Any, a: Any, weights: Any, values: Any, left: Any, right: Any, *_: Any) -> Any:
    result = (left * weights[..., None, :]) @ right.conj().swapaxes(-1, -2)
    return xp.where((weights != 0).any(-1)[..., None, None], result, 0)


# The gradient for a square or tall `a`, given that of its values. The rule takes the factors for
# functions of `a`, and so gives them no gradient of their own.
weighted: Operator = define(
    "weighted(Tensor a, Tensor weights, Tensor values, Tensor left, Tensor right, Tensor? link,"
    " Tensor? uses, bool is_singular) -> Tensor",
    kernel=_weighted,
    batching=as_stacks("ops::weighted"),
    meta=lambda a, weights, values, left, *_: (a.shape, left.dtype),
    derivative=_by_weighted,
)


def _shifted(left: Tensor, right: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
    return left + shifts[..., : left.shape[-2], :], right + shifts[..., left.shape[-2] :, :]


def by_values(
    a: Tensor,
    grad: Tensor,
    factors: tuple[Tensor, Tensor, Tensor],
    channels: Channels,
    is_singular: bool,
) -> Any:
    """`factors` are the values and the left and right vectors of `a`, which is square or tall."""
    values, left, right = factors
    if channels.shifts is not None and channels.choices is not None:
        is_mixed = channels.choices > 1
        left, right = _shifted(left, right, refusing(channels.shifts, is_mixed, _TWICE, 0))
    return weighted(a, grad, values, left, right, channels.link, channels.uses, is_singular)


def _drift(x: Tensor, is_kept: Tensor) -> Any:
    """Zeros, with the derivative of the kept elements of `x`."""
    return refusing(select_where(is_kept, x - cut(x), 0), is_kept, _THIRD, 2)


def _apart_from_ties(values: Tensor, is_tied: Tensor) -> tuple[Tensor, Tensor]:
    """Free vectors mix as the matrix moves, so tied values move as a block of a matrix does, which
    `_drift` follows. Gives the values without that movement, and the elements of the blocks."""
    is_member = is_tied.any(-1)
    blocks = is_tied | (identity_like(is_tied) & is_member[..., None])
    return select_where(is_member, cut(values), values), blocks


def by_hermitian_vectors(a: Tensor, factors: Tensors, grads: Tensors, findings: Findings) -> Any:
    values, vectors = factors
    (products,), (is_free,), limits, is_shaky = _judged("L", factors, grads, findings)
    if is_recorded := is_grad_enabled():
        values, blocks = _apart_from_ties(values, is_free)
    inverses = _inverses(gaps_of(values), is_free | identity_like(is_free))
    inner = chain(skew(products), inverses) + limits[0]
    if is_recorded:
        drift = _drift(sandwiched(adjoint(vectors), a, vectors), blocks)
        inner = inner - chain(2 * skew(chain_product(inner, drift, "ab")), inverses)
        inner = refusing(inner, is_shaky, _SHAKY, 1)
    return sandwiched(vectors, inner, adjoint(vectors))


def by_singular_vectors(
    a: Tensor, thin: Tensors, factors: Tensors, grads: Tensors, findings: Findings
) -> Any:
    """For a square or tall `a`, whose `thin` factors are as `by_values` takes them."""
    values, u, v = thin
    products, (together, apart, *is_loose), limits, is_shaky = _judged(
        "singular", factors, grads, findings
    )
    on_diagonal = identity_like(together)
    if is_recorded := is_grad_enabled():
        is_tied = together | apart | (on_diagonal & is_loose[0] if is_loose else False)
        values, blocks = _apart_from_ties(values, is_tied)
    over_gaps = _inverses(gaps_of(values), together | on_diagonal)
    over_sums = _inverses(sums_of(values), apart if a.dtype.kind == "c" else apart | on_diagonal)

    def solved(both: Tensor, opposed: Tensor, *outside: Tensor) -> tuple[Any, Any]:
        """The gradient in the bases of the vectors, and its part outside the span of `u`."""
        inner = skew(both) * over_gaps + skew(opposed) * over_sums + (limits[0] + limits[1])
        if not outside:
            return inner, None
        return inner, outside[0] * _inverses(values[..., None, :], is_loose[0]) + limits[2]

    inner, outer = solved(*products)
    if is_recorded:
        moved = a @ v
        drift = _drift(adjoint(u) @ moved, blocks)
        left, right, outside = -inner @ adjoint(drift), adjoint(drift) @ inner, []
        if is_loose:
            escape = _drift(moved - u @ (adjoint(u) @ moved), is_loose[0])
            right = right + adjoint(escape) @ outer
            outside = [products[2] - outer @ adjoint(drift) + escape @ adjoint(inner)]
        inner, outer = solved(products[0] + left + right, products[1] + left - right, *outside)
    result = (u @ inner + outer if is_loose else u @ inner) @ adjoint(v)
    return refusing(result, is_shaky, _SHAKY, 1) if is_recorded else result


def by_general_spectrum(factors: Tensors, grads: Tensors, findings: Findings) -> Any:
    (values, vectors), on_diagonal = factors, identity_like(factors[1])
    (turns,), (is_free,), limits, is_shaky = _judged("general", factors, grads, findings)
    inverses = _inverses(conjugated(gaps_of(values)), is_free | on_diagonal)
    inner = select_where(on_diagonal, grads[0][..., None], turns * inverses + limits[0])
    # Only a matrix that nothing depends on can have come this far with dependent vectors.
    is_used = (inner != 0).any((-2, -1), keepdims=True)
    is_stuck = ~is_used & (slogdet(cut(vectors))[0] == 0)[..., None, None]
    result = solve(select_where(is_stuck, on_diagonal, adjoint(vectors)), inner @ adjoint(vectors))
    return refusing(result, is_shaky, _SHAKY, 1) if is_grad_enabled() else result
