"""Steering and watching the Fusion key."""

import operator
from typing import NamedTuple

from dispatch import DispatchKey, exclude, include
from dispatch.state import Guard
from fusers import settings
from fusers.common import handle
from fusers.cpu import tile
from fusers.cpu.compiling import compiler

_ON = include(DispatchKey.Fusion)
_OFF = exclude(DispatchKey.Fusion)


class Stats(NamedTuple):
    """Counts for the whole process, since `reset_stats`."""

    operators: int  # fusable calls that reached the Fusion key
    launches: int  # fused loops run; tiny work that ran at once is not counted
    compiled_launches: int  # those that ran generated code
    compiles: int  # compiler runs; a cache hit is none
    plans: int  # plans made; one that is reused is none


def stats() -> Stats:
    return Stats(**handle.read_counts())


def reset_stats() -> None:
    handle.reset_counts()


def disabled() -> Guard:
    """A guard under which every operator runs at once, on the back end's own kernel."""
    return _OFF


def enabled() -> Guard:
    """A guard that lifts an outer `disabled`."""
    return _ON


def wait_for_compiles() -> None:
    """Return once every loop that has proved hot is compiled, or has failed to be."""
    compiler.wait()


def set_num_threads(count: int) -> None:
    """Set how many threads a CPU loop may use. Results do not depend on it."""
    count = operator.index(count)
    if not 1 <= count <= settings.MAX_THREADS:
        raise ValueError(f"set_num_threads: expected 1 to {settings.MAX_THREADS}, got {count}")
    settings.current.threads = count
    tile.set_threads(count)


def get_num_threads() -> int:
    return settings.current.threads
