"""`jvp`, `vjp`, Jacobians and Hessians."""

import math
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import fusers
import ops
from tests.support.allocations import Allocations

X, V = numpy.array([0.5, -1.0, 2.0]), numpy.array([1.0, 2.0, -1.0])
JACOBIANS = [ops.jacfwd, ops.jacrev, ops.jacobian]


def test_jvp_of_numbers_gives_numbers():
    value, slope = ops.jvp(lambda x, y: ops.sin(x) * y, (0.5, 3.0), (1.0, 0.0))
    assert isinstance(value, float) and isinstance(slope, float)
    assert_allclose([value, slope], [3 * math.sin(0.5), 3 * math.cos(0.5)])


def test_jvp_gives_its_function_private_copies():
    x, v = ops.array(X), ops.array(V)
    value, slope = ops.jvp(lambda x: x.mul_(x), [x], [v])
    assert_array_equal([x, v, value, slope], [X, V, X * X, 2 * X * V])


def test_jvp_memory_does_not_grow_with_the_steps():
    def peak(steps):
        def solve(u):
            for _ in range(steps):
                u[1:-1] += 0.1 * ops.tanh(u[2:] - 2 * u[1:-1] + u[:-2])
                u[:] = ops.sort(u)
            return u

        u = ops.linspace(0, 1, 20_000) ** 2
        with Allocations() as allocations:
            fusers.evaluate(ops.jvp(solve, [u], [u]))
        return allocations.peak

    assert peak(200) < 1.5 * peak(20)


@pytest.mark.parametrize(
    "lose",
    [
        lambda x: math.sin(x[0]),
        lambda x: float(x[0]),
        lambda x: numpy.asarray(x),
        lambda x: numpy.zeros(3).__setitem__(0, x[0]),
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: ops.linalg.pinv(ops.diag(x), hermitian=True),
    ],
)
def test_a_tangent_is_never_lost(lose):
    with pytest.raises((ops.LostGradientError, ValueError)) as caught:
        ops.jvp(lose, [X], [V])
    assert ops.LostGradientError in (caught.type, type(caught.value.__cause__))


def test_a_tangent_is_dropped_where_that_is_asked():
    def fn(x):
        with ops.no_grad():
            constant = x * 2
        return x * x.detach() * ops.stop_gradient(x) * constant * x[0].item()

    assert_allclose(ops.jvp(fn, [X], [V])[1], V * 2 * X**3 * X[0])


def test_a_write_without_gradients_keeps_the_tangent_as_it_keeps_the_gradient():
    def fn(x):
        y = x * x
        with ops.no_grad():
            y[0] = 7.0
            y[1:] *= 2
        return y * y

    assert_allclose(ops.jvp(fn, [X], [V])[1], ops.jacrev(fn)(X) @ V)
    assert_allclose(ops.jvp(fn, [X], [V])[1], 2 * numpy.array([7, 2, 8]) * 2 * X * V)


def test_an_operator_without_a_derivative_raises_until_it_is_given_one():
    with dispatch.Library("forward") as library:
        op = library.define("flip(Tensor x) -> Tensor", kernel=lambda xp, x: x[::-1] ** 2)
        with pytest.raises(NotImplementedError, match="derivative"):
            ops.jvp(op, [X], [V])
        library.add_rules(op, derivative=lambda grad, x: 2 * x * grad[::-1])
        assert_allclose(ops.jvp(op, [X], [V])[1], (2 * X * V)[::-1])


def test_the_branch_that_where_discards_does_no_harm():
    slope = ops.jvp(lambda x: ops.where(x > 0, ops.sqrt(x), x), [X], [V])[1]
    assert_allclose(slope, V * [0.5 / 0.5**0.5, 1, 0.5 / 2**0.5])


def test_nested_jvps_keep_their_tangents_apart():
    def outer(x):
        return x * ops.jvp(lambda y: x + y, (1.0,), (1.0,))[1]

    assert ops.jvp(outer, (1.0,), (1.0,)) == (1, 1)


def test_a_value_that_outlives_jvp_is_its_primal():
    state = ops.zeros(3)
    ops.jvp(lambda x: state.add_(x * 2), [X], [V])
    assert_array_equal(state + 1, 2 * X + 1)
    assert_array_equal(ops.jvp(lambda x: state * x, [X], [V])[1], 2 * X * V)


@pytest.mark.parametrize(
    ("primals", "tangents", "error", "text"),
    [
        (X, V, TypeError, "tuples"),
        ([X], [V, V], ValueError, "1 primals and 2"),
        ([{"a": X}], [{"a": V[:2]}], ValueError, r"tangents\[0\]\['a'\] must have shape"),
        ([{"a": X}], [{"b": V}], ValueError, r"tangents\[0\] must be a dict"),
        ([X], [V * 1j], TypeError, "must be real"),
        ([numpy.arange(3)], [V], TypeError, "floating"),
    ],
)
def test_bad_tangents_are_named(primals, tangents, error, text):
    with pytest.raises(error, match=text):
        ops.jvp(lambda x: x, primals, tangents)


def test_a_pullback_can_be_called_again_and_mapped():
    value, pullback = ops.vjp(lambda x, scale: ops.cumsum(x * x) * scale, X, 2.0)
    jacobian = 4 * numpy.tril(numpy.ones((3, 3))) * X
    assert_allclose(value, 2 * numpy.cumsum(X * X))
    for _ in range(2):
        assert_allclose(pullback(V)[0], V @ jacobian)
    rows, scales = ops.vmap(pullback)(numpy.eye(3))
    assert_allclose(rows, jacobian)
    assert_allclose(scales, value / 2)


