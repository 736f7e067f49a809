"""The kernel cache on disk. It is disposable: whatever is wrong with it counts as a miss.

An entry is a shared library followed by a SHA-256 of its key and its bytes, which is checked
before anything is loaded. The key covers the source and all that the machine code depends on.
"""

from __future__ import annotations

import contextlib
import ctypes
import hashlib
import os
import platform
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import platformdirs

from fusers.cpu.builder import FLAGS, HEADERS

_SEAL = hashlib.sha256().digest_size


def _processor() -> str:
    with contextlib.suppress(OSError):
        first = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
        return str(
            [line for line in first if line.startswith(("model", "flags", "Features", "CPU"))]
        )
    return platform.processor()


def _fingerprint() -> bytes:
    versions = [sys.version, metadata.version("numpy"), metadata.version("cython")]
    headers = [path.read_text() for path in sorted(HEADERS.glob("*.h"))]
    facts = [versions, headers, FLAGS, platform.machine(), _processor(), os.environ.get("CC")]
    return hashlib.sha256(repr(facts).encode()).digest()


def _open(path: Path) -> ctypes.CDLL:
    return ctypes.CDLL(os.fspath(path), os.RTLD_LAZY | os.RTLD_LOCAL)


class KernelCache:
    def __init__(self, folder: str | None) -> None:
        self.folder = Path(folder or platformdirs.user_cache_dir("keyfuse")).expanduser().absolute()
        self._fingerprint = _fingerprint()

    def _path(self, source: str) -> Path:
        return self.folder / f"{hashlib.sha256(self._fingerprint + source.encode()).hexdigest()}.so"

    def _is_private(self) -> bool:
        """Loading code from a folder that others can write to would let them run it as us."""
        status = self.folder.stat()
        return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022

    def load(self, source: str) -> ctypes.CDLL | None:
        path = self._path(source)
        with contextlib.suppress(OSError):
            entry = path.read_bytes()
            if self._is_private() and entry[-_SEAL:] == self._seal(path, entry[:-_SEAL]):
                return _open(path)
        return None

    def _seal(self, path: Path, binary: bytes) -> bytes:
        return hashlib.sha256(path.name.encode() + binary).digest()

    def store(self, source: str, binary: bytes) -> ctypes.CDLL:
        """Keep a library if the folder allows, and load it."""
        path = self._path(source)
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self._is_private():
                with tempfile.TemporaryDirectory(dir=self.folder, prefix="partial-") as scratch:
                    Path(scratch, path.name).write_bytes(binary + self._seal(path, binary))
                    os.replace(Path(scratch, path.name), path)
                return _open(path)
        with tempfile.TemporaryDirectory(prefix="keyfuse-") as scratch:
            Path(scratch, path.name).write_bytes(binary)
            return _open(Path(scratch, path.name))
