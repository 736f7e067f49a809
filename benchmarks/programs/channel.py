"""Flow in a channel on a small grid, by pressure projection: short stencils and edge writes."""

import numpy as np


def relax(p: np.ndarray, source: np.ndarray, sweeps: int) -> None:
    for _ in range(sweeps):
        old = p.copy()
        around = old[1:-1, 2:] + old[1:-1, :-2] + old[2:, 1:-1] + old[:-2, 1:-1]
        p[1:-1, 1:-1] = 0.25 * (around - source)
        p[0, :] = p[1, :]
        p[-1, :] = p[-2, :]
        p[:, 0] = p[:, 1]
        p[:, -1] = 0


def advance(f: np.ndarray, u: np.ndarray, v: np.ndarray, dt: float) -> np.ndarray:
    centre = f[1:-1, 1:-1]
    carried = u * (centre - f[1:-1, :-2]) + v * (centre - f[:-2, 1:-1])
    spread = f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1] - 4 * centre
    return centre + dt * (0.4 * spread - carried)


def main(steps: int = 600) -> float:
    u, v, p = (np.zeros((40, 48)) for _ in range(3))
    for _ in range(steps):
        inner = u[1:-1, 1:-1], v[1:-1, 1:-1]
        u[1:-1, 1:-1], v[1:-1, 1:-1] = advance(u, *inner, 0.1), advance(v, *inner, 0.1)
        u[1:-1, 0] = 1
        u[:, -1] = u[:, -2]
        relax(p, 0.5 * (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]), 30)
        u[1:-1, 1:-1] -= 0.5 * (p[1:-1, 2:] - p[1:-1, :-2])
        v[1:-1, 1:-1] -= 0.5 * (p[2:, 1:-1] - p[:-2, 1:-1])
    return float(np.mean(u**2 + v**2))


if __name__ == "__main__":
    print(main())
