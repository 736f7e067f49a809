"""The tracer of `jit`. Whatever becomes of the trace, the call has the plain function's effects."""

from __future__ import annotations

from typing import Any

from dispatch import Operator, Tensor
from dispatch.autograd import enable_grad, is_grad_enabled, no_grad
from dispatch.autograd import node as autograd
from dispatch.operators import ROLES
from dispatch.storage import Value
from dispatch.tensor import device_of, from_number, snapshot, value_of
from dispatch.tools.graph import Node, Var
from functionalize import handles
from functionalize.arguments import Arguments
from functionalize.tracer import Input, Place, Tracer, is_shared
from fusers.compiled.guards import state_of
from fusers.passes.batching import is_product

LONGEST_TRACE = 20_000
_SMALL_BYTES = 1 << 20


class JitTracer(Tracer):
    needs_graph = False

    def __init__(self, arguments: Arguments) -> None:
        self.reason: str | None = None
        self.states: dict[Input, Any] = {}
        # The inputs whose `.grad` matters, each with the input that was its `.grad` at first.
        self.grads: dict[Input, Input | None] = {}
        self.grad_owners: dict[Input, Input] = {}
        # If the passes regroup a sum, this call's results are computed again, from these values.
        self.originals: dict[Var, Value] | None = {}
        self.rewritten: set[int] = set()
        self._has_products = False
        # The stand-ins whose base the function also closes over.
        self._mirrors: dict[int, list[Input]] = {}
        # The stand-ins with writes that their argument lacks, and where that is in backward.
        self._unsettled: set[Input] = set()
        self._settled_places: dict[Input, Place] = {}
        super().__init__(arguments)
        self._arguments = arguments
        self._own = list(self.inputs)
        self.first_node = autograd.Node().sequence

    def add_input(self, outer: Tensor, inner: Tensor) -> Input:
        entry = super().add_input(outer, inner)
        self.states[entry] = state_of(outer)
        return entry

    def give_up(self, reason: str) -> None:
        if self.is_recording:
            self.reason, self.is_recording, self.originals = reason, False, None
            self.graph.nodes.clear()

    def failed(self, op: Operator) -> None:
        self.give_up(f"it catches an error from {op.name}")

    def _keep(self, var: Var, tensor: Tensor) -> None:
        if self.originals is None:
            return
        if tensor.nbytes > _SMALL_BYTES and not self._has_products:
            # Holding it could double the memory in use, for a pass that may have nothing to do.
            self.originals = None
        else:
            with self.aside():
                self.originals[var] = value_of(snapshot(tensor))

    def recorded(self, node: Node, results: list[Tensor]) -> None:
        self._has_products = self._has_products or is_product(node.op)
        for var, tensor in zip(node.results, results, strict=True) if node.has_effects else ():
            self._keep(var, tensor)
        if len(self.graph.nodes) > LONGEST_TRACE:
            self.give_up(f"it calls more than {LONGEST_TRACE:,} operators")

    # Keeping arguments and their stand-ins alike.

    def close_over(self, base: Tensor) -> Input:
        self._mirrors[id(base)] = [x for x in self._own if handles.root_of(x.outer) is base]
        for entry in self._mirrors[id(base)]:
            self._settle(entry)
        return super().close_over(base)

    def _is_twin(self, entry: Input) -> bool:
        return entry.outer is not entry.inner and entry.outer.base is None

    def writing_input(self, entry: Input) -> None:
        outer = entry.outer
        if outer.base is not None and is_grad_enabled():
            # The stand-in is a base, so it was not refused what this view would be.
            with self.aside():
                ROLES.copy(outer, outer)
        if not entry.is_written:
            self._keep(entry.var, entry.inner)

    def scatter(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        entry = self._by_handle.get(id(args[0]))
        if entry is None or not self._is_twin(entry) or is_shared(value_of(args[0])):
            return super().scatter(op, keys, args)
        # While the argument holds the value too, the write would have to copy all of it.
        outer = entry.outer
        handles.vacate(outer, value_of(from_number(0, outer.layout.code, device_of(outer))))
        try:
            return super().scatter(op, keys, args)
        finally:
            handles.set_value(outer, value_of(entry.inner))

    def written(self, base: Tensor, new: Tensor) -> None:
        super().written(base, new)
        entry = self._by_handle.get(id(base))
        if self.is_busy or entry is None:
            if not self.is_busy:
                self.rewritten.add(id(base))
            return
        entry.is_written = True
        if entry.outer is not entry.inner:
            self._unsettled.add(entry)
            if self._is_twin(entry) or id(handles.root_of(entry.outer)) in self._mirrors:
                self._settle(entry)
        with self.aside():
            for mirror in self._mirrors.get(id(base), ()):
                handles.set_value(mirror.inner, value_of(mirror.outer))
                place = self._settled_places[mirror] = handles.place_of(mirror.outer)
                handles.set_place(mirror.inner, place)

    def _settle(self, entry: Input) -> None:
        if entry not in self._unsettled:
            return
        self._unsettled.remove(entry)
        outer, inner, place = entry.outer, entry.inner, handles.place_of(entry.inner)
        if self._is_twin(entry):
            if not is_shared(value_of(outer)):
                handles.set_value(outer, value_of(inner))
            handles.set_place(outer, place)
            return
        has_moved = place != self._settled_places.get(entry, entry.place)
        self._settled_places[entry] = place
        if has_moved or not is_shared(value_of(inner)):
            with self.aside(), enable_grad() if has_moved else no_grad():
                ROLES.copy(outer, inner)

    def settle(self) -> None:
        """With no trace to replay, give the arguments what their stand-ins have."""
        for entry in self._own:
            moved = handles.place_of(entry.inner) != handles.place_of(entry.outer)
            if self._is_twin(entry) and (moved or self._tagged(value_of(entry.inner)) is None):
                self._unsettled.add(entry)
            self._settle(entry)

    def restore(self, tensor: Tensor) -> Tensor:
        """The argument, or the view of one, that a tensor stands for."""
        for inner, outer in zip(self.stand_ins, self._arguments.tensors, strict=True):
            if tensor is inner:
                return outer
        entry = self._by_handle.get(id(handles.root_of(tensor)))
        if entry is None or entry.outer is entry.inner or handles.is_linked(tensor):
            return tensor
        return handles.new_view(entry.outer, handles.view_spec(tensor))

    # Gradients that are read, set or added to while the function runs.

    def grad_access(self, tensor: Tensor) -> None:
        entry = None if self.is_busy else self.input_of(tensor)
        if entry is None or entry in self.grads:
            return
        with self.aside():
            grad = autograd.gradient_holder(tensor).value
        if tensor is not entry.inner or (grad is not None and grad.base is not None):
            self.give_up("it uses the .grad of a view, or a .grad that is a view")
            return
        is_new = id(grad) not in self._by_handle
        found = self.grads[entry] = None if grad is None else self.input_of(grad)
        if found is not None and is_new:
            self.grad_owners[found] = entry

    def passing(self, node: autograd.Node) -> None:
        if self.is_busy or node.sequence >= self.first_node:
            return
        holder = autograd.holder_of(node) if node.is_leaf and not node.hooks else None
        with self.aside():
            owners = [
                entry
                for entry in self.inputs
                if entry.place == (node, 0) and autograd.gradient_holder(entry.inner) is holder
            ]
        if not owners:
            self.give_up("its backward reaches a hook, or work that was done before the call")
        for entry in owners:
            self.grad_access(entry.inner)
