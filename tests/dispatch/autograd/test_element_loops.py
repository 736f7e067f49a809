"""Loops over doubles make lean nodes, which must act as any others do."""

import contextlib
import random
import threading

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import ops
from dispatch.autograd import gradients
from dispatch.autograd.node import Node, edge_of

TERMS = [
    "{} + {}", "{} - {}", "{} * {}", "{} / (3 + {} ** 2)", "-{} + 0 * {}", "2 / (4 + {} * {})",
    "np.sin({}) * 0.5 + 1 * {}", "np.exp(-abs({} - 7)) - {}", "max({}, {} + 0.01)",
    "np.hypot({}, 2) * np.float64(0.3) + {} / 2", "np.arctan2({}, np.float64(3)) + {}",
]  # fmt: skip


def program_for(seed):
    """Random statements on a copy of a matrix, a vector that starts with no gradient, and `s`."""
    rng = random.Random(seed)

    def element():
        i, j = rng.randrange(-3, 3), rng.randrange(4)
        return rng.choice(
            [f"a[{i}, {j}]", f"a[{i}][{j}]", f"row[{j}]", f"b[{j}]", f"a.T[{j}, {i}]"]
        )

    def term():
        operands = [rng.choice([element(), element(), "s", "x[1, 1]", "w"]) for _ in range(2)]
        return f"np.tanh({rng.choice(TERMS).format(*operands)})"

    lines = ["a, b, s = x.copy(), np.zeros(4), w * x[0, 0]", "row = a[1, ::-1]"]
    for _ in range(rng.randint(2, 25)):
        lines.append(
            rng.choice([
                f"{element()} = {term()}", f"{element()} += {term()}", f"s = s * 0.5 + {term()}",
                f"{element()} = 0.25", f"a[0] = a[2] * {element()}", "s = s + row[:2] @ b[2:]",
            ])
        )  # fmt: skip
    lines.append(rng.choice(["return (a * a).sum() + b.sum() * s", "return s + a[0, 0] * b[1]"]))
    names = {}
    exec("\n    ".join(["def f(np, x, w):", *lines]), names)
    return names["f"]


@contextlib.contextmanager
def by_operators():
    """While any built-in operator has a user's kernel, no node is lean."""
    with dispatch.Library("guest") as library:
        library.impl("ops::cbrt", dispatch.DispatchKey.CPU, numpy.cbrt)
        assert type(edge_of(leaf(1)[0]).node) is Node
        yield


@pytest.mark.parametrize("first", range(0, 150, 50))
def test_random_loops_have_the_gradients_of_the_operators(first):
    for seed in range(first, first + 50):
        f, rng = program_for(seed), numpy.random.default_rng(seed)
        x, direction = rng.normal(size=(2, 3, 4))
        both = ops.value_and_grad(lambda x, w, f=f: f(ops, x, w), (0, 1))
        value, (by_x, by_w) = both(x, 0.7)
        with by_operators():
            plain, slopes = both(x, 0.7)
        assert value == plain
        assert_array_equal(numpy.asarray(by_x), numpy.asarray(slopes[0]))
        assert by_w == slopes[1]
        ahead, behind = (f(numpy, x + h * direction, 0.7 + h) for h in (1e-6, -1e-6))
        assert_allclose(float((by_x * direction).sum() + by_w), (ahead - behind) / 2e-6, 1e-5, 1e-7)


@pytest.mark.parametrize("seed", range(12))
def test_random_loops_differentiate_twice_and_for_a_batch_of_seeds(seed):
    f, rng = program_for(seed), numpy.random.default_rng(seed)
    x, direction = rng.normal(size=(2, 3, 4))
    slope = ops.grad(lambda x: f(ops, x, ops.array(0.7)))
    ahead, behind = (numpy.asarray(slope(x + h * direction)) for h in (1e-6, -1e-6))
    curve = ops.grad(lambda x: (slope(x) * direction).sum())(x)
    assert_allclose(numpy.asarray(curve), (ahead - behind) / 2e-6, 1e-5, 1e-7)
    rows = ops.jacrev(lambda x: f(ops, x, ops.array(0.7)) * ops.array([1.0, 2.0]))(x)
    assert_allclose(numpy.asarray(rows[1]), 2 * numpy.asarray(slope(x)), 1e-12, 1e-14)


def leaf(*numbers):
    return ops.array(numbers, dtype=float, requires_grad=True)


def test_the_nodes_are_lean():
    a = leaf(1, 2).copy()
    a[0] = a[1] * 2
    assert all(type(edge_of(each).node) is not Node for each in (a, a[0], ops.sin(a[0] + 1)))


def test_an_element_or_its_view_gives_up_its_gradient():
    x = leaf(2, 3, 5)
    tail = x[1:]
    tail.retain_grad()
    y = tail[0] * x[2]
    y.register_hook(lambda gradient: 10 * gradient)
    z = y * y + tail[1]
    assert gradients(z, [y], retain_graph=True)[0] == 300
    z.backward()
    assert tail.grad.tolist() == [1500, 1] and x.grad.tolist() == [0, 1500, 901]


def test_a_second_backward_is_refused_only_if_values_were_saved():
    x = leaf(2, 3)
    linear, product = x[0] * 2 - x[1], x[0] * x[1]
    for loss in (linear, linear, product):
        loss.backward()
    assert x.grad.tolist() == [7, 0]
    with pytest.raises(RuntimeError, match="retain_graph"):
        product.backward()


def test_a_write_keeps_the_rules_of_any_other():
    x = leaf(2, 3)
    with pytest.raises(RuntimeError, match="leaf"):
        x[0] = x[1] * 2
    with pytest.raises(ops.LostGradientError):
        ops.asarray(outside := numpy.zeros(2))[0] = x[1]
    a = x.copy()
    square, before = (a * a).sum(), a.detach()
    a[0] = a[1] * 5
    (square + a[0]).backward()
    assert before.tolist() == [2, 3] and x.grad.tolist() == [4, 11] and not outside.any()


def test_a_branch_that_is_not_taken_does_no_harm():
    x = leaf(0, 2)
    ops.where(x[0] > 0, 1 / x[0] * x[1], x[1] * 3).backward()
    assert x.grad.tolist() == [0, 3]


def test_a_backward_that_failed_or_runs_inside_another_leaves_no_trace():
    x = leaf(2, 3)
    shared = x[0] * x[1]
    middle = shared * 2
    loss, inner = middle + shared * shared, []

    def nested(_):
        worker = threading.Thread(
            target=lambda: inner.extend(gradients(shared * 7, [x], retain_graph=True))
        )
        worker.start()
        worker.join()
        if len(inner) == 1:
            raise KeyError

    middle.register_hook(nested)
    with pytest.raises(KeyError):
        loss.backward(retain_graph=True)
    loss.backward()
    assert x.grad.tolist() == [42, 28] and [each.tolist() for each in inner] == [[21, 14]] * 2


def test_a_long_chain_is_freed_without_recursion():
    total = leaf(1)[0]
    for _ in range(200_000):
        total = total + 1
    assert total.detach() == 200_001
    del total
