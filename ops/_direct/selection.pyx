"""An advanced index as a list of byte offsets, with one strided block at each.

    x[[2, 0], 1:]      # two offsets, those of rows 2 and 0; the block is a row less its first item

Every index has been checked by then, so a write happens whole or not at all. A key that is wrong or
unusual gives no selection, and the operators deal with it.
"""

cimport cython
cimport numpy as cnp
from cpython.slice cimport PySlice_GetIndicesEx
from libc.stdint cimport int64_t

from dispatch.data.dtypes cimport BOOL, INT64, UINT64, native_code
from dispatch.layout cimport ordered
from dispatch.memory cimport host_buffer
from dispatch.storage cimport allocate, copied, cpu, window
from ops._core.geometry cimport is_integer, whole_number
from ops._direct.nested cimport from_nested
from ops._direct.places cimport computes, copy_of, home_of, is_computed, move, stretched

cnp.import_array()

cdef extern from "masks.h":
    Py_ssize_t kf_count_set(const char* bytes, Py_ssize_t count) noexcept
    void kf_list_set(
        const char* bytes, Py_ssize_t count, Py_ssize_t step, Py_ssize_t* places, Py_ssize_t most
    ) noexcept
    void kf_move_masked(
        char* memory, Py_ssize_t step, const char* bytes, Py_ssize_t count, char* items,
        Py_ssize_t stride, Py_ssize_t most, int itemsize, bint to_list,
    ) noexcept


cdef Py_ssize_t count_set(const char* mask, Py_ssize_t size) noexcept:
    return kf_count_set(mask, size)


cdef Value positions_set(const char* mask, Py_ssize_t size):
    cdef Py_ssize_t count = kf_count_set(mask, size)
    cdef Value value = allocate(cpu, ordered(1, &count, NULL, INT64))
    kf_list_set(mask, size, 1, <Py_ssize_t*>value.data, count)
    return value


cdef Value array_of(object entry, bint waits):
    """An entry as contiguous int64 or booleans, or None. Holding the value keeps its memory."""
    cdef Value value
    cdef Layout layout
    if isinstance(entry, Tensor):
        layout = (<Tensor>entry).layout
        if layout.size > (MOST_MASKED if layout.code == BOOL else MOST_ELEMENTS):
            return None
        if waits and not computes(entry) or not is_computed(entry):
            return None
        if layout.contiguous:
            value = window((<Tensor>home_of(<Tensor>entry)).value, layout, (<Tensor>entry).offset)
        elif layout.ndim == 1:
            value = copy_of(<Tensor>entry, layout.compact())
        else:
            return None
    elif cnp.PyArray_CheckExact(entry):
        if native_code((<cnp.ndarray>entry).descr) < 0 or not cnp.PyArray_ISCARRAY_RO(entry):
            return None
        value = cpu.adopt(entry, False) if cnp.PyArray_SIZE(entry) <= MOST_ELEMENTS else None
    else:
        value = from_nested(entry, INT64)
    if value is None or not 0 < value.layout.ndim <= MOST_AXES or value.layout.code >= UINT64:
        return None
    if value.layout.code in (BOOL, INT64):
        return value
    return copied(value, value.layout.compact(INT64))


@cython.final
@cython.no_gc
@cython.freelist(2)
cdef class Selection:
    cdef bint add_axis(self, Py_ssize_t size, Py_ssize_t step) noexcept:
        if self.ndim == MOST_AXES:
            return False
        self.dims[self.ndim], self.steps[self.ndim] = size, step
        self.ndim += 1
        self.block_size *= size
        return True

    cdef bint add_mask(self, Value mask, Layout layout, int axis) except -1:
        """The axes under it must be evenly spaced all through."""
        cdef Layout own = mask.layout
        cdef Py_ssize_t step = layout.steps[axis + own.ndim - 1], run = step
        cdef int place
        for place in range(own.ndim - 1, -1, -1):
            if own.dims[place] != layout.dims[axis + place]:
                return False
            if own.dims[place] > 1 and layout.steps[axis + place] != run:
                return False
            run *= own.dims[place]
        self.rank = 1
        self.count = self.shape[0] = kf_count_set(mask.data, own.size)
        self.mask, self.mask_step = mask, step
        if self.ndim and self.count <= MOST_ELEMENTS:
            self.list_offsets()
        return not self.ndim or self.mask is None

    cdef int list_offsets(self) except -1:
        """Have offsets in place of the mask."""
        self.offsets = host_buffer(self.count * sizeof(Py_ssize_t))
        cdef Py_ssize_t* offsets = <Py_ssize_t*>self.offsets.data
        kf_list_set(self.mask.data, self.mask.layout.size, self.mask_step, offsets, self.count)
        self.mask = None
        return 0

    cdef void move_masked(
        self, char* data, char* items, Py_ssize_t stride, int itemsize, bint picks
    ) noexcept:
        kf_move_masked(
            data + self.start, self.mask_step, self.mask.data, self.mask.layout.size, items, stride,
            self.count, itemsize, picks,
        )

    cdef bint add_indices(self, list arrays, const int* axes, Layout layout) except -1:
        cdef Layout common = common_layout(arrays)
        cdef Py_ssize_t steps[MOST_AXES]
        cdef Value array, spread
        cdef int axis, place
        if common is None:
            return False
        self.rank, self.count = common.ndim, common.size
        for axis in range(self.rank):
            self.shape[axis] = common.dims[axis]
        self.offsets = host_buffer(self.count * sizeof(Py_ssize_t))
        for place in range(len(arrays)):
            array = <Value>arrays[place]
            if array.layout.size != common.size:
                # NumPy walks a large grid of places with no list of them.
                if not 0 < common.size <= MOST_ELEMENTS // 8:
                    return False
                spread = allocate(cpu, common)
                stretched(array.layout, common, steps)
                move(spread.data, common, array.data, steps)
                array = spread
            if not add_offsets(
                <Py_ssize_t*>self.offsets.data, <int64_t*>array.data, self.count,
                layout.dims[axes[place]], layout.steps[axes[place]], -(place > 0),
            ):
                return False
        return True

    cdef Layout result_layout(self, int code):
        """As in NumPy, the axes of the arrays are the slowest, wherever they stand."""
        cdef Py_ssize_t dims[2 * MOST_AXES]
        cdef int order[2 * MOST_AXES]
        cdef int axis, place
        for axis in range(self.rank):
            dims[self.before + axis], order[axis] = self.shape[axis], self.before + axis
        for axis in range(self.ndim):
            place = axis if axis < self.before else axis + self.rank
            dims[place], order[self.rank + axis] = self.dims[axis], place
        return ordered(self.rank + self.ndim, dims, order, code)


