"""A sparse matrix whose values are live.

A value that happens to be zero still has a gradient. So where SciPy drops zeros, as in a sum, they
are kept here and *hidden*: `nnz` and `data` leave them out.
"""

from __future__ import annotations

import math
import operator
import weakref
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from dispatch.autograd import no_grad
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._scipy.border import Function, adopted, constant, refuse_replay, run_in_scipy
from ops._scipy.operators import Array, Labels
from ops._scipy.sparse.entries import Pattern, product, summed
from ops._scipy.standins import Tracked

_COMPRESSED = ("csr", "csc")
_STORED = (*_COMPRESSED, "coo")


class Entries(NamedTuple):
    pattern: Pattern
    values: Any
    hides_zeros: bool = False
    # Once `data` has been asked for, the hidden values lie beyond this many.
    shown: int | None = None

    def merged(self, format: str = "csr") -> Entries:
        pattern, places = self.pattern.merged(format)
        size = len(pattern.coords[0])
        values = self.values.copy() if places is None else summed(self.values, places, size)
        return Entries(pattern, values, self.hides_zeros)


class Draft(NamedTuple):
    """A matrix in the midst of item assignments, so that each costs only what it touches."""

    table: Any
    labels: Labels


class Matrix:
    """What SciPy would give as a `numpy.matrix`, on which `*` has a meaning of its own. This only
    hands over its tensor, to `asarray` or as `A` or `A1`."""

    __array_ufunc__ = None

    def __init__(self, data: Any) -> None:
        self.data = self.A = data
        self.A1, self.shape = data.ravel(), data.shape

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return self.data.__array__(dtype, copy=copy)

    def __getattr__(self, name: str) -> Any:
        if name in ("T", "flatten", "ravel"):
            row = Matrix(self.data.T if name == "T" else self.A1[None])
            return row if name == "T" else lambda: row
        raise AttributeError(f"a numpy.matrix with a gradient has no {name!r}; use asarray first")


def kind_of(format: str, is_array: bool) -> Any:
    return getattr(sparse, f"{format}_{'array' if is_array else 'matrix'}")


# By the identity of one of SciPy's matrices: its arrays as they last were, and its entries.
_snapshots: dict[int, tuple[list[Any], Entries]] = {}


def _snapshot(matrix: Any) -> Entries:
    """A loop that uses one matrix at each step saves it for backward once."""
    key, stored = id(matrix), matrix if matrix.format in (*_STORED, "dia") else matrix.tocsr()
    names = {"coo": ["coords"], "dia": ["offsets"]}.get(stored.format, ["indices", "indptr"])
    parts = [getattr(stored, name) for name in ("shape", "data", *names)]
    if key not in _snapshots:
        weakref.finalize(matrix, _snapshots.pop, key, None)
    old, entries = _snapshots.get(key, ([], None))
    if entries and entries.values.dtype == matrix.dtype and all(map(numpy.array_equal, parts, old)):
        return entries
    flat = stored.tocoo(copy=True)
    entries = Entries(Pattern(flat.coords, flat.shape), asarray(flat.data, copy=True))
    _snapshots[key] = [numpy.array(each) for each in parts], entries
    return entries


def as_sparse(item: Any) -> Sparse:
    """Any matrix, sparse or dense, as one of ours."""
    if isinstance(item, Sparse):
        return item
    if sparse.issparse(item):
        entries = _snapshot(item)
        kind = kind_of(item.format, isinstance(item, sparse.sparray))
        return Sparse(entries._replace(values=entries.values.copy()), kind)
    x = as_tensor(numpy.asarray(item) if isinstance(item, numpy.matrix) else item)
    coords = tuple(
        numpy.indices(x.shape, sparse.get_index_dtype(maxval=x.size)).reshape(x.ndim, -1)
    )
    return Sparse(Entries(Pattern(coords, x.shape), x.flatten(), True), sparse.coo_array)


def from_labels(result: Any, labels: Labels, hides_zeros: bool) -> Any:
    """What a routine that has only moved labels about would have given for the values."""
    if not sparse.issparse(result):
        values = labels.values(result)
        return Matrix(values) if isinstance(result, numpy.matrix) else values
    flat, kind = result.tocoo(), kind_of(result.format, isinstance(result, sparse.sparray))
    pattern = Pattern(flat.coords, flat.shape)
    return Sparse(Entries(pattern, labels.values(flat.data), hides_zeros), kind)


