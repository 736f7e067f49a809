"""`capture`: a function with views and writes, as a pure graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch import DispatchKey, Tensor, include
from dispatch.autograd import is_grad_enabled, no_grad
from dispatch.autograd.node import Node as BackwardNode
from dispatch.autograd.node import edge_of, make_leaf, zeros
from dispatch.data.scalars import as_numbers, boxed, is_own_scalar
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import device_of, from_array, snapshot, value_of
from dispatch.tools import trees
from dispatch.tools.graph import Graph, Var
from functionalize import handles
from functionalize.arguments import Arguments, grouped
from functionalize.results import Results, rebuilt
from functionalize.tracer import Input, Tracer

_ON = include(DispatchKey.Functionalize)


class _Capturing(Tracer):
    def __init__(self, arguments: Arguments) -> None:
        # A value written under no_grad, and the earlier value whose place in backward it keeps.
        self.heirs: dict[Var, Var] = {}
        self._replaced: Var | None = None
        self._first_node = BackwardNode().sequence
        super().__init__(arguments)

    def stand_in(self, outer: Tensor) -> Tensor:
        private = snapshot(outer)
        value = value_of(private)
        inner = handles.new_base(value, private.layout, handles.flags_of(outer))
        handles.set_stamp(inner, self.serial)
        if (edge := edge_of(outer)) is None:
            return inner
        # A leaf of its own, so that a backward inside reaches nothing of the caller's.
        make_leaf(inner)
        if not edge.node.is_leaf:
            handles.set_place(inner, handles.place_of(ROLES.convert(inner, inner.layout)))
        return inner

    def give_up(self, reason: str) -> None:
        raise RuntimeError(f"capture: the function has no pure graph, because {reason}")

    def writing_input(self, entry: Input) -> None:
        if entry.inner is entry.outer:
            self.give_up("it writes to a tensor that it closes over; pass that as an argument")

    def passing(self, node: BackwardNode) -> None:
        if node.sequence < self._first_node:
            self.give_up("its backward reaches a tensor that it closes over")

    def writing(self, base: Tensor) -> None:
        super().writing(base)
        self._replaced = None if self.is_busy or is_grad_enabled() else self.var_of(base)

    def written(self, base: Tensor, new: Tensor) -> None:
        super().written(base, new)
        if self._replaced is not None:
            self.heirs[self.var_of(new)] = self._replaced

    def detached(self, snapshot: Tensor) -> None:
        # A later call may have gradients where this one has none, so the cut must be a node.
        if not self.is_busy and snapshot.dtype.kind in "fc":
            with no_grad():
                handles.set_value(snapshot, value_of(ROLES.convert(snapshot, snapshot.layout)))


def _flatten(args: tuple[Any, ...]) -> tuple[list[Any], trees.Structure, Arguments]:
    leaves, structure = trees.flatten(args)
    host, copies = get_device(None), {}
    for leaf in leaves:
        if isinstance(leaf, numpy.ndarray):
            copies[id(leaf)] = from_array(leaf, host, False)
        elif is_own_scalar(leaf):
            copies[id(leaf)] = boxed(leaf)
        elif isinstance(leaf, Tensor) and handles.is_linked(leaf):
            copies[id(leaf)] = snapshot(leaf)
    leaves = [copies.get(id(leaf), leaf) for leaf in leaves]
    return leaves, structure, grouped([leaf for leaf in leaves if isinstance(leaf, Tensor)])


def _summary(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return f"{leaf.dtype}{list(leaf.shape)} on {leaf.device}"
    return leaf


class Captured(Graph):
    """Called with arguments like those it was captured on, it gives `(result, new_args)`."""

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        leaves, self._structure, arguments = _flatten(args)
        tracer = _Capturing(arguments)
        passed = iter(tracer.stand_ins)
        inner = [next(passed) if isinstance(leaf, Tensor) else leaf for leaf in leaves]
        with tracer.running():
            returned, self._result = trees.flatten(fn(*self._structure(inner)))
            results = Results(tracer)
            self._returned = [results.leaf(leaf, leaves) for leaf in returned]
            self._written = [each.is_written for each in tracer.inputs]
            finals = [tracer.var_of(each.inner) for each in tracer.inputs if each.is_written]
        outputs = [each.var for each in results.fresh] + finals
        super().__init__(tracer.graph.inputs, _without_unread_views(tracer.graph, outputs), outputs)
        self._fresh = [(each.layout, each.flags) for each in results.fresh]
        self._heirs = tracer.heirs
        self._closed_over = [each.outer for each in tracer.inputs[len(arguments.inputs) :]]
        self._summaries = [_summary(leaf) for leaf in leaves]
        self._members = _members(arguments)

    def _inputs(self, arguments: Arguments) -> list[Tensor]:
        members = _members(arguments)
        if [owner for owner, _ in members] == [owner for owner, _ in self._members]:
            inputs = []
            for number, (var, given) in enumerate(zip(self.inputs, arguments.inputs, strict=False)):
                mine = [place for place, (owner, _) in enumerate(members) if owner == number]
                old, new = (
                    [each[place][1] and each[place][1][:2] for place in mine]
                    for each in (self._members, members)
                )
                if old == new and given.layout == var.layout:
                    inputs.append(snapshot(given))
                elif len(mine) == 1:
                    inputs.append(
                        _embedded(arguments.tensors[mine[0]], var, self._members[mine[0]])
                    )
                else:
                    break
            else:
                return inputs
        raise ValueError("graph: the arguments overlap differently from those it was captured on")

    def _inherit(self, var: Var, live: dict[Var, Tensor]) -> None:
        if (earlier := live.get(self._heirs.get(var, var))) is not None:
            handles.set_place(live[var], handles.place_of(earlier))

    @_ON
    def __call__(self, *args: Any) -> tuple[Any, tuple[Any, ...]]:
        leaves, structure, arguments = _flatten(args)
        if structure != self._structure:
            raise TypeError("graph: the arguments are not nested like those it was captured on")
        for leaf, expected in zip(leaves, self._summaries, strict=True):
            if type(_summary(leaf)) is not type(expected) or (
                leaf is not expected and _summary(leaf) != expected
            ):
                raise ValueError(f"graph: it was captured on {expected}, got {_summary(leaf)}")
        inputs = self._inputs(arguments) + self._closed_over
        kept = self._heirs.values() if is_grad_enabled() else ()
        outputs = map(snapshot, self.evaluate(inputs, self._inherit if kept else None, kept))
        fresh = [_as_base(next(outputs), *each) for each in self._fresh]
        inputs = [
            _as_base(next(outputs), each.layout, (False, False)) if is_written else each
            for each, is_written in zip(inputs, self._written, strict=True)
        ]
        tensors = [
            inputs[owner] if view is None else handles.new_view(inputs[owner], view)
            for owner, view in self._members
        ]
        result = self._result(map(as_numbers, rebuilt(self._returned, (tensors, inputs, fresh))))
        new = iter(tensors)
        return result, structure([next(new) if isinstance(x, Tensor) else x for x in leaves])


def _members(arguments: Arguments) -> list[tuple[int, Any]]:
    """For each tensor its input, and its view of that unless it is the whole."""
    members = []
    for position, tensor in enumerate(arguments.tensors):
        owner = arguments.owner(position)
        is_whole = tensor is arguments.inputs[owner]
        view = None if is_whole else handles.view_spec(tensor, arguments.start(owner))
        members.append((owner, view))
    return members


def _embedded(tensor: Tensor, var: Var, member: tuple[int, Any]) -> Tensor:
    """An input in which a tensor with other strides lies as the captured argument did."""
    if member[1] is None:
        return ROLES.convert(tensor, var.layout)
    layout, offset = member[1][:2]
    if layout.overlaps_itself():
        raise ValueError(f"graph: it was captured on {layout}, got {tensor.layout}")
    whole = zeros(var.layout, device_of(tensor))
    ROLES.copy(handles.new_view(whole, (layout, offset, False, True)), tensor)
    return whole


def _as_base(tensor: Tensor, layout: Any, flags: tuple[bool, bool]) -> Tensor:
    base = handles.new_base(value_of(tensor), layout, flags)
    return handles.set_place(base, handles.place_of(tensor))


def _without_unread_views(graph: Graph, outputs: list[Var]) -> list[Any]:
    """Under a tracer every view is read when it is made, even one that is only written."""
    uses = graph.use_counts()
    return [
        node
        for node in graph.nodes
        if node.op is not ROLES.view_copy or uses[node.results[0]] or node.results[0] in outputs
    ]
