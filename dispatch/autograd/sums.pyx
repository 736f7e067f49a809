"""Adds up the gradients that reach each result, during one backward pass."""

cimport cython

from dispatch.autograd.node cimport is_plain_double
from dispatch.data.dtypes cimport FLOAT64
from dispatch.layout cimport same_shape, scalar_layouts
from dispatch.operators cimport roles
from dispatch.storage cimport Value, scalar_value
from dispatch.tensor cimport from_array, snapshot, wrap

cdef size_t passes = 0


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

    cdef int add(self, object gradient, Layout layout) except -1:
        self.as_tensor()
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

    cdef int add_number(self, double number) except -1:
        if self.as_number():
            self.number += number
        elif self.dense is None and self.parts is None:
            self.number, self.is_number = number, True
        else:
            self.add(double_tensor(number), <Layout>scalar_layouts[FLOAT64])
        return 0

    cdef bint as_number(self) noexcept:
        """Whether the sum so far is one plain double. If so, it is now in `number`."""
        if self.parts is None and is_plain_double(self.dense, &self.number):
            self.dense, self.is_number = None, True
        return self.is_number

    cdef int as_tensor(self) except -1:
        if self.is_number:
            self.dense, self.is_number = double_tensor(self.number), False
        return 0

    cdef Tensor take(self, Layout layout):
        self.as_tensor()
        dense, parts = self.dense, self.parts
        self.dense = self.parts = None
        self.held = 0
        if parts is None:
            return dense
        cdef Tensor total = (<Sparse>parts[0]).total(dense, parts, layout)
        return total if total is dense else snapshot(total)


@cython.final
cdef class Sums:
    """The totals of one backward pass. The sum of doubles for a lean node stays in that node, under
    the number of the pass, until anything else is added to it."""

    def __init__(self, set useless not None):
        global passes
        passes += 1
        self.serial, self.totals, self.useless = passes, {}, useless

    cdef Total total_for(self, Node node, int output):
        found = self.totals.get(node)
        if found is None and len(node.layouts) != 1:
            found = self.totals[node] = [Total.__new__(Total) for _ in node.layouts]
        elif found is None:
            found = self.totals[node] = Total.__new__(Total)
            if isinstance(node, Lean):
                (<Total>found).is_number = self.take_own(<Lean>node, &(<Total>found).number)
                (<Lean>node).is_listed = True
        return <Total>(found if type(found) is Total else (<list>found)[output])

    cdef bint is_wanted(self, Node node) except -1:
        return node is not None and not (self.useless and node in self.useless)

    cdef int send(self, Edge edge, object gradient) except -1:
        if gradient is None:
            return 0
        if not isinstance(gradient, Tensor) and not isinstance(gradient, Sparse):
            gradient = from_array(gradient, edge.node.device, False)
        return self.total_for(edge.node, edge.output).add(gradient, edge.layout)

    cdef int send_number(self, Node node, int output, double number) except -1:
        if not self.is_wanted(node):
            return 0
        if isinstance(node, Lean) and not (<Lean>node).is_listed:
            if (<Lean>node).summed_by == self.serial:
                (<Lean>node).sum += number
                return 0
            if not (<Lean>node).summed_by:
                (<Lean>node).summed_by, (<Lean>node).sum = self.serial, number
                return 0
            (<Lean>node).is_listed = True
        return self.total_for(node, output).add_number(number)

    cdef bint take_own(self, Lean node, double* number) noexcept:
        if node.summed_by != self.serial:
            return False
        node.summed_by, number[0] = 0, node.sum
        return True

    cdef bint take_number(self, Lean node, double* number) except -1:
        """Take out a node's total, if it has one that is a plain double."""
        if self.take_own(node, number):
            return True
        cdef Total total = self.totals.get(node)
        if total is None or not total.as_number():
            return False
        number[0] = total.number
        del self.totals[node]
        return True

    cdef list take(self, Node node):
        """Take out the total of each of a node's results. None if it has been sent nothing."""
        if isinstance(node, Lean) and (<Lean>node).summed_by == self.serial:
            self.total_for(node, 0)
        found = self.totals.pop(node, None)
        return [found] if type(found) is Total else found


def summed(list gradients not None, Layout layout not None):
    """The total of some gradients for one tensor. It empties the list."""
    cdef Total total = Total.__new__(Total)
    while gradients:
        total.add(gradients.pop(), layout)
    return total.take(layout)


cdef Tensor double_tensor(double number):
    cdef Value value = scalar_value(FLOAT64)
    (<double*>value.data)[0] = number
    return wrap(value, value.layout)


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
