"""Makes a write of several steps happen whole or not at all."""

from dispatch.levels cimport open_levels
from dispatch.operators cimport roles
from dispatch.state cimport AUTOGRAD, BUILT_IN, Keys, make_guard
from dispatch.storage cimport is_shared
from dispatch.tensor cimport Tensor, base_of, current, forget_views, snapshot

from dispatch.data.aliasing import anchor_of


cdef class Undo:
    """If its `with` block raises, the targets get back their values and places in the graph."""

    cdef list entries

    def __init__(self, targets):
        cdef Tensor anchor, base
        self.entries = []
        for target in targets:
            anchor = anchor_of(target)
            base = base_of(anchor)
            if open_levels and not is_shared(current(base).value):
                anchor = base
            # No write can get into the others.
            if not anchor.readonly and not anchor.layout.overlaps_itself():
                self.entries.append((anchor, snapshot(anchor), base.node, base.output))

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback, /):
        cdef Tensor anchor, base, before
        entries, self.entries = self.entries, []
        if kind is None:
            return
        cdef Keys users = ~<Keys>BUILT_IN & (
            roles.copy.custom | roles.scatter.custom | roles.view_copy.custom
        )
        with make_guard(0, AUTOGRAD | users, 0):
            for anchor, before, node, output in entries:
                base = base_of(anchor)
                if anchor is base and base.link is None and base.value.depth:
                    base.value = before.value
                else:
                    roles.copy.call((anchor, before))
                forget_views(base)
                base.node, base.output = node, output


# The operators whose kernels are declared to need no undoing.
never_failing = set()
