"""The backward pass: each block has a mirror, which undoes its statements from last to first.

    Loop(i, n)                      Loop(i, n) backward
        x = Load(a, i)                  Pop(y)
        y = exp(x)                      g = Take(b, i)
        Store(b, i, y)                  Give(a, i, g * y)
        Push(y)

A mirror gets the values that its derivatives read in one of two ways. What is cheap, or lies in an
input that the loop never writes, is computed again. The rest is pushed at the end of the block, and
popped at the start of its mirror. So a linear update stores nothing.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from fusers.loops.back import emit
from fusers.loops.back import program as p
from fusers.loops.back.activity import active_in
from fusers.loops.back.builder import Builder, constant, is_inexact
from fusers.loops.back.derivatives import pulled_back
from fusers.loops.back.program import ONE, ZERO, Block, Const, Operand, Program, Refusal, Var

ESCAPES = "a value that needs a gradient leaves keyfuse"
INTERRUPTED = 1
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


@dataclass
class _Mirror:
    """`head` has what is computed again, and `body` the rest. `sums` are the gradients so far of
    the block's own variables, and `cells` those that blocks inside have added to."""

    head: Block
    body: Block
    taped: dict[Var, Var] = field(default_factory=dict)
    sums: dict[Var, Operand] = field(default_factory=dict)
    cells: dict[Var, Var] = field(default_factory=dict)


class _Reversal(Builder):
    def __init__(self, program: Program, active: set[Operand], written: set[Var]) -> None:
        super().__init__(Block())
        self.active, self.top = active, program.body
        self.homes, self.fixed = p.homes(program), {*program.inputs} - written
        self.makers: dict[Operand, p.Statement] = {}
        self.places: dict[Operand, Block] = {}
        # For each block, the body of the innermost loop around it.
        self.trips: dict[Block, Block | None] = {}
        self._survey(program.body, None)
        self.mirrors: dict[Block, _Mirror] = {}
        self.source = program.body
        self.primals: dict[Operand, Operand] = {each: each for each in program.inputs}
        self.cell_gradients: dict[Var, Var] = {}
        self.seeds: dict[Var, Var] = {}
        self.numbers: list[Var] = []
        self._cheap: dict[Operand, bool] = {}

    def _survey(self, block: Block, trip: Block | None) -> None:
        self.trips[block] = trip
        for each in block.body:
            if out := getattr(each, "out", None):
                self.makers[out], self.places[out] = each, block
            if isinstance(each, p.Loop):
                self.places[each.counter] = each.body
            for inner in each.blocks():
                self._survey(inner, inner if isinstance(each, p.Loop) else trip)

    # The values that backward reads.

    def _is_fixed(self, buffer: Operand) -> bool:
        return self.homes[buffer] <= self.fixed

    def _is_cheap(self, var: Operand) -> bool:
        """Whether it can be had again without storing more on each trip."""
        if var not in self.makers:
            return not (isinstance(var, Var) and var.is_cell)
        if var not in self._cheap:
            maker, trip = self.makers[var], self.trips[self.places[var]]
            if isinstance(maker, p.Let):
                is_light = maker.op in _CHEAP or not any(
                    is_inexact(x.type) for x in (var, *maker.args)
                )
                is_light &= not emit.is_call(maker)
            else:
                is_light = isinstance(maker, p.Load) and self._is_fixed(maker.buffer)
            self._cheap[var] = is_light and all(
                self._is_cheap(x) or (x in self.places and self.trips[self.places[x]] is not trip)
                for x in maker.reads()
            )
        return self._cheap[var]

    def _is_address(self, var: Operand) -> bool:
        """Many indices follow from few, so those few are stored."""
        maker = self.makers[var]
        if not isinstance(maker, p.Let) or maker.op not in ("add", "subtract", "multiply", "index"):
            return False
        return var.type == "i8"

    def primal(self, var: Operand) -> Operand:
        if isinstance(var, Const):
            return var
        if var not in self.primals:
            mirror, maker = self.mirrors[self.places[var]], self.makers[var]
            if self._is_cheap(var) or self._is_address(var):
                args, head = [*map(self.primal, maker.reads())], Builder(mirror.head)
                if isinstance(maker, p.Let):
                    self.primals[var] = head.let(maker.op, var.type, *args)
                else:
                    self.primals[var] = head.load(*args)
            else:
                self.primals[var] = mirror.taped[var] = Var(var.type)
        return self.primals[var]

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
        """A block's mirror. With a `loop` whose trips are apart, also what that must pop."""
        head = Block(self.block)
        mirror = self.mirrors[source] = _Mirror(head, Block(head))
        outer, self.source, statements = self.source, source, [*source.body]
        with self.inside(mirror.body):
            for each in reversed(statements):
                self._statement(each)
            if source is self.top:
                self._finish()
        self.source = outer
        saved, popped = tuple(mirror.taped), tuple(mirror.taped.values())
        starts = [p.Move(cell, constant(cell.type, 0)) for cell in mirror.cells.values()]
        head.body += [*starts, *mirror.body.body]
        if loop is not None and loop.is_parallel and not any(x.blocks() for x in statements):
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
            case p.Store(buffer, index, value) if buffer in active:
                self.give(value, self.take(self.primal(buffer), self.primal(index)))
            case p.Move(cell, value) if cell in active and cell.type[0] != "*":
                gradient = self.read(own := self._of_cell(cell))
                self.emit(p.Move(own, constant(cell.type, 0)))
                self.give(value, gradient)
            case p.Escape(value, line) if value in active:
                refusal = Refusal(ESCAPES)
                refusal.line = line
                raise refusal
            case p.If():
                self._if(statement)
            case p.Loop():
                self._loop(statement)
            case p.Sum() if statement.target in active:
                self._sum(statement)
            case p.Product() if statement.target in active:
                self._product(statement)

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
        is_apart = loop.is_parallel
        self.emit(p.Loop(counter, count, body, is_parallel=is_apart, is_backward=True, taped=taped))
        if not polls:
            self.emit(p.Poll(count))

    def _clear(self, buffer: Operand, count: Operand) -> None:
        with self.loop(count) as place:
            self.take(buffer, place)

    def _sum(self, statement: p.Sum) -> None:
        target, shape = self.primal(statement.target), self.primals_of(statement.shape)
        if statement.source in self.active:
            source, offset = self.primals_of((statement.source, statement.offset))
            steps = self.multiply(shape[1], shape[2]), shape[2], ONE
            with self.nest(shape) as at:
                gradient = self.take(target, self.position(ZERO, at, (shape[2], ZERO, ONE)), True)
                self.emit(p.Give(source, self.position(offset, at, steps), gradient))
        self._clear(target, self.multiply(shape[0], shape[2]))

    def _kept(
        self, statement: p.Product, side: Sequence[Operand], shape: Sequence[Operand]
    ) -> list[Operand]:
        """One factor as it was, with its buffer, offset and strides."""
        if self._is_fixed(side[0]):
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
            with self.nest(sizes) as at:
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
    active, places = active_in(program, inputs, aliases), p.homes(program)
    written = {
        home for x in p.walk(program.body) if isinstance(x, p.Store) for home in places[x.buffer]
    }
    firsts = {first for each, first in aliases if each in written}
    written.update(each for each, first in aliases if first in firsts and isinstance(each, Var))
    reversal = _Reversal(program, active, written)
    body = reversal.mirrored(program.body)[0]
    backward = Program([*program.inputs, *reversal.seeds.values()], body)
    return Gradient(backward, active, [*reversal.seeds], reversal.numbers)
