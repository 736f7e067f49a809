"""`profile`: the time that each fused loop takes."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fusers.common import handle, summary


class Event(NamedTuple):
    """One launch. Times are in nanoseconds of a monotonic clock."""

    name: str
    start: int
    duration: int
    bytes_moved: int
    compiled: bool
    thread: int


@dataclass
class Profile:
    """The launches of all threads in a `profile` block. It is filled in when the block ends."""

    events: list[Event] = field(default_factory=list)

    def __str__(self) -> str:
        groups: dict[tuple[str, bool], list[Event]] = {}
        for event in self.events:
            groups.setdefault((event.name, event.compiled), []).append(event)
        rows = [(sum(each.duration for each in group), group) for group in groups.values()]
        lines = [f"{'total ms':>10} {'runs':>7} {'us each':>10} {'GB/s':>7}  tier  loop"]
        for total, group in sorted(rows, key=lambda row: -row[0]):
            speed = sum(each.bytes_moved for each in group) / max(total, 1)
            lines.append(
                f"{total / 1e6:10.3f} {len(group):7} {total / len(group) / 1e3:10.1f} {speed:7.1f}"
                f"  {1 + group[0].compiled:4}  {group[0].name}"
            )
        return "\n".join(lines)

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in Chrome's trace format, for chrome://tracing or Perfetto."""
        import json  # here, to keep `import ops` quick

        events = [
            {
                "name": event.name,
                "ph": "X",
                "ts": event.start / 1e3,
                "dur": event.duration / 1e3,
                "pid": os.getpid(),
                "tid": event.thread,
                "args": {"bytes": event.bytes_moved, "tier": 1 + event.compiled},
            }
            for event in self.events
        ]
        with open(os.fspath(path), "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


@contextmanager
def profile(
    trace: str | os.PathLike[str] | None = None, *, quiet: bool = False
) -> Iterator[Profile]:
    """Time the loops launched in a block, then print them and write a Chrome trace if given a path.

    Work that is still pending when the block ends is not run, and so is not counted. On a GPU
    each launch is waited for, so that its time is that of its kernels.
    """
    result = Profile()
    if trace is not None:
        trace = os.path.abspath(trace)  # the block may change directory
        result.write_trace(trace)  # a bad path fails now, before the work
    raw: list[list[Any]] = []
    handle.watch_launches(raw)
    try:
        yield result
    finally:
        handle.unwatch_launches(raw)
        distinct = {id(launch): launch for launch, *_ in raw}
        known = {
            key: (summary.label(each), summary.bytes_moved(each)) for key, each in distinct.items()
        }
        for launch, start, stop, compiled, thread in raw:
            name, moved = known[id(launch)]
            result.events.append(Event(name, start, stop - start, moved, bool(compiled), thread))
        if trace is not None:
            result.write_trace(trace)
        if not quiet:
            print(result)
