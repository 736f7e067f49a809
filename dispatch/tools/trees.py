"""The one walker of nested tuples, lists and dicts.

A *deep* walk, which is that of users' trees, also opens dataclasses, namespaces, any mapping and
registered classes. It takes the keys of a dict in sorted order, where they have one.
"""

from __future__ import annotations

import contextlib
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import (
    BuiltinFunctionType,
    FunctionType,
    MemberDescriptorType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from dispatch.tools.branches import CONSTANTS
from dispatch.tools.branches import is_branch as is_branch
from dispatch.tools.branches import mapped as mapped
from dispatch.tools.branches import objects_in as objects_in

Opener = Callable[[Any], tuple[Sequence[Any], Any]]
Builder = Callable[[Any, list[Any]], Any]

registered: dict[type, tuple[Opener, Builder]] = {}
by_attributes: set[type] = set()


class Structure(NamedTuple):
    """The shape of a tree. Calling it with leaves builds the tree. A leaf has no kind."""

    kind: Any = None
    keys: tuple[Any, ...] = ()
    children: tuple[Structure, ...] = ()
    # What else a deep walk needs to build it: a registered class's data, or else the keys in their
    # own order, and a mapping's attributes.
    extra: Any = None

    def __call__(self, leaves: Iterable[Any]) -> Any:
        return self._build(iter(leaves))

    def _build(self, leaves: Iterator[Any]) -> Any:
        kind = self.kind
        if kind is None:
            return next(leaves)
        items = [child._build(leaves) for child in self.children]
        if kind in registered:
            return registered[kind][1](self.extra, items)
        if issubclass(kind, tuple | list):
            return kind(*items) if hasattr(kind, "_fields") else kind(items)
        entries = self.entries(items)
        if not _has_attributes(kind):
            return _mapping(kind, entries, self.extra[1] if self.extra else ())
        # No constructor runs: it could check or change what is now a gradient or a sample.
        made = blank(kind)
        for name, item in entries.items():
            object.__setattr__(made, name, item)
        return made

    def entries(self, items: Sequence[Any]) -> dict[Any, Any]:
        """The children by their keys or names, in the order that the original had."""
        entries = dict(zip(self.keys, items, strict=True))
        return {key: entries[key] for key in self.extra[0]} if self.extra else entries

    def _steps(self) -> list[str]:
        if self.kind not in registered and _has_attributes(self.kind):
            return [f".{name}" for name in self.keys]
        if fields := getattr(self.kind, "_fields", None):
            return [f".{name}" for name in fields]
        return [f"[{key!r}]" for key in self.keys or range(len(self.children))]

    def paths(self, root: str) -> list[str]:
        """How each leaf is reached from a tree that is called `root`."""
        if self.kind is None:
            return [root]
        pairs = zip(self._steps(), self.children, strict=True)
        return [path for step, child in pairs for path in child.paths(root + step)]

    def count(self) -> int:  # type: ignore[override]
        return 1 if self.kind is None else sum([child.count() for child in self.children])

    def matched(self, tree: Any, root: str, stands_for_all: Callable[[Any], bool]) -> list[Any]:
        """For each leaf, the entry of another tree at that place. A leaf of that tree may stand for
        a whole branch."""
        if self.kind is None or stands_for_all(tree):
            return [tree] * self.count()
        head, items = opened(tree) or (_LEAF, [])
        is_alike = head.kind is self.kind or {head.kind, self.kind} == {tuple, list}
        is_alike |= head.kind is dict and bool(self.keys)
        if not is_alike or len(items) != len(self.children) or {*head.keys} != {*self.keys}:
            wanted = _described(self, len(self.children))
            found = _described(head, len(items)) if head.kind else f"a {type(tree).__name__}"
            raise ValueError(f"{root} must be {wanted}, got {found}")
        if self.keys:
            items = [*map(dict(zip(head.keys, items, strict=True)).get, self.keys)]
        return [
            entry
            for child, item, step in zip(self.children, items, self._steps(), strict=True)
            for entry in child.matched(item, root + step, stands_for_all)
        ]


_LEAF = Structure()


def blank(kind: type) -> Any:
    """An object with nothing in it, made by no code of its class."""
    makers = (vars(base).get("__new__") for base in kind.__mro__)
    return next(each for each in makers if isinstance(each, BuiltinFunctionType))(kind)


def _mapping(kind: Any, entries: dict[Any, Any], attributes: Iterable[tuple[str, Any]]) -> Any:
    """Only its constructor knows where a mapping keeps its entries, unless it is a dict."""
    if kind is dict:
        return entries
    try:
        made = kind(entries)
    except TypeError:
        made = None
    if made is None or {*made} != {*entries}:
        if not issubclass(kind, dict):
            raise TypeError(f"cannot make a {kind.__name__} from a dict; call ops.tree.register")
        made = blank(kind)
        for key, item in entries.items():
            (OrderedDict if isinstance(made, OrderedDict) else dict).__setitem__(made, key, item)
    for name, item in attributes:
        # What else the constructor has set may be a store of the entries.
        is_setting = type(item) in (*CONSTANTS, FunctionType) or hasattr(item, "__array__")
        if is_setting or name not in getattr(made, "__dict__", ()):
            object.__setattr__(made, name, item)
    return made


def _described(head: Structure, length: int) -> str:
    return f"a {head.kind.__name__} of {list(head.keys) or length}"


def _has_attributes(kind: type) -> bool:
    is_record = hasattr(kind, "__dataclass_fields__") or issubclass(kind, SimpleNamespace)
    return is_record or kind in by_attributes


def is_declared(kind: type) -> bool:
    """Whether a class that is no container makes branches."""
    return kind in registered or _has_attributes(kind)


def opened_by_attributes(tree: Any) -> tuple[Structure, Sequence[Any]]:
    kind = type(tree)
    slots = [
        name
        for base in kind.__mro__
        for name, member in vars(base).items()
        if type(member) is MemberDescriptorType and not name.startswith("__")
    ]
    names = (*getattr(tree, "__dict__", ()), *[name for name in slots if hasattr(tree, name)])
    keys = [name for name in getattr(kind, "__dataclass_fields__", ()) if name in names]
    keys += sorted({*names} - {*keys})
    return Structure(kind, tuple(keys), (), (names, ())), [getattr(tree, name) for name in keys]


def opened(tree: Any) -> tuple[Structure, Sequence[Any]] | None:
    """For a deep walk: a branch's structure, with no children yet, and its items."""
    kind = type(tree)
    if kind in registered:
        items, extra = registered[kind][0](tree)
        return Structure(kind, extra=extra), list(items)
    if kind is tuple or kind is list or (isinstance(tree, tuple) and hasattr(kind, "_fields")):
        return Structure(kind), tree
    if _has_attributes(kind):
        return opened_by_attributes(tree)
    if not isinstance(tree, Mapping):
        return None
    order = keys = list(tree)
    if not isinstance(tree, OrderedDict):
        with contextlib.suppress(TypeError):
            keys = sorted(order)
    held = [pair for pair in getattr(tree, "__dict__", {}).items() if pair[0] not in order]
    held += [("default_factory", tree.default_factory)] if isinstance(tree, defaultdict) else []
    return Structure(kind, tuple(keys), (), (tuple(order), (*held,))), [tree[key] for key in keys]


def _take_apart(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    if not is_branch(tree) or (is_leaf and is_leaf(tree)):
        leaves.append(tree)
        return _LEAF
    keys, items = (tuple(tree), tree.values()) if isinstance(tree, dict) else ((), tree)
    return Structure(type(tree), keys, tuple(_take_apart(item, leaves, is_leaf) for item in items))


def _take_deeply(tree: Any, leaves: list[Any], is_leaf: Callable[[Any], bool] | None) -> Structure:
    found = None if is_leaf and is_leaf(tree) else opened(tree)
    if found is None:
        leaves.append(tree)
        return _LEAF
    kind, keys, _, extra = found[0]
    return Structure(kind, keys, tuple([_take_deeply(x, leaves, is_leaf) for x in found[1]]), extra)


def flatten(
    tree: Any, is_leaf: Callable[[Any], bool] | None = None, *, deep: bool = False
) -> tuple[list[Any], Structure]:
    leaves: list[Any] = []
    return leaves, (_take_deeply if deep else _take_apart)(tree, leaves, is_leaf)


def _items(branch: Any) -> list[Any]:
    return [*branch.values()] if isinstance(branch, dict) else [*branch]


def _holding(tree: Any, new: dict[int, Any], opens: Callable[[Any], bool]) -> dict[int, Any]:
    """By their ids, the branches from which something that `new` changes can be reached."""
    parents: dict[int, list[Any]] = {id(tree): []}
    met, found = [tree], {}
    for branch in met:
        for item in _items(branch) if id(branch) not in new and opens(branch) else ():
            if id(item) not in parents:
                met.append(item)
            parents.setdefault(id(item), []).append(branch)
    changed = [item for item in met if new.get(id(item), item) is not item]
    for item in changed:
        for parent in parents[id(item)]:
            if id(parent) not in found:
                found[id(parent)] = parent
                changed.append(parent)
    return found


def replaced(tree: Any, new: dict[int, Any], opens: Callable[[Any], bool] = is_branch) -> Any:
    """With `new[id(x)]` in place of each `x` that has one. The tree may have any depth, and share
    branches or hold itself, and so does the result. Only branches that must change are copied."""
    old = _holding(tree, new, opens)
    made = new | {key: type(x)() for key, x in old.items() if not isinstance(x, tuple)}

    def renewed(branch: Any) -> list[Any]:
        return [made.get(id(item), item) for item in _items(branch)]

    # A tuple cannot be filled later, so those inside it come first.
    waiting = [each for each in old.values() if isinstance(each, tuple)]
    while waiting:
        if id(last := waiting.pop()) in made:
            continue
        if inner := [item for item in last if id(item) in old and id(item) not in made]:
            waiting += [last, *inner]
        else:
            made[id(last)] = tuple.__new__(type(last), renewed(last))
    for key, branch in old.items():
        if isinstance(branch, dict):
            made[key].update(zip(branch, renewed(branch), strict=True))
        elif isinstance(branch, list):
            made[key].extend(renewed(branch))
    return made.get(id(tree), tree)


def hidden_in(leaf: Any) -> Iterator[Any]:
    """What a leaf of a deep walk holds all the same: in its attributes, their containers and their
    own attributes. Code that it refers to is not searched."""
    waiting, seen = [leaf], {id(leaf)}
    while waiting:
        owner = waiting.pop()
        if isinstance(owner, type | ModuleType) or hasattr(type(owner), "strides"):
            continue
        for item in objects_in([owner, *opened_by_attributes(owner)[1]]):
            if id(item) not in seen:
                seen.add(id(item))
                yield item
                waiting += [] if callable(item) else [item]
