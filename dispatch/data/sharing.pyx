"""Tensors on the memory of arrays, and arrays on the memory of tensors."""

cimport numpy as cnp
from cpython.weakref cimport PyWeakref_NewRef

from dispatch.data.dtypes cimport code_of, native_code
from dispatch.layout cimport Layout, Region, same_layout
from dispatch.data.loans cimport Loan, lent, loan_beneath
from dispatch.memory cimport Buffer
from dispatch.storage cimport Value, copied, cpu, is_shared, scheduler, unfilled, window
from dispatch.tensor cimport (
    base_of,
    current,
    make_view,
    needs_gradient,
    observed,
    own,
    refuse_subclass,
    wrap,
)
from dispatch.tools.watch cimport notice

from weakref import WeakValueDictionary

from dispatch.data.dtypes import Unholdable
from dispatch.storage import borrow

cnp.import_array()

# By address, the tensors that are read-only only because their user has said so.
cdef object locked = WeakValueDictionary()


cpdef bint is_holdable(object array) except -1:
    """Whether a tensor can stand on an array's memory as it is."""
    cdef cnp.ndarray given = <cnp.ndarray?>array
    cdef int axis
    if native_code(given.descr) < 0:
        return False
    if not (cnp.PyArray_ISNOTSWAPPED(given) and cnp.PyArray_ISALIGNED(given)):
        return False
    for axis in range(given.ndim):
        if given.shape[axis] > 1 and given.strides[axis] % cnp.PyArray_ITEMSIZE(given):
            return False
    return True


def share(Value value not None, bint writable):
    """A tensor that stays on the memory of a shared value, with the same strides."""
    cdef Layout layout = value.layout
    cdef Py_ssize_t low, high
    cdef Tensor tensor
    if layout.dense:
        tensor = wrap(value, layout)
    else:
        layout.extent(&low, &high)
        if (high - low) % layout.itemsize:
            raise ValueError(f"cannot share memory laid out as {layout}; copy it")
        span = Layout(((high - low) // layout.itemsize,), layout.dtype)
        tensor = wrap(window(value, span, low), span)
        tensor.readonly = not writable
        tensor = make_view(tensor, layout, -low)
    tensor.readonly = not writable
    return tensor


cdef Tensor view_of_lender(Loan loan, Value value):
    """Memory that comes back is a view of the tensor that lent it, so no loan stays out for it."""
    cdef Tensor base = None if loan.lender is None else loan.lender()
    if base is None or base.value.buffer is not loan.buffer or needs_gradient(base):
        return None
    if base.readonly or not same_layout(base.value.layout, base.layout):
        return None
    cdef Py_ssize_t offset = value.data - base.value.data
    try:
        Region(base.layout, value.layout, offset)
    except ValueError:
        return None
    return make_view(base, value.layout, offset)


cdef inline bint is_within(Value value, Buffer buffer) noexcept:
    cdef Buffer part = value.buffer
    return buffer.data <= part.data and part.data + part.nbytes <= buffer.data + buffer.nbytes


cpdef Tensor share_array(object array):
    """A tensor on the memory of a NumPy array."""
    refuse_subclass(array)
    if not is_holdable(array):
        code_of(array.dtype)
        raise Unholdable("a tensor cannot share an array whose elements are not aligned; copy it")
    cdef Value value = borrow(array)
    cdef Loan loan = loan_beneath(array)
    if loan is not None and not loan.buffer.value_count and is_within(value, loan.buffer):
        # The lender has gone. Holding the array would chain one more loan at each round trip.
        value.attach(loan.buffer, value.data)
        heir = share(value, cnp.PyArray_ISWRITEABLE(array))
        loan.lender = PyWeakref_NewRef(base_of(heir), None)
        return heir
    cdef Tensor tensor = None if loan is None else view_of_lender(loan, value)
    if tensor is None:
        return share(value, cnp.PyArray_ISWRITEABLE(array))
    tensor.readonly = not cnp.PyArray_ISWRITEABLE(array)
    return tensor


cpdef bint can_lend(Tensor tensor) except -1:
    """Whether others may have the tensor's memory. Some libraries write to memory that is marked
    read-only, so that of a snapshot or a scalar is never lent."""
    cdef Tensor base = base_of(tensor)
    if base.link is not None or needs_gradient(base) or current(base).value.depth:
        return False
    return not base.readonly or is_shared(base.value) or id(base) in locked


def set_writable(Tensor tensor not None, bint is_writable):
    """As in NumPy, a view may be made writable if its base is, and a base if it once was."""
    cdef Tensor base = base_of(tensor)
    if is_writable and tensor.readonly:
        if locked.pop(id(tensor), None) is None if base is tensor else base.readonly:
            raise ValueError(
                "setflags: cannot make a snapshot writable, nor a view of what is read-only; "
                "write to a .copy()"
            )
    elif not (is_writable or tensor.readonly) and base is tensor:
        locked[id(tensor)] = tensor
    tensor.readonly = not is_writable


cpdef object lend(Tensor tensor, bint for_life=False):
    """An array of the device's own type that aliases the tensor, in both directions.

    Nothing tells when a raw address is last used, or when a GPU has finished with an array: such
    memory stays shared for life.
    """
    cdef Tensor base = base_of(tensor)
    cdef Value alias = unfilled(base.place, tensor.layout)
    notice("lending", tensor, None)
    lender = PyWeakref_NewRef(base, None)
    scheduler.lock()
    try:
        own(base)
        stand_in = lent(base.value.buffer, lender, for_life or base.place is not cpu)
        alias.attach(stand_in, base.value.data + tensor.offset)
    finally:
        scheduler.unlock()
    return base.place.export(alias, not tensor.readonly)


cpdef object read_only_copy(Tensor tensor):
    """A dense array of the device's own type, on new memory."""
    return tensor.place.export(copied(observed(tensor).value, tensor.layout.compact()), False)
