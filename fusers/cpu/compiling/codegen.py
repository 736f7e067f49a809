"""Generates the second tier's Cython: one loop for each run of exact arithmetic.

Only these templates and register numbers reach the source. No name or text of a user's does.
"""

from __future__ import annotations

import sys
from collections.abc import Hashable
from typing import TYPE_CHECKING

from dispatch.rules.typed import DType, Instruction
from fusers.cpu.inner import HAS_FMA, tag

if TYPE_CHECKING:
    from fusers.cpu.lowering import Lowered, Unit

# The bits of the inputs that have had one value in every run so far.
Constants = dict[int, bytes]

# The first line of source that needs no Cython. worker.py knows it too.
PLAIN_C = "/* C */"

_C_TYPES = {
    "b1": "uint8_t", "f2": "uint16_t", "f4": "float", "f8": "double",
    "i1": "int8_t", "i2": "int16_t", "i4": "int32_t", "i8": "int64_t",
    "u1": "uint8_t", "u2": "uint16_t", "u4": "uint32_t", "u8": "uint64_t",
}  # fmt: skip

_ANY = {
    "copy": "{0}",
    "where": "kf_where({0}, {1}, {2})",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "logical_not": "{0} == 0",
    "maximum": "kf_maximum({0}, {1})",
    "minimum": "kf_minimum({0}, {1})",
}
_ARITHMETIC = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "square": "{0} * {0}",
    "negative": "-{0}",
    "positive": "{0}",
    "conjugate": "{0}",
}
_BITS = {"bitwise_and": "{0} & {1}", "bitwise_or": "{0} | {1}", "bitwise_xor": "{0} ^ {1}"}
# A shift by the whole width or more, or by a negative count, moves every bit out.
_SHIFTS = {
    "left_shift": "kf_where(<uint64_t>{1} <= {top}, {0} << ({1} & {top}), 0)",
    "right_shift": "kf_where(<uint64_t>{1} <= {top}, {0} >> ({1} & {top}), -({0} < 0))",
}
_SIGN = "<int>({0} > 0) - <int>({0} < 0)"
_INTEGERS = _ANY | _ARITHMETIC | _BITS | _SHIFTS | {"invert": "~{0}", "sign": _SIGN}
_ONE_OPERAND_C = {
    "absolute": "fabs", "fabs": "fabs", "sqrt": "sqrt",
    "floor": "floor", "ceil": "ceil", "trunc": "trunc", "rint": "rint",
}  # fmt: skip
_VECTOR_BYTES = 64
_HALF_CASTS = ("f2_to_f4", "f4_to_f2", "f8_to_f2")
# The float32 functions of functions.h.
IN_LINE_FUNCTIONS = ("exp", "tanh", "erf") if HAS_FMA else ()
# By the last operand's kind. {f} is the suffix of C's float functions, {top} the highest bit.
_TEMPLATES = {
    "b": _ANY | _BITS | {"add": "{0} | {1}", "multiply": "{0} & {1}", "invert": "{0} == 0"},
    "i": _INTEGERS | {"absolute": "kf_where({0} < 0, -{0}, {0})"},
    "u": _INTEGERS | {"absolute": "{0}"},
    "f": _ANY
    | _ARITHMETIC
    | {name: f"{function}{{f}}({{0}})" for name, function in _ONE_OPERAND_C.items()}
    | {
        "divide": "{0} / {1}",
        "reciprocal": "<{type}>1 / {0}",
        "copysign": "copysign{f}({0}, {1})",
        "isnan": "{0} != {0}",
        "isfinite": "{0} - {0} == 0",
        "isinf": "({0} == {0}) & ({0} - {0} != 0)",
        "sign": f"kf_where({{0}} != {{0}}, {{0}}, {_SIGN})",
    },
}


