"""`jit` changes speed, not meaning: views, writes, gradients and errors."""

import collections
import dataclasses

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from tests.support.scenarios import Scenarios, check, data, leaf, outcome

scenario = Scenarios()


@scenario(hits=2)
def closed_over_tensors_are_live_however_they_are_used(jit):
    w, out, count = data(700), ops.zeros(700), ops.zeros((), int)
    head = w[:3]
    head + 1

    def fn(x):
        count.add_(1)
        ops.multiply(x, w.detach(), out=out)
        w[5] += x[0]
        return head * w[1], w

    f = jit(fn)
    for step in range(3):
        w += step
        result, same = f(data(700, seed=step))
        yield result, same is w, w, out, count


@scenario(hits=5)
def an_argument_that_is_also_closed_over_is_not_mistaken_for_it(jit):
    w = data(2, 4)
    f, g = jit(lambda x: x * w), jit(lambda row: row - w[0])
    for seed in range(2):
        yield f(w), f(data(2, 4, seed=seed)), g(w[0]), g(w[1]), g(data(4, seed=seed))


@scenario(hits=2)
def a_write_to_an_argument_reaches_the_closed_over_tensor_that_it_aliases(jit):
    w = data(6)

    def fn(x):
        x += 1
        seen = w * 1
        w[1:] *= 2
        return seen, x * 1

    f = jit(fn)
    for pick in (lambda: w[:3], lambda: data(3), lambda: w[1:4], lambda: data(3, seed=1)):
        yield f(pick()), w
    for pick in (lambda: data(6), lambda: w, lambda: data(6, seed=1)):
        yield f(pick()), w


@scenario(hits=7)
def arguments_that_overlap_get_a_trace_of_their_own(jit):
    def fn(a, b):
        a += b
        return b * 1, a is b

    f, x = jit(fn), data(40)
    for _ in range(2):
        yield f(data(8), data(8)), f(x[:8], x[8:16]), f(x[:8], x[2:10]), f(x[5:13], x[7:15]), x
        same = x[20:28]
        yield f(same, same), x


@scenario(hits=6)
def views_at_any_offset_share_a_trace(jit):
    def fn(v):
        v[1:] += v[:-1]
        return v[::2]

    f, x = jit(fn), data(4, 5)
    for k in range(4):
        f(x[k])[...] *= 2
        f(x[:, k])[...] -= 1
        yield x


@scenario(hits=2)
def a_snapshot_and_a_pending_reader_never_see_a_replayed_write(jit):
    def fn(x):
        x[3:9] = 7
        x[[0, 0, 1]] += 1

    f, x = jit(fn), data(2000)
    for _ in range(3):
        x *= 2
        kept = numpy.asarray(x), x.detach(), x * 3, x[4]
        f(x)
        yield kept, x


@scenario(hits=2)
def arguments_can_be_swapped(jit):
    def fn(a, b):
        a[...], b[...] = b.copy(), a.copy()

    f, a, b = jit(fn), numpy.arange(900.0), numpy.ones(900)
    for _ in range(3):
        yield f(a, b), a, b


@scenario(hits=2)
def a_returned_constant_is_new_each_time(jit):
    table = numpy.arange(100.0)

    def fn(x):
        first = ops.array(table)
        second = ops.array(table)
        second[0] = x[0]
        return first, second, ops.zeros(3)

    f = jit(fn)
    for step in range(3):
        results = f(data(2, seed=step))
        yield results
        for each in results:
            each[1:] += 1


@scenario(hits=1)
def results_keep_their_nesting_and_their_kind(jit):
    pair = collections.namedtuple("pair", "total rest")

    def fn(state, *, scale):
        x = state["x"][0]
        return {"pair": pair(x.sum() * scale, [x.detach(), None, "text", 1.5, x.shape])}

    f = jit(fn)
    for step in range(2):
        found = f({"x": [data(3, seed=step)]}, scale=2)["pair"]
        yield found, hash(found.total), outcome(lambda found=found: found.rest[0].add_(1))


@scenario(hits=0)
def values_that_compare_equal_are_told_apart(jit):
    f = jit(lambda x, k: x * k)
    for k in (1, 1.0, True, 0.0, -0.0, numpy.float32(1), numpy.int8(1), 1j):
        result = f(ops.ones(2, "int8"), k)
        yield result, ops.signbit(result.real * 1.0)


