"""The shape and dtype rule of elementwise operators."""

cimport cython
from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM

from dispatch.data.dtypes cimport DTYPE_COUNT, code_of, dtypes, pack
from dispatch.layout cimport broadcast
from dispatch.storage cimport Value, cpu
from dispatch.tensor cimport Tensor, from_number

from dispatch.rules.typed import type_cast, type_expression

cdef dict SOURCE_KINDS = {
    "tensor": FROM_TENSOR, "number": FROM_NUMBER, "literal": FROM_LITERAL, "term": FROM_TERM,
}
cdef Py_ssize_t forms_made = 0


@cython.final
cdef class Form:
    """An expression typed for one combination of operands, and how to fetch its inputs."""

    def __init__(self, typed, expression):
        global forms_made
        forms_made += 1
        self.serial = forms_made
        self.body = typed.body
        self.expression = expression
        self.code = code_of(typed.body.dtypes[typed.body.outputs[0]])
        self.deferrable = typed.deferrable and len(typed.sources) <= MAX_INPUTS
        self.count = len(typed.sources) if self.deferrable else 0
        self.literals = [None] * self.count
        for place, source in enumerate(typed.sources[:self.count]):
            self.kinds[place] = SOURCE_KINDS[source.kind]
            self.codes[place] = code_of(source.dtype)
            if source.kind != "literal":
                self.positions[place] = source.payload
                continue
            try:
                self.literals[place] = from_number(source.payload, self.codes[place], cpu).value
            except OverflowError:
                self.deferrable = False

    cdef bint pack_input(self, int place, tuple args, char* target) except -1:
        """Store a number input. False if it does not fit: NumPy then decides what that means."""
        if self.kinds[place] == FROM_NUMBER:
            number = args[self.positions[place]]
        else:
            number = self.expression.numbers(args)[self.positions[place]]
        try:
            pack(number, self.codes[place], target)
        except (OverflowError, TypeError):
            return False
        return True

    def inputs(self, tuple args):
        """For each input of the body, the tensor argument or the 0-d host value; or None."""
        cdef Value value
        inputs = []
        for place in range(self.count):
            if self.kinds[place] == FROM_TENSOR:
                inputs.append(args[self.positions[place]])
            elif self.kinds[place] == FROM_LITERAL:
                inputs.append(self.literals[place])
            else:
                value = from_number(0, self.codes[place], cpu).value
                if not self.pack_input(place, args, value.data):
                    return None
                inputs.append(value)
        return inputs if self.deferrable else None


@cython.final
cdef class Pointwise:
    """An operator's expression, with its forms so far."""

    def __init__(self, expression):
        self.expression = expression
        self.gives_scalars = expression.terms[len(expression.terms) - 1].name != "where"
        self.forms = {}

    cpdef Form form(self, tuple args):
        cdef uint64_t key = 0
        cdef int kind
        for arg in args:
            if isinstance(arg, Tensor):
                kind = (<Tensor>arg).layout.code
            elif type(arg) is float:
                kind = DTYPE_COUNT
            else:
                kind = DTYPE_COUNT + (1 if type(arg) is int else 2 if type(arg) is bool else 3)
            key = key << 5 | (kind + 1)
        if key == self.last_key and len(args) <= 12:
            return self.last_form
        lookup = key if len(args) <= 12 else repr(kinds_of(args))
        form = self.forms.get(lookup)
        if form is None:
            form = Form(type_expression(self.expression, kinds_of(args)), self.expression)
            self.forms[lookup] = form
        self.last_form = form
        self.last_key = key
        return form


cdef list kinds_of(tuple args):
    return [arg.dtype if isinstance(arg, Tensor) else type(arg) for arg in args]


cdef list cast_forms = [None] * (DTYPE_COUNT * DTYPE_COUNT)


cpdef Form cast_form(int source, int target):
    """The form that copies one operand, from one dtype code to another."""
    cdef int place = source * DTYPE_COUNT + target
    if cast_forms[place] is None:
        cast_forms[place] = Form(type_cast(dtypes[source], dtypes[target]), None)
    return <Form>cast_forms[place]


cpdef Layout result_layout(tuple args, int code):
    cdef PyObject* layouts[MAX_INPUTS]
    cdef PyObject* arg
    cdef int place, count = 0
    for place in range(len(args)):
        arg = PyTuple_GET_ITEM(args, place)
        if isinstance(<object>arg, Tensor):
            layouts[count] = <PyObject*>(<Tensor>arg).layout
            count += 1
    return broadcast(layouts, count, code)
