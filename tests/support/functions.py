"""Seeded random functions of several arrays, which they view and write but never read."""

import random

import numpy

from tests.support.programs import DTYPES, SHAPES, _formula, _view, _write


class Choices:
    """Stands for `random.Random` in a function that `jit` should trace. Its state is in sight."""

    def __init__(self, seed):
        self.state = seed

    def random(self):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def randrange(self, *bounds):
        return self.choice(range(*bounds))

    def choice(self, items):
        return items[int(self.random() * len(items))]

    def sample(self, items, count):
        left = list(items)
        return [left.pop(self.randrange(len(left))) for _ in range(count)]


def random_function(xp, seed, steps=12):
    def function(*args):
        rng, pool = Choices(seed), list(args)
        for _ in range(steps):
            x, choice = rng.choice(pool), rng.randrange(9)
            if choice < 2:
                pool.append(_view(xp, rng, x))
            elif choice < 4:
                pool.append(_formula(xp, rng, pool, x))
            elif choice < 7:
                _write(xp, rng, pool, x, choice - 4)
            elif choice == 7:
                rows = [rng.randrange(len(x)) for _ in range(2)]
                x[rows] = x[rows[::-1]] + 1
                x[tuple(rng.randrange(size) for size in x.shape)] = rng.randrange(9)
            elif x.size < 20_000:
                pool.append(xp.concatenate([x + 1, x], axis=rng.randrange(x.ndim)))
        return rng.sample(pool, 3)

    return function


def random_arguments(xp, seed, draw=0, bases=None):
    """Two bases, and three arguments: those bases or views of them, which may overlap."""
    rng, data = random.Random(-seed), numpy.random.default_rng([seed, draw])
    shape = rng.choice(SHAPES)
    made = [xp.asarray(data.integers(-9, 9, shape).astype(rng.choice(DTYPES))) for _ in range(2)]
    bases = bases or made
    chosen = [*bases, rng.choice(bases)]
    return bases, [_view(xp, rng, base) if rng.random() < 0.5 else base for base in chosen]


def assert_all_equal(got, expected):
    for mine, theirs in zip(got, expected, strict=True):
        numpy.testing.assert_array_equal(numpy.asarray(mine), theirs, strict=True)
