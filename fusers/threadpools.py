"""Lets threadpoolctl see and limit the threads of CPU loops.

threadpoolctl is optional and slow to import, so nothing here imports it. The controller is
registered at once if it is loaded already, and otherwise when somebody else loads it.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from fusers import control, settings

_NAME = "threadpoolctl"


def _register(threadpoolctl: Any) -> None:
    # Versions before 3.2 take no controllers but their own.
    if not hasattr(threadpoolctl, "register"):
        return

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "keyfuse"
        # A pool is known by its shared library. Cython exports this symbol from fusers.cpu.tile.
        filename_prefixes = ("tile.",)
        check_symbols = ("__pyx_module_is_main_fusers__cpu__tile",)

        def get_num_threads(self) -> int:
            return control.get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            control.set_num_threads(min(max(num_threads, 1), settings.MAX_THREADS))

        def get_version(self) -> None:
            return None

    threadpoolctl.register(Controller)


class _Loader:
    """Stands in for threadpoolctl's own loader until the module has run."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        _register(module)


class _Finder:
    """It stays on `sys.meta_path`, since a removal could upset another thread's import."""

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != _NAME:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            spec = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
            if spec is not None:
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


def announce() -> None:
    if _NAME in sys.modules:
        _register(sys.modules[_NAME])
    else:
        sys.meta_path.insert(0, _Finder())
