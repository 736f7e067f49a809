"""Gets generated source into the process: from the cache, or else from the build worker.

Any failure costs only speed. It is reported once, and everything stays on the first tier.

The user may fork, exit or be interrupted at any moment. So the background thread imports nothing,
every lock is a plain one held by `with` or `finally`, and a forked child starts with new ones. Once
exit has begun no lock is taken, since a thread that will never run again may have it.
"""

from __future__ import annotations

import _thread
import atexit
import contextlib
import ctypes
import errno
import os
import re
import threading
import time
import warnings
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from fusers import settings
from fusers.common.handle import count_compile

if TYPE_CHECKING:
    from pathlib import Path

    from fusers.common.store import KernelCache
    from fusers.cpu.compiling.builder import Builder
    from fusers.cpu.compiling.finishing import Finisher

Job = Callable[[], None]
_MOST_QUEUED = 256
_MOST_LATER = 64
_MOST_ATTEMPTS = 8
# Starting Cython takes about this long, and slows the program meanwhile. A script that ends sooner
# would gain nothing for that.
PATIENCE_SECONDS = 1.5
_EXPORTED = re.compile(r"^(?:cdef public \w+|int) (\w+)", re.MULTILINE)
_CANNOT_COMPILE = "keyfuse cannot compile loops, so they stay on the prebuilt tier"
_CACHE_REFUSED = "keyfuse will not use its kernel cache"


class _Tools(NamedTuple):
    builder: Builder
    cache: KernelCache
    fingerprint: str
    load_library: Callable[[bytes, Path], ctypes.CDLL]
    finisher: Finisher


class _Process:
    """What a forked child cannot take over."""

    def __init__(self) -> None:
        self.tools: _Tools | None = None
        self.draining = threading.RLock()
        self.building = threading.RLock()
        # Held while this process has a temporary file, so that exit can wait for it to go.
        self.writing = threading.RLock()
        self.background: int | None = None
        # When the background may begin its first job.
        self.due: float | None = None
        # Whether an earlier run may have left a process that is making what this one wants.
        self.is_helped = False
        self.is_fetching = False
        self.exiting = False


_process = _Process()
# A job stays here until it is done, so that a forked child or an interrupted wait can redo it.
_queue: deque[Job] = deque()
# What the jobs in the queue will compile.
_sources: dict[Job, str] = {}
_later: deque[Job] = deque(maxlen=_MOST_LATER)
_troubles: dict[str, str] = {}
_unreported: list[str] = []


def _note(trouble: str, cause: object) -> None:
    if trouble not in _troubles and not _process.exiting:
        _troubles[trouble] = str(cause) or type(cause).__name__
        _unreported.append(f"{trouble}: {_troubles[trouble]}")


def _report() -> None:
    """Warn on a thread of the user's, where their warning filters mean something."""
    while _unreported and threading.get_ident() != _process.background:
        # An "error" filter must not fail whichever line happened to start the compile.
        try:
            warnings.warn(_unreported.pop(0), RuntimeWarning, stacklevel=2)
        except RuntimeWarning as warning:
            warnings.showwarning(warning, RuntimeWarning, __file__, 0)
        except IndexError:
            return


def _tools() -> _Tools | None:
    """The first call is on a thread of the user's, and makes every import that a build needs."""
    if _process.tools is None and _CANNOT_COMPILE not in _troubles:
        try:
            from fusers.common.store import KernelCache
            from fusers.cpu.compiling.builder import Builder
            from fusers.cpu.compiling.fingerprint import fingerprint
            from fusers.cpu.compiling.finishing import Finisher
            from fusers.cpu.compiling.loader import load_library

            builder, cache, stamp = Builder(), KernelCache(), fingerprint()
            tools = _Tools(builder, cache, stamp, load_library, Finisher(cache, stamp))
            _process.tools = _process.tools or tools
        except (ImportError, OSError, MemoryError, RuntimeError) as error:
            _note(_CANNOT_COMPILE, error)
    return _process.tools


def _from_cache(tools: _Tools, source: str) -> ctypes.CDLL | None:
    builder, cache, fingerprint, load_library, _ = tools
    if refusal := cache.refusal():
        _note(_CACHE_REFUSED, refusal)
    if binary := cache.load(fingerprint + source):
        # An intact entry can still need a system library that this machine lacks.
        with _process.writing, contextlib.suppress(OSError):
            return None if _process.exiting else load_library(binary, builder.scratch)
    return None


