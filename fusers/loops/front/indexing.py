"""Reads and writes by integers, slices, masks and index arrays."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Const, Move, Operand, Var, whole
from fusers.loops.front import arrays
from fusers.loops.front.values import (
    NONE,
    Array,
    Either,
    Lazy,
    Number,
    Pack,
    Thing,
    Use,
    Value,
    is_none,
    spread,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import OURS, PYTHON, Refusal

_WHOLE_AXIS = Pack("slice", (NONE, NONE, NONE))


def _clamped(w: Writer, end: Operand, size: Operand, step: Operand) -> Operand:
    if isinstance(end, Const) and step == ONE:
        if end.value < 0:
            return w.let("maximum", "i8", w.add(size, end), ZERO)
        return ZERO if end == ZERO else w.let("minimum", "i8", end, size)
    return w.let("slice_start", "i8", end, size, step)


def sliced(w: Writer, key: Pack, size: Operand) -> tuple[Operand, Operand, Operand]:
    """The first index, the count and the step."""
    start, stop, given = (None if is_none(x) else arrays.as_index(w, x, True) for x in key.items)
    step = given or ONE
    w.check(w.test("equal", step, ZERO))
    falls = w.test("less", step, ZERO)
    first = _clamped(w, start, size, step) if start else w.where(falls, w.subtract(size, ONE), ZERO)
    end = _clamped(w, stop, size, step) if stop else w.where(falls, whole(-1), size)
    if step != ONE:
        return first, w.let("range_size", "i8", first, end, step), step
    count = end if first == ZERO else w.let("maximum", "i8", w.subtract(end, first), ZERO)
    if isinstance(low := start or ZERO, Const):
        is_one = stop is None if low.value == -1 else stop == whole(low.value + 1)
    else:
        is_one = stop is not None and stop is w.recall(("add", "i8", (low, ONE), None))
    if is_one:
        w.check(w.test("not_equal", count, ONE))
        count = ONE
    return first, count, step


def nonzero(w: Writer, mask: Lazy) -> list[Array]:
    size, count = w.product(mask.shape), Var("i8", is_cell=True)
    # Each place is stored, and kept by moving on, so that there is no branch to predict.
    found = [arrays.allocate(w, "i8", (w.add(size, ONE),), mask.flavour) for _ in mask.shape]
    w.emit(Move(count, ZERO))
    with w.nest(mask.shape) as at:
        place = w.read(count)
        for array, index in zip(found, at, strict=True):
            arrays.put(w, array, [place], index)
        w.emit(Move(count, w.add(place, w.cast(w.cast(mask.at(at), "b1"), "i8"))))
    total = w.read(count)
    return [replace(each, shape=(total,)) for each in found]


def from_items(w: Writer, items: Sequence[Value], type: str, flavour: str) -> Array:
    """A vector of some numbers."""

    def one(value: Value) -> Value:
        if not isinstance(value := arrays.as_number(w, value), Number):
            raise Refusal("it makes an array of something other than numbers")
        return Number(arrays.converted(w, value, type), OURS)

    numbers = [w.cases(one, each) for each in items]
    array = arrays.allocate(w, type, (whole(len(items)),), flavour)
    for place, each in enumerate(numbers):
        assert isinstance(each, Number)
        arrays.put(w, array, [whole(place)], each.operand)
    return array


def _is_mask(key: Value) -> bool:
    return isinstance(key, Array | Lazy) and key.type == "b1"


def _is_ellipsis(key: Value) -> bool:
    return isinstance(key, Thing) and key.value is Ellipsis


def _axes_taken(key: Value) -> int:
    if isinstance(key, Array | Lazy) and _is_mask(key):
        return len(key.shape)
    return 0 if isinstance(key, Thing) else 1


def _as_key(w: Writer, key: Value) -> Value:
    if isinstance(key, Pack) and key.form == "numbers":
        return key.items[0]
    if isinstance(key, Pack) and key.form in ("list", "tuple") and key.items:
        indices = [Number(arrays.as_index(w, each), OURS) for each in key.items]
        return from_items(w, indices, "i8", OURS)
    if isinstance(key, Thing) and not (is_none(key) or _is_ellipsis(key)):
        raise Refusal("it has an index of an unusual kind")
    if isinstance(key, Array | Lazy) and not key.shape:
        raise Refusal("it indexes with an array that has no axes")
    return key


@dataclass
class Selection:
    """`view` is what integers and slices select. Each of `picks` is an array of indices, with the
    size and stride of its axis. Their common shape goes before axis `place` of the view."""

    view: Array
    picks: list[tuple[Lazy, Operand, Operand]]
    place: int
    is_element: bool


def select(w: Writer, array: Array, index: Value) -> Selection:
    is_tuple = isinstance(index, Pack) and index.form == "tuple"
    keys = [_as_key(w, each) for each in (index.items if is_tuple else (index,))]  # type: ignore[union-attr]
    spare = len(array.shape) - sum(map(_axes_taken, keys))
    dots = [place for place, key in enumerate(keys) if _is_ellipsis(key)]
    if spare < 0 or len(dots) > 1:
        raise Unreachable
    advanced = [k for k, key in enumerate(keys) if isinstance(key, Number | Either | Array | Lazy)]
    are_together = not advanced or advanced[-1] - advanced[0] == len(advanced) - 1
    at = dots[0] if dots else len(keys)
    keys[at : at + 1] = [_WHOLE_AXIS] * spare
    offset, axis, place, is_dense = array.offset, 0, None, array.is_dense
    shape: list[Operand] = []
    strides: list[Operand] = []
    picks = []
    for key in keys:
        if is_none(key):
            shape, strides = [*shape, ONE], [*strides, ZERO]
            continue
        size, stride = array.shape[axis], array.strides[axis]
        if isinstance(key, Pack) and key.form == "slice":
            first, count, step = sliced(w, key, size)
            if step != ONE or (shape and count != size):
                is_dense = FALSE
            offset = w.add(offset, w.multiply(first, stride))
            shape, strides = [*shape, count], [*strides, w.multiply(stride, step)]
        elif isinstance(key, Array | Lazy):
            picks += _picks(w, arrays.lazy(w, key), array.shape[axis:], array.strides[axis:])
        else:
            offset = w.add(offset, w.multiply(w.index(arrays.as_index(w, key), size), stride))
            is_dense = FALSE if shape else is_dense
        if place is None and not isinstance(key, Pack):
            place = len(shape)
        axis += _axes_taken(key)
    view = replace(
        array, offset=offset, shape=tuple(shape), strides=tuple(strides), is_dense=is_dense
    )
    return Selection(view, picks, (place or 0) * are_together, not (shape or dots or picks))


def _picks(
    w: Writer, key: Lazy, sizes: Sequence[Operand], strides: Sequence[Operand]
) -> list[tuple[Lazy, Operand, Operand]]:
    if _is_mask(key):
        for size, wanted in zip(key.shape, sizes, strict=False):
            w.check(w.test("not_equal", size, wanted))
        found = [arrays.lazy(w, each) for each in nonzero(w, key)]
        return list(zip(found, sizes, strides, strict=False))
    if key.type[0] not in "iu":
        raise Unreachable
    indices, worst = arrays.cast(w, key, "i8"), Var("b1", is_cell=True)
    w.emit(Move(worst, FALSE))
    with w.nest(key.shape) as at:
        index = indices.at(at)
        is_bad = w.test("outside", w.let("index", "i8", index, sizes[0]), sizes[0])
        w.emit(Move(worst, w.any([w.read(worst), is_bad])))
    w.check(w.read(worst))
    wrapped = arrays.mapped(indices, "i8", lambda index: w.let("index", "i8", index, sizes[0]))
    return [(wrapped, sizes[0], strides[0])]


def _gathered(w: Writer, found: Selection) -> tuple[arrays.Shape, Callable[..., Array]]:
    """The shape of what is selected, and the function that finds one element of it."""
    view, place = found.view, found.place
    common = arrays.broadcast(w, *[indices.shape for indices, _, _ in found.picks])

    def locate(at: Sequence[Operand]) -> Array:
        own, rest = at[place : place + len(common)], [*at[:place], *at[place + len(common) :]]
        offset = w.position(view.offset, rest, view.strides)
        for indices, _, stride in found.picks:
            offset = w.add(offset, w.multiply(indices.at(spread(indices, own)), stride))
        return replace(view, offset=offset, shape=(), strides=())

    return (*view.shape[:place], *common, *view.shape[place:]), locate


def row(w: Writer, array: Array, place: Operand) -> Value:
    """`array[place]`, for a place that is known to be in range."""
    offset = w.add(array.offset, w.multiply(place, array.strides[0]))
    return arrays.as_number(
        w, replace(array, offset=offset, shape=array.shape[1:], strides=array.strides[1:])
    )


def read(w: Writer, array: Array, index: Value) -> Value:
    found = select(w, array, index)
    if found.is_element:
        return arrays.as_number(w, found.view)
    if not found.picks:
        return found.view
    shape, locate = _gathered(w, found)
    reads = [
        (array, Use.ANYWHERE),
        *[x for indices, _, _ in found.picks for x in arrays.scattered(indices)],
    ]
    are_ordered = [arrays.is_ordered(indices) for indices, _, _ in found.picks]
    is_ordered = not found.place and arrays.is_ordered(array) and all(are_ordered)
    return Lazy(
        array.type,
        shape,
        array.flavour,
        lambda at: arrays.element(w, locate(at), ()),
        tuple(reads),
        TRUE if is_ordered else FALSE,
    )


def _as_source(w: Writer, value: Value, array: Array) -> Value:
    """A number, or else an array, with the type of `array`'s elements."""
    if isinstance(value, Pack) and value.form in ("list", "tuple"):
        return from_items(w, value.items, array.type, OURS)
    if isinstance(value, Array | Lazy):
        return value

    def one(value: Value) -> Value:
        if isinstance(value := arrays.as_number(w, value), Array):
            elements = arrays.cast(w, arrays.lazy(w, value), array.type)
            return replace(elements, flavour=array.flavour, is_ordered=TRUE)
        if not isinstance(value, Number):
            raise Refusal("it stores something other than numbers in an array")
        return Number(arrays.converted(w, value, array.type), OURS)

    return w.cases(one, value)


