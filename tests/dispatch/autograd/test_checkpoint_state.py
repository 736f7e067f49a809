"""`checkpoint` of functions that change objects or draw numbers, also inside other transforms."""

import contextlib
import dataclasses
import itertools
import threading
import types

import numpy
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import dispatch
import fusers
import ops
from tests.support.allocations import Allocations
from tests.support.checkpoints import W, X, directly, leaf


class Simulation:
    def __init__(self, rate, size=50):
        self.rate, self.u, self.time, self.energies = rate, ops.sin(ops.arange(size) / 3), 0, []
        self.source, self.unused = Source(self), threading.Lock()

    def run(self, steps):
        for _ in range(steps):
            self.u[1:-1] += self.rate * ops.tanh(self.u[2:] - 2 * self.u[1:-1] + self.u[:-2])
            self.source.add()
            self.time += 1
        self.energies.append((self.u**2).sum())

    __call__ = run


class Source:
    def __init__(self, owner):
        self.owner = owner

    def add(self):
        self.owner.u[5] += 0.01 * self.owner.time * self.owner.rate


@dataclasses.dataclass(slots=True)
class Record:
    u: object
    time: int = 0


class Opaque:
    def __init__(self, u, time=0):
        self.u, self.time = u, time


ops.tree.register(Opaque, lambda x: ([x.u], x.time), lambda time, items: Opaque(*items, time))


def advance(state, rate):
    for _ in range(10):
        state.u = state.u + rate * ops.sin(state.u + state.time)
        state.time += 1


def by_method(call, rate, size):
    simulation = Simulation(rate, size)
    call(simulation.run, 10)
    call(simulation, 10)
    call(lambda each: each.run(10), simulation)
    assert (simulation.time, len(simulation.energies)) == (30, 3)
    return sum(simulation.energies) + simulation.u[7]


def by_state(kind):
    def program(call, rate, size):
        state = kind(ops.sin(ops.arange(size) / 3))
        for _ in range(3):
            call(advance, state, rate)
        assert state.time == 30
        return (state.u**2).sum()

    return program


def by_dict(call, rate, size):
    def step(state):
        for _ in range(10):
            state["u"][1:] *= ops.cos(rate * state["v"][:-1])
            state["v"] = ops.tanh(state["v"] + state["u"])

    state = {"v": ops.ones(size), "u": ops.ones(size)}
    for _ in range(3):
        call(step, state)
    return (state["u"] * state["v"]).sum()


STATEFUL = {
    "method": by_method,
    "dataclass": by_state(Record),
    "registered": by_state(Opaque),
    "namespace": by_state(lambda u: types.SimpleNamespace(u=u, time=0)),
    "dict": by_dict,
}


@pytest.mark.parametrize("program", STATEFUL.values(), ids=STATEFUL)
def test_state_that_the_function_changes_has_the_plain_derivatives(program):
    def derivatives(call):
        slope = ops.grad(lambda rate: program(call, rate, 50))
        return slope(0.2), ops.grad(slope)(0.2)

    assert_allclose(derivatives(ops.checkpoint), derivatives(directly), 1e-12)
    assert ops.gradcheck(lambda rate: program(ops.checkpoint, rate, 50), (leaf(0.2),))


@pytest.mark.parametrize("program", STATEFUL.values(), ids=STATEFUL)
def test_only_the_states_between_calls_stay_in_memory(program, compile_mode):
    # The compiler's modules would be counted, if they loaded now.
    compile_mode("never")

    def held_after(call):
        with Allocations() as allocations:
            result = program(call, leaf(0.2), 20_000)
            fusers.evaluate(result)
        return allocations.held

    assert 3 * held_after(ops.checkpoint) < held_after(directly)


@pytest.mark.parametrize("changes", [False, True])
def test_an_object_that_is_passed_and_closed_over_is_one_object(changes):
    def program(call, x):
        state = Record(x * 2)
        scales = {id(state): 3.0}

        def step(given):
            given.time += changes
            return ops.sin(given.u * (2 + state.time) * (given is state))

        return call(step, state).sum() * scales[id(state)]

    assert_array_equal(*[ops.grad(program, 1)(call, X) for call in (ops.checkpoint, directly)])


def test_backward_sees_an_object_as_it_was():
    state = Record(leaf(X), 2)
    x, loss = state.u, ops.checkpoint(lambda state: (state.u**state.time).sum(), state)
    state.u, state.time = None, 5
    loss.backward()
    assert_allclose(x.grad, 2 * X)


def test_the_second_run_has_the_keys_of_the_first():
    with dispatch.Library("amp") as library:
        key, product = library.define_key("Narrow"), dispatch.get_op("ops::matmul")
        library.fallback(key, dispatch.fallthrough)
        library.impl(
            product,
            key,
            lambda keys, a, b: product.redispatch(keys, a.astype("f4"), b.astype("f4")),
        )

        def gradient(call, forward, backward):
            w = leaf(W)
            with forward:
                loss = call(lambda w: ops.sin(w @ w), w).sum()
            with backward:
                loss.backward()
            return w.grad

        for guards in itertools.permutations([dispatch.include(key), contextlib.nullcontext()]):
            assert_array_equal(gradient(ops.checkpoint, *guards), gradient(directly, *guards))


