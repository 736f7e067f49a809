"""Times a few ordinary programs on NumPy and on ops, from one source, and checks the results."""

import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy

import fusers
import ops


def gelu(np: ModuleType, x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def layer_norm(np: ModuleType, x: Any) -> Any:
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(axis=1, keepdims=True) + 1e-5)


def heat(np: ModuleType, start: Any) -> Any:
    u = start.copy()
    for _ in range(10):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u


def gravity(np: ModuleType, positions: Any) -> Any:
    dx, dy, dz = (positions[k, None, :] - positions[k, :, None] for k in range(3))
    squared = dx * dx + dy * dy + dz * dz + 0.01
    pull = 1 / (squared * np.sqrt(squared))
    return np.stack([(d * pull).sum(axis=1) for d in (dx, dy, dz)])


PROGRAMS = [
    ("tanh GELU, 8M float32", gelu, (1 << 23,), "float32"),
    ("layer norm, 8192 x 768 float32", layer_norm, (8192, 768), "float32"),
    ("heat stencil in place, 1500 x 1500", heat, (1500, 1500), "float64"),
    ("N-body forces, 2000 bodies", gravity, (3, 2000), "float64"),
]


def best_milliseconds(run: Callable[..., Any], *args: Any) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        # Reading the result makes pending work run.
        numpy.asarray(run(*args))
        times.append(time.perf_counter() - start)
    return 1e3 * min(times)


def main() -> None:
    print(f"\n{'program':36}{'NumPy':>10}{'ops':>10}{'speed-up':>10}")
    for name, program, shape, dtype in PROGRAMS:
        data = numpy.random.default_rng(0).standard_normal(shape, dtype)
        tensor = ops.array(data)
        best_milliseconds(program, ops, tensor)
        fusers.wait_for_compiles()
        tolerance = 1e-5 if dtype == "float32" else 1e-10
        result = numpy.asarray(program(ops, tensor))
        numpy.testing.assert_allclose(result, program(numpy, data), tolerance, tolerance)
        plain = best_milliseconds(program, numpy, data)
        fused = best_milliseconds(program, ops, tensor)
        print(f"{name:36}{plain:7.1f} ms{fused:7.1f} ms{plain / fused:9.1f}x")
    print("Every result matches NumPy's.")


if __name__ == "__main__":
    main()
