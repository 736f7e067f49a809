"""The tensor: a mutable handle on an immutable value.

A write gives the handle a new value. A base always has a dense logical layout. A view keeps its
base and a layout within it, and its value is only a cache, which a write to the base drops.
Whatever makes a base's memory shared must drop those caches too.
"""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from dispatch.data.dtypes cimport FLOAT16, dtypes, pack
from dispatch.layout cimport MAX_RANK, make_region, same_layout, scalar_layouts
from dispatch.levels cimport Parts, newest_depth
from dispatch.state cimport AUTOGRAD, BUILT_IN, TRACER, TRANSFORM, bits_of, is_excluded, routed
from dispatch.storage cimport allocate, claim, copied, cpu, is_shared, move_out, ready
from dispatch.tools.watch cimport notice, stamp, watching

import numpy

from dispatch.data.dtypes import Unholdable
from dispatch.storage import borrow

cnp.import_array()

cdef tuple PLAIN_ARRAYS = (numpy.ndarray, numpy.memmap)

cdef extern from "Python.h":
    void PyObject_GC_Track(void* item) noexcept
    void PyObject_GC_UnTrack(void* item) noexcept
    bint PyObject_GC_IsTracked(object item) noexcept


@cython.final
@cython.trashcan(True)
cdef class Lineage:
    """Stands for a differentiable view in the backward graph, and names the view that it was made
    from. See autograd/junctions.py."""


@cython.no_gc_clear
@cython.freelist(64)
cdef class Tensor:
    """The part of a tensor that keys work with. `ops.Tensor` adds NumPy's methods."""

    def __dealloc__(self):
        if self.parent is not None and self.value is not None:
            unlink(self)

    @property
    def shape(self):
        return self.layout.shape

    @property
    def strides(self):
        return self.layout.strides

    @property
    def dtype(self):
        return dtypes[self.layout.code]

    @property
    def ndim(self):
        return self.layout.ndim

    @property
    def size(self):
        return self.layout.size

    @property
    def itemsize(self):
        return self.layout.itemsize

    @property
    def nbytes(self):
        return self.layout.size * self.layout.itemsize

    @property
    def device(self):
        return self.place.name

    @property
    def base(self):
        """The tensor that this one is a view of, or None."""
        return self.parent


cdef Tensor plain_tensor():
    return Tensor.__new__(Tensor)


cdef Factory factory = plain_tensor


cdef void set_factory(Factory chosen) noexcept:
    global factory
    factory = chosen


cdef object stack = None


def set_stacker(function):
    """Install what makes a tensor of a list or an object that holds tensors, with derivatives."""
    global stack
    stack = function


cdef void set_rebuilder(Rebuilder chosen) noexcept:
    global rebuild
    rebuild = chosen


cpdef Tensor wrap(Value value, Layout layout=None, bint scalar=False):
    """A new base. A `scalar` is a 0-d tensor that acts as NumPy's scalars do."""
    cdef Tensor tensor = factory()
    tensor.value = value
    tensor.place = value.device
    tensor.key_set = value.device.key
    tensor.layout = value.layout.compact() if layout is None else layout
    tensor.scalar = tensor.readonly = scalar
    tensor.era = newest_depth
    if watching:
        tensor.born = stamp()
    return tensor


cpdef Tensor snapshot(Tensor tensor):
    """A new base with the same value and place in the backward graph. No write reaches it."""
    notice("copying", tensor, None)
    cdef Value value = current(tensor).value
    cdef Layout layout = tensor.layout.compact()
    cdef Tensor result = wrap(copied(value, layout) if is_shared(value) else value, layout)
    result.value.tag = value.tag
    result.key_set = (tensor.key_set | base_of(tensor).key_set) & ~<Keys>TRANSFORM
    result.payloads = payloads_of(tensor)
    result.node = tensor.node
    result.output = tensor.output
    notice("copied", result, None)
    return result


def carrying(Tensor tensor not None, key, payload=None):
    """A snapshot that brings `key` to every call on it, or on a view or snapshot of it.

    A write passes the key and its payload on, from the value that is stored to the target.
    """
    cdef Tensor result = snapshot(tensor)
    result.key_set |= bits_of((key,))
    result.payloads = {**(result.payloads or {}), key: payload}
    result.scalar = result.readonly = tensor.scalar
    return result


def payload(tensor, key, default=None):
    """What `carrying` gave a tensor for `key`, or `default` for anything that lacks the key."""
    if not isinstance(tensor, Tensor):
        return default
    return (payloads_of(current(<Tensor>tensor)) or {}).get(key, default)


def meets_users_key(tensors):
    """Whether a call on these tensors would."""
    cdef Keys carried = 0
    for tensor in tensors:
        carried |= keys_of(<Tensor?>tensor)
    return routed(carried) & ~<Keys>(BUILT_IN | TRACER | TRANSFORM) != 0