def test_a_small_array_of_an_object_may_change_between_calls():
    class Forced:
        def __init__(self, u):
            self.u, self.force = u, numpy.zeros(4)

        def step(self):
            self.u = ops.sin(self.u * self.force)

    def program(call, x):
        state = Forced(x)
        for force in W:
            state.force[:] = force
            call(state.step)
        return state.u.sum()

    assert_allclose(*[ops.grad(program, 1)(call, X) for call in (ops.checkpoint, directly)])


def test_a_pullback_under_vmap_gets_the_numbers_of_the_first_run():
    generator, twin = ops.random.default_rng(0), numpy.random.default_rng(0)
    _, pull = ops.vjp(lambda x: ops.checkpoint(lambda x: x * generator.random(4), x), X[0])
    slopes, draws = ops.vmap(lambda seed: (pull(seed)[0], generator.random()))(W)
    assert_allclose(slopes, W * twin.random(4))
    assert_array_equal(draws, twin.random(4))


def test_a_change_to_an_item_of_an_object_array_happens_once():
    def fn(logs, x):
        logs[0].append("ran")
        return ops.sin(x).sum()

    logs = numpy.empty(1, object)
    logs[0] = []
    assert_allclose(ops.grad(lambda x: ops.checkpoint(fn, logs, x))(X), numpy.cos(X))
    assert logs[0] == ["ran"]


INSIDE = {
    "vmap": lambda f: ops.vmap(ops.grad(f))(ops.array([0.1, 0.2])),
    "jvp": lambda f: ops.jvp(ops.grad(f), (0.2,), (1.0,)),
    "hessian": lambda f: ops.hessian(f)(0.2),
    "twice": lambda f: ops.vmap(ops.grad(ops.grad(f)))(ops.array([0.1, 0.2])),
    "batched seeds": lambda f: ops.vmap(ops.jacrev(lambda x: f(x) * X[0]))(ops.array([0.1, 0.2])),
    "beneath": lambda f: ops.grad(lambda x: ops.vmap(ops.grad(f))(x * X[2]).sum())(0.2),
    "outside": lambda f: ops.grad(lambda x: ops.vmap(f)(x * X[2]).sum())(0.2),
}


def by_closure(call, rate, size):
    """With views, nested calls and random numbers."""
    noise, u = ops.random.default_rng(0), ops.cos(rate * ops.arange(size))

    def step(h):
        return ops.tanh(h * rate + noise.normal(size=h.shape) * u[:-1])

    h = call(lambda h: call(step, call(step, h)[::-1]), u[1:])
    return (h * h).sum() + noise.random() * rate


@pytest.mark.parametrize("program", [*STATEFUL.values(), by_closure])
@pytest.mark.parametrize("transform", INSIDE.values(), ids=INSIDE)
def test_inside_another_transform_the_derivatives_are_the_plain_ones(program, transform):
    found, expected = (
        transform(lambda rate, call=call: program(call, rate, 20))
        for call in (ops.checkpoint, directly)
    )
    assert_allclose(found, expected, 1e-11)


@pytest.mark.parametrize("name", ["vmap", "jvp", "hessian"])
def test_a_gradient_inside_another_transform_keeps_only_the_states(name, compile_mode):
    compile_mode("never")

    def held_after(call):
        def loss(rate):
            with Allocations() as allocations:
                fusers.evaluate(result := by_dict(call, rate, 20_000))
            held.append(allocations.held)
            return result

        held = []
        INSIDE[name](loss)
        return held[0]

    assert 3 * held_after(ops.checkpoint) < held_after(directly)


def test_each_sample_gets_its_own_random_numbers_again():
    def slopes(call):
        noise = ops.random.default_rng(0)

        def loss(x):
            return call(lambda x: ops.sin(x * noise.normal(size=4)), x).sum()

        return ops.vmap(ops.grad(loss))(ops.ones((3, 4))), noise.random(4)

    found, expected = slopes(ops.checkpoint), slopes(directly)
    assert found[0][0, 0] != found[0][1, 0]
    assert_array_equal(ops.vstack(found), ops.vstack(expected))


def test_a_draw_with_a_tensor_for_a_parameter_is_repeated():
    def slope(call):
        noise, centres = ops.random.default_rng(0), ops.arange(4.0)
        return ops.grad(lambda x: call(lambda x: ops.sin(x * noise.normal(centres)), x).sum())(X)

    assert_array_equal(slope(ops.checkpoint), slope(directly))


def test_a_draw_in_a_replayed_trace_is_repeated():
    def slopes(call):
        noise = ops.random.default_rng(0)
        noisy = fusers.jit(lambda x: ops.sin(x * noise.normal(size=4)))
        return [ops.grad(lambda x: call(noisy, x).sum())(X) for _ in range(3)]

    assert_array_equal(slopes(ops.checkpoint), slopes(directly))
