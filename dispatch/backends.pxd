from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor

cdef Value memory_of(Tensor target)
cdef object items_of(object declared, object result)
