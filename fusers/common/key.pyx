"""The Fusion key's fallback: run tiny work at once, defer what can fuse, and pass on the rest."""

from cpython.ref cimport Py_INCREF
from cpython.tuple cimport PyTuple_New, PyTuple_SET_ITEM

from dispatch.data.dtypes cimport BOOL, COMPLEX64, FLOAT16, FLOAT32, code_of, dtypes
from dispatch.layout cimport (
    MAX_RANK,
    Layout,
    Region,
    ordered,
    same_layout,
    same_shape,
    scalar_layouts,
)
from dispatch.data.loans cimport lent
from dispatch.operators cimport CONCATENATE as CONCATENATES
from dispatch.operators cimport CONVERT
from dispatch.operators cimport SCATTER as SCATTERS
from dispatch.operators cimport VIEW_COPY, Kernel, Operator
from dispatch.rules.pointwise cimport (
    FROM_LITERAL,
    FROM_TENSOR,
    Form,
    cast_form,
    result_layout,
)
from dispatch.kernels.races cimport commit
from dispatch.state cimport BACKENDS, BUILT_IN, FUNCTIONALIZE, META, Keys, is_excluded
from dispatch.storage cimport (
    Device,
    Value,
    allocate,
    copied,
    cpu,
    is_shared,
    ready,
    window,
)
from dispatch.tensor cimport Tensor, base_of, current, forget_views, region_of, wrap
from dispatch.kernels.writes cimport check_result
from dispatch.tools.timing cimport enter, leave, timing
from dispatch.tools.watch cimport watching
from functionalize.key cimport set_writer
from fusers.common.handle cimport AGAIN, DONE, Fuser, counts, fuser_for, watched
from fusers.common.deferring.pending cimport CONCATENATE, MAP, REDUCE, SCATTER, VIEW, Work, defer
from fusers.common.deferring.scheduler cimport (
    coincide,
    defer_scatter,
    joined_scatter,
    keep_bounded,
    overlap,
)
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.deferring.unplanned cimport run_form

from functools import lru_cache

from dispatch.rules.reduction import reduced_layout
from fusers.common.planning.descriptors import Reducing
from fusers.common.planning.grouping import WORTH_SEAMS

cdef enum:
    # A plain copy this small is quicker than finding a plan for it.
    SMALL_COPY = 1 << 15


cdef Value operand(Tensor tensor):
    """The tensor's value, as pending work may hold it."""
    cdef Value value = current(tensor).value
    if value.work is None:
        return copied(value, value.layout.compact()) if is_shared(value) else value
    return ready(value) if (<Work>value.work).kind == SCATTER else value


cdef inline bint is_pending(Tensor tensor) except -1:
    cdef Value value = current(tensor).value
    while value.work is not None and (<Work>value.work).kind == SCATTER:
        ready(value)
        # Another thread may have written to the base meanwhile.
        value = current(tensor).value
    return value.work is not None


cdef bint is_supported(Fuser fuser, Form form, Device device) except -1:
    if not form.supported & device.key:
        if not form.deferrable or not fuser.supports(form.body):
            return False
        form.supported |= device.key
    return True


cdef inline bint is_small(Fuser fuser, Layout layout) noexcept:
    """Whether work on so many computed elements runs at the call. If it waited, so would all that
    follows from it."""
    return layout.size <= thresholds.at_once and fuser.tiny and not fuser.rehearses


cdef inline Value run_small(Fuser fuser, Form form, tuple args, Device device, Layout layout):
    if not timing:
        return run_form(fuser, form, args, None, device, layout)
    names = ", ".join([each.name for each in form.body.instructions])
    enter("fused", f"{names or 'copy'} over {layout.shape}", "unplanned")
    try:
        return run_form(fuser, form, args, None, device, layout)
    finally:
        leave()


