"""Arithmetic on single doubles that need a gradient, as a loop over elements is full of.

Each call makes the node that the Autograd key would, in the same place in the graph, but a *lean*
one: a single object, which holds the operands as numbers. In

    y = a[i] * x

the product's node has two doubles, and points to the read of `a[i]` and to the node of `x`.
Backward passes a double through it. Whoever wants more, as a hook or a second derivative does,
finds edges and saved tensors as in any other node, for it makes them when asked.
"""

cimport cython
from cpython.object cimport PyObject

from dispatch.autograd.spares cimport keep_spares
from dispatch.autograd.sums cimport Sums, double_tensor
from dispatch.autograd.node cimport (
    Derivative,
    Edge,
    Formula,
    formula_for,
    hide_from_collector,
    result_slot,
)
from dispatch.data.dtypes cimport BOOL, FLOAT64
from dispatch.data.scalars cimport scalar_code, scalar_data
from dispatch.layout cimport scalar_layouts
from dispatch.operators cimport guests
from dispatch.rules.pointwise cimport FROM_LITERAL, FROM_TENSOR, MAX_INPUTS, Form
from dispatch.state cimport AUTOGRAD, CPU, DEFAULTS, is_excluded, routed
from dispatch.storage cimport Value, cpu, scalar_value
from dispatch.tensor cimport wrap
from dispatch.tools.watch cimport watching
from fusers.common.handle cimport AGAIN, DONE, Fuser, counts, fuser_for
from fusers.common.key cimport is_supported

# The operators whose derivatives are spelt out here. Any other's own formulas are called.
cdef enum Rule:
    OTHER, ADD, SUBTRACT, MULTIPLY, DIVIDE, NEGATIVE, SQUARE

cdef dict rules = {}
cdef Layout DOUBLE = <Layout>scalar_layouts[FLOAT64]
cdef list ONE_DOUBLE = [DOUBLE]


def spell_out(*operators):
    """Name those of `Rule`, in its order. One that is given another derivative is no longer so."""
    for rule, op in enumerate(operators, ADD):
        rules[op.derivative] = rule


cdef bint is_recording() except -1:
    """Whether a call that needs a gradient would meet the default keys, and nothing else."""
    return not (guests or watching) and routed(CPU | AUTOGRAD) == DEFAULTS | CPU | AUTOGRAD


cdef bint read_double(object item, double* number) noexcept:
    """Whether it is a float, or a computed base of one double that is at no level."""
    if not isinstance(item, Tensor):
        if type(item) is float:
            number[0] = <double>item
        elif scalar_code(item) == FLOAT64:
            number[0] = (<double*>scalar_data(item))[0]
        else:
            return False
        return True
    cdef Tensor tensor = <Tensor>item
    if tensor.layout.ndim or tensor.layout.code != FLOAT64 or tensor.parent is not None:
        return False
    if tensor.key_set != CPU or tensor.value.work is not None:
        return False
    number[0] = (<double*>tensor.value.data)[0]
    return True


cdef Tensor result_of(Lean node, Operator op, double number):
    """Finish a node whose result is one double."""
    node.op, node.derivative = op, <Derivative>op.derivative
    node.device, node.layouts, node.single = cpu, ONE_DOUBLE, True
    hide_from_collector(node)
    cdef Tensor tensor = double_tensor(number)
    tensor.node = node
    tensor.scalar = tensor.readonly = True
    return tensor


cdef Tensor placed(double number, Node node, int output):
    """A saved double, as a derivative gets it."""
    cdef Tensor tensor = double_tensor(number)
    if watching or not is_excluded(AUTOGRAD):
        tensor.node, tensor.output = node, output
    return tensor


cdef int add_edge(list edges, Node node, int output, int position, Layout layout) except -1:
    if node is None:
        return 0
    cdef Edge edge = Edge.__new__(Edge)
    edge.node, edge.output, edge.position, edge.item = node, output, position, -1
    edge.layout = layout
    edges.append(edge)
    return 0


