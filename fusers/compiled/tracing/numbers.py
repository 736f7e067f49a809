"""Under the tracer a scalar result is a tensor. This leaves numbers where such were stored."""

from __future__ import annotations

import contextlib
import gc
import types
from collections import deque
from typing import Any

from dispatch.data.scalars import as_numbers
from dispatch.tools import trees

# `get_referrers` compares each reference in the process with each of its arguments.
_FEW = 200


def _replace_in(holder: Any, new: dict[int, Any]) -> None:
    if isinstance(holder, types.CellType):
        holder.cell_contents = new[id(holder.cell_contents)]
        return
    kind = type(holder)
    for slot in [
        x for base in kind.__mro__ if "__slots__" in vars(base) for x in vars(base).values()
    ]:
        with contextlib.suppress(AttributeError, KeyError):
            if type(slot) is types.MemberDescriptorType:
                slot.__set__(holder, new[id(slot.__get__(holder))])
    items: Any = holder
    if not isinstance(holder, list | dict | deque):
        items = vars(holder) if kind.__dictoffset__ else {}
    if isinstance(items, list | dict | deque):
        for key, item in list(items.items() if isinstance(items, dict) else enumerate(items)):
            if id(item) in new:
                items[key] = new[id(item)]


def _is_tuple(item: Any) -> bool:
    return isinstance(item, tuple) and trees.is_branch(item)


def _holders(objects: tuple[Any, ...]) -> list[Any]:
    """All else that refers to one of these."""
    if len(objects) <= _FEW:
        return [each for each in gc.get_referrers(*objects) if each is not objects]
    ids, every = {*map(id, objects)}, gc.get_objects()
    found = [each for each in every if not ids.isdisjoint(map(id, gc.get_referents(each)))]
    return [each for each in found if each is not objects]


def replace_scalars(made: list[Any]) -> None:
    """Wherever one of these tensors is held, put its number. A tuple is replaced in its turn."""
    new = {id(x): number for x in made if (number := as_numbers(x)) is not x}
    # While these live, no other object can take one of their ids.
    old = _scalars = tuple([x for x in made if id(x) in new])
    holders: dict[int, Any] = {}
    while old:
        found = {id(x): x for x in _holders(old) if x is not holders and id(x) not in holders}
        holders |= found
        old = tuple([x for x in found.values() if _is_tuple(x)])
        del found
    tuples = tuple([x for x in holders.values() if _is_tuple(x)])
    new |= zip(map(id, tuples), trees.replaced(tuples, new, _is_tuple), strict=True)
    for holder in holders.values():
        if not isinstance(holder, tuple):
            _replace_in(holder, new)
