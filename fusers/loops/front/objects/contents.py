"""What each live list may hold: what it held at first, and what the nest puts in it.

Lists are told apart by their *origins*: the step that gave one, or the statement that made it. This
is only a guess, which says what code to write. An item of any other sort is left to Python.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

from dispatch import Tensor
from fusers.loops.steps import NumberKind, kind_of
from fusers.loops.terms import DEEPEST, PYTHON, PYTHON_TYPES

_MOST_SCANNED, _MOST_ROWS, _LONGEST_TUPLE = 1 << 14, 8, 16


class Sort(NamedTuple):
    """By its `form`: a "number", whose `detail` is its flavour and type; a "list", with its origin;
    a "tuple", with an origin for each place; or some "other" thing, with its name."""

    form: str
    detail: Any


def _rank(sort: Sort) -> tuple[str, str]:
    is_named = sort.form in ("number", "other")
    return sort.form, str(sort.detail if is_named else sort.form == "tuple" and len(sort.detail))


def _some(items: Any, count: int) -> list[Any]:
    """About so many, and those that `Holding` looks at."""
    last = len(items) - 1
    return [*items[:: last // count + 1], items[last // 2], items[last]] if items else []


class Contents:
    def __init__(self) -> None:
        self._sorts: dict[Hashable, dict[Sort, None]] = {}
        self.count = 0
        # The types of the items that the nest stores.
        self.stored: set[type] = set()

    def of(self, origins: Iterable[Hashable]) -> list[Sort]:
        """In an order that gives the same code in every process."""
        found = {sort for each in origins for sort in self._sorts.get(each, ())}
        return sorted(found, key=_rank)

    def add(self, origins: Iterable[Hashable], *sorts: Sort) -> None:
        for origin in origins:
            known = self._sorts.setdefault(origin, {})
            self.count += len({*sorts} - known.keys())
            known.update(dict.fromkeys(sorts))

    def scan(self, origin: Hashable, items: Any, seen: set[tuple[int, type]]) -> bool:
        """Note what an input holds, here and in `seen`. False if that is any "other" thing."""
        return self._scan(origin, items, 0, seen) if type(items) is list else True

    def _scan(self, origin: Hashable, items: Any, depth: int, seen: set[tuple[int, type]]) -> bool:
        is_plain, whole, items = True, items, _some(items, _MOST_SCANNED >> 3 * depth)
        self.add([origin])
        for kind, example in dict(zip(map(type, items), items, strict=True)).items():
            seen.add((depth, kind))
            number = kind_of(example) if kind.__module__ != "builtins" else None
            if kind in PYTHON_TYPES:
                self.add([origin], Sort("number", (PYTHON, PYTHON_TYPES[kind])))
            elif isinstance(number, NumberKind) and not isinstance(example, Tensor):
                self.add([origin], Sort("number", number[:2]))
            elif kind in (list, tuple) and depth + 1 < DEEPEST:
                inner = [x for x in (example, *_some(whole, _MOST_ROWS)) if type(x) is kind]
                is_plain &= all([self._inner(origin, each, depth + 1, seen) for each in inner])
            else:
                self.add([origin], Sort("other", kind.__name__))
                is_plain = False
        return is_plain

    def _inner(self, origin: Hashable, items: Any, depth: int, seen: set[tuple[int, type]]) -> bool:
        if type(items) is list:
            self.add([origin], Sort("list", (origin, "row")))
            return self._scan((origin, "row"), items, depth, seen)
        places = tuple((origin, len(items), k) for k in range(min(len(items), _LONGEST_TUPLE)))
        is_short = len(items) <= _LONGEST_TUPLE
        self.add([origin], Sort("tuple", places) if is_short else Sort("other", "long tuple"))
        seen.update((depth, type(each)) for each in _some(items, 1))
        pairs = zip(places, items, strict=False)
        return all([self._scan(key, [each], depth, seen) for key, each in pairs]) and is_short
