"""Arguments by the names that their caller knows, for warnings and `debug_info`."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy

from dispatch import Layout, Tensor
from dispatch.autograd import is_grad_enabled
from dispatch.tools.trees import is_branch
from fusers.compiled.signature import is_borrowable

_DEEPEST = 8


def _parameters(fn: Callable[..., Any]) -> list[str]:
    try:
        parameters = inspect.signature(fn).parameters.values()
    except (TypeError, ValueError):
        return []
    return [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]


def _walk(path: str, tree: Any, depth: int) -> Iterator[tuple[str, Any]]:
    yield path, tree
    if is_branch(tree) and depth < _DEEPEST:
        for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from _walk(f"{path}[{key!r}]", item, depth + 1)


def _named(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Iterator[tuple[str, Any]]:
    """Every argument, and everything nested in one, with its path."""
    names = _parameters(fn)
    rest = [f"args[{place}]" for place in range(len(args) - len(names))]
    for name, arg in [*zip(names + rest, args, strict=False), *kwargs.items()]:
        yield from _walk(name, arg, 0)


def _summary(leaf: Any) -> str:
    if is_borrowable(leaf):
        return str(Layout(leaf.shape, leaf.dtype.newbyteorder("="), leaf.strides))
    if isinstance(leaf, Tensor):
        device = f" on {leaf.device}" * (leaf.device != "cpu")
        return f"{leaf.layout}{device}" + " with a gradient" * leaf.requires_grad  # type: ignore[attr-defined]
    if is_branch(leaf):
        return f"{type(leaf).__name__} of {len(leaf)}"
    if isinstance(leaf, int | float | complex | str | numpy.generic | None):
        return reprlib.repr(leaf)
    # Another object's own repr could read tensors, or fail.
    return f"a {type(leaf).__name__}"


def summaries(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, str]:
    found = {path: _summary(leaf) for path, leaf in _named(fn, args, kwargs)}
    return found if is_grad_enabled() else found | {"gradients": "off"}


def difference(old: dict[str, str], new: dict[str, str]) -> str:
    for path in new | old:
        if old.get(path) != new.get(path):
            was, now = old.get(path, "absent"), new.get(path, "absent")
            return f"the argument {path!r} was {was} and is now {now}"
    return "something that it reads changes, or its arguments overlap in a new way"
