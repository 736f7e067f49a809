"""Under `vmap`, a solver runs for one sample at a time.

Its function may close over a batch, which no loop over arguments can take apart. So the function
runs for the whole batch, and the border picks one sample from whatever crosses it.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy

from dispatch.autograd.node import cut
from dispatch.kernels.transforming import is_batched, level_of
from dispatch.levels import BatchError
from ops._core.base import Tensor
from ops._core.convert import asarray, has_gradient, unboxed

# By the level of each batch, the sample whose turn it is.
_chosen: ContextVar[dict[Any, int] | None] = ContextVar("keyfuse_samples", default=None)


def picked(item: Any) -> Any:
    """The present sample of a tensor. One with a gradient stays, for the border to refuse."""
    chosen = _chosen.get()
    if not (chosen and isinstance(item, Tensor) and is_batched(item)) or has_gradient(item):
        return item
    item = cut(item)
    while (level := level_of(item)) in chosen:
        item = level.whole(item)[chosen[level], ...]  # type: ignore[union-attr]
    return unboxed(item)


def for_each_sample(solve: Callable[[], Any]) -> Any:
    """`solve()`, joined over each batch that it turns out to read."""
    levels: list[Any] = []
    while True:
        try:
            if not levels:
                return solve()
            places = numpy.ndindex(*[level.size for level in levels])
            return _joined([_run(solve, levels, place) for place in places], levels)
        except BatchError as error:
            if error.level is None or error.level in levels or not error.level.size:
                raise
            levels = sorted([*levels, error.level], key=lambda level: level.depth)


def _run(solve: Callable[[], Any], levels: list[Any], place: tuple[int, ...]) -> Any:
    token = _chosen.set((_chosen.get() or {}) | dict(zip(levels, place, strict=True)))
    try:
        return solve()
    finally:
        _chosen.reset(token)


def _joined(items: list[Any], levels: list[Any]) -> Any:
    first = items[0]
    if isinstance(first, tuple):
        parts = [_joined(list(each), levels) for each in zip(*items, strict=True)]
        return getattr(type(first), "_make", tuple)(parts)
    if isinstance(first, dict):
        record = copy.copy(first)
        record.update({key: _joined([each[key] for each in items], levels) for key in first})
        return record
    if isinstance(first, str):
        return " / ".join(dict.fromkeys(items))
    if all(each is None for each in items):
        return None
    is_data = isinstance(first, Tensor | numpy.ndarray | numpy.generic | int | float | complex)
    if not is_data or len({numpy.shape(each) for each in items}) > 1:
        raise BatchError("vmap: SciPy's results for the samples do not stack into one")
    whole = asarray(items).reshape(*[level.size for level in levels], *numpy.shape(first))
    for level in levels:
        whole = level.sample(whole)
    return whole
