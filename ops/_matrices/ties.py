"""Where eigenvalues or singular values tie, and whether a loss minds which vectors LAPACK chose.

A derivative divides each `turn`, the loss's slope as one vector rotates towards another, by the
`gap` between their values. At a tie the gap is rounding noise, and there are three cases:

    v[:, :2] @ v[:, :2].T    no turn, whatever the values: the pair is free, and adds nothing
    v * exp(w) @ v.T         no turn until the values part: the quotient is 0 / 0, and has a limit
    v[:, 0]                  a turn: the loss rests on LAPACK's basis, and backward raises

The limit is the quotient of how fast the two grow as the values part, which `probing` finds.

Values may also be far apart for their size, and yet so *small* that `exp(w)` hardly tells them
apart. Their quotient is then rounding noise too. They are probed in a pass of their own, which
measures that noise, since most weights have none: `sqrt(w)` is as exact at 1e-20 as at 1.

Quotients come in *families*. Eigenvectors have one. Singular vectors have two, as both bases turn
together or apart, and those of an oblong matrix a third, as the long ones leave their span. All
here works on NumPy's arrays, and returns early if no values are close.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy
from numpy.linalg import LinAlgError, norm

Array = Any
Arrays = Sequence[Array]

_LOST = (
    "backward: the derivative cannot be found, as the result depends on how the vectors of equal "
    "values are chosen nearby; use them all alike, weight them only by the values of the same "
    "call, or move the matrix off the tie"
)
_CHOSEN = (
    "backward: no derivative exists, as the result depends on the basis that LAPACK chooses among "
    "equal values; use all of their vectors alike, as a projector does"
)
_DROWNED = (
    "backward: the derivative cannot be found, as the values are so close that the weights of "
    "their vectors differ only by rounding error; scale the matrix up, or use a wider dtype"
)


def _eps(x: Array) -> float:
    return float(numpy.finfo(x.dtype).eps)


def _largest(x: Array) -> Array:
    return abs(x).max(-1, keepdims=True, initial=0)


def _largest_where(x: Array, mask: Array) -> Array:
    """Of each matrix."""
    return x.max((-2, -1), keepdims=True, where=mask, initial=0)


def _rounding(values: Array) -> float:
    """The error of LAPACK's values, relative to the largest."""
    return 8 * _eps(values) * math.sqrt(values.shape[-1])


def _lengths(x: Array) -> Array:
    """Of each column. No square of a float32 overflows or vanishes here."""
    return norm(abs(x).astype(float), axis=-2)


def _total_lengths(families: Arrays) -> Array:
    return numpy.sum([*map(_lengths, families)], 0)


def _pairs(combine: Any, x: Array) -> Array:
    return combine(x[..., None, :], x[..., None])


def _adjoint(x: Array) -> Array:
    return x.conj().mT


def _check_unmoved(turns: Array, lengths: Array, choice: str) -> None:
    size = norm(lengths, axis=-1)[..., None, None]
    if (abs(turns) > math.sqrt(_eps(turns)) * size).any():
        raise LinAlgError(
            f"backward: no derivative exists, as the result depends on {choice}, which LAPACK "
            "chooses at will; use a function that does not, such as v @ v.conj().T"
        )


def check_phases(along: Array, lengths: Array) -> None:
    if along.dtype.kind == "c":
        _check_unmoved(along.imag[..., None], lengths, "the phase of a complex vector")


def basis_free(rest: Array, grad: Array, count: int) -> Array:
    """True, unless the loss depends on the basis of `rest`, the columns from `count` on."""
    if (by_rest := grad[..., count:]).any():
        turns = _adjoint(rest) @ by_rest
        _check_unmoved(turns - _adjoint(turns), _lengths(grad), "the columns that complete a basis")
    return numpy.array(True)


def _gaps(values: Array, count: int) -> list[Array]:
    """Those of `count` families, which are linear in the values."""
    return [_pairs(numpy.subtract, values), _pairs(numpy.add, values), values[..., None, :]][:count]


