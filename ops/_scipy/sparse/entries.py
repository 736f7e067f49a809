"""A sparse matrix as a tensor of values and a constant pattern, with its product and its solve."""

from __future__ import annotations

import copy
import functools
import math
import weakref
from collections.abc import Callable
from typing import Any

import numpy
from scipy import sparse
from scipy.sparse.linalg import splu

from dispatch import Operator
from ops._core.base import Tensor
from ops._elementwise import chain_both
from ops._matrices.products import conjugated
from ops._primitives.creation import zeros
from ops._primitives.indexing import update_at
from ops._primitives.views import moveaxis
from ops._scipy.border import Function
from ops._scipy.operators import Array, define

# Gives the function that solves for some columns, by the matrix or, with a flag, by its transpose.
Factoring = Callable[[Any], Callable[[Array, bool], Any]]


class Fixed:
    """An operator's argument that never changes, and so is kept without a copy."""

    def __copy__(self) -> Any:
        return self


class Pattern(Fixed):
    """Where each value lies. Values in the same place add up."""

    def __init__(self, coords: tuple[Array, ...], shape: tuple[int, ...]) -> None:
        self.coords, self.shape = coords, shape

    @functools.cached_property
    def T(self) -> Pattern:
        return Pattern(self.coords[::-1], self.shape[::-1])

    @functools.cached_property
    def _template(self) -> Any:
        """In the quickest format that keeps the order of the values."""
        ones = numpy.ones(len(self.coords[0]), bool)
        for axis, kind in enumerate((sparse.csr_array, sparse.csc_array)):
            if len(self.shape) == 2 and (numpy.diff(self.coords[axis]) >= 0).all():
                return kind((ones, self.coords[1 - axis], self.pointers(axis)), self.shape)
        return sparse.coo_array((ones, self.coords), self.shape)

    def pointers(self, axis: int, count: int | None = None) -> Array:
        """The `indptr` of the first `count` values, which are in the order of that axis."""
        major = self.coords[axis][:count]
        return numpy.searchsorted(major, numpy.arange(self.shape[axis] + 1)).astype(major.dtype)

    def matrix(self, values: Array) -> Any:
        """It shares the pattern's indices, and so must not be sorted in place."""
        made = copy.copy(self._template)
        made.data = values
        return made

    @functools.cached_property
    def numbered(self) -> Any:
        """A table of each value's number, from 1, and -1 where several have one place."""
        count = len(self.coords[0])
        table = sparse.csr_array((numpy.arange(1, count + 1), self.coords), self.shape)
        if table.nnz < count:
            table.data[sparse.csr_array((numpy.ones(count), self.coords), self.shape).data > 1] = -1
        return table

    def merged(self, format: str) -> tuple[Pattern, Array | None]:
        """The pattern with each place once, in the order of "csr" or "csc", and where each value
        goes in it: None if it stays."""
        if format == "csc":
            turned, places = self.T._merged
            return self if places is None else turned.T, places
        return self._merged

    def is_merged(self, format: str) -> bool:
        return self.merged(format)[1] is None

    @functools.cached_property
    def _merged(self) -> tuple[Pattern, Array | None]:
        if (numpy.diff(numpy.ravel_multi_index(self.coords, self.shape)) > 0).all():
            return self, None
        table = sparse.csr_array((numpy.ones(len(self.coords[0]), bool), self.coords), self.shape)
        table.data = numpy.arange(table.nnz)
        return Pattern(table.tocoo().coords, self.shape), table[self.coords]


def summed(values: Tensor, places: Array, count: int) -> Tensor:
    """The sum of the values that go to each of `count` places."""
    total = zeros(count, values.dtype)
    update_at("add", total, places, values)
    return total


def _outer(pattern: Pattern, left: Tensor, right: Tensor) -> Any:
    """The entries of `left @ right.conj().T` that lie in the pattern."""
    terms = chain_both(left[pattern.coords[0]], conjugated(right)[pattern.coords[1]])
    return terms if terms.ndim == 1 else terms.sum(1)


def _by_columns(op: Operator, batched: tuple[bool, ...], values: Tensor, x: Any, *rest: Any) -> Any:
    """Samples that share a matrix become the columns of one call."""
    if batched[0]:
        return NotImplemented
    columns = moveaxis(x, 0, -1)
    found = op(values, columns.reshape(len(columns), math.prod(columns.shape[1:])), *rest)
    return moveaxis(found.reshape(len(found), *columns.shape[1:]), -1, 0)


# For a vector or a matrix `x`.
product: Operator = define(
    "sparse_product(Tensor values, Tensor x, Any pattern) -> Tensor",
    lambda values, x, pattern: numpy.reshape(
        pattern.matrix(values) @ x, (pattern.shape[0], *x.shape[1:])
    ),
    linear="values, x",
    batching=lambda *args: _by_columns(product, *args),
    derivative={
        "values": lambda grad, x, pattern: _outer(pattern, grad, x),
        "x": lambda grad, values, pattern: product(conjugated(values), grad, pattern.T),
    },
)


class System(Fixed):
    """A way to solve by matrices of one pattern. It remembers the factors of the last, so backward
    and the next step of a time loop need not factor it again."""

    def __init__(self, pattern: Pattern, factor: Factoring) -> None:
        self.pattern, self._factor = pattern, factor
        self._last: tuple[Array, Function] | None = None

    @classmethod
    def shared(cls, pattern: Pattern, factor: Function, **options: Any) -> System:
        """The same for as long as a graph holds it."""
        key = (id(pattern), factor, *options.items())
        return _in_use.setdefault(key, cls(pattern, functools.partial(factor, **options)))

    def solver(self, values: Array) -> Function:
        last = self._last
        if last is None or last[0].dtype != values.dtype or not numpy.array_equal(last[0], values):
            kept = values.copy()
            last = self._last = kept, self._factor(self.pattern.matrix(kept))
        return last[1]


_in_use: weakref.WeakValueDictionary[Any, System] = weakref.WeakValueDictionary()


def by_superlu(matrix: Any, **options: Any) -> Function:
    return solver_of(splu(matrix.tocsc(copy=True), **options))


def solver_of(factors: Any) -> Function:
    return lambda b, is_transposed: factors.solve(b, "T" if is_transposed else "N")


def _solution(values: Array, b: Array, system: System, is_transposed: bool) -> Any:
    solver = system.solver(values)
    if b.dtype.kind == "c" and values.dtype.kind != "c":
        return solver(b.real.copy(), is_transposed) + 1j * solver(b.imag.copy(), is_transposed)
    return solver(b.astype(values.dtype), is_transposed)


def by_solution(
    pattern: Pattern, solved: Function, grad: Tensor, out: Tensor, needs_values: bool
) -> Any:
    """The gradients of the values and of `b`, given how to solve by the transpose."""
    by_b = conjugated(solved(conjugated(grad)))
    return -_outer(pattern, by_b, out) if needs_values else None, by_b


# The values are at least as precise as `b`, which is a vector or a matrix.
solve: Operator = define(
    "sparse_solve(Tensor values, Tensor b, Any system, bool is_transposed) -> Tensor",
    _solution,
    linear="b",
    batching=lambda *args: _by_columns(solve, *args),
    derivative=lambda grad, values, system, is_transposed, out, needs: by_solution(
        system.pattern.T if is_transposed else system.pattern,
        lambda b: solve(values, b, system, not is_transposed),
        grad,
        out,
        needs[0],
    ),
)


def as_precise_as(values: Tensor, b: Tensor) -> Any:
    return values.astype(numpy.result_type(values.dtype, b.real.dtype, "f4"), copy=False)
