"""One loop, compiled for inputs of certain kinds."""

from __future__ import annotations

import ast
import ctypes
import struct
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy

from dispatch import Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.autograd.node import edge_of
from dispatch.tools.lazy import LazyModule
from functionalize.handles import root_of
from fusers import settings
from fusers.cpu.compiling import compiler
from fusers.loops import memory, runtime
from fusers.loops.back import emit
from fusers.loops.back.bounds import hoist_checks
from fusers.loops.back.program import Program, Store, Var, homes, prune, verify, walk
from fusers.loops.back.selecting import select
from fusers.loops.front.exits import Handover
from fusers.loops.front.statements import Lowered, lower
from fusers.loops.front.values import Array
from fusers.loops.inputs import Inputs, Step, attribute, follow
from fusers.loops.source import Loop, Source
from fusers.loops.terms import RAISES, Refusal

if TYPE_CHECKING:
    from fusers.loops.back import reverse
else:
    reverse = LazyModule("fusers.loops.back.reverse")

_FORMATS = {"i8": "q8x", "f8": "d8x"}
# A list as short as this may be a flag that another thread sets.
_LONGEST_FLAG = 32


class Code:
    """Some programs as a library. `addresses` are theirs, once it is loaded."""

    def __init__(self, *programs: Program) -> None:
        module = emit.Module()
        self._names = [f"program{number}" for number in range(len(programs))]
        for name, program in zip(self._names, programs, strict=True):
            prune(program.body)
            if settings.current.check:
                verify(program)
            select(program.body)
            hoist_checks(program.body)
            prune(program.body)
            module.add(name, program)
        self.source = module.source()
        self.loops = b"".join(struct.pack("PP", *each) for each in module.loops)
        self.addresses: list[int] = []
        self.is_asked_for = self.is_awaited = self.has_failed = False

    def _adopt(self, library: ctypes.CDLL | None) -> None:
        # A run may be under way in the first library that was loaded.
        if library and vars(self).setdefault("_library", library) is library:
            pointers = [ctypes.cast(library[name], ctypes.c_void_p) for name in self._names]
            self.addresses = [each.value or 0 for each in pointers]

    def build(self) -> None:
        if not self.addresses:
            self._adopt(compiler.load(self.source))
        self.has_failed, self.is_awaited = not self.addresses, False

    def ask_for(self, now: bool) -> None:
        """Take it from the disk, or have it built: `now`, or else if someone waits for compiles."""
        is_first, self.is_asked_for = not self.is_asked_for, True
        if is_first:
            self._adopt(compiler.cached(self.source))
        if not (self.addresses or self.has_failed or self.is_awaited) and (now or is_first):
            self.is_awaited = now
            compiler.submit(self.build, now, self.source)


def slot(value: Any, type: str) -> bytes:
    given = memory.to_read(value) if isinstance(value, Tensor) else value
    return numpy.asarray(given, type).tobytes().ljust(runtime.SLOT, b"\0")


