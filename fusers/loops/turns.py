"""One run of a loop: it feeds the twin items, and at times itself, to get the variables."""

from __future__ import annotations

import itertools
import time
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

from fusers.loops import walks

# What `at` may be besides a place in the function. At 0 the loop goes on with its next trip.
BREAK, RETURN, RAISE = -1, -2, -3
# A state has variables under their names, loops under their places, and these.
AT, CALL, ERROR = "<at>", "<call>", "<error>"
ENDLESS = 1 << 62
# While compiled code is awaited, turns come about this often.
_INTERVAL = 0.002

State = dict[Any, Any]


class Taker(Protocol):
    def take(self, turn: Turn, function: Any) -> tuple[int, State]: ...
    def spent(self, seconds: float) -> None: ...


class Turn(dict[str, Any]):
    """`walk` has the items, or None for a `while`. `place` is the number of the next trip, and
    `pause` how many Python makes before the next turn. `seconds` is how long Python's have taken.
    One that is `passed` a place and a state first sends the twin there, inside a trip."""

    __slots__ = ("_passed", "pause", "place", "seconds", "site", "stride", "walk")

    def __init__(self, site: Taker, items: Any, place: int = 0, passed: Any = None) -> None:
        self.site, self.walk, self.place, self._passed = site, items, place, passed
        self.pause, self.stride, self.seconds = 0, 1, 0.0

    @property
    def left(self) -> int:
        return (ENDLESS if self.walk is None else len(self.walk)) - self.place

    def __call__(self, function: Any) -> tuple[int, State]:
        """`function` has the twin's globals and closure."""
        try:
            if self._passed is None:
                return self.site.take(self, function)
            passed, self._passed = self._passed, None
            return passed
        finally:
            self.clear()

    def wait(self, until: int) -> None:
        """Leave the loop to Python for a moment, and at most `until` that trip."""
        self.pause = min(self.stride, until - self.place) if until > self.place else self.stride

    def __iter__(self) -> Iterator[Any]:
        return itertools.chain.from_iterable(self._stretches())

    def _stretches(self) -> Iterator[Iterable[Any]]:
        rest: Iterator[Any] = iter(())
        reached = -1
        if self._passed is not None:
            yield (self,)
        while self.left > 0:
            if not self.pause:
                yield (self,)
            count, self.pause = min(self.pause, self.left), 0
            if count <= 0:
                continue
            if reached != self.place:
                rest = walks.from_place(self.walk, self.place)
            start = time.perf_counter()
            yield itertools.islice(rest, count)
            elapsed = time.perf_counter() - start
            self.seconds += elapsed
            self.site.spent(elapsed)
            self.stride *= 2 if elapsed < _INTERVAL and count == self.stride else 1
            self.place = reached = self.place + count
