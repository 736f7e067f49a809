"""Python's own lists and texts, which a nest reads and changes where they lie.

So two names for one list, rows that are shared, and items of mixed types need no care. The price is
the GIL, which such a nest gives up only when it polls.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

import numpy

from dispatch.data.scalars import own_scalar
from fusers.loops import runtime
from fusers.loops.back.builder import tag
from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Move, Operand, Poll, Var, whole
from fusers.loops.front import arrays, indexing
from fusers.loops.front.objects.contents import Sort
from fusers.loops.front.samples import WEAK, sample
from fusers.loops.front.values import (
    Array,
    Either,
    Lazy,
    Live,
    Number,
    Pack,
    Thing,
    Value,
    described,
    python_int,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import OURS, PYTHON, Refusal


def size(w: Writer, items: Live) -> Operand:
    return w.ask("length_of_str" if items.form == "str" else "length", "i8", items.operand)


# Reading.


def _is_of(w: Writer, item: Operand, sort: Sort) -> Operand:
    if sort.form == "list":
        return w.ask("is_list", "b1", item)
    if sort.form == "tuple":
        return w.ask("is_tuple", "b1", item, whole(len(sort.detail)))
    flavour, type = sort.detail
    if flavour == PYTHON:
        return w.ask(f"is_{type}", "b1", item)
    return w.ask("is_scalar", "b1", item, whole(runtime.element_kind(type, flavour == OURS)))


def _unboxed(w: Writer, item: Operand, origins: frozenset[Hashable]) -> Value:
    """The value of a borrowed item."""
    known = w.inputs.contents.of(origins)
    if others := [each.detail for each in known if each.form == "other"]:
        raise Refusal(f"it reads a {others[0]} from a list that it changes, or from a long one")
    if not known:
        raise Unreachable

    def is_alike(x: Sort, y: Sort) -> bool:
        if x.form != y.form or x.form == "number":
            return x == y
        return x.form == "list" or len(x.detail) == len(y.detail)

    def one(sorts: list[Sort]) -> Value:
        form, detail = sorts[0]
        if form == "number":
            flavour, type = detail
            return Number(
                w.ask(f"as_{type}" if flavour == PYTHON else "as_scalar", type, item), flavour
            )
        held = w.ask("held", "o8", item)
        if form == "list":
            return Live(held, form, frozenset(each.detail for each in sorts))
        places = enumerate(zip(*[each.detail for each in sorts], strict=True))
        parts = [
            _unboxed(w, w.ask("member", "i8", held, whole(k)), frozenset(x)) for k, x in places
        ]
        return Pack("tuple", tuple(parts))

    def among(sorts: list[Sort]) -> Value:
        test, alike = _is_of(w, item, sorts[0]), [x for x in sorts if is_alike(x, sorts[0])]
        if rest := [each for each in sorts if each not in alike]:
            return w.choose(test, lambda: one(alike), lambda: among(rest))
        w.check(w.negation(test))
        return one(alike)

    return among(known)


def item(w: Writer, items: Live, place: Operand) -> Value:
    place = w.index(place, size(w, items))
    if items.form != "list":
        code = python_int(w.ask(f"item_of_{items.form}", "i8", items.operand, place))
        return Pack("character", (code,)) if items.form == "str" else code
    for each in w.unwritten:
        w.check(w.ask("is_same", "b1", items.operand, each))
    return _unboxed(w, w.ask("item", "i8", items.operand, place), items.origins)


def code_point(value: Value) -> Value | None:
    if isinstance(value, Thing) and type(value.value) is str and len(value.value) == 1:
        return python_int(ord(value.value))
    return value.items[0] if isinstance(value, Pack) and value.form == "character" else None


def as_array(w: Writer, items: Live, flavour: str) -> Array:
    """`array(items)`, for a list of numbers that is not empty."""
    sorts = w.inputs.contents.of(items.origins) if items.form == "list" else []
    if not sorts or any(each.form != "number" for each in sorts):
        raise Refusal(f"it makes an array of {described(items)} of something other than numbers")
    type, count = tag(numpy.result_type(*[each.detail[1] for each in sorts])), size(w, items)
    array, has_widest = arrays.allocate(w, type, (count,), flavour), Var("b1", is_cell=True)
    w.emit(Move(has_widest, FALSE))
    w.emit(Poll(count))

    def one(number: Number) -> Value:
        widest = Number(TRUE if number.type == type else FALSE, PYTHON)
        return Pack("tuple", (Number(arrays.converted(w, number, type), OURS), widest))

    with w.loop(count) as place:
        element, is_widest = w.cases(one, item(w, items, place)).items  # type: ignore[union-attr]
        assert isinstance(element, Number) and isinstance(is_widest, Number)
        arrays.put(w, array, [place], element.operand)
        w.emit(Move(has_widest, w.any([w.read(has_widest), is_widest.operand])))
    w.check(w.negation(w.read(has_widest)))
    return array


# Making.


def made(w: Writer, op: str, *args: Operand) -> Operand:
    found = w.ask(op, "o8", *args)
    w.check(w.ask("is_null", "b1", found))
    return found


def new_tuple(w: Writer, items: Sequence[Operand]) -> Operand:
    return made(w, "new_tuple", whole(len(items)), *items)


def boxed_number(w: Writer, number: Number, origins: frozenset[Hashable] = frozenset()) -> Operand:
    flavour, type = number.flavour, number.type
    is_wide = flavour == PYTHON and type == "u8"
    w.inputs.contents.add(origins, Sort("number", (flavour, "i8" if is_wide else type)))
    if flavour == PYTHON:
        w.inputs.contents.stored.add(WEAK[type])
        return made(w, f"new_{type}", number.operand)
    example = numpy.dtype(type).type(0)
    w.inputs.contents.stored.add((own_scalar(example) if flavour == OURS else example).__class__)
    kind = whole(runtime.element_kind(type, flavour == OURS))
    return made(w, "new_scalar", kind, number.operand)


def _boxed(w: Writer, value: Value, origins: frozenset[Hashable]) -> Operand:
    """An object for a value that is to be put in the lists of these origins."""
    contents = w.inputs.contents

    def one(value: Value) -> Value:
        if isinstance(value, Pack) and value.form == "list":
            value = w.settled(value)
        if isinstance(value, Number):
            new = boxed_number(w, value, origins)
        elif isinstance(value, Live) and value.form == "list":
            contents.add(origins, *[Sort("list", each) for each in value.origins])
            new = value.operand
        elif isinstance(value, Pack) and value.form == "tuple" and not value.step:
            places = tuple(w.origin() for _ in value.items)
            contents.add(origins, Sort("tuple", places))
            pairs = zip(value.items, places, strict=True)
            new = new_tuple(w, [_boxed(w, x, frozenset([key])) for x, key in pairs])
        else:
            raise Refusal(f"it puts {described(value)} in a list")
        contents.stored |= {list, tuple}
        return Live(new, "object", frozenset())

    options = w.kinds.options(value) if isinstance(value, Either) else {}
    found = w.branched(one, value) if options else one(value)
    assert isinstance(found, Live)
    return found.operand


def _boxed_copy(w: Writer, value: Array | Lazy, origins: frozenset[Hashable]) -> Operand:
    """The list gets a copy, so nothing else may have the array."""
    if isinstance(value, Array) and not (w.is_new(value.buffer) and arrays.is_dense(value)):
        raise Refusal("it puts an array in a list, and not a copy")
    array = arrays.in_memory(w, value)
    w.inputs.contents.add(origins, Sort("other", "array"))
    w.inputs.contents.stored.add(sample(w, array).__class__)
    return boxed_array(w, array, "new_array")


def boxed_array(w: Writer, array: Array, op: str) -> Operand:
    """A "new_array" is a copy. A "new_view" has the same strides, which can sway a sum's order."""
    kind = whole(runtime.element_kind(array.type, array.flavour == OURS))
    start = w.let("address", "i8", array.buffer, array.offset)
    return made(w, op, kind, start, whole(len(array.shape)), *array.shape, *array.strides)


