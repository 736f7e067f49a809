cimport cython

from fusers.cpu.program cimport Code, InnerLoop

cdef enum:
    CHUNK_SIZE = 4096  # the most elements that are folded at once

ctypedef void (*RowFold)(const char*, Py_ssize_t, Py_ssize_t, char*) noexcept nogil
ctypedef void (*Mend)(const char*, Py_ssize_t, Py_ssize_t, Py_ssize_t, char*, char*) noexcept nogil
ctypedef int (*AddRows)(const char*, Py_ssize_t, Py_ssize_t, char*, int, char*, int) noexcept nogil
ctypedef void (*Join)(const char*, Py_ssize_t, char*, char*) noexcept nogil

# How an operand's tile is found. The numbers match `Reach` in stages.py.
cdef enum Reach:
    FIXED, FLAT, ROW, MOVED, CHUNK

cdef struct Operand:
    int slot, itemsize
    Reach reach
    bint reads, writes
    Py_ssize_t offset, row_step
    Py_ssize_t* strides

# After its first three, the fields are those of `Folding`.
cdef struct Fold:
    int source, slot, itemsize
    InnerLoop combine
    void* data
    RowFold over_rows
    Mend mend
    AddRows add_rows
    Join join
    bint in_order
    int parts

# Contiguous memory that a later stage or block will want, to be fetched while this one computes.
cdef struct Ahead:
    int slot, itemsize
    Py_ssize_t offset

cdef struct Shape:
    int ndim, operand_count, fold_count, ahead_count, widest
    # Whether a tile stays within one row, and whether also no operand is moved.
    bint by_rows, in_place
    Py_ssize_t* dims
    Operand* operands
    Fold* folds
    Ahead ahead[4]
    # A reduction takes (outer, reduced, inner) to (outer, spans, inner), `span` rows at a time.
    Py_ssize_t outer, reduced, inner, span, spans, columns
    # The independent pieces of work, and how many elements each has.
    Py_ssize_t units, unit_size

# One thread's view of a launch.
cdef struct Lane:
    char** slots
    char** registers
    char* scratch


@cython.final
cdef class Stage:
    cdef Shape shape
    cdef readonly object routine

    cdef void measure(self) noexcept
    cdef list numbers(self)
    cdef bint note_run(self, char** addresses, int count) except -1
    cdef Py_ssize_t scratch_bytes(self, const Code* code) noexcept


cpdef Py_ssize_t count_spans(Py_ssize_t reduced, Py_ssize_t inner) noexcept
cdef Fold make_fold(int source, int slot, int itemsize, object folding) except *
cdef void set_split(Shape* shape, Py_ssize_t outer, Py_ssize_t reduced, Py_ssize_t inner) noexcept
cdef void run_units(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil
