"""A captured graph's nodes as ONNX's: which rule each takes, and what is refused."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy

import functionalize
from dispatch import DispatchKey, Graph, Operator, Tensor, get_op
from dispatch.autograd import no_grad
from dispatch.operators import ROLES
from dispatch.registry import kernel_for
from dispatch.tensor import read, wrap
from dispatch.tools import trees
from dispatch.tools.callers import users_line
from dispatch.tools.graph import Node, Var, substituted
from fusers.passes.dead_code import is_total
from ops._core.convert import copy
from ops._onnx import einsum, indexing, regions, routines
from ops._onnx.builder import Builder, Unsupported, Value
from ops._onnx.elementwise import lowered
from ops._primitives.creation import zeros
from ops._primitives.index_kernels import along

Rule = Callable[..., Any]

RULES: dict[Operator, Rule] = {
    ROLES.view_copy: regions.view,
    ROLES.scatter: regions.scatter,
    ROLES.convert: lambda g, x, layout: g.broadcast(g.cast(x, layout.dtype), layout.shape),
    ROLES.concatenate: lambda g, pieces, axis: g.concatenate(
        [g.cast(x, numpy.result_type(*[each.dtype for each in pieces])) for x in pieces], axis
    ),
    get_op("ops::einsum_unless_finite"): einsum.unless_finite,
    get_op("ops::index"): indexing.gather,
    get_op("ops::select_each_copy"): indexing.gather,
    get_op("ops::take"): indexing.take,
    get_op("ops::index_scatter"): indexing.scatter,
    get_op("ops::last_writes"): indexing.last_writes,
    **{get_op(f"ops::{name}"): rule for name, rule in routines.RULES.items()},
}


class ExportError(NotImplementedError):
    """Something that ONNX cannot express. It names the operator and the user's line."""


def needed(nodes: Sequence[Node], outputs: Iterable[Var]) -> list[Node]:
    """The nodes that some values rest on, in order."""
    wanted, found = set(outputs), []
    for node in reversed(nodes):
        if not wanted.isdisjoint(node.results):
            found.append(node)
            wanted.update(node.operands)
    return found[::-1]


def _may_steer(node: Node) -> bool:
    """Whether its result's shape may depend on values. The function may have used just that."""
    if node.op.name == "ops::index":
        return any(var.layout.dtype == bool for var in node.operands[1:])
    return not (node.op.meta or node.op.is_fusable or node.op.name == "ops::index_scatter")


def _indexed(node: Node) -> tuple[tuple[int, ...], tuple[Any, ...]] | None:
    """The shape and the index, for a node that indexes by arrays."""
    name, args = node.op.name, node.args
    if name in ("ops::index", "ops::select_each_copy"):
        return args[0].layout.shape, args[1]
    if name == "ops::take":
        return (
            (args[0].layout.shape, along(args[2], args[1])) if node.results[0].layout.size else None
        )
    return (args[1].view.shape, args[2]) if name == "ops::index_scatter" else None


def _may_fail(node: Node) -> bool:
    """Whether it is an elementwise call that can raise, as a power of integers does."""
    return bool(node.op.pointwise) and not is_total(node)


class Exporter(Builder):
    """What a rule gets as its first argument."""

    def trace(self, fn: Callable[..., Any], *args: Any) -> Any:
        """Add the work of `fn`, a function of tensors, on values. It runs once, on zeros."""
        leaves, structure = trees.flatten(args)
        values = [each for each in leaves if isinstance(each, Value)]
        stand_ins = [zeros(x.shape, x.dtype) if isinstance(x, Value) else x for x in leaves]
        shapes = []

        def flat(*given: Any) -> list[Tensor]:
            results, shape = trees.flatten(fn(*given))
            shapes.append(shape)
            return [copy(each) for each in results]

        graph, line = functionalize.capture(flat, *structure(stand_ins)), self.line
        results = Translation(self, graph, values, line).run()
        return shapes[0](results)


