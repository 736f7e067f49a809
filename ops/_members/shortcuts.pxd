from dispatch.layout cimport Layout
from dispatch.tensor cimport Tensor

cdef const char* element_at(Tensor tensor, Py_ssize_t offset) except? NULL
cdef object read_element(Tensor tensor, object key)
cdef bint wrote_element(Tensor tensor, object key, object number) except -1
cdef Tensor scalar_at(const char* element, Layout layout)
cdef bint write_small(Tensor tensor, Layout layout, Py_ssize_t offset, object source) except -1
cdef Tensor view_of(Tensor tensor, object key, Layout layout, Py_ssize_t offset)
cdef Tensor transposed(Tensor x)
