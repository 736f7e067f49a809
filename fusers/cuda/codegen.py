"""Writes the source of one kernel, and beside it the record of arguments that the source expects.

Sizes, strides, addresses and numbers are all arguments, so the source depends on structure alone.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy

from dispatch.rules.typed import DType
from fusers.common.planning.plan import Loop, Operand
from fusers.cuda import scalars
from fusers.cuda.arguments import Arguments
from fusers.cuda.scalars import type_name

ENTRY = "fused"
_COMPLEX_TYPE = re.compile(r"\bc(8|16)\b")


class Reach(Enum):
    """How a thread gets at the neighbouring elements that it takes in one step."""

    BY_VALUE = auto()  # a number among the arguments
    FIXED = auto()  # one element for the whole loop
    REPEATED = auto()  # one element for the step
    PACKED = auto()  # contiguous and aligned: one instruction
    STRIDED = auto()  # one instruction for each


class Walk(NamedTuple):
    """A loop, `width` elements at a step. If `ragged`, some may be left over at the end."""

    loop: Loop
    width: int
    ragged: bool
    reaches: tuple[Reach, ...]  # of the inputs, then the outputs


class Private(NamedTuple):
    """A slot of which a team keeps one row, at `start` in its shared memory."""

    start: int
    row_bytes: int


def operands_of(loop: Loop) -> list[tuple[Operand, DType]]:
    dtypes = loop.body.dtypes
    stored = [dtypes[value] for value in loop.body.outputs[: len(loop.outputs)]]
    return list(zip((*loop.inputs, *loop.outputs), (*loop.body.inputs, *stored), strict=True))


def reduced_dtypes(loop: Loop) -> list[DType]:
    dtypes = loop.body.dtypes
    return [dtypes[value] for value in loop.body.outputs[len(loop.outputs) :]]


def indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def block(head: str, lines: Iterable[str], end: str = "}") -> list[str]:
    return [head + " {", *indented(lines), end]


def _for_each_lane(lines: Iterable[str]) -> list[str]:
    return ["#pragma unroll", *block("for (int k = 0; k < W; k++)", lines)]


class _LoopWriter:
    def __init__(self, walk: Walk, args: Arguments, private: dict[int, Private]) -> None:
        self.walk, self.loop, self.args, self.private = walk, walk.loop, args, private

    def place(self, operand: Operand, dtype: DType, reach: Reach) -> tuple[str, str]:
        """The address of a step's first element, and for STRIDED the distance to the next."""
        last = len(operand.strides) - 1
        outer = () if reach == Reach.FIXED else operand.strides[:last]
        terms = [f"at{axis} * {self.args.index(stride)}" for axis, stride in enumerate(outer)]
        stride = self.args.index(operand.strides[last]) if reach == Reach.STRIDED else ""
        if reach in (Reach.PACKED, Reach.STRIDED):
            terms.append(f"at{last} * {stride or dtype.itemsize}")
        if operand.slot in self.private:
            start, row_bytes = self.private[operand.slot]
            base = "row.memory"
            terms.insert(0, f"-row.number * {self.args.index(row_bytes)}")
            terms.append(self.args.index(start + operand.offset))
        else:
            base = self.args.address(operand.slot, operand.offset)
        return (f"{base} + ({' + '.join(terms)})" if terms else base), stride

    def step(self) -> list[str]:
        """All loads come before any store, since an output may be at the address of an input."""
        loop = self.loop
        loads, lane_loads, inputs, results, stores, lane_stores = [], [], [], [], [], []
        for number, (operand, dtype) in enumerate(operands_of(loop)):
            reach, kind, name = self.walk.reaches[number], type_name(dtype), f"x{number}"
            if reach == Reach.BY_VALUE:
                inputs.append(self.args.number(operand.slot, dtype))
                continue
            place, stride = self.place(operand, dtype, reach)
            if reach in (Reach.FIXED, Reach.REPEATED):
                loads.append(f"{kind} {name} = *(const {kind}*)({place});")
                inputs.append(name)
                continue
            loads.append(f"{kind} {name}[W];")
            element = f"*({kind}*)({place} + k * {stride})"
            if number < len(loop.inputs):
                inputs.append(f"{name}[k]")
                if reach == Reach.PACKED:
                    loads.append(f"load_packed({name}, {place});")
                else:
                    lane_loads.append(f"{name}[k] = {element};")
                continue
            results.append(f"{name}[k] = {{}};")
            if reach == Reach.PACKED:
                stores.append(f"store_packed({place}, {name});")
            else:
                lane_stores.append(f"{element} = {name}[k];")
        results += [f"total{number}.add(k, {{}});" for number in range(len(loop.reductions))]
        lines, outputs = scalars.statements(loop.body, inputs)
        lines += [text.format(value) for text, value in zip(results, outputs, strict=True)]
        positions = [
            f"const Index at{axis} = split_off(at0, {self.args.axis(loop.shape[axis])});"
            for axis in reversed(range(1, len(loop.shape)))
        ]
        return [
            *positions,
            *loads,
            *(_for_each_lane(lane_loads) if lane_loads else ()),
            *_for_each_lane(lines),
            *stores,
            *(_for_each_lane(lane_stores) if lane_stores else ()),
        ]

    def totals(self) -> tuple[list[str], list[str]]:
        """The declarations of the running totals, and the lines that finish them."""
        members, finish = [], []
        pairs = zip(self.loop.reductions, reduced_dtypes(self.loop), strict=True)
        for number, ((name, slot), dtype) in enumerate(pairs):
            kind = type_name(dtype)
            result = numpy.dtype(bool) if name.startswith("logical") else dtype
            folded = scalars.cast(
                str(scalars.spell(name, result, "xy", [dtype] * 2)), result, dtype
            )
            functions = [
                f"static INLINE {kind} identity() {{ return {scalars.identity(name, dtype)}; }}",
                f"static INLINE {kind} apply({kind} x, {kind} y) {{ return {folded}; }}",
            ]
            members += block(f"struct Fold{number}", functions, "};")
            members.append(f"Total<Fold{number}, {kind}, width, apart> total{number};")
            if slot in self.private:
                where = f"row.memory + {self.args.index(self.private[slot].start)}, 0"
            else:
                where = f"{self.args.address(slot, 0)}, place"
            finish.append(f"total{number}.finish(team, active, {where});")
        return members, finish

    def struct(self, name: str, rows: int) -> list[str]:
        walk, apart = self.walk, self.loop.split[2] > 1
        members, finish = self.totals()
        lines = [
            f"static constexpr int width = {walk.width};",
            f"static constexpr bool ragged = {walk.ragged:d}, apart = {apart:d};",
            *members,
            *block(
                "template <int W> INLINE void step(const Args& a, Row row, Index at0)", self.step()
            ),
            *block(
                "INLINE void finish(const Args& a, Row row, Team team, bool active, Index place)",
                finish,
            ),
        ]
        if rows:
            length = self.args.index(self.loop.size // rows)
            lines.append(f"static INLINE Index length(const Args& a) {{ return {length}; }}")
        return block(f"struct {name}", lines, "};")


def kernel_source(args: Arguments, definitions: list[str], lines: list[str]) -> str:
    """A whole translation unit, whose entry runs `lines` with the arguments as `a`."""
    if args.is_indirect:
        parameter, lines = "const Args* __restrict__ all", ["const Args& a = *all;", *lines]
    else:
        parameter = "const Args a"
    head = f'extern "C" __global__ void __launch_bounds__(BLOCK) {ENTRY}({parameter})'
    has_complex = any(map(_COMPLEX_TYPE.search, [*args.declarations(), *definitions, *lines]))
    return "\n".join(
        [
            '#include "real.cuh"',
            *['#include "complex.cuh"'] * has_complex,
            f"typedef {'i8' if args.is_wide else 'i4'} Index;",
            '#include "loops.cuh"',
            *block("struct alignas(8) Args", args.declarations(), "};"),
            f'static_assert(sizeof(Args) == {args.nbytes}, "the launch packs these bytes");',
            *definitions,
            *block(head, lines),
            "",
        ]
    )


def loops_source(
    driver: str,
    walks: Sequence[Walk],
    args: Arguments,
    rows: int = 0,
    private: dict[int, Private] | None = None,
) -> str:
    """A kernel that hands its loops to `driver`, which is a function of loops.cuh."""
    names = [f"Loop{number}" for number in range(len(walks))]
    definitions = [
        line
        for name, walk in zip(names, walks, strict=True)
        for line in _LoopWriter(walk, args, private or {}).struct(name, rows)
    ]
    call = f"{driver}<{', '.join(names)}>"
    if rows:
        lines = ["extern __shared__ Word<16> row_memory[];", f"{call}(a, (char*)row_memory);"]
    else:
        lines = [f"{call}(a);"]
    return kernel_source(args, definitions, lines)
