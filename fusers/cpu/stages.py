"""Fits the loops of a plan to the tile loop: how each operand is reached, and each stage of a
reduction."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from dispatch.rules.typed import Body, Instruction
from fusers.common.planning.costs import is_real_arithmetic
from fusers.common.planning.plan import Launch, Loop, Operand, Phase, Reduction
from fusers.cpu.elastic import Elastic
from fusers.cpu.inner import find_fold
from fusers.cpu.lowering import Signature
from fusers.cpu.routine import routine_for
from fusers.cpu.stage import Stage, count_spans
from fusers.cpu.tile import BLOCK_ELEMENTS, CpuLaunch

# With shorter rows than this, a tile takes several rows and strided operands are copied into it.
# A stencil has so many to copy that it goes by rows sooner.
_SHORTEST_ROW, _SHORTEST_STENCIL_ROW = 48, 32
_STENCIL_INPUTS = 4
# Elements up to this many items apart may be used where they lie. Each distance is compiled anew.
_WIDEST_GAP = 16
# From this many elements, a run of stages fetches its memory ahead.
_WORTH_FETCHING = 1 << 20
# A plain copy of this many bytes would not stay in any cache, so it goes past them.
_WORTH_STREAMING = 1 << 25
# The rows and columns of a block, where operands disagree about which axis is fastest.
_BLOCK = (32, 32)
# Blocks pay from this many elements, if neighbours in a row lie this many bytes apart.
_WORTH_BLOCKS = 1 << 14
_FAR_STRIDE = 256
# The lines that so many columns touch stay in cache until the next row needs them, unless they lie
# a multiple of this many bytes apart, and so compete for the same few places.
_FEW_COLUMNS, _CLASHING_STRIDE = 1024, 512

# How many partial results a reduction leaves, given its rows and its columns.
Spans = Callable[[int, int], int]


class Reach(IntEnum):
    FIXED = 0  # one element for the whole loop
    FLAT = 1  # contiguous over the whole loop
    ROW = 2  # evenly spaced, or one element, along each row
    MOVED = 3  # copied to or from a tile
    CHUNK = 4  # exists only to be reduced


def _reach(loop: Loop, strides: tuple[int, ...], itemsize: int) -> Reach:
    shape, step = loop.shape, itemsize
    for size, stride in zip(reversed(shape), reversed(strides), strict=True):
        if stride != step and size > 1:
            break
        step *= size
    else:
        return Reach.FLAT
    if not any(strides):
        return Reach.FIXED
    is_stencil = sum(each.strides == strides for each in loop.inputs) >= _STENCIL_INPUTS
    by_rows = len(shape) > 1 and shape[-1] >= (
        _SHORTEST_STENCIL_ROW if is_stencil else _SHORTEST_ROW
    )
    return Reach.ROW if by_rows and strides[-1] in (0, itemsize) else Reach.MOVED


def _used_once(loop: Loop) -> set[int]:
    """The values that a copy into a tile would not speed up. Each is only copied, or is touched by
    one instruction, which takes any strides."""
    body, barred = loop.body, set(loop.body.outputs[len(loop.outputs) :])
    touches: Counter[int] = Counter()
    for value, instruction in enumerate(body.instructions, len(body.inputs)):
        touches.update({value, *instruction.operands})
        if not is_real_arithmetic(instruction):
            barred |= {value, *instruction.operands}
    # An input that is overwritten shares its register with the output.
    for number, overwritten in loop.aliases:
        if touches[body.outputs[number]] > 1 or body.outputs[number] in barred:
            barred.add(overwritten)
    return {value for value in range(len(body.dtypes)) if touches[value] <= 1} - barred


def _stage(loop: Loop, slots: dict[int, int]) -> Stage:
    body, dtypes = loop.body, loop.body.dtypes
    operands: list[list[Any]] = []
    flat: dict[int, int] = {}
    gaps: dict[int, int] = {}
    is_long, used_once = loop.shape[-1] >= _SHORTEST_ROW, functools.cache(lambda: _used_once(loop))

    def add(operand: Operand, value: int, reads: bool) -> None:
        itemsize = dtypes[value].itemsize
        reach = _reach(loop, operand.strides, itemsize)
        step, rest = divmod(operand.strides[-1], itemsize)
        if reach == Reach.FLAT:
            flat[value] = len(operands)
        elif 1 < step <= _WIDEST_GAP and not rest and is_long and value in used_once():
            reach, gaps[len(operands)] = Reach.ROW, step
        operands.append([slots[operand.slot], *operand[1:], itemsize, reach, reads, not reads])

    for value, operand in enumerate(loop.inputs):
        add(operand, value, True)
    uniform = tuple(
        reach == Reach.FIXED or (reach == Reach.ROW and not strides[-1])
        for _, _, strides, _, reach, _, _ in operands
    )
    aliases = dict(loop.aliases)
    outputs = list(body.outputs[: len(loop.outputs)])
    for overwritten in aliases.values():
        flat.pop(overwritten, None)
    for number, (operand, value) in enumerate(zip(loop.outputs, outputs, strict=True)):
        if number in aliases:
            operands[aliases[number]][-1] = True
        else:
            add(operand, value, False)
    folds: list[Any] = []
    for (name, slot), value in zip(loop.reductions, body.outputs[len(outputs) :], strict=True):
        source, dtype = flat.get(value), dtypes[value]
        if source is None:
            source = len(operands)
            outputs.append(value)
            no_strides = (0,) * len(loop.shape)
            operands.append([len(folds), 0, no_strides, dtype.itemsize, Reach.CHUNK, False, True])
        folds.append((source, slots[slot], find_fold(name, dtype)))
    body = body._replace(outputs=tuple(outputs))
    is_copy = not (body.instructions or folds or aliases) and len(operands) == 2
    is_copy = is_copy and all(operand[4] == Reach.FLAT for operand in operands)
    if is_copy and loop.size * dtypes[0].itemsize >= _WORTH_STREAMING:
        body = Body(body.inputs, (Instruction("stream", dtypes[0], (0,)),), (1,))
    routine = routine_for(Signature(body, uniform, loop.aliases, tuple(gaps.items())))
    by_rows = any(operand[4] == Reach.ROW for operand in operands)
    return Stage(routine, loop.shape, operands, folds, loop.split, by_rows)


def _with_partials(
    loop: Loop, slots: dict[int, int], sizes: dict[int, int], spans_of: Spans
) -> list[Loop]:
    """A reduction too long for one stage leaves partial results, which further loops reduce."""
    outer, reduced, inner = loop.split
    spans = spans_of(reduced, inner)
    if spans == 1:
        return [loop]
    dtypes = [loop.body.dtypes[value] for value in loop.body.outputs[len(loop.outputs) :]]
    first, rest = [], []
    for reduction, dtype in zip(loop.reductions, dtypes, strict=True):
        split = outer, spans * find_fold(reduction.name, dtype).parts, inner
        slot, size = -1 - len(slots), math.prod(split)
        slots[slot], sizes[slot] = len(slots), size * dtype.itemsize
        first.append(Reduction(reduction.name, slot))
        partial = Operand(slot, 0, (dtype.itemsize,))
        further = Loop((size,), Body((dtype,), (), (0,)), (partial,), (), (reduction,), split)
        rest += _with_partials(further, slots, sizes, spans_of)
    return [loop._replace(reductions=tuple(first)), *rest]


def _blocked(loop: Loop) -> list[Loop]:
    """Where an operand runs across the loop's rows, walk square blocks, then the two margins."""
    operands, (height, width) = (*loop.inputs, *loop.outputs), _BLOCK
    across = [
        axis
        for operand in operands
        for axis, stride in enumerate(operand.strides[:-1])
        if 0 < abs(stride) <= 16
        and abs(operand.strides[-1]) >= _FAR_STRIDE
        and (loop.shape[-1] > _FEW_COLUMNS or not operand.strides[-1] % _CLASHING_STRIDE)
        and loop.shape[axis] >= height
    ]
    if loop.reductions or not across or loop.shape[-1] < width or loop.size < _WORTH_BLOCKS:
        return [loop]
    axis = across[0]
    rows, columns = loop.shape[axis], loop.shape[-1]
    others = [each for each in range(len(loop.shape) - 1) if each != axis]

    def part(top: int, left: int, *axes: tuple[int, int, int]) -> Loop:
        """`axes` are (size, step, the loop's axis that it walks along)."""
        axes = (*[(loop.shape[each], 1, each) for each in others], *axes)
        moved = [
            Operand(
                slot,
                offset + top * strides[axis] + left * strides[-1],
                tuple(step * strides[along] for _, step, along in axes),
            )
            for slot, offset, strides in operands
        ]
        inputs, outputs = moved[: len(loop.inputs)], moved[len(loop.inputs) :]
        shape = tuple(size for size, _, _ in axes)
        return loop._replace(shape=shape, inputs=tuple(inputs), outputs=tuple(outputs))

    tall, wide = rows - rows % height, columns - columns % width
    blocks = (rows // height, height, axis), (columns // width, width, -1)
    parts = [
        part(0, 0, *blocks, (height, 1, axis), (width, 1, -1)),
        part(0, wide, (tall, 1, axis), (columns - wide, 1, -1)),
        part(tall, 0, (rows - tall, 1, axis), (columns, 1, -1)),
    ]
    return [each for each in parts if each.size]


def _overlap_memory(
    phase: Phase, loops: list[Loop], stages: list[Stage], slots: dict[int, int]
) -> None:
    """In a run of stages over rows, most find their data in cache and leave the memory idle. So
    they fetch the next block's inputs, and the lines that this block's outputs will overwrite."""
    size = loops[0].size
    busy = [
        stage
        for loop, stage in zip(loops, stages, strict=True)
        if loop.size == size and loop.body.instructions
    ]
    if size < _WORTH_FETCHING or not busy:
        return
    block = max(BLOCK_ELEMENTS // (size // phase.rows), 1) * (size // phase.rows)
    seen = {slot for slot, _ in phase.private}
    for loop in loops:
        dtypes = loop.body.dtypes
        values = [*range(len(loop.inputs)), *loop.body.outputs]
        for (slot, offset, strides), value in zip(loop.inputs + loop.outputs, values, strict=False):
            itemsize = dtypes[value].itemsize
            if (
                slot not in seen
                and loop.size == size
                and _reach(loop, strides, itemsize) == Reach.FLAT
            ):
                seen.add(slot)
                if slot in loop.reads:
                    busy[-1].fetch_ahead(slots[slot], offset + block * itemsize, itemsize)
                else:
                    busy[0].fetch_ahead(slots[slot], offset, itemsize)


def stages_of(
    launch: Launch, spans_of: Spans = count_spans
) -> tuple[list[Any], list[tuple[int, int]], int]:
    """The arguments of `CpuLaunch`."""
    slots = {slot: place for place, slot in enumerate(launch.slots)}
    phases: list[Any] = []
    temporaries: list[tuple[int, int]] = []
    for phase in launch.phases:
        for slot, _ in phase.private:
            slots[slot] = len(slots)
        partials: dict[int, int] = {}
        loops: list[Loop] = []
        # The partial results of columns are whole only after the last row.
        later: list[Loop] = []
        for loop in phase.loops:
            if loop.across(phase.rows):
                wholes: dict[int, int] = {}
                first, *rest = _with_partials(loop, slots, wholes, spans_of)
                temporaries += [(slots[slot], size) for slot, size in wholes.items()]
                loops, later = [*loops, first], later + rest
            else:
                loops += _with_partials(loop, slots, partials, spans_of)
        # The count of blocks is no product of sizes.
        if not phase.rows and spans_of is count_spans:
            loops = [each for loop in loops for each in _blocked(loop)]
        stages = [_stage(loop, slots) for loop in loops]
        if phase.rows:
            _overlap_memory(phase, loops, stages, slots)
            private = [*phase.private, *[(k, size // phase.rows) for k, size in partials.items()]]
            private = [(slots[slot], size) for slot, size in private]
            phases.append((stages, phase.rows, private, phase.overwrites))
            phases += [([_stage(loop, slots)], 0, [], phase.overwrites) for loop in later]
        else:
            phases += [([stage], 0, [], phase.overwrites) for stage in stages]
            temporaries += [(slots[slot], size) for slot, size in partials.items()]
    return phases, temporaries, len(slots)


def prepare(launch: Launch) -> CpuLaunch:
    return CpuLaunch(*stages_of(launch))


def prepare_general(launch: Launch, primes: list[int]) -> Elastic:
    return Elastic(lambda spans_of: CpuLaunch(*stages_of(launch, spans_of)), primes)
