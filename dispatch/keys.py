"""Dispatch keys, their order, and sets of them."""

from __future__ import annotations

import gc
import threading
from collections.abc import Collection, Iterator
from typing import Any, ClassVar, NamedTuple

from dispatch import state

KEY_SLOTS = 64
# A tracer's stop on the route has no DispatchKey. It lies directly above Fusion, where it sees what
# every other key has made of a call.
TRACER_SLOT = 7
# Nor has that of `vmap` and `jvp`, directly above Autograd, since no guard may turn it off.
TRANSFORM_SLOT = 8
FIRST_USER_SLOT = 9
_NAMELESS = 1 << TRACER_SLOT | 1 << TRANSFORM_SLOT
_COLLECTIONS = (list, tuple, set, frozenset)


class DispatchKey:
    """One stop on the route of a call. `Library.define_key` makes new ones."""

    __slots__ = ("bit", "index", "is_backend", "name")

    CPU: ClassVar[DispatchKey]
    CUDA: ClassVar[DispatchKey]
    Meta: ClassVar[DispatchKey]
    Fusion: ClassVar[DispatchKey]
    Autograd: ClassVar[DispatchKey]
    Functionalize: ClassVar[DispatchKey]
    InplaceOrView: ClassVar[DispatchKey]
    Composite: ClassVar[DispatchKey]

    def __init__(self, name: str, index: int) -> None:
        self.name = name
        self.index = index
        # Zero marks a key that no set can hold: Composite, or one whose library was closed.
        self.bit = 1 << index
        self.is_backend = name in ("CPU", "CUDA", "Meta")

    def __repr__(self) -> str:
        return f"DispatchKey.{self.name}"

    def __reduce__(self) -> tuple[object, ...]:
        return key_named, (self.name,)

    def __lt__(self, other: DispatchKey) -> bool:
        if not isinstance(other, DispatchKey):
            return NotImplemented
        state.bits_of((self, other))
        return _order.index(self) < _order.index(other)

    def __le__(self, other: DispatchKey) -> bool:
        return self is other or self < other

    def __or__(self, other: DispatchKey | DispatchKeySet) -> DispatchKeySet:
        return DispatchKeySet(self, other)


# Lowest first. The slots match the constants in state.pxd.
_NAMES = ("CPU", "CUDA", "Meta", "Fusion", "Autograd", "Functionalize", "InplaceOrView")
_order = [DispatchKey(name, index) for index, name in enumerate(_NAMES)]
for _key in _order:
    setattr(DispatchKey, _key.name, _key)
DispatchKey.Composite = DispatchKey("Composite", len(_NAMES))
DispatchKey.Composite.bit = 0
BACKENDS = (DispatchKey.CPU, DispatchKey.CUDA, DispatchKey.Meta)

registry_lock = threading.RLock()
_free_slots = list(range(FIRST_USER_SLOT, KEY_SLOTS))
# How many users' keys have been made, and what that number was when each slot was last taken.
_keys_made = 0
_taken_at = [0] * KEY_SLOTS


def _install_order() -> None:
    slots = [key.index for key in _order]
    slots.insert(slots.index(DispatchKey.Fusion.index) + 1, TRACER_SLOT)
    slots.insert(slots.index(DispatchKey.Autograd.index) + 1, TRANSFORM_SLOT)
    state.set_order(slots)


_install_order()


def all_keys() -> list[DispatchKey]:
    """Every live key, highest first."""
    return _order[::-1]


def key_named(name: str) -> DispatchKey:
    for key in (*_order, DispatchKey.Composite):
        if key.name == name:
            return key
    raise LookupError(f"no dispatch key is named {name!r}")


def check_key(key: object) -> None:
    if not isinstance(key, DispatchKey):
        raise TypeError(f"expected a DispatchKey, such as DispatchKey.CPU, got {key!r}")


def _take_slot() -> int:
    """A slot that no key has, and that no guard of a closed key would turn on or off."""
    global _keys_made
    if all(state.guarded_bits() >> slot & 1 for slot in _free_slots):
        gc.collect()
    guarded = state.guarded_bits()
    slot = next((slot for slot in _free_slots if not guarded >> slot & 1), None)
    if slot is None:
        raise RuntimeError(
            f"define_key: at most {KEY_SLOTS - FIRST_USER_SLOT} users' keys can exist at once; "
            "close a library that defines one, and drop the guards of its keys"
        )
    _free_slots.remove(slot)
    _keys_made += 1
    _taken_at[slot] = _keys_made
    return slot


