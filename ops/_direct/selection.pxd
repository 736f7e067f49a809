cimport cython

from dispatch.layout cimport Layout
from dispatch.memory cimport Buffer
from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor

cdef enum:
    MOST_AXES = 8
    # The GIL is held, and each place takes a word of memory.
    MOST_ELEMENTS = 1 << 20
    # A mask that picks single elements takes none.
    MOST_MASKED = 1 << 22


@cython.final
@cython.no_gc
cdef class Selection:
    # What the arrays pick: `count` offsets, in C order of their common shape.
    cdef Buffer offsets
    # In place of those, a mask that picks single elements, which are `mask_step` bytes apart.
    cdef Value mask
    cdef Py_ssize_t mask_step
    cdef Py_ssize_t count
    cdef int rank
    cdef Py_ssize_t shape[MOST_AXES]
    # The block that the rest of the key leaves at each of them, from byte `start`.
    cdef Py_ssize_t start, block_size
    cdef int ndim
    cdef Py_ssize_t dims[MOST_AXES]
    cdef Py_ssize_t steps[MOST_AXES]
    # How many of the block's axes come before those of the arrays, in the result.
    cdef int before

    cdef bint add_axis(self, Py_ssize_t size, Py_ssize_t step) noexcept
    cdef bint add_mask(self, Value mask, Layout layout, int axis) except -1
    cdef int list_offsets(self) except -1
    cdef void move_masked(
        self, char* data, char* items, Py_ssize_t stride, int itemsize, bint picks
    ) noexcept
    cdef bint add_indices(self, list arrays, const int* axes, Layout layout) except -1
    cdef Layout result_layout(self, int code)


cdef Selection selection_of(Tensor tensor, object key, bint waits)
cdef Py_ssize_t count_set(const char* mask, Py_ssize_t size) noexcept
cdef Value positions_set(const char* mask, Py_ssize_t size)
