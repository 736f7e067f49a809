from dispatch.autograd.sums cimport Sparse
from dispatch.layout cimport Layout

cdef Sparse element_piece(double number, Layout base, Py_ssize_t offset)
