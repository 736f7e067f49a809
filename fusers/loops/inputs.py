"""All that a loop reads from Python, as the values that the compiler works with."""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

from fusers.loops import steps
from fusers.loops.back.builder import tag
from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Const, Operand, Var
from fusers.loops.front.objects.contents import Contents
from fusers.loops.front.values import UNSEEN, Array, Either, Live, Number, Pack, Thing, Value
from fusers.loops.steps import MISSING, Again, ArrayKind, Holding, NumberKind, kind_of
from fusers.loops.terms import PYTHON, PYTHON_TYPES, Refusal
from fusers.loops.walks import Walk

_BUILT_IN = dict, range, slice, property, types.MethodType, types.NoneType, types.EllipsisType
# With this among what is wanted, each list that holds only what compiled code can read is live.
LISTS = "<lists>"
_MOST_STEPS = 600


def attribute_key(step: int, name: str) -> str:
    """What an attribute that the loop assigns is called among its variables."""
    return f"<{step}.{name}>"


class Step(NamedTuple):
    """`parent` is -1 for the function's variables."""

    parent: int
    access: Callable[[Any, Any], Any]
    key: Any
    kind: Any


class Inputs:
    """The steps that have been taken so far. `numbers`, `objects` and `arrays` are the program's
    inputs. `live` says which lists and texts are objects, and `wanted` which should have been."""

    def __init__(
        self, function: Any, names: Mapping[str, Any], live: frozenset[Hashable] = frozenset()
    ) -> None:
        self.steps: list[Step] = []
        self.values: list[Any] = [function]
        self.numbers: dict[int, Number] = {}
        self.objects: dict[int, Live] = {}
        self.arrays: dict[int, Array] = {}
        # By its key, each attribute that is assigned: its owner's step, and its name.
        self.assigned: dict[str, tuple[int, str]] = {}
        # The number of each function that is called out to, by its step and its signature.
        self.callouts: dict[tuple[int, str, tuple[type, ...], type], int] = {}
        self.routines: dict[tuple[int, Any, Any], int] = {}
        self.live, self.wanted, self.contents = live, set(live), Contents()
        self._names = names
        self._instances: dict[int, int] = {}
        self._taken: dict[Any, Value] = {}

    def kind(self, step: int) -> Any:
        return self.steps[step - 1].kind

    def has(self, quality: str) -> bool:
        return any(getattr(each.kind, quality, False) is True for each in self.steps)

    @property
    def draws(self) -> bool:
        return any(method for _, method, _, _ in self.callouts)

    def want(self, value: Value | None = None) -> None:
        """Ask for another attempt, in which lists are live, and this value if it can be."""
        for each in value.options.values() if isinstance(value, Either) else ():
            self.want(each)
        step = getattr(value, "step", None)
        if step and type(self.values[step]) in (list, str, bytes):
            self.wanted |= {LISTS, self.steps[step - 1][1:3]}
        elif value is None or (getattr(value, "form", "") == "list" and not step):
            self.wanted.add(LISTS)

    def _kind_of(self, value: Any, name: Hashable) -> Any:
        if earlier := self._instances.get(id(value)):
            return Again(earlier)
        if self.live and type(value) in (list, str, bytes):
            kind = Holding(type(value))
            is_plain = self.contents.scan(len(self.steps) + 1, value, kind.seen)
            if name in self.live or (is_plain and type(value) is list):
                return kind
        return kind_of(value)

    def take(self, parent: int, access: Callable[[Any, Any], Any], key: Any) -> Value:
        if (parent, access, key) not in self._taken:
            value = access(self._names if parent < 0 else self.values[parent], key)
            self.steps.append(
                Step(parent, access, key, kind := self._kind_of(value, (access, key)))
            )
            self.values.append(value)
            found = self._described(len(self.steps), value, kind)
            if type(kind) is tuple and kind == (type(value),) and _is_instance(value):
                self._instances.setdefault(id(value), len(self.steps))
            self._taken[parent, access, key] = found
        return self._taken[parent, access, key]

    def _described(self, step: int, value: Any, kind: Any) -> Value:
        if value is MISSING:
            return UNSEEN
        if isinstance(kind, Again):
            return Thing(value, kind.step)
        if isinstance(kind, Holding):
            live = Live(Var("o8"), type(value).__name__, frozenset([step]))
            return self.objects.setdefault(step, live)
        if type(value) in PYTHON_TYPES and kind is type(value):
            kind = NumberKind(PYTHON, PYTHON_TYPES[kind])
        if isinstance(kind, NumberKind):
            return self.numbers.setdefault(step, Number(Var(kind.type), kind.flavour))
        if isinstance(kind, ArrayKind):
            return self.arrays.setdefault(step, _array(kind))
        if type(value) in (range, slice):
            ends = [self.take(step, steps.attribute, name) for name in ("start", "stop", "step")]
            return Pack(type(value).__name__, tuple(ends))
        if type(value) is Walk:
            parts = [self.take(step, steps.part, place) for place in range(len(value.items))]
            return Pack(value.form, tuple(parts))
        if type(kind) is tuple and kind[0] == "numbers":
            array = Array(Var(f"*{tag(kind[1])}"), ZERO, (Var("i8"),), (ONE,), PYTHON)
            return Pack("numbers", (self.arrays.setdefault(step, array),), step)
        if type(kind) is tuple and kind[0] == "items":
            if type(value) is list and list in map(type, value):
                self.wanted.add(LISTS)
            if len(self.steps) > _MOST_STEPS:
                self.wanted.add(LISTS)
                raise Refusal("it reads too many items of short lists and tuples")
            items = tuple(self.take(step, steps.item, place) for place in range(len(value)))
            form = "list" if type(value) is list else "tuple"
            return Pack(form, items, None if type(value) is tuple else step)
        return Thing(value, step)

    def variables(self) -> list[Var]:
        """In the order in which `launch` fills them."""
        operands: list[Operand] = [each.operand for each in self.numbers.values()]
        operands += [each.operand for each in self.objects.values()]
        for array in self.arrays.values():
            operands += [array.buffer, *array.shape, *array.strides]
        return [each for each in operands if isinstance(each, Var)]


def _is_instance(value: Any) -> bool:
    is_ours = str(type(value).__module__).startswith("fusers.")
    return not (is_ours or isinstance(value, (*_BUILT_IN, bytes)))


def _array(kind: ArrayKind) -> Array:
    shape = tuple(ONE if is_one else Var("i8") for is_one in kind.ones)
    strides: list[Var | Const] = [Var("i8") for _ in shape]
    if kind.is_unit and shape:
        strides[-1] = ONE
    flags = [TRUE if each else FALSE for each in (kind.is_ordered, kind.is_dense)]
    return Array(Var(f"*{kind.type}"), ZERO, shape, tuple(strides), kind.flavour, *flags)
