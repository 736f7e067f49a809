"""Times a hundred common calls beside NumPy, at four sizes. Each result is computed.

python -m benchmarks.calls [TEXT ...]     only the calls that contain one of the texts
"""

from __future__ import annotations

import ast
import math
import sys
import timeit
from pathlib import Path
from typing import Any

import numpy

import fusers
import ops

SIZES = (1, 10, 1000, 10_000)


def names(module: Any, size: int) -> dict[str, Any]:
    rng, side = numpy.random.default_rng(0), math.isqrt(size)
    arrays = {
        "a": rng.uniform(0.1, 1, size),
        "b": rng.uniform(0.1, 1, size),
        "i": rng.integers(0, side, size),
        "c": rng.random(size) < 0.5,
        "m": rng.random((side, side)) + side * numpy.eye(side),
        "v": rng.random(side),
    }
    found = {name: module.array(array) for name, array in arrays.items()}
    return found | {"np": module, "n": size, "s": found["a"][0], "x": 0.5}


def timer(call: str, module: Any, size: int) -> timeit.Timer:
    given = names(module, size)
    given["compute"] = fusers.evaluate
    if module is ops:
        # Only work that is left pending is charged the call that computes it.
        is_expression = isinstance(ast.parse(call).body[0], ast.Expr)
        result = eval(call, dict(given)) if is_expression else exec(call, dict(given))
        launches = fusers.stats().launches
        fusers.evaluate()
        if fusers.stats().launches > launches:
            call = f"compute({call})" if result is not None else f"{call}; compute({call[0]})"
    setup = f"{', '.join(given)} = given"
    return timeit.Timer(call, setup, globals={"given": tuple(given.values())})


def ratio(call: str, size: int) -> tuple[float, float]:
    """ops' time over NumPy's, taken in turns, and NumPy's in microseconds."""
    timers = [timer(call, module, size) for module in (numpy, ops)]
    count = max(int(1e-3 * 5 / min(timers[1].repeat(3, 5))), 1)
    best = [
        min(times)
        for times in zip(*[[x.timeit(count) for x in timers] for _ in range(7)], strict=True)
    ]
    return best[1] / best[0], 1e6 * best[0] / count


def main() -> None:
    lines = Path(__file__).with_suffix(".txt").read_text().splitlines()
    calls = [x for x in lines if x[0] != "#" and any(text in x for text in sys.argv[1:] or [""])]
    sizes, rule = " | ".join(f"{n:,}" for n in SIZES), "|---" + "|--:" * len(SIZES) + "|"
    print(f"| ops' time over NumPy's (NumPy's, µs) | {sizes} |\n{rule}")
    rows = []
    for call in calls:
        rows.append([ratio(call, size) for size in SIZES])
        print(f"| `{call}` | {' | '.join(f'{r:.1f} ({time:.2f})' for r, time in rows[-1])} |")
    columns = [[r for r, _ in column] for column in zip(*rows, strict=True)]
    means = [math.exp(sum(map(math.log, column)) / len(column)) for column in columns]
    print(f"\n| Elements | {sizes} |\n{rule}")
    print(f"| ops' time over NumPy's, geometric mean | {' | '.join(f'{x:.2f}x' for x in means)} |")
    print(f"| Calls above 1.5x | {' | '.join(str(sum(r > 1.5 for r in x)) for x in columns)} |")


if __name__ == "__main__":
    main()
