"""The calls in calls.txt, and their variations."""

import ast
import collections
import contextlib
import functools
import inspect
import random
import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy

import ops
from tests.support.audit import forms
from tests.support.audit.forms import SMALL
from tests.support.versions import NUMPY

HERE = Path(__file__).parent
_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def _lines(name):
    return [line for line in (HERE / name).read_text().splitlines() if line.strip()[:1] not in "#"]


def _pools(lines):
    """From lines such as `axis, axis1: 0 | -1`."""
    pools = {}
    for line in lines:
        names, _, values = line.strip().partition(": ")
        for name in names.split(", "):
            pools[name] = [*pools.get(name, []), *values.split(" | ")]
    return pools


VALUES = _pools(_lines("values.txt"))


@functools.cache
def names_in(source):
    return tuple(sorted(forms.NAMES.intersection(re.findall(r"(?<![\w.'])\w+\b(?!=[^=])", source))))


@dataclass(frozen=True, eq=False)
class Call:
    """A line of calls.txt. It has no `callee` unless it is one call of one function."""

    source: str
    name: str
    callee: str
    signature: inspect.Signature | None
    arguments: dict[str, str]
    pools: dict[str, list[str]]

    @functools.cached_property
    def is_handed_over(self):
        """Whether NumPy's function of this name passes a call with tensors on to ops."""
        if not self.callee.startswith("np."):
            return False
        function = eval(self.callee, {"np": numpy})
        return isinstance(getattr(function, "__self__", function), numpy.ufunc | type(numpy.sum))

    @functools.cached_property
    def is_ufunc(self):
        function = getattr(numpy, self.name, None)
        return isinstance(function, numpy.ufunc) and not function.signature

    def parameters(self):
        """NumPy's, and those that the line passes to `*args` and `**kwargs`, or has values for."""
        listed = self.signature.parameters.values() if self.signature else ()
        named = [each.name for each in listed if each.kind not in _VARIADIC]
        is_open = any(each.kind is _Parameter.VAR_KEYWORD for each in listed)
        extra = self.pools.get("**", []) if is_open else []
        return list(dict.fromkeys([*named, *self.arguments, *extra]))

    def values(self, parameter):
        own = self.pools.get(parameter.rstrip("0123456789") if "*" in parameter else parameter)
        if self.arguments.get(parameter) in forms.NAMES:
            return [*(own or []), *VALUES["array"]]
        return own or VALUES.get(parameter, [])

    def spelled(self, arguments, by_position):
        """With as many keywords as NumPy's signature allows, or as few."""
        if not self.callee:
            return self.source
        arguments, words = dict(arguments), []
        listed = [p for p in self.signature.parameters.values() if p.kind <= p.VAR_POSITIONAL]
        spread = [arguments.pop(name) for name in list(arguments) if "*" in name]
        last = max((k for k, p in enumerate(listed) if p.name in arguments), default=-1)
        for p in listed[: last + 1]:
            # Some methods take no keyword for what they require, whatever their signatures say.
            is_named = p.default is not p.empty or not self.name.startswith("ndarray.")
            if p.kind is p.POSITIONAL_OR_KEYWORD and is_named and not (by_position or spread):
                break
            if p.name not in arguments and not _is_literal(p.default):
                break
            words.append(arguments.pop(p.name, repr(p.default)))
        words += [*spread, *[f"{name}={value}" for name, value in arguments.items()]]
        return f"{self.callee}({', '.join(words)})"


def _is_literal(default):
    return default is None or type(default) in (bool, int, float, str, tuple)


def _signature(callee):
    """NumPy's. Before 2.4 its functions in C have none, and ours stands in."""
    arrays = forms.arrays(SMALL)
    try:
        return inspect.signature(eval(callee, {"np": numpy, **arrays}))
    except ValueError:
        tensors = {name: ops.array(arrays[name]) for name in names_in(callee)}
        return inspect.signature(eval(callee, {"np": ops, **tensors}))


