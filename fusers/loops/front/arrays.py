"""Arrays: their memory, their views, and writes to them.

Every check that a statement needs comes before its first write, so that Python can take it over.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy

from fusers.loops.back.builder import is_inexact
from fusers.loops.back.program import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Allocate,
    Const,
    Operand,
    Poll,
    Store,
    Var,
    whole,
)
from fusers.loops.front import python_numbers
from fusers.loops.front.values import Array, Lazy, Number, Reads, Use, Value, described, spread
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import LARGE, NUMPY, OURS, PYTHON, Refusal

Shape = tuple[Operand, ...]


def is_dense(array: Array) -> bool:
    return array.is_dense == TRUE or array.strides in ((), (ONE,))


def is_ordered(value: Array | Lazy) -> bool:
    return value.is_ordered == TRUE or sum(size != ONE for size in value.shape) < 2


def dense_strides(w: Writer, shape: Shape) -> Shape:
    return tuple(w.product(shape[axis + 1 :]) for axis in range(len(shape)))


def allocate(w: Writer, type: str, shape: Shape, flavour: str) -> Array:
    buffer = Var(f"*{type}", w.block)
    w.emit(Allocate(buffer, w.product(shape), w.buffers_in_use(), w.exit()))
    w.fresh.add(buffer)
    return Array(buffer, ZERO, shape, dense_strides(w, shape), flavour, TRUE, TRUE)


def element(w: Writer, array: Array, at: Sequence[Operand]) -> Operand:
    array = w.copies.get(array, array)
    return w.load(array.buffer, w.position(array.offset, at, array.strides))


def put(w: Writer, array: Array, at: Sequence[Operand], value: Operand) -> None:
    if array.flavour == NUMPY:
        w.escape(value)
    w.emit(Store(array.buffer, w.position(array.offset, at, array.strides), value, w.line))


def number_from(operand: Operand, flavour: str) -> Number:
    return Number(operand, NUMPY if operand.type == "b1" and flavour == OURS else flavour)


def lazy(w: Writer, value: Value) -> Lazy:
    if isinstance(value, Lazy):
        return value
    if isinstance(value, Number):
        return Lazy(value.type, (), value.flavour, lambda at: value.operand)
    if not isinstance(value, Array):
        raise Refusal(f"it takes {described(value)} for an array")
    order = TRUE if is_ordered(value) else FALSE
    reads = ((value, Use.IN_STEP),)
    return Lazy(
        value.type, value.shape, value.flavour, lambda at: element(w, value, at), reads, order
    )


def mapped(value: Lazy, type: str, function: Callable[[Operand], Operand]) -> Lazy:
    return replace(value, type=type, at=lambda at: function(value.at(at)))


def cast(w: Writer, value: Lazy, type: str) -> Lazy:
    if value.type[0] == "c" and type[0] not in "cb":
        raise Refusal("it drops an imaginary part")
    return value if value.type == type else mapped(value, type, lambda x: w.cast(x, type))


def scattered(value: Lazy) -> Reads:
    """Its reads, for something that takes its elements in another order."""
    return tuple((array, Use.ANYWHERE) for array, _ in value.reads)


def repeated(value: Lazy) -> Reads:
    """Its reads, for something that it is broadcast to."""
    return tuple((x, Use.REPEATED if use is Use.IN_STEP else use) for x, use in value.reads)


def broadcast(w: Writer, *shapes: Shape) -> Shape:
    """An axis of one element that is not known to be so is left to Python."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [x[axis] for x in shapes if len(x) >= -axis and x[axis] != ONE] or [ONE]
        sizes.sort(key=lambda size: isinstance(size, Var))
        for size in sizes[1:]:
            w.check(w.test("not_equal", sizes[0], size))
        result.append(sizes[0])
    return tuple(result)


def fitted(w: Writer, value: Lazy, shape: Shape) -> Lazy:
    """Broadcast to a shape, as by an assignment."""
    extra = max(len(value.shape) - len(shape), 0)
    for size, wanted in zip(
        reversed(value.shape), (*reversed(shape), *[ONE] * extra), strict=False
    ):
        if size != ONE:
            w.check(w.test("not_equal", size, wanted))
    is_same = len(value.shape) == len(shape) and all(
        (x == ONE) == (y == ONE) for x, y in zip(value.shape, shape, strict=True)
    )
    return replace(
        value,
        shape=shape,
        at=lambda at: value.at(spread(value, [*[ZERO] * extra, *at])),
        reads=value.reads if is_same else repeated(value),
    )


