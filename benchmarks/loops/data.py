"""Arguments for the programs, from a generator and a size."""

from __future__ import annotations

from typing import Any

import numpy

Arrays = tuple[Any, ...]


def vectors(count: int) -> Any:
    return lambda rng, n: tuple(rng.random((count, n)).copy())


def squares(count: int) -> Any:
    return lambda rng, n: tuple(rng.random((n, n)) for _ in range(count))


def definite(rng: Any, n: int) -> Arrays:
    root = rng.random((n, n))
    return (root @ root.T + n * numpy.eye(n),)


def system(rng: Any, n: int) -> Arrays:
    return *definite(rng, n), rng.random(n)


def tridiagonal(rng: Any, n: int) -> Arrays:
    return 4 + rng.random(n), rng.random(n), rng.random(n), rng.random(n)


def sparse(rng: Any, n: int) -> Arrays:
    """Values, columns and row starts, and a vector."""
    starts = numpy.concatenate([[0], numpy.cumsum(rng.integers(5, 40, n))])
    return rng.random(starts[-1]), rng.integers(0, n, starts[-1]), starts, rng.random(n)


def text(count: int, letters: int) -> Any:
    return lambda rng, n: tuple(rng.integers(0, letters, n).astype("u1") for _ in range(count))


def points(rng: Any, n: int) -> Arrays:
    return (rng.random((n, 3)),)
