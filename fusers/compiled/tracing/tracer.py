"""The tracer of `jit`. It only looks on, so a miss has the effects of the plain function."""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

from dispatch import DispatchKey, Operator, Tensor
from dispatch.autograd import node as autograd
from dispatch.autograd.leaves import gradient_holder, holder_of
from dispatch.reads.following import is_collecting
from dispatch.reads.lines import with_nested
from dispatch.reads.reading import Reads
from dispatch.storage import Value
from dispatch.tensor import snapshot, value_of
from dispatch.tools.graph import Node, Var
from functionalize import handles
from functionalize.tracer import Input, Place, Tracer, tensors_in
from fusers.loops.twins import is_twin_of
from fusers.passes.batching import is_product

LONGEST_TRACE = 20_000
_SMALL_BYTES = 1 << 20


class _Reads(Reads):
    def __init__(self, fn: Callable[..., Any], roots: list[Any], tracer: JitTracer) -> None:
        super().__init__(fn, roots)
        self._tracer = tracer

    def is_paused(self) -> bool:
        """A kernel for a back end runs on every call, so what it reads needs no guard."""
        return self._tracer.is_busy

    def follows(self, frame: FrameType) -> bool:
        if id(code := frame.f_code) not in self.codes and is_twin_of(code, self.codes):
            self.codes |= {id(each): each for each in with_nested(code)}
        return super().follows(frame)

    def meet(self, item: Any) -> bool:
        if isinstance(item, Tensor) and not self._tracer.is_own(item):
            self._tracer.add_input(handles.root_of(item))
        return False

    def refuse(self, reason: str) -> None:
        super().refuse(reason)
        (self._tracer.interfered if self.is_settling else self._tracer.give_up)(reason)


