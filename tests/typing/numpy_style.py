"""Clean under strict checkers with NumPy, and so it must be with the import swapped."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import numpy.typing as npt
from numpy.linalg import solve
from numpy.random import Generator

Vector = npt.NDArray[np.float64]


@dataclass
class State:
    position: Vector
    labels: np.ndarray[Any, np.dtype[np.int64]]


class Image(np.ndarray[Any, Any]):
    pass


def smooth(u: Vector, weight: float = 0.25) -> Vector:
    result = np.zeros_like(u)
    result[1:-1] = weight * (u[2:] + u[:-2]) + np.exp(-(u[1:-1] ** 2))
    return result


def count(x: np.ndarray) -> int:
    return len(x**2) + x.ndim + int(np.count_nonzero(x > 0))


def norm(x: npt.ArrayLike) -> float:
    return float(np.linalg.norm(np.asarray(x, dtype=np.float32)))


def noise(rng: Generator, size: int) -> Vector:
    return np.asarray(rng.normal(size=size) + np.ones(size), np.float64)


u: Vector = np.zeros(10)
for _ in range(3):
    u = smooth(u)
    u += np.linspace(0, 1, 10)
    u = np.clip(u, 0, 1)
state = State(u, np.arange(10))
rows, columns = np.eye(3).shape
grid, step = np.linspace(0, 1, 5, retstep=True)
(places,) = np.where(u > 0)
x, y = np.meshgrid(grid, grid)
values, vectors = np.linalg.eigh(np.eye(3) + np.outer(u[:3], u[:3]))
pieces: list[Vector] = [np.ones(3), solve(vectors, values), noise(np.random.default_rng(0), 3)]
total: float = u.sum() + np.sqrt(2.0) + np.pi * u[0] + u @ u + norm(np.concatenate(pieces))
best: int = int(np.argmax(u)) + count(np.zeros(3))
mask = np.zeros(3, dtype=bool)
mask = np.isfinite(values) & ~mask
listed: list[float] = np.stack(pieces).T.reshape(-1, 3).mean(axis=0).astype(float).tolist()
spectrum = np.abs(np.fft.rfft(np.maximum(u, 0.5)))[np.newaxis, :]
np.add.at(u, [0, 0], np.multiply.outer(u, u)[0, 0])
for row in np.ones((2, 2)):
    row[0] = np.finfo(row.dtype).eps
with np.errstate(divide="ignore"):
    if isinstance(u, np.ndarray) and np.all(u >= 0):
        np.testing.assert_allclose(u, state.position)
image: Image = np.zeros((2, 2)).view(Image)
