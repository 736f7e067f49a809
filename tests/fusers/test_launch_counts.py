"""What must fuse: each program takes a known number of loops, and gives NumPy's values."""

import re

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusers
import ops
from dispatch.autograd import gradients
from dispatch.tensor import value_of
from fusers.common.deferring.pending import pending_count
from tests.support.fusion import launches_of, random_tensors

N = 20_000
GRID = (150, 200)


def sigmoid(xp, x):
    return 1 / (1 + xp.exp(-x))


def cell(xp, gates, c):
    i, f, g, o = xp.split(gates, 4, axis=1)
    c = sigmoid(xp, f) * c + sigmoid(xp, i) * xp.tanh(g)
    return sigmoid(xp, o) * xp.tanh(c), c


def softmax(xp, x):
    weights = xp.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def layer_norm(xp, x, weight):
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred / xp.sqrt(x.var(axis=-1, keepdims=True) + 1e-5) * weight


def long_formula(xp, x, y):
    for k in range(50):
        x, y = 0.5 * (x + y) - 0.001 * k, (x - y) * 0.25 + x
    return x + y


def halves(xp, x):
    left, right = xp.split(x * 2 + 1, 2, axis=1)
    return left * xp.tanh(right)


ONE_LOOP = {
    "chain": (lambda xp, a, b: xp.exp(-a * a) * b + xp.abs(a) / 3 - 1, [N, N]),
    "300 operators": (long_formula, [N, N]),
    "broadcast": (lambda xp, a, b, c: a * b + c, [GRID, (200,), (150, 1)]),
    "outer": (lambda xp, a, b: a[:, None] * 2 + xp.sin(b)[None, :], [700, 600]),
    "mixed dtypes": (lambda xp, a: (a * 9).astype("int16") * (a > 0) + a.astype("float32"), [N]),
    "strided": (lambda xp, a, b: a[::2, ::-1] * b[1::2] + 1, [GRID, GRID]),
    "transposed": (lambda xp, a, b: a * 2 + (b - 1).T, [(170, 203), (203, 170)]),
    "permuted": (lambda xp, a, b: a.transpose(2, 0, 1) * 2 + b, [(9, 70, 45), (45, 9, 70)]),
    "read both ways": (lambda xp, a: (lambda e: e + e[::-1])(xp.exp(a)).sum(axis=1) / 2, [GRID]),
    "reshaped": (lambda xp, a, b: (a * 2).reshape(GRID) + b, [30_000, GRID]),
    "several outputs": (lambda xp, a, b: (a + b, a * b, xp.tanh(a - b)), [N, N]),
    "where and clip": (lambda xp, a, b: xp.where(a > b, xp.clip(a, -1, 1), b * 2), [N, N]),
    "fill": (lambda xp, a: a * xp.ones(N) + xp.full(N, 3.0), [N]),
    "split in": (halves, [GRID]),
    "concatenate out": (lambda xp, a, b: xp.concatenate([a * b, a + b], axis=1), [GRID, GRID]),
    "unequal pieces": (lambda xp, a, b: xp.concatenate([a * 2, b + 1]), [N, 2 * N]),
    "stack": (lambda xp, a: xp.stack([a * 2, a - 1, a * a], axis=-1), [N]),
    "lstm cell": (cell, [(64, 512), (64, 128)]),
    "full sum": (lambda xp, a, b: ((a - b) ** 2).sum(), [10**6, 10**6]),
    "full mean": (lambda xp, a, b: ((a - b) ** 2).mean(), [10**6, 10**6]),
    "rows": (lambda xp, a: xp.exp(a).sum(axis=1), [GRID]),
    "short rows": (lambda xp, a: (a * a).sum(axis=1), [(N, 3)]),
    "columns": (lambda xp, a: (a * a).mean(axis=0), [(3000, 200)]),
    "few columns": (lambda xp, a: (a * a).sum(axis=0), [(N, 3)]),
    "middle axes": (lambda xp, a: (a + 1).max(axis=(0, 2)), [(20, 30, 40, 5)]),
    "two reductions": (lambda xp, a: ((a * 2).sum(axis=1), (a * 2).min(axis=1)), [GRID]),
    "any": (lambda xp, a: (a > 1.9).any(axis=0), [GRID]),
    "softmax": (softmax, [(2000, 300)]),
    "softmax of long rows": (softmax, [(12, 30_000)]),
    "layer norm": (layer_norm, [(40, 50, 300), (300,)]),
}


@pytest.mark.parametrize("name", ONE_LOOP)
def test_program_is_one_launch(name):
    program, shapes = ONE_LOOP[name]
    tensors, arrays = random_tensors(*shapes)
    count, results = launches_of(program, ops, *tensors)
    expected = program(numpy, *arrays)
    if not isinstance(expected, tuple):
        results, expected = (results,), (expected,)
    for got, wanted in zip(results, expected, strict=True):
        assert_allclose(numpy.asarray(got), wanted, rtol=1e-11, atol=1e-13, strict=True)
    assert count == 1


