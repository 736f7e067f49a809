cdef enum:
    BOOL, INT8, INT16, INT32, INT64, UINT8, UINT16, UINT32, UINT64
    FLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128
    DTYPE_COUNT

cdef Py_ssize_t itemsizes[14]
cdef tuple dtypes

cpdef int code_of(object dtype) except -1
cdef int native_code(object descr) noexcept
cdef object unholdable(object dtype)
cdef int pack(object number, int code, char* target) except -1
cdef object unpack(const char* source, int code)


cdef inline bint is_number(object value) noexcept:
    """Whether this is a Python number. NumPy's scalars are not, though some inherit from one."""
    kind = type(value)
    return kind is float or kind is int or kind is bool or kind is complex
