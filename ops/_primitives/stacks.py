"""The batching rule of an operator whose tensors must all have the same leading axes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from dispatch import get_op
from dispatch.tools import trees
from ops._core.base import Tensor
from ops._primitives.views import broadcast_to


def as_stacks(name: str) -> Callable[..., Any]:
    """A result with no axes is a flag for the whole stack, and goes to each sample."""

    def rule(batched: tuple[Any, ...], *args: Any) -> Any:
        marks, (given, rebuilt) = trees.flatten(batched)[0], trees.flatten(args)
        size = len(given[marks.index(True)])

        def spread(x: Any, is_batched: bool) -> Any:
            is_whole = is_batched or not isinstance(x, Tensor)
            return x if is_whole else broadcast_to(x, (size, *x.shape))

        results, arranged = trees.flatten(get_op(name)(*rebuilt(map(spread, given, marks))))
        return arranged(spread(each, each.ndim > 0) for each in results)

    return rule
