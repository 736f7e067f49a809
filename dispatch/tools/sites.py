"""Which frames a report may name as the user's."""

import os
import sys
import types
from types import FrameType, ModuleType

_OURS = frozenset({"dispatch", "functionalize", "fusers", "ops"})
_STANDARD_LIBRARY = os.path.dirname(types.__file__) + os.sep


def _is_ours(name: object) -> bool:
    return isinstance(name, str) and name.partition(".")[0] in _OURS


def is_users_code(frame: FrameType) -> bool:
    """Not keyfuse's or Python's own. An installed package counts if it is the program, or if it
    works on tensors by importing `ops`: a call of any other is charged to its caller."""
    names, file = frame.f_globals, frame.f_code.co_filename
    package = str(names.get("__package__") or names.get("__name__")).partition(".")[0]
    if _is_ours(package) or file.startswith("<frozen "):
        return False
    if "site-packages" in file or "dist-packages" in file:
        main = str(getattr(sys.modules.get("__main__"), "__package__", "")).partition(".")[0]
        modules = [each for each in list(names.values()) if isinstance(each, ModuleType)]
        return package == main or any(_is_ours(vars(each).get("__name__")) for each in modules)
    return not file.startswith(_STANDARD_LIBRARY)
