"""A tensor as an array, for NumPy's conversions. It is Cython so that it leaves no frame between
the conversion and the library that asked for it."""

from dispatch.data.sharing cimport can_lend, lend, read_only_copy
from dispatch.storage cimport cpu
from dispatch.tensor cimport needs_gradient, read

import sys

import numpy

from dispatch.autograd.escapes import note_read
from dispatch.tools.callers import calling_module


cdef bint pandas_wants_copy() except -1:
    """From version 3, a Series or an Index copies an array, but keeps what it makes of anything
    else. So it is given the copy that it would have made."""
    if not str(calling_module()).startswith("pandas.core."):
        return False
    return int(sys.modules["pandas"].__version__.partition(".")[0]) >= 3


cpdef object exported(Tensor tensor):
    """The tensor as NumPy gets it: its own memory if that can be lent, else a read-only copy."""
    cdef bint is_for_table = pandas_wants_copy()
    if tensor.place is cpu and can_lend(tensor) and not is_for_table:
        return lend(tensor)
    if needs_gradient(tensor):
        note_read(tensor)
    if is_for_table:
        return numpy.array(read(tensor))
    return read_only_copy(tensor) if tensor.place is cpu else read(tensor)
