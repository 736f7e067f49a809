"""The code that is generated for a long body stays short."""

import random

import numpy

import fusers
import ops
from tests.support.fusion import bits, random_tensors


def generated_loops(x):
    return str(fusers.explain(x)).count("cdef public void")


def time_steps(np, x, noise):
    for step, row in enumerate(noise):
        plus = np.maximum(x, 0)
        x = x + (0.5 - plus) / (step + 2) + np.sqrt(plus) * row
    return x


def test_the_steps_of_a_time_loop_share_their_code(compile_mode):
    _, (x, noise) = random_tensors((5000,), (40, 5000))
    compile_mode("wait")
    rows = [ops.array(row) for row in noise]
    result = time_steps(ops, ops.array(x), rows)
    assert generated_loops(result) == 1
    fusers.reset_stats()
    assert bits(result) == bits(time_steps(numpy, x, noise))
    assert fusers.stats().compiled_launches == fusers.stats().launches == 1


def test_only_part_of_a_long_body_that_never_repeats_is_generated(compile_mode, monkeypatch):
    def tangle(np, x, y):
        choose = random.Random(0).choice
        for _ in range(240):
            x = choose([np.add, np.subtract, np.maximum, np.minimum])(x, y)
        return x

    _, (x, y) = random_tensors((5000,), (5000,))
    monkeypatch.setattr("fusers.cpu.lowering._MOST_GENERATED", 50)
    compile_mode("wait")
    result = tangle(ops, ops.array(x), ops.array(y))
    assert 1 <= generated_loops(result) <= 3
    fusers.reset_stats()
    assert bits(result) == bits(tangle(numpy, x, y))
    assert fusers.stats().compiled_launches == 1
