"""A program: the inner loops that compute one tile. Also, moving strided data to and from tiles."""

cimport cython
from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free

from dispatch.layout cimport MAX_RANK

cdef extern from "moves.h":
    void kf_move_rows(
        void* tile, char* memory, int itemsize, Py_ssize_t rows, Py_ssize_t row_stride,
        Py_ssize_t count, Py_ssize_t stride, bint to_memory,
    ) noexcept nogil

ctypedef fused Item:
    uint32_t
    uint64_t

cdef enum:
    SMALL_BLOCK = 48


cdef void* zeroed(size_t nbytes) except NULL:
    cdef void* block = calloc(nbytes + 1, 1)
    if block == NULL:
        raise MemoryError()
    return block


@cython.final
cdef class Program:
    """`steps` are (loop address, data address, once, registers, strides). `keep` holds the library
    that generated loops live in."""

    def __cinit__(self, list steps, int operands, int registers, int tile, keep=None):
        cdef Step* step
        self.code = Code(<Step*>zeroed(len(steps) * sizeof(Step)), 0, operands, registers, tile)
        self.keep = keep
        self.is_generated = keep is not None
        for loop, data, once, used, strides in steps:
            if len(used) > MAX_STEP_OPERANDS:
                raise ValueError(f"a step has at most {MAX_STEP_OPERANDS} operands")
            step = &self.code.steps[self.code.length]
            step.registers = <Py_ssize_t*>zeroed(2 * len(used) * sizeof(Py_ssize_t))
            self.code.length += 1
            step.loop = <InnerLoop><size_t>loop
            step.data = <void*><size_t>data
            step.once = once
            step.count = len(used)
            step.strides = step.registers + step.count
            for place in range(step.count):
                step.registers[place] = used[place]
                step.strides[place] = strides[place]

    def __dealloc__(self):
        for place in range(self.code.length):
            free(self.code.steps[place].registers)
        free(self.code.steps)


cdef inline void move_blocks(
    Item* tile, char* memory, Py_ssize_t blocks, Py_ssize_t step, const Py_ssize_t* offsets,
    Py_ssize_t count, bint to_memory,
) noexcept nogil:
    cdef Py_ssize_t place
    for _ in range(blocks):
        if to_memory:
            for place in range(count):
                (<Item*>(memory + offsets[place]))[0] = tile[place]
        else:
            for place in range(count):
                tile[place] = (<Item*>(memory + offsets[place]))[0]
        tile += count
        memory += step


cdef void move_tile(
    char* tile, char* memory, int itemsize, int ndim, const Py_ssize_t* dims,
    const Py_ssize_t* strides, Py_ssize_t start, Py_ssize_t count, bint to_memory,
) noexcept nogil:
    """Copy elements `start` to `start + count`, in flattened order, between memory and a tile."""
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t rest, rows, run, row_stride = strides[ndim - 2] if ndim > 1 else 0
    cdef int axis, last = ndim - 1
    cdef char* row
    # A stack of small matrices goes by a table of where the items of one lie.
    cdef Py_ssize_t offsets[SMALL_BLOCK]
    cdef Py_ssize_t step, block = 0
    if ndim > 2 and itemsize in (4, 8) and dims[last - 1] * dims[last] <= min(SMALL_BLOCK, count):
        for rows in range(dims[last - 1]):
            for run in range(dims[last]):
                offsets[block] = rows * row_stride + run * strides[last]
                block += 1
    while count:
        row, rest = memory, start
        for axis in range(last, 0, -1):
            index[axis] = rest % dims[axis]
            rest //= dims[axis]
            row += index[axis] * strides[axis]
        index[0] = rest
        row += rest * strides[0]
        if 0 < block <= count and not index[last] and not index[last - 1]:
            rows = min(count // block, dims[last - 2] - index[last - 2])
            step = strides[last - 2]
            if itemsize == 8:
                move_blocks(<uint64_t*>tile, row, rows, step, offsets, block, to_memory)
            else:
                move_blocks(<uint32_t*>tile, row, rows, step, offsets, block, to_memory)
            tile += rows * block * itemsize
            start += rows * block
            count -= rows * block
            continue
        run, rows = min(count, dims[last] - index[last]), 1
        if ndim > 1 and run == dims[last]:
            rows = min(count // run, dims[last - 1] - index[last - 1])
        kf_move_rows(tile, row, itemsize, rows, row_stride, run, strides[last], to_memory)
        tile += rows * run * itemsize
        start += rows * run
        count -= rows * run
