from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor

cdef Value memory_of(Tensor target)
