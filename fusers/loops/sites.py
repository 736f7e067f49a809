"""One loop in a function, and when it runs compiled.

Values do not depend on who makes a trip, so a loop that needs no gradient goes by the clock: it
starts in Python, and moves when its code is ready. Gradients are added in another order in compiled
code. So a loop that needs one goes only by its length, and waits for the compiler.
"""

from __future__ import annotations

import ast
import enum
import functools
import math
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from dispatch import Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.tape import Tape
from dispatch.levels import innermost, open_stack
from dispatch.tools.lazy import LazyModule
from dispatch.tools.watch import watcher
from dispatch.transforms.batch import Batch
from fusers import settings
from fusers.loops import memory, walks
from fusers.loops.aside import aside, follower
from fusers.loops.gates import Gate
from fusers.loops.source import Loop, Source, children, names_assigned, names_read
from fusers.loops.terms import ELSEWHERE, ESCAPES, FIRST, ITEMS, LARGE, MOST, RAISES, TOO_LARGE
from fusers.loops.turns import ENDLESS, State, Turn

if TYPE_CHECKING:
    from fusers.loops import batching, gradients, launching, nests
    from fusers.loops.nests import Nest
else:
    batching, gradients = LazyModule("fusers.loops.batching"), LazyModule("fusers.loops.gradients")
    launching, nests = LazyModule("fusers.loops.launching"), LazyModule("fusers.loops.nests")

COMPILED = "its loops are compiled"
_RECORDED = "its calls are being recorded"
_UNROLLED, _TOO_LITTLE = "it is unrolled", "it has a gradient, and too little to gain"
_MOST_NESTS = 32
# Work is counted in Python's operations. A loop inside counts as this many trips.
_INNER_TRIPS = 16
_OPERATIONS = (ast.AugAssign, ast.BinOp, ast.Call, ast.Compare, ast.Subscript, ast.UnaryOp)
# With less work a launch costs more than it saves, and with more a trace grows too long.
_LEAST_WORK, _MOST_TRACED = 64, 10_000
# From this many elements, the products of a matrix take longer than their calls.
_LARGE_MATRIX = 1 << 12
_SECONDS_PER_OPERATION = 1e-7
# After so long in Python a loop is hot, or has waited enough for the code of the loop around it.
_HOT, _IMPATIENT = 0.005, 0.2
_LONGEST_REST = 1024
# Under `vmap`, a sample's launch takes as long as this much work on the whole batch.
_WORK_PER_SAMPLE = 50
_NO_FAULT = RAISES, ESCAPES, ELSEWHERE, TOO_LARGE


class JitError(RuntimeError):
    """With `strict=True`, something has to run as plain Python."""


class Way(enum.Enum):
    """The value is the work from which a loop is long."""

    # Only loops that prove hot are looked at.
    LAZY = 5000
    EAGER = 1000
    # Every loop waits for its code, and one that can have none raises.
    STRICT = 0


class Progress:
    """`turns` grows whenever a loop is found that compiled code can run."""

    turns = 0


def _samples() -> int:
    """How many runs the open transforms come to. Zero if they are not `vmap` and `grad` alone."""
    levels = open_stack()
    sizes = [each.size for each in levels if isinstance(each, Batch)]
    are_known = all(isinstance(each, Batch | Tape) for each in levels)
    return math.prod(sizes) if sizes and are_known else 0


def _has_stopped_recording() -> bool:
    if tracer := watcher():
        tracer.give_up(COMPILED)
    return follower() is None


def _weight(*nodes: ast.AST) -> int:
    return sum(
        isinstance(each, _OPERATIONS)
        + _weight(*children(each)) * (_INNER_TRIPS if isinstance(each, Loop) else 1)
        for each in nodes
    )


