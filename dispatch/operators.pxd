cimport cython
from libc.stdint cimport uint64_t

from dispatch.schemas.binding cimport Binder
from dispatch.rules.pointwise cimport Pointwise
from dispatch.state cimport BACKENDS, BUILT_IN, Keys, leading_zeros

cdef enum Role:
    NO_ROLE, VIEW_COPY, SCATTER, CONVERT, CONCATENATE


cdef class Operator


cdef class Kernel:
    # True if the operator's rules say all that it does, so that a key may do without calling it.
    cdef readonly bint stock

    cdef object call(self, Operator op, Keys keys, tuple args)


@cython.final
cdef class Operator:
    cdef readonly str name
    cdef readonly object schema
    cdef readonly bint is_view, is_mutable
    # Its library vouches for its rules, so what they give is not checked.
    cdef readonly bint trusted
    cdef Binder binder
    cdef uint64_t written
    cdef bint returns_one, returns_inexact_number, takes_any

    # The table: a kernel for each key's slot. `mask` leaves out the keys that fall through,
    # `custom` has those whose kernel is not stock, and `specific` those with a kernel of their own.
    cdef list table
    cdef Keys mask, custom, specific
    cdef Kernel composite
    # Counts the changes to the table.
    cdef Py_ssize_t revision

    cdef public Pointwise pointwise
    cdef public str reduction
    cdef Role role
    cdef public object meta, derivative, view, inverse, batching, linear
    cdef public bint readonly_view
    cdef public Operator pure, scatter, functional
    # For a scatter: the operator whose `scatter` it is.
    cdef public Operator mutator
    # Set if `pure` was found by its name, and not declared.
    cdef public bint is_paired
    cdef readonly int target

    cdef object call(self, tuple args)
    cdef object dispatch(self, Keys keys, tuple args)
    cdef bint decomposes(self, Keys keys, int slot) noexcept
    cdef object decompose(self, Keys keys, tuple args)


@cython.final
cdef class Roles:
    cdef public Operator view_copy, scatter, convert, concatenate
    cdef public Operator copy, add, sum, chain, conjugate


cdef Roles roles
# Counts the changes to what built-in keys do, so that a trace can tell when it is out of date.
cdef Py_ssize_t table_changes
# How many users' kernels stand in for built-in ones, so that no call may skip its operators.
cdef Py_ssize_t guests

cdef void blame(object error, str name)


cdef inline bint unobserved(Operator op, Keys keys) noexcept:
    """For a kernel: whether only stock kernels lie on the rest of its route."""
    return keys <= BUILT_IN and not keys & op.custom


cdef inline Kernel backend_kernel(Operator op, Keys keys):
    return <Kernel>op.table[63 - leading_zeros(keys & BACKENDS)]
