"""Shapes, strides and dtypes, and the arithmetic on them that every key shares.

Strides and offsets are in bytes, as in NumPy. A layout is *dense* when its elements fill one block
with positive strides, in any order of axes.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from libc.stdlib cimport labs

from dispatch.data.dtypes cimport DTYPE_COUNT, code_of, dtypes, itemsizes

import numpy

cdef extern from *:
    bint product_overflows "__builtin_mul_overflow"(Py_ssize_t, Py_ssize_t, Py_ssize_t*) noexcept


@cython.final
@cython.freelist(64)
cdef class Layout:
    """An immutable shape, strides and dtype. Without strides it is dense, slowest axis first
    in `order`, which defaults to C order."""

    def __init__(self, shape, dtype, strides=None, order=None):
        cdef int axis, place
        cdef Py_ssize_t step
        if self.dims != NULL:
            raise TypeError("a Layout cannot be changed")
        reserve(self, len(shape), code_of(dtype))
        for axis in range(self.ndim):
            try:
                self.dims[axis] = shape[axis]
            except OverflowError:
                raise ValueError(f"array is too big: shape {tuple(shape)}") from None
            if self.dims[axis] < 0:
                raise ValueError(f"negative dimensions are not allowed, got shape {tuple(shape)}")
        check_size(self)
        if strides is not None:
            if len(strides) != self.ndim:
                raise ValueError(f"shape {tuple(shape)} and strides {tuple(strides)} do not match")
            for axis in range(self.ndim):
                self.steps[axis] = strides[axis]
        else:
            if order is not None and sorted(order) != list(range(self.ndim)):
                raise ValueError(f"{order} is not an order of {self.ndim} axes")
            step = self.itemsize
            for place in range(self.ndim - 1, -1, -1):
                axis = place if order is None else order[place]
                self.steps[axis] = step
                step *= max(self.dims[axis], 1)
        self.finish()

    def __dealloc__(self):
        if self.dims != self.room:
            PyMem_Free(self.dims)

    cdef Layout finish(self):
        """Derive the size and flags once `dims` and `steps` are filled in."""
        cdef int axis, place
        cdef int order[MAX_RANK]
        self.size = 1
        self.contiguous = True
        for axis in range(self.ndim - 1, -1, -1):
            if self.dims[axis] != 1 and self.steps[axis] != self.size * self.itemsize:
                self.contiguous = False
            self.size *= self.dims[axis]
        self.dense = self.contiguous = self.contiguous or self.size == 0
        if self.dense:
            return self
        self.sort_axes(order)
        cdef Py_ssize_t step = self.itemsize
        for place in range(self.ndim - 1, -1, -1):
            axis = order[place]
            if self.dims[axis] != 1 and self.steps[axis] != step:
                return self
            step *= self.dims[axis]
        self.dense = True
        return self

    cdef void extent(self, Py_ssize_t* low, Py_ssize_t* high) noexcept:
        """The bytes touched, as a half-open range around the first element."""
        cdef int axis
        low[0] = high[0] = 0
        if self.size == 0:
            return
        high[0] = self.itemsize
        for axis in range(self.ndim):
            if self.steps[axis] < 0:
                low[0] += self.steps[axis] * (self.dims[axis] - 1)
            else:
                high[0] += self.steps[axis] * (self.dims[axis] - 1)

    cdef void sort_axes(self, int* order) noexcept:
        """The axes by falling stride; ties stay in C order."""
        cdef int axis, place
        for axis in range(self.ndim):
            place = axis
            while place and labs(self.steps[order[place - 1]]) < labs(self.steps[axis]):
                order[place] = order[place - 1]
                place -= 1
            order[place] = axis

    cdef int stretch(self, Layout target, Py_ssize_t* steps) except -1:
        """The strides that broadcast this to the shape of `target`, dropping leading 1s."""
        cdef int axis, shift = target.ndim - self.ndim
        for axis in range(target.ndim):
            steps[axis] = 0
        for axis in range(self.ndim):
            if self.dims[axis] == 1:
                continue
            if axis + shift < 0 or self.dims[axis] != target.dims[axis + shift]:
                raise ValueError(
                    f"could not broadcast input array from shape {self.shape} "
                    f"into shape {target.shape}"
                )
            steps[axis + shift] = self.steps[axis]
        return 0

    cpdef Layout compact(self, int code=-1):
        """The layout that NumPy gives a copy in K order, with another dtype code if given."""
        cdef int order[MAX_RANK]
        if code < 0:
            code = self.code
        if self.dense and code == self.code:
            return self
        if self.contiguous:
            return ordered(self.ndim, self.dims, NULL, code)
        self.sort_axes(order)
        return ordered(self.ndim, self.dims, order, code)

    cpdef bint overlaps_itself(self) except -1:
        cdef int order[MAX_RANK]
        cdef int place, axis
        cdef Py_ssize_t low, high, reach = self.itemsize
        if self.dense:
            return False
        self.sort_axes(order)
        for place in range(self.ndim - 1, -1, -1):
            axis = order[place]
            if self.dims[axis] > 1 and labs(self.steps[axis]) < reach:
                break
            reach += labs(self.steps[axis]) * (self.dims[axis] - 1)
        else:
            return False
        self.extent(&low, &high)
        if self.size * self.itemsize > high - low:
            return True
        addresses = numpy.sort(self.offsets(), axis=None)
        return bool((numpy.diff(addresses) < self.itemsize).any())

    def offsets(self):
        """Each element's distance in bytes from the first."""
        offsets = numpy.zeros(self.shape, numpy.intp)
        for index, stride in zip(numpy.indices(self.shape, sparse=True), self.strides):
            offsets += index * stride
        return offsets

    def broadcast_strides(self, Layout target not None):
        cdef Py_ssize_t steps[MAX_RANK]
        self.stretch(target, steps)
        return as_tuple(steps, target.ndim)

    @property
    def shape(self):
        return as_tuple(self.dims, self.ndim)

    @property
    def strides(self):
        return as_tuple(self.steps, self.ndim)

    @property
    def dtype(self):
        return dtypes[self.code]

    @property
    def nbytes(self):
        return self.size * self.itemsize

    @property
    def order(self):
        """The axes from slowest to fastest, as NumPy's iterator would walk them."""
        cdef int order[MAX_RANK]
        cdef PyObject* alone = <PyObject*>self
        vote_order(&alone, 1, self.ndim, order)
        return tuple([order[place] for place in range(self.ndim)])

    def __eq__(self, other):
        return isinstance(other, Layout) and same_layout(self, other)

    def __hash__(self):
        cdef size_t digest = self.code
        cdef int axis
        for axis in range(self.ndim):
            digest = digest * 1000003 + self.dims[axis] + 1
        return <Py_ssize_t>(digest << 1 >> 1)

    def __reduce__(self):
        return Layout, (self.shape, self.dtype, self.strides)

    def __repr__(self):
        text = f"{self.dtype}{list(self.shape)}"
        return text if self.contiguous else f"{text} by {self.strides}"