@scenario(hits=0)
def so_are_ranges_with_the_same_items(jit):
    f = jit(lambda x, steps: x * steps.start)
    for steps in (range(0), range(3, 3)):
        yield f(data(2), steps)


@scenario(hits=4)
def so_are_those_in_a_frozen_dataclass(jit):
    Inner = collections.namedtuple("Inner", "k")

    @dataclasses.dataclass(frozen=True)
    class Settings:
        inner: Inner
        notes: list = dataclasses.field(default_factory=list, hash=False)

    f = jit(lambda x, settings: x * settings.inner.k)
    for k in (1, 1.0, 0.0, -0.0) * 2:
        result = f(ops.ones(2, "int8"), Settings(Inner(k)))
        yield result, ops.signbit(result * 1.0)


@scenario(hits=2)
def no_grad_and_detach_inside_cut_the_same_paths(jit):
    def fn(x):
        y = x * x.detach()
        with ops.no_grad():
            y += x * 10
            side = y[1:]
        return (y * y).sum() + side.sum(), side

    f = jit(fn)
    for step in range(3):
        x = leaf(4, seed=step)
        loss, side = f(x)
        loss.backward()
        yield loss, side.requires_grad, x.grad


@scenario(hits=3)
def the_gradient_mode_of_the_call_is_kept(jit):
    w = data(3)
    f = jit(lambda x: x * w)
    for _ in range(2):
        yield f(leaf(3)).requires_grad, f(data(3)).requires_grad
        with ops.no_grad():
            yield f(leaf(3)).requires_grad
    w.requires_grad = True
    f(data(3, seed=1)).sum().backward()
    yield w.grad


@scenario(hits=2)
def a_result_that_is_not_used_sends_no_gradient(jit):
    f = jit(lambda a, b: (a * a, ops.log(b) @ b))
    for _ in range(3):
        a, b = leaf(3), ops.asarray([0.0, 1.0], requires_grad=True)
        first, second = f(a, b)
        first.sum().backward()
        yield a.grad, b.grad
        second.backward()
        yield b.grad, outcome(first.sum().backward)


@scenario(hits=2)
def backward_can_be_retained_and_uses_the_values_of_its_own_call(jit):
    w = leaf(3)
    f = jit(lambda x: (ops.square(x * w) * w).sum())
    losses = [f(data(3, seed=step)) for step in range(3)]
    with ops.no_grad():
        w += 1
    for loss in losses:
        loss.backward(retain_graph=True)
        loss.backward()
        yield w.grad


@scenario(hits=4)
def gradients_flow_through_writes_to_arguments(jit):
    def fn(row, x):
        row[1:] *= x
        return row.sum()

    f = jit(fn)
    for step in range(2):
        a, x = leaf(3, 4, seed=step), leaf(3, seed=1)
        b, whole = a * 1, a[0] * 2
        (f(b[1], x) + f(whole, x) + f(b[2], x) + (b * b).sum() + whole.prod()).backward()
        yield a.grad, x.grad


@scenario(hits=1)
def writes_that_are_refused_stay_refused(jit):
    f = jit(lambda x: x.add_(1))
    yield f(leaf(3) * 1), f(leaf(3) * 2), f(data(3))
    for x in (leaf(3), leaf(2, 3)[0], data(3).detach(), ops.broadcast_to(data(1), 3)):
        yield outcome(lambda x=x: f(x)), x


@scenario(hits=3)
def a_whole_training_step_updates_parameters_and_gradients(jit):
    w, b, velocity = leaf(3, 2), leaf(2), ops.zeros((3, 2))

    def step(x):
        loss = ops.square(x @ w + b).sum()
        loss.backward()
        with ops.no_grad():
            velocity[...] = velocity / 2 + w.grad
            w.sub_(velocity / 64)
        w.grad = None
        return loss

    f = jit(step)
    for seed in range(5):
        loss = f(data(4, 3, seed=seed))
        yield loss, w, w.grad, b.grad, w.is_leaf, outcome(loss.backward)


@scenario(hits=2)
def an_optimiser_reads_each_calls_own_gradients(jit):
    parameters = [leaf(3), leaf(2)]

    @ops.no_grad()
    def update():
        for p in parameters:
            if p.grad is not None:
                p -= p.grad / 4
            p.grad = None

    f = jit(update)
    for step in range(4):
        sum((p * p).sum() for p in parameters[: 1 + step % 2]).backward()
        f()
        yield parameters, [p.grad for p in parameters]


