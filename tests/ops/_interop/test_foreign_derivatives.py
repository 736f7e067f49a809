"""Derivatives at special points, for the ufuncs that become operators on first use."""

import numpy
import pytest
import scipy.special

from tests.support.points import Known, Smooth

INF, NAN = numpy.inf, numpy.nan
CHOICES = [Known(1.0, 1.0, gradients=[1, 0]), Known(NAN, 1.0, gradients=[0, 1])]
POINTS = {
    numpy.degrees: [Smooth(0.0)],
    numpy.radians: [Smooth(0.0)],
    numpy.fmax: CHOICES,
    numpy.fmin: CHOICES,
    numpy.float_power: [
        Known(0.0, 0.0, gradients=[0, 0]),
        Known(0.0, 3.0, gradients=[0, 0], curvatures=[0, 0]),
        Smooth(0.99, numpy.array(-128, "i1"), step=1e-4),
    ],
    numpy.logaddexp2: [
        Smooth(1.0, 1.0),
        Known(INF, 1.0, gradients=[1, 0], curvatures=[0, 0]),
        *[Known(x, x, gradients=[0.5, 0.5]) for x in (-INF, 1e300)],
    ],
    scipy.special.xlogy: [
        Known(0.0, 0.0, gradients=[0, 0]),
        Smooth(0.0, 2.0),
        Smooth(1.0, numpy.array(3, "i1")),
    ],
    **{
        getattr(scipy.special, name): [Smooth(x, order=3) for x in (0.0, 1e-17, -1.5)]
        for name in ("erf", "erfc", "expit", "log_expit", "ndtr", "i0", "i1", "j0", "j1")
    },
    **{getattr(scipy.special, name): [Smooth(1.0), Smooth(-1.5)] for name in ("gamma", "gammaln")},
}


@pytest.mark.parametrize(
    ("ufunc", "point"), [(ufunc, point) for ufunc, points in POINTS.items() for point in points]
)
def test_derivatives_are_right_at_special_points(ufunc, point):
    point.check(ufunc, ufunc)
