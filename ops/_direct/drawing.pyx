"""Draws by NumPy's own generators. The commonest from a RandomState are made here, from its bits:
NumPy has promised never to change those streams, and its methods are slow to start."""

cimport cython
from cpython.pycapsule cimport PyCapsule_GetPointer
from libc.math cimport fabs
from libc.stdint cimport int64_t, uint32_t

from dispatch.data.dtypes cimport FLOAT64, INT64, is_number
from dispatch.data.scalars cimport scalar_code
from dispatch.layout cimport Layout, scalar_layouts
from dispatch.levels cimport open_levels
from dispatch.state cimport leading_zeros
from dispatch.storage cimport Value, allocate, cpu
from dispatch.tensor cimport Tensor, wrap
from ops._core.direct cimport (
    Direct,
    Operands,
    call_quietly,
    declined,
    for_numpy,
    from_numpy,
    options_for_numpy,
)
from ops._core.geometry cimport flat, is_integer, whole_number
from ops._direct.making cimport c_layout
from ops._direct.nested cimport from_nested
from ops._direct.places cimport computes, copy_of, is_computed, is_unseen

from numpy.random import RandomState

from dispatch.tools import draws

cdef extern from "numpy/random/bitgen.h":
    ctypedef struct bitgen_t:
        void* state
        uint32_t (*next_uint32)(void* state) noexcept nogil
        double (*next_double)(void* state) noexcept nogil

cdef enum:
    LARGEST = 1 << 30
    # The GIL is held.
    MOST_DRAWN = 1 << 14

cdef list open_blocks = draws.open_blocks


cdef Layout layout_for(object size):
    """That of so many integers; of one for None. None if it is unusual or large."""
    cdef Layout layout = <Layout>scalar_layouts[INT64] if size is None else c_layout(size, INT64)
    return layout if layout is not None and layout.size <= MOST_DRAWN else None


cdef object result_of(Value value):
    return wrap(value, value.layout) if value.layout.ndim else (<int64_t*>value.data)[0]


cdef inline uint32_t up_to(bitgen_t* generator, uint32_t most) noexcept:
    """Bits are drawn until they are no more than `most`. For 0, none are."""
    cdef uint32_t drawn = 0, mask = <size_t>-1 >> leading_zeros(most | 1)
    while most:
        drawn = generator.next_uint32(generator.state) & mask
        if drawn <= most:
            break
    return drawn


cdef object integers(object source, Py_ssize_t low, Py_ssize_t high, object size):
    """`randint`. None if the bounds are large, or leave nothing to draw."""
    cdef Layout layout = layout_for(size)
    if layout is None or not -LARGEST < low < high < LARGEST:
        return None
    cdef Value value = allocate(cpu, layout)
    cdef Py_ssize_t place
    bits = source._bit_generator
    cdef bitgen_t* generator = <bitgen_t*>PyCapsule_GetPointer(bits.capsule, "BitGenerator")
    with bits.lock:
        for place in range(layout.size):
            (<int64_t*>value.data)[place] = low + up_to(generator, high - low - 1)
    return result_of(value)


cdef object new_order(object source, Py_ssize_t count):
    """`permutation(count)`."""
    if type(source) is not RandomState:
        return from_numpy(source.permutation(count))
    cdef Value value = allocate(cpu, flat(count, INT64))
    cdef int64_t* order = <int64_t*>value.data
    cdef Py_ssize_t place, other
    for place in range(count):
        order[place] = place
    bits = source._bit_generator
    cdef bitgen_t* generator = <bitgen_t*>PyCapsule_GetPointer(bits.capsule, "BitGenerator")
    with bits.lock:
        for place in range(count - 1, 0, -1):
            other = up_to(generator, place)
            order[place], order[other] = order[other], order[place]
    return wrap(value, value.layout)


cdef object permutation(object source, object x):
    """Of a count, or of a tensor's rows. None if they are many, or none."""
    cdef Py_ssize_t count = whole_number(x) if is_integer(x) else 0
    if computes(x) and (<Tensor>x).layout.ndim and (<Tensor>x).layout.size:
        count = (<Tensor>x).layout.dims[0]
    if not 0 < count <= MOST_DRAWN:
        return None
    order = new_order(source, count)
    return x[order] if isinstance(x, Tensor) else order


cdef object shuffle(object source, object x):
    """True, or None if nothing was drawn."""
    if type(x) is list:
        source.shuffle(x)
        return True
    if not isinstance(x, Tensor) or (<Tensor>x).readonly or (<Tensor>x).layout.overlaps_itself():
        return None
    rows = permutation(source, x)
    if rows is None:
        return None
    x[...] = rows
    return True


cdef Value distribution(object chances, Py_ssize_t count):
    """The running total of `count` chances, scaled to end at 1. None unless they plainly do."""
    cdef Value value
    cdef Py_ssize_t place
    cdef double total = 0
    if not isinstance(chances, Tensor):
        value = from_nested(chances, FLOAT64)
    elif computes(chances) and is_computed(chances):
        value = copy_of(<Tensor>chances, (<Tensor>chances).layout.compact())
    else:
        return None
    if value is None or value.layout.code != FLOAT64:
        return None
    if value.layout.ndim != 1 or value.layout.size != count:
        return None
    cdef double* totals = <double*>value.data
    for place in range(count):
        if not totals[place] >= 0:
            return None
        total += totals[place]
        totals[place] = total
    # NumPy allows 1.5e-8, of a sum that it takes more carefully.
    if not fabs(total - 1) < 1e-9:
        return None
    for place in range(count):
        totals[place] /= total
    return value


