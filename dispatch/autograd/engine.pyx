"""Runs the backward graph, newest node first, through the dispatcher."""

cimport cython
from cpython.object cimport PyObject
from libc.stdlib cimport qsort

from dispatch.autograd.node cimport Edge, Node
from dispatch.layout cimport Layout, same_shape
from dispatch.operators cimport roles
from dispatch.state cimport BUILT_IN, routed
from dispatch.storage cimport scheduler
from dispatch.tensor cimport Tensor, from_array, snapshot
from dispatch.tools.attending cimport Attendant, attendants
from dispatch.tools.watch cimport notice

from dispatch.autograd.calls import differentiating
from dispatch.autograd.junctions import reroute
from dispatch.autograd.node import hooks_of, misfit


cdef class Sparse:
    """A gradient that is zero outside one part of its tensor, and costs only that part.

    A derivative may return one in place of a tensor. `size` is the number of elements it holds.
    The derivative of a view copy may also be given one, so that a large view costs nothing.
    """

    cpdef Tensor total(self, Tensor dense, list parts, Layout layout):
        """The sum of `dense` (None, or a tensor to overwrite) and `parts`, which include this."""
        raise NotImplementedError


@cython.final
@cython.no_gc
@cython.freelist(16)
cdef class Total:
    """The gradient of one result, as it is summed."""

    cdef Tensor dense
    cdef list parts
    cdef Py_ssize_t held

    cdef int add(self, object gradient, Layout layout) except -1:
        if isinstance(gradient, Tensor):
            gradient = fitted(<Tensor>gradient, layout)
            if self.dense is not None:
                gradient = roles.add.call((self.dense, gradient))
            # A handle of our own: another edge may have been given the same one.
            self.dense = snapshot(<Tensor>gradient)
            return 0
        if self.parts is None:
            self.parts = []
        self.parts.append(gradient)
        self.held += (<Sparse>gradient).size
        if self.held > layout.size + layout.size // 2:
            self.dense = self.take(layout)
        return 0

    cdef Tensor take(self, Layout layout):
        dense, parts = self.dense, self.parts
        self.dense = self.parts = None
        self.held = 0
        if parts is None:
            return dense
        cdef Tensor total = (<Sparse>parts[0]).total(dense, parts, layout)
        return total if total is dense else snapshot(total)


cdef Tensor fitted(Tensor gradient, Layout layout):
    """Undo the broadcasting and promotion that an argument went through."""
    cdef Layout given = gradient.layout
    cdef int axis, extra = given.ndim - layout.ndim
    if not same_shape(given, layout):
        if extra > 0:
            gradient = roles.sum.call((gradient, tuple(range(extra)), False, given.dtype))
            given = gradient.layout
        extra = given.ndim - layout.ndim
        axes = tuple([
            axis for axis in range(given.ndim)
            if given.dims[axis] != 1 and layout.dims[axis - extra] == 1
        ])
        if axes:
            gradient = roles.sum.call((gradient, axes, True, given.dtype))
    if gradient.layout.code != layout.code or not same_shape(gradient.layout, layout):
        gradient = roles.convert.call((gradient, layout.compact()))
    return gradient


def reachable(list edges, Py_ssize_t oldest=0):
    """The nodes that `edges` lead to, newest first, stopping at those before `oldest`."""
    cdef Node node
    cdef set seen = {(<Edge>edge).node for edge in edges}
    cdef list stack = list(seen)
    while stack:
        node = stack.pop()
        if node.sequence < oldest:
            continue
        for edge in node.edges:
            if (<Edge>edge).node not in seen:
                seen.add((<Edge>edge).node)
                stack.append((<Edge>edge).node)
    return newest_first(seen)


cdef struct Dated:
    Py_ssize_t sequence
    PyObject* node


cdef int is_older(const void* first, const void* second) noexcept nogil:
    return 1 if (<Dated*>first).sequence < (<Dated*>second).sequence else -1


cdef list newest_first(set nodes):
    cdef Py_ssize_t place = 0
    cdef bytearray room = bytearray(len(nodes) * sizeof(Dated))
    cdef Dated* dated = <Dated*><char*>room
    for node in nodes:
        dated[place] = Dated((<Node>node).sequence, <PyObject*>node)
        place += 1
    qsort(dated, len(nodes), sizeof(Dated), is_older)
    return [<object>dated[place].node for place in range(len(nodes))]


def ends_among(list nodes, Py_ssize_t oldest):
    """The leaves, and the nodes at which `reachable` stopped."""
    return [each for each in nodes if (<Node?>each).is_leaf or (<Node>each).sequence < oldest]


cdef int send(dict totals, Edge edge, object gradient) except -1:
    cdef Py_ssize_t output
    if gradient is None:
        return 0
    if not isinstance(gradient, Tensor) and not isinstance(gradient, Sparse):
        gradient = from_array(gradient, edge.node.device, False)
    sums = totals.get(edge.node)
    if sums is None:
        sums = totals[edge.node] = [None] * len(edge.node.layouts)
        for output in range(len(edge.node.layouts)):
            (<list>sums)[output] = Total.__new__(Total)
    return (<Total>(<list>sums)[edge.output]).add(gradient, edge.layout)


cdef int pass_through_view(dict totals, Node node, Total total) except -1:
    """Send the sparse parts of a view's gradient on to its base as they are."""
    for part in total.parts:
        send(totals, node.edges[0], node.apply([part], node.edges)[0])
    total.parts = None
    return 0


def _runs_last(tuple entry):
    return getattr(type(entry[1]), "runs_last", False)


