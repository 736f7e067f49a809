"""The Functionalize key's fallback.

Any chain of strided views is one region of its base. So a view is read by one `*_copy` operator:

    b = a[1:].T          b  = as_strided_copy(a, region)
    b += 1               a' = as_strided_scatter(a, region, add(b, 1))

A change travels to the base by that scatter, and from the base to every view when the view is
next read. Until then a view keeps its value, but never beyond the user's keys and kernels that it
was read under, nor if it is a copy of shared memory.
"""

from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.autograd.node cimport Node
from dispatch.layout cimport MAX_RANK, same_layout
from dispatch.data.links cimport Link
from dispatch.levels cimport open_levels
from dispatch.operators cimport Kernel, Operator, backend_kernel, roles, unobserved
from dispatch.kernels.races cimport commit, note_locked, write_whole
from dispatch.kernels.results cimport conformed, split_results
from dispatch.state cimport (
    AUTOGRAD,
    BACKENDS,
    BUILT_IN,
    CPU,
    FUNCTIONALIZE,
    FUNCTIONALIZE_SLOT,
    FUSION,
    TRACER,
    TRANSFORM,
    bits_of,
    is_excluded,
    keys_below,
    routed,
)
from dispatch.kernels.stock cimport view_by_rule
from dispatch.kernels.transforming cimport check_stored, grafted
from dispatch.storage cimport (
    Value,
    copied_lines,
    is_aligned,
    is_alone,
    is_few_lines,
    is_shared,
    ready,
    references,
    scheduler,
    window,
)
from dispatch.tensor cimport (
    base_of,
    forget_views,
    keys_of,
    lineage_of,
    may_shortcut,
    needs_gradient,
    region_of,
    remember,
    set_rebuilder,
    snapshot,
    twin_view,
)
from dispatch.tools.watch cimport notice
from dispatch.kernels.writes cimport (
    check_result,
    check_writable,
    pure_arguments,
    returned,
    write_back,
    written_tensors,
)
from functionalize.rare_views cimport view_in_transform, with_own_derivative

from dispatch.data.aliasing import check_apart
from dispatch.kernels.undo import Undo, never_failing

cdef enum:
    ONE_USE = -1


cdef inline Operator reader_of(Tensor view):
    return roles.view_copy if view.link is None else (<Link>view.link).reader


cdef inline Keys conditions(Keys keys):
    """What, of the route of a read, could change the result of a user's kernel on it."""
    keys &= ~<Keys>(AUTOGRAD | FUSION | TRANSFORM)
    return keys | (AUTOGRAD if is_excluded(AUTOGRAD) else 0)


cdef inline bint is_fresh(Tensor tensor, Keys keys) except -1:
    """Whether a tensor has the value that reading it with these keys would give."""
    if tensor.parent is None:
        return True
    if tensor.value is None:
        return False
    if not tensor.read_under:
        return not keys & ~<Keys>AUTOGRAD & reader_of(tensor).custom
    return tensor.read_under == conditions(keys) and tensor.read_at == reader_of(tensor).revision


cdef inline Tensor source_of(Tensor view):
    return view.parent if view.link is None else (<Link>view.link).source


cdef inline Tensor settled(Tensor view):
    """A view that has just been read, by a handle which will not be read again on its way down."""
    return twin_view(view) if view.read_under else view


cdef int read_from(Tensor view, Tensor source, Keys keys) except -1:
    cdef Operator reader = reader_of(view)
    cdef Tensor result, given = settled(source)
    cdef Value held = given.value
    # A view keeps the gradient mode it was made in.
    cdef Keys route = keys | AUTOGRAD if needs_gradient(view) else keys
    if view.link is None:
        result = reader.dispatch(route, (given, region_of(view)))
    else:
        result = conformed(reader, (<Link>view.link).read(route, given), view.layout, view.place)
    if result.node is not None and (<Node>result.node).op is reader:
        (<Node>result.node).lineage = lineage_of(view)
    remember(view, result)
    # Its own value may belong to no level, but a write to it is one to the base.
    view.key_set |= keys & TRANSFORM
    if source.value is not held or source.read_under and source.read_at == ONE_USE or (
        is_shared(held) and result.value.buffer is not held.buffer
    ):
        # A copy of memory that a handler has just written to, or that others may at any time.
        view.read_under, view.read_at = conditions(keys), ONE_USE
    elif source.read_under or keys & reader.custom:
        view.read_under, view.read_at = conditions(keys), reader.revision
    return 0


