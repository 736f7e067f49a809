"""Buffers, and the bounded pool that spares host memory its page faults."""

cimport cython
from libc.stdint cimport uintptr_t
from libc.stdlib cimport free, malloc
from posix.mman cimport MAP_ANONYMOUS, MAP_FAILED, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap

from dispatch.state cimport leading_zeros

cdef extern from *:
    """
    #include <sys/mman.h>
    #ifdef MADV_HUGEPAGE
    #define ask_for_huge_pages(start, length) madvise(start, length, MADV_HUGEPAGE)
    #else
    #define ask_for_huge_pages(start, length) 0
    #endif
    #ifdef __SANITIZE_ADDRESS__
    #include <sanitizer/asan_interface.h>
    #else
    #define ASAN_POISON_MEMORY_REGION(start, length) ((void)0)
    #define ASAN_UNPOISON_MEMORY_REGION(start, length) ((void)0)
    #endif
    """
    # The pool would hide overruns and late uses from AddressSanitizer.
    void forbid "ASAN_POISON_MEMORY_REGION"(void* start, size_t length) noexcept
    void permit "ASAN_UNPOISON_MEMORY_REGION"(void* start, size_t length) noexcept
    int ask_for_huge_pages(void* start, size_t length) noexcept
    int PyTraceMalloc_Track(unsigned int domain, uintptr_t address, size_t size) noexcept
    int PyTraceMalloc_Untrack(unsigned int domain, uintptr_t address) noexcept

cdef enum:
    LINE = 64
    PAGE = 4096
    HUGE_PAGE = 1 << 21
    MAPPED = 1 << 22  # blocks from this size come straight from the system
    UNTOUCHED = 1 << 26  # below this, filling a pooled block is worth the pages that it may waste
    STAGGERED = 1 << 16
    CLASSES = 512
    POOL_LIMIT = 1 << 29
    POOL_SLACK = 1 << 24
    TRACE_DOMAIN = 0x6b66

# The GIL guards all of this. A free block's first bytes point to the next of its class.
cdef char* free_blocks[CLASSES]
cdef size_t pooled = 0, in_use = 0, peak = 0, stagger = 0


cdef inline int class_of(size_t nbytes) noexcept:
    """Eight sizes to each power of two."""
    cdef int shift = 60 - leading_zeros(nbytes - 1)
    return shift * 8 + <int>((nbytes - 1) >> shift) - 8


