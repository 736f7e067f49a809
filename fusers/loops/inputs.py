"""All that a loop reads from Python, and the test that it is still of the same kinds.

Each input is a step from an earlier one. In a method, `self.u[i] * DT` takes these:

    1  the local `self`       an instance of Solver
    2  the attribute `u` of 1 a dense float64 tensor with one axis
    3  the global `DT` of 0   a float

Step 0 is the function itself. Sizes and values are no part of a kind: one compile serves all.
"""

from __future__ import annotations

import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy

from dispatch import Layout, Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.data.scalars import is_own_scalar
from dispatch.data.sharing import is_holdable
from dispatch.tensor import is_readonly, is_scalar
from fusers.loops import memory
from fusers.loops.back.builder import tag
from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Const, Operand, Var
from fusers.loops.front.values import NUMPY, OURS, PYTHON, UNSEEN, Array, Number, Pack, Thing, Value
from fusers.loops.terms import ELSEWHERE, TOO_LARGE
from fusers.loops.walks import Walk

MISSING = object()
PYTHON_TYPES = {bool: "b1", int: "i8", float: "f8", complex: "c16"}
_MOST_ITEMS = 32
_BUILT_IN = dict, range, slice, property, types.MethodType, types.NoneType, types.EllipsisType
_TAGS = frozenset(
    {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"}
)


def local(names: Mapping[str, Any], name: str) -> Any:
    return names.get(name, MISSING)


def global_name(function: Any, name: str) -> Any:
    found = function.__globals__.get(name, MISSING)
    return function.__builtins__.get(name, MISSING) if found is MISSING else found


def cell(function: Any, place: int) -> Any:
    try:
        return function.__closure__[place].cell_contents
    except ValueError:
        return MISSING


def attribute(owner: Any, name: str) -> Any:
    return getattr(owner, name, MISSING)


def attribute_key(step: int, name: str) -> str:
    """What an attribute that the loop assigns is called among its variables."""
    return f"<{step}.{name}>"


def class_attribute(owner: Any, name: str) -> Any:
    return getattr(type(owner), name, MISSING)


def item(owner: Any, key: Any) -> Any:
    return owner.get(key, MISSING) if isinstance(owner, dict) else owner[key]


def part(walk: Walk, place: int) -> Any:
    return walk.items[place]


class ArrayKind(NamedTuple):
    flavour: str
    type: str
    ones: tuple[bool, ...]
    is_unit: bool
    is_ordered: bool
    is_dense: bool
    is_writable: bool
    is_active: bool
    is_transformed: bool = False


class NumberKind(NamedTuple):
    flavour: str
    type: str
    is_active: bool = False
    is_transformed: bool = False


@dataclass(frozen=True)
class Again:
    """The very object that an earlier step gave, as the `__self__` of `self.step` is."""

    step: int


class Foreign(NamedTuple):
    """An array or a tensor that compiled code must not touch."""

    reason: str


def _array_kind(
    flavour: str, layout: Any, is_dense: bool, writable: bool, active: bool
) -> ArrayKind:
    shape, strides, dtype = layout.shape, layout.strides, layout.dtype
    is_ordered = is_unit = is_dense
    if not is_dense:
        steps = [abs(step) for step, size in zip(strides, shape, strict=True) if size > 1 and step]
        is_ordered, is_unit = steps == sorted(steps, reverse=True), strides[-1] == dtype.itemsize
        writable = writable and not Layout(shape, dtype, strides).overlaps_itself()
    ones = tuple([size == 1 for size in shape])
    return ArrayKind(flavour, dtype.str[1:], ones, is_unit, is_ordered, is_dense, writable, active)


def _tensor_kind(tensor: Tensor) -> Hashable:
    keys = memory.keys_beyond_cpu(tensor)
    if keys < 0:
        return Foreign(ELSEWHERE)
    layout, has_gradient = tensor.layout, bool(keys & memory.GRADIENT)
    is_active, is_transformed = has_gradient and is_grad_enabled(), bool(keys & memory.TRANSFORMED)
    if is_scalar(tensor):
        if has_gradient and not is_active:
            return Foreign("under no_grad, it reads a number that has a gradient")
        type = layout.dtype.str[1:]
        return NumberKind(NUMPY if type == "b1" else OURS, type, is_active, is_transformed)
    kind = _array_kind(OURS, layout, layout.contiguous, not is_readonly(tensor), is_active)
    return kind._replace(is_transformed=True) if is_transformed else kind


def _sequence_kind(items: Any) -> Any:
    if type(items) is list or len(items) > _MOST_ITEMS:
        found = set(map(type, items))
        if found == {float} or (found == {int} and -(2**63) <= min(items) <= max(items) < 2**63):
            return "numbers", found.pop()
    return ("items", type(items), len(items)) if len(items) <= _MOST_ITEMS else type(items)


def kind_of(value: Any) -> Any:
    """All that compiled code assumes of a value."""
    kind = type(value)
    if kind in PYTHON_TYPES:
        if kind is int and not -(2**63) <= value < 2**63:
            return Foreign(TOO_LARGE)
        return kind
    if kind is types.ModuleType or kind is types.BuiltinFunctionType or kind is type:
        return value
    if isinstance(value, Tensor):
        return _tensor_kind(value)
    if kind is numpy.ndarray or kind is numpy.memmap:
        if not is_holdable(value):
            return Foreign(f"an array of {value.dtype} is not one that a tensor could hold")
        flags = value.flags
        return _array_kind(NUMPY, value, flags.c_contiguous, flags.writeable, False)
    if kind is Walk:
        return Walk, value.form, len(value.items)
    if kind is types.FunctionType:
        return value.__code__, len(value.__defaults__ or ())
    if isinstance(value, numpy.generic) and value.dtype.str[1:] in _TAGS:
        is_ours = is_own_scalar(value)
        if is_ours or kind is value.dtype.type:
            return NumberKind(OURS if is_ours else NUMPY, value.dtype.str[1:])
    if kind is tuple or kind is list or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return _sequence_kind(value)
    if kind is str or isinstance(value, numpy.dtype):
        return kind, value
    if value is MISSING or isinstance(value, types.ModuleType | type):
        return _Same(value)
    is_library = str(kind.__module__).partition(".")[0] in ("numpy", "ops", "dispatch")
    return _Same(value) if is_library and callable(value) else (kind,)


class _Same:
    """Equal only for the very same object, whatever that says of equality."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return type(other) is _Same and other.value is self.value

    def __hash__(self) -> int:
        return id(self.value)


class Step(NamedTuple):
    """`parent` is -1 for the function's variables."""

    parent: int
    access: Callable[[Any, Any], Any]
    key: Any
    kind: Hashable


def follow(steps: list[Step], function: Any, names: Mapping[str, Any]) -> list[Any] | None:
    """Each step's value, or None if one is of another kind."""
    values = [function]
    for parent, access, key, kind in steps:
        value = access(names if parent < 0 else values[parent], key)
        if value is not values[kind.step] if type(kind) is Again else kind_of(value) != kind:
            return None
        values.append(value)
    return values


class Inputs:
    """The steps that have been taken so far. `numbers` and `arrays` are the program's inputs."""

    def __init__(self, function: Any, names: Mapping[str, Any]) -> None:
        self.steps: list[Step] = []
        self.values: list[Any] = [function]
        self.numbers: dict[int, Number] = {}
        self.arrays: dict[int, Array] = {}
        # By its key, each attribute that is assigned: its owner's step, and its name.
        self.assigned: dict[str, tuple[int, str]] = {}
        self._names = names
        self._instances: dict[int, int] = {}
        self._taken: dict[Any, Value] = {}

    def kind(self, step: int) -> Any:
        return self.steps[step - 1].kind

    @property
    def is_active(self) -> bool:
        return any(getattr(each.kind, "is_active", False) is True for each in self.steps)

    def take(self, parent: int, access: Callable[[Any, Any], Any], key: Any) -> Value:
        if (parent, access, key) not in self._taken:
            value = access(self._names if parent < 0 else self.values[parent], key)
            kind, earlier = kind_of(value), self._instances.get(id(value))
            self.steps.append(Step(parent, access, key, Again(earlier) if earlier else kind))
            self.values.append(value)
            found = (
                Thing(value, earlier) if earlier else self._described(len(self.steps), value, kind)
            )
            if type(kind) is tuple and kind == (type(value),) and _is_instance(value):
                self._instances.setdefault(id(value), len(self.steps))
            self._taken[parent, access, key] = found
        return self._taken[parent, access, key]

    def _described(self, step: int, value: Any, kind: Any) -> Value:
        if value is MISSING:
            return UNSEEN
        if type(value) in PYTHON_TYPES and not isinstance(kind, Foreign):
            kind = NumberKind(PYTHON, PYTHON_TYPES[type(value)])
        if isinstance(kind, NumberKind):
            return self.numbers.setdefault(step, Number(Var(kind.type), kind.flavour))
        if isinstance(kind, ArrayKind):
            return self.arrays.setdefault(step, _array(kind))
        if type(value) in (range, slice):
            ends = [self.take(step, attribute, name) for name in ("start", "stop", "step")]
            return Pack(type(value).__name__, tuple(ends))
        if type(value) is Walk:
            parts = [self.take(step, part, place) for place in range(len(value.items))]
            return Pack(value.form, tuple(parts))
        if type(kind) is tuple and kind[0] == "numbers":
            array = Array(Var(f"*{tag(kind[1])}"), ZERO, (Var("i8"),), (ONE,), PYTHON)
            return Pack("numbers", (self.arrays.setdefault(step, array),), step)
        if type(kind) is tuple and kind[0] == "items":
            items = tuple(self.take(step, item, place) for place in range(len(value)))
            form = "list" if type(value) is list else "tuple"
            return Pack(form, items, None if type(value) is tuple else step)
        return Thing(value, step)

    def variables(self) -> list[Var]:
        """In the order in which `launch` fills them."""
        operands: list[Operand] = [each.operand for each in self.numbers.values()]
        for array in self.arrays.values():
            operands += [array.buffer, *array.shape, *array.strides]
        return [each for each in operands if isinstance(each, Var)]


def _is_instance(value: Any) -> bool:
    is_ours = str(type(value).__module__).startswith("fusers.")
    return not (is_ours or isinstance(value, _BUILT_IN))


def _array(kind: ArrayKind) -> Array:
    shape = tuple(ONE if is_one else Var("i8") for is_one in kind.ones)
    strides: list[Var | Const] = [Var("i8") for _ in shape]
    if kind.is_unit and shape:
        strides[-1] = ONE
    flags = [TRUE if each else FALSE for each in (kind.is_ordered, kind.is_dense)]
    return Array(Var(f"*{kind.type}"), ZERO, shape, tuple(strides), kind.flavour, *flags)
