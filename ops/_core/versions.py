"""Which NumPy is installed. Where its releases differ, keyfuse follows that one."""

import numpy

NUMPY = tuple(map(int, numpy.__version__.split(".")[:2]))
