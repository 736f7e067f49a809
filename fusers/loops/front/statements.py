"""Statements and control flow, and `lower`, which turns one loop nest into a program.

The types at the head of a loop depend on its body. So the nest is lowered with what is known, and
again for as long as that grows.

Under an `if`, a statement that cannot be compiled is an exit, and Python runs it when its turn
comes. Anywhere else it would stop every trip, so the whole loop is refused.
"""

from __future__ import annotations

import ast
import inspect
import types
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from dispatch import Operator
from fusers.loops import inputs
from fusers.loops.back.program import (
    ZERO,
    Block,
    Const,
    Exit,
    Load,
    Loop,
    Move,
    Operand,
    Poll,
    Program,
    Var,
    walk,
    whole,
)
from fusers.loops.front import arrays, elementwise, indexing, sequences
from fusers.loops.front.exits import Handover, Jump, Mode, Place
from fusers.loops.front.expressions import NAMES, Expressions, Options
from fusers.loops.front.values import (
    NONE,
    UNSEEN,
    Array,
    Either,
    Kinds,
    Lazy,
    Number,
    Pack,
    Thing,
    Value,
    described,
    operands_of,
    python_int,
)
from fusers.loops.front.writer import Unreachable
from fusers.loops.inputs import Inputs
from fusers.loops.known import known
from fusers.loops.source import Loop as LoopNode
from fusers.loops.source import Source, leading_call, names_assigned, names_read
from fusers.loops.terms import FIRST, HOW, ITEMS, MOST, RAISES, RESULT, Refusal

Names = dict[str, Value]
Path = tuple[Block, Names]
_MOST_PASSES = 24
_MOST_STATEMENTS = 2000
_ENDLESS = whole(2**63 - 1)
# What a trip counts for, between polls.
_TRIP = whole(8)


@dataclass
class _Head:
    """What earlier passes found at the head of a loop: each variable's kinds, and which of their
    operands change from trip to trip."""

    values: Names = field(default_factory=dict)
    varying: set[Hashable] = field(default_factory=set)


@dataclass
class _Target:
    """A loop or a function that is being lowered. Its `flag` says what jump is under way in it."""

    node: ast.AST
    flag: Var = field(default_factory=lambda: Var("i8", is_cell=True))
    jumps: int = 0
    paths: dict[Jump, list[Path]] = field(default_factory=lambda: {each: [] for each in Jump})
    items: Value | None = None
    counter: Operand = ZERO


@dataclass
class _Point:
    node: ast.stmt
    mode: Mode
    names: Names
    loops: tuple[_Target, ...]
    exit: Exit | None = None


@dataclass
class _Frame:
    """One function. Unless it `is_resumable`, Python takes over before it was called, so it must
    not write to memory from before `born`."""

    source: Source
    step: int
    path: tuple[ast.AST, ...]
    names: Names | None
    is_resumable: bool
    born: int
    targets: list[_Target]
    point: _Point | None = None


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
    return tuple(map(_outline, value.items)) if isinstance(value, Pack) else None


