"""The Fusion key: it defers work, groups it, and runs each group as one loop on its device."""

from dispatch import DispatchKey, Library
from fusers.common.key import Fusion
from fusers.common.scheduler import evaluate
from fusers.compiled.function import JitWarning, jit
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
