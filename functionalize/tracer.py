"""Records a function's pure operators as it really runs.

    def f(x):               # x's value gets the tag %0
        y = x[1:] * 2       # %1 = as_strided_copy(%0, ...), %2 = multiply(%1, 2)
        x[0] = y[0]         # %3 = as_strided_copy(%2, ...), %4 = as_strided_scatter(%0, ..., %3)

The tracer is a `Watcher`. Functionalize has turned views and writes into pure operators before they
reach it, and it hands each on unchanged. Data is known by a tag on its Value, so a trace keeps no
intermediate alive. A value with no tag was made without an operator, from a list or an array, and
is a constant.

Tensors are stamped when they are made, so the tracer knows one that is older than the call. Its
base is an input of the graph, and has a last value that each write moves on: above, from %0 to %4.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy

from dispatch import DispatchKey, Operator, Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.autograd import node as autograd
from dispatch.state import local_bits
from dispatch.storage import Value, copied
from dispatch.tensor import device_of, value_of
from dispatch.tools import trees
from dispatch.tools.graph import Graph, Node, Var
from dispatch.tools.watch import Watch, watcher
from dispatch.tools.watcher import Watcher
from functionalize import handles

Place = tuple[autograd.Node, int] | None
_T = TypeVar("_T")


@dataclass(eq=False)
class Input:
    """A base from outside, with its value and its place in the backward graph at first."""

    base: Tensor
    var: Var
    place: Place
    # Its value after each write.
    writes: list[Var] = field(default_factory=list)
    # Whether another thread has changed it during the call.
    is_disturbed: bool = False

    @property
    def last(self) -> Var:
        return self.writes[-1] if self.writes else self.var


def tensors_in(args: tuple[Any, ...]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif type(arg) is tuple:
            yield from tensors_in(arg)


def runs_users_kernel(op: Operator, keys: int) -> bool:
    return handles.has_users_kernel(op, keys) or not (op.trusted or op.is_fusable)


def has_effects(op: Operator, keys: int) -> bool:
    """Whether a call may do more than its operator's rules say, so that it must run each time."""
    return runs_users_kernel(op, keys) or any(each.type == "Any" for each in op.schema.arguments)


