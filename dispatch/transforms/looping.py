"""Runs a function for one sample at a time: the way of whatever has no batching rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy

from dispatch.autograd.node import zeros
from dispatch.kernels.transforming import level_of
from dispatch.levels import BatchError
from dispatch.operators import ROLES
from dispatch.storage import get_device
from dispatch.tensor import (
    Tensor,
    freeze,
    from_array,
    is_readonly,
    is_scalar,
    read,
    snapshot,
    value_of,
)
from dispatch.tools import trees
from dispatch.tools.callers import users_line


def stacked(pieces: Sequence[Any]) -> Any:
    """Along a new first axis. Each keeps the order of its own axes in memory."""
    return ROLES.concatenate(tuple([piece[None] for piece in pieces]), 0)


def _item(whole: Any, number: int, like: Tensor) -> Any:
    # An empty batch is run once on zeros, for the shapes of the results.
    item = whole[number, ...] if len(whole) else zeros(like.layout, get_device(like.device))
    return ROLES.convert(item, like.layout.compact())


def _differ(name: str, what: str) -> BatchError:
    return BatchError(
        f"vmap: {name} gives {what} for different samples, at {users_line()}. Keep shapes the same "
        "for all: choose with ops.where in place of a mask, or pad"
    )


def _joined(level: Any, name: str, items: Sequence[Any], boxes_numbers: bool) -> Any:
    """One result, from that of each sample."""
    first, numbers = (
        items[0],
        (numpy.number, numpy.bool, *(float, complex, numpy.ndarray) * boxes_numbers),
    )
    if not all(isinstance(each, (Tensor, *numbers)) for each in items):
        is_plain = not isinstance(first, Tensor | numpy.ndarray)
        if is_plain and all(type(each) is type(first) and each == first for each in items):
            return first
        if not (boxes_numbers and all(isinstance(each, int) for each in items)):
            level.leaving("read")
    host = get_device(None)
    pieces = [x if isinstance(x, Tensor) else from_array(x, host, False) for x in items]
    if len(shapes := {piece.shape for piece in pieces}) > 1:
        raise _differ(name, "shapes {} and {}".format(*shapes))
    is_number = is_scalar(first) if isinstance(first, Tensor) else numpy.isscalar(first)
    return level.sample(stacked(pieces)[: level.size], is_number)


class Copies:
    """Private copies of the tensors among some leaves, to tell which of them a function writes."""

    def __init__(self, leaves: Sequence[Any], copy: Callable[[Any], Any]) -> None:
        distinct = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor)}
        self.originals = list(distinct.values())
        copies = {key: copy(leaf) for key, leaf in distinct.items()}
        self.tensors = list(copies.values())
        self._before = [snapshot(each) for each in self.tensors]
        self.leaves = [copies.get(id(leaf), _read_only(leaf)) for leaf in leaves]

    def written(self) -> set[int]:
        return {k for k, each in enumerate(self.tensors) if not _is_same(each, self._before[k])}

    def place_of(self, item: Any) -> int | None:
        return next((k for k, each in enumerate(self.tensors) if each is item), None)


def _is_same(tensor: Any, before: Any) -> bool:
    """A tensor also gets a new value when it shares its memory, as with SciPy."""
    if value_of(tensor) is value_of(before):
        return True
    pair = tensor, before
    if any(level_of(each) or each.requires_grad or each.device == "meta" for each in pair):
        return False
    return bool(read(tensor).tobytes() == read(before).tobytes())


def _read_only(leaf: Any) -> Any:
    if not isinstance(leaf, numpy.ndarray):
        return leaf
    view = leaf.view()
    view.flags.writeable = False
    return view


def _flagged_like(copy: Any, tensor: Tensor) -> Any:
    return freeze(copy, is_scalar(tensor)) if is_readonly(tensor) else copy


def _as_it_is_now(result: Any, arguments: Copies) -> Any:
    """A function may give its result in a buffer that its next call overwrites."""
    if not isinstance(result, Tensor):
        return result.copy("K") if isinstance(result, numpy.ndarray) else result
    is_argument = any(arguments.place_of(each) is not None for each in (result, result.base))
    return result if is_argument or is_scalar(result) else snapshot(result)


def deepest_level(tree: Any) -> Any:
    leaves = trees.flatten(tree, deep=True)[0]
    levels = [level for x in leaves if isinstance(x, Tensor) and (level := level_of(x))]
    return max(levels, key=lambda level: level.depth, default=None)


def looped(
    level: Any, function: Callable[..., Any], args: Any, name: str, boxes_numbers: bool = True
) -> Any:
    """`function(*args)` for each sample of a `Batch`. It may write to its arguments.

    With `boxes_numbers`, Python numbers and NumPy's arrays among the results become tensors.
    """
    leaves, rebuild = trees.flatten(args, deep=True)
    wholes = {
        id(leaf): level.whole(leaf) if level.has(leaf) else snapshot(leaf)
        for leaf in leaves
        if isinstance(leaf, Tensor)
    }

    def run(number: int) -> tuple[Copies, list[Any], trees.Structure]:
        def item(leaf: Tensor) -> Any:
            whole = wholes[id(leaf)]
            found = _item(whole, number, leaf) if level.has(leaf) else snapshot(whole)
            return _flagged_like(found, leaf)

        copies = Copies(leaves, item)
        results, structure = trees.flatten(function(*rebuild(copies.leaves)), deep=True)
        return copies, [_as_it_is_now(each, copies) for each in results], structure

    given, found, structures = zip(*map(run, range(max(level.size, 1))), strict=True)
    if (inner := deepest_level(found)) and inner.depth >= level.depth:
        level.leaving("read")
    if any(each != structures[0] for each in structures):
        raise _differ(name, "different numbers of results")
    first, results = given[0], []
    for items in zip(*found, strict=True):
        if (place := first.place_of(items[0])) is not None:
            # An argument that comes back, as `out` does, is still that argument.
            results.append(first.originals[place])
            continue
        result = _joined(level, name, items, boxes_numbers)
        # A write to what would have been a view could not reach its base.
        is_view = first.place_of(getattr(items[0], "base", None)) is not None
        results.append(freeze(result) if is_view else result)
    for place in sorted(set.union(*[copies.written() for copies in given])):
        items = tuple([copies.tensors[place] for copies in given])
        first.originals[place][...] = _joined(level, name, items, False)
    return structures[0](results)
