"""Times `vmap`, Jacobians, Hessians and `checkpoint` beside `jax.jit` and `torch.func`.

python -m benchmarks.transforms [--match TEXT] [--libraries NAME...]
"""

from __future__ import annotations

import argparse
import importlib
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any

import numpy

from benchmarks.measure import best_seconds, first_call

LIBRARIES = ("ops", "ops under jit", "jax.jit", "torch.func")
Problem = tuple[Callable[..., Any], list[Any]]


class Library:
    """`np` is its arrays' module, and `func` that of its transforms."""

    def __init__(self, name: str) -> None:
        self.name = name.split(".")[0].split()[0]
        self.top = self.np = self.func = importlib.import_module(self.name)
        if self.name == "jax":
            self.top.config.update("jax_enable_x64", True)
            self.np = self.top.numpy
        elif self.name == "torch":
            self.func = self.top.func
        self.array = self.np.tensor if self.name == "torch" else self.np.array

    def repeat(self, step: Callable[[Any], Any], count: int, state: Any) -> Any:
        if self.name == "jax":
            return self.top.lax.scan(lambda each, _: (step(each), None), state, length=count)[0]
        for _ in range(count):
            state = step(state)
        return state

    def convolve(self, image: Any, filters: Any) -> Any:
        """Of (channels, rows, columns), with no padding."""
        if self.name == "jax":
            return self.top.lax.conv(image[None], filters, (1, 1), "VALID")[0]
        if self.name == "torch":
            return self.top.nn.functional.conv2d(image, filters)
        windows = self.np.sliding_window_view(image, filters.shape[2:], (1, 2))
        return self.np.tensordot(filters, windows, ((1, 2, 3), (0, 3, 4)))


def _per_sample(lib: Library, scores: Callable[..., Any], shapes: list[Any], x: Any) -> Problem:
    np, rng = lib.np, numpy.random.default_rng(0)

    def loss(weights: list[Any], x: Any, target: Any) -> Any:
        logits = scores(x, *weights)
        return np.log(np.exp(logits).sum()) - logits @ target

    weights = [lib.array(rng.normal(0, 0.05, shape).astype("f4")) for shape in shapes]
    data = rng.random(x, "f4"), numpy.eye(10, dtype="f4")[rng.integers(10, size=x[0])]
    return lib.func.vmap(lib.func.grad(loss), (None, 0, 0)), [weights, *map(lib.array, data)]


def mlp(lib: Library) -> Problem:
    """Per-sample gradients, MLP 784-128-64-10, 128 samples"""

    def scores(x: Any, *weights: Any) -> Any:
        for w, b in zip(weights[:4:2], weights[1:4:2], strict=True):
            x = lib.np.tanh(w @ x + b)
        return weights[4] @ x + weights[5]

    return _per_sample(lib, scores, [(128, 784), 128, (64, 128), 64, (10, 64), 10], (128, 784))


def cnn(lib: Library) -> Problem:
    """Per-sample gradients, CNN of two layers, 64 images"""

    def scores(x: Any, first: Any, second: Any, last: Any) -> Any:
        x = lib.np.tanh(lib.convolve(x, first))
        x = (x[:, ::2, ::2] + x[:, 1::2, ::2] + x[:, ::2, 1::2] + x[:, 1::2, 1::2]) / 4
        return last @ lib.np.tanh(lib.convolve(x, second)).reshape(-1)

    return _per_sample(lib, scores, [(8, 1, 3, 3), (16, 8, 3, 3), (10, 1936)], (64, 1, 28, 28))


def ensemble(lib: Library) -> Problem:
    """1,000 Lorenz systems, 200 steps of RK4"""

    def solve(start: Any, rho: Any) -> Any:
        def slope(u: Any) -> Any:
            x, y, z = u
            return lib.np.stack([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])

        def step(u: Any, h: float = 0.005) -> Any:
            a = slope(u)
            b = slope(u + h / 2 * a)
            c = slope(u + h / 2 * b)
            return u + h / 6 * (a + 2 * b + 2 * c + slope(u + h * c))

        return lib.repeat(step, 200, start)

    starts = numpy.random.default_rng(0).normal(size=(1000, 3))
    return lib.func.vmap(solve), [lib.array(starts), lib.array(numpy.linspace(20, 30, 1000))]


