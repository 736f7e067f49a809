"""The functions of NumPy and `ops` that are not ufuncs, and the members of arrays.

Each takes a `Call` and then the function's own arguments. One that does not bind is refused.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy

from fusers.loops.back.builder import constant, is_inexact, tag
from fusers.loops.back.program import FALSE, ONE, TRUE, ZERO, Const, Move, Operand, Var, whole
from fusers.loops.front import arrays, elementwise, indexing, reductions, scalar_calls
from fusers.loops.front.python_numbers import literal
from fusers.loops.front.samples import result_of, sample
from fusers.loops.front.values import (
    NONE,
    Array,
    Either,
    Lazy,
    Number,
    Pack,
    Thing,
    Value,
    described,
    is_none,
    python_bool,
    python_int,
)
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import NUMPY, OURS, PYTHON, Refusal


class Call(NamedTuple):
    """`function` is the real one, and `flavour` that of the arrays which it makes from nothing."""

    w: Writer
    function: Callable[..., Any]
    name: str
    flavour: str

    def flavour_for(self, *values: Value) -> str:
        are_ours = any(isinstance(x, Array | Lazy) and x.flavour == OURS for x in values)
        return OURS if are_ours else self.flavour


def _type(dtype: Value, default: str) -> str:
    if is_none(dtype):
        return default
    if not isinstance(dtype, Thing) or not isinstance(dtype.value, str | type | numpy.dtype):
        raise Refusal(f"it takes {described(dtype)} for a dtype")
    try:
        found = numpy.dtype(dtype.value)
    except TypeError:
        raise Unreachable from None
    if found.char not in "?bhilqBHILQefdFD" or not found.isnative:
        raise Refusal(f"it makes an array of {found}")
    return tag(found)


def _sizes(w: Writer, shape: Value) -> arrays.Shape:
    is_many = isinstance(shape, Pack) and shape.form in ("tuple", "list")
    return tuple(arrays.as_index(w, each) for each in (shape.items if is_many else (shape,)))  # type: ignore[union-attr]


def _array(c: Call, value: Value) -> Lazy:
    if not isinstance(value, Array | Lazy):
        c.w.inputs.want(value)
        raise Refusal(f"it calls {c.name} on {described(value)}")
    return replace(arrays.lazy(c.w, value), flavour=c.flavour_for(value))


def _view(c: Call, value: Value) -> Array:
    array = value if isinstance(value, Array) else arrays.in_memory(c.w, _array(c, value))
    return replace(array, flavour=c.flavour_for(value))


def _filled(c: Call, shape: arrays.Shape, type: str, flavour: str, fill: Value | None) -> Value:
    arrays.checked_size(c.w, shape)
    operand: Operand = constant(type, c.name.startswith("ones"))
    if fill is not None:
        number = scalar_calls.on_numbers(
            c.w, c.name, lambda x: Number(arrays.converted(c.w, x, type), OURS), fill
        )
        assert isinstance(number, Number)
        operand = number.operand
        if flavour != OURS:
            c.w.escape(operand)
    return Lazy(type, shape, flavour, lambda at: operand)


def _zeros(c: Call, shape: Value, dtype: Value = NONE) -> Value:
    return _filled(c, _sizes(c.w, shape), _type(dtype, "f8"), c.flavour, None)


def _full(c: Call, shape: Value, fill_value: Value, dtype: Value = NONE) -> Value:
    type = _type(dtype, getattr(fill_value, "type", "f8"))
    return _filled(c, _sizes(c.w, shape), type, c.flavour, fill_value)


def _full_like(c: Call, a: Value, /, fill_value: Value | None, dtype: Value = NONE) -> Value:
    like = _array(c, a)
    if not arrays.is_ordered(like):
        raise Refusal("it makes an array that is not in C order")
    return _filled(c, like.shape, _type(dtype, like.type), like.flavour, fill_value)


def _zeros_like(c: Call, a: Value, /, dtype: Value = NONE) -> Value:
    return _full_like(c, a, None, dtype)


def _arange(c: Call, *ends: Value) -> Value:
    w = c.w
    if not 1 <= len(ends) <= 3 or any(getattr(each, "type", "") != "i8" for each in ends):
        raise Refusal("it calls arange with something other than integers")
    given = [arrays.as_index(w, each) for each in ends]
    start, stop, step = (*[ZERO] * (len(given) == 1), *given, ONE)[:3]
    w.check(w.test("equal", step, ZERO))
    arrays.checked_size(w, shape := (w.let("range_size", "i8", start, stop, step),))
    return Lazy("i8", shape, c.flavour, lambda at: w.position(start, at, [step]))


def _eye(c: Call, n: Value, /) -> Value:
    w = c.w
    arrays.checked_size(w, shape := (arrays.as_index(w, n),) * 2)
    return Lazy("f8", shape, c.flavour, lambda at: w.cast(w.test("equal", *at), "f8"))


def _allclose(
    c: Call, a: Value, b: Value, /, rtol: Value | None = None, atol: Value | None = None
) -> Value:
    w, given = c.w, (rtol or literal(1e-5), atol or literal(1e-8))
    is_double = all(isinstance(x, Array | Lazy) and x.type == "f8" for x in (a, b))
    if not (is_double and all(isinstance(x, Number) and x.type == "f8" for x in given)):
        raise Refusal("it calls allclose on something other than arrays of float64")
    apart = elementwise.operate(w, "absolute", elementwise.operate(w, "subtract", a, b))
    room = elementwise.operate(w, "multiply", given[0], elementwise.operate(w, "absolute", b))
    near = elementwise.operate(
        w, "less_equal", apart, elementwise.operate(w, "add", given[1], room)
    )
    near = elementwise.operate(
        w, "bitwise_and", near, elementwise.apply(w, "isfinite", numpy.isfinite, b)
    )
    close = elementwise.operate(w, "bitwise_or", near, elementwise.operate(w, "equal", a, b))
    found = _reduce(c._replace(function=numpy.all, name="all"), close)
    return python_bool(elementwise.truth(w, found))


def _norm(c: Call, x: Value, /, ord: Value = NONE) -> Value:
    if is_none(ord):
        return reductions.norm(c.w, c.function, x)
    source, order = _array(c, x), ord.operand if isinstance(ord, Number) else None
    if len(source.shape) != 1 or source.type != "f8" or not order or order.type[0] not in "if":
        raise Refusal("it takes the norm of something other than a vector of float64")
    is_sum = order == ONE
    if not is_sum:
        if isinstance(order, Const) and order.value != math.inf:
            raise Refusal("it takes a norm of an unusual order")
        c.w.check(c.w.test("not_equal", c.w.cast(order, "f8"), Const("f8", math.inf)))
    name, sizes = "sum" if is_sum else "max", elementwise.operate(c.w, "absolute", source)
    return _reduce(c._replace(function=getattr(numpy, name), name=name), sizes)


def _nested(value: Value) -> tuple[tuple[int, ...], list[Value]]:
    if not (isinstance(value, Pack) and value.form in ("tuple", "list")):
        return (), [value]
    parts = [_nested(each) for each in value.items]
    if len({shape for shape, _ in parts}) != 1:
        raise Refusal("it makes an array of an empty or ragged list")
    return (len(parts), *parts[0][0]), [each for _, items in parts for each in items]


def _new_array(c: Call, object: Value, dtype: Value = NONE) -> Value:
    w = c.w
    if isinstance(object, Array | Lazy):
        if object.flavour != c.flavour:
            raise Refusal("it converts between tensors and NumPy's arrays")
        type = _type(dtype, object.type)
        if c.name == "asarray" and type == object.type:
            return object
        return arrays.cast(w, arrays.lazy(w, object), type)
    shape, items = _nested(object)
    if (
        shape
        and all(isinstance(each, Array) and len(each.shape) == 1 for each in items)
        and is_none(dtype)
        and len(shape) == 1
    ):
        if any(getattr(each, "flavour", "") != c.flavour for each in items):
            raise Refusal("it converts between tensors and NumPy's arrays")
        return _stack(c._replace(name="stack"), object)
    items = [arrays.as_number(w, each) for each in items]
    options = [list(w.kinds.options(x).values()) if isinstance(x, Either) else [x] for x in items]
    if not shape or not all(isinstance(x, Number) for each in options for x in each):
        raise Refusal(f"it calls {c.name} on something other than arrays or lists of numbers")
    types = [{x.type for x in each if isinstance(x, Number)} for each in options]
    least = numpy.result_type(*[next(iter(each)) for each in types if len(each) == 1] or ["b1"])
    if is_none(dtype) and numpy.result_type(least, *set().union(*types)) != least:
        raise Refusal("the dtype of an array that it makes keeps changing")
    flat = indexing.from_items(w, items, _type(dtype, tag(least)), c.flavour)
    return arrays.reshaped(w, flat, tuple(map(whole, shape)))


def _copy(c: Call, a: Value, /) -> Value:
    return a if isinstance(a, Number) and a.flavour != PYTHON and c.name[0] == "." else _array(c, a)


def _copy_in_c_order(c: Call, a: Value, /) -> Value:
    result = _copy(c, a)
    return replace(result, is_ordered=TRUE) if isinstance(result, Lazy) else result


def _astype(c: Call, a: Value, dtype: Value, /) -> Value:
    source = arrays.cast(c.w, arrays.lazy(c.w, a), _type(dtype, "f8"))
    if isinstance(a, Number):
        return Number(source.at(()), result_of(c.w, c.function, a, dtype).flavour)
    return source


def _reduce(c: Call, a: Value, /, axis: Value = NONE, *, keepdims: Value | None = None) -> Value:
    source = _array(c, a)
    keeps = keepdims is not None and getattr(keepdims, "known", None)
    if keeps is None:
        raise Refusal("keepdims is not a constant")
    ndim = len(source.shape)
    given = axis.items if isinstance(axis, Pack) and axis.form == "tuple" else (axis,)
    axes = [*range(ndim)] if is_none(axis) else sorted(arrays.axis_of(x, ndim) for x in given)
    place = range(axes[0], axes[-1] + 1) if axes else range(0)
    if axes != [*place] or (ndim and not axes) or (isinstance(axis, Pack) and "arg" in c.name):
        raise Refusal("it reduces over axes that are not side by side")
    name = c.name.lstrip(".").replace("amax", "max").replace("amin", "min")
    return reductions.reduce(c.w, name, c.function, a, place, bool(keeps))


def _cumsum(c: Call, a: Value, /) -> Value:
    w, source = c.w, _array(c, a)
    if len(source.shape) != 1 or source.type == "f2":
        raise Refusal("it calls cumsum on something other than a vector")
    type = result_of(w, c.function, a).type
    result, total = arrays.allocate(w, type, source.shape, source.flavour), Var(type, is_cell=True)
    w.emit(Move(total, constant(type, complex(-0.0, -0.0))))
    with w.nest(source.shape) as at:
        w.emit(Move(total, value := w.add(w.read(total), w.cast(source.at(at), type))))
        arrays.put(w, result, at, value)
    return result


def _flip(c: Call, m: Value, /, axis: Value = NONE) -> Value:
    array = _view(c, m)
    ndim = len(array.shape)
    axis = {"flipud": python_int(0), "fliplr": python_int(1)}.get(c.name, axis)
    if not ndim:
        raise Refusal("it flips an array that has no axes")
    return arrays.flipped(
        c.w, array, range(ndim) if is_none(axis) else [arrays.axis_of(axis, ndim)]
    )


def _transpose(c: Call, a: Value, /, *order_given: Value, axes: Any = ()) -> Value:
    axes = order_given or ((axes,) if axes else ())
    array = _view(c, a)
    ndim = len(array.shape)
    if len(axes) == 1 and isinstance(axes[0], Pack) and axes[0].form in ("tuple", "list"):
        axes = axes[0].items
    order = [arrays.axis_of(each, ndim) for each in axes] or [*reversed(range(ndim))]
    if sorted(order) != [*range(ndim)]:
        raise Unreachable
    return arrays.permuted(array, order)


def _expand_dims(c: Call, a: Value, /, axis: Value) -> Value:
    array = _view(c, a)
    place = arrays.axis_of(axis, len(array.shape) + 1)
    shape, strides = [*array.shape], [*array.strides]
    shape[place:place], strides[place:place] = [ONE], [ZERO]
    return replace(array, shape=tuple(shape), strides=tuple(strides))


def _reshape(c: Call, a: Value, /, *shape: Value) -> Value:
    if len(shape) != 1 and c.name[0] != ".":
        raise Refusal("it calls reshape with options")
    sizes = _sizes(c.w, shape[0] if len(shape) == 1 else Pack("tuple", shape))
    return arrays.reshaped(c.w, _view(c, a), sizes)


def _ravel(c: Call, a: Value, /) -> Value:
    array = arrays.copied(c.w, _array(c, a)) if c.name == ".flatten" else _view(c, a)
    if not arrays.is_dense(array) and len(array.shape) == 1:
        c.w.check(c.w.test("not_equal", array.strides[0], ONE))
    return arrays.reshaped(c.w, array, (c.w.product(array.shape),))


def _part(w: Writer, array: Array, axis: int, start: Operand, size: Operand) -> Array:
    offset = w.add(array.offset, w.multiply(start, array.strides[axis]))
    shape = (*array.shape[:axis], size, *array.shape[axis + 1 :])
    return replace(array, offset=offset, shape=shape, is_dense=FALSE)


def _joined(c: Call, parts: list[Lazy], axis: int, flavour: str) -> Array:
    w, first = c.w, parts[0]
    if not all(map(arrays.is_ordered, parts)) or len({len(each.shape) for each in parts}) > 1:
        raise Refusal("it joins arrays that are not in C order")
    starts: list[Operand] = [ZERO]
    for each in parts:
        starts.append(w.add(starts[-1], each.shape[axis]))
        for other in {*range(len(first.shape))} - {axis}:
            w.check(w.test("not_equal", each.shape[other], first.shape[other]))
    type = tag(numpy.result_type(*[each.type for each in parts]))
    shape = (*first.shape[:axis], starts[-1], *first.shape[axis + 1 :])
    result = arrays.allocate(w, type, shape, flavour)
    for each, start in zip(parts, starts, strict=False):
        arrays.note_work(w, each)
        arrays.fill(w, _part(w, result, axis, start, each.shape[axis]), arrays.cast(w, each, type))
    return result


def _concatenate(c: Call, items: Value, /, axis: Value = python_int(0)) -> Value:  # noqa: B008
    if not (isinstance(items, Pack) and items.form in ("tuple", "list") and items.items):
        raise Refusal(f"it joins {described(items)}")
    parts = [_array(c, each) for each in items.items]
    return _joined(c, parts, arrays.axis_of(axis, len(parts[0].shape)), c.flavour_for(*parts))


def _stack(c: Call, items: Value, /) -> Value:
    if not (isinstance(items, Pack) and items.form in ("tuple", "list") and items.items):
        raise Refusal(f"it joins {described(items)}")
    parts = [_view(c, each) for each in items.items]
    ndim = len(parts[0].shape)
    if not ndim or any(len(each.shape) != ndim for each in parts):
        raise Refusal(f"it calls {c.name} on arrays of different ranks")
    if c.name == "stack" or (c.name == "vstack" and ndim == 1):
        parts = [replace(x, shape=(ONE, *x.shape), strides=(ZERO, *x.strides)) for x in parts]
    axis = int(c.name == "hstack" and ndim > 1)
    return _joined(c, [arrays.lazy(c.w, each) for each in parts], axis, c.flavour_for(*parts))


def _part_of_number(c: Call, a: Value, /) -> Value:
    if (
        not isinstance(a, Number)
        or a.flavour == PYTHON
        or result_of(c.w, c.function, a).flavour != a.flavour
    ):
        raise Refusal(f"it calls {c.name} on {described(a)}")
    return member(c.w, a, c.name)


def _roll(c: Call, a: Value, /, shift: Value, axis: Value = NONE) -> Value:
    w, array = c.w, _view(c, a)
    if is_none(axis) and len(array.shape) != 1:
        raise Refusal("it rolls a flattened array")
    place = 0 if is_none(axis) else arrays.axis_of(axis, len(array.shape))
    size = array.shape[place]
    moved = w.let("remainder", "i8", arrays.as_index(w, shift), size)
    rest = w.subtract(size, moved)
    parts = [_part(w, array, place, rest, moved), _part(w, array, place, ZERO, rest)]
    result = _joined(c, [arrays.lazy(w, each) for each in parts], place, array.flavour)
    return replace(result, shape=array.shape)


def _diff(c: Call, a: Value, /, *, axis: Value = python_int(-1)) -> Value:  # noqa: B008
    w, array = c.w, _view(c, a)
    place = arrays.axis_of(axis, len(array.shape))
    size = w.let("maximum", "i8", w.subtract(array.shape[place], ONE), ZERO)
    sides = [_part(w, array, place, start, size) for start in (ONE, ZERO)]
    return elementwise.operate(w, "not_equal" if array.type == "b1" else "subtract", *sides)


def _nonzero(c: Call, a: Value, /) -> Value:
    if not (source := _array(c, a)).shape:
        raise Unreachable
    return Pack("tuple", tuple(indexing.nonzero(c.w, source)))


def _where(c: Call, condition: Value, /, *sides: Value) -> Value:
    if len(sides) != 2:
        raise Refusal("it calls where with one argument")
    return elementwise.apply(c.w, "where", c.function, condition, *sides)


def _clip(c: Call, a: Value, /, a_min: Value, a_max: Value) -> Value:
    low, high = (None if is_none(each) else each for each in (a_min, a_max))
    if not (low or high):
        raise Refusal("it clips with no bounds")
    return elementwise.clip(c.w, c.function, a, low, high)


def _round(c: Call, a: Value, /, decimals: Value | None = None) -> Value:
    if decimals:
        if not isinstance(a, Number):
            raise Refusal("it rounds an array to some places")
        flavour = result_of(c.w, c.function, a, decimals).flavour
        return scalar_calls.to_places(c.w, Number(a.operand, flavour), decimals)
    if getattr(a, "type", "i")[0] != "f":
        raise Refusal("it rounds something other than floats")
    return elementwise.apply(c.w, "rint", c.function, a)


def _fill(c: Call, a: Value, value: Value, /) -> Value:
    if not isinstance(a, Array) or isinstance(value, Array | Lazy | Pack):
        raise Refusal("it calls fill in an unusual way")
    write = indexing.write(c.w, a, Thing(Ellipsis), value)
    c.w.require_last_step()
    write()
    return NONE


def _detach(c: Call, a: Value, /) -> Value:
    if not isinstance(a, Number) or a.flavour != OURS:
        raise Refusal(f"it detaches {described(a)}")
    return Number(scalar_calls.cut(c.w, a.operand), OURS)


def _conjugate(c: Call, a: Value, /) -> Value:
    if getattr(a, "type", "")[:1] != "c":
        raise Refusal("it conjugates something that is not complex")
    if isinstance(a, Number) and a.flavour == PYTHON:
        return Number(c.w.let("conjugate", "c16", a.operand), PYTHON)
    return elementwise.apply(c.w, "conjugate", c.function, a)


def member(w: Writer, value: Number | Array | Lazy, name: str) -> Value:
    """An attribute of a number or an array."""
    if not hasattr(sample(w, value), name):
        raise Unreachable
    shape = () if isinstance(value, Number) else value.shape
    if name == "shape":
        return Pack("tuple", tuple(map(python_int, shape)))
    if name in ("size", "ndim"):
        return python_int(w.product(shape) if name == "size" else len(shape))
    if name == "dtype":
        return Thing(numpy.dtype(value.type))
    if name == "T" and not isinstance(value, Number):
        return _transpose(Call(w, numpy.transpose, ".T", NUMPY), value)
    if name in ("real", "imag") and isinstance(value, Number) and is_inexact(value.type):
        result = result_of(w, lambda x: getattr(x, name), value)
        return Number(elementwise.part(w, value.operand, name), result.flavour)
    raise Refusal(f"it uses .{name} of {described(value)}")


_REDUCTIONS = ("sum", "prod", "mean", "max", "min", "any", "all", "argmax", "argmin")
_BOTH: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(_REDUCTIONS, _reduce),
    "dot": lambda c, a, b, /: reductions.product(c.w, c.function, a, b),
    "var": lambda c, a, /: reductions.variance(c.w, c.function, a, False),
    "std": lambda c, a, /: reductions.variance(c.w, c.function, a, True),
    "astype": _astype, "clip": _clip, "cumsum": _cumsum, "nonzero": _nonzero, "ravel": _ravel,
    "reshape": _reshape, "round": _round, "transpose": _transpose,
}  # fmt: skip
FUNCTIONS: dict[str, Any] = _BOTH | {
    **dict.fromkeys(("zeros", "ones", "empty"), _zeros),
    **dict.fromkeys(("zeros_like", "ones_like", "empty_like"), _zeros_like),
    **dict.fromkeys(("flip", "flipud", "fliplr"), _flip),
    **dict.fromkeys(("amax", "amin", "count_nonzero"), _reduce),
    **dict.fromkeys(("stack", "hstack", "vstack"), _stack),
    **dict.fromkeys(("real", "imag"), _part_of_number),
    "matmul": _BOTH["dot"],
    "outer": lambda c, a, b, /: reductions.outer(c.w, c.function, a, b),
    "norm": _norm, "allclose": _allclose, "eye": _eye, "identity": _eye,
    "full": _full, "full_like": _full_like, "arange": _arange, "array": _new_array,
    "asarray": _new_array, "copy": _copy, "concatenate": _concatenate, "roll": _roll, "diff": _diff,
    "where": _where, "expand_dims": _expand_dims,
    **dict.fromkeys(("shape", "size", "ndim"), lambda c, a, /: member(c.w, _array(c, a), c.name)),
}  # fmt: skip
METHODS: dict[str, Any] = _BOTH | {
    "copy": _copy_in_c_order, "flatten": _ravel, "fill": _fill, "detach": _detach,
    "conj": _conjugate, "conjugate": _conjugate,
}  # fmt: skip
