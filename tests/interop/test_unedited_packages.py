"""Gradients through other people's simulators, against finite differences taken without keyfuse."""

import json
import subprocess
import sys

import numpy
import pytest

from tests.support.manual import ROOT

POINT = numpy.array([0.9, 0.7])


def tracked(np, q):
    from filterpy.common import Q_discrete_white_noise
    from filterpy.kalman import KalmanFilter

    tracker = KalmanFilter(2, 1)
    tracker.F, tracker.H = np.array([[1, 1.0], [0, 1]]), np.array([[1.0, 0]])
    tracker.R, tracker.Q = q[0], Q_discrete_white_noise(2, 1.0, q[1])
    means, spreads, _, _ = tracker.batch_filter(np.sin(np.arange(12.0)))
    return tracker.rts_smoother(means, spreads)[0].sum() + tracker.mahalanobis


def reflected(np, q):
    import tmm

    indices, depths = [1, 1.5 + q[0], 1.3 + 0.001j, 1], [np.inf, 100 * q[1], 3000, np.inf]
    coherent = tmm.coh_tmm("s", indices, depths, 0.3 * q[0], 700)["R"]
    return coherent + tmm.inc_tmm("p", indices, depths, list("icii"), 0.3, 700)["R"]


def transmitted(np, q):
    import fdtd

    grid = fdtd.Grid((24, 12, 1), 155e-9)
    grid[9:13, 3:9, 0] = fdtd.Object(1 + q[0])
    grid[6, 4:8, 0] = fdtd.LineSource(period=1550e-9 / 3e8, amplitude=q[1])
    grid[15, :, 0] = detector = fdtd.LineDetector()
    grid[:4, :, :], grid[:, 0, :] = fdtd.PML(), fdtd.PeriodicBoundary()
    grid.run(25, progress_bar=False)
    return (np.array(detector.E) ** 2).sum()


PROGRAMS = {"filterpy": tracked, "tmm": reflected, "fdtd": transmitted}


def differences(program):
    steps = 1e-6 * numpy.eye(2)
    slopes = [(program(numpy, POINT + h) - program(numpy, POINT - h)) / 2e-6 for h in steps]
    return [program(numpy, POINT), *slopes]


def gradient(program):
    import ops

    value, slopes = ops.value_and_grad(lambda q: program(ops, q))(POINT)
    return [value, *slopes]


def found_by(*words):
    """In a process of its own, as a package can be imported only one way."""
    command = [sys.executable, "-m", "tests.interop.test_unedited_packages", *words]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.fixture(scope="module")
def expected():
    return found_by("plain")


@pytest.mark.parametrize("way", ["redirected", "jit"])
def test_gradients_match_finite_differences(way, expected):
    for package, found in found_by(way).items():
        assert found[0] == pytest.approx(expected[package][0], rel=1e-10), package
        assert found[1:] == pytest.approx(expected[package][1:], rel=1e-6) and all(found), package


def main(way):
    if way != "plain":
        import ops

        for package in PROGRAMS:
            ops.redirect(package, jit=way == "jit")
    measure = differences if way == "plain" else gradient
    print(json.dumps({name: list(map(float, measure(each))) for name, each in PROGRAMS.items()}))


if __name__ == "__main__":
    main(sys.argv[1])
