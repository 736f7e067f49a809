"""The state that `checkpoint` is passed: a graph of containers and objects, with tensors in it.

A second run gets a copy, and so may change it as the first did. Unlike a tree it may have cycles,
and the objects of any ordinary class are part of it.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Container, Iterator, Sequence
from types import MethodType, SimpleNamespace
from typing import Any

import numpy

from dispatch.reads import kinds
from dispatch.reads.values import token_of
from dispatch.tensor import Tensor, is_scalar, snapshot, value_of
from dispatch.tools import trees

# A class that nobody registered may hold a data set, which is guarded and not copied.
_LONGEST_COPIED = 1000

# Numbers each path from the start of a state, by the number of its parent and its last key.
Paths = dict[tuple[int, Any], int]


def kept(leaf: Any) -> Any:
    if isinstance(leaf, Tensor):
        return leaf if is_scalar(leaf) else snapshot(leaf)
    return leaf.copy("K") if isinstance(leaf, numpy.ndarray) else leaf


def _is_ordinary(kind: type) -> bool:
    """Whether its objects are no more than their attributes."""
    return not hasattr(kind, "__del__") and all(
        kinds.kind_of(base) is kinds.Kind.CLASS
        and (not kinds.is_standard(base.__module__) or base.__name__ in ("ABC", "Generic"))
        for base in kind.__mro__[:-1] or [object]
    )


def _opened(item: Any) -> tuple[trees.Structure, Sequence[Any]] | None:
    if type(item) is MethodType:
        return trees.Structure(MethodType), [item.__func__, item.__self__]
    if isinstance(item, Tensor | numpy.ndarray) or token_of(item) is not None:
        return None
    if type(item) not in trees.registered and _is_ordinary(type(item)):
        return trees.opened_by_attributes(item)
    is_opened = type(item) in trees.registered or type(item) is SimpleNamespace
    return trees.opened(item) if is_opened or trees.is_branch(item) else None


def _is_large(item: Any) -> bool:
    if isinstance(item, numpy.ndarray) or (isinstance(item, Tensor) and value_of(item).is_shared):
        return item.size > _LONGEST_COPIED
    return trees.is_branch(item) and len(item) > _LONGEST_COPIED


def _holds_objects(item: Any) -> bool:
    """A copy of such an array would share them, with nothing to guard them."""
    return isinstance(item, numpy.ndarray) and item.dtype.hasobject


class State:
    """A state as it is now.

    `arrays` are those that a copy has of its own. `roots` lead to all that a copy shares with the
    original, each by the name of the attribute that holds it. What is `fixed`, by its id, is
    left out. States that share their `numbering` give one path one number.
    """

    def __init__(
        self, start: Any, fixed: Container[int] = (), numbering: Paths | None = None
    ) -> None:
        self.start, self.numbering = start, {} if numbering is None else numbering
        self.parts: dict[int, tuple[Any, trees.Structure, Sequence[Any]]] = {}
        self.arrays: dict[int, Any] = {}
        self.paths: dict[int, int] = {}
        self.roots: list[Any] = []
        waiting: list[tuple[Any, int, list[Any], bool]] = [(start, -1, self.roots, False)]
        for item, path, shared, is_undeclared in waiting:
            if id(item) in self.parts or id(item) in self.arrays or id(item) in fixed:
                continue
            if (is_undeclared and _is_large(item)) or _holds_objects(item):
                shared.append(item)
            elif isinstance(item, Tensor | numpy.ndarray):
                self.arrays[id(item)], self.paths[id(item)] = item, path
            elif found := _opened(item):
                self.parts[id(item)] = item, found[0], list(found[1])
                waiting += self._below(item, *found, path, shared, is_undeclared)
            elif token_of(item) is None:
                shared.append(item)

    def _below(
        self,
        item: Any,
        head: trees.Structure,
        items: Sequence[Any],
        path: int,
        shared: list[Any],
        is_undeclared: bool,
    ) -> Iterator[tuple[Any, int, list[Any], bool]]:
        is_object = not trees.is_branch(item) and head.kind is not MethodType
        by_name = SimpleNamespace()
        if is_object or hasattr(item, "_fields"):
            self.roots += [head.kind, by_name]
        if head.kind in trees.registered:
            shared.append(deque([head.extra]))
        shared += [key for key in head.keys if token_of(key) is None]
        is_undeclared |= is_object and not trees.is_declared(head.kind)
        for key, each in zip(head.keys or range(len(items)), items, strict=True):
            held = vars(by_name).setdefault(str(key), []) if is_object and head.keys else shared
            number = self.numbering.setdefault((path, key), len(self.numbering))
            yield each, number, held, is_undeclared

    def is_intact(self, part: int) -> bool:
        """Whether a container or an object still holds what it did."""
        item, head, items = self.parts[part]
        now, held = _opened(item) or (trees.Structure(), ())
        return (head.keys, [*map(id, items)]) == (now.keys, [*map(id, held)])

    def kept_arrays(self) -> dict[int, Any]:
        return {key: kept(each) for key, each in self.arrays.items()}

    def tensors(self) -> dict[int, Tensor]:
        return {self.paths[key]: x for key, x in self.arrays.items() if isinstance(x, Tensor)}

    def copy(self, given: dict[int, Any]) -> Any:
        """`given` has, by the ids of some parts and arrays, what stands for them in the copy."""
        made, unfilled = dict(given), list[int]()
        start = self._copied(self.start, made, unfilled)
        for part in unfilled:
            _, head, items = self.parts[part]
            _fill(made[part], head, [self._copied(each, made, unfilled) for each in items])
        return start

    def _copied(self, item: Any, made: dict[int, Any], unfilled: list[int]) -> Any:
        if id(item) in made or id(item) not in self.parts:
            return made.get(id(item), item)
        _, head, items = self.parts[id(item)]
        if head.kind in trees.registered or head.kind is MethodType or isinstance(item, tuple):
            made[id(item)] = _built(head, [self._copied(each, made, unfilled) for each in items])
        else:
            # It is filled later, since what it holds may hold it in turn.
            made[id(item)] = trees.blank(head.kind)
            unfilled.append(id(item))
        return made[id(item)]


def _built(head: trees.Structure, items: list[Any]) -> Any:
    if head.kind is MethodType:
        return MethodType(*items)
    return head._replace(children=(trees.Structure(),) * len(items))(items)


def _fill(target: Any, head: trees.Structure, items: list[Any]) -> None:
    if isinstance(target, list):
        target += items
        return
    entries = head.entries(items)
    if isinstance(target, dict):
        target.update(entries)
        return
    for name, item in entries.items():
        object.__setattr__(target, name, item)