def note_work(w: Writer, value: Lazy) -> None:
    size = w.product(value.shape)
    if value.flavour == OURS and value.reads:
        w.check(w.test("greater_equal", size, whole(LARGE[w.is_taped])))
    w.emit(Poll(size))


def fill(w: Writer, target: Array, source: Lazy) -> None:
    with w.nest(target.shape, is_parallel=True) as at:
        put(w, target, at, source.at(at))


def copied(w: Writer, value: Value) -> Array:
    """In new memory, in C order."""
    source = lazy(w, value)
    note_work(w, source)
    target = allocate(w, source.type, source.shape, OURS)
    fill(w, target, source)
    return replace(target, flavour=source.flavour)


def in_memory(w: Writer, value: Value) -> Array:
    if isinstance(value, Array):
        return value
    source = lazy(w, value)
    if not is_ordered(source):
        raise Refusal("it makes an array that is not in C order")
    return copied(w, source)


def _extent(w: Writer, array: Array) -> list[Operand]:
    """The address of its lowest element, and that after its highest."""
    low, high = array.offset, w.add(array.offset, ONE)
    for size, stride in zip(array.shape, array.strides, strict=True):
        span = w.multiply(w.subtract(size, ONE), stride)
        if stride == ONE:
            high = w.add(high, span)
        else:
            low = w.add(low, w.let("minimum", "i8", span, ZERO))
            high = w.add(high, w.let("maximum", "i8", span, ZERO))
    return [w.let("address", "i8", array.buffer, each) for each in (low, high)]


def overlaps(w: Writer, target: Array, reads: Reads) -> Operand:
    """Whether writing to `target` could change an element before it is read."""
    tests = []
    for source, use in dict.fromkeys(reads):
        is_in_step = use is Use.IN_STEP and source.type == target.type
        is_in_step &= len(source.shape) == len(target.shape)
        places = [(each.buffer, each.offset, each.strides) for each in (source, target)]
        if (is_in_step and places[0] == places[1]) or w.are_apart(source.buffer, target.buffer):
            continue
        (low, high), (other_low, other_high) = _extent(w, target), _extent(w, source)
        test = w.all([w.test("less", low, other_high), w.test("less", other_low, high)])
        if is_in_step:
            pairs = [(low, other_low), *zip(source.strides, target.strides, strict=True)]
            test = w.all([test, w.any(w.test("not_equal", *pair) for pair in pairs)])
        tests.append(test)
    return w.any(tests)


def _rank(array: Array) -> int:
    return sum(size != ONE for size in array.shape)


def _copies_of_repeated(w: Writer, target: Array, reads: Reads) -> dict[Array, Array]:
    """A row or a column of the target's own array is cheaper to copy than the whole result. With a
    tape, backward can then restore the copy, and need not keep an element for each use of it."""
    copies = {}
    for source, use in dict.fromkeys(reads):
        is_small = use is Use.REPEATED and 0 < _rank(source) < _rank(target)
        if is_small and source.buffer == target.buffer:
            copies[source] = allocate(w, source.type, source.shape, OURS)
            fill(w, copies[source], lazy(w, source))
    return copies


def assign(w: Writer, target: Array, source: Lazy) -> Callable[[], None]:
    """Check `target[...] = source`, and give the function that does it."""
    source = fitted(w, cast(w, source, target.type), target.shape)
    note_work(w, replace(source, flavour=target.flavour) if target.flavour == OURS else source)

    def write() -> None:
        copies = _copies_of_repeated(w, target, source.reads)
        reads = [(x, use) for x, use in source.reads if use is Use.ANYWHERE or x not in copies]
        is_unsafe = overlaps(w, target, tuple(reads))

        def aside() -> Value:
            return allocate(w, target.type, target.shape, target.flavour)

        first = w.choose(is_unsafe, aside, lambda: target)
        assert isinstance(first, Array)
        w.note_write(target)
        with w.reading(copies):
            fill(w, first, source)
        if is_unsafe != FALSE:
            with w.inside(w.branch(is_unsafe).then):
                fill(w, target, lazy(w, first))

    return write


