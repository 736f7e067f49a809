cimport cython

from dispatch.autograd.node cimport Edge, Lean, Node
from dispatch.layout cimport Layout
from dispatch.tensor cimport Tensor


cdef class Sparse:
    cdef public Py_ssize_t size

    cpdef Tensor total(self, Tensor dense, list parts, Layout layout)


@cython.final
@cython.no_gc
cdef class Total:
    cdef Tensor dense
    # In place of `dense`, while a lean node has the sum of doubles.
    cdef double number
    cdef bint is_number
    cdef list parts
    cdef Py_ssize_t held

    cdef int add(self, object gradient, Layout layout) except -1
    cdef int add_number(self, double number) except -1
    cdef bint as_number(self) noexcept
    cdef int as_tensor(self) except -1
    cdef Tensor take(self, Layout layout)


@cython.final
cdef class Sums:
    cdef size_t serial
    # The total of a node with one result, and a list of them for any other.
    cdef dict totals
    # The nodes from which no edge leads on to a target.
    cdef set useless

    cdef Total total_for(self, Node node, int output)
    cdef bint is_wanted(self, Node node) except -1
    cdef int send(self, Edge edge, object gradient) except -1
    cdef int send_number(self, Node node, int output, double number) except -1
    cdef bint take_own(self, Lean node, double* number) noexcept
    cdef bint take_number(self, Lean node, double* number) except -1
    cdef list take(self, Node node)


cdef Tensor fitted(Tensor gradient, Layout layout)
cdef Tensor double_tensor(double number)