class Translation:
    """One captured graph. Whatever does not depend on `arguments` is known, and can be computed."""

    def __init__(self, g: Exporter, graph: Any, arguments: list[Value], line: str = "") -> None:
        self.g, self.graph, self.line = g, graph, line
        self.values = dict(zip(graph.inputs, arguments, strict=False))
        self.live = set(self.values)
        self.known = dict(zip(graph.inputs[len(arguments) :], graph.closed_over, strict=True))

    def run(self) -> list[Value]:
        steering = [var for node in self.graph.nodes if _may_steer(node) for var in node.results]
        failing = [var for node in self.graph.nodes if _may_fail(node) for var in node.results]
        indexed = {node: found for node in self.graph.nodes if (found := _indexed(node))}
        indices = [var for _, index in indexed.values() for var in index if type(var) is Var]
        for node in needed(self.graph.nodes, [*self.graph.outputs, *steering, *failing, *indices]):
            self.g.line = self.line or node.line
            if node.has_effects or not self.live.isdisjoint(node.operands):
                self.live.update(node.results)
            try:
                self._translate(node)
            except Unsupported as reason:
                # Work on constants that has no rule is done now, and its result is stored.
                if not self.live.isdisjoint(node.results):
                    raise ExportError(
                        f"to_onnx: cannot export {node.op.name}: {reason}\n  at {self.g.line}"
                    ) from None
        self.g.checks += [(self.values[x],) * 2 for x in failing if x in self.live]
        for node, (shape, index) in indexed.items():
            if any(type(x) is Var and x in self.live for x in index):
                self.g.line, (result,) = self.line or node.line, node.results
                picks = result.layout.size and node.op.name != "ops::index_scatter"
                own = self.values.get(result) if picks else None
                places = indexing.checks(self.g, shape, self._index(index))
                self.g.checks += [(own, each) for each in places]
        return [self._result(var) for var in self.graph.outputs]

    def _result(self, var: Var) -> Value:
        try:
            return self._value(var)
        except Unsupported as reason:
            made = needed(self.graph.nodes, [var])
            line = self.line or (made[0].line if made else users_line())
            raise ExportError(f"to_onnx: cannot export a result: {reason}\n  at {line}") from None

    def _array(self, var: Var) -> Any:
        if var.constant is not None:
            return read(wrap(var.constant, var.layout))
        if var not in self.known:
            work = Graph(list(self.known), needed(self.graph.nodes, [var]), [var])
            with no_grad():
                (self.known[var],) = work.evaluate(list(self.known.values()))
        return read(self.known[var])

    def _value(self, var: Var) -> Value:
        if var not in self.values:
            self.values[var] = self.g.constant(self._array(var))
        return self.values[var]

    def _index(self, index: tuple[Any, ...]) -> tuple[Any, ...]:
        """A known mask stands for the places where it is true."""
        entries: list[Any] = []
        for entry in index:
            is_mask = type(entry) is Var and entry.layout.dtype == bool and entry.layout.ndim
            if is_mask and entry not in self.live:
                entries += map(self.g.constant, self._array(entry).nonzero())
            else:
                entries.append(substituted(entry, self._value))
        return tuple(entries)

    def _translate(self, node: Node) -> None:
        op, layouts = node.op, [var.layout for var in node.results]
        if any(var.layout.dtype.kind == "c" for var in (*node.operands, *node.results)):
            raise Unsupported("ONNX has no arithmetic on complex numbers")
        rule = _rule_for(node)
        if op.trusted and not _may_steer(node) and not any(layout.size for layout in layouts):
            results = [self.g.constant(numpy.empty(x.shape, x.dtype)) for x in layouts]
        else:
            args = [
                self._index(arg) if declared.type == "Index" else substituted(arg, self._value)
                for declared, arg in zip(op.schema.arguments, node.args, strict=True)
            ]
            try:
                results = [x for x in trees.flatten(rule(self.g, *args))[0] if x is not None]
            except Exception as error:
                error.add_note(f"in the ONNX rule of {op.name}, for {self.g.line}")
                raise
        if len(results) != len(layouts) or not all(isinstance(each, Value) for each in results):
            raise TypeError(f"to_onnx: the rule of {op.name} must give {len(layouts)} values")
        for var, value in zip(node.results, results, strict=True):
            shape, dtype = var.layout.shape, var.layout.dtype
            is_other = value.dtype is not None and value.dtype != dtype
            if is_other or value.shape not in (None, shape):
                raise ValueError(
                    f"to_onnx: the rule of {op.name} gave {value.dtype}{list(value.shape or ())}, "
                    f"where its kernel gives {dtype}{list(shape)}"
                )
            self.values[var] = Value(value.name, shape, dtype)


def _elementwise(op: Any) -> Rule:
    def rule(g: Exporter, *args: Any) -> Value:
        shape = numpy.broadcast_shapes(*[each.shape for each in args if isinstance(each, Value)])
        return g.broadcast(lowered(g, op.pointwise.expression, args), shape)

    return rule


def _rule_for(node: Node) -> Rule:
    op = node.op
    is_replaced = op.trusted and node.is_users
    if op in RULES and not is_replaced:
        return RULES[op]
    if op.pointwise is not None and not is_replaced:
        return _elementwise(op)
    if name := None if is_replaced else op.reduction:
        return lambda g, *args: routines.reduce(g, name, *args)
    if composite := kernel_for(op, DispatchKey.Composite):
        return lambda g, *args: g.trace(lambda *given: composite.run(op, given), *args)  # type: ignore[attr-defined]
    if is_replaced:
        raise Unsupported("a kernel of yours stands in for the built-in one; close its library")
    if op.name == "ops::draw":
        raise Unsupported("random numbers would be frozen; pass them as an argument")
    raise Unsupported("it has no ONNX rule; give it one with ops.register_onnx")
