"""Says which nodes can join a loop, in the terms of the planner that deferred work uses.

The rules are those of the Fusion key, so a replay gives the bits that the plain function gives.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from dispatch import Layout, Tensor
from dispatch.operators import ROLES
from dispatch.rules.pointwise import cast_form
from dispatch.storage import Value, allocate, get_device
from dispatch.tensor import wrap
from dispatch.tools.graph import Graph, Node, Var, substituted
from fusers.common.key import folding_code
from fusers.common.planning.descriptors import Kind, Reducing
from fusers.interface import get_fuser


class Work(NamedTuple):
    """As a `Descriptor` has it. A scatter's operands are its base and its source."""

    kind: Kind
    operands: tuple[Var, ...]
    detail: Any


def copying(source: Var, layout: Layout) -> Work:
    return Work(Kind.MAP, (source,), cast_form(source.layout.code, layout.code).body)


class _Lowering:
    def __init__(self) -> None:
        self._numbers: dict[tuple[int, bytes], Var] = {}
        self._supported: dict[tuple[int, str], bool] = {}

    def _number(self, value: Value) -> Var:
        key = value.layout.code, value.device.to_host(value).tobytes()
        return self._numbers.setdefault(key, Var(value.layout, value.device, value))

    def _supports(self, form: Any, device: str) -> bool:
        if (key := (form.serial, device)) not in self._supported:
            self._supported[key] = form.deferrable and get_fuser(device).supports(form.body)
        return self._supported[key]

    def _elementwise(self, node: Node, device: str) -> Work | None:
        assert node.op.pointwise
        # A form depends on dtypes alone, so tensors with no memory can stand for the operands.
        blanks = substituted(node.args, lambda var: wrap(allocate(get_device("meta"), var.layout)))
        form = node.op.pointwise.form(blanks)
        inputs = form.inputs(blanks) if self._supports(form, device) else None
        if inputs is None:
            return None
        named = {id(blank): arg for blank, arg in zip(blanks, node.args, strict=True)}
        operands = [named[id(x)] if isinstance(x, Tensor) else self._number(x) for x in inputs]
        return Work(Kind.MAP, tuple(operands), form.body)

    def work(self, node: Node) -> Work | None:
        op = node.op
        if not (op.is_fusable and node.fused) or node.has_effects:
            return None
        layout, device = node.results[0].layout, node.results[0].device.name
        if device == "meta" or not layout.size:
            return None
        if op.pointwise:
            return self._elementwise(node, device)
        if op is ROLES.convert:
            (source,) = node.operands
            supported = self._supports(cast_form(source.layout.code, layout.code), device)
            return copying(source, layout) if supported else None
        if op is ROLES.concatenate:
            pieces = tuple(piece for piece in node.args[0] if piece.layout.size)
            return Work(Kind.CONCATENATE, pieces, node.args[1])
        if op.reduction:
            source, axes = node.args[:2]
            if folding_code(op.reduction, source.layout, source.device, layout.code) != layout.code:
                return None
            return Work(Kind.REDUCE, (source,), Reducing(op.reduction, axes, node.order))
        region = node.args[1]
        view = region.view
        if view.code != region.base.code or not view.size:
            return None
        if any(step % view.itemsize for step in (region.offset, *view.strides)):
            return None
        if op is ROLES.view_copy:
            return Work(Kind.VIEW, node.operands, region)
        if region.is_whole():
            return copying(node.args[2], layout)
        return None if view.overlaps_itself() else Work(Kind.SCATTER, node.operands, region)


def group(graph: Graph) -> dict[Node, Work | None]:
    """For each node in order, its work; or None if its own kernel must run, between loops."""
    lowering = _Lowering()
    return {node: lowering.work(node) for node in graph.nodes}
