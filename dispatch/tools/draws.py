"""Lets random numbers be drawn again, by noting the state of each generator before it is used."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

# Each source of random numbers with its state, in order of first use.
States = dict[Any, Any]


class _Recording(threading.local):
    """A context variable would not reach the kernel that draws, which has a context of its own."""

    states: tuple[States, ...] = ()


_recording = _Recording()
recordings = functools.partial(getattr, _recording, "states")
# An item for each block of `recorded` that is open in any thread. This is far quicker to ask.
open_blocks: list[None] = []


def state_of(source: Any) -> Any:
    """Of one of NumPy's generators, or of Python's."""
    if hasattr(source, "get_state"):
        return source.get_state(legacy=False)
    return source.getstate() if hasattr(source, "getstate") else source.bit_generator.state


def restore(states: States) -> None:
    for source, state in reversed(states.items()):
        if hasattr(source, "set_state"):
            source.set_state(state)
        elif hasattr(source, "setstate"):
            source.setstate(state)
        else:
            source.bit_generator.state = state


def note_draw(source: Any) -> None:
    """Call this before drawing from a NumPy Generator or RandomState."""
    for states in _recording.states:
        if source not in states:
            states[source] = state_of(source)


@contextmanager
def recorded(states: States) -> Iterator[None]:
    outer = _recording.states
    open_blocks.append(None)
    _recording.states = (*outer, states)
    try:
        yield
    finally:
        _recording.states = outer
        open_blocks.pop()


class _Forgetful(States):
    def __contains__(self, source: object) -> bool:
        return True


def without_shortcuts() -> AbstractContextManager[None]:
    """A block in which every draw takes the whole route, and no state is kept for that."""
    return recorded(_Forgetful())


@contextmanager
def replayed(states: States) -> Iterator[None]:
    present = {source: state_of(source) for source in states}
    restore(states)
    try:
        yield
    finally:
        restore(present)
