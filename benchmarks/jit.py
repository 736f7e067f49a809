"""Times `fusers.jit`: a sum of thin products, a small function, and the demo's training step.

python -m benchmarks.jit [products] [small] [training]
"""

from __future__ import annotations

import functools
import itertools
import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from types import FunctionType
from typing import Any

import numpy

import fusers
import ops
from benchmarks.measure import best_seconds
from benchmarks.peers import figure
from examples import char_lstm

LETTERS, RATE = 103, 5e-3
COLUMNS = {
    "NumPy": "NumPy", "ops": "no decorator", "jit": "`fusers.jit`", "jax.jit": "`jax.jit`",
    "torch.compile": "`torch.compile`",
}  # fmt: skip

Step = Callable[[], Any]


def print_row(title: str, seconds: dict[str, float], unit: str) -> None:
    scale = {"s": 1, "ms": 1e3, "µs": 1e6}[unit]
    cells = [f"{figure(seconds[x] * scale)} {unit}" if x in seconds else "" for x in COLUMNS]
    print(f"| {title} | {' | '.join(cells)} |", flush=True)


def compare(steps: dict[str, Step]) -> dict[str, float]:
    """Check that the steps agree, then time them in turns."""
    expected, *others = (numpy.asarray(step()) for step in steps.values())
    for result in others:
        numpy.testing.assert_allclose(result, expected, rtol=1e-4)
    for step in steps.values():
        best_seconds(step)
    fusers.wait_for_compiles()
    best = dict.fromkeys(steps, math.inf)
    for _, name in itertools.product(range(3), steps):
        best[name] = min(best[name], best_seconds(steps[name]))
    return best


def sum_of_products(lefts: list[Any], rights: list[Any]) -> Any:
    return sum(a @ b for a, b in zip(lefts, rights, strict=True))


def products() -> None:
    rng = numpy.random.default_rng(0)
    arrays = [[rng.random(shape, "f4") for _ in range(32)] for shape in ((512, 8), (8, 512))]
    tensors = [list(map(ops.array, each)) for each in arrays]
    compiled = fusers.jit(sum_of_products)
    steps = {
        "NumPy": lambda: sum_of_products(*arrays),
        "ops": lambda: numpy.asarray(sum_of_products(*tensors)),
        "jit": lambda: numpy.asarray(compiled(*tensors)),
    }
    print_row("Sum of 32 products, 512 x 8 by 8 x 512", compare(steps), "ms")


def fifty_operators(xp: Any, x: Any, y: Any) -> Any:
    for _ in range(10):
        x = xp.sqrt(x * y + 0.5) - 0.25 * y
    return x


def small() -> None:
    import jax

    arrays = list(numpy.random.default_rng(0).random((2, 100), "f4"))
    tensors, on_jax = list(map(ops.array, arrays)), list(map(jax.numpy.asarray, arrays))
    compiled = fusers.jit(functools.partial(fifty_operators, numpy))
    by_jax = jax.jit(functools.partial(fifty_operators, jax.numpy))
    steps = {
        "NumPy": lambda: fifty_operators(numpy, *arrays),
        "jax.jit": lambda: by_jax(*on_jax).block_until_ready(),
        "ops": lambda: fifty_operators(ops, *tensors),
        "jit": lambda: compiled(*tensors),
    }
    print_row("50 operators on 100 elements", compare(steps), "µs")
    steps = {"jax.jit": lambda: numpy.asarray(by_jax(*arrays)), "jit": lambda: compiled(*arrays)}
    print_row("The same, NumPy arrays in and out", compare(steps), "µs")


def _batch() -> numpy.ndarray:
    shape = (char_lstm.WINDOW + 1, char_lstm.BATCH)
    return numpy.random.default_rng(0).integers(0, LETTERS, shape)


def _parameters() -> dict[str, numpy.ndarray]:
    return {name: numpy.array(p) for name, p in char_lstm.make_parameters(LETTERS).items()}


def _rates() -> Any:
    """Adam's rate at each step, with its correction for bias."""
    return (RATE * (1 - 0.999**n) ** 0.5 / (1 - 0.9**n) for n in itertools.count(1))


def _cell_in(namespace: Any) -> Callable[..., Any]:
    scope: dict[str, Any] = {"np": namespace, "__builtins__": __builtins__}
    for function in (char_lstm.sigmoid, char_lstm.cell):
        scope[function.__name__] = FunctionType(function.__code__, scope)
    return scope["cell"]


def with_ops(decorate: Callable[..., Any]) -> Step:
    p, codes, rates = char_lstm.make_parameters(LETTERS), ops.array(_batch()), _rates()
    moments = {name: (ops.zeros_like(x), ops.zeros_like(x)) for name, x in p.items()}

    @decorate
    def step(codes: ops.Tensor, rate: ops.Tensor) -> ops.Tensor:
        loss = char_lstm.loss_of(p, codes[:-1], codes[1:])
        loss.backward()
        with ops.no_grad():
            for name, x in p.items():
                m, v = moments[name]
                m += 0.1 * (x.grad - m)
                v += 0.001 * (x.grad * x.grad - v)
                x -= rate * m / (ops.sqrt(v) + 1e-8)
                x.grad = None
        return loss.detach()

    return lambda: float(step(codes, ops.array(next(rates), "float32")))


