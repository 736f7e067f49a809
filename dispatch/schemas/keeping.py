"""Arguments of any type, kept as they were at a call for backward or for a view to use later."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy

from dispatch.tensor import Tensor, freeze, is_scalar, snapshot
from dispatch.tools.trees import objects_in

_CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes, slice})


def kept(value: Any) -> Any:
    """An equal value that no later change to this one reaches.

    Data is copied. What is known by its identity, such as a function, a class, a sentinel or the
    owner of a resource, stays itself.
    """
    return _kept(value, {})


def _kept(value: Any, made: dict[int, Any]) -> Any:
    kind = type(value)
    if kind in _CONSTANTS:
        return value
    if id(value) in made:
        return made[id(value)]
    if isinstance(value, Tensor):
        return value if is_scalar(value) else freeze(snapshot(value))
    if isinstance(value, numpy.ndarray):
        return made.setdefault(id(value), value.copy("K"))
    if kind is tuple or (isinstance(value, tuple) and hasattr(kind, "_fields")):
        return tuple.__new__(kind, [_kept(item, made) for item in value])
    if isinstance(value, list | dict):
        twin: Any = made.setdefault(id(value), copy.copy(value))
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            twin[key] = _kept(item, made)
        return twin
    if isinstance(value, ModuleType) or hasattr(kind, "__del__"):
        return value
    try:
        return _kept_object(value, made)
    except (TypeError, copy.Error):
        # It refuses to be copied, as locks and files do.
        return value


def _kept_object(value: Any, made: dict[int, Any]) -> Any:
    attributes = getattr(value, "__dict__", None)
    is_random = type(value).__module__.startswith(("numpy.random", "random"))
    # With no attributes to go by, a value that cannot be hashed is one that can change.
    if is_random or (not attributes and type(value).__hash__ is None):
        return made.setdefault(id(value), copy.deepcopy(value))
    if not attributes:
        return value
    twin = made.setdefault(id(value), copy.copy(value))
    if twin is not value and vars(twin) is not attributes:
        vars(twin).update({name: _kept(item, made) for name, item in attributes.items()})
    return twin


def tensors_in(value: Any) -> Iterator[Tensor]:
    """The tensors in nested tuples, lists and dicts, and in any subclass of those."""
    found = objects_in(value, lambda item: isinstance(item, tuple | list | dict))
    return (item for item in found if isinstance(item, Tensor))
