"""Operator schemas: `name.overload(Type name=default, *, ...) -> Type`."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

MAX_LENGTH = 4096
MAX_ARGUMENTS = 64
TYPES = (
    "Tensor", "Scalar", "int", "float", "complex", "bool", "str",
    "dtype", "Device", "Index", "Layout", "Region", "Any",
)  # fmt: skip
_SPELLINGS = {"ScalarType": "dtype", "SymInt": "int"}
_DEFAULT_TYPES: dict[str, tuple[type, ...]] = {
    "Scalar": (bool, int, float, complex),
    "int": (int,),
    "float": (int, float),
    "complex": (int, float, complex),
    "bool": (bool,),
    "str": (str,),
    "dtype": (str,),
    "Device": (str,),
    "Any": (bool, int, float, complex, str, tuple, type(None)),
}
_TOKEN = re.compile(
    r"""\s*(?:(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?j?|-inf\b)
    |(?P<name>[A-Za-z_]\w*)|(?P<text>"[^"\\\n]*"|'[^'\\\n]*')|(?P<mark>->|::|[()\[\],=?!*.]))""",
    re.VERBOSE | re.ASCII,
)
_CONSTANTS = {
    "None": None, "True": True, "False": False,
    "inf": float("inf"), "-inf": float("-inf"), "nan": float("nan"),
}  # fmt: skip
REQUIRED: Any = type("Required", (), {"__repr__": lambda self: "REQUIRED"})()


class SchemaError(ValueError):
    """A schema that cannot be parsed, or that contradicts itself."""


@dataclass(frozen=True)
class Argument:
    """An argument or a result. `alias` is the letter in `Tensor(a)`; `!` sets `is_written`."""

    name: str
    type: str
    alias: str | None = None
    is_written: bool = False
    is_list: bool = False
    length: int | None = None
    is_optional: bool = False
    has_optional_items: bool = False
    keyword_only: bool = False
    default: Any = REQUIRED

    @property
    def is_inexact_number(self) -> bool:
        return self.type in ("float", "complex", "Scalar")

    def __str__(self) -> str:
        text = self.type
        if self.alias:
            text += f"({self.alias}{'!' * self.is_written})"
        if self.is_list:
            text += f"{'?' * self.has_optional_items}[{self.length or ''}]"
        text = f"{text}{'?' * self.is_optional} {self.name}".rstrip()
        if self.default is REQUIRED:
            return text
        return f"{text}={_shown(self.default)}"


def _shown(default: Any) -> str:
    """A default as the parser reads it: strings have no escapes, and numbers no brackets."""
    if isinstance(default, tuple):
        return f"[{', '.join(map(_shown, default))}]"
    if isinstance(default, str):
        return f'"{default}"' if "'" in default else f"'{default}'"
    if isinstance(default, complex):
        return f"{default.imag!r}j".replace("inf", "1e999")
    return repr(default)


@dataclass(frozen=True, repr=False)
class Schema:
    name: str
    overload: str
    arguments: tuple[Argument, ...]
    returns: tuple[Argument, ...]
    namespace: str | None = None

    @property
    def full_name(self) -> str:
        return f"{self.name}.{self.overload}" if self.overload else self.name

    @cached_property
    def is_mutable(self) -> bool:
        return any(argument.is_written for argument in self.arguments)

    @cached_property
    def is_view(self) -> bool:
        return any(result.alias and not result.is_written for result in self.returns)

    def __str__(self) -> str:
        parts = [str(argument) for argument in self.arguments]
        positional = sum(not argument.keyword_only for argument in self.arguments)
        if positional < len(parts):
            parts.insert(positional, "*")
        results = ", ".join(map(str, self.returns))
        if len(self.returns) != 1:
            results = f"({results})"
        return f"{self.full_name}({', '.join(parts)}) -> {results}"

    def __repr__(self) -> str:
        return f"<schema {self}>"


