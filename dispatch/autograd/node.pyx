"""The nodes of the backward graph. key.pyx records them.

A derivative asks for what it needs by its parameters' names, and a node keeps only that. Each name
is turned into a numbered slot when the operator is defined. For an operator of two arguments:

    define("scale(Tensor x, float by) -> Tensor", derivative=lambda grad, by: grad * by)

    slot    0   1    2     3          4           5            6      7
    name    x   by   out   x_layout   by_layout   out_layout   grad   needs
            `------------- Node.saved, from the call -------'  `- in backward -'

This formula's slots are (6, 1). So the call fills `saved[1]` and leaves `x` free to go, and
backward calls the function with the gradient and `saved[1]`.
"""

cimport cython

from dispatch.autograd.copies cimport Copy, kept_copy
from dispatch.data.dtypes cimport COMPLEX64, FLOAT16, FLOAT64, is_number
from dispatch.operators cimport roles
from dispatch.state cimport AUTOGRAD, BUILT_IN, CPU, Keys, is_excluded, routed
from dispatch.storage cimport Value, is_shared, scalar_value
from dispatch.tensor cimport (
    Lineage,
    Tensor,
    current,
    from_array,
    from_number,
    keys_of,
    may_shortcut,
    needs_gradient,
    snapshot,
    wrap,
)
from dispatch.tools.timing cimport current_site
from dispatch.tools.watch cimport notice, watching

from dispatch.autograd.calls import differentiating
from dispatch.autograd.fitting import fits
from dispatch.schemas.keeping import kept

cdef extern from "Python.h":
    void PyObject_GC_Track(void* item) noexcept
    void PyObject_GC_UnTrack(void* item) noexcept
    bint PyObject_GC_IsTracked(object item) noexcept

cdef Py_ssize_t nodes_made = 0
# Only a hook, an argument of any type or a Python subclass of Node can lead from a graph back to
# its tensors. Until there is one, graphs are hidden from the cycle collector, which would walk a
# long one again and again.
cdef bint cycles_possible = False


@cython.final
cdef class Formula:
    """One derivative function, and the slot of each of its parameters. If it does not take `grad`,
    it gives partial derivatives."""

    def __init__(self, function, tuple slots, bint is_partial):
        self.function = function
        self.slots = slots
        self.is_partial = is_partial


@cython.final
cdef class Derivative:
    """A formula for each argument, or one `joint` formula for the tensors at `positions`."""

    def __init__(self, list formulas, Formula joint, list positions):
        self.formulas = formulas
        self.joint = joint
        self.positions = positions


@cython.final
@cython.freelist(32)
cdef class Edge:
    """Where the gradient of one argument goes."""


@cython.final
@cython.no_gc_clear
@cython.freelist(32)
cdef class Saved:
    """A tensor as it was at the call. A result has no node here, as that would make a cycle."""

    cdef Value value
    cdef Copy copy
    cdef Layout layout
    cdef Keys key_set
    cdef dict payloads
    cdef object node
    cdef int output
    cdef bint is_result

    def __dealloc__(self):
        if self.value is not None:
            self.value.saves -= 1


@cython.final
cdef class Kept:
    """An argument of any type as it was at the call."""

    def __cinit__(self, value):
        self.value = value


cdef object save(object arg, bint is_result, int depth=LIST_DEPTH):
    cdef Saved saved
    cdef Tensor tensor
    if type(arg) is tuple or type(arg) is list and is_result:
        return tuple([save(item, is_result, depth - 1) for item in arg]) if depth else Kept(arg)
    if not isinstance(arg, Tensor):
        return arg
    notice("copying", arg, None)
    tensor = current(<Tensor>arg)
    saved = Saved.__new__(Saved)
    if is_shared(tensor.value):
        saved.copy = kept_copy(tensor)
    saved.value = tensor.value if saved.copy is None else saved.copy.value
    saved.value.saves += 1
    saved.layout = tensor.layout
    saved.key_set, saved.payloads = tensor.key_set, tensor.payloads
    saved.output = tensor.output
    saved.is_result = is_result and tensor.node is not None
    saved.node = None if is_result else tensor.node
    return saved


cdef object restore(object saved, Node node):
    if type(saved) is tuple:
        return tuple([restore(item, node) for item in <tuple>saved])
    if type(saved) is not Saved:
        return kept((<Kept>saved).value) if type(saved) is Kept else saved
    cdef Tensor tensor = wrap((<Saved>saved).value, (<Saved>saved).layout.compact())
    tensor.key_set, tensor.payloads = (<Saved>saved).key_set, (<Saved>saved).payloads
    tensor.node = node if (<Saved>saved).is_result else (<Saved>saved).node
    tensor.output = (<Saved>saved).output
    # With no use for its place in the graph, a small operand can take the direct way.
    if node.op.trusted and not (tensor.value.depth or watching) and is_excluded(AUTOGRAD):
        tensor.node = None
    return current(tensor)


