"""What an expression is known to give, while a loop is compiled.

A variable may hold values of several kinds, as `total` does after `total = 0` and `total += x[i]`.
It is then an `Either`, whose tag says at run time which it is.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Const, Operand, whole
from fusers.loops.steps import MOST_ITEMS
from fusers.loops.terms import PYTHON, Refusal

# With `pair = pair, pair` in a loop, the parts of a tuple double in each pass.
_MOST_PARTS = 1000


@dataclass(frozen=True)
class Number:
    operand: Operand
    flavour: str

    @property
    def type(self) -> str:
        return self.operand.type

    @property
    def known(self) -> Any:
        """Its value, if it is a constant of Python's. Else None."""
        is_known = isinstance(self.operand, Const) and self.flavour == PYTHON
        return self.operand.value if is_known else None  # type: ignore[union-attr]


@dataclass(frozen=True)
class Array:
    """`offset` and `strides` count elements. An axis broadcasts if its size is the constant 1.

    It `is_ordered` if NumPy would give a result computed from it C order, and `is_dense` if it has
    no gaps either. Each holds only if it is the constant TRUE.
    """

    buffer: Operand
    offset: Operand
    shape: tuple[Operand, ...]
    strides: tuple[Operand, ...]
    flavour: str
    is_ordered: Operand = TRUE
    is_dense: Operand = FALSE

    @property
    def type(self) -> str:
        return self.buffer.type[1:]


class Use(Enum):
    """Which elements of an array are read, for one of a result."""

    IN_STEP = "that at the same place"
    REPEATED = "that which is broadcast there"
    ANYWHERE = "any"


Reads = tuple[tuple[Array, Use], ...]


@dataclass(frozen=True)
class Lazy:
    """An array whose elements are computed where they are used. It lasts for one statement.

    `reads` are the arrays that it is made of.
    """

    type: str
    shape: tuple[Operand, ...]
    flavour: str
    at: Callable[[Sequence[Operand]], Operand]
    reads: Reads = ()
    is_ordered: Operand = TRUE


@dataclass(frozen=True)
class Pack:
    """A tuple, list, slice, range or iterator of these items, by the name of its `form`. One that
    was read from Python has that `step`. A "character" of a text holds its code point."""

    form: str
    items: tuple[Value, ...]
    step: int | None = None


@dataclass(frozen=True)
class Live:
    """One of Python's own objects, a "list", "str" or "bytes". contents.py explains `origins`."""

    operand: Operand
    form: str
    origins: frozenset[Hashable]


@dataclass(frozen=True, eq=False)
class Thing:
    """Any other object: a constant, or what an input's `step` gives."""

    value: Any
    step: int | None = None


@dataclass(frozen=True, eq=False)
class Either:
    """Its numbers of one type have the same operand, and its arrays likewise."""

    tag: Operand
    options: dict[int, Value]


Value = Number | Array | Lazy | Live | Pack | Thing | Either
NONE = Thing(None)
# The variable is as Python left it, perhaps with no value.
UNSEEN = Thing(object())
Join = Callable[[Hashable, list[Operand | None]], Operand]


def python_int(operand: Operand | int) -> Number:
    return Number(whole(operand) if isinstance(operand, int) else operand, PYTHON)


def python_bool(operand: Operand) -> Number:
    return Number(operand, PYTHON)


def has_no_items(value: Value) -> bool:
    return isinstance(value, Number) or is_none(value)


def is_none(value: Value) -> bool:
    return isinstance(value, Thing) and value.value is None


def described(value: Value) -> str:
    if isinstance(value, Thing):
        if isinstance(value.value, tuple | list) and len(value.value) > MOST_ITEMS:
            return f"a {type(value.value).__name__} of more than {MOST_ITEMS} items"
        name = getattr(value.value, "__name__", None) if callable(value.value) else None
        return name if isinstance(name, str) else f"a {type(value.value).__name__}"
    if isinstance(value, Pack | Live):
        return "a list" if value.form == "numbers" else f"a {value.form}"
    if isinstance(value, Either):
        return "a value of several types"
    return "a number" if isinstance(value, Number) else "an array"


def operands_of(value: Value) -> list[Operand]:
    if isinstance(value, Number | Live):
        return [value.operand]
    if isinstance(value, Array):
        return [value.buffer, value.offset, *value.shape, *value.strides]
    if isinstance(value, Pack):
        return [each for item in value.items for each in operands_of(item)]
    if isinstance(value, Either):
        return [value.tag, *[x for each in value.options.values() for x in operands_of(each)]]
    return []


