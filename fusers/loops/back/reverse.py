"""The backward pass: each block has a mirror, which undoes its statements from last to first.

    Loop(i, n)                      Loop(i, n) backward
        x = Load(a, i)                  Pop(y)
        y = exp(x)                      g = Take(b, i)
        Store(b, i, y)                  Give(a, i, g * y)
        Push(y)

A mirror gets the values that its derivatives read in one of two ways. What is cheap, or lies in an
input that the loop never writes, is computed again. The rest is pushed at the end of the block, and
popped at the start of its mirror. So a linear update stores nothing.

An array that is read far more often than it is written, as by a factorisation or through
broadcasting, is *restored*: each write pushes what it overwrites, and backward puts that back. Its
reads then store nothing. Buffers that one variable may stand for are a *family*, and go together.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import cast

from fusers.loops.back import emit
from fusers.loops.back import program as p
from fusers.loops.back.activity import active_in
from fusers.loops.back.builder import Builder, constant, is_inexact
from fusers.loops.back.derivatives import pulled_back
from fusers.loops.back.families import Families
from fusers.loops.back.program import ONE, ZERO, Block, Const, Operand, Program, Var
from fusers.loops.back.shadows import hoisted, tidy
from fusers.loops.terms import Refusal

INTERRUPTED = 1
# What a loop counts for, when the costs of two ways are weighed.
_TRIPS = 16
# To restore a byte costs this much more than to read it from the tape.
_RESTORING = 1.5
_CHEAP = frozenset(
    {"add", "subtract", "multiply", "negative", "square", "copy", "cast", "where", "absolute",
     "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "logical_and",
     "logical_or", "logical_not", "real", "imag", "complex", "conjugate"}
)  # fmt: skip


@dataclass
class Gradient:
    """`program` takes the forward inputs, and then the gradients of `seeds`. It leaves those of
    arrays in their shadows, and hands over those of `numbers`."""

    program: Program
    active: set[Operand]
    seeds: list[Var]
    numbers: list[Var]
    # The buffers that it overwrites, and must find as the forward pass left them.
    restored: set[Var]
    restores_own: bool


@dataclass
class _Mirror:
    """`head` has what is computed again, and `body` the rest. `sums` are the gradients so far of
    the block's own variables, and `cells` those that blocks inside have added to. `left` are the
    statements that are not yet undone."""

    head: Block
    body: Block
    left: list[p.Statement]
    taped: dict[Var, Var] = field(default_factory=dict)
    sums: dict[Var, Operand] = field(default_factory=dict)
    cells: dict[Var, Var] = field(default_factory=dict)


class _Reversal(Builder):
    """With no `restored` families, this is a trial that changes nothing, and finds how many bytes
    restoring each would save."""

    def __init__(
        self,
        program: Program,
        active: set[Operand],
        families: Families,
        restored: set[Operand] | None,
    ) -> None:
        super().__init__(Block())
        self.active, self.top, self.families = active, program.body, families
        self.is_trial, self.restored = restored is None, restored or set()
        self.savings: dict[Operand, float] = defaultdict(float)
        # A guess at how often each block runs.
        self.runs: dict[Block, float] = {}
        self.makers: dict[Operand, p.Statement] = {}
        self.places: dict[Operand, Block] = {}
        # For each block, the body of the innermost loop around it.
        self.trips: dict[Block, Block | None] = {}
        # For a variable, an earlier one with the same value.
        self.equals: dict[Operand, Operand] = {}
        self._survey(program.body, None, 1)
        self.mirrors: dict[Block, _Mirror] = {}
        self.source = program.body
        self.primals: dict[Operand, Operand] = {each: each for each in program.inputs}
        self.cell_gradients: dict[Var, Var] = {}
        self.originals: dict[Operand, Operand] = {}
        self.seeds: dict[Var, Var] = {}
        self.numbers: list[Var] = []
        self._needs: dict[Operand, frozenset[Operand] | None] = {}
        # What cannot be computed in a mirror's head, since a write must be undone first.
        self._late: set[Operand] = set()

    def _survey(self, block: Block, trip: Block | None, runs: float) -> None:
        self.trips[block], self.runs[block] = trip, runs
        loads: dict[tuple[Operand, Operand], Var] = {}
        for each in block.body:
            if out := getattr(each, "out", None):
                self.makers[out], self.places[out] = each, block
            match each:
                case p.Load(out, buffer, index):
                    self.equals[out] = loads.setdefault((buffer, index), out)
                case p.Let(out, "copy", (Var(is_cell=False) as source,)):
                    self.equals[out] = self.equals.get(source, source)
                case p.Let() | p.Check() | p.Escape():
                    pass
                case _:
                    loads.clear()
            if isinstance(each, p.Loop):
                self.places[each.counter] = each.body
            for inner in each.blocks():
                is_loop = isinstance(each, p.Loop)
                self._survey(inner, inner if is_loop else trip, runs * (_TRIPS if is_loop else 0.5))

    def may_alias(self, first: Operand, second: Operand) -> bool:
        """For two buffers of the backward program."""
        return self.families.may_alias(*[self.originals.get(x, x) for x in (first, second)])

    # The values that backward reads.

    def _to_restore(self, buffer: Operand) -> frozenset[Operand] | None:
        """The families to restore, if backward is to find its elements as they were at the same
        point of the run. None if that cannot be done."""
        if self.families.is_fixed(buffer):
            return frozenset()
        family = self.families.of(buffer)
        return None if family is None else frozenset([family])

    def _lasts(self, load: p.Load, statements: list[p.Statement]) -> bool:
        """Whether the element is still the same after these statements of its block."""
        rest = Block()
        rest.body = statements[statements.index(load) :]
        stores = [each for each in p.walk(rest) if isinstance(each, p.Store)]
        return not any(self.may_alias(load.buffer, each.buffer) for each in stores)

    def _count(self, families: frozenset[Operand] | None, block: Block, nbytes: float) -> None:
        """Restoring these would save so much on each run of a block."""
        for each in families or ():
            self.savings[each] += nbytes * self.runs[block] / len(families or ())

    def _is_light(self, maker: p.Statement) -> bool:
        if isinstance(maker, p.Load):
            is_fixed = self.families.is_fixed(maker.buffer)
            return is_fixed or self._lasts(maker, self.mirrors[self.places[maker.out]].left)
        if not isinstance(maker, p.Let) or emit.is_call(maker):
            return False
        return maker.op in _CHEAP or not any(is_inexact(x.type) for x in (maker.out, *maker.args))

    def _wants(self, var: Operand) -> frozenset[Operand] | None:
        """The families to restore, for it to be had again without storing more on each trip."""
        var = self.equals.get(var, var)
        if var not in self.makers or var in self.primals:
            return None if isinstance(var, Var) and var.is_cell else frozenset()
        if var not in self._needs:
            maker, trip = self.makers[var], self.trips[self.places[var]]
            parts: list[frozenset[Operand] | None] = [None]
            if self._is_light(maker):
                own = [x for x in maker.reads() if self.trips.get(self.places.get(x), trip) is trip]  # type: ignore[arg-type]
                parts = [*map(self._wants, own)]
                parts += [self._to_restore(maker.buffer)] if isinstance(maker, p.Load) else []
            self._needs[var] = None if None in parts else frozenset().union(*filter(None, parts))
        return self._needs[var]

    def _is_cheap(self, var: Operand) -> bool:
        return (wanted := self._wants(var)) is not None and wanted <= self.restored

    def _follows_from_one(self, var: Operand) -> bool:
        """Then that one is stored in its place, and may serve others too."""
        maker = self.makers[var]
        if not (isinstance(maker, p.Let) and self._is_light(maker)):
            return False
        costly = {self.equals.get(x, x) for x in maker.args if not self._is_cheap(x)}
        is_beside = all(self.places.get(each) is self.places[var] for each in costly)
        return is_beside and sum(emit.size_of(x.type) for x in costly) <= emit.size_of(var.type)

    def _is_address(self, var: Operand) -> bool:
        """Many indices follow from few, so those few are stored."""
        maker = self.makers[var]
        if not isinstance(maker, p.Let) or maker.op not in ("add", "subtract", "multiply", "index"):
            return False
        return var.type == "i8"

    def primal(self, var: Operand) -> Operand:
        if isinstance(var := self.equals.get(var, var), Const):
            return var
        if var not in self.primals:
            mirror, maker = self.mirrors[self.places[var]], self.makers[var]
            wanted = self._wants(var)
            if self._is_cheap(var) or self._is_address(var) or self._follows_from_one(var):
                found = self._computed_again(maker, var.type, mirror)
            else:
                found = mirror.taped[var] = Var(var.type)
                self._count(wanted, self.places[var], emit.size_of(var.type))
                # What follows from it may now be cheap.
                self._needs.clear()
            self.primals[var] = found
            self.originals[found] = var
        return self.primals[var]

    def _computed_again(self, maker: p.Statement, type: str, mirror: _Mirror) -> Operand:
        args = self.primals_of([*maker.reads()])
        is_late = not self._late.isdisjoint(args)
        if isinstance(maker, p.Load):
            is_late |= not self._lasts(maker, self.places[maker.out].body)
        builder = Builder(mirror.body if is_late else mirror.head)
        found = (
            builder.let(maker.op, type, *args) if isinstance(maker, p.Let) else builder.load(*args)
        )
        if is_late:
            self._late.add(found)
        return found

    def primals_of(self, operands: Sequence[Operand]) -> list[Operand]:
        return [*map(self.primal, operands)]

    # Gradients of variables.

    def _of_cell(self, cell: Var) -> Var:
        return self.cell_gradients.setdefault(cell, Var(cell.type, is_cell=True))

    def give(self, var: Operand, gradient: Operand) -> None:
        if var not in self.active or not isinstance(var, Var):
            return
        gradient, home = self.cast(gradient, var.type), self.places.get(var, self.top)
        mirror = self.mirrors[home]
        if var.is_cell:
            self.emit(p.Give(self._of_cell(var), None, gradient))
        elif home is not self.source:
            cell = mirror.cells.setdefault(var, Var(var.type, is_cell=True))
            self.emit(p.Give(cell, None, gradient))
        else:
            mirror.sums[var] = (
                self.add(mirror.sums[var], gradient) if var in mirror.sums else gradient
            )

    def total(self, var: Var) -> Operand | None:
        mirror = self.mirrors[self.source]
        if var in mirror.cells:
            self.give(var, self.read(mirror.cells[var]))
        return mirror.sums.pop(var, None)

    def take(self, buffer: Operand, index: Operand, is_left: bool = False) -> Var:
        self.emit(p.Take(out := Var(buffer.type[1:]), buffer, index, is_left))
        return out

    # Statements.

    def mirrored(self, source: Block, loop: p.Loop | None = None) -> tuple[Block, tuple[Var, ...]]:
        """A block's mirror. For a `loop` that tapes all its trips together, also what it pops."""
        head = Block(self.block)
        mirror = self.mirrors[source] = _Mirror(head, Block(head), [*source.body])
        outer, self.source = self.source, source
        with self.inside(mirror.body):
            while mirror.left:
                self._statement(mirror.left[-1])
                mirror.left.pop()
            if source is self.top:
                self._finish()
        self.source = outer
        saved, popped = tuple(mirror.taped), tuple(mirror.taped.values())
        starts = [p.Move(cell, constant(cell.type, 0)) for cell in mirror.cells.values()]
        head.body += [*starts, *mirror.body.body]
        tidy(head)
        if self.is_trial:
            return head, popped
        if loop is not None and not loop.stop and not any(x.blocks() for x in source.body):
            loop.taped = saved
            return head, popped
        if saved:
            source.body.insert(len(source.body) - (source is self.top), p.Push(saved))
            head.body.insert(0, p.Pop(popped))
        return head, ()

    def _finish(self) -> None:
        numbers = [x for x in self.primals if x in self.active and x not in self.places]
        self.numbers = [x for x in numbers if isinstance(x, Var) and x.type[0] != "*"]
        totals = [self.total(each) or constant(each.type, 0) for each in self.numbers]
        self.emit(p.Exit(0, tuple(totals)))

    def _statement(self, statement: p.Statement) -> None:
        active = self.active
        match statement:
            case p.Exit(_, values) if self.source is self.top:
                for each in values:
                    if each in active and isinstance(each, Var) and each.type[0] != "*":
                        self.give(each, self.seeds.setdefault(each, Var(each.type)))
            case p.Let(out, _, _, p.Flow(op, args)) if out in active and out.type[0] != "*":
                if (gradient := self.total(out)) is None:
                    return
                found = [(args[0], gradient)]
                if op is not None:
                    found = pulled_back(self, op, out, args, gradient, self._is_active, self.primal)
                for each, share in found:
                    self.give(each, share)
            case p.Load(out, buffer, index) if out in active:
                if (gradient := self.total(out)) is not None:
                    self.emit(p.Give(self.primal(buffer), self.primal(index), gradient))
            case p.Store(buffer, index, value):
                self._restore(statement)
                if buffer in active:
                    self.give(value, self.take(self.primal(buffer), self.primal(index)))
            case p.Move(cell, value) if cell in active and cell.type[0] != "*":
                gradient = self.read(own := self._of_cell(cell))
                self.emit(p.Move(own, constant(cell.type, 0)))
                self.give(value, gradient)
            case p.Escape(value, line, reason) if value in active:
                refusal = Refusal(reason)
                refusal.line = line
                raise refusal
            case p.Ask(_, "fill_out", (*_, count, buffer)) if buffer in active:
                self._clear(self.primal(buffer), self.primal(count))
            case p.If():
                self._if(statement)
            case p.Loop():
                self._loop(statement)
            case p.Sum() if statement.target in active:
                self._sum(statement)
            case p.Product() if statement.target in active:
                self._product(statement)

    def _restore(self, store: p.Store) -> None:
        cost = _RESTORING * emit.size_of(store.value.type)
        self._count(self._to_restore(store.buffer), self.source, -cost)
        if self.families.of(store.buffer) in self.restored:
            old, body = Var(store.value.type), self.source.body
            body.insert(body.index(store), p.Load(old, store.buffer, store.index))
            held = self.mirrors[self.source].taped[old] = Var(old.type)
            self.emit(p.Store(self.primal(store.buffer), self.primal(store.index), held))

    def _is_active(self, operand: object) -> bool:
        return isinstance(operand, Var) and operand in self.active

    def _if(self, statement: p.If) -> None:
        then, orelse = (self.mirrored(each)[0] for each in statement.blocks())
        if then.body or orelse.body:
            self.emit(p.If(self.primal(statement.test), then, orelse))

    def _loop(self, loop: p.Loop) -> None:
        counter = self.primals[loop.counter] = Var("i8")
        body, taped = self.mirrored(loop.body, loop)
        if not (body.body or taped):
            return
        if polls := [x for x in loop.body.body if isinstance(x, p.Poll) and x.exit]:
            body.body.append(p.Poll(polls[0].work, p.Exit(INTERRUPTED)))
        count = self.primal(loop.out if loop.stop and loop.out else loop.count)
        back = p.Loop(counter, count, body, None, None, loop.is_parallel, True, taped)
        self.block.body += hoisted(back, self.may_alias)
        if not polls:
            self.emit(p.Poll(count))

    @contextmanager
    def _across(self, shape: Sequence[Operand]) -> Iterator[list[Operand]]:
        """Loops that only add to gradients, in any order."""
        with self.nest(shape) as at:
            inner = self.block
            yield at
        if inner is not self.block and inner.parent is not None:
            inner.parent.body[-1:] = hoisted(cast(p.Loop, inner.parent.body[-1]), self.may_alias)

    def _clear(self, buffer: Operand, count: Operand) -> None:
        with self.loop(count) as place:
            self.take(buffer, place)

    def _sum(self, statement: p.Sum) -> None:
        target, shape = self.primal(statement.target), self.primals_of(statement.shape)
        if statement.source in self.active:
            source, offset = self.primals_of((statement.source, statement.offset))
            steps = self.multiply(shape[1], shape[2]), shape[2], ONE
            with self._across(shape) as at:
                gradient = self.take(target, self.position(ZERO, at, (shape[2], ZERO, ONE)), True)
                self.emit(p.Give(source, self.position(offset, at, steps), gradient))
        self._clear(target, self.multiply(shape[0], shape[2]))

    def _kept(
        self, statement: p.Product, side: Sequence[Operand], shape: Sequence[Operand]
    ) -> list[Operand]:
        """One factor as it was, with its buffer, offset and strides."""
        wanted, count = self._to_restore(side[0]), _TRIPS ** sum(x != ONE for x in shape)
        self._count(wanted, self.source, count * emit.size_of(side[0].type[1:]))
        if self.is_trial or (wanted is not None and wanted <= self.restored):
            return self.primals_of(side)
        forward, copy = Builder(Block(self.source)), Var(side[0].type)
        forward.emit(
            p.Allocate(copy, forward.product(shape), (), p.Exit(emit.FAILED), is_kept=True)
        )
        with forward.nest(shape) as at:
            element = forward.load(side[0], forward.position(side[1], at, side[2:]))
            forward.emit(p.Store(copy, forward.position(ZERO, at, (shape[1], ONE)), element))
        place = self.source.body.index(statement)
        self.source.body[place:place] = forward.block.body
        held = self.mirrors[self.source].taped[copy] = Var(copy.type)
        return [held, ZERO, self.primal(shape[1]), ONE]

    def _product(self, statement: p.Product) -> None:
        """With few rows or columns, as BLAS is left the rest."""
        (rows, terms, columns), target = statement.sizes, self.primal(statement.target)
        sides = [
            (statement.left, (rows, terms), (0, 1)),
            (statement.right, (terms, columns), (1, 2)),
        ]
        sizes = self.primals_of(statement.sizes)
        for (side, _, axes), (other, shape, other_axes) in (sides, sides[::-1]):
            if side[0] not in self.active:
                continue
            own, factor = self.primals_of(side), self._kept(statement, other, shape)
            with self._across(sizes) as at:
                gradient = self.take(target, self.position(ZERO, at, (sizes[2], ZERO, ONE)), True)
                place = self.position(factor[1], [at[k] for k in other_axes], factor[2:])
                value, zero = self.load(factor[0], place), constant(gradient.type, 0)
                share = self.multiply(gradient, self.let("conjugate", value.type, value))
                share = self.where(self.test("equal", gradient, zero), zero, share)
                self.emit(
                    p.Give(own[0], self.position(own[1], [at[k] for k in axes], own[2:]), share)
                )
        self._clear(target, self.multiply(sizes[0], sizes[2]))


def differentiated(
    program: Program, inputs: set[Operand], aliases: list[tuple[Operand, Operand]]
) -> Gradient:
    """Have the program keep a tape, and give its backward pass."""
    p.prune(program.body, lambda x: (x.value,) if isinstance(x, p.Escape) else p.flow_of(x))
    active, families = active_in(program, inputs, aliases), Families(program, aliases)
    trial = _Reversal(program, active, families, None)
    trial.mirrored(program.body)
    chosen = {family for family, nbytes in trial.savings.items() if nbytes > 0}
    reversal = _Reversal(program, active, families, chosen)
    body = reversal.mirrored(program.body)[0]
    backward = Program([*program.inputs, *reversal.seeds.values()], body, program.sizes)
    restored = families.written_in(chosen)
    has_own = not restored.issubset(program.inputs)
    return Gradient(backward, active, [*reversal.seeds], reversal.numbers, restored, has_own)
