"""What gradients promise about writes, gradient modes, ties, hooks and repeated backward."""

import functools
import pickle

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ops
from dispatch.autograd import gradients


@pytest.fixture(params=[1, 400], ids=["at once", "deferred"])
def leaf(request, compile_mode):
    """Makes a leaf whose rows each repeat one of the given numbers."""
    compile_mode("never")
    return lambda *rows: ops.asarray(
        numpy.repeat(numpy.array(rows)[:, None], request.param, 1), requires_grad=True
    )


def assert_rows(x, *rows):
    assert_allclose(x.detach(), numpy.broadcast_to(numpy.array(rows)[:, None], x.shape), rtol=1e-13)


def test_a_write_through_a_view_is_differentiable_to_any_order(leaf):
    def power(x):
        y = x.copy()
        for _ in range(4):
            y.T[:, ::-1][:, :1] *= x.T[:, 1:]
        return y[1].sum()

    function = power
    for wanted in (5 * 2**4, 20 * 2**3, 60 * 2**2, 120 * 2, 120, 0):
        gradient = ops.grad(function)
        assert_rows(gradient(leaf(3.0, 2.0)), 0, wanted)
        function = lambda x, gradient=gradient: gradient(x).sum()  # noqa: E731


def test_no_write_spoils_a_saved_input_or_result(leaf):
    x = leaf(1.0, 2.0)
    y = ops.exp(x)
    loss = (y * y).sum()
    y[0] = 0
    y *= 5
    loss.backward()
    assert_rows(x.grad, 2 * numpy.e**2, 2 * numpy.e**4)


def test_a_plain_base_and_its_views_gain_a_gradient_from_a_write(leaf):
    x = leaf(1.0, 2.0)
    base = ops.zeros(x.shape)
    earlier = base[::-1]
    assert not earlier.any() and not earlier.requires_grad
    base[0] = x[1] * 3
    assert base.requires_grad and earlier.requires_grad
    earlier[1].sum().backward()
    assert_rows(x.grad, 0, 3)


def test_grad_uses_the_values_at_entry_on_private_copies_and_leaves_grad_alone(leaf):
    def function(x, factor):
        x *= x
        x[0] = 0
        return (x * factor).sum()

    x, factor = leaf(2.0, 3.0), leaf(1.0, 5.0)
    value, gradient = ops.value_and_grad(function)(x, factor)
    assert float(value) == 45 * x.shape[1]
    assert_rows(gradient, 0, 30)
    assert_rows(x, 2, 3)
    assert x.grad is None and factor.grad is None


def test_grad_keeps_one_tensor_given_twice_apart(leaf):
    x = leaf(2.0, 3.0)
    first, second = ops.grad(lambda a, b: (a * b * b * x).sum(), (0, -1))(x, x)
    assert_rows(first, 8, 27)
    assert_rows(second, 16, 54)


def test_nested_grads_do_not_confuse_their_variables():
    def outer(x):
        return x * ops.grad(lambda y: x + y)(1.0) + ops.grad(lambda y: x * y * y)(x)

    assert float(ops.grad(outer)(3.0)) == 1 + 4 * 3


def test_grad_takes_nested_arguments_and_gives_zeros_for_what_is_unused():
    tree = {"w": [numpy.ones(2, "f4"), 3.0], "unused": ops.ones((1, 2))}
    found = ops.grad(lambda tree: (tree["w"][0] * tree["w"][1]).sum())(tree)
    assert_array_equal(numpy.asarray(found["w"][0]), numpy.full(2, 3, "f4"), strict=True)
    assert float(found["w"][1]) == 2 and found["unused"].tolist() == [[0, 0]]


def test_grad_works_under_no_grad_and_records_nothing_there(leaf):
    with ops.no_grad():
        gradient = ops.grad(lambda x: (x * x).sum())(leaf(1.0, 2.0))
    assert not gradient.requires_grad
    assert_rows(gradient, 2, 4)