def moved(routine: Function, operands: Any) -> Any:
    """`routine(*operands)`, for one that only moves the entries of the matrices in them."""
    labels, hiding = Labels(), []

    def labelled(item: Any) -> Any:
        if not sparse.issparse(item):
            hiding.append(isinstance(item, Tensor | numpy.ndarray))
            return labels.of(item) if hiding[-1] else item
        hiding.append((ours := as_sparse(item))._entries.hides_zeros)
        return ours._labelled(labels)

    return from_labels(routine(*mapped(labelled, operands)), labels, any(hiding))


def _moving(name: str) -> Function:
    def method(self: Sparse, *args: Any, **options: Any) -> Any:
        return moved(operator.methodcaller(name, *constant(args), **constant(options)), [self])

    return method


def _comparing(sign: Function) -> Function:
    return no_grad()(lambda self, other: run_in_scipy(sign, self, other))


def _converting(format: str) -> Function:
    return lambda self, copy=False: self.asformat(format, copy)


def _on_values(function: Function) -> Function:
    """A function that keeps zeros, but need not be linear."""

    def method(self: Sparse) -> Sparse:
        entries = self._merged() if function not in _LINEAR else self._entries
        is_listed = self.format in ("lil", "dok")
        values = function(entries.values.copy() if is_listed else entries.values)
        return Sparse(entries._replace(values=values, shown=None), self._kind)

    return method


_LINEAR = (numpy.negative, numpy.conjugate, numpy.real, numpy.imag, numpy.copy)


def _is_number(item: Any) -> bool:
    return not sparse.issparse(item) and not isinstance(item, list) and not numpy.ndim(item)


