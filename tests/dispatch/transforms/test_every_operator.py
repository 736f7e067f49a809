"""Each operator's record, and each call of the namespace, under `vmap` and `jvp`."""

import numpy
import pytest

import ops
from dispatch.operators import call_arranged
from tests.ops.records import Maker, all_records
from tests.support import calls
from tests.support.samples import describe, expected_of, leaves, mapped
from tests.support.transforming import (
    Ragged,
    assert_transposes,
    check_jvp,
    check_vmap,
    choices_of,
    is_inexact,
)

each_record = pytest.mark.parametrize("record", all_records(), ids=lambda record: record.name)


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")


def arrays_of(sample):
    return [each for each in leaves(sample) if isinstance(each, numpy.ndarray)]


def as_function(record, sample):
    def call(*tensors):
        given = iter(tensors)
        return call_arranged(record.op, mapped(lambda _: next(given), sample))

    return call


def is_valid(record, sample):
    return not isinstance(expected_of(record, sample), Exception)


def batches_of(record, dtypes):
    """Three samples at a time, which differ only in their arrays' values."""
    for dtype in [each for each in dtypes if each in record.dtypes] or record.dtypes[:1]:
        versions = [record.samples(Maker(dtype, smooth=True, seed=seed)) for seed in range(3)]
        for samples in zip(*versions, strict=True):
            arrays = [arrays_of(sample) for sample in samples]
            shapes = {tuple([each.shape for each in row]) for row in arrays}
            if arrays[0] and len(shapes) == 1 and all(is_valid(record, x) for x in samples):
                yield samples[0], arrays


def check_or_refused(function, arrays, chosen, label):
    try:
        check_vmap(function, arrays, chosen, label)
    except Ragged as ragged:
        function, args = ragged.args
        with pytest.raises(ops.BatchError, match="vmap"):
            function(*args)


@each_record
def test_vmap_of_an_operator_equals_a_loop(record):
    for sample, arrays in batches_of(record, ["float64", "int16", "complex128"]):
        for chosen in choices_of(len(arrays[0])):
            label = f"{describe(record, sample)} over {chosen}"
            check_or_refused(as_function(record, sample), arrays, chosen, label)


@each_record
def test_jvp_of_an_operator_matches_finite_differences(record):
    for sample, (arrays, *_) in batches_of(record, ["float64", "complex128"]):
        results = [x for x in leaves(expected_of(record, sample)[0]) if hasattr(x, "dtype")]
        if not any(map(is_inexact, results)) or not any(map(is_inexact, arrays)):
            continue
        if record.differentiable:
            check_jvp(as_function(record, sample), arrays, describe(record, sample))
        else:
            with pytest.raises(NotImplementedError, match="derivative"):
                check_jvp(as_function(record, sample), arrays)


def case_function(case):
    run, used = calls.compiled(case)
    return lambda *tensors: run(ops, dict(zip(used, tensors, strict=True))), used


def score(function):
    def total(*tensors):
        results = [x for x in leaves(function(*tensors)) if hasattr(x, "dtype") and is_inexact(x)]
        return sum([ops.nansum(ops.sin(x.real + 2 * x.imag)) for x in results], ops.zeros(()))

    return total


def each_case(condition=lambda case: True):
    chosen = [case for case in calls.CASES if calls.compiled(case)[1] and condition(case)]
    return pytest.mark.parametrize("case", chosen, ids=lambda case: case[:60])


def converts(case):
    """Whether a case turns an array into Python's own numbers, bytes or text."""
    return any(
        x in case for x in ("tobytes", "bytes(", "k[0] :", "round(v[0])", "* k.max()", "tolist")
    )


def batch_for(used):
    return [[calls.arrays(4, seed)[name] for name in used] for seed in (7, 8, 9)]


def gradient_of(case):
    """The case as a function, that of its score's gradient, and the names of their arguments. None
    if it has no gradient."""
    function, used = case_function(case)
    arrays = batch_for(used)[0]
    slope = ops.grad(score(function), [k for k, x in enumerate(arrays) if is_inexact(x)])
    try:
        found = slope(*map(ops.array, arrays))
    except (TypeError, NotImplementedError):
        return None
    return (function, slope, used) if any(each.any() for each in found) else None


@each_case(lambda case: not converts(case))
def test_vmap_of_a_call_equals_a_loop(case):
    function, used = case_function(case)
    check_or_refused(function, batch_for(used), range(len(used)), case)


@each_case(converts)
def test_a_sample_cannot_become_a_python_value(case):
    function, used = case_function(case)
    with pytest.raises(ops.BatchError, match="is being read"):
        check_vmap(function, batch_for(used), range(len(used)))


@each_case(lambda case: not converts(case))
def test_what_has_a_gradient_has_a_tangent_and_a_gradient_for_each_sample(case):
    if (found := gradient_of(case)) is None:
        return
    function, slope, used = found
    arrays = batch_for(used)
    if "eigh(m + z" in case:
        with pytest.raises(numpy.linalg.LinAlgError, match="phase of a complex vector"):
            assert_transposes(function, arrays[0])
    elif "f" not in used:
        assert_transposes(function, arrays[0], case)
    if "repeat(v, k)" in case:
        with pytest.raises(ops.BatchError, match="shapes"):
            check_vmap(slope, arrays, range(len(used)))
    else:
        check_vmap(slope, arrays, range(len(used)), case)
