"""Concatenation, stacking and rolling of tensors that lie in C order."""

cimport cython

from dispatch.data.dtypes cimport COMPLEX128, FLOAT64, INT64, is_number
from dispatch.data.scalars cimport scalar_code
from dispatch.layout cimport MAX_RANK, Layout, blank, ordered
from dispatch.operators cimport roles
from dispatch.storage cimport Value, allocate, cpu
from dispatch.tensor cimport Tensor, make_view, wrap
from ops._core.direct cimport Direct
from ops._core.geometry cimport is_integer, whole_number
from ops._direct.arithmetic cimport converted_at_once
from ops._direct.nested cimport unlisted
from ops._direct.places cimport (
    Walk,
    copy_walk,
    data_of,
    is_computed,
    is_in_c_order,
    is_plain,
    is_unseen,
    most_copied,
    plan_walk,
)

cdef enum:
    CONCATENATE, STACK, HSTACK, VSTACK, ROWS, COLUMNS, COLUMN_STACK
    NO_AXIS = -1000
    # Among these dtypes the later wins, whether it is a Python number's or an array's.
    WIDE = 1 << INT64 | 1 << FLOAT64 | 1 << COMPLEX128

cdef tuple NAMES = ("concatenate", "stack", "hstack", "vstack", "r_", "c_", "column_stack")


cdef struct Piece:
    int ndim
    Py_ssize_t dims[MAX_RANK + 1]
    Py_ssize_t steps[MAX_RANK + 1]


cdef int axis_among(tuple args, int position, dict options, int default) except? NO_AXIS:
    """The axis that stands last, at `position` or by name. NO_AXIS for anything else."""
    if len(args) < position or len(args) - position + (len(options) if options else 0) > 1:
        return NO_AXIS
    if not options and len(args) == position:
        return default
    axis = options.get("axis") if options else args[position]
    return axis if type(axis) is int and -MAX_RANK <= axis < MAX_RANK else NO_AXIS


cdef void as_piece(Piece* piece, Layout layout, int new_axis) noexcept:
    """The layout, with an axis of length one at `new_axis` unless that is negative."""
    cdef int axis, place
    piece.ndim = layout.ndim + (new_axis >= 0)
    for axis in range(layout.ndim):
        place = axis + (0 <= new_axis <= axis)
        piece.dims[place], piece.steps[place] = layout.dims[axis], layout.steps[axis]
    if new_axis >= 0:
        piece.dims[new_axis], piece.steps[new_axis] = 1, 0


cdef inline bint is_orderly(Layout layout) noexcept:
    return 0 < layout.ndim < MAX_RANK and is_in_c_order(layout.ndim, layout.dims, layout.steps)


cdef void place_piece(char* target, Layout whole, const Piece* piece, const char* source) noexcept:
    cdef Walk walk
    cdef int axis
    for axis in range(piece.ndim):
        if not piece.dims[axis]:
            return
    plan_walk(&walk, piece.ndim, piece.dims, whole.steps, piece.steps, whole.itemsize)
    copy_walk(&walk, target, source)


cdef list pieces_of(object items, bint takes_numbers):
    """Computed tensors of one dtype, or None. A number may be taken as a vector of one element."""
    cdef list pieces = []
    cdef int codes = 0, widest = 0
    for item in items:
        piece = item if isinstance(item, Tensor) else unlisted(item)
        if takes_numbers and (is_number(item) or scalar_code(item) >= 0):
            piece = unlisted((item,))
        if not is_computed(piece):
            return None
        codes |= 1 << (<Tensor>piece).layout.code
        widest = max(widest, (<Tensor>piece).layout.code)
        pieces.append(piece)
    if codes == 1 << widest:
        return pieces
    if not pieces or codes & ~WIDE:
        return None
    return [
        each if (<Tensor>each).layout.code == widest else converted_at_once(<Tensor>each, widest)
        for each in pieces
    ]


