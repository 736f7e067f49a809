"""One loop, compiled for inputs of certain kinds."""

from __future__ import annotations

import ast
import ctypes
import itertools
import struct
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from dispatch import Tensor
from dispatch.autograd.tape import Tape
from dispatch.levels import open_stack
from dispatch.tools.lazy import LazyModule
from functionalize.handles import root_of
from fusers import settings
from fusers.cpu.compiling import compiler
from fusers.loops import memory, routines, runtime
from fusers.loops.back import emit
from fusers.loops.back.bounds import hoist_checks
from fusers.loops.back.program import Program, Store, Var, homes, prune, verify, walk
from fusers.loops.back.selecting import select
from fusers.loops.callouts import Callout, Callouts
from fusers.loops.front.exits import Handover
from fusers.loops.front.statements import Lowered, lower
from fusers.loops.front.values import Array
from fusers.loops.inputs import Inputs, Step
from fusers.loops.packing import Packing
from fusers.loops.source import Loop, Source
from fusers.loops.steps import Holding, attribute, follow
from fusers.loops.terms import DEEPEST, RAISES, Refusal

if TYPE_CHECKING:
    from fusers.loops.back import reverse
else:
    reverse = LazyModule("fusers.loops.back.reverse")

# A list as short as this may be a flag that another thread sets.
_LONGEST_FLAG = 32


class Code:
    """Some programs as a library. `addresses` are theirs, once it is loaded."""

    def __init__(self, *programs: Program) -> None:
        module = emit.Module()
        self._count = len(programs)
        for number, program in enumerate(programs):
            prune(program.body)
            if settings.current.check:
                verify(program)
            select(program.body)
            hoist_checks(program.body)
            prune(program.body)
            module.add(f"program{number}", program)
        self.source = module.source()
        self.loops = b"".join(struct.pack("PP", *each) for each in module.loops)
        self.addresses: list[int] = []
        self.is_asked_for = self.is_awaited = self.has_failed = False

    def adopt(self, library: ctypes.CDLL | None, name: str = "program") -> None:
        # A run may be under way in the first library that was loaded.
        if library and vars(self).setdefault("_library", library) is library:
            functions = [library[f"{name}{number}"] for number in range(self._count)]
            pointers = [ctypes.cast(each, ctypes.c_void_p) for each in functions]
            self.addresses = [each.value or 0 for each in pointers]

    def build(self) -> None:
        if not self.addresses:
            self.adopt(compiler.load(self.source))
        self.has_failed, self.is_awaited = not self.addresses, False

    def ask_for(self, now: bool) -> None:
        """Take it from the disk, or have it built: `now`, or else if someone waits for compiles."""
        is_first, self.is_asked_for = not self.is_asked_for, True
        if is_first:
            self.adopt(compiler.cached(self.source))
        if not (self.addresses or self.has_failed or self.is_awaited) and (now or is_first):
            self.is_awaited = now
            compiler.submit(self.build, now, self.source)


def _lowered(
    source: Source, node: Loop, attempts: list[Inputs], names: Mapping[str, Any]
) -> Lowered:
    """The last of the `attempts` is left as the one that it is for. Lists are made live only for a
    loop that asks for it, and not for one with a gradient, whose run may be thrown away."""
    fallback: tuple[Inputs, Lowered] | None = None
    while True:
        given = attempts[-1]
        try:
            found: Lowered | Refusal = lower(source, node, given, False)
        except Refusal as refusal:
            found = refusal
        is_pure = given.has("is_active") or given.has("is_transformed")
        if given.live and is_pure:
            found = Refusal("it changes a list or reads a text, with a gradient or under vmap")
        gaps = fallback[1].gaps.keys() if fallback else None
        if isinstance(found, Lowered) and not (gaps and gaps <= found.gaps.keys()):
            fallback = given, found
        if is_pure or given.wanted == given.live:
            break
        attempts.append(Inputs(given.values[0], names, frozenset(given.wanted)))
    if fallback is None:
        assert isinstance(found, Refusal)
        raise found
    given, lowered = fallback
    attempts.append(given)
    return lowered


