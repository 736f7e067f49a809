"""Short paths for the plainest calls of common functions. They give None for any other call."""

from libc.string cimport memcpy

from dispatch.data.dtypes cimport FLOAT64, code_of
from dispatch.layout cimport MAX_RANK, Layout, blank, ordered
from dispatch.operators cimport Operator, roles, unobserved
from dispatch.data.scalars cimport scalar_code
from dispatch.state cimport CPU, routed
from dispatch.storage cimport Value, allocate, cpu, ready
from dispatch.tensor cimport Tensor, current, from_number, keys_of, make_view, wrap
from dispatch.tools.watch cimport watching

from dispatch import get_op
from ops._core.geometry import reshaped as reshaped_layout

cdef Operator permute, reshape


def bind():
    global permute, reshape
    permute, reshape = get_op("ops::transpose"), get_op("ops::reshape")


def is_unobserved(Operator op not None):
    """Whether no tracer, key or user's kernel would see a call of `op` that has no tensors."""
    return not watching and unobserved(op, routed(CPU))


def transposed(Tensor x not None):
    cdef Layout layout = x.layout, view
    cdef int axis, last = layout.ndim - 1
    if last < 0 or not unobserved(permute, routed(keys_of(x))):
        return None
    view = blank(layout.ndim, layout.code)
    for axis in range(layout.ndim):
        view.dims[axis], view.steps[axis] = layout.dims[last - axis], layout.steps[last - axis]
    return make_view(x, view.finish(), 0)


cdef bint are_ints(tuple items) noexcept:
    for item in items:
        if type(item) is not int:
            return False
    return True


def reshaped(Tensor x not None, tuple shape):
    """For a contiguous tensor, and a shape that is the items of `shape` or its one item."""
    if len(shape) == 1 and type(shape[0]) is tuple:
        shape = shape[0]
    if not (x.layout.contiguous and shape and are_ints(shape)):
        return None
    if not unobserved(reshape, routed(keys_of(x))):
        return None
    return make_view(x, reshaped_layout(x.layout, shape), 0)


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


def filled(shape, dtype, int number):
    cdef Layout layout = c_layout(shape, dtype)
    if layout is None:
        return None
    return roles.convert.call((from_number(number, layout.code, cpu), layout))


def vector(items):
    """For a list or tuple of Python floats and float64 scalars with no gradient."""
    cdef Py_ssize_t place, count = len(items)
    if watching or not count:
        return None
    for item in items:
        if type(item) is not float and scalar_code(item) != FLOAT64 and not (
            isinstance(item, Tensor) and keys_of(<Tensor>item) == CPU
            and (<Tensor>item).layout.ndim == 0 and (<Tensor>item).layout.code == FLOAT64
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
            if watching or (<Tensor>item).layout.ndim or keys_of(<Tensor>item) != CPU:
                return True
        elif isinstance(item, (list, tuple)) and needs_stacking(item, depth + 1):
            return True
    return False
