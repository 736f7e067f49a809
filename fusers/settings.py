"""The KEYFUSE_* environment variables, read once at import."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass

COMPILE_MODES = ("background", "wait", "never")
MAX_THREADS = 256


@dataclass
class Settings:
    compile: str
    debug: int
    threads: int
    cache_dir: str | None


def _integer(name: str, low: int, high: int) -> int | None:
    text = os.environ.get(name, "").strip()
    if not text:
        return None
    if not (text.isdecimal() and low <= int(text) <= high):
        raise ValueError(f"{name} must be a whole number from {low} to {high}, got {text!r}")
    return int(text)


def _usable_cpus() -> int:
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cpus or 1, MAX_THREADS)


def _from_environment() -> Settings:
    mode = os.environ.get("KEYFUSE_COMPILE", "").strip() or "background"
    if mode not in COMPILE_MODES:
        raise ValueError(f"KEYFUSE_COMPILE must be one of {', '.join(COMPILE_MODES)}, got {mode!r}")
    return Settings(
        compile=mode,
        debug=_integer("KEYFUSE_DEBUG", 0, 3) or 0,
        threads=_integer("KEYFUSE_NUM_THREADS", 1, MAX_THREADS) or _usable_cpus(),
        cache_dir=os.environ.get("KEYFUSE_CACHE_DIR") or None,
    )


current = _from_environment()


def log(text: str) -> None:
    print(f"keyfuse: {text}", file=sys.stderr)
