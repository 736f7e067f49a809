"""What a device's fuser must provide, and the counts that all of them keep."""

from dispatch.tools.timing cimport leave, timing
from fusers.common.charging cimport enter_launch

from fusers import settings
from fusers.common import summary
from fusers.interface import get_fuser

cdef list fusers = []
watched = settings.current.debug > 0


cdef class Runnable:
    """A launch made ready for one device. A Python subclass defines `launch`."""

    cdef int start(self, char** addresses, int count) except -1:
        """Run it, and count it. No Python code runs afterwards, before the caller has committed."""
        cdef int compiled = False
        if watched and self.plan is not None:
            settings.log(f"launch: {summary.label(self.plan)}")
        if not timing or self.plan is None:
            compiled = self.run(addresses, count)
        else:
            # It is fetched first, since making a bound method can run a finalizer.
            wait = self.wait
            wait()
            enter_launch(self.plan)
            try:
                compiled = self.run(addresses, count)
                wait()
            finally:
                leave(compiled)
        counts.launches += 1
        counts.compiled_launches += compiled
        return 0

    cdef int run(self, char** addresses, int count) except -1:
        """Run all of it or, by raising, none of it. Returns whether generated code ran."""
        return bool(self.launch([<size_t>addresses[place] for place in range(count)]))

    def wait(self):
        """Return when the device has done all that it was given. It must run no Python code."""


cdef class Fuser:
    """A device's fusion handle. Work on at most `tiny` elements is not worth deferring."""

    def __cinit__(self):
        self.plans = {}

    cdef int run_now(self, Form form, char** data, PyObject** layouts, Value result) except -1:
        """Try to compute one operator with no plan. A NULL layout stands for one element."""
        return DECLINED

    cdef int reduce_now(self, object reducing, Value operand, Value result) except -1:
        """Try to compute one reduction with no plan, to the very bits that a plan would give."""
        return DECLINED

    def supports(self, body):
        """Whether loops on this device can compute every instruction of `body`."""
        raise NotImplementedError

    def prepare(self, launch):
        """A Runnable for one launch of a plan."""
        raise NotImplementedError

    def prepare_general(self, launch, primes):
        """A Runnable for a launch in which `primes` stand in for sizes."""
        raise NotImplementedError

    def describe(self, launch):
        """Lines for `explain`: how this device would run the launch."""
        return []


cdef Fuser fuser_for(Device device):
    if device.fuser is None:
        device.fuser = get_fuser(device.name)
        fusers.append(device.fuser)
    return <Fuser>device.fuser


def forget_plans():
    for fuser in fusers:
        (<Fuser>fuser).plans.clear()


def read_counts():
    return counts


def reset_counts():
    global counts
    counts = Counts(0, 0, 0, 0, 0)


def count_compile():
    counts.compiles += 1
