from dispatch.storage cimport Value

cdef int note_results(list values) except -1
cdef int enter_launch(object plan) except -1
cdef int enter_unplanned(Value value) except -1
