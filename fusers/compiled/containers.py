"""Passes other tensors in place of a call's arrays, and carries changes to containers back."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from dispatch import Tensor
from dispatch.data.scalars import as_numbers, is_own_scalar
from dispatch.tools.trees import is_branch, objects_in, replaced
from fusers.compiled.signature import is_borrowable


def _items(tree: Any) -> list[Any]:
    return [*tree.values()] if isinstance(tree, dict) else [*tree]


def _contents(tree: Any) -> list[Any]:
    return [*tree, *tree.values()] if isinstance(tree, dict) else [*tree]


def _same(a: list[Any], b: list[Any]) -> bool:
    return len(a) == len(b) and all(x is y for x, y in zip(a, b, strict=True))


def _like(tree: Any, items: list[Any]) -> Any:
    """A container of the same kind with these items: `tree` itself if it has them already."""
    if _same(items, _items(tree)):
        return tree
    if isinstance(tree, dict):
        return type(tree)(zip(tree, items, strict=True))
    return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)


def swapped_if_flat(args: tuple[Any, ...], tensors: Iterable[Tensor]) -> tuple[Any, ...] | None:
    """As `Passed.args`, where all are arrays or plain numbers and so nothing is carried back."""
    rest, found = iter(tensors), []
    for each in args:
        if type(each) in (int, float):
            found.append(each)
        elif is_borrowable(each):
            found.append(next(rest))
        else:
            return None
    return tuple(found)


class Passed:
    """`args` and `kwargs`, with `tensors` in place of their tensors and arrays, in order."""

    def __init__(
        self, args: tuple[Any, ...], kwargs: dict[str, Any], tensors: Iterable[Tensor]
    ) -> None:
        self._rest = iter(tensors)
        self._copies: dict[int, Any] = {}
        # By the id of each container that is passed: it, its original, and what it held.
        self._passed: dict[int, tuple[Any, Any, list[Any]]] = {}
        self.args = tuple(map(self._swapped, args))
        self.kwargs = {name: self._swapped(value) for name, value in kwargs.items()}

    def _swapped(self, tree: Any) -> Any:
        if isinstance(tree, Tensor) or is_borrowable(tree) or is_own_scalar(tree):
            return next(self._rest)
        if not is_branch(tree):
            return tree
        copy = _like(tree, [self._swapped(item) for item in _items(tree)])
        copy = self._copies.setdefault(id(tree), copy)
        self._passed[id(copy)] = (copy, tree, _contents(copy))
        return copy

    def _changed(self) -> list[tuple[Any, Any]]:
        return [
            (copy, original)
            for copy, original, before in self._passed.values()
            if not _same(_contents(copy), before)
        ]

    def has_changed(self) -> bool:
        return bool(self._changed())

    def original(self, item: Any) -> Any:
        """The caller's container that this one was passed for, or else the item itself."""
        return self._passed[id(item)][1] if id(item) in self._passed else item

    def restored(self, tree: Any, restore: Callable[[Tensor], Any] | None = None) -> Any:
        """A tree in the caller's terms. `restore` does that for one tensor."""
        if restore is None and all(copy is given for copy, given, _ in self._passed.values()):
            return tree
        new = {key: given for key, (_, given, _) in self._passed.items()}
        if restore:
            leaves = objects_in(tree, lambda item: is_branch(item) and id(item) not in new)
            new |= {id(x): restore(x) for x in leaves if isinstance(x, Tensor)}
        return replaced(tree, new)

    def copy_back(self, restore: Callable[[Tensor], Any]) -> None:
        for copy, original in self._changed():
            if copy is original and restore is as_numbers:
                continue
            items = [as_numbers(self.restored(item, restore)) for item in _items(copy)]
            if isinstance(copy, dict):
                pairs = list(zip(copy, items, strict=True))
                original.clear()
                original.update(pairs)
            else:
                original[:] = items
