"""Elementwise operators on plain tensors. Small ones run at the call, on views where they lie, and
the rest go straight to the Fusion key."""

cimport cython
cimport numpy as cnp
from cpython.object cimport PyObject

from dispatch.data.dtypes cimport BOOL, is_number, itemsizes
from dispatch.data.scalars cimport boxed, scalar_code
from dispatch.data.sharing cimport is_holdable, share_array
from dispatch.kernels.races cimport is_being_written
from dispatch.layout cimport Layout, same_layout, same_shape
from dispatch.rules.pointwise cimport (
    FROM_LITERAL,
    FROM_TENSOR,
    MAX_INPUTS,
    Form,
    cast_form,
    result_layout,
)
from dispatch.operators cimport roles
from dispatch.storage cimport Value, allocate, cpu, is_shared, scalar_value, unfilled
from dispatch.tensor cimport current, forget_views, wrap
from dispatch.tools.timing cimport enter, leave, timing
from fusers.common.deferring.pending cimport MAP, SCATTER, Work
from fusers.common.deferring.thresholds cimport thresholds
from fusers.common.deferring.unplanned cimport may_overwrite
from fusers.common.handle cimport AGAIN, DONE, Fuser, counts, fuser_for
from fusers.common.key cimport fused, is_supported
from ops._direct.doubles cimport tracked_result
from ops._direct.nested cimport unlisted
from ops._direct.places cimport (
    computes,
    data_of,
    home_of,
    is_fusing,
    is_plain,
    move,
    overlap,
    room_of,
)

from dispatch import get_op

cnp.import_array()

cdef enum:
    # Up to so many times the size of work at the call, a part of a base is updated with no plan.
    PART = 4


cdef tuple operands_of(Operator op, tuple args):
    """The arguments, with NumPy's scalars as tensors. None unless they and the route are plain."""
    cdef bint has_tensor = False, has_scalar = False
    if op.pointwise is None or op.custom:
        return None
    for arg in args:
        if isinstance(arg, Tensor):
            has_tensor = True
            if not is_plain(<Tensor>arg):
                return None
        elif type(arg) is list or type(arg) is tuple or cnp.PyArray_CheckExact(arg):
            return with_tensors(op, args)
        elif not is_number(arg):
            has_scalar = True
            if scalar_code(arg) < 0:
                return None
    if not (has_tensor or has_scalar) or not is_fusing():
        return None
    if not has_scalar:
        return args
    if len(args) == 2:
        return as_operand(args[0]), as_operand(args[1])
    return tuple([as_operand(arg) for arg in args])


cdef tuple with_tensors(Operator op, tuple args):
    """As `operands_of`, for arguments among which are short lists or small arrays of NumPy's."""
    operands = []
    for arg in args:
        arg = unlisted(arg)
        arg = on_its_memory(arg) if cnp.PyArray_CheckExact(arg) else arg
        if arg is None or type(arg) is list or type(arg) is tuple:
            return None
        operands.append(arg)
    return operands_of(op, tuple(operands))


cdef Tensor on_its_memory(object array):
    """A tensor for one of NumPy's plain arrays, if that is small. Or None."""
    if cnp.PyArray_SIZE(array) > thresholds.at_once or not (is_holdable(array) and is_fusing()):
        return None
    return share_array(array)


cdef inline object as_operand(object arg):
    return arg if isinstance(arg, Tensor) or is_number(arg) else boxed(arg)


cdef bint are_at_hand(tuple args) except -1:
    """Whether no operand is pending. A pending write runs now, as it would for any reader."""
    cdef PyObject* work
    for arg in args:
        if isinstance(arg, Tensor):
            work = <PyObject*>(<Tensor>home_of(<Tensor>arg)).value.work
            if <object>work is not None and not ((<Work>work).kind == SCATTER and computes(arg)):
                return False
    return True


@cython.boundscheck(False)
@cython.wraparound(False)
cdef Value computed(Fuser fuser, Form form, tuple args, Value result, bint may_retry):
    """`result`, filled, or None. Unless it `may_retry`, no Python code runs before it is filled."""
    cdef char* data[MAX_INPUTS]
    cdef PyObject* layouts[MAX_INPUTS]
    cdef double numbers[2 * MAX_INPUTS]
    cdef PyObject* arg
    cdef int place, outcome = AGAIN
    for place in range(form.count):
        layouts[place] = NULL
        if form.kinds[place] == FROM_LITERAL:
            data[place] = (<Value>form.literals[place]).data
        elif form.kinds[place] != FROM_TENSOR:
            data[place] = <char*>&numbers[2 * place]
            if not form.pack_input(place, args, data[place]):
                return None
    while outcome == AGAIN:
        for place in range(form.count):
            if form.kinds[place] == FROM_TENSOR:
                arg = <PyObject*>args[form.positions[place]]
                data[place], layouts[place] = data_of(<Tensor>arg), <PyObject*>(<Tensor>arg).layout
                if data[place] == NULL:
                    return None
        outcome = fuser.run_now(form, data, layouts, result)
        if not may_retry:
            break
    return result if outcome == DONE else None


cdef inline bint is_of_bytes(Form form) noexcept:
    """Masks are so narrow that longer ones stay in the nearest cache."""
    cdef int place
    for place in range(form.count):
        if itemsizes[form.codes[place]] > 1:
            return False
    return itemsizes[form.code] == 1


