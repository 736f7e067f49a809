"""Leaves of the backward graph, and where their gradients collect."""

cimport cython
from cpython.object cimport PyObject

from dispatch.autograd.node cimport Node, adopt
from dispatch.data.dtypes cimport FLOAT16
from dispatch.tensor cimport Tensor, forget_views
from dispatch.tools.watch cimport notice


@cython.final
@cython.no_gc_clear
cdef class Gradient:
    """A leaf's accumulated gradient. The tensor owns it, and it tells the leaf when they go."""

    cdef Node leaf
    cdef public object value

    def __dealloc__(self):
        if self.leaf is not None:
            self.leaf.holder = NULL
        # A gradient may have a `.grad` in turn. Python frees nested lists without deep recursion.
        if self.value is not None:
            held, self.value = [self.value], None
            del held


def start_graph(Tensor tensor not None):
    """Make a base a leaf, at whatever level its value has. Users' leaves come from `make_leaf`."""
    if tensor.layout.code < FLOAT16:
        raise TypeError(
            f"only floating and complex tensors can require a gradient, got {tensor.dtype}"
        )
    stop_being_leaf(tensor)
    cdef Node leaf = Node.__new__(Node)
    leaf.is_leaf = True
    leaf.known_edges = []
    adopt(leaf, tensor)
    cdef Gradient holder = gradient_holder(tensor)
    holder.leaf = leaf
    leaf.holder = <PyObject*>holder
    return tensor


cpdef stop_being_leaf(Tensor tensor):
    cdef Gradient holder = gradient_holder(tensor)
    if holder.leaf is not None:
        holder.leaf.holder = NULL
    holder.leaf = tensor.node = None
    forget_views(tensor)
    return tensor


cpdef gradient_holder(Tensor tensor):
    notice("grad_access", tensor, None)
    if tensor.gradient is None:
        tensor.gradient = Gradient()
    return tensor.gradient


def holder_of(Node leaf not None):
    """Where a leaf's gradient goes, or None if its tensor is gone."""
    return None if leaf.holder == NULL else <object>leaf.holder
