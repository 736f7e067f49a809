"""Roots and iterative solves: what they give, what they refuse, and how they batch."""

from unittest import mock

import numpy
import pytest
import scipy.optimize
from numpy.linalg import LinAlgError
from numpy.testing import assert_allclose

import ops
from ops._scipy.sparse import entries
from ops.scipy import integrate, optimize, signal, sparse, spatial


def cube_root(c):
    return optimize.brentq(lambda x: x**3 - c, 0, 9, xtol=1e-15)


def test_a_root_has_three_orders_of_derivative_and_refuses_the_next():
    function = cube_root
    for expected in (1 / 12, -1 / 144, 5 / 3456):
        function = ops.grad(function)
        assert_allclose(function(8.0), expected)
    with pytest.raises(NotImplementedError, match="3 orders"):
        ops.grad(function)(8.0)


def test_with_no_gradient_the_function_is_called_as_scipy_calls_it():
    seen = {}
    for module in (optimize, scipy.optimize):
        calls = seen[module] = []
        root = module.brentq(lambda x, calls=calls: calls.append(x) or x * x - 2, 0, 2)
        assert type(root) is float
    assert seen[optimize] == seen[scipy.optimize]


def test_a_root_uses_the_values_at_its_call_and_not_its_bracket():
    c, end = (ops.array(each, requires_grad=True) for each in (8.0, 9.0))
    target = c.copy()
    root = optimize.brentq(lambda x: x**3 - target, 0, end)
    target *= 5
    (root + end).backward()
    assert_allclose([c.grad, end.grad], [1 / 12, 1])


def test_arguments_that_scipy_refuses_are_refused():
    for args, options in (((abs, 0), {}), ((abs, 0, 1), {"a": 0}), ((abs, 0, 1), {"slope": 1})):
        with pytest.raises(TypeError):
            optimize.brentq(*args, **options)


@pytest.mark.parametrize(
    "solve",
    [
        lambda m, c: m.root(lambda x: x * x + x + c, 1.0).x[0],
        lambda m, c: m.newton(lambda x: x**3 + x - c, 3.0, maxiter=1, disp=False),
        lambda m, c: m.brentq(lambda x: numpy.sign(x - c), -9, 9),
    ],
)
def test_a_search_that_found_no_root_has_a_value_and_no_gradient(solve):
    found = solve(optimize, ops.array(3.0, requires_grad=True))
    assert found.item() == solve(scipy.optimize, 3.0)
    with pytest.raises(LinAlgError, match="did not reach a root"):
        found.backward()


def test_a_rough_root_has_a_gradient():
    slope = ops.grad(lambda c: optimize.bisect(lambda x: x**3 - c, 0, 9, xtol=0.05))(8.0)
    assert_allclose(slope, 1 / 12, 0.05)


def test_a_fit_is_no_root():
    def fitted(c):
        return optimize.root(lambda x: ops.concatenate([x - c, x]), [0.0], method="lm").x[0]

    with pytest.raises(NotImplementedError, match="as many equations"):
        ops.grad(fitted)(1.0)


def test_solvers_close_over_nested_batches():
    a, b = numpy.array([1.0, 2, 3]), numpy.array([4.0, 5])
    table = ops.vmap(lambda a: ops.vmap(lambda b: ops.grad(cube_root)(a * b))(b))(a)
    assert_allclose(table, numpy.outer(a, b) ** (-2 / 3) / 3)
    assert_allclose(ops.vmap(lambda a: integrate.quad(lambda x: x**a, 0, 1)[0])(a), 1 / (a + 1))
    with pytest.raises(ops.BatchError, match="do not stack"):
        ops.vmap(lambda a: integrate.solve_ivp(lambda t, y: -(a**3) * y, (0, 1), [1.0]).y)(a)


def chain(weights):
    ones = numpy.ones(len(weights) - 1)
    return sparse.diags_array([-ones, 2 + weights, -ones], offsets=[-1, 0, 1], format="csc")


def test_a_jacobian_through_a_sparse_solve_factors_once():
    weights, b = numpy.linspace(1, 2, 30), numpy.ones(30)
    with mock.patch.object(entries, "splu", wraps=entries.splu) as factor:
        found = ops.jacrev(lambda w: sparse.linalg.spsolve(chain(w), b))(weights)
    inverse = numpy.linalg.inv(chain(weights).toarray())
    assert factor.call_count == 1
    assert_allclose(found, -inverse * (inverse @ b), atol=1e-14)


def test_a_solve_that_was_cut_short_has_a_value_and_no_gradient():
    weights = ops.array(numpy.linspace(0, 1, 30), requires_grad=True)
    x, info = sparse.linalg.cg(chain(weights), numpy.ones(30), maxiter=2)
    assert info == 2
    assert_allclose(
        x.detach(), sparse.linalg.cg(chain(weights.detach()), ops.ones(30), maxiter=2)[0]
    )
    with pytest.raises(LinAlgError, match="did not converge"):
        x.sum().backward()


def test_an_operator_that_has_changed_is_refused_in_backward():
    diagonal, b = numpy.array([1.0, 2]), ops.array([1.0, 1], requires_grad=True)
    x, _ = sparse.linalg.cg(sparse.linalg.LinearOperator((2, 2), lambda x: diagonal * x), b)
    diagonal *= 2
    with pytest.raises(RuntimeError, match="has changed"):
        x.sum().backward()


def test_compiled_routines_take_snapshots_and_places_need_no_gradient():
    x = ops.array([0.0, 1, 0], requires_grad=True)
    assert_allclose(spatial.transform.Rotation.from_rotvec(x.detach()).magnitude(), 1)
    assert signal.find_peaks(x)[0].tolist() == [1]


def squares(x, a):
    return x * x - a


ESTIMATES = {
    "r": lambda a: optimize.root(squares, ops.ones(2), a).r,
    "cov_x": lambda a: optimize.root(squares, ops.ones(2), a, method="lm").cov_x,
    "fjac": lambda a: optimize.fsolve(squares, ops.ones(2), a, full_output=True)[1]["fjac"],
}


@pytest.mark.parametrize("name", ESTIMATES)
def test_a_solvers_estimate_of_the_jacobian_does_not_pass_for_a_constant(name):
    estimate, a = ESTIMATES[name], ops.array([2.0, 3.0])
    with pytest.raises(LinAlgError, match=f"{name} is the solver's estimate"):
        ops.grad(lambda a: estimate(a).sum() + a.sum())(a)
    value, tangent = ops.jvp(estimate, (a,), (a,))
    assert value.tolist() == estimate(a).tolist() and ops.isnan(tangent).all()
    assert ops.grad(lambda a: estimate(a).detach().sum() + a.sum())(a).tolist() == [1, 1]