def write(w: Writer, array: Array, index: Value, value: Value) -> Callable[[], None]:
    """Check `array[index] = value`, and give the function that does it."""
    source = arrays.lazy(w, _as_source(w, value, array))
    covers = _is_mask(index) and _axes_taken(index) == len(array.shape)
    if covers and not source.shape:
        return _masked(w, array, arrays.lazy(w, index), source)
    found = select(w, array, index)
    if found.is_element:
        if source.shape:
            raise Refusal("it stores an array in one element")
        operand = arrays.cast(w, source, array.type).at(())

        def store() -> None:
            w.note_write(array)
            arrays.put(w, found.view, (), operand)

        return store
    if not found.picks:
        return arrays.assign(w, found.view, source)
    if isinstance(index, Array | Lazy) and _is_mask(index) and len(source.shape) > 1:
        raise Refusal("it stores a matrix through a mask")
    return _scattered(w, array, found, source, lambda old, new: new)


def add_at(w: Writer, array: Array, index: Value, value: Value) -> Callable[[], None]:
    """As `write`, for `add.at(array, index, value)`."""
    found, is_plain = select(w, array, index), isinstance(value, Number | Array | Lazy)
    if not (found.picks and is_plain and array.type in ("f4", "f8", "i8")):
        raise Refusal("it calls add.at in an unusual way")
    source = arrays.lazy(w, value)
    is_weak = source.flavour == PYTHON and source.type in ("i8", array.type[0] + "8")
    if source.type != array.type and not (is_weak and array.type != "f4"):
        raise Refusal("it calls add.at on two dtypes")
    if len(source.shape) > len(_gathered(w, found)[0]):
        raise Unreachable
    return _scattered(w, array, found, source, w.add)


