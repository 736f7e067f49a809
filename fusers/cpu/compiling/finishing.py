"""Finishes the compiles that a script keeps ending too soon for.

Exit stops the compiler, and leaves a mark in the cache for each source that was wanted. A script
that finds a mark has run before, and will probably be as short again. So the compiles that it would
put off, and those left at its exit, go to a process that may outlive it. That fills the cache, and
holds none of the program's files.

That process has the program's priority. One that gave way to it would never end while a threaded
script is run again and again.
"""

from __future__ import annotations

import _thread
import contextlib
import fcntl
import os
import pickle
import sys
import tempfile
from pathlib import Path

from fusers.common.store import KernelCache
from fusers.cpu.compiling.builder import Builder

_MOST_SOURCES = 16
_LOCK = 3
# The two packages are left empty, since importing all that they do would take a third of its time.
_START = f"""
import os, sys, types
os.closerange({_LOCK + 1}, 1024)
os.chdir("/")
for name in "fusers", "fusers.cpu":
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [os.path.join(sys.argv[1], *name.split("."))]
from {__name__} import finish
finish()
"""


def leave_marks(cache: KernelCache, fingerprint: str, sources: list[str]) -> None:
    """Each mark lists them all, so that the first loop of the next run can ask for the rest."""
    sources = sources[:_MOST_SOURCES]
    for source in sources:
        cache.store(f"wanted {fingerprint}{source}", pickle.dumps((fingerprint, sources)))


def _reap(pid: int) -> None:
    with contextlib.suppress(ChildProcessError):
        os.waitpid(pid, 0)


def hand_over(cache: KernelCache, fingerprint: str, source: str) -> bool:
    """Returns whether the source is marked, and so may turn up in the cache."""
    mark = cache.load(f"wanted {fingerprint}{source}")
    if not mark or not sys.executable or getattr(sys, "frozen", False):
        return False
    with contextlib.suppress(OSError, RuntimeError, MemoryError):
        _thread.start_new_thread(_reap, (_start(cache, mark),))
    return True


def _start(cache: KernelCache, mark: bytes) -> int:
    folder = os.open(cache.folder, os.O_RDONLY)
    try:
        # The lock goes with the process, so a cache has one at a time.
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with tempfile.TemporaryFile() as orders:
            orders.write(mark)
            orders.seek(0)
            return os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-c", _START, str(Path(__file__).parents[3])],
                {**os.environ, "KEYFUSE_CACHE_DIR": str(cache.folder)},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, orders.fileno(), 0),
                    (os.POSIX_SPAWN_DUP2, folder, 1),
                    (os.POSIX_SPAWN_DUP2, 1, _LOCK),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,
            )
    finally:
        os.close(folder)


def finish() -> None:
    fingerprint, sources = pickle.load(sys.stdin.buffer)
    cache = KernelCache()
    with contextlib.closing(Builder()) as builder:
        for source in sources:
            binary = cache.load(fingerprint + source) or builder.build(source)
            # A folder that has been removed is not made again.
            if not cache.folder.exists():
                return
            cache.store(fingerprint + source, binary)
