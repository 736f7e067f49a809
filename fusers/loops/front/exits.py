"""What Python needs to go on from where compiled code stopped."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, IntEnum

from fusers.loops.back.program import Operand, Var
from fusers.loops.front.values import Either, Pack, Thing, Value, operands_of


class Jump(IntEnum):
    NONE = 0
    CONTINUE = 1
    FINISH = 2
    BREAK = 3
    RETURN = 4


class Mode(Enum):
    """Where in a statement Python goes on."""

    START = "at its start"
    HEAD = "before a trip of the loop that it is"
    RESULT = "after the call that it begins with"


@dataclass
class Place:
    """One function's part of an exit. `step` is the input that is the function, and `at` a place in
    its source. `walks` has each loop that is under way, by its place: its items, or None for a
    `while`; the number of this trip; and whether that has begun."""

    step: int
    at: int
    mode: Mode
    names: dict[str, Value]
    walks: dict[int, Value]


class Handover:
    """`places` run from the outermost function in. With none, the loop has ended, and `names` are
    its results. They also have the attributes that it assigns. `trips` of it are complete."""

    def __init__(self, places: list[Place], names: dict[str, Value], trips: Operand) -> None:
        for place in places:
            place.names = {name: _bare(each) for name, each in place.names.items()}
            place.walks = {node: _bare(each) for node, each in place.walks.items()}
        self.places, self.trips = places, trips
        self.names = {name: _bare(each) for name, each in names.items()}
        values = [x for place in places for x in (*place.names.values(), *place.walks.values())]
        self.values = [*values, *self.names.values()]
        operands = [trips, *[x for each in self.values for x in operands_of(each)]]
        variables = dict.fromkeys(each for each in operands if isinstance(each, Var))
        self.slots: dict[Operand, int] = {each: slot for slot, each in enumerate(variables)}
        self.objects = [each for each in variables if each.type == "o8"]


def _bare(value: Value) -> Value:
    """The value less the objects of the call that it was compiled for."""
    if isinstance(value, Thing):
        return Thing(None, value.step) if value.step else value
    if isinstance(value, Pack):
        return replace(value, items=() if value.step else tuple(map(_bare, value.items)))
    if isinstance(value, Either):
        return Either(value.tag, {number: _bare(each) for number, each in value.options.items()})
    return value
