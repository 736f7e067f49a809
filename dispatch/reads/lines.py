"""The names that each line of a function's bytecode uses."""

from __future__ import annotations

import dis
import functools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from types import CodeType
from typing import Any

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD")
_BY_NAME = ("getattr", "hasattr")


@dataclass
class Line:
    # A global and the attributes taken straight from it, as in `np.linalg.solve`.
    chains: list[list[str]] = field(default_factory=list)
    attributes: set[str] = field(default_factory=set)
    # Those among them that `hasattr` asks for.
    probed: set[str] = field(default_factory=set)
    cells: set[str] = field(default_factory=set)
    imports: list[str] = field(default_factory=list)
    matches_class: bool = False


def _literal_name(following: list[dis.Instruction]) -> str | None:
    """The name in `getattr(simple.thing, "name", simple)`, given what follows `getattr`."""
    arguments: list[Any] = []
    for each in following:
        if each.opname in ("PRECALL", "CALL"):
            is_literal = each.arg == len(arguments) > 1 and type(arguments[1]) is str
            return arguments[1] if is_literal else None
        if not each.opname.startswith("LOAD_") or each.is_jump_target:
            return None
        if each.opname not in _ATTRIBUTE_LOADS:
            arguments.append(each.argval if each.opname == "LOAD_CONST" else None)
    return None


def formatted_attributes(text: str) -> list[str]:
    """Those that `text.format` or `text % x` would read, as `rate` in "{0.rate:.2f}"."""
    fields = re.findall(r"\{([^{}:]*)", text) if "{" in text else []
    found = [name for each in fields for name in re.findall(r"\.(\w+)", each)]
    return found + ["__repr__"] * bool("%" in text and re.search(r"%[-\d.]*[(rsa]", text))


@functools.lru_cache(maxsize=1024)
def lines_of(code: CodeType) -> dict[int, Line]:
    lines: dict[int, Line] = defaultdict(Line)
    instructions = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
    chain: list[str] | None = None
    for place, each in enumerate(instructions):
        name, line = each.opname, lines[(each.positions and each.positions.lineno) or 0]
        if chain is not None and name in _ATTRIBUTE_LOADS and not each.is_jump_target:
            chain.append(each.argval)
            continue
        if chain is not None and name == "IS_OP" and not each.is_jump_target:
            # In `xp is numpy` the module goes no further, so its other names do not count.
            chain.append("__name__")
        chain = None
        if name == "IMPORT_NAME":
            line.imports.append("." * instructions[place - 2].argval + each.argval)
        elif each.opcode in dis.hasname and ("GLOBAL" in name or name.endswith("_NAME")):
            following = instructions[place + 1 : place + 12]
            if each.argval in _BY_NAME and (literal := _literal_name(following)):
                line.attributes.add(literal)
                line.probed.update([literal] if each.argval == "hasattr" else [])
            else:
                line.chains.append([each.argval])
                chain = line.chains[-1] if name.startswith("LOAD_") else None
        elif each.opcode in dis.hasname:
            line.attributes.add(each.argval)
        elif "DEREF" in name:
            line.cells.add(each.argval)
        elif name == "LOAD_CONST" and type(each.argval) is str:
            line.attributes.update(formatted_attributes(each.argval))
        elif name in ("FORMAT_VALUE", "FORMAT_SIMPLE", "FORMAT_WITH_SPEC"):
            line.attributes.add("__format__")
        elif name == "CONTAINS_OP" or (name == "COMPARE_OP" and each.argval in ("==", "!=")):
            is_with_constant = instructions[place - 1].opname in ("LOAD_CONST", "LOAD_SMALL_INT")
            line.attributes.update(["__eq__"] * (each.is_jump_target or not is_with_constant))
        line.matches_class |= name == "MATCH_CLASS"
    return dict(lines)


def with_nested(code: CodeType) -> list[CodeType]:
    """A function's code, and that of the functions and comprehensions inside it."""
    found = [code]
    for each in found:
        found += [constant for constant in each.co_consts if isinstance(constant, CodeType)]
    return found
