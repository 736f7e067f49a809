"""Turns a body into units of work on tiles, and gives each value a register.

A unit is one prebuilt inner loop or, on the second tier, a run of arithmetic in one generated loop.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy

from dispatch.rules.typed import Body, DType, Instruction
from fusers.cpu.compiling.codegen import is_inlined

# More than this in one generated loop would spill registers and slow the compiler.
_LONGEST_UNIT = 48
# A longer run may be the steps of a time loop, and is cut so that they come out alike.
_LONG_RUN = 4 * _LONGEST_UNIT
# The instructions, in units that differ, that one routine may generate. Each takes about 7 ms.
_MOST_GENERATED = 384
_FLOAT16, _FLOAT32 = numpy.dtype("float16"), numpy.dtype("float32")
# NumPy computes these on float16 through float32, an element at a time. Here that vectorises.
_WIDENED = {
    "add", "subtract", "multiply", "divide", "square", "reciprocal", "sqrt", "negative", "absolute",
    "less", "less_equal", "greater", "greater_equal", "equal", "not_equal", "exp", "tanh",
}  # fmt: skip


class Signature(NamedTuple):
    """All that a routine depends on. Sizes and scalar values are not part of it.

    A `uniform` input has one value for a whole tile. `aliases` pairs an output with the input
    whose register it shares. `gaps` pairs the register of an operand that is used where it lies,
    as one component of a field is, with the few items from each of its elements to the next.
    """

    body: Body
    uniform: tuple[bool, ...]
    aliases: tuple[tuple[int, int], ...] = ()
    gaps: tuple[tuple[int, int], ...] = ()


# Some values in order, and whether one generated loop computes them.
Run = tuple[list[int], bool]


class Unit(NamedTuple):
    values: list[int]  # computed here, in order
    reads: list[int]
    writes: list[int]
    generated: bool


def _takes_uniform(instruction: Instruction, dtypes: list[DType]) -> bool:
    """Whether stride 0 is safe. NumPy's inexact loops may then round differently."""
    return (
        instruction.name in ("where", "copy", "take")
        or all(dtypes[operand].kind in "biu" for operand in instruction.operands)
        or is_inlined(instruction, dtypes)
    )


