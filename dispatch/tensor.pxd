cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout, Region
from dispatch.state cimport AUTOGRAD, BUILT_IN, TRANSFORM, Keys, routed
from dispatch.storage cimport Device, Value


@cython.final
@cython.trashcan(True)
cdef class Lineage:
    cdef readonly Lineage source
    cdef readonly object junction


@cython.no_gc_clear
cdef class Tensor:
    cdef readonly Layout layout
    cdef Device place
    # The keys that it brings to each call: its device's, and any from `carrying`. Autograd is not
    # kept here, since it follows from `node`, which a view finds only when it is read.
    cdef Keys key_set
    # None, or for each key that it carries, that key's payload. It is never changed, only replaced.
    cdef dict payloads
    # None in a view that has not been read since its base was last written.
    cdef Value value
    # The place in the backward graph: output `output` of `node`.
    cdef object node
    cdef int output
    cdef bint readonly, scalar
    # Set while the Functionalize key replaces this tensor's value, so a scatter may reuse it.
    cdef bint spent
    cdef object gradient
    # Zero, unless it was made while some thread was tracing: see watch.pyx.
    cdef Py_ssize_t born
    # The depth of the newest transform when it was made.
    cdef Py_ssize_t era

    # A view: its base, and where it lies in it. `link` stands in for strides that cannot say it.
    cdef Tensor parent
    cdef Py_ssize_t offset
    cdef object link
    cdef bint follows_gradient
    # Set if the link has another argument that needs a gradient.
    cdef bint link_needs_gradient
    # Zero if the value holds until the base is written. Else the keys that it was read under, and
    # the revision of their table, or -1 if it is a copy of shared memory and holds for one use.
    cdef Keys read_under
    cdef Py_ssize_t read_at
    cdef Lineage lineage
    # The views that hold a value, as a list of borrowed pointers.
    cdef PyObject* first_view
    cdef PyObject* previous_view
    cdef PyObject* next_view
    cdef object __weakref__


ctypedef Tensor (*Factory)()
ctypedef int (*Rebuilder)(Tensor view, Keys keys) except -1

cdef Rebuilder rebuild

cdef void set_factory(Factory chosen) noexcept
cdef void set_rebuilder(Rebuilder chosen) noexcept
cpdef Tensor wrap(Value value, Layout layout=*, bint scalar=*)
cpdef Tensor snapshot(Tensor tensor)
cpdef Tensor from_number(object number, int code, Device device)
cpdef Tensor from_array(object data, Device device, bint borrowed)
cpdef int refuse_subclass(object data) except -1
cpdef Tensor make_view(Tensor tensor, Layout layout, Py_ssize_t offset)
cpdef Region region_of(Tensor tensor)
cdef Tensor observed(Tensor tensor)
cpdef object read(Tensor tensor)
cpdef object glimpse(Tensor tensor)
cpdef int own(Tensor base, Region region=*) except -1
cdef Tensor twin_view(Tensor view)
cdef Lineage lineage_of(Tensor view)
cdef void remember(Tensor view, Tensor source) noexcept
cdef void forget_views(Tensor base) noexcept
cdef int settle(Tensor tensor) except -1
cdef bint has_derivative(Tensor tensor) noexcept


cdef inline Tensor current(Tensor tensor):
    """The tensor, with its value and its node up to date."""
    if tensor.value is None or tensor.read_under:
        rebuild(tensor, 0)
    if tensor.value.depth:
        settle(tensor)
    return tensor


cdef inline Tensor base_of(Tensor tensor):
    """The tensor whose memory the strides and offset of `tensor` refer to."""
    return tensor if tensor.parent is None or tensor.link is not None else tensor.parent


cdef inline bint needs_gradient(Tensor tensor) noexcept:
    cdef PyObject* step = <PyObject*>tensor
    while (<Tensor>step).value is None or (<Tensor>step).read_under:
        if (<Tensor>step).link_needs_gradient:
            return True
        if not (<Tensor>step).follows_gradient:
            return False
        step = <PyObject*>(<Tensor>step).parent
    if (<Tensor>step).value.depth:
        return has_derivative(<Tensor>step)
    return (<Tensor>step).node is not None


cdef inline Keys keys_of(Tensor tensor) noexcept:
    cdef PyObject* step = <PyObject*>tensor
    if tensor.parent is None and not tensor.value.depth:
        return tensor.key_set | (AUTOGRAD if tensor.node is not None else 0)
    while (<Tensor>step).value is None or (<Tensor>step).read_under:
        step = <PyObject*>(<Tensor>step).parent
    return (
        tensor.key_set | (<Tensor>step).key_set | (TRANSFORM if (<Tensor>step).value.depth else 0)
        | (AUTOGRAD if needs_gradient(tensor) else 0)
    )


cdef inline bint may_shortcut(Keys carried, Keys handled, Keys custom) except -1:
    """The one test for doing an operator's work without calling it.

    `carried` are the operands' keys, and `handled` those of them that the shortcut can stand in
    for, so a key that it has not heard of turns it off. So does a user's key on the route, or one
    of `custom`: the keys at which the skipped operators have a user's kernel.
    """
    return not carried & ~handled and not routed(carried) & (~<Keys>BUILT_IN | custom)