@cython.final
cdef class Joining(Direct):
    """One of `NAMES`. For `r_` and `c_`, the argument is the key."""

    cdef int kind

    def __init__(self, str name):
        self.kind = NAMES.index(name)

    cdef inline int new_axis(self, Layout layout, int axis) noexcept:
        if self.kind == STACK or layout.ndim == 1 and self.kind in (VSTACK, COLUMNS, COLUMN_STACK):
            return axis
        return -1

    cdef object attempt(self, tuple args, dict options):
        cdef Piece piece, whole
        cdef Layout layout
        cdef Py_ssize_t size = 0
        cdef int each, axis = axis_among(args, 1, options, 0)
        if axis == NO_AXIS or self.kind > STACK and (options or len(args) > 1):
            return None
        cdef bint is_key = self.kind in (ROWS, COLUMNS)
        if type(args[0]) is not tuple and (is_key or type(args[0]) is not list):
            return None
        cdef list pieces = pieces_of(args[0], self.kind in (HSTACK, ROWS))
        if not (pieces and is_unseen() and is_computed(pieces[0])):
            return None
        cdef Layout first = (<Tensor>pieces[0]).layout
        if self.kind == COLUMNS and first.ndim > 2:
            return None
        if self.kind >= COLUMNS or self.kind == HSTACK and first.ndim > 1:
            axis = 1
        elif self.kind <= STACK:
            axis += (first.ndim + (self.kind == STACK)) * (axis < 0)
            if not 0 <= axis < first.ndim + (self.kind == STACK):
                return None
        if not is_orderly(first):
            return None
        as_piece(&whole, first, self.new_axis(first, axis))
        whole.dims[axis] = 0
        for item in pieces:
            if not is_computed(item):
                return None
            layout = (<Tensor>item).layout
            if layout.code != first.code or not is_orderly(layout):
                return None
            if self.kind == STACK and layout.ndim != first.ndim:
                return None
            as_piece(&piece, layout, self.new_axis(layout, axis))
            size += min(layout.size, 4 * most_copied())
            if piece.ndim != whole.ndim or size >= 4 * most_copied():
                return None
            for each in range(piece.ndim):
                if each != axis and piece.dims[each] != whole.dims[each]:
                    return None
            whole.dims[axis] += piece.dims[axis]
        if not size:
            return None
        cdef Value value = allocate(cpu, ordered(whole.ndim, whole.dims, NULL, first.code))
        cdef char* target = value.data
        for item in pieces:
            as_piece(&piece, (<Tensor>item).layout, self.new_axis((<Tensor>item).layout, axis))
            place_piece(target, value.layout, &piece, data_of(<Tensor>item))
            target += piece.dims[axis] * value.layout.steps[axis]
        return wrap(value, value.layout)


@cython.final
cdef class Appending(Direct):
    """`append` along an axis, or to a vector."""

    cdef Joining along, to_vector

    def __init__(self):
        self.along, self.to_vector = Joining("concatenate"), Joining("hstack")

    cdef object attempt(self, tuple args, dict options):
        if len(args) == 3 and not options:
            return self.along.attempt((args[:2], args[2]), None)
        if len(args) != 2 or options or not isinstance(args[0], Tensor):
            return None
        return self.to_vector.attempt((args,), None) if (<Tensor>args[0]).layout.ndim == 1 else None


cdef Tensor part_of(Tensor tensor, int axis, Py_ssize_t start, Py_ssize_t stop):
    cdef Layout layout = tensor.layout, part = blank(layout.ndim, layout.code)
    cdef int each
    for each in range(layout.ndim):
        part.dims[each], part.steps[each] = layout.dims[each], layout.steps[each]
    part.dims[axis] = stop - start
    return make_view(tensor, part.finish(), start * layout.steps[axis])


@cython.final
cdef class Rolling(Direct):
    """`roll` along one axis."""

    cdef object attempt(self, tuple args, dict options):
        cdef Piece piece
        cdef int axis = axis_among(args, 2, options, -1)
        if axis == NO_AXIS or not (isinstance(args[0], Tensor) and is_integer(args[1])):
            return None
        cdef Tensor tensor = <Tensor>args[0]
        cdef Layout layout = tensor.layout
        axis += layout.ndim * (axis < 0)
        if not 0 <= axis < layout.ndim or layout.ndim > 1 and len(args) == 2 and not options:
            return None
        cdef Py_ssize_t length = layout.dims[axis], shift = whole_number(args[1])
        if not (layout.size and -(1 << 30) < shift < 1 << 30 and is_plain(tensor) and is_unseen()):
            return None
        cdef Py_ssize_t cut = (length - shift % length) % length
        if data_of(tensor) == NULL or layout.size >= 4 * most_copied():
            if not (cut and layout.contiguous):
                return None
            halves = part_of(tensor, axis, cut, length), part_of(tensor, axis, 0, cut)
            return roles.concatenate.call((halves, axis))
        cdef Value value = allocate(cpu, layout.compact())
        as_piece(&piece, layout, -1)
        piece.dims[axis] = length - cut
        place_piece(value.data, value.layout, &piece, data_of(tensor) + cut * layout.steps[axis])
        piece.dims[axis] = cut
        place_piece(
            value.data + (length - cut) * value.layout.steps[axis], value.layout, &piece,
            data_of(tensor),
        )
        return wrap(value, value.layout)
