"""Hands out the fusion handle of each device."""

import functools
import importlib

from dispatch.storage import register_device
from fusers.common.handle import Fuser

# A device's package is imported when it is first needed, and provides `make_fuser(device)`.
_PACKAGES = {"cpu": "fusers.cpu", "cuda": "fusers.cuda"}

register_device("cuda", lambda name: importlib.import_module(_PACKAGES["cuda"]).open_device(name))


@functools.cache
def get_fuser(device: str) -> Fuser:
    package = _PACKAGES.get(device.partition(":")[0])
    if package is None:
        raise ValueError(f"there is no fuser for the device {device!r}")
    fuser: Fuser = importlib.import_module(package).make_fuser(device)
    return fuser
