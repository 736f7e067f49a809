"""Under the tracer a scalar result is a tensor. This leaves numbers where such were stored."""

from __future__ import annotations

import contextlib
import gc
import types
from collections import deque
from typing import Any

from dispatch.data.scalars import as_numbers
from dispatch.tools import trees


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


def replace_scalars(made: list[Any]) -> None:
    """Wherever one of these tensors is held, put its number. A tuple is replaced in its turn."""
    new = {id(x): number for x in made if (number := as_numbers(x)) is not x}
    old = tuple([x for x in made if id(x) in new])
    while old:
        holders = [each for each in gc.get_referrers(*old) if each is not old]
        for holder in holders:
            if not isinstance(holder, tuple):
                _replace_in(holder, new)
        old = tuple([x for x in holders if isinstance(x, tuple) and trees.is_branch(x)])
        new = {id(x): tuple.__new__(type(x), [new.get(id(item), item) for item in x]) for x in old}
        del holders
