"""Compiled functions replay on "cuda", with its own fuser."""

import numpy
import pytest

import fusers
import ops
from tests.support.functions import assert_all_equal


def update(x, w, index):
    x[1:] += x[:-1] * 2
    x[index] -= 1
    return (x[:4].T @ w[:4] + x[4:8].T @ w[4:8]).sum(0) + 0.5


def test_writes_products_and_gradients_are_those_of_the_cpu():
    compiled = fusers.jit(update)
    for seed in range(2):
        found = []
        for fn, device in ((compiled, "cuda"), (update, "cpu")):
            data = numpy.random.default_rng(seed).integers(-4, 5, (2, 9, 70)) * 1.0
            x = ops.array(data[0], device=device)
            w = ops.asarray(data[1], device=device, requires_grad=True)
            result = fn(x, w, ops.asarray([seed, 5], device=device))
            result.sum().backward()
            assert result.device == w.grad.device == device
            found.append([numpy.asarray(each) for each in (result, x, w.grad)])
        assert_all_equal(*found)
    assert compiled.hits == 1


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
def test_a_loop_over_elements_stays_python():
    def smooth(x):
        for i in range(1, len(x)):
            if x[i] > 3:
                x[i] += 0.5 * x[i - 1]

    compiled, wanted = fusers.jit(smooth), numpy.arange(12.0)
    x = ops.array(wanted, device="cuda")
    for _ in range(2):
        compiled(x)
        fusers.wait_for_compiles()
        smooth(wanted)
    assert x.tolist() == wanted.tolist()
    with pytest.raises(fusers.JitError, match="no compiled loop"):
        fusers.jit(smooth, strict=True)(x)


def test_a_failed_replay_undoes_its_writes():
    def fn(x, index):
        x[:2] += 1
        return x[index]

    compiled, x = fusers.jit(fn), ops.zeros(8, device="cuda")
    compiled(x, ops.asarray([1], device="cuda"))
    with pytest.raises(IndexError):
        compiled(x, ops.asarray([8], device="cuda"))
    assert x[:3].tolist() == [2, 2, 0]
