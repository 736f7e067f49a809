"""`Library`: the one way to define operators, keys, kernels and fallbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Self

from dispatch import registry, rules
from dispatch.backends import ArrayKernel
from dispatch.kernels import CompositeKernel, KeyKernel
from dispatch.keys import DispatchKey, all_keys, check_key, insert_key, registry_lock
from dispatch.operators import Kernel, Operator
from dispatch.registry import Registration, fallthrough
from dispatch.schema import Schema, SchemaError, parse_schema
from dispatch.shapes import ShapeKernel


def _caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, rules.__name__):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _as_kernel(function: Any, key: DispatchKey, is_fallback: bool) -> Kernel | None:
    if not key.bit and (is_fallback or key is not DispatchKey.Composite):
        raise ValueError(f"{key} is not on the route of calls, so it takes no such registration")
    if function is fallthrough:
        if key.is_backend or key is DispatchKey.Composite:
            raise ValueError(f"{key} cannot fall through: nothing lies below it")
        return None
    if isinstance(function, Kernel):
        return function
    if not callable(function):
        raise TypeError(f"a kernel must be callable, got {function!r}")
    if is_fallback:
        return KeyKernel(function, True)
    if key is DispatchKey.Composite:
        return CompositeKernel(function)
    if key is DispatchKey.Meta:
        return ShapeKernel(function)
    return ArrayKernel(function) if key.is_backend else KeyKernel(function, False)


class Library:
    """A namespace's registrations, which `close` removes together.

    A `trusted` library vouches that its composites and derivatives keep to their schemas, and that
    no mutating kernel of its rules fails after its first write. Its calls skip those safeguards.
    """

    def __init__(self, namespace: str, *, trusted: bool = False) -> None:
        if not (isinstance(namespace, str) and namespace.isascii() and namespace.isidentifier()):
            raise ValueError(f"a library's name must be an identifier, got {namespace!r}")
        self.namespace = namespace
        self._trusted = trusted
        self._undo: list[Callable[[], object]] = []
        self._closed = False
        self._operators: dict[str, Operator] = {}
        # The operator from which each derived one follows.
        self._sources: dict[Operator, Operator] = {}

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Make one change whole, or not at all."""
        with registry_lock:
            if self._closed:
                raise RuntimeError(f"the library {self.namespace!r} is closed")
            start = len(self._undo)
            try:
                yield
            except BaseException:
                self._undo_to(start)
                raise

    def _undo_to(self, start: int) -> None:
        while len(self._undo) > start:
            self._undo.pop()()

    def _origin(self, function: Any) -> str:
        name = getattr(function, "__qualname__", type(function).__name__)
        source = f"from {self.namespace} at {_caller()}"
        return source if function is fallthrough else f"{name} {source}"

    def find(self, name: str) -> Operator | None:
        """The operator "name" or "name.overload", if this library defined it."""
        return self._operators.get(name)

    def define(self, schema: str | Schema, **rule: Any) -> Operator:
        """Define an operator. The usual rules are meta, derivative, expression and inverse."""
        parsed = schema if isinstance(schema, Schema) else parse_schema(schema)
        if parsed.namespace not in (None, self.namespace):
            raise SchemaError(f"{schema!r} does not belong in the library {self.namespace!r}")
        given = rules.Rules.checked(parsed, rule)
        with self._changing():
            if known := self._declared_again(parsed, rule):
                return known
            name = f"{self.namespace}::{parsed.full_name}"
            op = Operator(name, parsed, given.takes_numbers, bool(given.reduction), self._trusted)
            rules.attach(op, given)
            self._undo.append(registry.add_operator(op))
            self._operators[parsed.full_name] = op
            self._undo.append(lambda: self._operators.pop(parsed.full_name))
            count = len(self._operators)
            self._undo += rules.derive(self, op, given)
            self._sources |= dict.fromkeys(list(self._operators.values())[count:], op)
        return op

    def _declared_again(self, schema: Schema, rule: dict[str, Any]) -> Operator | None:
        """A derived operator, such as `f_` or `f_copy`, may be declared once as it already is."""
        known = self.find(schema.full_name)
        if known is None or known not in self._sources:
            return None
        if rule or str(known.schema) != str(schema):
            raise ValueError(
                f"{known.name} is already defined, as {known.schema}: it is a form of "
                f"{self._sources[known].name}, which holds the rules of both"
            )
        del self._sources[known]
        return known

    def impl(self, op: str | Operator, key: DispatchKey, kernel: Any = None) -> Any:
        """Register a kernel for one key. Without the kernel, this is a decorator."""
        is_short = isinstance(op, str) and "::" not in op
        op = registry.as_operator(f"{self.namespace}::{op}" if is_short else op)
        check_key(key)
        if kernel is None:
            return lambda function: self.impl(op, key, function)
        registration = Registration(_as_kernel(kernel, key, False), self._origin(kernel))
        with self._changing():
            self._undo.append(registry.add_kernel(op, key, registration))
        return kernel

    def fallback(self, key: DispatchKey, kernel: Any = None) -> Any:
        """Register what a key does for operators that have no kernel for it."""
        check_key(key)
        if kernel is None:
            return lambda function: self.fallback(key, function)
        registration = Registration(_as_kernel(kernel, key, True), self._origin(kernel))
        with self._changing():
            self._undo.append(registry.add_fallback(key, registration))
        return kernel

    def define_key(
        self, name: str, *, above: DispatchKey | None = None, below: DispatchKey | None = None
    ) -> DispatchKey:
        """Make a key, off by default, directly above or below another; else the highest."""
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError(f"a key's name must be an identifier, got {name!r}")
        with self._changing():
            if name in [key.name for key in (*all_keys(), DispatchKey.Composite)]:
                raise ValueError(f"a key named {name!r} already exists")
            key = insert_key(name, above, below)
            self._undo.append(lambda: registry.retire_key(key))
            registry.refresh_key(key)
        return key

    def close(self) -> None:
        """Remove all that this library added, newest first."""
        with registry_lock:
            self._closed = True
            self._undo_to(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Library({self.namespace!r})"