class Lowered:
    """`units` in running order, and the `registers` of the values that pass between them."""

    def __init__(self, signature: Signature, generate: bool) -> None:
        body = signature.body
        self.dtypes = list(body.inputs)
        self.uniform = list(signature.uniform)
        self.instructions: dict[int, Instruction] = {}
        self.registers = {value: value for value in range(len(body.inputs))}
        self.operand_count = len(body.inputs)
        self._widened: dict[int, int] = {}
        self._aliases = dict(signature.aliases)
        self._gaps = dict(signature.gaps)
        renamed = list(range(len(body.inputs)))
        for name, dtype, operands in body.instructions:
            renamed.append(self._add(Instruction(name, dtype, tuple(renamed[k] for k in operands))))
        outputs = self._place_outputs([renamed[value] for value in body.outputs])
        self.units = self._units(self._divide(generate), outputs)
        if generate and len(self.instructions) > _LONG_RUN:
            self.units = self._units(self._affordable(self.units), outputs)
        self._protect_aliases(outputs)
        self.register_count = self._allocate()

    def step(self, value: int) -> int:
        """How many items apart the elements of a value lie in its register."""
        return self._gaps.get(self.registers[value], 1)

    def _emit(self, instruction: Instruction, uniform: bool) -> int:
        self.instructions[len(self.dtypes)] = instruction
        self.dtypes.append(instruction.dtype)
        self.uniform.append(uniform)
        return len(self.dtypes) - 1

    def _copy(self, value: int) -> int:
        return self._emit(Instruction("copy", self.dtypes[value], (value,)), False)

    def _in_float32(self, instruction: Instruction) -> int:
        name, dtype, operands = instruction
        for operand in operands:
            if operand not in self._widened:
                self._widened[operand] = self._add(Instruction("cast", _FLOAT32, (operand,)))
        wide = tuple(self._widened[operand] for operand in operands)
        if dtype != _FLOAT16:
            return self._add(Instruction(name, dtype, wide))
        return self._add(
            Instruction("cast", dtype, (self._add(Instruction(name, _FLOAT32, wide)),))
        )

    def _add(self, instruction: Instruction) -> int:
        if instruction.name in _WIDENED and self.dtypes[instruction.operands[0]] == _FLOAT16:
            return self._in_float32(instruction)
        if all(self.uniform[operand] for operand in instruction.operands):
            return self._emit(instruction, True)
        if not _takes_uniform(instruction, self.dtypes):
            filled = [self._copy(k) if self.uniform[k] else k for k in instruction.operands]
            instruction = instruction._replace(operands=tuple(filled))
        return self._emit(instruction, False)

    def _place_outputs(self, values: list[int]) -> list[int]:
        outputs = []
        for number, value in enumerate(values):
            if value in self.registers or self.uniform[value]:
                value = self._copy(value)
            self.registers[value] = self._aliases.get(number, self.operand_count)
            self.operand_count += number not in self._aliases
            outputs.append(value)
        return outputs

    def _divide(self, generate: bool) -> list[Run]:
        runs: list[Run] = []
        if generate:
            # Arithmetic goes at even depths and calls at odd ones, each as early as it can. What
            # is uniform comes first, in units of its own.
            depths = [0] * len(self.dtypes)
            layers: dict[tuple[bool, int], list[int]] = {}
            for value, instruction in self.instructions.items():
                uniform = self.uniform[value]
                alike = [k for k in instruction.operands if self.uniform[k] == uniform]
                depth = max([depths[operand] for operand in alike], default=0)
                depths[value] = depth + (depth % 2 == is_inlined(instruction, self.dtypes))
                layers.setdefault((not uniform, depths[value]), []).append(value)
            for (_, depth), layer in sorted(layers.items()):
                parts = ([value] for value in layer) if depth % 2 else self._cut(layer)
                runs += [(part, not depth % 2) for part in parts]
        else:
            runs = [([value], False) for value in self.instructions]
        return runs

    def _cut(self, run: list[int]) -> Iterator[list[int]]:
        """A long run is cut where what follows has the least names. That is the same place in
        each repetition, if it has any."""
        longest = math.ceil(len(run) / math.ceil(len(run) / _LONGEST_UNIT))
        shortest = _LONGEST_UNIT // 3 if len(run) > _LONG_RUN else longest
        names, start = [self.instructions[value].name for value in run], 0
        while len(run) - start > longest:
            stops = range(start + longest, start + shortest - 1, -1)
            stop = min(stops, key=lambda place: names[place : place + shortest])
            yield run[start:stop]
            start = stop
        yield run[start:]

    def form(self, unit: Unit) -> Hashable:
        """All that the code of a generated unit depends on. Units of one form share a loop."""
        local = {value: place for place, value in enumerate((*unit.reads, *unit.values))}
        shared: dict[int, int] = {}
        passed = []
        for value in (*unit.reads, *unit.writes):
            register = self.registers.get(value, -1 - value)
            place = shared.setdefault(register, len(shared))
            step = self._gaps.get(register)
            passed.append((local[value], self.dtypes[value], self.uniform[value], place, step))
        steps = [self.instructions[value] for value in unit.values]
        return (
            tuple(passed),
            tuple((name, dtype, *[local[k] for k in given]) for name, dtype, given in steps),
        )

    def _affordable(self, units: list[Unit]) -> list[Run]:
        """The forms that recur most are generated, and any beyond the limit stay prebuilt. So do
        the odd ends of a body that mostly repeats itself."""
        forms = [self.form(unit) if unit.generated else None for unit in units]
        lengths = {form: len(unit.values) for form, unit in zip(forms, units, strict=True)}
        counts = Counter(filter(None, forms)).most_common()
        recurring = [(form, count) for form, count in counts if count > 1]
        if 2 * sum(lengths[form] * count for form, count in recurring) > len(self.instructions):
            counts = recurring
        chosen, total = set(), 0
        for form, _ in counts:
            if total + lengths[form] <= _MOST_GENERATED:
                chosen.add(form)
                total += lengths[form]
        runs: list[Run] = []
        for form, unit in zip(forms, units, strict=True):
            runs += [(unit.values, True)] if form in chosen else [([k], False) for k in unit.values]
        return runs

    def _units(self, runs: list[Run], outputs: list[int]) -> list[Unit]:
        units = []
        needed = set(outputs)
        for values, generated in reversed(runs):
            operands = [k for value in values for k in self.instructions[value].operands]
            reads = list(dict.fromkeys(k for k in operands if k not in values))
            units.append(Unit(values, reads, [k for k in values if k in needed], generated))
            needed.update(reads)
        return units[::-1]

    def _protect_aliases(self, outputs: list[int]) -> None:
        """An output may overwrite its input only once nothing needs that, and never inside an
        inexact loop. Otherwise it waits in a temporary and is copied at the end."""
        for number, source in self._aliases.items():
            value = outputs[number]
            place = next(k for k, unit in enumerate(self.units) if value in unit.values)
            unit = self.units[place]
            exact = unit.generated or _takes_uniform(self.instructions[value], self.dtypes)
            if any(source in each.reads for each in self.units[place + exact :]):
                copy = self._copy(value)
                self.registers[copy] = self.registers.pop(value)
                self.units.append(Unit([copy], [value], [copy], False))

    def _allocate(self) -> int:
        last_reads = {value: k for k, unit in enumerate(self.units) for value in unit.reads}
        count = self.operand_count
        free: list[int] = []
        for place, unit in enumerate(self.units):
            for value in unit.writes:
                if value not in self.registers:
                    self.registers[value] = free.pop() if free else count
                    count = max(count, self.registers[value] + 1)
            free += [
                self.registers[value]
                for value in unit.reads
                if last_reads[value] == place and self.registers[value] >= self.operand_count
            ]
        return count
