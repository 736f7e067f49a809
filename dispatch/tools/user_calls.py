"""How keyfuse calls a function that a user has handed it."""

from __future__ import annotations

import builtins
import types
from collections.abc import Callable
from typing import Any


def _call(fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return fn(*args, **kwargs)


# A function of `ops` heeds `errstate`, and hands strange operands to NumPy, only if its caller is
# not keyfuse. It goes by `__package__`, which this frame's globals lack. An import in compiled
# code needs their `__builtins__`.
call_for_user = types.FunctionType(_call.__code__, {"__name__": __name__, "__builtins__": builtins})