class Sparse(Tracked):
    """It has the methods of SciPy's class `_kind`, and holds coordinates whatever its format."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]
    _settable = ("data",)

    def __init__(self, state: Entries | Draft, kind: Any) -> None:
        self._state, self._kind = state, kind

    @property
    def _entries(self) -> Entries:
        refuse_replay("sparse matrices")
        if isinstance(self._state, Draft):
            table, labels = self._state
            self._state = from_labels(table.tocsr(), labels, True)._entries.merged(self.format)
        return self._state

    def _tensors(self) -> tuple[Any, ...]:
        state = self._state
        # The newest piece of a draft is the likeliest to be live.
        return (state.values,) if isinstance(state, Entries) else tuple(state.labels.pieces[::-1])

    def _lowered(self, lower: Function) -> Any:
        pattern, values, hides_zeros, _ = self._entries
        flat = sparse.coo_array((lower(values), pattern.coords), pattern.shape, copy=True)
        if hides_zeros:
            flat.eliminate_zeros()
        return adopted(self._kind(flat))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Sparse, (self._entries, self._kind)

    def _merged(self) -> Entries:
        return self._entries.merged(self.format)

    def _labelled(self, labels: Labels) -> Any:
        pattern, values, *_ = self._merged()
        kind = self._kind if self.format in _STORED else kind_of("csr", self._is_array)
        return kind(pattern.matrix(labels.of(values)), copy=True)

    def _like(self, entries: Entries) -> Sparse:
        """The result of arithmetic."""
        format = self.format if self.format in _COMPRESSED else "csr"
        return Sparse(entries.merged(format), kind_of(format, self._is_array))

    def _dense(self, values: Any) -> Any:
        return values if self._is_array else Matrix(values)

    # What it is

    @property
    def format(self) -> str:
        return str(self._kind.__name__[:3])

    @property
    def _is_array(self) -> bool:
        return issubclass(self._kind, sparse.sparray)

    @property
    def shape(self) -> tuple[int, ...]:
        state = self._state
        return state.pattern.shape if isinstance(state, Entries) else state.table.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        state = self._state
        return (state.values if isinstance(state, Entries) else state.labels.pieces[0]).dtype

    # How SciPy would store it

    def _shown(self, formats: tuple[str, ...] = _STORED) -> Entries:
        if self.format not in formats:
            raise AttributeError
        entries = self._entries
        if entries.hides_zeros and entries.shown is None:
            is_zero = constant(entries.values == 0)
            if is_zero.any():
                order = is_zero.argsort(stable=True)
                pattern = Pattern(tuple(each[order] for each in entries.pattern.coords), self.shape)
                entries = Entries(pattern, entries.values[order], True)
            entries = self._state = entries._replace(shown=(~is_zero).sum())
        return entries

    def _coordinate(self, axis: int, formats: tuple[str, ...]) -> Array:
        entries = self._shown(formats)
        view: Array = entries.pattern.coords[axis][: entries.shown]
        view.flags.writeable = False
        return view

    @property
    def data(self) -> Any:
        entries = self._shown()
        return entries.values if entries.shown is None else entries.values[: entries.shown]

    @data.setter
    def data(self, values: Any) -> None:
        entries, values = self._shown(), as_tensor(values)
        if values.shape != self.data.shape:
            raise ValueError(f"data must have shape {self.data.shape}, got {values.shape}")
        if entries.shown is not None:
            values = numpy.concatenate([values, entries.values[entries.shown :]])
        self._state = entries._replace(values=values)

    @property
    def indptr(self) -> Array:
        entries = self._shown(_COMPRESSED)
        return entries.pattern.pointers(self.format == "csc", entries.shown)

    indices = property(lambda self: self._coordinate(int(self.format == "csr"), _COMPRESSED))
    row = property(lambda self: self._coordinate(-2, ("coo",)))
    col = property(lambda self: self._coordinate(-1, ("coo",)))
    nnz = size = property(lambda self: len(self.data))

    def sum_duplicates(self) -> None:
        if self._entries.pattern.merged(self.format)[1] is not None:
            self._state = self._merged()

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        self._state = self._entries._replace(hides_zeros=True, shown=None)

    def prune(self) -> None:
        """There is never any spare room."""

    # Moving entries

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        entries = self._entries
        if format != "coo":
            entries = entries.merged(format)
        elif copy or self.format != "csr":
            entries = self.copy()._entries
        hides_zeros = entries.hides_zeros or self.format == "dia"
        return Sparse(entries._replace(hides_zeros=hides_zeros), kind_of(format, self._is_array))

    tocsr, tocsc, tocoo, todia, tolil, todok = map(_converting, (*_STORED, "dia", "lil", "dok"))

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        if axes is not None and tuple(axes) != tuple(range(self.ndim))[::-1]:
            raise ValueError(f"transpose: a sparse matrix can only swap its axes, got {axes}")
        entries = (self.copy() if copy or self.format not in _STORED else self)._entries
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        kind = kind_of(format, self._is_array) if self.ndim > 1 else self._kind
        return Sparse(entries._replace(pattern=entries.pattern.T), kind)

    T = property(transpose)

    def getH(self) -> Any:
        return self.T.conj()

    _reshaped, diagonal, getrow, getcol = map(_moving, ("reshape", "diagonal", "getrow", "getcol"))

    def reshape(self, *shape: Any, copy: bool = False, **options: Any) -> Any:
        made = self._reshaped(*shape, **options)
        return self.asformat(None, copy) if made.shape == self.shape else made

    def resize(self, *shape: Any) -> None:
        self._state = moved(lambda table: table.resize(*shape) or table, [self])._entries

    def toarray(self, order: str | None = None) -> Any:
        pattern, values, *_ = self._entries
        places = numpy.ravel_multi_index(pattern.coords, self.shape)
        dense = summed(values, places, math.prod(self.shape)).reshape(self.shape)
        return asarray(dense, order=order or ("F" if self.format == "csc" else "C"))

    def todense(self, order: str | None = None) -> Any:
        return self._dense(self.toarray(order))

    def _draft(self) -> Draft:
        if not isinstance(self._state, Draft):
            labels = Labels()
            self._state = Draft(kind_of("lil", self._is_array)(self._labelled(labels)), labels)
        return self._state

    def __getitem__(self, key: Any) -> Any:
        refuse_replay("sparse matrices")
        if isinstance(self._state, Draft) or self.format in ("lil", "dok"):
            table, labels = self._draft()
            found = from_labels(table[constant(key)], labels, True)
            return found.asformat(self.format) if isinstance(found, Sparse) else found
        return moved(operator.itemgetter(constant(key)), [self])

    def _labels_for(self, value: Any) -> Any:
        dtype, labels = self.dtype, self._draft().labels
        if dtype.kind not in "fc":
            raise TypeError(
                f"storing a value in a sparse matrix of {dtype} would lose the gradient"
            )
        if sparse.issparse(value):
            return as_sparse(value).astype(dtype)._labelled(labels)
        return labels.of(asarray(value, dtype))[()]

    def _overwrote(self, key: Any, value: Any) -> bool:
        """Whether the key has only entries that are stored. Those are written where they are, as in
        SciPy, so that `data` and a transpose see it."""
        state = self._state
        if isinstance(state, Draft) or self.format not in _COMPRESSED or sparse.issparse(value):
            return False
        if self.dtype.kind not in "fc" or state.pattern.numbered is None:
            return False
        found = state.pattern.numbered[key]
        if sparse.issparse(found):
            found = found.toarray() if found.nnz == math.prod(found.shape) else 0
        value = asarray(value, self.dtype)
        if not numpy.all(found) or (value.ndim and value.shape != numpy.shape(found)):
            return False
        state.values[found - 1] = value
        if state.shown is not None and numpy.any(found > state.shown):
            self._state = state._replace(shown=None)
        return True

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse_replay("sparse matrices")
        if not self._overwrote(key := constant(key), value):
            labels = self._labels_for(value)
            self._draft().table[key] = labels

    def setdiag(self, values: Any, k: int = 0) -> None:
        refuse_replay("sparse matrices")
        rows = numpy.arange(max(-k, 0), min(self.shape[0], self.shape[-1] - k))
        if not (len(rows) and self._overwrote((rows, rows + k), values)):
            labels = self._labels_for(values)
            self._draft().table.setdiag(labels, k)

    # Arithmetic

    def __copy__(self) -> Sparse:
        return self.copy() if self.format == "lil" else Sparse(self._entries, self._kind)

    copy = _on_values(numpy.copy)
    __neg__, __abs__ = _on_values(numpy.negative), _on_values(numpy.absolute)
    conj = conjugate = _on_values(numpy.conjugate)
    real, imag = property(_on_values(numpy.real)), property(_on_values(numpy.imag))
    sqrt, sin, tanh, expm1, log1p = map(
        _on_values, (numpy.sqrt, numpy.sin, numpy.tanh, numpy.expm1, numpy.log1p)
    )

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if dtype == self.dtype:
            return self.copy() if copy else self
        return _on_values(lambda values: values.astype(dtype, casting=casting))(self)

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
        pattern, values, *_ = self._entries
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
        pattern, values, hides_zeros, _ = self._entries
        if _is_number(other):
            return Sparse(Entries(pattern, values * other, hides_zeros), self._kind)
        if not sparse.issparse(other) or other.shape != self.shape:
            dense = as_sparse(other).toarray() if sparse.issparse(other) else asarray(other)
            factors = numpy.broadcast_to(dense, self.shape)[pattern.coords]
            entries = Entries(pattern, values * factors, hides_zeros)
            is_dense = not sparse.issparse(other)
            return (
                Sparse(entries, kind_of("coo", self._is_array)) if is_dense else self._like(entries)
            )
        labels = Labels()
        met = as_sparse(other)._labelled(labels).tocsr()[pattern.coords] if len(values) else []
        return self._like(Entries(pattern, values * labels.values(met).ravel(), True))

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
        self._entries.values[...] *= other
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
        (left, a, *_), (right, b, *_) = self._entries, as_sparse(other)._entries
        coords = tuple(map(numpy.concatenate, zip(left.coords, right.coords, strict=True)))
        return self._like(Entries(Pattern(coords, self.shape), numpy.concatenate([a, b]), True))

    def __sub__(self, other: Any) -> Any:
        return self + (-as_sparse(other) if sparse.issparse(other) else -1 * _operand(other))

    def _become(self, result: Any) -> Any:
        """Of all the formats, only LIL adds in place."""
        if self.format != "lil":
            return result
        result = as_sparse(result.A if isinstance(result, Matrix) else result)
        self._state = result.astype(self.dtype, copy=False)._entries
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
            return self._like(_product(self._entries, as_sparse(other)._entries.merged()))
        if isinstance(other, numpy.matrix):
            return Matrix(self @ asarray(other))
        pattern, values, *_ = self._entries
        return product(values, other, pattern)

    def __rmatmul__(self, other: Any) -> Any:
        return as_sparse(other) @ self if sparse.issparse(other) else (self.T @ _operand(other).T).T

    def dot(self, other: Any) -> Any:
        return self * other if _is_number(other) else self @ other

    # Comparisons have no gradient.
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = (
        _comparing(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")
    )


def _operand(item: Any) -> Any:
    return as_tensor(item) if isinstance(item, list | tuple) else item


def _product(left: Entries, right: Entries) -> Entries:
    """Each entry on the left meets a row of `right`, which is in the order of its rows."""
    (rows, inner), pointers = left.pattern.coords, right.pattern.pointers(0)
    counts = numpy.diff(pointers)[inner]
    firsts = numpy.repeat(numpy.arange(len(rows)), counts)
    seconds = numpy.arange(len(firsts)) + (pointers[inner] - counts.cumsum() + counts)[firsts]
    coords = rows[firsts], right.pattern.coords[1][seconds]
    pattern = Pattern(coords, (left.pattern.shape[0], right.pattern.shape[1]))
    return Entries(pattern, left.values[firsts] * right.values[seconds], True)
