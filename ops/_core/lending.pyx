"""The usual call of a function that runs in NumPy: nobody watches it, and each of its tensors can
lend its memory. Any other is declined, and is for ops/_interop/fallback.py."""

cimport numpy as cnp

from dispatch.data.scalars cimport boxed, scalar_code
from dispatch.data.sharing cimport can_lend, is_holdable, lend, share_array
from dispatch.kernels.errstate cimport is_strict
from dispatch.state cimport CPU
from dispatch.tensor cimport Tensor, keys_of
from dispatch.tools.attending cimport attendants_alive
from dispatch.tools.timing cimport timing
from ops._direct.places cimport is_unseen

from dispatch.kernels.errstate import quietly
from dispatch.tools.trees import mapped, objects_in

cnp.import_array()

DECLINED = object()


cdef bint is_usual(object leaf) except -1:
    if isinstance(leaf, Tensor):
        return keys_of(<Tensor>leaf) == CPU and not (<Tensor>leaf).scalar and can_lend(<Tensor>leaf)
    # Another library's array may hold a tensor.
    return cnp.PyArray_Check(leaf) or scalar_code(leaf) >= 0 or (
        not hasattr(type(leaf), "__array_ufunc__")
    )


cdef class Lender:
    """Gives NumPy arrays on tensors' memory, and knows them again among its results."""

    # For each array that NumPy is given, by its address: the array, and what it stands for.
    cdef readonly dict given

    def __cinit__(self):
        self.given = {}

    def lent(self, item):
        array = lend(<Tensor>item) if isinstance(item, Tensor) else item
        if cnp.PyArray_Check(array):
            self.given[id(array)] = array, item
        return array

    def returned(self, item):
        if not cnp.PyArray_Check(item):
            return boxed(item) if scalar_code(item) >= 0 else item
        if id(item) in self.given:
            return self.given[id(item)][1]
        return share_array(item) if cnp.PyArray_CheckExact(item) and is_holdable(item) else item


cpdef object call_on_loans(object function, tuple args, dict options):
    """What NumPy's function gives, with tensors for its arrays and scalars. Or DECLINED."""
    if attendants_alive or timing or is_strict() or not is_unseen():
        return DECLINED
    for leaf in objects_in((args, options) if options else args):
        if not is_usual(leaf):
            return DECLINED
    cdef Lender lender = Lender.__new__(Lender)
    args = mapped(lender.lent, args)
    options = mapped(lender.lent, options) if options else {}
    return mapped(lender.returned, quietly(function, *args, **options))
