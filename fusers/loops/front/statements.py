"""Statements and control flow, and `lower`, which turns one loop nest into a program.

The types at the head of a loop depend on its body. So the nest is lowered with what is known, and
again for as long as that grows.

Under an `if`, a statement that cannot be compiled is an exit, and Python runs it when its turn
comes. Anywhere else it would stop every trip, so the whole loop is refused.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from typing import Any

from dispatch import Operator
from fusers.loops import steps
from fusers.loops.back.program import (
    ENDLESS,
    ZERO,
    Block,
    Const,
    Loop,
    Move,
    Operand,
    Poll,
    Program,
    Var,
    walk,
    whole,
)
from fusers.loops.front import sequences
from fusers.loops.front.assignments import Assignments
from fusers.loops.front.exits import Handover, Jump, Mode
from fusers.loops.front.frames import Frame, Names, Path, Target
from fusers.loops.front.inlining import AlwaysLeaves, Inlining
from fusers.loops.front.values import (
    NONE,
    UNSEEN,
    Either,
    Kinds,
    Live,
    Number,
    Pack,
    Value,
    has_no_items,
    python_int,
)
from fusers.loops.front.writer import Unreachable
from fusers.loops.inputs import Inputs
from fusers.loops.source import Loop as LoopNode
from fusers.loops.source import Source, names_assigned, names_read
from fusers.loops.terms import FIRST, HOW, ITEMS, MOST, RAISES, RESULT, Refusal

_MOST_PASSES = 24
_MOST_STATEMENTS = 2000
# What a trip counts for, between polls.
_TRIP, _TRIP_ON_LISTS = whole(8), whole(32)


@dataclass
class _Head:
    """What earlier passes found at the head of a loop: each variable's kinds, and which of their
    operands change from trip to trip."""

    values: Names = field(default_factory=dict)
    varying: set[Hashable] = field(default_factory=set)


@dataclass
class Lowered:
    program: Program
    handovers: list[Handover]
    # The statements that Python runs, each with its file, its line and why.
    gaps: dict[tuple[str, int], str]
    # Each loop that it holds, with that function's source.
    loops: dict[ast.stmt, Source]
    operators: set[Operator]
    has_array_statements: bool
    has_matrix_products: bool
    tests_elements: bool


def _outline(value: Value) -> Hashable:
    if isinstance(value, Either):
        return frozenset((number, _outline(each)) for number, each in value.options.items())
    if isinstance(value, Live):
        return value.origins
    return tuple(map(_outline, value.items)) if isinstance(value, Pack) else None


class _Lowering(Assignments, Inlining):
    def __init__(
        self, given: Inputs, kinds: Kinds, is_taped: bool, heads: dict[Any, _Head]
    ) -> None:
        super().__init__(given, kinds, is_taped)
        self.heads = heads
        self.gaps: dict[tuple[str, int], str] = {}
        self.loops: dict[ast.stmt, Source] = {}
        self.conditions = self.count = 0

    # Statements.

    def run(self, body: Iterable[ast.stmt]) -> None:
        for node in body:
            if self.frame.names is None:
                return
            self.count += 1
            if self.count > _MOST_STATEMENTS:
                raise Refusal("it is too long")
            live = self.frame.source.live[node] | self.carried
            self.frame.names = {name: x for name, x in self.names.items() if name in live}
            self.mark(node, Mode.START)
            self._attempt(node, lambda node=node: self._statement(node))  # type: ignore[misc]

    def _attempt(self, node: ast.stmt, lower: Callable[[], Any]) -> None:
        """Lower something, or else leave it to Python."""
        frame, block, point = self.frame, self.block, self.frame.point
        sizes, self.line = (len(block.body), len(block.known)), node.lineno
        conditions = self.conditions
        try:
            lower()
            return
        except AlwaysLeaves:
            self.block = block
        except (Refusal, Unreachable) as error:
            if isinstance(error, Refusal) and not conditions:
                error.line = error.line or node.lineno
                raise
            self.block, frame.point, self.conditions = block, point, conditions
            del block.body[sizes[0] :]
            while len(block.known) > sizes[1]:
                block.known.popitem()
            self.gaps[frame.source.file, node.lineno] = str(error) or RAISES
            self.emit(self.exit())
        frame.names = None

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                self.assign(targets, self.value(value))
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign([target], self.value(value))
            case ast.AugAssign():
                self.update(node)
            case ast.Expr(value):
                self.value(value)
            case ast.If():
                self._if(node)
            case ast.For(_, items):
                found = self.value(items)
                if isinstance(found, Either):
                    found = self.without(found, has_no_items)
                self._loop(node, found if isinstance(found, Pack) else self.settled(found))
            case ast.While():
                self._loop(node, None)
            case ast.Return(value):
                self.frame.names = {
                    RESULT: self.kept(self.value(value)) if value else NONE
                } | self.names
                self._jump(Jump.RETURN)
            case ast.Break():
                self._jump(Jump.BREAK)
            case ast.Continue():
                self._jump(Jump.CONTINUE)
            case ast.Assert(test):
                if __debug__:
                    self.check(self.negation(self.condition(test)))
            case ast.Raise():
                self.emit(self.exit())
                self.frame.names = None
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise Refusal(f"it has a `{type(node).__name__.lower()}` statement")

    # Control flow.

    def _jump(self, jump: Jump) -> None:
        targets = self.frame.targets
        for target in targets if jump is Jump.RETURN else targets[-1:]:
            self.emit(Move(target.flag, whole(jump)))
            target.jumps += 1
        targets[0 if jump is Jump.RETURN else -1].paths[jump].append((self.block, self.names))
        self.frame.names = None

    def _join(self, paths: list[Path], live: Iterable[str]) -> None:
        blocks = [block for block, _ in paths]
        wanted = [
            name
            for name in sorted({*live, *self.carried})
            if any(name in names for _, names in paths)
        ]
        self.frame.names = None if not paths else {
            name: self.joined(blocks, [names.get(name, UNSEEN) for _, names in paths])
            for name in wanted
        }  # fmt: skip

    def _skip_after_jumps(self, before: int) -> None:
        """What follows runs only if no jump is under way."""
        target = self.frame.targets[-1]
        if target.jumps != before and self.frame.names is not None:
            self.block = self.branch(self.test("equal", self.read(target.flag), ZERO)).then

    def _if(self, node: ast.If) -> None:
        test = self.condition(node.test)
        if isinstance(test, Const):
            return self.run(node.body if test.value else node.orelse)
        frame, target = self.frame, self.frame.targets[-1]
        names, jumps, paths = self.names, target.jumps, []
        self.conditions += 1
        for block, body in zip(self.branch(test).blocks(), (node.body, node.orelse), strict=True):
            frame.names = names
            with self.inside(block):
                self.run(body)
                if frame.names is not None:
                    paths.append((self.block, frame.names))
        self.conditions -= 1
        if len(paths) == 1 and target.jumps != jumps:
            self.block, frame.names = paths[0]
        else:
            self._join(paths, frame.source.after[node])
            self._skip_after_jumps(jumps)

    def _reread(self, held: Names) -> Names:
        def join(slot: Hashable, operands: list[Operand | None]) -> Operand:
            operand = operands[0]
            assert operand
            return self.read(operand) if isinstance(operand, Var) and operand.is_cell else operand

        return {name: self.kinds.merged([each], join) for name, each in held.items()}

    def _trips(
        self, node: LoopNode, target: Target, count: Operand, first: Operand
    ) -> tuple[Names, Loop]:
        """Lower the loop itself. Gives the variables that it changes, as cells."""
        frame, source = self.frame, self.frame.source
        head = self.heads.setdefault((frame.path, node), _Head())
        cells: dict[Hashable, Var] = {}

        def enter(slot: Any, operands: list[Operand | None]) -> Operand:
            entry, before = operands
            # A number that is assigned in a loop seldom stays as it was.
            if entry and slot not in head.varying and not isinstance(slot[1], str):
                return entry
            either = entry or before
            assert either
            cells[slot] = Var(either.type, is_cell=True)
            if entry:
                self.emit(Move(cells[slot], entry))
            return cells[slot]

        def go_round(slot: Hashable, operands: list[Operand | None]) -> Operand:
            old, new = operands
            if new and new != old and slot in cells:
                self.emit(Move(cells[slot], new))
            elif new and new != old:
                head.varying.add(slot)
                self.is_settled = False
            either = old or new
            assert either
            return either

        changed = sorted(names_assigned(node) & source.at_head[node] | self.carried)
        held = {
            name: self.kinds.merged(
                [self.names.get(name, UNSEEN), head.values.get(name)], enter, name
            )
            for name in changed
        }
        steady = {name: x for name, x in self.names.items() if name in source.at_head[node]}
        body = Block(self.block)
        loop = Loop(Var("i8", body), count, body, out=Var("i8", self.block))
        self.emit(Move(target.flag, ZERO))
        self.emit(loop)
        target.counter = loop.counter
        frame.targets.append(target)
        with self.inside(body):
            self.emit(Move(target.flag, ZERO))
            frame.names = at_head = steady | self._reread(held)
            self.mark(node, Mode.HEAD)
            self.emit(Poll(_TRIP_ON_LISTS if self.inputs.live else _TRIP, self.exit()))
            self._attempt(
                node, lambda: self._begin_trip(node, target, self.add(first, loop.counter))
            )
            self.run(node.body)
            ends = [(self.block, frame.names)] if frame.names is not None else []
        frame.targets.pop()
        ends += target.paths[Jump.CONTINUE]
        loop.has_one_end = len(ends) == 1
        for block, names in ends:
            with self.inside(block):
                for name in changed:
                    sides = [at_head[name], names.get(name, UNSEEN)]
                    value = self.kinds.merged(sides, go_round, name)
                    self.is_settled &= _outline(value) == _outline(at_head[name])
                    known = [value, head.values.get(name)]
                    head.values[name] = self.kinds.merged(known, lambda _, x: x[0] or x[1])  # type: ignore[arg-type, return-value]
        if target.jumps > len(target.paths[Jump.CONTINUE]):
            with self.inside(body):
                loop.stop = self.test("greater", self.read(target.flag), whole(Jump.CONTINUE))
        return steady | held, loop

    def _begin_trip(self, node: LoopNode, target: Target, place: Operand) -> None:
        if isinstance(node, ast.For):
            assert target.items is not None
            if sequences.may_change_size(target.items):
                self._finish_unless(self.test("less", place, sequences.size(self, target.items)))
            self.assign([node.target], sequences.item(self, target.items, place))
        else:
            self._finish_unless(self.condition(node.test))

    def _finish_unless(self, test: Operand) -> None:
        names = self.names
        if isinstance(test, Const) and test.value:
            return
        branch = self.branch(test)
        with self.inside(branch.orelse):
            self._jump(Jump.FINISH)
        self.block, self.frame.names = branch.then, None if isinstance(test, Const) else names

    def _loop(self, node: LoopNode, items: Value | None) -> None:
        frame, outer = self.frame, self.frame.targets[-1]
        jumps, depth, target = outer.jumps, len(frame.targets), Target(node, items=items)
        self.loops[node] = frame.source
        count = ENDLESS if items is None else sequences.size(self, items)
        count = ENDLESS if sequences.may_change_size(items) else count
        try:
            held, _ = self._trips(node, target, count, ZERO)
        finally:
            del frame.targets[depth:]
        is_endless = items is None and not target.paths[Jump.FINISH]
        paths = target.paths[Jump.BREAK]
        if not (paths or is_endless or outer.jumps != jumps):
            frame.names = self._reread(held)
            return self.run(node.orelse)
        if not is_endless:
            has_finished = self.test("less", self.read(target.flag), whole(Jump.BREAK))
            with self.inside(self.branch(has_finished).then):
                frame.names = self._reread(held)
                self.run(node.orelse)
                paths = [*paths, *[(self.block, x) for x in [frame.names] if x is not None]]
        self._join(paths, frame.source.after[node])
        self._skip_after_jumps(jumps)

    def outermost(self, source: Source, node: LoopNode) -> None:
        """The loop that Python hands over. Python also runs its `else`."""
        function = Target(source.definition)
        self.frames.append(frame := Frame(source, 0, (), {}, True, 0, [function]))
        parts = [*node.body, node.target if isinstance(node, ast.For) else node.test]
        self.results = frozenset(names_assigned(*parts) & source.locals)
        self.loops[node] = source
        for name in sorted(names_read(*parts) & source.at_head[node] & source.locals):
            self.names[name] = self.inputs.take(-1, steps.local, name)
        for key, (step, name) in sorted(self.inputs.assigned.items()):
            self.names[key] = self.inputs.take(step, steps.attribute, name)
        first, count = (self.inputs.take(-1, steps.local, name) for name in (FIRST, MOST))
        assert isinstance(first, Number) and isinstance(count, Number)
        target = Target(node)
        self.mark(node, Mode.HEAD)
        if isinstance(node, ast.For):
            target.items = self.usable(self.inputs.take(-1, steps.local, ITEMS))
            sequences.size(self, target.items)
        held, loop = self._trips(node, target, count.operand, first.operand)
        has_finished = self.test("less", self.read(target.flag), whole(Jump.BREAK))
        with self.inside(self.branch(has_finished).then):
            paths = [(self.block, self._reread(held) | {HOW: python_int(Jump.CONTINUE)})]
        for how, owner in ((Jump.BREAK, target), (Jump.RETURN, function)):
            paths += [(block, names | {HOW: python_int(how)}) for block, names in owner.paths[how]]
        live = self.results & (source.at_head[node] | source.after[node])
        self._join(paths, live | {HOW, RESULT})
        assert loop.out and frame.names is not None
        # Python makes the last test of a `while` again, unless there is a tape.
        is_tested_again = isinstance(node, ast.While) and not self.is_taped
        with self.inside(self.branch(has_finished).orelse if is_tested_again else self.block):
            self.keep_draws()
        self.emit(self.exit_with(Handover([], frame.names, loop.out)))


def lower(source: Source, node: LoopNode, given: Inputs, is_taped: bool) -> Lowered:
    kinds, heads = Kinds(), dict[Any, _Head]()
    for _ in range(_MOST_PASSES):
        lowering = _Lowering(given, kinds, is_taped, heads)
        known = given.contents.count, len(given.callouts)
        try:
            lowering.outermost(source, node)
        except Unreachable:
            raise Refusal(RAISES) from None
        if lowering.is_settled and known == (given.contents.count, len(given.callouts)):
            break
    else:
        raise Refusal("the types of its variables keep growing")
    loops = [each for each in walk(lowering.block) if isinstance(each, Loop)]
    sizes = [x for each in given.arrays.values() for x in each.shape if isinstance(x, Var)]
    return Lowered(
        Program(given.variables(), lowering.block, sizes),
        lowering.handovers,
        lowering.gaps,
        lowering.loops,
        lowering.operators,
        any(each.out is None for each in loops) or bool(lowering.fresh),
        lowering.has_matrix_products,
        lowering.tests_elements,
    )
