"""The Transform key's entry in every operator's table, and what all levels have in common.

dispatch/levels.pyx explains the scheme.
"""

from cpython.object cimport PyObject

from dispatch.layout cimport Region
from dispatch.operators cimport Kernel, roles
from dispatch.state cimport (
    AUTOGRAD,
    BUILT_IN,
    FUNCTIONALIZE,
    TRACER,
    TRANSFORM,
    TRANSFORM_SLOT,
    Guard,
    Keys,
    keys_below,
    make_guard,
    routed,
)
from dispatch.storage cimport Value, is_shared, references, unfilled
from dispatch.tensor cimport current, keys_of, make_view, needs_gradient, snapshot, wrap
from dispatch.tools.watch cimport watching

from dispatch.tools.watch import watcher


cpdef Level level_of(Tensor tensor):
    """The open level that a tensor's value belongs to, or None."""
    cdef Value value = current(tensor).value
    return (<Parts>value.work).level if value.depth else None


def has_tangent(Tensor tensor not None):
    """At any level."""
    while level_of(tensor) is not None:
        if (<Parts>tensor.value.work).tangent is not None:
            return True
        tensor = inner_of(tensor)
    return False


def is_batched(Tensor tensor not None):
    """Whether it is one sample of a batch, at any level."""
    cdef Tensor step = tensor
    while level_of(step) is not None:
        step = inner_of(step)
    return step.layout.ndim > tensor.layout.ndim


def plain_tensor(Tensor tensor not None):
    """A snapshot of what lies beneath every level, with any batch axes first."""
    while level_of(tensor) is not None:
        tensor = inner_of(tensor)
    return snapshot(tensor)


def pass_on_keys(Tensor tensor not None, Tensor inner not None):
    """A key above this one has put its payload on the outer tensor, which `inner` now replaces."""
    cdef Tensor whole = snapshot(tensor)
    if whole.payloads is not None:
        inner.key_set |= whole.key_set
        inner.payloads = {**(inner.payloads or {}), **whole.payloads}


cdef list values_beneath(Tensor tensor):
    """The values with elements that a tensor stands for, those of its tangents too."""
    if level_of(tensor) is None:
        return [tensor.value]
    cdef Parts parts = <Parts>tensor.value.work
    found = values_beneath(<Tensor>parts.inner)
    return found if parts.tangent is None else found + values_beneath(<Tensor>parts.tangent)


cdef Tensor enclosed(Level level, Tensor inner, Tensor tangent):
    """A new base at `level`, like `inner`. It takes over the handles that it is given."""
    cdef Parts parts = Parts.__new__(Parts)
    cdef Value value = unfilled(inner.place, inner.layout)
    parts.level, parts.inner, parts.tangent = level, inner, tangent
    value.work, value.depth = parts, level.depth
    cdef Tensor tensor = wrap(value, inner.layout, inner.scalar)
    tensor.key_set, tensor.payloads = inner.key_set, inner.payloads
    return tensor


cdef Tensor private(Tensor tensor):
    """A snapshot that is a scalar if the tensor is one."""
    cdef Tensor result = snapshot(tensor)
    result.scalar = result.readonly = tensor.scalar
    return result


cdef tuple inner_arguments(Level level, tuple args):
    return tuple([
        inner_of(<Tensor>arg) if belongs(arg, level)
        else inner_arguments(level, <tuple>arg) if type(arg) is tuple and has_tensor(<tuple>arg)
        else arg
        for arg in args
    ])


cdef inline bint has_tensor(tuple items) noexcept:
    for item in items:
        if isinstance(item, Tensor):
            return True
    return False


cdef bint may_reuse(Operator op, Level level, tuple args) except -1:
    """Whether this is a write whose base alone holds its value, so that the parts may change."""
    if op.mutator is None or not belongs(args[0], level):
        return False
    cdef Tensor base = <Tensor>args[0]
    # A write with gradients off needs the old value afterwards, for its derivatives.
    return base.spent and references(<PyObject*>base.value) == 1 and (
        routed(AUTOGRAD) & AUTOGRAD or not needs_gradient(base)
    )