cdef inline bint is_plain(Tensor base, Operator op) except -1:
    """Whether it has been computed, lies in host memory as its layout says, and `op` on it could
    be skipped."""
    return (
        base.parent is None and base.value.work is None and not is_shared(base.value)
        and same_layout(base.value.layout, base.layout)
        and may_shortcut(keys_of(base), CPU, op.custom)
    )


cdef bint opened_window(Tensor view, Tensor base) except -1:
    """Read a view as the window that its operator would give, without calling that."""
    if view.link is not None or view.layout.code != base.layout.code or not view.layout.ndim:
        return False
    if not view.layout.size or not is_plain(base, roles.view_copy):
        return False
    if not is_aligned(view.layout, view.offset):
        return False
    cdef Value value = window(base.value, view.layout, view.offset)
    remember(view, base)
    view.value = value
    return True


cdef int rebuild(Tensor view, Keys keys) except -1:
    """Bring a view up to date. Without `keys`, take those that a call would have here."""
    if not keys:
        keys = routed(keys_of(view))
        # With Functionalize off, the view operator has already been seen as it was.
        keys = keys & keys_below[FUNCTIONALIZE_SLOT] if keys & FUNCTIONALIZE else keys & FUSION
    keys &= ~<Keys>(AUTOGRAD | BACKENDS | TRANSFORM)
    keys |= view.place.key | keys_of(view) & TRANSFORM
    if is_fresh(view, keys):
        return 0
    cdef Tensor source = source_of(view)
    if keys == FUSION | CPU and opened_window(view, source):
        return 0
    if is_fresh(source, keys):
        return read_from(view, source, keys)
    chain = [view]
    while not is_fresh(source, keys):
        chain.append(source)
        source = source_of(source)
    for view in reversed(chain):
        read_from(view, source, keys)
        source = view
    return 0


set_rebuilder(rebuild)


cdef inline Tensor refreshed(Keys keys, Tensor tensor):
    if tensor.parent is None:
        return tensor
    rebuild(tensor, keys)
    return settled(tensor)


cdef inline bint are_bases(tuple args) noexcept:
    """Whether there is no view among the arguments, nor a list that might hold one."""
    cdef PyObject* arg
    cdef Py_ssize_t place
    for place in range(len(args)):
        arg = PyTuple_GET_ITEM(args, place)
        if (<Tensor>arg).parent is not None if isinstance(<object>arg, Tensor) else (
            type(<object>arg) is tuple
        ):
            return False
    return True


cdef tuple refresh(Keys keys, tuple args, bint is_list=False):
    """The arguments, with each view among them read."""
    cdef Py_ssize_t position
    cdef list changed = None
    for position in range(len(args)):
        arg = args[position]
        if isinstance(arg, Tensor):
            if (<Tensor>arg).parent is None:
                continue
            fresh = refreshed(keys, <Tensor>arg)
        elif type(arg) is tuple and not is_list:
            fresh = refresh(keys, <tuple>arg, True)
        else:
            continue
        if fresh is not arg:
            changed = changed or list(args)
            changed[position] = fresh
    return args if changed is None else tuple(changed)


cdef object apart_from(Tensor base, object arg):
    """The argument, by a handle that a write to `base` leaves alone."""
    if isinstance(arg, Tensor):
        return snapshot(<Tensor>arg) if arg is base or (<Tensor>arg).parent is base else arg
    if type(arg) is tuple:
        return tuple([
            apart_from(base, item) if isinstance(item, Tensor) else item for item in <tuple>arg
        ])
    return arg


cdef int replace(Keys keys, Tensor base, Tensor new) except -1:
    if keys & TRANSFORM:
        check_stored(base, new)
        if not keys & AUTOGRAD and needs_gradient(base):
            new = grafted(base, new)
    if is_shared(base.value):
        ready(new.value)
    forget_views(base)
    # A scatter that wrote in place has committed already.
    if commit(base) and new.value is not base.value:
        if is_shared(base.value):
            base.place.copy(base.value, new.value)
        else:
            base.value = new.value
    # With gradients off, the tensor keeps its place in the graph.
    if keys & (AUTOGRAD | TRANSFORM):
        base.output = new.output
        base.node = new.node
    if new.payloads is not None:
        base.key_set, base.payloads = base.key_set | new.key_set, new.payloads
    notice("written", base, new)
    return 0


