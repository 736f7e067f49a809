"""Operators and their tables: the route of one call.

A set of keys is a 64-bit word. Each key has a slot, which is both its bit and its place in an
operator's table. For `x + x`, where `x` is on the CPU and needs a gradient:

                        InplaceOrView  Functionalize  Autograd  Fusion  Meta  CUDA  CPU
    x's keys                  .              .           1        .      .     .     1
    routed(...)               1              1           1        1      .     .     1
    add's mask                .              1           1        1      1     1     1
    both                      .              1           1        1      .     .     1

The highest key left is Functionalize. Its kernel gets the routed keys below its own (Autograd,
Fusion and CPU), and hands the call on by `dispatch` with those.

Users' keys have the slots above these seven, wherever they stand in the order. So `keys > BUILT_IN`
asks whether a set has a user's key, and only `highest` and `keys_below` know the order.
"""

cimport cython

from dispatch.data.scalars cimport returned_to_user
from dispatch.state cimport (
    AUTOGRAD,
    FUNCTIONALIZE,
    FUNCTIONALIZE_SLOT,
    TRACER,
    TRANSFORM,
    bits_of,
    highest,
    keys_below,
    make_guard,
    routed,
)

from dispatch.schemas.signatures import signature_of

cdef enum:
    # The lowest bit of a revision. No trace depends on the table of an operator that has never run.
    HAS_RUN = 1

cdef dict FUSED_ROLES = {
    "view_copy": VIEW_COPY, "scatter": SCATTER, "convert": CONVERT, "concatenate": CONCATENATE,
}


cdef inline Keys key_at(int slot) noexcept:
    return <Keys>1 << slot


cdef inline bint has_users_key(Keys keys) noexcept:
    return keys > BUILT_IN


cdef class Kernel:
    """A table entry. `call` gets the keys below its own, and every argument in order."""

    cdef object call(self, Operator op, Keys keys, tuple args):
        raise NotImplementedError

    def applies_to(self, op):
        """As a fallback: whether to run for `op`, or else fall through."""
        return True


@cython.final
cdef class Roles:
    """The operators that keys emit. Each takes its place by declaring `role=`."""


roles = Roles()
ROLES = roles


