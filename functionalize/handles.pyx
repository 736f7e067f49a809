"""What tracing and replay do to a tensor's handle, beneath any operator."""

from dispatch.layout cimport Layout
from dispatch.operators cimport Kernel, Operator, unobserved
from dispatch.state cimport AUTOGRAD, BUILT_IN, FUSION, Keys, routed
from dispatch.storage cimport Device, Value, is_shared, ready, window
from dispatch.tensor cimport Tensor, current, forget_views, make_view, wrap
from dispatch.tools.watch cimport watching

from dispatch.autograd.node import gradient_holder
from dispatch.tools.watch import watcher


cdef class Tracing(Kernel):
    """The fallback of the tracers' key. It hands each call to this thread's watcher."""

    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        tracer = watcher() if watching else None
        if tracer is None or tracer.is_busy:
            return op.dispatch(keys, args)
        cdef Keys users = routed(0) & ~<Keys>BUILT_IN
        # The tracers' own key is one of the users' keys.
        observed = users & (users - 1) or keys & op.custom & AUTOGRAD
        return tracer.call(op, keys, args, bool(observed))


def scatter_in_place(Operator op not None, Keys keys, tuple args):
    """Pass on a scatter of the Functionalize key, which took the tracers' key for an observer."""
    cdef Tensor base = args[0]
    base.spent = unobserved(op, keys)
    try:
        return op.dispatch(keys, args)
    finally:
        base.spent = False


def is_stock(Operator op not None, Device device not None):
    """Whether the operator's rules say all that it does on this device."""
    return not op.custom & (device.key | FUSION)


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


def give_own_value(Tensor base not None):
    """Put a base on a Value that nothing else has, with the same memory."""
    cdef Value value = ready(base.value), fresh = window(value, value.layout, 0)
    fresh.tag = value.tag
    set_value(base, fresh)


def reread(Tensor view not None):
    forget_views(root_of(view))
    return current(view).value


def vacate(Tensor base not None, Value filler not None):
    """Let go of a base's memory for the moment, showing one element everywhere."""
    layout = Layout(base.layout.shape, base.layout.dtype, (0,) * base.layout.ndim)
    set_value(base, window(filler, layout, 0))


def twin_of(Tensor tensor not None):
    """A new base with the memory, flags, gradient and place of a dense tensor."""
    cdef Tensor twin = wrap(current(tensor).value, tensor.layout)
    twin.readonly, twin.scalar = tensor.readonly, tensor.scalar
    twin.node, twin.output = tensor.node, tensor.output
    twin.gradient = gradient_holder(tensor)
    return twin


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


cpdef bint overlap_in_memory(Tensor a, Tensor b) except -1:
    """Whether two dense tensors on shared memory have any of it in common."""
    cdef Value first = root_of(a).value, second = root_of(b).value
    if not (is_shared(first) and is_shared(second)):
        return False
    cdef char* x = first.data + a.offset
    cdef char* y = second.data + b.offset
    return x < y + b.layout.size * b.layout.itemsize and y < x + a.layout.size * a.layout.itemsize
