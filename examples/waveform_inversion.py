"""Recovers the speed of sound inside a body from the waves recorded around it.

    pip install ".[examples]"
    python examples/waveform_inversion.py [--plot FILE]

The simulation is an in-place stencil for one source. `ops.vmap` runs it for all sources at once,
`ops.value_and_grad` gives what is usually a hand-written adjoint, and L-BFGS-B does the rest.
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import ops as np
from ops.scipy import ndimage, optimize

# Speeds are in cells a step, and the pulse's period is in steps.
BACKGROUND, PERIOD, SOURCES, RECEIVERS = 0.5, 20, 6, 48


def ring(size: int, count: int) -> Any:
    """The rows and the columns of places around the body."""
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.rint(size / 2 + 0.36 * size * np.array([np.sin(angles), np.cos(angles)])).astype(int)


def recording(speed: Any, source: Any) -> Any:
    """What the receivers hear of one pulse. A sponge along the edges soaks up the waves."""
    size = len(speed)
    depth = np.maximum(abs(np.linspace(-1, 1, size)) - 0.75, 0) ** 2
    kept, squared = np.exp(-2 * (depth[:, None] + depth))[1:-1, 1:-1], speed[1:-1, 1:-1] ** 2
    phase = (np.pi * (np.arange(2 * size + PERIOD) / PERIOD - 1)) ** 2
    u, rate, heard = np.zeros((size, size)), np.zeros((size - 2, size - 2)), []
    inside, receivers = u[1:-1, 1:-1], tuple(ring(size, RECEIVERS))
    for pulse in (1 - 2 * phase) * np.exp(-phase):
        rate += squared * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * inside)
        rate[source[0] - 1, source[1] - 1] += pulse
        rate *= kept
        inside += rate
        heard.append(u[receivers])
    return np.stack(heard)


def survey(speed: Any) -> Any:
    return np.vmap(recording, (None, 1))(speed, ring(len(speed), SOURCES))


def speed_of(change: Any) -> Any:
    """Smoothing keeps out detail that is finer than the waves can see."""
    return BACKGROUND * (1 + 0.1 * ndimage.gaussian_filter(change, 1.0))


def recover(observed: Any, size: int, steps: int) -> Any:
    def misfit(flat: Any) -> Any:
        return np.sum((survey(speed_of(flat.reshape(size, size))) - observed) ** 2)

    found = optimize.minimize(
        np.value_and_grad(misfit),
        np.zeros(size * size),
        jac=True,
        method="L-BFGS-B",
        bounds=optimize.Bounds(-3, 3),
        options={"maxiter": steps},
    )
    return speed_of(found.x.reshape(size, size))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--size", type=int, default=80, help="cells along each side")
    parser.add_argument("--steps", type=int, default=25, help="rounds of improvement")
    parser.add_argument("--plot", type=Path, default="waveform.png", help="default: %(default)s")
    options = parser.parse_args()
    if options.size < 16 or options.steps < 1:
        parser.error("--size must be at least 16, and --steps at least 1")
    if options.plot.suffix != ".png" or not options.plot.parent.is_dir():
        parser.error(f"--plot: {options.plot} must be a .png file in a folder that exists")

    y, x = np.mgrid[-1 : 1 : options.size * 1j, -1 : 1 : options.size * 1j]
    disc, bar = np.hypot(x + 0.2, y + 0.2) < 0.22, (abs(x - 0.1) < 0.35) & (abs(y - 0.28) < 0.1)
    truth = speed_of(1.0 * disc - bar)
    found = recover(survey(truth), options.size, options.steps)
    error = np.linalg.norm(found - truth) / np.linalg.norm(truth - BACKGROUND)
    print(f"the recovered anomaly differs from the true one by {error:.1%}")

    figure = Figure(figsize=(7.5, 3.4), layout="constrained")
    panels = {"true": truth, "recovered": found}
    for axes, (title, speed) in zip(figure.subplots(1, 2), panels.items(), strict=True):
        image = axes.imshow(speed / BACKGROUND, cmap="RdBu_r", vmin=0.88, vmax=1.12)
        axes.plot(*ring(options.size, RECEIVERS)[::-1], "k.", markersize=2)
        axes.plot(*ring(options.size, SOURCES)[::-1], "k*")
        axes.set(title=title, xticks=[], yticks=[])
    figure.colorbar(image, label="relative speed")
    figure.savefig(options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
