"""The pure operators that views and writes become, and their gradients.

The gradient of a read is kept as a piece, so backward costs only the elements that were touched.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from dispatch import Layout, Region
from dispatch.autograd.engine import Sparse
from dispatch.operators import ROLES
from dispatch.tensor import device_of, from_number, make_view
from ops._core import gpu
from ops._core.base import Tensor
from ops._core.convert import asarray, convert
from ops._core.library import define
from ops._primitives.creation import filled
from ops._primitives.index_kernels import put, put_meta
from ops._primitives.joining import join
from ops._primitives.views import imag, real, reshape, strided

copy_ = define("copy_(Tensor(a!) x, Tensor source) -> Tensor(a!)", role="copy")
index_put_ = define(
    "index_put_(Tensor(a!) x, Index index, Tensor? values, str? combine=None) -> Tensor(a!)",
    kernel=put,
    cuda=gpu.indexing.kernel("put"),
    meta=put_meta,
)

# An overlapping view is added slice by slice if it has so few slices, or slices so large.
_FEW_SLICES = 4
_LARGE_SLICE = 1024
# A loop over elements has too many regions to keep.
_MOST_REMEMBERED = 64


def overwritable(grad: Tensor, layout: Layout) -> Tensor:
    """A gradient that backward owns, as a base that a region of `layout` can be written in."""
    if grad.layout != layout or (grad.requires_grad and grad.is_leaf):
        return convert(grad, layout)
    return grad


def check_linear(region: Region) -> None:
    """Refuse a view whose elements are not whole numbers of the base, but other bits of it."""
    if region.is_in_whole_elements():
        return
    base, view = region.base, region.view
    unit = base.itemsize // 2 if base.dtype.kind == "c" else base.itemsize
    if base.dtype.char.lower() != view.dtype.char.lower() or (
        math.gcd(region.offset, *_moving_strides(view, view.shape)) % unit
    ):
        raise NotImplementedError(
            f"backward: the view {region} reinterprets the bits of {base}, so it has no derivative"
        )


def linear_in(names: str) -> Callable[..., str]:
    """The `linear=` rule of an operator on a region."""

    def rule(base: Tensor, region: Region, *_: Any) -> str:
        check_linear(region)
        return names

    return rule


def add_at_offsets(total: Tensor, offsets: Tensor, values: Tensor) -> None:
    """Add each value at a distance in bytes from the start of a base."""
    size = values.itemsize
    # A complex view of a real base may start at any of its elements.
    if values.dtype.kind == "c":
        add_at_offsets(total, offsets, real(values))
        add_at_offsets(total, offsets + size // 2, imag(values))
        return
    memory = strided(total, Layout((total.nbytes // size,), values.dtype), 0)
    index_put_(memory, (offsets // size,), values, "add")


@functools.lru_cache(maxsize=256)
def overlapping_axes(view: Layout) -> Sequence[int]:
    """Axes, short ones by choice, such that fixing them leaves no element in two places."""
    if view.dense:
        return []
    shape, strides = view.shape, view.strides
    kept: list[tuple[int, int]] = []
    dropped = []
    for axis in sorted(range(view.ndim), key=shape.__getitem__, reverse=True):
        if shape[axis] == 1:
            break
        trial, reach = sorted([*kept, (abs(strides[axis]), shape[axis])]), view.itemsize
        for step, size in trial:
            if step < reach:
                dropped.append(axis)
                break
            reach += step * (size - 1)
        else:
            kept = trial
    return dropped


class Piece(Sparse):
    """The gradient of part of a tensor."""

    grad: Tensor

    def add_to(self, total: Tensor) -> Tensor:
        raise NotImplementedError

    def within(self, region: Region) -> Piece:
        """This gradient of a view, as one of its base."""
        return RegionPiece(self.total(None, [self], region.view.compact()), region)

    def total(self, dense: Tensor | None, parts: Sequence[Piece], layout: Layout) -> Tensor:
        size = self.size if len(parts) == 1 else sum([part.size for part in parts])
        if 2 * size >= layout.size and (merged := _by_region(parts)) is not None:
            parts = list(merged.values())
            if (whole := _assembled(merged)) is not None:
                return whole if dense is None else dense + whole
        total = filled(layout.compact(), 0, self.grad.device) if dense is None else dense
        for part in parts:
            total = part.add_to(total)
        return total


class RegionPiece(Piece):
    def __init__(self, grad: Tensor, region: Region) -> None:
        check_linear(region)
        view = region.view
        if not view.dense and 0 in view.strides:
            repeated = tuple(
                k for k, step in enumerate(view.strides) if not step and view.shape[k] != 1
            )
            if repeated:
                grad = ROLES.sum(grad, repeated, True, grad.dtype)
                region = Region(
                    region.base, Layout(grad.shape, view.dtype, view.strides), region.offset
                )
        self.grad, self.size, self.region = grad, grad.size, region

    def add_to(self, total: Tensor) -> Tensor:
        region = self.region
        view, total = region.view, overwritable(total, region.base)
        part = make_view(total, view, region.offset)
        if not (axes := overlapping_axes(view)):
            part += self.grad
            return total
        count = math.prod(view.shape[axis] for axis in axes)
        if count > max(_FEW_SLICES, view.size // _LARGE_SLICE):
            offsets = asarray(view.offsets() + region.offset, device=total.device)
            add_at_offsets(total, offsets, self.grad)
            return total
        choices = [range(size) if k in axes else [slice(None)] for k, size in enumerate(view.shape)]
        for key in itertools.product(*choices, [...]):
            part[key] += self.grad[key]
        return total


def _inverted(grad: Tensor, region: Region) -> Tensor:
    """The base's gradient from that of a view which has each element once: again a view."""
    base, view = region.base, region.view
    found = Region(view, base).translate(grad.strides)
    if found is None:
        grad, found = convert(grad, view), (0, base.strides)
    inverse: Tensor = strided(grad, Layout(base.shape, base.dtype, found[1]), found[0])
    return inverse


