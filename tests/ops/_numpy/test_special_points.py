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


def matern(np, x):
    scaled = 3**0.5 * np.linalg.norm(x) / 2
    return (1 + scaled) * np.exp(-scaled)


def stored_lengths(np, x):
    table = np.zeros(3)
    for i in range(2):
        table[i] = (i + 1) * abs(x[i])
    table[[2]] = abs(x[:1])
    return (table**2).sum()


OF_LENGTHS = [
    "np.linalg.norm(x) ** 2", "(np.linalg.norm(x[:, None], axis=1) ** 2)[0]", "(abs(x) ** 2).sum()",
    "np.square(abs(x[0] + 2j * x[1]))", "np.exp(-((n := np.hypot(x[0], x[1])) * n))",
    "(2 * x.std()) ** 2", "(np.linalg.norm(x) / 2) ** 2", "0.5 * (n := np.linalg.norm(x)) * n",
    "np.cos(np.linalg.norm(x))", "np.sinc(np.linalg.norm(x))", "matern(np, x)",
    "(np.maximum(x, 0) + np.log1p(np.exp(-abs(x)))).sum()", "(np.minimum(abs(x), 1) ** 2).sum()",
    "((abs(x) / 2)[:, None] ** 2 * np.ones(3)).sum()", "(n := abs(x))[0] * n[0]",
    "(abs(x)[[0, 0, 1]] ** 2).sum()", "(np.stack([np.linalg.norm(x), abs(x[0])]) ** 2).sum()",
    "np.hypot(abs(x[0]), 2 * abs(x[1])) ** 2", "np.hypot(abs(x[0]), 2)", "(n := abs(x)) @ n",
    "np.linalg.norm(x[:1], 1) ** 2", "stored_lengths(np, x)", "((1 + x[1]) * abs(x[0])) ** 2",
    "((np.maximum(x, 0) - abs(x) / 2) ** 2).sum()", "np.hypot.reduce(x) ** 2",
    "(np.append(abs(x), x[0]) ** 2).sum()",
]  # fmt: skip
HESSIANS = {
    "reverse": ops.hessian,
    "forward": lambda f: ops.jacfwd(ops.jacfwd(f)),
    "forward of reverse": lambda f: ops.jacfwd(ops.grad(f)),
    "reverse of forward": lambda f: ops.jacrev(ops.jacfwd(f)),
    "of jit": lambda f: ops.hessian(fusers.jit(f)),
    "jit": lambda f: fusers.jit(ops.hessian(f)),
    "vmap": lambda f: lambda x: ops.vmap(ops.hessian(f))(x[None])[0],
}


@pytest.mark.parametrize(
    ("text", "way"),
    [
        (text, way)
        for k, text in enumerate(OF_LENGTHS)
        for place, way in enumerate(HESSIANS)
        if place < 2 or k % 5 == place - 2
    ],
)
def test_a_smooth_function_of_a_length_has_its_hessian_at_zero(text, way):
    f = eval(f"lambda np, x: {text}")
    steps = 1e-4 * numpy.eye(2)
    corners = [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)]
    expected = [
        [sum(sign * f(numpy, i * a + j * b) for i, j, sign in corners) / 4e-8 for a in steps]
        for b in steps
    ]
    found = HESSIANS[way](lambda x: f(ops, x))
    for _ in range(2):
        numpy.testing.assert_allclose(found(ops.zeros(2)), expected, atol=1e-3)


@pytest.mark.parametrize("differentiate", [ops.grad, ops.jacfwd])
def test_higher_derivatives_at_a_length_of_zero_are_right_or_refused(differentiate):
    def derivative(f, order):
        return derivative(differentiate(f), order - 1) if order else f(0.0)

    assert derivative(lambda t: ops.exp(-((abs(t) / 2) ** 2)), 4) == 0.75
    assert derivative(lambda t: ops.cos(abs(t)), 3) == 0
    with pytest.raises(ValueError, match="beyond the third"):
        derivative(lambda t: ops.cos(abs(t)), 4)
    assert derivative(lambda t: ops.linalg.norm(t) * ops.linalg.norm(t), 1) == 0
    with pytest.raises(ValueError, match="compute the length once"):
        derivative(lambda t: ops.linalg.norm(t) * ops.linalg.norm(t), 2)


def test_a_product_of_lengths_that_gets_no_gradient_is_not_refused():
    def similarity(x):
        return x[0] * x[1] / (1 + abs(x[0]) * abs(x[1]))

    assert ops.hessian(similarity)(ops.zeros(2)).tolist() == [[0, 1], [1, 0]]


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
