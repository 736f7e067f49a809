"""Fourier transforms of many lines of doubles, by NumPy's own inner loops, and so with its bits.

The lines go in blocks, which the loops' threads share out. A block that runs across memory is first
copied into cache, a cache line or more at a time, where NumPy would fetch each for two elements.
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_Clear
from libc.math cimport sqrt
from libc.stdint cimport uint64_t
from libc.stdlib cimport labs
from libc.string cimport memcpy

from dispatch.data.ufunc_loops cimport Loop, loop_of
from dispatch.layout cimport MAX_RANK
from dispatch.memory cimport Buffer, host_buffer
from fusers.cpu.tile cimport most_threads, share_out

import numpy

cnp.import_array()

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address) noexcept nogil

cdef enum:
    AHEAD = 8
    # NumPy's loop takes lines a vector at a time, and a block must not break up a vector.
    LINES = 16
    # The loop makes its tables at each call, so a block of short lines has about so many elements.
    BLOCK = 1 << 12
    FEWEST = 1 << 13
    LONGEST = 1 << 14

# A loop that runs out of memory says so only to its own thread's Python, and leaves this in place.
cdef uint64_t UNWRITTEN = 0x7FF46B6579667573ULL

# The lines of the operand or the result. Each has `length` items of `parts` doubles.
cdef struct Side:
    char* data
    Py_ssize_t length, step, line_step
    int parts
    bint is_copied
    Py_ssize_t outer_steps[MAX_RANK]

cdef struct Job:
    Loop loop
    double factor
    Side source, target
    # The parts of an item as the loop takes it, and the bytes from line to line in a copy.
    int given_parts
    Py_ssize_t pitch
    Py_ssize_t lines, block, blocks
    int outer_count
    Py_ssize_t outer_dims[MAX_RANK]
    char* scratch
    bint failed


cdef inline void move_items(
    char* target, Py_ssize_t to, const char* source, Py_ssize_t step, Py_ssize_t count,
    int parts, int wanted_parts,
) noexcept nogil:
    cdef double pair[2]
    cdef Py_ssize_t item
    if parts == 2:
        for item in range(count):
            memcpy(target + item * to, source + item * step, 16)
    elif wanted_parts == 2:
        for item in range(count):
            pair[:] = [(<const double*>(source + item * step))[0], 0]
            memcpy(target + item * to, pair, 16)
    else:
        for item in range(count):
            memcpy(target + item * to, source + item * step, 8)


cdef inline void foresee(const Side* side, const char* data, Py_ssize_t lines) noexcept nogil:
    """The processor cannot tell by itself where a walk across memory will go."""
    cdef Py_ssize_t line = 0
    while line < lines:
        prefetch(<const void*>(<size_t>data + AHEAD * side.step + line * side.line_step))
        line += 4


cdef void fetch(const Job* job, char* copy, const char* data, Py_ssize_t lines) noexcept nogil:
    cdef const Side* side = &job.source
    cdef Py_ssize_t place, size = 8 * job.given_parts
    if labs(side.step) <= labs(side.line_step):
        for place in range(lines):
            move_items(
                copy + place * job.pitch, size, data + place * side.line_step, side.step,
                side.length, side.parts, job.given_parts,
            )
        return
    for place in range(side.length):
        foresee(side, data + place * side.step, lines)
        move_items(
            copy + place * size, job.pitch, data + place * side.step, side.line_step, lines,
            side.parts, job.given_parts,
        )


cdef void put_back(const Job* job, char* data, const char* copy, Py_ssize_t lines) noexcept nogil:
    cdef const Side* side = &job.target
    cdef Py_ssize_t place
    for place in range(side.length):
        foresee(side, data + place * side.step, lines)
        move_items(
            data + place * side.step, side.line_step, copy + 8 * place * side.parts, job.pitch,
            lines, side.parts, side.parts,
        )


cdef void run_block(
    Job* job, char* source, char* target, Py_ssize_t lines, char* room
) noexcept nogil:
    cdef char* args[3]
    cdef Py_ssize_t dims[3]
    cdef Py_ssize_t steps[5]
    args[:] = [source, <char*>&job.factor, target]
    dims[:] = [lines, job.source.length, job.target.length]
    steps[:] = [job.source.line_step, 0, job.target.line_step, job.source.step, job.target.step]
    if job.source.is_copied:
        fetch(job, room, source, lines)
        args[0], steps[0], steps[3] = room, job.pitch, 8 * job.given_parts
    if job.target.is_copied:
        args[2], steps[2], steps[4] = room + job.block * job.pitch, job.pitch, 8 * job.target.parts
    cdef uint64_t* last = <uint64_t*>(args[2] + (lines - 1) * steps[2])
    last[0] = UNWRITTEN
    job.loop.run(args, dims, steps, job.loop.data)
    if last[0] == UNWRITTEN:
        job.failed = True
    if job.target.is_copied:
        put_back(job, target, args[2], lines)


cdef void run_blocks(void* context, int thread, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Py_ssize_t unit, rest, first
    cdef char* source
    cdef char* target
    cdef int axis
    for unit in range(start, stop):
        rest, first = unit // job.blocks, unit % job.blocks * job.block
        source = job.source.data + first * job.source.line_step
        target = job.target.data + first * job.target.line_step
        for axis in range(job.outer_count - 1, -1, -1):
            source += rest % job.outer_dims[axis] * job.source.outer_steps[axis]
            target += rest % job.outer_dims[axis] * job.target.outer_steps[axis]
            rest //= job.outer_dims[axis]
        run_block(
            job, source, target, min(job.block, job.lines - first),
            job.scratch + 2 * thread * job.block * job.pitch,
        )


cdef int nearest_axis(cnp.ndarray x, int axis) noexcept:
    """The other axis along which lines lie closest, of those with a block of them. Or -1."""
    cdef int other, nearest = -1
    for other in range(x.ndim):
        if other != axis and x.shape[other] >= LINES:
            if nearest < 0 or labs(x.strides[other]) < labs(x.strides[nearest]):
                nearest = other
    return nearest


cdef void describe(Side* side, cnp.ndarray array, int axis, int across) noexcept:
    cdef int other, count = 0
    side.data, side.parts = array.data, cnp.PyArray_ITEMSIZE(array) // 8
    side.length, side.step = array.shape[axis], array.strides[axis]
    side.line_step = array.strides[across]
    side.is_copied = labs(side.line_step) < labs(side.step)
    for other in range(array.ndim):
        if other != axis and other != across:
            side.outer_steps[count] = array.strides[other]
            count += 1


def transformed(str name, cnp.ndarray x not None, Py_ssize_t n, int axis, str norm):
    """`numpy.fft`'s function of this name."""
    cdef Job job
    cdef int other, across = nearest_axis(x, axis) if 0 <= axis < x.ndim else -1
    cdef bint is_inverse = name.startswith("i")
    if across < 0 or x.size < FEWEST or not 1 < n <= LONGEST or x.shape[axis] > LONGEST or (
        norm not in ("backward", "ortho", "forward")
        or x.dtype.char not in ("d" if name == "rfft" else "dD") or not cnp.PyArray_ISALIGNED(x)
    ):
        return getattr(numpy.fft, name)(x, n, axis, norm)
    routine = name if name != "rfft" else "rfft_n_odd" if n % 2 else "rfft_n_even"
    types = "dd->D" if name == "rfft" else "Dd->d" if name == "irfft" else "Dd->D"
    job.loop = loop_of(getattr(numpy.fft._pocketfft_umath, routine), types)
    cdef bint is_scaled = (norm == "forward") != is_inverse
    job.factor = 1 / sqrt(n) if norm == "ortho" else 1.0 / n if is_scaled else 1
    shape = list((<object>x).shape)
    shape[axis] = n // 2 + 1 if name == "rfft" else n
    cdef cnp.ndarray result = numpy.empty_like(x, types[-1], shape=shape)
    describe(&job.source, x, axis, across)
    describe(&job.target, result, axis, across)
    job.given_parts = 1 if name == "rfft" else 2
    job.source.is_copied |= job.source.parts != job.given_parts
    job.pitch = 16 * max(job.source.length, job.target.length) + 64
    job.lines, job.block = x.shape[across], max(BLOCK // n // LINES, 1) * LINES
    job.block = min(job.block, job.lines)
    job.blocks = (job.lines + job.block - 1) // job.block
    job.outer_count, job.failed = 0, False
    cdef Py_ssize_t units = job.blocks
    for other in range(x.ndim):
        if other != axis and other != across:
            job.outer_dims[job.outer_count] = x.shape[other]
            job.outer_count += 1
            units *= x.shape[other]
    cdef int threads = <int>min(most_threads(), units, x.size // FEWEST)
    cdef Buffer scratch = host_buffer(2 * threads * job.block * job.pitch)
    job.scratch = scratch.data
    with nogil:
        share_out(run_blocks, &job, units, threads)
    if job.failed:
        PyErr_Clear()
        return getattr(numpy.fft, name)(x, n, axis, norm)
    return result
