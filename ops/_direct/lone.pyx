"""Calls of one argument that do so little that a tuple for it would show.

None of them computes anything, so no floating-point error can come of them.
"""

cimport cython
from libc.string cimport memset

from dispatch.data.dtypes cimport COMPLEX64, FLOAT64
from dispatch.layout cimport Layout, ordered
from dispatch.storage cimport Value, allocate, cpu
from dispatch.tensor cimport Tensor, make_view, wrap
from ops._direct.places cimport is_unseen, most_copied
from ops._direct.viewing cimport may_view

cdef extern from "Python.h":
    Py_ssize_t clipped "PyNumber_AsSsize_t"(object number, void* error) noexcept

cdef enum Job:
    SAME, SAME_IF_CONTIGUOUS, SAME_IF_REAL, SAME_IF_SQUEEZED, FLAT, EMPTY, ZEROS

# A name with a dot is a method's.
JOBS = {
    "asarray": SAME,
    "ascontiguousarray": SAME_IF_CONTIGUOUS,
    ".conj": SAME_IF_REAL,
    ".conjugate": SAME_IF_REAL,
    "squeeze": SAME_IF_SQUEEZED,
    ".squeeze": SAME_IF_SQUEEZED,
    "ravel": FLAT,
    ".ravel": FLAT,
    "empty": EMPTY,
    "zeros": ZEROS,
}

cdef Layout last_flat = None


cdef inline Layout flat(Py_ssize_t size, int code):
    """A loop mostly asks for the same one again."""
    global last_flat
    if last_flat is None or last_flat.size != size or last_flat.code != code:
        last_flat = ordered(1, &size, NULL, code)
    return last_flat


cdef inline Tensor vector(Py_ssize_t size, bint is_cleared):
    if not 0 < size <= (most_copied() if is_cleared else 1 << 30) or not is_unseen():
        return None
    cdef Value value = allocate(cpu, flat(size, FLOAT64))
    if is_cleared:
        memset(value.data, 0, size * sizeof(double))
    return wrap(value, value.layout)


cdef inline bint is_squeezed(Layout layout) noexcept:
    cdef int axis
    for axis in range(layout.ndim):
        if layout.dims[axis] == 1:
            return False
    return True


@cython.final
cdef class Lone(Direct):
    """One of `JOBS`, which a door tries before all else. Any other call goes to `otherwise`."""

    def __init__(self, int job, Direct otherwise):
        self.job, self.otherwise = job, otherwise

    cdef object attempt(self, tuple args, dict options):
        return None if self.otherwise is None else self.otherwise.attempt(args, options)

    cdef object attempt_alone(self, object arg):
        if self.job >= EMPTY:
            return vector(clipped(arg, NULL), self.job == ZEROS) if type(arg) is int else None
        if not (isinstance(arg, Tensor) and (<Tensor>arg).layout.ndim):
            return None
        cdef Layout layout = (<Tensor>arg).layout
        if self.job == SAME:
            return arg
        if self.job == SAME_IF_REAL:
            return arg if layout.code < COMPLEX64 else None
        if self.job == SAME_IF_SQUEEZED:
            return arg if is_squeezed(layout) else None
        if not (layout.contiguous and may_view(<Tensor>arg)):
            return None
        if self.job == SAME_IF_CONTIGUOUS:
            return arg
        return make_view(<Tensor>arg, flat(layout.size, layout.code), 0)
