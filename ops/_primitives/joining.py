"""Concatenation and stacking."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import Any

import numpy
from numpy.lib.array_utils import normalize_axis_index

from dispatch import Layout
from dispatch.rules.expression import NUMBERS
from dispatch.storage import allocate, copy_pieces
from dispatch.tensor import wrap
from ops._core.base import Tensor
from ops._core.convert import as_dtype, as_tensors, cast
from ops._core.library import define
from ops._core.overlap import may_share_memory
from ops._core.quick import check_room
from ops._primitives.creation import as_integer, laid_out
from ops._ufunc import check_cast, deliver, writable

__all__ = ["concat", "concatenate", "stack"]

# A growing list would fill the cache with long keys.
_MOST_REMEMBERED = 16


def _joined_order(layouts: Sequence[Layout]) -> list[int] | None:
    """NumPy's choice: an axis moves outward only if every piece that spans both axes agrees."""
    if any(layout.contiguous and 1 not in layout.shape and layout.size for layout in layouts):
        return None
    order: list[int] = []
    for axis in range(layouts[0].ndim):
        place = axis
        for probe in reversed(range(axis)):
            votes = [
                abs(layout.strides[axis]) > abs(layout.strides[order[probe]])
                for layout in layouts
                if 1 not in (layout.shape[axis], layout.shape[order[probe]])
            ]
            if not all(votes):
                break
            place = probe if votes else place
        order.insert(place, axis)
    return order


def _joined(pieces: Sequence[Layout], axis: int) -> Layout:
    if not pieces:
        raise ValueError("need at least one array to concatenate")
    shapes = [piece.shape for piece in pieces]
    first = shapes[0]
    if not 0 <= axis < len(first):
        raise ValueError(f"axis {axis} is out of bounds for shape {first}")
    for shape in shapes:
        if len(shape) != len(first) or (shape[:axis], shape[axis + 1 :]) != (
            first[:axis],
            first[axis + 1 :],
        ):
            raise ValueError(f"shapes must match except on axis {axis}, got {first} and {shape}")
    joined = (*first[:axis], sum(shape[axis] for shape in shapes), *first[axis + 1 :])
    dtype = numpy.result_type(*{piece.dtype for piece in pieces})
    return Layout(joined, dtype, order=_joined_order(pieces))


_remembered = lru_cache(maxsize=256)(_joined)


def _joined_layout(pieces: Sequence[Tensor], axis: int) -> Layout:
    find = _remembered if len(pieces) <= _MOST_REMEMBERED else _joined
    return find(tuple([piece.layout for piece in pieces]), axis)


def _parted(grad: Tensor, pieces_layout: Sequence[Layout], axis: int) -> list[Tensor]:
    cuts = accumulate((layout.shape[axis] for layout in pieces_layout), initial=0)
    return [grad[(*[slice(None)] * axis, slice(*span))] for span in pairwise(cuts)]


def _join_on_gpu(xp: Any, pieces: tuple[Any, ...], axis: int) -> Any:
    """CuPy's result is always in C order, while NumPy's follows the pieces."""
    values = [xp.device.view(piece) for piece in pieces]
    result = allocate(xp.device, _joined_layout([wrap(each, each.layout) for each in values], axis))
    copy_pieces(values, axis, result)
    return wrap(result)


join = define(
    "concatenate(Tensor[] pieces, int axis) -> Tensor",
    role="concatenate",
    linear="pieces",
    kernel=lambda xp, pieces, axis: xp.concatenate(pieces, axis),
    cuda=_join_on_gpu,
    meta=_joined_layout,
    derivative={"pieces": _parted},
)


def _weak_dtype(given: Any, pieces: list[Tensor]) -> Any:
    """The common dtype, if it must be fixed since some pieces were Python numbers."""
    items = [x if type(x) in NUMBERS else each.dtype for x, each in zip(given, pieces, strict=True)]
    return numpy.result_type(*items) if any(type(item) in NUMBERS for item in items) else None


def _written_in_turn(out: Tensor, pieces: list[Tensor], result: Tensor, axis: int) -> bool:
    """If `out` overlaps a piece, does as NumPy does: later pieces see the earlier ones' writes."""
    if out.shape != result.shape or not any(may_share_memory(out, each) for each in pieces[1:]):
        return False
    for part, piece in zip(
        _parted(out, [each.layout for each in pieces], axis), pieces, strict=True
    ):
        part[...] = piece
    return True


def concatenate(
    arrays: Any,
    /,
    axis: int | None = 0,
    out: Any = None,
    *,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    pieces = as_tensors(arrays)
    if out is not None:
        if dtype is not None:
            raise TypeError("concatenate: takes out or dtype, not both")
        dtype = writable("concatenate", out, *pieces).dtype
    if axis is None:
        if dtype is None and (weak := _weak_dtype(arrays, pieces)) is not None:
            pieces = [cast(piece, weak) for piece in pieces]
        pieces, axis = [piece.ravel() for piece in pieces], 0
    if not pieces or not pieces[0].ndim:
        raise ValueError("concatenate: needs at least one array, of at least one dimension")
    axis, given = normalize_axis_index(as_integer(axis), pieces[0].ndim, "concatenate"), pieces
    if dtype is None and casting != "same_kind":
        dtype = numpy.result_type(*{piece.dtype for piece in pieces})
    if dtype is not None:
        dtype = as_dtype(dtype)
        for piece in pieces:
            check_cast("concatenate", piece.dtype, dtype, casting)
        pieces = [cast(piece, dtype) for piece in pieces]
    result = join(tuple(pieces), axis)
    check_room(result.layout, result.device)
    if dtype is not None and out is None:
        # The order follows the pieces as they were given.
        order = _joined_order([each.layout for each in given])
        result = laid_out(result, Layout(result.shape, dtype, order=order))
    if out is None or not _written_in_turn(writable("concatenate", out), given, result, axis):
        return deliver("concatenate", result, out)
    return out


concat = concatenate


def stack(
    arrays: Any, axis: int = 0, out: Any = None, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    pieces = as_tensors(arrays)
    shapes = {piece.shape for piece in pieces}
    if len(shapes) != 1:
        raise ValueError(f"stack: needs one or more arrays of the same shape, got {sorted(shapes)}")
    axis = normalize_axis_index(axis, pieces[0].ndim + 1, "stack")
    key = (*[slice(None)] * axis, None)
    return concatenate([piece[key] for piece in pieces], axis, out, dtype=dtype, casting=casting)
