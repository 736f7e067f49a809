"""The NumPy-style namespace and whole programs, under `default_device("cuda")`."""

import os
import warnings

import numpy
import pytest

import ops
from benchmarks.programs.__main__ import PROGRAMS, source
from tests.support import calls
from tests.support.samples import assert_close, leaves

# A kernel takes the emulator a tenth of a second to build, so it has a sample of the cases.
EVERY = 12 if os.getenv("KEYFUSE_TEST_CUDA") == "emulator" and not os.getenv("EVERY_CASE") else 1
CASES = [case for case in calls.CASES if not case.startswith("bytes(")]
each_case = pytest.mark.parametrize("case", CASES[::EVERY], ids=lambda case: case[:40])


def test_the_buffer_protocol_is_refused():
    with pytest.raises(BufferError, match="no memory on the host"):
        bytes(ops.ones(3, device="cuda"))


def test_fromiter_keeps_the_device_and_gradient_of_its_items():
    x = ops.asarray([1.0, 2.0], device="cuda", requires_grad=True)
    (ops.fromiter(x, float) ** 2).sum().backward()
    assert x.grad.tolist() == [2, 4]


@each_case
@pytest.mark.parametrize("n", [4, 600])
def test_results_and_writes_are_numpys(case, n):
    run, used = calls.compiled(case)
    given = calls.arrays(n)
    with ops.default_device("cuda"):
        tensors = calls.as_tensors(given)
        got = [*leaves(run(ops, tensors)), *map(tensors.get, used)]
    with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        want = [*leaves(run(numpy, given)), *map(given.get, used)]
    for place, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if isinstance(theirs, numpy.ndarray | numpy.generic):
            assert_close(ours, theirs, 64, cancels=True, label=f"result {place}")
        else:
            assert ours == theirs, place


def gradients(case, device):
    run, used = calls.compiled(case)
    start = calls.arrays(4)
    used = [name for name in used if start[name].dtype.char in "dD"]
    with ops.default_device(device):
        inputs, results = calls.differentiable_results(run, used)
        for result in results:
            if isinstance(result, ops.Tensor) and result.requires_grad:
                weights = ops.linspace(0.5, 1, result.size).reshape(result.shape)
                ops.where(abs(result) < 1e300, (result * weights).real, 0).sum().backward(
                    retain_graph=True
                )
    return [0.0 if leaf.grad is None else leaf.grad for leaf in inputs.values()]


@each_case
def test_gradients_are_those_of_the_cpu(case):
    for ours, theirs in zip(gradients(case, "cuda"), gradients(case, "cpu"), strict=True):
        numpy.testing.assert_allclose(ours, theirs, 1e-5, 1e-6)


@pytest.mark.parametrize("name", list(PROGRAMS)[::EVERY])
def test_a_program_gives_numpys_result(name):
    def result(module):
        namespace = {}
        exec(source(name, module), namespace)
        return namespace["main"](steps=3)

    with ops.default_device("cuda"):
        found = result("ops")
    assert found == pytest.approx(result("numpy"), rel=1e-10)