cdef inline dict payloads_of(Tensor tensor):
    """A view that has none of its own has those of its base."""
    while tensor.payloads is None and tensor.parent is not None:
        tensor = tensor.parent
    return tensor.payloads


cpdef Tensor from_number(object number, int code, Device device):
    cdef Value value = allocate(cpu, <Layout>scalar_layouts[code])
    pack(number, code, value.data)
    if device is not cpu:
        value = device.adopt(cpu.export(value, False), False)
    return wrap(value, value.layout)


cpdef Tensor from_array(object data, Device device, bint borrowed):
    """A tensor from anything NumPy can read. If `borrowed`, it may share an array's memory."""
    cdef Value value = None
    if not cnp.PyArray_CheckExact(data):
        refuse_subclass(data)
        if hasattr(type(data), "__array__") and not isinstance(data, (cnp.ndarray, cnp.generic)):
            # What it gives may be a tensor.
            return stack(data, device=device.name)
        if not isinstance(data, (list, tuple)):
            data = numpy.asarray(data)
        else:
            if needs_stacking(data, MAX_RANK):
                return stack(data, device=device.name)
            value = device.adopt(numpy.array(data), True)
            return wrap(value, value.layout)
    if borrowed and device is cpu and cnp.PyArray_NBYTES(data) > 256:
        value = borrow(data)
    return wrap(device.adopt(data, False) if value is None else value)


cpdef int refuse_subclass(object data) except -1:
    """Masks, matrices and units mean more than their elements. A memory map does not."""
    if cnp.PyArray_Check(data) and type(data) not in PLAIN_ARRAYS:
        raise Unholdable(
            f"a {type(data).__name__} is not supported; pass numpy.asarray(x) for its bare elements"
        )
    return 0


cdef bint needs_stacking(object items, int depth) except -1:
    if depth == 0:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions; this list is nested deeper")
    for item in items:
        if isinstance(item, Tensor):
            if keys_of(<Tensor>item) & TRANSFORM or (
                needs_gradient(<Tensor>item) and not is_excluded(AUTOGRAD)
            ):
                return True
        elif isinstance(item, (list, tuple)) and needs_stacking(item, depth - 1):
            return True
    return False


cpdef Tensor make_view(Tensor tensor, Layout layout, Py_ssize_t offset):
    """A view at `offset` bytes from the start of `tensor`. The caller has checked the bounds."""
    if tensor.scalar:
        tensor = snapshot(tensor)
    cdef Tensor view = factory()
    view.layout = layout
    view.place = tensor.place
    view.key_set = tensor.key_set
    view.parent = base_of(tensor)
    view.offset = tensor.offset + offset if layout.size else 0
    view.readonly = tensor.readonly
    view.follows_gradient = (
        layout.code >= FLOAT16
        and (tensor.parent is None or tensor.follows_gradient)
        and not is_excluded(AUTOGRAD)
    )
    if view.parent is not tensor and view.follows_gradient and needs_gradient(tensor):
        lineage_of(view).source = lineage_of(tensor)
    return view


cdef Tensor twin_view(Tensor view):
    """Another handle on a view, with the value that it has now."""
    cdef Tensor twin = factory()
    twin.layout, twin.place, twin.readonly = view.layout, view.place, view.readonly
    twin.key_set = view.key_set
    twin.parent, twin.offset, twin.link = view.parent, view.offset, view.link
    twin.follows_gradient = view.follows_gradient
    twin.link_needs_gradient = view.link_needs_gradient
    twin.lineage = view.lineage
    if view.value is not None:
        remember(twin, view)
    return twin


cdef Lineage lineage_of(Tensor view):
    if view.lineage is None:
        view.lineage = Lineage.__new__(Lineage)
        # Without a junction it is in no cycle, so the collector need not walk it.
        PyObject_GC_UnTrack(<void*>view.lineage)
    return view.lineage


def set_junction(Tensor view not None, junction):
    """Give a view's lineage its junction. If it has one, that stays with the older graph."""
    cdef Lineage old = lineage_of(view)
    if old.junction is not None:
        view.lineage = None
        lineage_of(view).source = old.source
    view.lineage.junction = junction
    if not PyObject_GC_IsTracked(view.lineage):
        PyObject_GC_Track(<void*>view.lineage)


def junction_of(Tensor view not None):
    return None if view.lineage is None else view.lineage.junction


def base_view_of(Tensor tensor not None):
    """The tensor that `region_of` refers to: the base, or a view that strides cannot express."""
    return base_of(tensor)


def link_of(Tensor tensor not None):
    return tensor.link


cpdef Region region_of(Tensor tensor):
    return make_region(base_of(tensor).layout, tensor.layout, tensor.offset)


