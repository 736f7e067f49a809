"""Guards that act on whole calls of the user's, where a key would see only their operators."""

from dispatch.state cimport BUILT_IN, CPU, State, bits_of, local, routed


cdef class Attendant(Guard):
    """It includes `keys`. Of nested attendants of one class, only the innermost is asked."""

    # If it changes what calls give: something hashable that says how, for jit to key traces on.
    token = None
    # If it says where new tensors are made: the name of that device.
    device = None

    def __cinit__(self):
        global attendants_alive
        attendants_alive += 1

    def __init__(self, *keys):
        self.adds = self.lifts = bits_of(keys)

    def __dealloc__(self):
        global attendants_alive
        attendants_alive -= 1

    cpdef dict before(self, door, tuple args, dict options):
        """The user calls a public function. This gives its options, which may be None."""
        return options

    cpdef object after(self, door, tuple args, dict options, result):
        """This gives its result."""
        return result

    cpdef passed(self):
        """Backward is between two nodes."""

    cdef Keys waived(self) noexcept:
        """Those of its keys that, for now, need not see an element being read or copied."""
        return 0

    def ran_in_numpy(self, name, args, result):
        """A function that has no operator has run on arrays."""


cpdef list attendants():
    """Those of this thread or task, innermost first."""
    cdef State state = local()
    cdef list found = []
    while attendants_alive and state is not None:
        if isinstance(state.guard, Attendant):
            for each in found:
                if type(each) is type(state.guard):
                    break
            else:
                found.append(state.guard)
        state = state.outer
    return found


def default_device_name():
    """For what makes a tensor and has no door. None if no guard names one."""
    for each in attendants():
        if each.device is not None:
            return each.device
    return None


cdef bint is_waived(Keys carried, Keys custom) except -1:
    """Whether `may_shortcut` would hold for plain tensors of the host's, but for waived keys."""
    if not attendants_alive or carried != CPU:
        return False
    cdef Keys others = routed(CPU) & (~<Keys>BUILT_IN | custom)
    for each in attendants():
        others &= ~(<Attendant>each).waived()
    return not others
