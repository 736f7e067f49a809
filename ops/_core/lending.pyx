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


cdef list usual_leaves(tuple args, dict options):
    """None unless the call is a usual one."""
    if attendants_alive or timing or is_strict() or not is_unseen():
        return None
    cdef list leaves = list(objects_in((args, options) if options else args))
    for leaf in leaves:
        if not is_usual(leaf):
            return None
    return leaves


cdef object called(Lender lender, object function, tuple args, dict options):
    args = mapped(lender.lent, args)
    options = mapped(lender.lent, options) if options else {}
    return quietly(function, *args, **options)


cpdef object call_on_loans(object function, tuple args, dict options):
    """What NumPy's function gives, with tensors for its arrays and scalars. Or DECLINED."""
    if usual_leaves(args, options) is None:
        return DECLINED
    cdef Lender lender = Lender.__new__(Lender)
    return mapped(lender.returned, called(lender, function, args, options))


def call_on_writable_loans(function, tuple args, dict options, is_inert, lifted):
    """The same for SciPy, if all else is of inert types. It gives `lifted(result, lift)`."""
    cdef list leaves = usual_leaves(args, options)
    if leaves is None:
        return DECLINED
    for leaf in leaves:
        if (<Tensor>leaf).readonly if isinstance(leaf, Tensor) else not is_inert(type(leaf)):
            return DECLINED
    cdef Lender lender = Lender.__new__(Lender)
    return lifted(called(lender, function, args, options), lender.returned)
