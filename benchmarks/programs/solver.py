"""Conjugate gradients, and elimination row by row: short statements whose sizes change."""

import numpy as np


def conjugate_gradients(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    x, residual, direction = np.zeros_like(right), right.copy(), right.copy()
    size = residual @ residual
    for _ in range(150):
        image = matrix @ direction
        step = size / (direction @ image)
        x += step * direction
        residual -= step * image
        size, before = residual @ residual, size
        direction = residual + size / before * direction
    return x


def eliminate(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    rows, x = np.hstack([matrix, right[:, None]]), np.zeros(len(right))
    for k in range(len(right)):
        pivot = k + np.argmax(np.abs(rows[k:, k]))
        rows[[k, pivot]] = rows[[pivot, k]]
        rows[k + 1 :, k:] -= np.outer(rows[k + 1 :, k] / rows[k, k], rows[k, k:])
    for k in reversed(range(len(right))):
        x[k] = (rows[k, -1] - np.dot(rows[k, k + 1 : -1], x[k + 1 :])) / rows[k, k]
    return x


def main(steps: int = 60) -> float:
    rng, total = np.random.default_rng(0), 0.0
    for step in range(steps):
        size = 140 + step
        matrix = 2.05 * np.eye(size) - np.eye(size, k=1) - np.eye(size, k=-1)
        right = rng.random(size)
        total += float(np.sum(conjugate_gradients(matrix, right) + eliminate(matrix, right)))
    return total


if __name__ == "__main__":
    print(main())