def test_nothing_runs_until_it_is_read():
    (a,), _ = random_tensors(N)
    fusers.evaluate()
    fusers.reset_stats()
    b = ops.concatenate([a * 2, a[::-1] + 1])
    b[1:-1] = ops.tanh(b[1:-1])
    total = (a * a).sum(keepdims=True)
    assert fusers.stats().launches == 0
    assert total.item() > 0
    assert fusers.stats().launches == 1


def test_rows_pass_between_stages_without_whole_temporaries():
    (x,), _ = random_tensors((2000, 300))
    text = fusers.explain(softmax(ops, x))
    assert text.count("launch") == 1
    assert "for each of 2000 rows" in text


def numerical_gradients(program, arrays, seeds):
    """By central differences: each input of an elementwise program moves as a whole."""

    def moved(place, step):
        results = program(numpy, *[x + step * (k == place) for k, x in enumerate(arrays)])
        return results * seeds

    return [(moved(k, 1e-6) - moved(k, -1e-6)) / 2e-6 for k in range(len(arrays))]


BACKWARD = {
    "chain": lambda xp, a, b: xp.sin(a * b) * xp.exp(-a) + a**3 / (2 + b * b),
    "sigmoid": lambda xp, a, b: ops.sigmoid(a * b) if xp is ops else sigmoid(xp, a * b),
    "tanh": lambda xp, a, b: xp.tanh(0.5 * a + b),
    "clip": lambda xp, a, b: xp.clip(a * 2, -1.0, 1.5) * b,
    "alpha": lambda xp, a, b: (a * a).add_(b, alpha=3) if xp is ops else a * a + 3 * b,
}


@pytest.mark.parametrize("size", [N, 400_000])
@pytest.mark.parametrize("name", BACKWARD)
def test_elementwise_chain_is_one_launch_forward_and_one_backward(name, size):
    # Odd multiples of 1/2048, so that no difference is taken across a bound of the clip.
    rng = numpy.random.default_rng(0)
    *arrays, seeds = (2 * rng.integers(-2048, 2048, (3, size)) + 1) / 2048
    a, b = (ops.asarray(each, requires_grad=True) for each in arrays)
    forward, y = launches_of(BACKWARD[name], ops, a, b)
    fusers.reset_stats()
    y.backward(ops.array(seeds))
    fusers.evaluate(a.grad, b.grad)
    assert (forward, fusers.stats().launches) == (1, 1)
    for leaf, wanted in zip(
        (a, b), numerical_gradients(BACKWARD[name], arrays, seeds), strict=True
    ):
        assert_allclose(numpy.asarray(leaf.grad), wanted, rtol=1e-6, atol=1e-6)


def test_backward_of_an_lstm_cell_is_one_launch():
    shapes = [(64, 512), (64, 128), (64, 128), (64, 128)]
    (gates, c, *seeds), _ = random_tensors(*shapes, requires_grad=True)
    _, results = launches_of(cell, ops, gates, c)
    fusers.reset_stats()
    grads = gradients(results, [gates, c], seeds, retain_graph=True)
    fusers.evaluate(grads)
    assert fusers.stats().launches == 1
    with fusers.disabled():
        expected = gradients(cell(ops, gates, c), [gates, c], seeds)
    for got, wanted in zip(grads, expected, strict=True):
        assert_allclose(numpy.asarray(got), numpy.asarray(wanted), rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("shape", [(16, 40, 60), (64, 100, 120)])
@pytest.mark.parametrize("axis", [0, 1, -1])
def test_glu_is_one_loop_each_way_with_no_zero_fill(shape, axis):
    (x,), (array,) = random_tensors(shape, requires_grad=True)
    forward, y = launches_of(ops.glu, x, axis)
    (seed,), (seeds,) = random_tensors(y.shape)
    fusers.reset_stats()
    y.backward(seed)
    assert fusers.explain(x.grad).count("loop over") == 1
    values, gates = numpy.split(array, 2, axis)
    opened = sigmoid(numpy, gates)
    wanted = numpy.concatenate([seeds * opened, seeds * values * opened * (1 - opened)], axis)
    assert_allclose(numpy.asarray(x.grad), wanted, rtol=1e-12)
    assert (forward, fusers.stats().launches) == (1, 1)


def neighbours(u):
    return 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])