def _parsed(source, pools):
    tree = ast.parse(source, mode="eval").body
    if not isinstance(tree, ast.Call) or (source[0] == "(" and "name" in pools):
        return Call(source, pools.get("name", ["syntax"])[0], "", None, {}, pools)
    callee = ast.unparse(tree.func)
    signature = _signature(callee)
    bound = signature.bind(
        *map(ast.unparse, tree.args),
        **{word.arg: ast.unparse(word.value) for word in tree.keywords},
    )
    arguments = {}
    for name, value in bound.arguments.items():
        if isinstance(value, tuple):
            value = {f"*{place}": each for place, each in enumerate(value)}
        arguments |= value if isinstance(value, dict) else {name: value}
    is_method = not callee.startswith("np.")
    name = f"ndarray.{tree.func.attr}" if is_method else re.sub(r"^np\.|\(.*?\)", "", callee)
    return Call(source, name, callee, signature, arguments, pools)


def _expanded(line):
    """`np.{sum,prod}(a)` is two calls."""
    if not (found := re.search(r"\{([^{}:]+)\}", line)):
        return [line]
    words = found[1].split(",")
    return [each for word in words for each in _expanded(line.replace(found[0], word, 1))]


def _read():
    groups = []
    for line in _lines("calls.txt"):
        if not line.startswith(" ") and (not groups or groups[-1][1]):
            groups.append(([], []))
        if line.strip() != "-":
            groups[-1][line.startswith(" ")].append(line)
        else:
            groups[-1][1].append("-: -")
    found = collections.defaultdict(list)
    for lines, values in groups:
        for source in [each for line in lines for each in _expanded(line)]:
            # Some releases of NumPy lack a name, and old ones a default.
            with contextlib.suppress(AttributeError, *[TypeError] * (NUMPY < (2, 3))):
                call = _parsed(source, _pools(values))
                found[call.name].append(call)
    return dict(found)


CALLS = _read()


@dataclass(frozen=True)
class Case:
    call: Call
    changed: tuple[tuple[str, str], ...] = ()
    forms: tuple[tuple[str, str], ...] = ()
    n: int = SMALL
    by_position: bool = True
    variations: int = 0

    @functools.cached_property
    def arguments(self):
        return self.call.arguments | dict(self.changed)

    @functools.cached_property
    def source(self):
        return self.call.spelled(self.arguments, self.by_position)

    def without(self, *parameters):
        return replace(self, changed=tuple(p for p in self.changed if p[0] not in parameters))

    def forms_of(self, name):
        return [form for each, form in self.forms if each in (name, "all")]

    def __add__(self, other):
        return Case(
            self.call,
            tuple(dict(self.changed + other.changed).items()),
            self.forms + other.forms,
            self.n if other.n == SMALL else other.n,
            self.by_position,
            self.variations + other.variations,
        )

    def __str__(self):
        notes = [f"{name}: {form}" for name, form in self.forms]
        notes += [f"n = {self.n}"] * (self.n != SMALL)
        return self.source + (f"  [{', '.join(notes)}]" if notes else "")


def _variations(call):
    """A list of cases for each thing that can vary."""
    base, groups = Case(call, variations=1), []
    for parameter in call.parameters():
        values = [each for each in call.values(parameter) if each != call.arguments.get(parameter)]
        groups.append(
            [
                replace(base, changed=((parameter, value),), by_position=bool(place % 2))
                for place, value in enumerate(values)
            ]
        )
    if names := names_in(call.source):
        targets = ["all", *names] if len(names) > 1 else ["all"]
        for kind in forms.KINDS:
            groups.append([replace(base, forms=((x, form),)) for x in targets for form in kind])
    if names or re.search(r"\bn\b", call.source):
        groups.append([replace(base, n=n) for n in forms.SIZES])
    return [group for group in groups if group]


def _thinned(group, call, rng):
    """Forms are sampled. So are the values of a ufunc's parameters, which all ufuncs share."""
    if group[0].forms:
        return rng.sample(group, min(len(group), 2 if call.is_ufunc else 5))
    return rng.sample(group, min(len(group), 2)) if call.is_ufunc and call.name != "add" else group


def cases(name, mixed, is_quick):
    """Each variation alone, and then `mixed` mixtures of two or three for each call."""
    for call in CALLS[name]:
        yield Case(call)
        if call.arguments:
            yield Case(call, by_position=False)
        groups, rng = _variations(call), random.Random(call.source)
        for group in groups:
            yield from _thinned(group, call, random.Random(str(group[0]))) if is_quick else group
        for _ in range(mixed if len(groups) > 1 else 0):
            chosen = rng.sample(groups, min(rng.choice((2, 2, 3)), len(groups)))
            yield sum(map(rng.choice, chosen[1:]), rng.choice(chosen[0]))
