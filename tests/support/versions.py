"""For the few tests whose oracle changes between NumPy's releases."""

import numpy
import pytest

NUMPY = tuple(map(int, numpy.__version__.split(".")[:2]))
DLPACK_WRITES = numpy.from_dlpack(numpy.zeros(1)).flags.writeable
writes_through_dlpack = pytest.mark.skipif(
    not DLPACK_WRITES, reason="this NumPy makes all that comes by DLPack read-only"
)
# What NumPy's arrays list only to say that it has gone, or will go.
REMOVED_METHODS = {"itemset", "newbyteorder", "ptp", "tostring"}