cdef tuple as_tuple(const Py_ssize_t* numbers, int count):
    if count == 1:
        return (numbers[0],)
    if count == 2:
        return (numbers[0], numbers[1])
    return tuple([numbers[place] for place in range(count)])


cdef inline int reserve(Layout layout, Py_ssize_t ndim, int code) except -1:
    if ndim > MAX_RANK:
        raise ValueError(f"a tensor has at most {MAX_RANK} dimensions, got {ndim}")
    layout.dims = &layout.room[0] if ndim <= 4 else <Py_ssize_t*>PyMem_Malloc(16 * ndim)
    if layout.dims == NULL:
        raise MemoryError()
    layout.steps = layout.dims + ndim
    layout.ndim = ndim
    layout.code = code
    layout.itemsize = itemsizes[code]
    return 0


cdef int check_size(Layout layout) except -1:
    cdef Py_ssize_t total = layout.itemsize
    cdef int axis
    for axis in range(layout.ndim):
        if product_overflows(total, max(layout.dims[axis], 1), &total):
            raise ValueError(f"array is too big: shape {layout.shape} of {layout.dtype}")
    return 0


cdef Layout blank(int ndim, int code):
    """A layout whose caller fills in `dims` and `steps`, then calls `finish`."""
    cdef Layout layout = Layout.__new__(Layout)
    reserve(layout, ndim, code)
    return layout