cdef inline size_t capacity_of(int size_class) noexcept:
    return <size_t>(9 + size_class % 8) << (size_class // 8)


cdef inline size_t margin_of(size_t capacity) noexcept:
    """Room to align and stagger a buffer. It also keeps buffers from touching, which NumPy's
    loops can take for overlap, and then leave their vector path and round differently."""
    if capacity >= MAPPED:
        return HUGE_PAGE + 2 * PAGE
    return PAGE + 2 * LINE if capacity >= STAGGERED else 2 * LINE


cdef void give_back(char* block, size_t capacity) noexcept:
    permit(block, capacity + margin_of(capacity))
    if capacity >= MAPPED:
        munmap(block, capacity + margin_of(capacity))
    else:
        free(block)


cdef void shrink_pool(size_t limit) noexcept:
    global pooled
    cdef int size_class = CLASSES - 1
    cdef char* block
    while pooled > limit:
        block = free_blocks[size_class]
        if block == NULL:
            size_class -= 1
            continue
        free_blocks[size_class] = (<char**>block)[0]
        pooled -= capacity_of(size_class)
        give_back(block, capacity_of(size_class))


cdef char* new_block(size_t capacity) noexcept:
    cdef size_t length = capacity + margin_of(capacity)
    if capacity < MAPPED:
        return <char*>malloc(length)
    cdef int access = PROT_READ | PROT_WRITE
    cdef void* block = mmap(NULL, length, access, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)
    if block == MAP_FAILED:
        return NULL
    # Not the margin: a huge page there would be mostly waste.
    ask_for_huge_pages(aligned(<char*>block, HUGE_PAGE), capacity)
    return <char*>block


cdef inline char* aligned(char* address, size_t boundary) noexcept:
    return <char*>((<uintptr_t>address + boundary - 1) & ~(boundary - 1))


cdef char* take_block(int size_class, bint is_fresh) noexcept:
    global pooled, in_use, peak
    cdef size_t capacity = capacity_of(size_class)
    cdef char* block = NULL if is_fresh else free_blocks[size_class]
    if block != NULL:
        free_blocks[size_class] = (<char**>block)[0]
        pooled -= capacity
    else:
        # The pool may not lift the process much above what the program itself has needed.
        shrink_pool(max(peak, in_use + capacity) - (in_use + capacity) + POOL_SLACK)
        block = new_block(capacity)
        if block == NULL:
            shrink_pool(0)
            block = new_block(capacity)
        if block == NULL:
            return NULL
    in_use += capacity
    peak = max(peak, in_use)
    return block


@cython.final
@cython.no_gc
@cython.freelist(64)
cdef class Buffer:
    """A block of memory on some device. `shared` means that others may read or write it."""

    def __dealloc__(self):
        global pooled, in_use
        if self.block == NULL:
            return
        cdef size_t capacity = capacity_of(self.size_class)
        in_use -= capacity
        if capacity >= STAGGERED:
            stop_tracing(self)
        if capacity > POOL_LIMIT:
            give_back(self.block, capacity)
            return
        shrink_pool(POOL_LIMIT - capacity)
        forbid(self.data, self.nbytes)
        permit(self.block, sizeof(char*))
        (<char**>self.block)[0] = free_blocks[self.size_class]
        free_blocks[self.size_class] = self.block
        pooled += capacity

    @property
    def address(self):
        return <uintptr_t>self.data


cdef Buffer host_buffer(Py_ssize_t nbytes):
    return new_buffer(nbytes, False)


cdef Buffer untouched_buffer(Py_ssize_t nbytes):
    """Zeros that take memory only where they are written. None if that would save little."""
    return new_buffer(nbytes, True) if nbytes >= UNTOUCHED else None


cdef inline Buffer new_buffer(Py_ssize_t nbytes, bint is_fresh):
    global stagger
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.nbytes = nbytes
    if nbytes <= <Py_ssize_t>sizeof(buffer.room):
        buffer.data = <char*>buffer.room
        return buffer
    buffer.size_class = class_of(nbytes)
    buffer.block = take_block(buffer.size_class, is_fresh)
    if buffer.block == NULL:
        raise MemoryError(f"unable to allocate {nbytes:,} bytes")
    cdef size_t capacity = capacity_of(buffer.size_class)
    buffer.data = aligned(buffer.block, HUGE_PAGE if capacity >= MAPPED else LINE)
    if capacity >= STAGGERED:
        # Operands that all start at the same place in a page fight over the same cache sets.
        stagger = (stagger + 9 * LINE) % PAGE
        buffer.data += stagger
        PyTraceMalloc_Track(TRACE_DOMAIN, <uintptr_t>buffer.block, nbytes)
    forbid(buffer.block, capacity + margin_of(capacity))
    permit(buffer.data, nbytes)
    return buffer


cdef void stop_tracing(Buffer buffer) noexcept:
    PyTraceMalloc_Untrack(TRACE_DOMAIN, <uintptr_t>buffer.block)


cpdef Buffer foreign_buffer(object owner, size_t address, Py_ssize_t nbytes, bint shared):
    """Memory that lives as long as `owner` does."""
    cdef Buffer buffer = Buffer.__new__(Buffer)
    buffer.owner = owner
    buffer.data = <char*>address
    buffer.nbytes = nbytes
    # Nothing tells when such sharing ends, so it is a loan that never comes back.
    buffer.shared = buffer.loans = shared
    return buffer


def pool_usage():
    """Bytes of host memory in live buffers, and bytes kept for reuse."""
    return in_use, pooled


def empty_pool():
    """Return the memory kept for reuse to the system."""
    global peak
    shrink_pool(0)
    peak = in_use
