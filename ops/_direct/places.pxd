from cpython.object cimport PyObject
from libc.stdlib cimport labs

from dispatch.kernels.races cimport is_being_written
from dispatch.layout cimport MAX_RANK, Layout, same_layout
from dispatch.operators cimport guests
from dispatch.state cimport CPU, DEFAULTS, routed
from dispatch.storage cimport Value, is_alone, is_shared, references, scheduler
from dispatch.tensor cimport Tensor, forget_views, keys_of, may_shortcut
from dispatch.tools.watch cimport watching
from fusers.common.deferring.thresholds cimport thresholds

# A copy between two strided blocks, with its axes sorted and merged. It has at least one axis.
cdef struct Walk:
    int ndim
    Py_ssize_t itemsize
    Py_ssize_t dims[MAX_RANK]
    Py_ssize_t to[MAX_RANK]
    Py_ssize_t source[MAX_RANK]

cdef void plan_walk(
    Walk* walk, int ndim, const Py_ssize_t* dims, const Py_ssize_t* to, const Py_ssize_t* source,
    Py_ssize_t itemsize,
) noexcept
cdef void copy_walk(const Walk* walk, char* target, const char* source) noexcept
cdef void move(char* target, Layout into, const char* source, const Py_ssize_t* steps) noexcept
cdef bint stretched(Layout layout, Layout target, Py_ssize_t* steps) noexcept
cdef bint store(char* target, Layout into, const char* source, Layout layout) except -1
cdef bint overlap(const char* first, Layout one, const char* second, Layout other) noexcept
cdef Value copy_of(Tensor tensor, Layout layout)
cdef object scalar_result(const char* element, int code)


cdef inline bint is_unseen() except -1:
    """Whether nothing on the route could tell that a call on plain tensors was never made."""
    return not guests and not watching and may_shortcut(CPU, CPU, 0)


cdef inline bint is_fusing() except -1:
    """Whether the Fusion key would also have its turn. Without it, the bits are NumPy's."""
    return is_unseen() and routed(CPU) & (DEFAULTS | CPU) == DEFAULTS | CPU


cdef inline PyObject* home_of(Tensor tensor) noexcept:
    return <PyObject*>tensor if tensor.parent is None else <PyObject*>tensor.parent


cdef inline bint is_plain(Tensor tensor) noexcept:
    """Whether it brings only the CPU's key, and strides say where it lies in its base."""
    cdef Py_ssize_t bits = tensor.offset
    cdef int axis
    if tensor.parent is None:
        return keys_of(tensor) == CPU
    if tensor.link is not None or tensor.parent.parent is not None or tensor.key_set != CPU:
        return False
    for axis in range(tensor.layout.ndim):
        bits |= tensor.layout.steps[axis]
    return keys_of(tensor.parent) == CPU and not bits & (min(tensor.layout.itemsize, 8) - 1)


cdef inline char* data_of(Tensor tensor) noexcept:
    """The address of a plain tensor's elements. NULL if they are pending, or lie otherwise."""
    cdef PyObject* base = home_of(tensor)
    cdef PyObject* value = <PyObject*>(<Tensor>base).value
    if (<Value>value).work is not None or (<Tensor>base).node is not None:
        return NULL
    if not same_layout((<Value>value).layout, (<Tensor>base).layout):
        return NULL
    return (<Value>value).data + tensor.offset


cdef inline bint is_computed(object item) noexcept:
    return isinstance(item, Tensor) and is_plain(<Tensor>item) and data_of(<Tensor>item) != NULL


cdef inline bint computes(object item) except -1:
    """Whether it is a plain tensor. If so, its base is computed now."""
    if not (isinstance(item, Tensor) and is_plain(<Tensor>item)):
        return False
    if (<Tensor>home_of(<Tensor>item)).value.work is not None:
        value = (<Tensor>home_of(<Tensor>item)).value
        scheduler.force(value)
    return True


cdef inline char* room_of(Tensor tensor) noexcept:
    """As `data_of`, if the elements may be overwritten where they are. It can run a finalizer."""
    cdef PyObject* base = home_of(tensor)
    if (<Tensor>base).first_view != NULL:
        forget_views(<Tensor>base)
    if tensor.readonly or is_being_written(base):
        return NULL
    cdef PyObject* value = <PyObject*>(<Tensor>base).value
    if data_of(tensor) == NULL:
        return NULL
    if not (references(value) == 1 and is_alone(<Value>value) or is_shared(<Value>value)):
        return NULL
    return data_of(tensor)


cdef inline bint is_in_c_order(int ndim, const Py_ssize_t* dims, const Py_ssize_t* steps) noexcept:
    """Whether strides fall from axis to axis, so that NumPy's results from it are in C order."""
    cdef Py_ssize_t last = -1
    cdef int axis
    for axis in range(ndim):
        if dims[axis] > 1:
            if not steps[axis] or 0 <= last <= labs(steps[axis]):
                return False
            last = labs(steps[axis])
    return True


cdef inline Py_ssize_t most_copied() noexcept:
    """So many computed elements are copied sooner than a loop that read them would be found."""
    return max(4 * thresholds.at_once, 512)
