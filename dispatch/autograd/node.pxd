cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout
from dispatch.operators cimport Operator


@cython.final
cdef class Formula:
    cdef object function
    cdef tuple slots
    cdef bint is_partial


@cython.final
cdef class Derivative:
    cdef list formulas, positions
    cdef Formula joint


cdef class Node


@cython.final
cdef class Edge:
    cdef readonly Node node
    cdef readonly int output
    # Which argument this is, and which item of it if the argument is a list; else -1.
    cdef readonly int position, item
    # The length of that list.
    cdef int length
    cdef readonly Layout layout


@cython.trashcan(True)
cdef class Node:
    cdef readonly Operator op
    cdef readonly Py_ssize_t sequence
    cdef readonly list edges
    cdef readonly bint is_leaf
    cdef readonly object device
    cdef readonly list layouts
    cdef readonly dict hooks
    # If this is the read of a view: which view.
    cdef readonly object lineage
    # The user's line, if a user's key was on: see calls.py.
    cdef readonly str site
    # For escapes.py: a leaf's reads and the time of its last write, and the last search to pass.
    cdef public dict notes
    cdef readonly Py_ssize_t written
    cdef public Py_ssize_t searched
    cdef Derivative derivative
    cdef list saved
    cdef bint released, single, wants_result
    # Where a leaf's gradient goes, borrowed; NULL once its tensor is gone.
    cdef PyObject* holder

    cpdef list apply(self, list gradients, list edges)
    cpdef release(self)
    cdef object evaluate(self, Formula formula, object gradient, list edges)


cdef Node started(Operator op, tuple args, Py_ssize_t depth)
cdef object finished(Node node, object result)
cdef object with_scalars(Operator op, object result, object device)


# The slots for an operator of `count` arguments. Slot `position` is the argument at that position.

cdef inline int result_slot(int count) noexcept:
    return count


cdef inline int layout_slot(int count, int slot) noexcept:
    """For the layout of what is in `slot`, which is an argument or the result."""
    return count + 1 + slot


cdef inline int gradient_slot(int count) noexcept:
    """The first that is not saved. `needs` follows it."""
    return 2 * count + 2
