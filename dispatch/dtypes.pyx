"""The supported dtypes as small codes, and single elements to and from Python numbers."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

import contextvars

import numpy

from dispatch.numpy_memory import use_pool

cnp.import_array()

cdef extern from "Python.h":
    object PyContextVar_Set(object variable, object value)
    int PyContextVar_Reset(object variable, object token) except -1
    bint PyContext_CheckExact(object candidate)
    int PyContext_Enter(object context) except -1
    int PyContext_Exit(object context) except -1
    long long PyLong_AsLongLongAndOverflow(object number, int* overflow) except? -1

cdef extern from "numpy/arrayobject.h":
    int PyArray_Pack(cnp.dtype descr, void* item, object value) except -1
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)

dtypes = tuple(
    numpy.dtype(name)
    for name in "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()
)
DTYPES = dtypes

cdef int codes_by_number[32]
codes_by_number[:] = [-1] * 32
for _code, _dtype in enumerate(dtypes):
    itemsizes[_code] = _dtype.itemsize
    for _char in "?bhilqBHILQefdFD":
        if numpy.dtype(_char) == _dtype:
            codes_by_number[numpy.dtype(_char).num] = _code


cpdef int code_of(object dtype) except -1:
    """The code of a dtype-like, whatever its byte order."""
    cdef cnp.dtype descr = dtype if isinstance(dtype, cnp.dtype) else numpy.dtype(dtype)
    if 0 <= descr.type_num < 32 and codes_by_number[descr.type_num] >= 0:
        return codes_by_number[descr.type_num]
    raise TypeError(
        f"dtype {descr} ({(<object>descr).type.__name__}) is not supported; tensors hold bool, "
        "integers, float16/32/64 and complex64/128"
    )


def _quiet_setting():
    """NumPy's context variable for `errstate`, and its value with every warning off."""
    with numpy.errstate(all="ignore"):
        (setting,) = contextvars.copy_context().items()
    return setting


# Setting the variable directly costs a tenth of entering numpy.errstate.
cdef object errstate_variable, errstate_ignore
errstate_variable, errstate_ignore = contextvars.Context().run(_quiet_setting)


cdef list quiet_contexts = []


cdef object enter_quiet():
    """Turn NumPy's floating-point warnings off. The result is for `leave_quiet`."""
    return PyContextVar_Set(errstate_variable, errstate_ignore)


cdef object enter_isolated():
    """A quicker `enter_quiet`, for code that needs none of the caller's context variables.
    NumPy then also allocates from the pool."""
    if quiet_contexts:
        context = quiet_contexts.pop()
    else:
        context = contextvars.Context()
        context.run(errstate_variable.set, errstate_ignore)
        context.run(use_pool)
    PyContext_Enter(context)
    return context


cdef int leave_quiet(object token) except -1:
    if not PyContext_CheckExact(token):
        return PyContextVar_Reset(errstate_variable, token)
    PyContext_Exit(token)
    quiet_contexts.append(token)
    return 0


cdef int pack(object number, int code, char* target) except -1:
    """Store one element as NumPy's `array[i] = number` would, with the same errors."""
    cdef long long whole
    cdef int overflow
    if type(number) is float:
        if code == FLOAT64:
            (<double*>target)[0] = <double>number
            return 0
        if code == FLOAT32:
            (<float*>target)[0] = <float><double>number
            return 0
    elif type(number) is int:
        whole = PyLong_AsLongLongAndOverflow(number, &overflow)
        if not overflow and code == INT64:
            (<int64_t*>target)[0] = whole
            return 0
        if not overflow and code == FLOAT64:
            (<double*>target)[0] = <double>whole
            return 0
        if not overflow and code == FLOAT32:
            (<float*>target)[0] = <float><double>whole
            return 0
    token = enter_quiet()
    try:
        PyArray_Pack(dtypes[code], target, number)
    finally:
        leave_quiet(token)
    return 0


cdef object unpack(const char* source, int code):
    """One element as a Python number."""
    if code == FLOAT64:
        return (<const double*>source)[0]
    if code == FLOAT32:
        return (<const float*>source)[0]
    if code == INT64:
        return (<const int64_t*>source)[0]
    if code == INT32:
        return (<const int32_t*>source)[0]
    if code == BOOL:
        return source[0] != 0
    return PyArray_Scalar(<void*>source, dtypes[code], NULL).item()