@cython.final
cdef class Operator:
    """A schema, its rules and a kernel for each key. `Library.define` makes one."""

    def __init__(self, str name, schema, bint takes_numbers, bint reduces, bint trusted):
        self.name = name
        self.trusted = trusted
        self.schema = schema
        self.is_view = schema.is_view
        self.is_mutable = schema.is_mutable
        self.binder = Binder(schema, takes_numbers, reduces)
        self.table = [None] * 64
        for position, argument in enumerate(schema.arguments):
            if argument.is_written:
                self.written |= <uint64_t>1 << <int>position
                self.target = position
        self.returns_one = [(each.type, each.is_list) for each in schema.returns] == [
            ("Tensor", False)
        ]
        self.returns_inexact_number = any([each.is_inexact_number for each in schema.returns])
        self.takes_any = any([each.type == "Any" for each in schema.arguments])

    def take_role(self, str role):
        if not hasattr(roles, role) or getattr(roles, role) is not None:
            raise ValueError(f"{self.name}: the role {role!r} is unknown or already taken")
        setattr(roles, role, self)
        self.role = FUSED_ROLES.get(role, NO_ROLE)

    @property
    def is_fusable(self):
        return self.pointwise is not None or self.reduction is not None or self.role != NO_ROLE

    def set_entry(self, int slot, Kernel kernel, bint specific):
        """Fill one slot of the table. With no kernel, the key falls through."""
        global table_changes
        cdef Keys bit = key_at(slot)
        table_changes += self.revision & HAS_RUN and not has_users_key(bit)
        self.revision += 2 * HAS_RUN
        self.mask &= ~bit
        self.custom &= ~bit
        self.specific &= ~bit
        self.table[slot] = kernel
        if kernel is not None:
            self.mask |= bit
            self.custom |= 0 if kernel.stock else bit
            self.specific |= bit if specific else 0

    def set_composite(self, Kernel kernel):
        global table_changes
        table_changes += self.revision & HAS_RUN
        self.composite = kernel

    def __call__(self, *args, **kwargs):
        try:
            args = self.binder.arrange(args, kwargs)
        except TypeError as error:
            blame(error, self.name)
            raise
        return returned_to_user(self.call(args))

    def redispatch(self, keys, /, *args, **kwargs):
        """Hand a call on to the highest of `keys`, ignoring the include and exclude sets."""
        cdef Keys carried
        try:
            # A kernel may hand on keyword-only arguments by position.
            if kwargs or len(args) != self.binder.count:
                args = self.binder.arrange(args, kwargs)
            args = self.binder.bind(args, &carried)
            return self.dispatch(bits_of((keys,)) | routed(0) & TRACER | carried & TRANSFORM, args)
        except Exception as error:
            blame(error, self.name)
            raise

    cdef object call(self, tuple args):
        cdef Keys keys
        try:
            args = self.binder.bind(args, &keys)
            return self.dispatch(routed(keys), args)
        except Exception as error:
            blame(error, self.name)
            raise

    @cython.boundscheck(False)
    @cython.wraparound(False)
    cdef object dispatch(self, Keys keys, tuple args):
        cdef Keys live = keys & self.mask
        if not live:
            raise RuntimeError("no back end is left on the route: its key was excluded or dropped")
        cdef int slot = highest(live)
        self.revision |= HAS_RUN
        if self.composite is not None and self.decomposes(keys, slot):
            return self.decompose(keys, args)
        # A back end is told which it is, since nothing lies below it.
        keys = key_at(slot) if key_at(slot) & BACKENDS else keys & keys_below[slot]
        return (<Kernel>self.table[slot]).call(self, keys, args)

    cdef bint decomposes(self, Keys keys, int slot) noexcept:
        """Whether the composite kernel runs now, in place of the entry of the key at `slot`."""
        cdef Keys key = key_at(slot)
        cdef Keys from_functionalize_down = FUNCTIONALIZE | keys_below[FUNCTIONALIZE_SLOT]
        # Users' keys above Functionalize see the operator whole, even after InplaceOrView.
        if not key & from_functionalize_down and has_users_key(keys & self.mask & ~<Keys>TRANSFORM):
            return False
        # Its own derivative is used in place of those of its parts.
        if self.derivative is not None and keys & (FUNCTIONALIZE if self.is_view else AUTOGRAD):
            return False
        # So does a key with a kernel for this very operator.
        if key & self.specific & ~<Keys>BACKENDS:
            return False
        cdef bint backend_has_kernel = (keys & BACKENDS & self.specific) != 0
        cdef bint needs_derivative = (keys & AUTOGRAD & ~self.specific) != 0
        if keys & TRANSFORM and self.batching is None and not self.is_view:
            return True
        return not backend_has_kernel or needs_derivative and self.derivative is None

    cdef object decompose(self, Keys keys, tuple args):
        """Lower keys get only the parts, but for those with a kernel for this very operator."""
        cdef Keys waiting = keys & self.specific & ~<Keys>BACKENDS
        if not waiting and self.derivative is not None and not self.is_view:
            with make_guard(0, AUTOGRAD, 0):
                return self.composite.call(self, keys, args)
        if not waiting:
            return self.composite.call(self, keys, args)
        cdef int slot = highest(waiting)
        # Autograd has not had its turn, and must get the parts once the call is handed on.
        keys &= keys_below[slot] | (AUTOGRAD & ~waiting)
        return (<Kernel>self.table[slot]).call(self, keys, args)

    @property
    def __signature__(self):
        return signature_of(self.schema)

    def __repr__(self):
        return f"<operator {self.name}>"


cdef void blame(object error, str name):
    """Put the innermost operator's name on an error, once. With no name, leave it for good."""
    if hasattr(error, "__operator__"):
        return
    error.__operator__ = name
    if name is None:
        return
    short = name.rpartition("::")[2].partition(".")[0]
    plain = type(error).__str__ is BaseException.__str__ and len(error.args) == 1
    if plain and type(error.args[0]) is str:
        if not error.args[0].startswith((short + ":", name)):
            error.args = (f"{name}: {error.args[0]}",)
    elif short not in str(error):
        error.add_note(f"in the operator {name}")


def count_guests(int change):
    """A trace may have been made by shortcuts, with no call of the guest's operator."""
    global guests, table_changes
    table_changes += 1
    guests += change


def call_arranged(Operator op not None, tuple args):
    """Call with every argument in order, keyword-only ones too."""
    return op.call(args)


def dispatch_arranged(Operator op not None, Keys keys, tuple args):
    """Redispatch arguments that a kernel has been given, or that are just like them."""
    return op.dispatch(keys, args)
