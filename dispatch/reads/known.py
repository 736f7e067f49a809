"""The objects that a function can reach by the names that it has used so far."""

from __future__ import annotations

import gc
import types
import weakref
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from dispatch.reads import kinds
from dispatch.reads.guard import MISSING, Access, Step, Test
from dispatch.reads.kinds import Kind
from dispatch.reads.lines import formatted_attributes, with_nested
from dispatch.reads.values import token_of
from dispatch.tensor import Tensor
from dispatch.tools import trees

MOST_STEPS = 20_000
LARGEST_ARRAY = 1 << 26
# A built-in function has its module for `__self__`, but reads nothing from it.
_NOT_HELD = (Kind.FIXED, Kind.OPAQUE, Kind.MODULE)
_WHOLE_STATE = ("__dict__", "__getattribute__", "__getstate__", "__reduce__", "__reduce_ex__")


def _is_decorator(item: Any) -> bool:
    is_ours = kinds.package_of(type(item).__module__) in ("dispatch", "fusers")
    return is_ours and hasattr(item, "__wrapped__")


def _shows_address(kind: Any) -> bool:
    return kind.__hash__ is object.__hash__ or kind.__repr__ is object.__repr__


@dataclass
class Namespace:
    """A dict whose entries are read by name. A `lazy` one gains names when they are first used."""

    number: int
    is_lazy: bool = False
    is_partly_ours: bool = False
    read: dict[str, int] = field(default_factory=dict)
    absent: set[str] = field(default_factory=set)


