"""Calls that compiled code leaves to the library, in loops that need a gradient."""

import numpy
import pytest

import fusers
import ops
from tests.support.loops import described, same_as_plain

X = numpy.random.default_rng(0).normal(size=(4, 3))


def algebra(x):
    m, total = x[1:] * 0.3 + 2 * ops.eye(3), 0.0
    for row in x:
        m = m + 0.1 * ops.linalg.inv(m + row) + 0.1 * ops.linalg.solve(m, x[:3])
        v = ops.cross(ops.linalg.solve(m, row), m[:, 0])
        total += ops.linalg.det(m.T) * ops.inner(v, row) + ops.trace(x) * ops.vdot(v, v)
    return total


def reductions(x):
    total = 0.0
    for row in x:
        scale = ops.linalg.norm(x - row, axis=1, keepdims=True)
        v = (x * scale).std(axis=0, ddof=1) + ops.var(x * row, 1).sum() + ops.linalg.norm(x)
        total += ops.prod(v) + (row * (row > 0)).prod()
    return total


def moves(x):
    v, weights, knots = x[0], ops.sin(ops.arange(50.0)), ops.linspace(-3, 3, 50)
    for row in x:
        wide = ops.append(ops.pad(v, (1, 2), mode="reflect"), [row[0], 2])
        square = ops.triu(ops.diag(row, 1) + ops.tile(ops.pad(v, (1, 0)), (4, 1)))
        v = ops.sin(ops.delete(wide, 2)[3:6] * square.sum(axis=0)[1:] + row.repeat(2)[1:4])
        v = v * weights[ops.searchsorted(knots, v[0])] + ops.sort(weights)[3]
    return v.sum()


def deposits(x):
    grid, cells = ops.zeros(3), ops.array([[0, 2], [2, -1]])
    z = x[0] + 1j * x[1]
    for i in range(len(x) - 1):
        ops.add.at(grid, cells.T, x[i : i + 2, :2] * grid[0] + x[i : i + 1, 1:])
        grid = ops.sin(grid + z.real * z.imag)
    return grid.sum()


def differences(function):
    steps = 1e-6 * numpy.eye(X.size).reshape(-1, *X.shape)
    sides = [[float(function(ops.array(X + sign * each))) for each in steps] for sign in (1, -1)]
    return (numpy.subtract(*sides) / 2e-6).reshape(X.shape)


@pytest.mark.parametrize("function", [algebra, reductions, moves, deposits])
def test_the_value_is_the_librarys_and_the_gradient_matches_finite_differences(function):
    compiled = fusers.jit(function, strict=True)
    value, slope = ops.value_and_grad(compiled)(X)
    assert described(value) == described(ops.value_and_grad(function)(X)[0])
    numpy.testing.assert_allclose(slope, differences(function), 1e-5, 1e-6)
    assert "with its gradient" in compiled.report() and "Python" not in compiled.report()
    second, plain = (ops.grad(lambda x, f=f: ops.grad(f)(x)[1, 1])(X) for f in (compiled, function))
    numpy.testing.assert_allclose(second, plain, 1e-9, 1e-11)


def test_add_at_takes_repeated_indices_in_turn():
    def kernel(grid, cells, terms):
        for i in range(3):
            ops.add.at(grid, cells.T + i, terms)
            ops.add.at(grid, cells[0], 1)

    terms = numpy.array([[1e16, 1.0], [-1e16, 0.3]])
    assert same_as_plain(kernel, numpy.zeros(2), numpy.zeros((2, 2), int), terms)[0] is IndexError


def test_a_call_with_no_formula_keeps_its_gradient_by_staying_in_python():
    def kernel(x):
        total = 0.0
        for i in range(300):
            total += ops.median(x[i % 4])
        return total

    compiled = fusers.jit(kernel)
    with pytest.raises(fusers.JitError, match="median in that way, with a gradient"):
        ops.grad(fusers.jit(kernel, strict=True))(X)
    assert ops.grad(compiled)(X).sum() == 300


def test_a_determinant_has_its_gradient_where_the_inverse_would_not_give_it():
    def kernel(x):
        total = 0.0
        for i in range(2):
            total += ops.linalg.det(x * (i + 1))
        return total

    slope = ops.grad(fusers.jit(kernel, strict=True))(numpy.array([[1.0, 2.0], [2.0, 4.0]]))
    numpy.testing.assert_allclose(slope, [[20, -10], [-10, 5]])
    nearly_singular = numpy.arange(1.0, 10.0).reshape(3, 3) / 7
    for x in (1e-120 * X[:3], 1e120 * X[:3], nearly_singular, X[:3]):
        cofactors = numpy.cross(numpy.roll(x, -1, 0), numpy.roll(x, -2, 0))
        with numpy.errstate(all="ignore"):
            slope = ops.grad(fusers.jit(kernel, strict=True))(x)
        numpy.testing.assert_allclose(slope, 9 * cofactors, 1e-9)


def test_a_stack_in_another_dtype_stays_in_python_and_spares_the_compiler():
    def kernel(x):
        total = 0.0
        for row in x:
            total += ops.stack([row, row * row], dtype=ops.float32).sum()
        return total

    with pytest.raises(fusers.JitError, match="stack in that way, with a gradient"):
        ops.grad(fusers.jit(kernel, strict=True))(X)
    numpy.testing.assert_allclose(ops.grad(fusers.jit(kernel))(X), 1 + 2 * X)
