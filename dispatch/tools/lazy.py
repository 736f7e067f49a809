"""Public names whose modules load on first use, which keeps `import ops` quick."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def on_first_use(
    namespace: dict[str, Any], **homes: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's `__getattr__` and `__dir__`. `homes` gives the module that has each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")
        return namespace.setdefault(name, getattr(import_module(homes[name]), name))

    return find, lambda: sorted({*namespace, *homes})
