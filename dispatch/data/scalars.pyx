"""Scalar results on their way to the user and back.

Inside keyfuse a scalar is a 0-d tensor. It becomes a number on its way back to the user, unless it
needs a gradient, is on another device, or is under a trace or a user's key. That number is of one
of the classes of scalar_types.pyx, or is one of NumPy's two booleans.
"""

from cpython.object cimport Py_TYPE
from libc.string cimport memcpy

from dispatch.tools.attending cimport is_waived
from dispatch.tools.callers cimport caller_takes_numbers
from dispatch.data.dtypes cimport BOOL, COMPLEX128, FLOAT64, itemsizes
from dispatch.data.scalar_memory cimport code_among, data_in, filled, ours, theirs
from dispatch.state cimport CPU
from dispatch.storage cimport Value, ready, scalar_value
from dispatch.tensor cimport current, keys_of, may_shortcut, wrap

import numpy

cdef object false = numpy.False_, true = numpy.True_


cdef int scalar_code(object item) noexcept:
    """The dtype code of one of our scalars or NumPy's, or -1."""
    if Py_TYPE(item) == ours[FLOAT64]:
        return FLOAT64
    if type(item) is int or type(item) is float or isinstance(item, Tensor):
        return -1
    if Py_TYPE(item) == ours[COMPLEX128]:
        return COMPLEX128
    cdef int code = code_among(ours, item)
    if code < 0:
        code = BOOL if item is true or item is false else code_among(theirs, item)
    return code


cpdef bint is_own_scalar(object item) noexcept:
    return code_among(ours, item) >= 0


cdef char* scalar_data(object scalar) noexcept:
    return data_in(scalar)


cdef object new_scalar(const char* data, int code):
    if code == BOOL:
        return true if data[0] else false
    return filled(ours, code, data)


cpdef object own_scalar(object item):
    """Ours in place of one of NumPy's scalars. Anything else stays."""
    cdef int code = code_among(theirs, item)
    return item if code < 0 else filled(ours, code, scalar_data(item))


cpdef Tensor boxed(object scalar):
    """One of our scalars or NumPy's as a scalar tensor on the host. Anything else gives None."""
    cdef int code = scalar_code(scalar)
    if code < 0:
        return None
    cdef Value value = scalar_value(code)
    memcpy(value.data, scalar_data(scalar), itemsizes[code])
    return wrap(value, value.layout, True)


cdef object number_of(Tensor tensor):
    cdef Value value = ready(current(tensor).value)
    return new_scalar(value.data, value.layout.code)


cpdef object as_numbers(object result, int depth=1):
    """A result with numbers for the scalars that can be, through `depth` levels of containers."""
    if isinstance(result, Tensor):
        # Arithmetic on a number reaches no key, and a tracer has a key like a user's.
        if (<Tensor>result).scalar and (
            may_shortcut(keys_of(<Tensor>result), CPU, 0) or is_waived(keys_of(<Tensor>result), 0)
        ):
            return number_of(<Tensor>result)
        return result
    kind = type(result)
    if not depth or not isinstance(result, (tuple, list, dict)):
        return result
    items = None
    old = result.values() if isinstance(result, dict) else result
    for place, item in enumerate(old):
        number = as_numbers(item, depth - 1)
        if number is not item:
            items = items or list(old)
            items[place] = number
    if items is None:
        return result
    if isinstance(result, dict):
        result = result.copy()
        result.update(zip(list(result), items))
        return result
    return kind(*items) if hasattr(kind, "_fields") else kind(items)


cdef object returned_to_user(object result):
    """`as_numbers`, unless the caller is keyfuse itself, or wants arrays."""
    if isinstance(result, Tensor) and not (<Tensor>result).scalar:
        return result
    return as_numbers(result) if caller_takes_numbers() else result