cdef int scatter(Keys keys, Operator op, Tensor base, tuple args) except -1:
    if base.link is None:
        notice("writing", base, None)
    # Threads may write different parts of one base. Each must start from the last one's result.
    scheduler.lock()
    try:
        if base.link is not None:
            new = op.dispatch(keys, (refreshed(keys, base), *args[1:]))
            return write_back(base, conformed(op, new, base.layout, base.place))
        note_locked(base)
        forget_views(base)
        base.spent = unobserved(op, keys & ~<Keys>(TRACER | TRANSFORM))
        new = op.dispatch(keys, args)
        base.spent = False
        if keys & op.custom:
            new = conformed(op, new, base.layout, base.place)
        return replace(keys, base, <Tensor>new)
    finally:
        base.spent = False
        scheduler.unlock()


cdef Writer writer = NULL


cdef void set_writer(Writer chosen) noexcept:
    global writer
    writer = chosen


cdef inline bint wrote_through(Keys keys, Tensor target, Operator op, tuple args) except -1:
    """Shared memory cannot be replaced, so the Fusion key may store into it, if nobody can tell."""
    cdef Tensor base = base_of(target)
    return (
        keys == FUSION | CPU and writer != NULL and base.link is None and is_shared(base.value)
        and unobserved(roles.scatter, keys) and unobserved(op, keys) and writer(target, op, args)
    )


cdef bint wrote_few(Tensor base, Tensor target, Tensor source) except -1:
    """Make a write of few elements, or of none, as its scatter would, without calling that."""
    cdef Value value = source.value
    if value is None or value.work is not None or not is_few_lines(target.layout, value.layout):
        return False
    if not is_plain(base, roles.scatter):
        return False
    if not may_shortcut(keys_of(source), CPU, roles.copy.custom):
        return False
    if not target.layout.size:
        return True
    # Another thread that is writing to it holds the value, or has lent the memory.
    forget_views(base)
    if references(<PyObject*>base.value) > 1 or not is_alone(base.value):
        return False
    commit(base)
    return copied_lines(window(base.value, target.layout, target.offset), value)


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
    source = refreshed(keys, source)
    if source.layout.code != target.layout.code:
        source = roles.convert.dispatch(keys, (source, source.layout.compact(target.layout.code)))
    if keys == FUSION | CPU and wrote_few(base, target, source):
        return 0
    return scatter(keys, roles.scatter, base, (base, region_of(target), apart_from(base, source)))


cdef int take(Keys keys, Tensor target, Tensor result) except -1:
    """Store a result that nothing else refers to. A whole base needs no scatter for that."""
    cdef Tensor base = base_of(target)
    if (
        target.offset == 0 and same_layout(target.layout, base.layout)
        and same_layout(result.value.layout, base.layout)
        # A constant result would take the base out of the graph; a scatter keeps it in.
        and not (keys & AUTOGRAD and needs_gradient(base) and not needs_gradient(result))
        # A trace may be of the view alone, and must be told where that lies.
        and not (keys & TRACER and target is not base)
    ):
        if base.link is not None:
            return write_back(base, result)
        notice("writing", base, None)
        return replace(keys, base, result)
    return assign(keys, target, result)


cdef int take_result(Keys keys, Operator op, Tensor target, tuple results) except -1:
    return take(keys, target, <Tensor>results[0])


cdef int write_one(Keys keys, Operator op, Tensor target, tuple args) except -1:
    """For an operator that writes only `target`, and has a scatter or a pure form."""
    cdef Tensor base, result
    if op.scatter is roles.scatter:
        return assign(keys, target, <Tensor>args[1])
    if op.scatter is not None:
        base = base_of(target)
        rest = [apart_from(base, arg) for arg in refresh(keys, args[1:])]
        return scatter(keys, op.scatter, base, (base, region_of(target), *rest))
    args = refresh(keys, pure_arguments(op, args))
    if wrote_through(keys, target, op.pure, args):
        return 0
    result = op.pure.dispatch(keys, args)
    check_result(target.layout, result.layout)
    if result.place is not target.place:
        raise ValueError(f"the result is on {result.place}, the target on {target.place}")
    return take(keys, target, result)


cdef inline bint is_overridden(Operator op, Keys keys):
    """Whether a user's kernel must run in place of the rules, which alone know the derivative."""
    if not keys & op.custom & BACKENDS or keys & AUTOGRAD or op.functional is None:
        return False
    # The author of such an operator has said that its pure form does what its kernel does.
    return op.trusted if op.scatter is not None else not op.is_paired


cdef inline bint may_write_in_place(Operator op, Keys keys) except -1:
    """Whether a back end's kernel needs no copy, since it cannot fail and no key wants the pure
    form. It still gets one of any value that something else holds."""
    return (
        op in never_failing and not keys & ~<Keys>(FUSION | BACKENDS) and not open_levels
        and keys & BACKENDS & op.specific != 0
    )


