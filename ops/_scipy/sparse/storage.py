"""What a sparse matrix of live values holds, and shares with its transpose and other aliases.

A value that happens to be zero still has a gradient. So where SciPy drops zeros, as in a sum, they
are kept here and *hidden*: `nnz` and `data` leave them out. They are told by *marks*, one for each
value, which are zero where SciPy would store nothing. Nobody reads those until `data` is asked for,
as a batch has no one answer.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy
from scipy import sparse

from dispatch.autograd import enable_grad
from dispatch.autograd.node import cut
from dispatch.kernels.transforming import is_batched
from ops._core.convert import as_tensor
from ops._scipy.border import constant
from ops._scipy.operators import Array, Labels
from ops._scipy.sparse.entries import Pattern, summed


class Entries(NamedTuple):
    pattern: Pattern
    values: Any
    # None if nothing is hidden.
    marks: Any = None

    def merged(self, format: str = "csr") -> Entries:
        return self.gathered(*self.pattern.merged(format))

    def gathered(self, pattern: Pattern, places: Array | None) -> Entries:
        """With each value added to its place in another pattern. None leaves them as they are."""
        if places is None:
            return Entries(pattern, self.values.copy(), self.marks)
        size = len(pattern.coords[0])
        marks = None if self.marks is None else summed(self.marks != 0, places, size)
        return Entries(pattern, summed(self.values, places, size), marks)

    def without_zeros(self) -> Entries:
        return self._replace(marks=cut(self.values))

    def all_marks(self) -> Any:
        return as_tensor(numpy.ones(len(self.values), bool)) if self.marks is None else self.marks


class Store:
    """The values that aliases share. For the DIA format, `values` has a row for each diagonal.

    As in SciPy they move in place, so the tensor that they came from goes on sharing them. Its
    indices must move with it: `twin` is one of SciPy's matrices on those arrays.
    """

    def __init__(self, values: Any, marks: Any, twin: Any = None) -> None:
        self.values, self.marks, self.twin = values, marks, twin
        # Whether zeros were hidden where that tensor can still write to them.
        self.is_exposed = False
        # Once `data` has been asked for, the hidden values lie beyond this many.
        self.shown: int | None = None
        # How the values have been moved or merged. Each alias catches up with its own pattern.
        self.orders: list[Array] = []

    def tensors(self) -> tuple[Any, ...]:
        return (self.values,) if self.marks is None else (self.values, self.marks)

    def _write(self, values: Any) -> None:
        """To the first of the places."""
        base = self.values if self.values.base is None else self.values.base
        if base.requires_grad and base.is_leaf:
            raise RuntimeError(
                "this call reorders a sparse matrix's values in place, and they are a leaf's; make "
                "the matrix with copy=True"
            )
        self.values[: len(values)] = values

    def _reorder(self, order: Array) -> None:
        with enable_grad():
            self._write(self.values[order])
        self.marks = None if self.marks is None else self.marks[order]
        self.orders.append(order)

    def _on_twin(self, method: str, values: Any = True) -> None:
        if self.twin is not None:
            self.twin.data[:] = values
            getattr(self.twin, method)()

    def sort(self, pattern: Pattern, format: str) -> None:
        """After `settles`. The hidden values stay last."""
        keys = [*pattern.coords[:: -1 if format == "csr" else 1]]
        if self.shown is not None:
            keys.append(numpy.arange(len(self.values)) >= self.shown)
        if (numpy.diff(order := numpy.lexsort(keys)) != 1).any():
            self._reorder(order)
            self._on_twin("sort_indices")

    def merge(self, pattern: Pattern, format: str) -> None:
        """After `sort`."""
        merged, places = pattern.merged(format)
        if places is None:
            return
        with enable_grad():
            entries = Entries(pattern, self.values, self.marks).gathered(merged, places)
            self._write(entries.values)
            self.values, self.marks = self.values[: len(entries.values)], entries.marks
        order = numpy.empty(len(merged.coords[0]), numpy.intp)
        order[places] = numpy.arange(len(pattern.coords[0]))
        self.orders.append(order)
        self.shown = None
        self.settles()
        self._on_twin("sum_duplicates")

    def hide(self, is_kept: Any) -> None:
        """After `settles`."""
        before = self.marks, self.shown
        self.marks = is_kept if self.marks is None else is_kept & (self.marks != 0)
        self.shown = None
        try:
            is_known = self.settles()
        except RuntimeError:
            self.marks, self.shown = before
            raise
        if is_known:
            self.is_exposed = self.shown != len(self.values)
            self._on_twin("eliminate_zeros", constant(is_kept)[: before[1]])

    def settles(self) -> bool:
        """Whether it has marks that can be read. If so, they now have been."""
        if is_known := self.marks is not None and not is_batched(self.marks):
            self.settle()
        return is_known

    def settle(self) -> None:
        if self.marks is None or self.shown is not None:
            return
        is_hidden = constant(self.marks == 0)
        if (is_hidden[:-1] > is_hidden[1:]).any():
            self._reorder(is_hidden.argsort(stable=True))
        self.shown = int((~is_hidden).sum())


class Diagonals(NamedTuple):
    offsets: Array
    # The flat place of each entry in the store.
    places: Array


class Held:
    """One matrix's part in a store: `real` or `imag` of the values, or else all."""

    def __init__(
        self,
        pattern: Pattern,
        store: Store,
        part: Callable[[Any], Any] | None = None,
        diagonals: Diagonals | None = None,
    ) -> None:
        self._pattern, self._moves = pattern, len(store.orders)
        self.store, self.part, self.diagonals = store, part, diagonals
        # SciPy's `has_canonical_format`, for the COO format.
        self.is_merged = False

    @property
    def pattern(self) -> Pattern:
        for order in self.store.orders[self._moves :]:
            coords = tuple(each[order] for each in self._pattern.coords)
            self._pattern, self._moves = Pattern(coords, self._pattern.shape), self._moves + 1
        return self._pattern

    @property
    def data(self) -> Any:
        """What a write goes to."""
        return self.part(self.store.values) if self.part else self.store.values

    def entries(self) -> Entries:
        if self.store.is_exposed:
            data, marks = self.data, self.store.marks
            return Entries(self.pattern, numpy.where(marks, data, data - cut(data)), marks)
        if self.diagonals is None:
            return Entries(self.pattern, self.data, self.store.marks)
        return Entries(self.pattern, self.data.ravel()[self.diagonals.places])


