"""How backward adds to a region of a gradient, clears one or joins several, by operators."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence

from dispatch import Layout, Region, get_op
from dispatch.operators import ROLES
from dispatch.tensor import device_of, from_number, make_view
from ops._core.base import Tensor
from ops._core.convert import asarray, convert
from ops._primitives.creation import filled
from ops._primitives.joining import join
from ops._primitives.views import imag, real, reshape, strided

# An overlapping view is added slice by slice if it has so few slices, or slices so large.
_FEW_SLICES = 4
_LARGE_SLICE = 1024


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


def add_at_offsets(total: Tensor, offsets: Tensor, values: Tensor) -> None:
    """Add each value at a distance in bytes from the start of a base."""
    size = values.itemsize
    # A complex view of a real base may start at any of its elements.
    if values.dtype.kind == "c":
        add_at_offsets(total, offsets, real(values))
        add_at_offsets(total, offsets + size // 2, imag(values))
        return
    memory = strided(total, Layout((total.nbytes // size,), values.dtype), 0)
    get_op("ops::index_put_")(memory, (offsets // size,), values, "add")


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


def without_repeats(grad: Tensor, region: Region) -> tuple[Tensor, Region]:
    """The gradient of a broadcast view, as that of the view with each element once."""
    view = region.view
    repeated = tuple(k for k, step in enumerate(view.strides) if not step and view.shape[k] != 1)
    grad = ROLES.sum(grad, repeated, True, grad.dtype)
    return grad, Region(region.base, Layout(grad.shape, view.dtype, view.strides), region.offset)


def with_added(total: Tensor, region: Region, grad: Tensor) -> Tensor:
    view, total = region.view, overwritable(total, region.base)
    part = make_view(total, view, region.offset)
    if not (axes := overlapping_axes(view)):
        part += grad
        return total
    count = math.prod(view.shape[axis] for axis in axes)
    if count > max(_FEW_SLICES, view.size // _LARGE_SLICE):
        offsets = asarray(view.offsets() + region.offset, device=total.device)
        add_at_offsets(total, offsets, grad)
        return total
    choices = [range(size) if k in axes else [slice(None)] for k, size in enumerate(view.shape)]
    for key in itertools.product(*choices, [...]):
        part[key] += grad[key]
    return total


def with_cleared(grad: Tensor, region: Region) -> Tensor:
    check_linear(region)
    grad, zero = overwritable(grad, region.base), from_number(0, region.view.code, device_of(grad))
    ROLES.copy(make_view(grad, region.view, region.offset), zero)
    return grad


def inverted(grad: Tensor, region: Region) -> Tensor:
    """The base's gradient from that of a view which has each element once: again a view."""
    base, view = region.base, region.view
    found = Region(view, base).translate(grad.strides)
    if found is None:
        grad, found = convert(grad, view), (0, base.strides)
    inverse: Tensor = strided(grad, Layout(base.shape, base.dtype, found[1]), found[0])
    return inverse


def _moving_strides(layout: Layout, shape: Sequence[int]) -> list[int]:
    return [stride for stride, size in zip(layout.strides, shape, strict=True) if size > 1]


def joined_slabs(base: Layout, axis: int, slabs: list[tuple[int, int, Tensor]]) -> Tensor:
    """Each slab is given with where it starts and stops on the axis, in order. Gaps get zeros."""

    def shape(length: int) -> tuple[int, ...]:
        return (*base.shape[:axis], length, *base.shape[axis + 1 :])

    def gap(length: int) -> list[Tensor]:
        if not length:
            return []
        return [filled(Layout(shape(length), base.dtype, order=base.order), 0, slabs[0][2].device)]

    pieces, done = [], 0
    for start, stop, grad in slabs:
        wanted = shape(stop - start)
        pieces += [*gap(start - done), grad if grad.shape == wanted else reshape(grad, wanted)]
        done = stop
    joined: Tensor = join(pieces + gap(base.shape[axis] - done), axis)
    return joined
