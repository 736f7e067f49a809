"""Random draws, and the functions of numbers whose bits only Python's own code is sure to give."""

from __future__ import annotations

import math
from typing import Any

from fusers.loops.back.program import Const, Operand, Poll, whole
from fusers.loops.front import arrays, indexing, python_numbers, scalar_calls, sequences
from fusers.loops.front.values import (
    NONE,
    Array,
    Lazy,
    Live,
    Number,
    Pack,
    Value,
    is_none,
    python_int,
)
from fusers.loops.front.writer import Writer
from fusers.loops.sources import Draw
from fusers.loops.terms import NUMPY, OURS, PYTHON, Refusal

# The types of the arguments, and of the result.
FUNCTIONS: dict[Any, tuple[tuple[type, ...], type]] = {
    math.hypot: ((float, float), float), math.remainder: ((float, float), float),
    math.gamma: ((float,), float), math.lgamma: ((float,), float),
    math.ldexp: ((float, int), float), math.isqrt: ((int,), int), math.gcd: ((int, int), int),
    math.lcm: ((int, int), int), math.comb: ((int, int), int), math.factorial: ((int,), int),
}  # fmt: skip
# For each method: the one that gives the same numbers, its parameters with their defaults or their
# types, and its result's type.
_Method = tuple[str, dict[str, Any], type]
_PYTHONS: dict[str, _Method] = {
    "random": ("random", {}, float),
    "uniform": ("uniform", {"a": float, "b": float}, float),
    "gauss": ("gauss", {"mu": 0.0, "sigma": 1.0}, float),
    "normalvariate": ("normalvariate", {"mu": 0.0, "sigma": 1.0}, float),
    "expovariate": ("expovariate", {"lambd": float}, float),
    "randint": ("randint", {"a": int, "b": int}, int),
    "randrange": ("randrange", {"start": int, "stop": int}, int),
}
_NUMPYS: dict[str, _Method] = {
    **dict.fromkeys(("random", "random_sample", "rand"), ("random", {}, float)),
    **dict.fromkeys(("standard_normal", "randn"), ("standard_normal", {}, float)),
    **{name: (name, {"low": int, "high": int}, int) for name in ("randint", "integers")},
    **{x: (x, {"loc": 0.0, "scale": 1.0}, float) for x in ("normal", "laplace", "gumbel")},
    "uniform": ("uniform", {"low": 0.0, "high": 1.0}, float),
    "exponential": ("exponential", {"scale": 1.0}, float),
    "lognormal": ("lognormal", {"mean": 0.0, "sigma": 1.0}, float),
    "gamma": ("gamma", {"shape": float, "scale": 1.0}, float),
    "beta": ("beta", {"a": float, "b": float}, float),
    "poisson": ("poisson", {"lam": 1.0}, int),
    "binomial": ("binomial", {"n": int, "p": float}, int),
}
_TAGS = {float: "f8", int: "i8"}
_NOUGHT = Const("f8", 0.0)
# What a call counts for, between polls.
_WORK = whole(64)


def _argument(w: Writer, name: str, value: Value, kind: type, is_pythons: bool) -> Operand:
    """As a float, which holds any integer that is let through."""

    def one(number: Number) -> Value:
        is_whole = number.type[0] in "iu"
        if not (is_whole or (kind is float and number.type == "f8")) or (
            is_pythons and number.flavour != PYTHON
        ):
            raise Refusal(f"it calls {name} on numbers of unusual types")
        w.escape(number.operand)
        x = python_numbers.truncated(w, number.operand).operand if is_whole else number.operand
        return Number(python_numbers.exactly_real(w, x), PYTHON)

    found = scalar_calls.on_numbers(w, name, one, value)
    assert isinstance(found, Number)
    return found.operand


def _site(w: Writer, *key: Any) -> Operand:
    w.emit(Poll(_WORK))
    return whole(w.inputs.callouts.setdefault(key, len(w.inputs.callouts)))


def _number(w: Writer, site: Operand, result: type, args: list[Operand]) -> Operand:
    return w.ask("call_out", _TAGS[result], site, *[*args, _NOUGHT, _NOUGHT][:2], may_fail=True)


def call(w: Writer, step: int, kinds: tuple[type, ...], result: type, *values: Value) -> Number:
    name = w.inputs.values[step].__name__
    if len(values) != len(kinds):
        raise Refusal(f"it calls {name} with arguments that are not compiled")
    args = [_argument(w, name, x, kind, False) for x, kind in zip(values, kinds, strict=True)]
    return Number(_number(w, _site(w, step, "", kinds, result), result, args), PYTHON)


