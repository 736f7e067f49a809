"""How to rebuild what a traced function returned, aliases and all, from a graph's outputs."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy

from dispatch import Layout, Tensor
from dispatch.reads.values import token_of
from dispatch.tools.graph import Var
from functionalize import handles
from functionalize.handles import Ref
from functionalize.tracer import Input, Place, Tracer

# The tables that a `Ref` points into.
ARGUMENTS, INPUTS, FRESH, OBJECTS = range(4)


class Fresh(NamedTuple):
    """A base that the function made."""

    var: Var
    layout: Layout
    flags: tuple[bool, bool]
    place: Place


class Results:
    """Describes values while the tracer runs. `bases` are the tensors that `fresh` describes.

    `objects` numbers, by their ids, the other things that may be returned as they are. `locate`
    describes a view of an input.
    """

    def __init__(
        self,
        tracer: Tracer,
        arguments: list[Tensor],
        objects: Mapping[int, int],
        locate: Callable[[Input, Tensor], Ref],
    ) -> None:
        self.fresh: list[Fresh] = []
        self.bases: list[Tensor] = []
        self._tracer, self._objects, self._locate = tracer, objects, locate
        self._refs = {id(each): Ref(ARGUMENTS, number) for number, each in enumerate(arguments)}

    def _ref(self, tensor: Tensor) -> Ref:
        if id(tensor) in self._refs:
            return self._refs[id(tensor)]
        if handles.is_linked(tensor):
            self._tracer.give_up("it returns a view that strides cannot express")
        entry, root = self._tracer.input_of(tensor), handles.root_of(tensor)
        if entry is not None:
            ref = self._locate(entry, tensor)
        elif tensor is not root:
            ref = Ref(FRESH, self._ref(root).number, handles.view_spec(tensor))
        else:
            ref = Ref(FRESH, len(self.fresh))
            var, flags = self._tracer.var_of(root), handles.flags_of(root)
            self.fresh.append(Fresh(var, root.layout, flags, handles.place_of(root)))
            self.bases.append(root)
        return self._refs.setdefault(id(tensor), ref)

    def leaf(self, leaf: Any) -> Any:
        """What `handles.rebuilt` needs to give it again."""
        if isinstance(leaf, Tensor):
            return self._ref(leaf)
        if id(leaf) in self._objects:
            return Ref(OBJECTS, self._objects[id(leaf)])
        if type(leaf) is numpy.ndarray and not leaf.dtype.hasobject and _is_new(leaf):
            return leaf.copy("K")
        if token_of(leaf) is None and not isinstance(leaf, type):
            self._tracer.give_up(
                f"it returns a {type(leaf).__name__}; tensors must be in tuples, lists and dicts, "
                "or for jit in dataclasses and the classes that ops.tree.register knows"
            )
        return leaf


def _is_new(array: numpy.ndarray[Any, Any]) -> bool:
    """A copy could not stand for a view, whose base may be written through it."""
    return array.base is None
