from cpython.object cimport Py_TYPE, PyObject, PyTypeObject
from libc.string cimport memcpy

from dispatch.data.dtypes cimport DTYPE_COUNT, FLOAT64, INT64, itemsizes

cdef extern from *:
    """
    static inline PyObject* blank_scalar(PyTypeObject* type) {
        PyObject* scalar = (PyObject*)PyObject_Malloc(type->tp_basicsize);
        return scalar ? PyObject_Init(scalar, type) : PyErr_NoMemory();
    }
    """
    object blank_scalar(PyTypeObject* kind)

# For each dtype code, NumPy's scalar type and ours.
cdef PyTypeObject* theirs[14]
cdef PyTypeObject* ours[14]


cdef inline int code_among(PyTypeObject** kinds, object item) noexcept:
    cdef int code
    if Py_TYPE(item) == kinds[FLOAT64]:
        return FLOAT64
    if Py_TYPE(item) == kinds[INT64]:
        return INT64
    for code in range(1, DTYPE_COUNT):
        if Py_TYPE(item) == kinds[code]:
            return code
    return -1


cdef inline char* data_in(object scalar) noexcept:
    return <char*><PyObject*>scalar + sizeof(PyObject)


cdef inline object filled(PyTypeObject** kinds, int code, const void* data):
    scalar = blank_scalar(kinds[code])
    if itemsizes[code] == 8:
        memcpy(data_in(scalar), data, 8)
    else:
        memcpy(data_in(scalar), data, itemsizes[code])
    return scalar
