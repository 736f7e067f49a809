"""Runs one small operator at once, on the first tier's inner loops, with no plan."""

cimport cython
from cpython.exc cimport PyErr_Clear, PyErr_Occurred
from cpython.object cimport PyObject
from libc.string cimport memcpy, memset

from dispatch.data.dtypes cimport DTYPE_COUNT
from dispatch.layout cimport MAX_RANK, Layout, ordered, same_layout, same_shape
from dispatch.rules.pointwise cimport Form
from dispatch.storage cimport Value, allocate, copied
from fusers.common.handle cimport AGAIN, DECLINED, DONE, Fuser
from fusers.cpu.program cimport Code, InnerLoop, Program, Step, move_tile, run_code
from fusers.cpu.stage cimport FLAT, Fold, Lane, Operand, Shape, make_fold, run_units, set_split

from numpy import can_cast

from fusers.cpu.inner import find_fold, ufunc_loop

cdef enum:
    TILE = 512
    REGISTERS = 128
    # In doubles, with a gap so that no two tiles touch.
    TILE_ROOM = 2 * TILE + 8
    # From this many elements, a row is worth a call of its own.
    LONG_ROW = 24

cdef enum:
    OUTER, REDUCED, INNER

# The GIL is held throughout, so one set of tiles is enough. It is also a fold's scratch.
cdef double tiles[REGISTERS][TILE_ROOM]
cdef dict folders = {}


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
    cdef Py_ssize_t size, step
    cdef int place, ndim = 0
    layout.stretch(result, steps)
    result.sort_axes(order)
    for place in range(result.ndim):
        size, step = result.dims[order[place]], steps[order[place]]
        if size > 1 and ndim and strides[ndim - 1] == size * step:
            dims[ndim - 1], strides[ndim - 1] = dims[ndim - 1] * size, step
        elif size > 1:
            dims[ndim], strides[ndim] = size, step
            ndim += 1
    move_tile(tile, data, layout.itemsize, ndim, dims, strides, start, count, False)
    return 0


cdef bint ran_by_rows(const Step* step, char** data, PyObject** layouts, Value result) except -1:
    """Run a loop of two operands on them where they lie. False unless that is one row, or evenly
    spaced long ones."""
    cdef Layout layout = result.layout
    cdef int order[MAX_RANK]
    cdef Py_ssize_t steps[2][MAX_RANK]
    # For the rows, and then along them.
    cdef Py_ssize_t dims[2]
    cdef Py_ssize_t strides[2][3]
    cdef char* args[3]
    cdef int place, axis, at = 1
    for place in range(2):
        args[place] = data[step.registers[place]]
        if layouts[step.registers[place]] == NULL:
            memset(steps[place], 0, layout.ndim * sizeof(Py_ssize_t))
        else:
            (<Layout>layouts[step.registers[place]]).stretch(layout, steps[place])
    layout.sort_axes(order)
    dims[:] = [1, 1]
    memset(strides, 0, sizeof(strides))
    for place in range(layout.ndim - 1, -1, -1):
        axis = order[place]
        if layout.dims[axis] == 1:
            continue
        if dims[at] > 1 and not (
            steps[0][axis] == strides[at][0] * dims[at]
            and steps[1][axis] == strides[at][1] * dims[at]
        ):
            if not at or dims[at] < LONG_ROW:
                return False
            at = 0
        if dims[at] == 1:
            strides[at][:] = [steps[0][axis], steps[1][axis], layout.steps[axis]]
        dims[at] *= layout.dims[axis]
    args[2] = result.data
    for _ in range(dims[0]):
        step.loop(args, &dims[1], strides[1], step.data)
        for place in range(3):
            args[place] += strides[0][place]
    return True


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
        cdef size_t uniform = 0, moved = 0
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
        for place in range(form.count if layout.size > 1 else 0):
            if not (uniform >> place & 1 or walks_alike(<Layout>layouts[place], layout)):
                moved |= <size_t>1 << place
        if moved and program.takes_strides:
            if ran_by_rows(program.code.steps, data, layouts, result):
                return DONE
        cdef bint needs_tiles = moved or program.code.registers > form.count + 1
        for place in range(form.count + 1, program.code.registers):
            registers[place] = <char*>tiles[place]
        while start < layout.size:
            count = min(layout.size - start, TILE) if needs_tiles else layout.size
            for place in range(form.count):
                if layout.size == 1 or uniform >> place & 1:
                    registers[place] = data[place]
                elif not moved >> place & 1:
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
        """Runs the stages that a plan would have, with no program, on data in their order. With
        None for the order of axes, it is C's."""
        cdef Layout layout = operand.layout
        cdef int order[MAX_RANK]
        cdef Py_ssize_t split[3]
        name, axes, walk = reducing
        cdef list known = folders.get(name)
        cdef int pair = layout.code * DTYPE_COUNT + result.layout.code
        if known is None or known[pair] is None:
            known = folders.setdefault(name, [None] * (DTYPE_COUNT * DTYPE_COUNT))
            known[pair] = Folder(name, layout.dtype, result.layout.dtype)
            return AGAIN
        cdef Folder folder = <Folder>known[pair]
        if not folder.exists:
            return DECLINED
        cdef bint is_in_place = split_axes(layout, axes, walk, order, split)
        if layout.size <= self.tiny and walk is None:
            if not is_in_place or folder.by_numpy == NULL:
                return DECLINED
            folder.fold_as_numpy(operand, split, result.data)
            return DONE
        cdef Layout in_order = ordered(layout.ndim, layout.dims, order, result.layout.code)
        if not same_layout(layout, in_order):
            operand = copied(operand, in_order)
        fold_in_stages(&folder.fold, operand, split, result)
        return DONE