cdef bint holds_tensor(object saved) noexcept:
    if type(saved) is tuple:
        for item in <tuple>saved:
            if type(item) is Saved:
                return True
    return type(saved) is Saved


cdef inline int check_kept(Node node) except -1:
    if node.released:
        raise RuntimeError(
            f"backward: the values saved by {node.op.name} were freed by an earlier "
            "backward; pass retain_graph=True to that one"
        )
    return 0


def zeros(Layout layout, device):
    return roles.convert.call((from_number(0, layout.code, device), layout.compact()))


@cython.trashcan(True)
cdef class Node:
    """One recorded call, or a leaf. Later nodes have higher `sequence` numbers."""

    def __cinit__(self):
        global nodes_made
        nodes_made += 1
        self.sequence = nodes_made
        if routed(0) > BUILT_IN:
            # A derivative of a derivative goes back to the same line. A node with no operator,
            # such as a checkpoint's, runs code that has lines of its own.
            origin = differentiating.get()
            self.site = origin is not None and origin.op and origin.site or current_site()

    def saved_at(self, int slot):
        """An argument that the derivative reads, or after the last the result."""
        check_kept(self)
        return self.held(slot)

    @property
    def edges(self):
        return edges_of(self)

    cpdef list apply(self, list gradients, list edges):
        """From the gradient of each result, which may be None, the gradient for each edge."""
        cdef Edge edge
        cdef Formula formula
        check_kept(self)
        if self.single:
            gradient = gradients[0]
        else:
            gradient = tuple([
                zeros(layout, self.device) if each is None and layout is not None else each
                for each, layout in zip(gradients, self.layouts)
            ])
        results = []
        cdef dict shared = None
        for edge in edges:
            formula = formula_for(self.derivative, edge.position)
            if formula is None:
                raise NotImplementedError(
                    f"backward: {self.op.name} has no derivative for its argument "
                    f"{self.op.binder.arguments[edge.position].name!r}; give it a derivative= "
                    "rule, where it is defined or by Library.add_rules"
                )
            if formula is not self.derivative.joint and edge.item < 0:
                result = self.evaluate(formula, gradient, edges)
            else:
                shared = shared or {}
                if formula not in shared:
                    shared[formula] = self.evaluate(formula, gradient, edges)
                result = pick(self, formula, shared[formula], edge)
            try:
                result = chained(gradient, result) if formula.is_partial else result
            except (TypeError, ValueError) as error:
                raise misfit(self, result, self.layouts[0], error) from error
            results.append(result if self.op.trusted else checked(self, edge, result))
        return results

    cdef object evaluate(self, Formula formula, object gradient, list edges):
        """Call a formula with what its slots hold."""
        cdef int slot, of_gradient = gradient_slot(self.op.binder.count)
        parameters = []
        for slot in formula.slots:
            if slot < of_gradient:
                parameters.append(self.held(slot))
            elif slot == of_gradient and not self.op.trusted:
                parameters.append(snapshots(gradient))
            elif slot == of_gradient:
                # The last formula gets the engine's own handle, so it can write in place.
                is_last = not self.single or formula is formula_for(
                    self.derivative, (<Edge>edges[len(edges) - 1]).position
                )
                parameters.append(gradient if is_last else snapshot(<Tensor>gradient))
            else:
                needed = {(<Edge>edge).position for edge in edges}
                parameters.append(tuple([each in needed for each in self.derivative.positions]))
        try:
            return formula.function(*parameters)
        except Exception as error:
            if not self.op.trusted:
                error.add_note(f"in the derivative of {self.op.name}")
            raise

    cdef object held(self, int slot):
        return restore(self.saved[slot], self)

    cpdef release(self):
        """Drop the saved tensors. A node that saved none can run again."""
        if self.saved is not None:
            for saved in self.saved:
                if holds_tensor(saved):
                    self.released = True
                    self.saved = None
                    return

    def note_write(self):
        global nodes_made
        nodes_made += 1
        self.written = nodes_made
        for read in () if self.notes is None else self.notes.values():
            read.end(self.written)

    def __repr__(self):
        return "<leaf>" if self.is_leaf else f"<backward of {self.op and self.op.name}>"


cdef class Lean(Node):
    """A node of a loop over elements. It holds numbers in place of saved tensors, and makes its
    edges only if someone asks. ops/_direct/doubles.pyx explains them."""

    cdef list made_edges(self):
        raise NotImplementedError

    cdef bint passed_back(self, object given) except -1:
        """Take its total from the `given` Sums, and send on what `apply` would give, to the very
        bits. False if it has left that to the engine."""
        return False


