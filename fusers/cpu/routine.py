"""A routine: the program for one body, which moves to the second tier once it has proved hot."""

from __future__ import annotations

import ctypes
import functools

from fusers import settings
from fusers.common.planning.costs import instruction_cost, is_real_arithmetic
from fusers.cpu.compiling import codegen, compiler
from fusers.cpu.inner import find_loop
from fusers.cpu.lowering import Lowered, Signature
from fusers.cpu.program import Program

# Work is elements times cost. This much takes a few milliseconds.
_HOT = 1 << 25
_LAUNCH_ELEMENTS = 1024
# A longer body, as of many time steps, has no second copy with its constants: that would double a
# compile of seconds.
_LONGEST_WITH_CONSTANTS = 256
# The tiles in use at once should fit the first-level cache.
_CACHE_BYTES = 1 << 15


def _program(lowered: Lowered, library: ctypes.CDLL | None = None) -> Program:
    steps, originals = [], codegen.originals(lowered)
    for number, unit in enumerate(lowered.units):
        if library and unit.generated:
            symbol = getattr(library, codegen.unit_symbol(originals[number]))
            loop, data = ctypes.cast(symbol, ctypes.c_void_p).value, 0
            values = list(codegen.unit_registers(lowered, unit).values())
        else:
            instruction = lowered.instructions[unit.values[0]]
            values = [*instruction.operands, unit.values[0]]
            found = find_loop(instruction.name, tuple(lowered.dtypes[k] for k in values))
            assert found, "only supported bodies are deferred"
            loop, data = found
        once = lowered.uniform[unit.values[0]]
        strides = [
            lowered.dtypes[k].itemsize * lowered.step(k) if once or not lowered.uniform[k] else 0
            for k in values
        ]
        steps.append((loop, data, once, [lowered.registers[k] for k in values], strides))
    widths: dict[int, int] = {}
    for value, register in lowered.registers.items():
        if not lowered.uniform[value]:
            width = lowered.dtypes[value].itemsize * lowered.step(value)
            widths[register] = max(widths.get(register, 0), width)
    tile = min(max(_CACHE_BYTES // max(sum(widths.values()), 1) // 64 * 64, 256), 1024)
    if len(steps) <= 1:
        tile = 4096
    program = Program(steps, lowered.operand_count, lowered.register_count, tile, library)
    program.takes_strides = len(steps) == 1 and all(
        map(is_real_arithmetic, lowered.instructions.values())
    )
    return program


def first_tier(signature: Signature) -> Program:
    return _program(Lowered(signature, generate=False))


class Routine:
    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        lowered = Lowered(signature, generate=False)
        self.program = _program(lowered)
        self.widest = max(dtype.itemsize for dtype in lowered.dtypes)
        steps = [each for k, each in lowered.instructions.items() if not lowered.uniform[k]]
        streams = lowered.operand_count - sum(signature.uniform)
        cost = 2 * streams + sum(instruction_cost(each) for each in steps)
        self.cost = max(cost * self.widest // 4, 1)
        self._gains = sum(codegen.is_inlined(each, lowered.dtypes) for each in steps) > 1
        self._work = self._runs = 0
        self._requested = False
        self._first_scalars: codegen.Constants = {}
        self._constants: codegen.Constants = {}

    def source(self) -> str:
        is_short = len(self.signature.body.instructions) <= _LONGEST_WITH_CONSTANTS
        constants = self._constants if is_short else {}
        return codegen.generate(Lowered(self.signature, generate=True), constants)

    def note_run(self, elements: int, scalars: codegen.Constants) -> bool:
        """Count a run that is about to start. Returns whether further runs are worth counting."""
        mode = settings.current.compile
        if mode == "wait" and not self._requested:
            self.promote()
        if self._requested or mode != "background" or not self._gains:
            return False
        self._runs += 1
        self._work += (elements + _LAUNCH_ELEMENTS) * self.cost
        if self._runs == 1:
            self._first_scalars = scalars
        else:
            before = self._first_scalars if self._runs == 2 else self._constants
            self._constants = {k: bits for k, bits in before.items() if scalars.get(k) == bits}
        if self._work >= _HOT:
            # Work that runs only once is not compiled, unless someone waits for compiles.
            self._requested = self._runs > 1
            source = codegen.module_source(self.source()) if self._requested else ""
            # What is on disk does not wait behind the compiles of other routines.
            if not (source and self._adopt(compiler.cached(source))):
                compiler.submit(self.promote, self._requested, source, is_patient=True)
        return not self._requested

    def promote(self) -> None:
        """Move to the second tier, if the code can be had."""
        source = "" if self.program.is_generated else self.source()
        if source:
            self._adopt(compiler.load(codegen.module_source(source)))
        self._requested = True

    def _adopt(self, library: ctypes.CDLL | None) -> bool:
        if library:
            self.program = _program(Lowered(self.signature, generate=True), library)
        return bool(library)


@functools.lru_cache(maxsize=1024)
def routine_for(signature: Signature) -> Routine:
    return Routine(signature)