class _Lowering(Expressions):
    def __init__(
        self, given: Inputs, kinds: Kinds, is_taped: bool, heads: dict[Any, _Head]
    ) -> None:
        super().__init__(given, kinds, is_taped)
        self.heads, self.is_settled = heads, True
        self.frames: list[_Frame] = []
        self.handovers: list[Handover] = []
        self.gaps: dict[tuple[str, int], str] = {}
        self.loops: dict[ast.stmt, Source] = {}
        self.conditions = self.count = 0
        self.results: frozenset[str] = frozenset()
        # The attributes that the nest assigns. They are variables of every function in it.
        self.carried = frozenset(given.assigned)

    @property
    def frame(self) -> _Frame:
        return self.frames[-1]

    @property
    def names(self) -> Names:
        assert self.frame.names is not None
        return self.frame.names

    # Leaving for Python.

    def _mark(self, node: ast.stmt, mode: Mode, **more: Value) -> None:
        self.frame.point = _Point(node, mode, self.names | more, tuple(self.frame.targets[1:]))

    def _place(self, frame: _Frame, innermost: _Frame) -> Place:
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
            names = self._attributes(point.names) if places else {}
            point.exit = self._exit_with(Handover(places, names, trips))
        return point.exit

    def _attributes(self, names: Names) -> Names:
        return {name: names[name] for name in sorted(self.carried)}

    def _exit_with(self, handover: Handover) -> Exit:
        self.handovers.append(handover)
        return Exit(len(self.handovers) - 1, tuple(handover.slots))

    def buffers_in_use(self) -> tuple[Operand, ...]:
        values = [x for frame in self.frames if frame.point for x in frame.point.names.values()]
        operands = dict.fromkeys(each for value in values for each in operands_of(value))
        return tuple(
            x for x in operands if x.type[0] == "*" and isinstance(x, Var) and x.block is not None
        )

    def note_write(self, array: Array) -> None:
        born = min([each.born for each in self.frames if not each.is_resumable], default=None)
        is_own = array.buffer in self.fresh and getattr(array.buffer, "serial", -1) > (born or 0)
        if born is not None and not is_own:
            raise Refusal("a function that writes to an array is called inside an expression")

    def require_last_step(self) -> None:
        point = self.frame.point
        assert point
        if not isinstance(point.node, ast.Expr) or point.node.value is not self.call:
            raise Refusal("a call that writes to an array is part of a larger statement")

    # Variables and calls.

    def variable(self, name: str) -> Value:
        source, step = self.frame.source, self.frame.step
        if name in source.locals:
            return self.usable(self.names.get(name, UNSEEN))
        if name in source.free:
            if step and name in self.results & self.frames[0].source.captured:
                raise Refusal(f"it shares the variable {name} with a function that it calls")
            return self.taken(step, inputs.cell, source.free.index(name))
        return self.taken(step, inputs.global_name, name)

    def attribute(self, step: int, name: str) -> Value:
        if (key := inputs.attribute_key(step, name)) in self.carried:
            return self.usable(self.names[key])
        return self.taken(step, inputs.attribute, name)

    def _plain_owner(self, target: ast.Attribute) -> int:
        """The step of an object to whose attribute an assignment does nothing but store."""
        owner = self.value(target.value)
        held = owner.value if isinstance(owner, Thing) else None
        found = inspect.getattr_static(type(held), target.attr, None)
        is_plain = type(type(held).__setattr__) is types.WrapperDescriptorType
        is_plain &= type(found) is types.MemberDescriptorType or not hasattr(found, "__set__")
        is_instance = held is not None and not isinstance(held, type | types.ModuleType)
        if not (isinstance(owner, Thing) and owner.step and is_plain and is_instance):
            raise Refusal(f"it assigns to the attribute {target.attr}")
        return owner.step

    def _assign_attribute(self, target: ast.Attribute, value: Value) -> None:
        step = self._plain_owner(target)
        if not self.frame.is_resumable:
            raise Refusal("a function that assigns to an attribute is called inside an expression")
        if self.inputs.take(step, inputs.attribute, target.attr) is UNSEEN:
            raise Refusal(f"it makes the attribute {target.attr}")
        key = inputs.attribute_key(step, target.attr)
        self.inputs.assigned[key] = step, target.attr
        self.is_settled &= key in self.carried
        self.frame.names = self.names | {key: self._kept(value)}

    def _arguments(self, function: Thing, args: list[Value], options: Options) -> Names:
        code, step = function.value.__code__, function.step or 0
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise Refusal(f"{code.co_name} takes *args or **kwargs")
        count = code.co_argcount
        parameters = code.co_varnames[: count + code.co_kwonlyargcount]
        by_name = parameters[max(len(args), code.co_posonlyargcount) :]
        if len(args) > count or not options.keys() <= {*by_name}:
            raise Unreachable
        given = dict(zip(parameters, args, strict=False)) | options
        for place, name in enumerate(parameters):
            if name not in given:
                holder = "__defaults__" if place < count else "__kwdefaults__"
                defaults = self.taken(step, inputs.attribute, holder)
                key = python_int(place - count) if place < count else Thing(name)
                given[name] = self.subscript(defaults, key)
        return {name: self.settled(each) for name, each in given.items()}

    def inlined(self, function: Thing, args: list[Value], options: Options, node: ast.AST) -> Value:
        found, caller = known(function.value), self.frame
        if found.source is None:
            raise Refusal(f"it calls {function.value.__name__}, and {found.reason}")
        source = found.source
        if any(each.source is source for each in self.frames):
            raise Refusal(f"{source.name} calls itself")
        if "__class__" in source.free:
            raise Refusal(f"{source.name} uses super")
        point = caller.point
        assert point and function.step
        is_leading = point.mode is Mode.START and leading_call(point.node) is node
        names, target = self._arguments(function, args, options), _Target(source.definition)
        names |= self._attributes(self.names)
        frame = _Frame(
            source, function.step, (*caller.path, node, source.definition), names,
            is_leading and caller.is_resumable, target.flag.serial, [target],
        )  # fmt: skip
        line = self.line
        self.frames.append(frame)
        try:
            self.emit(Move(target.flag, ZERO))
            with self.inside(self.block):
                self.run(source.definition.body)
                if frame.names is not None:
                    target.paths[Jump.RETURN].append((self.block, frame.names | {RESULT: NONE}))
        except Refusal as refusal:
            if not refusal.is_placed:
                refusal.args = (f"in {source.name}, at line {refusal.line}, {refusal}",)
            refusal.line, refusal.is_placed = 0, True
            raise
        finally:
            self.frames.pop()
            self.line = line
        if not (paths := target.paths[Jump.RETURN]):
            raise _AlwaysLeaves
        blocks = [block for block, _ in paths]
        result = self.joined(blocks, [names[RESULT] for _, names in paths])
        if frame.is_resumable:
            caller.names = self.names | {
                key: self.joined(blocks, [names[key] for _, names in paths])
                for key in sorted(self.carried)
            }
            self._mark(point.node, Mode.RESULT, **{RESULT: result})
        return result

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
            self._mark(node, Mode.START)
            self._attempt(node, lambda node=node: self._statement(node))  # type: ignore[misc]

    def _attempt(self, node: ast.stmt, lower: Callable[[], Any]) -> None:
        """Lower something, or else leave it to Python."""
        frame, block, point = self.frame, self.block, self.frame.point
        sizes, self.line = (len(block.body), len(block.known)), node.lineno
        conditions = self.conditions
        try:
            lower()
            return
        except _AlwaysLeaves:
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
                self._assign(targets, self.value(value))
            case ast.AnnAssign(target, _, value):
                if value:
                    self._assign([target], self.value(value))
            case ast.AugAssign():
                self._update(node)
            case ast.Expr(value):
                self.value(value)
            case ast.If():
                self._if(node)
            case ast.For(_, items):
                found = self.value(items)
                self._loop(node, found if isinstance(found, Pack) else self.settled(found))
            case ast.While():
                self._loop(node, None)
            case ast.Return(value):
                self.frame.names = {
                    RESULT: self._kept(self.value(value)) if value else NONE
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

    def _kept(self, value: Value) -> Value:
        """A list that is made here would have no identity, so it cannot be kept."""
        if isinstance(value, Pack) and not value.step:
            if value.form == "list":
                raise Refusal("it keeps a list")
            for each in value.items:
                self._kept(each)
        return self.settled(value)

    def _assign(self, targets: list[ast.expr], value: Value) -> None:
        writes: list[tuple[str, Callable[[], None]]] = []
        if len(targets) > 1 or not isinstance(targets[0], ast.Subscript):
            value = self.settled(value)

        def bind(target: ast.expr, value: Value) -> None:
            if isinstance(target, ast.Name):
                if target.id not in self.frame.source.locals:
                    raise Refusal(f"it assigns to {target.id}, which is not a local variable")
                self.frame.names = self.names | {target.id: self._kept(value)}
            elif isinstance(target, ast.Tuple | ast.List):
                count = len(target.elts)
                if any(isinstance(each, ast.Starred) for each in target.elts):
                    raise Refusal("it unpacks with *")
                items = self.cases(
                    lambda x: Pack("tuple", (*sequences.unpacked(self, x, count),)), value
                )
                for each, item in zip(target.elts, items.items, strict=True):  # type: ignore[union-attr]
                    bind(each, item)
            elif isinstance(target, ast.Subscript):
                owner = self._written(self.value(target.value))
                writes.append(
                    (owner.type, indexing.write(self, owner, self.value(target.slice), value))
                )
            elif isinstance(target, ast.Attribute):
                self._assign_attribute(target, value)

        def bind_after_writes(target: ast.expr, value: Value) -> None:
            """The writes wait until all is checked, so nothing that follows one may read it."""
            earlier, since = {type for type, _ in writes}, Block()
            start = len(self.block.body)
            plain_bind(target, value)
            since.body = self.block.body[start:]
            if any(isinstance(x, Load) and x.out.type in earlier for x in walk(since)):
                raise Refusal("one target of an assignment may depend on another")

        plain_bind, bind = bind, bind_after_writes
        for target in targets:
            bind(target, value)
        for _, write in writes:
            write()

    def _written(self, owner: Value) -> Array:
        """The array that an item is assigned of. Whose it is matters only to gradients."""
        if isinstance(owner, Either):
            owner = self.without(owner, lambda each: not isinstance(each, Array))
        if isinstance(owner, Either):
            first, *rest = (each for each in owner.options.values() if isinstance(each, Array))
            if not self.is_taped and all(replace(x, flavour=first.flavour) == first for x in rest):
                return first
        if isinstance(owner, Array | Lazy):
            return arrays.in_memory(self, owner)
        raise Refusal(f"it assigns to an item of {described(owner)}")

    def _update(self, node: ast.AugAssign) -> None:
        target, key = node.target, None
        if isinstance(node.op, ast.MatMult):
            raise Refusal("it uses @=")
        if isinstance(target, ast.Subscript):
            owner, key = self._written(self.value(target.value)), self.value(target.slice)
            key = self.settled(key)
            old = indexing.read(self, owner, key)
        else:
            old = self.value(target)
        name, value = NAMES[type(node.op)], self.value(node.value)
        if isinstance(old, Either) and any(isinstance(x, Array) for x in old.options.values()):
            raise Refusal("it updates a variable that is not always the same kind of array")
        if isinstance(old, Array):
            if isinstance(target, ast.Name) and target.id not in self.frame.source.locals:
                raise Refusal(f"it assigns to {target.id}, which is not a local variable")
            if isinstance(target, ast.Attribute):
                # It is also assigned to itself.
                self._plain_owner(target)
            arrays.assign(self, old, elementwise.update(self, name, old, value))()
        elif key is None:
            self._assign([target], elementwise.operate(self, name, old, value))
        elif isinstance(old, Lazy):
            indexing.write(self, owner, key, elementwise.update(self, name, old, value))()
        else:
            indexing.write(self, owner, key, elementwise.operate(self, name, old, value))()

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
        self, node: LoopNode, target: _Target, count: Operand, first: Operand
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
            self._mark(node, Mode.HEAD)
            self.emit(Poll(_TRIP, self.exit()))
            self._attempt(
                node, lambda: self._begin_trip(node, target, self.add(first, loop.counter))
            )
            self.run(node.body)
            ends = [(self.block, frame.names)] if frame.names is not None else []
        frame.targets.pop()
        for block, names in ends + target.paths[Jump.CONTINUE]:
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

    def _begin_trip(self, node: LoopNode, target: _Target, place: Operand) -> None:
        if isinstance(node, ast.For):
            assert target.items is not None
            return self._assign([node.target], sequences.item(self, target.items, place))
        names, test = self.names, self.condition(node.test)
        if isinstance(test, Const) and test.value:
            return None
        branch = self.branch(test)
        with self.inside(branch.orelse):
            self._jump(Jump.FINISH)
        self.block, self.frame.names = branch.then, None if isinstance(test, Const) else names

    def _loop(self, node: LoopNode, items: Value | None) -> None:
        frame, outer = self.frame, self.frame.targets[-1]
        jumps, depth, target = outer.jumps, len(frame.targets), _Target(node, items=items)
        self.loops[node] = frame.source
        count = _ENDLESS if items is None else sequences.size(self, items)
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
        function = _Target(source.definition)
        self.frames.append(frame := _Frame(source, 0, (), {}, True, 0, [function]))
        parts = [*node.body, node.target if isinstance(node, ast.For) else node.test]
        self.results = frozenset(names_assigned(*parts) & source.locals)
        self.loops[node] = source
        for name in sorted(names_read(*parts) & source.at_head[node] & source.locals):
            self.names[name] = self.inputs.take(-1, inputs.local, name)
        for key, (step, name) in sorted(self.inputs.assigned.items()):
            self.names[key] = self.inputs.take(step, inputs.attribute, name)
        first, count = (self.inputs.take(-1, inputs.local, name) for name in (FIRST, MOST))
        assert isinstance(first, Number) and isinstance(count, Number)
        target = _Target(node)
        self._mark(node, Mode.HEAD)
        if isinstance(node, ast.For):
            target.items = self.usable(self.inputs.take(-1, inputs.local, ITEMS))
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
        self.emit(self._exit_with(Handover([], frame.names, loop.out)))


class _AlwaysLeaves(Exception):
    """Every path through a function that is called ends at an exit."""


def lower(source: Source, node: LoopNode, given: Inputs, is_taped: bool) -> Lowered:
    kinds, heads = Kinds(), dict[Any, _Head]()
    for _ in range(_MOST_PASSES):
        lowering = _Lowering(given, kinds, is_taped, heads)
        try:
            lowering.outermost(source, node)
        except Unreachable:
            raise Refusal(RAISES) from None
        if lowering.is_settled:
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
