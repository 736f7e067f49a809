"""How to rebuild what a traced function returned, aliases and all, from a graph's outputs."""

from __future__ import annotations

import enum
import numbers
from typing import Any, NamedTuple

import numpy

from dispatch import Layout, Tensor
from dispatch.tools.graph import Var
from functionalize import handles
from functionalize.tracer import Input, Place, Tracer

_PLAIN = (
    numbers.Number, str, bytes, type, slice, range, enum.Enum, numpy.generic, numpy.dtype,
    type(None), type(Ellipsis),
)  # fmt: skip


class Fresh(NamedTuple):
    """A base that the function made."""

    var: Var
    layout: Layout
    flags: tuple[bool, bool]
    place: Place


class Ref(NamedTuple):
    """A tensor: the item `number` of the arguments, inputs or fresh bases, or a `view` of it."""

    table: int
    number: int
    view: tuple[Layout, int, bool, bool] | None = None


ARGUMENTS, INPUTS, FRESH = range(3)


class Results:
    """Describes tensors while the tracer runs. `bases` are the tensors that `fresh` describes."""

    def __init__(self, tracer: Tracer) -> None:
        self.fresh: list[Fresh] = []
        self.bases: list[Tensor] = []
        self.viewed: set[Input] = set()
        self._tracer = tracer
        self._refs = {
            id(each): Ref(ARGUMENTS, number) for number, each in enumerate(tracer.stand_ins)
        }

    def ref(self, tensor: Tensor) -> Ref:
        if id(tensor) in self._refs:
            return self._refs[id(tensor)]
        if handles.is_linked(tensor):
            self._tracer.give_up("it returns a view that strides cannot express")
        entry, root = self._tracer.input_of(tensor), handles.root_of(tensor)
        if entry is not None:
            ref = Ref(INPUTS, self._tracer.inputs.index(entry))
        elif tensor is not root:
            ref = self.ref(root)
        else:
            ref = Ref(FRESH, len(self.fresh))
            var, flags = self._tracer.var_of(root), handles.flags_of(root)
            self.fresh.append(Fresh(var, root.layout, flags, handles.place_of(root)))
            self.bases.append(root)
        if tensor is not root:
            ref = ref._replace(view=handles.view_spec(tensor))
            self.viewed.update([entry] if entry else [])
        return self._refs.setdefault(id(tensor), ref)

    def leaf(self, leaf: Any, arguments: list[Any]) -> Any:
        """A Ref for a tensor. Anything else is returned again as it is, if it can hold none."""
        if isinstance(leaf, Tensor):
            return self.ref(leaf)
        if isinstance(leaf, numpy.ndarray) and not leaf.dtype.hasobject:
            return leaf.copy("K")
        if not isinstance(leaf, _PLAIN) and not any(leaf is each for each in arguments):
            self._tracer.give_up(
                f"it returns a {type(leaf).__name__}; tensors must be in tuples, lists and dicts"
            )
        return leaf


def rebuilt(leaves: list[Any], tables: tuple[list[Tensor], ...]) -> list[Any]:
    """The leaves that `Results.leaf` described."""
    found: list[Any] = []
    for leaf in leaves:
        if type(leaf) is Ref:
            tensor = tables[leaf.table][leaf.number]
            found.append(tensor if leaf.view is None else handles.new_view(tensor, leaf.view))
        else:
            found.append(leaf.copy("K") if isinstance(leaf, numpy.ndarray) else leaf)
    return found
