"""The level of one `jvp`. A value has an inner tensor, its primal, and a tangent of that shape.

No operator has a second derivative rule for this. A result's tangent comes in one of three ways:

    elementwise     the Jacobian is diagonal, so the rule for backward serves, given the tangent
    linear          the operator itself, applied to the tangents
    any other       the transpose of its backward pass: see `Recording.transposed`
"""

cimport cython

from dispatch.autograd.node cimport Derivative, Formula, gradient_slot, layout_slot
from dispatch.data.dtypes cimport COMPLEX64, FLOAT16, is_number
from dispatch.kernels.transforming cimport (
    belongs,
    call_inner,
    enclosed,
    grafted,
    inner_arguments,
    inner_of,
    level_of,
    may_reuse,
    private,
)
from dispatch.layout cimport Layout, same_shape
from dispatch.levels cimport Level, Parts
from dispatch.operators cimport Operator, roles
from dispatch.state cimport AUTOGRAD, BUILT_IN, Keys
from dispatch.tensor cimport Tensor, from_array, snapshot
from dispatch.tools.timing cimport current_site

from dispatch.autograd import readers
from dispatch.autograd.calls import Origin, differentiating
from dispatch.autograd.node import cut, zeros
from dispatch.autograd.recording import Recording
from dispatch.kernels.transforming import pass_on_keys
from dispatch.operators import call_arranged
from dispatch.tools import trees

cdef dict followers = readers.followers


cdef inline Tensor tangent_of(Tensor tensor):
    return <Tensor>(<Parts>tensor.value.work).tangent


cdef inline bint is_inexact(object item) noexcept:
    return isinstance(item, Tensor) and (<Tensor>item).layout.code >= FLOAT16


cdef Tensor fitted(Tensor tangent, Layout layout):
    """Broadcast and cast, as the primal was."""
    if tangent.layout.code == layout.code and same_shape(tangent.layout, layout):
        return tangent
    return roles.convert.call((tangent, layout.compact()))


cdef Formula formula_of(Operator op, int position):
    """The formula for this argument alone, if there is one."""
    cdef Derivative derivative = <Derivative>op.derivative
    if derivative is None:
        return None
    if derivative.joint is not None:
        return derivative.joint if len(derivative.positions) == 1 else None
    return derivative.formulas[position]


cdef object evaluated(Operator op, Formula formula, tuple args, Tensor result, Tensor tangent):
    cdef int slot, count = len(args)
    parameters = []
    for slot in formula.slots:
        if slot <= count:
            item = result if slot == count else args[slot]
            parameters.append(snapshot(<Tensor>item) if isinstance(item, Tensor) else item)
        elif slot < gradient_slot(count):
            slot -= layout_slot(count, 0)
            item = result if slot == count else args[slot]
            parameters.append((<Tensor>item).layout if isinstance(item, Tensor) else None)
        else:
            parameters.append(late_parameter(op, slot, tangent, result.layout))
    return term_of(op, formula, parameters, tangent, result.layout)


def pushed(Operator op not None, int position, held, Tensor tangent not None, Layout layout):
    """What one operand's tangent adds to that of a real elementwise result, or None. `held` gives
    what the derivative's slots hold."""
    cdef Formula formula = formula_of(op, position)
    if formula is None:
        return None
    parameters = [
        held(slot) if slot < gradient_slot(op.binder.count)
        else late_parameter(op, slot, tangent, layout)
        for slot in formula.slots
    ]
    return term_of(op, formula, parameters, tangent, layout)


cdef object late_parameter(Operator op, int slot, Tensor tangent, Layout layout):
    if slot == gradient_slot(op.binder.count):
        return snapshot(fitted(tangent, layout))
    return (True,) * len((<Derivative>op.derivative).positions)


cdef Tensor term_of(Operator op, Formula formula, list parameters, Tensor tangent, Layout layout):
    found = formula.function(*parameters)
    if formula is (<Derivative>op.derivative).joint and isinstance(found, (tuple, list)):
        found = found[0]
    if not (found is None or is_number(found) or isinstance(found, Tensor)):
        found = from_array(found, tangent.place, False)
        found = found if found.ndim else found.item()
    if found is None or is_number(found) and found == 0:
        return None
    if not formula.is_partial:
        return found
    if is_number(found) and found == 1:
        return tangent
    if tangent.layout.code < layout.code:
        tangent = roles.convert.call((tangent, tangent.layout.compact(layout.code)))
    return roles.chain.call((tangent, found))


