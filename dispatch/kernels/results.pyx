"""Checks what a kernel returned against what its schema and its arguments promise."""

from dispatch.layout cimport Region, same_shape
from dispatch.operators cimport CONVERT, SCATTER, VIEW_COPY, roles
from dispatch.state cimport AUTOGRAD, BACKENDS, is_excluded, routed
from dispatch.tensor cimport keys_of, needs_gradient, read, snapshot

from numbers import Complex, Integral, Real

import numpy

from dispatch.data.aliasing import root_of

cdef dict NUMBER_TYPES = {
    "int": (Real, int), "float": (Real, float), "complex": (Complex, complex),
    "bool": (Integral, bool),
}
cdef dict OTHER_TYPES = {
    "Scalar": Complex, "str": str, "Device": str, "Layout": Layout, "Region": Region,
}


cpdef list split_results(Operator op, object result):
    """One entry for each result in the schema."""
    count = len(op.schema.returns)
    if count < 2:
        return [result][:count]
    if not isinstance(result, (tuple, list)) or len(result) != count:
        raise TypeError(f"its kernel must return {count} results, got {shown(result)}")
    return list(result)


cdef str shown(object result):
    # Printing a tensor would call operators, and so the very kernel that is at fault.
    if isinstance(result, Tensor):
        return f"a tensor ({(<Tensor>result).layout})"
    if isinstance(result, (tuple, list)):
        return f"a {type(result).__name__} of {len(result)}"
    return f"{result!r:.60}"


cdef object misfit(object declared, object result):
    return TypeError(f"its kernel returned {shown(result)} where the schema has {declared}")


cdef object checked_result(object declared, object result, object to_tensor, object context):
    """One declared result, with `to_tensor(item, context)` in place of each Tensor in it."""
    if result is None and declared.is_optional:
        return None
    if not declared.is_list:
        return checked_item(declared, result, to_tensor, context)
    if not hasattr(result, "__iter__") or isinstance(result, (str, dict, set)):
        raise misfit(declared, result)
    items = [
        None if item is None and declared.has_optional_items
        else checked_item(declared, item, to_tensor, context)
        for item in result
    ]
    if declared.length is not None and len(items) != declared.length:
        raise misfit(declared, items)
    return items


cdef object checked_item(object declared, object item, object to_tensor, object context):
    cdef Tensor number
    kind = declared.type
    if kind == "Tensor":
        return to_tensor(item, context)
    if kind in ("Any", "Index"):
        return item
    if kind == "dtype" and item is not None:
        return numpy.dtype(item)
    if isinstance(item, Tensor) and not (<Tensor>item).layout.ndim:
        number = <Tensor>item
        if declared.is_inexact_number and needs_gradient(number) and not is_excluded(AUTOGRAD):
            number = snapshot(number)
            number.scalar = number.readonly = True
            return number
        item = read(number)
    if getattr(item, "ndim", None) == 0 and not isinstance(item, Layout):
        item = item.item()
    if kind in NUMBER_TYPES:
        accepted, converted = NUMBER_TYPES[kind]
        if isinstance(item, accepted) and (kind != "int" or item % 1 == 0):
            return converted(item)
    elif isinstance(item, OTHER_TYPES.get(kind, ())):
        return item
    raise misfit(declared, item)


cdef bint may_alias(object result, object arg) except -1:
    if isinstance(result, Tensor):
        return isinstance(arg, Tensor) and root_of(result) is root_of(arg)
    if isinstance(result, numpy.ndarray):
        return isinstance(arg, numpy.ndarray) and numpy.may_share_memory(result, arg)
    return False


cdef int check_unused(object result, tuple args) except -1:
    """Refuse a new array in a place that has none: a kernel may give it in place of a write."""
    if isinstance(result, (Tensor, numpy.ndarray, numpy.generic)) and result.size:
        for arg in args:
            for item in arg if type(arg) is tuple else (arg,):
                if may_alias(result, item):
                    return 0
        raise TypeError(
            "its kernel returned a new array where the schema has none; to change an argument, it "
            "must write into its argument (x[...] = value), and return that or None"
        )
    return 0


cdef Tensor unseen_copy(Tensor tensor, Layout layout):
    """A copy in `layout` that is no part of the program, so that users' keys skip it."""
    keys = routed(0) & ~roles.convert.custom | keys_of(tensor)
    return roles.convert.dispatch(keys, (tensor, layout))


cdef Tensor conformed(Operator op, object result, Layout layout, Device device):
    """The result of `op` as a value for a tensor in `layout`, which loops will read as such."""
    cdef Tensor tensor = <Tensor?>result
    if not same_shape(tensor.layout, layout) or tensor.place is not device:
        raise ValueError(
            f"{op.name}: its kernel returned shape {tensor.shape} on {tensor.place}, where the "
            f"result must have shape {layout.shape} on {device}"
        )
    if tensor.layout.code == layout.code:
        return tensor
    if (
        op is roles.convert and op.custom & BACKENDS
        or not numpy.can_cast(tensor.dtype, layout.dtype, "same_kind")
    ):
        raise TypeError(
            f"{op.name}: its kernel returned {tensor.dtype}, where the result must be "
            f"{layout.dtype}"
        )
    return unseen_copy(tensor, layout.compact())


cdef Tensor as_promised(Operator op, tuple args, Tensor fresh):
    """A new result of an operator whose arguments state its layout, in that layout."""
    cdef Layout layout
    if op.role == CONVERT:
        layout = (<Layout>args[1]).compact()
    elif op.role == VIEW_COPY:
        layout = (<Region>args[1]).view.compact()
    elif op.role == SCATTER:
        layout = (<Region>args[1]).base
    else:
        return fresh
    fresh = conformed(op, fresh, layout, (<Tensor>args[0]).place)
    fresh.layout = layout
    fresh.scalar = fresh.readonly = False
    return fresh