cdef object weighted(object source, Py_ssize_t count, object size, object chances):
    """`choice(count, size, p=chances)`, or None."""
    cdef Layout layout = layout_for(size)
    cdef Value running = distribution(chances, count) if count <= MOST_DRAWN else None
    if layout is None or running is None:
        return None
    cdef Value value = allocate(cpu, layout)
    cdef Py_ssize_t place, low, high
    cdef double drawn
    bits = source._bit_generator
    cdef bitgen_t* generator = <bitgen_t*>PyCapsule_GetPointer(bits.capsule, "BitGenerator")
    with bits.lock:
        for place in range(layout.size):
            drawn, low, high = generator.next_double(generator.state), 0, count
            while low < high:
                if drawn < (<double*>running.data)[(low + high) // 2]:
                    high = (low + high) // 2
                else:
                    low = (low + high) // 2 + 1
            (<int64_t*>value.data)[place] = low
    return result_of(value)


cdef object legacy_choice(object source, a, size=None, replace=True, p=None):
    cdef Py_ssize_t count
    if is_integer(a):
        count = whole_number(a)
    elif isinstance(a, Tensor) and (<Tensor>a).layout.ndim == 1 and computes(a):
        count = (<Tensor>a).layout.size
    else:
        return None
    if replace is not True:
        return None
    places = integers(source, 0, count, size) if p is None else weighted(source, count, size, p)
    return a[places] if places is not None and isinstance(a, Tensor) else places


cdef object legacy_randint(object source, low, high=None, size=None):
    if not (is_integer(low) and (high is None or is_integer(high))):
        return None
    if high is None:
        return integers(source, 0, whole_number(low), size)
    return integers(source, whole_number(low), whole_number(high), size)


cdef list bound(tuple args, dict options, tuple names, list defaults):
    """The arguments in the order of `names`. None if the call has any other, or lacks the first."""
    cdef Py_ssize_t place, named = 0
    if not 0 < len(args) <= len(names):
        return None
    defaults[:len(args)] = args
    for place in range(len(args), len(names) if options else 0):
        if names[place] in options:
            defaults[place] = options[names[place]]
            named += 1
    return defaults if not options or named == len(options) else None


cdef tuple with_population(tuple args):
    """The arguments, if the first is a count, or numbers, which become a tensor. Else None."""
    if not args or is_integer(args[0]) or isinstance(args[0], Tensor):
        return args or None
    items = args[0]
    if type(items) is range and items.start == 0 and items.step == 1 and items:
        items = list(items) if items.stop <= MOST_DRAWN else None
    cdef Value value = from_nested(items, -1)
    return None if value is None else (wrap(value, value.layout), *args[1:])


cdef bint are_small_numbers(tuple args) noexcept:
    """Whether a generator would do nothing with them that sets a floating-point flag in NumPy."""
    for arg in args:
        if type(arg) is not int and scalar_code(arg) != INT64:
            if not (isinstance(arg, float) and -1e100 < <double>arg < 1e100):
                return False
    return True


@cython.final
cdef class Drawing(Direct):
    """A method of a generator. With no `source`, the first argument has it."""

    cdef str name
    cdef object source, method
    cdef bint is_randint, is_choice, is_permutation, is_shuffle

    def __init__(self, str name, source=None):
        self.name, self.source = name, source
        self.method = None if source is None else getattr(source, name)
        self.is_randint, self.is_choice = name == "randint", name == "choice"
        self.is_permutation, self.is_shuffle = name == "permutation", name == "shuffle"

    cdef object attempt(self, tuple args, dict options):
        source = self.source
        if source is None:
            source, args = getattr(args[0], "_source", None) if args else None, args[1:]
        # Under `vmap`, a draw with no tensor among its arguments still differs by sample.
        if source is None or open_levels or not is_unseen() or open_blocks and draws.recordings():
            return None
        if self.is_shuffle:
            return shuffle(source, args[0]) if len(args) == 1 and not options else None
        if self.is_choice or self.is_permutation:
            args = with_population(args)
            if args is None:
                return None
        if self.is_permutation and len(args) == 1 and not options:
            result = permutation(source, args[0])
            if result is not None:
                return result
        if (self.is_randint or self.is_choice) and type(source) is RandomState:
            result = self.from_bits(source, args, options)
            if result is not None:
                return result
        method = getattr(source, self.name) if self.method is None else self.method
        # A draw that fails has drawn nothing, so the whole route can raise the same error.
        if not options and are_small_numbers(args):
            try:
                result = method(*args)
            except Exception:
                return None
        else:
            result = in_numpy(method, args, options)
        return result if is_number(result) else from_numpy(result)

    cdef object from_bits(self, object source, tuple args, dict options):
        if self.is_randint:
            given = bound(args, options, ("low", "high", "size"), [None, None, None])
            return given and legacy_randint(source, given[0], given[1], given[2])
        given = bound(args, options, ("a", "size", "replace", "p"), [None, None, True, None])
        return given and legacy_choice(source, given[0], given[1], given[2], given[3])


cdef object in_numpy(object method, tuple args, dict options):
    cdef Operands operands = Operands(True, <Py_ssize_t>1 << 62, 1)
    arrays, named = for_numpy(args, &operands, 3), options_for_numpy(options, &operands)
    if arrays is declined or named is declined or options and "out" in options:
        return declined
    return call_quietly(method, arrays, named)
