import re
import sys

import matplotlib.image
import numpy
import pytest

import ops
from examples import inverse_heat


def test_the_gradient_is_that_of_the_heat_equation():
    """Each step is a matrix, so the gradient has a closed form."""
    size, steps = 26, 9
    guess, observed = numpy.random.default_rng(0).random((2, size, size))
    eye = numpy.eye(size)
    slope = numpy.diff(eye, axis=0)
    curvature = numpy.kron(slope.T @ slope, eye) + numpy.kron(eye, slope.T @ slope)
    inside = numpy.pad(numpy.ones((size - 2, size - 2)), 1).reshape(-1, 1)
    step = numpy.eye(size * size) - inverse_heat.RATE * inside * curvature
    later = numpy.linalg.matrix_power(step, steps)
    residual = later @ guess.ravel() - observed.ravel()
    expected = 2 * (later.T @ residual + inverse_heat.SMOOTHING * curvature @ guess.ravel())
    gradient = ops.grad(inverse_heat.misfit)(ops.array(guess), observed, steps)
    numpy.testing.assert_allclose(numpy.asarray(gradient).ravel(), expected, atol=1e-12)


def test_the_script_recovers_the_start_and_plots_it(tmp_path, monkeypatch, capsys):
    picture = tmp_path / "heat.png"
    monkeypatch.setattr(sys, "argv", ["heat", "--size=48", "--steps=25", f"--plot={picture}"])
    inverse_heat.main()
    observed, recovered = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert recovered < observed / 4
    assert matplotlib.image.imread(picture).std() > 0.1


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent/heat.png", "there is no folder"), ("heat.txt", ".png"), ("heat", ".png")],
)
def test_a_bad_path_is_reported_before_the_work(name, cause, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["heat", f"--plot={tmp_path / name}"])
    with pytest.raises(SystemExit):
        inverse_heat.main()
    assert cause in capsys.readouterr().err