cdef Keys STOCK_KEYS = BUILT_IN | TRACER | TRANSFORM


cdef int pass_keys_on(Tensor source, object targets) except -1:
    """A key above this one never sees a target's new value, and so cannot add itself to that."""
    cdef Tensor base, carrier = source if source.payloads is not None else base_of(source)
    for key, payload in (carrier.payloads or {}).items():
        if not bits_of((key,)) & keys_below[FUNCTIONALIZE_SLOT]:
            for target in targets:
                base = base_of(<Tensor>target)
                base.key_set |= bits_of((key,))
                base.payloads = {key: payload, **(base.payloads or {})}
    return 0


cdef class Functionalize(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        if op.is_mutable:
            result = self.write(op, keys, args)
            for arg in args:
                if isinstance(arg, Tensor) and keys_of(<Tensor>arg) & ~STOCK_KEYS:
                    pass_keys_on(<Tensor>arg, written_tensors(op, args))
            return result
        if op.is_view:
            return self.view(op, keys, args)
        return op.dispatch(keys, args if are_bases(args) else refresh(keys, args))

    cdef object view(self, Operator op, Keys keys, tuple args):
        cdef Kernel kernel = backend_kernel(op, keys)
        if op.view is not None and not keys & op.custom & BACKENDS:
            result = view_by_rule(op, args)
        elif op.composite is not None and not keys & op.specific & BACKENDS:
            kernel = op.composite
            result = kernel.call(op, keys, args)
        else:
            notice("viewing", op, args)
            if keys & TRANSFORM:
                result = view_in_transform(kernel, op, args)
            else:
                result = kernel.call(op, keys & BACKENDS, args)
        if op.derivative is not None and not is_excluded(AUTOGRAD):
            result = with_own_derivative(kernel, op, args, result, ())
        # A view is read when first needed, unless a key below is there to watch.
        if keys & ~<Keys>TRANSFORM > BUILT_IN and result is not None:
            refresh(keys, (result,) if isinstance(result, Tensor) else tuple(result))
        return result

    cdef object write(self, Operator op, Keys keys, tuple args):
        cdef Tensor target
        if op.scatter is None and op.pure is None or is_overridden(op, keys):
            if may_write_in_place(op, keys):
                return backend_kernel(op, keys).call(op, keys & BACKENDS, args)
            return self.write_copies(op, keys, args)
        target = <Tensor>args[op.target]
        check_writable(target)
        write_whole(write_one, keys, op, target, args)
        return target if op.returns_one else returned(op, args, None)

    cdef object write_copies(self, Operator op, Keys keys, tuple args):
        targets = written_tensors(op, args)
        for target in targets:
            check_writable(<Tensor>target)
        if len(targets) > 1:
            check_apart(targets, False)
        cdef list bases = list({id(base_of(each)): base_of(each) for each in targets}.values())
        cdef list found = []
        compute_copies(keys, op, None, (bases, args, found))
        values, others = found
        if len(targets) == 1:
            write_whole(take_result, keys, op, <Tensor>targets[0], (values[0],))
        else:
            # The last store needs no undoing, as nothing can fail after it.
            with Undo(targets[:-1]):
                for target, value in zip(targets, values):
                    write_whole(take_result, keys, op, <Tensor>target, (value,))
        return returned(op, args, others or None)


cdef int compute_copies(Keys keys, Operator op, Tensor base, tuple job) except -1:
    """Put a pure form's new values, and its other results, in `found`. A write is listed for each
    of `bases` meanwhile, so it runs again if a handler writes to one."""
    bases, args, found = job
    if bases:
        write_whole(compute_copies, keys, op, <Tensor>bases[0], (bases[1:], args, found))
    else:
        results = split_results(op.functional, op.functional.dispatch(keys, refresh(keys, args)))
        written = [arg for argument, arg in zip(op.binder.arguments, args) if argument.is_written]
        values = []
        for arg, result in zip(written, results):
            values += new_values(op.functional, arg, result)
        found[:] = values, results[len(written):]
    return base is None or commit(base)


cdef list new_values(Operator functional, object arg, object result):
    """From a pure form's result for one written argument, a value for each tensor in that."""
    targets, values = (arg, result) if type(arg) is tuple else ((arg,), (result,))
    if values is None or [each is None for each in targets] != [each is None for each in values]:
        raise TypeError(f"{functional.name}: its kernel must give a value for each written tensor")
    return [
        conformed(functional, value, (<Tensor>target).layout, (<Tensor>target).place)
        for target, value in zip(targets, values)
        if target is not None
    ]
