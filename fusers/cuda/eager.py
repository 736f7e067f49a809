"""One operation on stored values, at once, through the planner and the generated kernels.

So unfused work has the same results as fused work, and neither depends on CuPy's arithmetic.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy

from dispatch.data.dtypes import code_of
from dispatch.layout import Layout
from dispatch.rules.expression import Expression
from dispatch.rules.pointwise import result_layout
from dispatch.rules.reduction import reduced_layout
from dispatch.rules.typed import Body, Typed, type_expression
from dispatch.storage import Device, Value, allocate, copied, get_device, stored
from dispatch.tensor import from_number, value_of, wrap
from fusers.common.planning.descriptors import Descriptor, Kind, Reducing, Use
from fusers.common.planning.planner import make_plan
from fusers.cuda import scalars
from fusers.interface import get_fuser

HOST = get_device("cpu")
_NAMES = "abcdef"


def window(value: Value, layout: Layout, offset: int = 0) -> Value:
    assert value.buffer is not None
    return stored(value.device, layout, value.buffer, value.address - value.buffer.address + offset)


def on_host(number: Any, dtype: Any) -> Value:
    """A number as an operand, which a kernel gets among its arguments."""
    return HOST.adopt(numpy.array(number, dtype), False)


@functools.lru_cache(maxsize=1024)
def _prepared(device: Device, nodes: tuple[Descriptor, ...]) -> tuple[Any, tuple[int, ...]]:
    (launch,) = make_plan(list(nodes))
    return get_fuser(device.name).prepare(launch), launch.slots


def _run(inputs: Sequence[Value], result: Value, *steps: tuple[Kind, Any, Layout]) -> Value:
    """The first step takes the inputs, and each other the one before. The last gives `result`."""
    if result.layout.size:
        nodes = [
            Descriptor(Kind.INPUT, value.layout, Use.HOST if value.device is HOST else 0)
            for value in inputs
        ]
        operands = tuple(range(len(inputs)))
        for number, (kind, detail, layout) in enumerate(steps, 1):
            use = Use.TARGET if number == len(steps) else 0
            nodes.append(Descriptor(kind, layout, use, operands, detail))
            operands = (len(nodes) - 1,)
        runnable, slots = _prepared(result.device, tuple(nodes))
        values = {**dict(enumerate(inputs)), operands[0]: result}
        runnable.launch([values[slot].address for slot in slots])
    return result


def assign(target: Value, source: Value) -> Value:
    """Broadcast and cast `source`, which may be one element on the host, into separate memory."""
    return _run([source], target, (Kind.SCATTER, None, target.layout))


def apply(body: Body, inputs: Sequence[Value], result: Value) -> Value:
    return _run(inputs, result, (Kind.MAP, body, result.layout))


@functools.lru_cache(maxsize=4096)
def typed(text: str, kinds: tuple[Any, ...]) -> Typed | None:
    """An expression in a, b, c and so on; or None if a kernel cannot compute it."""
    found = type_expression(Expression(text, _NAMES[: len(kinds)]), kinds)
    simple = all(source.kind != "term" for source in found.sources)
    return found if simple and scalars.supports(found.body) else None


def kinds_of(operands: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([each.layout.dtype if type(each) is Value else type(each) for each in operands])


def inputs_of(found: Typed, operands: Sequence[Any]) -> list[Value]:
    """Raises OverflowError or TypeError for a number that does not fit its dtype."""
    given = [
        payload if kind == "literal" else operands[payload] for kind, payload, _ in found.sources
    ]
    return [
        each if type(each) is Value else value_of(from_number(each, code_of(source.dtype), HOST))
        for each, source in zip(given, found.sources, strict=True)
    ]


def compute(
    device: Device, found: Typed, inputs: Sequence[Value], operands: Sequence[Any]
) -> Value:
    tensors = tuple([wrap(each, each.layout) for each in operands if type(each) is Value])
    layout = result_layout(tensors, code_of(found.body.dtypes[found.body.outputs[0]]))
    return apply(found.body, inputs, allocate(device, layout))


def evaluate(device: Device, text: str, *operands: Any) -> Value:
    """One of our own expressions, on values and on numbers that fit."""
    found = typed(text, kinds_of(operands))
    assert found is not None
    return compute(device, found, inputs_of(found, operands), operands)


def sum_of(text: str, operands: Sequence[Value], terms: Layout, axis: int) -> Value:
    """The sums along one axis of an expression, whose `terms` are never stored."""
    found = typed(text, kinds_of(operands))
    assert found is not None
    layout = reduced_layout("add", terms, (axis,), False, terms.dtype)
    adding = Reducing("add", (axis,), terms.order)
    steps = (Kind.MAP, found.body, terms), (Kind.REDUCE, adding, layout)
    return _run(inputs_of(found, operands), allocate(operands[0].device, layout), *steps)


def reduce(name: str, value: Value, axes: tuple[int, ...], keepdims: bool, dtype: Any) -> Value:
    given, dtype = value.layout, numpy.dtype(dtype)
    # Summed in float16 itself, a long sum would stall.
    wide = "f4" if dtype == "f2" and name in ("add", "multiply") else dtype
    result = allocate(value.device, reduced_layout(name, given, axes, keepdims, wide))
    if given.size:
        _run([value], result, (Kind.REDUCE, Reducing(name, axes, given.order), result.layout))
    elif result.layout.size:
        assign(result, on_host(getattr(numpy, name).identity, wide))
    return result if wide is dtype else copied(result, result.layout.compact(code_of(dtype)))