def _moving_strides(layout: Layout, shape: Sequence[int]) -> list[int]:
    return [stride for stride, size in zip(layout.strides, shape, strict=True) if size > 1]


def _as_slabs(regions: tuple[Region, ...]) -> tuple[int, list[tuple[int | None, Layout]]] | None:
    """The axis along which the regions lie side by side, if they do; and the slabs in order. Each
    is the number of a region, or None for a gap, with its layout."""
    base, boxes = regions[0].base, []
    for region in regions:
        if (box := region.box()) is None:
            return None
        shape = tuple(map(len, box))
        if _moving_strides(base, shape) != _moving_strides(region.view, region.view.shape):
            return None
        boxes.append(box)
    axes = {axis for box in boxes for axis, size in enumerate(base.shape) if len(box[axis]) != size}
    if len(axes) != 1:
        return None
    (axis,) = axes

    def slab(length: int) -> Layout:
        shape = (*base.shape[:axis], length, *base.shape[axis + 1 :])
        return Layout(shape, base.dtype, order=base.order)

    slabs: list[tuple[int | None, Layout]] = []
    done = 0
    for number in sorted(range(len(boxes)), key=lambda each: boxes[each][axis].start):
        span = boxes[number][axis]
        if span.start < done:
            return None
        slabs += [(None, slab(span.start - done)), (number, slab(len(span)))]
        done = span.stop
    slabs.append((None, slab(base.shape[axis] - done)))
    return axis, [(number, layout) for number, layout in slabs if layout.size or number is not None]


_remembered_slabs = functools.lru_cache(maxsize=256)(_as_slabs)


def _concatenated(grads: dict[Region, Tensor]) -> Tensor | None:
    """Slabs along one axis, side by side, so that one loop writes them all with no zero-fill."""
    arrange = _remembered_slabs if len(grads) <= _MOST_REMEMBERED else _as_slabs
    if (found := arrange(tuple(grads))) is None:
        return None
    axis, slabs = found
    given, pieces = list(grads.values()), []
    for number, layout in slabs:
        piece = filled(layout, 0, given[0].device) if number is None else given[number]
        pieces.append(piece if piece.shape == layout.shape else reshape(piece, layout.shape))
    joined: Tensor = join(pieces, axis)
    return joined


def _by_region(parts: Sequence[Piece]) -> dict[Region, RegionPiece] | None:
    """One piece for each region, since their sum fuses with what made them and a write does not."""
    merged: dict[Region, RegionPiece] = {}
    for part in parts:
        if not isinstance(part, RegionPiece):
            return None
        first = merged.get(part.region)
        merged[part.region] = RegionPiece(first.grad + part.grad, part.region) if first else part
    return merged


def _assembled(parts: dict[Region, RegionPiece]) -> Tensor | None:
    """The whole gradient with no write, if the pieces lie in the base in a simple way."""
    grads = {region: part.grad for region, part in parts.items()}
    wholes = [
        _inverted(grads.pop(region), region)
        for region in list(grads)
        if region.view.dense
        and region.view.code == region.base.code
        and region.view.size == region.base.size > 0
    ]
    if grads:
        if (rest := _concatenated(grads)) is None:
            return None
        wholes.append(rest)
    return sum(wholes[1:], wholes[0])


def _of_view(grad: Any, region: Region) -> Sparse:
    return RegionPiece(grad, region) if isinstance(grad, Tensor) else grad.within(region)


view_copy = define(
    "as_strided_copy(Tensor base, Region region) -> Tensor",
    role="view_copy",
    derivative=_of_view,
    linear=linear_in("base"),
)


def _without_region(grad: Tensor, region: Region) -> Tensor:
    check_linear(region)
    grad = overwritable(grad, region.base)
    copy_(
        make_view(grad, region.view, region.offset),
        from_number(0, region.view.code, device_of(grad)),
    )
    return grad


def _of_region(grad: Tensor, region: Region) -> Any:
    check_linear(region)
    return view_copy(grad, region)


define(
    "as_strided_scatter(Tensor base, Region region, Tensor source) -> Tensor",
    role="scatter",
    scatter_of=copy_,
    derivative={"base": _without_region, "source": _of_region},
    linear=linear_in("base source"),
)
