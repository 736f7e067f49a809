"""How many cores this process may use."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator

_CGROUPS = "/sys/fs/cgroup"


def _read(path: str) -> str:
    with open(path, "rb") as file:
        return os.fsdecode(file.read())


def _groups() -> Iterator[str]:
    """The folders of our control groups and of all above them, whose quotas bind us too.

    A container often has its own group mounted at the top, so some of these do not exist.
    """
    with contextlib.suppress(OSError, ValueError):
        for line in _read("/proc/self/cgroup").splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                top = f"{_CGROUPS}/cpu" if controllers else _CGROUPS
                parts = path.rstrip("/").split("/")
                yield from (top + "/".join(parts[: depth + 1]) for depth in range(len(parts)))


def _quotas() -> Iterator[int]:
    for group in _groups():
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            # No quota is spelt "max" or "-1".
            with contextlib.suppress(OSError, ValueError):
                quota, period = map(int, " ".join(_read(f"{group}/{n}") for n in names).split())
                if quota > 0 and period > 0:
                    yield math.ceil(quota / period)


def core_limits() -> dict[str, int]:
    """Each limit that is set, by its source."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    limits = {"CPU affinity": cores or 1, "container quota": min(_quotas(), default=0)}
    # It is not our variable, so a bad value is ignored. A list gives the count for each nesting.
    with contextlib.suppress(ValueError):
        limits["OMP_NUM_THREADS"] = int(os.environ.get("OMP_NUM_THREADS", "").partition(",")[0])
    return {source: count for source, count in limits.items() if count > 0}


def usable_cores() -> int:
    return min(core_limits().values())
