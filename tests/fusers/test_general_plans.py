"""Work that keeps its structure and changes its sizes shares plans, and keeps its bits."""

import numpy
import pytest

import fusers
import ops
from fusers.common.deferring import thresholds
from fusers.common.deferring.specialisations import forget_plans
from tests.support.fusion import bits, random_tensors


def plans_for(step, sizes):
    """How many plans the sizes need together. Each must give the bits that it gives alone."""
    forget_plans()
    fusers.reset_stats()
    together = [step(size) for size in sizes]
    plans = fusers.stats().plans
    for size, found in list(zip(sizes, together, strict=True))[:: len(sizes) // 20 + 1]:
        forget_plans()
        assert step(size) == found, size
    return plans


def test_trailing_submatrices_share_a_plan(compile_mode):
    def eliminate(a):
        for k in range(110):
            a[k + 1 :, k + 1 :] -= (a[k + 1 :, k] / a[k, k])[:, None] * a[k, k + 1 :]
        return bits(a)

    (x,), (array,) = random_tensors((250, 250))
    compile_mode("never")
    fusers.reset_stats()
    assert eliminate(x) == eliminate(array)
    assert fusers.stats().plans <= 3 and fusers.stats().launches <= 2 * 110


def test_selections_of_rows_share_plans(compile_mode):
    (x, key), (array, keys) = random_tensors((3000, 20), (3000,))

    def step(bound):
        rows, wanted = x[key < bound], array[keys < bound]
        found = ((rows - rows.mean(axis=0)) ** 2).sum(axis=1)
        assert numpy.allclose(found, ((wanted - wanted.mean(axis=0)) ** 2).sum(axis=1))
        return bits(found)

    compile_mode("never")
    assert plans_for(step, numpy.quantile(keys, numpy.linspace(0.35, 0.65, 40))) <= 4


def test_the_work_on_a_growing_stack_is_fused(compile_mode):
    (x,), (array,) = random_tensors((700, 40))
    compile_mode("never")
    stack = x[:520].copy()
    for n in range(520, 700):
        if n == 600:
            fusers.reset_stats()
        stack = ops.concatenate([stack, (x[:n] * 2)[-1:]])
        found = ops.maximum((stack - x[n]) * (stack + 1) / 3, stack).max(axis=1)
        rows = numpy.concatenate([array[:520], array[519:n] * 2])
        assert bits(found) == bits(numpy.maximum((rows - array[n]) * (rows + 1) / 3, rows).max(1))
    assert fusers.stats().plans == 0 and fusers.stats().launches <= 4 * 100


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_reductions_keep_their_trees_across_the_sizes_where_those_change(
    dtype, threads, compile_mode, monkeypatch
):
    """One plan serves 65 to 127 columns, of which a stage folds from 63 down to 32 rows."""
    (x,), (array,) = random_tensors((2100, 260), dtype=dtype)

    def step(shape):
        part, wanted = (each[: shape[0], : shape[1]] for each in (x, array))
        twice = part + part
        centred = twice - twice.max(axis=1)[:, None]
        found = centred.sum(axis=0), (centred * 3).T.sum(axis=0), (part * 2).min(axis=0)
        fusers.evaluate(found)
        assert bits(found[2]) == bits((wanted * 2).min(axis=0))
        return [bits(each) for each in (*found, (part * part).sum())]

    monkeypatch.setattr(thresholds.current, "at_once", 0)
    monkeypatch.setattr(thresholds.current, "lone_elements", 0)
    compile_mode("never")
    rows = [33, 40, 62, 128, 129, 255, 1030, 2000]
    before = fusers.get_num_threads()
    fusers.set_num_threads(threads)
    try:
        for columns in (65, 66, 100, 127), (128, 129, 255):
            assert plans_for(step, [(n, k) for n in rows[:6] for k in columns][:19]) <= 8
            assert plans_for(step, [(n, k) for n in rows[6:] for k in columns]) <= 4
    finally:
        fusers.set_num_threads(before)


def test_a_size_that_keeps_coming_back_gets_a_plan_of_its_own(compile_mode):
    (x,), _ = random_tensors((400, 400))
    compile_mode("never")
    for n in 300, 301, 302:
        fusers.evaluate(x[:n] * 2 + 1)
    fusers.reset_stats()
    for _ in range(200):
        fusers.evaluate(x[:302] * 2 + 1)
    assert fusers.stats().plans == 1
