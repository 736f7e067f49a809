"""Turns a group into loops: one body, with its axes ordered and collapsed."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, product

from dispatch.rules.typed import Body, DType, Instruction
from fusers.common.planning.descriptors import Descriptor, Kind
from fusers.common.planning.grouping import Access, Group
from fusers.common.planning.plan import Loop, Operand, Reduction

# Past this many arrays, results that share nothing are better off in separate loops.
_MAX_STREAMS = 12

Axes = tuple[int, ...]
Store = tuple[Access, Access]
Fold = tuple[int, Access]


def _reach(group: Group, roots: Iterable[Access]) -> set[Access]:
    seen = set(roots)
    stack = list(seen)
    while stack:
        for operand in group.computed.get(stack.pop(), ()):
            if operand not in seen:
                seen.add(operand)
                stack.append(operand)
    return seen


def _independent_parts(group: Group) -> list[tuple[list[Store], list[Fold]]]:
    stores, folds = sorted(group.stores), sorted(group.reductions)
    roots = [what for _, what in (*stores, *folds)]
    arrays = [each for each in _reach(group, roots) if any(each.strides)]
    if len(roots) + sum(each not in group.computed for each in arrays) <= _MAX_STREAMS:
        return [(stores, folds)]
    leaders: dict[Access, Access] = {}

    def leader(access: Access) -> Access:
        while (above := leaders.get(access, access)) != access:
            leaders[access] = leaders.get(above, above)
            access = above
        return access

    for access in arrays:
        for operand in group.computed.get(access, ()):
            if any(operand.strides):
                leaders[leader(access)] = leader(operand)
    parts: dict[Access, tuple[list[Store], list[Fold]]] = {}
    for store in stores:
        parts.setdefault(leader(store[1]), ([], []))[0].append(store)
    for fold in folds:
        parts.setdefault(leader(fold[1]), ([], []))[1].append(fold)
    return list(parts.values())


@functools.lru_cache(maxsize=256)
def split_axes(order: Axes, reduced_axes: Axes) -> tuple[Axes, Axes, Axes]:
    """The outer, reduced and inner axes among `order`, which has no axis of length 1.

    Reduced axes go together, after every kept axis but those that are innermost in memory.
    """
    reduced = tuple(axis for axis in order if axis in reduced_axes)
    inner = order[order.index(reduced[-1]) + 1 :] if reduced else ()
    return tuple(axis for axis in order if axis not in reduced + inner), reduced, inner


def _axis_order(group: Group) -> tuple[list[int], tuple[int, int, int]]:
    moving = tuple(axis for axis in group.order if group.shape[axis] > 1)
    parts = split_axes(moving, group.reduced_axes or ())
    outer, reduced, inner = (math.prod(group.shape[axis] for axis in axes) for axes in parts)
    return [axis for axes in parts for axis in axes], (outer, reduced, inner)


def _boxes(
    group: Group, loads: list[Access], stores: list[Access]
) -> Iterator[tuple[Sequence[int], list[Access]]]:
    """The shape and the accesses of each part of a group between its seams."""
    if not any(load.slot in group.seams for load in loads):
        yield group.shape, loads + stores
        return

    def moved(access: Access, corner: list[int]) -> Access:
        if seams := group.seams.get(access.slot):
            start = max(each for each in seams.pieces if each <= corner[seams.axis])
            access, corner = seams.pieces[start], corner.copy()
            corner[seams.axis] -= start
        steps = zip(corner, access.strides, strict=True)
        return access._replace(
            offset=access.offset + sum(index * stride for index, stride in steps)
        )

    spans = [
        list(pairwise([*cuts, size])) for cuts, size in zip(group.cuts(), group.shape, strict=True)
    ]
    for box in product(*spans):
        corner = [start for start, _ in box]
        yield (
            [stop - start for start, stop in box],
            [moved(each, corner) for each in loads + stores],
        )


def _collapse(
    sizes: Sequence[int], order: list[int], accesses: list[Access]
) -> tuple[tuple[int, ...], list[int]]:
    """The loop's shape, and the group's axis that gives the strides of each of its axes."""
    shape: list[int] = []
    axes: list[int] = []
    for axis in order:
        size = sizes[axis]
        if size == 1:
            continue
        if axes and all(each.strides[axes[-1]] == each.strides[axis] * size for each in accesses):
            shape[-1] *= size
            axes[-1] = axis
        else:
            shape.append(size)
            axes.append(axis)
    return tuple(shape), axes


class _BodyBuilder:
    def __init__(self, inputs: list[DType]) -> None:
        self.count = len(inputs)
        self.dtypes = inputs
        self.known: dict[Instruction, int] = {}

    def emit(self, instruction: Instruction) -> int:
        if instruction not in self.known:
            self.known[instruction] = len(self.dtypes)
            self.dtypes.append(instruction.dtype)
        return self.known[instruction]

    def inline(self, body: Body, values: list[int]) -> int:
        for name, dtype, operands in body.instructions:
            values.append(self.emit(Instruction(name, dtype, tuple([values[k] for k in operands]))))
        return values[body.outputs[0]]

    def cast(self, value: int, dtype: DType) -> int:
        return (
            value
            if self.dtypes[value] == dtype
            else self.emit(Instruction("cast", dtype, (value,)))
        )

    def finish(self, outputs: list[int]) -> Body:
        return Body(tuple(self.dtypes[: self.count]), tuple(self.known), tuple(outputs))


def build_loops(nodes: list[Descriptor], group: Group) -> list[Loop]:
    order, split = _axis_order(group)
    loops = []
    for mine, folds in _independent_parts(group):
        needed = sorted(_reach(group, [what for _, what in (*mine, *folds)]))
        loads = [access for access in needed if access not in group.computed]
        builder = _BodyBuilder([nodes[access.slot].layout.dtype for access in loads])
        values = {access: value for value, access in enumerate(loads)}
        for access in needed:
            if access in group.computed:
                node, operands = nodes[access.slot], [values[k] for k in group.computed[access]]
                is_view = node.kind == Kind.VIEW
                values[access] = operands[0] if is_view else builder.inline(node.detail, operands)
        results = [(where.slot, what) for where, what in mine] + folds
        outputs = [builder.cast(values[what], nodes[slot].layout.dtype) for slot, what in results]
        body = builder.finish(outputs)
        reductions = tuple(Reduction(nodes[slot].detail.name, slot) for slot, _ in folds)
        for sizes, accesses in _boxes(group, loads, [where for where, _ in mine]):
            shape, axes = _collapse(sizes, order, accesses)
            placed = tuple(
                Operand(slot, offset, tuple([strides[axis] for axis in axes]) or (0,))
                for slot, offset, strides in accesses
            )
            ends = placed[: len(loads)], placed[len(loads) :]
            loops.append(
                Loop(shape or (1,), body, *ends, reductions, split if folds else (1, 1, 1))
            )
    return loops
