cimport cython


@cython.final
cdef class Thresholds:
    cdef public Py_ssize_t soft_limit, hard_limit, dead_bytes, cached_bytes
    cdef public Py_ssize_t max_plans, restless_misses, free_operators, lone_elements, at_once
    cdef public Py_ssize_t fixed_size, worth_a_lookup, worth_a_thread, piece, smallest_piece, slice


cdef Thresholds thresholds
