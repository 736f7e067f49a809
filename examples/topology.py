"""Finds the stiffest cantilever that a given amount of material can make.

    pip install ".[examples]"
    python examples/topology.py [--plot FILE]

The simulation smooths a design, assembles a sparse stiffness matrix and solves for the deflection.
`ops.value_and_grad` goes back through all three, so no sensitivity is derived by hand.
"""

import argparse
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

import ops as np
from ops.scipy import ndimage, optimize, sparse

POISSON, SHARE, PENALTY, STEP = 0.3, 0.4, 3, 0.2


def element_stiffness() -> Any:
    """A unit square in plane stress, by Gauss's rule. Corner `2 * i + j` lies at `(j, i)`."""
    law = np.array([[1, POISSON, 0], [POISSON, 1, 0], [0, 0, (1 - POISSON) / 2]]) / (1 - POISSON**2)
    total, points = np.zeros((8, 8)), 0.5 + np.array([-1, 1]) / np.sqrt(12)
    for x in points:
        for y in points:
            by_x, by_y = np.kron([1 - y, y], [-1, 1]), np.kron([-1, 1], [1 - x, x])
            strain = np.zeros((3, 8))
            strain[0, ::2] = strain[2, 1::2] = by_x
            strain[1, 1::2] = strain[2, ::2] = by_y
            total += strain.T @ law @ strain / 4
    return total


def density(design: Any) -> Any:
    """Without smoothing, the best design would be a checkerboard."""
    return ndimage.gaussian_filter(design, 1.0)


def compliance(design: Any) -> Any:
    """The work done by a load on the middle of the right edge. The left edge is clamped."""
    nodes = np.arange((design.shape[0] + 1) * (design.shape[1] + 1)).reshape(len(design) + 1, -1)
    corners = np.lib.stride_tricks.sliding_window_view(nodes, (2, 2)).reshape(-1, 4, 1)
    places = (2 * corners + np.arange(2)).reshape(-1, 8)
    rows, columns = places.repeat(8, 1).ravel(), np.tile(places, 8).ravel()
    moduli = 1e-6 + density(design).ravel() ** PENALTY
    matrix = sparse.csc_array((np.outer(moduli, element_stiffness()).ravel(), (rows, columns)))

    free = (2 * nodes[:, 1:, None] + np.arange(2)).ravel()
    load = np.where(free == 2 * nodes[len(nodes) // 2, -1] + 1, 1.0, 0.0)
    return load @ sparse.linalg.spsolve(matrix[free][:, free], load)


def improved(design: Any, slope: Any) -> Any:
    """Moves material to where it does most good, at the price that keeps its amount."""

    def at(log_price: float) -> Any:
        wanted = design * np.sqrt(np.maximum(-slope, 0) / np.exp(log_price))
        return wanted.clip(design - STEP, design + STEP).clip(1e-3, 1)

    return at(optimize.brentq(lambda log_price: at(log_price).mean() - SHARE, -40, 40))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument(
        "--height", type=int, default=40, help="elements; the beam is twice as long"
    )
    parser.add_argument("--steps", type=int, default=60, help="rounds of improvement")
    parser.add_argument("--plot", type=Path, default="topology.png", help="default: %(default)s")
    options = parser.parse_args()
    if options.height < 2 or options.steps < 1:
        parser.error("--height must be at least 2, and --steps at least 1")
    if options.plot.suffix != ".png" or not options.plot.parent.is_dir():
        parser.error(f"--plot: {options.plot} must be a .png file in a folder that exists")

    design, history = np.full((options.height, 2 * options.height), SHARE), []
    for _ in range(options.steps):
        value, slope = np.value_and_grad(compliance)(design)
        design = improved(design, slope)
        history.append(value)
    print(f"the compliance fell from {history[0]:.1f} to {compliance(design):.1f}")

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    left, right = figure.subplots(1, 2, width_ratios=(2, 1))
    left.imshow(density(design), cmap="gray_r", vmin=0, vmax=1)
    left.set(title="clamped on the left, loaded on the right", xticks=[], yticks=[])
    right.semilogy(history)
    right.set(xlabel="round", ylabel="compliance")
    figure.savefig(options.plot)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
