"""The KEYFUSE_* environment variables, read once at import."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass

from fusers.cores import usable_cores

COMPILE_MODES = ("background", "wait", "never")
MAX_THREADS = 256


@dataclass
class Settings:
    check: bool
    compile: str
    compile_timeout: int  # seconds
    debug: int
    threads: int
    cache_dir: str | None
    cache_bytes: int


def _integer(name: str, low: int, high: int, default: int) -> int:
    text = os.environ.get(name, "").strip()
    if not text:
        return default
    if not (text.isdecimal() and len(text) < 20 and low <= int(text) <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, got {text!r}")
    return int(text)


def _from_environment() -> Settings:
    mode = os.environ.get("KEYFUSE_COMPILE", "").strip() or "background"
    if mode not in COMPILE_MODES:
        raise ValueError(f"KEYFUSE_COMPILE must be one of {', '.join(COMPILE_MODES)}, got {mode!r}")
    folder = os.environ.get("KEYFUSE_CACHE_DIR")
    return Settings(
        check=bool(_integer("KEYFUSE_CHECK", 0, 1, 0)),
        compile=mode,
        compile_timeout=_integer("KEYFUSE_COMPILE_TIMEOUT", 1, 86_400, 60),
        debug=_integer("KEYFUSE_DEBUG", 0, 3, 0),
        threads=_integer("KEYFUSE_NUM_THREADS", 1, MAX_THREADS, min(usable_cores(), MAX_THREADS)),
        # Absolute, so that the cache stays where it is when the program changes directory.
        cache_dir=os.path.abspath(os.path.expanduser(folder)) if folder else None,
        cache_bytes=_integer("KEYFUSE_CACHE_MB", 0, 1 << 20, 256) << 20,
    )


current = _from_environment()


def log(text: str) -> None:
    print(f"keyfuse: {text}", file=sys.stderr)