class Site(Gate):
    """`note` says why it last stayed in Python, where that is no matter of a nest's."""

    def __init__(self, source: Source, node: Loop, way: Way, resume: launching.Resume) -> None:
        self.source, self.node, self.way, self._resume = source, node, way, resume
        parts = [*node.body, node.target if isinstance(node, ast.For) else node.test]
        self.reads = sorted(names_read(*parts) & source.at_head[node] & source.locals)
        self.writes = sorted(names_assigned(*parts) & source.locals)
        self.weight, self.long = _weight(*parts) + 1, way.value
        self.nests: list[Nest] = []
        self.note = ""
        self._seconds = 0.0
        # How many short runs were left to Python the last time that a launch did not pay.
        self._rest = 0

    # The twin's calls.

    def turn(self, items: Any) -> Any:
        if not walks.is_sequence(items):
            self.note = f"it goes over a {type(items).__name__}"
            self._refuse(self.note, self.node.lineno)
            # A long range, or an array with no axes, says nothing of the next.
            self.unfit = None if isinstance(items, range) or hasattr(items, "ndim") else type(items)
            return items
        is_passed_over = not innermost() and self.is_passed_over(len(items) * self.weight)
        return items if is_passed_over else Turn(self, items)

    def endless_turn(self, place: int) -> Turn:
        return Turn(self, None, place)

    def __iter__(self) -> Iterator[Any]:
        """The rest of a `while` that was left to Python, and has proved long."""
        return iter(self.endless_turn(self.long // self.weight))

    def resumed(self, state: State, at: int) -> Any:
        """The items that are left of a run that compiled code began."""
        if (found := state.pop(self.source.first[self.node], None)) is None:
            return ()
        items, place, is_begun = found
        turn = Turn(self, items, place + is_begun, (at, state) if is_begun else None)
        turn.pause = 1
        return turn

    def __reduce__(self) -> tuple[Any, ...]:
        return Idle, ()

    # Turns.

    def _refuse(self, reason: str, line: int) -> None:
        if self.way is Way.STRICT and not any(each in reason for each in _NO_FAULT):
            where = "" if line in (0, self.node.lineno) else f" (line {line})"
            raise JitError(
                f"jit: the loop at line {self.node.lineno} of {self.source.name} cannot be "
                f"compiled, because {reason}{where}. Without strict=True it runs as Python"
            )

    def _work(self, turn: Turn) -> int:
        return (turn.place + 1 if turn.walk is None else len(turn.walk)) * self.weight

    def _leave(self, turn: Turn, note: str) -> tuple[int, State]:
        """Python makes the rest of the trips, or in a `while` those until it proves long."""
        until = self.long // self.weight if turn.walk is None else 0
        self.note, turn.pause = note, until - turn.place if until > turn.place else ENDLESS
        return 0, {}

    def _wait(self, turn: Turn) -> tuple[int, State]:
        turn.wait(self.long // self.weight if turn.walk is None else 0)
        return 0, {}

    def _rest_more(self, turn: Turn) -> None:
        if self.way is not Way.STRICT:
            self.skips = self._rest = min(2 * self._rest + 1, _LONGEST_REST)
            turn.pause = max(turn.pause, self._rest)

    def spent(self, seconds: float) -> None:
        self._seconds += seconds

    def _is_worth_lowering(self, turn: Turn) -> bool:
        outer = self.source.outer.get(self.node)
        if len(self.nests) >= _MOST_NESTS:
            self.note = "its variables take too many types"
            return False
        if self.way is Way.STRICT:
            return True
        if outer and outer.code.is_awaited:
            return turn.seconds > _IMPATIENT
        is_hot = self._work(turn) > self.long or self._seconds > _HOT
        return is_hot or (self.way is Way.EAGER and not outer)

    def _has_gradient(self, turn: Turn) -> bool:
        """If it is short too, it stays in Python, and the compiler need not even be loaded."""
        if innermost() or not is_grad_enabled():
            return False
        return any(isinstance(x, Tensor) and x.requires_grad for x in turn.values())  # type: ignore[attr-defined]

    def _nest_for(self, turn: Turn, function: Any) -> tuple[Nest, list[Any]] | None:
        turn[ITEMS], turn[FIRST], turn[MOST] = turn.walk, turn.place, turn.left
        for nest in self.nests:
            if values := nest.values_for(function, turn):
                if not nest.is_sketch or self._suits_tracing(nest, values, self._work(turn)):
                    return nest, values
                self.nests = [each for each in self.nests if each is not nest]
                break
        else:
            if not self._is_worth_lowering(turn):
                return None
        stays = functools.partial(self._suits_tracing, work=self._work(turn))
        nest = aside(lambda: nests.Nest(self.source, self.node, function, turn, stays))
        self.nests = [nest, *self.nests]
        for node, source in nest.loops.items():
            if node is not self.node:
                source.outer[node] = nest
        values = nest.values_for(function, turn)
        return (nest, values) if values else None

    def _suits_tracing(self, nest: Nest, values: list[Any], work: int) -> bool:
        """A trace can batch products, and spread large statements over threads."""
        if self.way is Way.STRICT:
            return False
        largest = max([getattr(values[step], "size", 0) for step in nest.arrays], default=0)
        if nest.has_matrix_products:
            return work <= _MOST_TRACED or largest >= _LARGE_MATRIX
        is_flat = len(nest.loops) == 1 and nest.has_array_statements
        is_large = is_flat and largest >= LARGE[nest.is_active] and work <= _MOST_TRACED
        return is_large or work <= self.long

    def take(self, turn: Turn, function: Any) -> tuple[int, State]:
        start, tracer = time.perf_counter(), watcher()
        self.least = _LEAST_WORK if self.way is not Way.STRICT else 0
        if settings.current.compile == "never":
            return self._leave(turn, "KEYFUSE_COMPILE is never")
        is_followed = follower() is not getattr(tracer, "reads", None)
        if is_followed or (tracer and (tracer.is_busy or tracer.needs_graph)):
            return self._leave(turn, _RECORDED)
        if not memory.is_route_plain():
            return self._leave(turn, "a key, a user's kernel or errstate must see each operator")
        work = self._work(turn)
        if work < self.long and self._has_gradient(turn):
            return self._leave(turn, _UNROLLED if tracer else _TOO_LITTLE)
        if (found := self._nest_for(turn, function)) is None:
            return self._wait(turn)
        nest, values = found
        if nest.refusal:
            self._refuse(str(nest.refusal), nest.refusal.line)
            self._rest_more(turn)
            turn.pause = max(turn.pause, 4 * turn.place, self.long // self.weight, 1)
            return 0, {}
        for (_, line), reason in nest.gaps.items():
            self._refuse(reason, line)
        Progress.turns += 1
        if nest.is_transformed:
            return self._for_each_sample(turn, nest, values)
        if (tracer or nest.is_active) and self._suits_tracing(nest, values, work):
            note = _UNROLLED if tracer else _TOO_LITTLE
            if nest.is_active:
                return self._leave(turn, note)
            # The trace may yet be given up.
            self.note = note
            return self._wait(turn)
        if not nest.can_run(values):
            return self._leave(turn, "a user's kernel, a refused write or an alias needs Python")
        if tracer and not _has_stopped_recording():
            return self._leave(turn, _RECORDED)
        if nest.is_active:
            return self._with_gradient(turn, nest, values)
        if not nest.code.addresses and not self._is_ready(nest, work):
            return self._wait(turn)
        outcome = launching.launch(nest, values, turn, self._resume)
        if nest.assigned:
            nest.assign(values, outcome.state)
        return self._go_on(turn, outcome, start)

    def _is_ready(self, nest: Nest, work: int) -> bool:
        must_wait = self.way is Way.STRICT or settings.current.compile == "wait"
        must_wait |= nest.is_active or nest.is_transformed
        if must_wait and not nest.code.has_failed:
            aside(nest.code.build)
        else:
            aside(nest.code.ask_for, work > self.long or self._seconds > _HOT)
        if nest.code.has_failed:
            self._refuse("the C compiler has failed", 0)
        return bool(nest.code.addresses)

    def _go_on(self, turn: Turn, outcome: launching.Outcome, start: float) -> tuple[int, State]:
        turn.place += outcome.trips
        # At the head of a trip, Python must make that one, or see that a `while` has ended.
        turn.pause, self.note = int(not outcome.at), ""
        saved = outcome.trips * self.weight * _SECONDS_PER_OPERATION + 20 * outcome.seconds
        if time.perf_counter() - start > saved:
            self._rest_more(turn)
        else:
            self._rest = 0
        return outcome.at, outcome.state

    def _with_gradient(self, turn: Turn, nest: Nest, values: list[Any]) -> tuple[int, State]:
        if turn.place != (self.long // self.weight if turn.walk is None else 0):
            return self._leave(turn, "it came to need a gradient on the way")
        if self.way is not Way.STRICT and gradients.is_mostly_copying(
            nest, values, self._work(turn)
        ):
            return self._leave(turn, "it has a gradient, and writes to little of a large array")
        if not (nest.code.addresses or self._is_ready(nest, 0)):
            return self._leave(turn, "")
        outcome = gradients.launch(nest, values, self.source, self.node)
        if outcome is None:
            return self._leave(turn, "it has a gradient, and came to something that needs Python")
        nest.assign(values, outcome.state)
        return self._end(turn, outcome)

    def _end(self, turn: Turn, outcome: launching.Outcome) -> tuple[int, State]:
        """The loop is over. Under `vmap`, Python could not test a `while` again."""
        turn.place, self.note = ENDLESS if turn.walk is None else len(turn.walk), ""
        return outcome.at, outcome.state

    def _for_each_sample(self, turn: Turn, nest: Nest, values: list[Any]) -> tuple[int, State]:
        count, least = _samples(), 0 if self.way is Way.STRICT else _WORK_PER_SAMPLE
        if not count:
            return self._leave(turn, "it is under jvp")
        if not nest.tests_elements and self._work(turn) < max(self.long, least * count):
            return self._leave(turn, "under vmap, it is quicker on all the samples at once")
        if not (nest.can_run(values) and _has_stopped_recording() and self._is_ready(nest, 0)):
            return self._leave(turn, _RECORDED if follower() else "")
        outcome = batching.launch(nest, values, self.source, self.node)
        if outcome is None:
            return self._leave(turn, "under vmap, a sample came to something that needs Python")
        nest.assign(values, outcome.state)
        return self._end(turn, outcome)


class Idle(Gate):
    """What a site becomes where a twin's code is pickled."""

    def turn(self, items: Any) -> Any:
        return items

    def endless_turn(self, place: int) -> Any:
        return walks.from_place(None, 0)

    def resumed(self, state: State, at: int) -> Any:
        return ()