def template(instruction: Instruction, dtypes: list[DType]) -> str | None:
    name, result, operands = instruction
    given = [dtypes[operand] for operand in operands]
    if not all(tag(dtype) in _C_TYPES for dtype in (*given, result)):
        return None
    if "f2" in map(tag, (*given, result)) and name not in ("copy", "where"):
        ends = f"{tag(given[0])}_to_{tag(result)}"
        return f"kf_{ends}({{0}})" if name == "cast" and ends in _HALF_CASTS else None
    if name == "cast":
        if given[0].kind == "f" and result.kind in "iu":
            return f"kf_{tag(given[0])}_to_{tag(result)}({{0}})"
        return "{0} != 0" if result.kind == "b" else "{0}"
    if len(set(given[name == "where" :])) > 1:
        return None
    if name in IN_LINE_FUNCTIONS and tag(result) == "f4":
        return f"kf_{name}_f4({{0}})"
    return _TEMPLATES[given[-1].kind].get(name)


def is_inlined(instruction: Instruction, dtypes: list[DType]) -> bool:
    """Whether generated code computes the instruction itself, rather than a prebuilt loop."""
    return template(instruction, dtypes) is not None


def _declarations() -> list[str]:
    lines = ["from libc.stdint cimport *", "", 'cdef extern from "functions.h" nogil:']
    lines += ["    float kf_float_i4(uint32_t)", "    double kf_double_u8(uint64_t)"]
    lines += [f"    float kf_{name}_f4(float)" for name in IN_LINE_FUNCTIONS]
    lines += [f"    {_C_TYPES[ends[-2:]]} kf_{ends}({_C_TYPES[ends[:2]]})" for ends in _HALF_CASTS]
    for dtype, ctype in _C_TYPES.items():
        lines.append(f'    ctypedef {ctype}* {dtype}_tile "{ctype}* __restrict__"')
        for name, first in (("where", "bint, "), ("maximum", ""), ("minimum", "")):
            lines.append(f'    {ctype} kf_{name}_{dtype} "kf_{name}"({first}{ctype}, {ctype})')
        if dtype[0] in "iu":
            lines += [
                f"    {ctype} kf_{real}_to_{dtype}({_C_TYPES[real]})" for real in ("f4", "f8")
            ]
    for ctype, suffix in (("float", "f"), ("double", "")):
        lines += [
            f"    {ctype} {name}{suffix}({ctype})" for name in sorted({*_ONE_OPERAND_C.values()})
        ]
        lines.append(f"    {ctype} copysign{suffix}({ctype}, {ctype})")
    return lines


def unit_registers(lowered: Lowered, unit: Unit) -> dict[int, int]:
    """The registers that a generated unit is passed, each with a value that it holds."""
    return {lowered.registers[value]: value for value in (*unit.reads, *unit.writes)}


def _statement(lowered: Lowered, value: int) -> str:
    instruction = lowered.instructions[value]
    dtype = lowered.dtypes[instruction.operands[-1]]
    form = template(instruction, lowered.dtypes) or ""
    for name in ("where", "maximum", "minimum"):
        form = form.replace(f"kf_{name}(", f"kf_{name}_{tag(dtype)}(")
    # A view can make a boolean of any byte. Moving one keeps the byte, and any other use tests it.
    tested = {"copy": 0, "where": 1}.get(instruction.name, len(instruction.operands))
    names = [
        f"<uint8_t>(v{k} != 0)" if place < tested and lowered.dtypes[k].kind == "b" else f"v{k}"
        for place, k in enumerate(instruction.operands)
    ]
    suffix, top = "f" * (tag(dtype) == "f4"), 8 * dtype.itemsize - 1
    text = form.format(*names, f=suffix, type=_C_TYPES[tag(dtype)], top=top)
    return f"v{value} = <{_C_TYPES[tag(instruction.dtype)]}>({text})"


def _literal(dtype: DType, bits: bytes) -> tuple[str, str]:
    """A scalar's bits as an unsigned literal, and the expression of its value."""
    whole = f"{int.from_bytes(bits, sys.byteorder):#x}ULL"
    reading = {"f4": "kf_float_i4", "f8": "kf_double_u8"}.get(tag(dtype))
    return whole, f"{reading}({whole})" if reading else f"<{_C_TYPES[tag(dtype)]}>{whole}"