cdef list hooks_in_order(Node node):
    return sorted(node.hooks.values(), key=_runs_last) if node.hooks else []


cdef int run_hooks(Node node, list gradients) except -1:
    cdef Layout layout
    for output, hook in hooks_in_order(node):
        if gradients[output] is None:
            continue
        changed, layout = hook(snapshot(gradients[output])), node.layouts[output]
        if changed is None:
            continue
        if not isinstance(changed, Tensor):
            changed = from_array(changed, node.device, False)
        if changed.shape != layout.shape:
            raise ValueError(
                f"backward: a hook must return None or a gradient of shape {layout.shape}, "
                f"got shape {changed.shape}"
            )
        gradients[output] = snapshot(fitted(changed, layout))
    return 0


def run(list nodes, list roots, list seeds, set targets, bint retain, set ends=None):
    """Map each node in `targets`, or with None each leaf, to the gradients of its results.

    `nodes` is what `reachable(roots)` gave, and is used up. The targets among `ends` only collect:
    their hooks do not run, and nothing passes through them.
    """
    if routed(0) <= BUILT_IN:
        return walk(nodes, roots, seeds, targets, retain, ends, None)
    present = attendants()
    token = differentiating.set(differentiating.get())
    try:
        found = walk(nodes, roots, seeds, targets, retain, ends, present)
    finally:
        differentiating.reset(token)
    tell_passed(present)
    return found


cdef int tell_passed(list present) except -1:
    for attendant in present:
        (<Attendant>attendant).passed()
    return 0


cdef inline bint are_useful(list edges, set useful) except -1:
    for edge in edges:
        if (<Edge>edge).node not in useful:
            return False
    return True


cdef dict walk(
    list nodes, list roots, list seeds, set targets, bint retain, set ends, list present
):
    """With a list of the attendants `present`, a user's key is on, and may ask for the node."""
    cdef Node node
    cdef Edge edge
    cdef dict totals = {}, found = {}
    cdef set useful = None
    cdef list gradients, edges, sums
    cdef Total total
    cdef bint is_target, is_end, is_compound
    cdef Py_ssize_t place
    cdef dict detours = reroute(nodes, targets)
    if targets is not None:
        useful = set(targets)
        for node in reversed(nodes):
            for edge in detours[node].edges if detours and node in detours else node.edges:
                if edge.node in useful:
                    useful.add(node)
                    break
    for edge, seed in zip(roots, seeds):
        send(totals, edge, seed)
    nodes.reverse()
    while nodes:
        node = nodes.pop()
        sums = totals.pop(node, None)
        if sums is None:
            continue
        notice("passing", node, None)
        if present is not None:
            tell_passed(present)
            differentiating.set(node)
        is_target = node.is_leaf if targets is None else node in targets
        is_end = is_target and ends is not None and node in ends
        detour = detours.get(node) if detours else None
        edges = node.edges if detour is None else detour.edges
        if useful is not None and (is_end or not are_useful(edges, useful)):
            edges = [] if is_end else [edge for edge in edges if edge.node in useful]
        if not edges and not is_target:
            continue
        if node.op is roles.view_copy and not (is_target or node.hooks or detour):
            total = <Total>sums[0]
            if total.dense is None:
                pass_through_view(totals, node, total)
                continue
        # The list of totals becomes that of their gradients.
        gradients, sums, total = sums, None, None
        for place in range(len(gradients)):
            gradients[place] = (<Total>gradients[place]).take(node.layouts[place])
        is_compound = (is_target or node.hooks) and not is_end and hasattr(node, "apply_within")
        if is_compound:
            gradients, results = node.apply_within(gradients, edges, hooks_in_order(node))
        elif node.hooks and not is_end:
            run_hooks(node, gradients)
        if is_target:
            found[node] = [None if each is None else snapshot(each) for each in gradients]
        if not edges:
            continue
        if detour is not None:
            results = detour.apply(gradients, edges)
        elif not is_compound:
            results = node.apply(gradients, edges)
        gradients = None
        for place in range(len(edges)):
            edge, gradient = edges[place], results[place]
            try:
                send(totals, edge, gradient)
            except (TypeError, ValueError) as error:
                raise misfit(node, gradient, edge.layout, error) from error
        # Whatever still holds a gradient stops the next node from updating it in place.
        results = gradient = None
        if not retain:
            node.release()
    return found


def run_within(list nodes, list roots, list seeds, list edges, bint retain, hooks):
    """Backward through the graph that one compound node stands for, from `roots` to `edges`.

    One of that node's results may feed another. So if anyone looks at their gradients, the node's
    `hooks` move to the roots, and this gives the roots' whole gradients as well as the edges'.
    """
    cdef Edge edge
    ends = {edge.node for edge in edges}
    seen = [] if hooks is None else roots
    for output, hook in hooks or ():
        hooks_of(roots[output].node)[object()] = roots[output].output, hook
    found = run(nodes, roots, seeds, ends | {edge.node for edge in seen}, retain, ends)
    return [
        [found[edge.node][edge.output] if edge.node in found else None for edge in each]
        for each in (seen, edges)
    ]


def accumulate(list collected, summed):
    """Set each holder to `summed(its value, layout, total)`: all or none, one thread at a time."""
    cdef dict totals = {}
    scheduler.lock()
    try:
        for holder, layout, total in collected:
            totals[holder] = summed(totals.get(holder, holder.value), layout, total)
        # No Python code runs from here on, so no interrupt can come between two holders.
        for holder, total in totals.items():
            holder.value = total
    finally:
        scheduler.unlock()
