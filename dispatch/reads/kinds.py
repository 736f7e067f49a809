"""Which code is taken on trust, and which objects keep state where it cannot be seen."""

from __future__ import annotations

import collections
import enum
import functools
import sys
import threading
import types
from typing import Any

import numpy

_OURS = frozenset({"dispatch", "functionalize", "fusers", "ops"})
# The lines of these packages are not followed. Their functions depend on their arguments alone, or
# tell the tracer what else they do, except for those in `_IMPURE`.
_TRUSTED = _OURS | {"numpy"}
# Modules written in C, of which the same holds.
_PURE = frozenset(
    {"_abc", "_bisect", "_collections", "_decimal", "_functools", "_heapq", "_operator", "_struct",
     "_typing", "builtins", "cmath", "collections", "decimal", "functools", "itertools", "math",
     "operator", "types", "typing"}
)  # fmt: skip
_IMPURE = {
    "builtins": "__import__ breakpoint compile eval exec globals id input open print",
    "decimal": "getcontext localcontext setcontext",
    "dispatch": "Library all_ops dump_table record",
    "fusers": "explain get_num_threads profile reset_stats set_num_threads stats wait_for_compiles",
    "numpy": """
        DataSource fromfile fromregex genfromtxt get_printoptions getbufsize geterr geterrcall info
        load loadtxt memmap open_memmap save savetxt savez savez_compressed set_printoptions
        setbufsize seterr seterrcall show_config show_runtime""",
}
_RANDOM = ("numpy.matlib", "numpy.random")
_IMPURE["ops"] = _IMPURE["numpy"]
# Attributes of tensors, arrays, generators and functions that lead where no guard follows.
UNGUARDED = frozenset(
    {"__closure__", "__globals__", "base", "bit_generator", "ctypes", "dump", "flags", "is_leaf",
     "tofile"}
)  # fmt: skip
_REFLECTIVE = (
    "attrgetter",
    "delattr",
    "dir",
    "getattr",
    "hasattr",
    "methodcaller",
    "setattr",
    "vars",
)
# By these names, C code may compare objects, or make text or a number of them.
COMPARING = frozenset(
    {"__contains__", "__eq__", "__ne__", "array_equal", "array_equiv", "contains", "count",
     "countOf", "eq", "equal", "groupby", "index", "indexOf", "isin", "ne", "not_equal", "remove"}
)  # fmt: skip
SHOWING = frozenset(
    {"__format__", "__repr__", "__str__", "array2string", "ascii", "format",
     "format_map", "hash", "repr", "str"}
)  # fmt: skip
# NumPy asks any operand for these.
_ASKED = ("__array__", "__array_interface__", "__array_priority__", "dtype")
CACHE_LOCK = type(threading.RLock())
TYPE_TESTS = (isinstance, issubclass, type)

CONTAINERS = (list, tuple, dict, set, frozenset, collections.deque, types.MappingProxyType)
# Objects of these types are made of others, under these attributes.
PARTS: dict[type, tuple[str, ...]] = {
    classmethod: ("__func__",),
    collections.defaultdict: ("default_factory",),
    collections.deque: ("maxlen",),
    functools.partial: ("func", "args", "keywords"),
    property: ("fget",),
    staticmethod: ("__func__",),
    types.MethodType: ("__func__", "__self__"),
}
FUNCTION_LABELS = [vars(types.FunctionType)[name] for name in ("__name__", "__qualname__")]
_TRANSPARENT = (
    *CONTAINERS, *PARTS, object, collections.OrderedDict, types.SimpleNamespace,
)  # fmt: skip
_WRAPPERS = (classmethod, staticmethod)
_VALUES = (int, float, complex, str, bytes)
_DESCRIPTORS = (
    types.ClassMethodDescriptorType, types.GetSetDescriptorType, types.MemberDescriptorType,
    types.MethodDescriptorType, types.WrapperDescriptorType,
)  # fmt: skip
_FIXED = ("GenericAlias", "UnionType", "_tuplegetter", "itemgetter", "Struct", *_REFLECTIVE)


class Kind(enum.Enum):
    OPAQUE = enum.auto()  # it has state or effects that cannot be seen
    FIXED = enum.auto()  # it never changes, and calling it is harmless
    FUNCTION = enum.auto()
    MODULE = enum.auto()
    CLASS = enum.auto()
    METHOD = enum.auto()  # written in C, and bound to an object
    ARRAY = enum.auto()
    OBJECT = enum.auto()  # all of its state is in its attributes and items
    VALUE = enum.auto()  # a number or a string, of a subclass


def package_of(name: Any) -> str:
    return name.partition(".")[0] if isinstance(name, str) else ""


def is_trusted(module: Any) -> bool:
    return package_of(module) in _TRUSTED


