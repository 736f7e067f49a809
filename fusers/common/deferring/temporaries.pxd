cdef int note_temporaries(tuple args, Py_ssize_t holders) except -1
