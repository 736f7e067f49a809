"""Which module imports which, read from the source of Python and Cython files.

An import counts wherever it stands: at the top, in a function, as a `cimport`, or by name
through `LazyModule` and the like. Stubs and `if TYPE_CHECKING` blocks never run, and do not count.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

_FOR_TYPE_CHECKERS = re.compile(r"^( *)if [\w.]*TYPE_CHECKING:\n(?:\1 +.*\n|\n)*", re.MULTILINE)
_PROSE = re.compile(r'""".*?"""|#[^\n]*', re.DOTALL)
_FROM = re.compile(r"^ *from +([\w.]+) +c?import +(\([^)]*\)|.*)", re.MULTILINE)
_PLAIN = re.compile(r"^ *c?import +(.*)", re.MULTILINE)
_BY_NAME = re.compile(r"\b(?:import_module|__import__|LazyModule|on_first_use)\(((?:\(\)|[^)])*)")
_STRING = re.compile(r"""["']([\w.]+)""")


def _first_words(items: str) -> list[str]:
    return [item.split()[0] for item in items.strip("()").split(",") if item.strip()]


def imported_names(source: str, package: str = "") -> Iterator[str]:
    """The dotted names that `source` imports. Each is a module, or a name in one."""
    source = _PROSE.sub("", _FOR_TYPE_CHECKERS.sub("", source))
    for module, names in _FROM.findall(source):
        if dots := len(module) - len(module.lstrip(".")):
            module = f"{package.rsplit('.', dots - 1)[0]}.{module[dots:]}".rstrip(".")
        yield from (f"{module}.{name}" for name in _first_words(names))
    for modules in _PLAIN.findall(source):
        yield from _first_words(modules)
    for arguments in _BY_NAME.findall(source):
        yield from _STRING.findall(arguments)


def _packages_of(module: str) -> set[str]:
    return {module[:place] for place, letter in enumerate(module) if letter == "."}


def import_graph(root: Path, packages: Iterable[str]) -> dict[str, set[str]]:
    """The modules that each module imports. A .pyx file and its .pxd are one module."""
    files = {
        path: ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
        for package in packages
        for path in sorted((root / package).rglob("*"))
        if path.suffix in (".py", ".pyx", ".pxd")
    }
    graph: dict[str, set[str]] = {module: set() for module in files.values()}
    for path, module in files.items():
        for name in imported_names(path.read_text(), ".".join(path.relative_to(root).parts[:-1])):
            found = name if name in graph else name.rpartition(".")[0]
            # Importing a module runs its packages first, but for those that hold the importer.
            packages = _packages_of(found) - _packages_of(module)
            graph[module] |= ({found, *packages} & graph.keys()) - {module}
    return graph


def find_circle(graph: dict[str, set[str]]) -> list[str]:
    """Modules that each import the next, ending with the first again. Empty if there are none."""
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1][::-1]
    return []
