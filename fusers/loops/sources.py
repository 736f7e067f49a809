"""The generators of random numbers that compiled code can draw from, and their states."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any, NamedTuple

from dispatch.tools import draws

# By the module and the name of a class, whose generator it is.
_LIBRARIES = {
    ("random", "Random"): "random",
    ("numpy.random.mtrand", "RandomState"): "numpy",
    ("numpy.random._generator", "Generator"): "numpy",
    ("ops.random", "RandomState"): "ops",
    ("ops.random", "Generator"): "ops",
}


class Draw(NamedTuple):
    """A method of a generator of Python's or NumPy's, and the library that it is called through."""

    source: Any
    name: str
    library: str


def library_of(value: Any) -> str | None:
    kind = type(value)
    return _LIBRARIES.get((str(kind.__module__), kind.__name__))


def drawn_by(function: Any) -> Draw | None:
    owner, name = getattr(function, "__self__", None), str(getattr(function, "__name__", ""))
    if (library := library_of(owner)) and getattr(owner, name, None) == function:
        return Draw(owner._source if library == "ops" else owner, name, library)  # type: ignore[union-attr]
    if getattr(sys.modules.get("ops.random"), "__dict__", {}).get(name) is function is not None:
        return Draw(sys.modules["numpy.random"].mtrand._rand, name, "ops")
    return None


def states_of(sources: Iterable[Any]) -> draws.States:
    return {each: draws.state_of(each) for each in sources}
