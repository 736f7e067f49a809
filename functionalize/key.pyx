"""The Functionalize key's fallback.

Any chain of strided views is one region of its base. So a view is read by one `*_copy` operator:

    b = a[1:].T          b  = as_strided_copy(a, region)
    b += 1               a' = as_strided_scatter(a, region, add(b, 1))

A change travels to the base by that scatter, and from the base to every view when the view is
next read.
"""

from dispatch.layout cimport MAX_RANK, same_layout
from dispatch.operators cimport Kernel, Operator, backend_kernel, roles, unobserved
from dispatch.state cimport (
    AUTOGRAD,
    BACKENDS,
    BUILT_IN,
    FUNCTIONALIZE,
    FUNCTIONALIZE_SLOT,
    FUSION,
    keys_below,
    routed,
)
from dispatch.stock cimport view_by_rule
from dispatch.storage cimport is_shared, ready, scheduler
from dispatch.tensor cimport (
    base_of,
    current,
    forget_views,
    needs_gradient,
    region_of,
    remember,
    set_rebuilder,
    snapshot,
)
from dispatch.watch cimport notice
from dispatch.writes cimport (
    check_result,
    check_writable,
    pure_arguments,
    returned,
    write_back,
    written_tensors,
)


cdef int rebuild(Tensor view, Keys keys) except -1:
    """Read a view from its base. Without `keys`, take those that a call would have here."""
    if not keys:
        keys = routed(0)
        # With Functionalize off, the view operator has already been seen as it was.
        keys = keys & keys_below[FUNCTIONALIZE_SLOT] if keys & FUNCTIONALIZE else keys & FUSION
    if view.parent.value is None:
        rebuild(view.parent, keys)
    # A view keeps the gradient mode it was made in.
    keys = keys & ~<Keys>(AUTOGRAD | BACKENDS) | view.place.key
    if needs_gradient(view):
        keys |= AUTOGRAD
    if view.link is None:
        result = roles.view_copy.dispatch(keys, (view.parent, region_of(view)))
    else:
        result = view.link.read(keys)
    remember(view, <Tensor>result)
    return 0


set_rebuilder(rebuild)


cdef inline int refresh(Keys keys, tuple args) except -1:
    for arg in args:
        if isinstance(arg, Tensor):
            if (<Tensor>arg).value is None:
                rebuild(<Tensor>arg, keys)
        elif type(arg) is tuple:
            refresh_items(keys, <tuple>arg)
    return 0


cdef int refresh_items(Keys keys, tuple items) except -1:
    return refresh(keys, items)


cdef object apart_from(Tensor base, object arg):
    """The argument, by a handle that a write to `base` leaves alone."""
    if isinstance(arg, Tensor):
        return snapshot(<Tensor>arg) if arg is base or (<Tensor>arg).parent is base else arg
    return tuple([apart_from(base, item) for item in <tuple>arg]) if type(arg) is tuple else arg


cdef int replace(Keys keys, Tensor base, Tensor new) except -1:
    forget_views(base)
    if new.value is not base.value:
        if is_shared(base.value):
            base.place.copy(base.value, ready(new.value))
        else:
            base.value = new.value
    # With gradients off, the tensor keeps its place in the graph.
    if keys & AUTOGRAD:
        base.output = new.output
        base.node = new.node
    notice("written", base, new)
    return write_back(base)


cdef int scatter(Keys keys, Operator op, Tensor base, tuple args) except -1:
    notice("writing", base, None)
    # Threads may write different parts of one base. Each must start from the last one's result.
    scheduler.lock()
    try:
        forget_views(current(base))
        base.spent = unobserved(op, keys)
        new = op.dispatch(keys, args)
        base.spent = False
        return replace(keys, base, <Tensor>new)
    finally:
        base.spent = False
        scheduler.unlock()


cdef int assign(Keys keys, Tensor target, Tensor source) except -1:
    """`target[...] = source`, with the keys below Functionalize."""
    cdef Tensor base = base_of(target)
    cdef Py_ssize_t steps[MAX_RANK]
    if (
        source.parent is base and source.link is None and source.offset == target.offset
        and same_layout(source.layout, target.layout)
        and (not keys & AUTOGRAD or source.follows_gradient)
    ):
        # Python ends `a[i:j] += b` by assigning the view to itself.
        return 0
    source.layout.stretch(target.layout, steps)
    if source.value is None:
        rebuild(source, keys)
    if source.layout.code != target.layout.code:
        source = roles.convert.dispatch(keys, (source, source.layout.compact(target.layout.code)))
    return scatter(keys, roles.scatter, base, (base, region_of(target), apart_from(base, source)))


cdef int take(Keys keys, Tensor target, Tensor result) except -1:
    """Store a result that nothing else refers to. A whole base needs no scatter for that."""
    cdef Tensor base = base_of(target)
    if (
        target.offset == 0 and same_layout(target.layout, base.layout)
        and same_layout(result.value.layout, base.layout)
        # A constant result would take the base out of the graph; a scatter keeps it in.
        and not (keys & AUTOGRAD and needs_gradient(base) and not needs_gradient(result))
    ):
        notice("writing", base, None)
        return replace(keys, current(base), result)
    return assign(keys, target, result)


cdef class Functionalize(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        if op.is_mutable:
            return self.write(op, keys, args)
        if op.is_view:
            return self.view(op, keys, args)
        refresh(keys, args)
        return op.dispatch(keys, args)

    cdef object view(self, Operator op, Keys keys, tuple args):
        if op.view is not None:
            result = view_by_rule(op, args)
        else:
            result = backend_kernel(op, keys).call(op, keys & BACKENDS, args)
        # A view is read when first needed, unless a key below is there to watch.
        if keys > BUILT_IN:
            refresh(keys, (result,) if isinstance(result, Tensor) else tuple(result))
        return result

    cdef object write(self, Operator op, Keys keys, tuple args):
        cdef Tensor target, base, result
        if op.scatter is None and op.pure is None:
            return self.write_copies(op, keys, args)
        target = <Tensor>args[op.target]
        check_writable(target)
        if op.scatter is roles.scatter:
            assign(keys, target, <Tensor>args[1])
        elif op.scatter is not None:
            base = base_of(target)
            refresh(keys, args[1:])
            scatter(keys, op.scatter, base, (base, region_of(target), *apart_from(base, args[1:])))
        else:
            operands = pure_arguments(op, args)
            refresh(keys, operands)
            result = op.pure.dispatch(keys, operands)
            check_result(target.layout, result.layout)
            take(keys, target, result)
        return target if op.returns_one else returned(op, args, None)

    cdef object write_copies(self, Operator op, Keys keys, tuple args):
        targets = written_tensors(op, args)
        for target in targets:
            check_writable(<Tensor>target)
        refresh(keys, args)
        results = op.functional.dispatch(keys, args)
        results = [results] if len(op.functional.schema.returns) == 1 else list(results)
        count = sum([argument.is_written for argument in op.binder.arguments])
        values = [
            value
            for result in results[:count]
            for value in (result if isinstance(result, (tuple, list)) else (result,))
            if value is not None
        ]
        for target, value in zip(targets, values):
            take(keys, <Tensor>target, <Tensor>value)
        return returned(op, args, results[count:] or None)
