"""Derivatives at special points, for the functions that are written in operators."""

import numpy
import pytest

import dispatch
import fusers
import ops
from ops._primitives.factors import product_gradient
from tests.support.points import Known, Smooth

INF, NAN = numpy.inf, numpy.nan
CONSTANT = numpy.array([[2.0, 2, 2], [1, 2, 4]])
HOLES = numpy.array([[1, NAN, 3, 4], [NAN] * 4, [0, 2, INF, 5]])


def first(np, result):
    return result[0]


def without_nan(np, result):
    return np.where(np.isnan(result), 0, result)


POINTS = {
    "np.sinc(x)": [Smooth(x, order=3) for x in (0.0, -2e-16, 1e-6, 1 / numpy.pi, 1.0, 1e-9j)],
    "np.angle(x)": [Known(x, gradients=[0], curvatures=[0]) for x in (0.0, 0j)] + [Smooth(1j)],
    "np.log(x) / 1024": [Known(numpy.array(2**-20, "f2"), gradients=[1024])],
    "x / y / 1024": [Known(*[numpy.array(2**-20, "f2")] * 2, gradients=[1024, -1024])],
    "np.vander(x, 4)": [Smooth(numpy.array([0, 1e-20, 2]), order=3)],
    "np.nanprod(x)": [Smooth(numpy.array([0, NAN, 0, 2]), order=3)],
    "np.prod(x, 1, initial=y)": [Smooth(CONSTANT - 2, y, order=3) for y in (0.0, 2.0)],
    "np.prod(x, where=[True, False, True, True])": [Smooth(numpy.array([0, NAN, 0, 2]))],
    "np.max(x, initial=y, where=[True, False, False])": [
        Known(numpy.ones(3), 1.0, gradients=[[0.5, 0, 0], 0.5])
    ],
    "np.var(x, 1)": [Smooth(CONSTANT), Smooth(CONSTANT * 1j)],
    **{
        f"np.{name}(x, 1)": [
            Known(CONSTANT, through=first, gradients=[0], curvatures=[0]),
            Smooth(CONSTANT, through=lambda np, result: result[1]),
        ]
        for name in ("std", "nanstd")
    },
    **{
        f"np.{name}(x, axis=1)": [Smooth(HOLES, through=first)]
        for name in ("nanmean", "nanvar", "nanmax", "nanmedian", "nancumprod", "nansum")
    },
    "np.std(x, 1, where=np.isfinite(x))": [Smooth(HOLES, through=without_nan)],
    "np.ptp(x)": [Known(CONSTANT[0], gradients=[0])],
    "np.average(x, weights=y)": [Smooth(CONSTANT[1], numpy.array([0.0, 1, 0]))],
    "np.cov(x)": [Smooth(CONSTANT)],
    # Rounding takes this correlation past 1, where it is clipped.
    "np.corrcoef(x, y)": [Smooth(CONSTANT[1] * k, CONSTANT[1] * 0.7) for k in (1, 3, -1.1)],
    "np.corrcoef(x)[1:, 1:]": [Smooth(numpy.vstack([CONSTANT, [3, 1, 0]]))],
    "np.median(x)": [Known(numpy.array([1.0, 1, 1, 0, 2]), gradients=[[0, 1, 0, 0, 0]])],
    "np.quantile(x, [0, 1])": [Smooth(CONSTANT[1])],
    "np.partition(x, 1)": [Known(numpy.array([0.0, -0.0, 0.0, -0.0, -1]), gradients=[1])],
    "np.gradient(x, y)": [Smooth(numpy.array([0.1, 0.7, 0.3, 0.9]), numpy.arange(4.0) * 3)],
    "np.clip(x, 0, None), np.clip(x, None, 0), x.clip(0, 1)": [Known(0.0, gradients=[3])],
    "np.divmod(x, y, out=(x * 0, x * 0))": [Smooth(CONSTANT, 0.7)],
    "np.hypot.reduce(x), np.hypot.reduce(x[:1]), np.hypot.reduceat(x, [0, 1])": [
        Smooth(-CONSTANT[1])
    ],
    "np.logaddexp.reduce(x, None, where=x < 3, initial=y)": [Smooth(CONSTANT, 0.5)],
    "np.add.reduceat(x, [0, 9]), np.subtract.accumulate(x)": [Smooth(1 / numpy.arange(1.0, 30))],
}


@pytest.mark.parametrize(
    ("call", "point"), [(call, point) for call, points in POINTS.items() for point in points]
)
def test_derivatives_are_right_at_special_points(call, point):
    def under(np):
        return lambda x, y=None: eval(call, {"np": np, "x": x, "y": y})

    point.check(under(ops), under(numpy))


@pytest.mark.parametrize("name", ["arcsin", "arccos", "arccosh", "arcsinh", "sqrt"])
@pytest.mark.parametrize("side", [0.0, -0.0])
@pytest.mark.parametrize("along", [2.0, -2.0])
def test_on_a_branch_cut_the_derivative_is_that_of_the_side_of_the_zero(name, side, along):
    def at(place):
        return complex(side, place) if name == "arcsinh" else complex(place, side)

    up, down = (getattr(numpy, name)(at(along + step)) for step in (1e-5, -1e-5))
    slope = (up - down) / (at(1e-5) - at(-1e-5))
    Known(at(along), gradients=[slope.conjugate()], ulps=1e7).check(getattr(ops, name))


def test_a_fold_has_the_gradient_of_the_value_that_it_gives():
    """Some of NumPy's builds skip the middle element here."""
    x = ops.array([2.0, 3, 2], requires_grad=True)
    result = ops.power.reduce(x)
    result.backward()
    assert (result.item(), x.grad[0].item()) == (64, 6 * 2**5)


