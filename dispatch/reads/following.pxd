# How many calls are being followed, on any thread.
cdef int following

cdef int share_guard(object guard, list roots) except -1
