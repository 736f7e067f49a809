"""Runs an operator record's samples on any device, and compares the results with its reference."""

import warnings

import numpy
import pytest

import ops
from dispatch.operators import call_arranged
from dispatch.tensor import is_readonly, is_scalar

REFUSALS = (TypeError, ValueError, OverflowError, IndexError)


def mapped(function, item, kind=numpy.ndarray):
    """`item`, with `function` applied to each array in it."""
    if type(item) in (tuple, list):
        return type(item)(mapped(function, each, kind) for each in item)
    return function(item) if isinstance(item, kind) else item


def leaves(item):
    if isinstance(item, tuple | list):
        return [leaf for each in item for leaf in leaves(each)]
    return [item]


def is_like(ours, theirs):
    """Whether we give a number where NumPy does, and a tensor for its array."""
    if not isinstance(theirs, numpy.generic):
        return isinstance(ours, ops.Tensor) and not is_scalar(ours)
    if isinstance(ours, ops.Tensor):
        return is_scalar(ours) and (ours.requires_grad or ours.device != "cpu")
    return isinstance(ours, numpy.generic)


def on_device(sample, device="cpu"):
    return mapped(lambda array: ops.array(array, device=device), sample)


def describe(record, sample):
    return f"{record.name}{mapped(lambda array: f'{array.dtype}{list(array.shape)}', sample)}"


def expected_of(record, sample):
    """The reference's result and the arguments afterwards, or the exception that it raises."""
    args = mapped(lambda array: array.copy("K"), sample)
    try:
        with numpy.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            return record.reference(*args), args
    except REFUSALS as error:
        return error


def bits(array):
    """The elements as integers, with every NaN made the same."""
    array = numpy.array(array, order="C", ndmin=1)
    if array.dtype.kind in "fc":
        array = array.view(array.real.dtype)
        array[numpy.isnan(array)] = numpy.nan
    return array.view(f"u{array.itemsize}")


def assert_close(got, want, ulps=0, cancels=False, label="", exact=False):
    """Complex arithmetic is allowed 4 units in the last place, unless `exact`."""
    with ops.no_grad():
        got, want = numpy.asarray(got), numpy.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype), label
    if got.tobytes() == want.tobytes():
        return
    if want.dtype.kind == "c" and not exact:
        ulps = max(ulps, 4)
    if not ulps or want.dtype.kind not in "fc":
        assert numpy.array_equal(bits(got), bits(want)), f"{label}\n{got!r}\n{want!r}"
        return
    limits, finite = numpy.finfo(want.dtype), numpy.isfinite(want)
    with numpy.errstate(all="ignore"):
        got, want = (each.astype(numpy.result_type(each, float)) for each in (got, want))
        size = abs(want[finite]).max(initial=1) if cancels else abs(want)
        allowed = ulps * numpy.maximum(size * float(limits.eps), float(limits.smallest_subnormal))
        same = (got == want) | (numpy.isnan(got) & numpy.isnan(want))
        wrong = ~(same | (finite & (abs(got - want) <= allowed)))
    assert not wrong.any(), f"{label} at {numpy.argwhere(wrong)[:5]}\n{got[wrong]}\n{want[wrong]}"


def is_writable(tensor):
    return not is_readonly(tensor) and not tensor.layout.overlaps_itself()


def moving_strides(array):
    return [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]


def assert_matches(record, got, want, label, ulps=None):
    assert len(leaves(got)) == len(leaves(want)), label
    for tensor, array in zip(leaves(got), leaves(want), strict=True):
        if not isinstance(tensor, ops.Tensor):
            assert tensor == array, label
            continue
        host = tensor.to_device("cpu")
        assert_close(host, array, record.ulps if ulps is None else ulps, record.cancels, label)
        if record.strides:
            assert is_scalar(tensor) == isinstance(array, numpy.generic), label
            assert not array.size or moving_strides(tensor) == moving_strides(array), label


def start(record, sample, device="cpu", ulps=None):
    """Call the operator without reading anything. Returns its results, and a function that checks
    them, so that many calls can share one loop."""
    label, expected = describe(record, sample), expected_of(record, sample)
    args = on_device(sample, device)
    if isinstance(expected, Exception):
        with pytest.raises(next(kind for kind in REFUSALS if isinstance(expected, kind))):
            call_arranged(record.op, args)
            pytest.fail(f"{label} should raise {expected!r}")
        return [], lambda: None
    result = call_arranged(record.op, args)

    def check():
        assert_matches(record, result, expected[0], label, ulps)
        for tensor, array in zip(leaves(args), leaves(expected[1]), strict=True):
            if isinstance(tensor, ops.Tensor):
                allowed = (record.ulps if ulps is None else ulps) * record.op.is_mutable
                assert_close(tensor.to_device("cpu"), array, allowed, record.cancels, label)

    return [each for each in leaves(result) if isinstance(each, ops.Tensor)], check


def check_values(record, device="cpu", dtypes=None, large=False, ulps=None):
    """Compare every sample's result with the reference's. `ulps` overrides the record's."""
    computed = 0
    chosen = [dtype for dtype in record.dtypes if dtypes is None or dtype in dtypes]
    for dtype in chosen:
        for sample in record.make(dtype, large):
            results, check = start(record, sample, device, ulps)
            check()
            computed += len(results)
    assert computed or dtypes is not None, f"the reference of {record.name} refuses every sample"