scalar_layouts = tuple([blank(0, _code).finish() for _code in range(DTYPE_COUNT)])


cdef Layout ordered(int ndim, const Py_ssize_t* dims, const int* order, int code):
    """A dense layout with its axes in `order`, slowest first; NULL means C order."""
    if ndim == 0:
        return <Layout>scalar_layouts[code]
    cdef Layout layout = blank(ndim, code)
    cdef Py_ssize_t step = layout.itemsize
    cdef int place, axis
    for place in range(ndim - 1, -1, -1):
        axis = place if order == NULL else order[place]
        layout.dims[axis] = dims[axis]
        layout.steps[axis] = step
        step *= max(dims[axis], 1)
    check_size(layout)
    return layout.finish()


cdef inline Py_ssize_t moving_stride(Layout layout, int axis, int ndim) noexcept:
    axis -= ndim - layout.ndim
    return labs(layout.steps[axis]) if axis >= 0 and layout.dims[axis] != 1 else 0


cdef void vote_order(PyObject** layouts, int count, int ndim, int* order) noexcept:
    """NumPy's K order: an axis moves inward only if all operands that move along it agree."""
    cdef int axis, place, probe, operand
    cdef Py_ssize_t mine, theirs
    cdef bint voted, against
    for axis in range(ndim - 1, -1, -1):
        place = axis
        for probe in range(axis + 1, ndim):
            voted = against = False
            for operand in range(count):
                mine = moving_stride(<Layout>layouts[operand], axis, ndim)
                theirs = moving_stride(<Layout>layouts[operand], order[probe], ndim)
                if mine and theirs:
                    voted = True
                    against = against or theirs <= mine
            if against:
                break
            if voted:
                place = probe
        for probe in range(axis, place):
            order[probe] = order[probe + 1]
        order[place] = axis


