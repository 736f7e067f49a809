"""Seeded random array programs that run from one source under NumPy and under ops.

All values are small whole numbers, so every result is exact whatever the order of a sum.
"""

import random

import numpy

SHAPES = [(7,), (3000,), (5, 6), (40, 70), (300, 3), (3, 900), (130, 140), (9, 20, 12), (60, 2, 50)]
LARGE_SHAPES = [(70_000,), (260, 270), (40, 41, 42)]
DTYPES = ["float64", "float64", "float32", "int64", "int16"]


def _slice(rng, size):
    step = rng.choice([1, 1, 1, 1, -1, 2, -3])
    low, high = rng.choice([(0, size), (1, size), (0, size - 1), (size // 2, size), (0, size // 2)])
    return slice(low, high, step) if step > 0 else slice(high - 1, low - 1 if low else None, step)


def _view(xp, rng, x):
    choice = rng.randrange(7)
    if choice == 0:
        return xp.transpose(x, rng.sample(range(x.ndim), x.ndim))
    if choice == 1:
        return x.reshape(rng.choice([(-1,), x.shape[::-1], (x.shape[0], -1)]))
    if choice == 2 and x.ndim > 1:
        axis = rng.randrange(x.ndim)
        return x[(slice(None),) * axis + (rng.randrange(x.shape[axis]),)]
    view = x[tuple(_slice(rng, size) for size in x.shape)]
    return view if view.size else x[...]


def _fitting(xp, rng, pool, shape):
    """Something that broadcasts to `shape`: part of a live array if one is large enough."""
    for x in rng.sample(pool, len(pool)):
        x = x.T if rng.random() < 0.2 else x
        wanted = [1 if rng.random() < 0.1 else size for size in shape[-x.ndim :]]
        if x.ndim <= len(shape) and all(a >= b for a, b in zip(x.shape, wanted, strict=True)):
            starts = [rng.choice([0, a - b]) for a, b in zip(x.shape, wanted, strict=True)]
            return x[tuple(slice(k, k + n) for k, n in zip(starts, wanted, strict=True))]
    return rng.randrange(-3, 4)


def _formula(xp, rng, pool, x):
    for _ in range(rng.randrange(1, 4)):
        y = _fitting(xp, rng, pool, x.shape)
        choice = rng.randrange(8)
        if choice < 2:
            x = x + y if choice else y - x
        elif choice == 2:
            x = xp.clip(x * y, -50, 50)
        elif choice == 3:
            x = xp.where(x > y, x - 1, y)
        elif choice == 4:
            x = x - x.max(axis=rng.randrange(x.ndim), keepdims=True)
        elif choice == 5:
            x = x + x.sum(axis=rng.randrange(x.ndim), keepdims=True) % 5
        elif choice == 6:
            axis = rng.randrange(x.ndim)
            cut = rng.randrange(x.shape[axis])
            x = xp.concatenate(xp.split(x, [cut], axis)[::-1], axis) - x
        else:
            x = xp.abs(x).astype(rng.choice(DTYPES))
    return xp.clip(x, -20, 20)


def _write(xp, rng, pool, x, way):
    target = _view(xp, rng, x)
    if way == 0:
        target[...] = _formula(xp, rng, pool, target)
    elif way == 1:
        source = _fitting(xp, rng, pool, target.shape)
        # NumPy itself misses some overlaps of 1-D operands, so it gets a copy.
        target[...] = numpy.array(source) if xp is numpy else source
    else:
        target = x if rng.random() < 0.3 else target
        target += xp.asarray(_fitting(xp, rng, pool, target.shape), dtype=target.dtype)
        target %= 19


def step(xp, rng, pool, reads):
    x = rng.choice(pool)
    choice = rng.randrange(14)
    if choice < 3:
        pool.append(_view(xp, rng, x))
    elif choice < 6:
        pool.append(_formula(xp, rng, pool, x))
    elif choice < 9:
        _write(xp, rng, pool, x, choice - 6)
    elif choice == 9:
        x[tuple(rng.randrange(size) for size in x.shape)] = rng.randrange(9)
    elif choice == 10 and x.size < 20_000:
        pieces = [x + 1, _formula(xp, rng, pool, x), x][: rng.randrange(2, 4)]
        pool.append(xp.concatenate(pieces, axis=rng.randrange(x.ndim)))
    elif choice == 11:
        axes = tuple(rng.sample(range(x.ndim), rng.randrange(1, x.ndim + 1)))
        pool.append((x * 2).sum(axis=axes, keepdims=rng.random() < 0.5 or len(axes) == x.ndim) % 11)
    elif choice == 12 and reads is not None:
        reads.append(numpy.array(x))
    elif len(pool) > 2:
        pool.pop(rng.randrange(len(pool)))


def run_program(xp, seed, steps=40, shapes=SHAPES):
    """The arrays that are alive at the end, and those that were read on the way."""
    rng = random.Random(seed)
    data = numpy.random.default_rng(seed)
    shape = rng.choice(shapes)
    pool = [xp.asarray(data.integers(-9, 9, shape).astype(rng.choice(DTYPES))) for _ in range(3)]
    reads = []
    for _ in range(steps):
        step(xp, rng, pool, reads)
        if len(pool) > 6:
            pool.pop(rng.randrange(len(pool)))
    return pool, reads
