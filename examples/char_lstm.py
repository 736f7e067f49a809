"""Trains a character LSTM on a text file, written as a NumPy user would write it.

    python examples/char_lstm.py [FILE] [--encoding NAME]

The gates are slices, the history is written into a preallocated array, and Adam works in place.
There is no decorator. Without a file it reads the reference text that ships with Python.
"""

import argparse
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics

import numpy
from tqdm import tqdm

import fusers
import ops as np

EMBEDDING, HIDDEN, BATCH, WINDOW = 32, 128, 32, 48


def read_text(path: Path | None, encoding: str) -> str:
    return path.read_text(encoding) if path else "\n".join(topics.values())


def make_parameters(
    letters: int, embedding: int = EMBEDDING, hidden: int = HIDDEN, dtype: str = "float32"
) -> dict[str, np.Tensor]:
    rng = numpy.random.default_rng(0)
    values = {
        "embed": rng.normal(0, 1, (letters, embedding)),
        "w_x": rng.normal(0, embedding**-0.5, (embedding, 4 * hidden)),
        "w_h": rng.normal(0, hidden**-0.5, (hidden, 4 * hidden)),
        "bias": numpy.zeros(4 * hidden),
        "w_out": rng.normal(0, hidden**-0.5, (hidden, letters)),
        "b_out": numpy.zeros(letters),
    }
    return {name: np.asarray(value, dtype, requires_grad=True) for name, value in values.items()}


def sigmoid(x: np.Tensor) -> np.Tensor:
    return 1 / (1 + np.exp(-x))


def cell(gates: np.Tensor, c: np.Tensor) -> tuple[np.Tensor, np.Tensor]:
    n = c.shape[1]
    keep, admit = sigmoid(gates[:, :n]), sigmoid(gates[:, n : 2 * n])
    c = keep * c + admit * np.tanh(gates[:, 2 * n : 3 * n])
    return sigmoid(gates[:, 3 * n :]) * np.tanh(c), c


def loss_of(p: dict[str, np.Tensor], inputs: np.Tensor, targets: np.Tensor) -> np.Tensor:
    """The mean cross-entropy of the next letter. Both arguments are (time, batch) integers."""
    steps, batch = inputs.shape
    hidden, dtype = len(p["w_h"]), p["w_h"].dtype
    driven = (p["embed"][inputs.reshape(-1)] @ p["w_x"] + p["bias"]).reshape(steps, batch, -1)
    history = np.zeros((steps, batch, hidden), dtype)
    h = c = np.zeros((batch, hidden), dtype)
    for t in range(steps):
        h, c = cell(driven[t] + h @ p["w_h"], c)
        history[t] = h
    logits = history.reshape(-1, hidden) @ p["w_out"] + p["b_out"]
    logits -= logits.max(axis=1, keepdims=True)
    chosen = logits[np.arange(steps * batch), targets.reshape(-1)]
    return np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen)


class Adam:
    def __init__(self, parameters: dict[str, np.Tensor], rate: float = 5e-3) -> None:
        self.parameters, self.rate, self.count = parameters, rate, 0
        self.means = {name: np.zeros_like(p) for name, p in parameters.items()}
        self.squares = {name: np.zeros_like(p) for name, p in parameters.items()}

    def step(self) -> None:
        self.count += 1
        rate = self.rate * (1 - 0.999**self.count) ** 0.5 / (1 - 0.9**self.count)
        with np.no_grad():
            for name, p in self.parameters.items():
                m, v, g = self.means[name], self.squares[name], p.grad
                m += 0.1 * (g - m)
                v += 0.001 * (g * g - v)
                p -= rate * m / (np.sqrt(v) + 1e-8)
                p.grad = None


def train_step(optimiser: Adam, inputs: np.Tensor, targets: np.Tensor) -> float:
    loss = loss_of(optimiser.parameters, inputs, targets)
    loss.backward()
    optimiser.step()
    return float(loss)


def sample(p: dict[str, np.Tensor], letters: list[str], first: int, length: int) -> str:
    rng, written = numpy.random.default_rng(1), [first]
    with np.no_grad():
        h = c = np.zeros((1, len(p["w_h"])), p["w_h"].dtype)
        for _ in range(length):
            h, c = cell(p["embed"][written[-1]] @ p["w_x"] + p["bias"] + h @ p["w_h"], c)
            odds = numpy.asarray(np.softmax((h[0] @ p["w_out"] + p["b_out"]) / 0.6), "float64")
            written.append(int(rng.choice(len(letters), p=odds / odds.sum())))
    return "".join(letters[code] for code in written)


def train(text: str, steps: int, seconds: float) -> None:
    letters = sorted(set(text))
    numbers = {letter: code for code, letter in enumerate(letters)}
    codes = numpy.array([numbers[letter] for letter in text])
    window = min(WINDOW, len(codes) - 1)
    optimiser, rng = Adam(make_parameters(len(letters))), numpy.random.default_rng(0)
    print(f"{len(text):,} characters, {len(letters)} distinct")

    losses: list[float] = []
    fusers.reset_stats()
    start = time.perf_counter()
    with tqdm(range(steps), unit="step") as bar:
        for step in bar:
            starts = rng.integers(0, len(codes) - window, BATCH)
            batch = np.asarray(codes[starts + numpy.arange(window + 1)[:, None]])
            losses.append(train_step(optimiser, batch[:-1], batch[1:]))
            bar.set_postfix_str(f"loss {losses[-1]:.3f}", refresh=False)
            out_of_time = time.perf_counter() - start > seconds
            if step == 0 or (step + 1) % max(steps // 8, 1) == 0 or out_of_time:
                bar.write(f"step {step + 1:5}  loss {numpy.mean(losses[-20:]):.4f}")
            if out_of_time:
                break
    stats = fusers.stats()
    print(f"\nA sample:\n{sample(optimiser.parameters, letters, int(codes[0]), 300)}\n")
    print(
        f"{stats.operators:,} fusable operators ran as {stats.launches:,} loops launched, "
        f"{stats.compiled_launches:,} of them compiled"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file", nargs="?", type=Path, help="the text to learn")
    parser.add_argument("--encoding", default="utf-8-sig", help="the file's, if it is not UTF-8")
    parser.add_argument("--steps", type=int, default=1200, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=60, help="stop early after this long")
    options = parser.parse_args()
    try:
        text = read_text(options.file, options.encoding)
    except UnicodeError as error:
        parser.error(f"{options.file}: {error}; name its encoding, as in --encoding cp1252")
    except OSError as error:
        parser.error(str(error))
    except LookupError as error:
        parser.error(f"--encoding: {error}")
    if len(text) < 2:
        cause = "has only one character" if text else "is empty"
        parser.error(f"{options.file} {cause}; name another file, or none for the default text")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    sys.stdout.reconfigure(errors="replace")  # the terminal may lack some of the text's letters
    train(text, options.steps, options.seconds)


if __name__ == "__main__":
    main()
