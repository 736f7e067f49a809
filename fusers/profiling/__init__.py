"""`profile`: where a block's time went, by source line. dispatch/tools/timing.pyx is its clock."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager

from dispatch.tools.timing import Ledger
from fusers.profiling.report import Event, Line, Profile

__all__ = ["Event", "Line", "Profile", "profile"]

MOST_EVENTS = 100_000


@contextmanager
def profile(
    trace: str | os.PathLike[str] | None = None, *, quiet: bool = False
) -> Iterator[Profile]:
    """Account for a block's time by source line, then print that, and write a Chrome trace if given
    a path.

    Work that is still pending when the block ends is not run, and so is not counted. On a GPU
    each launch is waited for, so that its time is that of its kernels.
    """
    result = Profile()
    if trace is not None:
        trace = os.path.abspath(trace)  # the block may change directory
        result.write_trace(trace)  # a bad path fails now, before the work
    ledger = Ledger(MOST_EVENTS)
    try:
        ledger.open()
        yield result
    finally:
        ledger.close()
        result.fill(ledger)
        if trace is not None:
            result.write_trace(trace)
        if not quiet:
            print(result)
