"""A region as the slices, transposes, reshapes and broadcasts that give it.

A region has only strides and an offset, whatever views made it. This finds plain steps with the
same result, for printed graphs and for back ends that have no strides:

    x.T[1:, ::2]              is   [::2, 1:] and a transpose
    x.reshape(6, 2)[:, 0]     is   a reshape and [:, 0]
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from dispatch.layout import Region

Shape = tuple[int, ...]


class Step(NamedTuple):
    """`shape` is that of its result. `detail` depends on the kind:

    "slice"       for each axis a range of its indices, or one index, which drops the axis
    "transpose"   the axes, as NumPy takes them
    "pad"         none: the last axis grows, by elements that later steps leave out
    "reshape", "broadcast"   none
    """

    kind: str
    shape: Shape
    detail: tuple[Any, ...] = ()


class _Axis(NamedTuple):
    """An axis of the view that moves through the base. The stride is in elements."""

    place: int
    size: int
    stride: int


class _Chain:
    """Steps so far, without those that change nothing."""

    def __init__(self, shape: Shape) -> None:
        self.first = self.shape = shape
        self.steps: list[Step] = []

    def add(self, kind: str, shape: Sequence[int], detail: Sequence[Any] = ()) -> None:
        self.shape = tuple(shape)
        self.steps.append(Step(kind, self.shape, tuple(detail)))

    def reshape(self, shape: Sequence[int]) -> None:
        if self.steps and self.steps[-1].kind == "reshape":
            self.steps.pop()
            self.shape = self.steps[-1].shape if self.steps else self.first
        if tuple(shape) != self.shape:
            self.add("reshape", shape)

    def transpose(self, axes: Sequence[int]) -> None:
        if list(axes) != sorted(axes):
            self.add("transpose", [self.shape[axis] for axis in axes], axes)

    def slice(self, key: Sequence[range | int]) -> None:
        if list(key) != list(map(range, self.shape)):
            self.add("slice", [len(each) for each in key if isinstance(each, range)], key)


def _sliced(chain: _Chain, strides: Shape, start: int, axes: list[_Axis]) -> list[_Axis] | None:
    """Add one slice, if each axis runs along one of the chain's. Gives them in their new order."""
    shape = chain.shape
    first = [start // max(stride, 1) % size for size, stride in zip(shape, strides, strict=True)]
    key: list[range | int] = list(first)
    along: dict[int, _Axis] = {}
    for axis in axes:
        fitting = [k for k in range(len(shape)) if shape[k] > 1 and strides[k] <= abs(axis.stride)]
        k = max(fitting, key=strides.__getitem__, default=None)
        if k is None or k in along or axis.stride % strides[k]:
            return None
        step = axis.stride // strides[k]
        indices = range(first[k], first[k] + step * axis.size, step)
        if not 0 <= indices[-1] < shape[k]:
            return None
        key[k], along[k] = indices, axis
    chain.slice(key)
    return [along[k] for k in sorted(along)]


def _reshaped(chain: _Chain, start: int, axes: list[_Axis]) -> list[_Axis] | None:
    """As `_sliced`, after the reshape that the strides suggest. `axes` are slowest first."""
    units = [math.prod(chain.shape)]
    for axis in axes:
        units.append(math.gcd(units[-1], axis.stride))
    units.append(1)
    pairs = [(a // b, b) for a, b in pairwise(units) if a != b]
    chain.reshape([size for size, _ in pairs])
    return _sliced(chain, tuple(stride for _, stride in pairs), start, axes)


def _nested(chain: _Chain, start: int, axes: list[_Axis]) -> list[_Axis] | None:
    """Cut the last axis into rows, once for each axis. Each row must hold all the faster axes."""
    start += sum(axis.stride * (axis.size - 1) for axis in axes if axis.stride < 0)
    chain.reshape([math.prod(chain.shape)])
    for number, axis in enumerate(axes):
        *outer, length = chain.shape
        row, whole = abs(axis.stride), list(map(range, outer))
        reach = 1 + sum(abs(each.stride) * (each.size - 1) for each in axes[number + 1 :])
        if reach > row:
            return None
        # The rows start early if they would otherwise run past the end.
        early = min(max(start + axis.size * row - length, 0), start, row - reach)
        low, high = start - early, start - early + axis.size * row
        if high > length:
            chain.add("pad", [*outer, high])
        chain.slice([*whole, range(low, high)])
        chain.reshape([*outer, axis.size, row])
        start = early
    chain.slice([*[range(axis.size)[:: 1 if axis.stride > 0 else -1] for axis in axes], start])
    return axes


def steps_of(region: Region) -> list[Step] | None:
    """None if the view is empty, reinterprets bits, or has windows that overlap or interleave."""
    base, view = region.base, region.view
    if not view.size or not region.is_in_whole_elements():
        return None
    start, unit = region.offset // base.itemsize, base.itemsize
    axes = [
        _Axis(place, size, stride // unit)
        for place, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True))
        if size > 1 and stride
    ]
    axes.sort(key=lambda axis: -abs(axis.stride))
    chain = _Chain(base.shape)
    found = _sliced(chain, tuple(stride // unit for stride in base.strides), start, axes)
    for attempt in (_reshaped, _nested):
        if found is None:
            chain = _Chain(base.shape)
            chain.transpose(base.order)
            found = attempt(chain, start, axes)
    if found is None:
        return None
    chain.transpose(sorted(range(len(found)), key=lambda k: found[k].place))
    moving = {axis.place for axis in axes}
    chain.reshape([size if place in moving else 1 for place, size in enumerate(view.shape)])
    if chain.shape != view.shape:
        chain.add("broadcast", view.shape)
    return chain.steps


def _entry(indices: range | int, size: int) -> str:
    if isinstance(indices, int):
        return str(indices)
    whole = range(size)[:: 1 if indices.step > 0 else -1]
    start = "" if indices.start == whole.start else indices.start
    stop = "" if indices[-1] + indices.step not in whole else indices[-1] + whole.step
    return f"{start}:{stop}" + f":{indices.step}" * (indices.step != 1)


def described(region: Region) -> str:
    """The steps as NumPy would spell them, or else the strides."""
    steps, shape, text = steps_of(region), region.base.shape, ""
    if steps is None:
        return repr(region)
    for step in steps:
        if step.kind == "slice":
            text += f"[{', '.join(map(_entry, step.detail, shape))}]"
        else:
            name = {"broadcast": "broadcast_to", "pad": "pad_to"}.get(step.kind, step.kind)
            text += f".{name}({', '.join(map(str, step.detail or step.shape))})"
        shape = step.shape
    return text or "[...]"