class Nest:
    """It serves the calls that `steps` accept. If there is a `refusal`, they stay in Python.

    `gaps` are the statements in it that Python runs. `written` are the steps of the arrays that it
    may write to. One that `is_active` has a `gradient`, and its `code` has the backward pass too.
    But if `stays_in_python`, which is asked with the steps' values, it `is_sketch` and has neither.
    """

    code: Code
    is_active: bool
    gradient: reverse.Gradient

    def __init__(
        self,
        source: Source,
        node: Loop,
        function: Any,
        names: Mapping[str, Any],
        stays_in_python: Callable[[Nest, list[Any]], bool],
    ) -> None:
        self.refusal: Refusal | None = None
        self.gaps: dict[tuple[str, int], str] = {}
        self.loops: dict[ast.stmt, Source] = {}
        self.aliases: list[int] | None = None
        self.runs, self.is_sketch = 0, False
        attempts = [Inputs(function, names)]
        try:
            lowered = _lowered(source, node, attempts, names)
            self._describe(lowered, given := attempts[-1])
            if self.is_active and not given.has("is_transformed"):
                self.is_sketch, self.code = stays_in_python(self, given.values), Code()
            if self.is_active and not self.is_sketch:
                self._describe(lowered := lower(source, node, given, True), given)
            if not self.is_sketch:
                self._generate(lowered, given)
        except Refusal as refusal:
            self.refusal, self.loops = refusal.with_traceback(None), {}
            refusal.__context__ = None
        except RecursionError:
            self.refusal, self.loops = Refusal("it is nested too deep"), {}
        given = attempts[-1]
        self.steps: list[Step] = given.steps
        for each in self.steps:
            if isinstance(each.kind, Holding):
                each.kind.seen.update(itertools.product(range(DEEPEST), given.contents.stored))
        # The compiler's own objects form cycles, which must not keep the caller's arrays alive.
        for attempt in attempts:
            attempt.values.clear()
        self.is_active, self.is_transformed = given.has("is_active"), given.has("is_transformed")

    def _describe(self, lowered: Lowered, given: Inputs) -> None:
        self.is_active = given.has("is_active")
        self.gaps, self.loops, self.operators = lowered.gaps, lowered.loops, lowered.operators
        self.handovers: list[Handover] = lowered.handovers
        self.has_array_statements = lowered.has_array_statements
        self.assigned = given.assigned
        self.tests_elements = lowered.tests_elements
        self.has_matrix_products = lowered.has_matrix_products
        self.numbers = {step: each.type for step, each in given.numbers.items()}
        self.operands = [each.operand for each in given.numbers.values()]
        self.arrays: dict[int, Array] = given.arrays
        self.objects, self.callouts, self.draws = [*given.objects], [*given.callouts], given.draws
        if self.draws and given.has("is_transformed"):
            raise Refusal("it draws random numbers under vmap or jvp")
        self._routines = [*given.routines]
        # With live lists: the steps of those that it takes for constants. None with no GIL.
        self._fixed: list[int] | None = [] if self.callouts or given.routines else None
        if given.live:
            found = [step for step, each in enumerate(given.values) if type(each) is list]
            self._fixed = [step for step in found if step not in given.objects]

    def _generate(self, lowered: Lowered, given: Inputs) -> None:
        self._width = max(len(each.slots) for each in self.handovers)
        places = homes(lowered.program)
        stores = [each for each in walk(lowered.program.body) if isinstance(each, Store)]
        buffers = {home for each in stores for home in places.get(each.buffer, ())}
        self.written = [step for step, each in self.arrays.items() if each.buffer in buffers]
        if not all(given.kind(step).is_writable for step in self.written):
            raise Refusal(f"{RAISES}, or writes to an array that overlaps itself")
        arrays = [
            (k, x.type, _varying(x.shape), _varying(x.strides)) for k, x in self.arrays.items()
        ]
        self.packing = Packing([*self.numbers.items()], self.objects, arrays, self.written)
        if not given.has("is_active"):
            self.code = Code(lowered.program)
            return
        self.aliases = self.aliases_in(given.values)
        together = dict(zip(self.arrays, self.aliases, strict=True))
        self.gradient = reverse.differentiated(
            lowered.program,
            {x.operand for step, x in given.numbers.items() if _is_active(given.kind(step))}
            | {x.buffer for step, x in self.arrays.items() if _is_active(given.kind(step))},
            [(x.buffer, self.arrays[together[step]].buffer) for step, x in self.arrays.items()],
        )
        self.code = Code(lowered.program, self.gradient.program)

    def aliases_in(self, values: Sequence[Any]) -> list[int]:
        """For each array, the step of the first that has the same base, if that is written."""
        roots = {step: root_of(x) for step in self.arrays if isinstance(x := values[step], Tensor)}
        written = {id(roots[step]) for step in self.written if step in roots}
        first: dict[int, int] = {}
        return [
            first.setdefault(id(roots[step]), step) if id(roots.get(step)) in written else step
            for step in self.arrays
        ]

    def values_for(self, function: Any, names: Mapping[str, Any]) -> list[Any] | None:
        """What each step gives, if this is the nest for such values."""
        values = follow(self.steps, function, names)
        if values and self.aliases is not None and self.aliases_in(values) != self.aliases:
            return None
        return values

    def can_run(self, values: Sequence[Any]) -> bool:
        """False if Python would refuse a write or call a user's kernel, or if the loop reaches an
        attribute that it assigns in two ways."""
        if not self.packing.may_write(values):
            return False
        for step, name in self.assigned.values():
            owners = [x.parent for x in self.steps if x.access is attribute and x.key == name]
            is_own = name in getattr(values[step], "__dict__", (name,))
            if not is_own or sum(values[each] is values[step] for each in owners) > 1:
                return False
        if self.draws and not all(isinstance(each, Tape) for each in open_stack()):
            return False
        return not (self.operators and any(map(memory.has_own_kernel, self.operators)))

    def assign(self, values: Sequence[Any], state: dict[Any, Any]) -> None:
        """Give objects the attributes that are among the variables."""
        for key, (step, name) in self.assigned.items():
            setattr(values[step], name, state.pop(key))

    def new_run(self, values: Sequence[Any], arrays: list[Any], is_taped: bool) -> runtime.Run:
        run = runtime.Run(arrays, self.code.loops, is_taped)
        if self._fixed is not None:
            run.fixed = tuple([values[step] for step in self._fixed])
        if self._routines:
            run.routines = [
                partial(routines.packed, values[k], *rest) for k, *rest in self._routines
            ]
        if self.callouts:
            run.callouts = Callouts([Callout(values[step], *rest) for step, *rest in self.callouts])  # type: ignore[arg-type]
        return run

    def call(self, run: runtime.Run, inputs: bytes) -> tuple[Handover | None, bytearray]:
        """With no handover, the tape has run out of memory."""
        self.runs += 1
        number, slots = run.call(self.code.addresses[0], inputs, self._width)
        return (None if number == emit.FAILED else self.handovers[number]), slots

    def has_changed(
        self, values: list[Any], names: Mapping[str, Any], arrays: Sequence[Any]
    ) -> bool:
        """Whether a signal handler or another thread has changed what a run took for its inputs."""
        now = follow(self.steps, values[0], names)
        given = (*self.numbers, *self.objects, *self.arrays)
        if now is None or any(now[step] is not values[step] for step in given):
            return True
        return any(
            type(x := now[step]) is list and len(x) <= _LONGEST_FLAG and x != array.tolist()
            for step, array in zip(self.arrays, arrays, strict=True)
        )


def _varying(operands: Sequence[Any]) -> list[int]:
    return [axis for axis, each in enumerate(operands) if isinstance(each, Var)]


def _is_active(kind: Any) -> bool:
    return getattr(kind, "is_active", False) is True
