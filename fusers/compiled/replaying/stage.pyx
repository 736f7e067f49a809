"""A device with no memory, which notes what it is asked to do.

Each of its buffers has a number, and a range of addresses that no real memory has.
"""

cimport cython

from dispatch.memory cimport Buffer, foreign_buffer
from dispatch.storage cimport unfilled
from fusers.common.handle cimport Fuser, Runnable, fuser_for

cdef size_t ORIGIN = <size_t>1 << 62
# A buffer starts in the middle of its range, since strides may be negative.
cdef size_t RANGE = <size_t>1 << 42


cpdef tuple locate(size_t address):
    """The number of a buffer and an offset in it, or None for real memory."""
    if address < ORIGIN:
        return None
    return (address - ORIGIN) // RANGE, <Py_ssize_t>(address % RANGE) - <Py_ssize_t>(RANGE // 2)


@cython.final
cdef class Log:
    """`sizes` has the device and bytes of each buffer. `events` has, in order:

    ("launch", device, launch, addresses)
    ("copy", device, target's address and layout, source's address and layout)
    ("free", number)

    No Python code runs to note one, so a signal handler that evaluates cannot disorder them.
    """

    def __init__(self):
        self.events, self.sizes, self.freed = [], [], set()


@cython.final
@cython.no_gc
cdef class Lease:
    cdef list events
    cdef set freed
    cdef tuple ending

    def __dealloc__(self):
        if self.events is not None:
            self.events.append(self.ending)
            self.freed.add(self.ending[1])


@cython.final
cdef class Noted(Runnable):
    cdef Log log
    cdef Device device

    cdef int start(self, char** addresses, int count) except -1:
        given = [<size_t>addresses[place] for place in range(count)]
        self.log.events.append(("launch", self.device, self.plan, given))
        return 0


@cython.final
cdef class Noting(Fuser):
    cdef Log log
    cdef Device device

    def supports(self, body):
        return fuser_for(self.device).supports(body)

    def prepare(self, launch):
        cdef Noted noted = Noted()
        noted.log, noted.device = self.log, self.device
        return noted


@cython.final
cdef class Stage(Device):
    """Stands for the device `real`."""

    def __init__(self, Device real not None, Log log not None):
        super().__init__(real.name, real.key)
        cdef Noting fuser = Noting()
        fuser.log, fuser.device, fuser.rehearses = log, real, True
        self.real, self.log, self.fuser = real, log, fuser

    cpdef Buffer allocate(self, Py_ssize_t nbytes):
        cdef Lease lease = Lease.__new__(Lease)
        cdef size_t number = len(self.log.sizes)
        lease.ending = "free", number
        lease.events, lease.freed = self.log.events, self.log.freed
        self.log.sizes.append((self.real, nbytes))
        return foreign_buffer(lease, ORIGIN + number * RANGE + RANGE // 2, nbytes, False)

    cpdef copy(self, Value target, Value source):
        self.log.events.append((
            "copy", self.real, (<size_t>target.data, target.layout),
            (<size_t>source.data, source.layout),
        ))

    cdef Value given(self, Layout stored):
        """A value in a new buffer, with any strides."""
        cdef Value value = unfilled(self, stored)
        cdef Buffer buffer = self.allocate(stored.size * stored.itemsize)
        value.attach(buffer, buffer.data)
        return value
