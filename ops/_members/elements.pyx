"""Reads and writes of one double that needs a gradient, by lean nodes: see _direct/doubles.pyx."""

cimport cython
from cpython.object cimport PyObject

from dispatch.autograd.spares cimport keep_spares
from dispatch.autograd.sums cimport Sums, Total
from dispatch.autograd.node cimport Derivative, Lean, Node, hide_from_collector
from dispatch.data.dtypes cimport FLOAT64
from dispatch.kernels.races cimport is_being_written
from dispatch.layout cimport Layout, make_region, same_layout, scalar_layouts
from dispatch.operators cimport roles
from dispatch.state cimport CPU
from dispatch.storage cimport cpu, is_alone, references
from dispatch.tensor cimport Lineage, forget_views, lineage_of
from ops._direct.doubles cimport add_edge, is_recording, read_double, result_of
from ops._direct.places cimport computes, home_of, room_of
from ops._primitives.pieces cimport element_piece

from ops._primitives import regions

cdef Layout DOUBLE = <Layout>scalar_layouts[FLOAT64]
cdef object of_read = regions.view_copy.derivative, of_write = roles.scatter.derivative


cdef class Element(Lean):
    """Its operator's second argument is the region of one double, and its formulas ask for no
    other."""

    cdef Layout base
    cdef Py_ssize_t offset

    cdef object held(self, int slot):
        return make_region(self.base, DOUBLE, self.offset)


@cython.final
cdef class Read(Element):
    cdef list made_edges(self):
        edges = []
        add_edge(edges, self.first, self.first_output, 0, self.base)
        return edges

    cdef bint passed_back(self, object given) except -1:
        cdef Sums sums = <Sums>given
        cdef double gradient
        if not sums.take_number(self, &gradient):
            return False
        if sums.is_wanted(self.first):
            piece = element_piece(gradient, self.base, self.offset)
            sums.total_for(self.first, self.first_output).add(piece, self.base)
        return True


@cython.final
cdef class Write(Element):
    """Its first edge is the source's, and its second the base's."""

    cdef list made_edges(self):
        edges = []
        add_edge(edges, self.first, self.first_output, 2, DOUBLE)
        add_edge(edges, self.second, self.second_output, 0, self.base)
        return edges

    cdef bint passed_back(self, object given) except -1:
        cdef Sums sums = <Sums>given
        cdef Total total = sums.totals.pop(self, None)
        if total is None:
            return False
        cdef Tensor whole = total.take(self.base)
        cdef char* room = NULL
        if whole.parent is None and same_layout(whole.layout, self.base) and computes(whole):
            room = room_of(whole)
        if room == NULL or whole.value.buffer.shared:
            total.dense, sums.totals[self] = whole, total
            return False
        cdef double gradient = (<double*>(room + self.offset))[0]
        (<double*>(room + self.offset))[0] = 0
        sums.send_number(self.first, self.first_output, gradient)
        if sums.is_wanted(self.second):
            sums.total_for(self.second, self.second_output).add(whole, self.base)
        return True


keep_spares(Read)
keep_spares(Write)


cdef inline bint is_at_hand(Tensor tensor, Tensor base, Py_ssize_t offset) noexcept:
    """Whether an element is a whole double of a computed base, whose gradient it follows."""
    if tensor.layout.code != FLOAT64 or base.layout.code != FLOAT64 or offset % 8:
        return False
    if tensor is not base and not (tensor.follows_gradient and tensor.link is None):
        return False
    if base.parent is not None or not base.layout.ndim or tensor.key_set | base.key_set != CPU:
        return False
    return base.value.work is None and same_layout(base.value.layout, base.layout)


cdef Tensor tracked_element(Tensor tensor, Py_ssize_t offset):
    """The element at `offset`, if it needs a gradient and nothing could tell. Or None."""
    cdef Tensor base = <Tensor>home_of(tensor)
    offset += tensor.offset
    if base.node is None or not is_at_hand(tensor, base, offset):
        return None
    if roles.view_copy.derivative is not of_read or not is_recording():
        return None
    cdef double number = (<double*>(base.value.data + offset))[0]
    cdef Node origin = <Node>base.node
    cdef int output = base.output
    cdef Read node = Read.__new__(Read)
    node.first, node.first_output, node.base, node.offset = origin, output, base.layout, offset
    if tensor is not base:
        lineage = Lineage.__new__(Lineage)
        (<Lineage>lineage).source = lineage_of(tensor)
        node.lineage = lineage
    return result_of(node, roles.view_copy, number)


cdef inline bint may_overwrite(Tensor tensor, Tensor base, Py_ssize_t offset) noexcept:
    if tensor.readonly or base.first_view != NULL or not is_at_hand(tensor, base, offset):
        return False
    if base.node is not None and (<Node>base.node).is_leaf or is_being_written(<PyObject*>base):
        return False
    return references(<PyObject*>base.value) == 1 and is_alone(base.value)


cdef bint wrote_tracked(Tensor tensor, Py_ssize_t offset, object source) except -1:
    """Store at `offset`, if the tensor or the source needs a gradient and nothing could tell."""
    cdef Tensor base = <Tensor>home_of(tensor)
    cdef double number
    cdef bint is_tracked = isinstance(source, Tensor) and (<Tensor>source).node is not None
    if base.node is None and not is_tracked or not read_double(source, &number):
        return False
    if roles.scatter.derivative is not of_write or not is_recording():
        return False
    offset += tensor.offset
    forget_views(base)
    if not may_overwrite(tensor, base, offset):
        return False
    cdef Node before = <Node>base.node
    cdef list layouts = before.layouts if type(before) is Write else None
    if layouts is None or layouts[0] is not base.layout:
        layouts = [base.layout]
    # Making the node can run a finalizer. Nothing after that can.
    cdef Write node = Write.__new__(Write)
    if base.node is not before or not may_overwrite(tensor, base, offset):
        return False
    if is_tracked:
        node.first, node.first_output = <Node>(<Tensor>source).node, (<Tensor>source).output
    node.second, node.second_output = before, base.output
    node.base, node.offset, node.layouts = base.layout, offset, layouts
    node.op, node.derivative = roles.scatter, <Derivative>of_write
    node.device, node.single = cpu, True
    hide_from_collector(node)
    (<double*>(base.value.data + offset))[0] = number
    base.node, base.output = node, 0
    return True
