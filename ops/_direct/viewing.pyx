"""Functions and methods that only make a view, of any tensor whose keys allow it."""

cimport cython

from dispatch.data.dtypes cimport COMPLEX64, FLOAT32
from dispatch.layout cimport MAX_RANK, Layout, blank
from dispatch.state cimport AUTOGRAD, BACKENDS, TRANSFORM, Keys
from dispatch.tensor cimport keys_of, make_view
from ops._core.direct cimport Direct
from ops._core.geometry cimport is_integer, viewed_as, whole_number
from ops._direct.places cimport is_unseen

# The arguments of a call that has only its tensor, which `view` does not read from them.
cdef tuple ALONE = (None,)


cdef class Viewing(Direct):
    cdef object attempt(self, tuple args, dict options):
        if not args:
            return None
        if options:
            if len(options) > 1 or len(args) > 1 or self.keyword() not in options:
                return None
            args = args[0], options[self.keyword()]
        return self.view(<Tensor>args[0], args) if is_viewable(args[0]) else None

    cdef object attempt_alone(self, object arg):
        return self.view(<Tensor>arg, ALONE) if is_viewable(arg) else None

    cdef str keyword(self):
        """The name by which its second argument may come."""
        return ""

    cdef object view(self, Tensor x, tuple args):
        return None


cdef bint may_view(Tensor x) except -1:
    """A view finds its place in the backward graph, and its level, only when it is read."""
    return not keys_of(x) & ~<Keys>(BACKENDS | AUTOGRAD | TRANSFORM) and is_unseen()


cdef inline bint is_viewable(object item) except -1:
    return isinstance(item, Tensor) and (<Tensor>item).layout.ndim and may_view(<Tensor>item)


cdef int axis_of(object axis, int ndim) noexcept:
    """Counted from zero, or -1 if there is no such axis."""
    cdef Py_ssize_t number = whole_number(axis) if is_integer(axis) else ndim
    return (number + ndim) % ndim if -ndim <= number < ndim else -1


cdef Tensor with_axes(Tensor x, const int* axes, int count):
    cdef Layout view = blank(count, x.layout.code)
    cdef int place
    for place in range(count):
        view.dims[place] = x.layout.dims[axes[place]]
        view.steps[place] = x.layout.steps[axes[place]]
    return make_view(x, view.finish(), 0)


cdef tuple items_of(tuple args, bint is_method):
    """A shape or axes: the one argument after the tensor, or for a method all of them."""
    if len(args) == 2 and type(args[1]) is tuple:
        return <tuple>args[1]
    return args[1:] if is_method or len(args) == 2 else None


@cython.final
cdef class Transposing(Viewing):
    cdef bint is_method

    def __init__(self, bint is_method):
        self.is_method = is_method

    cdef object view(self, Tensor x, tuple args):
        cdef int axes[MAX_RANK]
        cdef int place, ndim = x.layout.ndim
        cdef size_t seen = 0
        cdef tuple given = items_of(args, self.is_method)
        if len(args) > 1 and (given is None or len(given) != ndim):
            return None
        for place in range(ndim):
            axes[place] = axis_of(given[place], ndim) if given else ndim - 1 - place
            if axes[place] < 0 or seen >> axes[place] & 1:
                return None
            seen |= <size_t>1 << axes[place]
        return with_axes(x, axes, ndim)


@cython.final
cdef class Swapping(Viewing):
    cdef object view(self, Tensor x, tuple args):
        cdef int axes[MAX_RANK]
        if len(args) != 3:
            return None
        cdef int place, ndim = x.layout.ndim
        cdef int first = axis_of(args[1], ndim), second = axis_of(args[2], ndim)
        for place in range(ndim):
            axes[place] = second if place == first else first if place == second else place
        return None if min(first, second) < 0 else with_axes(x, axes, ndim)


@cython.final
cdef class Moving(Viewing):
    """`moveaxis` of one axis."""

    cdef object view(self, Tensor x, tuple args):
        cdef int axes[MAX_RANK]
        if len(args) != 3:
            return None
        cdef int place, rest, ndim = x.layout.ndim
        cdef int source = axis_of(args[1], ndim), target = axis_of(args[2], ndim)
        for place in range(ndim):
            rest = place - (place > target)
            axes[place] = source if place == target else rest + (rest >= source)
        return None if min(source, target) < 0 else with_axes(x, axes, ndim)


