"""NumPy arrays as arguments: borrowed for the call, and given back as arrays."""

from __future__ import annotations

import sys
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.autograd.node import edge_of
from dispatch.data.sharing import can_lend, lend, share
from dispatch.memory import foreign_buffer
from dispatch.storage import Value, borrow, get_device, stored
from dispatch.tensor import (
    device_of,
    from_array,
    is_scalar,
    read,
    snapshot,
    value_of,
    wrap,
)
from dispatch.tools import trees
from dispatch.tools.watch import watcher
from functionalize import handles

Array = numpy.ndarray[Any, Any]
_PLAIN = (numpy.ndarray, numpy.generic, int, float, type(None))


def _in_common(members: list[tuple[Array, Value]], low: int, high: int) -> list[Tensor] | None:
    """Overlapping arrays as views of one base, so that a trace sees how they overlap."""
    dtype = members[0][1].layout.dtype
    steps = [high - low]
    for _, value in members:
        steps += [value.address - low, *value.layout.strides]
    if any(step % dtype.itemsize for step in steps):
        return None
    span = Layout(((high - low) // dtype.itemsize,), dtype)
    buffer = foreign_buffer([array for array, _ in members], low, high - low, True)
    base = wrap(stored(get_device(None), span, buffer), span)
    return [
        handles.new_view(base, (value.layout, value.address - low, not array.flags.writeable, True))
        for array, value in members
    ]


class Borrowed:
    """`tensors` are the leaves, with each array as a tensor on the same memory."""

    def __init__(self, leaves: list[Any], gives_arrays: bool) -> None:
        self._gives_arrays = gives_arrays
        self._arrays: dict[int, Array] = {}
        self._copies: list[tuple[Array, Tensor, Value]] = []
        self._tensors: dict[int, Tensor] = {}
        extents = []
        for key, array in {id(x): x for x in leaves if not isinstance(x, Tensor)}.items():
            value = borrow(array)
            if value is None or not (value.layout.dense or _has_whole_steps(array)):
                self._keep(array, self._copy(array))
            else:
                assert value.buffer
                extents.append((value.buffer.address, value.buffer.nbytes, key, array, value))
        extents.sort()
        while extents:
            low, nbytes, _, array, value = extents.pop(0)
            members, high = [(array, value)], low + nbytes
            while extents and extents[0][0] < high:
                start, nbytes, _, array, value = extents.pop(0)
                members.append((array, value))
                high = max(high, start + nbytes)
            views = _in_common(members, low, high) if len(members) > 1 else None
            for place, (array, value) in enumerate(members):
                self._keep(array, views[place] if views else share(value, array.flags.writeable))
        self.tensors = [self._tensors.get(id(leaf), leaf) for leaf in leaves]

    def _keep(self, array: Array, tensor: Tensor) -> None:
        self._tensors[id(array)], self._arrays[id(tensor)] = tensor, array

    def _copy(self, array: Array) -> Tensor:
        """Loops cannot read an unaligned or byte-swapped array where it is."""
        tensor = from_array(array, get_device(None), False)
        value = value_of(tensor)
        tensor = handles.new_base(value, tensor.layout, (False, not array.flags.writeable))
        self._copies.append((array, tensor, value))
        return tensor

    def write_back(self) -> None:
        for array, tensor, before in self._copies:
            if value_of(tensor) is not before and array.flags.writeable:
                array[...] = read(tensor)

    def _apart(self, leaf: Any, roots: dict[int, Tensor]) -> Any:
        """A handle whose memory can be lent. A snapshot's cannot, so it leaves as a copy."""
        if not isinstance(leaf, Tensor):
            return leaf
        if id(leaf) in self._arrays:
            return self._arrays[id(leaf)]
        if _needs_gradient(leaf):
            return leaf
        if is_scalar(leaf):
            return read(leaf)[()]
        if device_of(leaf).name != "cpu" or handles.is_linked(leaf) or watcher():
            return numpy.array(read(leaf))
        root = handles.root_of(leaf)
        if can_lend(root):
            return leaf
        if id(root) not in roots:
            roots[id(root)] = snapshot(root)
        return handles.new_view(roots[id(root)], handles.view_spec(leaf))

    def returned(self, box: list[Any]) -> Any:
        """The result in `box` as the caller gets it. Emptying the box spares new arrays a copy."""
        if not self._gives_arrays or isinstance(box[0], _PLAIN):
            return box.pop()
        if isinstance(box[0], Tensor):
            leaf = self._apart(box.pop(), {})
            return lend(leaf) if _becomes_array(leaf) else leaf
        leaves, structure = trees.flatten(box[0])
        if any(map(trees.is_declared, map(type, leaves))):
            del leaves
            branches = _rebuildable([*box])
            leaves, structure = trees.flatten(box[0], lambda x: id(x) not in branches, deep=True)
        box.clear()
        roots: dict[int, Tensor] = {}
        leaves = [self._apart(leaf, roots) for leaf in leaves]
        arrays = {id(leaf): lend(leaf) for leaf in leaves if _becomes_array(leaf)}
        return structure([arrays.get(id(leaf), leaf) for leaf in leaves])

    def stored(self, tensor: Tensor) -> Any:
        """What to leave in a caller's list or dict in place of a tensor."""
        return self._arrays[id(tensor)] if id(tensor) in self._arrays else self.returned([tensor])


def _rebuildable(items: list[Any]) -> set[int]:
    """The ids of the containers in a result, and of the objects that nothing else holds. Any other
    object must stay itself, and keep its tensors."""
    found: set[int] = set()
    for place, kind in enumerate([*map(type, items)]):
        # Its parent holds it, and so do `items` and the call that counts.
        is_new = sys.getrefcount(items[place]) == 3 and not hasattr(kind, "__del__")
        if trees.is_branch(items[place]) or (is_new and trees.is_declared(kind)):
            children = [*trees.opened(items[place])[1]]  # type: ignore[index]
            found |= {id(items[place]), *_rebuildable(children)}
    return found


def _needs_gradient(tensor: Tensor) -> bool:
    return edge_of(tensor) is not None


def _becomes_array(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not _needs_gradient(leaf)


def _has_whole_steps(array: Array) -> bool:
    return not any(step % array.itemsize for step in array.strides)
