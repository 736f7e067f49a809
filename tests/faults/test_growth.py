"""Long runs stay flat, and large arrays stay right."""

import gc
import sys

import numpy
import pytest

import fusers
import ops
from dispatch.memory import pool_usage
from fusers.common.deferring.specialisations import forget_plans
from fusers.cpu.routine import routine_for
from tests.support.workloads import compute, memory


def growth(step, first, then):
    """The bytes that the process gains in `then` steps, after `first` steps to settle."""
    for k in range(first):
        step(k)
    before = memory("VmRSS")
    for k in range(first, first + then):
        step(k)
    return memory("VmRSS") - before


@pytest.mark.unsanitized
def test_million_steps_that_are_never_read_keep_memory_flat(sandbox):
    def scenario():
        x = ops.zeros(600)

        def step(_):
            nonlocal x
            x = x + 1

        assert growth(step, 100_000, 900_000) < 8 << 20
        assert (numpy.asarray(x) == 1_000_000).all()
        fusers.wait_for_compiles()
        assert fusers.stats().compiles <= 5 and fusers.stats().plans <= 10

    sandbox.run(scenario)


@pytest.mark.unsanitized
def test_pending_work_does_not_hoard_large_inputs(sandbox):
    def scenario():
        total, batch = ops.zeros(1 << 19), numpy.ones(1 << 19)
        before = memory("VmHWM")
        for _ in range(300):
            total = total + batch
        assert (numpy.asarray(total) == 300).all()
        assert memory("VmHWM") - before < 100 << 20

    sandbox.run(scenario, KEYFUSE_COMPILE="never")


@pytest.mark.unsanitized
def test_thousands_of_shapes_share_one_compile_and_bounded_caches(sandbox):
    def scenario():
        assert growth(lambda k: compute(size=3000 - k), 1000, 1400) < 2 << 20
        assert fusers.stats().compiles == 1

    sandbox.run(scenario, KEYFUSE_COMPILE="wait")


def test_thousand_scalar_values_share_one_plan_and_one_compile(sandbox):
    def scenario():
        data = numpy.linspace(0, 1, 2000)
        x = ops.array(data)
        for k in numpy.linspace(-3, 3, 1000).tolist():
            assert numpy.array_equal(numpy.asarray(x * k + (k - 1)), data * k + (k - 1))
        assert fusers.stats().compiles == 1 and fusers.stats().plans == 1

    sandbox.run(scenario, KEYFUSE_COMPILE="wait")


def test_loops_that_are_forgotten_are_unloaded(sandbox):
    def scenario():
        for _ in range(30):
            compute()
            forget_plans()
            routine_for.cache_clear()
        compute()
        gc.collect()
        with open("/proc/self/maps") as lines:
            assert sum("r-xp" in line and "memfd:keyfuse" in line for line in lines) == 1

    sandbox.run(scenario, KEYFUSE_COMPILE="wait")


def test_long_backward_graph_is_run_and_freed_without_recursion(sandbox):
    def scenario():
        sys.setrecursionlimit(150)
        x = ops.asarray(1.0, requires_grad=True)
        for run_backward in (False, True):
            y = x
            for _ in range(100_000):
                y = y * 1.0 + x
            if run_backward:
                y.backward()
        del y
        assert x.grad == 100_001 and pool_usage()[0] == 0

    sandbox.run(scenario)


@pytest.mark.unsanitized
def test_array_of_more_than_two_billion_elements(sandbox):
    def scenario():
        rows, columns = 32_771, 65_537
        pattern = (numpy.arange(columns) % 5).astype("int8")
        marks = (numpy.arange(rows) % 3).astype("int8")
        x = (ops.array(marks)[:, None] + ops.array(pattern)).reshape(-1)
        assert x.size > 2**31 + 200_000
        fusers.evaluate(x)
        x = x * 2 + 1
        fusers.evaluate(x)
        x[2**31 + 5] = 100
        x[-70_000::2] -= 1
        last = (marks[-1] + pattern) * 2 + 1
        last[1::2] -= 1
        assert numpy.array_equal(numpy.asarray(x[-columns:]), last)
        assert x[[2**31 + 5]].item() == x.max() == 100
        x[2**31 + 5] = (marks[(2**31 + 5) // columns] + pattern[(2**31 + 5) % columns]) * 2 + 1
        x[-70_000::2] += 1
        sums = numpy.asarray(x.reshape(rows, columns).sum(axis=0))
        assert numpy.array_equal(sums, (marks.sum() + pattern.astype(int) * rows) * 2 + rows)
        assert (x > 0).sum() == x.size and fusers.stats().compiled_launches

    sandbox.run(scenario, KEYFUSE_COMPILE="wait")
