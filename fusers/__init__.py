"""The Fusion key: it defers work, groups it, and runs each group as one loop on its device."""

from typing import TYPE_CHECKING

from dispatch import DispatchKey, Library
from dispatch.storage import register_device
from dispatch.tools.lazy import LazyModule, on_first_use
from dispatch.tools.paths import FormerModules, claim
from fusers import interface, threadpools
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
    from fusers.loops.sites import JitError
    from fusers.profiling import profile
else:
    __getattr__, __dir__ = on_first_use(
        globals(),
        JitError="fusers.loops.sites",
        JitWarning="fusers.compiled.function",
        jit="fusers.compiled.function",
        explain="fusers.explaining",
        profile="fusers.profiling",
    )

__all__ = [
    "JitError",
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
claim(globals(), __all__)
FormerModules(__name__, ["common.scheduler"], {}).install()

_cuda = LazyModule("fusers.cuda")
register_device("cuda", lambda name: _cuda.open_device(name))
interface.register_fuser("cuda", _cuda)
interface.register_fuser("cpu", LazyModule("fusers.cpu"))
Library("fusers").fallback(DispatchKey.Fusion, Fusion())
threadpools.announce()
