"""The Fusion key: it defers work, groups it, and runs each group as one loop on its device."""

from typing import TYPE_CHECKING

from dispatch import DispatchKey, Library
from dispatch.tools.lazy import on_first_use
from fusers import interface, threadpools  # noqa: F401 (interface registers the devices)
from fusers.common.deferring.scheduler import evaluate
from fusers.common.key import Fusion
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

if TYPE_CHECKING:
    from fusers.compiled.function import JitWarning, jit
    from fusers.explaining import explain
    from fusers.profiling import profile
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        JitWarning="fusers.compiled.function",
        jit="fusers.compiled.function",
        explain="fusers.explaining",
        profile="fusers.profiling",
    )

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