def rounded(w: Writer, step: int, value: Value, places: Value) -> Value:
    def one(number: Number) -> Value:
        if number.flavour != PYTHON:
            return scalar_calls.to_places(w, number, places)
        if number.type == "f8":
            return call(w, step, (float, int), float, number, places)
        w.check(w.test("less", arrays.as_index(w, places), whole(0)))
        return python_numbers.truncated(w, number.operand)

    if isinstance(value, Array | Lazy):
        raise Refusal("it rounds an array")
    return scalar_calls.on_numbers(w, "round", one, value)


def _choice(w: Writer, step: int, found: Draw, items: Value) -> Value:
    """Of one item, by the integer that the method would draw."""
    flavour = {"ops": OURS, "numpy": NUMPY}.get(found.library)
    if flavour and isinstance(items, Pack) and items.form in ("tuple", "list"):
        kinds = {(x.flavour, x.type) if isinstance(x, Number) else () for x in items.items}
        if kinds in ({(PYTHON, "i8")}, {(PYTHON, "f8")}):
            items = indexing.from_items(w, items.items, kinds.pop()[-1], flavour)  # type: ignore[misc]
    is_count = flavour and isinstance(items, Number)
    is_vector = isinstance(items, Array) and len(items.shape) == 1 and items.flavour == flavour
    if not (is_count or is_vector or (not flavour and isinstance(items, Pack | Live))):
        raise Refusal("it calls choice with arguments that are not compiled")
    count = arrays.as_index(w, items) if is_count else sequences.size(w, items)
    method = {"RandomState": "randint", "Generator": "integers"}.get(type(found.source).__name__)
    site = _site(w, step, method or "randrange", (int, int), int)
    place = _number(w, site, int, [_NOUGHT, python_numbers.exactly_real(w, count)])
    return python_int(place) if is_count else sequences.item(w, items, place)


def _is_centred(given: dict[str, Value]) -> bool:
    return "loc" not in given or repr(getattr(given["loc"], "known", None)) in ("0", "0.0")


def draw(w: Writer, step: int, found: Draw, args: list[Value], options: dict[str, Value]) -> Value:
    name, is_pythons = found.name, found.library == "random"
    if name == "choice" and len(args) == 1 and not options:
        return _choice(w, step, found, args[0])
    if name not in (table := _PYTHONS if is_pythons else _NUMPYS):
        raise Refusal(f"it calls {name}")
    method, parameters, result = table[name]
    if name in ("rand", "randn") and not options:
        args = [Pack("tuple", tuple(args))] if args else []
    names = [*parameters, *["size"] * (not is_pythons)]
    if len(args) > len(names) or not options.keys() <= {*names[len(args) :]}:
        raise Refusal(f"it calls {name} with arguments that are not compiled")
    given = dict(zip(names, args, strict=False)) | options
    if name in ("randrange", "integers", "randint" * (not is_pythons)) and names[1] not in given:
        given |= {names[0]: python_numbers.literal(0), names[1]: given.get(names[0], NONE)}
    kinds = tuple(each if isinstance(each, type) else float for each in parameters.values())
    operands = []
    for (key, default), kind in zip(parameters.items(), kinds, strict=True):
        if not given.get(key) and isinstance(default, type):
            raise Refusal(f"it calls {name} with arguments that are not compiled")
        value = given.get(key) or python_numbers.literal(default)
        operands.append(_argument(w, name, value, kind, is_pythons))
    is_legacy = type(found.source).__name__ == "RandomState"
    if method == "random" and is_legacy:
        method = "random_sample"
    elif method == "standard_normal" and not is_legacy and not given:
        # Adding -0.0 changes nothing.
        method, kinds, operands = "normal", (float, float), [Const("f8", -0.0), Const("f8", 1.0)]
    elif method == "normal" and is_legacy and "size" not in given and _is_centred(given):
        # This is far quicker with no arguments, and `0 + scale * x` rounds once on any processor.
        w.check(w.test("signbit", operands[1]))
        unit = _number(w, _site(w, step, "standard_normal", (), float), float, [])
        return Number(
            w.let("add", "f8", _NOUGHT, w.let("multiply", "f8", operands[1], unit)), PYTHON
        )
    site, flavour = _site(w, step, method, kinds, result), OURS if found.library == "ops" else NUMPY
    if (size := given.get("size")) is None or is_none(size):
        return Number(_number(w, site, result, operands), flavour if name == "integers" else PYTHON)
    is_many = isinstance(size, Pack) and size.form in ("tuple", "list")
    shape = tuple(arrays.as_index(w, x) for x in (size.items if is_many else [size]))  # type: ignore[union-attr]
    count = arrays.checked_size(w, shape)
    array = arrays.allocate(w, _TAGS[result], shape, flavour)
    w.emit(Poll(count))
    operands = [*operands, _NOUGHT, _NOUGHT][:2]
    w.tell("fill_out", site, *operands, count, array.buffer, may_fail=True)
    return array