@pytest.mark.parametrize("name", ["power", "arctan2"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_fold_takes_every_element_with_a_gradient_and_without(name, dtype):
    data, fold = numpy.array([[2, 3, 2, 0.7]] * 2, dtype), getattr(ops, name)
    want = getattr(numpy, name).accumulate(data[0])[-1]
    for call in (lambda x: fold.reduce(x, 1), lambda x: fold.reduceat(x, [0], 1)):
        plain, tracked = (call(ops.array(data, requires_grad=flag)) for flag in (False, True))
        assert plain.tolist() == tracked.tolist()
        numpy.testing.assert_allclose(plain.to_numpy(), want, 1e-5)


@pytest.mark.parametrize("size", [2, 6000])
@pytest.mark.parametrize("exponent", [0.5, [0.5], 1.5])
@pytest.mark.parametrize("make", [numpy.array, ops.array])
def test_one_exponent_of_a_half_takes_a_root(size, exponent, make):
    data = numpy.resize([-numpy.inf, -0.0], size)
    with numpy.errstate(invalid="ignore"):
        want = data ** numpy.array(exponent)
    assert repr((ops.array(data) ** make(exponent)).tolist()) == repr(want.tolist())


def test_einsum_keeps_terms_that_only_a_regrouping_would_lose():
    large, small = numpy.full((3, 3), 1e30, "f4"), numpy.full((3, 2), 1e-30, "f4")
    args = "ik,ij,kj->ik", large, small, small
    numpy.testing.assert_allclose(ops.einsum(*args).to_numpy(), numpy.einsum(*args), 1e-6)


@pytest.mark.parametrize(
    "fold",
    [
        lambda np, x: np.hypot.reduce(x),
        lambda np, x: np.hypot.reduce(x, where=[True, True, False, True]),
        lambda np, x: np.hypot.reduceat(x, [0, 3]),
    ],
)
def test_a_length_is_smooth_whatever_zeros_come_first(fold):
    Smooth(numpy.array([0.0, 0, 3, -4])).check(lambda x: fold(ops, x), lambda x: fold(numpy, x))


def test_a_fold_keeps_the_dtype_that_it_is_given():
    x = ops.array([2.0, 3, 2], requires_grad=True)
    assert ops.add.reduceat(x, [0, 2], dtype=bool).tolist() == [True, True]


def test_the_gradient_of_a_product_has_a_form_for_every_device():
    weights, x = ops.array([[1.0, 0, 2]]), ops.array([[3.0, 0, 5, 0, 7]])
    assert product_gradient(weights, x).tolist() == [[0, 15, 0, 0, 0]]
    dispatch.opcheck(product_gradient, (weights, x), checks=["kernels"])


def test_a_running_length_is_smooth_once_it_has_left_its_leading_zeros():
    x = numpy.array([0.0, 0, 0, 3, 4])
    found = ops.hessian(lambda x: ops.hypot.accumulate(x)[-1])(x)
    numpy.testing.assert_allclose(found, (numpy.eye(5) - numpy.outer(x, x) / 25) / 5, atol=1e-15)


@pytest.mark.parametrize(
    ("square", "curvature"),
    [
        (lambda x: ops.linalg.norm(x) ** 2, [[2, 0], [0, 2]]),
        (lambda x: (ops.linalg.norm(x[:, None], axis=1) ** 2)[0], [[2, 0], [0, 0]]),
        (lambda x: (abs(x) ** 2).sum(), [[2, 0], [0, 2]]),
        (lambda x: ops.square(abs(x[0] + 2j * x[1])), [[2, 0], [0, 8]]),
        (lambda x: ops.exp(-((n := ops.hypot(x[0], x[1])) * n)), [[-2, 0], [0, -2]]),
        (lambda x: x.std() ** 2, [[0.5, -0.5], [-0.5, 0.5]]),
    ],
)
@pytest.mark.parametrize(
    "hessian",
    [
        ops.hessian,
        lambda f: ops.jacrev(ops.grad(f)),
        lambda f: ops.hessian(fusers.jit(f)),
        lambda f: fusers.jit(ops.hessian(f)),
        lambda f: lambda x: ops.vmap(ops.hessian(f))(x[None])[0],
    ],
)
def test_the_square_of_a_length_is_smooth_at_zero(square, curvature, hessian):
    found = hessian(square)
    for _ in range(2):
        assert found(ops.zeros(2)).tolist() == curvature


def test_a_length_that_is_squared_keeps_its_own_gradient():
    length = ops.linalg.norm(ops.array([3.0, 4.0], requires_grad=True))
    length.retain_grad()
    (length**2).backward(create_graph=True)
    assert length.grad == 10


def test_a_length_that_was_changed_under_no_grad_is_squared_as_it_is():
    x = ops.array([3.0, -4.0], requires_grad=True)
    length = abs(x)
    with ops.no_grad():
        length[...] = [0, 1]
    (length**2).sum().backward(create_graph=True)
    assert x.grad.tolist() == [0, -2]


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("requires_grad", [False, True])
def test_a_scalar_to_the_power_of_a_half_is_no_root(dtype, requires_grad):
    values = numpy.array([-numpy.inf, -0.0, -1, 0, 2.25, numpy.inf], dtype)
    found = [(each**0.5).item() for each in ops.array(values, requires_grad=requires_grad)]
    with numpy.errstate(all="ignore"):
        assert repr(found) == repr([(each**0.5).item() for each in values])
