"""Where the commonest views lie: basic indexing, transposing and reshaping, as in NumPy."""

from cpython.number cimport PyNumber_AsSsize_t
from cpython.object cimport PyObject
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.sequence cimport PySequence_Fast_ITEMS
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from dispatch.data.dtypes cimport INT64
from dispatch.data.scalars cimport scalar_data
from dispatch.layout cimport MAX_RANK, blank, ordered, scalar_layouts
from dispatch.tensor cimport Tensor

cdef extern from "Python.h":
    """
    /* Reads a part of a slice that is None or an int of one digit, as nearly all are. */
    static inline int read_bound(PyObject* part, Py_ssize_t* bound) {
        if (part == Py_None) return 1;
        if (!PyLong_CheckExact(part)) return 0;
    #if PY_VERSION_HEX >= 0x030C0000
        if (!PyUnstable_Long_IsCompact((PyLongObject*)part)) return 0;
        *bound = PyUnstable_Long_CompactValue((PyLongObject*)part);
    #else
        if (Py_SIZE(part) < -1 || Py_SIZE(part) > 1) return 0;
        *bound = Py_SIZE(part) * (Py_ssize_t)((PyLongObject*)part)->ob_digit[0];
    #endif
        return 1;
    }
    """
    bint read_bound(PyObject* part, Py_ssize_t* bound) noexcept
    Py_ssize_t clipped "PyNumber_AsSsize_t"(object number, PyObject* error) noexcept
    bint overflows "__builtin_mul_overflow"(Py_ssize_t x, Py_ssize_t y, Py_ssize_t* out) noexcept
    ctypedef struct PySliceObject:
        PyObject* start
        PyObject* stop
        PyObject* step

cdef Layout last_flat = None


cdef Py_ssize_t whole_number(object integer) noexcept:
    """For what `is_integer`. One that is too large gives the nearest that is not."""
    cdef Py_ssize_t number = 0
    if read_bound(<PyObject*>integer, &number):
        return number
    if scalar_code(integer) == INT64:
        return (<int64_t*>scalar_data(integer))[0]
    return clipped(integer, NULL)


cdef inline bint is_unit_slice(
    object entry, Py_ssize_t size, Py_ssize_t* start, Py_ssize_t* length
) noexcept:
    """Find where a slice lies, if it has no step and small bounds."""
    cdef PySliceObject* parts = <PySliceObject*>entry
    cdef Py_ssize_t first = 0, stop = size
    if <object>parts.step is not None:
        return False
    if not (read_bound(parts.start, &first) and read_bound(parts.stop, &stop)):
        return False
    start[0] = max(first + size, 0) if first < 0 else min(first, size)
    length[0] = max((max(stop + size, 0) if stop < 0 else min(stop, size)) - start[0], 0)
    return True


cdef inline Py_ssize_t position(object entry, Layout layout, int axis) except -1:
    cdef Py_ssize_t index = whole_number(entry), size = layout.dims[axis]
    if not -size <= index < size:
        index = PyNumber_AsSsize_t(entry, IndexError)
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index + size if index < 0 else index


cdef bint is_element_key(Layout layout, object key, Py_ssize_t* offset) noexcept:
    """Whether a key is a small Python integer for each axis, within bounds."""
    cdef PyObject* only = <PyObject*>key
    cdef PyObject** entries = PySequence_Fast_ITEMS(key) if type(key) is tuple else &only
    cdef Py_ssize_t index = 0, total = 0
    cdef int axis
    if layout.ndim != (len(<tuple>key) if type(key) is tuple else 1):
        return False
    for axis in range(layout.ndim):
        if entries[axis] == <PyObject*>None or not read_bound(entries[axis], &index):
            return False
        index += layout.dims[axis] if index < 0 else 0
        if <size_t>index >= <size_t>layout.dims[axis]:
            return False
        total += index * layout.steps[axis]
    offset[0] = total
    return True


