"""The one way to import a module of keyfuse's late, which keeps `import ops` quick.

A late import is still an import: it may go only down the layers.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from dispatch.tools.paths import claim
from dispatch.tools.timing import timed


def _load(name: str) -> Any:
    if name in sys.modules:
        return import_module(name)
    return timed("planning", "load", "", import_module, name)


class LazyModule:
    """Stands for a module, and imports it when one of its names is first used."""

    def __init__(self, name: str) -> None:
        self.__name__ = name

    def __call__(self) -> Any:
        """The module itself."""
        return _load(self.__name__)

    def __getattr__(self, name: str) -> Any:
        # Tools that look an object over, such as `inspect.unwrap`, must not set off the import.
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(self(), name))


def on_first_use(
    namespace: dict[str, Any], **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` gives the module that has each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        module = _load(homes[name])
        loaded = {each: getattr(module, each) for each in homes if homes[each] == homes[name]}
        namespace.update(loaded)
        claim(namespace, loaded)
        return loaded[name]

    return find, lambda: sorted({*namespace, *homes})
