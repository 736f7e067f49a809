"""Measures one library in a process of its own, so that no thread pool disturbs another."""

from __future__ import annotations

import ctypes
import gc
import os
import sys
import threading
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy

from benchmarks.libraries import LIBRARIES, Step
from benchmarks.workloads import BY_NAME


class First(NamedTuple):
    seconds: float
    peak_bytes: int  # above the inputs
    samples: list[numpy.ndarray]


def best_seconds(step: Callable[[], Any], budget: float = 0.25) -> float:
    """The least time for one call, over batches that are long enough for the clock."""
    best, calls, batches = float("inf"), 1, 0
    deadline = time.perf_counter() + budget
    while batches < 2 or time.perf_counter() < deadline:
        start = time.perf_counter()
        for _ in range(calls):
            step()
        elapsed = time.perf_counter() - start
        best, batches = min(best, elapsed / calls), batches + 1
        calls *= 2 if elapsed < 1e-3 else 1
    return best


def bandwidth(threads: int) -> float:
    """Bytes read plus written per second, by the faster of a copy and an in-place addition."""
    parts = [(numpy.ones(1 << 25, "f4"), numpy.ones(1 << 25, "f4")) for _ in range(threads)]

    def everywhere(function: Callable[..., Any]) -> None:
        workers = [threading.Thread(target=function, args=part) for part in parts]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()

    copy = best_seconds(lambda: everywhere(numpy.copyto), 0.5)
    add = best_seconds(lambda: everywhere(numpy.ndarray.__iadd__), 0.5)
    return threads * parts[0][0].nbytes * max(2 / copy, 3 / add)


def _status_bytes(field: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024 * next(int(line.split()[1]) for line in lines if line.startswith(field))


def first_call(step: Step) -> First:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before, start = _status_bytes("VmRSS"), time.perf_counter()
    results = step()
    seconds, peak = time.perf_counter() - start, _status_bytes("VmHWM") - before
    results = [each.detach() if hasattr(each, "detach") else each for each in results]
    flat = [numpy.asarray(each).reshape(-1) for each in results]
    return First(seconds, peak, [each[:: each.size // 4001 | 1].copy() for each in flat])


def serve(library: str, connection: Connection) -> None:
    """Answer a workload's name with its first call, and None with its steady time."""
    prepare, environment = LIBRARIES[library]
    os.environ.update(environment)
    step = None
    while True:
        request = connection.recv()
        if request is None:
            assert step
            connection.send(best_seconds(step))
            continue
        step = None
        if request == "release":
            continue
        workload, rng = BY_NAME[request], numpy.random.default_rng(0)
        step = prepare(workload, [rng.random(shape, workload.dtype) for shape in workload.shapes])
        first = step and first_call(step)
        if step and (fusers := sys.modules.get("fusers")):
            best_seconds(step)
            fusers.wait_for_compiles()
        connection.send(first)
