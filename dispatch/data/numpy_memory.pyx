"""Lets NumPy take large results from the pool, so that they too are spared their page faults."""

cimport numpy as cnp
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.stdlib cimport calloc, free, malloc
from libc.string cimport memcpy, strcpy

from dispatch.memory cimport Buffer, host_buffer, stop_tracing

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void* ctx
        void* (*malloc)(void*, size_t) noexcept nogil
        void* (*calloc)(void*, size_t, size_t) noexcept nogil
        void* (*realloc)(void*, void*, size_t) noexcept nogil
        void (*free)(void*, void*, size_t) noexcept nogil
    ctypedef struct PyDataMem_Handler:
        char name[127]
        unsigned char version
        PyDataMemAllocator allocator
    object PyDataMem_SetHandler(object handler)

cdef enum:
    POOLED = 1 << 16
    HEADER_ROOM = 64

# Lies just before each allocation. Without a buffer, the memory is from malloc.
cdef struct Header:
    PyObject* buffer
    size_t nbytes


cdef inline void* after(void* header, PyObject* buffer, size_t nbytes) noexcept nogil:
    if header == NULL:
        return NULL
    (<Header*>header)[0] = Header(buffer, nbytes)
    return <Header*>header + 1


cdef void* from_pool(size_t nbytes) noexcept with gil:
    cdef Buffer buffer
    try:
        buffer = host_buffer(nbytes + HEADER_ROOM)
    except MemoryError:
        return NULL
    stop_tracing(buffer)  # NumPy reports it to tracemalloc itself
    Py_INCREF(buffer)
    return after(buffer.data + HEADER_ROOM - sizeof(Header), <PyObject*>buffer, nbytes)


cdef void* allocate(void* context, size_t nbytes) noexcept nogil:
    if POOLED <= nbytes < <size_t>1 << 60:
        return from_pool(nbytes)
    return after(malloc(nbytes + sizeof(Header)), NULL, nbytes)


cdef void* allocate_zeros(void* context, size_t count, size_t size) noexcept nogil:
    return after(calloc(count * size + sizeof(Header), 1), NULL, count * size)


cdef void release(void* context, void* data, size_t nbytes) noexcept nogil:
    if data == NULL:
        return
    cdef Header* header = <Header*>data - 1
    if header.buffer == NULL:
        free(header)
    else:
        with gil:
            Py_XDECREF(header.buffer)


cdef void* resize(void* context, void* data, size_t nbytes) noexcept nogil:
    cdef void* moved = allocate(context, nbytes)
    if moved != NULL and data != NULL:
        memcpy(moved, data, min(nbytes, (<Header*>data - 1).nbytes))
        release(context, data, 0)
    return moved


cdef PyDataMem_Handler handler
strcpy(handler.name, b"keyfuse")
handler.version = 1
handler.allocator = PyDataMemAllocator(NULL, allocate, allocate_zeros, resize, release)
cdef object capsule = PyCapsule_New(&handler, b"mem_handler", NULL)


def use_pool():
    """Have NumPy allocate from the pool in the current context."""
    PyDataMem_SetHandler(capsule)
