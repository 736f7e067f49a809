"""Runs the function itself after a replay has failed, without repeating what the replay did."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from typing import Any

from dispatch import Operator
from dispatch.tools.watch import Watch
from dispatch.tools.watcher import Watcher
from functionalize.tracer import has_effects


class _Rerun(Watcher):
    """The function makes the calls that it made in the trace, at least until the failure."""

    def __init__(self, journal: list[tuple[Operator, Any]]) -> None:
        self._journal, self.watch = deque(journal), Watch()

    def call(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        if not has_effects(op, keys):
            return super().call(op, keys, args)
        done, outcome = self._journal.popleft()
        if not self._journal or done is not op:
            self.watch.stop()
        if done is not op:
            return super().call(op, keys, args)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def rerun(function: Callable[[], Any], journal: list[tuple[Operator, Any]]) -> Any:
    """Users' kernels and random draws that have run give what they gave, and do not run again."""
    if not journal:
        return function()
    watcher = _Rerun(journal)
    return watcher.watch.run(watcher, function)
