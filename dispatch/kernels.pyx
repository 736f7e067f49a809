"""Table entries that call Python functions on tensors."""

from dispatch.operators cimport Kernel, Operator, blame
from dispatch.state cimport (
    BUILT_IN,
    FUNCTIONALIZE_SLOT,
    Guard,
    Keys,
    keys_below,
    make_guard,
    routed,
)
from dispatch.tensor cimport Tensor, snapshot

from dispatch.keys import DispatchKeySet


def invoke(function, Operator op not None, tuple leading, tuple args):
    """Call `function`, passing the schema's keyword-only arguments by name."""
    cdef int positional = op.binder.positional
    if positional == op.binder.count:
        return function(*leading, *args)
    names = [argument.name for argument in op.binder.arguments[positional:]]
    return function(*leading, *args[:positional], **dict(zip(names, args[positional:])))


cdef object detached(object result):
    """Fresh handles, so that a pure result aliases nothing that its kernel was given or kept."""
    if isinstance(result, Tensor):
        fresh = snapshot(<Tensor>result)
        fresh.readonly = fresh.scalar = (<Tensor>result).scalar
        return fresh
    if type(result) is tuple or type(result) is list:
        return type(result)([detached(item) for item in result])
    return result


cdef object checked(Operator op, object result):
    if op.returns_one and not op.is_mutable and not isinstance(result, Tensor):
        raise TypeError(f"its kernel returned a {type(result).__name__}, not a tensor")
    return result if op.is_view or op.is_mutable else detached(result)


cdef class KeyKernel(Kernel):
    """`kernel(keys, *args)`, or as a fallback `kernel(op, keys, *args)`."""

    cdef readonly object function
    cdef bint is_fallback

    def __init__(self, function, bint is_fallback):
        self.function = function
        self.is_fallback = is_fallback

    cdef object call(self, Operator op, Keys keys, tuple args):
        below = DispatchKeySet.from_bits(keys)
        try:
            result = invoke(self.function, op, (op, below) if self.is_fallback else (below,), args)
        except Exception as error:
            blame(error, None)
            raise
        return checked(op, result)


cdef class CompositeKernel(Kernel):
    """`kernel(*args)`, written in other operators."""

    cdef readonly object function

    def __init__(self, function):
        self.function = function

    cdef object call(self, Operator op, Keys keys, tuple args):
        # Users' keys above Functionalize have seen the operator whole, so they skip its parts.
        cdef Keys above = routed(0) & ~<Keys>BUILT_IN & ~keys_below[FUNCTIONALIZE_SLOT]
        cdef Guard guard
        if not above:
            return checked(op, invoke(self.function, op, (), args))
        guard = make_guard(0, above, 0)
        guard.enter()
        try:
            return checked(op, invoke(self.function, op, (), args))
        finally:
            guard.leave()


cdef class Failing(Kernel):
    """The entry of a key with neither a kernel nor a fallback."""

    cdef object make_error

    def __init__(self, make_error):
        self.make_error = make_error

    cdef object call(self, Operator op, Keys keys, tuple args):
        raise self.make_error(op)
