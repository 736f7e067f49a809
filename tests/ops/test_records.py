"""What holds for every operator, tried on the samples of its record."""

from collections import Counter

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch import DispatchKey
from dispatch.operators import call_arranged
from dispatch.tensor import is_scalar
from tests.ops.records import ALL, Maker, all_records
from tests.support import samples
from tests.support.samples import assert_close, describe, expected_of, leaves, mapped, on_device

PACKAGES = ("dispatch", "functionalize", "fusers", "ops")
OPTIONAL_KEYS = ("InplaceOrView", "Functionalize", "Autograd", "Fusion")
# One dtype of each kind, for tests that do not depend on the width.
KINDS = ("bool", "int16", "float32", "complex128")


def each_record(condition=lambda record: True):
    chosen = [record for record in all_records() if condition(record)]
    return pytest.mark.parametrize("record", chosen, ids=lambda record: record.name)


def valid_samples(record, dtypes=ALL, **options):
    """The samples that the reference accepts, with what it gives for each."""
    for dtype in [each for each in record.dtypes if each in dtypes] or record.dtypes[:1]:
        for sample in record.make(dtype, **options):
            if not isinstance(expected := expected_of(record, sample), Exception):
                yield sample, expected


def forms_of(op):
    return [form for form in dispatch.all_ops() if form.pure is op]


@pytest.fixture(autouse=True)
def first_tier(compile_mode):
    compile_mode("never")


def test_every_operator_has_one_record():
    built_in = {op for op in dispatch.all_ops() if op.name.partition("::")[0] in PACKAGES}
    derived = {op for op in built_in if op.pure} | {op.functional for op in built_in}
    counts = Counter(record.op for record in all_records())
    assert sorted(op.name for op in built_in - derived if counts[op] != 1) == []


@each_record()
@pytest.mark.parametrize("large", [False, True], ids=["at_once", "deferred"])
def test_values_are_the_references(record, large):
    samples.check_values(record, large=large)


@each_record()
@pytest.mark.parametrize("key", OPTIONAL_KEYS)
def test_values_are_the_same_with_a_key_excluded(record, key):
    dtypes = [each for each in KINDS if each in record.dtypes] or record.dtypes[:1]
    with dispatch.exclude(getattr(DispatchKey, key)):
        samples.check_values(record, dtypes=dtypes)
        samples.check_values(record, dtypes=dtypes[-2:], large=True)


@each_record(lambda record: record.op.is_fusable)
def test_operands_may_be_pending(record):
    for sample, _ in valid_samples(record, KINDS, large=True):
        ready = call_arranged(record.op, on_device(sample))
        pending = call_arranged(record.op, mapped(ops.copy, on_device(sample), ops.Tensor))
        assert_close(pending, ready, label=describe(record, sample), exact=True)


@each_record(lambda record: record.op.pointwise)
def test_small_and_large_calls_give_equal_bits(record):
    for sample, (want, _) in valid_samples(record, large=True):
        if all(numpy.shape(each) in (want.shape, ()) for each in sample):
            whole = record.op(*on_device(sample))
            parts = [
                record.op(*on_device(mapped(lambda x, part=part: x[part] if x.ndim else x, sample)))
                for part in numpy.array_split(numpy.arange(len(want)), 3)
            ]
            joined = numpy.concatenate([numpy.asarray(each) for each in parts])
            assert_close(joined, whole, label=describe(record, sample), exact=True)


@pytest.mark.parametrize("dtype", ALL)
def test_both_tiers_give_equal_bits(dtype, compile_mode):
    """All the operators read the same operands, so that they share one compiled loop."""
    make = Maker(dtype, large=True)
    grids = numpy.meshgrid(make.special(), make.special())
    x, y = (numpy.concatenate([grid.ravel(), make(make.n)]) for grid in grids)
    calls = [
        (record, sample)
        for record in all_records()
        if record.op.pointwise and dtype in record.dtypes
        for sample in dict.fromkeys(
            operands[: len(record.op.schema.arguments)] for operands in ("xyx", "x2y")
        )
        if not isinstance(expected_of(record, operands_of(sample, x, y)), Exception)
    ]
    results = []
    for mode in ("never", "wait"):
        compile_mode(mode)
        fusers.reset_stats()
        tensors = on_device((x, y))
        results.append([record.op(*operands_of(sample, *tensors)) for record, sample in calls])
        fusers.evaluate()
    assert fusers.stats().compiled_launches or dtype.startswith("complex")
    for (record, sample), first, second in zip(calls, *results, strict=True):
        assert_close(second, first, label=f"{record.name}({', '.join(sample)})", exact=True)


@each_record(lambda record: record.op.is_fusable and not record.op.pointwise)
def test_both_tiers_give_equal_bits_when_fused_with_arithmetic(record, compile_mode):
    sample, _ = next(valid_samples(record, ["float32"], large=True))
    results = []
    for mode in ("never", "wait"):
        compile_mode(mode)
        fusers.reset_stats()
        args = mapped(lambda x: x * x + x, on_device(sample), ops.Tensor)
        results.append(numpy.asarray(call_arranged(record.op, args)))
    assert fusers.stats().compiled_launches
    assert_close(*results, exact=True)


def operands_of(letters, x, y):
    return tuple({"x": x, "y": y, "2": 2}[letter] for letter in letters)