class JitTracer(Tracer):
    """`reason` says why there is no trace. If it `is_transient`, another call may have one."""

    def __init__(self, fn: Callable[..., Any], roots: list[Any]) -> None:
        super().__init__()
        self.reads = _Reads(fn, roots, self)
        self.reason: str | None = None
        self.is_transient = False
        self.first_node = autograd.Node().sequence
        # The inputs whose `.grad` matters, each with what that was at first.
        self.grads: dict[Input, Tensor | None] = {}
        # Where each written input is in the backward graph, as far as this thread knows.
        self.places: dict[Input, Place] = {}
        # If the passes regroup a sum, this call's results are computed again, from these values.
        self.originals: dict[Var, Value] | None = {}
        self._has_products = False
        # While a user's kernel runs: its operator, and the bases that it may touch.
        self._kernel: tuple[Operator, set[int]] | None = None

    def give_up(self, reason: str) -> None:
        if self.is_recording:
            self.reason, self.is_recording, self.originals = reason, False, None
            self.reads.stop()
            self.watch.stop()

    def interfered(self, reason: str) -> None:
        self.is_transient |= self.is_recording
        self.give_up(reason)

    def release(self) -> None:
        """This and its `reads` refer to each other, which would keep their tensors alive."""
        vars(self.reads).clear()
        vars(self).clear()

    # Operators.

    def failed(self, op: Operator) -> None:
        self.give_up(f"it catches an error from {op.name}")

    def viewing(self, op: Operator, args: tuple[Any, ...]) -> None:
        if not self.is_busy:
            self.give_up(f"a user's kernel makes the view {op.name}")

    def redirecting(self, op: Operator) -> None:
        if handles.is_users_key_on() and not self.is_busy:
            self.give_up(f"a user's key must see its call of {op.name}")

    def calling(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Node:
        self.redirecting(op)
        if not self.reads.is_active:
            self.interfered("a finalizer or a signal handler computes as it begins or ends")
        return super().calling(op, keys, args)

    def hand_on(self, node: Node, keys: int, args: tuple[Any, ...]) -> Any:
        if node.is_users:
            takes_tensors = handles.has_users_kernel(node.op, DispatchKey.Fusion.bit)
            given = tensors_in(args) if takes_tensors else ()
            self._kernel = node.op, {id(handles.root_of(each)) for each in given}
        try:
            return super().hand_on(node, keys, args)
        finally:
            self._kernel = None

    def _touched_by_kernel(self, tensor: Tensor) -> None:
        """In a replay, a tensor that the kernel was not given would lack the writes so far."""
        if self._kernel and not self.is_own(tensor):
            op, given = self._kernel
            if id(handles.root_of(tensor)) not in given:
                self.give_up(f"the kernel of {op.name} uses a tensor that it is not given")

    def nested(self, args: tuple[Any, ...]) -> None:
        for tensor in tensors_in(args) if self._kernel else ():
            self._touched_by_kernel(tensor)

    def reading(self, tensor: Tensor) -> None:
        self._touched_by_kernel(tensor)
        super().reading(tensor)

    def lending(self, tensor: Tensor) -> None:
        self._touched_by_kernel(tensor)
        super().lending(tensor)

    def _keep(self, var: Var, tensor: Tensor) -> None:
        if (originals := self.originals) is None:
            return
        if tensor.nbytes > _SMALL_BYTES and not self._has_products:
            # Holding it could double the memory in use, for a pass that may have nothing to do.
            self.originals = None
        else:
            with self.aside():
                originals[var] = value_of(snapshot(tensor))

    def recorded(self, node: Node, results: list[Tensor]) -> None:
        self._has_products = self._has_products or is_product(node.op)
        for var, tensor in zip(node.results, results, strict=True) if node.has_effects else ():
            self._keep(var, tensor)
        if len(self.graph.nodes) > LONGEST_TRACE:
            self.give_up(f"it calls more than {LONGEST_TRACE:,} operators")

    # Writes.

    def writing(self, base: Tensor) -> None:
        self._touched_by_kernel(base)
        if is_collecting() or self.reads.is_in_hook or not self.reads.is_active:
            self.interfered("a finalizer or a signal handler writes to a tensor during it")
        super().writing(base)

    def writing_input(self, entry: Input) -> None:
        self.check(entry)
        if not entry.writes:
            self._keep(entry.var, entry.base)

    def written(self, base: Tensor, new: Tensor) -> None:
        super().written(base, new)
        if not self.is_busy and (entry := self._by_handle.get(id(base))):
            self.places[entry] = handles.place_of(base)

    def check(self, entry: Input) -> bool:
        """Note any change that this thread's writes did not make. False if one was to the place."""
        self.var_of(entry.base)
        is_in_place = handles.place_of(entry.base) == self.places.get(entry, entry.place)
        entry.is_disturbed |= not is_in_place
        return is_in_place

    # Gradients that are read, set or added to while the function runs.

    def grad_access(self, tensor: Tensor) -> None:
        entry = None if self.is_busy else self.input_of(tensor)
        if entry is None or entry in self.grads:
            return
        with self.aside():
            grad = gradient_holder(tensor).value
        if tensor is not entry.base or (grad is not None and grad.base is not None):
            self.give_up("it uses the .grad of a view, or a .grad that is a view")
            return
        self.grads[entry] = grad
        if grad is not None:
            self.add_input(grad)

    def hooking(self, node: autograd.Node) -> None:
        if not self.is_busy and node.sequence < self.first_node:
            self.give_up("it puts a hook on a tensor that it did not make")

    def passing(self, node: autograd.Node) -> None:
        if self.is_busy or node.sequence >= self.first_node:
            return
        holder = holder_of(node) if node.is_leaf and not node.hooks else None
        with self.aside():
            owners = [
                entry
                for entry in self.inputs
                if entry.place == (node, 0) and gradient_holder(entry.base) is holder
            ]
        if not owners:
            self.give_up("its backward reaches a hook, or work that was done before the call")
        for entry in owners:
            self.grad_access(entry.base)
