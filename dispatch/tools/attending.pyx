"""Guards that act on whole calls of the user's, where a key would see only their operators."""

from dispatch.state cimport State, bits_of, local


cdef class Attendant(Guard):
    """It includes `keys`. Of nested attendants of one class, only the innermost is asked."""

    # If it changes what calls give: something hashable that says how, for jit to key traces on.
    token = None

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
