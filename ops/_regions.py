"""The pure operators that views and writes become, and their gradients.

The gradient of a read is kept as a piece, so backward costs only the elements that were touched.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from dispatch import Layout, Region
from dispatch.autograd.engine import Sparse
from dispatch.operators import ROLES
from ops._convert import asarray, convert
from ops._creation import filled
from ops._joining import join
from ops._library import define
from ops._tensor import Tensor
from ops._views import reshape, strided

copy_ = define("copy_(Tensor(a!) x, Tensor source) -> Tensor(a!)", role="copy")


def overwritable(grad: Tensor, layout: Layout) -> Tensor:
    """A gradient that backward owns, as a base that a region of `layout` can be written in."""
    fresh: Tensor = convert(grad, layout) if grad.requires_grad or grad.layout != layout else grad
    return fresh


def _check_linear(region: Region) -> None:
    kinds = {region.base.dtype.char.lower(), region.view.dtype.char.lower()}
    if len(kinds) > 1:
        raise NotImplementedError(
            f"backward: a view of {region.base.dtype} as {region.view.dtype} has no derivative"
        )


class Piece(Sparse):
    """The gradient of part of a tensor."""

    def __init__(self, grad: Tensor) -> None:
        self.grad = grad
        self.size = grad.size

    def add_to(self, total: Tensor) -> Tensor:
        raise NotImplementedError

    def total(self, dense: Tensor | None, parts: Sequence[Piece], layout: Layout) -> Tensor:
        if (whole := _assembled(parts)) is not None:
            return whole if dense is None else dense + whole
        total = filled(layout.compact(), 0, self.grad.device) if dense is None else dense
        for part in parts:
            total = part.add_to(total)
        return total


class RegionPiece(Piece):
    def __init__(self, grad: Tensor, region: Region) -> None:
        _check_linear(region)
        view = region.view
        if 0 in view.strides:
            repeated = tuple(
                k for k, step in enumerate(view.strides) if not step and view.shape[k] != 1
            )
            if repeated and view.size:
                grad = ROLES.sum(grad, repeated, True, grad.dtype)
                region = Region(
                    region.base, Layout(grad.shape, view.dtype, view.strides), region.offset
                )
        super().__init__(grad)
        self.region = region

    def add_to(self, total: Tensor) -> Tensor:
        view, offset = self.region.view, self.region.offset
        total = overwritable(total, self.region.base)
        if view.overlaps_itself():
            from ops._indexing import update_at

            memory = strided(total, Layout((total.nbytes // view.itemsize,), view.dtype), 0)
            places = asarray((view.offsets() + offset) // view.itemsize, device=total.device)
            update_at("add", memory, places, self.grad)
        else:
            part = strided(total, view, offset)
            part += self.grad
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


def _concatenated(grads: dict[Region, Tensor]) -> Tensor | None:
    """Slabs along one axis, side by side, so that one loop writes them all with no zero-fill."""
    slabs, axes = [], set()
    for region, grad in grads.items():
        base, box = region.base, region.box()
        if box is None:
            return None
        shape = tuple(map(len, box))
        if _moving_strides(base, shape) != _moving_strides(region.view, region.view.shape):
            return None
        axes |= {axis for axis in range(base.ndim) if shape[axis] != base.shape[axis]}
        slabs.append((box, grad if grad.shape == shape else reshape(grad, shape)))
    if len(axes) != 1:
        return None
    (axis,) = axes
    slabs.sort(key=lambda slab: slab[0][axis].start)
    pieces: list[Tensor | None] = []
    done = 0
    for box, piece in [*slabs, ([range(base.shape[axis], 0)] * base.ndim, None)]:
        if box[axis].start < done:
            return None
        if box[axis].start > done:
            gap = (*base.shape[:axis], box[axis].start - done, *base.shape[axis + 1 :])
            pieces.append(filled(Layout(gap, base.dtype, order=base.order), 0, slabs[0][1].device))
        pieces.append(piece)
        done = box[axis].stop
    joined: Tensor = join(pieces[:-1], axis)
    return joined


def _assembled(parts: Sequence[Piece]) -> Tensor | None:
    """The whole gradient with no write, if the pieces fill most of the base in a simple way."""
    regions = [part for part in parts if isinstance(part, RegionPiece)]
    if (
        len(regions) != len(parts)
        or 2 * sum(part.size for part in parts) < regions[0].region.base.size
    ):
        return None
    grads: dict[Region, Tensor] = {}
    for part in regions:
        grads[part.region] = grads[part.region] + part.grad if part.region in grads else part.grad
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


view_copy = define(
    "as_strided_copy(Tensor base, Region region) -> Tensor",
    role="view_copy",
    derivative=lambda grad, region: RegionPiece(grad, region),
)


def _without_region(grad: Tensor, region: Region) -> Tensor:
    _check_linear(region)
    grad = overwritable(grad, region.base)
    strided(grad, region.view, region.offset)[...] = 0
    return grad


def _of_region(grad: Tensor, region: Region) -> Any:
    _check_linear(region)
    return view_copy(grad, region)


define(
    "as_strided_scatter(Tensor base, Region region, Tensor source) -> Tensor",
    role="scatter",
    scatter_of=copy_,
    derivative={"base": _without_region, "source": _of_region},
)
