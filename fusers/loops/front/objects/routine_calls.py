"""A call that compiled code leaves to the library's own function."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy

from dispatch.storage import get_device
from dispatch.tensor import from_array
from fusers.loops import routines
from fusers.loops.back.builder import is_inexact
from fusers.loops.back.program import ONE, Const, Flow, Operand, Poll, whole
from fusers.loops.front import arrays
from fusers.loops.front.array_calls import Call
from fusers.loops.front.objects import lists
from fusers.loops.front.objects.stand_ins import FORMULAS
from fusers.loops.front.samples import sample
from fusers.loops.front.values import Array, Lazy, Number, Pack, Thing, Value, described
from fusers.loops.front.writer import Unreachable, Writer
from fusers.loops.terms import LARGE, OURS, Refusal

# What a call counts for, between polls.
_WORK = whole(1 << 12)


def _is_sequence(value: Value) -> bool:
    return isinstance(value, Pack) and value.form in ("tuple", "list")


def _sample(w: Writer, value: Value) -> Any:
    """An array has sides that `cross` takes, and a square one has an inverse."""
    if isinstance(value, Pack) and _is_sequence(value):
        return tuple(_sample(w, each) for each in value.items)
    if not isinstance(value, Array | Lazy):
        return sample(w, value)
    array = numpy.ones([1 if size == ONE else 3 for size in value.shape], value.type)
    if array.shape[-2:] == (3, 3):
        array += numpy.eye(3, dtype=value.type)
    return from_array(array, get_device("cpu"), False) if value.flavour == OURS else array


def _boxed(w: Writer, value: Value) -> Operand:
    if isinstance(value, Pack) and _is_sequence(value):
        return lists.new_tuple(w, [_boxed(w, each) for each in value.items])
    if isinstance(value, Number):
        return lists.boxed_number(w, value)
    if not isinstance(value, Array | Lazy):
        raise Refusal(f"it passes {described(value)} to a library")
    source = arrays.lazy(w, value)
    w.check(w.test("greater_equal", w.product(source.shape), whole(LARGE[False])))
    return lists.boxed_array(w, arrays.in_memory(w, value), "new_view")


def _leaves(values: Iterable[Value]) -> list[Number | Array | Lazy]:
    found: list[Number | Array | Lazy] = []
    for each in values:
        found += _leaves(each.items) if isinstance(each, Pack) else []
        found += [each] if isinstance(each, Number | Array | Lazy) else []
    return found


def _with_gradient(
    call: Call, result: Value, args: list[Value], options: dict[str, Value]
) -> Value:
    w, formula, out = call.w, FORMULAS.get(call.name), arrays.lazy(call.w, result)
    is_real = all(x.type[0] != "c" and x.type != "f2" for x in _leaves([out, *args]))
    if formula is None or not (is_real and out.flavour == OURS):
        raise Refusal
    try:
        inspect.signature(formula).bind(call, result, *args, **options)
    except TypeError:
        raise Refusal from None
    like = arrays.fitted(w, arrays.lazy(w, formula(call, result, *args, **options)), out.shape)

    def element(at: Sequence[Operand]) -> Operand:
        return w.let("copy", out.type, out.at(at), flow=Flow(None, (like.at(at),)))

    if isinstance(result, Number):
        return Number(element(()), OURS)
    return arrays.copied(w, replace(out, at=element))


def call(w: Writer, step: int, keywords: tuple[str, ...], *values: Value) -> Value:
    """The last of the values are passed by the `keywords`."""
    if not w.is_taped:
        return _call(w, step, keywords, *values)
    values = tuple(arrays.in_memory(w, x) if isinstance(x, Lazy) else x for x in values)
    result, name = _call(w, step, keywords, *values), w.inputs.values[step].__name__
    if not is_inexact(arrays.lazy(w, result).type):
        return result

    def again(*args: Value, step: int = step, **options: Value) -> Value:
        return _call(w, step, tuple(options), *args, *options.values())

    count, block = len(values) - len(keywords), w.block
    options = dict(zip(keywords, values[count:], strict=True))
    try:
        return _with_gradient(Call(w, again, name, OURS), result, [*values[:count]], options)
    except (Refusal, Unreachable):
        w.block = block
    # It will do if nothing that it is given turns out to need a gradient.
    for each in _leaves(values):
        assert not isinstance(each, Lazy)
        operand = each.operand if isinstance(each, Number) else each.buffer
        w.escape(operand, f"it calls {name} in that way, with a gradient")
    return result


def _call(w: Writer, step: int, keywords: tuple[str, ...], *values: Value) -> Value:
    function = w.inputs.values[step]
    fixed = [(k, x.value) for k, x in enumerate(values) if isinstance(x, Thing)]
    if not all(isinstance(x, str | type | numpy.dtype | None) for _, x in fixed):
        raise Refusal(f"it calls {function.__name__} with arguments that are not compiled")
    signature = routines.Signature(keywords, tuple(fixed))
    given = [each for each in values if not isinstance(each, Thing)]
    samples = tuple(_sample(w, each) for each in given)
    try:
        with warnings.catch_warnings(action="ignore"), numpy.errstate(all="ignore"):
            found = routines.called(function, signature, samples)
    except Exception:
        found = None
    if found is None or {"out", "copy", "overwrite_input"} & {*keywords}:
        raise Refusal(f"it calls {function.__name__} with arguments that are not compiled")
    form, sites = found[0], w.inputs.routines
    site = whole(sites.setdefault((step, signature, form), len(sites)))
    w.emit(Poll(_WORK))
    result = lists.made(w, "call", site, lists.new_tuple(w, [_boxed(w, each) for each in given]))
    shape = tuple(w.ask("word", "i8", result, whole(axis)) for axis in range(form.ndim or 0))
    if "keepdims" in keywords:
        # Only an axis that is known to have one element broadcasts.
        pairs = [*zip(shape, found[1].shape, strict=True)]
        w.check(w.any(w.test("not_equal", size, ONE) for size, sampled in pairs if sampled == 1))
        shape = tuple(ONE if sampled == 1 else size for size, sampled in pairs)
    array = arrays.allocate(w, form.type, shape, form.flavour)
    w.tell("unpack", array.buffer, result, Const("i8", len(shape)), w.product(shape))
    return array if form.ndim is not None else arrays.as_number(w, array)
