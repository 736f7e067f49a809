cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout
from dispatch.operators cimport Operator

cdef enum:
    # Tensors lie no deeper than in a list among several results.
    LIST_DEPTH = 2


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
    # What the engine's passes over a whole graph read comes first, to share a line of cache.
    cdef readonly Py_ssize_t sequence
    # The last of those passes to reach it. It holds only until Python code next runs.
    cdef size_t mark
    # None in a lean node until they are asked for: read them by `edges_of`.
    cdef list known_edges
    cdef readonly bint is_leaf
    cdef bint released, single, wants_result
    cdef readonly Operator op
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
    # Where a leaf's gradient goes, borrowed; NULL once its tensor is gone.
    cdef PyObject* holder

    cpdef list apply(self, list gradients, list edges)
    cpdef release(self)
    cdef object evaluate(self, Formula formula, object gradient, list edges)
    cdef object held(self, int slot)


cdef class Lean(Node):
    # Where its edges lead, in their order. Either may be None.
    cdef Node first, second
    cdef int first_output, second_output
    # For `Sums`: a gradient, the pass that it belongs to, and whether any has kept one elsewhere.
    cdef double sum
    cdef size_t summed_by
    cdef bint is_listed

    cdef list made_edges(self)
    cdef bint passed_back(self, object given) except -1


@cython.final
cdef class Kept:
    cdef object value


cdef list edges_of(Node node)
cdef object save(object arg, bint is_result, int depth=*)
cdef Formula formula_for(Derivative derivative, int position)
cdef bint is_plain_double(object item, double* number) noexcept
cdef int connect(
    list edges, object arg, int position, int item=*, int length=*, Py_ssize_t depth=*
) except -1
cdef int adopt(Node node, object result) except -1
cdef void hide_from_collector(Node node) noexcept


# The slots for an operator of `count` arguments. Slot `position` is the argument at that position.

cdef inline int result_slot(int count) noexcept:
    return count


cdef inline int layout_slot(int count, int slot) noexcept:
    """For the layout of what is in `slot`, which is an argument or the result."""
    return count + 1 + slot


cdef inline int gradient_slot(int count) noexcept:
    """The first that is not saved. `needs` follows it."""
    return 2 * count + 2
