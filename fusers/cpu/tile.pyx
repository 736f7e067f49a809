"""Runs a launch: its phases in order, each shared out among threads, without the GIL.

Until it overwrites something, a launch can be abandoned. So those phases run a slice at a time, and
signal handlers, which may raise, run between slices.
"""

cimport cython
from cpython.exc cimport PyErr_CheckSignals, PyErr_Clear
from libc.stdint cimport int64_t
from libc.stdlib cimport free
from libc.string cimport memcpy

from dispatch.memory cimport Buffer, host_buffer
from fusers.common.handle cimport Runnable
from fusers.common.deferring.thresholds cimport thresholds
from fusers.cpu.program cimport Code, Program, zeroed
from fusers.cpu.stage cimport Lane, Shape, Stage, run_units

import atexit
import os
import time

from fusers import settings

cdef extern from "pool.h":
    void kf_init_pool()
    int64_t kf_nanoseconds() noexcept nogil
    void kf_parallel(Task, void*, Py_ssize_t total, Py_ssize_t grain, int threads) noexcept nogil

cdef enum:
    WORTH_THE_GIL = 1 << 18  # of work, as thresholds.pyx counts it
    # Looking for signals takes the GIL, which another thread may keep for milliseconds.
    DEAF_NANOSECONDS = 50_000_000

# About this many elements go through all the stages of a phase together.
BLOCK_ELEMENTS = 4096

cdef int thread_limit = settings.current.threads
kf_init_pool()


def set_threads(int count):
    global thread_limit
    thread_limit = count


cdef int most_threads() noexcept:
    return thread_limit


cdef void share_out(Task task, void* context, Py_ssize_t total, int threads) noexcept nogil:
    """Lend the loops' threads to other work. `task` is called on parts of [0, total)."""
    kf_parallel(task, context, total, 1, threads)


# Exit stops a daemon thread when it next wants the GIL. If its loop had overwritten an input,
# the results would be lost to the finalizers that run after that.
cdef int overwriting = 0
cdef bint is_exiting = False


@atexit.register
def _let_overwriting_end():
    global is_exiting
    is_exiting = True
    while overwriting:
        time.sleep(0.001)


def _forget_other_threads():
    global overwriting
    overwriting = 0


os.register_at_fork(after_in_child=_forget_other_threads)


cdef struct Private:
    int slot
    Py_ssize_t row_bytes, offset

cdef struct Temporary:
    int slot
    Py_ssize_t nbytes

cdef struct Phase:
    bint overwrites
    int first, stop  # its stages
    int first_private, stop_private
    Py_ssize_t rows, block, work

cdef struct Job:
    const Phase* phase
    const Shape** shapes
    const Code** codes
    const Private* privates
    Py_ssize_t slice_start
    # Each thread's lane has a table of slots, then registers, private rows and scratch.
    char* lanes
    Py_ssize_t lane_bytes, registers_at, privates_at, scratch_at


cdef inline Py_ssize_t padded(Py_ssize_t nbytes) noexcept nogil:
    return (nbytes + 127) & ~<Py_ssize_t>63


cdef inline bint reduces_columns(const Shape* shape, Py_ssize_t rows) noexcept nogil:
    """Whether a stage of a phase folds its rows together, a span at a time."""
    return shape.fold_count and shape.outer < rows


cdef void run_part(void* context, int thread, Py_ssize_t start, Py_ssize_t stop) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef const Phase* phase = job.phase
    cdef const Private* private
    cdef char* memory = job.lanes + thread * job.lane_bytes
    cdef Lane lane = Lane(
        <char**>memory, <char**>(memory + job.registers_at), memory + job.scratch_at
    )
    cdef const Shape* shape
    cdef Py_ssize_t end, first, last
    cdef int place
    start += job.slice_start
    stop += job.slice_start
    if not phase.rows:
        run_units(job.shapes[phase.first], job.codes[phase.first], &lane, start, stop)
        return
    while start < stop:
        end = min(start + phase.block, stop)
        # A private slot holds only this block, so its address is set back by the rows before.
        for place in range(phase.first_private, phase.stop_private):
            private = &job.privates[place]
            lane.slots[private.slot] = <char*>(
                <size_t>memory + job.privates_at + private.offset - start * private.row_bytes
            )
        for place in range(phase.first, phase.stop):
            shape = job.shapes[place]
            if reduces_columns(shape, phase.rows):
                first = start // shape.span * shape.columns
                last = (end + shape.span - 1) // shape.span * shape.columns
            else:
                first, last = shape.units // phase.rows * start, shape.units // phase.rows * end
            run_units(shape, job.codes[place], &lane, first, last)
        start = end


