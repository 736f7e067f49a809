"""The length and the items of whatever a `for` can go over. `walks.py` does the same in Python."""

from __future__ import annotations

from fusers.loops.back.program import ONE, ZERO, Const, Operand, whole
from fusers.loops.front import arrays, indexing
from fusers.loops.front.objects import lists
from fusers.loops.front.values import Array, Live, Number, Pack, Value, described, python_int
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import Refusal

# These are used up as they are gone over, so they may stand only in the head of a `for`.
ITERATORS = ("enumerate", "zip", "reversed", "product")


def _ends(w: Writer, items: Pack) -> list[Operand]:
    return [arrays.as_index(w, each) for each in items.items]


def new_range(w: Writer, *args: Value) -> Pack:
    if not 1 <= len(args) <= 3:
        raise Unreachable
    given = [arrays.as_index(w, each, True) for each in args]
    start, stop, step = (*[ZERO] * (len(given) == 1), *given, ONE)[:3]
    w.check(w.test("equal", step, ZERO))
    return Pack("range", tuple(map(python_int, (start, stop, step))))


def size(w: Writer, items: Value) -> Operand:
    if isinstance(items, Array):
        if not items.shape:
            raise Unreachable
        return items.shape[0]
    if isinstance(items, Live):
        return lists.size(w, items)
    if not isinstance(items, Pack) or items.form in ("slice", "character"):
        w.inputs.want(items)
        raise Refusal(f"it goes over {described(items)}")
    if items.form in ("tuple", "list"):
        return whole(len(items.items))
    if items.form == "range":
        start, stop, step = ends = _ends(w, items)
        if all(isinstance(each, Const) for each in ends):
            start_, stop_, step_ = (each.value for each in ends)  # type: ignore[union-attr]
            if (count := max(-((start_ - stop_) // step_), 0)) < 2**63:
                return whole(count)
        if start == ZERO and step == ONE:
            return w.let("maximum", "i8", stop, ZERO)
        result = w.let("range_size", "i8", start, stop, step)
        w.check(w.test("less", result, ZERO))
        return result
    if items.form == "product":
        return arrays.checked_size(w, tuple(size(w, each) for each in items.items))
    result = size(w, items.items[0])
    for each in items.items[1:] if items.form == "zip" else ():
        result = w.let("minimum", "i8", result, size(w, each))
    return result


def may_change_size(items: Value | None) -> bool:
    if isinstance(items, Pack) and items.form in ITERATORS:
        return any(map(may_change_size, items.items))
    return isinstance(items, Live) and items.form == "list"


def item(w: Writer, items: Value, place: Operand) -> Value:
    """`place` is known to be in range."""
    if isinstance(items, Array):
        return indexing.row(w, items, place)
    if isinstance(items, Live):
        return lists.item(w, items, place)
    assert isinstance(items, Pack)
    form, parts = items.form, items.items
    if form == "range":
        start, _, step = _ends(w, items)
        return python_int(w.add(start, w.multiply(place, step)))
    if form == "numbers":
        return item(w, parts[0], place)
    if form == "zip":
        return Pack("tuple", tuple(item(w, each, place) for each in parts))
    if form == "reversed":
        return item(w, parts[0], w.subtract(w.subtract(size(w, items), ONE), place))
    if form == "enumerate":
        start = arrays.as_index(w, parts[1], True)
        if start != ZERO:
            w.check(w.test("add_overflows", start, place))
        return Pack("tuple", (python_int(w.add(start, place)), item(w, parts[0], place)))
    if form == "product":
        found = []
        for each in reversed(parts[1:]):
            found.append(item(w, each, w.let("remainder", "i8", place, size(w, each))))
            place = w.let("floor_divide", "i8", place, size(w, each))
        return Pack("tuple", (item(w, parts[0], place), *reversed(found)))
    if not parts:
        raise Unreachable
    result = parts[-1]
    for number, each in enumerate(parts[:-1]):
        result = w.select(w.test("equal", place, whole(number)), each, result)
    return result


def unpacked(w: Writer, value: Value, count: int) -> list[Value]:
    w.check(w.test("not_equal", length := size(w, value), whole(count)))
    if isinstance(length, Const) and length.value != count:
        raise Unreachable
    return [item(w, value, whole(place)) for place in range(count)]


def subscript(w: Writer, items: Pack, key: Value) -> Value:
    if items.form in (*ITERATORS, "slice"):
        raise Unreachable
    if not (isinstance(key, Pack) and key.form == "slice"):
        return item(w, items, w.index(arrays.as_index(w, key, True), size(w, items)))
    if items.form != "tuple":
        w.inputs.want(items)
        raise Refusal(f"it slices {described(items)}")
    ends = [arrays.known_int(x, "a slice") if isinstance(x, Number) else None for x in key.items]
    if ends[2] == 0 or any(
        x is None and getattr(y, "value", 0) is not None
        for x, y in zip(ends, key.items, strict=True)
    ):
        raise Refusal("a slice is not a constant")
    return Pack("tuple", items.items[slice(*ends)])