def test_stencil_writes_straight_into_the_base():
    (a, b), (x, y) = random_tensors(GRID, GRID)
    address = value_of(b).address

    def sweep():
        b[1:-1, 1:-1] = neighbours(a)
        return b

    assert launches_of(sweep)[0] == 1
    y[1:-1, 1:-1] = neighbours(x)
    assert_array_equal(numpy.asarray(b), y)
    assert value_of(b).address == address


def test_stencil_onto_its_own_base_is_one_launch():
    (a,), (x,) = random_tensors(GRID)

    def sweep(u):
        u[1:-1, 1:-1] = neighbours(u)
        return u

    assert launches_of(sweep, a)[0] == 1
    assert_array_equal(numpy.asarray(a), sweep(x))


def diffuse(xp, u, steps):
    for _ in range(steps):
        left, right = xp.roll(u, 1, axis=1), xp.roll(u, -2, axis=1)
        u = u + 0.1 * (left + right + xp.roll(u, 1, axis=0) + xp.roll(u, -1, axis=0) - 4 * u)
    return u, left


@pytest.mark.parametrize("steps", [1, 3])
def test_periodic_stencil_reads_its_rolls_where_they_are(steps):
    (u,), (array,) = random_tensors((300, 310))
    fusers.evaluate()
    fusers.reset_stats()
    result, left = diffuse(ops, u, steps)
    assert "concatenation" not in fusers.explain(result)
    fusers.evaluate(result)
    assert fusers.stats().launches == steps
    for got, wanted in zip((result, left), diffuse(numpy, array, steps), strict=True):
        assert_array_equal(numpy.asarray(got), wanted)


def adam(xp, p, m, v, g):
    m *= 0.9
    m += 0.1 * g
    v *= v
    v += 0.001 * g * g
    p -= 0.01 * m / (xp.sqrt(v) + 1e-8)
    return p, m, v


def test_optimiser_step_updates_its_buffers_in_place_in_one_loop():
    tensors, arrays = random_tensors(N, N, N, N)
    addresses = {value_of(each).address for each in tensors[:3]}
    count, results = launches_of(adam, ops, *tensors)
    for got, wanted in zip(results, adam(numpy, *arrays), strict=True):
        assert_array_equal(numpy.asarray(got), wanted)
    assert count == 1
    assert {value_of(each).address for each in results} == addresses


def test_time_stepping_settles_on_a_few_plans():
    def simulate(xp, x, v, steps):
        for _ in range(steps):
            force = -x * (1 + 0.1 * x * x) - 0.01 * v
            v = v + 0.01 * force
            x = x + 0.01 * v
        return x, v

    tensors, arrays = random_tensors(2000, 2000)
    # The first steps run with no plan, until one has paid for itself.
    launches_of(simulate, ops, *tensors, 3000)
    assert 1 <= fusers.stats().plans <= 5
    count, (x, _) = launches_of(simulate, ops, *tensors, 3000)
    assert_array_equal(numpy.asarray(x), simulate(numpy, *arrays, 3000)[0])
    assert fusers.stats().plans <= 5
    assert 10 < launches_of(simulate, ops, *tensors, 6000)[0] - count < 150


def test_sizes_that_never_repeat_are_not_each_planned():
    def eliminate(a, b):
        for i in range(1, len(a)):
            a[i, :i] -= 0.5 * b[i, :i] * a[i - 1, :i]
        return a

    tensors, arrays = random_tensors((1000, 1000), (1000, 1000))
    _, result = launches_of(eliminate, *tensors)
    assert_array_equal(numpy.asarray(result), eliminate(*arrays))
    assert fusers.stats().plans < 50


def test_a_running_total_is_added_up_before_its_terms_pile_up():
    def total_of_squares(xp, x):
        total, most = xp.zeros_like(x), 0
        for step in range(800):
            term = x + step
            float(term[0] + term.sum())
            total += term * term
            most = max(most, pending_count()) if step > 600 else 0
        return total, most

    (x,), (array,) = random_tensors(8000)
    total, most = total_of_squares(ops, x)
    assert_array_equal(numpy.asarray(total), total_of_squares(numpy, array)[0])
    assert 20 < most < 100


def test_sums_of_columns_do_not_hold_back_work_that_goes_row_by_row():
    def program(xp, x):
        centred = x - x.mean(axis=1, keepdims=True)
        return centred - centred.max(axis=1, keepdims=True), (x * x).sum(axis=0)

    (x,), (array,) = random_tensors((600, 500))
    results = program(ops, x)
    stored = re.findall(r"stores %\d+, float64\[600, 500\]", fusers.explain(results))
    launches = fusers.explain(results).split("launch ")
    assert len(stored) == 1
    assert all("for each of 600 rows" in each for each in launches if stored[0] in each)
    for got, wanted in zip(results, program(numpy, array), strict=True):
        assert_allclose(numpy.asarray(got), wanted, rtol=1e-12, atol=1e-14)
