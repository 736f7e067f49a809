cimport cython
from cpython.object cimport PyObject

from dispatch.layout cimport Layout, Region
from dispatch.data.loans cimport stays_shared
from dispatch.memory cimport Buffer
from dispatch.state cimport Keys

cdef extern from "Python.h":
    Py_ssize_t references "Py_REFCNT"(PyObject*) noexcept


cdef class Value


cdef class Device:
    cdef readonly str name
    cdef readonly Keys key
    # Kept here by the Fusion key.
    cdef object fuser

    cpdef Buffer allocate(self, Py_ssize_t nbytes)
    cpdef copy(self, Value target, Value source)
    cpdef object export(self, Value value, bint writable)
    cpdef Value adopt(self, object array, bint owned)


@cython.final
@cython.no_gc
cdef class Value:
    cdef readonly Layout layout
    cdef readonly Device device
    cdef readonly Buffer buffer
    cdef char* data
    # While the value is pending: what will compute it. Only the scheduler looks inside.
    cdef readonly object work
    # Zero, unless it belongs to a transform's level. Then `work` has its parts: see levels.pyx.
    cdef readonly Py_ssize_t depth
    # How many references come from pending work, and how many from the backward graph.
    cdef int readers, saves
    cdef int mark
    cdef PyObject* previous
    cdef PyObject* next
    # The notes of tracers, which live no longer than the value does.
    cdef readonly object tag

    cdef void attach(self, Buffer buffer, char* data) noexcept
    cdef void detach(self) noexcept


cdef class Scheduler:
    cdef int force(self, Value value) except -1
    cdef int run_readers(self, Value value) except -1
    cdef int lock(self) except -1
    cdef void unlock(self) noexcept


cdef Scheduler scheduler
cdef Device cpu, meta

cdef void set_scheduler(Scheduler chosen) noexcept
cdef Value unfilled(Device device, Layout layout)
cpdef Value allocate(Device device, Layout layout)
cdef Value scalar_value(int code)
cdef Value window(Value value, Layout layout, Py_ssize_t offset)
cpdef Value copied(Value value, Layout layout)
cdef bint is_aligned(Layout layout, Py_ssize_t offset) noexcept
cdef bint is_few_lines(Layout into, Layout source) noexcept
cdef bint copied_lines(Value target, Value source) except -1
cdef Value select(Value value, Region region)
cdef int move_out(Value value) except -1
cdef bint is_alone(Value value) noexcept
cdef int claim(Value value, Py_ssize_t holders, Region region) except -1
cdef bint may_stay(Value other, Value base, Region region) noexcept
cpdef Device get_device(object name)


cdef inline Value ready(Value value):
    if value.work is not None:
        if value.depth:
            value.work.level.refuse_memory()
        scheduler.force(value)
    return value


cdef inline bint is_shared(Value value) noexcept:
    return value.buffer is not None and value.buffer.shared and stays_shared(value.buffer)
