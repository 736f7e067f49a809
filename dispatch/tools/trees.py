"""The one walker of nested tuples, lists and dicts."""

from __future__ import annotations

from collections import deque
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


def _take_apart(tree: Any, leaves: list[Any]) -> Structure:
    kind = type(tree)
    if kind is dict or kind.__name__ == "OrderedDict":
        return Structure(kind, tuple(tree), tuple(_take_apart(v, leaves) for v in tree.values()))
    if kind in (tuple, list) or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return Structure(kind, (), tuple(_take_apart(item, leaves) for item in tree))
    leaves.append(tree)
    return _LEAF


def flatten(tree: Any) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, _take_apart(tree, leaves)


# A long list of numbers or strings is common, and is passed over at the speed of C.
_CONSTANTS = frozenset({bool, int, float, complex, str, type(None)})


def _is_branch(item: Any) -> bool:
    kind = type(item)
    return kind in (list, tuple, dict, deque) or (
        isinstance(item, tuple) and hasattr(kind, "_fields")
    )


def _children(branch: Any) -> Iterable[Any]:
    """A branch's items, or nothing if all of them are constants."""
    items = branch.values() if isinstance(branch, dict) else branch
    return () if _CONSTANTS.issuperset(map(type, items)) else items


def objects_in(tree: Any, is_branch: Callable[[Any], bool] = _is_branch) -> Iterator[Any]:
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
    if not _is_branch(tree):
        return function(tree)
    kind, old = type(tree), _children(tree)
    new = [mapped(function, each) for each in old]
    if all(a is b for a, b in zip(old, new, strict=True)):
        return tree
    if kind is dict:
        return dict(zip(tree, new, strict=True))
    return kind(*new) if hasattr(kind, "_fields") else kind(new)
