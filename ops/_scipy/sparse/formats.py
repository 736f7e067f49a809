"""A live sparse matrix in each of SciPy's formats: what it shows of storage.py's entries, and how
it changes format. indexing.py adds to this class, and matrices.py completes it."""

from __future__ import annotations

import functools
import inspect
import math
import warnings
import weakref
from typing import Any, NamedTuple, Self, cast

import numpy
from scipy import sparse

from dispatch.autograd import enable_grad
from dispatch.autograd.node import cut
from dispatch.tensor import region_of
from dispatch.tools.trees import mapped
from ops._core.base import Tensor
from ops._core.convert import as_tensor, asarray
from ops._scipy.border import Function, adopted, refuse_replay
from ops._scipy.operators import Array
from ops._scipy.sparse.entries import Pattern, summed
from ops._scipy.sparse.storage import Entries, Held, Marked, Store, of_diagonals
from ops._scipy.standins import Tracked

COMPRESSED = ("csr", "csc")
_STORED = (*COMPRESSED, "coo")
LISTED = ("lil", "dok")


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


def alone(entries: Entries, twin: Any = None) -> Held:
    return Held(entries.pattern, Store(entries.values, entries.marks, twin))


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


@functools.cache
def _copies(kind: type, format: str) -> Any:
    """The default of a conversion's `copy`. That of `tocoo` changed in SciPy 1.17."""
    return inspect.signature(getattr(kind, f"to{format}")).parameters["copy"].default


def _converting(format: str) -> Function:
    return lambda self, copy=None: self.asformat(
        format, _copies(self._kind, format) if copy is None else copy
    )


def _is_same(a: Tensor, b: Tensor) -> bool:
    if a.base is None or a.base is not b.base:
        return a is b
    one, other = region_of(a), region_of(b)
    return (one.view, one.offset) == (other.view, other.offset)


