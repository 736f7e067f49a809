import runpy
from pathlib import Path

import numpy
import pytest
import scipy.special

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(capsys):
    def output_of(name):
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")["library"].close()
        return capsys.readouterr().out.splitlines()

    return output_of


def test_the_fused_operator(run):
    def terms(x):
        return ((2 * x + 1) * scipy.special.expit(1.5 * (2 * x + 1))) ** 2

    loss = terms(numpy.linspace(-4, 4, 100_001)).sum()
    slope = (terms(1e-6) - terms(-1e-6)) / 2e-6
    assert run("fused_operator.py") == [
        f"loss {loss:.6g}, from 1 fused loop",
        f"gradient at x = 0: {slope:.6f}",
        "after swish_ on the middle column: [[1.0, 0.731, 1.0], [1.0, 0.731, 1.0]]",
    ]


def test_the_mutating_operator(run):
    assert run("mutating_operator.py") == [
        "the base: [[3, 7, 0], [1, 8, 0], [2, 9, 0]]",
        "another view of it: [3, 7, 0]",
        "a result from before the write: [[6, 18, 0], [2, 16, 0], [4, 14, 0]]",
        "below Functionalize: "
        "ops::as_strided_copy, example::sort_functional, ops::as_strided_scatter",
    ]


def test_the_flop_counter(run):
    elements, product = 10**8, 2 * 10**13
    forward, backward = run("count_flops.py")
    assert forward == (
        f"forward: elementwise {elements:,}, products {2 * product:,}, reductions {elements:,}"
    )
    assert backward.endswith(f"products {3 * product:,}")


def test_the_units(run):
    def distance(speed):
        return numpy.hypot(0.6 * speed * 0.98, 0.8 * speed * 0.98 - 9.81 * 0.02**2 * 49 * 25)

    assert run("units.py") == [
        f"distance: {distance(12):.2f} m",
        f"for two speeds: [{distance(6):.2f} {distance(12):.2f}] m",
        f"its derivative by the speed: {(distance(12.001) - distance(11.999)) / 0.002:.3f} s",
        "caught: cannot add m and m s^-1",
        "caught: exp takes no unit, got m",
    ]
