"""Where eigenvalues or singular values tie, and whether a loss minds which vectors LAPACK chose.

A derivative divides each `turn`, the loss's slope as one vector rotates towards another, by the
`gap` between their values. At a tie the gap is rounding noise, and the turn tells three cases:

    v[:, :2] @ v[:, :2].T    no turn: the pair is free, and adds nothing
    v[:, 0]                  a turn: the loss rests on LAPACK's basis, and backward raises
    v * exp(w) @ v.T         no turn, but the values count too: the quotient is 0 / 0

The limit in the last case follows from the gradients only if they show one function of the matrix;
see `_Judge.limits`. All here works on NumPy's arrays, and returns early if no values are close.
"""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy
from numpy.linalg import LinAlgError, norm

Array = Any

# The places in a matrix's `uses`: whether the loss read the values, whether it read the vectors,
# how many second derivatives have chosen a basis among ties, and whether any reader of the vectors
# was given a gradient other than zero.
USES = VALUES, VECTORS, CHOICES, PULLED = range(4)

LOST = (
    "backward: the derivative cannot be found from the factors, as the result depends on equal "
    "values and on their vectors too; move the matrix off the tie"
)


def _eps(x: Array) -> float:
    return float(numpy.finfo(x.dtype).eps)


def _largest(x: Array) -> Array:
    return abs(x).max(-1, keepdims=True, initial=0)


def _rounding(values: Array) -> float:
    """The error of LAPACK's values, relative to the largest."""
    return 8 * _eps(values) * math.sqrt(values.shape[-1])


def _lengths(x: Array) -> Array:
    """Of each column. No square of a float32 overflows or vanishes here."""
    return norm(abs(x).astype(float), axis=-2)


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