def _loop_source(lowered: Lowered, unit: Unit, name: str, constants: Constants) -> list[str]:
    dtypes, registers = lowered.dtypes, lowered.registers
    passed = unit_registers(lowered, unit)
    parameters = ", ".join(f"{tag(dtypes[value])}_tile r{each}" for each, value in passed.items())

    def item(value: int) -> str:
        step = lowered.step(value)
        index = "0" if lowered.uniform[value] else "i" if step == 1 else f"{step} * i"
        return f"r{registers[value]}[{index}]"

    def load(value: int) -> str:
        if value in constants:
            return f"v{value} = {_literal(dtypes[value], constants[value])[1]}"
        return f"v{value} = {item(value)}"

    # Every load comes before any store, so an output may share a register with an input.
    body = [load(value) for value in unit.reads if not lowered.uniform[value]]
    body += [_statement(lowered, value) for value in unit.values]
    body += [f"{item(value)} = v{value}" for value in unit.writes]
    loop = ["for i in range(count):", *[f"    {line}" for line in body]]
    widths = [dtypes[value].itemsize for value in passed.values() if not lowered.uniform[value]]
    if widths and len(passed) == len(unit.reads) + len(unit.writes):
        # Nothing is overwritten, so the last few elements can be done by one more whole vector.
        lanes = _VECTOR_BYTES // min(widths)
        loop = [
            f"start, stop = 0, (count if count < {lanes} else count & -{lanes})",
            "while True:",
            "    for i in range(start, stop):",
            *[f"        {line}" for line in body],
            "    if stop == count:",
            "        return",
            f"    start, stop = count - {lanes}, count",
        ]
    return [
        "",
        f"cdef inline void {name}(Py_ssize_t count, {parameters}) noexcept nogil:",
        "    cdef Py_ssize_t i, start, stop",
        *[f"    cdef {_C_TYPES[tag(dtypes[k])]} v{k}" for k in (*unit.reads, *unit.values)],
        *[f"    {load(value)}" for value in unit.reads if lowered.uniform[value]],
        *[f"    {line}" for line in loop],
    ]


def _unit_source(lowered: Lowered, unit: Unit, number: int, constants: Constants) -> list[str]:
    """The loop for any scalars; and before it, guarded by their exact bits, one with `constants`
    written in. So a scalar that changes after all needs no new code."""
    dtypes, passed = lowered.dtypes, list(unit_registers(lowered, unit).values())
    arguments = ", ".join(f"<{tag(dtypes[k])}_tile>args[{place}]" for place, k in enumerate(passed))
    guards = [
        f"(<uint{8 * dtypes[k].itemsize}_t*>args[{place}])[0] == {_literal(dtypes[k], bits)[0]}"
        for place, k in enumerate(passed)
        if (bits := constants.get(k))
    ]
    lines = _loop_source(lowered, unit, f"loop{number}", {})
    entry = [
        "",
        f"cdef public void {unit_symbol(number)}(",
        "    char** args, Py_ssize_t* count, Py_ssize_t* strides, void* data",
        ") noexcept nogil:",
    ]
    if guards:
        lines += _loop_source(lowered, unit, f"constant_loop{number}", constants)
        entry += [
            f"    if {' and '.join(guards)}:",
            f"        constant_loop{number}(count[0], {arguments})",
            "        return",
        ]
    return [*lines, *entry, f"    loop{number}(count[0], {arguments})"]


def unit_symbol(number: int) -> str:
    return f"keyfuse_unit{number}"


def originals(lowered: Lowered) -> dict[int, int]:
    """For the number of each generated unit, that of the first of its form, whose loop it runs."""
    first: dict[Hashable, int] = {}
    return {
        number: first.setdefault(lowered.form(unit), number)
        for number, unit in enumerate(lowered.units)
        if unit.generated
    }


def generate(lowered: Lowered, constants: Constants) -> str:
    """The loops of a lowered body, with no declarations."""
    constants = {k: bits for k, bits in constants.items() if lowered.dtypes[k].kind != "b"}
    return "\n".join(
        line
        for number in dict.fromkeys(originals(lowered).values())
        for line in _unit_source(lowered, lowered.units[number], number, constants)
    )


def module_source(loops: str) -> str:
    directives = "# cython: language_level=3, cdivision=True, boundscheck=False, wraparound=False"
    return "\n".join([directives, *_declarations(), loops, ""])
