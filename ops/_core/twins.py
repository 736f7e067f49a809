"""The functions that a door may hand straight to NumPy: see direct.pyx.

A function belongs here only if its operators give NumPy's very bits. A test compares the two ways.
"""

from __future__ import annotations

from typing import Any

import numpy

from ops._core.direct import Copying, Direct, Filling, InNumpy, Unchanged

_KINDS = {
    "opaque": """
        argmax argmin argsort bincount cumsum flatnonzero nonzero searchsorted sort take
        arange fft fft2 fftn ifft ifft2 ifftn irfft rfft cholesky det inv solve""",
    "dense": "dot matmul",
    "choice": "where",
    "small": "all any max min prod sum astype column_stack concatenate hstack roll stack vstack",
}
_KIND_OF = {name: kind for kind, names in _KINDS.items() for name in names.split()}
# NumPy's function of this name only calls the method.
_BY_METHOD = frozenset({"all", "any", "argmax", "argmin", "argsort", "max", "min", "prod", "sum"})
_OWN_FUNCTIONS = {
    "asarray": Unchanged(), "empty": Filling(None), "ones": Filling(1), "zeros": Filling(0),
}  # fmt: skip
_OWN_METHODS = {"copy": Copying()}


def direct_way(name: str, twin: Any, is_method: bool = False) -> Direct | None:
    if own := (_OWN_METHODS if is_method else _OWN_FUNCTIONS).get(name):
        return own
    if name not in _KIND_OF or twin is None or (is_method and name == "sort"):
        return None
    if is_method or name in _BY_METHOD:
        twin = getattr(numpy.ndarray, name)
    return InNumpy(twin, _KIND_OF[name])
