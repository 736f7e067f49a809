"""Times programs of Python loops under `fusers.jit`, beside NumPy, Numba and `jax.lax.scan`.

python -m benchmarks.loops [NAME ...]
"""

from __future__ import annotations

import importlib
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from statistics import geometric_mean, median
from typing import Any

import numpy

import fusers
import ops
from benchmarks.loops.loading import programs, with_gradient
from benchmarks.measure import best_seconds

Step = Callable[[], Any]
TURNS = 5


def _once(step: Step) -> tuple[Any, float]:
    start = time.perf_counter()
    return step(), time.perf_counter() - start


def _in_turns(steps: dict[str, Step]) -> dict[str, float]:
    """The least seconds of each, so that a busy moment spoils none."""
    turns = [{name: best_seconds(step, 0.04) for name, step in steps.items()} for _ in range(TURNS)]
    return {name: min(each[name] for each in turns) for name in steps}


def measure(kind: str, name: str) -> dict[str, float]:
    numba = importlib.import_module("numba")
    plain, swapped = (programs(kind, each)[name] for each in (numpy, ops))
    args = plain.inputs(numpy.random.default_rng(0), plain.size)
    tensors = [ops.array(each) if isinstance(each, numpy.ndarray) else each for each in args]
    expected, seconds = _once(lambda: plain(*args))
    ours, theirs = fusers.jit(plain), numba.njit(plain)
    steps = {"jit": lambda: ours(*args), "Numba": lambda: theirs(*args)}
    if kind == "statements":
        steps |= {"NumPy": lambda: plain(*args), "ops": lambda: numpy.asarray(swapped(*tensors))}
    for library, step in steps.items():
        if not numpy.allclose(step(), expected, rtol=1e-7, atol=1e-9):
            sys.exit(f"{name}: {library} gives another result")
    if plain.has_gradient:
        both = with_gradient(fusers.jit(swapped))
        steps["gradient"] = lambda: numpy.asarray(both(*tensors)[1])
        found = steps["gradient"]()
        if scan := importlib.import_module("benchmarks.loops.scans").with_gradient(name, args):
            steps["JAX"] = scan
            if not numpy.allclose(found, scan()[1]):
                sys.exit(f"{name}: JAX gives another gradient")
    fusers.wait_for_compiles()
    return {"NumPy": seconds} | _in_turns(steps)


def first_calls() -> None:
    """How long a loop takes to run compiled, with an empty kernel cache and then a filled one."""
    print("\n| Until a loop of the first table runs compiled, ms | A process's first ", end="")
    print("| Later ones, median | Later ones, most |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as cache:
        for state in ("Built", "From the kernel cache"):
            command = [sys.executable, "-m", "benchmarks.loops.first"]
            printed = subprocess.check_output(
                command, env=os.environ | {"KEYFUSE_CACHE_DIR": cache}
            )
            first, *later = (1e3 * float(each) for each in printed.split())
            print(f"| {state} | {first:.0f} | {median(later):.0f} | {max(later):.0f} |")


def main() -> None:
    kinds = {kind: [*programs(kind, numpy)] for kind in ("elements", "statements")}
    if unknown := set(sys.argv[1:]).difference(*kinds.values()):
        sys.exit(f"no program is called {unknown.pop()!r}")
    costs = []
    for kind, names in kinds.items():
        # For loops of elements, Numba is always the best of the others.
        overs = ["Over NumPy", "Over Numba", *["Over the best"] * (kind == "statements")]
        print(f"\n| Loops of {kind} | `jit`, ms | {' | '.join(overs)} ", end="")
        print("| With gradient, of forward | The same in JAX |\n|---|" + "--:|" * (len(overs) + 3))
        leads = []
        for name in [each for each in names if each in (sys.argv[1:] or names)]:
            found = measure(kind, name)
            ratios = {library: seconds / found["jit"] for library, seconds in found.items()}
            leads.append(min(ratios.get(each, 1e9) for each in ("NumPy", "Numba", "ops")))
            costs += [ratios["gradient"]] if "gradient" in ratios else []
            cells = [f"{found['jit'] * 1e3:.2f}"]
            cells += [f"{ratios['NumPy']:.1f}x", f"{ratios['Numba']:.2f}x"]
            cells += [f"{leads[-1]:.2f}x"] * (kind == "statements")
            cells += [f"{ratios[x]:.1f}x" if x in ratios else "" for x in ("gradient", "JAX")]
            print(f"| {name} | {' | '.join(cells)} |", flush=True)
        if leads:
            print(f"| Geometric mean |{' |' * len(overs)} {geometric_mean(leads):.2f}x | | |")
    if costs:
        print(f"\nValue and gradient: {geometric_mean(costs):.1f}x the forward time.")
    if not sys.argv[1:]:
        first_calls()


if __name__ == "__main__":
    main()
