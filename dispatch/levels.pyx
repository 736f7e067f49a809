"""The stack of transforms that are under way, and the values that belong to one.

Each call of `vmap` or `jvp` opens a *level*, as does `grad` inside one of those. A value of that
level has no memory. It has `Parts`: an inner tensor, which may belong to an outer level in turn.

    vmap(grad(f))(xs)       f sees    x: Tape  ->  Batch  ->  xs, with the batch axis first
    grad(vmap(f))(xs)       f sees    x: Batch ->  xs, on the ordinary backward graph

A tensor with such a value brings the Transform key to each call. The key lies below Functionalize,
so it gets pure operators, and a write simply gives a tensor a value of some level. It hands the
call to the deepest level among the arguments, which calls operators on the inner tensors. All other
arguments are constants to that level.

Once its level has closed, a value stands for its inner tensor, unless it is one sample of a batch.
"""

cimport cython

from contextvars import ContextVar

from dispatch.tools.watch import watcher

cdef object variable = ContextVar("keyfuse_level", default=None)


class BatchError(RuntimeError):
    """Under `vmap`, the samples of a batch would have had to go different ways."""

    # The level whose samples could go their ways one at a time, if any.
    level = None

    def __reduce__(self):
        return BatchError, self.args


cdef class Level:
    """It is open inside its `with` block. A later level is deeper."""

    def __enter__(self):
        global newest_depth
        # The odd depths are those of tapes.
        newest_depth += 2
        self.depth = newest_depth
        return self.open_inside(innermost())

    def open_inside(self, Level outer):
        """Open it at the depth that it has, so that its values count again if it had closed."""
        global open_levels
        self.outer, self.watcher = outer, watcher()
        self.token = variable.set(self)
        self.is_open = True
        open_levels += 1
        return self

    def __exit__(self, kind, error, traceback, /):
        global open_levels
        self.close_tape()
        self.is_open = False
        open_levels -= 1
        variable.reset(self.token)
        self.outer = self.watcher = self.token = None

    def close_tape(self):
        if self.tape is not None:
            self.tape.is_open = False
            self.tape = None

    def attach_tape(self, Level tape not None):
        """Open a level just inside this one, which closes with it."""
        tape.depth, tape.watcher, tape.is_open = self.depth + 1, self.watcher, True
        self.tape = tape

    cdef object apply(self, object op, Keys keys, tuple args):
        """Run a pure operator. `keys` has Autograd if derivatives are wanted."""
        raise NotImplementedError

    def grafted(self, old, new):
        """A tensor with the value of `new`, which has no derivatives, and those of `old`."""
        raise NotImplementedError

    def cut(self, tensor):
        """A tensor of this level with no derivatives, at any level."""
        raise NotImplementedError

    def leaving(self, str way):
        """A value is about to be `way`: "read", "stored" in an older tensor or in "shared" memory,
        or "used" after the level has closed. This raises unless its inner tensor can stand for it.
        """

    def refuse_memory(self):
        self.leaving("read")
        raise RuntimeError(
            "a tensor inside a transform has no memory of its own; use .detach() for its values"
        )


@cython.final
@cython.freelist(32)
cdef class Parts:
    pass


cpdef Level innermost():
    """The open level that this thread entered last, or None."""
    if not open_levels:
        return None
    cdef Level level = variable.get()
    return level if level is not None and level.is_open else None


def open_stack():
    """This thread's open levels, outermost first."""
    cdef Level level = innermost()
    found = []
    while level is not None:
        found.append(level)
        level = level.outer
    return found[::-1]