def converted(w: Writer, number: Number, type: str) -> Operand:
    """A number as an element of this type. One that would not fit is left to Python."""
    x = number.operand
    if x.type == type:
        return x
    if x.type[0] == "c" and type[0] not in "cb":
        if number.flavour == PYTHON:
            raise Unreachable
        raise Refusal("it drops an imaginary part")
    if type[0] in "iu" and x.type != "b1":
        limits, wide = numpy.iinfo(type), python_numbers.truncated(w, x).operand
        held = numpy.iinfo("i8" if is_inexact(x.type) else x.type)
        if held.min < limits.min:
            w.check(w.test("less", wide, whole(limits.min)))
        if min(held.max, 2**63 - 1) > limits.max:
            w.check(w.test("greater", wide, whole(limits.max)))
        x = wide
    elif x.type in ("i8", "u8") and type in ("f2", "f4", "c8"):
        # Whether it is rounded once or twice depends on who converts it.
        x = python_numbers.exactly_real(w, python_numbers.truncated(w, x).operand)
    return w.cast(x, type)


def as_number(w: Writer, value: Value) -> Value:
    """The element of an array with no axes. Anything else stays."""
    if isinstance(value, Array | Lazy) and not value.shape:
        return number_from(lazy(w, value).at(()), value.flavour)
    return value


def as_index(w: Writer, value: Value, may_be_bool: bool = False) -> Operand:
    """`operator.index(value)`."""

    def one(value: Value) -> Value:
        value = as_number(w, value)
        if not isinstance(value, Number):
            raise Refusal(f"it takes {described(value)} for an integer")
        if value.type == "b1" and not (may_be_bool and value.flavour == PYTHON):
            raise Refusal("it takes a boolean for an integer")
        if is_inexact(value.type):
            raise Unreachable
        return python_numbers.truncated(w, value.operand)

    result = w.cases(one, value)
    assert isinstance(result, Number)
    return result.operand


def known_int(value: Value, what: str) -> int:
    if isinstance(value, Number) and value.type == "i8" and isinstance(value.operand, Const):
        return int(value.operand.value)
    raise Refusal(f"{what} is not a constant")


def axis_of(value: Value, ndim: int) -> int:
    if not -ndim <= (axis := known_int(value, "an axis")) < ndim:
        raise Unreachable
    return axis % ndim


def permuted(array: Array, order: Sequence[int]) -> Array:
    if list(order) == sorted(order):
        return array
    shape, strides = (tuple(each[axis] for axis in order) for each in (array.shape, array.strides))
    return replace(array, shape=shape, strides=strides, is_ordered=FALSE, is_dense=FALSE)


def flipped(w: Writer, array: Array, axes: Sequence[int]) -> Array:
    offset, strides = array.offset, list(array.strides)
    for axis in axes:
        last = w.let("maximum", "i8", w.subtract(array.shape[axis], ONE), ZERO)
        offset = w.add(offset, w.multiply(last, strides[axis]))
        strides[axis] = w.subtract(ZERO, strides[axis])
    return replace(array, offset=offset, strides=tuple(strides), is_dense=FALSE)


def reshaped(w: Writer, array: Array, shape: Shape) -> Array:
    """Only a dense array is sure to give a view. Any other is left to Python."""
    if not is_dense(array):
        steps = zip(array.strides, dense_strides(w, array.shape), strict=True)
        w.check(w.any(w.test("not_equal", *pair) for pair in steps))
    size, sizes = w.product(array.shape), list(shape)
    if whole(-1) in sizes:
        free = sizes.index(whole(-1))
        sizes[free] = w.let("floor_divide", "i8", size, w.product(sizes[:free] + sizes[free + 1 :]))
    w.check(w.test("less", checked_size(w, tuple(sizes)), ONE))
    w.check(w.test("not_equal", size, w.product(sizes)))
    strides = dense_strides(w, tuple(sizes))
    return Array(array.buffer, array.offset, tuple(sizes), strides, array.flavour, TRUE, TRUE)


def checked_size(w: Writer, shape: Shape) -> Operand:
    size: Operand = ONE
    for each in shape:
        w.check(w.test("outside", each, whole(1 << 48)))
        if size != ONE:
            w.check(w.test("multiply_overflows", size, each))
        size = w.multiply(size, each)
    return size