cdef list edges_of(Node node):
    if node.known_edges is None and isinstance(node, Lean):
        node.known_edges = (<Lean>node).made_edges()
    return node.known_edges


cdef object snapshots(object gradient):
    if type(gradient) is tuple:
        return tuple([snapshots(each) for each in <tuple>gradient])
    return snapshot(<Tensor>gradient) if isinstance(gradient, Tensor) else gradient


cdef object checked(Node node, Edge edge, object gradient):
    """What a user's derivative gave for one edge, by a handle that no other formula can write."""
    if gradient is None or hasattr(gradient, "total"):
        return gradient
    if is_number(gradient) and gradient == 0:
        return zeros(edge.layout, edge.node.device)
    try:
        if not isinstance(gradient, Tensor):
            gradient = from_array(gradient, edge.node.device, False)
    except (TypeError, ValueError) as error:
        raise misfit(node, gradient, edge.layout, error) from error
    if (<Tensor>gradient).place is not edge.node.device:
        raise ValueError(
            f"backward: the derivative of {node.op.name} gave a gradient on {gradient.device} "
            f"for an argument on {edge.node.device}"
        )
    if gradient.shape != edge.layout.shape and not fits(
        gradient.shape,
        edge.layout.shape,
        list(filter(None, flatten(node.saved[layout_slot(node.op.binder.count, 0):-1]))),
        list(filter(None, node.layouts)),
        node.op.reduction is not None,
    ):
        raise misfit(node, gradient, edge.layout, ValueError())
    return snapshot(<Tensor>gradient)


def misfit(Node node not None, given, layout, error):
    """What to raise in place of the error that came of using a derivative's result."""
    is_shaped = isinstance(error, ValueError) and hasattr(given, "shape")
    found = f"shape {given.shape}" if is_shaped else f"a {type(given).__name__}"
    name = repr(node) if node.op is None else f"the derivative of {node.op.name}"
    kind = TypeError if isinstance(error, TypeError) else ValueError
    return kind(f"backward: {name} gave {found}, which does not fit {layout}")


cdef Formula formula_for(Derivative derivative, int position):
    if derivative is None:
        return None
    return derivative.joint if derivative.joint is not None else derivative.formulas[position]


cdef object pick(Node node, Formula formula, object result, Edge edge):
    """One edge's gradient, from a formula that gives those of several tensors."""
    positions = node.derivative.positions
    if formula is node.derivative.joint:
        sequence = isinstance(result, (tuple, list))
        if len(positions) > 1 or sequence and edge.item < 0:
            if not sequence or len(result) not in (len(positions), node.op.binder.count):
                raise TypeError(
                    f"backward: the derivative of {node.op.name} must give {len(positions)} "
                    "results, one for each tensor argument"
                )
            result = result[positions.index(edge.position)]
    if edge.item < 0 or result is None:
        return result
    if not node.op.trusted and (
        not hasattr(result, "__len__") or getattr(result, "ndim", 1) == 0
        or len(result) != edge.length
    ):
        raise TypeError(
            f"backward: the derivative of {node.op.name} must give {edge.length} gradients for "
            f"the list {node.op.binder.arguments[edge.position].name!r}, one for each item"
        )
    return result[edge.item]


cdef bint is_plain_double(object item, double* number) noexcept:
    if not isinstance(item, Tensor) or (<Tensor>item).parent is not None:
        return False
    cdef Value value = (<Tensor>item).value
    if value.layout.ndim or value.layout.code != FLOAT64 or value.work is not None:
        return False
    if keys_of(<Tensor>item) != CPU:
        return False
    number[0] = (<double*>value.data)[0]
    return True


cdef Tensor chained_numbers(object gradient, object partial):
    """The operator `chain` of two doubles, which a loop over elements is full of. Or None."""
    cdef double incoming, factor
    if not is_plain_double(gradient, &incoming):
        return None
    if type(partial) is float and <double>partial != 0 and <double>partial != 1:
        factor = <double>partial
    elif not is_plain_double(partial, &factor):
        return None
    if watching or not may_shortcut(CPU, CPU, roles.chain.custom):
        return None
    cdef Value value = scalar_value(FLOAT64)
    (<double*>value.data)[0] = incoming * factor if incoming else 0
    return wrap(value, value.layout, True)


cdef object chained(object gradient, object partial):
    """The chain rule for an elementwise operator, in PyTorch's convention for complex values."""
    if partial is None:
        return None
    cdef Tensor product = chained_numbers(gradient, partial)
    if product is not None:
        return product
    if not isinstance(partial, Tensor) and not is_number(partial):
        partial = from_array(partial, (<Tensor>gradient).place, False)
        partial = partial if partial.ndim else partial.item()
    if is_number(partial):
        if partial == 0:
            return zeros((<Tensor>gradient).layout, (<Tensor>gradient).place)
        if partial == 1:
            return gradient
        partial = partial.conjugate()
    elif (<Tensor?>partial).layout.code >= COMPLEX64:
        partial = roles.conjugate.call((partial,))
    return roles.chain.call((gradient, partial))


