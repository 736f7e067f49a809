"""What a `for` goes over, as a sequence: Python and compiled code can go on from any item."""

from __future__ import annotations

import itertools
import math
import operator
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from dispatch import Tensor

FORMS: dict[Any, str] = {
    enumerate: "enumerate",
    zip: "zip",
    reversed: "reversed",
    itertools.product: "product",
    numpy.ndindex: "ndindex",
}
NAMES = frozenset(FORMS.values())


class Walk:
    """`enumerate(items[0], items[1])`, `zip(*items)`, `reversed(items[0])` or `product(*items)`."""

    def __init__(self, form: str, items: tuple[Any, ...]) -> None:
        self.form, self.items = form, items

    def __len__(self) -> int:
        if self.form in ("zip", "product"):
            sizes = map(len, self.items)
            return min(sizes) if self.form == "zip" else math.prod(sizes)
        return len(self.items[0])

    def __iter__(self) -> Iterator[Any]:
        return from_place(self, 0)


def _combination(parts: tuple[Any, ...], place: int) -> tuple[Any, ...]:
    found = []
    for each in reversed(parts):
        place, own = divmod(place, len(each))
        found.append(each[own])
    return tuple(reversed(found))


def from_place(items: Any, place: int) -> Iterator[Any]:
    """The items from this one on. If a frame of ours read a tensor's, it would be no number."""
    if items is None:
        return itertools.repeat(None)
    if type(items) is range:
        return iter(items[place:])
    if type(items) in (list, tuple, str, bytes):
        rest: Any = iter(items)
        rest.__setstate__(place)
        return rest
    if type(items) is not Walk:
        return map(operator.getitem, itertools.repeat(items), range(place, len(items)))
    first = items.items[0]
    if items.form == "enumerate":
        return enumerate(from_place(first, place), items.items[1] + place)
    if items.form == "zip":
        return zip(*[from_place(each, place) for each in items.items], strict=False)
    if items.form == "reversed":
        return map(operator.getitem, itertools.repeat(first), range(len(first) - 1 - place, -1, -1))
    if not place:
        return itertools.product(*items.items)
    return map(_combination, itertools.repeat(items.items), range(place, len(items)))


def is_sequence(value: Any) -> bool:
    kind = type(value)
    if kind is range:
        return max(abs(value.start), abs(value.stop)) < sys.maxsize // 2
    if kind is numpy.ndarray or isinstance(value, Tensor):
        return bool(value.ndim)
    return kind is tuple or kind is list or kind is Walk or kind is str or kind is bytes


def _parts(form: str, args: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, ...] | None:
    if form == "enumerate" and 1 <= len(args) + len(options) <= 2 and options.keys() <= {"start"}:
        items, start, *_ = (*args, *options.values(), 0)
        return (items, start) if args and is_sequence(items) and type(start) is int else None
    if form == "ndindex" and not options:
        shape = args[0] if len(args) == 1 and type(args[0]) is tuple else args
        if not all(type(size) is int and size >= 0 for size in shape):
            return None
        args = tuple(map(range, shape))
    if not (args and all(map(is_sequence, args))):
        return None
    if form == "zip" and options.keys() <= {"strict"}:
        is_even = len(set(map(len, args))) == 1 and not {list, Walk} & {*map(type, args)}
        return args if is_even or not options.get("strict") else None
    if options or form == "enumerate":
        return None
    if form == "reversed":
        return args if len(args) == 1 and type(args[0]) not in (list, Walk) else None
    # `product` reads all its items before the first trip.
    are_fixed = all(type(each) in (range, tuple) for each in args)
    return args if are_fixed and math.prod(map(len, args)) < sys.maxsize else None


def _walk(form: str, args: tuple[Any, ...], options: dict[str, Any]) -> Walk | None:
    parts = _parts(form, args, options)
    return Walk("product" if form == "ndindex" else form, parts) if parts else None


def walked(function: Callable[..., Any]) -> Callable[..., Any]:
    """For one of `NAMES` that is called in the head of a `for`: it gives a Walk where it can."""
    form = FORMS.get(function) if type(function) is type else None
    if form is None:
        return function
    return lambda *args, **options: (
        function(*args, **options) if (found := _walk(form, args, options)) is None else found
    )