@scenario(hits=2)
def backward_inside_reaches_arguments(jit):
    def fn(x):
        (x * x).sum().backward()
        return x.grad

    f = jit(fn)
    for seed in range(3):
        x = leaf(3, seed=seed)
        yield f(x) is x.grad, x.grad


@scenario(hits=4)
def grad_works_inside_and_outside_to_the_fourth_order(jit):
    def fn(x):
        return (x**4 * x[::-1]).sum()

    def total(function):
        return lambda x: ops.grad(function)(x).sum()

    inside, outside = jit(ops.value_and_grad(fn)), jit(total(fn))
    for seed in range(3):
        x = data(3, seed=seed)
        yield inside(x), ops.grad(total(total(outside)))(x)


@scenario(hits=0, warning="before the call")
def backward_inside_may_reach_work_done_outside(jit):
    f = jit(lambda y: (y * y).sum().backward())
    for seed in range(3):
        x = leaf(3, seed=seed)
        f(x * x)
        yield x.grad


@scenario(hits=0, warning="hook")
def a_hook_inside_runs_on_every_backward(jit):
    seen = []

    def fn(x):
        y = x * 2
        y.register_hook(lambda grad: seen.append(grad.sum().item()))
        return (y * y).sum()

    f = jit(fn)
    for seed in range(3):
        f(leaf(3, seed=seed)).backward()
    yield seen


@scenario(hits=0, warning="reads the value")
def a_branch_on_an_argument_runs_untraced(jit):
    def fn(x):
        x[0] += 1
        return x[1:] if x.sum() > 0 else x

    f = jit(fn)
    for sign in (1, -1, 1):
        base = ops.full((2, 3), sign)
        f(base[1])[...] *= 3
        yield base


@scenario(hits=0, warning="reads the value")
def a_read_of_a_closed_over_tensor_runs_untraced(jit):
    rate = ops.ones(())
    f = jit(lambda x: x * float(rate))
    for _ in range(3):
        rate += 1
        yield f(data(2))


@scenario(hits=1)
def a_read_that_depends_on_no_input_is_traced(jit):
    f = jit(lambda x: x[: int(ops.arange(3).sum())] * 2)
    yield f(data(5)), f(data(5, seed=1))


@scenario(hits=1, warning="depends on values")
def a_mask_may_select_another_count(jit):
    def fn(x):
        x += 1
        return x[x > 1].mean()

    f = jit(fn)
    for values in ([1.0, -1.0], [-3.0, 2.0], [1.0, 2.0], [1.0, -1.0]):
        x = ops.array(values)
        yield f(x), x


@scenario(hits=1)
def an_error_leaves_the_writes_before_it_and_no_others(jit):
    def fn(x, index):
        x[0] += 1
        picked = x[index]
        x[1] += 1
        return picked

    f, x = jit(fn), data(2, 3)
    for index in (9, 0, 9, 1):
        yield outcome(lambda index=index: f(x[1], ops.asarray([index]))), x
        yield repr(dispatch.local_state())


@scenario(hits=2)
def an_error_does_not_repeat_the_indexed_writes_before_it(jit):
    def fn(x, first, second):
        x[2:5] += 1
        numpy.add.at(x, first, 1)
        x[second] *= 2
        x[first] -= 3

    f, x = jit(fn), numpy.arange(1000.0)
    for first, second in [(1, 2), (3, 4), (3, 5000), (5000, 3), (4, 4)]:
        indices = numpy.array([first, first]), numpy.array([second])
        yield outcome(lambda indices=indices: f(x, *indices)), x


@scenario(hits=0, warning="catches an error")
def an_error_may_be_caught_inside(jit):
    f = jit(lambda x, index: outcome(lambda: x[index]))
    yield f(data(3), ops.asarray([5])), f(data(3), ops.asarray([1]))


@scenario(hits=0, warning="list or dict")
def a_container_that_is_passed_may_be_changed(jit):
    def fn(state):
        state["x"] = state["x"] + state["y"]
        state["all"][0] = state["y"]

    f = jit(fn)
    state = {"x": numpy.zeros(2), "y": numpy.ones(2), "all": [numpy.zeros(2)]}
    for _ in range(3):
        f(state)
        yield state, type(state["x"]), state["all"][0] is state["y"]


