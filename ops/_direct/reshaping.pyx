"""The same elements in another shape: as a view of any tensor, or as a copy of a small one."""

cimport cython

from dispatch.layout cimport MAX_RANK, Layout, blank, ordered
from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor, make_view, wrap
from ops._core.direct cimport Direct
from ops._core.geometry cimport is_integer, whole_number
from ops._direct.places cimport copy_of, is_computed, is_unseen, most_copied
from ops._direct.viewing cimport items_of, may_view

from ops._core.geometry import reshaped

cdef enum Order:
    C_ORDER, F_ORDER, UNUSUAL


cdef Order order_named(object name) except *:
    if type(name) is not str:
        return UNUSUAL
    return C_ORDER if name == "C" else F_ORDER if name == "F" else UNUSUAL


cdef inline Order order_among(dict options) except *:
    if not options:
        return C_ORDER
    return order_named(options.get("order")) if len(options) == 1 else UNUSUAL


cdef Layout as_read(Layout layout, Order order):
    """With its axes reversed for Fortran's order, so that C's order reads the same elements."""
    if order == C_ORDER:
        return layout
    cdef Layout turned = blank(layout.ndim, layout.code)
    cdef int axis
    for axis in range(layout.ndim):
        turned.dims[axis] = layout.dims[layout.ndim - 1 - axis]
        turned.steps[axis] = layout.steps[layout.ndim - 1 - axis]
    return turned.finish()


cdef Tensor flat_copy(Tensor x, Order order):
    cdef Layout read = as_read(x.layout, order)
    if not (read.size <= most_copied() and is_computed(x) and is_unseen()):
        return None
    cdef Value value = copy_of(x, as_read(ordered(read.ndim, read.dims, NULL, read.code), order))
    value.layout = ordered(1, &read.size, NULL, read.code)
    return wrap(value, value.layout)


cdef Layout in_c_order(Layout layout, tuple shape, Order order):
    """A dense layout for as many elements, with this shape as `order` reads it. Or None."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef double known = 1
    cdef int axis, unknown = -1, ndim = len(shape)
    for axis in range(ndim):
        size = shape[axis if order == C_ORDER else ndim - 1 - axis]
        dims[axis] = whole_number(size) if is_integer(size) else 0
        if dims[axis] == -1 and unknown < 0:
            dims[axis], unknown = 1, axis
        known *= max(dims[axis], 0)
    if not 0 < known <= layout.size < <Py_ssize_t>1 << 52:
        return None
    if known < layout.size and (unknown < 0 or layout.size % <Py_ssize_t>known):
        return None
    if unknown >= 0:
        dims[unknown] = layout.size // <Py_ssize_t>known
    return ordered(ndim, dims, NULL, layout.code)


cdef inline bint begins_with_array(tuple args) except -1:
    return len(args) and isinstance(args[0], Tensor) and (<Tensor>args[0]).layout.ndim


@cython.final
cdef class Reshaping(Direct):
    cdef bint is_method

    def __init__(self, bint is_method):
        self.is_method = is_method

    cdef object attempt(self, tuple args, dict options):
        cdef Order order = order_among(options)
        if order == UNUSUAL or not (begins_with_array(args) and may_view(<Tensor>args[0])):
            return None
        cdef Tensor x = <Tensor>args[0]
        cdef tuple shape = items_of(args, self.is_method)
        if not shape or len(shape) > MAX_RANK:
            return None
        cdef Layout read = as_read(x.layout, order), dense = in_c_order(read, shape, order)
        if dense is None:
            return None
        cdef Layout view = dense if read.contiguous else reshaped(read, dense.shape)
        if view is None:
            x, view = flat_copy(x, order), dense
        return None if x is None else make_view(x, as_read(view, order), 0)


@cython.final
cdef class Raveling(Direct):
    """`ravel`, or `flatten`, which always `copies`."""

    cdef bint copies

    def __init__(self, bint copies):
        self.copies = copies

    cdef object attempt(self, tuple args, dict options):
        if len(args) > (1 if options else 2) or not begins_with_array(args):
            return None
        cdef Order order = order_named(args[1]) if len(args) == 2 else order_among(options)
        cdef Tensor x = <Tensor>args[0]
        if order == UNUSUAL:
            return None
        if self.copies or not as_read(x.layout, order).contiguous:
            return flat_copy(x, order)
        if not may_view(x):
            return None
        return make_view(x, ordered(1, &x.layout.size, NULL, x.layout.code), 0)
