"""The direct solvers of `scipy.sparse.linalg`. Backward solves by the transpose, with the same
factors."""

from __future__ import annotations

import functools
from typing import Any

import numpy
from scipy import sparse
from scipy.sparse import linalg

from ops._core.base import Tensor
from ops._core.convert import asarray
from ops._matrices.products import conjugated
from ops._scipy.border import Function, form, is_live, refuse_replay, run_in_scipy
from ops._scipy.operators import computed, inexact
from ops._scipy.sparse.entries import System, as_precise_as, by_superlu, solve, solver_of
from ops._scipy.sparse.matrices import Sparse, as_sparse
from ops._scipy.standins import Tracked


def square(A: Any) -> Sparse:
    matrix = as_sparse(A)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"the matrix must be square, got shape {matrix.shape}")
    return matrix


def right_side(b: Any, size: int) -> Tensor:
    x = inexact(b.toarray() if sparse.issparse(b) else asarray(b))
    if x.ndim not in (1, 2) or len(x) != size:
        raise ValueError(f"a matrix of {size} rows does not fit a right side of shape {x.shape}")
    return x


@form(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: Any = None, use_umfpack: bool = True) -> Any:
    pattern, values, *_ = square(A)._entries
    x = right_side(b, pattern.shape[0])
    x = x[:, 0] if x.shape[1:] == (1,) else x
    if sparse.issparse(b) and x.ndim > 1:
        return NotImplemented
    system = System.shared(pattern, by_superlu, permc_spec=permc_spec)
    return solve(as_precise_as(values, x), x, system, False)


def _by_substitution(matrix: Any, lower: bool) -> Function:
    rows = matrix.tocsr(copy=True)
    return lambda b, is_transposed: linalg.spsolve_triangular(
        rows.T if is_transposed else rows, b, lower != is_transposed
    )


@form(linalg.spsolve_triangular)
def spsolve_triangular(
    A: Any, b: Any, lower: bool = True, overwrite_A: bool = False, overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Any:  # fmt: skip
    if unit_diagonal:
        return NotImplemented
    pattern, values, *_ = square(A)._entries
    x = right_side(b, pattern.shape[0])
    if (pattern.coords[not lower] < pattern.coords[lower]).any():
        # What SciPy makes of the other triangle is not defined.
        return NotImplemented
    system = System.shared(pattern, _by_substitution, lower=lower)
    return solve(as_precise_as(values, x), x, system, False)


class Factors(Tracked):
    """What `splu` gives. `factors` are SciPy's own, unless the matrix is live."""

    _kind = linalg.SuperLU

    def __init__(self, matrix: Any, options: dict[str, Any], factors: Any) -> None:
        self._pattern, values, *_ = square(matrix)._entries
        self._values, self._options, self._factors = inexact(values).copy(), options, factors
        self._system = System(self._pattern, functools.partial(by_superlu, **options))
        if factors is None:
            # A singular matrix raises now.
            computed(lambda values: [callable(self._system.solver(values))], self._values)
        else:
            self._system = System(self._pattern, lambda matrix: solver_of(factors))

    @property
    def shape(self) -> tuple[int, ...]:
        return self._pattern.shape

    def _tensors(self) -> tuple[Any, ...]:
        return (self._values,)

    def _lowered(self, lower: Function) -> Any:
        if self._factors is not None:
            return self._factors
        matrix = self._pattern.matrix(lower(self._values))
        return linalg.splu(matrix.tocsc(copy=True), **self._options)

    def solve(self, rhs: Any, trans: str = "N") -> Any:
        refuse_replay("solve")
        if self._factors is not None and type(rhs) is numpy.ndarray:
            return self._factors.solve(rhs, trans)
        if self._factors is not None and not is_live(rhs):
            return run_in_scipy(self._factors.solve, rhs, trans)
        x = right_side(rhs, self.shape[0])
        if trans not in ("N", "T", "H"):
            raise ValueError(f"solve: trans must be 'N', 'T' or 'H', got {trans!r}")
        if not numpy.can_cast(x.dtype, self._values.dtype):
            raise TypeError(f"solve: factors of {self._values.dtype} cannot take {x.dtype}")
        if trans == "H":
            return conjugated(solve(self._values, conjugated(x), self._system, True))
        return solve(self._values, x, self._system, trans == "T")


@form(linalg.splu, always=True)
def splu(
    A: Any, permc_spec: Any = None, diag_pivot_thresh: Any = None, *args: Any, **more: Any
) -> Any:
    options = {"permc_spec": permc_spec, "diag_pivot_thresh": diag_pivot_thresh, **more}
    options |= zip(("relax", "panel_size", "options"), args, strict=False)
    return Factors(A, options, None if is_live(A) else run_in_scipy(linalg.splu, A, **options))


@form(linalg.factorized, always=True)
def factorized(A: Any) -> Any:
    return splu(A if is_live(A) else run_in_scipy(sparse.csc_array, A)).solve


@form(linalg.norm)
def norm(x: Any, ord: Any = None, axis: Any = None) -> Any:
    if axis is not None or ord not in (None, "fro", "f"):
        return NotImplemented
    return numpy.linalg.norm(as_sparse(x)._entries.merged().values)
