"""The results of a call that borrowed NumPy arrays, given back as arrays."""

from __future__ import annotations

import contextlib
import sys
from typing import Any

import numpy

from dispatch import Tensor
from dispatch.autograd.node import edge_of
from dispatch.data.sharing import can_lend, lend
from dispatch.tensor import (
    device_of,
    is_scalar,
    read,
    snapshot,
)
from dispatch.tools import trees
from dispatch.tools.watch import watcher
from functionalize import handles
from fusers.compiled.borrowing import Borrowing

_PLAIN = (numpy.ndarray, numpy.generic, int, float, type(None))


class Borrowed(Borrowing):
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
        leaves, structure = _taken_apart(box)
        box.clear()
        roots: dict[int, Tensor] = {}
        leaves = [self._apart(leaf, roots) for leaf in leaves]
        arrays = {id(leaf): lend(leaf) for leaf in leaves if _becomes_array(leaf)}
        return structure([arrays.get(id(leaf), leaf) for leaf in leaves])

    def stored(self, tensor: Tensor) -> Any:
        """What to leave in a caller's list or dict in place of a tensor."""
        return self._arrays[id(tensor)] if id(tensor) in self._arrays else self.returned([tensor])


def _taken_apart(box: list[Any]) -> tuple[list[Any], Any]:
    """The leaves of the result in `box`, and what makes its like from others."""
    if type(box[0]) is tuple and all(isinstance(each, (Tensor, *_PLAIN)) for each in box[0]):
        return [*box[0]], tuple
    if any(map(trees.is_declared, map(type, trees.objects_in(box[0], trees.is_branch)))):
        # Objects in a cycle, or too deep, stay themselves.
        with contextlib.suppress(RecursionError):
            branches = _rebuildable([*box])
            return trees.flatten(box[0], lambda x: id(x) not in branches, deep=True)
    result = box[0]
    old = [*trees.objects_in(result, trees.is_branch)]
    return old, lambda new: trees.replaced(result, dict(zip(map(id, old), new, strict=True)))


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
