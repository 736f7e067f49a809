cimport cython
from cpython.object cimport PyObject

cdef enum:
    MAX_RANK = 64


@cython.final
cdef class Layout:
    cdef readonly int ndim, code
    cdef readonly Py_ssize_t itemsize, size
    cdef readonly bint dense, contiguous
    cdef Py_ssize_t* dims
    cdef Py_ssize_t* steps
    cdef Py_ssize_t room[8]

    cdef Layout finish(self)
    cdef void extent(self, Py_ssize_t* low, Py_ssize_t* high) noexcept
    cdef void sort_axes(self, int* order) noexcept
    cdef int stretch(self, Layout target, Py_ssize_t* steps) except -1
    cpdef Layout compact(self, int code=*)
    cpdef bint overlaps_itself(self) except -1


@cython.final
@cython.no_gc
cdef class Region:
    cdef readonly Layout base, view
    cdef readonly Py_ssize_t offset

    cpdef bint is_whole(self) noexcept
    cpdef bint is_in_whole_elements(self) noexcept


cdef tuple scalar_layouts

cdef Layout blank(int ndim, int code)
cdef Layout ordered(int ndim, const Py_ssize_t* dims, const int* order, int code)
cdef Layout broadcast(PyObject** layouts, int count, int code)
cdef void vote_order(PyObject** layouts, int count, int ndim, int* order) noexcept
cdef Region make_region(Layout base, Layout view, Py_ssize_t offset)
cdef bint translate(
    Layout view, Py_ssize_t offset, Layout base, const Py_ssize_t* target,
    Py_ssize_t* steps, Py_ssize_t* start,
) noexcept


cdef inline bint same_shape(Layout a, Layout b) noexcept:
    cdef int axis
    if a is b:
        return True
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.dims[axis] != b.dims[axis]:
            return False
    return True


cdef inline bint same_layout(Layout a, Layout b) noexcept:
    """Whether both put each element at the same address."""
    cdef int axis
    if a is b:
        return True
    if a.code != b.code or not same_shape(a, b):
        return False
    for axis in range(a.ndim):
        if a.steps[axis] != b.steps[axis] and a.dims[axis] > 1:
            return a.size == 0
    return True


cdef inline Py_ssize_t* put_layout(Py_ssize_t* word, Layout layout) noexcept:
    """Write words that are equal for the same layouts, and return where they end."""
    cdef int axis
    word[0] = layout.ndim << 8 | layout.code
    for axis in range(layout.ndim):
        word[1 + 2 * axis] = layout.dims[axis]
        word[2 + 2 * axis] = layout.steps[axis] if layout.dims[axis] > 1 else 0
    return word + 1 + 2 * layout.ndim
