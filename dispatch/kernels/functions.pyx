"""Table entries that call Python functions on tensors."""

from dispatch.schemas.binding cimport OPERAND
from dispatch.data.links cimport linked
from dispatch.operators cimport blame
from dispatch.kernels.results cimport (
    as_promised,
    check_unused,
    checked_result,
    split_results,
    unseen_copy,
)
from dispatch.data.scalars cimport boxed, scalar_code
from dispatch.state cimport (
    AUTOGRAD,
    BUILT_IN,
    FUNCTIONALIZE_SLOT,
    Guard,
    Keys,
    is_excluded,
    keys_below,
    make_guard,
    routed,
)
from dispatch.storage cimport meta
from dispatch.tensor cimport (
    Tensor,
    lineage_of,
    make_view,
    needs_gradient,
    snapshot,
    twin_view,
    wrap,
)
from dispatch.tools.watch cimport notice
from dispatch.kernels.writes cimport check_writable, joined, returned, written_tensors

from dispatch.data.aliasing import home_of, root_of
from dispatch.keys import DispatchKeySet
from dispatch.schemas.signatures import keywords_of, misfit
from dispatch.kernels.undo import Undo


cdef class PythonKernel(Kernel):
    """An entry that calls a Python function."""

    def __init__(self, function, str form):
        self.function = function
        self.form = form

    cdef object invoke(self, object function, Operator op, tuple leading, tuple args):
        """Keyword-only arguments go by name if the function has those names, else in order."""
        cdef int positional = op.binder.positional
        cdef dict named = None
        if positional < op.binder.count:
            if self.keywords is None:
                self.keywords = keywords_of(function)
            names = [argument.name for argument in op.binder.arguments[positional:]]
            if self.keywords.takes(names, len(leading) + positional):
                args, named = args[:positional], dict(zip(names, args[positional:]))
        args = leading + args
        try:
            return function(*args) if named is None else function(*args, **named)
        except TypeError:
            cause = misfit(function, self.form, op.schema, args, named or {})
            if cause is None:
                raise
        raise TypeError(f"{op.name}: {cause}")


cdef Tensor tensor_in(object result):
    if scalar_code(result) >= 0:
        return boxed(result)
    if not isinstance(result, Tensor):
        raise TypeError(
            f"its kernel returned a {type(result).__name__} where the schema has a Tensor; "
            "only a back end's kernel works on arrays"
        )
    return <Tensor>result


cpdef Tensor detached(object result, Keys keys):
    """A fresh handle, so that a pure result aliases nothing that its kernel was given or kept."""
    cdef Tensor given = tensor_in(result), fresh = snapshot(given)
    if fresh.value.depth and not keys & AUTOGRAD and is_excluded(AUTOGRAD):
        fresh = fresh.value.work.level.cut(fresh)
    elif fresh.node is not None:
        if not keys & AUTOGRAD and is_excluded(AUTOGRAD):
            fresh.node = None
        elif fresh.node.is_leaf or given.readonly and not given.scalar:
            # It may be an argument, whose gradient and hooks are not the result's.
            fresh = unseen_copy(fresh, fresh.layout)
    fresh.readonly = fresh.scalar = given.scalar
    return fresh


def unchanged(object result, object context):
    return tensor_in(result)


cdef object checked_views(Kernel kernel, Operator op, tuple args, object result):
    views = split_results(op, result)
    for number, declared in enumerate(op.schema.returns):
        place = (number,) if len(views) > 1 else ()
        found = checked_result(declared, views[number], unchanged, None)
        views[number] = [
            checked_view(kernel, op, args, item, (*place, position))
            for position, item in enumerate(found)
        ] if type(found) is list else checked_view(kernel, op, args, found, place)
    return joined(views)


cdef Tensor checked_view(Kernel kernel, Operator op, tuple args, Tensor view, tuple place):
    cdef Tensor source = <Tensor>args[0]
    if view is None:
        return None
    if root_of(view) is root_of(source) or source.scalar or source.place is meta:
        if op.readonly_view and not view.readonly:
            view = make_view(view, view.layout, 0)
    elif isinstance(kernel, CompositeKernel) and op.functional is not None:
        view = linked(kernel, op, args, view.layout, place)
    else:
        raise TypeError(
            "its kernel returned a copy where the schema has a view of the first argument, so a "
            "write to it would be lost"
        )
    view.readonly = view.readonly or op.readonly_view
    return view