@cython.final
cdef class Dual(Level):
    cdef object follower

    def pair(self, Tensor primal not None, Tensor tangent not None):
        return enclosed(self, private(primal), snapshot(fitted(tangent, primal.layout)))

    def primal(self, Tensor tensor not None):
        if level_of(tensor) is not self:
            return private(tensor)
        cdef Tensor inner = snapshot(inner_of(tensor))
        inner.layout = tensor.layout.compact()
        inner.scalar = inner.readonly = tensor.scalar
        pass_on_keys(tensor, inner)
        return inner

    def tangent(self, Tensor tensor not None):
        """None for a tensor that has none at this level."""
        return snapshot(tangent_of(tensor)) if level_of(tensor) is self else None

    def own_tangent(self, item):
        """The very handle that lives as long as the value does, or None. It is not for use."""
        return tangent_of(<Tensor>item) if belongs(item, self) else None

    cdef object apply(self, object called, Keys keys, tuple args):
        result = self.computed(<Operator>called, keys, args)
        if not belongs(result, self):
            return result
        if self.follower is None and called in followers and inner_of(result).requires_grad:
            self.follower = followers[called]()
        return result if self.follower is None else self.follower(self, called, args, result)

    cdef object computed(self, Operator op, Keys keys, tuple args):
        cdef tuple primals = inner_arguments(self, args)
        if not keys & AUTOGRAD:
            return call_inner(op, primals, False)
        if op.pointwise is not None and self.is_diagonal(op, args):
            result = op.call(primals)
            if not is_inexact(result):
                return result
            if keys <= BUILT_IN:
                return self.elementwise(op, args, primals, result)
            token = differentiating.set(Origin(op, current_site()))
            try:
                return self.elementwise(op, args, primals, result)
            finally:
                differentiating.reset(token)
        groups = None if op.linear is None else op.linear(args)
        if groups is not None and self.is_covered(groups, args):
            return self.linear(op, args, primals, groups)
        return self.by_transposing(op, args, primals)

    cdef bint is_diagonal(self, Operator op, tuple args) except -1:
        """Whether each formula will give a tangent. One for complex values gives the transpose of
        a 2 x 2 block, and a user's may sum over the axes that were broadcast."""
        cdef int position
        cdef Formula formula
        if op.pointwise.form(args).code < FLOAT16:
            return True
        for position in range(len(args)):
            if belongs(args[position], self):
                formula = formula_of(op, position)
                if formula is None or not formula.is_partial and not is_plain(op, args, position):
                    return False
        return True

    cdef Tensor elementwise(self, Operator op, tuple args, tuple primals, Tensor result):
        cdef int position
        cdef Tensor total = None, term, tangent
        for position in range(len(args)):
            if not belongs(args[position], self):
                continue
            tangent = tangent_of(<Tensor>args[position])
            term = evaluated(op, formula_of(op, position), primals, result, tangent)
            if term is not None:
                total = term if total is None else roles.add.call((total, term))
        if total is None:
            total = zeros(result.layout, result.place)
        return enclosed(self, result, snapshot(fitted(total, result.layout)))

    cdef bint is_covered(self, tuple groups, tuple args) except -1:
        """Whether every argument that has a tangent is in one of the groups."""
        cdef int position
        for position in range(len(args)):
            if self.moves(args[position]) and not any([position in each for each in groups]):
                return False
        return True

    cdef bint moves(self, object arg) except -1:
        if type(arg) is tuple:
            return any([belongs(item, self) for item in <tuple>arg])
        return belongs(arg, self)

    cdef object tangents(self, object arg):
        if type(arg) is tuple:
            return tuple([self.tangents(item) for item in <tuple>arg])
        if belongs(arg, self):
            return tangent_of(<Tensor>arg)
        return zeros(arg.layout, (<Tensor>arg).place) if isinstance(arg, Tensor) else arg

    cdef object linear(self, Operator op, tuple args, tuple primals, tuple groups):
        cdef bint is_spent = len(groups) == 1 and 0 in groups[0] and may_reuse(op, self, args)
        cdef Tensor total = None, result = call_inner(op, primals, is_spent)
        if not is_inexact(result):
            return result
        for group in groups:
            if any([self.moves(args[position]) for position in group]):
                given = list(primals)
                for position in group:
                    given[position] = self.tangents(args[position])
                term = call_inner(op, tuple(given), is_spent)
                total = term if total is None else roles.add.call((total, term))
        return enclosed(self, result, fitted(total, result.layout))

    cdef object by_transposing(self, Operator op, tuple args, tuple primals):
        leaves, rebuild = trees.flatten(args)
        places = [place for place, leaf in enumerate(leaves) if belongs(leaf, self)]
        constants = trees.flatten(primals)[0]

        def call(*moving):
            given = list(constants)
            for place, each in zip(places, moving):
                given[place] = each
            return call_arranged(op, rebuild(given))

        recording = Recording("jvp", call, [constants[place] for place in places])
        try:
            push = recording.transposed()
        except Exception as error:
            error.add_note(
                "in forward mode, which needs the derivative of every result, whether it is used "
                "or not; reverse mode may do without"
            )
            raise
        tangents = push([tangent_of(<Tensor>leaves[place]) for place in places])
        return recording.structure([
            enclosed(self, private(<Tensor>each), snapshot(<Tensor>tangent)) if is_inexact(each)
            else each
            for each, tangent in zip(recording.outputs, tangents)
        ])

    def grafted(self, Tensor old, Tensor new):
        cdef Tensor result = enclosed(self, grafted(inner_of(old), new), snapshot(tangent_of(old)))
        if self.follower is not None:
            self.follower.pass_on(tangent_of(old), tangent_of(result))
        return result

    def cut(self, Tensor tensor):
        cdef Tensor inner = cut(inner_of(tensor))
        inner.layout = tensor.layout.compact()
        return inner


cdef bint is_plain(Operator op, tuple args, int position) except -1:
    cdef Layout own = (<Tensor>args[position]).layout
    if op.pointwise.form(args).code >= COMPLEX64:
        return False
    for arg in args:
        if isinstance(arg, Tensor) and (
            (<Tensor>arg).layout.code >= COMPLEX64
            or not op.trusted and arg.ndim and not same_shape((<Tensor>arg).layout, own)
        ):
            return False
    return True
