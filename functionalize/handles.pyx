"""What tracing and replay do to a tensor's handle, beneath any operator."""

cimport cython
cimport numpy as cnp

from dispatch.layout cimport Layout
from dispatch.operators cimport Operator
from dispatch.state cimport BUILT_IN, TRACER, Keys, routed
from dispatch.storage cimport Value, is_shared, ready, scheduler, window
from dispatch.tensor cimport Tensor, current, forget_views, make_view, wrap

from dispatch.tools.watch import is_live

cnp.import_array()


def has_users_kernel(Operator op not None, Keys keys):
    return (keys & op.custom) != 0


def is_users_key_on(Keys keys=0):
    return routed(keys) & ~<Keys>(BUILT_IN | TRACER) != 0


def locked(function):
    """Call it while no other thread can write to a tensor."""
    scheduler.lock()
    try:
        return function()
    finally:
        scheduler.unlock()


def computed(Value value not None):
    return ready(value)


def tag(Value value not None, Py_ssize_t serial, Py_ssize_t number):
    """A snapshot may have the very same dict, and other threads may be tracing this value too."""
    tags = {key: item for key, item in (value.tag or {}).items() if is_live(key)}
    tags[serial] = number
    value.tag = tags


cpdef Tensor root_of(Tensor tensor):
    while tensor.parent is not None:
        tensor = tensor.parent
    return tensor


cpdef bint is_linked(Tensor tensor) noexcept:
    """Whether it is a view that strides cannot express, or a view of one."""
    return tensor.parent is not None and (tensor.link is not None or tensor.parent.link is not None)


def stamp_of(Tensor tensor not None):
    return tensor.born


def set_stamp(Tensor tensor not None, Py_ssize_t serial):
    tensor.born = serial


cpdef tuple place_of(Tensor tensor):
    """The node and output that a tensor's gradient goes to, or None."""
    return None if current(tensor).node is None else (tensor.node, tensor.output)


cpdef Tensor set_place(Tensor base, tuple place):
    forget_views(base)
    base.node, base.output = (None, 0) if place is None else place
    return base


cpdef set_value(Tensor base, Value value):
    forget_views(base)
    base.value = value


def with_places(list bases, list places, function):
    """Call it while the bases are at these places in the backward graph."""
    present = [place_of(base) for base in bases]
    try:
        for base, place in zip(bases, places):
            set_place(base, place)
        return function()
    finally:
        for base, place in zip(bases, present):
            set_place(base, place)


def give_own_value(Tensor base not None):
    """Put a base on a Value that nothing else has, with the same memory."""
    cdef Value value = None
    # Another thread may write to it while it is computed.
    while value is not base.value:
        value = ready(base.value)
    cdef Value fresh = window(value, value.layout, 0)
    fresh.tag = value.tag
    set_value(base, fresh)


def forget_reads(Tensor base not None):
    forget_views(base)


def reread(Tensor view not None):
    forget_views(root_of(view))
    return current(view).value


def flags_of(Tensor tensor not None):
    return tensor.scalar, tensor.readonly


cpdef Tensor new_base(Value value, Layout layout, tuple flags):
    cdef Tensor tensor = wrap(value, layout)
    tensor.scalar, tensor.readonly = flags
    return tensor


def view_spec(Tensor view not None, Py_ssize_t start=0):
    """What `new_view` needs to make the view again, on a tensor that begins at byte `start`."""
    return view.layout, view.offset - start, view.readonly, view.follows_gradient or (
        view.parent is None
    )


cpdef Tensor new_view(Tensor tensor, tuple spec):
    cdef Tensor view = make_view(tensor, spec[0], spec[1])
    view.readonly = spec[2]
    view.follows_gradient = spec[3] and (tensor.parent is None or tensor.follows_gradient)
    return view


@cython.final
cdef class Ref:
    """The item `number` of one of several tables, or a `view` of it."""

    def __init__(self, int table, Py_ssize_t number, tuple view=None):
        self.table, self.number, self.view = table, number, view

    def __reduce__(self):
        return Ref, (self.table, self.number, self.view)


cpdef object rebuilt(object leaf, tuple tables):
    """What `Results.leaf` described."""
    if type(leaf) is not Ref:
        return leaf.copy("K") if cnp.PyArray_Check(leaf) else leaf
    cdef Ref ref = <Ref>leaf
    item = tables[ref.table][ref.number]
    return item if ref.view is None else new_view(item, ref.view)


cpdef bint overlap_in_memory(Tensor a, Tensor b) except -1:
    """Whether two dense tensors on shared memory have any of it in common."""
    cdef Value first = root_of(a).value, second = root_of(b).value
    if not (is_shared(first) and is_shared(second)):
        return False
    cdef char* x = first.data + a.offset
    cdef char* y = second.data + b.offset
    return x < y + b.layout.size * b.layout.itemsize and y < x + a.layout.size * a.layout.itemsize
