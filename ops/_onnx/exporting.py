"""`to_onnx` and `register_onnx`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy
import onnx
from onnx import helper

import functionalize
from dispatch import Tensor
from dispatch.autograd import no_grad
from dispatch.data.scalars import boxed, is_own_scalar
from dispatch.registry import as_operator
from dispatch.tools import trees
from dispatch.tools.watch import watcher
from ops._core.convert import as_tensor, copy
from ops._onnx.builder import IR_VERSION, Value, declared
from ops._onnx.translating import RULES, Exporter, ExportError, Rule, Translation


def register(op: Any, rule: Rule) -> None:
    op = as_operator(op)
    if not callable(rule):
        raise TypeError(f"register_onnx: a rule is called as rule(g, *args), got {rule!r}")
    if (op.is_mutable or op.is_view) and not (op.pure or op.functional):
        raise ValueError(f"register_onnx: {op.name} is never in a graph, as its rules replace it")
    RULES[op.pure or op.functional or op] = rule


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, Tensor | numpy.ndarray) or is_own_scalar(leaf)


def _private(leaf: Any) -> Any:
    """ONNX's inputs never overlap, and need no gradient."""
    if not _is_input(leaf):
        return leaf
    with no_grad():
        return boxed(leaf) if is_own_scalar(leaf) else copy(leaf)


def _paths(name: str, tree: Any) -> Iterator[tuple[Any, str]]:
    if isinstance(tree, dict):
        keys, items = list(tree), list(tree.values())
    elif isinstance(tree, list | tuple):
        keys, items = list(getattr(tree, "_fields", range(len(tree)))), list(tree)
    else:
        keys = items = []
        yield tree, name
    for key, item in zip(keys, items, strict=True):
        yield from _paths(f"{name}.{key}", item)


def _names(name: str, tree: Any) -> list[str]:
    """A name for each leaf, such as `params.bias`."""
    leaves, structure = trees.flatten(tree)
    found = {k: path for k, path in _paths(name, structure(range(len(leaves)))) if type(k) is int}
    return [found.get(k, f"{name}.{k}") for k in range(len(leaves))]


def _parameters(fn: Callable[..., Any], count: int) -> list[str]:
    try:
        found = inspect.signature(fn).parameters.values()
    except ValueError:
        found = {}.values()
    names = [each.name for each in found if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return (names + [f"arg{k}" for k in range(len(names), count)])[:count]


def _distinct(names: list[str]) -> list[str]:
    taken: dict[str, None] = {}
    for name in names:
        while name in taken:
            name += "_"
        taken[name] = None
    return list(taken)


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        for inner in attribute.g.node:
            yield from _reads(inner)


def _kept(g: Exporter, outputs: list[Value]) -> tuple[list[onnx.NodeProto], set[str]]:
    """Rules leave nodes that nothing reads, such as the old value of a view that is written. Gives
    the others, last first, and the names that they read."""
    wanted, nodes = {each.name for each in outputs}, []
    for node in reversed(g.nodes):
        if not wanted.isdisjoint(node.output):
            nodes.append(node)
            wanted.update(_reads(node))
    return nodes, wanted


def _after_checks(g: Exporter, results: list[Value]) -> list[Value]:
    """A runtime may skip what no output rests on. So the smallest waits for any such checks."""
    wanted = _kept(g, results)[1]
    checks = [x for own, x in g.checks if 0 not in x.shape and not (own and own.name in wanted)]
    if not checks:
        return results
    ends = [g.op("ReduceMax", g.cast(each, numpy.float32), keepdims=0) for each in checks]
    first = min(results, key=lambda each: math.prod(each.shape))
    later = g.either(g.op("IsNaN", g.op("Sum", *ends)), lambda: first, first)
    return [later if each is first else each for each in results]


def _model(g: Exporter, name: str, inputs: list[Value], outputs: list[Value]) -> onnx.ModelProto:
    nodes, wanted = _kept(g, outputs)
    ends = [list(map(declared, each)) for each in (inputs, outputs)]
    model = helper.make_model(
        helper.make_graph(nodes[::-1], name, *ends),
        opset_imports=[helper.make_opsetid(*each) for each in g.domains.items()],
        ir_version=IR_VERSION,
        producer_name="keyfuse",
    )
    for key in [key for key in g.initializers if key in wanted]:
        model.graph.initializer.add().CopyFrom(g.initializers.pop(key))
    return model


def export(fn: Callable[..., Any], args: tuple[Any, ...]) -> onnx.ModelProto:
    if not callable(fn):
        raise TypeError(f"to_onnx: expected a function and its arguments, got {fn!r}")
    leaves, structure = trees.flatten(args)
    named = [
        x for pair in zip(_parameters(fn, len(args)), args, strict=True) for x in _names(*pair)
    ]
    passed = [(name, x) for name, x in zip(named, leaves, strict=True) if _is_input(x)]
    for name, leaf in passed:
        if leaf.dtype.kind not in "biuf":
            raise ExportError(f"to_onnx: the argument {name} is {leaf.dtype}, not real numbers")
    returned: list[str] = []

    def flat(*given: Any) -> list[Tensor]:
        """Each result in a base of its own, so that the graph's outputs are just these."""
        tracer: Any = watcher()
        tracer.is_for_export = True
        result = fn(*given)
        pairs = zip(_names("output", result), trees.flatten(result)[0], strict=True)
        results = {place: pair for place, pair in enumerate(pairs) if pair[1] is not None}
        returned.extend(name for name, _ in results.values())
        return [copy(as_tensor(leaf)) for _, leaf in results.values()]

    graph: Any = functionalize.capture(flat, *structure(map(_private, leaves)))
    written = [f"{name}.new" for (name, _), x in zip(passed, graph.written, strict=False) if x]
    if not returned and not written:
        raise ValueError("to_onnx: the function returns nothing, and writes to no argument")
    names = _distinct([*[name for name, _ in passed], *returned, *written])
    inputs = [Value(name, x.shape, x.dtype) for name, (_, x) in zip(names, passed, strict=False)]
    g, outputs = Exporter(), []
    results = _after_checks(g, Translation(g, graph, inputs).run())
    for name, value in zip(names[len(inputs) :], results, strict=True):
        g.nodes.append(helper.make_node("Identity", [value.name], [name]))
        outputs.append(Value(name, value.shape, value.dtype))
    return _model(g, getattr(fn, "__name__", "function"), inputs, outputs)
