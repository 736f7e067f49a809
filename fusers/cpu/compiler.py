"""Gets generated source into the process: from the cache, or else from the build worker.

Any failure costs only speed. It is reported once, and everything stays on the first tier.
"""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from fusers import settings
from fusers.common.handle import count_compile

if TYPE_CHECKING:
    from fusers.cpu.builder import Builder
    from fusers.cpu.cache import KernelCache

Job = Callable[[], None]
_MOST_LATER = 64


class _State:
    def __init__(self) -> None:
        self.changed = threading.Condition()
        self.queue: deque[Job] = deque()
        self.later: deque[Job] = deque(maxlen=_MOST_LATER)
        self.running = False
        # Held for a whole load, so there is one build at a time.
        self.loading = threading.RLock()
        self.builder: Builder | None = None
        self.cache: KernelCache | None = None
        self.failure: str | None = None
        self.reported = False


_state = _State()


def _report() -> None:
    """Warn on a thread of the user's, where their warning filters mean something."""
    if _state.failure and not _state.reported and threading.current_thread().name != __name__:
        _state.reported = True
        warnings.warn(
            f"keyfuse cannot compile loops, so they stay on the prebuilt tier: {_state.failure}",
            RuntimeWarning,
            stacklevel=2,
        )


def load(source: str) -> ctypes.CDLL | None:
    """The library built from some Cython source, or None if it cannot be had."""
    from fusers.cpu.builder import Builder, BuildError
    from fusers.cpu.cache import KernelCache

    state, library = _state, None
    with state.loading:
        try:
            state.cache = state.cache or KernelCache(settings.current.cache_dir)
            library = state.cache.load(source)
            if library is None and state.failure is None:
                if settings.current.debug >= 3:
                    settings.log(f"compiling\n{source}")
                state.builder = state.builder or Builder()
                binary = state.builder.build(source)
                count_compile()
                library = state.cache.store(source, binary)
        except (BuildError, OSError, MemoryError) as error:
            state.failure = str(error) or type(error).__name__
    _report()
    return library


def _drain(state: _State) -> None:
    try:
        while True:
            with state.changed:
                if not state.queue:
                    state.running = False
                    return
                job = state.queue.popleft()
            job()
    except Exception as error:
        state.failure = repr(error)
        state.queue.clear()
        state.running = False
    finally:
        with state.changed:
            state.changed.notify_all()


def submit(job: Job, now: bool) -> None:
    """Run a job in the background: `now`, or else if someone waits for compiles."""
    with _state.changed:
        (_state.queue if now else _state.later).append(job)
        if now and not _state.running:
            try:
                threading.Thread(target=_drain, args=(_state,), name=__name__, daemon=True).start()
                _state.running = True
            except RuntimeError as error:
                _state.failure = str(error)
    _report()


def wait() -> None:
    with _state.changed:
        while _state.later:
            submit(_state.later.popleft(), now=True)
        _state.changed.wait_for(lambda: not _state.running)
    _report()


@atexit.register
def _shut_down() -> None:
    _report()
    _state.reported = True
    _state.queue.clear()
    if _state.builder:
        _state.builder.close()


def _start_afresh() -> None:
    """A forked child has none of the parent's threads, and must leave its worker alone."""
    global _state
    parent, _state = _state, _State()
    _state.failure, _state.reported = parent.failure, parent.reported
    if parent.builder:
        parent.builder.disown()


os.register_at_fork(after_in_child=_start_afresh)
