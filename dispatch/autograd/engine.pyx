"""Runs the backward graph, newest node first, through the dispatcher."""

cimport numpy as cnp
from cpython.bytearray cimport PyByteArray_Resize
from cpython.object cimport PyObject
from cpython.sequence cimport PySequence_Fast_ITEMS

from dispatch.autograd.node cimport Edge, Lean, Node, edges_of
from dispatch.autograd.sums cimport Sums, Total, fitted
from dispatch.layout cimport Layout
from dispatch.operators cimport guests, roles
from dispatch.state cimport AUTOGRAD, BUILT_IN, DEFAULTS, routed
from dispatch.storage cimport scheduler
from dispatch.tensor cimport Tensor, from_array, snapshot
from dispatch.tools.attending cimport Attendant, attendants
from dispatch.tools.watch cimport notice, watching

import numpy

from dispatch.autograd.calls import differentiating
from dispatch.autograd.junctions import reroute
from dispatch.autograd.node import hooks_of, misfit
from dispatch.autograd.readers import Opened, rerouters

cnp.import_array()

cdef size_t passes = 0


cdef inline int reach(Node node, list found) except -1:
    if node is not None and node.mark != passes:
        node.mark = passes
        found.append(node)
    return 0


def reachable(list edges, Py_ssize_t oldest=0, list ends=None):
    """The nodes that `edges` lead to, newest first, stopping at those before `oldest`. Those, and
    the leaves, are also added to `ends`."""
    global passes
    cdef Node node
    cdef list found = []
    cdef bytearray ages = bytearray()
    cdef Py_ssize_t place = 0
    passes += 1
    for edge in edges:
        reach((<Edge?>edge).node, found)
    while place < len(found):
        node = <Node>found[place]
        if place == len(ages) // <Py_ssize_t>sizeof(Py_ssize_t):
            PyByteArray_Resize(ages, 2 * len(ages) + 1024)
        (<Py_ssize_t*><char*>ages)[place] = -node.sequence
        place += 1
        if ends is not None and (node.is_leaf or node.sequence < oldest):
            ends.append(node)
        if node.sequence < oldest:
            continue
        if node.known_edges is None:
            reach((<Lean?>node).first, found)
            reach((<Lean>node).second, found)
            continue
        for edge in node.known_edges:
            reach((<Edge>edge).node, found)
    put_in_order(found, numpy.frombuffer(ages, numpy.intp, len(found)).argsort())
    return found


cdef void put_in_order(list items, cnp.ndarray array) noexcept:
    """This uses up the array. It touches no node, since a long graph does not fit in cache."""
    cdef PyObject** places = PySequence_Fast_ITEMS(items)
    cdef Py_ssize_t* order = <Py_ssize_t*>array.data
    cdef Py_ssize_t place
    for place in range(len(items)):
        order[place] = <Py_ssize_t>places[order[place]]
    for place in range(len(items)):
        places[place] = <PyObject*>order[place]


cdef int pass_through_view(Sums sums, Node node, Total total) except -1:
    """Send the sparse parts of a view's gradient on to its base as they are."""
    for part in total.parts:
        sums.send(edges_of(node)[0], node.apply([part], edges_of(node))[0])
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


def made_since(list roots, Py_ssize_t oldest):
    """The nodes of a call that its `roots` lead to, newest first: see borders.py."""
    nodes = reachable([root for root in roots if root is not None], oldest)
    return [node for node in nodes if node.sequence >= oldest and not node.is_leaf]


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


cdef inline bint leads_on(Node node, set useless) except -1:
    if node is not None and node.mark != passes:
        useless.add(node)
    return node is not None and node.mark == passes


