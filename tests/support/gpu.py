"""Compares results on "cuda" with NumPy's, with many samples to a kernel."""

import dataclasses

import numpy
import pytest

import fusers
import ops
from dispatch.operators import call_arranged
from dispatch.storage import get_device
from tests.support import samples

# One of each way in which the generated code treats a dtype.
DTYPE_CLASSES = (
    "bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64",
    "complex64", "complex128",
)  # fmt: skip
# These add up in an order of their own, and are allowed the error of a matrix product. The emulator
# has NumPy's routines in place of the libraries, so there they are held to the record.
BY_LIBRARIES = (
    "bincount", "interp", "solve", "inv", "cholesky", "det", "slogdet", "svdvals", "pinv", "lstsq",
    "fft", "ifft", "rfft", "irfft",
)  # fmt: skip
# Each library picks the signs of these factors for itself, but their product is the same.
PRODUCTS = {
    "eigh": lambda values, vectors: vectors * values[..., None, :] @ vectors.mT,
    "qr": numpy.matmul,
    "svd": lambda u, values, vh: (
        u[..., : values.shape[-1]] * values[..., None, :] @ vh[..., : values.shape[-1], :]
    ),
}


def is_emulated():
    return hasattr(get_device("cuda").cupy, "machine")


def on_gpu(record):
    if record.name == "argsort":
        return dataclasses.replace(record, reference=lambda x, axis, _: x.argsort(axis, "stable"))
    if record.name == "convolve" or (record.name in BY_LIBRARIES and not is_emulated()):
        return dataclasses.replace(record, ulps=64, cancels=True)
    return record


def tolerance(record, dtype):
    """As docs/cuda.md states. The reference has an error of its own, so 4 ULP is doubled."""
    if numpy.dtype(dtype).kind == "c":
        return max(record.ulps, 16)
    return record.ulps and max(record.ulps, 8)


def start(record, sample, ulps):
    if record.name not in PRODUCTS or is_emulated():
        return samples.start(record, sample, "cuda", ulps)
    results = call_arranged(record.op, samples.on_device(sample, "cuda"))

    def check():
        both = list(map(numpy.asarray, results)), record.reference(*sample)
        unsigned = [[*map(abs, factors), PRODUCTS[record.name](*factors)] for factors in both]
        for got, wanted in zip(*unsigned, strict=True):
            samples.assert_close(got, wanted, 64, cancels=True)

    return results, check


def check_records(records, dtypes, large=False):
    """Returns how many results were compared. All are queued before the first is read."""
    started = [
        start(record, sample, tolerance(record, dtype))
        for record in map(on_gpu, records)
        for dtype in dtypes
        if dtype in record.dtypes
        for sample in record.make(dtype, large)
    ]
    fusers.evaluate()
    for _, check in started:
        check()
    return sum(len(results) for results, _ in started)


def check_refusals(record):
    for kind, sample in record.bad:
        if record.name == "arange":
            sample = (*sample[:-1], "cuda")
        with pytest.raises(kind, match=record.op.schema.name):
            call_arranged(record.op, samples.on_device(sample, "cuda"))


def agree(program, *arrays, ulps=0):
    """Run `program(xp, *arrays)` both ways, and compare its results and its arguments."""
    tensors = [ops.asarray(each, device="cuda") for each in arrays]
    arrays = [each.copy("K") for each in arrays]
    results = program(ops, *tensors)
    with numpy.errstate(all="ignore"):
        expected = program(numpy, *arrays)
    fusers.evaluate(results)
    for got, wanted in zip([*results, *tensors], [*expected, *arrays], strict=True):
        assert got.device == "cuda"
        samples.assert_close(got, wanted, ulps)
