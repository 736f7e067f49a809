"""Module paths as stored format. A pickle names a function or a class by its module.

So public objects give their package as their module, and files can move. The first release gave the
files themselves; `FormerModules` lets those pickles load.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from operator import attrgetter
from types import ModuleType
from typing import Any


def claim(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Make a package the module of these functions and classes of its own."""
    package = namespace["__name__"]
    for name in names:
        found = namespace.get(name)
        is_own = str(getattr(found, "__module__", "")).startswith(f"{package}.")
        if is_own and getattr(found, "__qualname__", None) == name:
            # An extension type refuses, so its file must stay where it is.
            with contextlib.suppress(TypeError):
                found.__module__ = package


class FormerModules:
    """An import finder for modules of `package` that no longer exist.

    `FormerModules("ops", ["_views"], {"_views.old": "lib.new"})` serves `ops._views`. In it `old`
    is `ops.lib.new`, and any other name is that of `ops` itself.
    """

    def __init__(self, package: str, modules: Iterable[str], moved: dict[str, str]) -> None:
        self._package, self._moved = package, moved
        names = {*modules, *[path.rpartition(".")[0] for path in moved]}
        self._modules = {f"{package}.{name}": name for name in names}

    def install(self) -> None:
        sys.meta_path.append(self)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name in self._modules else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """A plain module will do."""

    def exec_module(self, module: ModuleType) -> None:
        def find(name: str) -> Any:
            path = self._moved.get(f"{self._modules[module.__name__]}.{name}")
            if path is None and name.startswith("_"):
                raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
            return attrgetter(path or name)(sys.modules[self._package])

        vars(module)["__getattr__"] = find
