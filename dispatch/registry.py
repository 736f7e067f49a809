"""Registrations, and the operator tables derived from them.

A key's entry is the newest kernel registered for it, else the key's newest fallback, else an error.
"""

from __future__ import annotations

import copyreg
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from dispatch.kernels.functions import Failing
from dispatch.kernels.shapes import ShapeKernel
from dispatch.kernels.stock import ThroughPure
from dispatch.kernels.tracing import Tracing
from dispatch.kernels.transforming import Transforming
from dispatch.keys import (
    BACKENDS,
    TRACER_SLOT,
    TRANSFORM_SLOT,
    DispatchKey,
    all_keys,
    registry_lock,
    remove_key,
)
from dispatch.operators import Kernel, Operator


class _Fallthrough:
    def __repr__(self) -> str:
        return "dispatch.fallthrough"

    def __reduce__(self) -> str:
        return "fallthrough"


fallthrough = _Fallthrough()
"""Register this in place of a kernel or a fallback to skip the key."""


@dataclass(eq=False)
class Registration:
    kernel: Kernel | None  # None falls through
    origin: str


_operators: dict[str, Operator] = {}
_kernels: dict[Operator, dict[DispatchKey, list[Registration]]] = {}
_fallbacks: dict[DispatchKey, list[Registration]] = defaultdict(list)
# Each of `f` and `f_` maps to the pair of them.
_pairs: dict[Operator, tuple[Operator, Operator]] = {}
_THROUGH_PURE = Registration(ThroughPure(), "its pure form, then a copy")
_NO_NEW_RESULT = Registration(ShapeKernel(lambda *args: None, True), "it has no new result")


def get_op(name: str) -> Operator:
    """The operator called "namespace::name" or "namespace::name.overload"."""
    try:
        return _operators[name]
    except KeyError:
        import difflib

        close = difflib.get_close_matches(str(name), _operators, n=3, cutoff=0.75)
        hint = f"; did you mean {', '.join(close)}?" if close else ""
        raise LookupError(f"no operator is named {name!r}{hint}") from None


def _by_name(op: Operator) -> tuple[Callable[[str], Operator], tuple[str]]:
    if _operators.get(op.name, op) is not op:
        raise TypeError(f"cannot pickle {op.name}, as another operator has since taken its name")
    return get_op, (op.name,)


copyreg.pickle(Operator, _by_name)


def as_operator(op: object) -> Operator:
    """An operator, from itself, its name, or a function of `ops` that calls just that operator."""
    found = get_op(op) if isinstance(op, str) else getattr(op, "op", op)
    if not isinstance(found, Operator):
        raise TypeError(f"expected an operator or its name, such as 'ops::add', got {op!r}")
    if found not in _kernels:
        raise _closed(found)
    return found


def find_op(name: str) -> Operator | None:
    return _operators.get(name)


def all_ops() -> list[Operator]:
    """Every defined operator, derived forms included."""
    return list(_operators.values())


def _missing(key: DispatchKey, op: Operator) -> Exception:
    rule = ", or define it with meta=" if key is DispatchKey.Meta else ""
    return NotImplementedError(
        f"{op.name}: no kernel for the key {key.name}, which has no fallback either; register "
        f"one with Library.impl{rule}. The table is:\n{dump_table(op)}"
    )


def _closed(op: Operator) -> Exception:
    return RuntimeError(f"{op.name}: the library that defined this operator is closed")


def _entry(op: Operator, key: DispatchKey) -> tuple[str, Registration | None]:
    if own := _kernels[op].get(key):
        return "kernel", own[-1]
    if key.is_backend and op.pure:
        return "derived", _THROUGH_PURE
    if key is DispatchKey.Composite or not _fallbacks.get(key):
        if key is DispatchKey.Meta and op.is_mutable and all(r.alias for r in op.schema.returns):
            return "derived", _NO_NEW_RESULT
        return "missing", None
    newest = _fallbacks[key][-1]
    if newest.kernel is not None and not newest.kernel.applies_to(op):
        return "fallback", Registration(None, newest.origin)
    return "fallback", newest


def refresh(op: Operator, *keys: DispatchKey) -> None:
    """Derive the table's entries for `keys`, or for all of them."""
    for key in keys or all_keys():
        kind, found = _entry(op, key)
        if key is DispatchKey.Composite:
            op.set_composite(found.kernel if found else None)
        else:
            kernel = found.kernel if found else Failing(partial(_missing, key))
            op.set_entry(key.index, kernel, kind == "kernel")


