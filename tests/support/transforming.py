"""`vmap` against a Python loop, and `jvp` against finite differences."""

import itertools

import numpy

import ops
from tests.support.samples import leaves

_NUDGE = 1e-6


def arrays_in(result):
    return [numpy.array(each) for each in leaves(result) if hasattr(each, "dtype")]


def is_inexact(array):
    return array.dtype.kind in "fc"


def assert_near(got, want, tolerance, label=""):
    """The error is relative to the largest element."""
    assert len(got) == len(want), label
    for ours, theirs in zip(got, want, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
        if not is_inexact(theirs):
            numpy.testing.assert_array_equal(ours, theirs, label)
            continue
        scale = abs(theirs).max(initial=1, where=numpy.isfinite(theirs))
        allowed = max(tolerance, 16 * numpy.finfo(theirs.dtype).eps) * scale
        numpy.testing.assert_allclose(ours, theirs, 0, allowed, err_msg=label)


def choices_of(count):
    """Which arguments to map: all, and each one alone."""
    return sorted({tuple(range(count)), *itertools.combinations(range(count), 1)} - {()})


def check_vmap(function, samples, chosen, label=""):
    """`samples` has a list of arrays for each sample. Those not `chosen` are the first one's."""

    def run(*tensors):
        # A write to what all samples share would be refused.
        given = [each if k in chosen else each.copy("K") for k, each in enumerate(tensors)]
        return [each for each in leaves(function(*given)) if hasattr(each, "dtype")]

    rows = [[(row if k in chosen else samples[0])[k] for k in range(len(row))] for row in samples]
    results, after = [], []
    for row in rows:
        after.append([ops.array(each) for each in row])
        results.append(arrays_in(run(*after[-1])))
    given = [
        _batch(column) if k in chosen else ops.array(column[0])
        for k, column in enumerate(zip(*rows, strict=True))
    ]
    mapped = ops.vmap(
        lambda *tensors: run(*[ops.array(x) if not x.ndim else x for x in tensors]),
        [0 if k in chosen else None for k in range(len(given))],
    )
    if any(len({each.shape for each in column}) > 1 for column in zip(*results, strict=True)):
        raise Ragged(mapped, given)
    want = [numpy.stack(column) for column in zip(*results, strict=True)]
    assert_near(arrays_in(mapped(*given)), want, 1e-12, label)
    written = [k for k in chosen if given[k].ndim > 1]
    want = [numpy.stack([row[k].to_numpy() for row in after]) for k in written]
    assert_near([given[k].to_numpy() for k in written], want, 1e-12, label)


class Ragged(Exception):
    """The samples' results differ in shape. The arguments are the mapped function and its own."""


def _batch(column):
    """Each sample keeps its order in memory."""
    return ops.concatenate([ops.array(each)[None] for each in column])


def direction_for(array, rng):
    parts = rng.uniform(-1, 1, (2, *array.shape))
    return numpy.asarray(parts[0] + 1j * parts[1] if array.dtype.kind == "c" else parts[0])


def check_jvp(function, arrays, label=""):
    """For arrays in double precision."""
    rng, moving = numpy.random.default_rng(0), [k for k, x in enumerate(arrays) if is_inexact(x)]
    directions = {k: direction_for(arrays[k], rng) for k in moving}

    def run(*tensors):
        given = dict(zip(moving, tensors, strict=True))
        result = function(*[given.get(k, ops.array(each)) for k, each in enumerate(arrays)])
        return [each for each in leaves(result) if hasattr(each, "dtype") and is_inexact(each)]

    def at(step):
        points = [ops.array(arrays[k]) for k in moving]
        for k, point in zip(moving, points, strict=True):
            point += step * directions[k]
        return arrays_in(run(*points))

    values, tangents = ops.jvp(run, [ops.array(arrays[k]) for k in moving], [*directions.values()])
    assert_near(arrays_in(values), at(0), 1e-12, label)
    for got, ahead, behind in zip(arrays_in(tangents), at(_NUDGE), at(-_NUDGE), strict=True):
        assert (got.shape, got.dtype) == (ahead.shape, ahead.dtype), label
        if got.dtype.char in "dD":
            is_finite = numpy.isfinite(ahead)
            slope = (ahead[is_finite] - behind[is_finite]) / (2 * _NUDGE)
            assert_near([got[is_finite]], [slope], 2e-6, label)


def assert_transposes(function, arrays, label=""):
    """`jvp` agrees with `vjp`, also where finite differences cannot tell."""
    rng, moving = numpy.random.default_rng(0), [k for k, x in enumerate(arrays) if is_inexact(x)]

    def run(*tensors):
        given = dict(zip(moving, tensors, strict=True))
        result = function(*[given.get(k, ops.array(each)) for k, each in enumerate(arrays)])
        return [each for each in leaves(result) if hasattr(each, "dtype") and is_inexact(each)]

    points = [ops.array(arrays[k]) for k in moving]
    directions = [direction_for(arrays[k], rng) for k in moving]
    values, tangents = map(arrays_in, ops.jvp(run, points, directions))
    seeds = [numpy.where(numpy.isfinite(x), direction_for(x, rng), 0) for x in values]
    slopes = arrays_in(ops.vjp(run, *points)[1](seeds))
    forward = sum(
        numpy.vdot(x, numpy.where(x != 0, y, 0)).real for x, y in zip(seeds, tangents, strict=True)
    )
    backward = sum(numpy.vdot(x, y).real for x, y in zip(slopes, directions, strict=True))
    precision = max([numpy.finfo(each.dtype).eps for each in values], default=0)
    size = sum(numpy.nansum(abs(each)) for each in slopes)
    numpy.testing.assert_allclose(forward, backward, 0, 64 * precision * (1 + size), err_msg=label)


def gradient_by(way, function, point):
    """The gradient at `point`, as the second of three samples. Forward mode must agree."""
    places, rng = tuple(range(len(point))), numpy.random.default_rng(0)
    batches = [_batch([x * 0.9, x, x * 1.1]) for x in point]

    def loss(*xs):
        # A sample of a vector is a scalar, as in a loop.
        return function(*[x if x.ndim else ops.array(x) for x in xs])

    if way == "vmap of grad":
        values, slopes = ops.vmap(ops.value_and_grad(loss, places))(*batches)
    else:
        values, pullback = ops.vjp(ops.vmap(loss), *batches)
        slopes = pullback(numpy.ones(3))
    value, slopes = loss(*map(ops.array, point)), [each[1, ...] for each in slopes]
    numpy.testing.assert_allclose(values[1], value, 1e-9, 1e-9)
    if "jvp" in way:
        directions = [direction_for(x, rng) for x in point]

        def push(*xs):
            return ops.jvp(loss, xs, directions)[1]

        got = push(*point) if way == "jvp" else ops.vmap(push)(*batches)[1]
        pairs = list(zip(arrays_in(slopes), directions, strict=True))
        size = 1 + sum(abs(slope).sum() for slope, _ in pairs)
        numpy.testing.assert_allclose(got, sum(numpy.vdot(*x).real for x in pairs), 0, 1e-10 * size)
    return slopes