@each_record(lambda record: forms_of(record.op))
def test_in_place_and_out_forms_store_the_result_in_a_view(record):
    tried = set()
    for form in forms_of(record.op):
        for sample, (want, _) in valid_samples(record, (*KINDS, "float64"), smooth=True):
            want, args = numpy.asarray(want), list(on_device(sample))
            base = ops.zeros((2, *want.shape), want.dtype)
            view = base[1, ...]
            if form.target:
                args.append(view)
            elif isinstance(args[0], ops.Tensor) and args[0].layout == view.layout:
                view[...], args[0] = args[0], view
            else:
                continue
            assert call_arranged(form, tuple(args)) is view
            stacked = numpy.stack([numpy.zeros_like(want), want])
            assert_close(base, stacked, record.ulps, record.cancels, describe(record, sample))
            tried.add(form)
    assert tried


@each_record(lambda record: record.op.is_mutable and record.op.functional)
def test_functional_forms_give_the_new_values_and_write_nothing(record):
    for sample, (_, after) in valid_samples(record, KINDS):
        args = on_device(sample)
        results = leaves(call_arranged(record.op.functional, args))
        marked = zip(record.op.schema.arguments, after, strict=True)
        written = leaves([arg for argument, arg in marked if argument.is_written])
        for result, want in zip(results[: len(written)], written, strict=True):
            assert_close(result, want, record.ulps, record.cancels, describe(record, sample))
        for tensor, array in zip(leaves(args), leaves(sample), strict=True):
            if isinstance(tensor, ops.Tensor):
                assert_close(tensor, array)


@each_record(lambda record: record.meta)
def test_meta_predicts_the_real_result(record):
    def summary(result):
        return [
            (each.shape, each.dtype, is_scalar(each), each.base is None)
            + ((samples.moving_strides(each),) if record.strides and each.size else ())
            for each in leaves(result)
            if isinstance(each, ops.Tensor)
        ]

    for sample, _ in valid_samples(record, (*KINDS, "uint64", "float16")):
        marked = zip(record.op.schema.arguments, on_device(sample, "meta"), strict=True)
        args = tuple("meta" if argument.type == "Device" else arg for argument, arg in marked)
        predicted = call_arranged(record.op, args)
        assert all(each.device == "meta" for each in leaves(predicted) if hasattr(each, "layout"))
        real = call_arranged(record.op, on_device(sample))
        assert summary(predicted) == summary(real), describe(record, sample)


@each_record()
def test_behaviour_follows_the_schema(record):
    for sample, _ in valid_samples(record, ["float32"], smooth=True):
        named = dict(
            zip([each.name for each in record.op.schema.arguments], on_device(sample), strict=True)
        )
        dispatch.opcheck(record.op, (), named, checks=["schema", "kernels", "inverse"])


@each_record(lambda record: not record.op.is_mutable)
def test_a_write_to_a_result_reaches_the_argument_only_through_a_view(record):
    for sample, _ in valid_samples(record, ["float32"], smooth=True):
        args = on_device(sample)
        for result in leaves(call_arranged(record.op, args)):
            if isinstance(result, ops.Tensor) and samples.is_writable(result):
                result[...] = 1
        want, after = expected_of(record, sample)
        if record.op.is_view and samples.is_writable(result):
            want[...] = 1
        else:
            after = sample
        for tensor, array in zip(leaves(args), leaves(after), strict=True):
            if isinstance(tensor, ops.Tensor):
                assert_close(tensor, array, label=describe(record, sample))


def is_inexact(item):
    return any(getattr(each, "dtype", numpy.dtype(int)).kind in "fc" for each in leaves(item))


def has_gradients(record):
    return any(
        is_inexact(want) and is_inexact(sample)
        for sample, (want, _) in valid_samples(record, ["float64", "complex128"], smooth=True)
    )


@each_record(has_gradients)
def test_first_and_second_derivatives_match_finite_differences(record):
    def call(*args):
        return call_arranged(record.op, args)

    for sample, (want, _) in valid_samples(record, ["float64", "complex128"], smooth=True):
        if not (is_inexact(want) and is_inexact(sample)):
            continue
        if record.differentiable:
            assert ops.gradcheck(call, on_device(sample), order=2), describe(record, sample)
        else:
            with pytest.raises(NotImplementedError, match="derivative"):
                ops.gradcheck(call, on_device(sample))


@pytest.mark.parametrize(
    ("record", "point"),
    [
        pytest.param(record, point, id=f"{record.name}-{place}")
        for record in all_records()
        for place, point in enumerate(record.points)
    ],
)
def test_derivatives_are_right_at_special_points(record, point):
    point.check(lambda *args: call_arranged(record.op, args), record.reference)


@each_record(lambda record: record.bad)
def test_bad_input_raises_at_the_call_names_the_operator_and_writes_nothing(record):
    for kind, sample in record.bad:
        args = on_device(sample)
        with pytest.raises(kind, match=record.op.schema.name):
            call_arranged(record.op, args)
        for tensor, array in zip(leaves(args), leaves(sample), strict=True):
            if isinstance(tensor, ops.Tensor):
                assert_close(tensor, array)


@each_record(lambda record: record.op.is_view or record.op.is_mutable or forms_of(record.op))
def test_no_view_or_mutating_operator_passes_functionalize(record):
    sample, (want, _) = next(valid_samples(record, ["float64", "int64"], smooth=True))
    args = mapped(lambda each: each[...], on_device(sample), ops.Tensor)
    out = ops.zeros((2, *numpy.shape(want)), want.dtype)[1, ...]
    with dispatch.record(below=DispatchKey.Functionalize) as calls:
        call_arranged(record.op, args)
        for form in forms_of(record.op):
            if form.target:
                call_arranged(form, (*args, out))
            elif args[0].layout == out.layout:
                call_arranged(form, args)
    assert calls
    assert [call.op for call in calls if call.op.is_view or call.op.is_mutable] == []
