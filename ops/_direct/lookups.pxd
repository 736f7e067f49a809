from dispatch.tensor cimport Tensor

cdef Tensor selected_later(Tensor tensor, object key)
cdef Tensor at_every_place(Tensor tensor, object mask, object source)
