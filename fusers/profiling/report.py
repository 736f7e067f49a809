"""A finished profile, as text, as a notebook's table, and as a Chrome trace."""

from __future__ import annotations

import html
import json
import linecache
import os
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dispatch.tools.timing import Account, Ledger, place_of
from fusers.profiling.advice import KINDS, advice_for, short

_MOST_LINES, _MOST_ADVISED, _MOST_NAMES = 15, 5, 10
# Lines below this share of the time get no advice.
_WORTH_ADVICE = 0.05


class Event(NamedTuple):
    """One stretch of a thread's time. Times are in nanoseconds of a monotonic clock.

    Once a profile has its fill of events, the rest of each kind of work on each line is added up
    in one more, with a `start` of zero.
    """

    name: str
    start: int
    duration: int
    bytes_moved: int
    compiled: bool
    thread: int
    kind: str = "fused"
    line: str = ""


class Line(NamedTuple):
    """The nanoseconds that one source line asked for: in all, and by kind of work."""

    file: str
    number: int
    source: str
    duration: int
    kinds: dict[str, int]
    advice: tuple[str, ...]

    @property
    def place(self) -> str:
        return f"{os.path.basename(self.file)}:{self.number}" if self.file else "(no line)"


def _line(site: str, accounts: list[Account]) -> Line:
    file, number = place_of(site)
    kinds = dict.fromkeys(KINDS, 0)
    for account in accounts:
        kinds[account.kind] += account.time
    source = linecache.getline(file, number).strip()
    return Line(file, number, source, sum(kinds.values()), kinds, advice_for(accounts))


def _aligned(rows: list[list[str]]) -> list[str]:
    """Every column but the last is set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join([*map(str.rjust, row[:-1], widths), row[-1]]).rstrip() for row in rows]


def _table(rows: list[list[str]]) -> str:
    def tag(name: str, row: list[str]) -> str:
        cells = [f"<{name}>{html.escape(cell)}</{name}>" for cell in row[:-1]]
        last = html.escape(row[-1]).replace("\n", "<br>")
        return f'<tr>{"".join(cells)}<{name} style="text-align: left">{last}</{name}></tr>'

    return f"<table>{tag('th', rows[0])}{''.join(tag('td', row) for row in rows[1:])}</table>"


@dataclass(repr=False)
class Profile:
    """It is filled in when its block ends. `lines` has the costliest first.

    The events of the thread that opened it add up to `duration`. Other threads add their named
    work, but not their Python.
    """

    events: list[Event] = field(default_factory=list)
    lines: list[Line] = field(default_factory=list)
    duration: int = 0
    _work: list[list[str]] = field(default_factory=list)

    def fill(self, ledger: Ledger) -> None:
        self.duration = ledger.stop - ledger.start
        accounts = [each for each in ledger.accounts if each.time]
        by_site: dict[str, list[Account]] = defaultdict(list)
        for account in accounts:
            by_site[account.site].append(account)
        self.lines = sorted(map(_line, by_site, by_site.values()), key=lambda each: -each.duration)
        stretches = ledger.stretches() + [
            (each, 0, each.unlisted_time, 0, each.compiled_time > 0, ledger.thread)
            for each in accounts
            if each.unlisted_time
        ]
        self.events = [Event(each.name, *rest, each.kind, each.site) for each, *rest in stretches]  # type: ignore[call-arg, arg-type]
        self._work = _costliest_work(accounts)

    @property
    def kinds(self) -> dict[str, int]:
        """The nanoseconds of each kind of work."""
        return {kind: sum(line.kinds[kind] for line in self.lines) for kind in KINDS}

    def _share(self, time: int) -> str:
        return f"{time / max(self.duration, 1):.0%}"

    def _heading(self) -> str:
        parts = [f"{kind} {self._share(time)}" for kind, time in self.kinds.items() if time]
        return f"{self.duration / 1e6:,.1f} ms: {', '.join(parts) or 'nothing has been timed yet'}"

    def _rows(self) -> list[list[str]]:
        kinds = [kind for kind, time in self.kinds.items() if time]
        rows, rest = [["ms", "share", *kinds, "line"]], self.lines[_MOST_LINES:]
        groups = [([x], f"{x.place}  {x.source[:80]}") for x in self.lines[:_MOST_LINES]]
        for lines, label in groups + [(rest, f"{len(rest)} more lines")] * bool(rest):
            times = [sum(line.kinds[kind] for line in lines) for kind in kinds]
            cells = [f"{time / 1e6:.1f}" if time else "" for time in times]
            rows.append([f"{sum(times) / 1e6:.1f}", self._share(sum(times)), *cells, label])
        return rows

    def _advised(self) -> list[Line]:
        costliest = self.lines[:_MOST_ADVISED]
        return [line for line in costliest if line.duration >= _WORTH_ADVICE * self.duration]

    def __str__(self) -> str:
        advice = [f"{line.place}: {text}" for line in self._advised() for text in line.advice]
        parts = [[self._heading()], _aligned(self._rows()), advice, _aligned(self._work)]
        return "\n\n".join("\n".join(part) for part in parts if part)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = self._rows()
        for row, line in zip(rows[1:], self._advised(), strict=False):
            row[-1] = "\n".join([row[-1], *[f"→ {text}" for text in line.advice]])
        tables = [_table(each) for each in (rows, self._work) if each]
        return f"<p>{self._heading()}</p>{''.join(tables)}"

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events in Chrome's trace format, for Perfetto or chrome://tracing."""
        # Perfetto keeps only 32 bits of a thread's number.
        tracks: dict[int, int] = {}
        events: list[dict[str, Any]] = [
            {
                "name": event.name,
                "cat": event.kind,
                "ph": "X",
                "ts": event.start / 1e3,
                "dur": event.duration / 1e3,
                "pid": os.getpid(),
                "tid": tracks.setdefault(event.thread, len(tracks) + 1),
                "args": {"line": event.line, "bytes": event.bytes_moved}
                | ({"tier": 1 + event.compiled} if event.kind == "fused" else {}),
            }
            for event in self.events
            if event.start
        ]
        with open(os.fspath(path), "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


def _costliest_work(accounts: list[Account]) -> list[list[str]]:
    """A row for each loop or call."""
    groups: dict[tuple[str, str], list[Account]] = defaultdict(list)
    for account in accounts:
        if account.kind != "Python":
            groups[account.kind, account.name].append(account)
    times = Counter({key: sum(each.time for each in group) for key, group in groups.items()})
    rows = [["ms", "runs", "us each", "GB/s", "compiled", "kind", "work"]] if groups else []
    for (kind, name), time in times.most_common(_MOST_NAMES):
        group = groups[kind, name]
        runs, moved = sum(each.led for each in group), sum(each.nbytes for each in group)
        compiled = sum(each.compiled_time for each in group) / time
        rows.append(
            [
                f"{time / 1e6:.1f}",
                str(runs),
                f"{time / max(runs, 1) / 1e3:.1f}",
                f"{moved / time:.1f}" if moved else "",
                f"{compiled:.0%}" if kind == "fused" else "",
                kind,
                f"{name}, at {short(max(group, key=lambda each: each.time).site)}",
            ]
        )
    return rows