class Stored(Tracked):
    """It has the methods of SciPy's class `_kind`, and holds coordinates whatever its format."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]
    _settable = ("data",)

    def __init__(self, state: Entries | Held, kind: Any) -> None:
        # Aliases in the LIL and DOK formats share even their structure, and so this list.
        self._cell: list[Held | Draft] = [state if isinstance(state, Held) else alone(state)]
        self._kind = kind

    @classmethod
    def _new(cls, state: Entries | Held, kind: Any) -> Self:
        """An instance of the complete class. `cls` may be laid out like one of SciPy's."""
        raise NotImplementedError

    @classmethod
    def _of(cls, item: Any) -> Self:
        """Any matrix, sparse or dense, as one of ours."""
        if isinstance(item, Stored):
            return cast(Self, item)
        if sparse.issparse(item):
            entries = _snapshot(item)
            kind = kind_of(item.format, isinstance(item, sparse.sparray))
            made = cls._new(entries._replace(values=entries.values.copy()), kind)
            made._held.is_merged = item.format == "coo" and item.has_canonical_format
            return made
        x = as_tensor(numpy.asarray(item) if isinstance(item, numpy.matrix) else item)
        coords = tuple(
            numpy.indices(x.shape, sparse.get_index_dtype(maxval=x.size)).reshape(x.ndim, -1)
        )
        return cls._new(
            Entries(Pattern(coords, x.shape), x.flatten()).without_zeros(), sparse.coo_array
        )

    @classmethod
    def _from_labels(cls, result: Any, labels: Marked) -> Any:
        """What a routine that has only moved labels about would have given for the values."""
        if not sparse.issparse(result):
            values = labels.values(result)
            return Matrix(values) if isinstance(result, numpy.matrix) else values
        flat, kind = result.tocoo(), kind_of(result.format, isinstance(result, sparse.sparray))
        pattern = Pattern(flat.coords, flat.shape)
        return cls._new(Entries(pattern, labels.values(flat.data), labels.marks(flat.data)), kind)

    @classmethod
    def _moved(cls, routine: Function, operands: Any) -> Any:
        """`routine(*operands)`, for one that only moves the entries of the matrices in them."""
        labels = Marked()

        def labelled(item: Any) -> Any:
            if sparse.issparse(item):
                return cls._of(item)._labelled(labels)
            return labels.of_dense(item) if isinstance(item, Tensor | numpy.ndarray) else item

        return cls._from_labels(routine(*mapped(labelled, operands)), labels)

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
                entries = self._from_labels(table.tocsr(), labels)._entries.merged(self.format)
            self._state = alone(entries.without_zeros() if self.format in LISTED else entries)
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

    def _alias(self, kind: Any, pattern: Pattern | None = None) -> Self:
        held = self._banded() if self.format == "dia" else self._held
        made = self._new(Held(pattern or held.pattern, held.store, held.part, held.diagonals), kind)
        if self.format in LISTED:
            made._cell = self._cell
        return made

    def _with_values(self, function: Function) -> Self:
        """Of the same structure, and sharing nothing."""
        held = self._held
        store = Store(function(held.data), held.store.marks)
        return self._new(Held(held.pattern, store, None, held.diagonals), self._kind)

    def _labelled(self, labels: Marked) -> Any:
        entries = self._dropping().merged(self.format)
        kind = self._kind if self.format in _STORED else kind_of("csr", self._is_array)
        return kind(entries.pattern.matrix(labels.of_entries(entries)), copy=True)

    def _dropping(self) -> Entries:
        """For another format, which gets none of the zeros along a diagonal."""
        return self._entries.without_zeros() if self.format == "dia" else self._entries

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
        # Nothing says what would have become of the hidden zeros, so they are constant from now on.
        rest = cut(held.data[len(old) :])
        # `A.data *= 2` sets what is already there.
        if _is_same(values, old):
            if len(rest):
                held.data[len(old) :] = rest
            return
        store = Store(values, None, held.store.twin)
        if len(rest):
            store = Store(numpy.concatenate([values, rest]), held.store.marks)
        self._state = Held(held.pattern, store, None, held.diagonals)
        self._state.is_merged = held.is_merged

    @property
    def indptr(self) -> Array:
        held = self._shown(COMPRESSED)
        return held.pattern.pointers(self.format == "csc", held.store.shown)

    indices = property(lambda self: self._coordinate(int(self.format == "csr"), COMPRESSED))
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
                self._state = alone(self._entries.merged())
            self._held.is_merged = True
        else:
            self.sort_indices()
            self._held.store.merge(self._held.pattern, self.format)

    def sort_indices(self) -> None:
        if self.format not in COMPRESSED:
            raise AttributeError(f"the {self.format.upper()} format has no sort_indices")
        self._held.store.settles()
        self._held.store.sort(self._held.pattern, self.format)

    def eliminate_zeros(self) -> None:
        held = self._held
        if self.format == "coo":
            with enable_grad():
                self._state = self._with_values(numpy.copy)._held
            self._state.is_merged = held.is_merged
        self._held.store.settles()
        self._held.store.hide(self._held.data != 0)

    def prune(self) -> None:
        """There is never any spare room."""

    # Other formats, and copies

    def asformat(self, format: str | None, copy: bool = False) -> Self:
        if format in (None, self.format):
            return self.copy() if copy else self
        kind = kind_of(format, self._is_array)
        if (self.format, format) in (("coo", "dia"), ("coo", "dok"), ("csr", "lil")):
            self.sum_duplicates()
        if format != "coo":
            return self._new(self._dropping().merged(format), kind)
        if self.format == "csr" and not copy:
            made = self._alias(kind)
        else:
            entries = self._dropping()
            made = self._new(entries._replace(values=entries.values.copy()), kind)
        made._held.is_merged = self.format == "csr" and self._is_merged()
        return made

    tocsr, tocsc, tocoo, todia, tolil, todok = map(_converting, (*_STORED, "dia", "lil", "dok"))

    def transpose(self, axes: Any = None, copy: bool = False) -> Self:
        if axes is not None and tuple(axes) != tuple(range(self.ndim))[::-1]:
            raise ValueError(f"transpose: a sparse matrix can only swap its axes, got {axes}")
        format = {"csr": "csc", "csc": "csr"}.get(self.format, self.format)
        kind = kind_of(format, self._is_array) if self.ndim > 1 else self._kind
        if self.format in _STORED and not copy:
            return self._alias(kind, self._held.pattern.T)
        pattern, values, marks = self._entries
        return self._new(Entries(pattern.T, values.copy(), marks), kind)

    T = property(transpose)

    def getH(self) -> Any:
        return self.T.conj()

    def toarray(self, order: str | None = None) -> Any:
        pattern, values, _ = self._entries
        places = numpy.ravel_multi_index(pattern.coords, self.shape)
        dense = summed(values, places, math.prod(self.shape)).reshape(self.shape)
        return asarray(dense, order=order or ("F" if self.format == "csc" else "C"))

    def todense(self, order: str | None = None) -> Any:
        return self._dense(self.toarray(order))

    def __copy__(self) -> Self:
        made = self._alias(self._kind)
        made._held.is_merged = self._held.is_merged
        return made

    def copy(self) -> Self:
        return self._with_values(numpy.copy)

    def astype(self, dtype: Any, casting: Any = "unsafe", copy: bool = True) -> Any:
        if dtype == self.dtype:
            return self.copy() if copy else self
        made = self._with_values(lambda values: values.astype(dtype, casting=casting))
        made.sum_duplicates()
        return made
