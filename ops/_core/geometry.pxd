from dispatch.data.dtypes cimport BOOL, FLOAT16
from dispatch.data.scalars cimport scalar_code
from dispatch.layout cimport Layout

cdef bint is_element_key(Layout layout, object key, Py_ssize_t* offset) noexcept
cdef Layout basic_index(Layout layout, object key, Py_ssize_t* offset, bint* is_element)
cdef Py_ssize_t whole_number(object integer) noexcept
cdef Layout flat(Py_ssize_t size, int code)
cdef Layout reversed_axes(Layout layout)
cdef bint fits(Py_ssize_t size, Py_ssize_t* dims, int ndim) noexcept
cdef Layout viewed_as(Layout layout, const Py_ssize_t* dims, int ndim)


cdef inline bint is_integer(object item) noexcept:
    """Whether it is one of Python's integers or NumPy's, and no boolean."""
    return type(item) is int or (
        type(item) is not slice and item is not None and BOOL < scalar_code(item) < FLOAT16
    )
