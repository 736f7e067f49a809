"""Loads a shared library from bytes.

The process maps a private copy, never a file in the cache. So what runs is what was checked, a
noexec cache does not matter, and truncating an entry later cannot crash a process that uses it.
"""

from __future__ import annotations

import _ctypes
import contextlib
import ctypes
import itertools
import os
import weakref
from pathlib import Path

from fusers.common import files

_serials = itertools.count()


def _open(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path, os.RTLD_LAZY | os.RTLD_LOCAL)
    # A process has a limited number of mappings. Programs hold their library while they run.
    weakref.finalize(library, _ctypes.dlclose, library._handle).atexit = False
    return library


def _from_memory(binary: bytes) -> ctypes.CDLL:
    # The dynamic loader hands back whatever it has loaded under the same name, and descriptors
    # are reused. So each path is made unique by spelling a serial number in "./" and "/".
    spelling = f"{next(_serials):b}".replace("1", "./").replace("0", "/")
    with files.open_anonymous() as file:
        file.write(binary)
        library = _open(f"{os.path.realpath('/proc/self')}/fd/{spelling}{file.number}")
        if not file.is_open():
            raise OSError("the program closed the library's file while it was loaded")
        return library


def load_library(binary: bytes, scratch: Path) -> ctypes.CDLL:
    """Where memory cannot be loaded from, a file whose name starts with `scratch` is used."""
    with contextlib.suppress(OSError):
        return _from_memory(binary)
    path = f"{scratch}-{next(_serials)}.so"
    file = files.open_file(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    try:
        with file:
            file.write(binary)
        return _open(path)
    finally:
        os.unlink(path)
