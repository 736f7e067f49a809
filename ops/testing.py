"""`numpy.testing`, whose assertions get snapshots of tensors."""

from typing import Any

import numpy.testing

from ops._interop.fallback import counterpart

__all__ = list(numpy.testing.__all__)


def __getattr__(name: str) -> Any:
    compares = name.startswith("assert_") and any(
        word in name for word in ("equal", "close", "less", "ulp")
    )
    if compares or name not in __all__:
        return counterpart(numpy.testing, name, globals())
    return getattr(numpy.testing, name)


def __dir__() -> list[str]:
    return __all__