class Tracer(Watcher):
    """One run of one function. A subclass says what `give_up` and writes to inputs mean."""

    def __init__(self) -> None:
        self.graph = Graph()
        self.inputs: list[Input] = []
        self.is_recording = True
        self.watch = Watch()
        self.serial = self.watch.serial
        # The handles that have held a recorded value.
        self.made: dict[int, weakref.ref[Tensor]] = {}
        self._vars: dict[int, Var] = {}
        self._by_handle: dict[int, Input] = {}
        self._constants: dict[Any, Var] = {}
        # The values that could differ on another call.
        self._live: set[Var] = set()

    def run(self, function: Callable[[], _T]) -> _T:
        if outer := watcher():
            outer.give_up("it records a graph of its own")
        return self.watch.run(self, function)

    # Which value is which.

    def _tagged(self, value: Value) -> Var | None:
        number = value.tag.get(self.serial) if value.tag else None
        return None if number is None else self._vars[number]

    def _tag(self, value: Value, var: Var) -> None:
        # In this order, a signal handler that runs in between finds every tag known.
        self._vars[id(var)] = var
        handles.tag(value, self.serial, id(var))

    def _name(self, base: Tensor, is_live: bool, may_be_reused: bool = False) -> Var:
        if not may_be_reused and (self._tagged(value_of(base)) or value_of(base).is_shared):
            handles.give_own_value(base)
        var = Var(base.layout, device_of(base))
        self._tag(value_of(base), var)
        if is_live:
            self._live.add(var)
        return var

    def add_input(self, base: Tensor) -> Input:
        if id(base) not in self._by_handle:
            # Views that were read earlier hold values that the trace has not seen being made.
            handles.forget_reads(base)
            entry = Input(base, self._name(base, True), handles.place_of(base))
            self._by_handle[id(base)] = entry
            self.inputs.append(entry)
            self.graph.inputs.append(entry.var)
        return self._by_handle[id(base)]

    def is_own(self, tensor: Tensor) -> bool:
        """Whether the call made its memory."""
        root = handles.root_of(tensor)
        return handles.stamp_of(root) == self.serial and id(root) not in self._by_handle

    def input_of(self, tensor: Tensor) -> Input | None:
        """The input that a tensor is, or is a view of. A tensor from outside becomes one."""
        if self.is_own(tensor):
            return None
        root = handles.root_of(tensor)
        if id(root) not in self._by_handle and abs(handles.stamp_of(root)) >= self.serial:
            self.interfered("it uses a tensor that another thread made meanwhile")
        return self.add_input(root)

    def interfered(self, reason: str) -> None:
        """As `give_up`, for what may not happen in another call."""
        self.give_up(reason)

    def var_of(self, tensor: Tensor) -> Var:
        entry, value = self.input_of(tensor), value_of(tensor)
        if entry is not None and tensor is entry.base:
            if self._tagged(value) is not entry.last:
                entry.is_disturbed = True
                self._tag(value, entry.last)
            return entry.last
        if entry is not None and not self._tagged(value):
            # Another thread has read this view, so read it again where the trace can see.
            value = handles.reread(tensor)
        if var := self._tagged(value):
            return var
        known = self.made.get(id(tensor))
        if entry is not None or (known is not None and known() is tensor):
            self.interfered("a tensor changed without an operator being called")
        return self._constant(tensor, value)

    def _constant(self, tensor: Tensor, value: Value) -> Var:
        layout, shared = tensor.layout.compact(), value.is_shared
        key: Any = object()
        if value.device.name == "cpu":
            data = numpy.ravel(value.device.export(handles.computed(value), False), "K")
            key = (layout, value.layout, hashlib.blake2b(data.view("u1").data).digest())
        if key not in self._constants:
            held = copied(value, layout) if shared else value
            self._constants[key] = Var(layout, value.device, held)
        # Its owner may change shared memory before it is next used.
        if not shared:
            self._tag(value, self._constants[key])
        return self._constants[key]

    def _named(self, arg: Any) -> Any:
        if type(arg) is tuple:
            return tuple([self._named(item) for item in arg])
        return self.var_of(arg) if isinstance(arg, Tensor) else arg

    # Operators.

    def calling(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Node:
        if op.is_view or op.is_mutable or local_bits()[1] & DispatchKey.Functionalize.bit:
            self.give_up("it turns functionalization off")
        node = Node(op, self._named(args), (), is_grad_enabled())
        node.fused = bool(keys & DispatchKey.Fusion.bit)
        node.has_effects, node.is_users = has_effects(op, keys), runs_users_kernel(op, keys)
        node.order = args[0].layout.order if op.reduction else ()
        return node

    def call(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        node = self.calling(op, keys, args)
        result = self.hand_on(node, keys, args)
        if self.is_recording:
            self._record(node, trees.flatten(result)[0], False)
        return result

    def hand_on(self, node: Node, keys: int, args: tuple[Any, ...]) -> Any:
        return super().call(node.op, keys, args)

    def _record(self, node: Node, leaves: list[Any], may_be_in_place: bool) -> None:
        results = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        if any(each.is_inexact_number for each in node.op.schema.returns) or any(
            leaf is not None and not isinstance(leaf, Tensor) for leaf in leaves
        ):
            self.give_up(f"{node.op.name} gives a Python value")
        is_live = node.has_effects or not self._live.isdisjoint(node.operands)
        node.results = tuple([self._name(each, is_live, may_be_in_place) for each in results])
        self.made |= {id(each): weakref.ref(each) for each in results}
        self.graph.nodes.append(node)
        self.recorded(node, results)

    def recorded(self, node: Node, results: list[Tensor]) -> None:
        """A node has been added."""

    # Events.

    def copying(self, tensor: Tensor) -> None:
        if not self.is_busy and self.input_of(tensor) is not None:
            self.var_of(tensor)

    def copied(self, snapshot: Tensor) -> None:
        if not self.is_busy and self._tagged(value_of(snapshot)):
            self.made[id(snapshot)] = weakref.ref(snapshot)

    def reading(self, tensor: Tensor) -> None:
        if not self.is_busy and (
            self.input_of(tensor) is not None or self._tagged(value_of(tensor)) in self._live
        ):
            self.give_up("it reads the value of a traced tensor")

    def lending(self, tensor: Tensor) -> None:
        if not self.is_busy:
            self.give_up("it hands a tensor to NumPy, or to a function that has no operator")

    def writing(self, base: Tensor) -> None:
        if self.is_busy:
            return
        if entry := self.input_of(base):
            self.writing_input(entry)
        elif value_of(base).is_shared:
            self.give_up("it writes to an array that is not one of its arguments")

    def writing_input(self, entry: Input) -> None:
        """An input is about to be written."""

    def written(self, base: Tensor, new: Tensor) -> None:
        if self.is_busy:
            return
        node, self.unrecorded = self.unrecorded, None
        if node is not None:
            self._record(node, [new], True)
        if entry := self._by_handle.get(id(base)):
            entry.writes.append(self.var_of(new))
            self._tag(value_of(base), entry.last)
        else:
            self.made[id(base)] = weakref.ref(base)