def _distances(values: Array, count: int, is_complex: bool) -> list[Array]:
    """A vector has no quotient with itself, but for the phase between complex singular vectors."""
    found, places = [abs(each) for each in _gaps(values, count)], range(values.shape[-1])
    for each in found[: 1 if is_complex else 2]:
        each[..., places, places] = math.inf
    return found


def _reach(values: Array, power: float, with_small: bool) -> Array:
    """That power of `eps`, relative to the largest value. A small gap leaves less than a quarter of
    the digits of a difference of weights like `exp(w)`."""
    eps = _eps(values)
    return numpy.maximum(_largest(values) * eps**power, with_small * eps ** (3 / 4))


def _nearness(values: Array, with_small: bool) -> Array:
    """A quotient by a smaller gap keeps less than a third of its digits."""
    return _reach(values, 2 / 3, with_small)[..., None]


def _has_close(values: Array, kind: str, with_small: bool = False) -> bool:
    if kind == "general":
        gaps = _distances(values, 1, True)[0].min(-1, initial=math.inf)
    else:
        gaps = numpy.diff(values, append=0) if kind == "singular" else numpy.diff(values)
    return bool((abs(gaps) <= _reach(values, 1 / 3, with_small)).any())


def _ramps(values: Array, near: list[Array], with_small: bool) -> tuple[Array, Array]:
    """Two ways for near values to part. The second moves the others too, and unevenly."""
    is_member = numpy.any([each.any(-2) for each in near], 0)
    places, scale = is_member.cumsum(-1), numpy.maximum(_largest(values), with_small)
    count = places.max(-1, keepdims=True, initial=0)
    uneven = numpy.sqrt(count * (2 * count - places)), numpy.cos(numpy.arange(places.shape[-1]))
    second = numpy.where(scale > 0, scale, 1) * numpy.where(is_member, *uneven)
    second = second * (0.8 + 0.6j if values.dtype.kind == "c" else 1)
    return (is_member * places).astype(values.dtype), second.astype(values.dtype)


def pair_shapes(values: Any, count: int) -> list[tuple[int, ...]]:
    *batch, size = values.shape
    return [(*batch, rows, size) for rows in (size, size, 1)[:count]]


def near_pairs(
    values: Array, kind: str, count: int, is_complex: bool, with_small: bool
) -> list[Array]:
    """Whether there are any, how far each value is from those near it, its two ramps, and then each
    family's pairs."""
    if not _has_close(values, kind, with_small):
        none = [numpy.zeros(shape, bool) for shape in pair_shapes(values, count)]
        return [numpy.array(False), *[numpy.zeros_like(values) for _ in range(3)], *none]
    distances = _distances(values, count, is_complex)
    near = [each <= _nearness(values, with_small) for each in distances]
    spread = numpy.max(
        [x.max(-2, where=y, initial=0) for x, y in zip(distances, near, strict=True)], 0
    )
    is_any = numpy.array(any(each.any() for each in near))
    return [is_any, spread.astype(values.dtype), *_ramps(values, near, with_small), *near]