def _new(w: Writer, op: str, like: Sequence[Live], *args: Operand) -> Live:
    """A list of items that the lists `like` it hold."""
    if any(each.form != "list" for each in like):
        raise Refusal("it makes a text")
    origins = frozenset([w.origin()])
    w.inputs.contents.add(origins, *w.inputs.contents.of(x for y in like for x in y.origins))
    new = Live(made(w, op, *args), "list", origins)
    w.fresh_lists.add(new.operand)
    w.emit(Poll(size(w, new)))
    return new


def new_list(w: Writer, items: Sequence[Value]) -> Live:
    new = _new(w, "new_list", [])
    for each in items:
        w.check(w.ask("append", "b1", new.operand, _boxed(w, each, new.origins)))
    return new


def sliced(w: Writer, items: Live, key: Pack | None) -> Live:
    count = size(w, items)
    ends = indexing.sliced(w, key, count) if key else (ZERO, count, ONE)
    return _new(w, "sliced", [items], items.operand, *ends)


def combined(w: Writer, name: str, x: Value, y: Value) -> Value:
    if name == "add" and isinstance(x, Live) and isinstance(y, Live):
        return _new(w, "joined", [x, y], x.operand, y.operand)
    items, count = (x, y) if isinstance(x, Live) else (y, x)
    assert isinstance(items, Live)
    if name != "multiply" or not (isinstance(count, Number) and count.flavour == PYTHON):
        raise Refusal(f"it computes with {described(items)}")
    return _new(w, "repeated", [items], items.operand, arrays.as_index(w, count, True))


# Changing.


def _to_change(w: Writer, items: Live) -> None:
    if items.form != "list":
        raise Unreachable
    w.note_change(items)
    w.check(w.ask("is_fixed", "b1", items.operand))


def write(w: Writer, items: Live, key: Value, value: Value) -> Callable[[], None]:
    """Check `items[key] = value`, and give the function that does it."""
    if isinstance(key, Pack):
        raise Refusal(f"it assigns to {described(key)} of a list")
    _to_change(w, items)
    boxed = _boxed(w, value, items.origins)
    place = w.index(arrays.as_index(w, key, True), size(w, items))
    return lambda: w.tell("set_item", items.operand, place, boxed)


def append(w: Writer, items: Live, value: Value) -> None:
    _to_change(w, items)
    box = _boxed_copy if isinstance(value, Array | Lazy) else _boxed
    w.check(w.ask("append", "b1", items.operand, box(w, value, items.origins)))  # type: ignore[arg-type]


def extend(w: Writer, items: Live, more: Value) -> None:
    if not (isinstance(more := w.settled(more), Live) and more.form == "list"):
        raise Refusal(f"it extends a list by {described(more)}")
    _to_change(w, items)
    w.inputs.contents.add(items.origins, *w.inputs.contents.of(more.origins))
    w.emit(Poll(size(w, more)))
    w.check(w.ask("extend", "b1", items.operand, more.operand))


def pop(w: Writer, items: Live, key: Value | None = None) -> Value:
    _to_change(w, items)
    place = w.index(arrays.as_index(w, key, True) if key else whole(-1), size(w, items))
    found = item(w, items, place)
    w.check(w.ask("remove", "b1", items.operand, place))
    return found
