"""A loop nest as typed, structured code.

    total = 0.0                      Move(p, 0.0)
    for i in range(n):               Loop(i, n)
        total += a[i]                    t = copy(p); j = index(i, size); x = Load(a, j)
                                         u = add(t, x); Move(p, u)

Each variable is assigned once, and is used only in its own block and the blocks inside that. The
exception is a *cell*, such as `p`, which only `Move` writes and only a `copy` reads. There are no
jumps, so the program can be run backward: `break` sets a cell that later statements test. The one
way out is an `Exit`, by which Python takes over.

A type is a dtype's tag, such as "f8". A buffer of such elements has the type "*f8", and one of
Python's objects "o8".
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, TypeVar

from dispatch import Operator

_serials = itertools.count()


class Var:
    __slots__ = ("block", "is_cell", "serial", "type")

    def __init__(self, type: str, block: Block | None = None, is_cell: bool = False) -> None:
        self.type, self.block, self.is_cell = type, block, is_cell
        self.serial = next(_serials)


class Const:
    __slots__ = ("_key", "type", "value")

    def __init__(self, type: str, value: Any) -> None:
        self.type, self.value = type, value
        # 0.0 is not -0.0, and a NaN is itself.
        self._key = type, int(value) if type[0] in "biu" else repr(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Const) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)


Operand = Var | Const
ZERO, ONE = Const("i8", 0), Const("i8", 1)
# The count of a `while`.
ENDLESS = Const("i8", 2**63 - 1)
FALSE, TRUE = Const("b1", False), Const("b1", True)


def whole(number: int) -> Const:
    return Const("i8", number)


class Block:
    def __init__(self, parent: Block | None = None) -> None:
        self.parent = parent
        self.body: list[Statement] = []
        # What has been computed or checked here, so that it is not done again.
        self.known: dict[Any, Operand] = {}

    def sees(self, operand: Operand) -> bool:
        if isinstance(operand, Const) or operand.block is None:
            return True
        block: Block | None = self
        while block is not None and block is not operand.block:
            block = block.parent
        return block is not None


class Flow(NamedTuple):
    """A value's gradient goes to `args` by the derivative of `op`; with no `op`, unchanged. An
    argument may be a Python number."""

    op: Operator | str | None
    args: tuple[Any, ...]


@dataclass(eq=False, repr=False)
class Statement:
    # The fields that hold the operands which it reads.
    READS: ClassVar[tuple[str, ...]] = ()

    def reads(self) -> Iterator[Operand]:
        for name in self.READS:
            item = getattr(self, name)
            if type(item) is tuple:
                yield from item
            elif item is not None:
                yield item

    def blocks(self) -> tuple[Block, ...]:
        return ()


@dataclass(eq=False, repr=False)
class Exit(Statement):
    """Hand `values` to Python, which knows by `number` what they are and where to go on."""

    number: int
    values: tuple[Operand, ...] = ()
    READS = ("values",)


@dataclass(eq=False, repr=False)
class Let(Statement):
    """`op` is a ufunc's name, or one of `emit.PRIMITIVES`. Only "index" has an `exit`."""

    out: Var
    op: str
    args: tuple[Operand, ...]
    flow: Flow | None = None
    exit: Exit | None = None
    READS = ("args",)


@dataclass(eq=False, repr=False)
class Load(Statement):
    out: Var
    buffer: Operand
    index: Operand
    READS = ("buffer", "index")


@dataclass(eq=False, repr=False)
class Store(Statement):
    buffer: Operand
    index: Operand
    value: Operand
    line: int = 0
    READS = ("buffer", "index", "value")


@dataclass(eq=False, repr=False)
class Move(Statement):
    cell: Var
    value: Operand
    READS = ("value",)


@dataclass(eq=False, repr=False)
class Ask(Statement):
    """One of `emit.QUESTIONS`, which need the GIL. It is never moved, repeated or dropped."""

    out: Var | None
    op: str
    args: tuple[Operand, ...]
    exit: Exit | None = None
    READS = ("args",)


@dataclass(eq=False, repr=False)
class Check(Statement):
    fails: Operand
    exit: Exit
    READS = ("fails",)


@dataclass(eq=False, repr=False)
class Poll(Statement):
    """Count some work. With an `exit`, let signal handlers run if enough has been done."""

    work: Operand
    exit: Exit | None = None
    READS = ("work",)


