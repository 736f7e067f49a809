"""The Ising model, by Metropolis steps: elements, scalars and single random numbers."""

import numpy as np


def main(steps: int = 150) -> float:
    np.random.seed(0)
    side = 24
    spins = np.random.choice([-1, 1], size=(side, side))
    history = []
    for _ in range(steps):
        for _ in range(side * side):
            i, j = np.random.randint(side), np.random.randint(side)
            around = spins[(i + 1) % side, j] + spins[i - 1, j]
            around += spins[i, (j + 1) % side] + spins[i, j - 1]
            cost = 2 * spins[i, j] * around
            if cost <= 0 or np.random.rand() < np.exp(-0.42 * cost):
                spins[i, j] *= -1
        history.append(abs(spins.mean()))
    return float(np.mean(history))


if __name__ == "__main__":
    print(main())
