"""Finishes the compiles that a script keeps ending too soon for.

Exit stops the compiler, and leaves a mark in the cache for each source that was wanted. If the mark
is there already, the script will probably run again, and be as short. So one process is left behind
to fill the cache. It gives way to other work, and holds none of the program's files.

It starts only at exit: on two cores, a compile beside a script that uses BLAS's threads can make
that several times as slow.
"""

from __future__ import annotations

import contextlib
import fcntl
import os
import pickle
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from fusers.common.store import KernelCache
from fusers.cpu.compiling.builder import Builder

_MOST_SOURCES = 16
_LOCK = 3
# The two packages are left empty, since importing all that they do would take a third of its time.
_START = f"""
import os, sys, types
os.closerange({_LOCK + 1}, 1024)
os.nice(10)
os.chdir("/")
for name in "fusers", "fusers.cpu":
    sys.modules[name] = types.ModuleType(name)
    sys.modules[name].__path__ = [os.path.join(sys.argv[1], *name.split("."))]
from {__name__} import finish
finish()
"""


class Finisher(NamedTuple):
    cache: KernelCache
    fingerprint: str

    def _mark(self, source: str) -> str:
        return f"wanted {self.fingerprint}{source}"

    def is_marked(self, source: str) -> bool:
        """Whether an earlier run wanted it, so that it may yet turn up in the cache."""
        return bool(self.cache.load(self._mark(source)))

    def hand_over(self, sources: list[str]) -> None:
        sources = sources[:_MOST_SOURCES]
        again = list(filter(self.is_marked, sources))
        for source in sources:
            self.cache.store(self._mark(source), b"wanted")
        _leave_behind(self.cache, self.fingerprint, again)


def _leave_behind(cache: KernelCache, fingerprint: str, again: list[str]) -> None:
    if not again or not sys.executable or getattr(sys, "frozen", False):
        return
    folder = os.open(cache.folder, os.O_RDONLY)
    try:
        # The lock goes with the process, so a cache has one at a time.
        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        with tempfile.TemporaryFile() as orders:
            pickle.dump((fingerprint, again), orders)
            orders.seek(0)
            os.posix_spawn(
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
