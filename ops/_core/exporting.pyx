"""A tensor as an array, for NumPy's conversions. It is Cython so that it leaves no frame between
the conversion and the library that asked for it."""

from dispatch.data.dtypes cimport BOOL
from dispatch.data.sharing cimport can_lend, lend, read_only_copy
from dispatch.storage cimport cpu
from dispatch.tensor cimport needs_gradient, read

import sys

import numpy

from dispatch.autograd.escapes import note_read
from dispatch.tools.callers import calling_module
from dispatch.tools.instructions import users_action

cdef frozenset TABLE_MAKERS = frozenset(
    f"pandas.core.{name}" for name in ("frame", "indexes.base", "internals.construction", "series")
)


cdef object apparent_class(Tensor tensor):
    """What `isinstance` falls back on. pandas' constructors heed `copy=`, and keep the shape and
    dtype of what is empty, only for an array. Nor is anything else a matrix to a frame's operators,
    or a column to `set_index`. So a tensor passes for an array there, and nowhere else: the code
    beneath is compiled, and needs a real one."""
    if tensor.layout.ndim and calling_module() in TABLE_MAKERS:
        code = sys._getframe().f_code
        if "copy" in code.co_varnames or code.co_name in ("_align_for_op", "set_index"):
            return numpy.ndarray
    return type(tensor)


cpdef object exported(Tensor tensor):
    """The tensor as NumPy gets it: its own memory if that can be lent, else a read-only copy."""
    if not tensor.layout.size and tensor.layout.ndim > 1 and tensor.layout.code == BOOL:
        if users_action() in ("BINARY_SUBSCR", "[]"):
            raise IndexError(
                "NumPy takes an empty mask that is no array for integers; index with "
                "numpy.asarray(mask), or index ops.asarray(array)"
            )
    if tensor.place is cpu and can_lend(tensor):
        return lend(tensor)
    if needs_gradient(tensor):
        note_read(tensor)
    # A table keeps what it gets, and may be written.
    if str(calling_module()).startswith("pandas.core."):
        return numpy.array(read(tensor))
    return read_only_copy(tensor) if tensor.place is cpu else read(tensor)
