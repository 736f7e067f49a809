"""Chooses the modules to redirect, as they are imported, and loads them with their edits."""

from __future__ import annotations

import ast
import functools
import importlib.util
import multiprocessing.spawn
import os
import site
import sys
import sysconfig
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from zipimport import zipimporter

from ops._redirect import rewriting
from ops._redirect.extensions import ExtensionLoader

# keyfuse computes with these.
_NEEDED = frozenset({"dispatch", "functionalize", "fusers", "numpy", "ops", "scipy"})
# A spawned process imports the program's script under this name.
_SCRIPT = "__keyfuse_main__"
_LOADERS = (SourceFileLoader, zipimporter, ExtensionFileLoader)


def compiled(source: bytes | str, path: str, jit: bool, is_program: bool = False) -> CodeType:
    tree = rewriting.rewritten(ast.parse(source, path), jit, is_program)
    return compile(tree, path, "exec", dont_inherit=True)


@functools.cache
def _edition() -> int:
    """It changes whenever the edits could."""
    folder = Path(__file__).parent
    return zlib.crc32(b"".join((folder / x).read_bytes() for x in ("mirrors.py", "rewriting.py")))


class _Loader(SourceFileLoader):
    """It keeps its bytecode under a name of its own, and neither reads nor writes Python's."""

    jit = is_program = False

    def source_to_code(self, data: Any, path: Any, *_: Any, **__: Any) -> CodeType:  # type: ignore[override]
        return compiled(data, path, self.jit)

    def _own(self, path: str) -> str:
        if not path.endswith(".pyc") or path != importlib.util.cache_from_source(self.path):
            return path
        return f"{path.removesuffix('.pyc')}.keyfuse-{_edition():x}{'-jit' * self.jit}.pyc"

    def get_data(self, path: str) -> bytes:
        return super().get_data(self._own(path))

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        super().set_data(self._own(path), data, _mode=_mode)


class ScriptLoader(SourceFileLoader):
    """As under `python`, a script's bytecode is not kept."""

    is_program = True

    def __init__(self, name: str, path: str, jit: bool) -> None:
        super().__init__(name, path)
        self.jit = jit

    def get_code(self, fullname: str) -> CodeType:
        return compiled(self.get_data(self.path), self.path, self.jit, self.is_program)


class _ZipLoader(zipimporter):
    jit = is_program = False

    def get_code(self, fullname: str) -> CodeType:
        code, source = super().get_code(fullname), self.get_source(fullname)
        return code if source is None else compiled(source, code.co_filename, self.jit)


def _is_installed(folder: str) -> bool:
    homes = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return any(Path(folder).is_relative_to(os.path.realpath(home)) for home in homes)


@dataclass
class Program:
    """Its own modules come from its folder, or from one that it has added to `sys.path`."""

    folder: str
    jit: bool = False
    script: str | None = None
    inherited: set[str] = field(default_factory=lambda: set(map(os.path.realpath, sys.path)))

    def owns(self, spec: ModuleSpec) -> bool:
        depth = spec.name.count(".") + (spec.submodule_search_locations is not None)
        parents = Path(os.path.abspath(str(spec.origin))).parents
        if depth >= len(parents):
            return False
        root = os.path.realpath(parents[depth])
        if root == os.path.realpath(self.folder):
            return True
        is_added = root not in self.inherited and root in map(os.path.realpath, map(str, sys.path))
        return is_added and not _is_installed(root)


@dataclass(eq=False)
class Finder:
    """It lets the other finders find a module, and then changes its loader."""

    # Whether to compile each one's loops.
    packages: dict[str, bool] = field(default_factory=dict)
    program: Program | None = None

    def _package_of(self, name: str) -> str:
        while name and name not in self.packages:
            name = name.rpartition(".")[0]
        return name

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, program = self._package_of(name), self.program
        if name == _SCRIPT and program and program.script:
            script = ScriptLoader(name, program.script, program.jit)
            return importlib.util.spec_from_file_location(name, program.script, loader=script)
        if not (package or program) or name.partition(".")[0] in _NEEDED:
            return None
        later = [
            x for x in sys.meta_path[sys.meta_path.index(self) + 1 :] if hasattr(x, "find_spec")
        ]
        spec = next(filter(None, (each.find_spec(name, path, target) for each in later)), None)
        if spec is None or type(spec.loader) not in _LOADERS:
            return spec
        is_own = program is not None and program.owns(spec)
        if (package or is_own) and isinstance(spec.loader, ExtensionFileLoader):
            spec.loader = ExtensionLoader(spec.loader.name, spec.loader.path)
        elif package or is_own:
            old: Any = spec.loader
            loader: Any = (
                _ZipLoader(os.path.join(old.archive, old.prefix))
                if isinstance(old, zipimporter)
                else _Loader(old.name, old.path)
            )
            loader.jit = self.packages.get(package, False) or bool(
                is_own and program and program.jit
            )
            spec.loader = loader
        return spec

    def __reduce__(self) -> tuple[Any, ...]:
        return _inherit, (self.packages, self.program)


@functools.cache
def installed() -> Finder:
    """The one finder. A process that `multiprocessing` spawns is sent it before anything else."""
    finder, prepared = Finder(), multiprocessing.spawn.get_preparation_data

    def preparation_data(name: str) -> dict[str, Any]:
        data = {**prepared(name), "keyfuse": finder}
        if finder.program and finder.program.script and data.pop("init_main_from_path", None):
            data["init_main_from_name"] = _SCRIPT
        return data

    multiprocessing.spawn.get_preparation_data = preparation_data
    sys.meta_path.insert(0, finder)
    return finder


def _inherit(packages: dict[str, bool], program: Program | None) -> None:
    finder = installed()
    finder.packages, finder.program = finder.packages | packages, program


def can_redirect(package: str) -> bool:
    """keyfuse and the standard library need the real modules."""
    top = package.partition(".")[0]
    return top not in _NEEDED and top not in sys.stdlib_module_names


def _refuse_imported(package: str, jit: bool) -> None:
    for name, module in list(sys.modules.items()):
        if name == package or name.startswith(f"{package}."):
            loader = getattr(module, "__loader__", None)
            is_source = isinstance(loader, SourceFileLoader | zipimporter)
            if is_source and getattr(loader, "jit", None) != jit:
                state = f"imported with jit={not jit}" if hasattr(loader, "jit") else "imported"
                raise RuntimeError(
                    f"redirect: {name!r} is already {state}; call ops.redirect({package!r}) before "
                    f"its first import, or run with python -m ops --redirect {package}"
                )


def redirect(package: str, jit: bool = False) -> None:
    """Make `numpy`, `scipy` and `math` mean keyfuse's in a package that is not imported yet, so
    that its code fuses and can be differentiated. With `jit`, its hot loops compile too."""
    if not isinstance(package, str):
        raise TypeError(f"redirect: expected a package's name, got {package!r}")
    if not all(part.isidentifier() for part in package.split(".")):
        raise ValueError(f"redirect: expected the name that a package is imported by: {package!r}")
    top = package.partition(".")[0]
    if not can_redirect(top):
        raise ValueError(f"redirect: {top!r} must stay as it is, because keyfuse itself uses it")
    _refuse_imported(package, bool(jit))
    if top not in sys.modules and importlib.util.find_spec(top) is None:
        raise ModuleNotFoundError(f"redirect: no module named {top!r}", name=top)
    installed().packages[package] = bool(jit)


redirect.__module__ = "ops"