@ops.grad
def slope_of_cube(x):
    return x**3


def test_a_gradient_function_pickles_and_binds_as_a_function_does():
    class Model:
        scale = 5.0
        slope = ops.grad(lambda self, x: self.scale * x, 1)

    for function, wanted in [(slope_of_cube, 12), (ops.grad(ops.grad(ops.square)), 2)]:
        assert float(pickle.loads(pickle.dumps(function))(2.0)) == wanted
    both = pickle.loads(pickle.dumps(ops.value_and_grad(functools.partial(pow, exp=3), [0])))
    assert both(2.0) == (8, (12,))
    assert float(Model().slope(2.0)) == 5 and slope_of_cube.__name__ == "slope_of_cube"


def test_bad_calls_say_what_is_wrong():
    x = ops.ones(2, requires_grad=True)
    for call, error, message in [
        (lambda: ops.grad(lambda x: x)(x), ValueError, "one real number"),
        (lambda: ops.grad(lambda x: x.sum() * 1j)(x), ValueError, "one real number"),
        (lambda: ops.grad(ops.sum)(ops.arange(2)), TypeError, "floating or complex"),
        (lambda: ops.grad(ops.sum, 1)(x), TypeError, "argnums"),
        (lambda: ops.ones(()).backward(), RuntimeError, "requires_grad=True"),
        (lambda: (x * 2).backward(ops.ones(3)), ValueError, "shape"),
        (lambda: (x * 2).backward(ops.ones(2, device="meta")), ValueError, "meta"),
        (lambda: gradients(x.sum(), x), TypeError, "lists"),
        (lambda: x.view("f4").sum().backward(), NotImplementedError, "no derivative"),
        (lambda: ops.as_strided(x, (2,), (4,)).sum().backward(), NotImplementedError, "bits"),
        (lambda: ops.grad(lambda x: (x.sum(), x))(x), TypeError, "one real number"),
        (lambda: ops.grad(x), TypeError, "expected a function"),
        (lambda: ops.ones(2).retain_grad(), RuntimeError, "does not require"),
        (lambda: x.register_hook(3), TypeError, "function"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert x.grad is None


@pytest.mark.parametrize("write", ["x *= 2", "x[0] = 0", "x.T[...] += 1", "x[[0]] = 1"])
def test_a_leaf_refuses_writes_while_gradients_are_on(leaf, write):
    x = leaf(1.0, 2.0)
    with pytest.raises(RuntimeError, match=r"leaf.*no_grad"):
        exec(write, {"x": x})
    assert_rows(x, 1, 2)


def test_a_write_under_no_grad_keeps_a_leaf_a_leaf_and_backward_uses_the_old_values(leaf):
    x = leaf(1.0, 2.0)
    row, loss = x[1:], (x * x).sum()
    with ops.no_grad():
        x[1] = 10
        x -= 1
    loss.backward()
    assert x.is_leaf and x.requires_grad
    assert_rows(x.grad, 2, 4)
    (row * row).sum().backward()
    assert_rows(x.grad, 2, 22)


def test_a_write_under_no_grad_keeps_a_results_place_in_the_graph(leaf):
    x = leaf(1.0, 2.0)
    y = ops.exp(x)
    with ops.no_grad():
        y[0] = 7
    (y * y).sum().backward()
    assert_rows(x.grad, 14 * numpy.e, 2 * numpy.e**4)


def test_a_view_keeps_the_gradient_mode_it_was_made_in(leaf):
    x = leaf(1.0, 2.0)
    y = x * 1
    tracked = y[1:]
    with ops.no_grad():
        untracked = y[1:]
    y *= 3
    with ops.no_grad():
        assert_rows(tracked + 0, 6)
    assert tracked.requires_grad and not untracked.requires_grad and not untracked.T.requires_grad
    (tracked * untracked).sum().backward()
    assert_rows(x.grad, 0, 18)


def test_writing_with_gradients_on_through_a_no_grad_view_raises(leaf):
    y = leaf(1.0, 2.0) * 1
    with ops.no_grad():
        view = y[1:]
    for target in (view, view.T, y.view("i8")):
        with pytest.raises(RuntimeError, match="no_grad"):
            target += 1
    assert_rows(y, 1, 2)
    with ops.no_grad():
        view += 1
    assert_rows(y, 1, 3)


def test_detach_is_a_read_only_snapshot(leaf):
    y = leaf(1.0, 2.0) * 1
    detached = y.detach()
    y += 1
    for target in (detached, detached[0]):
        with pytest.raises(ValueError, match=r"(?=.*no_grad)(?=.*\.copy\(\))"):
            target[...] = 0
    assert not detached.requires_grad
    assert_rows(detached, 1, 2)


@pytest.mark.parametrize(
    "branch",
    [
        ops.sqrt,
        ops.log,
        lambda x: 1 / x,
        lambda x: x**0.3,
        lambda x: x * ops.log(x),
        lambda x: ops.log(x) / x,
        lambda x: ops.exp(-1 / x),
        lambda x: abs(1j * ops.log(x)),
        lambda x: ops.sign(1 + 1j * ops.log(x)).real,
        lambda x: ops.sin(ops.sqrt(x)) * x**x,
    ],
)
def test_an_unselected_branch_does_no_harm_at_any_order(leaf, branch):
    gradient = ops.grad(lambda x: ops.where(x > 0, branch(x), x**3).sum())
    assert_rows(gradient(leaf(-1.0, 0.0)), 3, 0)
    second = ops.grad(lambda x: gradient(x).sum())
    assert_rows(second(leaf(-1.0, 0.0)), -6, 0)
    assert_rows(ops.grad(lambda x: second(x).sum())(leaf(-1.0, 0.0)), 6, 6)


def test_a_zero_gradient_still_has_the_product_rule(leaf):
    x, weight = leaf(1.0, 2.0), leaf(0.0, 0.0)
    (gradient,) = gradients(ops.sin(x), [x], [weight], create_graph=True)
    gradient.sum().backward()
    assert_rows(weight.grad, numpy.cos(1), numpy.cos(2))


def test_ties_share_the_gradient_equally(leaf):
    x = leaf(2.0, 2.0, 2.0, 1.0)
    assert_rows(ops.grad(lambda x: x.max(0).sum())(x), 1 / 3, 1 / 3, 1 / 3, 0)
    for extreme, last in ((ops.maximum, 0), (ops.minimum, 1)):
        assert_rows(ops.grad(lambda x, f=extreme: f(x, 2.0).sum())(x), 0.5, 0.5, 0.5, last)


def test_with_repeated_indices_the_last_write_wins_backward_too(leaf):
    values = leaf(1.0, 2.0, 3.0)
    y = ops.zeros(values.shape)
    y[[1, 0, -2]] = values
    assert_rows(y, 2, 3, 0)
    y.sum().backward()
    assert_rows(values.grad, 0, 1, 1)


def test_a_complex_gradient_holds_the_slopes_along_the_real_and_imaginary_parts(leaf):
    z = leaf(1 + 2j, 3 - 1j)
    assert_rows(ops.grad(lambda z: (z * z).real.sum())(z), 2 - 4j, 6 + 2j)
    assert_rows(ops.grad(lambda z: (abs(z) ** 2).sum())(z), 2 + 4j, 6 - 2j)
    assert_rows(ops.grad(lambda x: (x * 3j).imag.sum())(leaf(1.0)), 3)


def test_gradients_add_up_until_they_are_cleared_and_do_not_alias(leaf):
    x, y = leaf(1.0, 2.0), leaf(1.0, 2.0)
    seed = ops.ones(x.shape)
    for _ in range(2):
        total = x + y
        total[0] = 0
        total.backward(seed)
    x.grad *= 3
    assert_rows(x.grad, 0, 6)
    assert_rows(y.grad, 0, 2)
    assert_rows(seed, 1, 1)
    x.grad = None
    x.sum().backward()
    assert_rows(x.grad, 1, 1)


def test_a_second_backward_takes_retain_graph_and_a_failed_one_adds_nothing(leaf):
    x, other = leaf(1.0, 2.0), leaf(1.0)
    y = x.copy()
    y[[0]] *= y[1]
    loss = y.sum()
    loss.backward(retain_graph=True)
    loss.backward()
    with pytest.raises(RuntimeError, match="retain_graph=True"):
        (loss + other.sum()).backward()
    assert_rows(x.grad, 4, 4)
    assert other.grad is None


def test_create_graph_makes_grad_differentiable(leaf):
    x = leaf(1.0, 2.0)
    (x[1] ** 3).sum().backward(create_graph=True)
    first, x.grad = x.grad, None
    first.sum().backward()
    assert_rows(x.grad, 0, 12)


def test_a_seed_that_is_a_leaf_is_not_written_to(leaf):
    x, seed = leaf(1.0, 2.0), leaf(3.0, 4.0)
    y = x.copy()
    y[0] = y[1]
    (gradient,) = gradients(y, [x], [seed], create_graph=True)
    assert_rows(gradient, 0, 7)
    assert_rows(seed, 3, 4)


def test_hooks_run_in_order_on_the_whole_gradient_until_removed(leaf):
    x, seen = leaf(1.0, 2.0), []
    y = x * 2
    y.register_hook(seen.append)
    y.register_hook(lambda grad: grad + 1)
    handle = y.register_hook(lambda grad: numpy.asarray(grad) * 10)
    loss = y.sum() + y[0].sum()
    loss.backward(retain_graph=True)
    assert_rows(x.grad, 60, 40)
    handle.remove()
    handle.remove()
    x.grad = None
    loss.backward()
    assert_rows(x.grad, 6, 4)
    assert len(seen) == 2
    assert_rows(seen[0], 2, 1)


def test_a_hook_belongs_to_the_value_from_before_a_write(leaf):
    y, seen = leaf(1.0, 2.0) * 1, []
    y.register_hook(seen.append)
    y[0] = 0
    y.register_hook(seen.append)
    y.sum().backward()
    assert_rows(seen[0], 1, 1)
    assert_rows(seen[1], 0, 1)


def test_a_hook_that_writes_to_its_argument_changes_nothing_else(leaf):
    x, y = leaf(1.0), leaf(1.0)
    x.register_hook(lambda grad: grad.mul_(5))
    (x + y).sum().backward()
    assert_rows(x.grad, 5)
    assert_rows(y.grad, 1)


def test_a_hook_must_keep_the_shape(leaf):
    x = leaf(1.0, 2.0)
    x.register_hook(lambda grad: grad[0])
    with pytest.raises(ValueError, match="hook must return"):
        x.sum().backward()


def test_retain_grad_fills_grad_after_the_hooks_but_only_in_backward(leaf):
    x = leaf(1.0, 2.0)
    y = x * 2
    for each in (x, y, y):
        each.retain_grad()
    y.register_hook(lambda grad: grad * 10)
    loss = (y * y).sum()
    gradients(loss, [x], retain_graph=True)
    assert y.grad is None
    loss.backward()
    assert_rows(y.grad, 40, 80)
    assert_rows(x.grad, 80, 160)


def test_the_leaves_of_an_inner_grad_do_not_make_the_result_need_a_gradient():
    x, y = ops.asarray(3.0), ops.asarray(5.0)
    mixed = ops.grad(lambda a: ops.grad(lambda b: (a * b) ** 2)(y))(x)
    assert mixed.item() == 60
    assert not mixed.requires_grad