cdef int connect(
    list edges, object arg, int position, int item=-1, int length=0, Py_ssize_t depth=0
) except -1:
    """With a `depth`, only tensors of that level count."""
    if not isinstance(arg, Tensor) or not needs_gradient(<Tensor>arg):
        return 0
    cdef Tensor tensor = current(<Tensor>arg)
    if tensor.node is None or depth and tensor.value.depth != depth:
        return 0
    cdef Edge edge = Edge.__new__(Edge)
    edge.node = <Node>tensor.node
    edge.output = tensor.output
    edge.position = position
    edge.item = item
    edge.length = length
    edge.layout = tensor.layout
    edges.append(edge)
    return 0


cdef list flatten(object result, int depth=LIST_DEPTH):
    if depth and (type(result) is tuple or type(result) is list):
        return [leaf for item in result for leaf in flatten(item, depth - 1)]
    return [result]


cdef int adopt(Node node, object result) except -1:
    """Make `node` the origin of each floating result."""
    cdef Tensor tensor
    node.single = isinstance(result, Tensor)
    if node.single and (<Tensor>result).layout.code >= FLOAT16:
        tensor = <Tensor>result
        tensor.node, tensor.output = node, 0
        node.device, node.layouts = tensor.place, [tensor.layout]
        return 0
    node.layouts = []
    for output, each in enumerate(flatten(result)):
        if isinstance(each, Tensor) and (<Tensor>each).layout.code >= FLOAT16:
            tensor = <Tensor>each
            tensor.node = node
            tensor.output = output
            node.device = tensor.place
            node.layouts.append(tensor.layout)
        else:
            node.layouts.append(None)
    return 0


def join_graph(Node node not None, inputs, result):
    """Put a node of a Python subclass between some tensors and the fresh tensors in `result`."""
    global cycles_possible
    cycles_possible = True
    node.known_edges = []
    for position, each in enumerate(inputs):
        connect(node.known_edges, each, position)
    adopt(node, result)


def saved_by(Node node not None):
    """What a node has saved, with tensors for the values; or None if that has been released."""
    cdef int slot
    if node.released:
        return None
    if node.saved is None and not isinstance(node, Lean):
        return ()
    return tuple([node.held(slot) for slot in range(gradient_slot(node.op.binder.count))])


def node_like(Node model not None, list edges, saved):
    """A new node with the derivative of `model`. With no `saved`, it has been released."""
    cdef Node node = Node.__new__(Node)
    node.op, node.derivative, node.single = model.op, model.derivative, model.single
    node.layouts, node.device, node.known_edges = model.layouts[:], model.device, edges
    node.released = saved is None
    node.saved = None if saved is None else list(saved)
    return node


def leave_lineage(Node node not None):
    """Have the read of a view no longer lead to that view's junction, which it has become."""
    cdef Lineage own = Lineage.__new__(Lineage)
    own.source = node.lineage.source
    node.lineage = own


def hooks_of(Node node not None):
    """The node's `(output, hook)` pairs, each under a key of its own, to add to."""
    global cycles_possible
    notice("hooking", node, None)
    cycles_possible = True
    if not PyObject_GC_IsTracked(node):
        PyObject_GC_Track(<void*>node)
    if node.hooks is None:
        node.hooks = {}
    return node.hooks


cdef void hide_from_collector(Node node) noexcept:
    global cycles_possible
    cycles_possible |= node.op.takes_any
    if cycles_possible:
        return
    PyObject_GC_UnTrack(<void*>node)
    if node.known_edges is None:
        return
    for each in node.known_edges:
        PyObject_GC_UnTrack(<void*>each)
    for each in node.saved:
        if type(each) is Saved:
            PyObject_GC_UnTrack(<void*>each)
    PyObject_GC_UnTrack(<void*>node.known_edges)
    PyObject_GC_UnTrack(<void*>node.saved)
    PyObject_GC_UnTrack(<void*>node.layouts)


def edge_of(Tensor tensor not None):
    """The tensor's place in the backward graph, or None."""
    edges = []
    connect(edges, tensor, 0)
    return edges[0] if edges else None


def cut(Tensor tensor not None):
    """A snapshot outside the backward graph, and with no tangent."""
    if current(tensor).value.depth:
        return tensor.value.work.level.cut(tensor)
    cdef Tensor result = snapshot(tensor)
    result.node = None
    notice("detached", result, None)
    return result
