"""`Library`: the one way to define operators, keys, kernels and fallbacks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar, Self

from dispatch import registry
from dispatch.kernels.backends import ArrayKernel
from dispatch.kernels.functions import CompositeKernel, KeyKernel
from dispatch.kernels.shapes import ShapeKernel
from dispatch.keys import (
    BACKENDS,
    FIRST_USER_SLOT,
    DispatchKey,
    all_keys,
    check_key,
    insert_key,
    registry_lock,
)
from dispatch.operators import ROLES, Kernel, Operator, count_guests
from dispatch.registry import Registration, fallthrough
from dispatch.rules import declaring
from dispatch.schemas.schema import Schema, SchemaError, parse_schema
from dispatch.tools.runs import Run, current_run


def _caller() -> str:
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__") in (__name__, declaring.__name__):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def _as_kernel(function: Any, key: DispatchKey, is_fallback: bool, trusted: bool) -> Kernel | None:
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
        return CompositeKernel(function, trusted)
    if key is DispatchKey.Meta:
        return ShapeKernel(function)
    return ArrayKernel(function, trusted=trusted) if key.is_backend else KeyKernel(function, False)


def _check_reachable(op: Operator, key: DispatchKey, namespace: str) -> None:
    """Refuse a kernel that the usual route of a call would pass by."""
    if key is DispatchKey.Composite:
        kernels = [registry.kernel_for(op, backend) for backend in BACKENDS]
        is_guest = not op.name.startswith(f"{namespace}::")
        is_covered = op.derivative is not None and all(kernels)
        if kernels[0] and kernels[0].stock and (is_guest or is_covered):
            raise ValueError(
                f"{op.name}: its rules already give it kernels, which would run in place of a "
                "composite; register one for a back end, or for a key of your own"
            )
    elif (op.is_view or op.is_mutable) and not key.is_backend and key < DispatchKey.Functionalize:
        forms = (op.pure, op.scatter, ROLES.view_copy if op.view else op.functional)
        seen = next(form for form in forms if form)
        raise ValueError(
            f"{op.name}: {key.name} lies below Functionalize, so it sees {seen.name} in place of "
            "this operator; register the kernel for that, or for a key above Functionalize"
        )


def _restore_rules(op: Operator, rules: tuple[Any, ...]) -> None:
    op.derivative, op.batching, op.linear = rules
    if registry.find_op(op.name) is op:
        registry.refresh(op, DispatchKey.Composite)


@dataclass
class _Definition:
    """Who defined an operator or a key. `forms` are the operators derived from it. If it is one
    itself, it has a `source`, and its author may have declared it as well."""

    library: Library
    run: Run = field(default_factory=current_run)
    forms: list[Operator] = field(default_factory=list)
    source: Operator | None = None
    is_declared: bool = True


_definitions: dict[Operator | DispatchKey, _Definition] = {}


def _is_redefined(known: Operator | DispatchKey) -> bool:
    """Whether a cell or a module that runs again may give this one's name to another."""
    return known in _definitions and current_run().follows(_definitions[known].run)