def insert_key(name: str, above: DispatchKey | None, below: DispatchKey | None) -> DispatchKey:
    """Make a key directly above or directly below another; with neither, the highest."""
    if above is not None and below is not None:
        raise TypeError("define_key: give either above= or below=, not both")
    anchor = above if above is not None else below
    with registry_lock:
        if anchor is not None:
            check_key(anchor)
            state.bits_of((anchor,))
        place = len(_order) if anchor is None else _order.index(anchor) + (above is not None)
        if below in BACKENDS:
            raise ValueError(f"define_key: {name} must lie above the back ends, not below {below}")
        key = DispatchKey(name, _take_slot())
        _order.insert(max(place, len(BACKENDS)), key)
        _install_order()
    return key


def remove_key(key: DispatchKey) -> None:
    with registry_lock:
        _order.remove(key)
        _free_slots.append(key.index)
        key.bit = 0
        _install_order()


class DispatchKeySet:
    """An immutable set of keys. Iteration runs from the highest key to the lowest."""

    __slots__ = ("_bits", "_made_at")

    def __init__(self, *keys: DispatchKey | DispatchKeySet | Collection[DispatchKey]) -> None:
        groups: list[Any] = [each if isinstance(each, _COLLECTIONS) else [each] for each in keys]
        self._bits = state.bits_of(tuple(key for group in groups for key in group))
        self._made_at = _keys_made

    @classmethod
    def from_bits(cls, bits: int) -> DispatchKeySet:
        keys = cls.__new__(cls)
        keys._bits, keys._made_at = bits & ~_NAMELESS, _keys_made
        return keys

    @property
    def bits(self) -> int:
        """The slots of its keys, but for those that newer keys have taken over."""
        if self._made_at == _keys_made or not self._bits >> FIRST_USER_SLOT:
            return self._bits
        taken = sum(1 << slot for slot, at in enumerate(_taken_at) if at > self._made_at)
        return self._bits & ~taken

    def highest(self) -> DispatchKey:
        for key in self:
            return key
        raise ValueError("highest: the key set is empty")

    def __or__(self, other: DispatchKey | DispatchKeySet) -> DispatchKeySet:
        return self.from_bits(self.bits | state.bits_of((other,)))

    def __and__(self, other: DispatchKey | DispatchKeySet) -> DispatchKeySet:
        return self.from_bits(self.bits & state.bits_of((other,)))

    def __xor__(self, other: DispatchKey | DispatchKeySet) -> DispatchKeySet:
        return self.from_bits(self.bits ^ state.bits_of((other,)))

    def __sub__(self, other: DispatchKey | DispatchKeySet) -> DispatchKeySet:
        return self.from_bits(self.bits & ~state.bits_of((other,)))

    def __le__(self, other: DispatchKeySet) -> bool:
        return not self - other

    def __lt__(self, other: DispatchKeySet) -> bool:
        return self <= other and self != other

    def __contains__(self, key: object) -> bool:
        return isinstance(key, DispatchKey) and bool(self.bits & key.bit)

    def __iter__(self) -> Iterator[DispatchKey]:
        bits = self.bits
        return (key for key in all_keys() if key.bit & bits)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DispatchKeySet) and self.bits == other.bits

    def __hash__(self) -> int:
        # Users' keys can drop out of a set, and its hash must not change.
        return hash(self._bits % (1 << FIRST_USER_SLOT))

    def __reduce__(self) -> tuple[object, ...]:
        return DispatchKeySet, tuple(self)

    def __repr__(self) -> str:
        return f"DispatchKeySet({', '.join(key.name for key in self)})"


class LocalState(NamedTuple):
    included: DispatchKeySet
    excluded: DispatchKeySet


def local_state() -> LocalState:
    """The include and exclude sets of this thread or task."""
    included, excluded = state.local_bits()
    return LocalState(DispatchKeySet.from_bits(included), DispatchKeySet.from_bits(excluded))
