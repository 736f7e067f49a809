"""Records a function's pure operators as it really runs.

A key just below Functionalize sees the calls, and `dispatch.tools.watch` reports the rest. Data is
known by a tag on its Value, so a trace keeps no intermediate alive. The function gets stand-ins for
its arguments. So any older tensor that it touches is one that it closes over, even if that same
tensor was also passed.
"""

from __future__ import annotations

import hashlib
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy

from dispatch import DispatchKey, Library, Operator, Tensor, include, local_state
from dispatch.autograd import is_grad_enabled
from dispatch.autograd import node as autograd
from dispatch.keys import registry_lock
from dispatch.operators import dispatch_arranged
from dispatch.storage import Value, copied
from dispatch.tensor import device_of, value_of
from dispatch.tools import trees
from dispatch.tools.graph import Graph, Node, Var
from dispatch.tools.watch import Watch, watcher
from functionalize import handles
from functionalize.arguments import Arguments

Place = tuple[autograd.Node, int] | None


@dataclass(eq=False)
class Input:
    """A dense tensor from outside. The function sees `inner`: a stand-in, or `outer` itself."""

    outer: Tensor
    inner: Tensor
    var: Var
    place: Place
    is_written: bool = False


class _Key:
    """The tracers' key, which exists only while some thread traces."""

    serials: ClassVar[set[int]] = set()
    library: Library
    key: DispatchKey

    @classmethod
    @contextmanager
    def included(cls, serial: int) -> Iterator[None]:
        with registry_lock:
            if not cls.serials:
                cls.library = Library("functionalize")
                cls.key = cls.library.define_key("KeyfuseTracer", below=DispatchKey.Functionalize)
                cls.library.fallback(cls.key, handles.Tracing())
            cls.serials.add(serial)
        try:
            with include(cls.key):
                yield
        finally:
            with registry_lock:
                cls.serials.remove(serial)
                if not cls.serials:
                    cls.library.close()


def is_shared(value: Value) -> bool:
    return value.is_shared


def _tensors_in(args: tuple[Any, ...]) -> Iterator[Tensor]:
    for arg in args:
        if isinstance(arg, Tensor):
            yield arg
        elif type(arg) is tuple:
            yield from _tensors_in(arg)