def of_diagonals(data: Any, offsets: Any, shape: Any) -> Held:
    """It reads `data` at each use, and so shares it, as SciPy's DIA format does."""
    data = numpy.atleast_2d(data)
    table = sparse.dia_array((numpy.arange(1, data.size + 1).reshape(data.shape), offsets), shape)
    flat = table.tocoo()
    diagonals = Diagonals(table.offsets.copy(), flat.data - 1)
    return Held(Pattern(flat.coords, flat.shape), Store(data, None), None, diagonals)


class Marked(Labels):
    """Labels that say where the marks have gone too."""

    def __init__(self) -> None:
        super().__init__()
        self._marks: dict[int, Any] = {}

    def of_entries(self, entries: Entries) -> Array:
        if entries.marks is not None:
            self._marks[len(self.pieces)] = entries.marks
        return self.of(entries.values)

    def of_dense(self, data: Any) -> Array:
        labels = self.of(data)
        self._marks[len(self.pieces) - 1] = cut(self.pieces[-1])
        return labels

    def marks(self, labels: Array) -> Any:
        if not self._marks:
            return None
        # An assignment adds a piece, so most may be of one element, and have no marks.
        pieces, done = [], 0
        for piece, marks in self._marks.items():
            pieces += [numpy.ones(self.starts[piece] - done, bool), marks != 0]
            done = self.starts[piece + 1]
        pieces.append(numpy.ones(self.starts[-1] - done, bool))
        return numpy.concatenate(pieces)[labels.astype(numpy.intp)]
