"""The traces of one function, and when it is worth making another."""

from __future__ import annotations

import operator
from collections.abc import Hashable

from fusers.compiled.trace import Trace

# Tracing costs as much as a hundred plain calls. Once this many traces have gone unused, each more
# doubles the number of misses that run untraced before the next.
MOST_WASTED = 16
_LONGEST_PAUSE = 1 << 16
# Of constants, and of the copies that guards compare arrays with.
_MOST_BYTES = 1 << 28
_TRANSIENT_TRIES = 4


class Cache:
    """`traces` are by key, in the order to try. `reasons` says why a key's calls run untraced."""

    def __init__(self, size: int, version: int = -1) -> None:
        self.size, self.version = size, version
        self.traces: dict[Hashable, list[Trace]] = {}
        self.reasons: dict[Hashable, tuple[str, str]] = {}
        self.wasted = 0
        self._pause = 0
        self._tries: dict[Hashable, int] = {}

    def emptied(self, version: int) -> Cache:
        return Cache(self.size, version)

    def all_traces(self) -> list[Trace]:
        return [trace for kept in list(self.traces.values()) for trace in kept]

    def should_trace(self, key: Hashable) -> bool:
        if key in self.reasons:
            return False
        if self._pause and self.wasted >= MOST_WASTED:
            self._pause -= 1
            return False
        self.wasted += 1
        self._pause = min(4 << max(self.wasted - MOST_WASTED, 0), _LONGEST_PAUSE)
        return True

    def add(self, key: Hashable, trace: Trace) -> bool:
        """Returns whether another trace had to go."""
        self.traces[key] = [trace, *self.traces.get(key, ())]
        traces = sorted(self.all_traces(), key=operator.attrgetter("last_used"), reverse=True)
        count = len(traces)
        del traces[self.size :]
        while len(traces) > 1 and sum(each.nbytes for each in traces) > _MOST_BYTES:
            traces.pop()
        if len(traces) < count:
            self._keep(set(traces))
        return len(traces) < count

    def _keep(self, traces: set[Trace]) -> None:
        self.traces = {
            key: left
            for key, kept in list(self.traces.items())
            if (left := [each for each in kept if each in traces])
        }

    def put_last(self, key: Hashable, trace: Trace) -> None:
        self.traces[key] = sorted(self.traces.get(key, ()), key=lambda each: each is trace)

    def drop(self, trace: Trace) -> None:
        self._keep(set(self.all_traces()) - {trace})

    def refuse(self, key: Hashable, reason: str, description: str, is_transient: bool) -> bool:
        """Note that a call could not be traced. Returns whether such calls are now given up."""
        tries = self._tries[key] = self._tries.pop(key, 0) + 1
        is_final = not is_transient or tries >= _TRANSIENT_TRIES
        if is_final:
            self.reasons[key] = reason, description
        for table in (self.reasons, self._tries):
            for oldest in list(table)[: -self.size]:
                table.pop(oldest, None)
        return is_final
