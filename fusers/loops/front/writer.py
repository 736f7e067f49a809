"""A builder that also knows where Python would take over, and values of several kinds."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager

from fusers.loops.back.builder import Builder
from fusers.loops.back.program import (
    FALSE,
    TRUE,
    Ask,
    Block,
    Check,
    Const,
    Escape,
    Exit,
    Let,
    Move,
    Operand,
    Var,
    whole,
)
from fusers.loops.front.values import UNSEEN, Array, Either, Kinds, Live, Number, Value, is_none
from fusers.loops.inputs import Inputs
from fusers.loops.terms import ESCAPES, Refusal

_MOST_CASES = 64


class Unreachable(Exception):
    """Plain Python would raise here, if it came here."""


class Writer(Builder):
    """A subclass says what the present `exit` is, and which buffers are in use."""

    def __init__(self, given: Inputs, kinds: Kinds, is_taped: bool) -> None:
        super().__init__(Block())
        self.inputs, self.kinds, self.is_taped = given, kinds, is_taped
        self.line = 0
        # Whether Python would need the value of an element, to branch on it or count by it.
        self.tests_elements = False
        # The buffers that the program allocates, in the variables that first hold them.
        self.fresh: set[Operand] = set()
        self.fresh_lists: set[Operand] = set()
        # The lists that earlier targets of this assignment are yet to change.
        self.unwritten: list[Operand] = []
        # For some arrays, what is read in their place.
        self.copies: dict[Array, Array] = {}
        # Checks fail only where this holds.
        self._guard: Operand = TRUE

    def exit(self) -> Exit:
        """To the start of this statement, which has had no effect yet."""
        raise NotImplementedError

    def buffers_in_use(self) -> tuple[Operand, ...]:
        raise NotImplementedError

    def note_write(self, array: Array) -> None:
        raise NotImplementedError

    def note_change(self, items: Live) -> None:
        raise NotImplementedError

    def is_new(self, buffer: Operand) -> bool:
        """Whether this statement has allocated it."""
        raise NotImplementedError

    def origin(self) -> Hashable:
        """A name for a list that is made here, which is the same in every pass."""
        raise NotImplementedError

    def require_last_step(self) -> None:
        """For a call that writes: refuse it unless it is a whole statement."""
        raise NotImplementedError

    def settled(self, value: Value) -> Value:
        """The value as a variable could hold it."""
        raise NotImplementedError

    def check(self, fails: Operand) -> None:
        """Leave the statement to Python if `fails` holds."""
        fails = self.test("logical_and", self._guard, fails)
        if fails != FALSE and not self.recall((Check, fails)):
            self.block.known[Check, fails] = fails
            self.emit(Check(fails, self.exit()))

    def index(self, index: Operand, size: Operand) -> Operand:
        """An index into an axis, checked and counted from the start."""
        if isinstance(index, Const):
            position = self.add(size, index) if index.value < 0 else index
            self.check(self.test("outside", position, size))
            return position
        if not (found := self.recall(key := (Let, index, size))):
            found = self.block.known[key] = Var("i8", self.block)
            self.emit(Let(found, "index", (index, size), exit=self.exit()))
        return found

    def ask(self, op: str, type: str, *args: Operand, may_fail: bool = False) -> Operand:
        self.emit(Ask(out := Var(type, self.block), op, args, self.exit() if may_fail else None))
        return out

    def tell(self, op: str, *args: Operand, may_fail: bool = False) -> None:
        self.emit(Ask(None, op, args, self.exit() if may_fail else None))

    def are_apart(self, *buffers: Operand) -> bool:
        """Whether two buffers are sure to have no memory in common. Inputs may."""
        are_known = all(x in self.fresh or getattr(x, "block", None) is None for x in buffers)
        return are_known and buffers[0] != buffers[1] and not self.fresh.isdisjoint(buffers)

    def escape(self, operand: Operand, reason: str = ESCAPES) -> None:
        if self.is_taped and isinstance(operand, Var):
            self.emit(Escape(operand, self.line, reason))

    @contextmanager
    def only_if(self, test: Operand) -> Iterator[None]:
        """For arithmetic that is done in any case, and used only if `test` holds."""
        outer, self._guard = self._guard, self.test("logical_and", self._guard, test)
        try:
            yield
        finally:
            self._guard = outer

    @contextmanager
    def reading(self, copies: dict[Array, Array]) -> Iterator[None]:
        self.copies = copies
        try:
            yield
        finally:
            self.copies = {}

    # Values of several kinds.

    def select(self, test: Operand, x: Value, y: Value) -> Value:
        if isinstance(test, Const):
            return x if test.value else y

        def join(slot: Hashable, operands: list[Operand | None]) -> Operand:
            first, second = operands
            either = first or second
            assert either
            return self.where(test, first, second) if first and second else either

        return self.kinds.merged([x, y], join)

    def joined(self, blocks: Sequence[Block], values: Sequence[Value | None]) -> Value:
        """Here, the value that was left at the end of whichever block ran."""

        def join(slot: Hashable, operands: list[Operand | None]) -> Operand:
            found = set(filter(None, operands))
            first = next(filter(None, operands))
            if len(found) == 1 and self.block.sees(first):
                return first
            cell = Var(first.type, is_cell=True)
            for block, operand in zip(blocks, operands, strict=True):
                if operand:
                    block.body.append(Move(cell, operand))
            return self.read(cell)

        return self.kinds.merged(values, join)

    def choose(self, test: Operand, *branches: Callable[[], Value]) -> Value:
        """The value of the first function if `test` holds, and else of the second."""
        if isinstance(test, Const):
            return branches[not test.value]()
        ends, values = [], []
        for block, branch in zip(self.branch(test).blocks(), branches, strict=True):
            with self.inside(block):
                try:
                    values.append(self.settled(branch()))
                    ends.append(self.block)
                except Unreachable:
                    self.emit(self.exit())
        if not values:
            raise Unreachable
        return self.joined(ends, values)

    def without(self, value: Value, is_unwanted: Callable[[Value], bool]) -> Value:
        """Leave the statement to Python if the value is of an unwanted kind."""
        options = self.kinds.options(value) if isinstance(value, Either) else {0: value}
        kept = {number: each for number, each in options.items() if not is_unwanted(each)}
        if not kept:
            raise Unreachable
        if len(kept) == len(options) or not isinstance(value, Either):
            return value
        for number in options.keys() - kept.keys():
            self.check(self.test("equal", value.tag, whole(number)))
        return Either(value.tag, kept) if len(kept) > 1 else next(iter(kept.values()))

    def bound(self, value: Value) -> Value:
        return self.without(value, lambda each: each is UNSEEN)

    def _combinations(self, values: Sequence[Value]) -> list[tuple[Operand, list[Value]]]:
        choices = [
            [(self.test("equal", x.tag, whole(number)), each) for number, each in x.options.items()]
            if isinstance(x, Either)
            else [(TRUE, x)]
            for x in values
        ]
        found = list(itertools.islice(itertools.product(*choices), _MOST_CASES + 1))
        if len(found) > _MOST_CASES:
            raise Refusal("its variables take too many types")
        return [(self.all(test for test, _ in each), [x for _, x in each]) for each in found]

    def cases(
        self, function: Callable[..., Value], *values: Value, may_be_none: bool = False
    ) -> Value:
        """`function` of the values, for each kind that they may have.

        Numbers take no branch. Every case is computed, which costs nothing where two agree, as they
        do for Python's floats and NumPy's.
        """
        if not any(isinstance(each, Either) for each in values):
            return function(*values)
        if not may_be_none:
            values = tuple(self.without(x, is_none) if isinstance(x, Either) else x for x in values)
        combinations = self._combinations(values)
        if not all(isinstance(x, Number) for _, each in combinations for x in each):
            return self._branched(function, combinations)
        result = None
        for test, each in reversed(combinations):
            try:
                with self.only_if(test):
                    value = self.settled(function(*each))
            except Unreachable:
                self.check(test)
                continue
            result = value if result is None else self.select(test, value, result)
        if result is None:
            raise Unreachable
        return result

    def branched(self, function: Callable[..., Value], *values: Value) -> Value:
        """As `cases`, for a function that must run for only the kinds that they have."""
        return self._branched(function, self._combinations(values))

    def _branched(
        self, function: Callable[..., Value], combinations: list[tuple[Operand, list[Value]]]
    ) -> Value:
        (test, values), *rest = combinations
        if not rest:
            return function(*values)
        return self.choose(test, lambda: function(*values), lambda: self._branched(function, rest))