class Tracer:
    """One run of one function. A subclass says what `give_up` and writes to inputs mean."""

    # Whether `give_up` is an error, as there is no plain function to fall back on.
    needs_graph = True

    def __init__(self, arguments: Arguments) -> None:
        self.graph = Graph()
        self.inputs: list[Input] = []
        self.is_recording = True
        # Set while keys below, or the tracer itself, are at work.
        self.is_busy = False
        self._watch = Watch(self)
        self.serial = self._watch.serial
        self._vars: list[Var] = []
        self._by_handle: dict[int, Input] = {}
        self._constants: dict[Any, Var] = {}
        # The values that could differ on another call.
        self._live: set[Var] = set()
        # The handles that have held a recorded value.
        self._made: dict[int, weakref.ref[Tensor]] = {}
        self._target: int | None = None
        for outer in arguments.inputs:
            self.add_input(outer, self.stand_in(outer))
        self.stand_ins = self._members(arguments)

    def stand_in(self, outer: Tensor) -> Tensor:
        twin = handles.twin_of(outer)
        handles.set_stamp(twin, self.serial)
        return twin

    def _members(self, arguments: Arguments) -> list[Tensor]:
        members: dict[int, Tensor] = {}
        for position, tensor in enumerate(arguments.tensors):
            number = arguments.owner(position)
            inner = self.inputs[number].inner
            if tensor is not arguments.inputs[number]:
                inner = handles.new_view(inner, handles.view_spec(tensor, arguments.start(number)))
            members.setdefault(id(tensor), inner)
        return [members[id(tensor)] for tensor in arguments.tensors]

    @contextmanager
    def running(self) -> Iterator[None]:
        if outer := watcher():
            outer.give_up("it records a graph of its own")
        with _Key.included(self.serial), self._watch:
            yield

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that is no part of the function."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = was_busy

    def give_up(self, reason: str) -> None:
        """The function has done something that a graph cannot repeat."""
        raise NotImplementedError

    # Which value is which.

    def _tagged(self, value: Value) -> Var | None:
        number = value.tag.get(self.serial) if value.tag else None
        return None if number is None else self._vars[number]

    def _tag(self, value: Value, var: Var) -> None:
        # A snapshot may have the very same tag, and other threads may be tracing this value too.
        with registry_lock:
            tag = {key: item for key, item in (value.tag or {}).items() if key in _Key.serials}
            value.set_tag(tag | {self.serial: len(self._vars)})
        self._vars.append(var)

    def _name(self, base: Tensor, is_live: bool, may_be_reused: bool = False) -> Var:
        value = value_of(base)
        if not may_be_reused and (self._tagged(value) or is_shared(value)):
            handles.give_own_value(base)
        var = Var(base.layout, device_of(base))
        self._tag(value_of(base), var)
        if is_live:
            self._live.add(var)
        return var

    def add_input(self, outer: Tensor, inner: Tensor) -> Input:
        if not is_shared(value_of(inner)):
            # Views that were read earlier hold values that the trace has not seen being made.
            handles.set_value(inner, value_of(inner))
        entry = Input(outer, inner, self._name(inner, True), handles.place_of(inner))
        self.inputs.append(entry)
        self.graph.inputs.append(entry.var)
        self._by_handle[id(inner)] = entry
        return entry

    def input_of(self, tensor: Tensor) -> Input | None:
        """The input that a tensor is, or is a view of. A tensor from outside becomes one."""
        root = handles.root_of(tensor)
        entry, stamp = self._by_handle.get(id(root)), handles.stamp_of(root)
        if entry is not None or stamp == self.serial:
            return entry
        if abs(stamp) >= self.serial:
            self.give_up("it uses a tensor that another thread made meanwhile")
        return self.close_over(root)

    def close_over(self, base: Tensor) -> Input:
        return self.add_input(base, base)

    def var_of(self, tensor: Tensor) -> Var:
        entry = self.input_of(tensor)
        value = value_of(tensor)
        if entry is not None and tensor is not entry.inner and not self._tagged(value):
            # Another thread has read this view, so read it again where the trace can see.
            value = handles.reread(tensor)
        if var := self._tagged(value):
            return var
        known = self._made.get(id(tensor))
        if entry is not None or (known is not None and known() is tensor):
            self.give_up("a tensor changed without an operator being called")
        return self._constant(tensor, value)

    def _constant(self, tensor: Tensor, value: Value) -> Var:
        layout, shared = tensor.layout.compact(), is_shared(value)
        key: Any = object()
        if value.device.name == "cpu":
            data = numpy.ravel(value.device.export(value, False), "K")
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

    def survivors(self) -> list[Tensor]:
        """The bases with recorded values that something still refers to."""
        return [tensor for ref in self._made.values() if (tensor := ref()) is not None]

    # The key.

    def call(self, op: Operator, keys: int, args: tuple[Any, ...], is_observed: bool) -> Any:
        for tensor in _tensors_in(args):
            self.input_of(tensor)
        excluded = local_state().excluded
        if is_observed:
            self.give_up(f"a user's key must see its call of {op.name}")
        elif op.is_view or op.is_mutable or DispatchKey.Functionalize in excluded:
            self.give_up("it turns functionalization off")
        is_write = bool(args) and id(args[0]) == self._target
        named = self._named(args) if self.is_recording else ()
        self._target, self.is_busy = None, True
        try:
            result = (self.scatter if is_write else dispatch_arranged)(op, keys, args)
        except Exception:
            self.failed(op)
            raise
        finally:
            self.is_busy = False
        if op.is_mutable:
            for argument, arg in zip(op.schema.arguments, args, strict=True):
                for tensor in _tensors_in((arg,)) if argument.is_written else ():
                    self.written(handles.root_of(tensor), tensor)
        if self.is_recording:
            node = Node(op, named, (), is_grad_enabled(), bool(keys & DispatchKey.Fusion.bit))
            node.order = args[0].layout.order if op.reduction else ()
            self._record(node, trees.flatten(result)[0], is_write)
        return result

    def scatter(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        return handles.scatter_in_place(op, keys, args)

    def failed(self, op: Operator) -> None:
        """An operator has raised. The function may yet catch that."""

    def _record(self, node: Node, leaves: list[Any], is_write: bool) -> None:
        op = node.op
        results = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        devices = {var.device for var in node.operands} or set(map(device_of, results))
        node.has_effects = any(each.type == "Any" for each in op.schema.arguments) or not all(
            handles.is_stock(op, device) for device in devices
        )
        is_live = node.has_effects or not self._live.isdisjoint(node.operands)
        if any(each.is_inexact_number for each in op.schema.returns) or any(
            leaf is not None and not isinstance(leaf, Tensor) for leaf in leaves
        ):
            self.give_up(f"{op.name} gives a Python value")
        node.results = tuple([self._name(tensor, is_live, is_write) for tensor in results])
        for tensor in results:
            self._made[id(tensor)] = weakref.ref(tensor)
        self.graph.nodes.append(node)
        self.recorded(node, results)

    def recorded(self, node: Node, results: list[Tensor]) -> None:
        """A node has been added."""

    # The events of dispatch.tools.watch.

    def copying(self, tensor: Tensor) -> None:
        if not self.is_busy:
            self.input_of(tensor)

    def copied(self, snapshot: Tensor) -> None:
        if self.is_recording and not self.is_busy and self._tagged(value_of(snapshot)):
            self._made[id(snapshot)] = weakref.ref(snapshot)

    def detached(self, snapshot: Tensor) -> None:
        pass

    def reading(self, tensor: Tensor) -> None:
        if not self.is_busy:
            entry = self.input_of(tensor)
            if entry is not None or self._tagged(value_of(tensor)) in self._live:
                self.give_up("it reads the value of a traced tensor")

    def lending(self, tensor: Tensor) -> None:
        if not self.is_busy:
            self.input_of(tensor)
            self.give_up("it shares the memory of a tensor")

    def writing(self, base: Tensor) -> None:
        if self.is_busy:
            return
        if entry := self.input_of(base):
            self.writing_input(entry)
            entry.is_written = True
        elif is_shared(value_of(base)):
            self.give_up("it writes to an array that is not one of its arguments")
        self._target = id(base)

    def writing_input(self, entry: Input) -> None:
        """An input is about to be written."""

    def written(self, base: Tensor, new: Tensor) -> None:
        self._target = None
        if self.is_recording and not self.is_busy:
            if is_shared(value_of(base)):
                self._tag(value_of(base), self.var_of(new))
            if id(base) not in self._by_handle:
                self._made[id(base)] = weakref.ref(base)

    def grad_access(self, tensor: Tensor) -> None:
        pass

    def passing(self, node: autograd.Node) -> None:
        pass
