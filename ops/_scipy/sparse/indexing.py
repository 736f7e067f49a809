"""Reading, writing and rearranging the entries of a live sparse matrix."""

from __future__ import annotations

import operator
from typing import Any

import numpy
from scipy import sparse

from dispatch.autograd import enable_grad
from ops._core.convert import asarray
from ops._scipy.border import Function, constant, refuse_replay
from ops._scipy.operators import Array
from ops._scipy.sparse.entries import Pattern
from ops._scipy.sparse.formats import COMPRESSED, LISTED, Draft, Stored, alone, kind_of
from ops._scipy.sparse.storage import Entries, Marked


def _moving(name: str) -> Function:
    def method(self: Stored, *args: Any, **options: Any) -> Any:
        return self._moved(
            operator.methodcaller(name, *constant(args), **constant(options)), [self]
        )

    return method


class Indexed(Stored):
    """SciPy does the indexing, on labels that stand for the values."""

    _reshaped, diagonal, getrow, getcol = map(_moving, ("reshape", "diagonal", "getrow", "getcol"))

    def reshape(self, *shape: Any, copy: bool = False, **options: Any) -> Any:
        made = self._reshaped(*shape, **options)
        return self.asformat(None, copy) if made.shape == self.shape else made

    def resize(self, *shape: Any) -> None:
        self._state = self._moved(lambda table: table.resize(*shape) or table, [self])._held

    def _draft(self) -> Draft:
        if not isinstance(self._state, Draft):
            labels = Marked()
            with enable_grad():
                self._state = Draft(kind_of("lil", self._is_array)(self._labelled(labels)), labels)
        return self._state

    def __getitem__(self, key: Any) -> Any:
        refuse_replay("sparse matrices")
        if isinstance(self._state, Draft) or self.format in LISTED:
            table, labels = self._draft()
            found = self._from_labels(table[constant(key)], labels)
            if not isinstance(found, Stored):
                return found
            entries = found._entries.merged(self.format)
            return self._new(
                entries.without_zeros() if self.format in LISTED else entries, self._kind
            )
        return self._moved(operator.itemgetter(constant(key)), [self])

    def _labels_for(self, value: Any) -> Any:
        dtype, labels = self.dtype, self._draft().labels
        if dtype.kind not in "fc":
            raise TypeError(
                f"storing a value in a sparse matrix of {dtype} would lose the gradient"
            )
        if sparse.issparse(value):
            return self._of(value).astype(dtype)._labelled(labels)
        return labels.of(asarray(value, dtype))[()]

    def _numbers(self, key: Any) -> Any:
        self._held.store.settles()
        found = self._held.pattern.numbered[key]
        return found.toarray() if sparse.issparse(found) else numpy.asarray(found)

    def _overwrote(self, key: Any, value: Any, is_partly: bool = True) -> bool:
        """Whether the key has only entries that are stored. Those are written where they are, as in
        SciPy, so that `data` and a transpose see it. If `is_partly`, so they are in any case."""
        if isinstance(self._state, Draft) or self.format not in COMPRESSED:
            return False
        if self.dtype.kind not in "fc":
            return False
        if ((found := self._numbers(key)) < 0).any():
            self.sum_duplicates()
            found = self._numbers(key)
        held = self._held
        is_stored = (found > 0) & (found <= (held.store.shown or len(held.data)))
        is_stored &= held.store.shown != 0
        is_dense = not sparse.issparse(value)
        value = asarray(value if is_dense else self._of(value).toarray(), self.dtype)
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
        self._state = alone(Entries(Pattern(coords, self.shape), values, marks))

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
