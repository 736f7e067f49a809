import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fusers
import ops
from dispatch.autograd import gradients
from tests.support.allocations import Allocations
from tests.support.checkpoints import W, X, directly, leaf


def layers(call, x, w):
    def layer(h, scale):
        h = ops.tanh(h @ w) * scale
        h[0] = h[1] * w[2]
        return h

    for _ in range(3):
        x = call(layer, x, scale=1.5)
    return x.sum()


def closes_over_a_value_and_its_source(call, x, w):
    doubled, row = w * 2, w[1]
    return call(lambda: (ops.sin(doubled) * w * row).sum()) + (doubled * x[0]).sum() * row.sum()


def nested_with_several_results(call, x, w):
    def outer(pair):
        inner = call(lambda h: ops.exp(h @ w), pair["x"])
        return {"used": inner * pair["x"], "unused": inner + 1, "same": pair["x"], "count": 3}

    result = call(outer, {"x": x})
    return (result["used"] * result["same"]).sum() * result["count"]


def writes_to_its_argument(call, x, w):
    def update(h):
        h[1:] *= w[0]
        return ops.sin(h)

    h = x * 1.0
    result = call(update, h)
    h[0] = 0.5
    result[2] *= h[2]
    return (result * h).sum()


PROGRAMS = [
    layers, closes_over_a_value_and_its_source, nested_with_several_results, writes_to_its_argument
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_gradients_are_those_of_a_plain_call(program):
    x, w = leaf(X), leaf(W)
    loss = program(ops.checkpoint, x, w)
    loss.backward()
    value, (dx, dw) = ops.value_and_grad(program, (1, 2))(directly, X, W)
    assert float(loss) == float(value)
    assert_allclose(x.grad, dx, rtol=1e-12)
    assert_allclose(w.grad, dw, rtol=1e-12)


@pytest.mark.parametrize("program", PROGRAMS)
def test_higher_derivatives_match_finite_differences(program):
    assert ops.gradcheck(lambda x, w: program(ops.checkpoint, x, w), (X, W), order=3)


def test_the_gradient_for_one_input_alone_does_not_pass_through_the_others_twice():
    def program(call, w):
        doubled = w * 2
        return call(lambda: (doubled * w).sum())

    assert_array_equal(ops.grad(program, 1)(ops.checkpoint, W), 4 * W)


def test_only_arguments_and_results_stay_in_memory():
    def held_after(call):
        x, w = leaf(numpy.ones((500, 50))), leaf(numpy.eye(50))

        def deep(h):
            for _ in range(20):
                h = ops.tanh(h @ w)
            return h

        with Allocations() as allocations:
            result = call(deep, x)
            fusers.evaluate(result)
        return allocations.held / x.nbytes

    assert held_after(ops.checkpoint) < 3 < 19 < held_after(directly)


def test_backward_sees_the_arguments_as_they_were():
    x, factor = leaf(X), numpy.full(4, 3.0)
    loss = ops.checkpoint(lambda x, factor: (x * x * factor).sum(), x, factor)
    factor[:] = 0
    with ops.no_grad():
        x += 1
    loss.backward()
    assert_allclose(x.grad, 6 * X)


def test_a_change_to_what_the_function_closes_over_is_an_error():
    w = leaf(W)
    loss = ops.checkpoint(lambda: (w * w).sum())
    with ops.no_grad():
        w[0, 0] += 1e-6
    with pytest.raises(RuntimeError, match="would give other results"):
        loss.backward()
    assert w.grad is None


def test_an_equal_tensor_in_place_of_the_first_is_an_error():
    w = leaf(W)
    loss = ops.checkpoint(lambda: (w * w).sum())
    w = leaf(W)
    with pytest.raises(RuntimeError, match="would give other results"):
        loss.backward()


@pytest.mark.parametrize("source", [numpy.random, numpy.random.default_rng(0)])
def test_random_numbers_are_drawn_again_and_the_stream_goes_on(source):
    x = leaf(numpy.ones(50))
    dropped = ops.checkpoint(lambda x, rng: x * (rng.random(50) < 0.5), x, source)
    first = source.random()
    dropped.sum().backward()
    assert_array_equal(x.grad, dropped.detach())
    assert source.random() != first


@pytest.mark.parametrize("source", [ops.random, ops.random.default_rng(0)])
def test_draws_from_a_closed_over_generator_of_ops_are_repeated(source):
    x = leaf(numpy.ones(50))
    scaled = ops.checkpoint(lambda: x * source.random(50) * source.normal(size=50))
    scaled.sum().backward()
    assert_allclose(x.grad, scaled.detach(), rtol=1e-15)


def test_a_hook_outside_runs_once_with_the_whole_gradient():
    w, seen = leaf(W), []
    w.register_hook(lambda grad: seen.append(grad) or 2 * grad)
    (ops.checkpoint(lambda: (3 * w).sum()) + w.sum()).backward()
    assert len(seen) == 1
    assert_array_equal(w.grad, numpy.full((4, 4), 8.0))


def test_a_second_backward_takes_retain_graph():
    x = leaf(X)
    loss = ops.checkpoint(lambda x: (x * x).sum(), x)
    loss.backward(retain_graph=True)
    loss.backward()
    assert_array_equal(x.grad, 4 * X)
    with pytest.raises(RuntimeError, match="retain_graph"):
        loss.backward()


def test_with_no_gradient_it_is_a_plain_call():
    assert not ops.checkpoint(ops.sin, ops.array(X)).requires_grad
    with ops.no_grad():
        assert not ops.checkpoint(ops.sin, leaf(X)).requires_grad
    with pytest.raises(TypeError, match="expected a function"):
        ops.checkpoint(X)


def test_results_keep_their_aliases():
    def program(call, x):
        def with_edge(h):
            field = h * 3
            return field, field[:1], h.mul_(2)

        state = x * 1
        field, edge, same = call(with_edge, state)
        edge[...] = 0
        same[1] = 5
        return (field * state).sum()

    got, wanted = (ops.value_and_grad(program, 1)(call, X) for call in (ops.checkpoint, directly))
    assert got[0] == wanted[0]
    assert_array_equal(got[1], wanted[1])


def test_a_changed_loop_variable_is_an_error_though_the_results_agree():
    x = leaf(numpy.zeros(3))
    loss = sum([ops.checkpoint(lambda: ops.sin(k * x).sum()) for k in (1.0, 2.0)])  # noqa: B023
    with pytest.raises(RuntimeError, match="would give other results"):
        loss.backward()


def test_effects_happen_once():
    running, history, w = ops.zeros(1), [], leaf(numpy.ones(2))
    effects = [
        lambda: running.add_(1),
        lambda: history.append(None),
        lambda: w.register_hook(lambda grad: grad / 2),
    ]
    sum(ops.checkpoint(lambda f: (f(), (w * w).sum())[1], each) for each in effects).backward()
    assert (running.tolist(), history, w.grad.tolist()) == ([1], [None], [3, 3])


def test_a_result_that_feeds_another_has_its_whole_gradient():
    x = leaf(numpy.ones(1))
    hidden, loss = ops.checkpoint(lambda: ((h := x * 2), (h * 3).sum()))
    assert gradients([loss], [hidden], retain_graph=True)[0] == 3
    hidden.register_hook(lambda grad: grad.clip(-1, 1))
    loss.backward()
    assert x.grad == 2


def test_it_knows_what_a_compiled_function_reads_on_a_hit():
    scale, x = 2.0, leaf(numpy.zeros(3))
    f = fusers.jit(lambda x: ops.sin(x * scale).sum())
    f(x)
    first, second = ops.checkpoint(f, x), ops.checkpoint(f, x)
    first.backward()
    assert x.grad.tolist() == [2, 2, 2]
    scale = 3.0
    with pytest.raises(RuntimeError, match="would give other results"):
        second.backward()


@pytest.mark.parametrize("mode", [ops.enable_grad, ops.no_grad])
def test_a_function_of_ops_heeds_errstate(mode):
    with mode(), numpy.errstate(all="raise"), pytest.raises(FloatingPointError):
        ops.checkpoint(ops.log, leaf(numpy.zeros(2)))


def test_errors_are_reported_once_and_under_the_errstate_of_the_call():
    x, errors = leaf([1.0, -1.0]), []
    with numpy.errstate(all="call", call=lambda kind, _: errors.append(kind)):
        loss = ops.checkpoint(lambda x: (x * ops.isnan(ops.sqrt(x.detach()))).sum(), x)
        loss.backward(retain_graph=True)
    with numpy.errstate(all="raise"):
        loss.backward()
    assert (x.grad.tolist(), errors) == ([0, 2], ["invalid value"])


def same_twice(call, x):
    h = x * 1
    return call(lambda a, b: ops.sin(a.mul_(2) * b + (a is b)), h, h)


def overlapping_views(call, x):
    h = x * 1
    return call(lambda a, b: (a.mul_(2), ops.sin(b))[1], h[:2], h[1:])


def overlapping_arrays(call, x):
    memory = numpy.ones(4)
    return call(lambda x, a, b: (a.fill(2), ops.sin(x * b))[1], x, memory[:3], memory[1:])


def spawned_generator(call, x):
    source = numpy.random.default_rng(0)
    return call(lambda x: x * source.spawn(1)[0].random(3), x)


def unfrozen_before_backward(call, x):
    w = ops.full(3, 2.0)
    result = call(lambda x: ops.sin(x * w), x)
    w.requires_grad_()
    return result


@pytest.mark.parametrize("start", [0.0, 0.5])
@pytest.mark.parametrize(
    "program",
    [
        same_twice,
        overlapping_views,
        overlapping_arrays,
        spawned_generator,
        unfrozen_before_backward,
    ],
)
def test_the_second_run_is_like_the_first(program, start):
    got, wanted = leaf(numpy.full(3, start)), leaf(numpy.full(3, start))
    program(ops.checkpoint, got).sum().backward()
    program(directly, wanted).sum().backward()
    assert_array_equal(got.grad, wanted.grad)


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
def test_it_may_close_over_a_scalar_that_a_compiled_function_made():
    def loss(x):
        size = x.detach().sum()
        return ops.checkpoint(lambda: ops.sin(x * size).sum()) * size

    got = ops.grad(fusers.jit(loss))(W)
    assert_allclose(got, ops.grad(loss)(W), rtol=1e-12)


def test_a_write_to_an_array_within_a_long_one_is_seen_among_many_arguments():
    def step(x, parts, whole):
        parts[-1][0] += 1
        return x * whole.sum()

    x, whole = leaf(X), numpy.zeros(400)
    ops.checkpoint(step, x, numpy.split(whole[2:], 199), whole).sum().backward()
    assert_array_equal(x.grad, numpy.ones_like(X))
