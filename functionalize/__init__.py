"""The Functionalize key: below it, nothing aliases and nothing mutates.

A view becomes a `*_copy` operator, and a write becomes a pure operator and a scatter into the base.
"""

from dispatch import DispatchKey, Library, exclude, include, local_state
from dispatch.state import Guard
from functionalize.capturing import capture
from functionalize.key import Functionalize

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


Library("functionalize").fallback(DispatchKey.Functionalize, Functionalize())
