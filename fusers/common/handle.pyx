"""What a device's fuser must provide, and the counts that all of them keep."""

from dispatch.storage cimport cpu


cdef class Runnable:
    """A launch made ready for one device. A Python subclass defines `launch`."""

    cdef int run(self, char** addresses, int count) except -1:
        """Run all of it or, by raising, none of it. Returns whether generated code ran."""
        return bool(self.launch([<size_t>addresses[place] for place in range(count)]))


cdef class Fuser:
    """A device's fusion handle. Work on at most `tiny` elements is not worth deferring."""

    cdef int run_now(self, Form form, char** data, PyObject** layouts, Value result) except -1:
        """Try to compute one operator with no plan. A NULL layout stands for one element."""
        return DECLINED

    def supports(self, body):
        """Whether loops on this device can compute every instruction of `body`."""
        raise NotImplementedError

    def prepare(self, launch):
        """A Runnable for one launch of a plan."""
        raise NotImplementedError

    def describe(self, launch):
        """Lines for `explain`: how this device would run the launch."""
        return []


cdef Fuser host = None


cdef Fuser fuser_for(Device device):
    global host
    if device is cpu and host is not None:
        return host
    from fusers.interface import get_fuser
    fuser = get_fuser(device.name)
    if device is cpu:
        host = fuser
    return fuser


def read_counts():
    return counts


def reset_counts():
    global counts
    counts = Counts(0, 0, 0, 0, 0)


def count_compile():
    counts.compiles += 1
