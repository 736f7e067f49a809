"""What compiled code may touch of tensors and arrays, and when it may stand in for operators."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF
from libc.string cimport memset

from dispatch.data.sharing cimport lend
from dispatch.kernels.errstate cimport is_any_strict
from dispatch.layout cimport Layout, same_layout
from dispatch.operators cimport Operator, guests
from dispatch.rules.pointwise cimport cast_form
from dispatch.state cimport AUTOGRAD, BUILT_IN, CPU, DEFAULTS, TRACER, TRANSFORM, Keys, routed
from dispatch.storage cimport Value, allocate, copied, cpu, ready, scheduler, window
from dispatch.tensor cimport Tensor, base_of, current, keys_of, own, snapshot, wrap
from dispatch.tools.attending cimport attendants, attendants_alive
from functionalize.handles cimport is_linked
from fusers.common.deferring.pending cimport MAP, Work

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_NewFromDescr(
        type subtype, cnp.dtype descr, int ndim, Py_ssize_t* dims, Py_ssize_t* strides,
        void* data, int flags, PyObject* template,
    )


GRADIENT, TRANSFORMED = AUTOGRAD, TRANSFORM


def keys_beyond_cpu(Tensor tensor not None):
    """Which of GRADIENT and TRANSFORMED a tensor on the CPU has, or -1 if there is more to it."""
    keys = keys_of(tensor)
    return -1 if keys & ~<Keys>(AUTOGRAD | TRANSFORM) != CPU or is_linked(tensor) else keys ^ CPU


def is_route_plain():
    """Whether no key, kernel or guard would miss an operator that is not called."""
    if attendants_alive and attendants():
        return False
    return routed(0) & ~<Keys>TRACER == DEFAULTS and not guests and not is_any_strict()


def has_own_kernel(Operator op not None):
    return (op.custom & BUILT_IN) != 0


def to_write(Tensor tensor not None):
    """An array on the tensor's memory. No pending reader, saved value or snapshot has that."""
    return lend(tensor)


def to_read(Tensor tensor not None):
    """An array on the tensor's memory, with its strides. Only `to_write` of the same base, if that
    came first, can change its elements."""
    cdef Tensor base = base_of(tensor)
    cdef Value value
    scheduler.lock()
    try:
        if not same_layout(ready(current(base).value).layout, base.layout):
            own(base)
        value = window(base.value, tensor.layout, tensor.offset)
    finally:
        scheduler.unlock()
    return cpu.export(value, False)


cdef Value before_copies(Value value, bint may_broadcast):
    """What a pending copy would be made from, which has the same elements."""
    cdef Value source
    while type(value.work) is Work and (<Work>value.work).kind == MAP:
        if (<Work>value.work).detail is not cast_form(value.layout.code, value.layout.code):
            break
        source = <Value>(<Work>value.work).inputs[0]
        if not (same_layout(source.layout, value.layout) or may_broadcast):
            break
        value = source
    return value


def to_keep(Tensor base not None):
    """As `to_read`, for a snapshot. A copy that is pending stays so."""
    scheduler.lock()
    try:
        value = ready(before_copies(current(base).value, False))
        if same_layout(value.layout, base.layout):
            return cpu.export(value, False)
    finally:
        scheduler.unlock()
    return to_read(base)


def copy_of(Tensor base not None):
    """A copy of a snapshot, and an array by which to write to it until that is dropped."""
    scheduler.lock()
    try:
        value = copied(before_copies(current(base).value, True), base.layout)
    finally:
        scheduler.unlock()
    return wrap(value, base.layout), cpu.export(value, True)


def zeros(Layout layout not None):
    """As `copy_of`. A large block is cleared without first being read."""
    cdef Value value = allocate(cpu, layout)
    memset(value.data, 0, layout.size * layout.itemsize)
    return wrap(value, layout), cpu.export(value, True)


def taken(list gradients, Py_ssize_t place, Layout layout not None):
    """As `copy_of`, for a gradient that leaves its list. If nothing else has it, none is made."""
    cdef Tensor base = snapshot(<Tensor?>gradients[place])
    gradients[place] = None
    cdef Tensor own_base = wrap(base.value, layout)
    base = None
    scheduler.lock()
    try:
        own(own_base)
    finally:
        scheduler.unlock()
    return own_base, cpu.export(own_base.value, True)


def view_of(cnp.ndarray array not None, Layout layout not None, Py_ssize_t offset):
    """An array that starts `offset` bytes from where this one does. Nothing is checked."""
    descr = array.descr
    Py_INCREF(descr)
    view = PyArray_NewFromDescr(
        cnp.ndarray, descr, layout.ndim, layout.dims, layout.steps, array.data + offset,
        cnp.NPY_ARRAY_WRITEABLE if cnp.PyArray_ISWRITEABLE(array) else 0, NULL,
    )
    cnp.set_array_base(view, array)
    return view
