"""An elementwise operator's derivative as scalar code, from a trace of its own rule."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy

import functionalize
from dispatch import Graph, Operator, Tensor, get_op
from dispatch.autograd import enable_grad, no_grad
from dispatch.autograd.leaves import start_graph
from dispatch.autograd.node import edge_of
from dispatch.operators import ROLES
from dispatch.rules.typed import type_expression
from dispatch.storage import get_device
from dispatch.tensor import from_array, read, snapshot, wrap
from dispatch.tools.graph import Node
from dispatch.tools.graph import Var as Traced
from fusers.loops.back.builder import Builder, constant, tag
from fusers.loops.back.program import Const, Operand, Var
from fusers.loops.terms import Refusal


@functools.lru_cache(maxsize=512)
def _traced(op: Operator, out: str, args: tuple[Any, ...]) -> tuple[Graph, list[int]]:
    """Each argument is a number with its text, or a type with whether it needs a gradient.

    The graph takes the result's gradient and the arguments that are no numbers. It gives the
    result, and then the gradients of the arguments at the places in the list.
    """
    places: list[int] = []

    def pulled(gradient: Tensor, *tensors: Tensor) -> list[Tensor]:
        rest = map(snapshot, tensors)
        given = [
            (start_graph(next(rest)) if more else next(rest)) if isinstance(first, str) else first
            for first, more in args
        ]
        with enable_grad():
            edge = edge_of(result := op(*given))
        if edge is None or edge.node.op is not op:
            raise Refusal(f"{op.name} is not one step of backward")
        with no_grad():
            found = edge.node.apply([gradient], edge.node.edges)
        pairs = [
            (x.position, y) for x, y in zip(edge.node.edges, found, strict=True) if y is not None
        ]
        places.extend(place for place, _ in pairs)
        return [snapshot(each) for each in (result, *[y for _, y in pairs])]

    types = [out, *[first for first, _ in args if isinstance(first, str)]]
    samples = [from_array(numpy.ones(2, each), get_device(None), False) for each in types]
    try:
        return functionalize.capture(pulled, *samples), places
    except Refusal:
        raise
    except Exception as error:
        raise Refusal(f"the derivative of {op.name} cannot be traced: {error}") from None


def _computed(builder: Builder, node: Node, value: Callable[[Traced], Operand]) -> Operand:
    op, args, type = node.op, node.args, tag(node.results[0].layout.dtype)
    if op is ROLES.convert:
        return builder.cast(value(args[0]), type)
    if not op.pointwise or node.is_users:
        raise Refusal(f"a derivative calls {op.name}, which is not elementwise")
    if op is ROLES.chain and isinstance(args[1], int | float) and math.isfinite(args[1]):
        return builder.multiply(builder.cast(value(args[0]), type), constant(type, args[1]))
    expression = op.pointwise.expression
    typed = type_expression(
        expression, [x.layout.dtype if isinstance(x, Traced) else x.__class__ for x in args]
    )
    terms = expression.numbers([None if isinstance(each, Traced) else each for each in args])

    def given(kind: str, payload: Any, dtype: Any) -> Operand:
        if kind == "tensor":
            return value(args[payload])
        number = payload if kind == "literal" else (args if kind == "number" else terms)[payload]
        return constant(tag(dtype), number)

    inputs = [given(*each) for each in typed.sources]
    return builder.inline(typed.body, inputs)


def pulled_back(
    builder: Builder,
    op: Operator | str,
    out: Var,
    args: Sequence[Any],
    gradient: Operand,
    is_active: Callable[[Any], bool],
    primal: Callable[[Operand], Operand],
) -> list[tuple[Var, Operand]]:
    """The gradient of each active argument. `primal` is asked only for what the rule reads."""
    op = get_op(f"ops::{op}") if isinstance(op, str) else op
    kinds = [(x.type, is_active(x)) if isinstance(x, Var | Const) else (x, repr(x)) for x in args]
    graph, places = _traced(op, out.type, tuple(kinds))
    operands = [each for each in args if isinstance(each, Var | Const)]
    sources = dict(zip(graph.inputs[1:], operands, strict=True)) | {graph.outputs[0]: out}
    makers = {result: node for node in graph.nodes for result in node.results}
    found: dict[Traced, Operand] = {graph.inputs[0]: gradient}

    def value(var: Traced) -> Operand:
        if var in sources:
            return primal(sources[var])
        if var.constant is not None:
            elements = numpy.unique(read(wrap(var.constant, var.layout)))
            if len(elements) != 1:
                raise Refusal(f"the derivative of {op.name} is not elementwise")
            return constant(tag(var.layout.dtype), elements[0].item())
        if var not in found:
            found[var] = _computed(builder, makers[var], value)
        return found[var]

    return [(args[k], value(each)) for k, each in zip(places, graph.outputs[1:], strict=True)]
