"""Times an ordinary call of each function beside NumPy, and takes its peak memory.

python -m benchmarks.functions [TEXT ...] [--sizes N ...] [--strided]
"""

from __future__ import annotations

import argparse
import math
import re
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy

import fusers
import ops

# Less memory than this is not compared.
_LITTLE = 1 << 20


def calls() -> list[str]:
    found = []
    for line in Path(__file__).with_suffix(".txt").read_text().splitlines():
        if choice := re.search(r"^([\w.]+){(.*)}(.*)", line):
            found += [choice[1] + name + choice[3] for name in choice[2].split(",")]
        elif not line.startswith("#"):
            found.append(line)
    return found


def names(module: Any, size: int, is_strided: bool = False, seed: int = 0) -> dict[str, Any]:
    rng, side = numpy.random.default_rng(seed), math.isqrt(size)
    a, b = rng.uniform(0.1, 1, (2, size))
    root = rng.random((min(side, 256),) * 2)
    arrays = {
        "a": a,
        "b": b,
        "h": numpy.where(b < 0.2, numpy.nan, a),
        "s": numpy.sort(a),
        "z": a + 1j * b,
        "i": rng.integers(0, side, size),
        "c": rng.random(size) < 0.5,
        "m": rng.random((side, side)),
        "v": rng.random(side),
        "j": rng.integers(0, side, side),
        "t": rng.random((size // 3, 3)),
        "q": root @ root.T + numpy.eye(len(root)),
    }
    if is_strided:
        found = {name: module.array(x.repeat(2, -1))[..., ::2] for name, x in arrays.items()}
    else:
        found = {name: module.array(x) for name, x in arrays.items()}
    return found | {"np": module, "n": size}


def runner(call: str, given: dict[str, Any]) -> Callable[[], Any]:
    """The call, and then whatever work it has left pending."""
    statement = call if re.search(r"\] .?= ", call) else f"result = {call}"
    exec(f"def run():\n {statement}", given)
    exec(statement, given)
    launches = fusers.stats().launches
    fusers.evaluate()
    if fusers.stats().launches > launches:
        given["compute"] = fusers.evaluate
        exec(f"def run():\n {statement}; compute()", given)
    given.pop("result", None)
    return given["run"]


def seconds(run: Callable[[], Any], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        run()
    return (time.perf_counter() - start) / count


def peak(run: Callable[[], Any]) -> int:
    """Of a second call, since memory from before tracing began is not seen to go."""
    tracemalloc.start()
    run()
    tracemalloc.reset_peak()
    before = tracemalloc.get_traced_memory()[0]
    run()
    nbytes = tracemalloc.get_traced_memory()[1] - before
    tracemalloc.stop()
    return max(nbytes, _LITTLE)


def measure(call: str, given: list[dict[str, Any]]) -> tuple[float, float, float]:
    """ops' time and memory over NumPy's, and NumPy's time in microseconds."""
    runs = [runner(call, each) for each in given]
    once = max(seconds(run, 1) for run in runs)
    count, turns = max(int(2e-4 / once), 1), 2 if once > 0.02 else 5
    times = [[seconds(run, count) for run in runs] for _ in range(turns)]
    theirs, ours = map(min, zip(*times, strict=True))
    memory = peak(runs[1]) / peak(runs[0]) if given[0]["n"] > _LITTLE // 64 else 1
    return ours / theirs, memory, 1e6 * theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", help="only the calls that contain one of these")
    parser.add_argument("--sizes", nargs="+", type=int, default=[25, 2500, 1_000_000])
    parser.add_argument("--strided", action="store_true", help="use every other element")
    options = parser.parse_args()
    sizes = options.sizes
    given = [[names(module, size, options.strided) for module in (numpy, ops)] for size in sizes]
    heads = " | ".join(f"{size:,}" for size in sizes)
    rule = "|---" + "|--:" * (len(sizes) + 1) + "|"
    print(f"| ops' time over NumPy's (NumPy's, µs) | {heads} | Memory |\n{rule}")
    rows = []
    for call in calls():
        if any(text in call for text in options.texts or [""]):
            found = [measure(call, each) for each in given]
            rows.append([*[ratio for ratio, _, _ in found], found[-1][1]])
            cells = " | ".join(f"{ratio:.1f} ({theirs:.1f})" for ratio, _, theirs in found)
            print(f"| `{call}` | {cells} | {found[-1][1]:.1f} |", flush=True)
    columns = list(zip(*rows, strict=True))
    means = " | ".join(f"{geometric_mean(x):.2f}x" for x in columns)
    print(f"\nOf {len(rows)} calls:\n\n| Elements | {heads} | Memory, at {sizes[-1]:,} |\n{rule}")
    print(f"| ops over NumPy, geometric mean | {means} |")
    limits = [1.5] * len(sizes) + [2]
    over = [sum(x > limit for x in each) for each, limit in zip(columns, limits, strict=True)]
    print(f"| Calls above 1.5x the time, or twice the memory | {' | '.join(map(str, over))} |")


if __name__ == "__main__":
    main()