cdef object checked(Kernel kernel, Operator op, Keys keys, tuple args, object result):
    """The result of a kernel on tensors, as the schema promises it to the keys above."""
    if op.is_view:
        return checked_views(kernel, op, args, result)
    if op.returns_one and not op.is_mutable and result is not None:
        return as_promised(op, args, detached(result, keys))
    if not op.schema.returns:
        check_unused(result, args)
        return None
    if result is None and all([each.alias for each in op.schema.returns]):
        return returned(op, args, None)
    others = []
    for declared, each in zip(op.schema.returns, split_results(op, result)):
        if not declared.alias:
            others.append(checked_result(declared, each, detached, keys))
        elif each is not None:
            written = tuple([
                arg for argument, arg in zip(op.binder.arguments, args)
                if argument.alias == declared.alias
            ])
            found = checked_result(declared, each, unchanged, None)
            for item in found if declared.is_list else (found,):
                check_unused(item, written)
    return returned(op, args, others) if op.is_mutable else joined(others)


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
        notice("redirecting", op, None)
        try:
            result = self.invoke(
                self.function, op, (op, below) if self.is_fallback else (below,), args
            )
        except Exception as error:
            blame(error, None)
            raise
        try:
            if isinstance(result, Tensor) and (<Tensor>result).parent is None or op.is_view:
                return checked(self, op, keys, args, result)
            # Reading a view that the kernel returned must not come back to its key.
            with make_guard(0, routed(0) & ~keys & ~<Keys>BUILT_IN, 0):
                return checked(self, op, keys, args, result)
        except Exception as error:
            blame(error, op.name)
            raise


cdef object read_only(object arg, set homes):
    """A handle that refuses writes, and that those to the tensors in `homes` leave alone."""
    cdef Tensor tensor, handle
    if type(arg) is tuple:
        return tuple([read_only(item, homes) for item in <tuple>arg])
    if not isinstance(arg, Tensor):
        return arg
    tensor = <Tensor>arg
    if homes and home_of(tensor) in homes:
        handle = snapshot(tensor)
    elif tensor.readonly:
        return tensor
    elif tensor.parent is not None:
        if needs_gradient(tensor):
            lineage_of(tensor)
        handle = twin_view(tensor)
    else:
        # As a snapshot, but with no copy of shared memory.
        notice("copying", tensor, None)
        handle = wrap(tensor.value, tensor.layout)
        handle.node, handle.output = tensor.node, tensor.output
        handle.key_set, handle.payloads = tensor.key_set, tensor.payloads
    handle.readonly = True
    return handle


cdef class CompositeKernel(PythonKernel):
    """`kernel(*args)`, written in other operators. Unless it is `trusted`, it can write only to the
    arguments that the schema marks, and a failure takes those writes back."""

    cdef bint trusted

    def __init__(self, function, bint trusted):
        super().__init__(function, "a composite kernel is called as kernel({}), on tensors")
        self.trusted = trusted

    def run(self, Operator op not None, tuple args not None):
        """The function's own result, with any aliases that it has."""
        return self.invoke(self.function, op, (), args)

    def reread(self, Operator op not None, Keys keys, tuple args not None):
        """Run a view operator again, for a view that strides cannot express."""
        cdef Keys above = ~keys_below[FUNCTIONALIZE_SLOT] & ~<Keys>BUILT_IN & routed(0)
        with make_guard(0, above | AUTOGRAD & ~keys, keys & AUTOGRAD):
            result = self.invoke(self.function, op, (), args)
            return joined([
                checked_result(declared, each, detached, keys)
                for declared, each in zip(op.schema.returns, split_results(op, result))
            ])

    cdef object call(self, Operator op, Keys keys, tuple args):
        # Users' keys above Functionalize that have seen the operator whole skip its parts.
        cdef Keys above = routed(0) & op.mask & ~<Keys>BUILT_IN & ~keys_below[FUNCTIONALIZE_SLOT]
        cdef Guard guard
        if not above:
            return self.decompose(op, args)
        guard = make_guard(0, above, 0)
        guard.enter()
        try:
            return self.decompose(op, args)
        finally:
            guard.leave()

    cdef object decompose(self, Operator op, tuple args):
        if self.trusted:
            return checked(self, op, 0, args, self.invoke(self.function, op, (), args))
        cdef int position
        targets = written_tensors(op, args)
        for target in targets:
            check_writable(<Tensor>target)
        homes = {home_of(target) for target in targets}
        given = list(args)
        for position in range(op.is_view, len(args)):
            if op.binder.kinds[position] <= OPERAND and not op.written >> position & 1:
                given[position] = read_only(args[position], homes)
        try:
            with Undo(targets):
                return checked(self, op, 0, args, self.invoke(self.function, op, (), tuple(given)))
        except Exception as error:
            # The error of a part gets the name of the whole too.
            if getattr(error, "__operator__", None):
                del error.__operator__
            raise


cdef class Failing(Kernel):
    """The entry of a key with neither a kernel nor a fallback."""

    cdef object make_error

    def __init__(self, make_error):
        self.make_error = make_error

    cdef object call(self, Operator op, Keys keys, tuple args):
        raise self.make_error(op)
