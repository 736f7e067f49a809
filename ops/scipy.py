"""The modules of SciPy on tensors, as `ops` is NumPy's. docs/scipy.md has what differentiates."""

import sys as _sys
import typing as _typing

import scipy as _scipy

from ops._scipy import mirror as _mirror

# A package with no files: the finder makes its modules.
__path__: list[str] = []
_sys.meta_path.insert(0, _mirror.Finder())


def __getattr__(name: str) -> _typing.Any:
    return _mirror.attribute(globals(), name)


def __dir__() -> list[str]:
    return dir(_scipy)
