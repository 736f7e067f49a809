"""The banded routines of `scipy.linalg`, as sparse systems that LAPACK solves."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import linalg

from dispatch.autograd.node import cut
from ops._core.base import Tensor
from ops._matrices.products import conjugated
from ops._scipy import linalg as dense
from ops._scipy.border import Function, constant, form
from ops._scipy.operators import Array, computed, define, finite, inexact
from ops._scipy.sparse.entries import Pattern, System, as_precise_as, by_superlu, solve


def _places(below: int, above: int, size: int) -> tuple[Array, Array]:
    """The rows and columns of the entries of a band."""
    columns = numpy.broadcast_to(numpy.arange(size), (below + above + 1, size))
    rows = columns + numpy.arange(-above, below + 1)[:, None]
    is_inside = (rows >= 0) & (rows < size)
    return rows[is_inside], columns[is_inside]


def _factor(below: int, above: int, is_definite: bool, matrix: Any) -> Function:
    entries = matrix.tocoo()

    def solved(b: Array, is_transposed: bool) -> Any:
        rows, columns = entries.coords[::-1] if is_transposed else entries.coords
        widths = (above, below) if is_transposed else (below, above)
        band = numpy.zeros((below + above + 1, len(b)), entries.dtype)
        band[widths[1] + rows - columns, columns] = entries.data
        if is_definite:
            return linalg.solveh_banded(band[: above + 1], b, check_finite=False)
        return linalg.solve_banded(widths, band, b, check_finite=False)

    return solved


@functools.lru_cache(maxsize=8)
def _band(below: int, above: int, size: int) -> Pattern:
    return Pattern(_places(below, above, size), (size, size))


def _solved(
    widths: tuple[int, int], entries: Function, size: int, b: Tensor, is_definite: bool = False
) -> Any:
    """`entries` gives the values at some rows and columns."""
    if len(b) != size:
        raise ValueError(f"a band of {size} columns and b of shape {b.shape} are not compatible")
    pattern = _band(*widths, size)
    system = System(pattern, functools.partial(_factor, *widths, is_definite))
    return solve(as_precise_as(entries(*pattern.coords), b), b, system, False)


def _lower_entries(band: Tensor, lower: bool, rows: Array, columns: Array) -> Any:
    """Entries on or below the diagonal, of a band that is stored as this half or as its adjoint."""
    if lower:
        return band[rows - columns, columns]
    return conjugated(band[len(band) - 1 + columns - rows, rows])


@form(linalg.solve_banded)
def solve_banded(
    l_and_u: Any, ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    (below, above), ab, b = map(int, l_and_u), finite(ab, check_finite), finite(b, check_finite)
    if ab.ndim != 2 or b.ndim > 2:
        return NotImplemented
    if below + above + 1 != len(ab):
        raise ValueError(f"solve_banded: {below} + {above} + 1 diagonals do not fit {ab.shape}")
    return _solved((below, above), lambda i, j: ab[above + i - j, j], ab.shape[1], b)


@form(linalg.solveh_banded)
def solveh_banded(
    ab: Any, b: Any, overwrite_ab: bool = False, overwrite_b: bool = False, lower: bool = False,
    check_finite: bool = True,
) -> Any:  # fmt: skip
    ab, b = finite(ab, check_finite), finite(b, check_finite)
    if ab.ndim != 2 or b.ndim > 2:
        return NotImplemented

    def entries(rows: Array, columns: Array) -> Any:
        half = _lower_entries(ab, lower, numpy.maximum(rows, columns), numpy.minimum(rows, columns))
        return numpy.where(
            rows > columns, half, numpy.where(rows < columns, half.conj(), half.real)
        )

    return _solved((len(ab) - 1, len(ab) - 1), entries, ab.shape[1], b, True)


@form(linalg.cho_solve_banded)
def cho_solve_banded(
    cb_and_lower: Any, b: Any, overwrite_b: bool = False, check_finite: bool = True
) -> Any:
    band, b = finite(cb_and_lower[0], check_finite), finite(b, check_finite)
    if band.ndim != 2 or b.ndim > 2:
        return NotImplemented
    entries = functools.partial(_lower_entries, band, bool(cb_and_lower[1]))
    half = _solved((len(band) - 1, 0), entries, band.shape[1], b)
    return _solved((0, len(band) - 1), lambda i, j: conjugated(entries(j, i)), band.shape[1], half)


def _by_banded_factor(grad: Tensor, lower: bool, out: Tensor) -> Any:
    """`dL @ L.T + L @ dL.T = dA` on the band is a sparse triangular system for `dL`."""
    if out.dtype.kind == "c":
        raise NotImplementedError("backward: cholesky_banded has a derivative only if real")
    (height, size), (i, j) = out.shape, _places(len(out) - 1, 0, out.shape[1])

    def place(rows: Array, columns: Array) -> Any:
        if lower:
            return (rows - columns) * size + columns
        return (height - 1 + columns - rows) * size + rows

    k = j - numpy.arange(height)[:, None]
    is_term = (k >= 0) & (i - k < height)
    i, j, k = (numpy.broadcast_to(each, k.shape)[is_term] for each in (i, j, k))
    # The corner that lies outside the matrix is handed through.
    corner = numpy.setdiff1d(numpy.arange(out.size), place(i, j))
    equations = numpy.concatenate([place(i, j), place(i, j), corner])
    unknowns = numpy.concatenate([place(i, k), place(j, k), corner])
    flat = out.ravel()
    values = numpy.concatenate(
        [flat[place(j, k)], flat[place(i, k)], numpy.ones_like(corner, out.dtype)]
    )
    system = System(Pattern((equations, unknowns), (out.size, out.size)), by_superlu)
    return solve(values, grad.ravel(), system, True).reshape(out.shape)


_cholesky = define(
    "cholesky_banded(Tensor ab, bool lower) -> Tensor",
    lambda ab, lower: linalg.cholesky_banded(ab, lower=lower, check_finite=False),
    derivative=_by_banded_factor,
)


@form(linalg.cholesky_banded)
def cholesky_banded(
    ab: Any, overwrite_ab: bool = False, lower: bool = False, check_finite: bool = True
) -> Any:
    ab = finite(ab, check_finite)
    return _cholesky(ab, bool(lower)) if ab.ndim == 2 else NotImplemented


@form(linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: Any, e: Any, eigvals_only: bool = False, select: str = "a", select_range: Any = None,
    check_finite: bool = True, tol: float = 0.0, lapack_driver: str = "auto",
) -> Any:  # fmt: skip
    """As a dense matrix. The signs of its vectors are then made those of SciPy's."""
    d, e = inexact(d), inexact(e)
    subset = {"i": "subset_by_index", "v": "subset_by_value"}.get(select[0].lower())
    options = {"check_finite": check_finite} | ({subset: select_range} if subset else {})
    found = dense.eigh(numpy.diag(d) + numpy.diag(e, -1), eigvals_only=eigvals_only, **options)
    if eigvals_only:
        return found
    chosen = constant((select, select_range, check_finite, tol, lapack_driver))
    _, theirs = computed(lambda d, e: linalg.eigh_tridiagonal(d, e, False, *chosen), d, e)
    return found[0], found[1] * numpy.copysign(1, (cut(found[1]) * theirs).sum(0))
