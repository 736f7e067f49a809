"""File descriptors that the program may close at any moment, as a daemon does with all of them.

The program's next file then gets the same number. So each use first checks that the number still
names the file that was opened, and keeps the GIL from the check to the use: the program needs
the GIL between closing one file and opening another. Nothing here waits on a descriptor.
"""

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING, PyBytes_FromStringAndSize
from libc.errno cimport EAGAIN, EBADF, errno
from posix cimport fcntl, unistd
from posix.stat cimport S_ISREG, S_ISSOCK, fstat, struct_stat

import os
import sys

cdef extern from *:
    """
    #include <dirent.h>
    #include <sys/socket.h>
    #ifdef __linux__
    #include <sys/syscall.h>
    #endif
    #ifndef MSG_NOSIGNAL
    #define MSG_NOSIGNAL 0
    #endif
    /* C libraries for old systems, such as conda's, lack the function. */
    #ifdef SYS_memfd_create
    #define anonymous_file() ((int)syscall(SYS_memfd_create, "keyfuse", 1))
    #else
    #define anonymous_file() (errno = ENOSYS, -1)
    #endif
    """
    int AF_UNIX, SOCK_STREAM, MSG_DONTWAIT, MSG_NOSIGNAL, F_DUPFD_CLOEXEC, O_CLOEXEC
    ctypedef struct DIR
    struct dirent:
        char* d_name
    DIR* opendir(const char* path) noexcept
    dirent* readdir(DIR* folder) noexcept
    int closedir(DIR* folder) noexcept
    int anonymous_file() noexcept
    int socketpair(int family, int kind, int protocol, int* ends) noexcept
    Py_ssize_t send(int number, const void* data, size_t length, int flags) noexcept
    Py_ssize_t recv(int number, void* data, size_t length, int flags) noexcept

cdef enum:
    # Below this are the standard streams, which the program writes to even after closing them.
    LOWEST = 3


cdef int fail(int code) except -1:
    raise OSError(code, os.strerror(code))


@cython.final
@cython.no_gc
cdef class File:
    """Once the program has closed it, each use raises OSError with EBADF."""

    cdef readonly int number
    cdef struct_stat status

    def __cinit__(self):
        self.number = -1

    def __dealloc__(self):
        self.close()

    def __enter__(self):
        return self

    def __exit__(self, kind, error, traceback, /):
        self.close()

    cdef int take(self, int number) noexcept:
        """Own a descriptor that has just been made. Returns `errno`, or 0."""
        if number < 0:
            return errno
        self.number = fcntl.fcntl(number, F_DUPFD_CLOEXEC, LOWEST)
        cdef int code = errno if self.number < 0 or fstat(self.number, &self.status) else 0
        unistd.close(number)
        return code

    cpdef bint is_open(self) noexcept:
        cdef struct_stat now
        return (
            self.number >= 0 and not fstat(self.number, &now)
            and now.st_ino == self.status.st_ino and now.st_dev == self.status.st_dev
        )

    cpdef void close(self) noexcept:
        if self.is_open():
            unistd.close(self.number)
        self.number = -1

    @property
    def stat(self):
        """As it was when the file was opened, without the times."""
        return os.stat_result((
            self.status.st_mode, self.status.st_ino, self.status.st_dev, self.status.st_nlink,
            self.status.st_uid, self.status.st_gid, self.status.st_size, 0, 0, 0,
        ))

    def read(self, Py_ssize_t most):
        """What can be had without waiting: nothing at the end, and None if more may come."""
        cdef bytes data = PyBytes_FromStringAndSize(NULL, most)
        cdef Py_ssize_t length
        if not self.is_open():
            fail(EBADF)
        if S_ISSOCK(self.status.st_mode):
            length = recv(self.number, PyBytes_AS_STRING(data), most, MSG_DONTWAIT)
        else:
            length = unistd.read(self.number, PyBytes_AS_STRING(data), most)
        if length < 0 and errno != EAGAIN:
            fail(errno)
        return None if length < 0 else data[:length]

    def write(self, bytes data not None):
        """Write all that can be written without waiting, and return the rest."""
        cdef const char* start = data
        cdef Py_ssize_t length, done = 0, total = len(data)
        while done < total:
            if not self.is_open():
                fail(EBADF)
            if S_ISSOCK(self.status.st_mode):
                # A program may have made SIGPIPE fatal.
                length = send(self.number, start + done, total - done, MSG_DONTWAIT | MSG_NOSIGNAL)
            else:
                length = unistd.write(self.number, start + done, total - done)
            if length < 0 and errno == EAGAIN and not S_ISREG(self.status.st_mode):
                break
            if length < 0:
                fail(errno)
            done += length
        return data[done:]


cdef File checked(File file, int code):
    if code:
        fail(code)
    return file


def open_file(path, int flags, int mode=0o600):
    cdef bytes name = os.fsencode(path)
    cdef File file = File()
    sys.audit("open", path, None, flags)
    return checked(file, file.take(fcntl.open(name, flags | fcntl.O_NONBLOCK | O_CLOEXEC, mode)))


def open_anonymous():
    cdef File file = File()
    return checked(file, file.take(anonymous_file()))


def open_sockets():
    """Two that are connected to each other."""
    cdef File first = File(), second = File()
    cdef int ends[2]
    if socketpair(AF_UNIX, SOCK_STREAM, 0, ends):
        fail(errno)
    cdef int first_code = first.take(ends[0]), second_code = second.take(ends[1])
    return checked(first, first_code), checked(second, second_code)


def names_in(path):
    """The names in a folder, or none if it cannot be read."""
    cdef bytes encoded = os.fsencode(path)
    cdef list names = []
    cdef dirent* entry
    cdef DIR* folder = opendir(encoded)
    if folder == NULL:
        return names
    try:
        while (entry := readdir(folder)) != NULL:
            names.append(<bytes>entry.d_name)
    finally:
        closedir(folder)
    return [os.fsdecode(name) for name in names if name not in (b".", b"..")]
