"""The supported dtypes as small codes, and single elements to and from Python numbers."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t

from dispatch.kernels.errstate cimport enter_quiet, leave_quiet

import numpy

cnp.import_array()

cdef extern from "Python.h":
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


class Unholdable(TypeError):
    """Data that no tensor can hold. A function of NumPy's namespace leaves the call to NumPy."""


cpdef int code_of(object dtype) except -1:
    """The code of a dtype-like."""
    # NumPy refuses its own arrays, but would take a tensor for the `dtype` that it has.
    if not isinstance(dtype, (cnp.dtype, type, str)) and hasattr(dtype, "__array_function__"):
        raise TypeError("an array is not a dtype; pass its .dtype")
    cdef cnp.dtype descr = dtype if isinstance(dtype, cnp.dtype) else numpy.dtype(dtype)
    cdef int code = native_code(descr)
    if code < 0 or not cnp.PyArray_ISNBO(descr.byteorder):
        raise unholdable(descr)
    return code


cdef int native_code(object descr) noexcept:
    """The code that a dtype would have in the machine's byte order, or -1."""
    cdef int number = (<cnp.dtype>descr).type_num
    return codes_by_number[number] if 0 <= number < 32 else -1


cdef object unholdable(object dtype):
    return Unholdable(
        f"dtype {dtype.str} ({dtype.type.__name__}) is not supported; tensors hold bool, integers, "
        "float16/32/64 and complex64/128, in the machine's byte order"
    )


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
        if code == COMPLEX128:
            (<double*>target)[0], (<double*>target)[1] = <double>number, 0
            return 0
    elif type(number) is int:
        whole = PyLong_AsLongLongAndOverflow(number, &overflow)
        if not overflow and code == INT64:
            (<int64_t*>target)[0] = whole
            return 0
        if not overflow and code == FLOAT64:
            (<double*>target)[0] = <double>whole
            return 0
        if not overflow and code == COMPLEX128:
            (<double*>target)[0], (<double*>target)[1] = <double>whole, 0
            return 0
        if not overflow and code == FLOAT32:
            (<float*>target)[0] = <float><double>whole
            return 0
        if not overflow and code == INT32 and whole == <int32_t>whole:
            (<int32_t*>target)[0] = <int32_t>whole
            return 0
        if not overflow and (code == UINT8 or code == INT8) and 0 <= whole < 128:
            target[0] = <char>whole
            return 0
    elif type(number) is bool and code == BOOL:
        target[0] = number is True
        return 0
    elif type(number) is complex and code == COMPLEX128:
        (<double*>target)[0], (<double*>target)[1] = (<complex>number).real, (<complex>number).imag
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