cdef Value elementwise(Form form, tuple args, Layout layout):
    """The result of a form, computed or pending; or None if the back end must compute it."""
    cdef Device device = None
    cdef bint pending = False, reads_shared = False
    cdef Value value
    for arg in args:
        if isinstance(arg, Tensor):
            device = (<Tensor>arg).place
            if is_pending(<Tensor>arg):
                pending = True
            elif is_shared((<Tensor>arg).value) and (<Tensor>arg).layout.size == layout.size:
                reads_shared = True
    cdef Fuser fuser = fuser_for(device)
    if layout.size == 0 and (pending or not fuser.tiny) or not is_supported(fuser, form, device):
        return None
    if layout.size <= fuser.tiny and not pending:
        return run_form(fuser, form, args, None, device, layout)
    if is_small(fuser, layout) and not (pending or watched):
        value = run_small(fuser, form, args, device, layout)
        if value is not None:
            counts.launches += 1
            return value
    keep_bounded()
    # Shared memory is read before the call returns: by this very loop if copying costs as much.
    reads_shared = reads_shared and not pending
    value = deferred(form, args, device, layout, reads_shared, None)
    return ready(value) if reads_shared and value is not None else value


cdef Value deferred(
    Form form, tuple args, Device device, Layout layout, bint at_once, Value target
):
    """If it will run `at_once`, it reads shared memory where it is, unless that overlaps the
    `target` that it is for. None if a number does not fit."""
    cdef Value value
    cdef int place
    inputs = PyTuple_New(form.count)
    for place in range(form.count):
        if form.kinds[place] == FROM_TENSOR:
            arg = args[form.positions[place]]
            value = current(<Tensor>arg).value
            if not at_once or value.work is not None or (
                target is not None and overlap(value, target) and not coincide(value, target)
            ):
                value = operand(<Tensor>arg)
        elif form.kinds[place] == FROM_LITERAL:
            value = <Value>form.literals[place]
        else:
            value = allocate(cpu, <Layout>scalar_layouts[form.codes[place]])
            if not form.pack_input(place, args, value.data):
                return None
        Py_INCREF(value)
        PyTuple_SET_ITEM(inputs, place, value)
    return defer(MAP, device, layout, inputs, form)


cdef bint write_through(Tensor target, Operator op, tuple args) except -1:
    """The Functionalize key's writer: one loop computes a value and stores it in shared memory."""
    if target.layout.size <= SMALL_COPY or op.pointwise is None:
        return False
    cdef Tensor base = base_of(target)
    cdef Fuser fuser = fuser_for(cpu)
    cdef Form form = op.pointwise.form(args), cast = cast_form(form.code, target.layout.code)
    cdef Layout layout = result_layout(args, form.code)
    check_result(target.layout, layout)
    if not (is_supported(fuser, form, cpu) and is_supported(fuser, cast, cpu)):
        return False
    # The memory must not turn private half way.
    stand_in = lent(base.value.buffer, None, False)
    place = window(base.value, target.layout, target.offset)
    source = deferred(form, args, cpu, layout, True, place)
    if source is None:
        return False
    if form.code != target.layout.code:
        source = defer(MAP, cpu, layout.compact(target.layout.code), (source,), cast)
    counts.operators += 1
    commit(base)
    forget_views(base)
    written = defer_scatter(base.value, source, region_of(target))
    # Held here, the source would be stored too.
    source = None
    ready(written)
    del stand_in
    return True


set_writer(write_through)


cdef Tensor converted(Tensor source, Layout layout):
    cdef Py_ssize_t steps[MAX_RANK]
    source.layout.stretch(layout, steps)
    cdef Value value = elementwise(cast_form(source.layout.code, layout.code), (source,), layout)
    return None if value is None else wrap(value, layout)


cdef Tensor viewed(Tensor base, Region region):
    if not is_pending(base) or region.view.code != base.layout.code:
        return None
    if region.view.size <= fuser_for(base.place).tiny < base.layout.size or not region.view.size:
        return None
    if base.layout.code != region.base.code or not same_shape(base.layout, region.base):
        return None
    if not same_layout(base.value.layout, region.base):
        base = converted(base, region.base)
    keep_bounded()
    cdef Layout layout = region.view.compact()
    if not is_pending(base):
        return None
    return wrap(defer(VIEW, base.place, layout, (base.value,), region), layout)


