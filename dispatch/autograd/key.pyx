"""The Autograd key: makes a node for each call on a tensor that needs a gradient."""

from dispatch.autograd.node cimport (
    LIST_DEPTH,
    Derivative,
    Edge,
    Formula,
    Kept,
    adopt,
    connect,
    formula_for,
    gradient_slot,
    hide_from_collector,
    layout_slot,
    result_slot,
    save,
)
from dispatch.operators cimport Kernel
from dispatch.schemas.binding cimport ANY, INDEX, OPERAND
from dispatch.state cimport Keys
from dispatch.tensor cimport Tensor, from_array

from dispatch.schemas.keeping import kept


cdef object as_scalar(object number, object device):
    if type(number) is list:
        return [as_scalar(item, device) for item in <list>number]
    if not isinstance(number, (float, complex)):
        return number
    cdef Tensor scalar = from_array(number, device, False)
    scalar.scalar = scalar.readonly = True
    return scalar


cdef object with_scalars(Operator op, object result, object device):
    """The results, with a scalar in place of each number that must carry a gradient."""
    declared = op.schema.returns
    results = [
        as_scalar(each, device) if wanted.is_inexact_number else each
        for wanted, each in zip(declared, result if len(declared) > 1 else (result,))
    ]
    return tuple(results) if len(results) > 1 else results[0]


cdef object layouts_of(object arg, int depth=LIST_DEPTH):
    if depth and (type(arg) is tuple or type(arg) is list):
        return tuple([layouts_of(item, depth - 1) for item in arg])
    return (<Tensor>arg).layout if isinstance(arg, Tensor) else None


cdef list edges_to(Operator op, tuple args, Py_ssize_t depth):
    """An edge for each tensor among the arguments that needs a gradient."""
    cdef int position, item
    cdef list edges = []
    # The base comes last, so that a scatter's derivative may overwrite the gradient.
    for position in range(len(args) - 1, -1, -1):
        if op.binder.kinds[position] > OPERAND:
            continue
        if type(args[position]) is tuple:
            items = <tuple>args[position]
            for item in range(len(items)):
                connect(edges, items[item], position, item, len(items), depth)
        else:
            connect(edges, args[position], position, -1, 0, depth)
    return edges


cdef bint save_arguments(Node node, tuple args) except -1:
    """Fill the slots that the edges' formulas ask for. Returns whether one asks for the result."""
    cdef int slot, count = len(args), position = -1
    cdef int first_layout = layout_slot(count, 0), last_layout = layout_slot(count, count - 1)
    cdef bint wants_result = False
    cdef Edge edge
    cdef Formula formula
    node.saved = [None] * gradient_slot(count)
    for edge in node.known_edges:
        # The items of a list come one after another, and have one formula.
        if edge.position == position:
            continue
        position, formula = edge.position, formula_for(node.derivative, edge.position)
        for slot in () if formula is None else formula.slots:
            if slot < count and node.saved[slot] is None:
                if node.op.trusted or node.op.binder.kinds[slot] not in (ANY, INDEX):
                    node.saved[slot] = save(args[slot], False)
                else:
                    node.saved[slot] = Kept(kept(args[slot]))
            elif slot == result_slot(count):
                wants_result = True
            elif first_layout <= slot <= last_layout:
                node.saved[slot] = layouts_of(args[slot - first_layout])
    if not node.op.trusted:
        # `checked` judges a user's gradients by these.
        node.saved[first_layout:last_layout + 1] = [layouts_of(arg, 1) for arg in args]
    return wants_result


cdef Node started(Operator op, tuple args, Py_ssize_t depth):
    """The node for a call that is about to be made, or None if no argument needs a gradient."""
    cdef list edges = edges_to(op, args, depth)
    if not edges:
        return None
    if op.is_mutable:
        raise RuntimeError(
            "this write needs a gradient, which takes functionalization; make it under "
            "functionalize.enabled(), or under ops.no_grad()"
        )
    cdef Node node = Node.__new__(Node)
    node.op = op
    node.known_edges = edges
    node.derivative = <Derivative>op.derivative
    node.wants_result = save_arguments(node, args)
    return node


cdef object finished(Node node, object result):
    cdef int count = node.op.binder.count
    adopt(node, result)
    if node.wants_result:
        node.saved[result_slot(count)] = save(result, True)
    node.saved[layout_slot(count, result_slot(count))] = layouts_of(result)
    hide_from_collector(node)
    return result


cdef class Autograd(Kernel):
    def __init__(self):
        self.stock = True

    cdef object call(self, Operator op, Keys keys, tuple args):
        # With Functionalize off, a view finds its place in the graph when it is first read.
        cdef Node node = None if op.is_view else started(op, args, 0)
        result = op.dispatch(keys, args)
        if node is None:
            return result
        if op.returns_inexact_number:
            result = with_scalars(op, result, (<Edge>node.known_edges[0]).node.device)
        return finished(node, result)
