"""Under `jit`, users' kernels and rules run as often as in the plain function, and in order."""

import contextlib
import itertools

import numpy
import pytest

import dispatch
import ops
from dispatch import DispatchKey
from tests.support.scenarios import Scenarios, check, data, outcome

scenario = Scenarios()


@contextlib.contextmanager
def user_operator(schema, function, key=DispatchKey.CPU, **rules):
    with dispatch.Library("demo") as lib:
        op = lib.define(schema, **rules)
        lib.impl(op, key, function)
        yield op


@scenario(hits=2)
def a_mutating_kernel_runs_for_each_of_two_equal_calls(jit):
    numbers = itertools.count()
    with user_operator("shake_(Tensor(a!) x) -> ()", lambda x: x.fill(next(numbers))) as shake_:

        def fn(x):
            a, b = x.copy(), x.copy()
            shake_(a), shake_(b)
            return a, b

        f = jit(fn)
        yield f(data(2)), f(data(2)), f(data(2))


@scenario(hits=2)
def a_failure_repeats_no_kernel_and_no_draw(jit):
    calls, generator = [], ops.random.default_rng(0)

    def checked(x):
        calls.append(x.tolist())
        if x[0] > 50:
            raise OverflowError
        return x + len(calls)

    with user_operator("checked(Tensor x) -> Tensor", checked) as op:

        def fn(x, index):
            x[1:] += generator.integers(0, 9, 2)
            x[2] = op(x)[index][0]
            return op(x * 10)

        f, x = jit(fn), ops.zeros(3)
        for first, index in [(0, 0), (1, 1), (2, 7), (6, 0), (60, 0), (3, 2)]:
            x[0] = first
            yield outcome(lambda index=index: f(x, ops.array([index]))), x, calls


@scenario(hits=0, warning="not given")
def a_kernel_sees_the_writes_to_a_tensor_that_it_closes_over(jit):
    bias = ops.zeros(2)
    with user_operator("biased(Tensor x) -> Tensor", lambda x: x + bias.to_numpy()) as op:
        f = jit(lambda x: (bias.add_(1), op(x))[1])
        yield f(data(2)), f(data(2)), f(data(2))


@scenario(hits=0, warning="makes the view")
def a_kernel_places_a_view_on_each_call(jit):
    schema = "slot(Tensor(a) x, Tensor at) -> Tensor(a)"
    with user_operator(schema, lambda x, at: x[int(at) :][:2]) as slot:
        f, ring = jit(lambda ring, at: slot(ring, at).add_(1)), ops.zeros(6)
        yield [f(ring, ops.array(at)) for at in (0, 2, 4)], ring


@scenario(hits=2)
def a_kernel_for_autograd_is_traced(jit):
    def straight_through(keys, x):
        return x + (op.redispatch(keys, x) - x).detach()

    schema, rule = "rounded(Tensor x) -> Tensor", lambda xp, x: xp.round(x)
    with user_operator(schema, straight_through, DispatchKey.Autograd, kernel=rule) as op:
        f = jit(lambda x: (op(x) * x).sum())
        yield [ops.value_and_grad(f)(data(3, seed=seed)) for seed in range(3)]


@scenario(hits=3)
def a_derivative_reads_its_closure_on_each_backward(jit):
    schema, slope = "bend(Tensor x) -> Tensor", 1.0
    with user_operator(schema, numpy.negative, derivative=lambda grad: grad * slope) as op:
        f = jit(lambda x: op(x).sum())
        for slope in (1.0, 1.0, 1.0, 2.0):  # noqa: B007
            yield ops.grad(f)(data(2))


@pytest.mark.parametrize(("run", "hits", "warning"), scenario)
def test_jit_changes_nothing(run, hits, warning, recwarn):
    check(run, hits, warning, recwarn)