class _Parser:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens: list[tuple[str, str]] = []
        position, end = 0, len(text.rstrip())
        while position < end:
            match = _TOKEN.match(text, position)
            if match is None or match.lastgroup is None:
                self.fail(f"unexpected {text[position:].lstrip()[:1]!r}")
            self.tokens.append((match.lastgroup, match[match.lastgroup]))
            position = match.end()
        self.tokens.append(("end", "the end"))
        self.tokens.reverse()

    def fail(self, cause: str) -> NoReturn:
        raise SchemaError(f"malformed schema {self.text!r:.200}: {cause:.200}")

    def accept(self, text: str, kind: str = "mark") -> bool:
        found = self.tokens[-1] == (kind, text)
        if found:
            self.tokens.pop()
        return found

    def expect(self, mark: str) -> None:
        if not self.accept(mark):
            self.fail(f"expected {mark!r}, found {self.tokens[-1][1]!r}")

    def take(self, kind: str, what: str) -> str:
        if self.tokens[-1][0] != kind:
            self.fail(f"expected {what}, found {self.tokens[-1][1]!r}")
        return self.tokens.pop()[1]

    def schema(self) -> Schema:
        namespace, name = None, self.take("name", "an operator name")
        if self.accept("::"):
            namespace, name = name, self.take("name", "an operator name")
        overload = self.take("name", "an overload name") if self.accept(".") else ""
        self.expect("(")
        arguments = self.entries(named=True)
        self.expect("->")
        returns = self.results()
        self.take("end", "the end")
        return Schema(name, overload, arguments, returns, namespace)

    def results(self) -> tuple[Argument, ...]:
        if self.accept("None", "name"):
            return ()
        return self.entries(named=False) if self.accept("(") else (self.entry(False, False),)

    def entries(self, named: bool) -> tuple[Argument, ...]:
        entries: list[Argument] = []
        keyword_only = False
        while not self.accept(")"):
            if entries:
                self.expect(",")
            if named and not keyword_only and self.accept("*"):
                keyword_only = True
                self.expect(",")
            entries.append(self.entry(named, keyword_only))
        return tuple(entries)

    def entry(self, named: bool, keyword_only: bool) -> Argument:
        kind = self.take("name", "a type")
        kind = _SPELLINGS.get(kind, kind)
        if kind not in TYPES:
            self.fail(f"unknown type {kind!r}; the types are {', '.join(TYPES)}")
        alias, written, length = None, False, None
        if self.accept("("):
            alias, written = self.take("name", "an alias letter"), self.accept("!")
            # PyTorch marks the source of a list of views `Tensor(a -> *)`.
            if self.accept("->"):
                self.expect("*")
            self.expect(")")
            if kind != "Tensor":
                self.fail(f"only a Tensor can have an alias mark, not {kind}")
        optional, items_optional = self.accept("?"), False
        is_list = self.accept("[")
        if is_list:
            if not self.accept("]"):
                digits = self.take("number", "']' or a length")
                if not digits.isdigit() or not 0 < int(digits) <= MAX_ARGUMENTS:
                    self.fail(f"a list's length must be from 1 to {MAX_ARGUMENTS}, got {digits}")
                length = int(digits)
                self.expect("]")
            items_optional, optional = optional, self.accept("?")
        name = self.take("name", "a name") if named or self.tokens[-1][0] == "name" else ""
        default = self.default() if named and self.accept("=") else REQUIRED
        return Argument(
            name, kind, alias, written, is_list, length, optional, items_optional, keyword_only,
            default,
        )  # fmt: skip

    def default(self) -> Any:
        if not self.accept("["):
            return self.constant()
        items: list[Any] = []
        while not self.accept("]"):
            if items:
                self.expect(",")
            items.append(self.constant())
        return tuple(items)

    def constant(self) -> Any:
        kind, text = self.tokens.pop()
        if text in _CONSTANTS:
            return _CONSTANTS[text]
        if kind == "text":
            return text[1:-1]
        if kind == "number":
            try:
                return ast.literal_eval(text)
            except (SyntaxError, ValueError):
                pass
        self.fail(f"expected a default value, found {text!r}")


def _default_fits(argument: Argument) -> bool:
    default = argument.default
    if default is REQUIRED or (default is None and argument.is_optional):
        return True
    allowed = _DEFAULT_TYPES.get(argument.type, ())
    if argument.is_list and isinstance(default, tuple):
        fits_length = argument.length in (None, len(default))
        return fits_length and all(type(item) in allowed for item in default)
    return type(default) in allowed and (not argument.is_list or argument.length is not None)


def _contradiction(schema: Schema) -> str | None:
    if max(len(schema.arguments), len(schema.returns)) > MAX_ARGUMENTS:
        return f"more than {MAX_ARGUMENTS} arguments or results"
    seen: set[str] = set()
    defaulted = False
    for argument in schema.arguments:
        if argument.name in seen:
            return f"two arguments are named {argument.name!r}"
        seen.add(argument.name)
        if defaulted and argument.default is REQUIRED and not argument.keyword_only:
            return f"{argument.name!r} has no default but follows an argument with one"
        defaulted = defaulted or argument.default is not REQUIRED
        if not _default_fits(argument):
            return f"the default of {argument.name!r} does not fit its type"
    for result in schema.returns:
        sources = [each for each in schema.arguments if each.alias == result.alias]
        if result.alias and [each.is_written for each in sources] != [result.is_written]:
            return f"the result {result} must match the alias mark of exactly one argument"
        if result.is_written and result.is_list != sources[0].is_list:
            return f"the result {result} must have the type of the argument {sources[0]}"
    if schema.is_view:
        first = schema.arguments[0]
        if schema.is_mutable or any(result.alias != first.alias for result in schema.returns):
            return "a view operator writes nothing, and returns only views of its first argument"
        if first.is_list or first.is_optional:
            return "the first argument of a view operator must be one Tensor"
    return None


def parse_schema(text: str) -> Schema:
    """Parse a schema, or raise SchemaError."""
    if not isinstance(text, str):
        raise TypeError(f"a schema is a string, got {type(text).__name__}")
    if len(text) > MAX_LENGTH:
        raise SchemaError(f"malformed schema {text[:40]!r}...: over {MAX_LENGTH} characters")
    parser = _Parser(text)
    schema = parser.schema()
    if cause := _contradiction(schema):
        parser.fail(cause)
    return schema
