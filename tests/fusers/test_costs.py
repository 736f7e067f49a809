"""Plans and memory follow the work that a program does."""

import random

import numpy
import pytest

import fusers
import ops
from fusers.common.planning import rows
from tests.support.allocations import Allocations
from tests.support.workloads import memory


def plans_of(program):
    fusers.evaluate()
    fusers.reset_stats()
    got = numpy.asarray(program(ops))
    count = fusers.stats().plans
    assert numpy.array_equal(got, program(numpy))
    return count


@pytest.mark.parametrize(("is_regular", "least", "most"), [(False, 0, 1), (True, 1, 4)])
def test_a_long_stretch_of_small_work_is_planned_only_if_it_comes_back(
    is_regular, least, most, compile_mode
):
    def program(xp):
        rng, x, y = random.Random(0), xp.ones(1000), xp.ones(1000)
        for step in range(20_000):
            if step % 2 if is_regular else rng.random() < 0.5:
                x += 0.01 * y
            else:
                y -= 0.01 * x
        return x

    compile_mode("never")
    assert least <= plans_of(program) <= most


def test_unrelated_loops_are_not_tried_beside_each_other(monkeypatch, compile_mode):
    tried, can_take = [], rows._Run.can_take
    monkeypatch.setattr(rows._Run, "can_take", lambda *args: tried.append(1) or can_take(*args))
    compile_mode("never")
    sums = [ops.ones((2, 200_000 + size)).sum(1) for size in range(50)]
    fusers.evaluate(sums)
    assert [each[0] for each in sums] == list(range(200_000, 200_050)) and len(tried) < 100


def test_many_rolls_are_not_all_stored_at_once(compile_mode):
    def blur(xp, x):
        return sum(xp.roll(xp.roll(x, i, 0), j, 1) for i in range(-3, 4) for j in range(-3, 4))

    compile_mode("never")
    data = numpy.arange(1e6).reshape(1000, 1000)
    x = ops.array(data)
    with Allocations() as allocations:
        fusers.evaluate(blurred := blur(ops, x))
    assert numpy.array_equal(blurred, blur(numpy, data)) and allocations.peak < 12 * x.nbytes


@pytest.mark.unsanitized
def test_large_zeros_take_memory_only_where_they_are_written():
    # A block of this size that has been used, and is kept for reuse, would not do.
    fusers.evaluate(ops.ones((30_000, 84, 84), "u1"))
    before, frames = memory("VmRSS"), ops.zeros((30_000, 84, 84), "u1")
    frames[5] = 7
    assert frames[:9].sum() == 7 * 84 * 84 and memory("VmRSS") - before < frames.nbytes // 8
    assert frames.sum() == 7 * 84 * 84
    assert numpy.signbit(numpy.asarray(ops.full(1 << 23, -0.0))).all()


def test_backward_keeps_one_copy_of_an_array_until_it_changes():
    def loss(x, matrix):
        for step in range(40):
            matrix[0, 0] = 1 + step // 20
            x = matrix @ x
        return x[0]

    with Allocations() as allocations:
        slope = ops.grad(loss)(numpy.ones(300), numpy.eye(300))
    assert slope[0] == 2**20 and allocations.peak < 5 * 8 * 300**2


def test_a_few_elements_of_shared_memory_are_read_where_they_are():
    array = numpy.arange(1e6)
    shared = ops.asarray(array)
    with Allocations() as allocations:
        assert (shared.item(3), str(shared)) == (3, str(array)) and "999" in repr(shared)
    assert allocations.peak < array.nbytes // 8


def test_einsum_takes_hundreds_of_operands():
    vectors = [numpy.array([1.0, 2.0, 0.5])] * 200
    assert ops.einsum(",".join("i" * 200), *vectors, optimize=True) == 2.0**200


@pytest.mark.parametrize("width", [200, 2000])
def test_backward_keeps_the_rows_of_a_growing_table_once(width):
    def loss(xp, w):
        table = xp.zeros((100, width), w.dtype)
        table[0] = w
        for row in range(1, len(table)):
            table[row] = xp.tanh(w * ((table[:row] @ table[row - 1]) @ table[:row]) / (row * width))
        total = table.sum()
        table[5:9] = 0
        return total + table[::7].sum()

    w, direction = numpy.random.default_rng(0).uniform(1, 3, (2, width))
    with Allocations() as allocations:
        slope = numpy.asarray(ops.grad(loss, 1)(ops, w))
    assert slope @ direction == pytest.approx(loss(numpy, w + 1e-30j * direction).imag * 1e30)
    assert allocations.peak < 30 * 100 * w.nbytes


@pytest.mark.parametrize("order", ["C", "F"])
def test_adding_columns_at_repeated_places_has_numpys_bits(order):
    rng = numpy.random.default_rng(0)
    rows, columns = rng.integers(-4, 4, (30, 1)), rng.integers(0, 5, 20)
    values, wanted = numpy.asarray(rng.normal(size=(9, 30, 20)), order=order), numpy.ones((9, 4, 5))
    got = ops.array(wanted)
    for xp, table in ((ops, got), (numpy, wanted)):
        xp.add.at(table, (slice(None), rows, columns), values)
    assert numpy.array_equal(got, wanted)