def refresh_key(key: DispatchKey) -> None:
    for op in _kernels:
        refresh(op, key)


def retire_key(key: DispatchKey) -> None:
    """Take a key off the route, and let go of its entries."""
    if not key.bit:
        return
    remove_key(key)
    for op in _kernels:
        op.set_entry(key.index, None, False)


def _relink(op: Operator) -> None:
    """`f_` goes through `f`, unless it has a kernel that `f` lacks: `f` may be written in it."""
    if op in _pairs:
        pure, mutator = _pairs[op]
        own = [key for key in BACKENDS if key is not DispatchKey.Meta and has_kernel(mutator, key)]
        mutator.pure = pure if all(has_kernel(pure, key) for key in own) else None
        refresh(mutator, *BACKENDS)


def _set_pair(mutator: Operator, pure: Operator | None) -> None:
    """Make this its only pair. With None, it has none."""
    for op in _pairs.pop(mutator, ())[:1]:
        if op in _pairs and _pairs[op][1] is mutator:
            del _pairs[op]
    mutator.pure, mutator.is_paired = None, pure is not None
    if pure is not None:
        _pairs[pure] = _pairs[mutator] = pure, mutator
    _relink(mutator)
    refresh(mutator, *BACKENDS)


def add_pair(pure: Operator, mutator: Operator) -> Callable[[], None]:
    """If `f` is defined again, `f_` goes through the new one."""
    earlier = _pairs.get(mutator, [None])[0]
    _set_pair(mutator, pure)
    return partial(_set_pair, mutator, earlier)


def add_operator(op: Operator) -> Callable[[], None]:
    """Each `add_*` function returns the function that undoes it."""
    if known := _operators.get(op.name):
        raise ValueError(f"{op.name} is already defined, as {known.schema}")
    _operators[op.name] = op
    _kernels[op] = {}
    op.set_entry(TRACER_SLOT, Tracing(), False)
    op.set_entry(TRANSFORM_SLOT, Transforming(), False)
    refresh(op)

    def remove() -> None:
        remove_name(op)
        del _kernels[op]
        op.set_composite(None)
        for key in all_keys():
            op.set_entry(key.index, Failing(_closed), True)

    return remove


def remove_name(op: Operator) -> Callable[[], None]:
    """Free an operator's name for another. It returns the function that gives it back."""
    had_it = _operators.get(op.name) is op
    if had_it:
        del _operators[op.name]

    def give_back() -> None:
        if had_it and op in _kernels:
            _operators.setdefault(op.name, op)

    return give_back


def add_kernel(op: Operator, key: DispatchKey, registration: Registration) -> Callable[[], None]:
    if op not in _kernels:
        raise _closed(op)
    _kernels[op].setdefault(key, []).append(registration)
    refresh(op, key)
    _relink(op)

    def remove() -> None:
        if op in _kernels:
            _kernels[op][key].remove(registration)
            if key.bit or key is DispatchKey.Composite:
                refresh(op, key)
            _relink(op)

    return remove


def add_fallback(key: DispatchKey, registration: Registration) -> Callable[[], None]:
    _fallbacks[key].append(registration)
    refresh_key(key)

    def remove() -> None:
        _fallbacks[key].remove(registration)
        if key.bit:
            refresh_key(key)
        if not _fallbacks[key]:
            del _fallbacks[key]

    return remove


def has_kernel(op: Operator, key: DispatchKey) -> bool:
    return bool(_kernels.get(op, {}).get(key))


def kernel_for(op: Operator, key: DispatchKey) -> Kernel | None:
    """The newest kernel registered for this very operator and key."""
    return _kernels[op][key][-1].kernel if has_kernel(op, key) else None


def dump_table(op: Operator | str) -> str:
    """An operator's schema and, for each key, what runs and who registered it."""
    with registry_lock:
        op = as_operator(op)
        lines = [f"{op.name.partition('::')[0]}::{op.schema}"]
        composite = has_kernel(op, DispatchKey.Composite)
        for key in [*all_keys(), *[DispatchKey.Composite] * composite]:
            kind, found = _entry(op, key)
            if found is None:
                kind = "decomposes" if composite and key.is_backend else kind
                lines.append(f"  {key.name:<14} {kind}")
            else:
                kind = kind if found.kernel else "fallthrough"
                lines.append(f"  {key.name:<14} {kind:<12} {found.origin}")
    return "\n".join(lines)