@cython.final
cdef class Measuring(Viewing):
    """`shape` or `ndim`."""

    cdef str name

    def __init__(self, str name):
        self.name = name

    cdef object view(self, Tensor x, tuple args):
        return getattr(x.layout, self.name) if len(args) == 1 else None


@cython.final
cdef class Squeezing(Viewing):
    cdef str keyword(self):
        return "axis"

    cdef object view(self, Tensor x, tuple args):
        cdef int axes[MAX_RANK]
        cdef int axis, count = 0, named = axis_of(args[1], x.layout.ndim) if len(args) == 2 else -1
        if len(args) > 1 and (named < 0 or x.layout.dims[named] != 1):
            return None
        for axis in range(x.layout.ndim):
            axes[count] = axis
            count += axis != named if named >= 0 else x.layout.dims[axis] != 1
        return x if count == x.layout.ndim else with_axes(x, axes, count) if count else None


@cython.final
cdef class Expanding(Viewing):
    cdef str keyword(self):
        return "axis"

    cdef object view(self, Tensor x, tuple args):
        cdef Py_ssize_t dims[MAX_RANK]
        cdef int axis, ndim = x.layout.ndim + 1
        cdef int added = axis_of(args[1], ndim) if len(args) == 2 else -1
        if added < 0 or ndim > MAX_RANK or not x.layout.size:
            return None
        for axis in range(ndim):
            dims[axis] = 1 if axis == added else x.layout.dims[axis - (axis > added)]
        return make_view(x, viewed_as(x.layout, dims, ndim), 0)


@cython.final
cdef class Flipping(Viewing):
    cdef str keyword(self):
        return "axis"

    cdef object view(self, Tensor x, tuple args):
        cdef Layout view = blank(x.layout.ndim, x.layout.code)
        cdef int axis, named = axis_of(args[1], view.ndim) if len(args) == 2 else -1
        cdef Py_ssize_t offset = 0
        if len(args) > 1 and named < 0 or not x.layout.size:
            return None
        for axis in range(view.ndim):
            view.dims[axis], view.steps[axis] = x.layout.dims[axis], x.layout.steps[axis]
            if named < 0 or axis == named:
                offset += (view.dims[axis] - 1) * view.steps[axis]
                view.steps[axis] *= -1
        return make_view(x, view.finish(), offset)


@cython.final
cdef class Diagonal(Viewing):
    """The main one of a matrix."""

    cdef object view(self, Tensor x, tuple args):
        if len(args) > 1 or x.layout.ndim != 2:
            return None
        cdef Layout view = blank(1, x.layout.code)
        view.dims[0] = min(x.layout.dims[0], x.layout.dims[1])
        view.steps[0] = x.layout.steps[0] + x.layout.steps[1]
        cdef Tensor result = make_view(x, view.finish(), 0)
        result.readonly = True
        return result


@cython.final
cdef class Component(Viewing):
    """`real`, or `imag` of a complex tensor."""

    cdef bint is_imaginary

    def __init__(self, bint is_imaginary):
        self.is_imaginary = is_imaginary

    cdef object view(self, Tensor x, tuple args):
        if len(args) > 1 or x.layout.code < COMPLEX64:
            return x if len(args) == 1 and not self.is_imaginary else None
        cdef Layout view = blank(x.layout.ndim, x.layout.code - COMPLEX64 + FLOAT32)
        cdef int axis
        for axis in range(view.ndim):
            view.dims[axis], view.steps[axis] = x.layout.dims[axis], x.layout.steps[axis]
        return make_view(x, view.finish(), self.is_imaginary * x.layout.itemsize // 2)


@cython.final
cdef class Unchanged(Viewing):
    """A call that gives back a tensor of `least` dimensions, if that `is_real` too."""

    cdef int least
    cdef bint is_real

    def __init__(self, int least, bint is_real=False):
        self.least, self.is_real = least, is_real

    cdef object view(self, Tensor x, tuple args):
        if len(args) > 1 or x.layout.ndim < self.least:
            return None
        return None if self.is_real and x.layout.code >= COMPLEX64 else x