cdef Tensor scattered(Tensor base, Region region, Tensor source):
    cdef Py_ssize_t steps[MAX_RANK]
    cdef Py_ssize_t size = region.view.size, tiny = fuser_for(base.place).tiny
    if size <= tiny and (base.spent or base.layout.size <= SMALL_COPY):
        return None
    if is_shared(current(base).value) or size == 0:
        return None
    if base.layout.code != region.base.code or not same_shape(base.layout, region.base):
        return None
    if region.is_whole():
        return converted(source, region.base)
    if not is_pending(source) and size <= SMALL_COPY and base.spent:
        return None
    if region.view.overlaps_itself():
        return None
    source.layout.stretch(region.view, steps)
    keep_bounded()
    cdef Value given = operand(source)
    if base.spent and base.place is cpu and not (watching or fuser_for(cpu).rehearses):
        if base.value.tag is None and joined_scatter(base, given, region):
            return wrap(base.value, region.base)
    return wrap(defer_scatter(operand(base), given, region), region.base)


cdef object remembered_layout = lru_cache(1024)(reduced_layout)


cdef int folding_code(str name, Layout source, Device device, int code) except -2:
    """The dtype in which a loop reduces to `code`, or -1 if the back end should do it."""
    if source.size <= fuser_for(device).tiny:
        return -1
    # A regrouped product can overflow or vanish where NumPy's running product does not.
    if name == "multiply" and code >= FLOAT16:
        return -1
    # The back end rounds each term to float16, warns of a lost imaginary part, or refuses.
    if code == FLOAT16 != source.code or BOOL < code < COMPLEX64 <= source.code:
        return -1
    if code != BOOL and name.startswith("logical"):
        return -1
    # Summed in float16 itself, a long sum would stall.
    return FLOAT32 if code == FLOAT16 and name in ("add", "multiply") else code


cdef Value reduced_now(str name, Value source, tuple axes, bint keepdims, int code):
    """Reduce a computed vector or contiguous block to its own dtype, with no plan. Or None."""
    cdef Layout given = source.layout
    cdef Py_ssize_t dims[MAX_RANK]
    cdef size_t is_reduced = 0
    cdef int axis, ndim = 0, outcome = AGAIN
    cdef Fuser fuser = fuser_for(source.device)
    if not (given.size and (given.contiguous or given.ndim == 1)) or code != given.code:
        return None
    if given.size > fuser.tiny and folding_code(name, given, source.device, code) != code:
        return None
    for axis in axes:
        is_reduced |= <size_t>1 << axis
    for axis in range(given.ndim):
        dims[ndim] = 1 if is_reduced >> axis & 1 else given.dims[axis]
        ndim += keepdims or not is_reduced >> axis & 1
    cdef Value result = allocate(source.device, ordered(ndim, dims, NULL, code))
    while outcome == AGAIN:
        outcome = fuser.reduce_now((name, axes, None), source, result)
    counts.launches += outcome == DONE and given.size > fuser.tiny
    return result if outcome == DONE else None


cdef Tensor reduced(str name, Tensor source, tuple axes, object keepdims, object dtype):
    cdef Layout layout, given = source.layout
    cdef int code = code_of(dtype), wide = folding_code(name, given, source.place, code)
    cdef Value value
    if wide < 0:
        if given.size > fuser_for(source.place).tiny or is_pending(source) or not axes:
            return None
        if not same_layout(source.value.layout, given):
            return None
        value = reduced_now(name, source.value, axes, keepdims, code)
        return None if value is None else wrap(value, value.layout, not value.layout.ndim)
    if not keepdims and axes == tuple(range(given.ndim)):
        layout = <Layout>scalar_layouts[wide]
    else:
        layout = remembered_layout(name, given, axes, keepdims, dtypes[wide])
    reducing = tuple.__new__(Reducing, (name, axes, given.order))
    keep_bounded()
    value = current(source).value
    cdef bint at_once = is_shared(value) or (
        value.work is None and is_small(fuser_for(source.place), given)
    )
    value = defer(REDUCE, source.place, layout, (value if at_once else operand(source),), reducing)
    cdef Tensor result = wrap(ready(value) if at_once else value, layout)
    if wide != code:
        result = converted(result, layout.compact(code))
    result.scalar = result.readonly = layout.ndim == 0
    return result