@scenario(hits=0, warning="returns a")
def an_object_that_may_hold_tensors_is_not_frozen(jit):
    f = jit(lambda x: collections.deque([x * 2]))
    yield f(data(2))[0], f(data(2, seed=1))[0]


@scenario(hits=0, warning="functionalization off")
def functionalization_may_be_turned_off_inside(jit):
    @functionalize.disabled()
    def fn(x):
        x[1:] += 1

    f, x = jit(fn), data(3)
    yield f(x), f(x), x


@scenario(hits=1)
def fusion_may_be_turned_off_inside(jit):
    f = jit(fusers.disabled()(lambda x: ops.exp(x / 3).sum()))
    yield f(data(3000)), f(data(3000, seed=1))


@scenario(hits=2)
def state_that_is_made_on_the_first_call_is_carried_on(jit):
    state = {}

    def fn(x):
        if not state:
            state["total"] = ops.zeros(2)
        state["total"] += x
        return state["total"] * 1

    f = jit(fn)
    for seed in range(4):
        yield f(data(2, seed=seed))


@scenario(hits=0, warning="changes state")
def a_closed_over_tensor_that_is_replaced_is_not_used_again(jit):
    state = {"w": data(2)}

    def fn(x):
        state["w"] = state["w"] + x

    f = jit(fn)
    for seed in range(3):
        yield f(data(2, seed=seed)), state["w"]


@scenario(hits=4)
def random_numbers_are_those_of_the_plain_function(jit):
    generator = ops.random.default_rng(1)
    ops.random.seed(2)

    def fn(x):
        ops.random.rand(2)
        a, b = generator.integers(0, 9, (2, 8, 2)) * 1.0, generator.integers(0, 9, (2, 2, 8)) * x
        return a[0] @ b[0] + a[1] @ b[1], ops.random.rand(2) - ops.random.rand(2)

    f, g = jit(fn), jit(lambda x: x + ops.random.default_rng(5).normal(size=8))
    for _ in range(3):
        yield f(data(8)), g(data(8))


@scenario(hits=2)
def a_regrouped_miss_writes_once(jit):
    def fn(w, a, b):
        w[1:] += 1
        w += a[0] @ b[0] + a[1] @ b[1] + w[0]

    f, w = jit(fn), numpy.ones((8, 8))
    for seed in range(3):
        yield f(w, data(2, 8, 2, seed=seed), data(2, 2, 8)), w


@scenario(hits=1)
def nested_calls_inline(jit):
    inner, double = jit(lambda x: x.add_(1) * 2), jit(lambda x: x * 2)
    outer = jit(lambda x: inner(x) + inner(x[1:]).sum() + double(numpy.ones(3)))
    x = data(3)
    yield outer(x), outer(x), x


@scenario(hits=1)
def views_of_other_dtypes_and_empty_tensors_replay(jit):
    def fn(z, nothing):
        z.imag[1:] += z.real[:-1]
        return z.view("f8") * 2, nothing + 1, nothing.sum(), z.astype("c8").real.astype("f2").sum()

    f = jit(fn)
    for seed in range(2):
        z = data(600, seed=seed) * (1 + 2j)
        yield f(z, ops.zeros((0, 2))), z


@scenario(hits=1)
def meta_tensors_replay(jit):
    def fn(x):
        x[1:] += 1
        return (x @ x.T).sum(0)

    f = jit(fn)
    for _ in range(2):
        result = f(ops.zeros((4, 900), device="meta")[1:])
        yield result.shape, result.device


@scenario(hits=2)
def arrays_are_borrowed_whatever_their_memory(jit):
    def fn(a, b):
        a[1:] += b[:-1]
        return a, b[::2], (a * b).sum()

    f = jit(fn)
    for _ in range(2):
        x, odd = numpy.arange(12.0), numpy.zeros(49, "u1")[1:].view("f8")
        swapped = numpy.arange(6.0).astype(">f8")
        same, view, total = f(x[:6], x[3:9])
        view += 1
        yield x, same, total, type(total), f(odd, swapped)[0] is odd, odd


@pytest.mark.parametrize(("run", "hits", "warning"), scenario)
def test_jit_changes_nothing(run, hits, warning, recwarn):
    check(run, hits, warning, recwarn)
