"""Stars that attract each other: all pairs, by broadcasting."""

import numpy as np


def pull(position: np.ndarray, mass: np.ndarray) -> np.ndarray:
    apart = position[None, :, :] - position[:, None, :]
    weight = mass * (np.sum(apart**2, axis=2) + 0.01) ** -1.5
    total: np.ndarray = np.sum(weight[:, :, None] * apart, axis=1)
    return total


def main(steps: int = 120) -> float:
    rng = np.random.default_rng(0)
    position, velocity = rng.normal(size=(250, 3)), 0.3 * rng.normal(size=(250, 3))
    mass = np.full(250, 1 / 250)
    velocity -= np.average(velocity, axis=0, weights=mass)
    for _ in range(steps):
        position += 0.005 * velocity
        velocity += 0.01 * pull(position, mass)
        position += 0.005 * velocity
    return float(np.sum(mass[:, None] * velocity**2))


if __name__ == "__main__":
    print(main())