class Known:
    """Step `n` found `found[n]`. A subclass says what `refuse` and `meet` mean."""

    def __init__(self, roots: list[Any]) -> None:
        self.roots = roots
        self.steps: list[Step] = []
        self.found: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.codes: dict[int, types.CodeType] = {}
        self.attributes: set[str] = set()
        self.namespaces: dict[int, Namespace] = {}
        self.is_settling = False
        self._cells: set[str] = set()
        self._is_reflective = False
        # Those on which every attribute's name is tried.
        self._open: dict[int, Namespace] = {}
        self._slots: dict[str, list[tuple[int, Any]]] = defaultdict(list)
        self._closures: list[int] = []
        # What C code would read whole, to compare or show it; and what it shows by its address.
        self._records: list[Namespace] = []
        self._addressed: list[int] = []
        self._closed: dict[int, Kind] = {}
        self._unopened: deque[tuple[int, Kind]] = deque()
        # By their ids, our decorators that are known to hold something to guard.
        self._holders: dict[int, Any] = {}

    def refuse(self, reason: str) -> None:
        raise NotImplementedError

    def meet(self, item: Any) -> bool:
        """Told of each tensor and opaque object. True if it takes an opaque one in its charge."""
        return False

    def path(self, number: int) -> str:
        """How the function might spell what a step found."""
        step = self.steps[number]
        if step.access in (Access.ROOT, Access.FIXED):
            is_named = isinstance(self.found[number], type | types.FunctionType)
            return self.found[number].__name__ if is_named else ""
        parent = self.path(step.parent)
        if step.access == Access.CELL:
            return str(self.found[step.parent].__code__.co_freevars[step.key])
        if step.access in (Access.ITEM, Access.SLOT):
            return f"{parent}.{getattr(step.key, '__name__', step.key)}".lstrip(".")
        return parent

    def _step(self, parent: int, access: Access, key: Any, test: Test, expected: Any = None) -> int:
        step = Step(parent, access, key)
        step.test, step.expected = test, expected
        self.found.append(step.fetch(self.roots, self.found))
        self.steps.append(step)
        return len(self.steps) - 1

    def take(self, parent: int, access: Access, key: Any, is_opened: bool = True) -> int:
        """Add a step. What it finds is opened by `settle`: its own parts become known."""
        number = self._step(parent, access, key, Test.ANY)
        step, item = self.steps[number], self.found[number]
        if (token := token_of(item)) is not None:
            step.test, step.expected = Test.EQUAL, (item, token)
            if type(item) is str:
                self.use_attributes([item] if self._is_reflective else [])
                self.use_attributes(formatted_attributes(item))
            return number
        if item is MISSING:
            step.test, step.expected = Test.SAME, item
            return number
        if (first := self.numbers.setdefault(id(item), number)) != number:
            step.test, step.expected = Test.ALIAS, first
        elif isinstance(item, Tensor):
            step.test = Test.TENSOR
            self.meet(item)
        else:
            self._closed[number] = kinds.kind_of(item)
            self._choose_test(number, self._closed[number])
        if is_opened:
            self._open_later(first)
        return first

    def _open_later(self, number: int) -> None:
        if number in self._closed:
            self._unopened.append((number, self._closed.pop(number)))

    def _choose_test(self, number: int, kind: Kind) -> None:
        step, item = self.steps[number], self.found[number]
        if kind is Kind.FUNCTION:
            step.test, step.expected = Test.FUNCTION, (item.__code__, item.__globals__)
        elif kind in (Kind.OBJECT, Kind.METHOD):
            step.test, step.expected = Test.KIND, type(item)
        elif kind is Kind.ARRAY and item.nbytes <= LARGEST_ARRAY:
            step.test, step.expected = Test.ARRAY, (item.copy("K"), item.strides)
        elif type(item).__weakrefoffset__ and not kinds.is_written_in_c(type(item)):
            step.test, step.expected = Test.ALIVE, weakref.ref(item)
        else:
            step.test, step.expected = Test.SAME, item
        if kind is Kind.ARRAY and step.test != Test.ARRAY:
            self.refuse(f"it reaches {self._shown(number)}, too large to compare; pass it in")
        elif kind is Kind.OPAQUE and not self.meet(item):
            # `cached_property` and loggers take such a lock only to fill their caches.
            self.is_settling |= isinstance(item, kinds.CACHE_LOCK)
            self.refuse(f"it uses {self._shown(number)}, whose state and effects are unknown")

    def _shown(self, number: int) -> str:
        kind, path = type(self.found[number]).__name__, self.path(number)
        return path if path and callable(self.found[number]) else f"{path} (a {kind})".strip()

    def settle(self) -> None:
        while self._unopened:
            if len(self.steps) > MOST_STEPS:
                self._unopened.clear()
                self.refuse(f"it reaches more than {MOST_STEPS:,} Python objects")
            else:
                self._open_up(*self._unopened.popleft())

    def fix(self, item: Any) -> int:
        """Know an object that is the same for every call."""
        if id(item) not in self.numbers:
            return self.take(-1, Access.FIXED, item)
        if self._may_vary(number := self.numbers[id(item)]):
            # Another call may find another object on that path, and still come to this one.
            return self.take(-1, Access.FIXED, item)
        self._open_later(number)
        return number

    def _may_vary(self, number: int) -> bool:
        step = self.steps[number]
        return step.access != Access.FIXED and step.test not in (Test.SAME, Test.ALIVE)

    def _open_up(self, number: int, kind: Kind) -> None:
        item = self.found[number]
        if kind is Kind.FIXED:
            self.use_attributes(kinds.names_used_by(item))
        if kind is Kind.FUNCTION:
            self._open_function(number)
        elif kind is Kind.MODULE:
            self._open_names(self.names_of_module(item))
        elif kind is Kind.CLASS:
            self._open_names(space := self.names_of_class(item))
            for name in kinds.disguised_methods(item):
                self.look_up(space, name)
            for other in (*item.__bases__, type(item)):
                if kinds.kind_of(other) is Kind.CLASS:
                    self.fix(other)
            for function in trees.registered.get(item, ()):
                self.fix(function)
        elif kind is Kind.METHOD:
            self.take(number, Access.ATTRIBUTE, "__self__")
            self.take(number, Access.ATTRIBUTE, "__name__")
        elif kind in (Kind.OBJECT, Kind.VALUE):
            self._open_object(number)
        elif kind is Kind.FIXED and kinds.is_reflective(item):
            self.reflect()
        elif kind is Kind.FIXED and not isinstance(item, type):
            # One of our decorators may hold a user's function, or be bound to a user's object.
            for name in ("__wrapped__", "__self__"):
                inner = getattr(item, name, None)
                if inner is not None and self._is_users(inner):
                    self.take(number, Access.ATTRIBUTE, name)
                    if name == "__wrapped__" and type(item).__dictoffset__:
                        # Users keep attributes on it, as on any function.
                        space = self._own_names(number)
                        space.is_partly_ours = True
                        self._open_names(space)

    def _is_users(self, item: Any) -> bool:
        """Whether it is, or beneath any more of our decorators holds, something to guard."""
        passed: dict[int, Any] = {}
        # A function of `ops` wraps NumPy's only for its help text.
        while id(item) not in self._holders and id(item) not in passed and _is_decorator(item):
            passed[id(item)], item = item, item.__wrapped__
        if id(item) not in self._holders and kinds.kind_of(item) in _NOT_HELD:
            return False
        self._holders |= passed
        return True

    def _open_function(self, number: int) -> None:
        function = self.found[number]
        self.codes |= {id(code): code for code in with_nested(function.__code__)}
        for name in ("__defaults__", "__kwdefaults__"):
            if getattr(function, name):
                self.take(number, Access.ATTRIBUTE, name)
        self._open_names(self._own_names(number))
        for slot in kinds.FUNCTION_LABELS:
            self._slots[slot.__name__].append((number, slot))
        self._read_slots()
        self._closures.append(number)
        self._read_cells(number, self._cells)

    def _open_object(self, number: int) -> None:
        item = self.found[number]
        kind = type(item)
        if issubclass(kind, kinds.CONTAINERS):
            self._read_contents(number)
        for base in kind.__mro__:
            for name in kinds.PARTS.get(base, ()):
                self.take(number, Access.ATTRIBUTE, name)
        if (kind in kinds.PARTS or kind in kinds.CONTAINERS) and not kind.__dictoffset__:
            return
        if kinds.kind_of(kind) is Kind.CLASS:
            self.fix(kind)
        # NumPy's own code reads its objects' attributes, and is not followed.
        is_whole = kinds.is_trusted(kind.__module__)
        if kind.__dictoffset__:
            self._open_names(space := self._own_names(number), is_whole)
            self._records += [space] * issubclass(kind, types.SimpleNamespace)
        if kind.__weakrefoffset__ and _shows_address(kind):
            self._addressed.append(number)
        self._read_unnamed()
        for base in kind.__mro__:
            for slot in vars(base).values() if "__slots__" in vars(base) else ():
                if type(slot) is types.MemberDescriptorType:
                    self._slots[slot.__name__].append((number, slot))
        self._read_slots()

    def _read_unnamed(self) -> None:
        """What `x == y` and `repr(x)` read, though no line names it."""
        is_shown = not self.attributes.isdisjoint(kinds.SHOWING)
        while self._records and (is_shown or not self.attributes.isdisjoint(kinds.COMPARING)):
            self._read_whole(self._records.pop())
        while self._addressed and is_shown:
            step = self.steps[number := self._addressed.pop()]
            step.test, step.expected = Test.ALIVE, weakref.ref(self.found[number])

    def _read_contents(self, number: int) -> None:
        contents = self._step(number, Access.CONTENTS, None, Test.LENGTH)
        items = self.found[contents]
        count = self.steps[contents].expected = (
            list if isinstance(items, list) else tuple
        ).__len__(items)
        for place in range(min(count, MOST_STEPS)):
            self.take(contents, Access.INDEX, place)
        if count > MOST_STEPS:
            self.refuse(f"it reaches more than {MOST_STEPS:,} Python objects")

    # Names.

    def _own_names(self, number: int) -> Namespace:
        return Namespace(self._step(number, Access.OWN_NAMES, None, Test.ANY))

    def names_of(self, names: dict[str, Any]) -> Namespace:
        """For a dict that is the same for every call."""
        if id(names) not in self.namespaces:
            self.namespaces[id(names)] = Namespace(self._step(-1, Access.FIXED, names, Test.ANY))
        return self.namespaces[id(names)]

    def names_of_class(self, kind: type) -> Namespace:
        return self.names_of(gc.get_referents(vars(kind))[0])

    def names_of_module(self, module: types.ModuleType) -> Namespace:
        space = self.names_of(vars(module))
        space.is_lazy = kinds.is_trusted(module.__name__) and module.__name__ != "numpy.random"
        return space

    def look_up(self, space: Namespace, name: str, is_opened: bool = True) -> int | None:
        if name in space.absent or name not in self.found[space.number]:
            space.absent.add(name)
            return None
        if name not in space.read:
            space.read[name] = self.take(space.number, Access.ITEM, name, is_opened)
        elif is_opened:
            self._open_later(space.read[name])
        return space.read[name]

    def _open_names(self, space: Namespace, is_whole: bool = False) -> None:
        names = self.found[space.number]
        if self._open.get(id(names)) is space:
            return
        self._open[id(names)] = self.namespaces[id(names)] = space
        self._try_new_space(space)
        if is_whole or self._is_reflective:
            self._read_whole(space)

    def _try_new_space(self, space: Namespace) -> None:
        for name in list(self.attributes):
            self.look_up(space, name)

    def _try_new_attributes(self, names: set[str]) -> None:
        for space in list(self._open.values()):
            for name in names:
                self.look_up(space, name)

    def _read_whole(self, space: Namespace) -> None:
        if space.is_partly_ours:
            return
        if self.steps[space.number].access == Access.OWN_NAMES:
            self._read_contents(space.number)
        elif not space.is_lazy:
            count = 2 * len(self.found[space.number])
            self._step(space.number, Access.CONTENTS, None, Test.LENGTH, count)
            for name in list(self.found[space.number]):
                if not name.startswith(("__", "_abc_")):
                    self.look_up(space, name)

    def use_attributes(self, names: Iterable[str]) -> None:
        new = set(names) - self.attributes
        if not new:
            return
        self.attributes |= new
        self._try_new_attributes(new)
        if not new.isdisjoint(_WHOLE_STATE):
            self.reflect()
        self._read_unnamed()
        self._read_slots()

    def _read_slots(self) -> None:
        for name in [x for x in self._slots if self._is_reflective or x in self.attributes]:
            for number, slot in self._slots.pop(name, ()):
                self.take(number, Access.SLOT, slot)

    def reflect(self) -> None:
        """The function may compute the name of an attribute, so all of them count."""
        if self._is_reflective:
            return
        self._is_reflective = True
        self.use_attributes([each for each in self.found if type(each) is str])
        for space in list(self._open.values()):
            self._read_whole(space)
        self._read_slots()

    def use_cells(self, names: set[str]) -> None:
        new = names - self._cells
        self._cells |= new
        for number in list(self._closures) if new else ():
            self._read_cells(number, new)

    def _read_cells(self, number: int, names: set[str]) -> None:
        for place, name in enumerate(self.found[number].__code__.co_freevars):
            if name in names:
                self.take(number, Access.CELL, place)

    def close(self) -> None:
        """Add the steps for the names that were not there."""
        while late := [
            (space, name)
            for space in self.namespaces.values()
            if space.is_lazy
            for name in space.absent & self.found[space.number].keys()
        ]:
            for space, name in late:
                space.absent.remove(name)
                self.look_up(space, name, id(self.found[space.number]) in self._open)
            self.settle()
        for space in self.namespaces.values():
            if space.absent and not space.is_lazy:
                step = self.steps[space.number]
                step.test, step.expected = Test.LACKS, space.absent