cdef inline Py_ssize_t units_of(const Job* job) noexcept nogil:
    return job.phase.rows or job.shapes[job.phase.first].units


cdef inline Py_ssize_t units_for(const Job* job, double work) noexcept nogil:
    """How many units of the job's phase make about this much work."""
    cdef Py_ssize_t step = job.phase.block
    if not job.phase.rows:
        step = max(thresholds.smallest_piece // job.shapes[job.phase.first].unit_size, 1)
    return <Py_ssize_t>(units_of(job) * work / job.phase.work / step + 1) * step


cdef inline void run_slice(Job* job, Py_ssize_t start, Py_ssize_t stop, int threads) noexcept nogil:
    job.slice_start = start
    threads = <int>min(threads, job.phase.work // thresholds.worth_a_thread)
    kf_parallel(run_part, job, stop - start, units_for(job, thresholds.piece), threads)


cdef void run_phases(Job* job, const Phase* phases, int count, int threads) noexcept nogil:
    cdef int place
    for place in range(count):
        job.phase = &phases[place]
        run_slice(job, 0, units_of(job), threads)


cdef int run_in_slices(Job* job, const Phase* phases, int count, int threads) except -1 nogil:
    cdef int64_t heard = kf_nanoseconds()
    cdef Py_ssize_t start, stop
    cdef int place
    for place in range(count):
        job.phase = &phases[place]
        start = 0
        while start < units_of(job):
            stop = min(start + threads * units_for(job, thresholds.slice), units_of(job))
            run_slice(job, start, stop, threads)
            start = stop
            if kf_nanoseconds() - heard > DEAF_NANOSECONDS:
                with gil:
                    PyErr_CheckSignals()
                heard = kf_nanoseconds()
    return 0


@cython.final
cdef class CpuLaunch(Runnable):
    """`phases` are (stages, rows, private slots with their bytes per row, overwrites). Slots after
    those of the plan are private, or else `temporaries`, given with their sizes."""

    cdef list stages
    cdef Temporary* temporaries
    cdef Phase* phases
    cdef Private* privates
    cdef int phase_count, slot_count, private_count, temporary_count
    # How many of the first phases run in slices.
    cdef int sliced
    cdef bint overwrites
    cdef Py_ssize_t private_bytes, heaviest, block_elements
    # The cost of each stage's routine.
    cdef Py_ssize_t* costs
    # The stages whose routines are not yet compiled and may turn out to be hot.
    cdef list watched

    def __cinit__(self, list phases, list temporaries, int slot_count):
        cdef Phase* phase
        self.stages = [stage for each in phases for stage in each[0]]
        self.watched, self.block_elements = self.stages.copy(), BLOCK_ELEMENTS
        self.slot_count, self.phase_count = slot_count, len(phases)
        self.phases = <Phase*>zeroed(len(phases) * sizeof(Phase))
        self.privates = <Private*>zeroed(slot_count * sizeof(Private))
        self.temporaries = <Temporary*>zeroed(len(temporaries) * sizeof(Temporary))
        self.costs = <Py_ssize_t*>zeroed(len(self.stages) * sizeof(Py_ssize_t))
        for place, stage in enumerate(self.stages):
            self.costs[<int>place] = stage.routine.cost
        for slot, nbytes in temporaries:
            self.temporaries[self.temporary_count] = Temporary(slot, nbytes)
            self.temporary_count += 1
        stop = 0
        for place, (stages, rows, private, overwrites) in enumerate(phases):
            phase = &self.phases[<int>place]
            phase.rows, phase.overwrites, phase.first = rows, overwrites, stop
            phase.stop = stop = stop + len(stages)
            phase.first_private = self.private_count
            for slot, row_bytes in private:
                self.privates[self.private_count] = Private(slot, row_bytes, 0)
                self.private_count += 1
            phase.stop_private = self.private_count
        self.measure()

    def __dealloc__(self):
        free(self.phases)
        free(self.privates)
        free(self.temporaries)
        free(self.costs)

    def numbers(self):
        """The addresses of all that was given and depends on sizes. After a change, `measure`."""
        cdef int k
        found = [address for stage in self.stages for address in (<Stage>stage).numbers()]
        found += [<size_t>&self.phases[k].rows for k in range(self.phase_count)]
        found += [<size_t>&self.privates[k].row_bytes for k in range(self.private_count)]
        return found + [<size_t>&self.temporaries[k].nbytes for k in range(self.temporary_count)]

    def measure(self):
        cdef Phase* phase
        cdef Stage stage
        cdef Py_ssize_t longest, size, offset, span
        cdef double harmless = 0
        cdef int number, place
        self.heaviest = self.private_bytes = self.sliced = self.overwrites = 0
        for number in range(self.phase_count):
            phase = &self.phases[number]
            phase.work, longest, span, offset = 0, 1, 0, 0
            for place in range(phase.first, phase.stop):
                stage = <Stage>self.stages[place]
                stage.measure()
                size = stage.shape.units * stage.shape.unit_size
                phase.work += size * self.costs[place]
                longest = max(longest, size // max(phase.rows, 1))
                span = stage.shape.span if reduces_columns(&stage.shape, phase.rows) else span
            phase.block = span or max(self.block_elements // longest, 1)
            self.heaviest = max(self.heaviest, phase.work)
            self.overwrites |= phase.overwrites
            harmless += phase.work
            if not self.overwrites and harmless >= thresholds.slice:
                self.sliced = number + 1
            for place in range(phase.first_private, phase.stop_private):
                self.privates[place].offset = offset
                offset += padded(self.privates[place].row_bytes * phase.block)
            self.private_bytes = max(self.private_bytes, offset)

    cdef int run(self, char** addresses, int count) except -1:
        cdef int place, thread, stages = len(self.stages)
        cdef Py_ssize_t worthwhile = self.heaviest // thresholds.worth_a_thread
        cdef int threads = <int>max(min(thread_limit, worthwhile), 1)
        cdef Py_ssize_t scratch = 0, registers = 0, offset
        cdef int sliced = 0 if self.reads_shared else self.sliced
        cdef bint generated = False
        cdef Program program
        cdef Job job
        if self.watched:
            self.watched = [
                each for each in self.watched if (<Stage>each).note_run(addresses, count)
            ]
        programs = [(<Stage>stage).routine.program for stage in self.stages]
        for place in range(stages):
            program = <Program>programs[place]
            generated = generated or program.is_generated
            scratch = max(scratch, (<Stage>self.stages[place]).scratch_bytes(&program.code))
            registers = max(registers, program.code.registers)
        job.registers_at = padded(self.slot_count * sizeof(char*))
        job.privates_at = job.registers_at + padded(registers * sizeof(char*))
        job.scratch_at = job.privates_at + self.private_bytes
        job.lane_bytes = job.scratch_at + padded(scratch)
        offset = threads * job.lane_bytes + padded(2 * stages * sizeof(char*))
        cdef Py_ssize_t total = offset
        for place in range(self.temporary_count):
            total += padded(self.temporaries[place].nbytes)
        cdef Buffer workspace = host_buffer(total)
        job.lanes = workspace.data
        job.privates = self.privates
        job.shapes = <const Shape**>(job.lanes + threads * job.lane_bytes)
        job.codes = <const Code**>(job.shapes + stages)
        for place in range(stages):
            job.shapes[place] = &(<Stage>self.stages[place]).shape
            job.codes[place] = &(<Program>programs[place]).code
        memcpy(job.lanes, addresses, count * sizeof(char*))
        for place in range(self.temporary_count):
            (<char**>job.lanes)[self.temporaries[place].slot] = job.lanes + offset
            offset += padded(self.temporaries[place].nbytes)
        for thread in range(1, threads):
            memcpy(job.lanes + thread * job.lane_bytes, job.lanes, self.slot_count * sizeof(char*))
        if sliced:
            with nogil:
                run_in_slices(&job, self.phases, sliced, threads)
        if sliced < self.phase_count:
            self.run_whole(&job, sliced, threads)
        # SciPy's loops leave an error if its errstate says so now. That was judged at the call.
        PyErr_Clear()
        return generated

    cdef void run_whole(self, Job* job, int first, int threads) noexcept:
        global overwriting
        if self.heaviest < WORTH_THE_GIL or self.overwrites and is_exiting:
            run_phases(job, self.phases + first, self.phase_count - first, threads)
            return
        overwriting += self.overwrites
        with nogil:
            run_phases(job, self.phases + first, self.phase_count - first, threads)
        overwriting -= self.overwrites
