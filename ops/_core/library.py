"""The library that holds every built-in operator."""

from collections.abc import Callable
from typing import Any, TypeVar

from dispatch import Library

_Function = TypeVar("_Function", bound=Callable[..., Any])

library = Library("ops", trusted=True)
define = library.define


def named(name: str, function: _Function) -> _Function:
    """One of a family of functions from a factory, under the name that errors and pickles use."""
    function.__name__ = function.__qualname__ = name
    return function