cdef set useless_among(list nodes, set targets, dict detours):
    """The nodes that an edge of `nodes` leads to, and from which none leads on to a target."""
    global passes
    cdef Node node
    cdef set useless = set()
    cdef bint is_useful
    cdef list edges, listed = list(targets)
    cdef dict ways = {each: detour.edges for each, detour in detours.items()}
    passes += 1
    for node in listed:
        node.mark = passes
    for node in reversed(nodes):
        edges = ways.get(node, node.known_edges) if ways else node.known_edges
        if edges is None:
            is_useful = leads_on((<Lean?>node).first, useless)
            is_useful |= leads_on((<Lean>node).second, useless)
        else:
            is_useful = False
            for edge in edges:
                is_useful |= leads_on((<Edge>edge).node, useless)
        if is_useful:
            node.mark = passes
            if useless:
                useless.discard(node)
    return useless


cdef bint has_rerouter(list nodes) except -1:
    """Whether any node has one for a first derivative, itself or inside its border."""
    cdef Node node
    cdef dict table = rerouters
    for node in nodes:
        if isinstance(node, Lean) or node.is_leaf:
            continue
        if node.op in table:
            return True
        for trail in getattr(node, "crossing", ()) if node.op is None else ():
            if not trail.when_recorded:
                return True
    return False


cdef dict walk(
    list nodes, list roots, list seeds, set targets, bint retain, set ends, list present
):
    """With a list of the attendants `present`, a user's key is on, and may ask for the node."""
    cdef Node node
    cdef Edge edge
    cdef dict found = {}
    cdef list gradients, edges
    cdef Total total
    cdef bint is_target, is_end, is_compound
    cdef Py_ssize_t place
    cdef dict detours
    detours, targets, holds = reroute(nodes, roots, targets, ends, has_rerouter(nodes))
    cdef list held = [] if holds else None
    cdef set useless = set() if targets is None else useless_among(nodes, targets, detours)
    # Lean nodes do without their operators, if nothing could tell.
    cdef bint is_unseen = not (guests or watching or detours) and routed(AUTOGRAD) == DEFAULTS
    is_unseen &= not any([isinstance(each, Lean) for each in targets or ()])
    cdef Sums sums = Sums(useless)
    for edge, seed in zip(roots, seeds):
        sums.send(edge, seed)
    nodes.reverse()
    while nodes:
        node = nodes.pop()
        if is_unseen and isinstance(node, Lean) and not (node.hooks or node.released):
            if (<Lean>node).passed_back(sums):
                if not retain:
                    node.release()
                continue
        gradients = sums.take(node)
        if gradients is None:
            continue
        notice("passing", node, None)
        if present is not None:
            tell_passed(present)
            differentiating.set(node)
        is_target = node.is_leaf if targets is None else node in targets
        is_end = is_target and ends is not None and node in ends
        detour = detours.get(node) if detours else None
        edges = edges_of(node) if detour is None else detour.edges
        if is_end or useless:
            edges = [] if is_end else [edge for edge in edges if edge.node not in useless]
        if not edges and not is_target:
            continue
        if node.op is roles.view_copy and not (is_target or node.hooks or detour):
            total = <Total>gradients[0]
            if total.dense is None and not total.is_number:
                pass_through_view(sums, node, total)
                continue
        # The list of totals becomes that of their gradients.
        total = None
        for place in range(len(gradients)):
            gradients[place] = (<Total>gradients[place]).take(node.layouts[place])
        is_compound = (is_target or node.hooks) and not is_end and hasattr(node, "apply_within")
        if detour is not None and type(detour) is Opened:
            # Its hooks have moved inside.
            pass
        elif is_compound:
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
                sums.send(edge, gradient)
            except (TypeError, ValueError) as error:
                raise misfit(node, gradient, edge.layout, error) from error
        # Whatever still holds a gradient stops the next node from updating it in place.
        results = gradient = None
        if retain:
            continue
        if held is None:
            node.release()
        else:
            held.append(node)
    for node in held or ():
        node.release()
    # An opened call comes after those inside it.
    for node, detour in detours.items():
        if type(detour) is Opened and node in found:
            found[node] = gradients_at(detour.roots, found)
    return found


cdef list gradients_at(list edges, dict found):
    return [found[x.node][x.output] if x and x.node in found else None for x in edges]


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
    return [gradients_at(seen, found), gradients_at(edges, found)]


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
