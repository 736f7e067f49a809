"""Measures memory in bytes, whether keyfuse or NumPy allocated it."""

import tracemalloc


class Allocations:
    """After the block, `held` is what it left allocated and `peak` the most that it ever had."""

    def __enter__(self):
        tracemalloc.start()
        return self

    def __exit__(self, *error):
        self.held, self.peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()


def peak_of(action):
    with Allocations() as memory:
        action()
    return memory.peak
