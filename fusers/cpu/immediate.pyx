"""Runs one small operator at once, on the first tier's inner loops, with no plan."""

cimport cython
from cpython.exc cimport PyErr_Clear, PyErr_Occurred
from cpython.object cimport PyObject
from libc.string cimport memset

from dispatch.layout cimport MAX_RANK, Layout, ordered, same_layout, same_shape
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport Value, allocate, copied
from fusers.common.handle cimport AGAIN, DECLINED, DONE, Fuser
from fusers.cpu.program cimport Code, Program, move_tile, run_code
from fusers.cpu.stage cimport FLAT, Fold, Lane, Operand, Shape, make_fold, run_units, set_split

from numpy import can_cast

from fusers.common.planning.loops import split_axes
from fusers.cpu.inner import find_fold

cdef enum:
    TILE = 512
    REGISTERS = 128
    # In doubles, with a gap so that no two tiles touch.
    TILE_ROOM = 2 * TILE + 8

# The GIL is held throughout, so one set of tiles is enough. It is also a fold's scratch.
cdef double tiles[REGISTERS][TILE_ROOM]
cdef dict folds = {}


cdef inline bint walks_alike(Layout layout, Layout result) noexcept:
    cdef int axis
    if layout is result or layout.size == result.size and layout.contiguous and result.contiguous:
        return True
    if not same_shape(layout, result):
        return False
    for axis in range(layout.ndim):
        if layout.steps[axis] * result.itemsize != result.steps[axis] * layout.itemsize:
            return False
    return True


cdef int gather(
    char* tile, char* data, Layout layout, Layout result, Py_ssize_t start, Py_ssize_t count
) except -1:
    cdef int order[MAX_RANK]
    cdef Py_ssize_t steps[MAX_RANK]
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Py_ssize_t strides[MAX_RANK]
    cdef int place, ndim = 0
    layout.stretch(result, steps)
    result.sort_axes(order)
    for place in range(result.ndim):
        if result.dims[order[place]] > 1:
            dims[ndim], strides[ndim] = result.dims[order[place]], steps[order[place]]
            ndim += 1
    move_tile(tile, data, layout.itemsize, ndim, dims, strides, start, count, False)
    return 0


@cython.final
cdef class Programs:
    """A form's programs, by which of its inputs are one element, and the one last used."""

    cdef dict by_uniform
    cdef Program last
    cdef size_t last_uniform

    def __init__(self):
        self.by_uniform = {}


cdef class Immediate(Fuser):
    """A subclass provides `program_for(body, uniform)`."""

    cdef int run_now(self, Form form, char** data, PyObject** layouts, Value result) except -1:
        cdef Layout layout = result.layout
        cdef char* registers[REGISTERS]
        cdef size_t uniform = 0
        cdef Py_ssize_t start = 0, count
        cdef int place
        if layout.size > 1:
            for place in range(form.count):
                if layouts[place] == NULL or (<Layout>layouts[place]).size == 1:
                    uniform |= <size_t>1 << place
        if form.prepared is None:
            form.prepared = Programs()
        cdef Programs programs = <Programs>form.prepared
        if programs.last is None or programs.last_uniform != uniform:
            if uniform not in programs.by_uniform:
                flags = tuple([bool(uniform >> place & 1) for place in range(form.count)])
                programs.by_uniform[uniform] = self.program_for(form.body, flags)
                return AGAIN
            programs.last, programs.last_uniform = programs.by_uniform[uniform], uniform
        cdef Program program = programs.last
        if program.code.registers > REGISTERS:
            return DECLINED
        for place in range(form.count + 1, program.code.registers):
            registers[place] = <char*>tiles[place]
        while start < layout.size:
            count = min(layout.size - start, TILE)
            for place in range(form.count):
                if layout.size == 1 or uniform >> place & 1:
                    registers[place] = data[place]
                elif walks_alike(<Layout>layouts[place], layout):
                    registers[place] = data[place] + start * (<Layout>layouts[place]).itemsize
                else:
                    registers[place] = <char*>tiles[place]
                    gather(
                        registers[place], data[place], <Layout>layouts[place], layout, start, count
                    )
            registers[form.count] = result.data + start * layout.itemsize
            run_code(&program.code, registers, count)
            start += count
        # As in tile.pyx.
        if PyErr_Occurred():
            PyErr_Clear()
        return DONE

    cdef int reduce_now(self, object reducing, Value operand, Value result) except -1:
        """Runs the stages that a plan would have, with no program, on data in their order."""
        cdef Layout layout = operand.layout
        cdef int order[MAX_RANK]
        cdef Py_ssize_t split[3]
        cdef int axis, part, ndim = 0, code = result.layout.code
        name, axes, walk = reducing
        known = folds.get((name, layout.code, code))
        if known is None:
            folds[name, layout.code, code] = fold_for(name, layout.dtype, result.layout.dtype)
            return AGAIN
        if not known:
            return DECLINED
        parts = split_axes(tuple([each for each in walk if layout.dims[<int>each] > 1]), axes)
        for part in range(3):
            split[part] = 1
            for axis in <tuple>parts[part]:
                split[part] *= layout.dims[axis]
                order[ndim] = axis
                ndim += 1
        for axis in range(layout.ndim):
            if layout.dims[axis] == 1:
                order[ndim] = axis
                ndim += 1
        cdef Layout in_order = ordered(ndim, layout.dims, order, code)
        if not same_layout(layout, in_order):
            operand = copied(operand, in_order)
        cdef Fold fold = make_fold(0, 1, in_order.itemsize, known)
        fold_in_stages(&fold, operand, split, result)
        return DONE


cdef object fold_for(str name, object source, object target):
    """Empty if NumPy's cast might differ from that of a loop."""
    if target.kind != "b" and not can_cast(source, target):
        return ()
    return find_fold(name, target)


cdef int fold_in_stages(Fold* fold, Value source, const Py_ssize_t* split, Value result) except -1:
    cdef Operand flat = Operand(0, fold.itemsize, FLAT, True, False, 0, 0, NULL)
    cdef Code nothing = Code(NULL, 0, 0, 0, 0)
    cdef char* slots[2]
    cdef Lane lane = Lane(&slots[0], NULL, <char*>tiles)
    cdef Py_ssize_t size, rows = split[1]
    cdef Value target = None
    cdef Shape shape
    memset(&shape, 0, sizeof(Shape))
    shape.operands, shape.operand_count, shape.folds, shape.fold_count = &flat, 1, fold, 1
    shape.widest = fold.itemsize
    while target is not result:
        set_split(&shape, split[0], rows, split[2])
        rows = shape.spans * fold.parts
        size = shape.outer * rows * shape.inner
        target = result
        if shape.spans > 1:
            target = allocate(result.device, ordered(1, &size, NULL, result.layout.code))
        slots[0], slots[1] = source.data, target.data
        run_units(&shape, &nothing, &lane, 0, shape.units)
        source = target
    return 0