cdef void remember(Tensor view, Tensor source) noexcept:
    """Cache the value and node of `source` in a view, until its base is next written."""
    if view.value is None:
        view.previous_view = NULL
        view.next_view = view.parent.first_view
        if view.next_view != NULL:
            (<Tensor>view.next_view).previous_view = <PyObject*>view
        view.parent.first_view = <PyObject*>view
    view.value = source.value
    view.output = source.output
    view.read_under = 0
    view.node = source.node
    view.key_set |= source.key_set
    view.payloads = source.payloads


cdef inline void unlink(Tensor view) noexcept:
    if view.previous_view == NULL:
        view.parent.first_view = view.next_view
    else:
        (<Tensor>view.previous_view).next_view = view.next_view
    if view.next_view != NULL:
        (<Tensor>view.next_view).previous_view = view.previous_view


cdef void forget_views(Tensor base) noexcept:
    if base.first_view == NULL:
        return
    # Depth first, in a loop: views that strides cannot express make chains of any length.
    cdef Tensor view, step = base
    while step is not base or step.first_view != NULL:
        if step.first_view != NULL:
            step = <Tensor>step.first_view
            continue
        view, step = step, step.parent
        unlink(view)
        view.value = None
        view.node = None
        if view.link is None:
            view.key_set &= step.key_set | ~<Keys>TRANSFORM


cdef int settle(Tensor tensor) except -1:
    """If the level of a tensor's value has closed, have the tensor become what lies beneath."""
    cdef Parts parts = <Parts>tensor.value.work
    cdef Tensor inner
    if parts.level.is_open:
        return 0
    parts.level.leaving("used")
    if tensor.parent is not None:
        forget_views(tensor.parent)
        return rebuild(tensor, 0)
    inner = current(<Tensor>parts.inner)
    forget_views(tensor)
    if inner.gradient is not None and tensor.gradient is not None:
        tensor.gradient = inner.gradient
    tensor.value, tensor.node, tensor.output = inner.value, inner.node, inner.output
    return 0


cdef bint has_derivative(Tensor tensor) noexcept:
    """Whether a tensor that has a value needs a gradient, or has a tangent, at any level."""
    cdef Parts parts
    while tensor.value.depth:
        parts = <Parts>tensor.value.work
        if parts.level.is_open and (parts.tangent is not None or tensor.node is not None):
            return True
        tensor = <Tensor>parts.inner
    return tensor.node is not None


cpdef int own(Tensor base, Region region=None) except -1:
    """Put a base in memory that has its logical layout and that may be overwritten: all of it,
    or as `claim` takes a region."""
    cdef Value value, home
    while True:
        forget_views(current(base))
        value = ready(base.value)
        # The writer's own references are `base.value` and `value`.
        if same_layout(value.layout, base.layout) and claim(value, 2, region):
            if base.value is value:
                return 0
        home = copied(value, base.layout)
        # A signal handler or a finalizer may have written to the base meanwhile.
        if base.value is value:
            forget_views(base)
            base.value = home
            return 0


cpdef object read(Tensor tensor):
    """The elements as a read-only NumPy array that no later write changes."""
    cdef Value value = ready(observed(tensor).value)
    cdef Py_ssize_t nbytes = value.layout.size * value.layout.itemsize
    if is_shared(value):
        value = copied(value, tensor.layout.compact())
    elif value.device is cpu and 2 * nbytes < value.buffer.nbytes:
        # An exported array cannot move, so a small one would make the next write copy the base.
        move_out(value)
    return value.device.to_host(value)


cpdef object glimpse(Tensor tensor):
    """As `read`, with no copy, for a caller that drops the array before any write can come."""
    return tensor.place.to_host(ready(observed(tensor).value))


cdef Tensor observed(Tensor tensor):
    """The tensor whose elements a read gets: beneath any level that allows it."""
    if not keys_of(tensor) & TRANSFORM:
        notice("reading", tensor, None)
        return current(tensor)
    while current(tensor).value.depth:
        (<Parts>tensor.value.work).level.leaving("read")
        tensor = <Tensor>(<Parts>tensor.value.work).inner
    notice("reading", tensor, None)
    return tensor


def value_of(Tensor tensor not None):
    return current(tensor).value


def device_of(Tensor tensor not None):
    return tensor.place


def is_scalar(Tensor tensor not None):
    return tensor.scalar


def is_readonly(Tensor tensor not None):
    return tensor.readonly


def freeze(Tensor tensor not None, bint scalar=False):
    """Make a tensor read-only, and with `scalar` make a 0-d base act as a scalar."""
    tensor.readonly = True
    tensor.scalar = tensor.scalar or scalar and tensor.layout.ndim == 0
    return tensor