cdef bint add_offsets(
    Py_ssize_t* offsets, const int64_t* indices, Py_ssize_t count, Py_ssize_t size,
    Py_ssize_t step, Py_ssize_t kept,
) noexcept:
    """False if an index is out of bounds. `kept` masks what the offsets held before."""
    cdef Py_ssize_t place, index
    for place in range(count):
        index = indices[place]
        if <size_t>index >= <size_t>size:
            index += size
            if not 0 <= index < size or indices[place] >= 0:
                return False
        offsets[place] = (offsets[place] & kept) + index * step
    return True


cdef Layout common_layout(list arrays):
    """The shape that the arrays broadcast to, or None."""
    cdef Py_ssize_t dims[MOST_AXES]
    cdef Py_ssize_t size
    cdef double total = 1
    cdef int axis, shift, ndim = 0
    if len(arrays) == 1:
        return (<Value>arrays[0]).layout
    dims[:] = [1, 1, 1, 1, 1, 1, 1, 1]
    for array in arrays:
        if (<Value>array).layout.code == BOOL:
            return None
        shift = MOST_AXES - (<Value>array).layout.ndim
        ndim = max(ndim, MOST_AXES - shift)
        for axis in range(shift, MOST_AXES):
            size = (<Value>array).layout.dims[axis - shift]
            if dims[axis] == 1:
                dims[axis] = size
                total *= max(size, 1)
            elif size != 1 and size != dims[axis]:
                return None
    return ordered(ndim, dims + MOST_AXES - ndim, NULL, INT64) if total <= MOST_ELEMENTS else None


cdef Selection selection_of(Tensor tensor, object key, bint waits):
    """None unless the key has an array. Pending arrays are computed if it `waits`."""
    cdef Layout layout = tensor.layout
    cdef tuple entries = <tuple>key if type(key) is tuple else (key,)
    cdef int axes[MOST_AXES]
    cdef int axis = 0, used = 0, taken = 0, groups = 0
    cdef bint has_ellipsis = False, is_in_group = False
    cdef Py_ssize_t start, stop, step, length
    cdef Value array
    if len(entries) > MOST_AXES:
        return None
    arrays = []
    for entry in entries:
        if entry is Ellipsis:
            if has_ellipsis:
                return None
            has_ellipsis = True
        elif type(entry) is slice or is_integer(entry):
            used += 1
        elif entry is not None:
            array = array_of(entry, waits)
            if array is None:
                return None
            arrays.append(array)
            used += array.layout.ndim if array.layout.code == BOOL else 1
    if not arrays or used > layout.ndim:
        return None
    cdef Selection found = Selection.__new__(Selection)
    found.block_size = 1
    for entry in entries:
        if entry is None or entry is Ellipsis or type(entry) is slice:
            is_in_group = False
        elif not is_in_group:
            is_in_group, groups = True, groups + 1
            found.before = found.ndim if groups == 1 else 0
        if entry is None:
            if not found.add_axis(1, 0):
                return None
        elif entry is Ellipsis:
            for _ in range(layout.ndim - used):
                if not found.add_axis(layout.dims[axis], layout.steps[axis]):
                    return None
                axis += 1
        elif type(entry) is slice:
            PySlice_GetIndicesEx(entry, layout.dims[axis], &start, &stop, &step, &length)
            if not found.add_axis(length, step * layout.steps[axis] if length > 1 else 0):
                return None
            found.start += start * layout.steps[axis] if length else 0
            axis += 1
        elif is_integer(entry):
            start = whole_number(entry)
            if not -layout.dims[axis] <= start < layout.dims[axis]:
                return None
            found.start += (start + layout.dims[axis] if start < 0 else start) * layout.steps[axis]
            axis += 1
        else:
            array, axes[taken] = <Value>arrays[taken], axis
            axis += array.layout.ndim if array.layout.code == BOOL else 1
            taken += 1
    for axis in range(axis, layout.ndim):
        if not found.add_axis(layout.dims[axis], layout.steps[axis]):
            return None
    if taken == 1 and array.layout.code == BOOL:
        if not found.add_mask(array, layout, axes[0]):
            return None
    elif not found.add_indices(arrays, axes, layout):
        return None
    cdef double size = <double>found.count * found.block_size
    return found if size <= MOST_ELEMENTS or found.mask is not None else None
