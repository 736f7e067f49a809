"""The plan: the loops that compute some pending work, for any device.

A slot is the place of a value among the descriptors. Offsets and strides are in bytes.
"""

import math
from typing import NamedTuple

from dispatch.rules.typed import Body


class Operand(NamedTuple):
    slot: int
    offset: int
    strides: tuple[int, ...]


class Reduction(NamedTuple):
    """Folds a value with the ufunc `name` into a slot laid out as (outer, inner)."""

    name: str
    slot: int


class Loop(NamedTuple):
    """Runs `body` at each index of `shape`, last axis fastest.

    The body's outputs are those stored, then those reduced. For reductions, `split` views the
    flattened shape as (outer, reduced, inner). `aliases` pairs an output with the input at the
    same addresses, which it overwrites.
    """

    shape: tuple[int, ...]
    body: Body
    inputs: tuple[Operand, ...]
    outputs: tuple[Operand, ...]
    reductions: tuple[Reduction, ...] = ()
    split: tuple[int, int, int] = (1, 1, 1)
    aliases: tuple[tuple[int, int], ...] = ()

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reads(self) -> set[int]:
        return {operand.slot for operand in self.inputs}

    @property
    def writes(self) -> set[int]:
        return {each.slot for each in self.outputs} | {each.slot for each in self.reductions}

    def across(self, rows: int) -> set[int]:
        """Its reductions that fold the rows of a phase together, and are whole only after it."""
        return {each.slot for each in self.reductions if self.split[0] < rows}


class Phase(NamedTuple):
    """Loops that run in order. With `rows`, each loop's work divides into that many equal parts,
    and part i needs only part i of the loops before it. So a row can go through all of them while
    it is in cache, and the `private` slots (with their bytes per row) need never be stored whole.
    For a fuser that `joins_columns`, one loop may also reduce across the rows.

    A launch can be stopped, and later run again, until a phase begins that `overwrites` memory.
    """

    loops: tuple[Loop, ...]
    rows: int = 0
    private: tuple[tuple[int, int], ...] = ()
    overwrites: bool = False


class Launch(NamedTuple):
    """One call into a device. It is given the addresses of `slots`, in that order.

    `results` pairs each slot that it fills with the slot whose buffer it takes over, or with -1.
    `last_uses` are the slots that no later launch needs. `by_value` are numbers in host memory,
    in a launch for another device.
    """

    phases: tuple[Phase, ...]
    slots: tuple[int, ...]
    results: tuple[tuple[int, int], ...]
    last_uses: tuple[int, ...]
    by_value: tuple[int, ...] = ()

    @property
    def loops(self) -> list[Loop]:
        return [loop for phase in self.phases for loop in phase.loops]


def describe_loop(loop: Loop) -> list[str]:
    def place(operand: Operand) -> str:
        return f"%{operand.slot}[{operand.offset} + {operand.strides}]"

    body = loop.body
    lines = [f"loop over {loop.shape}"]
    lines += [
        f"  v{value}: {body.inputs[value]} = {place(operand)}"
        for value, operand in enumerate(loop.inputs)
    ]
    for value, (name, dtype, operands) in enumerate(body.instructions, len(body.inputs)):
        lines.append(f"  v{value}: {dtype} = {name}({', '.join(f'v{each}' for each in operands)})")
    stored, reduced = body.outputs[: len(loop.outputs)], body.outputs[len(loop.outputs) :]
    lines += [
        f"  {place(each)} = v{value}" for each, value in zip(loop.outputs, stored, strict=True)
    ]
    lines += [
        f"  %{each.slot} = {each.name}.reduce(v{value}) as {loop.split}"
        for each, value in zip(loop.reductions, reduced, strict=True)
    ]
    return lines


def describe(launches: list[Launch]) -> str:
    lines = []
    for number, launch in enumerate(launches, 1):
        reused = [f"%{slot} reuses %{donor}" for slot, donor in launch.results if donor >= 0]
        lines.append(", ".join([f"launch {number}", *reused]))
        for phase in launch.phases:
            indent = "    " if phase.rows else "  "
            if phase.rows:
                lines.append(f"  for each of {phase.rows} rows")
            lines += [indent + line for loop in phase.loops for line in describe_loop(loop)]
    return "\n".join(lines)
