"""The compiled backward pass, against finite differences and the plain function's gradient."""

import math
from types import SimpleNamespace

import numpy
import pytest

import fusers
import ops
from dispatch.autograd.node import edge_of
from fusers.loops.sites import Way
from tests.support.loops import runs

X = numpy.random.default_rng(0).normal(size=(6, 5))


def differences(function, x):
    steps = 1e-6 * numpy.eye(x.size).reshape(-1, *x.shape)
    sides = [[float(function(ops.array(x + sign * each))) for each in steps] for sign in (1, -1)]
    return (numpy.subtract(*sides) / 2e-6).reshape(x.shape)


def overwriting(x):
    a, carried = x.copy(), 1.0
    before = ops.cos(a[0, 0])
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            a[i, j] = ops.sin(a[i, j]) * a[i, j - 1] + 0.3 * carried
            carried = ops.tanh(carried * a[i, j] + 0.5)
    return before * ops.sum(a * a) / (2 + carried)


def branching(x):
    total = 0.0
    for i, row in enumerate(x):
        level, trips, best = 3 + row[0] ** 2, 0, -1e9
        while level > 0.4:
            level, trips = level * (0.5 + 0.2 * ops.sin(row[trips % 5])), trips + 1
        for j in range(i % 3, 5):
            if (i + j) % 3 == 0:
                continue
            best = max(best, row[j] * level)
            if j > trips:
                break
        total += best * best + level * trips
    return total


def aliasing(x):
    a = x.copy()
    first, second, turned = a[:-1], a[1:], a.T
    for i in range(5):
        first[i] = second[i] * ops.cos(turned[i, :5]) + first[i - 1]
    return ops.sum(a**2)


def statements(x):
    v, m, order = x[0] * 1, x[1:] * 0.5, ops.array([4, 0, 0, 2, 1])
    for i in range(4):
        v = ops.tanh(m @ v[order]) + m.max(axis=0) * ops.linalg.norm(v)
        m[i:, i] -= (m @ m)[i, i:] * v[:i].sum()
        kept = v[v > 0.5]
    return v.sum() + m.sum() + kept.sum()


def complexes(x):
    z = x[:, 0] + 1j * x[:, 1]
    total = 0
    for i in range(len(z)):
        z[i] = ops.exp(z[i] * 0.3) * ops.conjugate(z[i - 1]) / (2 + z[i])
        total += abs(z[i]) + z[i].imag * z[i].real
    return total


def eliminating(x):
    a = x[1:] + 4 * ops.eye(5)
    for k in range(4):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= ops.outer(a[k + 1 :, k], a[k, k + 1 :])
        for j in range(k):
            a[j] -= 0.01 * ops.dot(a[k], a[j]) * a[k]
    return ops.sum(ops.sin(a))


def swapping(x):
    """Only one of the two arrays is worth restoring, but either variable may stand for it."""
    first, second = x[0] * 1, x[1] * 1
    u, v, total = first, second, 0.0
    for i in range(5):
        u[i] = ops.sin(v[i - 1])
        second[i] += 0.5
        for j in range(5):
            total += first[j] * first[j - i]
        u, v = v, u
    return total + ops.sum(first * second)


SMOOTH = [overwriting, branching, aliasing, statements, complexes, eliminating, swapping]


@pytest.mark.parametrize("function", SMOOTH)
def test_a_compiled_gradient_matches_finite_differences(function):
    compiled = fusers.jit(function, strict=True)
    numpy.testing.assert_allclose(ops.grad(compiled)(X), differences(function, X), 1e-5, 1e-7)
    assert "with its gradient" in compiled.report() and "Python" not in compiled.report()


@pytest.mark.parametrize("function", [overwriting, aliasing, statements])
def test_higher_derivatives_and_tangents_are_right(function):
    found = []
    for each in (fusers.jit(function, strict=True), function):
        second = ops.grad(lambda x, each=each: ops.sum(ops.grad(each)(x) ** 2))(X)
        rows = ops.jacrev(lambda x, each=each: each(x) * ops.arange(2))(X)
        found.append([second, rows[1], ops.jvp(ops.grad(each), (X,), (X,))[1]])
    numpy.testing.assert_allclose(*found, rtol=1e-9, atol=1e-11)


def test_a_second_derivative_uses_the_state_that_the_loop_read():
    model = SimpleNamespace(power=3, table=numpy.array([1.0, 2.0]))

    def term(v, i):
        return model.table[i] * v**model.power

    def kernel(x):
        total = 0.0
        for i in range(2):
            total += term(x[i], i)
        return total

    x = ops.array([1.0, 2.0], requires_grad=True)
    total = fusers.jit(kernel, strict=True)(x)
    model.power, model.table[:] = 5, 0
    total.backward(create_graph=True)
    first, x.grad = x.grad, None
    first.sum().backward()
    assert (first.tolist(), x.grad.tolist(), runs(kernel)) == ([3, 24], [6, 24], 1)


