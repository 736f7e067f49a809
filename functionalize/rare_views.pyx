"""Users' views that have a derivative of their own, or whose kernel meets a transform."""

from dispatch.data.dtypes cimport FLOAT16
from dispatch.data.links cimport Link, linked
from dispatch.operators cimport roles
from dispatch.tensor cimport Tensor, base_of, make_view

import numpy

from dispatch.autograd.node import cut
from dispatch.kernels.transforming import plain_tensor
from dispatch.levels import BatchError
from dispatch.tools import trees


cdef object with_own_derivative(Kernel kernel, Operator op, tuple args, object result, tuple place):
    """A strided view is read as a region, which has the usual derivative. A linked one is read by
    its own operator."""
    if isinstance(result, (tuple, list)):
        return type(result)([
            with_own_derivative(kernel, op, args, each, (*place, number))
            for number, each in enumerate(result)
        ])
    if not isinstance(result, Tensor) or (<Tensor>result).layout.code < FLOAT16:
        return result
    cdef Tensor view = <Tensor>result
    if view.link is not None and (<Link>view.link).op is op:
        return view
    cdef Tensor link = linked(kernel, op, args, view.layout, place)
    if not place and op.inverse is None and not view.layout.overlaps_itself():
        (<Link>link.link).is_strided, link.readonly = True, view.readonly
    return link


cdef object view_in_transform(Kernel kernel, Operator op, tuple args):
    """The kernel needs memory. It runs on each sample, and must give the same views."""
    cdef Tensor source = <Tensor>args[0], base = base_of(source), view
    whole = cut(plain_tensor(base))
    found = set()
    for index in numpy.ndindex(whole.shape[:whole.ndim - base.layout.ndim]):
        sample = roles.convert.call((whole[(*index, ...)], base.layout))
        given = (make_view(sample, source.layout, source.offset), *args[1:])
        views, rebuild = trees.flatten(kernel.call(op, source.place.key, given))
        places = [
            None if view is None
            else (view.layout, view.offset, None if view.link is None else (<Link>view.link).place)
            for view in views
        ]
        found.add(tuple(places))
    if len(found) != 1:
        raise BatchError("vmap: its kernel must give the same view of each of one or more samples")
    return rebuild([
        None if each is None
        else make_view(source, each[0], each[1] - source.offset) if each[2] is None
        else linked(kernel, op, args, each[0], each[2])
        for each in places
    ])