class Nest:
    """It serves the calls that `steps` accept. If there is a `refusal`, they stay in Python.

    `gaps` are the statements in it that Python runs. `written` are the steps of the arrays that it
    may write to. One that `is_active` has a `gradient`, and its `code` has the backward pass too.
    """

    code: Code
    gradient: reverse.Gradient

    def __init__(self, source: Source, node: Loop, function: Any, names: Mapping[str, Any]) -> None:
        given = Inputs(function, names)
        self.refusal: Refusal | None = None
        self.gaps: dict[tuple[str, int], str] = {}
        self.loops: dict[ast.stmt, Source] = {}
        self.aliases: list[int] | None = None
        self.runs = 0
        try:
            lowered = lower(source, node, given, False)
            self._adopt(lower(source, node, given, True) if given.is_active else lowered, given)
        except Refusal as refusal:
            self.refusal, self.loops = refusal.with_traceback(None), {}
            refusal.__context__ = None
        except RecursionError:
            self.refusal, self.loops = Refusal("it is nested too deep"), {}
        self.steps: list[Step] = given.steps
        # The compiler's own objects form cycles, which must not keep the caller's arrays alive.
        given.values.clear()
        self.is_active = given.is_active
        self.is_transformed = any(getattr(x.kind, "is_transformed", 0) is True for x in self.steps)

    def _adopt(self, lowered: Lowered, given: Inputs) -> None:
        self.gaps, self.loops, self.operators = lowered.gaps, lowered.loops, lowered.operators
        self.handovers: list[Handover] = lowered.handovers
        self.has_array_statements = lowered.has_array_statements
        self.assigned = given.assigned
        self.tests_elements = lowered.tests_elements
        self.has_matrix_products = lowered.has_matrix_products
        self.numbers = {step: each.type for step, each in given.numbers.items()}
        self.operands = [each.operand for each in given.numbers.values()]
        self.arrays: dict[int, Array] = given.arrays
        self._width = max(len(each.slots) for each in self.handovers)
        self._plan_packing()
        places = homes(lowered.program)
        stores = [each for each in walk(lowered.program.body) if isinstance(each, Store)]
        buffers = {home for each in stores for home in places.get(each.buffer, ())}
        self.written = [step for step, each in self.arrays.items() if each.buffer in buffers]
        if not all(given.kind(step).is_writable for step in self.written):
            raise Refusal(f"{RAISES}, or writes to an array that overlaps itself")
        if not given.is_active:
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

    def _plan_packing(self) -> None:
        self._varying = [(_varying(x.shape), _varying(x.strides)) for x in self.arrays.values()]
        formats = [_FORMATS.get(type, "16s") for type in self.numbers.values()]
        formats += ["q8x" * (1 + len(sizes) + len(strides)) for sizes, strides in self._varying]
        self._struct = struct.Struct("".join(formats))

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
        for step in self.written if is_grad_enabled() else ():
            edge = edge_of(root_of(tensor)) if isinstance(tensor := values[step], Tensor) else None
            if edge and (edge.node.is_leaf or not memory.keys_beyond_cpu(tensor) & memory.GRADIENT):
                return False
        for step, name in self.assigned.values():
            owners = [x.parent for x in self.steps if x.access is attribute and x.key == name]
            is_own = name in getattr(values[step], "__dict__", (name,))
            if not is_own or sum(values[each] is values[step] for each in owners) > 1:
                return False
        return not any(map(memory.has_own_kernel, self.operators))

    def assign(self, values: Sequence[Any], state: dict[Any, Any]) -> None:
        """Give objects the attributes that are among the variables."""
        for key, (step, name) in self.assigned.items():
            setattr(values[step], name, state.pop(key))

    def in_place(self, values: Sequence[Any], step: int) -> Any:
        """An array on an input's own memory."""
        value = values[step]
        if not isinstance(value, Tensor):
            is_array = isinstance(value, numpy.ndarray)
            return value if is_array else numpy.array(value, self.arrays[step].type)
        if step not in self.written:
            return memory.to_read(value)
        if (edge := edge_of(root_of(value))) and edge.node.is_leaf:
            edge.node.note_write()
        return memory.to_write(value)

    def packed(self, values: Sequence[Any], arrays: Sequence[Any]) -> bytes:
        """The program's inputs."""
        items = []
        for step, type in self.numbers.items():
            value = values[step]
            if type not in _FORMATS:
                value = slot(value, type)
            items.append(memory.to_read(value)[()] if isinstance(value, Tensor) else value)
        for number, (array, (sizes, steps)) in enumerate(zip(arrays, self._varying, strict=True)):
            shape, strides, itemsize = array.shape, array.strides, array.itemsize
            items.append(number)
            items += [shape[axis] for axis in sizes]
            items += [strides[axis] // itemsize for axis in steps]
        return self._struct.pack(*items)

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
        if now is None or any(now[k] is not values[k] for k in (*self.numbers, *self.arrays)):
            return True
        return any(
            type(x := now[step]) is list and len(x) <= _LONGEST_FLAG and x != array.tolist()
            for step, array in zip(self.arrays, arrays, strict=True)
        )


def _varying(operands: Sequence[Any]) -> list[int]:
    return [axis for axis, each in enumerate(operands) if isinstance(each, Var)]


def _is_active(kind: Any) -> bool:
    return getattr(kind, "is_active", False) is True
