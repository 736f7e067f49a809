"""The same elements in another shape: as a view of any tensor, or as a copy of a small one."""

cimport cython

from dispatch.layout cimport MAX_RANK, Layout, ordered
from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor, make_view, wrap
from ops._core.direct cimport Direct
from ops._core.geometry cimport fits, flat, is_integer, reversed_axes, viewed_as, whole_number
from ops._direct.places cimport copy_of, is_computed, is_unseen, most_copied
from ops._direct.viewing cimport items_of, may_view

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


cdef inline Layout as_read(Layout layout, Order order):
    """With its axes reversed for Fortran's order, so that C's order reads the same elements."""
    return layout if order == C_ORDER else reversed_axes(layout)


cdef Tensor flat_copy(Tensor x, Order order):
    cdef Layout read = as_read(x.layout, order)
    if not (read.size <= most_copied() and is_computed(x) and is_unseen()):
        return None
    cdef Value value = copy_of(x, as_read(ordered(read.ndim, read.dims, NULL, read.code), order))
    value.layout = flat(read.size, read.code)
    return wrap(value, value.layout)


cdef inline bint is_array(object item) noexcept:
    return isinstance(item, Tensor) and (<Tensor>item).layout.ndim


@cython.final
cdef class Reshaping(Direct):
    cdef bint is_method

    def __init__(self, bint is_method):
        self.is_method = is_method

    cdef object attempt(self, tuple args, dict options):
        cdef Order order = order_among(options)
        if order == UNUSUAL or not (args and is_array(args[0]) and may_view(<Tensor>args[0])):
            return None
        cdef Tensor x = <Tensor>args[0]
        cdef tuple shape = items_of(args, self.is_method)
        if not shape or len(shape) > MAX_RANK:
            return None
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int axis, ndim = len(shape)
        for axis in range(ndim):
            size = shape[axis if order == C_ORDER else ndim - 1 - axis]
            dims[axis] = whole_number(size) if is_integer(size) else -2
            if dims[axis] < -1:
                return None
        if not (x.layout.size and fits(x.layout.size, dims, ndim)):
            return None
        cdef Layout view = viewed_as(as_read(x.layout, order), dims, ndim)
        if view is None:
            view = ordered(ndim, dims, NULL, x.layout.code)
            x = flat_copy(x, order)
        return None if x is None else make_view(x, as_read(view, order), 0)


@cython.final
cdef class Raveling(Direct):
    """`ravel`, or `flatten`, which always `copies`."""

    cdef bint copies

    def __init__(self, bint copies):
        self.copies = copies

    cdef object attempt(self, tuple args, dict options):
        if not 0 < len(args) <= (1 if options else 2):
            return None
        cdef Order order = order_named(args[1]) if len(args) == 2 else order_among(options)
        return None if order == UNUSUAL else self.raveled(args[0], order)

    cdef object attempt_alone(self, object arg):
        return self.raveled(arg, C_ORDER)

    cdef inline object raveled(self, object given, Order order):
        if not is_array(given):
            return None
        cdef Tensor x = <Tensor>given
        if self.copies or not as_read(x.layout, order).contiguous:
            return flat_copy(x, order)
        return make_view(x, flat(x.layout.size, x.layout.code), 0) if may_view(x) else None
