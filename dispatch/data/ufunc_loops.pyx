"""The inner loops of NumPy's ufuncs, called with no array."""

cimport numpy as cnp
from libc.string cimport memcpy

cnp.import_array()
cnp.import_ufunc()


cdef Loop loop_of(object ufunc, str types) except *:
    """`types` is one of the ufunc's own, such as "dd->d"."""
    cdef int place = ufunc.types.index(types)
    cdef cnp.ufunc known = ufunc
    cdef Loop loop
    loop.run = <InnerLoop><void*>known.functions[place]
    loop.data = known.data[place] if known.data else NULL
    return loop


cdef void call_on_numbers(
    const Loop* loop, const void* first, const void* second, int itemsize, void* result,
    int result_size,
) noexcept:
    """As on arrays of one element that lie apart. With no `second`, the loop has one operand."""
    cdef double room[3][8]
    cdef char* args[3]
    cdef Py_ssize_t steps[3]
    cdef Py_ssize_t count = 1
    cdef int last = 1 if second == NULL else 2
    args[:] = [<char*>room[0], <char*>room[1], <char*>room[2]]
    memcpy(args[0], first, itemsize)
    if second != NULL:
        memcpy(args[1], second, itemsize)
    steps[:] = [itemsize, itemsize, itemsize]
    steps[last] = result_size
    loop.run(args, &count, steps, loop.data)
    memcpy(result, args[last], result_size)
