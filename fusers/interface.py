"""Hands out the fusion handle of each device."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dispatch.tools.lazy import LazyModule
    from fusers.common.handle import Fuser

_packages: dict[str, LazyModule] = {}


def register_fuser(kind: str, package: LazyModule) -> None:
    """`package.make_fuser(device)` is called when a device of this kind first needs its fuser."""
    _packages[kind] = package


@functools.cache
def get_fuser(device: str) -> Fuser:
    package = _packages.get(device.partition(":")[0])
    if package is None:
        raise ValueError(f"there is no fuser for the device {device!r}")
    fuser: Fuser = package.make_fuser(device)
    return fuser
