"""No function of the namespace leaves a value frozen in a trace, forward or backward."""

import warnings

import numpy
import pytest

import fusers
import ops
from tests.support import calls
from tests.support.samples import assert_close, leaves
from tests.support.untraced import expected_hits


def gradient_or_refusal(leaf):
    try:
        return leaf.grad
    except ops.LostGradientError:
        return "refused"


def outcome(fn, used, size, seed, differentiable):
    given = calls.arrays(size, seed)
    inputs = [
        ops.array(given[name], requires_grad=differentiable and given[name].dtype.kind in "fc")
        for name in used
    ]
    args = [each.copy() for each in inputs]
    try:
        results = leaves(fn(*args))
        parts = [x for x in results if isinstance(x, ops.Tensor) and x.requires_grad]
        if parts:
            sum(abs(part).sum() for part in parts).backward()
    except (TypeError, NotImplementedError) as error:
        if not differentiable:
            raise
        return [type(error)], []
    return [*results, *args], [*map(gradient_or_refusal, inputs)]


def exactly(value):
    if isinstance(value, ops.Tensor):
        return value.dtype, value.shape, value.requires_grad, numpy.asarray(value).tobytes()
    return repr(value)


@pytest.mark.parametrize("case", calls.CASES, ids=lambda case: case[:40])
def test_a_second_call_on_other_values_is_the_plain_functions(case, compile_mode):
    compile_mode("never")
    run, used = calls.compiled(case)

    def plain(*args):
        return run(ops, dict(zip(used, args, strict=True)))

    for size, differentiable in ((600, False), (4, True)):
        compiled = fusers.jit(plain)
        for seed in (7, 8):
            expected, expected_grads = outcome(plain, used, size, seed, differentiable)
            with warnings.catch_warnings(action="ignore", category=fusers.JitWarning):
                values, grads = outcome(compiled, used, size, seed, differentiable)
            assert list(map(exactly, values)) == list(map(exactly, expected))
            for got, wanted in zip(grads, expected_grads, strict=True):
                assert type(got) is type(wanted)
                if isinstance(got, ops.Tensor):
                    assert_close(got, numpy.asarray(wanted), 64, cancels=True)
        assert compiled.hits == expected_hits(case, differentiable), compiled.debug_info()
