"""A sparse matrix whose values are live. storage.py has what it holds."""

from __future__ import annotations

import math
import operator
import warnings
import weakref
from typing import Any, NamedTuple

import numpy
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import sparse

from dispatch.autograd import enable_grad, no_grad
from dispatch.tensor import region_of
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._scipy.border import Function, adopted, constant, refuse_replay, run_in_scipy
from ops._scipy.operators import Array
from ops._scipy.sparse.entries import Pattern, product, summed
from ops._scipy.sparse.storage import Entries, Held, Marked, Store, of_diagonals
from ops._scipy.standins import Tracked

_COMPRESSED = ("csr", "csc")
_STORED = (*_COMPRESSED, "coo")
_LISTED = ("lil", "dok")


class Draft(NamedTuple):
    """A matrix in the midst of item assignments, so that each costs only what it touches."""

    table: Any
    labels: Marked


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


def _alone(entries: Entries) -> Held:
    return Held(entries.pattern, Store(entries.values, entries.marks))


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
        made = Sparse(entries._replace(values=entries.values.copy()), kind)
        made._held.is_merged = item.format == "coo" and item.has_canonical_format
        return made
    x = as_tensor(numpy.asarray(item) if isinstance(item, numpy.matrix) else item)
    coords = tuple(
        numpy.indices(x.shape, sparse.get_index_dtype(maxval=x.size)).reshape(x.ndim, -1)
    )
    return Sparse(Entries(Pattern(coords, x.shape), x.flatten()).without_zeros(), sparse.coo_array)


def from_labels(result: Any, labels: Marked) -> Any:
    """What a routine that has only moved labels about would have given for the values."""
    if not sparse.issparse(result):
        values = labels.values(result)
        return Matrix(values) if isinstance(result, numpy.matrix) else values
    flat, kind = result.tocoo(), kind_of(result.format, isinstance(result, sparse.sparray))
    pattern = Pattern(flat.coords, flat.shape)
    return Sparse(Entries(pattern, labels.values(flat.data), labels.marks(flat.data)), kind)


def moved(routine: Function, operands: Any) -> Any:
    """`routine(*operands)`, for one that only moves the entries of the matrices in them."""
    labels = Marked()

    def labelled(item: Any) -> Any:
        if sparse.issparse(item):
            return as_sparse(item)._labelled(labels)
        return labels.of_dense(item) if isinstance(item, Tensor | numpy.ndarray) else item

    return from_labels(routine(*mapped(labelled, operands)), labels)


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
        if self.format == "lil" and function is not numpy.copy:
            self = self.tocsr()
        if function not in _LINEAR:
            self.sum_duplicates()
        return self._with_values(function)

    return method


_LINEAR = (numpy.negative, numpy.copy)


def _is_same(a: Tensor, b: Tensor) -> bool:
    if a.base is None or a.base is not b.base:
        return a is b
    one, other = region_of(a), region_of(b)
    return (one.view, one.offset) == (other.view, other.offset)


def _is_number(item: Any) -> bool:
    return not sparse.issparse(item) and not isinstance(item, list) and not numpy.ndim(item)


