"""Threads, tasks and generators get right values, and their modes stay their own."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import functionalize
import fusers
import ops
from tests.support.programs import run_program
from tests.support.workloads import compute, polynomial


def together(function, count=4):
    """Start on all threads at once, and have Python switch between them as often as it can."""
    barrier = threading.Barrier(count)
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda k: (barrier.wait(), function(k))[1], range(count)))


def modes():
    return ops.is_grad_enabled(), functionalize.is_enabled()


def test_threads_run_one_loop_while_it_changes_tier(sandbox):
    def scenario():
        def work(_):
            for _ in range(4):
                compute(size=1 << 19)
            fusers.wait_for_compiles()
            compute(size=1 << 19)

        together(work, 6)
        assert fusers.stats().compiles == 1 and fusers.stats().compiled_launches >= 6

    sandbox.run(scenario, KEYFUSE_NUM_THREADS=3)


def test_threads_read_one_pending_tensor_which_is_computed_once(sandbox):
    def scenario():
        data = numpy.linspace(0, 1, 1 << 18)
        for _ in range(20):
            x = polynomial(ops.array(data))
            fusers.reset_stats()
            for result in together(lambda _, x=x: numpy.asarray(x)):
                assert numpy.array_equal(result, polynomial(data))
            assert fusers.stats().launches == 1

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_threads_run_unrelated_programs(sandbox):
    def scenario():
        def work(first):
            for seed in range(first, 60, 4):
                got, wanted = run_program(ops, seed), run_program(numpy, seed)
                for mine, theirs in zip(got[0] + got[1], wanted[0] + wanted[1], strict=True):
                    assert numpy.array_equal(numpy.asarray(mine), theirs), seed

        together(work)

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.parametrize("guard", ["fusers.enabled", "fusers.disabled", "functionalize.disabled"])
def test_threads_that_write_different_rows_of_one_tensor_lose_nothing(sandbox, guard):
    def scenario(guard):
        def work(out, row):
            with eval(guard)():
                for _ in range(40):
                    out[row] += 1
                    out[row, ::2] = out[row, ::2] * 1 + 1
                    out[row, [0, 1]] += 1
                    out[row, 3] = out[row, 3] + 1

        for size in (4, 600, 40_000):
            out = ops.zeros((4, size))
            together(lambda row, out=out: work(out, row))
            expected = numpy.zeros((4, size))
            work(expected, 0)
            assert (numpy.asarray(out) == expected[0]).all(), (size, out)

    sandbox.run(scenario, guard, KEYFUSE_COMPILE="never")


def test_reading_a_view_does_not_disturb_a_plan_that_another_thread_is_running(sandbox):
    def scenario():
        data, ones = numpy.arange(4e6).reshape(4000, 1000), ops.ones(1 << 20)
        for delay in range(8):
            view = ops.array(data)[:, ::4]
            # Two launches, and the view is an input of the second.
            result = view + (ops.sin(ops.tan(ones)) > 0).sum()
            wait = (0, delay / 2000)
            got = together(
                lambda k, x=(result, view), t=wait: time.sleep(t[k]) or x[k].__array__(), 2
            )
            assert numpy.array_equal(got[0], data[:, ::4] + ones.size)

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_threads_differentiate_with_shared_weights(sandbox):
    def scenario():
        weights = ops.arange(3000.0) * 2

        def work(k):
            for _ in range(30):
                gradient = ops.grad(lambda w: (w[1:] * w[1:] * k).sum())(weights)
                assert numpy.array_equal(numpy.asarray(gradient), numpy.arange(3000.0) * 4 * k)

        together(work)

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_threads_that_run_backward_into_one_leaf_lose_no_gradient(sandbox):
    def scenario():
        weights = ops.asarray(numpy.ones(40_000), requires_grad=True)
        together(lambda _: [(weights * 2).sum().backward() for _ in range(300)])
        assert (numpy.asarray(weights.grad) == 2400).all(), weights.grad

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


def test_modes_do_not_leak_between_threads_tasks_or_generators(sandbox):
    def scenario():
        guards = [ops.no_grad(), functionalize.disabled(), fusers.disabled()]
        expected = [(False, True), (True, False), (True, True)]

        def steps(k):
            for _ in range(50):
                assert modes() == expected[k]
                assert (ops.ones(3, "f8") * leaf).requires_grad == expected[k][0]
                yield

        def thread(k):
            assert modes() == (True, True)
            with guards[k]:
                for _ in steps(k):
                    time.sleep(0)

        async def task(k):
            with guards[k]:
                for _ in steps(k):
                    await asyncio.sleep(0)

        async def tasks():
            await asyncio.gather(*map(task, range(3)))

        leaf = ops.asarray(2.0, requires_grad=True)
        with ops.no_grad():
            together(thread, 3)
        asyncio.run(tasks())
        for _ in zip(*[guards[k](steps)(k) for k in range(3)], strict=True):
            assert modes() == (True, True)

    sandbox.run(scenario)
