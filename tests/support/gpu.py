"""Runs the operator records on "cuda", with many samples to a kernel."""

import numpy

import fusers
from tests.support import samples

# One of each way in which the generated code treats a dtype.
DTYPE_CLASSES = (
    "bool", "int8", "uint16", "int32", "int64", "uint64", "float16", "float32", "float64",
    "complex64", "complex128",
)  # fmt: skip


def tolerance(record, dtype):
    """As docs/cuda.md states. The reference has an error of its own, so 4 ULP is doubled."""
    if numpy.dtype(dtype).kind == "c":
        return max(record.ulps, 16)
    return record.ulps and max(record.ulps, 8)


def check_records(records, dtypes, large=False):
    """Returns how many results were compared. All are queued before the first is read."""
    started = [
        samples.start(record, sample, "cuda", tolerance(record, dtype))
        for record in records
        for dtype in dtypes
        if dtype in record.dtypes
        for sample in record.make(dtype, large)
    ]
    fusers.evaluate()
    for _, check in started:
        check()
    return sum(len(results) for results, _ in started)