@pytest.mark.parametrize("jacobian", JACOBIANS)
@pytest.mark.parametrize("chunk_size", [None, 1, 2])
def test_a_jacobian_is_a_tree_of_results_over_a_tree_of_arguments(jacobian, chunk_size):
    def fn(count, p, scale):
        return {"outer": ops.outer(p["x"], p["y"]) * scale, "count": count, "sum": p["y"].sum()}

    got = jacobian(fn, (1, 2), chunk_size=chunk_size)(3, {"x": X, "y": V[:2], "tag": "a"}, 2.0)
    (by_p, by_scale), eye = got["outer"], numpy.eye(3)
    assert_allclose(by_p["x"], 2 * eye[:, None, :] * V[None, :2, None])
    assert_allclose(by_p["y"], 2 * X[:, None, None] * eye[:2, :2])
    assert_allclose(by_scale, numpy.outer(X, V[:2]))
    assert by_p["tag"] is None and got["count"] is None
    assert got["sum"][0]["y"].tolist() == [1, 1] and got["sum"][1] == 0


@pytest.mark.parametrize("transform", [*JACOBIANS, ops.grad, ops.hessian])
def test_aux_comes_back_plain(transform):
    got, aux = transform(lambda x: ((x**3).sum(), {"x": x * 2, "n": 1}), has_aux=True)(X)
    assert_allclose(got, numpy.diag(6 * X) if transform is ops.hessian else 3 * X**2)
    assert aux["n"] == 1 and not aux["x"].requires_grad
    assert_array_equal(numpy.asarray(aux["x"]), 2 * X)


def test_aux_of_the_products():
    def fn(x):
        return x * x, x + 1

    assert_array_equal(ops.jvp(fn, [X], [V], has_aux=True)[2], X + 1)
    assert_array_equal(ops.vjp(fn, X, has_aux=True)[2], X + 1)
    (value, aux), slope = ops.value_and_grad(lambda x: (x @ x, x + 1), has_aux=True)(X)
    assert_array_equal([aux, slope], [X + 1, 2 * X])
    assert value == X @ X


def test_the_hessian_of_rosenbrock_is_scipys():
    optimize = pytest.importorskip("scipy.optimize")
    x = numpy.linspace(-1, 2, 7)

    def rosenbrock(x):
        return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()

    assert_allclose(ops.hessian(rosenbrock)(x), optimize.rosen_hess(x))
    product = ops.jvp(ops.grad(rosenbrock), [x], [x])[1]
    assert_allclose(product, optimize.rosen_hess_prod(x, x))


@pytest.mark.parametrize("jacobian", JACOBIANS)
def test_single_precision_stays_single(jacobian):
    got = jacobian(lambda x: ops.tile(x * 2.0, 2))(X.astype("f4"))
    assert_array_equal(
        numpy.array(got), numpy.tile(2 * numpy.eye(3, dtype="f4"), (2, 1)), strict=True
    )


def test_a_jacobian_is_complex_on_one_side_only():
    assert_allclose(ops.jacfwd(lambda x: ops.exp(1j * x))(X), numpy.diag(1j * numpy.exp(1j * X)))
    assert_allclose(ops.jacrev(lambda z: abs(z) ** 2)(X + 1j * V), numpy.diag(2 * (X + 1j * V)))
    with pytest.raises(TypeError, match="must be real"):
        ops.jacrev(lambda x: x * 1j)(X)


@pytest.mark.parametrize("transform", [*JACOBIANS, ops.hessian, ops.vmap, ops.custom_jvp])
def test_a_transformed_function_pickles_by_its_public_name(transform):
    data = pickle.dumps(transform(ops.sin))
    assert b"dispatch.transforms." not in data
    assert_array_equal(pickle.loads(data)(X), transform(ops.sin)(X))


@pytest.mark.parametrize("jacobian", JACOBIANS)
@pytest.mark.parametrize("source", [numpy.random, ops.random, ops.random.default_rng(0)])
def test_all_chunks_are_of_one_draw(jacobian, source):
    slopes = jacobian(lambda x: x.sum() * source.normal(), chunk_size=1)
    first, second = slopes(X).tolist(), slopes(X).tolist()
    assert first == first[:1] * 3 != second


def test_jvp_passes_the_integer_arrays_of_a_tree():
    def fn(tree):
        return tree["x"][tree["picks"]] ** 2

    tree = {"x": numpy.array([1.0, 2, 3]), "picks": numpy.array([2, 0])}
    assert_array_equal(ops.jvp(fn, [tree], [{"x": numpy.ones(3), "picks": None}])[1], [6, 2])
    with pytest.raises(TypeError, match=r"None for tangents\[0\]\['picks'\]"):
        ops.jvp(fn, [tree], [tree])


def test_all_chunks_of_a_jacobian_get_one_draw_whose_parameter_is_a_tensor():
    noise = ops.random.default_rng(0)
    found = ops.jacfwd(lambda x: x.sum() * noise.normal(ops.zeros(2)), chunk_size=1)(ops.ones(3))
    assert found.T.tolist() == [numpy.random.default_rng(0).normal(size=2).tolist()] * 3


def test_chunks_of_different_functions_are_refused():
    rng = numpy.random.default_rng(0)
    with pytest.raises(RuntimeError, match="another result for a later chunk"):
        ops.jacfwd(lambda x: x.sum() * rng.random(), chunk_size=1)(ops.ones(3))