class _Judge:
    """Sorts the quotients of one backward. `lengths` are those of the vectors' gradients."""

    def __init__(self, values: Array, by_values: Array, lengths: Array, uses: Array) -> None:
        self.eps, self.rounding = _eps(values), _rounding(values)
        self.scale = _largest(values)[..., None].astype(float)
        self.size = norm(lengths, axis=-1)[..., None, None]
        self.size = self.size + self.scale * _lengths(by_values[..., None])[..., None]
        has_vectors = lengths.any(-1, keepdims=True) | (uses[..., VECTORS, None] != 0)
        self.is_valued = (by_values != 0) & has_vectors
        self.values, self.by_values, self.lengths = values, by_values, lengths
        self.has_values = uses[..., VALUES, None, None] != 0
        self.is_shaky = False

    def free(
        self,
        turns: Array,
        gaps: Array,
        lengths: Array,
        is_valued: Array,
        stretches: Array = 0,
        has_limit: Array = numpy.False_,
        doubts: Array = 0,
    ) -> Array:
        """Which quotients are zero, and which are lost in rounding but have a limit.
        `stretches` is the symmetric counterpart of `turns`."""
        eps, scale, size = self.eps, self.scale, self.size
        turns, gaps, noise = abs(turns), abs(gaps), eps * lengths
        is_tied, is_near = gaps <= self.rounding * scale, gaps <= eps ** (2 / 3) * scale
        is_still = turns <= numpy.where(is_tied, math.sqrt(eps) * size, 64 * noise)
        # Further apart, only second derivatives suffer from the noise, and a turn may vanish by
        # chance. That is unlikely while the pair's stretch does not.
        is_close = (gaps <= eps ** (1 / 3) * scale) & (abs(stretches) > 1024 * noise)
        is_free = is_still & ~is_valued & (is_near | is_close)
        if (is_tied & ~is_still).any():
            raise LinAlgError(
                "backward: no derivative exists, as the result depends on the basis that LAPACK "
                "chooses among equal values; use all of their vectors alike, as a projector does"
            )
        bearable = eps ** (1 / 3) * (gaps * size + turns * scale)
        is_lost = ~is_free & ((noise * scale > bearable) | (gaps == 0))
        if numpy.where(is_lost, ~has_limit, doubts * scale > bearable).any():
            raise LinAlgError(LOST)
        cancels = turns**2 * scale < gaps * lengths**2
        is_noisy = noise * scale**2 > eps ** (1 / 4) * gaps**2 * size
        self.is_shaky |= bool((is_lost | (~is_free & cancels & is_noisy)).any())
        return is_free, is_lost

    def doubts(self, gaps: Array) -> Array:
        """The noise of each turn that the size of the gradients does not show.

        At 1, `sqrt(w) - 1` is as small as its own rounding error. The mark of such a function of
        the matrix is that close values have unlike gradients.
        """
        unlike = abs(_pairs(numpy.subtract, self.by_values)).astype(float)
        is_function = unlike * self.scale > math.sqrt(self.eps) * self.size
        # At 0, so is `exp(w) - 1`. A root or a logarithm of rounding errors is much larger.
        faint = 64 * self.eps * norm(self.lengths, axis=-1, keepdims=True)
        is_faint = _pairs(numpy.logical_and, self.lengths <= faint)
        levels = numpy.where(is_faint, self.scale, _pairs(numpy.add, abs(self.values)))
        return self.eps * levels * unlike * is_function * _pairs(numpy.logical_or, self.is_valued)

    def is_exact(self, stretches: Array, gaps: Array) -> Array:
        """The pairs whose `f` proves to have kept its digits, as `log` does at 1.

        A vector's stretch is `f` times what its value's gradient is `f'` times, so `f / f'` must
        differ as the values do. Near zero, `f / w` may instead differ as their gradients do, which
        allows for a cutoff and for a total of the values.
        """
        own, slack = stretches.diagonal(0, -2, -1).real / 4, self.eps ** (1 / 3)
        reaches, secants, slopes = (
            _pairs(numpy.subtract, x)
            for x in (own / self.by_values, own / self.values, self.by_values)
        )
        is_even = abs(abs(reaches) - gaps) <= slack * gaps
        return is_even | (abs(secants - slopes) <= max(slack, 1e-3) * abs(slopes))

    def limits(self, stretches: Array, gaps: Array) -> tuple[Array, Array]:
        """Which pairs' quotients have a known limit, and those limits.

        A loss of `v * f(w) @ v.T` stretches tied vectors by `f` times some matrix, and its gradient
        there is `f'` times that matrix, whose diagonal is the values' gradient. If that diagonal
        varies and yet keeps one ratio to the stretches, the ratio holds off the diagonal too.
        """
        own, slopes = stretches.diagonal(0, -2, -1).real.astype(float), self.by_values.astype(float)
        is_near = gaps <= 4 * self.eps ** (2 / 3) * self.scale
        is_member = is_near | numpy.eye(own.shape[-1], dtype=bool)
        own, slopes = is_member * own[..., None, :], is_member * slopes[..., None, :]
        ratios = (own * slopes).sum(-1, keepdims=True) / (own * own).sum(-1, keepdims=True)
        size, spread = _largest(slopes), _largest(slopes - is_member * self.by_values[..., None])
        misfit = _largest(slopes - ratios * own)
        is_known = (misfit <= math.sqrt(self.eps) * spread) & (spread > self.eps ** (1 / 3) * size)
        is_known &= _largest(own) > math.sqrt(self.eps) * self.lengths[..., None]
        return is_near & is_known & is_known.mT, ratios * stretches

    def check_digits(self, products: Array) -> None:
        """A long vector's gradient is divided by its singular value. If both are rounding error,
        as `exp(s) - exp(-s)` is at zero, the quotient must still be the slope of the function."""
        own, slight = products.diagonal(0, -2, -1).real / 2, self.eps ** (2 / 3)
        scale, size = self.scale[..., 0], self.size[..., 0]
        is_faint = self.is_valued & (self.values <= slight * scale) & (abs(own) <= slight * size)
        misfit = abs(own - self.values * self.by_values) * scale
        if (is_faint & (misfit > self.eps ** (1 / 3) * size * self.values)).any():
            raise LinAlgError(LOST)

    def free_pairs(
        self, products: Array, gaps: Array, may_have_limits: bool, is_single: Array = True
    ) -> Any:
        """For an orthonormal basis, given its products with its gradient: the pairs that have no
        quotient, and what stands in its place. `is_single` is false of a matrix that is known to
        have more than one function."""
        lengths, stretches = _pairs(numpy.add, self.lengths), products + _adjoint(products)
        is_valued = _pairs(numpy.logical_or, self.is_valued)
        if self.has_values.any():
            # A function of the values would give them a gradient wherever a vector is stretched.
            # If neither of a pair is, their gradient of zero proves nothing.
            least = math.sqrt(self.eps) * lengths
            own = _pairs(numpy.add, abs(stretches.diagonal(0, -2, -1)))
            is_valued |= self.has_values & (abs(stretches) > least) & (own <= least)
        has_limit, limits = self.limits(stretches, gaps)
        turns, has_limit = products - _adjoint(products), has_limit & may_have_limits & is_single
        doubts = self.doubts(gaps) * ~self.is_exact(stretches, gaps) if may_have_limits else 0
        is_free, is_lost = self.free(turns, gaps, lengths, is_valued, stretches, has_limit, doubts)
        return is_free | is_lost, numpy.where(is_lost, limits, 0).astype(products.dtype)