cdef Layout plain_join(tuple pieces, int axis):
    """The layout of a concatenation of one dtype in C order. None if it may be anything else."""
    cdef Py_ssize_t dims[MAX_RANK]
    cdef Layout layout, first = (<Tensor>pieces[0]).layout if pieces else None
    cdef int each
    if first is None or not 0 <= axis < first.ndim:
        return None
    for each in range(first.ndim):
        dims[each] = 0 if each == axis else first.dims[each]
    for piece in pieces:
        layout = (<Tensor>piece).layout
        if layout.ndim != first.ndim or layout.code != first.code or layout.size >> 40:
            return None
        for each in range(first.ndim):
            if each != axis and layout.dims[each] != dims[each] or not layout.dims[each]:
                return None
            if each and not 0 < layout.steps[each] <= layout.steps[each - 1]:
                return None
        dims[axis] += layout.dims[axis]
    return ordered(first.ndim, dims, NULL, first.code)


cdef Tensor concatenated(Operator op, tuple pieces, object axis):
    # Computed pieces are worth deferring only if a reader might load them where they are.
    if not any([is_pending(<Tensor>piece) for piece in pieces]) and (
        len(pieces) > 4 or sum([(<Tensor>piece).layout.size for piece in pieces]) < WORTH_SEAMS
    ) and not (pieces and fuser_for((<Tensor>pieces[0]).place).rehearses):
        return None
    cdef Layout layout = plain_join(pieces, axis) or op.meta(pieces, axis)
    if layout.size == 0:
        return None
    keep_bounded()
    inputs = tuple([operand(<Tensor>piece) for piece in pieces if (<Tensor>piece).layout.size])
    return wrap(defer(CONCATENATE, (<Tensor>pieces[0]).place, layout, inputs, axis), layout)


cdef Tensor fused(Operator op, tuple args, Layout layout):
    """The result of a fusable operator, computed or pending; or None if the back end must give it.
    An elementwise result has `layout`, if that is given."""
    cdef Form form
    cdef Value value
    if op.pointwise is not None:
        form = op.pointwise.form(args)
        if layout is None:
            layout = result_layout(args, form.code)
        value = elementwise(form, args, layout)
        if value is None:
            return None
        return wrap(value, layout, layout.ndim == 0 and op.pointwise.gives_scalars)
    if op.role == VIEW_COPY:
        return viewed(<Tensor>args[0], <Region>args[1])
    if op.role == SCATTERS:
        return scattered(<Tensor>args[0], <Region>args[1], <Tensor>args[2])
    if op.role == CONVERT:
        return converted(<Tensor>args[0], (<Layout>args[1]).compact())
    if op.role == CONCATENATES:
        return concatenated(op, args[0], args[1])
    return reduced(op.reduction, <Tensor>args[0], args[1], args[2], args[3])


cdef class Fusion(Kernel):
    def __init__(self):
        self.stock = True

    def applies_to(self, Operator op):
        return op.is_fusable

    cdef object call(self, Operator op, Keys keys, tuple args):
        # A user's kernel or key below must see the call, so it runs now.
        if (
            keys & (META | op.custom & BACKENDS) or keys > BUILT_IN and keys & op.mask > BUILT_IN
            or not keys & BACKENDS or is_excluded(FUNCTIONALIZE)
        ):
            return op.dispatch(keys, args)
        counts.operators += 1
        result = fused(op, args, None)
        return op.dispatch(keys, args) if result is None else result