class Library:
    """A namespace's registrations, which `close` removes together.

    A `trusted` library vouches that its composites, derivatives and CUDA kernels keep to their
    schemas, and that no mutating kernel of its rules fails after its first write. Its calls skip
    those safeguards.
    """

    # For each operator that needs a pure form only while users have kernels for it: the library
    # that holds that form, and those kernels.
    _lent_forms: ClassVar[dict[Operator, tuple[Library, set[Registration]]]] = {}

    def __init__(self, namespace: str, *, trusted: bool = False) -> None:
        if not (isinstance(namespace, str) and namespace.isascii() and namespace.isidentifier()):
            raise ValueError(f"a library's name must be an identifier, got {namespace!r}")
        self.namespace = namespace
        self._trusted = trusted
        self._undo: list[Callable[[], object]] = []
        self._closed = False
        self._defined: list[Operator] = []
        self._with_pure: set[Operator] = set()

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
        op = registry.find_op(f"{self.namespace}::{name}")
        return op if op and _definitions[op].library is self else None

    def define(self, schema: str | Schema, **rule: Any) -> Operator:
        """Define an operator. The usual rules are meta, derivative, expression and inverse."""
        parsed = schema if isinstance(schema, Schema) else parse_schema(schema)
        if parsed.namespace not in (None, self.namespace):
            raise SchemaError(f"{schema!r} does not belong in the library {self.namespace!r}")
        return self._define(parsed, rule, False)

    def _define(self, parsed: Schema, rule: dict[str, Any], takes_numbers: bool) -> Operator:
        given = declaring.Rules.checked(parsed, rule)
        takes_numbers = takes_numbers or given.takes_numbers
        with self._changing():
            if known := self._declared_again(parsed, rule):
                return known
            name = f"{self.namespace}::{parsed.full_name}"
            op = Operator(name, parsed, takes_numbers, bool(given.reduction), self._trusted)
            declaring.attach(op, given)
            self._with_pure.update([op] if given.pure else [])
            self._take_name(name)
            self._undo.append(registry.add_operator(op))
            definition = self._own(op)
            self._defined.append(op)
            self._undo.append(self._defined.pop)
            count = len(self._defined)
            self._undo += declaring.derive(self, op, given)
            definition.forms = self._defined[count:]
            for form in definition.forms:
                _definitions[form].source, _definitions[form].is_declared = op, False
        return op

    def _own(self, new: Operator | DispatchKey) -> _Definition:
        _definitions[new] = _Definition(self)
        self._undo.append(lambda: _definitions.pop(new))
        return _definitions[new]

    def _take_name(self, name: str) -> None:
        """As with `def`, what was defined before goes on working for whoever holds it."""
        known = registry.find_op(name)
        if known is not None and _is_redefined(known):
            self._undo += map(registry.remove_name, [known, *_definitions[known].forms])

    def _declared_again(self, schema: Schema, rule: dict[str, Any]) -> Operator | None:
        """A derived operator, such as `f_` or `f_copy`, may be declared once as it already is."""
        known = self.find(schema.full_name)
        if known is None:
            return None
        definition = _definitions[known]
        if definition.source is None or (definition.is_declared and not _is_redefined(known)):
            return None
        if rule or str(known.schema) != str(schema):
            raise ValueError(
                f"{known.name} is already defined, as {known.schema}: it is a form of "
                f"{definition.source.name}, which holds the rules of both"
            )
        definition.run, definition.is_declared = current_run(), True
        return known

    def add_rules(self, op: str | Operator, **rule: Any) -> None:
        """Give any operator a derivative, batching, signature or linear rule, over its own."""
        is_short = isinstance(op, str) and "::" not in op
        op = registry.as_operator(f"{self.namespace}::{op}" if is_short else op)
        if unknown := rule.keys() - {*declaring.LATE_RULES}:
            raise TypeError(
                f"add_rules: takes {', '.join(declaring.LATE_RULES)}, got {min(unknown)}"
            )
        rules = declaring.Rules.checked(op.schema, rule)
        # Below Functionalize, a write or a view is its pure form.
        targets = [op.pure or op.scatter or op, *filter(None, [op.functional])]
        if op.is_view and op.functional is None:
            raise ValueError(f"add_rules: {op.name} is a strided view; define it with its rules")
        with self._changing():
            for each in targets:
                old = each.derivative, each.batching, each.linear
                self._undo.append(partial(_restore_rules, each, old))
                if "derivative" in rule:
                    # Forward mode would pass the new rule by.
                    each.linear = None
                declaring.attach_for_transforms(each, rules)
                registry.refresh(each, DispatchKey.Composite)
            self._count_as_guest(DispatchKey.Composite, None)

    def impl(self, op: str | Operator, key: DispatchKey, kernel: Any = None) -> Any:
        """Register a kernel for one key. Without the kernel, this is a decorator."""
        is_short = isinstance(op, str) and "::" not in op
        op = registry.as_operator(f"{self.namespace}::{op}" if is_short else op)
        check_key(key)
        if kernel is None:
            return lambda function: self.impl(op, key, function)
        entry = _as_kernel(kernel, key, False, self._trusted)
        registration = Registration(entry, self._origin(kernel))
        with self._changing():
            if entry is not None:
                _check_reachable(op, key, self.namespace)
            self._undo.append(registry.add_kernel(op, key, registration))
            if op.trusted:
                self._count_as_guest(key, entry)
            is_own = entry is not None and key.is_backend and not entry.stock
            # `pure=` is its author's word that the pure form may run in place of their kernel.
            is_vouched = op in self._with_pure and _definitions[op].is_declared
            if is_own and (op.is_view or op.is_mutable) and not is_vouched:
                self._lend_form(op, registration)
        return kernel

    def _count_as_guest(self, key: DispatchKey, entry: Kernel | None) -> None:
        """A user's own key is seen on the route, and needs no counting."""
        is_ours = self._trusted or (entry is not None and entry.stock)
        if not is_ours and (key is DispatchKey.Composite or key.index < FIRST_USER_SLOT):
            count_guests(1)
            self._undo.append(lambda: count_guests(-1))

    def _lend_form(self, op: Operator, registration: Registration) -> None:
        """Functionalize runs an operator by its rules, and needs a pure form to reach a kernel."""
        if op.functional is None:
            owner = Library(op.name.partition("::")[0])
            takes_numbers = bool(op.pure and op.pure.pointwise)
            form = owner._define(declaring.unused_functional_schema(op), {}, takes_numbers)
            declaring.link_functional(owner, op, form)
            self._lent_forms[op] = owner, set()
        if op not in self._lent_forms:
            return
        owner, users = self._lent_forms[op]
        users.add(registration)

        def give_back() -> None:
            users.remove(registration)
            if not users:
                op.functional = None
                del self._lent_forms[op]
                owner.close()

        self._undo.append(give_back)

    def fallback(self, key: DispatchKey, kernel: Any = None) -> Any:
        """Register what a key does for operators that have no kernel for it."""
        check_key(key)
        if kernel is None:
            return lambda function: self.fallback(key, function)
        entry = _as_kernel(kernel, key, True, self._trusted)
        registration = Registration(entry, self._origin(kernel))
        with self._changing():
            self._undo.append(registry.add_fallback(key, registration))
            self._count_as_guest(key, entry)
        return kernel

    def define_key(
        self, name: str, *, above: DispatchKey | None = None, below: DispatchKey | None = None
    ) -> DispatchKey:
        """Make a key, off by default, directly above or below another; else the highest."""
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise ValueError(f"a key's name must be an identifier, got {name!r}")
        with self._changing():
            known = [key for key in (*all_keys(), DispatchKey.Composite) if key.name == name]
            if not all(map(_is_redefined, known)):
                raise ValueError(f"a key named {name!r} already exists")
            key = insert_key(name, above, below)
            self._undo.append(lambda: registry.retire_key(key))
            self._own(key)
            for earlier in known:
                registry.retire_key(earlier)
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
