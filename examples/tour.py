"""A tour of keyfuse. Each stop checks its own result."""

import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy

import dispatch
import fusers
import ops as np


def timed(function, *args):
    start = time.perf_counter()
    result = function(*args)
    fusers.evaluate()
    return result, time.perf_counter() - start


def unedited_program():
    """An unedited NumPy program, start-up included"""
    program, printed = Path(__file__).with_name("reaction.py"), set()
    for options in ([], ["-m", "ops"]):
        output, seconds = timed(subprocess.check_output, [sys.executable, *options, program])
        print(f"  {' '.join(['python', *options, program.name]):28}{seconds:6.2f} s")
        printed.add(output)
    assert len(printed) == 1


def time_warp(a, b):
    """The cost of the best alignment of two series."""
    cost = numpy.full((len(a) + 1, len(b) + 1), numpy.inf, like=a)
    cost[0, 0] = 0.0
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            best = min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
            cost[i, j] = (a[i - 1] - b[j - 1]) ** 2 + best
    return cost[-1, -1]


def compiled_loop():
    """A loop over elements under fusers.jit, and its gradient"""
    t = numpy.linspace(0, 6, 300)
    a, b = numpy.sin(t), 1.3 * numpy.cos(1.1 * t)
    compiled = fusers.jit(time_warp)
    slope_of = np.grad(compiled)
    compiled(a, b), slope_of(a, b)
    fusers.wait_for_compiles()
    wanted, plain = timed(time_warp, a, b)
    got, quick = timed(compiled, a, b)
    slope, backward = timed(slope_of, a, b)
    for label, seconds in (
        ("Python", plain),
        ("fusers.jit", quick),
        ("with its gradient", backward),
    ):
        print(f"  {label:28}{1e3 * seconds:6.1f} ms")
    nudged = (time_warp(a + 1e-7 * t, b) - time_warp(a - 1e-7 * t, b)) / 2e-7
    assert got == wanted and numpy.isclose(slope @ t, nudged, rtol=1e-4)


def landing(launch):
    """Where a ball is after two seconds, with drag."""
    place, speed = np.zeros(2), launch.copy()
    for _ in range(40):
        speed -= 0.001 * np.linalg.norm(speed) * speed
        speed[1] -= 0.05 * 9.8
        place += 0.05 * speed
    return place


def transforms():
    """Newton's method aims 1,000 throws at once, by vmap of a Jacobian through in-place writes"""
    targets = np.random.default_rng(0).uniform(5, 20, (1000, 2))

    def improve(launch, target):
        return launch - np.linalg.solve(np.jacfwd(landing)(launch), landing(launch) - target)

    launches = np.full(targets.shape, 10.0)
    for step in range(1, 5):
        launches = np.vmap(improve)(launches, targets)
        miss = np.abs(np.vmap(landing)(launches) - targets).max()
        print(f"  step {step}: the worst throw misses by {miss:.0e} m")
    assert miss < 1e-6


def first_nan():
    """The line that made a NaN"""
    shares = np.linspace(1, -0.1, 10_000)
    try:
        with np.detect_nan():
            (shares * np.log(shares)).sum()
    except FloatingPointError as error:
        print("  " + str(error).replace("\n", "\n  "))
    else:
        raise AssertionError("the NaN was not noticed")


def own_key():
    """A key of your own sees every operator, backward included"""
    seen = Counter()
    with dispatch.Library("tour") as library:
        key = library.define_key("Counting", below=dispatch.DispatchKey.Autograd)

        @library.fallback(key)
        def count(op, keys, *args, **kwargs):
            seen[op.name] += 1
            return op.redispatch(keys, *args, **kwargs)

        with dispatch.include(key):
            np.grad(lambda launch: landing(launch)[0])(np.ones(2))
    print("  " + ", ".join(f"{name} {calls}" for name, calls in seen.most_common(3)))
    assert seen["ops::multiply"] >= 120


def main():
    for stop in (unedited_program, compiled_loop, transforms, first_nan, own_key):
        print(f"\n{stop.__doc__}", flush=True)
        stop()


if __name__ == "__main__":
    main()
