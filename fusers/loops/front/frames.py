"""The functions that are being lowered: their variables, and where Python would go on in each."""

from __future__ import annotations

import ast
from collections.abc import Hashable
from dataclasses import dataclass, field

from fusers.loops import inputs, steps
from fusers.loops.back.program import (
    ZERO,
    Block,
    Exit,
    Operand,
    Var,
)
from fusers.loops.front.calls import Calls
from fusers.loops.front.exits import Handover, Jump, Mode, Place
from fusers.loops.front.values import (
    NONE,
    UNSEEN,
    Array,
    Kinds,
    Live,
    Pack,
    Value,
    operands_of,
    python_int,
)
from fusers.loops.inputs import Inputs
from fusers.loops.source import Source, leading_call
from fusers.loops.terms import RESULT, Refusal

Names = dict[str, Value]
Path = tuple[Block, Names]


@dataclass
class Target:
    """A loop or a function that is being lowered. Its `flag` says what jump is under way in it."""

    node: ast.AST
    flag: Var = field(default_factory=lambda: Var("i8", is_cell=True))
    jumps: int = 0
    paths: dict[Jump, list[Path]] = field(default_factory=lambda: {each: [] for each in Jump})
    items: Value | None = None
    counter: Operand = ZERO


@dataclass
class Point:
    node: ast.stmt
    mode: Mode
    names: Names
    loops: tuple[Target, ...]
    # What is made at this point has a higher serial number.
    born: int
    exit: Exit | None = None
    origins: int = 0


@dataclass
class Frame:
    """One function. Unless it `is_resumable`, Python takes over before it was called, so it must
    not write to memory from before `born`."""

    source: Source
    step: int
    path: tuple[ast.AST, ...]
    names: Names | None
    is_resumable: bool
    born: int
    targets: list[Target]
    point: Point | None = None


class Frames(Calls):
    def __init__(self, given: Inputs, kinds: Kinds, is_taped: bool) -> None:
        super().__init__(given, kinds, is_taped)
        # False once this pass has found something that it did not assume.
        self.is_settled = True
        self.frames: list[Frame] = []
        self.handovers: list[Handover] = []
        self.results: frozenset[str] = frozenset()
        # The attributes that the nest assigns. They are variables of every function in it.
        self.carried = frozenset(given.assigned)

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def names(self) -> Names:
        assert self.frame.names is not None
        return self.frame.names

    # Leaving for Python.

    def mark(self, node: ast.stmt, mode: Mode, **more: Value) -> None:
        loops = tuple(self.frame.targets[1:])
        self.frame.point = Point(node, mode, self.names | more, loops, Var("i8").serial)
        if self.frame.is_resumable:
            self.keep_draws()

    def keep_draws(self) -> None:
        """Python will not make the random draws so far again."""
        if self.inputs.draws:
            self.tell("keep_draws")

    def _place(self, frame: Frame, innermost: Frame) -> Place:
        point = frame.point
        assert point
        names, walks = point.names, dict[int, Value]()
        names = {name: x for name, x in names.items() if name not in self.carried}
        if frame is self.frames[0]:
            names = {name: x for name, x in names.items() if name in self.results or name == RESULT}
        first = frame.source.first
        for loop in point.loops[frame is self.frames[0] :]:
            assert isinstance(loop.node, ast.stmt)
            is_begun = not (loop.node is point.node and point.mode is Mode.HEAD)
            place = ZERO if loop.items is None else loop.counter
            state = loop.items or NONE, python_int(place), python_int(is_begun + 0)
            walks[first[loop.node]] = Pack("tuple", state)
        is_under_way = point.mode is not Mode.START or frame is not innermost
        return Place(frame.step, first[point.node] + is_under_way, point.mode, dict(names), walks)

    def exit(self) -> Exit:
        frames = [each for each in self.frames if each.is_resumable]
        point, outermost = frames[-1].point, frames[0].point
        assert point and outermost
        if point.exit is None:
            trips = outermost.loops[0].counter if outermost.loops else ZERO
            # With a tape, the run is thrown away.
            places = [] if self.is_taped else [self._place(each, frames[-1]) for each in frames]
            names = self.attributes(point.names) if places else {}
            point.exit = self.exit_with(Handover(places, names, trips))
        return point.exit

    def attributes(self, names: Names) -> Names:
        return {name: names[name] for name in sorted(self.carried)}

    def exit_with(self, handover: Handover) -> Exit:
        self.handovers.append(handover)
        return Exit(len(self.handovers) - 1, tuple(handover.slots))

    def buffers_in_use(self) -> tuple[Operand, ...]:
        values = [x for frame in self.frames if frame.point for x in frame.point.names.values()]
        operands = dict.fromkeys(each for value in values for each in operands_of(value))
        return tuple(
            x for x in operands if x.type[0] == "*" and isinstance(x, Var) and x.block is not None
        )

    def _may_change(self, operand: Operand, fresh: set[Operand]) -> bool:
        born = min([each.born for each in self.frames if not each.is_resumable], default=None)
        return born is None or (operand in fresh and getattr(operand, "serial", -1) > born)

    def note_write(self, array: Array) -> None:
        if not self._may_change(array.buffer, self.fresh):
            raise Refusal("a function that writes to an array is called inside an expression")

    def note_change(self, items: Live) -> None:
        if not self._may_change(items.operand, self.fresh_lists):
            raise Refusal("a function that changes a list is called inside an expression")

    def is_new(self, buffer: Operand) -> bool:
        assert self.frame.point
        return buffer in self.fresh and getattr(buffer, "serial", -1) > self.frame.point.born

    def origin(self) -> Hashable:
        point = self.frame.point
        assert point
        point.origins += 1
        return self.frame.path, point.node, point.mode, point.origins

    def is_leading(self, node: ast.AST | None) -> bool:
        """Whether Python can take over just after this call."""
        point = self.frame.point
        assert point
        is_first = point.mode is Mode.START and leading_call(point.node) is node is not None
        return is_first and self.frame.is_resumable

    def returned(self, result: Value) -> Value:
        assert self.frame.point
        self.mark(self.frame.point.node, Mode.RESULT, **{RESULT: result})
        return result

    def require_last_step(self) -> None:
        point = self.frame.point
        assert point
        if not isinstance(point.node, ast.Expr) or point.node.value is not self.call:
            raise Refusal("a call that writes to an array or a list is part of a larger statement")

    # Variables.

    def variable(self, name: str) -> Value:
        source, step = self.frame.source, self.frame.step
        if name in source.locals:
            return self.usable(self.names.get(name, UNSEEN))
        if name in source.free:
            if step and name in self.results & self.frames[0].source.captured:
                raise Refusal(f"it shares the variable {name} with a function that it calls")
            return self.taken(step, steps.cell, source.free.index(name))
        return self.taken(step, steps.global_name, name)

    def attribute(self, step: int, name: str) -> Value:
        if (key := inputs.attribute_key(step, name)) in self.carried:
            return self.usable(self.names[key])
        return self.taken(step, steps.attribute, name)
