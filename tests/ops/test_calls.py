"""Each call in tests/support/calls.txt, against NumPy and against finite differences."""

import warnings

import numpy
import pytest

import ops
from tests.support import calls
from tests.support.calls import assert_same
from tests.support.samples import assert_close, leaves

each_case = pytest.mark.parametrize("case", calls.CASES, ids=lambda case: case[:40])


def in_numpy(run, given):
    with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return leaves(run(numpy, given))


@each_case
def test_results_and_writes_are_numpys(case, compile_mode):
    compile_mode("never")
    run, used = calls.compiled(case)
    for n in (4, 600):
        given = calls.arrays(n)
        tensors = calls.as_tensors(given)
        assert_same(leaves(run(ops, tensors)), in_numpy(run, given))
        assert_same([tensors[name] for name in used], [given[name] for name in used])


@each_case
def test_numpys_own_functions_take_tensors(case):
    run, _ = calls.compiled(case)
    if case.startswith(calls.NEEDS_OPS):
        return
    want = in_numpy(run, calls.arrays(4))
    got = in_numpy(run, calls.as_tensors(calls.arrays(4)))
    for ours, theirs in zip(got, want, strict=True):
        if isinstance(theirs, numpy.ndarray | numpy.generic):
            assert_close(ours, theirs, ulps=64, cancels=True)
        else:
            assert ours == theirs


@each_case
def test_a_gradient_is_right_or_refused(case):
    """The derivative along one random direction, of one random combination of the results."""
    run, used = calls.compiled(case)
    start, rng = calls.arrays(4), numpy.random.default_rng(1)
    used = [name for name in used if start[name].dtype.char in "dD"]
    steps = {name: rng.uniform(-1, 1, start[name].shape) for name in used}
    if "z" in steps:
        steps["z"] = steps["z"] + 1j * steps["z"][::-1]
    try:
        inputs, results = calls.differentiable_results(run, used)
    except TypeError as error:
        assert "would lose the gradient" in str(error)
        return

    def moved(by):
        return in_numpy(
            run, {k: x + by * steps[k] if k in steps else x.copy() for k, x in start.items()}
        )

    for result, up, down in zip(results, moved(1e-6), moved(-1e-6), strict=True):
        if not (isinstance(result, ops.Tensor) and result.dtype.char in "dD"):
            continue
        weights = rng.uniform(0.5, 1, result.shape) * (1 + 0.5j if result.dtype.kind == "c" else 1)
        finite = numpy.isfinite(up) & (abs(up) < 1e300)
        with numpy.errstate(all="ignore"):
            want = numpy.where(finite, ((up - down) * weights).real, 0).sum() / 2e-6
        for leaf in inputs.values():
            leaf.grad = None
        if result.requires_grad:
            ops.where(finite, (result * weights).real, 0).sum().backward(retain_graph=True)
        got = sum(
            numpy.vdot(numpy.asarray(leaf.grad), steps[name]).real
            for name, leaf in inputs.items()
            if leaf.grad is not None
        )
        assert got == pytest.approx(want, rel=1e-5, abs=1e-6)
