"""The one node that stands for a whole compiled call, and the ends of its graph."""

from dispatch.autograd.node cimport Edge, Node
from dispatch.layout cimport Layout
from dispatch.operators cimport roles
from dispatch.state cimport AUTOGRAD, META, is_excluded
from dispatch.storage cimport Value, allocate, meta
from dispatch.tensor cimport Tensor, base_of, region_of, wrap
from functionalize.handles cimport place_of, set_place


def end_node(Layout layout, device):
    """A node that only collects the gradient of one tensor."""
    cdef Node node = Node.__new__(Node)
    node.layouts, node.device, node.known_edges = [layout], device, []
    return node


cpdef Edge make_edge(Node node, int output, int position, int item, Layout layout):
    cdef Edge edge = Edge.__new__(Edge)
    edge.node, edge.output, edge.position, edge.item = node, output, position, item
    edge.layout = layout
    return edge


cpdef tuple place_after_write(Tensor view, tuple of_base, tuple of_source):
    """Where a view's base is in the backward graph, once the view has been given a new value.

    This records the scatter that the write would be, on tensors with no memory.
    """
    cdef Layout layout = base_of(view).layout, part = view.layout.compact()
    base = set_place(wrap(allocate(meta, layout), layout), of_base)
    source = set_place(wrap(allocate(meta, part), part), of_source)
    place = place_of(roles.scatter.dispatch(AUTOGRAD | META, (base, region_of(view), source)))
    if place is not None:
        (<Node>place[0]).device = view.place
    return place


cdef class CallNode(Node):
    """`values` are the tape's saved values, and `places` those of the call's inputs."""

    cdef object tape, ran, running
    cdef list places
    cdef public list values

    stays_open = False

    def __init__(self, tape, list places):
        self.tape, self.places, self.ran = tape, places, 0
        self.values = [None] * len(tape.saved)
        self.layouts, self.device = tape.layouts, tape.device
        self.known_edges = [
            make_edge(*places[number], position, -1, layout)
            for position, (number, layout, _) in enumerate(tape.sources)
        ]

    cpdef tuple place(self, object number):
        """Places are numbered: first the inputs', then this node's outputs."""
        if number is None:
            return None
        if number < len(self.places):
            return self.places[number]
        return self, number - len(self.places)

    cdef list saved_tensors(self):
        cdef Tensor tensor
        cdef bint is_recorded = not is_excluded(AUTOGRAD)
        saved = []
        for value, (_, layout, number) in zip(self.values, self.tape.saved):
            tensor = None if value is None else wrap(<Value>value, <Layout>layout)
            if is_recorded and tensor is not None and number is not None:
                tensor.node, tensor.output = self.place(number)
            saved.append(tensor)
        return saved

    cdef tuple begin(self, list gradients, list edges):
        """The outputs that have a gradient, and the sources that need one."""
        given = tuple([number for number, each in enumerate(gradients) if each is not None])
        needed = tuple([(<Edge>edge).position for edge in edges])
        self.running = self.tape.entries_run(given, needed)
        return given, needed

    cpdef list apply(self, list gradients, list edges):
        given, needed = self.begin(gradients, edges)
        seeds = [gradients[number] for number in given]
        return list(self.tape.backward(self.saved_tensors(), seeds, given, needed))

    def apply_within(self, list gradients, list edges, list hooks):
        """As `engine.run_within`. This runs node by node."""
        needed = self.begin(gradients, edges)[1]
        return self.tape.run_within(self.saved_tensors(), gradients, needed, hooks)

    @property
    def crossing(self):
        return self.tape.crossing

    def may_start(self, trail):
        return self.tape.may_start(self.saved_tensors(), trail)

    def opened(self, list outputs, list edges):
        given = dict.fromkeys(outputs, True)
        self.begin([given.get(k) for k in range(len(self.layouts))], edges)
        return self.tape.opened(self.saved_tensors(), self.known_edges)

    cpdef release(self):
        """Drop what only the parts that have run needed. Other results can still go backward."""
        self.ran |= self.running or 0
        for number in self.tape.finished(self.ran):
            self.values[number] = None

    def __repr__(self):
        return f"<backward of {self.tape.name}>"
