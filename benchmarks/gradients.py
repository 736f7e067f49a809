"""Times value and gradient together, beside NumPy's value alone. No program is decorated.

python -m benchmarks.gradients [NAME ...]
"""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from statistics import geometric_mean
from typing import Any

import numpy

import fusers
import ops


def plate(np: Any, p: Any) -> Any:
    p = p.copy()
    for _ in range(100):
        q = p.copy()
        p[1:-1, 1:-1] = (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2]) / 4 - 0.01
        p[0] = p[1]
        p[-1] = 0
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
    return np.sum(p * p)


def torus(np: Any, p: Any) -> Any:
    for _ in range(100):
        around = np.roll(p, 1, 0) + np.roll(p, -1, 0) + np.roll(p, 1, 1) + np.roll(p, -1, 1)
        p = around / 4 - 0.1 * p**3
    return np.sum(p * p)


def network(np: Any, w: Any) -> Any:
    state = np.ones((32, len(w)))
    for _ in range(100):
        state = np.tanh(state @ w / len(w) + 0.1)
    return np.mean(state**2)


def orbits(np: Any, x: Any) -> Any:
    v = np.zeros_like(x)
    for _ in range(20):
        gaps = x[:, None] - x[None]
        v = v - 1e-3 * (gaps / ((gaps**2).sum(2, keepdims=True) + 0.1) ** 1.5).sum(1)
        x = x + 0.01 * v
    return np.sum(x * v)


def sweep(np: Any, a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        a[i] = 0.5 * a[i - 1] + np.sin(a[i])
    return a.sum()


def recurrence(np: Any, a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a)):
        a[i] = a[i - 1] * 0.5 + a[i] * a[i]
    return a.sum()


def relaxation(np: Any, a: Any) -> Any:
    a = a.copy()
    for i in range(1, len(a) - 1):
        for j in range(1, len(a) - 1):
            a[i, j] = 0.25 * (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1])
    return np.sum(a * a)


ARRAY_PROGRAMS = [
    (plate, (41, 41)), (plate, (300, 300)), (torus, (40, 60)), (torus, (300, 300)),
    (network, (64, 64)), (orbits, (100, 3)), (sweep, (300, 300)),
]  # fmt: skip
ELEMENT_LOOPS = [(recurrence, (5000,)), (relaxation, (60, 60))]


def seconds(run: Callable[[], Any]) -> float:
    start = time.perf_counter()
    fusers.evaluate(run())
    return time.perf_counter() - start


def measure(program: Callable[..., Any], shape: tuple[int, ...]) -> tuple[float, float]:
    """The least seconds of NumPy's value, and of ops' value and gradient."""
    array = numpy.random.default_rng(0).random(shape) / 2
    both, tensor = ops.value_and_grad(lambda x: program(ops, x)), ops.array(array)
    runs = [lambda: program(numpy, array), lambda: both(tensor)]
    theirs, ours = map(min, zip(*[list(map(seconds, runs)) for _ in range(7)], strict=True))
    return theirs, ours


def main() -> None:
    print("| Program | Shape | NumPy's value, ms | ops' value and gradient, over that |")
    print("|---|---|--:|--:|")
    for kind, programs in (("array programs", ARRAY_PROGRAMS), ("element loops", ELEMENT_LOOPS)):
        ratios = []
        for program, shape in programs:
            if program.__name__ in (sys.argv[1:] or [program.__name__]):
                theirs, ours = measure(program, shape)
                ratios.append(ours / theirs)
                size = " x ".join(map(str, shape))
                print(f"| {program.__name__} | {size} | {1e3 * theirs:.1f} | {ratios[-1]:.1f}x |")
        if ratios:
            print(f"| Geometric mean of {kind} | | | {geometric_mean(ratios):.1f}x |")


if __name__ == "__main__":
    main()
