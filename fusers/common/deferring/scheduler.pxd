from dispatch.layout cimport Region
from dispatch.storage cimport Value
from dispatch.tensor cimport Tensor

cdef Value defer_scatter(Value base, Value source, Region region)
cdef bint joined_scatter(Tensor base, Value source, Region region) except -1
cdef int settle_scatter() except -1
cdef int keep_bounded() except -1
cdef bint overlap(Value value, Value place) noexcept
cdef bint coincide(Value value, Value place) noexcept
