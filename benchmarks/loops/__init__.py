"""Programs whose time goes to Python loops. Each is plain NumPy that Numba also accepts."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

_F = TypeVar("_F", bound=Callable[..., Any])


def program(
    inputs: Callable[[Any, int], tuple[Any, ...]], size: int, has_gradient: bool = False
) -> Any:
    """`inputs(rng, size)` are its arguments. One that `has_gradient` is differentiated with respect
    to the first."""

    def marked(function: _F) -> _F:
        vars(function).update(inputs=inputs, size=size, has_gradient=has_gradient)
        return function

    return marked
