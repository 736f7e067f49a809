"""`ops.scipy` has SciPy's names, and whatever has no form runs in SciPy."""

import copy
import importlib
import inspect
import pickle
import subprocess
import sys

import numpy
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import fusers
import ops
from ops.scipy import integrate, linalg, ndimage, optimize, sparse, spatial, stats

PACKAGES = [name for name in scipy.submodules if name not in ("datasets", "odr")]


@pytest.mark.parametrize("name", [*PACKAGES, "sparse.linalg", "spatial.distance", "linalg.lapack"])
def test_every_public_name_is_there(name):
    ours, theirs = (importlib.import_module(f"{top}.{name}") for top in ("ops.scipy", "scipy"))
    assert ours.__all__ == theirs.__all__ and dir(ours) == sorted(dir(theirs))
    for each in theirs.__all__:
        assert callable(getattr(ours, each)) == callable(getattr(theirs, each)), each


def test_modules_load_by_any_spelling_and_only_when_used():
    program = """
import sys, ops
assert "scipy" not in sys.modules
assert ops.scipy.constants.c == 299792458 and "scipy.stats" not in sys.modules
import ops.scipy.spatial.distance as distance
from ops.scipy.sparse.linalg import *
assert distance is ops.scipy.spatial.distance and spsolve is ops.scipy.sparse.linalg.spsolve
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert ops.scipy.__version__ == scipy.__version__
    with pytest.raises(ModuleNotFoundError, match="nothing"):
        importlib.import_module("ops.scipy.linalg.nothing")
    with pytest.raises(AttributeError, match="nothing"):
        _ = linalg.nothing


def test_functions_take_and_give_tensors():
    a = numpy.random.default_rng(0).random((4, 3))
    found = spatial.distance.cdist(ops.array(a) * 2, ops.array(a))
    assert isinstance(found, ops.Tensor)
    assert_array_equal(found, scipy.spatial.distance.cdist(a * 2, a))
    assert inspect.signature(linalg.logm) == inspect.signature(scipy.linalg.logm)
    assert pickle.loads(pickle.dumps(linalg.logm)) is linalg.logm


def test_result_objects_keep_their_attributes():
    x = ops.arange(5.0)
    fit, theirs = stats.linregress(x, x**2), scipy.stats.linregress(range(5), [0, 1, 4, 9, 16])
    assert repr(fit) == repr(theirs) and fit.intercept_stderr == theirs.intercept_stderr


def test_an_output_is_written():
    x, out = ops.arange(6.0), ops.zeros(6)
    before = out + 1
    ndimage.maximum_filter(x, 3, output=out)
    assert out.tolist() == [1, 2, 3, 4, 5, 5] and before.tolist() == [1] * 6


def test_solvers_take_callbacks_that_give_tensors():
    def loss(x):
        return ops.sum(ops.cosh(x - 1))

    found = optimize.minimize(loss, ops.zeros(2), jac=ops.grad(loss), bounds=[(-2, 2)] * 2)
    assert_allclose(found.x, 1, atol=1e-4)
    found = optimize.least_squares(lambda x: ops.exp(x) - 2, ops.zeros(2))
    assert_allclose(found.x, numpy.log(2), 1e-6)
    ring = optimize.NonlinearConstraint(lambda x: ops.asarray(x) ** 2, 0, ops.full(2, 0.25))
    box = optimize.Bounds(ops.zeros(2), ops.ones(2))
    found = optimize.minimize(loss, ops.full(2, 0.1), bounds=box, constraints=ring)
    assert_allclose(found.x, 0.5, 1e-5)
    x = ops.linspace(0, 1, 9)
    fitted, _ = optimize.curve_fit(lambda x, a, b: a * ops.exp(b * x), x, 2 * ops.exp(-x))
    assert_allclose(fitted, [2, -1], 1e-6)


def test_a_callbacks_attributes_show_through():
    def lands(t, y):
        return ops.asarray(y)[0]

    lands.terminal = True
    flight = integrate.solve_ivp(lambda t, y: ops.array([y[1], -2]), (0, 9), [1, 0], events=lands)
    assert_allclose(flight.t[-1], 1)


def test_a_gradient_is_never_lost():
    for lose in (
        lambda x: linalg.signm(ops.diag(x)).sum(),
        lambda x: integrate.solve_ivp(lambda t, y: -x * y, (0, 1), [1.0, 1]).y.sum(),
        lambda x: optimize.minimize_scalar(lambda t, x: (t - x[0]) ** 2, args=(x,)).x,
        lambda x: spatial.KDTree(x[:, None]).query([0.0])[0],
    ):
        with pytest.raises(ops.LostGradientError):
            ops.grad(lose)(ops.ones(2))
    assert ops.grad(lambda x: x[linalg.bandwidth(ops.diag(x))[0]])(ops.ones(2)).tolist() == [1, 0]


def test_classes_are_scipys_own_to_isinstance_and_to_subclasses():
    class Doubling(sparse.linalg.LinearOperator):
        def __init__(self):
            sparse.linalg.LinearOperator.__init__(self, float, (2, 2))

        def _matvec(self, x):
            return 2 * x

    assert Doubling.__bases__ == (scipy.sparse.linalg.LinearOperator,)
    assert issubclass(Doubling, sparse.linalg.LinearOperator) and inspect.isclass(spatial.KDTree)
    assert_allclose(sparse.linalg.gmres(Doubling(), ops.ones(2))[0], 0.5)
    tree = spatial.KDTree(ops.eye(2))
    assert isinstance(tree, spatial.KDTree | None) and not isinstance(tree, spatial.Delaunay)
    assert pickle.loads(pickle.dumps(spatial.KDTree)) is copy.copy(spatial.KDTree) is spatial.KDTree
    with pytest.raises(linalg.LinAlgError):
        linalg.inv(ops.zeros((2, 2)))


def test_a_generator_of_ours_gives_scipy_the_same_stream():
    ours = stats.norm.rvs(size=3, random_state=ops.random.default_rng(1))
    assert_array_equal(ours, scipy.stats.norm.rvs(size=3, random_state=numpy.random.default_rng(1)))


def test_jit_does_not_freeze_what_scipy_gives():
    noisy = fusers.jit(lambda x: x + sparse.random_array((1, 3), density=1).toarray())
    with pytest.warns(fusers.JitWarning, match="SciPy"):
        draws = {noisy(ops.zeros(3)).sum().item() for _ in range(3)}
    assert len(draws) == 3


def test_a_routine_that_is_looked_up_writes_only_where_it_may():
    def script(np, linalg):
        factor, b = 2 * np.eye(2), np.array([4.0, 8.0])
        (potrs,) = linalg.get_lapack_funcs(["potrs"], [factor])
        trsv = linalg.get_blas_funcs("trsv", [factor])
        found = [potrs(factor, b)[0].tolist(), trsv(factor, b).tolist(), b.tolist()]
        potrs(factor, b, overwrite_b=True)
        return found, b.tolist(), potrs.typecode, trsv.dtype

    assert script(ops, linalg) == script(numpy, scipy.linalg)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a, b, **options: linalg.solve_triangular(a, b, lower=True, **options),
        lambda a, b, **options: linalg.cho_solve((a, True), b, **options),
        lambda a, b, **options: linalg.lu_solve(linalg.lu_factor(a), b, **options),
    ],
)
def test_a_solution_is_left_in_b_with_a_gradient_too(solve):
    def overwritten(x):
        solve(x[:2, :2], x[2, :2], overwrite_b=True)
        solve(x[:2, :2], x[:2, 2], overwrite_b=True)  # It has gaps, so LAPACK gets a copy.
        return (x**2).sum()

    def assigned(x):
        x[2, :2] = solve(x[:2, :2], x[2, :2])
        return (x**2).sum()

    x = numpy.arange(1.0, 10).reshape(3, 3)
    value, slope = ops.value_and_grad(overwritten)(x)
    assert_allclose(value, assigned(x.copy()))
    steps = 1e-6 * numpy.eye(9).reshape(9, 3, 3)
    differences = [(assigned(x + step) - assigned(x - step)) / 2e-6 for step in steps]
    assert_allclose(slope.ravel(), differences, rtol=1e-6)
    assert_allclose(ops.vmap(overwritten)(ops.array([x, x])), [value, value])
    leaf = ops.array([1.0, 2.0], requires_grad=True)
    assert_allclose(solve(x[:2, :2], leaf, overwrite_b=True).detach(), solve(x[:2, :2], [1, 2]))