def test_backward_uses_the_values_from_before_later_writes_and_frees_them():
    def kernel(x, weights):
        total = 0.0
        for i in range(len(x)):
            total += x[i] * x[i] * weights[i]
        return total

    x, weights = ops.array([1.0, 2.0], requires_grad=True), numpy.array([3.0, 4.0])
    total = fusers.jit(kernel, strict=True)(x, weights)
    with ops.no_grad():
        x[:] = weights[:] = 0
    total.backward(retain_graph=True)
    total.backward()
    assert x.grad.tolist() == [12, 32]
    with pytest.raises(RuntimeError, match="freed"):
        total.backward()


@pytest.mark.parametrize("function", [eliminating, swapping])
def test_a_second_backward_finds_what_the_first_has_restored(function):
    x = ops.array(X, requires_grad=True)
    total = fusers.jit(function, strict=True)(x)
    total.backward(retain_graph=True)
    total.backward()
    numpy.testing.assert_allclose(x.grad, 2 * ops.grad(function)(X), 1e-10, 1e-12)


def tape_bytes(result):
    node = edge_of(result).node
    while not hasattr(node, "run"):
        node = node.edges[0].node
    return node.run.tape_bytes


def test_an_update_by_an_outer_product_stores_only_its_factors():
    def kernel(a):
        for k in range(len(a) - 1):
            a[k + 1 :] -= 0.01 * a[k + 1 :, k, None] * a[k]
        return a[-1, -1]

    result = fusers.jit(kernel, strict=True)(ops.ones((60, 60), requires_grad=True) * 1)
    assert tape_bytes(result) <= 60 * (2 * 60 * 8 + 64)


def test_backward_leaves_the_gradient_that_it_is_given_alone():
    def kernel(a):
        for i in range(1, len(a)):
            a[i] = a[i - 1] * 0.5
        return a

    x, seed = ops.ones(5000, requires_grad=True), ops.ones(5000)
    fusers.evaluate(seed)
    fusers.jit(kernel, strict=True)(x.copy()).backward(seed)
    assert (seed == 1).all() and x.grad[0] == 2 and not x.grad[1:].any()


def test_a_linear_update_stores_nothing():
    def kernel(u):
        for _ in range(50):
            for i in range(1, len(u) - 1):
                u[i] = 0.5 * (u[i - 1] + u[i + 1])
            u[1:] -= 0.1 * u[:1]
        return u[3]

    result = fusers.jit(kernel, strict=True)(ops.ones(1000, requires_grad=True) * 1)
    assert tape_bytes(result) <= 50 * 64


def test_an_unselected_nan_does_no_harm():
    def kernel(x):
        total = 0.0
        for v in x:
            total += ops.where(v > 0, ops.sqrt(v), 0)
        return total

    assert ops.grad(fusers.jit(kernel, strict=True))(numpy.array([-1.0, 4.0])).tolist() == [0, 0.25]


def test_a_gradient_is_never_lost():
    def leaves(x):
        total = 0.0
        for v in x:
            total += math.exp(v) * v
        return total

    def stores(x):
        out = numpy.zeros(len(x))
        for i in range(len(x)):
            out[i] = x[i]
        return (out * x).sum()

    for function in (leaves, stores):
        with pytest.raises(ops.LostGradientError):
            ops.grad(fusers.jit(function, strict=True))(X[0])


def test_an_error_leaves_earlier_writes_with_their_gradients():
    def kernel(out, x):
        for i in range(9):
            out[i] = x[i] ** 2

    x, out = ops.array([1.0, 2.0, 3.0], requires_grad=True), ops.zeros(9)
    with pytest.raises(IndexError):
        fusers.jit(kernel, strict=True)(out, x)
    out.sum().backward()
    assert x.grad.tolist() == [2, 4, 6]


def test_the_first_gradient_has_the_bits_of_later_ones(compile_mode):
    def kernel(x):
        total = 0.0
        for i in range(len(x)):
            total += ops.sin(total + x[i] * x[i // 2]) * x[0]
        return total

    compile_mode("background")
    slope, x = ops.grad(fusers.jit(kernel)), numpy.resize(X, 500) / 100
    assert slope(x).tolist() == slope(x).tolist() and runs(kernel, Way.EAGER) == 2


def test_a_checkpoint_may_hold_a_compiled_loop():
    slope = ops.grad(lambda x: ops.checkpoint(fusers.jit(overwriting, strict=True), x))(X)
    numpy.testing.assert_allclose(slope, ops.grad(overwriting)(X), rtol=1e-10)