cdef Tensor writable(Tensor tensor, object layout, bint is_spent):
    """A base in `layout` for a scatter to write to: the inner tensor itself if that `is_spent`."""
    if needs_gradient(tensor) and (
        not routed(AUTOGRAD) & AUTOGRAD or current(tensor).node is not None and tensor.node.is_leaf
    ):
        return roles.convert.call((tensor, layout))
    if not is_spent or tensor.first_view != NULL:
        tensor = snapshot(tensor)
    tensor.layout, tensor.scalar, tensor.readonly = layout, False, False
    return tensor


cdef object call_inner(Operator op, tuple args, bint is_spent):
    """Call a pure operator. A scatter is made as a write, which costs the elements it touches."""
    if op.mutator is None:
        return op.call(args)
    cdef Region region = <Region>args[1]
    cdef Tensor base = writable(<Tensor>args[0], region.base, is_spent)
    op.mutator.call((make_view(base, region.view, region.offset),) + args[2:])
    return base


cpdef Tensor grafted(Tensor old, Tensor new):
    """For a write with gradients off: the value of `new`, and the derivatives of `old`."""
    cdef Level level = level_of(old), other = level_of(new)
    if level is None or other is not None and other.depth > level.depth:
        level = other
    if level is not None:
        with make_guard(0, 0, AUTOGRAD):
            return level.grafted(old, new)
    new = snapshot(new)
    new.node, new.output = old.node, old.output
    return new


cdef int check_stored(Tensor base, Tensor new) except -1:
    """Before a base takes a value of some level, which may close while the base is still used."""
    cdef Level level
    while new.value.depth:
        level = (<Parts>new.value.work).level
        if is_shared(base.value):
            level.leaving("shared")
        if base.era < level.depth - level.depth % 2:
            level.leaving("stored")
            if watching and watcher() is not None:
                watcher().give_up("a transform in it writes to a tensor from outside")
        new = inner_of(new)
    return 0


cdef inline Level deeper(Level level, Tensor tensor, Keys* carried):
    cdef Value value = current(tensor).value
    carried[0] |= keys_of(tensor)
    if value.depth and (level is None or value.depth > level.depth):
        return (<Parts>value.work).level
    return level


cdef class Transforming(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        cdef Level level = None
        cdef Keys carried = 0
        if op.is_view:
            # Functionalize is off. The view finds its value when it is first read.
            return op.dispatch(keys, args)
        for arg in args:
            if isinstance(arg, Tensor):
                level = deeper(level, <Tensor>arg, &carried)
            elif type(arg) is tuple:
                for item in <tuple>arg:
                    if isinstance(item, Tensor):
                        level = deeper(level, <Tensor>item, &carried)
        if level is None:
            return op.dispatch(keys, args)
        if op.is_mutable:
            raise RuntimeError(
                "a write inside a transform takes functionalization; make it under "
                "functionalize.enabled()"
            )
        if watching and watcher() is not level.watcher and watcher() is not None:
            watcher().give_up("it uses a tensor of a transform that began outside it")
        if op.mutator is not None and not belongs(args[0], level):
            # It may be spent, and the level may call the operator on it more than once.
            args = (snapshot(<Tensor>args[0]),) + args[1:]
        cdef Guard guard = conditions(keys, carried)
        if guard is None:
            return level.apply(op, keys, args)
        guard.enter()
        try:
            return level.apply(op, keys, args)
        finally:
            guard.leave()


cdef Guard conditions(Keys keys, Keys carried):
    """The guard, if any is needed, under which a level's own calls take this call's route.

    Users' keys above have seen the call already. A view is read in the gradient mode that it was
    made in.
    """
    cdef Keys route = routed(carried)
    cdef Keys seen = route & ~<Keys>(BUILT_IN | TRACER | TRANSFORM) & ~keys_below[TRANSFORM_SLOT]
    cdef Keys removes = seen | route & AUTOGRAD & ~keys
    cdef Keys adds = FUNCTIONALIZE & ~route, lifts = adds | keys & AUTOGRAD & ~route
    return make_guard(adds, removes, lifts) if removes | lifts else None