def _gaps(values: Array) -> Array:
    gaps = _pairs(numpy.subtract, values)
    return numpy.where(numpy.eye(values.shape[-1], dtype=bool), math.inf, abs(gaps))


def _is_close(gaps: Array, values: Array) -> bool:
    return bool((abs(gaps) <= _eps(values) ** (1 / 3) * _largest(values)).any())


def _has_both(uses: Array) -> Array:
    return uses[..., [VALUES, VECTORS]].all(-1)


def _check_seen(
    is_tied: Array, is_level: Array, by_values: Array, lengths: Array, uses: Array
) -> None:
    """A function of the matrix that is zero at a tie, and is read off the diagonal there, has a
    slope and yet gives the factors no gradient. A loss that is stationary gives none to the
    vectors' readers either. But only the first readers are heard, so a matrix that `is_level` is
    refused in any case."""
    is_suspect = is_tied.any(-1) & ((uses[..., PULLED] != 0) | is_level.all(-1))
    is_unseen = is_suspect & ~by_values.any(-1) & ~lengths.any(-1)
    if (_has_both(uses) & is_unseen).any():
        raise LinAlgError(LOST)


def hides_slope(
    values: Array, vectors: Array, whole: Array, part: Array, is_singular: bool
) -> Array:
    """Whether one `part` of the vectors' `whole` gradient joins tied ones in a way that their
    values cannot show: on the diagonal it is a multiple of the whole, and off it it is not. A
    singular value of zero ties with all that lies across its own vector."""
    count, eps, gaps = values.shape[-1], _eps(values), _gaps(values)
    scale = _largest(values)[..., None]
    is_near, is_zero = gaps <= eps ** (2 / 3) * scale, (values == 0) & is_singular
    if not (is_near.any() or is_zero.any()):
        return numpy.zeros(values.shape[:-1], bool)
    vectors, whole, part = (each[..., :count] for each in (vectors, whole, part))
    is_member = is_near | numpy.eye(count, dtype=bool)

    def seen(grad: Array) -> tuple[Array, Array, Array]:
        """Its products with the vectors. In each row, the tie's diagonal and what is negligible."""
        products = _adjoint(vectors) @ grad
        own = is_member * products.diagonal(0, -2, -1).real.astype(float)[..., None, :]
        return products, own, math.sqrt(eps) * _largest(is_member * _lengths(grad)[..., None, :])

    (products, own, least), (totals, total, least_total) = seen(part), seen(whole)
    shares = (own * total).sum(-1, keepdims=True) / (total * total).sum(-1, keepdims=True)
    shares = numpy.where(_largest(total) > least_total, shares, 0)
    rest = abs(products + _adjoint(products) - shares * (totals + _adjoint(totals)))
    rest = numpy.where(least_total == 0, abs(products), rest)
    # Weights that differ turn the vectors, and a quotient then gives the slope. Singular vectors
    # turn anyway, so for them the gap must tell.
    if is_singular:
        is_level = rest * scale >= eps ** (-1 / 3) * gaps * _largest(_lengths(whole))[..., None]
    else:
        is_level = abs(totals - _adjoint(totals)) <= least_total
    is_left = is_level & (rest > 16 * least)
    is_joined = is_near & is_left & (_largest(own - shares * total) <= least)
    along = products.diagonal(0, -2, -1)
    across = _lengths(part - vectors @ products) + abs(along.imag)
    is_across = is_zero & (along.real == 0) & (across > least[..., 0])
    return numpy.array(is_joined.any((-2, -1)) | is_across.any(-1))


def hermitian_ties(values: Array, by_values: Array, products: Array, uses: Array) -> Any:
    """The pairs with no quotient, their limits, and whether second derivatives would be noise."""
    if products.dtype.kind == "c":
        check_phases(products.diagonal(0, -2, -1), _lengths(products))
    if not _is_close(values[..., 1:] - values[..., :-1], values):
        return numpy.zeros(products.shape, bool), numpy.zeros_like(products), numpy.array(False)
    judge = _Judge(values, by_values, _lengths(products), uses)
    _check_seen(numpy.diff(values) == 0, values == values[..., :1], by_values, judge.lengths, uses)
    return *judge.free_pairs(products, _gaps(values), True), numpy.array(judge.is_shaky)


