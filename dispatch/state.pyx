"""The include and exclude sets of a thread or task, and the guards that change them."""

cimport cython
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF
from libc.stdint cimport uint64_t

from contextvars import ContextVar

from dispatch.tools.decorating import guarded

cdef extern from "Python.h":
    int PyContextVar_Get(object variable, PyObject* default, PyObject** value) except -1
    object PyContextVar_Set(object variable, object value)
    Py_ssize_t references "Py_REFCNT"(PyObject*) noexcept
    # Unlike a thread's identifier, this is never used again.
    uint64_t this_thread "PyThreadState_Get()->id"

cdef int order[64]
cdef int order_length = 0
# While the initial state is the only one, no context need be asked for its own.
cdef Py_ssize_t states = 0


def set_order(list slots):
    """Install the order of the live keys, lowest first."""
    global order_length, live_keys
    cdef Keys lower = 0
    cdef int slot
    order_length = 0
    for slot in slots:
        order[order_length] = slot
        order_length += 1
        keys_below[slot] = lower
        lower |= <Keys>1 << slot
    live_keys = lower


cdef int highest_with_users(Keys keys) noexcept:
    cdef int place
    for place in range(order_length - 1, 0, -1):
        if keys >> order[place] & 1:
            return order[place]
    return 0


cpdef Keys bits_of(tuple keys) except? 0:
    """The union of some keys and key sets."""
    cdef Keys bits = 0, bit
    for key in keys:
        found = getattr(key, "bit", None)
        if found is None:
            found = getattr(key, "bits", None)
            if found is None:
                raise TypeError(f"expected a DispatchKey or DispatchKeySet, got {key!r}")
            bits |= <Keys>found
            continue
        bit = found
        if not bit:
            raise ValueError(
                f"{key!r} is not on the route of calls: it is Composite, or its library is closed"
            )
        bits |= bit
    return bits


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class State:
    """One immutable link in a stack of guards.

    `flipped` is the include set XORed with the defaults, so a zeroed State means the defaults.
    A stack counts only on the `thread` that made it, since Python may start another thread in a
    copy of the context.
    """

    def __cinit__(self):
        global states
        states += 1

    def __dealloc__(self):
        global states
        states -= 1
        # A deep stack is freed by a loop, not by recursion.
        cdef State outer
        while references(<PyObject*>self.outer) == 1:
            outer = self.outer
            self.outer, outer.outer = outer.outer, None


cdef State initial = State()
cdef object variable = ContextVar("keyfuse_keys")


cdef State local():
    cdef PyObject* found
    if states == 1:
        return initial
    PyContextVar_Get(variable, <PyObject*>initial, &found)
    state = <State>found
    Py_DECREF(state)
    return state if state is initial or state.thread == this_thread else initial


def local_bits():
    cdef State state = local()
    return (state.flipped ^ DEFAULTS) & live_keys, state.excluded & live_keys


cdef State pushed(State outer, Guard guard):
    cdef State state = State.__new__(State)
    state.flipped = ((outer.flipped ^ DEFAULTS) | guard.adds) ^ DEFAULTS
    state.excluded = (outer.excluded & ~guard.lifts) | guard.removes
    state.guard = guard
    state.outer = outer
    state.thread = this_thread
    return state


cdef class Guard:
    """Changes the key sets in a `with` block or a decorated function. Guards can be reused."""

    cdef int enter(self) except -1:
        PyContextVar_Set(variable, pushed(local(), self))
        return 0

    cdef int leave(self) except -1:
        cdef State state = local()
        if state.guard is self:
            PyContextVar_Set(variable, state.outer)
            return 0
        # A suspended generator can leave its block out of order: take out this guard alone.
        inner = []
        while state.guard is not self:
            if state.outer is None:
                return 0
            inner.append(state.guard)
            state = state.outer
        state = state.outer
        for guard in reversed(inner):
            state = pushed(state, guard)
        PyContextVar_Set(variable, state)
        return 0

    def __enter__(self):
        self.enter()

    def __exit__(self, kind, error, traceback, /):
        self.leave()

    def __reduce__(self):
        if self.adds | self.removes | self.lifts > BUILT_IN:
            raise TypeError("cannot pickle a guard of a user's key, which only this process has")
        return restore_guard, (self.adds, self.removes, self.lifts)

    def __call__(self, function):
        return guarded(self, function, Resumption)


# For each slot, how many live guards name it.
cdef Py_ssize_t guards_of_slot[64]


@cython.final
cdef class UserKeyGuard(Guard):
    """A guard that may outlive its key. Until it goes, no new key gets that key's slot."""

    cdef void count(self, int change) noexcept:
        cdef int slot
        for slot in range(64):
            if (self.adds | self.removes | self.lifts) >> slot & 1:
                guards_of_slot[slot] += change

    def __dealloc__(self):
        self.count(-1)


def guarded_bits():
    """The slots that live guards of users' keys name."""
    cdef Keys bits = 0
    cdef int slot
    for slot in range(64):
        bits |= <Keys>(guards_of_slot[slot] > 0) << slot
    return bits


cdef Guard make_guard(Keys adds, Keys removes, Keys lifts):
    cdef bint is_users = adds | removes | lifts > BUILT_IN
    cdef Guard guard = UserKeyGuard.__new__(UserKeyGuard) if is_users else Guard.__new__(Guard)
    guard.adds = adds
    guard.removes = removes
    guard.lifts = lifts
    if is_users:
        (<UserKeyGuard>guard).count(1)
    return guard


def restore_guard(Keys adds, Keys removes, Keys lifts):
    """Pickles name this function."""
    return make_guard(adds, removes, lifts)


def including(*keys):
    """A guard that turns keys on, even inside an outer `exclude`."""
    cdef Keys bits = bits_of(keys)
    return make_guard(bits, 0, bits)


# `include` is a keyword in Cython.
globals()["include"] = including


def exclude(*keys):
    """A guard that turns keys off."""
    return make_guard(0, bits_of(keys), 0)


def allow(*keys):
    """A guard that lifts an outer `exclude` without adding the keys to every call."""
    return make_guard(0, 0, bits_of(keys))


@cython.final
cdef class Resumption:
    """The guards of a generator or coroutine. Each step of it is a `with` block on this, which
    keeps those of the frame's own blocks that are open when it suspends."""

    cdef list guards
    cdef State outer

    def __init__(self, Guard guard not None):
        self.guards = [guard]

    def __enter__(self):
        cdef State state = local()
        self.outer = state
        for guard in self.guards:
            state = pushed(state, guard)
        PyContextVar_Set(variable, state)

    def __exit__(self, kind, error, traceback, /):
        cdef State state = local()
        entered = []
        while state is not self.outer and state.outer is not None:
            entered.append(state.guard)
            state = state.outer
        PyContextVar_Set(variable, self.outer)
        self.guards, self.outer = entered[::-1], None