class _Judge:
    """Sorts the quotients of one backward. `products` are those of the vectors with their
    gradients, by family. `probes` are their tangents along the two ramps, if they have any. For
    small values a third follows, along which each saved value moves by its own size."""

    def __init__(
        self,
        values: Array,
        by_values: Array,
        products: Arrays,
        probes: Arrays,
        kind: str,
        with_small: bool = False,
    ) -> None:
        self.products, self.kind, count = products, kind, len(products)
        self.eps, self.rounding = _eps(values), _rounding(values)
        self.scale = _largest(values)[..., None].astype(float)
        self.lengths = _total_lengths([*products, *probes[2 * count :]])
        self.is_valued = by_values != 0
        self.size = norm(self.lengths, axis=-1)[..., None, None]
        self.size = self.size + self.scale * _lengths(by_values[..., None])[..., None]
        self.distances = _distances(values, count, products[0].dtype.kind == "c")
        self.gaps, self.probes = _gaps(values, count), (probes[:count], probes[count : 2 * count])
        nearness = _nearness(values, with_small)
        self.near = [each <= nearness for each in self.distances]
        self.tie = _nearness(values, False)
        ramps = _ramps(values, self.near, with_small) if probes else ()
        self.partings = [_gaps(each, count) for each in ramps]

    def _turns(self, products: Array, family: int) -> Array:
        is_skew = family < 2 and self.kind != "general"
        return (products - _adjoint(products)) / 2 if is_skew else products

    def _sizes(self, turns: Array, family: int) -> Array:
        return 2 * abs(turns) if family < 2 else _lengths(turns)[..., None, :]

    def _paired(self, x: Array, family: int) -> Array:
        return _pairs(numpy.add, x) if family < 2 else x[..., None, :]

    def _limits(self, family: int, by: int) -> tuple[Array, Array, Array]:
        """Of one family's turns over another's gaps: those along the first ramp, where they are the
        same along the second, and by how much they differ."""
        if not self.partings:
            return numpy.zeros_like(self.products[family]), numpy.True_, 0
        first, second = (
            self._turns(probe[family], family) / gaps[by].conj()
            for probe, gaps in zip(self.probes, self.partings, strict=True)
        )
        reach = self._paired(_total_lengths(self.probes[1]), family) + self.size
        slack = math.sqrt(self.eps) * reach / abs(self.partings[1][by])
        slack = slack + self.eps ** (1 / 3) * self._sizes(first, family)
        doubts = self._sizes(first - second, family)
        return first, doubts <= slack, doubts

    def verdict(self, family: int, is_probed: bool) -> tuple[Array, Array, Array, bool]:
        """The pairs with no quotient, those of them that are near, what stands in its place, and
        whether another pair's second derivative would be mostly noise."""
        eps, scale, size, gaps = self.eps, self.scale, self.size, self.distances[family]
        products, lengths = self.products[family], self._paired(self.lengths, family)
        turns, noise = self._sizes(self._turns(products, family), family), eps * lengths
        is_tied, is_near = gaps <= self.rounding * scale, self.near[family]
        limits, agrees, _ = self._limits(family, family)
        expected = numpy.where(is_near, limits, 0)
        rest = self._turns(products, family) - expected * self.gaps[family].conj()
        # Weights such as `sqrt(w) - 1` and `log(1 + w)` may be all rounding error.
        slack = 4 * (eps ** (2 / 3) * scale + eps) * self._sizes(expected, family)
        slack += numpy.where(is_tied, math.sqrt(eps) * size, 64 * noise)
        is_still = self._sizes(rest, family) <= slack
        has_limit = is_near & is_still & agrees & is_probed
        # Such a quotient has an error of more than a third of the gradient's digits.
        is_rough = noise * scale > eps ** (1 / 3) * (gaps * size + turns * scale)
        is_lost = numpy.where(
            is_tied, is_rough | (gaps == 0) | (not is_probed), is_rough & (turns > 0)
        )
        if (is_tied & ~is_still & (turns > math.sqrt(eps) * size)).any():
            raise LinAlgError(_CHOSEN)
        if (is_near & is_lost & ~has_limit).any():
            raise LinAlgError(_LOST)
        # Further apart, only second derivatives suffer from the noise, and a turn may vanish by
        # chance. That is unlikely while the rest of the pair's product does not.
        is_close = (gaps <= eps ** (1 / 3) * scale) & (self._sizes(products, family) > 1024 * noise)
        is_valued = self._paired(self.is_valued, family)
        is_free = has_limit | (is_close & ~is_near & is_still & ~is_valued)
        cancels = turns**2 * scale < gaps * lengths**2
        is_noisy = noise * scale**2 > eps ** (1 / 4) * gaps**2 * size
        limits = numpy.where(has_limit, limits, 0).astype(products.dtype)
        return is_free, has_limit, limits, bool((~is_free & cancels & is_noisy).any())

    def _estimates(self, family: int, by: int) -> tuple[Array, Array, Array]:
        """The best guess at each turn, where the computed one differs from its limit's only by much
        noise, and where there is no limit and the noise is as large as any quotient."""
        eps, gaps = self.eps, self.distances[family]
        limits, agrees, doubts = self._limits(family, by)
        limits = numpy.where(self.near[by] | self.near[family], limits, 0)
        turns, slopes = limits * self.gaps[by].conj(), self._sizes(limits, family)
        noise = eps * self._paired(self.lengths, family)
        rest = self._sizes((own := self._turns(self.products[family], family)) - turns, family)
        # The limit's own error may be all that lies between them.
        turns = numpy.where(rest > doubts * abs(self.gaps[by]), turns, own)
        # A tie is the other pass's.
        is_apart = gaps > self.tie
        is_noise = self.near[family] & is_apart & (rest <= 64 * noise)
        # Noise does no harm beside a far larger quotient, such as a projector has.
        largest = _largest_where(rest / gaps, is_apart & (rest > noise / math.sqrt(eps)))
        is_rough = noise > math.sqrt(eps) * (slopes + largest) * gaps
        least = math.sqrt(eps) * self._paired(_total_lengths(self.probes[0]), family)
        steepest = _largest_where(slopes, is_noise & (slopes > least))
        is_lost = (steepest > 0) & (noise > (steepest + largest) * gaps)
        return turns, is_noise & agrees & is_rough, is_noise & ~agrees & is_lost

    def drowned(self, family: int) -> tuple[Array, Array]:
        """The pairs whose quotient would be mostly noise, and what stands in its place."""
        turns, is_drowned, is_lost = self._estimates(family, family)
        if family == 1:
            # A loss that reads one of the two bases turns them apart as it does together.
            others, is_one_sided, _ = self._estimates(1, 0)
            turns, is_drowned = numpy.where(is_drowned, turns, others), is_drowned | is_one_sided
        if (is_lost & ~is_drowned).any():
            raise LinAlgError(_DROWNED)
        quotients = numpy.where(is_drowned, turns / self.gaps[family].conj(), 0)
        return is_drowned, quotients.astype(self.products[family].dtype)