cdef Value at_once(Operator op, Form form, tuple args, Layout layout):
    """The result, if it is small and its operands are computed. Else None."""
    cdef Fuser fuser = fuser_for(cpu)
    cdef bint is_launch = layout.size > fuser.tiny, is_timed = is_launch and timing
    if is_launch and layout.size > thresholds.at_once * (4 if is_of_bytes(form) else 1):
        return None
    if not (is_supported(fuser, form, cpu) and are_at_hand(args)):
        return None
    if is_timed:
        enter("fused", f"{op.schema.name} over {layout.shape}", "unplanned")
    try:
        result = allocate(cpu, layout) if layout.ndim else scalar_value(layout.code)
        result = computed(fuser, form, args, result, True)
    finally:
        if is_timed:
            leave()
    counts.launches += is_launch and result is not None
    return result


cdef object call_pointwise(Operator op, tuple args):
    """`op.call(args)`, for any operator."""
    cdef tuple operands = operands_of(op, args)
    cdef Form form
    cdef Layout layout
    if operands is None:
        result = tracked_result(op, args)
        return op.call(args) if result is None else result
    try:
        form = op.pointwise.form(operands)
        layout = result_layout(operands, form.code)
    except Exception:
        form = None
    if form is None:
        return op.call(operands)
    cdef Value value = at_once(op, form, operands, layout)
    if value is not None:
        counts.operators += 1
        return wrap(value, layout, not layout.ndim and op.pointwise.gives_scalars)
    for arg in operands:
        if isinstance(arg, Tensor) and current(<Tensor>arg).read_under:
            return op.call(operands)
    result = fused(op, operands, layout)
    counts.operators += result is not None
    return op.call(operands) if result is None else result


cdef object converted_at_once(Tensor tensor, int code):
    """A small plain tensor in another dtype, or None."""
    cdef Layout layout = tensor.layout.compact(code)
    cdef Form form = cast_form(tensor.layout.code, code)
    if not is_fusing():
        return None
    value = at_once(roles.convert, form, (tensor,), layout)
    return None if value is None else wrap(value, layout)


cdef bint is_one_step_away(Tensor tensor) noexcept:
    """Whether its base is computed, or waits only for one write or for one operator on computed
    operands. Fusing that would save less than finding the plan costs."""
    cdef PyObject* work = <PyObject*>(<Tensor>home_of(tensor)).value.work
    if <object>work is None or (<Work>work).kind == SCATTER:
        return True
    if (<Work>work).kind != MAP or tensor.parent is not None or (<Work>work).looks_up:
        return False
    for each in (<Work>work).inputs:
        if (<Value>each).work is not None:
            return False
    return True


cdef bint updated_part(Form form, tuple args, Tensor part) except -1:
    """`x[a:b] += y`, by one loop on the elements where they lie."""
    cdef Fuser fuser = fuser_for(cpu)
    cdef Tensor other = <Tensor>args[1] if isinstance(args[1], Tensor) else part
    if not (may_overwrite(form) and is_supported(fuser, form, cpu) and is_one_step_away(other)):
        return False
    cdef Value place = unfilled(cpu, part.layout)
    if not (are_at_hand((part,)) and computes(other)):
        return False
    place.data = room_of(part)
    if place.data == NULL or data_of(other) == NULL:
        return False
    if other is not part and overlap(place.data, part.layout, data_of(other), other.layout):
        return False
    if computed(fuser, form, args, place, False) is None:
        return False
    counts.operators += 1
    counts.launches += part.layout.size > fuser.tiny
    return True


cdef bint wrote_result(Operator op, tuple args, Tensor target) except -1:
    """Store a small result of a pure operator in `target`, or do nothing and give False."""
    cdef Layout into = target.layout, layout
    cdef Form form
    cdef bint is_small = into.size <= max(thresholds.at_once, fuser_for(cpu).tiny)
    # The update of a whole base is left to fuse with its readers. That of a part cannot.
    cdef bint updates_part = (
        target.parent is not None and len(args) == 2 and args[0] is target and into.contiguous
        and 0 < into.size <= PART * thresholds.at_once and into.size < target.parent.layout.size
        and not timing
    )
    if not (is_small or updates_part) or target.readonly:
        return False
    args = operands_of(op, args)
    if args is None or not is_plain(target) or not into.dense and into.overlaps_itself():
        return False
    try:
        form = op.pointwise.form(args)
        layout = result_layout(args, form.code)
    except Exception:
        return False
    if layout.code != into.code or not same_shape(layout, into):
        return False
    if updates_part and updated_part(form, args, target):
        return True
    if not is_small:
        return False
    # From here on no Python code runs between the read and the write, so no other write is lost.
    forget_views(<Tensor>home_of(target))
    cdef Value value = at_once(op, form, args, layout)
    if value is None or (<Tensor>home_of(target)).first_view != NULL:
        return False
    cdef char* room = room_of(target)
    if target.parent is None and same_layout(layout, into) and is_replaceable(target):
        target.value = value
    elif room != NULL:
        move(room, into, value.data, layout.steps)
    else:
        return False
    counts.operators += 1
    return True


cdef bint wrote_where(Operator op, tuple args, Tensor target, object mask) except -1:
    """As `wrote_result`, for the elements under a mask."""
    cdef int code = (<Tensor>mask).layout.code if isinstance(mask, Tensor) else scalar_code(mask)
    cdef tuple operands = operands_of(op, args) if code == BOOL else None
    if operands is None or target.layout.size > max(thresholds.at_once, fuser_for(cpu).tiny):
        return False
    cdef Tensor result = call_pointwise(op, operands)
    if result.layout.code != target.layout.code:
        return False
    return wrote_result(get_op("ops::where"), (mask, result, target), target)


cdef inline bint is_replaceable(Tensor base) noexcept:
    return (
        data_of(base) != NULL and not is_shared(base.value)
        and not is_being_written(<PyObject*>base)
    )
