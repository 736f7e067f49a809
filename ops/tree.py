"""Trees of arrays: nested tuples, lists, mappings, dataclasses and registered classes.

Every transform takes them. None is a branch with nothing in it.
"""

from __future__ import annotations

import builtins
import itertools
from collections.abc import Callable
from typing import Any

import numpy

from dispatch.autograd.recording import is_array, is_number
from dispatch.data.scalars import as_numbers
from dispatch.tools import trees
from ops._core.base import Tensor
from ops._core.convert import as_tensor, cast, copy
from ops._primitives.creation import zeros
from ops._primitives.joining import join

__all__ = ["leaves", "map", "ravel", "register"]

IsLeaf = Callable[[Any], bool] | None


def leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves in order. A dict's keys are taken sorted, and None is left out."""
    return [leaf for leaf in trees.flatten(tree, is_leaf, deep=True)[0] if leaf is not None]


def map(function: Callable[..., Any], tree: Any, *others: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree of `function(leaf, *the others' entries at that place)`.

    None stays None. A leaf that is no array stays as it is where another tree has None, as a
    gradient has for it.
    """
    found, structure = trees.flatten(tree, is_leaf, deep=True)
    try:
        entries = [structure.matched(each, "the other tree", lambda _: False) for each in others]
    except ValueError as error:
        raise ValueError(f"tree.map: {error}") from None

    def result(leaf: Any, *rest: Any) -> Any:
        if leaf is None:
            return function(leaf, *rest) if is_leaf and is_leaf(leaf) else None
        is_setting = not is_array(leaf) and any(each is None for each in rest)
        return leaf if is_setting else function(leaf, *rest)

    return structure(builtins.map(result, found, *entries))


def ravel(tree: Any) -> tuple[Tensor, Callable[[Any], Any]]:
    """The tree's arrays and floating numbers as one vector, and the function that makes such a
    tree of a vector. Both can be differentiated."""
    found, structure = trees.flatten(tree, deep=True)
    places = [place for place, leaf in enumerate(found) if is_array(leaf)]
    tensors = [as_tensor(found[place]) for place in places]
    forms = [(x.shape, x.dtype, is_number(found[k])) for k, x in zip(places, tensors, strict=True)]
    cuts = list(itertools.accumulate([each.size for each in tensors], initial=0))
    settings = [None if is_array(leaf) else leaf for leaf in found]
    is_mixed = len({each.dtype for each in tensors}) > 1

    def unravel(vector: Any) -> Any:
        vector, items = as_tensor(vector), list(settings)
        if vector.shape != (cuts[-1],):
            raise ValueError(
                f"tree.ravel: expected a vector of {cuts[-1]}, got shape {vector.shape}"
            )
        for place, (shape, dtype, number), start, stop in zip(
            places, forms, cuts, cuts[1:], strict=False
        ):
            item = copy(vector[start:stop]).reshape(shape)
            if is_mixed:
                item = cast(item if dtype.kind == "c" else item.real, dtype)
            items[place] = as_numbers(item[()]) if number else item
        return structure(items)

    if not tensors:
        return zeros(0, numpy.float64), unravel
    return join([each.reshape(-1) for each in tensors], 0), unravel


def register(kind: type, flatten: trees.Opener | None = None, unflatten: Any = None) -> Any:
    """Make a class a branch. `flatten(x)` gives `(children, data)`, and `unflatten(data, children)`
    an object again. Without them its children are its attributes, and this is a decorator too."""
    if not isinstance(kind, type) or issubclass(kind, Tensor | numpy.ndarray):
        raise TypeError(f"tree.register: expected a class that is no array, got {kind!r}")
    if flatten is unflatten is None:
        trees.by_attributes.add(kind)
    elif callable(flatten) and callable(unflatten):
        trees.registered[kind] = flatten, unflatten
    else:
        raise TypeError("tree.register: give both flatten and unflatten, or neither")
    return kind