def free_pairs(
    values: Array,
    by_values: Array,
    products: Arrays,
    probes: Arrays,
    kind: str,
    is_probed: bool,
    is_weighted: bool,
) -> list[Array]:
    """Whether second derivatives would be wrong, each family's pairs that have no quotient, and
    then, if there are `probes`, what stands in its place. See `spectra.Findings`."""
    if kind != "general" and products[0].dtype.kind == "c":
        check_phases(products[0].diagonal(0, -2, -1), _total_lengths(products))
    if not _has_close(values, kind):
        none = [numpy.zeros(shape, bool) for shape in pair_shapes(values, len(products))]
        return [numpy.array(False), *none, *[numpy.zeros_like(x) for x in products if probes]]
    judge = _Judge(values, by_values, products, probes, kind)
    found = [judge.verdict(family, is_probed) for family in range(len(products))]
    free, limited, limits, shaky = zip(*found, strict=True)
    is_shaky = any(shaky) or (is_weighted and any(each.any() for each in limited))
    if kind == "general":
        is_used = by_values.any(-1) | judge.lengths.any(-1)
        is_shaky |= (judge.distances[0] <= judge.eps ** (3 / 8) * judge.scale)[is_used].any()
    return [numpy.array(is_shaky), *free, *(limits if probes else ())]


def drowned_pairs(
    values: Array, by_values: Array, products: Arrays, probes: Arrays, kind: str
) -> list[Array]:
    """For each family in turn: where the gap is too small for the weights, and then the limits."""
    judge = _Judge(values, by_values, products, probes, kind, with_small=True)
    return [each for family in range(len(products)) for each in judge.drowned(family)]


def real_elements(by_values: Array, vectors: Array, by_vectors: Array) -> Array:
    """The element of each of `eig`'s vectors that LAPACK made real. Their gradient has no real part
    along them."""
    eps, lengths = _eps(vectors), _lengths(by_vectors)
    is_used = by_values.any(-1) | lengths.any(-1)
    if vectors.size and (numpy.linalg.cond(vectors[is_used], 1) > eps ** (-2 / 3)).any():
        raise LinAlgError(
            "backward: the derivative cannot be found from the eigenvectors, as they are dependent"
        )
    sizes = abs(vectors)
    is_largest = sizes >= (1 - math.sqrt(eps)) * sizes.max(-2, keepdims=True, initial=0)
    is_decided = is_largest.sum(-2) == 1
    check_phases((vectors.conj() * by_vectors).sum(-2) * ~is_decided, lengths)
    return is_largest & is_decided[..., None, :]


