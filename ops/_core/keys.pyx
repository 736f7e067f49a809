"""What may stand between square brackets, brought to the few kinds that operators take."""

from cpython.number cimport PyNumber_Index

from dispatch.data.dtypes cimport BOOL, FLOAT16
from dispatch.storage cimport meta
from dispatch.tensor cimport Tensor, current, from_array

import numpy

from dispatch.levels import BatchError
from ops._core import above

cdef object ndarray = numpy.ndarray, numpy_bool = numpy.bool


cdef inline object bound(object part):
    return None if part is None else PyNumber_Index(part)


cdef object invalid():
    return IndexError(
        "index: only integers, slices (`:`), ellipsis (`...`), newaxis (`None`) and integer "
        "or boolean arrays are valid indices"
    )


cdef object entry_of(object entry, Tensor x):
    if isinstance(entry, Tensor):
        if (<Tensor>entry).layout.code >= FLOAT16:
            raise invalid()
        if (<Tensor>entry).scalar and (<Tensor>entry).layout.code != BOOL:
            # A shape has no value, and one sample of a batch has many.
            is_open = (<Tensor>entry).place is meta or current(<Tensor>entry).value.depth
            return entry if is_open else PyNumber_Index(entry)
        return entry
    kind = type(entry)
    if kind is int or entry is None or entry is Ellipsis:
        return entry
    if kind is slice:
        return slice(bound(entry.start), bound(entry.stop), bound(entry.step))
    if not isinstance(entry, ndarray):
        if kind is not bool and kind is not numpy_bool and hasattr(entry, "__index__"):
            return PyNumber_Index(entry)
        try:
            entry = numpy.asarray(entry)
        except BatchError:
            # A list holds one sample of a batch, as in `a[[k, pivot]]`.
            return entry_of(above.ops.asarray(entry, device=x.device), x)
        entry = entry if entry.size else entry.astype(numpy.intp)
    if entry.dtype.kind not in "biu":
        raise invalid()
    return from_array(numpy.asarray(entry), x.place, False)


cpdef tuple as_index(Tensor x, object key):
    """A key into `x` as a tuple of integers, slices, None, Ellipsis and tensors."""
    if isinstance(key, tuple):
        return tuple([entry_of(entry, x) for entry in key])
    return (entry_of(key, x),)


cpdef bint has_tensor(tuple index) noexcept:
    for entry in index:
        if isinstance(entry, Tensor):
            return True
    return False