class Sparse(Tracked):
    """It has the methods of SciPy's class `_kind`, and holds coordinates whatever its format."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]
    _settable = ("data",)

    def __init__(self, state: Entries | Held, kind: Any) -> None:
        # Aliases in the LIL and DOK formats share even their structure, and so this list.
        self._cell: list[Held | Draft] = [state if isinstance(state, Held) else _alone(state)]
        self._kind = kind

    @property
    def _state(self) -> Held | Draft:
        return self._cell[0]

    @_state.setter
    def _state(self, state: Held | Draft) -> None:
        self._cell[0] = state

    @property
    def _held(self) -> Held:
        refuse_replay("sparse matrices")
        if isinstance(self._state, Draft):
            table, labels = self._state
            # Whoever happens to look first, the writes keep their gradients.
            with enable_grad():
                entries = from_labels(table.tocsr(), labels)._entries.merged(self.format)
            self._state = _alone(entries.without_zeros() if self.format in _LISTED else entries)
        return self._state

    @property
    def _entries(self) -> Entries:
        return self._held.entries()

    def _tensors(self) -> tuple[Any, ...]:
        state = self._state
        # The newest piece of a draft is the likeliest to be live.
        return state.store.tensors() if isinstance(state, Held) else (*state.labels.pieces[::-1],)

    def _lowered(self, lower: Function) -> Any:
        pattern, values, marks = self._entries
        kept = slice(None) if marks is None else lower(marks) != 0
        coords = tuple(each[kept] for each in pattern.coords)
        flat = sparse.coo_array((lower(values)[kept], coords), pattern.shape, copy=True)
        return adopted(self._kind(flat))

    def _banded(self) -> Held:
        """For the DIA format, with SciPy's table of diagonals, which is made when it is needed."""
        if self._held.diagonals is None:
            labels, entries = Marked(), self._entries.merged()
            with enable_grad(), warnings.catch_warnings(action="ignore"):
                table = entries.pattern.matrix(labels.of(entries.values)).todia()
                self._state = of_diagonals(labels.values(table.data), table.offsets, self.shape)
        return self._held

    def _alias(self, kind: Any, pattern: Pattern | None = None) -> Sparse:
        held = self._banded() if self.format == "dia" else self._held
        made = Sparse(Held(pattern or held.pattern, held.store, held.part, held.diagonals), kind)
        if self.format in _LISTED:
            made._cell = self._cell
        return made

    def _with_values(self, function: Function) -> Sparse:
        """Of the same structure, and sharing nothing."""
        held = self._held
        store = Store(function(held.data), held.store.marks)
        return Sparse(Held(held.pattern, store, None, held.diagonals), self._kind)

    def _part(self, part: Function) -> Sparse:
        is_complex = self.dtype.kind == "c"
        if self.format == "lil":
            return self.tocsr()._part(part)
        if self.format == "dok" or (part is numpy.imag and not is_complex):
            return self._with_values(lambda values: part(values).copy())
        made = self._alias(self._kind)
        made._held.part = part if is_complex else self._held.part
        return made

    def __reduce_ex__(self, protocol: Any) -> Any:
        return Sparse, (self._entries, self._kind)

    def _labelled(self, labels: Marked) -> Any:
        entries = self._dropping().merged(self.format)
        kind = self._kind if self.format in _STORED else kind_of("csr", self._is_array)
        return kind(entries.pattern.matrix(labels.of_entries(entries)), copy=True)

    def _dropping(self) -> Entries:
        """For another format, which gets none of the zeros along a diagonal."""
        return self._entries.without_zeros() if self.format == "dia" else self._entries

    def _like(self, entries: Entries) -> Sparse:
        """The result of arithmetic."""
        format = self.format if self.format in _COMPRESSED else "csr"
        return Sparse(entries.merged(format).without_zeros(), kind_of(format, self._is_array))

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
        return state.pattern.shape if isinstance(state, Held) else state.table.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> Any:
        state = self._state
        return (state.data if isinstance(state, Held) else state.labels.pieces[0]).dtype

    # How SciPy would store it

    def _shown(self, formats: tuple[str, ...] = _STORED) -> Held:
        if self.format not in formats:
            raise AttributeError
        self._held.store.settle()
        return self._held

    def _coordinate(self, axis: int, formats: tuple[str, ...]) -> Array:
        held = self._shown(formats)
        view: Array = held.pattern.coords[axis][: held.store.shown]
        view.flags.writeable = False
        return view

    @property
    def data(self) -> Any:
        held = self._banded() if self.format == "dia" else self._shown()
        return held.data if held.store.shown is None else held.data[: held.store.shown]

    @data.setter
    def data(self, values: Any) -> None:
        old, values, held = self.data, as_tensor(values), self._held
        if values.shape != old.shape:
            raise ValueError(f"data must have shape {old.shape}, got {values.shape}")
        # `A.data *= 2` sets what is already there.
        if _is_same(values, old):
            return
        store = Store(values, None)
        if len(old) < len(held.data):
            store = Store(numpy.concatenate([values, held.data[len(old) :]]), held.store.marks)
        self._state = Held(held.pattern, store, None, held.diagonals)
        self._state.is_merged = held.is_merged

    @property
    def indptr(self) -> Array:
        held = self._shown(_COMPRESSED)
        return held.pattern.pointers(self.format == "csc", held.store.shown)

    indices = property(lambda self: self._coordinate(int(self.format == "csr"), _COMPRESSED))
    row = property(lambda self: self._coordinate(-2, ("coo",)))
    col = property(lambda self: self._coordinate(-1, ("coo",)))
    nnz = size = property(lambda self: len(self._coordinate(0, _STORED)))

    def _is_merged(self) -> bool:
        held = self._held
        if self.format == "coo":
            return held.is_merged
        if held.pattern.is_merged(self.format) or not held.store.settles():
            return held.pattern.is_merged(self.format)
        # Hidden values may lie out of order.
        coords = tuple(each[: held.store.shown] for each in held.pattern.coords)
        return Pattern(coords, self.shape).is_merged(self.format)

    def sum_duplicates(self) -> None:
        if self.format not in _STORED or self._is_merged():
            return
        if self.format == "coo":
            with enable_grad():
                self._state = _alone(self._entries.merged())
            self._held.is_merged = True
        else:
            self._held.store.merge(self._held.pattern, self.format)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        held = self._held
        if self.format == "coo":
            with enable_grad():
                self._state = self._with_values(numpy.copy)._held
            self._state.is_merged = held.is_merged
        store = self._held.store
        marks = self._held.data != 0
        store.marks, store.shown = (
            marks if store.marks is None else marks & (store.marks != 0),
            None,
        )

    def prune(self) -> None:
        """There is never any spare room."""

    # Moving entries

    def asformat(self, format: str | None, copy: bool = False) -> Sparse:
        if format in (None, self.format):
            return self.copy() if copy else self
        kind = kind_of(format, self._is_array)
        if (self.format, format) in (("coo", "dia"), ("coo", "dok"), ("csr", "lil")):
            self.sum_duplicates()
        if format != "coo":
            return Sparse(self._dropping().merged(format), kind)
        if self.format == "csr" and not copy:
            made = self._alias(kind)
        else:
            entries = self._dropping()
            made = Sparse(entries._replace(values=entries.values.copy()), kind)
        made._held.is_merged = self.format == "csr" and self._is_merged()
        return made

    tocsr, tocsc, tocoo, todia, tolil, todok = map(_converting, (*_STORED, "dia", "lil", "dok"))

    def transpose(self, axes: Any = None, copy: bool = False) -> Sparse:
        if axes is not None and tuple(axes) != tuple(range(self.ndim))[::-1]:
            raise ValueError(f"transpose: a sparse matrix can only swap its axes, got {axes}")
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        kind = kind_of(format, self._is_array) if self.ndim > 1 else self._kind
        if self.format in _STORED and not copy:
            return self._alias(kind, self._held.pattern.T)
        pattern, values, marks = self._entries
        return Sparse(Entries(pattern.T, values.copy(), marks), kind)

    T = property(transpose)

    def getH(self) -> Any:
        return self.T.conj()

    _reshaped, diagonal, getrow, getcol = map(_moving, ("reshape", "diagonal", "getrow", "getcol"))

    def reshape(self, *shape: Any, copy: bool = False, **options: Any) -> Any:
        made = self._reshaped(*shape, **options)
        return self.asformat(None, copy) if made.shape == self.shape else made

    def resize(self, *shape: Any) -> None:
        self._state = moved(lambda table: table.resize(*shape) or table, [self])._held

    def toarray(self, order: str | None = None) -> Any:
        pattern, values, _ = self._entries
        places = numpy.ravel_multi_index(pattern.coords, self.shape)
        dense = summed(values, places, math.prod(self.shape)).reshape(self.shape)
        return asarray(dense, order=order or ("F" if self.format == "csc" else "C"))

    def todense(self, order: str | None = None) -> Any:
        return self._dense(self.toarray(order))

    def _draft(self) -> Draft:
        if not isinstance(self._state, Draft):
            labels = Marked()
            with enable_grad():
                self._state = Draft(kind_of("lil", self._is_array)(self._labelled(labels)), labels)
        return self._state

    def __getitem__(self, key: Any) -> Any:
        refuse_replay("sparse matrices")
        if isinstance(self._state, Draft) or self.format in _LISTED:
            table, labels = self._draft()
            found = from_labels(table[constant(key)], labels)
            if not isinstance(found, Sparse):
                return found
            entries = found._entries.merged(self.format)
            return Sparse(
                entries.without_zeros() if self.format in _LISTED else entries, self._kind
            )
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

    def _overwrote(self, key: Any, value: Any, is_partly: bool = True) -> bool:
        """Whether the key has only entries that are stored. Those are written where they are, as in
        SciPy, so that `data` and a transpose see it. If `is_partly`, so they are in any case."""
        if isinstance(self._state, Draft) or self.format not in _COMPRESSED:
            return False
        if self.dtype.kind not in "fc":
            return False
        if self._held.pattern.numbered is None:
            self.sum_duplicates()
        held = self._held
        held.store.settles()
        found = held.pattern.numbered[key]
        found = found.toarray() if sparse.issparse(found) else numpy.asarray(found)
        is_stored = (found > 0) & (found <= (held.store.shown or len(held.data)))
        is_stored &= held.store.shown != 0
        is_dense = not sparse.issparse(value)
        value = asarray(value if is_dense else as_sparse(value).toarray(), self.dtype)
        if value.size == found.size:
            value = value.reshape(found.shape)
        elif numpy.broadcast_shapes(value.shape, found.shape) != found.shape:
            return False
        if is_stored.all():
            held.data[found - 1] = value
        elif is_partly and is_stored.any():
            held.data[found[is_stored] - 1] = numpy.broadcast_to(value, found.shape)[is_stored]
        return bool(is_stored.all())

    def __setitem__(self, key: Any, value: Any) -> None:
        refuse_replay("sparse matrices")
        if not self._overwrote(key := constant(key), value):
            labels = self._labels_for(value)
            self._draft().table[key] = labels

    def _replace_diagonal(self, rows: Array, k: int, values: Any) -> None:
        """The other entries stay as they are, duplicates included."""
        entries = self._entries
        row, column = entries.pattern.coords
        is_kept = (column - row != k) | (row > rows[-1])
        coords = numpy.append(row[is_kept], rows), numpy.append(column[is_kept], rows + k)
        values = numpy.append(entries.values[is_kept], numpy.broadcast_to(values, rows.shape))
        marks = numpy.append(entries.all_marks()[is_kept], numpy.ones(len(rows), bool))
        self._state = _alone(Entries(Pattern(coords, self.shape), values, marks))

    def setdiag(self, values: Any, k: int = 0) -> None:
        refuse_replay("sparse matrices")
        rows = numpy.arange(max(-k, 0), min(self.shape[0], self.shape[-1] - k))
        if (values := asarray(values)).ndim:
            rows, values = rows[: len(values)], values[: len(rows)]
        diagonals = self._banded().diagonals if self.format == "dia" else None
        if len(rows) and diagonals and k in diagonals.offsets and rows[-1] + k < self.data.shape[1]:
            self.data[list(diagonals.offsets).index(k), rows + k] = values
        elif len(rows) and self.format == "coo" and self.dtype.kind in "fc":
            self._replace_diagonal(rows, k, asarray(values, self.dtype))
        elif not (len(rows) and self._overwrote((rows, rows + k), values, False)):
            labels = self._labels_for(values)
            self._draft().table.setdiag(labels, k)

    # Arithmetic

    def __copy__(self) -> Sparse:
        made = self._alias(self._kind)
        made._held.is_merged = self._held.is_merged
        return made

    copy = _on_values(numpy.copy)
    __neg__, __abs__ = _on_values(numpy.negative), _on_values(numpy.absolute)
    real = property(lambda self: self._part(numpy.real))
    imag = property(lambda self: self._part(numpy.imag))
    sqrt, sin, tanh, expm1, log1p = map(
        _on_values, (numpy.sqrt, numpy.sin, numpy.tanh, numpy.expm1, numpy.log1p)
    )

    def conjugate(self, copy: bool = True) -> Any:
        return self._with_values(numpy.conjugate) if copy or self.dtype.kind == "c" else self

    conj = conjugate

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if dtype == self.dtype:
            return self.copy() if copy else self
        made = self._with_values(lambda values: values.astype(dtype, casting=casting))
        made.sum_duplicates()
        return made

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
        self._cell = [_alone(result.astype(self.dtype)._entries.merged().without_zeros())]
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