cdef Layout basic_index(Layout layout, object key, Py_ssize_t* offset, bint* is_element):
    """The view for a key of integers, slices, None and Ellipsis; None for any other key."""
    cdef Py_ssize_t start, stop, step, length, used = 0, dropped = 0, added = 0, ellipses = 0
    cdef int axis = 0, rank = 0
    offset[0] = 0
    if layout.ndim == 1 and is_integer(key):
        offset[0] = position(key, layout, 0) * layout.steps[0]
        is_element[0] = True
        return <Layout>scalar_layouts[layout.code]
    cdef PyObject* only = <PyObject*>key
    cdef PyObject** entries = PySequence_Fast_ITEMS(key) if type(key) is tuple else &only
    cdef Py_ssize_t place, count = len(<tuple>key) if type(key) is tuple else 1
    for place in range(count):
        entry = <object>entries[place]
        if is_integer(entry):
            dropped += 1
        elif type(entry) is slice:
            used += 1
        elif entry is None:
            added += 1
        elif entry is Ellipsis:
            ellipses += 1
        else:
            return None
    used += dropped
    if ellipses > 1:
        raise IndexError("an index can only have a single ellipsis ('...')")
    if used > layout.ndim:
        raise IndexError(
            f"too many indices for array: array is {layout.ndim}-dimensional, "
            f"but {used} were indexed"
        )
    if layout.ndim - dropped + added > MAX_RANK:
        raise IndexError(f"number of dimensions must be within [0, {MAX_RANK}]")
    is_element[0] = dropped == layout.ndim == count
    cdef Layout view = None if is_element[0] else blank(layout.ndim - dropped + added, layout.code)
    for place in range(count):
        entry = <object>entries[place]
        if is_integer(entry):
            offset[0] += position(entry, layout, axis) * layout.steps[axis]
            axis += 1
        elif entry is None:
            view.dims[rank], view.steps[rank] = 1, 0
            rank += 1
        elif entry is Ellipsis:
            for _ in range(layout.ndim - used):
                view.dims[rank], view.steps[rank] = layout.dims[axis], layout.steps[axis]
                rank += 1
                axis += 1
        else:
            step = 1
            if not is_unit_slice(entry, layout.dims[axis], &start, &length):
                PySlice_GetIndicesEx(entry, layout.dims[axis], &start, &stop, &step, &length)
            if length == 0:
                start, step = 0, 1
            elif length == 1 and not -(1 << 24) < step < 1 << 24:
                step = 1
            offset[0] += start * layout.steps[axis]
            view.dims[rank], view.steps[rank] = length, step * layout.steps[axis]
            rank += 1
            axis += 1
    if view is None:
        return <Layout>scalar_layouts[layout.code]
    while axis < layout.ndim:
        view.dims[rank], view.steps[rank] = layout.dims[axis], layout.steps[axis]
        rank += 1
        axis += 1
    return view.finish()


def indexed(Tensor x not None, key):
    cdef Py_ssize_t offset
    cdef bint is_element
    layout = basic_index(x.layout, key, &offset, &is_element)
    if layout is None:
        raise IndexError(f"a view takes only integers, slices, None and Ellipsis, got {key!r}")
    return layout, offset


def transposed(Tensor x not None, tuple axes):
    cdef Layout layout = x.layout, view = blank(layout.ndim, layout.code)
    cdef size_t seen = 0
    cdef Py_ssize_t axis
    cdef int place
    if len(axes) != layout.ndim:
        raise ValueError(f"axes {axes} don't match an array of {layout.ndim} dimensions")
    for place in range(layout.ndim):
        axis = axes[place]
        if not 0 <= axis < layout.ndim or seen >> axis & 1:
            raise ValueError(f"axes {axes} are not a permutation")
        seen |= <size_t>1 << axis
        view.dims[place], view.steps[place] = layout.dims[axis], layout.steps[axis]
    return view.finish(), 0


cdef Layout reversed_axes(Layout layout):
    cdef Layout view = blank(layout.ndim, layout.code)
    cdef int axis, last = layout.ndim - 1
    for axis in range(layout.ndim):
        view.dims[axis], view.steps[axis] = layout.dims[last - axis], layout.steps[last - axis]
    return view.finish()


cdef Layout flat(Py_ssize_t size, int code):
    """That of a dense vector. A loop mostly asks for the same one again."""
    global last_flat
    if last_flat is None or last_flat.size != size or last_flat.code != code:
        last_flat = ordered(1, &size, NULL, code)
    return last_flat


cdef bint fits(Py_ssize_t size, Py_ssize_t* dims, int ndim) noexcept:
    """Whether a shape has `size` elements. One length may be negative, and is then filled in."""
    cdef Py_ssize_t known = 1
    cdef int axis, unknown = -1
    for axis in range(ndim):
        if dims[axis] < 0:
            if unknown >= 0:
                return False
            unknown = axis
        elif overflows(known, dims[axis], &known):
            known = PY_SSIZE_T_MAX
    if unknown < 0:
        return known == size
    if known == 0 or size % known:
        return False
    dims[unknown] = size // known
    return True


def reshaped(Layout layout not None, tuple shape):
    """The view with this shape in C order, or None if that takes a copy. One size may be -1."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int axis, unknowns = 0, ndim = len(shape)
    if ndim > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions, got {ndim}")
    for axis in range(ndim):
        dims[axis] = shape[axis]
        unknowns += dims[axis] < 0
    if unknowns > 1:
        raise ValueError("reshape: can only specify one unknown dimension")
    if not fits(layout.size, dims, ndim):
        raise ValueError(f"reshape: cannot reshape array of size {layout.size} into shape {shape}")
    return viewed_as(layout, dims, ndim)


cdef Layout viewed_as(Layout layout, const Py_ssize_t* dims, int ndim):
    """`reshaped`, for a shape that `fits`."""
    cdef Py_ssize_t left = 1, step = layout.itemsize
    cdef int axis, old = layout.ndim - 1
    if layout.contiguous:
        return ordered(ndim, dims, NULL, layout.code)
    # From the fastest axis outward, new axes use up runs of evenly spaced elements.
    cdef Layout view = blank(ndim, layout.code)
    for axis in range(ndim - 1, -1, -1):
        while left % dims[axis]:
            if layout.dims[old] != 1:
                if left == 1:
                    step = layout.steps[old]
                elif layout.steps[old] != step * left:
                    return None
                left *= layout.dims[old]
            old -= 1
        view.dims[axis], view.steps[axis] = dims[axis], step
        step *= dims[axis]
        left //= dims[axis]
    return view.finish()