cdef Layout broadcast(PyObject** layouts, int count, int code):
    """The layout of an elementwise result."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef int order[MAX_RANK]
    cdef int operand, axis, shift, ndim = 0
    cdef Layout layout, widest = None
    cdef bint simple = True
    for operand in range(count):
        layout = <Layout>layouts[operand]
        ndim = max(ndim, layout.ndim)
        if layout.ndim and widest is None:
            widest = layout
        elif layout.ndim and not same_layout(layout, widest):
            simple = False
    if widest is None:
        return <Layout>scalar_layouts[code]
    if simple and widest.dense and widest.code == code:
        return widest
    for axis in range(ndim):
        dims[axis] = 1
    for operand in range(count):
        layout = <Layout>layouts[operand]
        shift = ndim - layout.ndim
        for axis in range(layout.ndim):
            if dims[axis + shift] == 1:
                dims[axis + shift] = layout.dims[axis]
            elif layout.dims[axis] != 1 and layout.dims[axis] != dims[axis + shift]:
                shapes = " ".join([str((<Layout>layouts[each]).shape) for each in range(count)])
                raise ValueError(f"operands could not be broadcast together with shapes {shapes}")
    vote_order(layouts, count, ndim, order)
    return ordered(ndim, dims, order, code)


cdef bint translate(
    Layout view, Py_ssize_t offset, Layout base, const Py_ssize_t* target,
    Py_ssize_t* steps, Py_ssize_t* start,
) noexcept:
    """Restate a view of the dense `base` for the same elements stored with `target` strides.

    The view's first element and its neighbours give a step in base coordinates for each axis. If
    no coordinate then leaves its range, the map is affine and so holds for any strides. False
    means that the view wraps around an axis, as the flattening of a transposed matrix does.
    """
    cdef int order[MAX_RANK]
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t old[MAX_RANK]
    cdef Py_ssize_t new[MAX_RANK]
    cdef Py_ssize_t first[MAX_RANK]
    cdef Py_ssize_t low[MAX_RANK]
    cdef Py_ssize_t high[MAX_RANK]
    cdef int place, axis, rank = 0
    cdef Py_ssize_t rest, move
    if view.size == 0 or base.size == 0:
        return False
    base.sort_axes(order)
    for place in range(base.ndim):
        axis = order[place]
        if base.dims[axis] == 1:
            continue
        if rank and new[rank - 1] == target[axis] * base.dims[axis]:
            dims[rank - 1] *= base.dims[axis]
        else:
            dims[rank] = base.dims[axis]
            rank += 1
        old[rank - 1] = base.steps[axis]
        new[rank - 1] = target[axis]
    rest = offset
    start[0] = 0
    for place in range(rank):
        move = rest // old[place]
        first[place] = move
        low[place] = move
        high[place] = move
        rest %= old[place]
        start[0] += first[place] * new[place]
    if rest:
        return False
    for axis in range(view.ndim):
        steps[axis] = 0
        if view.dims[axis] == 1:
            continue
        rest = offset + view.steps[axis]
        for place in range(rank):
            move = rest // old[place] - first[place]
            rest %= old[place]
            steps[axis] += move * new[place]
            if move < 0:
                low[place] += move * (view.dims[axis] - 1)
            else:
                high[place] += move * (view.dims[axis] - 1)
        if rest:
            return False
    for place in range(rank):
        if low[place] < 0 or high[place] >= dims[place]:
            return False
    return True


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Region:
    """A whole chain of views in one step: `view`, at `offset` in memory laid out as `base`.

    It names the base's layout, so it picks the same elements however the base is really stored.
    """

    def __init__(self, Layout base not None, Layout view not None, Py_ssize_t offset=0):
        cdef Py_ssize_t low, high, reach
        cdef int axis
        cdef bint outside = False
        if not base.dense:
            raise ValueError(f"the base of a region must be dense, got {base}")
        for axis in range(view.ndim):
            outside |= product_overflows(view.steps[axis], view.dims[axis] * MAX_RANK, &reach)
        view.extent(&low, &high)
        if view.size and (outside or offset < -low or offset > base.nbytes - high):
            raise ValueError(f"a view {view} at byte {offset} reaches outside its base {base}")
        self.base = base
        self.view = view
        self.offset = offset if view.size else 0

    cpdef bint is_whole(self) noexcept:
        return self.offset == 0 and same_layout(self.base, self.view)

    cpdef bint is_in_whole_elements(self) noexcept:
        """Whether each element of the view is one of the base."""
        cdef Py_ssize_t bits = self.offset
        cdef int axis
        for axis in range(self.view.ndim):
            bits |= self.view.steps[axis]
        return self.view.code == self.base.code and not bits & (self.view.itemsize - 1)

    def box(self):
        """The range of indices on each axis of the base, if the view is a box with unit steps."""
        cdef Layout base = self.base, view = self.view
        if view.code != base.code or self.offset % base.itemsize or not view.size:
            return None
        lengths = {stride: size for size, stride in zip(view.shape, view.strides) if size > 1}
        box, size = [], 1
        for axis in range(base.ndim):
            start, length = 0, 1
            if base.dims[axis] > 1:
                start = self.offset // base.steps[axis] % base.dims[axis]
                length = lengths.get(base.steps[axis], 1)
            if start + length > base.dims[axis]:
                return None
            box.append(range(start, start + length))
            size *= length
        return box if size == view.size else None

    def translate(self, target):
        """The offset and strides of the view if the base had `target` strides, or None."""
        cdef Py_ssize_t wanted[MAX_RANK]
        cdef Py_ssize_t steps[MAX_RANK]
        cdef Py_ssize_t start
        for axis in range(self.base.ndim):
            wanted[axis] = target[axis]
        if not translate(self.view, self.offset, self.base, wanted, steps, &start):
            return None
        return start, as_tuple(steps, self.view.ndim)

    def __eq__(self, other):
        if not isinstance(other, Region):
            return False
        cdef Region given = <Region>other
        return (
            self.offset == given.offset and same_layout(self.view, given.view)
            and same_layout(self.base, given.base)
        )

    def __hash__(self):
        return <Py_ssize_t>((<size_t>hash(self.view) * 1000003 + self.offset // 4) << 1 >> 1)

    def __reduce__(self):
        return Region, (self.base, self.view, self.offset)

    def __repr__(self):
        return f"<{self.view} at {self.offset}>"


cdef Region make_region(Layout base, Layout view, Py_ssize_t offset):
    cdef Region region = Region.__new__(Region)
    region.base = base
    region.view = view
    region.offset = offset
    return region