def with_torch() -> Step:
    import torch

    p = {name: torch.tensor(x, requires_grad=True) for name, x in _parameters().items()}
    optimiser = torch.optim.Adam(p.values(), RATE, fused=True)
    cell, codes = _cell_in(torch), torch.from_numpy(_batch())

    @torch.compile
    def loss_of(codes: torch.Tensor) -> torch.Tensor:
        history = []
        h = c = torch.zeros(char_lstm.BATCH, char_lstm.HIDDEN)
        for driven in (p["embed"][codes[:-1]] @ p["w_x"] + p["bias"]).unbind():
            h, c = cell(driven + h @ p["w_h"], c)
            history.append(h)
        logits = torch.stack(history).flatten(0, 1) @ p["w_out"] + p["b_out"]
        return torch.nn.functional.cross_entropy(logits, codes[1:].flatten())

    def step() -> float:
        loss = loss_of(codes)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


def with_jax() -> Step:
    """The loop over time is a `scan`, as a JAX user would write it."""
    import jax
    import jax.numpy as jnp

    cell, codes, rates = _cell_in(jnp), jnp.asarray(_batch()), _rates()

    def loss_of(p: Any, codes: Any) -> Any:
        def advance(state: Any, driven: Any) -> Any:
            h, c = cell(driven + state[0] @ p["w_h"], state[1])
            return (h, c), h

        zeros = jnp.zeros((char_lstm.BATCH, char_lstm.HIDDEN))
        driven = p["embed"][codes[:-1]] @ p["w_x"] + p["bias"]
        history = jax.lax.scan(advance, (zeros, zeros), driven)[1]
        odds = jax.nn.log_softmax(history.reshape(-1, char_lstm.HIDDEN) @ p["w_out"] + p["b_out"])
        return -jnp.take_along_axis(odds, codes[1:].reshape(-1, 1), 1).mean()

    @functools.partial(jax.jit, donate_argnums=0)
    def update(state: Any, codes: Any, rate: float) -> Any:
        p, m, v = state
        loss, g = jax.value_and_grad(loss_of)(p, codes)
        m = {k: m[k] + 0.1 * (g[k] - m[k]) for k in p}
        v = {k: v[k] + 0.001 * (g[k] * g[k] - v[k]) for k in p}
        return ({k: p[k] - rate * m[k] / (jnp.sqrt(v[k]) + 1e-8) for k in p}, m, v), loss

    makers = (jnp.array, jnp.zeros_like, jnp.zeros_like)
    state = tuple({name: make(x) for name, x in _parameters().items()} for make in makers)

    def step() -> float:
        nonlocal state
        state, loss = update(state, codes, next(rates))
        return float(loss)

    return step


TRAINERS: dict[str, Callable[[], Step]] = {
    "ops": lambda: with_ops(lambda step: step),
    "jit": lambda: with_ops(fusers.jit),
    "jax.jit": with_jax,
    "torch.compile": with_torch,
}


def serve(name: str, connection: Connection) -> None:
    """One library in a process of its own, so that no thread pool disturbs another."""
    step, losses, seconds = TRAINERS[name](), [], []
    for _ in range(5):
        start = time.perf_counter()
        losses.append(step())
        seconds.append(time.perf_counter() - start)
    best_seconds(step, 1)
    fusers.wait_for_compiles()
    connection.send((seconds[0], losses))
    while connection.recv():
        connection.send(best_seconds(step, 0.5))


def training() -> None:
    """Caches start empty, unless TORCHINDUCTOR_CACHE_DIR names one for torch.compile."""
    context, connections, first = multiprocessing.get_context("spawn"), {}, {}
    with tempfile.TemporaryDirectory() as cache:
        os.environ["KEYFUSE_CACHE_DIR"] = cache
        os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", cache)
        for name in TRAINERS:
            connections[name], theirs = context.Pipe()
            context.Process(target=serve, args=(name, theirs)).start()
            theirs.close()
            first[name] = connections[name].recv()
            numpy.testing.assert_allclose(first[name][1], first["ops"][1], rtol=1e-3)
        best = dict.fromkeys(TRAINERS, math.inf)
        for _, (name, connection) in itertools.product(range(5), connections.items()):
            time.sleep(0.2)  # for the last library's threads to stop spinning
            connection.send(True)
            best[name] = min(best[name], connection.recv())
        for connection in connections.values():
            connection.send(False)
    print_row("The demo's training step", best, "ms")
    print_row("Its first call", {name: seconds for name, (seconds, _) in first.items()}, "s")


PARTS = {"products": products, "small": small, "training": training}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(PARTS):
        sys.exit(f"unknown benchmark {unknown.pop()!r}; choose from {', '.join(PARTS)}")
    print(f"| | {' | '.join(COLUMNS.values())} |\n|---|" + "---|" * len(COLUMNS))
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
