"""Compiling happens in the middle of a user's call, and must be no part of it."""

from __future__ import annotations

import contextvars
import sys
from collections.abc import Callable
from typing import Any, TypeVar, cast

from dispatch.autograd import enable_grad, is_grad_enabled, no_grad
from dispatch.reads.following import Follower
from dispatch.tools.timing import timed

_T = TypeVar("_T")


def follower() -> Follower | None:
    """Whoever is noting each line that this thread runs, as `jit` and `checkpoint` do."""
    found = sys.gettrace()
    return found if isinstance(found, Follower) else None


def aside(function: Callable[..., _T], *args: Any) -> _T:
    """Call it with no tracer, transform or guard but `no_grad`."""
    hook, guard = follower(), enable_grad if is_grad_enabled() else no_grad
    try:
        if hook:
            sys.settrace(None)
        return contextvars.Context().run(
            guard(lambda: timed("planning", "compile", "", function, *args))
        )
    finally:
        if hook:
            sys.settrace(cast(Any, hook))
