"""A sparse matrix whose values are live. Its arithmetic is here, and the rest in its bases."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from dispatch.autograd import no_grad
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._scipy.border import Function, adopted, run_in_scipy
from ops._scipy.sparse.entries import Pattern, product, summed
from ops._scipy.sparse.formats import COMPRESSED, Matrix, alone, kind_of
from ops._scipy.sparse.indexing import Indexed
from ops._scipy.sparse.storage import Entries, Held, Marked


def _comparing(sign: Function) -> Function:
    return no_grad()(lambda self, other: run_in_scipy(sign, self, other))


def _on_values(function: Function) -> Function:
    """A function that keeps zeros, but need not be linear."""

    def method(self: Sparse) -> Sparse:
        if self.format == "lil":
            self = self.tocsr()
        if function is not numpy.negative:
            self.sum_duplicates()
        return self._with_values(function)

    return method


def _is_number(item: Any) -> bool:
    return not sparse.issparse(item) and not isinstance(item, list) and not numpy.ndim(item)


class Sparse(Indexed):
    """The complete class: `Stored` and `Indexed` have no instances of their own."""

    @classmethod
    def _new(cls, state: Entries | Held, kind: Any) -> Any:
        return Sparse(state, kind)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Sparse, (self._entries, self._kind)

    def _like(self, entries: Entries) -> Sparse:
        """The result of arithmetic."""
        format = self.format if self.format in COMPRESSED else "csr"
        return Sparse(entries.merged(format).without_zeros(), kind_of(format, self._is_array))

    def _part(self, part: Function) -> Sparse:
        is_complex = self.dtype.kind == "c"
        if self.format == "lil":
            return self.tocsr()._part(part)
        if self.format == "dok" or (part is numpy.imag and not is_complex):
            return self._with_values(lambda values: part(values).copy())
        made = self._alias(self._kind)
        made._held.part = part if is_complex else self._held.part
        return made

    __neg__, __abs__ = _on_values(numpy.negative), _on_values(numpy.absolute)
    real = property(lambda self: self._part(numpy.real))
    imag = property(lambda self: self._part(numpy.imag))
    sqrt, sin, tanh, expm1, log1p = map(
        _on_values, (numpy.sqrt, numpy.sin, numpy.tanh, numpy.expm1, numpy.log1p)
    )

    def conjugate(self, copy: bool = True) -> Any:
        return self._with_values(numpy.conjugate) if copy or self.dtype.kind == "c" else self

    conj = conjugate

    def power(self, n: Any, dtype: Any = None) -> Any:
        if not _is_number(n) or n == 0:
            raise NotImplementedError("power: the exponent must be one number, and not 0")
        return _on_values(lambda values: asarray(values, dtype) ** n)(self)

    def __pow__(self, n: Any) -> Any:
        if self._is_array:
            return self.power(n)
        if operator.index(n) < 0:
            raise ValueError(f"the exponent must be at least 0, got {n}")
        identity = sparse.identity(self.shape[0], self.dtype)
        return self @ self ** (n - 1) if n else adopted(identity)

    def sum(self, axis: Any = None, dtype: Any = None) -> Any:
        pattern, values, _ = self._entries
        axes = range(self.ndim) if axis is None else normalize_axis_tuple(axis, self.ndim)
        if len(axes) == self.ndim:
            return values.sum(dtype=dtype)
        (kept,) = {0, 1} - set(axes)
        total = summed(asarray(values, dtype), pattern.coords[kept], self.shape[kept])
        return total if self._is_array else Matrix(numpy.expand_dims(total, 1 - kept))

    def mean(self, axis: int | None = None, dtype: Any = None) -> Any:
        count = math.prod(self.shape) if axis is None else self.shape[axis]
        return self.multiply(1 / count).sum(axis, dtype)

    def trace(self, offset: int = 0) -> Any:
        return self.diagonal(offset).sum()

    def multiply(self, other: Any) -> Any:
        if _is_number(other):
            made = self._with_values(lambda values: values * other)
            return (
                Sparse(made._entries.without_zeros(), self._kind) if self.format == "lil" else made
            )
        pattern, values, marks = self._dropping()
        if not sparse.issparse(other) or other.shape != self.shape:
            dense = as_sparse(other).toarray() if sparse.issparse(other) else asarray(other)
            factors = numpy.broadcast_to(dense, self.shape)[pattern.coords]
            entries = Entries(pattern, values * factors, marks)
            is_dense = not sparse.issparse(other)
            return (
                Sparse(entries, kind_of("coo", self._is_array)) if is_dense else self._like(entries)
            )
        labels = Marked()
        met = as_sparse(other)._labelled(labels).tocsr()[pattern.coords] if len(values) else []
        return self._like(Entries(pattern, values * labels.values(met).ravel()))

    def __mul__(self, other: Any) -> Any:
        return self.multiply(other) if self._is_array or _is_number(other) else self @ other

    def __rmul__(self, other: Any) -> Any:
        return (
            self.multiply(other) if self._is_array or _is_number(other) else self.__rmatmul__(other)
        )

    def __truediv__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return NotImplemented
        # SciPy divides real values by a number in double precision.
        is_widened = _is_number(other) and self.dtype.kind != "c"
        return self.multiply(
            1 / (asarray(other) * numpy.float64(1) if is_widened else _operand(other))
        )

    def __imul__(self, other: Any) -> Any:
        if not _is_number(other):
            return self * other
        if self.format == "lil":
            return self._become(self * other)
        self._held.data[...] *= other
        return self

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1 / other) if _is_number(other) else self / other

    def __add__(self, other: Any) -> Any:
        if _is_number(other):
            if other != 0 or isinstance(other, Tensor):
                raise NotImplementedError("adding a number to a sparse matrix is not supported")
            return self.copy()
        if not sparse.issparse(other):
            return self._dense(self.toarray() + numpy.broadcast_to(asarray(other), self.shape))
        if other.shape != self.shape:
            raise ValueError(f"inconsistent shapes {self.shape} and {other.shape}")
        (left, a, _), (right, b, _) = self._entries, as_sparse(other)._entries
        coords = tuple(map(numpy.concatenate, zip(left.coords, right.coords, strict=True)))
        return self._like(Entries(Pattern(coords, self.shape), numpy.concatenate([a, b])))

    def __sub__(self, other: Any) -> Any:
        return self + (-as_sparse(other) if sparse.issparse(other) else -1 * _operand(other))

    def _become(self, result: Any) -> Any:
        """Of all the formats, only LIL adds in place. As in SciPy, it leaves its aliases."""
        if self.format != "lil":
            return result
        result = as_sparse(result.A if isinstance(result, Matrix) else result)
        self._cell = [alone(result.astype(self.dtype)._entries.merged().without_zeros())]
        return self

    def __iadd__(self, other: Any) -> Any:
        return self._become(self + other)

    def __isub__(self, other: Any) -> Any:
        return self._become(self - other)

    def __radd__(self, other: Any) -> Any:
        return self + other

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def __matmul__(self, other: Any) -> Any:
        other = _operand(other)
        if _is_number(other):
            raise ValueError("matmul: a number is no operand; use *")
        if self.ndim != 2 or other.ndim > 2 or other.shape[0] != self.shape[1]:
            raise ValueError(f"matmul: shapes {self.shape} and {other.shape} do not fit")
        if sparse.issparse(other):
            return self._like(_product(self._entries, as_sparse(other)._entries))
        if isinstance(other, numpy.matrix):
            return Matrix(self @ asarray(other))
        pattern, values, _ = self._entries
        return product(values, other, pattern)

    def __rmatmul__(self, other: Any) -> Any:
        return as_sparse(other) @ self if sparse.issparse(other) else (self.T @ _operand(other).T).T

    def dot(self, other: Any) -> Any:
        return self * other if _is_number(other) else self @ other

    # Comparisons have no gradient.
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _comparing(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )


as_sparse, from_labels, moved = Sparse._of, Sparse._from_labels, Sparse._moved


def _operand(item: Any) -> Any:
    return as_tensor(item) if isinstance(item, list | tuple) else item


def _product(left: Entries, right: Entries) -> Entries:
    """Each entry on the left meets a row of `right`."""
    right = right._replace(marks=None).merged()
    (rows, inner), pointers = left.pattern.coords, right.pattern.pointers(0)
    counts = numpy.diff(pointers)[inner]
    firsts = numpy.repeat(numpy.arange(len(rows)), counts)
    seconds = numpy.arange(len(firsts)) + (pointers[inner] - counts.cumsum() + counts)[firsts]
    coords = rows[firsts], right.pattern.coords[1][seconds]
    pattern = Pattern(coords, (left.pattern.shape[0], right.pattern.shape[1]))
    return Entries(pattern, left.values[firsts] * right.values[seconds])