@dataclass(eq=False, repr=False)
class Escape(Statement):
    """The gradient of this value or buffer would be lost here, so it must not need one."""

    value: Operand
    line: int
    reason: str


@dataclass(eq=False, repr=False)
class Allocate(Statement):
    """A buffer from an earlier trip serves again unless it is `live`, or if `is_kept` never."""

    out: Var
    count: Operand
    live: tuple[Operand, ...]
    exit: Exit
    is_kept: bool = False
    READS = ("count", "live")


@dataclass(eq=False, repr=False)
class Sum(Statement):
    """Add up the middle axis of a dense source, in keyfuse's order or else in NumPy's."""

    target: Operand
    source: Operand
    offset: Operand
    shape: tuple[Operand, ...]
    is_ours: bool
    exit: Exit
    READS = ("target", "source", "offset", "shape")


@dataclass(eq=False, repr=False)
class Product(Statement):
    """A dense matrix product. `left` and `right` are each a buffer, an offset and two strides,
    and `sizes` are those of the rows, the sum and the columns."""

    target: Operand
    left: tuple[Operand, ...]
    right: tuple[Operand, ...]
    sizes: tuple[Operand, ...]
    has_gradient: bool = True
    READS = ("target", "left", "right", "sizes")


@dataclass(eq=False, repr=False)
class If(Statement):
    test: Operand
    then: Block
    orelse: Block
    READS = ("test",)

    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.orelse


@dataclass(eq=False, repr=False)
class Loop(Statement):
    """`counter` goes from 0 to `count`, or until `stop` holds at the end of a trip. `out` is then
    the number of trips. If it `is_parallel`, no trip touches what another one writes.

    The values of each trip that are `taped` go to the tape together, or in a backward loop come
    from it.

    If it `has_one_end`, each trip that goes on to another makes the same moves to the cells that
    carry values round. One that `is_staged` may run up to each call for many trips, and then on.
    A backward one that `is_unordered` may count upward.
    """

    counter: Var
    count: Operand
    body: Block
    stop: Operand | None = None
    out: Var | None = None
    is_parallel: bool = False
    is_backward: bool = False
    taped: tuple[Operand, ...] = ()
    has_one_end: bool = False
    is_staged: bool = False
    is_unordered: bool = False
    READS = ("count", "stop")

    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


# The rest appear only with gradients. Each buffer then has a shadow, for its elements' gradients.


@dataclass(eq=False, repr=False)
class Push(Statement):
    values: tuple[Operand, ...]
    READS = ("values",)


@dataclass(eq=False, repr=False)
class Pop(Statement):
    values: tuple[Var, ...]


@dataclass(eq=False, repr=False)
class Take(Statement):
    """Read an element of a shadow, and unless it `is_left` there, clear it."""

    out: Var
    buffer: Operand
    index: Operand
    is_left: bool = False
    READS = ("buffer", "index")


@dataclass(eq=False, repr=False)
class Give(Statement):
    """Add to an element of a shadow, or with no `index` to a cell. Of those that `is_alone` in a
    loop, no two trips touch the same element."""

    target: Operand
    index: Operand | None
    value: Operand
    is_alone: bool = False
    READS = ("target", "index", "value")


@dataclass(eq=False, repr=False)
class Program:
    """`inputs` are set before `body` runs."""

    inputs: list[Var] = field(default_factory=list)
    body: Block = field(default_factory=Block)
    # The inputs that are lengths of axes.
    sizes: list[Var] = field(default_factory=list)


_S = TypeVar("_S", bound=Statement)


def walk(block: Block) -> Iterator[Statement]:
    for statement in block.body:
        yield statement
        for inner in statement.blocks():
            yield from walk(inner)


def needs(statement: Statement) -> Iterator[Operand]:
    """All that it reads, with what its exit hands over."""
    yield from statement.reads()
    if exit := getattr(statement, "exit", None):
        yield from exit.values


