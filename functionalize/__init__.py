"""The Functionalize key: below it, nothing aliases and nothing mutates.

A view becomes a `*_copy` operator, and a write becomes a pure operator and a scatter into the base.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from dispatch import DispatchKey, Library, exclude, include, local_state
from dispatch.state import Guard
from functionalize.key import Functionalize

if TYPE_CHECKING:
    from dispatch import Graph

__all__ = ["capture", "disabled", "enabled", "is_enabled"]

_ON = include(DispatchKey.Functionalize)
_OFF = exclude(DispatchKey.Functionalize)


def enabled() -> Guard:
    """A guard that turns functionalization on, as it is by default."""
    return _ON


def disabled() -> Guard:
    """A guard under which views and writes reach the back end as they are, at once."""
    return _OFF


def is_enabled() -> bool:
    return DispatchKey.Functionalize not in local_state().excluded


def capture(fn: Callable[..., Any], *args: Any) -> "Graph":
    """Run `fn` on private copies of `args`, and return its work as a graph of pure operators.

    `graph(*args)` gives what `fn` returns and each argument's value afterwards, and changes
    neither. Tensors that `fn` closes over are read at each call; it may not write to them.
    """
    # Loaded on first use, to keep `import ops` quick.
    from functionalize.capturing import Captured

    with _ON:
        return Captured(fn, args)


Library("functionalize").fallback(DispatchKey.Functionalize, Functionalize())
