"""Times tiny calls, loops over elements and rows, and guards, beside NumPy and PyTorch.

python -m benchmarks.small
"""

from __future__ import annotations

import importlib.util
import math
import subprocess
import sys
import timeit
from typing import Any

import numpy

import dispatch
import fusers
import ops
from benchmarks.peers import figure

ELEMENT_LOOP = "for i in range(1, 1000): a[i] = a[i - 1] * 0.5 + b[i]"
ROW_LOOP = "for i in range(1, len(a)): a[i] = a[i - 1] * 0.5 + b[i] * b[i]"
TRIANGLE = "for i in range(1, len(a)): a[i, :i] -= 0.5 * b[i, :i] * a[i - 1, :i]"
PREFIXES = "for i in range(1, len(a)): b[i] = (a[:i] * a[:i]).sum()"
STATEMENTS = [
    ("a + b", (8,)),
    ("a[3] = a[2]*0.5 + b[1]", (8,)),
    ("a += b", (8,)),
    ("a[1:5]", (8,)),
    ("a.sum()", (8,)),
    ("a @ b", (8,)),
    (ELEMENT_LOOP, (1000,)),
    (ROW_LOOP, (200, 100)),
    (ROW_LOOP, (200, 2000)),
    (ROW_LOOP, (200, 20000)),
    (TRIANGLE, (2000, 2000)),
    (PREFIXES, (5000,)),
]
SUM_SIZES = [1 << power for power in (10, 12, 16, 20)]


def nanoseconds(timers: dict[str, timeit.Timer]) -> dict[str, float]:
    """The best time of each, taken in turns so that noise falls on all alike."""
    counts = {name: max(int(2e-3 * 5 / min(each.repeat(3, 5))), 1) for name, each in timers.items()}
    fusers.wait_for_compiles()
    best = dict.fromkeys(timers, math.inf)
    for _ in range(15):
        for name, timer in timers.items():
            best[name] = min(best[name], 1e9 * timer.timeit(counts[name]) / counts[name])
    return best


def compare(
    statement: str, shape: tuple[int, ...], modules: dict[str, Any], forced: str = ""
) -> None:
    timers, outcomes = {}, []
    for name, module in modules.items():
        data = numpy.random.default_rng(0).random((2, *shape))
        copy = module.tensor if module.__name__ == "torch" else module.array
        arrays = {"a": copy(data[0]), "b": copy(data[1])}
        exec(statement, arrays)
        outcomes.append(numpy.array([numpy.asarray(arrays[each]) for each in "ab"]))
        numpy.testing.assert_allclose(outcomes[-1], outcomes[0], rtol=1e-12)
        text = forced if forced and module is ops else statement
        scope = {"given": (arrays["a"], arrays["b"], fusers.evaluate)}
        timers[name] = timeit.Timer(text, "a, b, evaluate = given", globals=scope)
    times = nanoseconds(timers)
    cells = [figure(each / 1000) for each in times.values()]
    ratio = f"{times['ops'] / times['NumPy']:.2f}x"
    print(f"| `{statement}` | {' x '.join(map(str, shape))} | {' | '.join(cells)} | {ratio} |")


def import_ratio(runs: int = 15) -> float:
    """The time of `import ops`, NumPy included, over that of `import numpy`: a median."""
    script = (
        "from time import perf_counter as now; start = now(); import numpy; middle = now(); "
        "import ops; print((now() - start) / (middle - start))"
    )
    outputs = [subprocess.check_output([sys.executable, "-c", script]) for _ in range(runs)]
    return float(numpy.median([float(each) for each in outputs]))


def main() -> None:
    modules: dict[str, Any] = {"NumPy": numpy, "ops": ops}
    scope = {"ops": ops, "dispatch": dispatch, "key": dispatch.DispatchKey.Fusion}
    guards = ["ops.no_grad()", "dispatch.exclude(key)"]
    if importlib.util.find_spec("torch"):
        modules["PyTorch"] = scope["torch"] = importlib.import_module("torch")
        guards.append("torch.no_grad()")
    print(f"| µs, float64 | shape | {' | '.join(modules)} | ops' time over NumPy's |")
    print("|---|---" + "|--:" * (len(modules) + 1) + "|")
    for statement, shape in STATEMENTS:
        compare(statement, shape, modules)
    for size in SUM_SIZES:
        compare("a + b", (size,), modules, "evaluate(a + b)")
    timers = {guard: timeit.Timer(f"with {guard}: pass", globals=scope) for guard in guards}
    print()
    for guard, time in nanoseconds(timers).items():
        print(f"with {guard}: {time:.0f} ns")
    print(f"import ops takes {import_ratio():.2f}x as long as import numpy")


if __name__ == "__main__":
    main()
