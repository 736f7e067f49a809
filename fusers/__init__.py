"""The Fusion key: it defers work, groups it, and runs each group as one loop on its device."""

from typing import TYPE_CHECKING, Any

from dispatch import DispatchKey, Library
from fusers import threadpools
from fusers.common.key import Fusion
from fusers.common.scheduler import evaluate
from fusers.control import (
    Stats,
    disabled,
    enabled,
    get_num_threads,
    reset_stats,
    set_num_threads,
    stats,
    wait_for_compiles,
)
from fusers.explaining import explain
from fusers.profiling import profile

if TYPE_CHECKING:
    from fusers.compiled.function import JitWarning, jit

__all__ = [
    "JitWarning",
    "Stats",
    "disabled",
    "enabled",
    "evaluate",
    "explain",
    "get_num_threads",
    "jit",
    "profile",
    "reset_stats",
    "set_num_threads",
    "stats",
    "wait_for_compiles",
]

Library("fusers").fallback(DispatchKey.Fusion, Fusion())
threadpools.announce()


def __getattr__(name: str) -> Any:
    # Loaded on first use, to keep `import ops` quick.
    if name not in ("JitWarning", "jit"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from fusers.compiled import function

    return getattr(function, name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