def matching(values: Array, others: Array) -> Array:
    """For each of `others`, the place of the same eigenvalue among `values`."""
    places = numpy.broadcast_to(numpy.arange(values.shape[-1]), values.shape).copy()
    differs = (abs(values - others) > _rounding(values) * _largest(values)).any(-1)
    for item in map(tuple, numpy.argwhere(differs)):
        distances = abs(others[item][:, None] - values[item])
        for place, row in enumerate(distances):
            places[item][place] = nearest = row.argmin()
            distances[:, nearest] = math.inf
    return places


def bases_along(
    step: Array, values: Array, weights: Array, left: Array, right: Array, is_singular: bool
) -> Any:
    """A label for each value, which ties share and which is -1 for singular values of zero, and
    what to add to the vectors to get those that change smoothly as the matrix moves by `step`."""
    eps, scale = _eps(values), _largest(values)
    is_slight = math.sqrt(eps) * _largest(weights)
    gaps, near = abs(numpy.diff(values)), eps ** (2 / 3) * scale
    # Tiny values with distinct weights may be exact, as those of a graded matrix are.
    is_tied = (gaps <= near) & (abs(numpy.diff(weights)) <= is_slight)
    is_tied |= gaps <= _rounding(values) * abs(values[..., 1:])
    labels = numpy.zeros(values.shape, numpy.intp)
    labels[..., 1:] = (~is_tied).cumsum(-1)
    if is_singular:
        is_zero = ((values <= near) & (abs(weights) <= is_slight)) | (values == 0)
        labels[numpy.logical_and.accumulate(is_zero[..., ::-1], -1)[..., ::-1]] = -1
    new_left, new_right = left.copy(), right.copy()
    has_ties = (is_tied.any(-1) | (labels < 0).any(-1)) & numpy.isfinite(step).all((-2, -1))
    for item in map(tuple, numpy.argwhere(has_ties)):
        start = 0
        for label, members in itertools.groupby(labels[item]):
            block = slice(start, start := start + len(list(members)))
            u, v = left[item][:, block], right[item][:, block]
            moved = step[item] @ v
            if label < 0:
                kept = left[item][:, : block.start]
                u, _, turn = numpy.linalg.svd(moved - kept @ (_adjoint(kept) @ moved), False)
                new_left[item][:, block], new_right[item][:, block] = u, v @ _adjoint(turn)
            elif v.shape[1] > 1:
                inner = _adjoint(u) @ moved
                turn = numpy.linalg.eigh(inner + _adjoint(inner)).eigenvectors
                new_left[item][:, block], new_right[item][:, block] = u @ turn, v @ turn
    shifts = numpy.concatenate([new_left - left, new_right - right], -2)
    return labels, shifts, numpy.array(has_ties.any())


def dependent_columns(r: Array, is_used: Array) -> Array:
    """The columns from the first that rounding could make depend on those before it."""
    on_diagonal, limit = numpy.eye(r.shape[-1], dtype=bool), _eps(r) ** (2 / 3)
    unit = r / _lengths(r)[..., None, :]
    is_bad = ~(abs(unit.diagonal(0, -2, -1)) > limit)
    inverse = numpy.linalg.inv(numpy.where(is_bad[..., None, :], on_diagonal, unit))
    is_bad = numpy.logical_or.accumulate(is_bad | ~(_lengths(inverse) < 1 / limit), -1)
    # A matrix that is not finite has a gradient that is not.
    is_finite = numpy.isfinite(r).all((-2, -1))[..., None]
    if (is_bad & is_used & is_finite).any():
        raise LinAlgError(
            "backward: no derivative exists, as the columns of the matrix are dependent, up to "
            "rounding, and LAPACK chooses their part of Q at will"
        )
    return is_bad & ~is_used
