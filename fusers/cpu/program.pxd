cimport cython

cdef enum:
    MAX_STEP_OPERANDS = 256

ctypedef void (*InnerLoop)(char**, Py_ssize_t*, Py_ssize_t*, void*) noexcept nogil

cdef struct Step:
    InnerLoop loop
    void* data
    int count
    # Whether every operand is uniform, so that one element is enough.
    bint once
    Py_ssize_t* registers
    Py_ssize_t* strides

cdef struct Code:
    Step* steps
    int length
    # Registers are tiles: first the loop's operands, then temporaries up to `registers`.
    int operands, registers
    int tile


@cython.final
cdef class Program:
    cdef Code code
    cdef readonly bint is_generated
    # Whether it is one step, whose loop may be given any strides.
    cdef public bint takes_strides
    cdef object keep


cdef void* zeroed(size_t nbytes) except NULL
cdef void move_tile(
    char* tile, char* memory, int itemsize, int ndim, const Py_ssize_t* dims,
    const Py_ssize_t* strides, Py_ssize_t start, Py_ssize_t count, bint to_memory,
) noexcept nogil


cdef inline void run_code(const Code* code, char** registers, Py_ssize_t count) noexcept nogil:
    cdef char* args[MAX_STEP_OPERANDS]
    cdef Py_ssize_t length
    cdef const Step* step
    cdef int place, operand
    for place in range(code.length):
        step = &code.steps[place]
        for operand in range(step.count):
            args[operand] = registers[step.registers[operand]]
        length = 1 if step.once else count
        step.loop(args, &length, step.strides, step.data)
