"""Times the gradient of a Gaussian process's likelihood beside PyTorch's, in three spellings.

python -m benchmarks.gaussian_process

One thread is timed by the processor's clock, and two by the wall's.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import Any

import numpy
import torch
from ops.scipy.linalg import solve_triangular
from threadpoolctl import threadpool_limits

import fusers
import ops

SIZE, START = 1000, (0.0, -1.0, -2.0)
SPELLINGS = ("`cholesky`, `solve_triangular`", "`cholesky`, `solve`", "`solve`, `slogdet`")


def surprise(np: Any, spelling: int, logs: Any, gaps: Any, y: Any) -> Any:
    height, reach, noise = np.exp(logs)
    matrix = height * np.exp(-gaps / reach) + noise * np.eye(SIZE, dtype=np.float64)
    if spelling == 2:
        return (y * np.linalg.solve(matrix, y)).sum() / 2 + np.linalg.slogdet(matrix)[1] / 2
    factor = np.linalg.cholesky(matrix)
    if spelling == 1:
        white = np.linalg.solve(factor, y)
    elif np is torch:
        white = torch.linalg.solve_triangular(factor, y, upper=False)
    else:
        white = solve_triangular(factor, y, lower=True)
    return (white**2).sum() / 2 + np.log(factor.diagonal()).sum()


def steps_for(spelling: int, *data: Any) -> list[Callable[[], Any]]:
    ours, theirs = [*map(ops.array, data)], [*map(torch.tensor, data)]

    def with_ops() -> Any:
        return ops.grad(surprise, 2)(ops, spelling, ops.array(START), *ours).tolist()

    def with_torch() -> Any:
        logs = torch.tensor(START, dtype=torch.float64, requires_grad=True)
        return torch.autograd.grad(surprise(torch, spelling, logs, *theirs), logs)[0].tolist()

    return [with_ops, with_torch]


def seconds(step: Callable[[], Any], clock: Callable[[], float]) -> float:
    start = clock()
    step()
    return clock() - start


def measure(steps: list[Callable[[], Any]], threads: int) -> list[float]:
    threadpool_limits(threads)
    torch.set_num_threads(threads)
    clock, best = time.process_time if threads == 1 else time.perf_counter, [math.inf] * 2
    numpy.testing.assert_allclose(steps[0](), steps[1](), 1e-8)
    for _ in range(10):
        steps[0]()
    fusers.wait_for_compiles()
    for _ in range(4):
        for place, step in enumerate(steps):
            time.sleep(0.3)  # for the other library's threads to stop spinning
            best[place] = min(best[place], *[seconds(step, clock) for _ in range(3)])
    return best


def main() -> None:
    rng = numpy.random.default_rng(0)
    x, y = rng.random((SIZE, 3)), rng.standard_normal((SIZE, 1))
    heads = [f"ops, {each} | PyTorch | ops' time over that" for each in ("1 thread", "2 threads")]
    print(f"| ms | {' | '.join(heads)} |\n|---|" + "--:|" * 6)
    for spelling, name in enumerate(SPELLINGS):
        steps = steps_for(spelling, ((x[:, None] - x) ** 2).sum(-1), y)
        pairs = [measure(steps, threads) for threads in (1, 2)]
        cells = [f"{1e3 * a:.1f} | {1e3 * b:.1f} | {a / b:.2f}x" for a, b in pairs]
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