class Kinds:
    """Numbers the kinds of value that one loop meets, and joins values from several paths."""

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}

    def number(self, value: Value) -> int:
        key: Hashable
        if isinstance(value, Number):
            key = value.type, value.flavour
        elif isinstance(value, Array):
            key = value.type, value.flavour, len(value.shape)
        elif isinstance(value, Live):
            key = Live, value.form
        elif isinstance(value, Pack):
            key = Pack, value.form, len(value.items), value.step
        else:
            assert isinstance(value, Thing)
            is_constant = value.step is None or value.value is None
            key = (Thing, id(value.value)) if is_constant else value.step
        return self._numbers.setdefault(key, len(self._numbers))

    def options(self, value: Value | None) -> dict[int, Value]:
        if value is None:
            return {}
        return value.options if isinstance(value, Either) else {self.number(value): value}

    def merged(self, values: Sequence[Value | None], join: Join, path: Hashable = ()) -> Value:
        """One value for several, of which some may be absent. Each of its operands is
        `join(slot, operands)`, with None for those that have no such operand."""
        options = [self.options(each) for each in values]
        joined: dict[Hashable, Operand] = {}

        def part(slot: Hashable, get: Callable[[Value], Operand | None]) -> Operand:
            if slot not in joined:
                found = [next(filter(None, map(get, each.values())), None) for each in options]
                joined[slot] = join((path, slot), found)
            return joined[slot]

        def one(number: int) -> Value:
            alike = [each.get(number) for each in options]
            first = next(filter(None, alike))
            if isinstance(first, Number):
                type = first.type
                return replace(first, operand=part(type, lambda x: _number_operand(x, type)))
            if isinstance(first, Array):
                return _merged_array(first, part)
            if isinstance(first, Live):
                form, origins = first.form, [x.origins for x in alike if isinstance(x, Live)]
                operand = part((Live, form), lambda x: _live_operand(x, form))
                return Live(operand, form, frozenset().union(*origins))
            if not isinstance(first, Pack):
                return first
            if max(_size(each) for each in alike if each) > _MOST_PARTS:
                raise Refusal("its tuples keep growing")
            columns = [[x.items[k] if isinstance(x, Pack) else None for x in alike]
                       for k in range(len(first.items))]  # fmt: skip
            items = [self.merged(x, join, (path, number, k)) for k, x in enumerate(columns)]
            return replace(first, items=tuple(items))

        numbers = sorted({number for each in options for number in each})
        if len(numbers) == 1:
            return one(numbers[0])
        tags = [
            x.tag if isinstance(x, Either) else None if x is None else whole(self.number(x))
            for x in values
        ]
        return Either(join((path, "tag"), tags), {number: one(number) for number in numbers})


def _size(value: Value) -> int:
    if isinstance(value, Either):
        return sum(map(_size, value.options.values()))
    return 1 + sum(map(_size, value.items)) if isinstance(value, Pack) else 1


def _number_operand(value: Value, type: str) -> Operand | None:
    return value.operand if isinstance(value, Number) and value.type == type else None


def _live_operand(value: Value, form: str) -> Operand | None:
    return value.operand if isinstance(value, Live) and value.form == form else None


def _parts(array: Array) -> tuple[Operand, ...]:
    return (
        array.buffer,
        array.offset,
        array.is_ordered,
        array.is_dense,
        *array.shape,
        *array.strides,
    )


def _merged_array(first: Array, part: Callable[..., Operand]) -> Array:
    ndim = len(first.shape)

    def get(value: Value, place: int) -> Operand | None:
        is_alike = isinstance(value, Array) and (value.type, len(value.shape)) == (first.type, ndim)
        return _parts(value)[place] if is_alike else None  # type: ignore[arg-type]

    buffer, offset, is_ordered, is_dense, *rest = [
        part((first.type, ndim, place), lambda value, place=place: get(value, place))
        for place in range(4 + 2 * ndim)
    ]
    shape, strides = tuple(rest[:ndim]), tuple(rest[ndim:])
    return Array(buffer, offset, shape, strides, first.flavour, is_ordered, is_dense)


def spread(value: Array | Lazy, at: Sequence[Operand]) -> list[Operand]:
    """The indices into `value` for a place in something that it is broadcast to."""
    own = at[len(at) - len(value.shape) :]
    return [ZERO if size == ONE else index for size, index in zip(value.shape, own, strict=True)]
