"""What `detect_nan` and `profile` cost, and how much of each whole program a profile covers.

python -m benchmarks.tools [nans] [programs]
"""

from __future__ import annotations

import linecache
import random
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import fusers
import ops
from benchmarks.programs.__main__ import PROGRAMS, source

STEPS = 1500
TURNS = 3
SHAPES = [(16, 16), (64, 64), (256, 256)]


def solve(u: Any, planted: int, backward: bool) -> Any:
    u = u.copy()
    for step in range(STEPS):
        inner = u[1:-1, 1:-1]
        inner += 0.2 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inner)
        if step == planted and backward:
            u[3, 3] += ops.sqrt((u[4, 4] - u[4, 4]) ** 2)  # planted
        elif step == planted:
            u[3, 3] = ops.sqrt(-1 - u[4, 4] ** 2)  # planted
    return (u**2).sum()


def seconds(work: Callable[[], Any], block: AbstractContextManager[Any]) -> float:
    start = time.perf_counter()
    with block:
        work()
    return time.perf_counter() - start


def cost_of_detecting(shape: tuple[int, int], backward: bool) -> tuple[float, float]:
    """The seconds of a whole run with no NaN, without the guard and with it."""
    u = ops.random.default_rng(0).random(shape)
    run = ops.grad(solve) if backward else solve
    try:
        with ops.detect_nan():
            run(u, random.randrange(STEPS), backward)
        sys.exit("the NaN was not found")
    except ops.NaNError as error:
        place = error.forward or error
        if "# planted" not in linecache.getline(place.file, place.line):
            sys.exit(f"the NaN was traced to another line: {error}")

    def work() -> None:
        run(u, -1, backward).sum().item()

    for guard in (nullcontext, ops.detect_nan):
        seconds(work, guard())
    fusers.wait_for_compiles()
    turns = [
        [seconds(work, guard()) for guard in (nullcontext, ops.detect_nan)] for _ in range(TURNS)
    ]
    plain, guarded = map(min, zip(*turns, strict=True))
    return plain, guarded


def nans() -> None:
    print("\n| Grid | Time under `detect_nan`, forward | With backward |\n|---|--:|--:|")
    for shape in SHAPES:
        pairs = [cost_of_detecting(shape, backward) for backward in (False, True)]
        cells = [f"{guarded / plain:.1f}x" for plain, guarded in pairs]
        print(f"| {shape[0]} x {shape[1]} | {' | '.join(cells)} |", flush=True)


def programs() -> None:
    rows = []
    for name, path in PROGRAMS.items():
        names: dict[str, Any] = {"__name__": name}
        exec(compile(source(name, "ops"), path, "exec"), names)
        with fusers.profile(quiet=True) as found:
            wall = seconds(names["main"], nullcontext())
        charged = sum(line.duration for line in found.lines if line.file == str(path)) / 1e9
        fusers.wait_for_compiles()
        plain = min(seconds(names["main"], nullcontext()) for _ in range(TURNS))
        with fusers.profile(quiet=True):
            profiled = seconds(names["main"], nullcontext())
        guarded = seconds(names["main"], ops.detect_nan())
        rows.append((charged / wall, profiled / plain, guarded / plain))
    titles = {
        "Wall time that `fusers.profile` charges to the program's lines": "{:.0%}",
        "Time under `fusers.profile`": "{:.1f}x",
        "Time under `detect_nan`": "{:.1f}x",
    }
    print("\n| | Least | Most |\n|---|--:|--:|")
    for (title, form), column in zip(titles.items(), zip(*rows, strict=True), strict=True):
        print(f"| {title} | {form.format(min(column))} | {form.format(max(column))} |")


if __name__ == "__main__":
    parts = {"nans": nans, "programs": programs}
    if unknown := set(sys.argv[1:]) - set(parts):
        sys.exit(f"no part is called {unknown.pop()!r}; there are {', '.join(parts)}")
    for part in sys.argv[1:] or parts:
        parts[part]()
