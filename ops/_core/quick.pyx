"""Short paths for the plainest calls of common functions. They give None for any other call."""

from libc.string cimport memcpy

from dispatch.data.dtypes cimport FLOAT64, code_of
from dispatch.layout cimport MAX_RANK, Layout, ordered
from dispatch.operators cimport Operator, roles
from dispatch.data.scalars cimport scalar_code
from dispatch.state cimport CPU
from dispatch.storage cimport Value, allocate, cpu, ready
from dispatch.tensor cimport Tensor, current, from_number, keys_of, may_shortcut, wrap
from dispatch.tools.watch cimport watching
from ops._direct.arithmetic cimport call_pointwise
from ops._direct.places cimport is_plain, is_unseen

import numpy

from dispatch.storage import get_device

cdef Py_ssize_t HUGE = 1LL << 32
cdef object ndarray = numpy.ndarray


cdef class FastCall:
    """Calls an operator at once when given just its operands, and `with_options` otherwise."""

    cdef public Operator op

    @property
    def plain_op(self):
        """The operator that a door may call in place of this, unless a subclass has more to do."""
        return self.op if type(self).__call__ is FastCall.__call__ else None

    def __call__(self, *args, **kwargs):
        if len(args) == self.op.binder.count and (
            not kwargs or len(kwargs) == 1 and kwargs.get("out", ...) is None
        ):
            return call_pointwise(self.op, args)
        return self.with_options(*args, **kwargs)


cdef class Checking:
    """Calls `function`, and then `check` on any result that could hold a tensor."""

    cdef object function, check

    def __init__(self, function, check):
        self.function, self.check = function, check

    def __call__(self, *args):
        result = self.function(*args)
        if isinstance(result, (Tensor, tuple, list)):
            self.check(result)
        return result


def may_skip(Operator op not None):
    """Whether no tracer, key or user's kernel would see a call of `op` that has no tensors."""
    return not watching and may_shortcut(CPU, CPU, op.custom)


def is_unwatched(Tensor tensor not None):
    """Whether no gradient, tracer, key or user's kernel has a part in what is done to it."""
    return is_plain(tensor) and is_unseen()


cpdef Layout c_layout(shape, dtype):
    """For an int or a tuple of ints."""
    cdef Py_ssize_t dims[4]
    cdef int axis
    cdef tuple sizes = shape if type(shape) is tuple else (shape,)
    if len(sizes) > 4:
        return None
    for axis in range(len(sizes)):
        # So small that the number of bytes cannot overflow.
        if type(sizes[axis]) is not int or not 0 <= sizes[axis] < 1 << 14:
            return None
        dims[axis] = sizes[axis]
    return ordered(len(sizes), dims, NULL, FLOAT64 if dtype is None else code_of(dtype))


cpdef check_room(Layout layout, device):
    """Raise MemoryError at the call where NumPy would, though the work is deferred. The memory that
    this asks for is never touched."""
    if layout.size * layout.itemsize >= HUGE and get_device(device) is cpu:
        numpy.empty(layout.shape, layout.dtype)


def is_array(item):
    """`isinstance(item, ops.ndarray)`."""
    return not (<Tensor>item).scalar if isinstance(item, Tensor) else isinstance(item, ndarray)


def filled(shape, dtype, int number):
    cdef Layout layout = c_layout(shape, dtype)
    if layout is None:
        return None
    check_room(layout, cpu)
    return roles.convert.call((from_number(number, layout.code, cpu), layout))


def are_tensors(list items):
    for item in items:
        if not isinstance(item, Tensor):
            return False
    return True


cdef inline bint is_plain_number(Tensor x) except -1:
    """Whether its one element may simply be read."""
    return x.layout.ndim == 0 and not watching and may_shortcut(keys_of(x), CPU, 0)


def vector(items):
    """For a list or tuple of Python floats and float64 scalars with no gradient."""
    cdef Py_ssize_t place, count = len(items)
    if watching or not count:
        return None
    for item in items:
        if type(item) is not float and scalar_code(item) != FLOAT64 and not (
            isinstance(item, Tensor) and (<Tensor>item).layout.code == FLOAT64
            and is_plain_number(<Tensor>item)
        ):
            return None
    cdef tuple held = tuple(items)
    cdef Value value = allocate(cpu, ordered(1, &count, NULL, FLOAT64)), element
    for place in range(count):
        if isinstance(held[place], float):
            (<double*>value.data)[place] = held[place]
        else:
            element = ready(current(<Tensor?>held[place]).value)
            memcpy(value.data + 8 * place, element.data, 8)
    return wrap(value, value.layout)


cpdef bint needs_stacking(items, int depth=0) except -1:
    """Whether a nested list holds tensors that NumPy should not simply read."""
    if depth == MAX_RANK:
        raise ValueError(
            f"asarray: a tensor has at most {MAX_RANK} dimensions; this list is nested deeper"
        )
    for item in items:
        if isinstance(item, Tensor):
            if not is_plain_number(<Tensor>item):
                return True
        elif isinstance(item, (list, tuple)) and needs_stacking(item, depth + 1):
            return True
    return False
