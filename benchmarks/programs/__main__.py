"""Times whole programs with only their import changed: no decorator, no wait for the compiler.

python -m benchmarks.programs [NAME ...]
"""

from __future__ import annotations

import math
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean

PROGRAMS = {path.stem: path for path in sorted(Path(__file__).parent.glob("[a-z]*.py"))}
TURNS = 3
_TIMED = """
import time
start = time.perf_counter()
print(main(), time.perf_counter() - start)
"""


def source(name: str, module: str) -> str:
    """The program's definitions, with `module` as its `np`."""
    text = PROGRAMS[name].read_text().partition("if __name__")[0]
    return text.replace("import numpy as np", f"import {module} as np")


def run(name: str, module: str, cache: str) -> tuple[float, float]:
    """The result and the seconds of one run, in a new process."""
    command = [sys.executable, "-c", source(name, module) + _TIMED]
    printed = subprocess.check_output(command, env=os.environ | {"KEYFUSE_CACHE_DIR": cache})
    result, seconds = map(float, printed.split())
    return result, seconds


def measure(name: str) -> tuple[float, float, float]:
    """The least seconds, over some turns, of NumPy and of a first and a second run of ops."""
    turns = []
    for _ in range(TURNS):
        with tempfile.TemporaryDirectory() as cache:
            runs = [run(name, module, cache) for module in ("numpy", "ops", "ops")]
        if not all(math.isclose(result, runs[0][0], rel_tol=1e-6) for result, _ in runs):
            sys.exit(f"{name}: the results differ: {[result for result, _ in runs]}")
        turns.append([seconds for _, seconds in runs])
    plain, first, second = map(min, zip(*turns, strict=True))
    return plain, first, second


def main() -> None:
    names = sys.argv[1:] or list(PROGRAMS)
    if unknown := set(names) - set(PROGRAMS):
        sys.exit(f"no program is called {unknown.pop()!r}; there are {', '.join(PROGRAMS)}")
    print("| Program | NumPy, s | ops' speed, first run | second run |\n|---|--:|--:|--:|")
    speeds = []
    for name in names:
        plain, *ours = measure(name)
        speeds.append([plain / seconds for seconds in ours])
        print(f"| {name} | {plain:.2f} | {speeds[-1][0]:.2f}x | {speeds[-1][1]:.2f}x |", flush=True)
    first, second = map(geometric_mean, zip(*speeds, strict=True))
    print(f"| Geometric mean | | {first:.2f}x | {second:.2f}x |")


if __name__ == "__main__":
    main()
