"""Runs one small operator at once, on the first tier's inner loops, with no plan."""

from cpython.object cimport PyObject
from libc.string cimport memcpy

from dispatch.layout cimport MAX_RANK, Layout, same_shape
from dispatch.pointwise cimport Form
from dispatch.storage cimport Value
from fusers.common.handle cimport AGAIN, DECLINED, DONE, Fuser
from fusers.cpu.program cimport InnerLoop, Program, move_tile, run_code
from fusers.cpu.stage cimport CHUNK_SIZE, Fold, RowFold, fold_slabs

from fusers.cpu.inner import find_fold, find_loop

cdef enum:
    TILE = 512
    REGISTERS = 128
    MOST_CHUNKS = 16
    # In doubles, with a gap so that no two tiles touch.
    TILE_ROOM = 2 * TILE + 8

# The GIL is held throughout, so one set of tiles is enough.
cdef double tiles[REGISTERS][TILE_ROOM]
cdef double chunk[2 * CHUNK_SIZE]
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
            form.prepared = {}
        cdef Program program = <Program>(<dict>form.prepared).get(uniform)
        if program is None:
            flags = tuple([bool(uniform >> place & 1) for place in range(form.count)])
            form.prepared[uniform] = self.program_for(form.body, flags)
            return AGAIN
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
        return DONE

    cdef int reduce_now(self, object reducing, Value operand, Value result) except -1:
        """A whole tensor to one element, chunk by chunk and then their totals, as stages do."""
        cdef Layout layout = operand.layout
        cdef Py_ssize_t dims[MAX_RANK]
        cdef Py_ssize_t strides[MAX_RANK]
        cdef double totals[2 * MOST_CHUNKS + 2]
        cdef Py_ssize_t start = 0, count, chunks = 0
        cdef int axis, ndim = 0
        cdef char* source
        if result.layout.size > 1 or layout.code != result.layout.code:
            return DECLINED
        if layout.size > MOST_CHUNKS * CHUNK_SIZE:
            return DECLINED
        name, _, order = reducing
        known = folds.get((name, layout.code))
        if known is None:
            loop, data = find_loop(name, (layout.dtype,) * 3)
            folds[name, layout.code] = loop, data, find_fold(name, layout.dtype)
            return AGAIN
        cdef Fold fold = Fold(
            0, 0, layout.itemsize,
            <InnerLoop><size_t>known[0], <void*><size_t>known[1], <RowFold><size_t>known[2],
        )
        cdef bint flat = layout.contiguous
        for axis in order:
            flat = flat and axis == ndim
            dims[ndim], strides[ndim] = layout.dims[axis], layout.steps[axis]
            ndim += 1
        while start < layout.size:
            count = min(layout.size - start, CHUNK_SIZE)
            source = operand.data + start * layout.itemsize if flat else <char*>chunk
            if not flat:
                move_tile(
                    source, operand.data, layout.itemsize, ndim, dims, strides, start, count, False
                )
            fold_slabs(&fold, source, 1, count, 1, <char*>totals + chunks * layout.itemsize)
            start += count
            chunks += 1
        if chunks > 1:
            fold_slabs(&fold, <char*>totals, 1, chunks, 1, result.data)
        else:
            memcpy(result.data, totals, layout.itemsize)
        return DONE
