"""Keeps the program's signal handlers from running for a while. Ctrl-C is not held back.

A timer's handler that reads a pending tensor may take longer than the timer does, since it plans
and runs the work. The next signal would start the same work again inside it, and so on without end.
"""

from posix.signal cimport SA_SIGINFO, kill, sigaction, sigaction_t
from posix.unistd cimport getpid

from _signal import NSIG, default_int_handler, getsignal

cdef enum:
    MOST_SIGNALS = 129

cdef int holds = 0, count = min(NSIG, MOST_SIGNALS)
cdef sigaction_t replaced[MOST_SIGNALS]
cdef char is_held[MOST_SIGNALS]
cdef volatile char has_arrived[MOST_SIGNALS]


cdef void note_arrival(int number) noexcept nogil:
    has_arrived[number] = True


cdef int hold_signals() except -1:
    """Masking would not do: a signal may be delivered to any thread, such as one of BLAS's."""
    global holds
    cdef sigaction_t action
    cdef int number
    if not holds:
        for number in range(1, count):
            handler = getsignal(number)
            is_held[number] = callable(handler) and handler is not default_int_handler
        for number in range(1, count):
            if is_held[number]:
                sigaction(number, NULL, &replaced[number])
                action = replaced[number]
                action.sa_flags &= ~SA_SIGINFO
                action.sa_handler = note_arrival
                sigaction(number, &action, NULL)
    holds += 1
    return 0


cdef void release_signals() noexcept:
    global holds
    cdef sigaction_t action
    cdef int number
    holds -= 1
    for number in range(1, 0 if holds else count):
        if is_held[number]:
            sigaction(number, NULL, &action)
            # The program may have installed another handler meanwhile.
            if action.sa_handler == note_arrival:
                sigaction(number, &replaced[number], NULL)
            if has_arrived[number]:
                has_arrived[number] = False
                kill(getpid(), number)
