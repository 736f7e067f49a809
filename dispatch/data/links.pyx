"""Views that strides cannot express.

Such a view is read by running its operator again. A write never stays in it: the inverse turns the
view's new value into one for the source, and only the base at the end of the chain is changed.
"""

cimport cython

from dispatch.data.dtypes cimport FLOAT16
from dispatch.operators cimport backend_kernel, roles
from dispatch.state cimport AUTOGRAD, TRANSFORM, is_excluded
from dispatch.tensor cimport (
    base_of,
    from_array,
    keys_of,
    make_view,
    needs_gradient,
    region_of,
    snapshot,
)

import numpy

from dispatch.schemas.keeping import kept


@cython.final
@cython.trashcan(True)
cdef class Link:
    """Ties a view to its source. `place` picks the view from the operator's results."""

    cdef Tensor read(self, Keys keys, Tensor source):
        args = (source, *self.rest)
        if keys & AUTOGRAD and self.op.derivative is not None:
            result = self.reader.dispatch(keys, args)
        elif hasattr(self.kernel, "reread"):
            result = self.kernel.reread(self.op, keys, args)
        elif keys & (AUTOGRAD | TRANSFORM) or backend_kernel(self.op, keys) is self.kernel:
            result = self.reader.dispatch(keys, args)
        else:
            # The view outlives the registration that made it.
            result = self.kernel.call(self.reader, keys, args)
        try:
            for place in self.place:
                result = result[place]
        except (IndexError, TypeError):
            result = None
        if not isinstance(result, Tensor):
            raise ValueError(f"{self.op.name}: its kernel no longer returns this view")
        return result

    cdef Tensor inverted(self, Tensor value):
        """The source's value, given the view's."""
        cdef Tensor base = snapshot(self.source), new
        name, before = f"the inverse of {self.op.name}", base.value
        if self.is_strided:
            view = self.kernel.call(self.op, base.place.key, (base, *self.rest))
            roles.copy.call((view, value))
            return base
        result = self.op.inverse(base, snapshot(value), *kept(self.rest))
        if result is None and (base.value is not before or not value.layout.size):
            return base
        if getattr(result, "shape", None) != base.shape:
            raise ValueError(
                f"{name} must return the new base, of shape {base.shape}, "
                f"got {getattr(result, 'shape', type(result).__name__)}"
            )
        new = result if isinstance(result, Tensor) else from_array(result, base.place, False)
        if not numpy.can_cast(new.dtype, base.dtype, "same_kind"):
            raise TypeError(f"{name} must return the new base, of {base.dtype}, got {new.dtype}")
        if new.place is not base.place:
            raise ValueError(f"{name} must return the new base, on {base.place}, got {new.place}")
        if new.layout.code != base.layout.code:
            new = roles.convert.call((new, base.layout))
        return new

    def write(self, Tensor value not None):
        """Give the view a new value. Every inverse on the way has run before anything changes."""
        cdef Link link = self
        cdef Tensor base = base_of(link.source)
        value = link.inverted(value)
        while base.link is not None:
            if base is not link.source:
                value = roles.scatter.call((base, region_of(link.source), value))
            link = <Link>base.link
            base, value = base_of(link.source), link.inverted(value)
        roles.copy.call((link.source, value))


cdef Tensor linked(Kernel kernel, Operator op, tuple args, Layout layout, tuple place):
    """A view of the first argument, whose value is what `kernel` gives at `place`."""
    cdef Tensor source = <Tensor>args[0]
    if source.scalar:
        source = snapshot(source)
    cdef Tensor view = make_view(source, layout.compact(), -source.offset)
    cdef Link link = Link.__new__(Link)
    link.kernel, link.op, link.reader = kernel, op, op.functional
    link.source, link.rest, link.place = source, kept(args[1:]), place
    view.link, view.lineage = link, None
    view.readonly = view.readonly or op.inverse is None or len(place) > 0
    cdef bint may_follow = layout.code >= FLOAT16 and not is_excluded(AUTOGRAD)
    for arg in link.rest:
        for item in arg if type(arg) is tuple else (arg,):
            if isinstance(item, Tensor):
                view.key_set |= keys_of(<Tensor>item) & TRANSFORM
                if may_follow and needs_gradient(<Tensor>item):
                    view.link_needs_gradient = view.follows_gradient = True
    return view
