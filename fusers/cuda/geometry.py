"""Fits a launch to a GPU: its kernels, their grids, and how wide each thread's loads are."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from dispatch.rules.typed import Body
from fusers.common.planning.plan import Launch, Loop, Operand, Phase, Reduction
from fusers.cuda.arguments import Arguments
from fusers.cuda.codegen import Private, Reach, Walk, loops_source, operands_of, reduced_dtypes

BLOCK = 256
VECTOR_BYTES = 16
# Sizes and byte offsets below this are indexed with 32 bits. The rest is room for a grid's stride.
NARROW_LIMIT = (1 << 31) - (1 << 28)

_WARP = 32
_BLOCKS_PER_PROCESSOR = 32
_MAX_BLOCKS = 1 << 15
# A thread adds at most this many values in a row, which bounds the error of a sum. It takes fewer
# if the GPU would otherwise be idle.
_MOST_STEPS = 32
_FEWEST_STEPS = 4
# Dynamic shared memory for a block, within the 48 KiB that needs no permission.
_SHARED_BYTES = 40 << 10
# Past this many instructions or values in one step, registers spill and the compiler is slow.
_STEP_INSTRUCTIONS = 1024
_STEP_BYTES = 512


class Kernel(NamedTuple):
    source: str
    args: Arguments
    blocks: int
    shared_bytes: int = 0


def _ceiling(count: int, each: int) -> int:
    return -(-count // each)


def _bits(count: int) -> int:
    """The exponent of the least power of two that is at least `count`."""
    return (count - 1).bit_length()


def grid(threads: int, processors: int) -> int:
    return min(_ceiling(threads, BLOCK), processors * _BLOCKS_PER_PROCESSOR, _MAX_BLOCKS)


def _is_wide(loops: Iterable[Loop]) -> bool:
    def reach(loop: Loop, operand: Operand) -> int:
        pairs = zip(loop.shape, operand.strides, strict=True)
        return sum((size - 1) * abs(stride) for size, stride in pairs)

    return any(
        max(loop.size, *[reach(loop, each) for each in loop.inputs + loop.outputs]) >= NARROW_LIMIT
        for loop in loops
    )


class Geometry:
    """The `kernels` of a launch, in order, and the bytes of each `scratch` slot that they need.

    `misalignments` has the address modulo VECTOR_BYTES of each slot where that is not zero.
    """

    def __init__(self, launch: Launch, misalignments: Mapping[int, int], processors: int) -> None:
        self._by_value = set(launch.by_value)
        self._misalignments = misalignments
        self._processors = processors
        self.kernels: list[Kernel] = []
        self.scratch: dict[int, int] = {}
        for phase in launch.phases:
            if phase.rows and self._add_rows(phase):
                continue
            self.scratch |= {slot: size * phase.rows for slot, size in phase.private}
            for loop in phase.loops:
                (self._add_fold if loop.reductions else self._add_map)(loop)

    def _reach(self, operand: Operand, itemsize: int, width: int, is_input: bool) -> Reach:
        *outer, stride = operand.strides
        if operand.slot in self._by_value:
            return Reach.BY_VALUE
        if is_input and not stride:
            return Reach.REPEATED if any(outer) else Reach.FIXED
        start = self._misalignments.get(operand.slot, 0) + operand.offset
        aligned = not any(each % (width * itemsize) for each in (start, *outer))
        return Reach.PACKED if aligned and stride == itemsize else Reach.STRIDED

    def _walk(self, loop: Loop, run: int) -> Walk:
        """The widest walk in which no step leaves the last axis, or a run of `run` elements."""
        operands = [(operand, dtype.itemsize) for operand, dtype in operands_of(loop)]
        moving = [itemsize for operand, itemsize in operands if operand.strides[-1]]
        held = sum(moving) + sum(dtype.itemsize for dtype in reduced_dtypes(loop))
        ragged = len(loop.shape) == 1 and run == loop.size and loop.split[2] == 1
        width = VECTOR_BYTES // max(moving, default=VECTOR_BYTES)
        while True:
            reaches = tuple(
                self._reach(operand, itemsize, width, number < len(loop.inputs))
                for number, (operand, itemsize) in enumerate(operands)
            )
            # Stores of single elements are coalesced only if neighbours go to different threads.
            if width == 1 or (
                Reach.PACKED in reaches
                and Reach.STRIDED not in reaches[len(loop.inputs) :]
                and (ragged or not (run % width or loop.shape[-1] % width))
                and width * len(loop.body.instructions) <= _STEP_INSTRUCTIONS
                and width * held <= _STEP_BYTES
            ):
                return Walk(loop, width, ragged and width > 1, reaches)
            width //= 2

    def _add_map(self, loop: Loop) -> None:
        walk, args = self._walk(loop, loop.size), Arguments(_is_wide([loop]))
        args.index(loop.size, "size")
        blocks = grid(_ceiling(loop.size, walk.width), self._processors)
        self.kernels.append(Kernel(loops_source("map", [walk], args), args, blocks))

    def _depth_bits(self, steps: int, results: int) -> int:
        """How many threads should share the `steps` of each result, as a power of two."""
        to_fill = _ceiling(self._processors * 8 * BLOCK, results)
        wanted = max(_ceiling(steps, _MOST_STEPS), min(to_fill, _ceiling(steps, _FEWEST_STEPS)))
        return _bits(wanted)

    def _row_team_bits(self, steps: int, rows: int) -> int:
        # Fewer threads than a warp's would not read a long row in whole lines.
        return min(max(self._depth_bits(steps, rows), _bits(min(steps, _WARP))), _bits(BLOCK))

    def _add_fold(self, loop: Loop) -> None:
        outer, reduced, inner = loop.split
        # A regrouped product can overflow or vanish where NumPy's running product does not.
        in_order = any(
            each.name == "multiply" and dtype.kind in "fc"
            for each, dtype in zip(loop.reductions, reduced_dtypes(loop), strict=True)
        )
        walk = self._walk(loop, inner if inner > 1 or in_order else reduced)
        across, along = (walk.width, 1) if inner > 1 else (1, walk.width)
        columns, steps = inner // across, _ceiling(reduced, along)
        column_bits = _bits(min(columns, _WARP))
        depth_bits = self._depth_bits(steps, outer * columns)
        if in_order:
            team_bits = column_bits
        elif inner > 1:
            team_bits = min(column_bits + depth_bits, _bits(BLOCK))
        else:
            team_bits = self._row_team_bits(steps, outer)
        depth = 1 << team_bits - column_bits
        # A second kernel is worth its launch only for work that one team cannot take.
        most = _MOST_STEPS if steps <= depth * _MOST_STEPS else _ceiling(steps, 1 << depth_bits)
        span = reduced if in_order else min(depth * most * along, reduced)
        spans, chunks = _ceiling(reduced, span), _ceiling(columns, 1 << column_bits)
        rest = None
        if spans > 1:
            loop, rest = self._with_partials(loop, spans)
        args, items = Arguments(_is_wide([loop])), outer * spans * chunks
        sizes = {"items": items, "reduced": reduced, "inner": inner, "span": span}
        for name, value in (sizes | {"team_bits": team_bits, "column_bits": column_bits}).items():
            args.index(value, name)
        args.axis(spans, "spans")
        args.axis(chunks, "chunks")
        source = loops_source("fold", [walk._replace(loop=loop)], args)
        self.kernels.append(Kernel(source, args, grid(items << team_bits, self._processors)))
        if rest:
            self._add_fold(rest)

    def _with_partials(self, loop: Loop, spans: int) -> tuple[Loop, Loop]:
        """The loop, reducing each span into scratch memory, and the loop that reduces that."""
        outer, _, inner = loop.split
        size, dtypes = outer * spans * inner, tuple(reduced_dtypes(loop))
        partials = []
        for dtype in dtypes:
            partials.append(Operand(-1 - len(self.scratch), 0, (dtype.itemsize,)))
            self.scratch[partials[-1].slot] = size * dtype.itemsize
        first = tuple(
            Reduction(each.name, partial.slot)
            for each, partial in zip(loop.reductions, partials, strict=True)
        )
        body = Body(dtypes, (), tuple(range(len(dtypes))))
        rest = Loop((size,), body, tuple(partials), (), loop.reductions, (outer, spans, inner))
        return loop._replace(reductions=first), rest

    def _add_rows(self, phase: Phase) -> bool:
        """Try to make a phase one kernel, in which a team takes a row through all the loops."""
        rows = phase.rows
        if any(loop.reductions and loop.split[::2] != (rows, 1) for loop in phase.loops):
            return False
        walks = [self._walk(loop, loop.size // rows) for loop in phase.loops]
        steps = max(_ceiling(walk.loop.size // rows, walk.width) for walk in walks)
        if steps > BLOCK * _MOST_STEPS:
            return False
        private: dict[int, Private] = {}
        team_bytes = 0
        for slot, row_bytes in sorted(phase.private, key=lambda each: each[1]):
            padded = _ceiling(row_bytes, VECTOR_BYTES) * VECTOR_BYTES
            if team_bytes + padded <= _SHARED_BYTES:
                private[slot] = Private(team_bytes, row_bytes)
                team_bytes += padded
            else:
                self.scratch[slot] = row_bytes * rows
        team_bits = max(
            self._row_team_bits(steps, rows),
            _bits(max(_ceiling(BLOCK * team_bytes, _SHARED_BYTES), 1)),
        )
        args = Arguments(_is_wide(phase.loops))
        args.index(rows, "items")
        args.index(team_bits, "team_bits")
        args.index(team_bytes, "team_bytes")
        source = loops_source("rows", walks, args, rows, private)
        blocks = grid(rows << team_bits, self._processors)
        self.kernels.append(Kernel(source, args, blocks, team_bytes * (BLOCK >> team_bits)))
        return True