cdef bint split_axes(
    Layout layout, tuple axes, tuple walk, int* order, Py_ssize_t* split
) except -1:
    """Sort the axes into outer, reduced and inner, as a plan does, and find the size of each part.
    Returns whether that moved none."""
    cdef int parts[MAX_RANK]
    cdef int moving[MAX_RANK]
    cdef int axis, place, part, count = 0, placed = 0, last_reduced = -1
    cdef bint is_in_place = True
    for axis in range(layout.ndim):
        parts[axis] = OUTER
    for axis in axes:
        parts[axis] = REDUCED
    for place in range(layout.ndim):
        axis = place if walk is None else walk[place]
        if layout.dims[axis] > 1:
            last_reduced = count if parts[axis] == REDUCED else last_reduced
            moving[count] = axis
            count += 1
    for place in range(last_reduced + 1, count if last_reduced >= 0 else 0):
        parts[moving[place]] = INNER
    for part in range(3):
        split[part] = 1
        for place in range(count):
            if parts[moving[place]] == part:
                split[part] *= layout.dims[moving[place]]
                is_in_place &= place == placed
                order[placed] = moving[place]
                placed += 1
    for axis in range(layout.ndim):
        if layout.dims[axis] <= 1:
            order[placed] = axis
            placed += 1
    return is_in_place


@cython.final
cdef class Folder:
    """The routines of one reduction, from one dtype to another."""

    cdef bint exists, starts_at_zero
    cdef Fold fold
    # For tiny work, which has the bits of NumPy's own reduction.
    cdef InnerLoop by_numpy
    cdef void* data

    def __init__(self, str name, source, target):
        # NumPy's cast might differ from that of a loop.
        self.exists = target.kind == "b" or can_cast(source, target)
        if not self.exists:
            return
        self.fold = make_fold(0, 1, target.itemsize, find_fold(name, target))
        self.starts_at_zero = name == "add"
        if name in ("add", "maximum", "minimum") and source == target and target.char in "fdlq":
            loop, data = ufunc_loop(name, (target,) * 3)
            self.by_numpy, self.data = <InnerLoop><size_t>loop, <void*><size_t>data

    cdef void fold_as_numpy(self, Value source, const Py_ssize_t* split, char* total) noexcept:
        """The source is a vector or contiguous. A sum starts from 0, and an extreme from the first
        row. Whichever axis is innermost goes to the loop whole."""
        cdef Py_ssize_t row, count, size = self.fold.itemsize, width = split[2] * size
        cdef Py_ssize_t step = source.layout.steps[0] if source.layout.ndim == 1 else width
        cdef Py_ssize_t first = not self.starts_at_zero
        cdef Py_ssize_t strides[3]
        cdef char* args[3]
        cdef char* rows = source.data
        for _ in range(split[0]):
            if first:
                memcpy(total, rows, width)
            else:
                memset(total, 0, width)
            if split[2] > 1:
                count, strides[:] = split[2], [size, size, size]
                for row in range(first, split[1]):
                    args[:] = [total, rows + row * step, total]
                    self.by_numpy(args, &count, strides, self.data)
            elif split[1] > first:
                count, strides[:] = split[1] - first, [0, step, 0]
                args[:] = [total, rows + first * step, total]
                self.by_numpy(args, &count, strides, self.data)
            rows += split[1] * step
            total += width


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