def is_standard(module: Any) -> bool:
    """Whether a module came with Python. A user's may have the name of one that did."""
    file = getattr(sys.modules.get(package_of(module)), "__file__", None) or _STANDARD
    return package_of(module) in sys.stdlib_module_names and file.startswith(_STANDARD)


_STANDARD = enum.__file__.removesuffix("enum.py")


def is_written_in_c(kind: type) -> bool:
    own = (types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType)
    is_immutable = bool(kind.__flags__ & 1 << 8)
    return is_immutable or any(
        isinstance(each, own)
        and kind in (getattr(each, "__self__", 0), getattr(each, "__objclass__", 0))
        for each in vars(kind).values()
    )


def _library_kind(module: Any, name: Any) -> Kind:
    """For a function or a class whose code is not followed."""
    package = package_of(module)
    is_known = package in _TRUSTED or package in _PURE
    is_impure = name in _IMPURE.get(package, "").split() or str(module).startswith(_RANDOM)
    return Kind.FIXED if is_known and not is_impure else Kind.OPAQUE


def _instance_kind(item: Any) -> Kind:
    kind = type(item)
    if kind is numpy.ufunc and all("O" in each for each in item.types):
        # `frompyfunc` has hidden a Python function in it.
        return Kind.OPAQUE
    if package_of(kind.__module__) in _OURS and hasattr(kind, "runs_foreign_code"):
        return Kind.OPAQUE
    if package_of(kind.__module__) in _OURS or (
        is_trusted(kind.__module__) and callable(item) and is_written_in_c(kind)
    ):
        # One of our doors goes by the name of its function.
        module = "ops" if package_of(kind.__module__) == "ops" else kind.__module__
        return _library_kind(module, getattr(item, "__name__", kind.__name__))
    bases = [base for base in kind.__mro__ if is_written_in_c(base) and base.__module__ != "typing"]
    if all(base in _TRANSPARENT for base in bases):
        return Kind.OBJECT
    if bases[0] in _VALUES:
        return Kind.VALUE
    return _library_kind(kind.__module__, "") if kind.__name__ in _FIXED else Kind.OPAQUE


def kind_of(item: Any) -> Kind:
    """For anything but a tensor or a plain value."""
    kind = type(item)
    if kind is types.FunctionType:
        module = item.__globals__.get("__name__")
        return _library_kind(module, item.__name__) if is_trusted(module) else Kind.FUNCTION
    if issubclass(kind, types.ModuleType):
        return Kind.MODULE
    if issubclass(kind, type):
        is_followed = not (is_trusted(item.__module__) or is_written_in_c(item))
        return Kind.CLASS if is_followed else _library_kind(item.__module__, item.__name__)
    if kind is numpy.ndarray:
        return Kind.OPAQUE if item.dtype.hasobject else Kind.ARRAY
    if kind in (types.BuiltinFunctionType, types.MethodWrapperType):
        if isinstance(item.__self__, types.ModuleType | None):
            return _library_kind(getattr(item, "__module__", None) or "builtins", item.__name__)
        return Kind.METHOD
    if kind in _DESCRIPTORS:
        return Kind.OPAQUE if kind_of(item.__objclass__) is Kind.OPAQUE else Kind.FIXED
    return _instance_kind(item)


def special_methods(kind: type) -> dict[str, Any]:
    """What Python may call for the class's objects, with no name in the code."""
    return {
        name: each
        for name, each in vars(kind).items()
        if name.startswith("__") and name.endswith("__") and not isinstance(each, _DESCRIPTORS)
        if callable(each) or hasattr(type(each), "__get__")
    }


def disguised_methods(kind: type) -> list[str]:
    """The special methods that no frame of their own name announces, as `__call__ = forward`."""
    return [
        name
        for name, each in special_methods(kind).items()
        if type(inner := each.__func__ if type(each) in _WRAPPERS else each)
        is not types.FunctionType
        or inner.__code__.co_name != name
    ]


def is_reflective(item: Any) -> bool:
    """Whether a fixed object reads attributes by names that the code need not spell out."""
    named = item if isinstance(item, type | types.BuiltinFunctionType) else type(item)
    return named.__name__ in _REFLECTIVE


def names_used_by(item: Any) -> list[str]:
    """The attributes that a fixed object may use, as `numpy.shape(x)` does `x.shape`."""
    name = getattr(item, "__name__", None)
    if not isinstance(name, str):
        return []
    found = [name] if name in COMPARING or name in SHOWING else []
    if is_trusted(getattr(item, "__module__", None)):
        name = name.replace("amax", "max").replace("amin", "min").replace("around", "round")
        found += [*_ASKED, *[name] * hasattr(numpy.ndarray, name)]
    return found
