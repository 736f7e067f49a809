from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor

cdef int assign(Keys keys, Tensor target, Tensor source) except -1