def singular_ties(
    values: Array, by_values: Array, left: Array, right: Array, outside: Array, uses: Array
) -> Any:
    """The pairs with no quotient as both bases turn together and as they turn apart, the left
    vectors that are free to leave their span, the limits, and whether second derivatives would be
    noise."""
    has_close = _is_close(numpy.diff(values, append=0), values)
    if has_close or left.dtype.kind == "c":
        beyond = _lengths(outside)
        lengths = _lengths(left) + _lengths(right) + beyond
        check_phases((left + right).diagonal(0, -2, -1), lengths)
    if not has_close:
        none = numpy.zeros(left.shape, bool)
        is_loose = numpy.zeros(values.shape, bool)
        return none, none.copy(), is_loose, numpy.zeros_like(left), numpy.array(False)
    # A last value of zero ties with those that a tall matrix lacks, and a complex one with itself.
    below = 0 if outside.shape[-2] or left.dtype.kind == "c" else math.nan
    # Level above zero, the loss may well read the polar factor and the values apart.
    _check_seen(numpy.diff(values, append=below) == 0, values == 0, by_values, lengths, uses)
    judge, sums = _Judge(values, by_values, lengths, uses), _pairs(numpy.add, values)
    if left.dtype.kind != "c":
        sums = numpy.where(numpy.eye(values.shape[-1], dtype=bool), math.inf, sums)
    # One function stretches the left and the right vectors in proportion.
    basis = numpy.eye(values.shape[-1])
    is_single = ~hides_slope(values, basis, left + right, right, True)[..., None, None]
    together, limits = judge.free_pairs(left + right, _gaps(values), True, is_single)
    apart, _ = judge.free_pairs(left - right, sums, False)
    if below == 0:
        judge.check_digits(left + right)
    is_loose = numpy.zeros(values.shape, bool)
    if outside.shape[-2]:
        rows = (each[..., None, :] for each in (beyond, values, lengths, judge.is_valued))
        is_loose = judge.free(*rows)[0][..., 0, :]
    return together, apart, is_loose, limits, numpy.array(judge.is_shaky)


def general_ties(
    values: Array, by_values: Array, vectors: Array, by_vectors: Array, uses: Array
) -> Any:
    """The free pairs, the element of each vector that LAPACK made real, and whether second
    derivatives would be mostly noise. The vectors' gradient has no part along them."""
    eps, lengths = _eps(values), _lengths(by_vectors)
    is_used = by_values.any(-1) | lengths.any(-1)
    if vectors.size and (numpy.linalg.cond(vectors[is_used], 1) > eps ** (-2 / 3)).any():
        raise LinAlgError(
            "backward: the derivative cannot be found from the eigenvectors, as they are dependent"
        )
    sizes, products = abs(vectors), _adjoint(vectors) @ by_vectors
    is_largest = sizes >= (1 - math.sqrt(eps)) * sizes.max(-2, keepdims=True, initial=0)
    is_decided = is_largest.sum(-2) == 1
    check_phases(products.diagonal(0, -2, -1) * ~is_decided, lengths)
    is_real = is_largest & is_decided[..., None, :]
    gaps = _gaps(values)
    if not _is_close(gaps.min(-1, initial=math.inf), values):
        return numpy.zeros(gaps.shape, bool), is_real, numpy.array(False)
    judge = _Judge(values, by_values, lengths, uses)
    is_valued = _pairs(numpy.logical_or, judge.is_valued)
    # `v * f(w) @ inv(v)` never turns tied vectors, and gives their values no gradient if it is read
    # where the vectors have zeros.
    is_unseen = (gaps == 0) & _pairs(numpy.logical_and, (vectors == 0).any(-2))
    if (_has_both(uses) & is_unseen.any((-2, -1))).any():
        raise LinAlgError(LOST)
    is_free, _ = judge.free(
        products, gaps, lengths[..., None, :], is_valued, doubts=judge.doubts(gaps)
    )
    is_near = gaps <= eps ** (3 / 8) * judge.scale
    return is_free, is_real, numpy.array(is_near[is_used].any())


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