def _scattered(
    w: Writer,
    array: Array,
    found: Selection,
    source: Lazy,
    combine: Callable[[Operand, Operand], Operand],
) -> Callable[[], None]:
    # All is read before anything is written.
    found.picks = [(arrays.lazy(w, arrays.copied(w, x)), *rest) for x, *rest in found.picks]  # type: ignore[misc]
    shape, locate = _gathered(w, found)
    held = arrays.lazy(w, arrays.copied(w, source)) if source.reads else source
    values = arrays.fitted(w, arrays.cast(w, held, array.type), shape)

    def scatter() -> None:
        w.note_write(array)
        with w.nest(shape) as at:
            place = locate(at)
            arrays.put(w, place, (), combine(arrays.element(w, place, ()), values.at(at)))

    return scatter


def _masked(w: Writer, array: Array, mask: Lazy, source: Lazy) -> Callable[[], None]:
    for size, wanted in zip(mask.shape, array.shape, strict=True):
        w.check(w.test("not_equal", size, wanted))
    number = arrays.cast(w, source, array.type).at(())

    def chosen(at: Sequence[Operand]) -> Operand:
        return w.where(mask.at(at), number, arrays.element(w, array, at))

    reads = (*mask.reads, (array, Use.IN_STEP))
    return arrays.assign(w, array, Lazy(array.type, array.shape, array.flavour, chosen, reads))
