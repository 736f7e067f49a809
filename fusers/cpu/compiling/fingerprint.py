"""All that a compiled loop depends on, besides its source."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
import os
import platform
import sys

import numpy

from fusers.cpu.compiling.builder import FLAGS, HEADERS


def processor() -> list[bytes]:
    """The lines that describe the first processor, without those that vary, such as its speed."""
    wanted = (b"vendor", b"cpu family", b"model", b"flags", b"Features", b"CPU", b"isa")
    with contextlib.suppress(OSError), open("/proc/cpuinfo", "rb") as lines:
        return [line for line in itertools.takewhile(bytes.strip, lines) if line.startswith(wanted)]
    return []


def fingerprint() -> str:
    ours = [path.read_bytes() for path in sorted([*HEADERS.glob("*.h"), *HEADERS.rglob("*.py")])]
    machine = [platform.machine(), processor() or platform.node()]
    facts = [sys.version, numpy.__version__, ours, FLAGS, machine, os.environ.get("CC")]
    return hashlib.sha256(repr(facts).encode()).hexdigest()
