"""Views, and reads and writes of a few elements, made without calling their operators.

Each asks `may_shortcut` whether anything on the route could tell.
"""

cimport cython
from libc.string cimport memcpy

from dispatch.data.dtypes cimport COMPLEX64, FLOAT64, is_number, pack
from dispatch.layout cimport same_layout, scalar_layouts
from dispatch.operators cimport Operator, roles
from dispatch.data.scalars cimport new_scalar, scalar_code, scalar_data
from dispatch.state cimport AUTOGRAD, BACKENDS, CPU, TRANSFORM, Keys
from dispatch.storage cimport Value, scalar_value
from dispatch.tensor cimport keys_of, make_view, may_shortcut, wrap
from dispatch.tools.attending cimport is_waived
from dispatch.tools.callers cimport caller_takes_numbers
from dispatch.tools.watch cimport watching
from ops._core.geometry cimport is_element_key, reversed_axes, whole_number
from ops._direct.arithmetic cimport converted_at_once
from ops._direct.nested cimport from_array, from_nested
from ops._direct.places cimport (
    data_of,
    home_of,
    is_plain,
    most_copied,
    room_of,
    store,
)

from ops._primitives import views

cdef enum:
    SMALL = 4096

cdef Operator select = views.select, permute = views.permute


cdef inline bint may_make_view(Tensor x, Operator op) except -1:
    """A view finds its place in the backward graph, and its level, only when it is read."""
    return may_shortcut(keys_of(x) & ~<Keys>TRANSFORM, BACKENDS | AUTOGRAD, op.custom)


cdef Tensor view_of(Tensor tensor, object key, Layout layout, Py_ssize_t offset):
    """`tensor[key]`, which is known to have this layout and offset."""
    if may_make_view(tensor, select):
        return make_view(tensor, layout, offset)
    return select.call((tensor, key))


cdef Tensor transposed(Tensor x):
    if not (x.layout.ndim and may_make_view(x, permute)):
        return None
    return make_view(x, reversed_axes(x.layout), 0)


cdef inline bint may_touch(Tensor tensor, Keys custom) except -1:
    return is_plain(tensor) and not watching and may_shortcut(CPU, CPU, select.custom | custom)


cdef inline bint may_move_element(Tensor tensor, Keys custom) except -1:
    """With no cast, which a key that checks values would want to see."""
    return may_touch(tensor, custom) or (
        is_plain(tensor) and not watching and is_waived(CPU, select.custom | custom)
    )


cdef inline void copy_element(char* target, const char* source, Py_ssize_t itemsize) noexcept:
    if itemsize == 8:
        memcpy(target, source, 8)
    else:
        memcpy(target, source, itemsize)


cdef const char* element_at(Tensor tensor, Py_ssize_t offset) except? NULL:
    """The address of the element at `offset`, or NULL if the read must take the whole route."""
    cdef char* data = data_of(tensor) if may_move_element(tensor, roles.view_copy.custom) else NULL
    return NULL if data == NULL else data + offset


cdef object read_element(Tensor tensor, object key):
    """A user's `tensor[key]`, if the key is of plain integers and the element at hand. Or None."""
    cdef Py_ssize_t offset
    if not is_element_key(tensor.layout, key, &offset):
        return None
    cdef const char* element = element_at(tensor, offset)
    if element == NULL or not caller_takes_numbers():
        return None
    return new_scalar(element, tensor.layout.code)


