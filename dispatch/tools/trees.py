"""The one walker of nested tuples, lists and dicts."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple


class Structure(NamedTuple):
    """The hashable shape of a tree. Calling it with leaves builds the tree. A leaf has no kind."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()

    def __call__(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        if self.kind is None:
            return next(leaves)
        items = [child._build(leaves) for child in self.children]
        if issubclass(self.kind, dict):
            return self.kind(zip(self.keys, items, strict=True))
        return self.kind(*items) if hasattr(self.kind, "_fields") else self.kind(items)


_LEAF = Structure()


def is_branch(tree: Any) -> bool:
    kind = type(tree)
    return kind in (tuple, list, dict, OrderedDict) or (
        isinstance(tree, tuple) and hasattr(kind, "_fields")
    )


def _take_apart(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    if not is_branch(tree) or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return _LEAF
    keys, items = (tuple(tree), tree.values()) if isinstance(tree, dict) else ((), tree)
    return Structure(type(tree), keys, tuple(_take_apart(item, leaves, is_leaf) for item in items))


def flatten(tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves, is_leaf)


# A long list of numbers or strings is common, and is passed over at the speed of C.
_CONSTANTS = frozenset({bool, int, float, complex, str, type(None)})


def _is_container(item: Any) -> bool:
    return is_branch(item) or type(item) is deque


def _children(branch: Any) -> Iterable[Any]:
    """A branch's items, or nothing if all of them are constants."""
    items = branch.values() if isinstance(branch, dict) else branch
    return () if _CONSTANTS.issuperset(map(type, items)) else items


def objects_in(tree: Any, is_branch: Callable[[Any], bool] = _is_container) -> Iterator[Any]:
    """The leaves that are not constants, in no fixed order, however deep or circular the tree."""
    waiting, seen = [tree], set()
    while waiting:
        item = waiting.pop()
        if not is_branch(item):
            if type(item) not in _CONSTANTS:
                yield item
        elif id(item) not in seen:
            seen.add(id(item))
            waiting += _children(item)


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The tree with `function` applied to its leaves. It must leave constants as they are.

    A branch in which nothing changes stays the very same object, which matters to an array of
    objects.
    """
    if not _is_container(tree):
        return function(tree)
    kind, old = type(tree), _children(tree)
    new = [mapped(function, each) for each in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return tree
    if isinstance(tree, dict):
        return kind(zip(tree, new, strict=True))
    return kind(*new) if hasattr(kind, "_fields") else kind(new)
