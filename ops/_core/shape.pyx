"""`Tensor.shape`, which can be assigned to, and is as quick to read as any attribute."""

cimport cython

from dispatch.layout cimport Layout
from dispatch.storage cimport is_shared, window
from dispatch.tensor cimport Tensor, base_of, current, forget_views, snapshot

from dispatch.tools.watch import watcher


@cython.final
cdef class Shape:
    def __get__(self, tensor, owner):
        return self if tensor is None else (<Tensor?>tensor).layout.shape

    def __set__(self, Tensor tensor, shape):
        if tensor.scalar:
            raise AttributeError("attribute 'shape' of a scalar is not writable")
        tracer = watcher()
        if tracer is not None:
            tracer.give_up("it assigns to .shape")
        cdef Tensor wanted = tensor.reshape(shape), fresh
        cdef Layout layout = wanted.layout
        if tensor.link is not None or wanted.parent is not base_of(tensor):
            raise AttributeError(
                "Incompatible shape for in-place modification. Use `.reshape()` to make a copy "
                "with the desired shape."
            )
        if tensor.parent is not None:
            forget_views(tensor.parent)
            tensor.layout = layout
            return
        if tensor.node is not None and tensor.node.is_leaf:
            raise RuntimeError("shape: cannot reshape a leaf in place; use .reshape()")
        # Views lie at byte offsets in the base, which a reshape leaves where they were.
        if is_shared(current(tensor).value):
            forget_views(tensor)
            tensor.value = window(tensor.value, layout, 0)
        else:
            fresh = snapshot(wanted)
            forget_views(tensor)
            tensor.value, tensor.node, tensor.output = fresh.value, fresh.node, fresh.output
        tensor.layout = layout