@cython.final
cdef class Items:
    """An iterator over a tensor's first axis. It reads each item when that is asked for."""

    cdef Tensor tensor
    cdef Py_ssize_t place

    def __cinit__(self, Tensor tensor not None):
        self.tensor = tensor

    def __iter__(self):
        return self

    def __next__(self):
        cdef Tensor tensor = self.tensor
        cdef Py_ssize_t place = self.place
        cdef const char* element
        if not (tensor.layout.ndim and place < tensor.layout.dims[0]):
            raise StopIteration
        self.place += 1
        if tensor.layout.ndim == 1 and caller_takes_numbers():
            element = element_at(tensor, place * tensor.layout.steps[0])
            if element != NULL:
                return new_scalar(element, tensor.layout.code)
        return tensor[place]

    def __length_hint__(self):
        return max(len(self.tensor) - self.place, 0)

    def __reduce__(self):
        return iter, (self.tensor,), self.place

    def __setstate__(self, Py_ssize_t place):
        self.place = max(place, 0)


cdef bint wrote_element(Tensor tensor, object key, object number) except -1:
    """The same for a write, of a number that can be stored with no error."""
    cdef double element[2]
    cdef Py_ssize_t offset
    cdef int code = tensor.layout.code
    if not is_element_key(tensor.layout, key, &offset):
        return False
    if type(number) is float and code == FLOAT64:
        element[0] = <double>number
    elif scalar_code(number) == code:
        copy_element(<char*>element, scalar_data(number), tensor.layout.itemsize)
    elif type(number) is bool or type(number) is int and 0 <= whole_number(number) < 128:
        pack(number, code, <char*>element)
    else:
        return False
    cdef Keys custom = roles.copy.custom | roles.scatter.custom | roles.view_copy.custom
    if not may_move_element(tensor, custom):
        return False
    cdef char* room = room_of(tensor)
    if room != NULL:
        copy_element(room + offset, <char*>element, tensor.layout.itemsize)
    return room != NULL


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
    cdef const char* values = <char*>element
    cdef Layout given = <Layout>scalar_layouts[layout.code]
    if not may_touch(tensor, roles.copy.custom | roles.scatter.custom | roles.view_copy.custom):
        return False
    if not layout.dense and layout.overlaps_itself():
        return False
    if layout.ndim and (type(source) is list or type(source) is tuple):
        listed = from_nested(source, layout.code)
        if listed is None:
            return False
        # NumPy takes no list that is nested deeper than its place.
        if listed.layout.ndim > layout.ndim:
            return False
        source = wrap(listed, listed.layout)
    elif layout.ndim and not isinstance(source, Tensor):
        listed = from_array(source, layout.code)
        source = source if listed is None else wrap(listed, listed.layout)
    if isinstance(source, Tensor):
        given = (<Tensor>source).layout
        if not is_plain(<Tensor>source) or tensor.readonly:
            return False
        if given.code != layout.code:
            # The route checks that a scalar fits, and warns of a lost imaginary part.
            if not (given.ndim and layout.ndim) or layout.code < COMPLEX64 <= given.code:
                return False
            source = converted_at_once(<Tensor>source, layout.code)
            if source is None:
                return False
            given = (<Tensor>source).layout
        # Python ends `a[i:j] += b` by assigning the view to itself.
        if home_of(<Tensor>source) == home_of(tensor) and same_layout(given, layout):
            if (<Tensor>source).offset == tensor.offset + offset:
                return True
    elif scalar_code(source) == layout.code:
        copy_element(<char*>element, scalar_data(source), layout.itemsize)
    elif is_number(source) or scalar_code(source) >= 0:
        pack(source, layout.code, <char*>element)
    else:
        return False
    if layout.size > SMALL and layout.size > most_copied():
        return False
    if isinstance(source, Tensor) and data_of(<Tensor>source) == NULL:
        return False
    cdef char* room = room_of(tensor)
    if isinstance(source, Tensor):
        values = data_of(<Tensor>source)
    if room == NULL or values == NULL:
        return False
    if given.ndim and not layout.ndim:
        return False
    if layout.ndim:
        return store(room + offset, layout, values, given)
    copy_element(room + offset, values, layout.itemsize)
    return True


def filled_with(Tensor tensor not None, number):
    """`tensor.fill(number)`. False if that takes the whole route."""
    return is_number(number) and write_small(tensor, tensor.layout, 0, number)
