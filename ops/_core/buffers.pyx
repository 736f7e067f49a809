"""A buffer that Python code supplies, for which Python 3.11 has no `__buffer__`."""

from cpython.buffer cimport PyObject_GetBuffer


cdef class LateBuffer:
    """The buffer of what `make()` gives, when it is first asked for. That is kept, since NumPy
    releases a buffer at once and goes on using its memory."""

    cdef object make, made

    def __init__(self, make):
        self.make = make

    def __getbuffer__(self, Py_buffer* view, int flags):
        if self.made is None:
            self.made = self.make()
        PyObject_GetBuffer(self.made, view, flags)