@cython.final
cdef class Arithmetic(Lean):
    """An elementwise operator on `x` and perhaps `y`. Edges go last argument first, so `y` has the
    first."""

    cdef double x, y, out
    # The one of them that was a Python number, if any, and its position.
    cdef object number
    cdef int number_at
    cdef Rule rule

    cdef list made_edges(self):
        edges = []
        add_edge(edges, self.first, self.first_output, 1, DOUBLE)
        add_edge(edges, self.second, self.second_output, 0, DOUBLE)
        return edges

    cdef object held(self, int slot):
        cdef int count = self.op.binder.count
        if slot > result_slot(count):
            return None if slot - count - 1 == self.number_at else DOUBLE
        if slot == result_slot(count):
            return placed(self.out, self, 0)
        if slot == self.number_at:
            return self.number
        if slot:
            return placed(self.y, self.first, self.first_output)
        return placed(self.x, self.second, self.second_output)

    cpdef release(self):
        """Refuse a second backward exactly if a node that had saved tensors would."""
        cdef Formula formula
        cdef int position, slot
        if self.rule == MULTIPLY:
            self.released = self.number_at < 0
        if ADD <= self.rule <= MULTIPLY:
            return
        for position in range(2):
            if (self.first if position else self.second) is not None:
                formula = formula_for(self.derivative, position)
                for slot in () if formula is None else formula.slots:
                    self.released |= slot <= self.op.binder.count and slot != self.number_at

    cdef inline double chained(self, double gradient, double partial, bint is_number) noexcept:
        if is_number and (partial == 0 or partial == 1):
            return gradient if partial else 0
        return gradient * partial if gradient else 0

    cdef bint passed_back(self, object given) except -1:
        cdef Sums sums = <Sums>given
        cdef double gradient
        if self.rule == OTHER or not sums.take_number(self, &gradient):
            return False
        cdef double by_x = gradient, by_y = gradient
        if self.rule == SUBTRACT:
            by_y = -gradient
        elif self.rule == MULTIPLY:
            by_x = self.chained(gradient, self.y, self.number_at == 1)
            by_y = self.chained(gradient, self.x, self.number_at == 0)
        elif self.rule == DIVIDE:
            by_x = self.chained(gradient, 1 / self.y, self.number_at == 1)
            by_y = self.chained(gradient, -self.out / self.y, False)
        elif self.rule == NEGATIVE:
            by_x = -gradient
        elif self.rule == SQUARE:
            by_x = self.chained(gradient, 2 * self.x, False)
        sums.send_number(self.first, self.first_output, by_y)
        sums.send_number(self.second, self.second_output, by_x)
        return True


keep_spares(Arithmetic)


cdef Value evaluated(Operator op, tuple args, double* operands):
    """By the loop that any tensor would get. None unless the result is a double or a boolean."""
    cdef double numbers[2 * MAX_INPUTS]
    cdef char* data[MAX_INPUTS]
    cdef PyObject* layouts[MAX_INPUTS]
    cdef Fuser fuser = fuser_for(cpu)
    cdef int place, outcome = AGAIN
    try:
        form = op.pointwise.form(args)
    except TypeError:
        return None
    if (<Form>form).code not in (FLOAT64, BOOL) or not is_supported(fuser, <Form>form, cpu):
        return None
    for place in range((<Form>form).count):
        layouts[place], data[place] = NULL, <char*>&numbers[2 * place]
        if (<Form>form).kinds[place] == FROM_TENSOR:
            data[place] = <char*>&operands[(<Form>form).positions[place]]
        elif (<Form>form).kinds[place] == FROM_LITERAL:
            data[place] = (<Value>(<Form>form).literals[place]).data
        elif not (<Form>form).pack_input(place, args, data[place]):
            return None
    cdef Value result = scalar_value((<Form>form).code)
    while outcome == AGAIN:
        outcome = fuser.run_now(<Form>form, data, layouts, result)
    return result if outcome == DONE else None


cdef object tracked_result(Operator op, tuple args):
    """`op.call(args)` for doubles of which one needs a gradient. Or None."""
    cdef double operands[2]
    cdef int position, number_at = -2, count = len(args)
    cdef bint is_tracked = False, has_scalar = False
    if count > 2 or op.pointwise is None or op.derivative is None:
        return None
    operands[1] = 0
    for position in range(count):
        arg = args[position]
        if type(arg) is int and -(1 << 30) < arg < 1 << 30:
            operands[position] = <double>arg
        elif not read_double(arg, &operands[position]):
            return None
        if isinstance(arg, Tensor):
            is_tracked |= (<Tensor>arg).node is not None
        elif type(arg) is int or type(arg) is float:
            number_at = position
        else:
            has_scalar = True
    if not (is_tracked and op.trusted and op.pointwise.gives_scalars and is_recording()):
        return None
    if op.custom:
        return None
    # From here on Python code may run, and write to an operand that is no scalar.
    cdef Node first = None, second = None
    cdef int first_output = 0, second_output = 0
    if isinstance(args[0], Tensor):
        second, second_output = <Node>(<Tensor>args[0]).node, (<Tensor>args[0]).output
    if count == 2 and isinstance(args[1], Tensor):
        first, first_output = <Node>(<Tensor>args[1]).node, (<Tensor>args[1]).output
    cdef Rule rule = <Rule><int>rules.get(op.derivative, OTHER)
    cdef double out, x = operands[0], y = operands[1]
    cdef Value value
    if ADD <= rule <= DIVIDE:
        out = x + y if rule == ADD else x - y if rule == SUBTRACT else (
            x * y if rule == MULTIPLY else x / y
        )
    else:
        typed = args
        if has_scalar:
            typed = (double_tensor(x), double_tensor(y))
        value = evaluated(op, typed, operands)
        if value is None:
            return None
        if value.layout.code == BOOL:
            counts.operators += 1
            return wrap(value, value.layout, True)
        out = (<double*>value.data)[0]
    counts.operators += 1
    cdef Arithmetic node = Arithmetic.__new__(Arithmetic)
    node.x, node.y, node.out, node.rule, node.number_at = x, y, out, rule, number_at
    if number_at >= 0:
        node.number = args[number_at]
    node.first, node.first_output = first, first_output
    node.second, node.second_output = second, second_output
    return result_of(node, op, out)
