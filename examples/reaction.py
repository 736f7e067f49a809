"""Spots grow in a reacting mixture. Plain NumPy: run it with `python` or with `python -m ops`."""

import numpy as np


def laplacian(z):
    return z[:-2, 1:-1] + z[2:, 1:-1] + z[1:-1, :-2] + z[1:-1, 2:] - 4 * z[1:-1, 1:-1]


def main(size=512, steps=500):
    food, spots = np.ones((size, size)), np.zeros((size, size))
    spots[size // 3 : size // 2, size // 3 : size // 2] = 0.25
    u, v = food[1:-1, 1:-1], spots[1:-1, 1:-1]
    for _ in range(steps):
        eaten = u * v * v
        u += 0.16 * laplacian(food) - eaten + 0.035 * (1 - u)
        v += 0.08 * laplacian(spots) + eaten - 0.095 * v
    print(f"{spots.sum():.6f}")


if __name__ == "__main__":
    main()
