"""Makes a write of several steps happen whole or not at all."""

from dispatch.operators cimport roles
from dispatch.state cimport AUTOGRAD, BUILT_IN, Keys, make_guard
from dispatch.tensor cimport Tensor, base_of, forget_views, snapshot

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
            # No write can get into the others.
            if not anchor.readonly and not anchor.layout.overlaps_itself():
                self.entries.append((anchor, snapshot(anchor), base.node, base.output))

    def __enter__(self):
        pass

    def __exit__(self, kind, error, traceback, /):
        cdef Tensor anchor, base
        entries, self.entries = self.entries, []
        if kind is None:
            return
        cdef Keys users = ~<Keys>BUILT_IN & (
            roles.copy.custom | roles.scatter.custom | roles.view_copy.custom
        )
        with make_guard(0, AUTOGRAD | users, 0):
            for anchor, before, node, output in entries:
                roles.copy.call((anchor, before))
                base = base_of(anchor)
                forget_views(base)
                base.node, base.output = node, output
