# Whether any profile is open. Hooks test this first, so they cost nothing otherwise.
cdef bint timing

cdef int enter(str kind, str name, str note, Py_ssize_t nbytes=*, dict askers=*) except -1
cdef void leave(bint compiled=*) noexcept
cdef str current_site()
