"""Views, and reads and writes of a few elements, made without calling their operators.

Each asks `may_shortcut` whether anything on the route could tell.
"""

cimport cython
from cpython.object cimport PyObject
from libc.string cimport memcpy

from dispatch.data.dtypes cimport is_number, pack
from dispatch.layout cimport blank, same_layout, same_shape
from dispatch.operators cimport Operator, roles
from dispatch.kernels.races cimport is_being_written
from dispatch.data.scalars cimport scalar_code, scalar_data
from dispatch.state cimport AUTOGRAD, BACKENDS, CPU, TRANSFORM, Keys
from dispatch.storage cimport Value, cpu, is_alone, references, scalar_value, window
from dispatch.tensor cimport forget_views, keys_of, make_view, may_shortcut, wrap
from dispatch.tools.watch cimport watching
from ops._core.direct cimport Direct

from ops._core.geometry import reshaped as reshaped_layout
from ops._primitives import views

cdef enum:
    SMALL = 4096

cdef Operator select = views.select, permute = views.permute, reshape = views.reshape_view


cdef inline bint may_make_view(Tensor x, Operator op) except -1:
    """A view finds its place in the backward graph, and its level, only when it is read."""
    return may_shortcut(keys_of(x) & ~<Keys>TRANSFORM, BACKENDS | AUTOGRAD, op.custom)


cdef Tensor view_of(Tensor tensor, object key, Layout layout, Py_ssize_t offset):
    """`tensor[key]`, which is known to have this layout and offset."""
    if may_make_view(tensor, select):
        return make_view(tensor, layout, offset)
    return select.call((tensor, key))


@cython.final
cdef class Reshaping(Direct):
    """The method `reshape`, or with `flattens` the method `ravel`."""

    cdef bint flattens

    def __init__(self, bint flattens):
        self.flattens = flattens

    cdef object attempt(self, tuple args, dict options):
        if options or not args or not isinstance(args[0], Tensor) or (<Tensor>args[0]).scalar:
            return None
        if self.flattens and len(args) > 1:
            return None
        try:
            return reshaped(<Tensor>args[0], (-1,) if self.flattens else args[1:])
        except ValueError:
            return None


def transposed(Tensor x not None):
    cdef Layout layout = x.layout, view
    cdef int axis, last = layout.ndim - 1
    if last < 0 or not may_make_view(x, permute):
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


cdef Tensor reshaped(Tensor x, tuple shape):
    """For a contiguous tensor, and a shape that is the items of `shape` or its one item."""
    if len(shape) == 1 and type(shape[0]) is tuple:
        shape = shape[0]
    if not (x.layout.contiguous and shape and are_ints(shape)):
        return None
    if not may_make_view(x, reshape):
        return None
    return make_view(x, reshaped_layout(x.layout, shape), 0)


cdef inline PyObject* plain_base(Tensor tensor, Keys custom) except? NULL:
    """The tensor's base, borrowed, if it is in host memory just as its layout says."""
    cdef PyObject* base = <PyObject*>(tensor if tensor.parent is None else tensor.parent)
    if (
        watching or (<Tensor>base).parent is not None or tensor.link is not None
        or not may_shortcut(keys_of(<Tensor>base), CPU, select.custom | custom)
        or (<Tensor>base).value.work is not None
        or not same_layout((<Tensor>base).value.layout, (<Tensor>base).layout)
    ):
        return NULL
    return base


cdef inline void copy_element(char* target, const char* source, Py_ssize_t itemsize) noexcept:
    if itemsize == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, itemsize)


cdef const char* element_at(Tensor tensor, Py_ssize_t offset) except? NULL:
    """The address of the element at `offset`, or NULL if the read must take the whole route."""
    cdef PyObject* base = plain_base(tensor, roles.view_copy.custom)
    return NULL if base == NULL else (<Tensor>base).value.data + tensor.offset + offset


cdef Tensor scalar_at(const char* element, Layout layout):
    cdef double held[2]
    # Allocating can run a finalizer, which could free the memory.
    copy_element(<char*>held, element, layout.itemsize)
    cdef Value value = scalar_value(layout.code)
    copy_element(value.data, <char*>held, layout.itemsize)
    return wrap(value, layout, True)


cdef bint write_small(Tensor tensor, Layout layout, Py_ssize_t offset, object source) except -1:
    """Assign to the view with this layout and offset; False if that takes the whole route."""
    cdef double element[2]
    cdef Value value = None
    if tensor.readonly or not 0 < layout.size <= SMALL:
        return False
    if layout.ndim and layout.overlaps_itself():
        return False
    if isinstance(source, Tensor):
        if (
            (<Tensor>source).layout.code != layout.code or (<Tensor>source).link is not None
            or not may_shortcut(keys_of(<Tensor>source), CPU, 0)
            or (<Tensor>source).layout.ndim and not same_shape((<Tensor>source).layout, layout)
        ):
            return False
        if (<Tensor>source).parent is None:
            value = (<Tensor>source).value
            if value.work is not None:
                return False
    elif scalar_code(source) == layout.code:
        copy_element(<char*>element, scalar_data(source), layout.itemsize)
    elif is_number(source) or scalar_code(source) >= 0:
        pack(source, layout.code, <char*>element)
    else:
        return False
    cdef PyObject* base = plain_base(tensor, roles.copy.custom | roles.scatter.custom)
    if base == NULL or is_being_written(base):
        return False
    if (<Tensor>base).first_view != NULL:
        forget_views(<Tensor>base)
    cdef PyObject* home = <PyObject*>(<Tensor>base).value
    if references(home) > 1 or not is_alone(<Value>home):
        return False
    cdef PyObject* origin
    if value is None and isinstance(source, Tensor):
        # A view is read where it lies, which may be in this very base.
        origin = plain_base(<Tensor>source, roles.view_copy.custom)
        if origin == NULL:
            return False
        value = window((<Tensor>origin).value, (<Tensor>source).layout, (<Tensor>source).offset)
    elif value is None and layout.ndim:
        value = scalar_value(layout.code)
        copy_element(value.data, <char*>element, layout.itemsize)
    offset += tensor.offset
    if layout.ndim:
        cpu.copy(window(<Value>home, layout, offset), value)
    else:
        copy_element(
            (<Value>home).data + offset, <char*>element if value is None else value.data,
            layout.itemsize,
        )
    return True
