cimport cython
from libc.stdint cimport uint64_t

ctypedef uint64_t Keys

cdef extern from *:
    int leading_zeros "__builtin_clzll"(unsigned long long) noexcept nogil

cdef enum:
    CPU = 1
    CUDA = 2
    META = 4
    FUSION = 8
    AUTOGRAD = 16
    FUNCTIONALIZE = 32
    INPLACE_OR_VIEW = 64
    BACKENDS = 7
    BUILT_IN = 127
    TRACER = 128  # it counts as a user's key, so that no shortcut passes it by
    TRANSFORM = 256  # so does this, which only tensors bring
    DEFAULTS = 104  # InplaceOrView, Functionalize and Fusion
    FUNCTIONALIZE_SLOT = 5
    TRANSFORM_SLOT = 8

cdef Keys keys_below[64]
cdef Keys live_keys


cdef class Guard:
    cdef Keys adds, removes, lifts
    cdef int enter(self) except -1
    cdef int leave(self) except -1


@cython.final
@cython.no_gc
cdef class State:
    cdef Keys flipped, excluded
    cdef Guard guard
    cdef State outer
    cdef uint64_t thread


cpdef Keys bits_of(tuple keys) except? 0
cdef State local()
cdef Guard make_guard(Keys adds, Keys removes, Keys lifts)
cdef int highest_with_users(Keys keys) noexcept


cdef inline int highest(Keys keys) noexcept:
    return highest_with_users(keys) if keys > BUILT_IN else 63 - leading_zeros(keys)


cdef inline Keys routed(Keys argument_keys):
    cdef State state = local()
    return (argument_keys | (state.flipped ^ DEFAULTS)) & ~state.excluded & live_keys


cdef inline bint is_excluded(Keys key):
    return (local().excluded & key) != 0