class Copier:
    """Copies statements, with new names for the variables that they assign."""

    def __init__(self, names: dict[Operand, Operand] | None = None) -> None:
        self.names = names or {}
        self._exits: dict[Any, Exit] = {}

    def statement(self, statement: _S, block: Block) -> _S:
        # Both copies of a loop that is split give their trips to one variable.
        if isinstance(out := getattr(statement, "out", None), Var) and not statement.blocks():
            self.names[out] = Var(out.type, block)
        if isinstance(statement, Loop):
            self.names[statement.counter] = Var("i8")
        changes = {
            each.name: self._item(getattr(statement, each.name), block)
            for each in fields(statement)
        }
        return replace(statement, **changes)

    def _item(self, item: Any, block: Block) -> Any:
        if isinstance(item, Var):
            return self.names.get(item, item)
        if isinstance(item, Flow):
            return Flow(item.op, self._item(item.args, block))
        if type(item) is tuple:
            return tuple([self._item(each, block) for each in item])
        if isinstance(item, Exit):
            copy = self.statement(item, block)
            return self._exits.setdefault((copy.number, copy.values), copy)
        if isinstance(item, Block):
            inner = Block(block)
            inner.body = [self.statement(each, inner) for each in item.body]
            return inner
        return item


def prune(block: Block, also: Callable[[Statement], Any] = lambda statement: ()) -> None:
    """Drop whatever has no effect. `also` gives further operands that a statement depends on."""
    makers: dict[Operand, list[Statement]] = {}
    stack = []
    for each in walk(block):
        is_pure = isinstance(each, Load) or (isinstance(each, Let) and not each.exit)
        if isinstance(each, Move):
            makers.setdefault(each.cell, []).append(each)
        elif isinstance(each, Let | Load) and is_pure:
            makers[each.out] = [each]
        else:
            stack.append(each)
    kept = set(stack)
    while stack:
        each = stack.pop()
        for operand in (*needs(each), *also(each), *getattr(each, "taped", ())):
            found = makers.pop(operand, ())
            kept.update(found)
            stack += found

    def sweep(block: Block) -> None:
        for each in block.body:
            for inner in each.blocks():
                sweep(inner)
        block.body = [
            each
            for each in block.body
            if each in kept
            and not (isinstance(each, If) and not (each.then.body or each.orelse.body))
        ]

    sweep(block)


def flow_of(statement: Statement) -> tuple[Var, ...]:
    """The variables that the gradient of a statement's value goes to."""
    if not isinstance(statement, Let) or statement.flow is None:
        return ()
    return tuple(each for each in statement.flow.args if isinstance(each, Var))


def homes(program: Program) -> dict[Operand, set[Var]]:
    """For each buffer variable, the inputs and allocations that it may stand for."""
    found: dict[Operand, set[Var]] = {x: {x} for x in program.inputs if x.type[0] == "*"}
    links: list[tuple[Var, Operand]] = []
    for each in walk(program.body):
        if isinstance(each, Allocate):
            found[each.out] = {each.out}
        elif isinstance(each, Move) and each.cell.type[0] == "*":
            links.append((each.cell, each.value))
        elif isinstance(each, Let) and each.out.type[0] == "*":
            links += [(each.out, arg) for arg in each.args if arg.type[0] == "*"]
    is_growing = True
    while is_growing:
        is_growing = False
        for target, source in links:
            if not found.setdefault(target, set()) >= found.setdefault(source, set()):
                found[target] |= found[source]
                is_growing = True
    return found


def verify(program: Program) -> None:
    """Raise unless each variable is assigned once, before its uses and in a block around them."""
    assigned: set[Operand] = set(program.inputs)

    def visit(block: Block, seen: set[Operand]) -> set[Operand]:
        def assign(*variables: Var) -> None:
            for each in variables:
                assert each not in assigned, "a variable is assigned twice"
                assigned.add(each)
                seen.add(each)

        for each in block.body:
            inside = seen
            for inner in each.blocks():
                extra: set[Operand] = {each.counter} if isinstance(each, Loop) else set()
                if isinstance(each, Loop) and each.is_backward:
                    extra.update(each.taped)
                inside = visit(inner, seen | extra)
            for operand in needs(each):
                scope = inside if isinstance(each, Loop) and operand is each.stop else seen
                assert isinstance(operand, Const) or operand.is_cell or operand in scope, each
            if isinstance(each, Pop):
                assign(*each.values)
            elif out := getattr(each, "out", None):
                assign(out)
        return seen

    visit(program.body, set(assigned))