def jacobian(lib: Library) -> Problem:
    """Jacobian of three peaks on a line, 2,000 x 11"""
    t = lib.array(numpy.linspace(0, 10, 2000))

    def curve(p: Any) -> Any:
        y = p[9] + p[10] * t
        for k in (0, 3, 6):
            y = y + p[k] * lib.np.exp(-(((t - p[k + 1]) / p[k + 2]) ** 2) / 2)
        return y

    return lib.func.jacfwd(curve), [lib.array(numpy.linspace(1, 6, 11))]


def hessian(lib: Library) -> Problem:
    """Hessian of a hierarchical regression, 90 x 90"""
    np, rng = lib.np, numpy.random.default_rng(0)
    group, x, z, y = map(lib.array, (rng.integers(85, size=900), *rng.normal(size=(3, 900))))

    def surprise(p: Any) -> Any:
        spread = (p[5:] - p[0]) * np.exp(-p[1])
        errors = (y - p[5:][group] - p[2] * x - p[3] * z) * np.exp(-p[4])
        return ((spread**2).sum() + (errors**2).sum() + (p[:5] ** 2).sum()) / 2 + (
            85 * p[1] + 900 * p[4]
        )

    return lib.func.hessian(surprise), [lib.array(rng.normal(0, 0.3, 90))]


def wave(lib: Library) -> Problem:
    """Gradient of a 200 x 200 wave, 1,000 steps in 25 checkpoints"""
    line = numpy.linspace(-1, 1, 200)
    pulse = lib.array(numpy.exp(-80 * (line[:, None] ** 2 + line**2)))

    def step(speed: Any, state: Any) -> Any:
        old, u = state
        bend = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        inner = 2 * u[1:-1, 1:-1] - old[1:-1, 1:-1] + speed * bend
        if lib.name == "jax":
            return u, lib.np.zeros_like(u).at[1:-1, 1:-1].set(inner)
        new = lib.np.zeros_like(u)
        new[1:-1, 1:-1] = inner
        return u, new

    def stretch(speed: Any, state: Any) -> Any:
        return lib.repeat(partial(step, speed), 40, state)

    def energy(speed: Any) -> Any:
        if lib.name == "jax":
            saving = partial(lib.top.checkpoint(stretch), speed)
        else:
            saving = partial(lib.top.checkpoint, stretch, speed)
        return (lib.repeat(saving, 25, (pulse, pulse * 1))[1] ** 2).sum()

    return lib.func.grad(energy), [lib.array(numpy.full((198, 198), 0.2))]


PROBLEMS = (mlp, cnn, ensemble, jacobian, hessian, wave)


def measure(problem: Callable[[Library], Problem], name: str) -> tuple[float, int, list[Any]]:
    """The steady time, the peak memory of the first call, and a sample of the results."""
    lib = Library(name)
    function, args = problem(lib)
    fusers = importlib.import_module("fusers") if lib.name == "ops" else None
    wait = fusers.evaluate if fusers else getattr(lib.top, "block_until_ready", id)
    if "jit" in name:
        function = (fusers or lib.top).jit(function)

    def step() -> list[Any]:
        wait(results := function(*args))
        return results if isinstance(results, list) else [results]

    first = first_call(step)
    for _ in range(2 if fusers else 0):
        best_seconds(step)
        fusers.wait_for_compiles()
    return min(best_seconds(step) for _ in range(3)), first.peak_bytes, first.samples


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("--match", default="")
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    options = parser.parse_args()
    print(
        "| ms |", " | ".join(options.libraries), "|\n|---" + "|--:" * len(options.libraries) + "|"
    )
    for problem in [each for each in PROBLEMS if options.match in each.__name__]:
        cells, wanted = [], None
        for name in options.libraries:
            # torch.func has no checkpoints, and jit does not trace ours.
            if problem is wave and name in ("torch.func", "ops under jit"):
                cells.append("")
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                seconds, peak, samples = pool.submit(measure, problem, name).result()
            wanted = wanted or samples
            for ours, theirs in zip(samples, wanted, strict=True):
                numpy.testing.assert_allclose(ours, theirs, 0, 1e-4 * abs(theirs).max())
            cells.append(f"{seconds * 1e3:.3g}" + f", in {peak >> 20} MB" * (problem is wave))
        print(f"| {problem.__doc__} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
