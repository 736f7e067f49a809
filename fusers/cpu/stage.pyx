"""The tile loop: walks part of one loop, running its program on a tile at a time.

A reduction's tree depends on (outer, reduced, inner) alone: never on tiles, threads or the tier.
"""

cimport cython
from libc.stdlib cimport free
from libc.string cimport memcpy, memset

from dispatch.layout cimport MAX_RANK
from fusers.cpu.program cimport move_tile, run_code, zeroed

cdef extern from *:
    void prefetch "__builtin_prefetch"(const void* address, int write, int locality) noexcept nogil

cdef enum:
    WIDE = 128  # from this many inner elements, rows are added up one by one
    WIDE_COLUMNS = 2048
    RUN = 16  # rows that are added in sequence
    WIDE_SPAN = 128
    GAP = 64


cpdef inline Py_ssize_t reduction_span(Py_ssize_t reduced, Py_ssize_t inner) noexcept:
    """How many rows one stage folds into each partial result."""
    return min(reduced, WIDE_SPAN if inner >= WIDE else CHUNK_SIZE // inner)


cpdef Py_ssize_t count_spans(Py_ssize_t reduced, Py_ssize_t inner) noexcept:
    return (reduced - 1) // reduction_span(reduced, inner) + 1


cdef Fold make_fold(int source, int slot, int itemsize, object folding) except *:
    combine, data, over_rows, mend, add_rows, join, in_order, parts = folding
    return Fold(
        source, slot, itemsize, <InnerLoop><size_t>combine, <void*><size_t>data,
        <RowFold><size_t>over_rows, <Mend><size_t>mend, <AddRows><size_t>add_rows,
        <Join><size_t>join, in_order, parts,
    )


cdef void set_split(Shape* shape, Py_ssize_t outer, Py_ssize_t reduced, Py_ssize_t inner) noexcept:
    shape.outer, shape.reduced, shape.inner = outer, reduced, inner
    shape.span = reduction_span(reduced, inner)
    shape.spans = count_spans(reduced, inner)
    shape.columns = (inner + WIDE_COLUMNS - 1) // WIDE_COLUMNS
    shape.units = outer * shape.spans * shape.columns
    shape.unit_size = shape.span * min(inner, WIDE_COLUMNS)


@cython.final
cdef class Stage:
    """`operands` are (slot, offset, strides, itemsize, reach, reads, writes), in register order.
    `folds` are (operand, slot, Folding)."""

    def __cinit__(self, routine, tuple dims, list operands, list folds, tuple split, bint by_rows):
        cdef Shape* shape = &self.shape
        cdef Operand* operand
        cdef int axis, place, ndim = len(dims)
        self.routine = routine
        shape.dims = <Py_ssize_t*>zeroed((len(operands) + 1) * ndim * sizeof(Py_ssize_t))
        shape.operands = <Operand*>zeroed(len(operands) * sizeof(Operand))
        shape.folds = <Fold*>zeroed(len(folds) * sizeof(Fold))
        shape.ndim, shape.operand_count, shape.fold_count = ndim, len(operands), len(folds)
        shape.by_rows, shape.widest = by_rows, routine.widest
        shape.in_place = by_rows and ndim > 1
        shape.outer, shape.reduced, shape.inner = split
        for axis in range(ndim):
            shape.dims[axis] = dims[axis]
        for place, (slot, offset, strides, itemsize, reach, reads, writes) in enumerate(operands):
            operand = &shape.operands[place]
            operand[0] = Operand(
                slot, itemsize, reach, reads, writes, offset, 0, shape.dims + (place + 1) * ndim
            )
            for axis in range(ndim):
                operand.strides[axis] = strides[axis]
            shape.in_place &= operand.reach != MOVED
        for place, (source, slot, folding) in enumerate(folds):
            itemsize = shape.operands[<int>source].itemsize
            shape.folds[place] = make_fold(source, slot, itemsize, folding)

    cdef list numbers(self):
        """The addresses of its lengths, strides and offsets."""
        cdef Shape* shape = &self.shape
        cdef int place
        found = [<size_t>&shape.outer, <size_t>&shape.reduced, <size_t>&shape.inner]
        for place in range((shape.operand_count + 1) * shape.ndim):
            found.append(<size_t>&shape.dims[place])
        for place in range(shape.operand_count):
            found.append(<size_t>&shape.operands[place].offset)
        return found

    cdef void measure(self) noexcept:
        """Work out all that follows from those numbers."""
        cdef Shape* shape = &self.shape
        cdef Operand* operand
        cdef int place, ndim = shape.ndim
        shape.units = shape.unit_size = 1
        for place in range(ndim):
            shape.units *= shape.dims[place]
        for place in range(shape.operand_count):
            operand = &shape.operands[place]
            if operand.reach == ROW and ndim > 1:
                operand.row_step = operand.strides[ndim - 2]
            elif operand.reach != FIXED:
                operand.row_step = shape.dims[ndim - 1] * operand.itemsize
        if shape.fold_count:
            set_split(shape, shape.outer, shape.reduced, shape.inner)

    def fetch_ahead(self, int slot, Py_ssize_t offset, int itemsize):
        if self.shape.ahead_count < 4:
            self.shape.ahead[self.shape.ahead_count] = Ahead(slot, itemsize, offset)
            self.shape.ahead_count += 1

    def __dealloc__(self):
        free(self.shape.dims)
        free(self.shape.operands)
        free(self.shape.folds)

    cdef bint note_run(self, char** addresses, int count) except -1:
        """Tell the routine how much work is coming, and with which scalars."""
        cdef const Operand* operand
        cdef int place
        scalars = {}
        for place in range(self.shape.operand_count):
            operand = &self.shape.operands[place]
            if operand.reach == FIXED and operand.slot < count:
                scalars[place] = (addresses[operand.slot] + operand.offset)[:operand.itemsize]
        return self.routine.note_run(self.shape.units * self.shape.unit_size, scalars)

    cdef Py_ssize_t scratch_bytes(self, const Code* code) noexcept:
        return chunks_at(&self.shape, code) + 2 * self.shape.fold_count * chunk_bytes(&self.shape)


# A lane's scratch has a tile for each register, then two chunks for each fold: one for its terms,
# and one to work in.
cdef inline Py_ssize_t tile_bytes(const Shape* shape, const Code* code) noexcept nogil:
    return code.tile * shape.widest + GAP


cdef inline Py_ssize_t chunks_at(const Shape* shape, const Code* code) noexcept nogil:
    return code.registers * tile_bytes(shape, code)


cdef inline Py_ssize_t chunk_bytes(const Shape* shape) noexcept nogil:
    return CHUNK_SIZE * shape.widest + GAP


cdef inline char* chunk_of(
    const Shape* shape, const Code* code, Lane* lane, int fold
) noexcept nogil:
    return lane.scratch + chunks_at(shape, code) + 2 * fold * chunk_bytes(shape)


cdef inline char* room_of(
    const Shape* shape, const Code* code, Lane* lane, int fold
) noexcept nogil:
    return chunk_of(shape, code, lane, fold) + chunk_bytes(shape)


cdef inline void fetch(
    const Ahead* ahead, Lane* lane, Py_ssize_t start, Py_ssize_t count
) noexcept nogil:
    cdef size_t line = <size_t>lane.slots[ahead.slot] + ahead.offset + start * ahead.itemsize
    cdef size_t stop = line + count * ahead.itemsize
    while line < stop:
        prefetch(<const void*>line, 0, 2)
        line += 64


cdef inline void next_rows(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t start, Py_ssize_t rows
) noexcept nogil:
    """Go on from a whole row to those below it, by stepping each register."""
    cdef Py_ssize_t row, count = shape.dims[shape.ndim - 1]
    cdef int place
    for row in range(rows):
        for place in range(shape.operand_count):
            lane.registers[place] += shape.operands[place].row_step
        for place in range(shape.ahead_count):
            fetch(&shape.ahead[place], lane, start + row * count, count)
        run_code(code, lane.registers, count)


cdef void produce(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t first, Py_ssize_t stop
) noexcept nogil:
    """Run the program on a range of the flattened loop."""
    cdef Py_ssize_t index[MAX_RANK]
    cdef Py_ssize_t count, rest, start = first
    cdef const Operand* operand
    cdef char* address
    cdef int axis, place, last = shape.ndim - 1
    cdef bint moves
    if not code.length:
        for place in range(shape.operand_count):
            if shape.operands[place].writes:
                break
        else:
            return
    while start < stop:
        count = min(stop - start, code.tile)
        if shape.by_rows:
            rest = start
            for axis in range(last, 0, -1):
                index[axis] = rest % shape.dims[axis]
                rest //= shape.dims[axis]
            index[0] = rest
            count = min(count, shape.dims[last] - index[last])
        moves = False
        for place in range(shape.operand_count):
            operand = &shape.operands[place]
            if operand.reach == FIXED:
                continue
            if operand.reach == CHUNK:
                address = chunk_of(shape, code, lane, operand.slot)
                lane.registers[place] = address + (start - first) * operand.itemsize
                continue
            address = lane.slots[operand.slot] + operand.offset
            if operand.reach == FLAT:
                lane.registers[place] = address + start * operand.itemsize
            elif operand.reach == ROW:
                for axis in range(shape.ndim):
                    address += index[axis] * operand.strides[axis]
                lane.registers[place] = address
            else:
                moves = moves or operand.writes
                if operand.reads:
                    move_tile(
                        lane.registers[place], address, operand.itemsize, shape.ndim, shape.dims,
                        operand.strides, start, count, False,
                    )
        for place in range(shape.ahead_count):
            fetch(&shape.ahead[place], lane, start, count)
        run_code(code, lane.registers, count)
        for place in range(shape.operand_count if moves else 0):
            operand = &shape.operands[place]
            if operand.reach == MOVED and operand.writes:
                move_tile(
                    lane.registers[place], lane.slots[operand.slot] + operand.offset,
                    operand.itemsize, shape.ndim, shape.dims, operand.strides, start, count, True,
                )
        start += count
        if shape.in_place and count == shape.dims[last]:
            rest = min((stop - start) // count, shape.dims[last - 1] - index[last - 1] - 1)
            next_rows(shape, code, lane, start, rest)
            start += rest * count


cdef inline char* source_of(
    const Shape* shape, const Code* code, Lane* lane, int fold, Py_ssize_t first
) noexcept nogil:
    """Where the values that `produce` has just made from `first` on can be read."""
    cdef const Operand* operand = &shape.operands[shape.folds[fold].source]
    if operand.reach == CHUNK:
        return chunk_of(shape, code, lane, fold)
    return lane.slots[operand.slot] + operand.offset + first * operand.itemsize


cdef inline void combine(
    const Fold* fold, char* left, char* right, char* total, Py_ssize_t count
) noexcept nogil:
    cdef char* args[3]
    cdef Py_ssize_t strides[3]
    args[0], args[1], args[2] = left, right, total
    strides[:] = [fold.itemsize, fold.itemsize, fold.itemsize]
    fold.combine(args, &count, strides, fold.data)


cdef inline char* result_of(
    const Shape* shape, const Fold* fold, Lane* lane, Py_ssize_t slab
) noexcept nogil:
    cdef int parts = fold.parts if shape.spans > 1 else 1
    return lane.slots[fold.slot] + slab * parts * shape.inner * fold.itemsize


cdef inline char* cleared_spare(
    const Shape* shape, const Fold* fold, char* total, Py_ssize_t nbytes
) noexcept nogil:
    """The second row of a partial sum, or NULL."""
    if fold.parts == 1 or shape.spans == 1:
        return NULL
    return <char*>memset(total + shape.inner * fold.itemsize, 0, nbytes)


cdef void fold_slab(
    const Fold* fold, char* source, Py_ssize_t rows, Py_ssize_t inner, char* target, char* room
) noexcept nogil:
    """Fold a contiguous (rows, inner) slab to one row, and leave the slab as it is."""
    cdef Py_ssize_t row, half, row_bytes = inner * fold.itemsize
    cdef char* args[3]
    cdef Py_ssize_t strides[3]
    if inner == 1:
        # A ufunc's loop reduces when its first operand is its result, with stride 0.
        memcpy(target, source, row_bytes)
        args[0], args[1], args[2] = target, source + row_bytes, target
        strides[0], strides[1], strides[2] = 0, row_bytes, 0
        rows -= 1
        if rows:
            fold.combine(args, &rows, strides, fold.data)
    elif fold.in_order or rows == 1:
        memcpy(target, source, row_bytes)
        for row in range(1, rows):
            combine(fold, target, source + row * row_bytes, target, inner)
    else:
        while rows > 2:
            half = rows // 2
            rows -= half
            combine(fold, source, source + rows * row_bytes, room, half * inner)
            if rows > half and source != room:
                memcpy(room + half * row_bytes, source + half * row_bytes, row_bytes)
            source = room
        combine(fold, source, source + row_bytes, target, inner)


cdef void reduce_narrow(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t unit, Py_ssize_t stop
) noexcept nogil:
    cdef Py_ssize_t row, rows, first, slab, slabs, row_bytes
    cdef const Fold* fold
    cdef char* source
    cdef char* total
    cdef char* spare
    cdef int place
    while unit < stop:
        row = unit % shape.spans * shape.span
        rows = min(shape.span, shape.reduced - row)
        slabs = min(stop - unit, CHUNK_SIZE // (rows * shape.inner)) if shape.spans == 1 else 1
        first = (unit // shape.spans * shape.reduced + row) * shape.inner
        produce(shape, code, lane, first, first + slabs * rows * shape.inner)
        for place in range(shape.fold_count):
            fold = &shape.folds[place]
            source = source_of(shape, code, lane, place, first)
            total, row_bytes = result_of(shape, fold, lane, unit), shape.inner * fold.itemsize
            if shape.inner == 1 and fold.over_rows != NULL:
                fold.over_rows(source, slabs, rows, total)
            else:
                for slab in range(slabs):
                    fold_slab(
                        fold, source + slab * rows * row_bytes, rows, shape.inner,
                        total + slab * row_bytes, room_of(shape, code, lane, place),
                    )
            if fold.mend != NULL:
                spare = cleared_spare(shape, fold, total, row_bytes)
                fold.mend(source, slabs, rows, row_bytes, total, spare)
        unit += slabs


cdef inline void take_rows(
    const Shape* shape, const Fold* fold, char* source, Py_ssize_t start, Py_ssize_t stop,
    Py_ssize_t rows, Py_ssize_t width, char* total, char* room,
) noexcept nogil:
    """Fold in some of `rows` rows, within one run. The room holds a subtotal, the huge part of a
    sum, and whether there is one."""
    cdef Py_ssize_t row, nbytes = width * fold.itemsize
    cdef char* subtotal = total if start < RUN else room
    cdef char* highs = room + WIDE_COLUMNS * fold.itemsize
    cdef char* has_highs = room + CHUNK_SIZE * fold.itemsize
    cdef char* spare
    if fold.add_rows != NULL:
        has_highs[0] = fold.add_rows(
            source, stop - start, nbytes, subtotal, not start % RUN, highs,
            start > 0 and has_highs[0],
        )
    else:
        for row in range(start, stop):
            if row % RUN:
                combine(fold, subtotal, source, subtotal, width)
            else:
                memcpy(subtotal, source, nbytes)
            source += nbytes
    if start >= RUN and (not stop % RUN or stop == rows):
        combine(fold, total, subtotal, total, width)
    if fold.add_rows != NULL and stop == rows:
        spare = cleared_spare(shape, fold, total, nbytes)
        if has_highs[0]:
            fold.join(highs, nbytes, total, spare)


cdef void reduce_wide(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t unit
) noexcept nogil:
    cdef Py_ssize_t column = unit % shape.columns * WIDE_COLUMNS, slab = unit // shape.columns
    cdef Py_ssize_t width = min(WIDE_COLUMNS, shape.inner - column)
    cdef Py_ssize_t top = slab % shape.spans * shape.span
    cdef Py_ssize_t row = 0, stop, first, rows = min(shape.span, shape.reduced - top)
    # Whole rows follow each other, so as many as fit a chunk and divide a run go together.
    cdef Py_ssize_t together = RUN if shape.columns == 1 else 1
    cdef const Fold* fold
    cdef char* source
    cdef char* total
    cdef char* room
    cdef int place
    while together * width > CHUNK_SIZE:
        together //= 2
    while row < rows:
        stop = min(row + together, rows)
        first = (slab // shape.spans * shape.reduced + top + row) * shape.inner + column
        produce(shape, code, lane, first, first + (stop - row) * width)
        for place in range(shape.fold_count):
            fold = &shape.folds[place]
            source = source_of(shape, code, lane, place, first)
            total = result_of(shape, fold, lane, slab) + column * fold.itemsize
            room = room_of(shape, code, lane, place)
            take_rows(shape, fold, source, row, stop, rows, width, total, room)
        row = stop


cdef void run_units(
    const Shape* shape, const Code* code, Lane* lane, Py_ssize_t start, Py_ssize_t stop
) noexcept nogil:
    cdef int place
    cdef const Operand* operand
    for place in range(code.registers):
        lane.registers[place] = lane.scratch + place * tile_bytes(shape, code)
    for place in range(shape.operand_count):
        operand = &shape.operands[place]
        if operand.reach == FIXED:
            lane.registers[place] = lane.slots[operand.slot] + operand.offset
    if not shape.fold_count:
        produce(shape, code, lane, start, stop)
    elif shape.inner < WIDE:
        reduce_narrow(shape, code, lane, start, stop)
    else:
        while start < stop:
            reduce_wide(shape, code, lane, start)
            start += 1
