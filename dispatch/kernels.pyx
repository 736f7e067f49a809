"""Table entries that call Python functions on tensors."""

from dispatch.operators cimport blame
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
from dispatch.writes cimport joined, returned

from dispatch.keys import DispatchKeySet
from dispatch.signatures import keywords_of, misfit


cdef class PythonKernel(Kernel):
    """An entry that calls a Python function."""

    def __init__(self, function, str form):
        self.function = function
        self.form = form
        self.keywords = False

    cdef object invoke(self, object function, Operator op, tuple leading, tuple args):
        """Keyword-only arguments go by name if the function has those names, else in order."""
        cdef int positional = op.binder.positional
        cdef dict named = None
        if positional < op.binder.count:
            if self.keywords is False:
                self.keywords = keywords_of(function)
            names = [argument.name for argument in op.binder.arguments[positional:]]
            if self.keywords is None or self.keywords.issuperset(names):
                args, named = args[:positional], dict(zip(names, args[positional:]))
        args = leading + args
        try:
            return function(*args) if named is None else function(*args, **named)
        except TypeError:
            cause = misfit(function, self.form, op.schema, args, named or {})
            if cause is None:
                raise
        raise TypeError(f"{op.name}: {cause}")


cdef object detached(object result):
    """Fresh handles, so that a pure result aliases nothing that its kernel was given or kept."""
    if isinstance(result, Tensor):
        fresh = snapshot(<Tensor>result)
        fresh.readonly = fresh.scalar = (<Tensor>result).scalar
        return fresh
    if type(result) is tuple or type(result) is list:
        return type(result)([detached(item) for item in result])
    return result


cpdef list split_results(Operator op, object result):
    """One entry for each result in the schema."""
    count = len(op.schema.returns)
    if count < 2:
        return [result][:count]
    if not isinstance(result, (tuple, list)) or len(result) != count:
        raise TypeError(f"its kernel must return {count} results, got {result!r:.80}")
    return list(result)


cdef bint fits(object declared, object result) except -1:
    if declared.type != "Tensor" or result is None and declared.is_optional:
        return True
    if not declared.is_list:
        return isinstance(result, Tensor)
    return isinstance(result, (tuple, list)) and all([
        isinstance(item, Tensor) or item is None and declared.has_optional_items for item in result
    ])


cdef object checked(Operator op, tuple args, object result):
    """The result of a kernel on tensors, as the schema promises it to the keys above."""
    if op.returns_one and isinstance(result, Tensor):
        return result if op.is_view or op.is_mutable else detached(result)
    declared = op.schema.returns
    if op.is_mutable and result is None and all([each.alias for each in declared]):
        return returned(op, args, None)
    results = []
    for wanted, each in zip(declared, split_results(op, result)):
        if not fits(wanted, each):
            raise TypeError(
                f"its kernel returned a {type(each).__name__} where the schema has {wanted}; "
                "only a back end's kernel works on arrays"
            )
        results.append(each if wanted.alias else detached(each))
    return joined(results)


cdef class KeyKernel(PythonKernel):
    """`kernel(keys, *args)`, or as a fallback `kernel(op, keys, *args)`."""

    cdef bint is_fallback

    def __init__(self, function, bint is_fallback):
        super().__init__(
            function,
            "a fallback is called as kernel(op, keys, *args, **kwargs)" if is_fallback
            else "a kernel for this key is called as kernel(keys, {}), on tensors",
        )
        self.is_fallback = is_fallback

    cdef object call(self, Operator op, Keys keys, tuple args):
        below = DispatchKeySet.from_bits(keys)
        try:
            result = self.invoke(
                self.function, op, (op, below) if self.is_fallback else (below,), args
            )
        except Exception as error:
            blame(error, None)
            raise
        return checked(op, args, result)


cdef class CompositeKernel(PythonKernel):
    """`kernel(*args)`, written in other operators."""

    def __init__(self, function):
        super().__init__(function, "a composite kernel is called as kernel({}), on tensors")

    def run(self, Operator op not None, tuple args not None):
        """The function's own result, with any aliases that it has."""
        return self.invoke(self.function, op, (), args)

    cdef object call(self, Operator op, Keys keys, tuple args):
        # Users' keys above Functionalize that have seen the operator whole skip its parts.
        cdef Keys above = routed(0) & op.mask & ~<Keys>BUILT_IN & ~keys_below[FUNCTIONALIZE_SLOT]
        cdef Guard guard
        if not above:
            return checked(op, args, self.invoke(self.function, op, (), args))
        guard = make_guard(0, above, 0)
        guard.enter()
        try:
            return checked(op, args, self.invoke(self.function, op, (), args))
        finally:
            guard.leave()


cdef class Failing(Kernel):
    """The entry of a key with neither a kernel nor a fallback."""

    cdef object make_error

    def __init__(self, make_error):
        self.make_error = make_error

    cdef object call(self, Operator op, Keys keys, tuple args):
        raise self.make_error(op)
