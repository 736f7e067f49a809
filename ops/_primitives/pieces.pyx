"""The gradient of a read, kept as a piece, so that backward costs only the elements touched.

A loop over rows or elements makes a piece at every step. So small ones are added, cut out and
cleared on memory where nothing could tell, and by the operators of region_writes.py otherwise.
Both ways add in the same order.
"""

cimport cython
from libc.string cimport memset

from dispatch.autograd.sums cimport double_tensor
from dispatch.data.dtypes cimport FLOAT32, FLOAT64
from dispatch.layout cimport MAX_RANK, Region, make_region, same_layout, same_shape
from dispatch.operators cimport roles
from dispatch.storage cimport Value, allocate, cpu
from dispatch.tensor cimport Tensor, wrap
from fusers.common.deferring.thresholds cimport thresholds
from ops._direct.places cimport (
    Walk,
    computes,
    data_of,
    is_computed,
    is_unseen,
    move,
    plan_walk,
    room_of,
)

from ops._primitives import region_writes
from ops._primitives.creation import filled

ctypedef fused Real:
    float
    double

cdef Py_ssize_t no_steps[MAX_RANK]
cdef double zero[2]

# A region that is whole on every axis of its base but one.
cdef struct Slab:
    int axis
    Py_ssize_t start, length


cdef inline bint is_small(Layout layout) noexcept:
    return layout.size <= max(thresholds.at_once, 16)


cdef bint is_on_memory(Tensor whole, Region region) except -1:
    """Whether a small region of a base can be read or written there. If so, it is computed now."""
    return (
        is_small(region.view) and whole.parent is None and region.is_in_whole_elements()
        and same_layout(whole.layout, region.base) and not region.view.overlaps_itself()
        and is_unseen() and computes(whole) and is_computed(whole)
    )


cdef void add_from_axis(const Walk* walk, int axis, Real* total, const char* terms) noexcept:
    cdef Py_ssize_t place, to = walk.to[axis], step = walk.source[axis]
    if axis < walk.ndim - 1:
        for place in range(walk.dims[axis]):
            add_from_axis(walk, axis + 1, <Real*>(<char*>total + place * to), terms + place * step)
        return
    for place in range(walk.dims[axis]):
        (<Real*>(<char*>total + place * to))[0] += (<const Real*>(terms + place * step))[0]


cdef class Piece(Sparse):
    """The gradient of part of a tensor."""

    cdef public Tensor grad

    cpdef Tensor add_to(self, Tensor total):
        raise NotImplementedError

    def within(self, Region region not None):
        """This gradient of a view, as one of its base."""
        return piece_of(self.total(None, [self], region.view.compact()), region)

    cpdef Tensor total(self, Tensor dense, list parts, Layout layout):
        cdef Py_ssize_t size = 0
        parts = [as_piece(part) for part in parts]
        for part in parts:
            size += (<Piece?>part).size
        merged = by_region(parts) if 2 * size >= layout.size else None
        if merged is not None:
            parts, whole = merged, assembled(merged)
            if whole is not None:
                return whole if dense is None else dense + whole
        if dense is None:
            dense = zeros(layout.compact(), self.grad)
        for part in parts:
            dense = (<Piece>part).add_to(dense)
        return dense


@cython.final
cdef class RegionPiece(Piece):
    cdef Region region

    cpdef Tensor add_to(self, Tensor total):
        if self.added_on_memory(total):
            return total
        return region_writes.with_added(total, self.region, self.grad)

    cdef bint added_on_memory(self, Tensor total) except -1:
        cdef Layout view = self.region.view, given = self.grad.layout
        cdef Walk walk
        if not (FLOAT32 <= view.code == given.code <= FLOAT64 and same_shape(view, given)):
            return False
        if not (view.size and is_computed(self.grad) and is_on_memory(total, self.region)):
            return False
        cdef char* room = room_of(total)
        cdef const char* terms = data_of(self.grad)
        if room == NULL or terms == NULL or total.value.buffer.shared:
            return False
        plan_walk(&walk, view.ndim, view.dims, view.steps, given.steps, view.itemsize)
        if view.code == FLOAT64:
            add_from_axis(&walk, 0, <double*>(room + self.region.offset), terms)
        else:
            add_from_axis(&walk, 0, <float*>(room + self.region.offset), terms)
        return True


@cython.final
@cython.no_gc
cdef class ElementPiece(Sparse):
    """The gradient of one double in a base, from a lean node."""

    cdef double number
    cdef Py_ssize_t offset
    cdef Layout base

    def within(self, Region region not None):
        return as_piece(self).within(region)

    cpdef Tensor total(self, Tensor dense, list parts, Layout layout):
        cdef ElementPiece part
        cdef bint are_all = is_unseen() and (dense is None or same_layout(dense.layout, layout))
        for each in parts:
            are_all &= type(each) is ElementPiece and same_layout((<ElementPiece>each).base, layout)
        # So many are summed among themselves first, as `by_region` would.
        cdef bint is_merged = dense is not None and 2 * len(parts) >= layout.size
        cdef Tensor total = dense if are_all else None
        if are_all and (dense is None or is_merged):
            total = zeros(layout, double_tensor(0))
        cdef char* room = NULL
        if total is not None and total.parent is None and computes(total):
            room = room_of(total)
        if room == NULL or total.value.buffer.shared:
            return (<Piece>as_piece(self)).total(dense, parts, layout)
        for part in parts:
            (<double*>(room + part.offset))[0] += part.number
        return dense + total if is_merged else total


