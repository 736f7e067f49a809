"""Recovers a plate's initial temperatures from a noisy picture taken after the heat has spread.

    pip install ".[examples]"
    python examples/inverse_heat.py [--plot FILE]

The simulation is the usual in-place stencil. `ops.value_and_grad` differentiates through every
write, and SciPy's L-BFGS-B does the rest.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy
import scipy.optimize
from matplotlib.figure import Figure

import ops as np

RATE, NOISE, SMOOTHING = 0.2, 0.002, 5e-4


def spread(start: Any, steps: int) -> Any:
    """Explicit steps of the heat equation. The edges keep their temperature."""
    u = start.copy()
    inside = u[1:-1, 1:-1]
    for _ in range(steps):
        inside += RATE * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inside)
    return u


def misfit(guess: Any, observed: Any, steps: int) -> Any:
    """Spreading wipes out fine detail, so a penalty on slopes keeps the noise from inventing it."""
    slopes = np.sum(np.diff(guess, axis=0) ** 2) + np.sum(np.diff(guess, axis=1) ** 2)
    return np.sum((spread(guess, steps) - observed) ** 2) + SMOOTHING * slopes


def recover(observed: numpy.ndarray, steps: int, iterations: int = 150) -> numpy.ndarray:
    target = np.array(observed)

    def objective(flat: numpy.ndarray) -> tuple[float, numpy.ndarray]:
        value, gradient = np.value_and_grad(misfit)(flat.reshape(target.shape), target, steps)
        # SciPy hands the gradient to C code that takes only NumPy's own arrays.
        return float(value), numpy.array(gradient).ravel()

    result = scipy.optimize.minimize(
        objective,
        observed.clip(0).ravel(),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0, numpy.inf),
        options={"maxiter": iterations},
    )
    return result.x.reshape(observed.shape)


def experiment(size: int, steps: int) -> tuple[numpy.ndarray, numpy.ndarray]:
    """A ring and two spots, and what a noisy camera sees of them later."""
    y, x = numpy.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]
    truth = numpy.exp(-(((numpy.hypot(x, y) - 0.6) / 0.1) ** 2))
    for centre in (-0.16, 0.16):
        truth += numpy.exp(-((numpy.hypot(x - centre, y) / 0.11) ** 2))
    return truth, spread(truth, steps) + numpy.random.default_rng(0).normal(0, NOISE, truth.shape)


def plot(fields: dict[str, numpy.ndarray], path: Path) -> None:
    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, (title, field) in zip(figure.subplots(1, len(fields)), fields.items(), strict=True):
        image = axes.imshow(field, vmin=0, vmax=1, cmap="inferno")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="temperature")
    figure.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=96, help="points along each side")
    parser.add_argument("--steps", type=int, default=100, help="how long the heat spreads")
    parser.add_argument(
        "--plot", type=Path, default="inverse_heat.png", help="default: %(default)s"
    )
    options = parser.parse_args()
    if options.size < 8 or options.steps < 1:
        parser.error("--size must be at least 8, and --steps at least 1")
    if not options.plot.parent.is_dir():
        parser.error(f"--plot: there is no folder {options.plot.parent}")
    formats = Figure().canvas.get_supported_filetypes()
    if options.plot.suffix[1:].lower() not in formats:
        parser.error(f"--plot: {options.plot} must end in one of .{', .'.join(formats)}")

    truth, observed = experiment(options.size, options.steps)
    fields = {"observed": observed, "recovered": recover(observed, options.steps)}
    for name, field in fields.items():
        error = numpy.linalg.norm(field - truth) / numpy.linalg.norm(truth)
        print(f"{name:10} differs from the true start by {error:.1%}")
    plot({"true start": truth, **fields}, options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
