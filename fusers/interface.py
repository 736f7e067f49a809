"""Hands out the fusion handle of each device."""

import functools
import importlib

from fusers.common.handle import Fuser

# A device's package is imported when it is first needed, and provides `make_fuser(device)`.
_PACKAGES = {"cpu": "fusers.cpu"}


@functools.cache
def get_fuser(device: str) -> Fuser:
    package = _PACKAGES.get(device.partition(":")[0])
    if package is None:
        raise ValueError(f"there is no fuser for the device {device!r}")
    fuser: Fuser = importlib.import_module(package).make_fuser(device)
    return fuser