cdef Sparse element_piece(double number, Layout base, Py_ssize_t offset):
    cdef ElementPiece piece = ElementPiece.__new__(ElementPiece)
    piece.number, piece.offset, piece.base, piece.size = number, offset, base, 1
    return piece


cdef object as_piece(object part):
    if type(part) is not ElementPiece:
        return part
    cdef ElementPiece given = <ElementPiece>part
    cdef Tensor grad = double_tensor(given.number)
    return piece_of(grad, make_region(given.base, grad.layout, given.offset))


cdef RegionPiece piece_of(Tensor grad, Region region):
    cdef RegionPiece piece = RegionPiece.__new__(RegionPiece)
    cdef int axis
    if not region.is_in_whole_elements():
        region_writes.check_linear(region)
    for axis in range(0 if region.view.dense else region.view.ndim):
        if not region.view.steps[axis] and region.view.dims[axis] != 1:
            grad, region = region_writes.without_repeats(grad, region)
            break
    piece.grad, piece.size, piece.region = grad, grad.layout.size, region
    return piece


cdef Tensor zeros(Layout layout, Tensor beside):
    if not (is_small(layout) and is_computed(beside) and is_unseen()):
        return filled(layout, 0, beside.device)
    cdef Value value = allocate(cpu, layout)
    memset(value.data, 0, layout.size * layout.itemsize)
    return wrap(value, layout)


cdef list by_region(list parts):
    """One piece for each region, since their sum fuses with what made them and a write does not.
    None if any is of another kind."""
    cdef RegionPiece part, first
    for each in parts:
        if type(each) is not RegionPiece:
            return None
    if len(parts) == 1:
        return parts
    cdef dict merged = {}
    for part in parts:
        first = merged.get(part.region)
        merged[part.region] = (
            part if first is None else piece_of(first.grad + part.grad, part.region)
        )
    return list(merged.values())


cdef bint is_slab(Region region, Slab* slab) noexcept:
    cdef Layout base = region.base, view = region.view
    cdef Py_ssize_t start, length
    cdef int axis, next = 0
    if not (view.size and region.is_in_whole_elements()):
        return False
    slab.axis = -1
    for axis in range(base.ndim):
        if base.dims[axis] == 1:
            continue
        while next < view.ndim and view.dims[next] == 1:
            next += 1
        start, length = region.offset // base.steps[axis] % base.dims[axis], 1
        if next < view.ndim and view.steps[next] == base.steps[axis]:
            length = view.dims[next]
            next += 1
        if start + length > base.dims[axis] or length < base.dims[axis] and slab.axis >= 0:
            return False
        if length < base.dims[axis]:
            slab[0] = Slab(axis, start, length)
    return slab.axis >= 0 and slab.length * base.size == view.size * base.dims[slab.axis]


cdef Tensor side_by_side(list parts):
    """Slabs along one axis, joined, so that one loop writes them all with no zero-fill. Or None."""
    cdef RegionPiece part = <RegionPiece>parts[0]
    cdef Layout base = part.region.base
    cdef bint is_direct = is_small(base) and base.contiguous and is_unseen()
    cdef Slab slab = Slab(-1, 0, 0)
    cdef int axis = -1
    spans = []
    for place, part in enumerate(parts):
        if not is_slab(part.region, &slab) or 0 <= axis != slab.axis:
            return None
        axis = slab.axis
        spans.append((slab.start, slab.start + slab.length, place))
        is_direct = is_direct and is_computed(part.grad) and part.grad.layout.contiguous
    spans.sort()
    for place in range(1, len(spans)):
        if spans[place][0] < spans[place - 1][1]:
            return None
    if not is_direct:
        slabs = [(start, stop, (<Piece>parts[place]).grad) for start, stop, place in spans]
        return region_writes.joined_slabs(base, axis, slabs)
    cdef Tensor whole = zeros(base, part.grad)
    for part in parts:
        move(
            whole.value.data + part.region.offset, part.region.view, data_of(part.grad),
            part.grad.layout.steps,
        )
    return whole


cdef Tensor assembled(list parts):
    """The whole gradient with no write, if the pieces lie in the base in a simple way."""
    cdef RegionPiece part
    cdef Layout view, base
    wholes, others = [], []
    for part in parts:
        view, base = part.region.view, part.region.base
        is_whole = view.dense and view.code == base.code and view.size == base.size > 0
        (wholes if is_whole else others).append(part)
    rest = side_by_side(others) if others else None
    if others and rest is None:
        return None
    wholes = [region_writes.inverted(part.grad, part.region) for part in wholes]
    if others:
        wholes.append(rest)
    return sum(wholes[1:], wholes[0])


def of_view(grad, Region region not None):
    return piece_of(<Tensor>grad, region) if isinstance(grad, Tensor) else grad.within(region)


def of_region(Tensor grad not None, Region region not None):
    cdef Layout layout = region.view.compact()
    cdef Value value
    if is_on_memory(grad, region):
        value = allocate(cpu, layout)
        if data_of(grad) != NULL:
            move(value.data, layout, data_of(grad) + region.offset, region.view.steps)
            return wrap(value, layout)
    region_writes.check_linear(region)
    return roles.view_copy.call((grad, region))


def without_region(Tensor grad not None, Region region not None):
    cdef char* room = room_of(grad) if is_on_memory(grad, region) else NULL
    if room == NULL or grad.value.buffer.shared:
        return region_writes.with_cleared(grad, region)
    move(room + region.offset, region.view, <char*>zero, no_steps)
    return grad