def _fetch(tools: _Tools, source: str) -> ctypes.CDLL | None:
    builder, cache, fingerprint, load_library, _ = tools
    if (library := _from_cache(tools, source)) or _process.exiting or _CANNOT_COMPILE in _troubles:
        return library
    if settings.current.debug >= 3:
        settings.log(f"compiling\n{source}")
    binary = builder.build(source, threading.get_ident() == _process.background)
    count_compile()
    with _process.writing:
        if _process.exiting:
            return None
        library = load_library(binary, builder.scratch)
        if not all(hasattr(library, name) for name in _EXPORTED.findall(source)):
            raise OSError("the compiler's library does not export the loops; CC must compile C")
        cache.store(fingerprint + source, binary)
    return library


def _fetch_again_if_closed(tools: _Tools, source: str) -> ctypes.CDLL | None:
    """A program that closes our descriptors has not shown that compiling cannot work."""
    for _ in range(_MOST_ATTEMPTS):
        try:
            return _fetch(tools, source)
        except OSError as error:
            if error.errno != errno.EBADF:
                raise
    return None


def cached(source: str) -> ctypes.CDLL | None:
    """The library, if it is on disk. This waits for no build."""
    with contextlib.suppress(OSError, MemoryError):
        return _from_cache(tools, source) if not _process.exiting and (tools := _tools()) else None
    return None


def load(source: str) -> ctypes.CDLL | None:
    """The library built from some Cython or C, or None if it cannot be had."""
    library, process = None, _process
    if not process.exiting and (tools := _tools()):
        with process.building:
            # A finalizer or a signal handler has come in, and would take another's reply.
            if process.is_fetching:
                return None
            try:
                process.is_fetching = True
                library = _fetch_again_if_closed(tools, source)
            except (OSError, MemoryError) as error:
                _note(_CANNOT_COMPILE, error)
            finally:
                process.is_fetching = False
    _report()
    return library


def _is_cached(job: Job) -> bool:
    tools, source = _process.tools, _sources.get(job)
    return bool(tools and source and tools.cache.load(tools.fingerprint + source))


def _drain(only_cached: bool = False) -> None:
    with _process.draining:
        while _queue and not _process.exiting:
            job = _queue[0]
            if only_cached and not _is_cached(job):
                return
            with contextlib.suppress(MemoryError):
                job()
            if _queue and _queue[0] is job:
                _sources.pop(_queue.popleft(), None)


def _work_in_background(process: _Process) -> None:
    me = threading.get_ident()
    try:
        # `background` is cleared before the last look at the queue, so no job is left behind.
        while _queue and not process.exiting and process.background is None:
            process.background = me
            while _queue and not process.exiting and time.monotonic() < (process.due or 0):
                time.sleep(0.05)
                if process.is_helped:
                    _drain(only_cached=True)
            _drain()
            process.background = None
    except Exception as error:
        _note(_CANNOT_COMPILE, repr(error))
        _queue.clear()
        _sources.clear()
        process.background = None


def submit(job: Job, now: bool, source: str = "", is_patient: bool = False) -> None:
    """Run a job in the background: `now`, or else if someone waits for compiles. If it is known to
    compile a `source`, that may be finished after exit. One that `is_patient` first waits to see
    whether the program lasts."""
    if not now:
        _later.append(job)
    elif len(_queue) < _MOST_QUEUED and not _process.exiting and (tools := _tools()):
        if not is_patient:
            _process.due = 0
        elif _process.due is None:
            _process.due = time.monotonic() + PATIENCE_SECONDS
        if source:
            _sources[job] = source
            if is_patient and not _process.is_helped:
                _process.is_helped = tools.finisher.is_marked(source)
        _queue.append(job)
        if _process.background is None:
            # Thread.start would wait, for ever if the thread has no memory to start with.
            with contextlib.suppress(RuntimeError, MemoryError):
                _thread.start_new_thread(_work_in_background, (_process,))
    _report()


def wait() -> None:
    """Finish every job, on this thread if the background is not doing it."""
    if (_queue or _later) and not _process.exiting and _tools():
        with contextlib.suppress(IndexError):
            while True:
                _queue.append(_later.popleft())
        _drain()
    _report()


@atexit.register
def _shut_down() -> None:
    _process.exiting = True
    if tools := _process.tools:
        tools.builder.close()
        if _CANNOT_COMPILE not in _troubles:
            with contextlib.suppress(OSError, MemoryError):
                tools.finisher.hand_over(list(_sources.values()))
    if _process.writing.acquire(timeout=1):
        _process.writing.release()
    _report()


def _start_afresh() -> None:
    """A forked child has none of the parent's threads, and must leave its worker alone."""
    global _process
    parent, _process = _process, _Process()
    _unreported.clear()
    if parent.tools:
        parent.tools.builder.disown()


os.register_at_fork(after_in_child=_start_afresh)
