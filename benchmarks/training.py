"""Times the demo's whole training step beside PyTorch eager, on the same hand-written cell.

python -m benchmarks.training
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy
import torch

import fusers
import ops
from benchmarks.measure import best_seconds
from examples import char_lstm

LETTERS = 103


def with_ops(batch: numpy.ndarray) -> Callable[[], float]:
    optimiser, codes = char_lstm.Adam(char_lstm.make_parameters(LETTERS)), ops.array(batch)
    return lambda: char_lstm.train_step(optimiser, codes[:-1], codes[1:])


def with_torch(batch: numpy.ndarray) -> Callable[[], float]:
    """The demo's own cell. Around it, what a PyTorch user would write: its indexed reads and
    writes cost the whole tensor in backward, so it gets unbind and stack instead."""
    scope: dict[str, Any] = {"np": torch}
    for function in (char_lstm.sigmoid, char_lstm.cell):
        scope[function.__name__] = FunctionType(function.__code__, scope)
    p = {
        name: torch.tensor(numpy.asarray(value), requires_grad=True)
        for name, value in char_lstm.make_parameters(LETTERS).items()
    }
    optimiser, codes = torch.optim.Adam(p.values(), 5e-3), torch.from_numpy(batch)

    def step() -> float:
        history = []
        h = c = torch.zeros(char_lstm.BATCH, char_lstm.HIDDEN)
        for driven in torch.nn.functional.embedding(codes[:-1], p["embed"]) @ p["w_x"] + p["bias"]:
            h, c = scope["cell"](driven + h @ p["w_h"], c)
            history.append(h)
        logits = torch.stack(history).flatten(0, 1) @ p["w_out"] + p["b_out"]
        loss = torch.nn.functional.cross_entropy(logits, codes[1:].flatten())
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        return loss.item()

    return step


def main() -> None:
    batch = numpy.random.default_rng(0).integers(
        0, LETTERS, (char_lstm.WINDOW + 1, char_lstm.BATCH)
    )
    steps = {"PyTorch eager": with_torch(batch), "ops": with_ops(batch)}
    losses = [[step() for _ in range(5)] for step in steps.values()]
    numpy.testing.assert_allclose(losses[1], losses[0], rtol=1e-3)
    best_seconds(steps["ops"], 2)
    fusers.wait_for_compiles()
    best = dict.fromkeys(steps, math.inf)
    for _ in range(5):
        for name, step in steps.items():
            time.sleep(0.3)  # for the other library's threads to stop spinning
            best[name] = min(best[name], best_seconds(step, 0.5))
    ours, theirs = (f"{1e3 * best[name]:.1f} ms" for name in ("ops", "PyTorch eager"))
    print("| Command | `ops` | Beside |\n|---|---|---|")
    title = "`python -m benchmarks.training`: a training step of the demo"
    print(f"| {title} | {ours} | {theirs} for PyTorch eager on the same cell |")


if __name__ == "__main__":
    main()
