"""Gradients of random programs of views and writes, against finite differences under NumPy."""

import random

import numpy
import pytest

import ops
from tests.support import aliasing

SIZES = {"small": aliasing.SMALL, "medium": aliasing.MEDIUM, "large": aliasing.LARGE}


def write_program(seed, shapes, steps=10):
    """Lines that turn the arrays x0 and x1 into `loss`, and a point at which to run them."""
    rng, noise = random.Random(seed), numpy.random.default_rng(seed)
    writer, shape = aliasing.Writer(rng, smooth=True), rng.choice(shapes)
    point = []
    for name in ("x0", "x1"):
        parts = noise.uniform(-1, 1, (2, *(shape if rng.random() < 0.8 else rng.choice(shapes))))
        array = parts[0] + 1j * parts[1] if rng.random() < 0.15 else parts[0]
        point.append(numpy.array(array, order=rng.choice("CCF")))
        writer.names[name] = point[-1].copy("K")
        writer.live.append(name)

    def keep(text):
        name = writer.fresh_name()
        writer.run(f"{name} = {text}")
        if isinstance(writer.names[name], numpy.ndarray):
            writer.live.append(name)

    writer.run("loss = 0.0")
    for _ in range(steps):
        kind, target = rng.randrange(10), writer.target()
        array = writer.value(target)
        if kind < 2:
            keep(target)
        elif kind < 4:
            keep(writer.result())
        elif kind == 4:
            part = rng.choice([target, f"{target}[{writer.array_key(target)}]"])
            writer.run(f"loss += score({part}, {writer.seed()})")
        elif array.flags.writeable and not aliasing.overlaps_itself(array):
            writer.run(writer.write(target))
    for name in rng.sample(writer.live, 2):
        writer.run(f"loss += score({name}, {writer.seed()})")
    return "\n".join(writer.lines), point


def as_function(xp, program):
    code = compile(program, "<program>", "exec")

    def function(x0, x1):
        names = aliasing.namespace(xp) | {"x0": x0.copy("K"), "x1": x1.copy("K")}
        exec(code, names)
        return names["loss"]

    return function


def inner(xp, lefts, rights):
    return sum((xp.conj(a) * b).real.sum() for a, b in zip(lefts, rights, strict=True))


def check_program(seed, size):
    program, point = write_program(seed, SIZES[size])
    noise = numpy.random.default_rng(seed + 1)
    direction = [
        noise.standard_normal(x.shape)
        + (1j * noise.standard_normal(x.shape) if x.dtype == "D" else 0)
        for x in point
    ]

    def moved(step):
        points = [x.copy("K") for x in point]
        for x, change in zip(points, direction, strict=True):
            x += step * change
        return points

    def assert_close(got, wanted, gradient):
        scale = inner(numpy, gradient, gradient) ** 0.5
        assert abs(got - wanted) <= 1e-5 * (scale + abs(wanted) + 1), f"seed {seed}:\n{program}"

    reference, first = as_function(numpy, program), ops.grad(as_function(ops, program), (0, 1))
    gradient = [numpy.asarray(each) for each in first(*point)]
    slope = (reference(*moved(1e-6)) - reference(*moved(-1e-6))) / 2e-6
    assert_close(inner(numpy, gradient, direction), slope, gradient)

    def first_slope(*x):
        return inner(ops, first(*x), direction)

    second = [numpy.asarray(each) for each in ops.grad(first_slope, (0, 1))(*point)]
    bend = float(first_slope(*moved(1e-6)) - first_slope(*moved(-1e-6))) / 2e-6
    assert_close(inner(numpy, second, direction), bend, second)


@pytest.mark.parametrize(("size", "count"), [("small", 250), ("medium", 80), ("large", 15)])
def test_first_and_second_derivatives_of_random_programs(size, count, compile_mode):
    compile_mode("never")
    for seed in range(count):
        check_program(seed, size)
