"""Times a loop of indexed reads and writes, forward and backward, on a small and a large base.

The cost should follow the number of steps, not the size of the base. Exits with 1 if the large
base takes more than twice as long.
"""

import sys
import time

import numpy

import fusers
import ops

STEPS = 20_000
SIZES = (20_000, 2_000_000)
WEIGHT = 1.0001
REPEATS = 3


def by_element(a, w):
    for i in range(STEPS):
        a[i] = a[i - 1] * w


def through_a_view(a, w):
    view = a.reshape(-1, 1).T[0]
    for i in range(STEPS):
        view[i] = view[i - 1] * w


def by_integer_array(a, w):
    view, places = a[:], numpy.arange(-1, STEPS)
    for i in range(STEPS):
        view[places[i + 1 : i + 2]] = view[places[i : i + 1]] * w


def run(loop, size):
    """Seconds forward and backward, including all that costs the size of the base once."""
    x, w = ops.ones(size, requires_grad=True), ops.asarray(WEIGHT, requires_grad=True)
    start = time.perf_counter()
    a = x.copy()
    loop(a, w)
    loss = a.sum()
    fusers.evaluate(loss)
    middle = time.perf_counter()
    loss.backward()
    fusers.evaluate(x.grad, w.grad)
    end = time.perf_counter()
    powers = numpy.arange(1, STEPS + 1)
    numpy.testing.assert_allclose(w.grad, (powers * WEIGHT ** (powers - 1)).sum(), rtol=1e-9)
    return middle - start, end - middle


def main():
    print(f"a[i] = a[i-1] * w for {STEPS:,} steps: ms forward + backward, best of {REPEATS}")
    print(f"\n| Indexing | Base of {SIZES[0]:,} | Base of {SIZES[1]:,} | Ratio |")
    print("|---|---|---|---|")
    ratios = []
    for loop in (by_element, through_a_view, by_integer_array):
        runs = [[run(loop, size) for size in SIZES] for _ in range(REPEATS)]
        small, large = (min(times, key=sum) for times in zip(*runs, strict=True))
        ratios.append(sum(large) / sum(small))
        cells = " | ".join(f"{a * 1e3:.0f} + {b * 1e3:.0f}" for a, b in (small, large))
        print(f"| {loop.__name__.replace('_', ' ').capitalize()} | {cells} | {ratios[-1]:.2f} |")
    return int(max(ratios) > 2)


if __name__ == "__main__":
    sys.exit(main())
