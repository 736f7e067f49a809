"""`capture`: a function with views and writes, as a pure graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy

from dispatch import DispatchKey, DispatchKeySet, Operator, Tensor, exclude, include, local_state
from dispatch.autograd import is_grad_enabled, no_grad
from dispatch.autograd.node import Node as BackwardNode
from dispatch.autograd.node import edge_of, zeros
from dispatch.autograd.tape import make_leaf
from dispatch.data.scalars import as_numbers, boxed, is_own_scalar
from dispatch.kernels.transforming import level_of, plain_tensor
from dispatch.keys import FIRST_USER_SLOT
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import device_of, from_array, snapshot, value_of
from dispatch.tools import trees
from dispatch.tools.callers import users_line
from dispatch.tools.graph import Graph, Node, Var
from functionalize import handles
from functionalize.arguments import Arguments, grouped
from functionalize.handles import Ref
from functionalize.results import INPUTS, Results
from functionalize.tracer import Input, Tracer, tensors_in

_ON = include(DispatchKey.Functionalize)
_BUILT_IN = DispatchKeySet.from_bits((1 << FIRST_USER_SLOT) - 1)


def _stand_in(tensor: Tensor) -> Tensor:
    private = snapshot(tensor)
    base = handles.new_base(value_of(private), private.layout, handles.flags_of(tensor))
    if (edge := edge_of(tensor)) is None:
        return base
    # A leaf of its own, so that a backward inside reaches nothing of the caller's.
    make_leaf(base)
    if not edge.node.is_leaf:
        handles.set_place(base, handles.place_of(ROLES.convert(base, base.layout)))
    return base


class _Capturing(Tracer):
    """The function gets `stand_ins` for its arguments. So any older tensor that it touches is one
    that it closes over, even if that same tensor was also passed."""

    needs_graph = True

    def __init__(self, arguments: Arguments) -> None:
        super().__init__()
        # A value written under no_grad, and the earlier value whose place in backward it keeps.
        self.heirs: dict[Var, Var] = {}
        # The keys of users' kernels that the graph does not hold, since they lie below the tracer.
        self.keys_below = DispatchKeySet()
        self._redirected: set[Operator] = set()
        self._replaced: Var | None = None
        self._first_node = BackwardNode().sequence
        self._copies = [self.add_input(_stand_in(each)) for each in arguments.inputs]
        views: dict[int, Tensor] = {}
        for tensor, (owner, view) in zip(arguments.tensors, _members(arguments), strict=True):
            base = self._copies[owner].base
            views.setdefault(id(tensor), base if view is None else handles.new_view(base, view))
        self.stand_ins = [views[id(tensor)] for tensor in arguments.tensors]

    def calling(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Node:
        node = super().calling(op, keys, args)
        node.line = users_line()
        self.keys_below |= DispatchKeySet.from_bits(keys) - _BUILT_IN
        # What a user's kernel for Autograd made of the call is in the graph already.
        if op in self._redirected and handles.has_users_kernel(op, DispatchKey.Autograd.bit):
            node.differentiable = False
        return node

    def redirecting(self, op: Operator) -> None:
        self._redirected.add(op)

    def viewing(self, op: Operator, args: tuple[Any, ...]) -> None:
        if next(tensors_in(args[1:]), None) is not None:
            self.give_up(f"where the view {op.name} lies depends on values")

    def locate(self, entry: Input, tensor: Tensor) -> Ref:
        view = None if tensor is entry.base else handles.view_spec(tensor)
        return Ref(INPUTS, self.inputs.index(entry), view)

    def give_up(self, reason: str) -> None:
        raise RuntimeError(
            f"capture: the function has no pure graph, because {reason}\n  at {users_line()}"
        )

    def writing_input(self, entry: Input) -> None:
        if entry not in self._copies:
            self.give_up("it writes to a tensor that it closes over; pass that as an argument")

    def passing(self, node: BackwardNode) -> None:
        if node.sequence < self._first_node:
            self.give_up("its backward reaches a tensor that it closes over")

    def writing(self, base: Tensor) -> None:
        super().writing(base)
        self._replaced = None if self.is_busy or is_grad_enabled() else self._var_beneath(base)

    def written(self, base: Tensor, new: Tensor) -> None:
        super().written(base, new)
        if self._replaced is None:
            return
        # A write may give a batch axis to a tensor that had none.
        if (var := self._var_beneath(new)).layout.shape == self._replaced.layout.shape:
            self.heirs[var] = self._replaced

    def _var_beneath(self, tensor: Tensor) -> Var:
        """Under a transform, the graph holds only what lies beneath its levels."""
        return self.var_of(tensor if level_of(tensor) is None else plain_tensor(tensor))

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
    """Called with arguments like those it was captured on, it gives `(result, new_args)`.

    Its inputs are the arguments' bases, and then the tensors in `closed_over`. Its outputs are the
    new bases that the function returned, and then the last value of each input that is `written`.
    """

    def __init__(self, fn: Callable[..., Any], args: tuple[Any, ...]) -> None:
        leaves, self._structure, arguments = _flatten(args)
        self._summaries = [_summary(leaf) for leaf in leaves]
        tracer = _Capturing(arguments)
        passed = iter(tracer.stand_ins)
        inner = [next(passed) if isinstance(leaf, Tensor) else leaf for leaf in leaves]

        def record() -> Results:
            returned, self._result = trees.flatten(fn(*self._structure(inner)))
            objects = {id(leaf): number for number, leaf in enumerate(leaves)}
            results = Results(tracer, tracer.stand_ins, objects, tracer.locate)
            self._returned = [results.leaf(leaf) for leaf in returned]
            return results

        results = tracer.run(record)
        self.written = [bool(each.writes) for each in tracer.inputs]
        outputs = [each.var for each in results.fresh]
        outputs += [each.last for each in tracer.inputs if each.writes]
        super().__init__(tracer.graph.inputs, _without_unread_views(tracer.graph, outputs), outputs)
        self._keys_below = list(tracer.keys_below)
        self._keys_above = list(local_state().included - _BUILT_IN - tracer.keys_below)
        self._fresh = [(each.layout, each.flags) for each in results.fresh]
        self._heirs = tracer.heirs
        self.closed_over = [each.base for each in tracer.inputs[len(arguments.inputs) :]]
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
        inputs = self._inputs(arguments) + self.closed_over
        kept = self._heirs.values() if is_grad_enabled() else ()
        # The keys above have had their say on these calls, and those below must have it again.
        with exclude(*_live(self._keys_above)), include(*_live(self._keys_below)):
            values = self.evaluate(inputs, self._inherit if kept else None, kept)
        outputs = map(snapshot, values)
        fresh = [_as_base(next(outputs), *each) for each in self._fresh]
        inputs = [
            _as_base(next(outputs), each.layout, (False, False)) if is_written else each
            for each, is_written in zip(inputs, self.written, strict=True)
        ]
        tensors = [
            inputs[owner] if view is None else handles.new_view(inputs[owner], view)
            for owner, view in self._members
        ]
        tables = (tensors, inputs, fresh, leaves)
        result = self._result([as_numbers(handles.rebuilt(x, tables)) for x in self._returned])
        new = iter(tensors)
        return result, structure([next(new) if isinstance(x, Tensor) else x for x in leaves])


def _live(keys: list[DispatchKey]) -> list[DispatchKey]:
    return [key for key in keys if key.bit]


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
