"""The kernel cache on disk. It is disposable: whatever is wrong with it counts as a miss.

An entry is machine code followed by a SHA-256 of its name and its bytes. The name is a hash of
the key, which must hold the source and all else that the machine code depends on.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
import stat
import time
from pathlib import Path
from typing import Literal

from fusers import settings
from fusers.common import files

_SEAL = hashlib.sha256().digest_size
_LARGEST_ENTRY = 1 << 26
# The folder may be one that holds other things too, and those are never touched.
_OURS = re.compile(r"[0-9a-f]{64}\.(so|cubin|[0-9a-f]{16}\.partial)")
_ABANDONED_SECONDS = 600


def _is_private(status: os.stat_result) -> bool:
    """Loading code that others can write would let them run it as us."""
    return status.st_uid in (0, os.geteuid()) and not status.st_mode & 0o022


def _default_folder() -> str:
    """A checkout can be built and run where nothing can be installed."""
    try:
        import platformdirs
    except ImportError:
        return os.path.expanduser("~/.cache/keyfuse")
    return platformdirs.user_cache_dir("keyfuse")


def _seal(path: Path, binary: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + binary).digest()


class KernelCache:
    def __init__(self, kind: Literal["so", "cubin"] = "so") -> None:
        self._kind = kind
        self.folder = Path(settings.current.cache_dir or _default_folder())

    def _path(self, key: str) -> Path:
        return self.folder / f"{hashlib.sha256(key.encode()).hexdigest()}.{self._kind}"

    def refusal(self) -> str | None:
        """Why the folder must not be used, if it must not."""
        with contextlib.suppress(OSError):
            status = self.folder.stat()
            if stat.S_ISDIR(status.st_mode) and not _is_private(status):
                return (
                    f"other users can write to {self.folder}; own it and chmod go-w it, "
                    "or set KEYFUSE_CACHE_DIR"
                )
        return None

    def load(self, key: str) -> bytes | None:
        """The bytes stored under a key, if they are here and intact."""
        path = self._path(key)
        if self.refusal():
            return None
        try:
            with files.open_file(path, os.O_RDONLY) as file:
                # The open file is what counts: its folder could have been swapped meanwhile.
                status = file.stat
                if not (stat.S_ISREG(status.st_mode) and _is_private(status)):
                    return None
                entry = file.read(min(status.st_size, _LARGEST_ENTRY)) or b""
        except OSError:
            return None
        if entry[-_SEAL:] != _seal(path, entry[:-_SEAL]):
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return entry[:-_SEAL]

    def store(self, key: str, binary: bytes) -> None:
        """Keep some bytes, if the folder allows."""
        path = self._path(key)
        partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
        try:
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if self.refusal():
                return
            # Room is made first, which also helps when the disk is full.
            room = settings.current.cache_bytes - len(binary) - _SEAL
            self.shrink(max(room, 0))
            if room >= 0:
                flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL
                with files.open_file(partial, flags, 0o644) as file:
                    file.write(binary + _seal(path, binary))
                os.replace(partial, path)
        except OSError as error:
            if settings.current.debug:
                settings.log(f"the kernel cache cannot be written: {error}")
        finally:
            with contextlib.suppress(OSError):
                partial.unlink()

    def entries(self) -> list[tuple[Path, os.stat_result]]:
        """Our files, most recently used first."""
        found = []
        for name in filter(_OURS.fullmatch, files.names_in(self.folder)):
            with contextlib.suppress(OSError):
                found.append((self.folder / name, os.lstat(self.folder / name)))
        return sorted(found, key=lambda entry: entry[1].st_mtime_ns, reverse=True)

    def shrink(self, limit: int) -> None:
        """Keep the most recently used `limit` bytes, and drop what dead writers have left."""
        kept, long_ago = 0, time.time() - _ABANDONED_SECONDS
        for path, status in self.entries():
            abandoned = path.suffix == ".partial" and status.st_mtime < long_ago
            kept += 0 if abandoned else status.st_size
            if abandoned or kept > limit or not limit:
                with contextlib.suppress(OSError):
                    path.unlink()
