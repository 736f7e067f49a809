"""Where the commonest views lie: basic indexing, transposing and reshaping, as in NumPy."""

from cpython.number cimport PyNumber_AsSsize_t
from cpython.slice cimport PySlice_GetIndicesEx

from dispatch.layout cimport MAX_RANK, blank, ordered, scalar_layouts
from dispatch.tensor cimport Tensor


cdef inline Py_ssize_t position(object entry, Layout layout, int axis) except -1:
    cdef Py_ssize_t index = PyNumber_AsSsize_t(entry, IndexError), size = layout.dims[axis]
    if not -size <= index < size:
        raise IndexError(f"index {index} is out of bounds for axis {axis} with size {size}")
    return index + size if index < 0 else index


cdef Layout basic_index(Layout layout, object key, Py_ssize_t* offset, bint* is_element):
    """The view for a key of Python integers, slices, None and Ellipsis; None for any other key."""
    cdef Py_ssize_t start, stop, step, length, used = 0, dropped = 0, added = 0, ellipses = 0
    cdef int axis = 0, rank = 0
    offset[0] = 0
    if type(key) is int and layout.ndim == 1:
        offset[0] = position(key, layout, 0) * layout.steps[0]
        is_element[0] = True
        return <Layout>scalar_layouts[layout.code]
    cdef tuple entries = <tuple>key if type(key) is tuple else (key,)
    for entry in entries:
        if type(entry) is int:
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
    is_element[0] = dropped == layout.ndim == len(entries)
    cdef Layout view = None if is_element[0] else blank(layout.ndim - dropped + added, layout.code)
    for entry in entries:
        if type(entry) is int:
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


def reshaped(Layout layout not None, tuple shape):
    """The view with this shape in C order, or None if that takes a copy. One size may be -1."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t left = 1, step = layout.itemsize
    cdef int axis, unknown = -1, old = layout.ndim - 1, ndim = len(shape)
    if ndim > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions, got {ndim}")
    known = 1
    for axis in range(ndim):
        dims[axis] = shape[axis]
        if dims[axis] >= 0:
            known *= dims[axis]
        elif unknown >= 0:
            raise ValueError("reshape: can only specify one unknown dimension")
        else:
            unknown = axis
    if (known != layout.size) if unknown < 0 else (known == 0 or layout.size % known):
        raise ValueError(f"reshape: cannot reshape array of size {layout.size} into shape {shape}")
    if unknown >= 0:
        dims[unknown] = layout.size // known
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
