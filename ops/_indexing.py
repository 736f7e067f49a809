"""Indexing with arrays and masks, and what may be assigned. Basic indexing is in _tensor.pyx."""

from __future__ import annotations

import operator
from typing import Any

import numpy

from dispatch import Layout, Region
from dispatch.expression import NUMBERS
from dispatch.tensor import is_scalar
from ops._convert import as_tensor, asarray, cast, warn_if_imaginary_is_lost
from ops._elementwise import select_where
from ops._library import define
from ops._regions import Piece, copy_, overwritable, view_copy
from ops._tensor import Tensor
from ops._views import strided

__all__ = ["nonzero"]

Index = tuple[Any, ...]


def _indexed_layout(x: Any, index: Index) -> Any:
    """NumPy's answer, for stand-ins that take no memory and have one element per index axis."""
    if any(isinstance(entry, Tensor) and entry.dtype == bool for entry in index):
        raise RuntimeError(
            "the shape of a masked result depends on values, which meta tensors lack"
        )
    arrays = [entry for entry in index if isinstance(entry, Tensor)]
    try:
        numpy.broadcast_shapes(*[entry.shape for entry in arrays])
    except ValueError as error:
        raise IndexError(str(error)) from None
    stand_ins = tuple(
        numpy.broadcast_to(numpy.intp(0), entry.shape) if isinstance(entry, Tensor) else entry
        for entry in index
    )
    result = numpy.broadcast_to(numpy.empty((), "V0"), x.shape)[stand_ins]
    return result.shape if isinstance(result, numpy.ndarray) else None, x.dtype


class _IndexPiece(Piece):
    def __init__(self, grad: Tensor, index: Index) -> None:
        super().__init__(grad)
        self.index = index

    def add_to(self, total: Tensor) -> Tensor:
        total = overwritable(total, total.layout.compact()) if total.requires_grad else total
        index_put_(total, self.index, self.grad, "add")
        return total


gather = define(
    "index(Tensor x, Index index) -> Tensor",
    kernel=lambda xp, x, index: x[index],
    meta=_indexed_layout,
    derivative=lambda grad, index: _IndexPiece(grad, index),
)


def _put(xp: Any, x: Any, index: Index, values: Any, combine: str | None) -> None:
    if combine is None:
        x[index] = values
    else:
        getattr(xp, combine).at(x, index, *[] if values is None else [values])


def _put_meta(x: Tensor, index: Index, values: Tensor | None, combine: str | None) -> None:
    if values is not None and not any(isinstance(k, Tensor) and k.dtype == bool for k in index):
        values.layout.broadcast_strides(Layout(_indexed_layout(x, index)[0] or (), bool))


index_put_ = define(
    "index_put_(Tensor(a!) x, Index index, Tensor? values, str? combine=None) -> Tensor(a!)",
    kernel=_put,
    meta=_put_meta,
)


def _last_writes(xp: Any, index: Index, shape: tuple[int, ...]) -> Any:
    # Only the entries that are written are ever touched, so the size of the scratch is no cost.
    scratch = xp.empty(shape, xp.intp)
    marks = scratch[index]
    marks = xp.arange(marks.size).reshape(marks.shape)
    scratch[index] = marks
    return scratch[index] == marks


last_writes = define(
    "last_writes(Index index, int[] shape) -> Tensor",
    kernel=_last_writes,
    meta=lambda index, shape: _indexed_layout(Layout(shape, bool), index),
)


def _check_differentiable(combine: str | None) -> None:
    if combine not in (None, "add", "subtract"):
        raise NotImplementedError(f"backward: {combine}.at has no derivative; add.at has")


def _by_base(grad: Tensor, region: Region, index: Index, combine: str | None) -> Tensor:
    _check_differentiable(combine)
    if combine is None:
        grad = overwritable(grad, region.base)
        strided(grad, region.view, region.offset)[index] = 0
    return grad


def _by_values(grad: Tensor, region: Region, index: Index, combine: str | None) -> Any:
    _check_differentiable(combine)
    picked = gather(view_copy(grad, region), index)
    if combine is not None:
        return picked if combine == "add" else -picked
    if all(entry.dtype == bool for entry in index if isinstance(entry, Tensor)):
        return picked
    return select_where(last_writes(index, region.view.shape), picked, 0)


define(
    "index_scatter(Tensor base, Region region, Index index, Tensor? values, str? combine)"
    " -> Tensor",
    scatter_of=index_put_,
    derivative={"base": _by_base, "values": _by_values},
)

_nonzero = define("nonzero(Tensor x) -> Tensor[]", kernel=lambda xp, x: xp.nonzero(x))


def nonzero(a: Any) -> tuple[Tensor, ...]:
    return tuple(_nonzero(a))


def _entry(entry: Any, x: Tensor) -> Any:
    """One part of a key as an integer, a slice, None, Ellipsis or a tensor."""
    if entry is None or entry is Ellipsis or type(entry) is int:
        return entry
    if type(entry) is slice:
        parts = (entry.start, entry.stop, entry.step)
        return slice(*[None if part is None else operator.index(part) for part in parts])
    if isinstance(entry, Tensor):
        is_integer = is_scalar(entry) and entry.dtype.kind in "iu" and entry.device != "meta"
    else:
        is_integer = hasattr(entry, "__index__") and not isinstance(
            entry, bool | numpy.bool | numpy.ndarray
        )
    if is_integer:
        return operator.index(entry)
    try:
        array = entry if isinstance(entry, Tensor) else asarray(entry, device=x.device)
    except TypeError:
        array = None
    if array is not None and not array.size and isinstance(entry, list | tuple | range):
        array = cast(array, numpy.intp)
    if array is None or array.dtype.kind not in "biu":
        raise IndexError(
            "index: only integers, slices (`:`), ellipsis (`...`), newaxis (`None`) and integer "
            "or boolean arrays are valid indices"
        )
    return array


def _normalised(x: Tensor, key: Any) -> tuple[Index, bool]:
    index = tuple([_entry(entry, x) for entry in (key if isinstance(key, tuple) else (key,))])
    return index, not any(isinstance(entry, Tensor) for entry in index)


def assignable(x: Tensor, value: Any, is_element: bool = False) -> Tensor:
    """What NumPy makes of the right side of an assignment to part of `x`."""
    if not isinstance(value, Tensor | numpy.ndarray):
        value = asarray(value, x.dtype, x.device)
    value = as_tensor(value)
    if is_element and value.ndim:
        raise ValueError("setitem: setting an array element with a sequence")
    warn_if_imaginary_is_lost(value, x.dtype)
    return cast(value, x.dtype)


def get_item(x: Tensor, key: Any) -> Tensor:
    index, is_basic = _normalised(x, key)
    result: Tensor = x[index] if is_basic else gather(x, index)
    return result


def set_item(x: Tensor, key: Any, value: Any) -> None:
    index, is_basic = _normalised(x, key)
    if is_basic:
        x[index] = value
        return
    value, mask = assignable(x, value), index[0]
    if len(index) == 1 and mask.dtype == bool and mask.shape == x.shape and not value.ndim:
        # This form fuses with whatever made the mask.
        copy_(x, select_where(mask, value, x))
    else:
        index_put_(x, index, value)


def update_at(name: str, x: Tensor, key: Any, operand: Any) -> None:
    """`ufunc.at`: apply an operator in place at some indices, once for each time they occur."""
    if type(operand) in NUMBERS:
        operand = asarray(operand, numpy.result_type(x.dtype, operand), x.device)
    index_put_(x, _normalised(x, key)[0], None if operand is None else as_tensor(operand, x), name)
