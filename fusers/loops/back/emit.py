"""A program as C. Only these templates and numbers reach the source, and no text of a user's."""

from __future__ import annotations

import functools
import re
import struct
from collections.abc import Iterable

import numpy

from dispatch.rules.typed import Instruction
from fusers.cpu.compiling import codegen
from fusers.cpu.inner import HAS_FMA, find_loop
from fusers.loops import sums
from fusers.loops.back import program as p
from fusers.loops.back.naturals import naturals
from fusers.loops.back.program import Block, Const, Operand, Statement, Var
from fusers.loops.terms import Refusal

# {t} is the type of the last operand. nests.h has the functions.
PRIMITIVES = {
    "copy": "{0}",
    "where": "{0} ? {1} : {2}",
    # The compiler would make a branch of `where` again.
    "blend": "{2} ^ (({1} ^ {2}) & -({T}){0})",
    "pick": "kf_pick({0}, {1}, {2})",
    "index": "{0} < 0 ? {0} + {1} : {0}",
    "outside": "(uint64_t){0} >= (uint64_t){1}",
    "add_overflows": "kf_add_overflows({0}, {1})",
    "subtract_overflows": "kf_subtract_overflows({0}, {1})",
    "multiply_overflows": "kf_multiply_overflows({0}, {1})",
    "power_overflows": "kf_power_overflows({0}, {1})",
    "whole_power": "kf_whole_power({0}, {1})",
    "product_remainder": "kf_product_remainder({0}, {1}, {2}, {3})",
    "slice_start": "kf_slice_end({0}, {1}, {2})",
    "range_size": "kf_range_size({0}, {1}, {2})",
    "address": "(int64_t)({0}_data + {1})",
    "real": "{0}.re",
    "imag": "{0}.im",
    "complex": "({T}){{{0}, {1}}}",
    "plain_product": "kf_plain_product_{t}({0}, {1})",
    "libm_square": "kf_libm_square({0})",
}
# objects.h has the functions.
QUESTIONS = {
    "length": "Py_SIZE({0})",
    "length_of_str": "PyUnicode_GET_LENGTH({0})",
    "item": "(int64_t)PyList_GET_ITEM({0}, {1})",
    "member": "(int64_t)PyTuple_GET_ITEM({0}, {1})",
    "item_of_str": "PyUnicode_READ_CHAR({0}, {1})",
    "item_of_bytes": "(uint8_t)PyBytes_AS_STRING({0})[{1}]",
    "is_b1": "PyBool_Check(KF_BORROWED({0}))",
    "is_i8": "kf_is_whole(KF_BORROWED({0}))",
    "is_f8": "PyFloat_CheckExact(KF_BORROWED({0}))",
    "is_c16": "PyComplex_CheckExact(KF_BORROWED({0}))",
    "is_list": "PyList_CheckExact(KF_BORROWED({0}))",
    "is_tuple": "PyTuple_CheckExact(KF_BORROWED({0})) && Py_SIZE(KF_BORROWED({0})) == {1}",
    "is_scalar": "context->python->kind_of(KF_BORROWED({0})) == {1}",
    "is_null": "!{0}",
    "is_same": "{0} == {1}",
    "is_fixed": "kf_is_fixed(context->fixed, {0})",
    "as_b1": "KF_BORROWED({0}) == Py_True",
    "as_i8": "PyLong_AsLongLong(KF_BORROWED({0}))",
    "as_f8": "PyFloat_AS_DOUBLE(KF_BORROWED({0}))",
    **dict.fromkeys(("as_c16", "as_scalar"), "KF_UNBOXED({T}, {0})"),
    "held": "Py_NewRef(KF_BORROWED({0}))",
    "new_b1": "PyBool_FromLong({0})",
    "new_i8": "PyLong_FromLongLong({0})",
    "new_u8": "PyLong_FromUnsignedLongLong({0})",
    "new_f8": "PyFloat_FromDouble({0})",
    "new_c16": "PyComplex_FromDoubles({0}.re, {0}.im)",
    "new_scalar": "context->python->new_scalar({0}, ({t}[]){{{1}}})",
    "new_array": "context->python->new_array(context, 1, (int64_t[]){{{all}}})",
    "new_view": "context->python->new_array(context, 0, (int64_t[]){{{all}}})",
    "new_tuple": "PyTuple_Pack({all})",
    "new_list": "PyList_New(0)",
    "sliced": "kf_sliced({all})",
    "joined": "PySequence_Concat({all})",
    "repeated": "PySequence_Repeat({all})",
    "set_item": "kf_set_item({all})",
    "append": "kf_has_failed(PyList_Append({all}))",
    "extend": "kf_has_failed(PyList_SetSlice({0}, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, {1}))",
    "remove": "kf_has_failed(PyList_SetSlice({0}, {1}, {1} + 1, NULL))",
    "call": "context->python->call(context, {all})",
    "word": "((int64_t *)PyBytes_AS_STRING({0}))[{1}]",
    "unpack": "memcpy({0}_data, PyBytes_AS_STRING({1}) + 8 * {2}, {3} * sizeof *{0}_data)",
    "keep_draws": "context->kept = context->drawn",
    "call_out": "context->python->call_out(context, {all}, -1, &held)",
    "fill_out": "context->python->call_out(context, {0}, {1}, {2}, {3}, {4}_data)",
}
LIBM = {
    **dict.fromkeys(("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh"), 1),
    **dict.fromkeys(("erf", "erfc", "exp", "exp2", "expm1", "log", "log10", "log1p", "log2"), 1),
    **dict.fromkeys(("sin", "sinh", "tan", "tanh"), 1),
    **dict.fromkeys(("atan2", "fmod", "hypot", "pow"), 2),
}
_COMPLEX = {
    "add": "({T}){{{0}.re + {1}.re, {0}.im + {1}.im}}",
    "subtract": "({T}){{{0}.re - {1}.re, {0}.im - {1}.im}}",
    "negative": "({T}){{-{0}.re, -{0}.im}}",
    "positive": "{0}",
    "conjugate": "({T}){{{0}.re, -{0}.im}}",
    "equal": "{0}.re == {1}.re && {0}.im == {1}.im",
    "not_equal": "{0}.re != {1}.re || {0}.im != {1}.im",
}
# A loop that calls NumPy's loops gives them this many elements at a time.
_STRIP = 256
FAILED = -1
_DOTTED = ("*f4", "*f8")
_MOST_UNROLLED, _MOST_GATHERING = 24, 10


@functools.cache
def _complex_product(type: str) -> str | None:
    """NumPy's loop fuses one of each pair of products with the sum, on some processors."""
    near = 1 + 2.0 ** (-13 if type == "c8" else -27)
    x, y = numpy.array([[near + near * 1j, near - near * 1j], [near + near * 1j] * 2], type)
    error = (near - 1) ** 2
    found = (x * y)[0].real, (x * y)[1].imag
    if found == (error, error) and HAS_FMA:
        return "kf_fused_product_{t}({0}, {1})"
    return PRIMITIVES["plain_product"] if found == (0, 0) else None


@functools.cache
def _template(op: str, out: str, types: tuple[str, ...]) -> str | None:
    """The C of an operation, or None if it is a call of a prebuilt loop."""
    if op in PRIMITIVES:
        return PRIMITIVES[op]
    name, last = op.removeprefix("numpy_"), types[-1]
    operands = ", ".join(f"{{{place}}}" for place in range(len(types)))
    if op.startswith("libm_"):
        return f"kf_{op}{'f' * (out == 'f4')}({operands})"
    if op == "cast" and "f2" not in (out, last) and "c" in (out[0], last[0]):
        if out[0] == "c":
            return "({T}){{{0}.re, {0}.im}}" if last[0] == "c" else "({T}){{{0}, 0}}"
        return "{0}.re" if out[0] == "f" else None
    if last[0] == "c" and len(set(types)) == 1:
        return _complex_product(last) if name == "multiply" else _COMPLEX.get(name)
    if name in ("floor_divide", "remainder") and last not in ("b1", "f2"):
        return f"kf_{name}_{last if last[0] == 'f' else last[0] + '8'}({operands})"
    if op in ("sin", "cos") and last == "f8" and HAS_FMA:
        return f"kf_{op}({operands})"
    if name != op and name in codegen.IN_LINE_FUNCTIONS:
        return None
    dtypes = [numpy.dtype(each) for each in types]
    text = codegen.template(Instruction(name, numpy.dtype(out), tuple(range(len(types)))), dtypes)
    if text is None:
        return None
    text = text.replace("{type}", "{T}").replace("{f}", "f" * (last == "f4"))
    return re.sub(r"<([\w{}]+)>", r"(\1)", text.replace("{top}", str(8 * dtypes[-1].itemsize - 1)))


def is_call(statement: Statement) -> bool:
    if not isinstance(statement, p.Let):
        return False
    types = tuple(each.type for each in statement.args)
    return _template(statement.op, statement.out.type, types) is None


def _only_gathers(body: list[Statement]) -> bool:
    """Vectors load scattered elements more slowly than a plain loop does."""
    loaded: set[Operand] = set()
    for each in body if len(body) <= _MOST_GATHERING else ():
        if isinstance(each, p.Load) and each.index in loaded:
            return True
        if isinstance(each, p.Load) or (isinstance(each, p.Let) and loaded & {*each.args}):
            loaded.add(each.out)
    return False


def size_of(type: str) -> int:
    return 8 if type[0] == "*" else int(type[1:])


def _c_type(type: str) -> str:
    return "int64_t" if type[0] == "*" else f"kf_{type}"


def _literal(type: str, value: complex) -> str:
    if type[0] == "c":
        part = "f4" if type == "c8" else "f8"
        return f"((kf_{type}){{{_literal(part, value.real)}, {_literal(part, value.imag)}}})"
    if type == "f2":
        return f"((kf_f2){int(numpy.float16(value.real).view('u2'))})"
    if type[0] == "f":
        return f"((kf_{type})kf_double_u8({struct.unpack('Q', struct.pack('d', value))[0]:#x}ULL))"
    return f"(({_c_type(type)}){int(value.real) % 2**64}ULL)"


class Module:
    """`loops` has the address and the data of each prebuilt loop that the functions call."""

    def __init__(self) -> None:
        self.loops: list[tuple[int, int]] = []
        self._numbers: dict[tuple[str, tuple[str, ...]], int] = {}
        self._lines = ['#include "nests.h"']
        self.has_objects = False

    def loop_number(self, op: str, types: tuple[str, ...]) -> int:
        if (op, types) not in self._numbers:
            name, dtypes = op.removeprefix("numpy_"), tuple(map(numpy.dtype, types))
            if name == op and name not in ("dot", "matmul"):
                found = find_loop(name, dtypes)
            else:
                found = sums.numpy_loop(name, dtypes)
            if found is None:
                raise Refusal(f"{name} has no loop for {dtypes[0]}")
            self._numbers[op, types] = len(self.loops)
            self.loops.append(found)
        return self._numbers[op, types]

    def add(self, name: str, program: p.Program) -> None:
        self._lines += _Function(self, program).lines(name)

    def source(self) -> str:
        first = ['#include "objects.h"'] * self.has_objects
        return "\n".join([codegen.PLAIN_C, *first, *self._lines, ""])


class _Function:
    def __init__(self, module: Module, program: p.Program) -> None:
        self.module, self.program = module, program
        self.names: dict[Var, str] = {}
        self.exits: dict[p.Exit, str] = {}
        self.out: list[str] = []
        self.sites, self.homes, self.naturals = 0, p.homes(program), naturals(program)

    def lines(self, name: str) -> list[str]:
        for place, each in enumerate(self.program.inputs):
            self._assign(each, f"KF_SLOT({_c_type(each.type)}, in, {place})")
        self.out += [f"KF_SIZE({self._text(each)});" for each in self.program.sizes]
        self._block(self.program.body)
        for exit, label in self.exits.items():
            self.out.append(f"{label}: KF_COLD;")
            self._leave(exit)
        declared = []
        for var, text in self.names.items():
            self.module.has_objects |= (is_owned := var.type == "o8")
            declared.append(f"{_c_type(var.type)} {text}{' KF_OWNED' * is_owned} = {{0}};")
            if var.type[0] == "*":
                declared.append(f"kf_{var.type[1:]} *{text}_data = 0, *{text}_shadow = 0;")
        head = f"KF_PROGRAM\nint {name}(kf_context *context, const kf_slot *in, kf_slot *out) {{"
        return [head, "KF_BEGIN;", *declared, *self.out, "}"]

    def _text(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return _literal(operand.type, operand.value)
        return self.names.setdefault(operand, f"v{len(self.names)}")

    def _texts(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self._text, operands))

    def _assign(self, var: Operand, text: str) -> None:
        name = self._text(var)
        if var.type == "o8":
            self.out.append(f"KF_HOLD({name}, {text})")
        else:
            self.out.append(f"{name} = {text};" + f" KF_LOCATE({name});" * (var.type[0] == "*"))

    def _goto(self, exit: p.Exit) -> str:
        return f"goto {self.exits.setdefault(exit, f'exit{len(self.exits)}')};"

    def _leave(self, exit: p.Exit) -> None:
        for place, each in enumerate(exit.values):
            text = f"Py_XNewRef({self._text(each)})" if each.type == "o8" else self._text(each)
            self.out.append(f"KF_SLOT({_c_type(each.type)}, out, {place}) = {text};")
        self.out.append(f"KF_LEAVE({exit.number});")

    def _block(self, block: Block) -> None:
        for each in block.body:
            self._statement(each)

    def _statement(self, statement: Statement) -> None:
        text, texts, write = self._text, self._texts, self.out.append
        match statement:
            case p.Let(out, "index", (index, size), _, p.Exit() as exit):
                check = "KF_WITHIN" if index in self.naturals else "KF_INDEX"
                write(f"{check}({texts((out, index, size))}, {self._goto(exit)})")
            case p.Let(out, op, args):
                template = _template(op, out.type, tuple(each.type for each in args))
                if template is None:
                    self._call(statement, set(), "1")
                else:
                    names = map(text, args)
                    self._assign(out, template.format(*names, t=args[-1].type, T=f"kf_{out.type}"))
            case p.Load(out, buffer, index):
                self._assign(
                    out, f"{text(buffer)}_data[{text(index)}]" + " != 0" * (out.type == "b1")
                )
            case p.Store(buffer, index, value):
                write(f"{text(buffer)}_data[{text(index)}] = {text(value)};")
            case p.Move(cell, value) if cell.type == "o8":
                self._assign(cell, text(value))
            case p.Ask():
                self._ask(statement)
            case p.Move(cell, value):
                write(f"{text(cell)} = {text(value)};")
            case p.Check(fails, exit):
                write(f"if (KF_RARE({text(fails)})) {self._goto(exit)}")
            case p.Poll(work, exit):
                write(
                    f"KF_POLL({text(work)}, {self._goto(exit)})"
                    if exit
                    else f"fuel -= {text(work)};"
                )
            case p.Exit():
                self._leave(statement)
            case p.If(test, then, orelse):
                write(f"if ({text(test)}) {{")
                self._block(then)
                write("} else {")
                self._block(orelse)
                write("}")
            case p.Loop():
                self._loop(statement)
            case p.Allocate():
                self._allocate(statement)
            case p.Sum(target, source, offset, shape, is_ours, exit):
                kind = f"{sums.sum_kind(source.type[1:], is_ours)}"
                ends = f"{text(source)}_data + {text(offset)}, {text(target)}_data"
                write(
                    f"if (context->sum(context, {kind}, {ends}, {texts(shape)})) {self._goto(exit)}"
                )
            case p.Product(target, left, right, (p.ONE, terms, p.ONE)) if target.type in _DOTTED:
                type = target.type[1:]
                loop = self.module.loop_number("dot", (type,) * 3)
                ends = ", ".join(
                    f"{text(x[0])}_data + {text(x[1])}, {size_of(type)} * {text(step)}"
                    for x, step in ((left, left[3]), (right, right[2]))
                )
                for buffer, offset, *_ in (left, right):
                    row = f"{text(buffer)}_data + {text(offset)}, {size_of(type)} * {text(terms)}"
                    write(f"kf_expect_row(&{text(Var('i8'))}, {row});")
                write(f"KF_DOT({loop}, {ends}, {text(target)}_data, {text(terms)});")
            case p.Product(target, left, right, sizes):
                type = target.type[1:]
                loop = self.module.loop_number("matmul", (type,) * 3)
                sides = [f"{text(x[0])}_data + {text(x[1])}, {texts(x[2:])}" for x in (left, right)]
                write(
                    f"kf_product(context, {loop}, {size_of(type)}, {text(target)}_data, "
                    f"{', '.join(sides)}, {texts(sizes)});"
                )
            case p.Push(values):
                write(f"KF_RESERVE({sum(size_of(each.type) for each in values)});")
                self.out += [f"KF_PUSH({text(each)});" for each in values]
            case p.Pop(values):
                for each in reversed(values):
                    write(f"KF_POP({text(each)});")
                    self._assign(each, text(each))
            case p.Take(out, buffer, index, is_left):
                element = f"{text(buffer)}_shadow[{text(index)}]"
                self._assign(out, element)
                write("" if is_left else f"{element} = {_literal(out.type, 0)};")
            case p.Give(target, index, value):
                place = text(target) + (f"_shadow[{text(index)}]" if index else "")
                write(f"{place} = kf_plus_{value.type}({place}, {text(value)});")

    def _ask(self, ask: p.Ask) -> None:
        out, args, write = ask.out, ask.args, self.out.append
        text = QUESTIONS[ask.op].format(
            *map(self._text, args), all=self._texts(args),
            T=out and _c_type(out.type), t=args and _c_type(args[-1].type),
        )  # fmt: skip
        if ask.exit and out:
            write(f"{{ {_c_type(out.type)} held; if ({text}) {self._goto(ask.exit)}")
            write(f"{self._text(out)} = held; }}")
        elif ask.exit:
            write(f"if ({text}) {self._goto(ask.exit)}")
        elif out and out.type == "o8":
            write(f"KF_OWN({self._text(out)}, {text})")
        else:
            write(f"{self._text(out)} = {text};" if out else f"{text};")

    def _allocate(self, statement: p.Allocate) -> None:
        """Where no variable can still hold this place's last buffer, that serves again at once."""
        self.sites += 1
        out, count, room = self._text(statement.out), self._text(statement.count), Var("i8")
        live = [each for each in statement.live if statement.out in self.homes.get(each, ())]
        site, size = -1 if statement.is_kept else self.sites, size_of(statement.out.type[1:])
        held = f"{len(live)}, (int64_t[]){{{self._texts(live) or 0}}}"
        is_new = "1" if live or statement.is_kept else f"(uint64_t){count} >= {self._text(room)}"
        self.out += [
            f"if ({is_new}) {{",
            f"{out} = context->allocate(context, {site}, {count}, {size}, {held});",
            f"if (KF_RARE({out} < 0)) {self._goto(statement.exit)} KF_LOCATE({out});",
            f"{self._text(room)} = context->buffers[{out}].nbytes / {size} + 1; }}",
        ]

    def _call(self, let: p.Let, in_strips: set[Operand], count: str) -> None:
        """A prebuilt loop, on one element or on a strip. An operand that is the same for the whole
        strip has no stride."""
        operands = (*let.args, let.out)
        number = self.module.loop_number(let.op, tuple(each.type for each in operands))
        held, places, steps = [], [], []
        for place, each in enumerate(operands):
            if each in in_strips:
                places.append(f"(char *){self._text(each)}_strip")
            else:
                held.append(f"{_c_type(each.type)} held{place} = {self._text(each)};")
                places.append(f"(char *)&held{place}")
            is_still = each not in in_strips and place == 1 and let.op == "numpy_power"
            steps.append("0" if is_still else str(size_of(each.type)))
        result = "" if in_strips else f"{self._text(let.out)} = held{len(let.args)};"
        self.out.append(
            f"{{ {' '.join(held)} kf_call(context, {number}, (char *[]){{{', '.join(places)}}}, "
            f"{count}, (intptr_t[]){{{', '.join(steps)}}}); {result} }}"
        )

    def _taped(self, loop: p.Loop, slab: str, place: int) -> str:
        before = sum(size_of(each.type) for each in loop.taped[:place])
        var = loop.taped[place]
        count, counter = self._text(loop.count), self._text(loop.counter)
        return f"{slab} + {before} * {count} + {size_of(var.type)} * {counter}"

    def _loop(self, loop: p.Loop) -> None:
        text, write = self._text, self.out.append
        counter, count = text(loop.counter), text(loop.count)
        slab, nbytes = f"{counter}_slab", f"{sum(size_of(x.type) for x in loop.taped)} * {count}"
        write("{")
        if loop.taped and loop.is_backward:
            write(f"char *restrict {slab} = top -= {nbytes};")
            write(f"kf_expect_tape(top, -KF_AHEAD, {nbytes});")
        elif loop.taped:
            write(f"if (KF_RARE({count} >> 40)) return {FAILED};")
            write(f"KF_RESERVE({nbytes}); char *restrict {slab} = top; top += {nbytes};")
            write(f"kf_expect_tape(top, KF_AHEAD, {nbytes});")
        is_flat = not any(each.blocks() for each in loop.body.body)
        if loop.is_staged or (loop.is_parallel and is_flat):
            self._in_strips(loop, slab)
            write("}")
            if loop.out:
                self._assign(loop.out, f"{count} > 0 ? {count} : 0")
            return
        inside = [*p.walk(loop.body)]
        is_small = len(inside) <= _MOST_UNROLLED and not any(
            isinstance(x, p.Loop | p.Ask) for x in inside
        )
        # A loop that has both a count and polls is the copy that seldom runs.
        is_rare = isinstance(loop.count, Var) and any(isinstance(x, p.Poll) for x in inside)
        is_short = isinstance(loop.count, Const) and loop.count.value <= _STRIP
        hint = self._summing(inside) or "KF_UNROLLED" * (is_small and not (is_rare or is_short))
        write(hint)
        if loop.is_backward and not loop.is_unordered:
            write(f"for ({counter} = {count} - 1; {counter} >= 0; {counter}--) {{")
        else:
            test = "" if loop.count == p.ENDLESS and not hint else f"{counter} < {count}"
            write(f"for ({counter} = 0; {test}; {counter}++) {{")
        if loop.is_backward:
            self._untape(loop, slab)
        # A `while` makes at least one trip, so its poll serves the loop around it too.
        is_polled = any(isinstance(x, p.Loop) and x.count == p.ENDLESS for x in loop.body.body)
        for each in loop.body.body:
            if not (is_polled and isinstance(each, p.Poll) and each.exit):
                self._statement(each)
        if not loop.is_backward:
            self._tape(loop, slab)
        if loop.stop:
            write(f"if ({text(loop.stop)}) {{ {counter}++; break; }}")
        write("}}")
        if loop.out:
            self._assign(loop.out, counter)

    def _summing(self, body: list[Statement]) -> str:
        """If these only add up gradients in cells, leave the order to the compiler's vectors."""
        gives = [x for x in body if isinstance(x, p.Give) and x.index is None]
        cells = dict.fromkeys(each.target for each in gives)
        for each in body:
            is_read = isinstance(each, p.Let | p.Load) or getattr(each, "is_left", False)
            if each not in gives and (not is_read or is_call(each) or cells.keys() & each.reads()):
                return ""
        if not cells or any(each.type not in ("f4", "f8") for each in cells):
            return ""
        return f"\n#pragma omp simd reduction(+: {self._texts(cells)})\n"

    def _tape(self, loop: p.Loop, slab: str) -> None:
        for place, each in enumerate(loop.taped):
            self.out.append(f"KF_PUT({self._taped(loop, slab, place)}, {self._text(each)});")

    def _untape(self, loop: p.Loop, slab: str) -> None:
        for place, each in enumerate(loop.taped):
            self.out.append(f"KF_GET({self._taped(loop, slab, place)}, {self._text(each)});")
            self._assign(each, self._text(each))

    def _in_strips(self, loop: p.Loop, slab: str) -> None:
        """A parallel loop is cut at each call of a prebuilt loop, which then gets a whole strip of
        elements, and at each addition that trips share, so that every piece can be vectorised."""
        text, write = self._text, self.out.append
        counter, count = text(loop.counter), text(loop.count)
        inner = {getattr(each, "out", None) for each in loop.body.body} | {*loop.taped}
        cells = {each.cell for each in loop.body.body if isinstance(each, p.Move)}
        inner |= cells
        # What follows from the counter alone is computed again in each piece.
        common: list[Statement] = []
        pieces: list[list[Statement]] = [[]]
        shared = [x for x in loop.body.body if isinstance(x, p.Give) and not x.is_alone]
        for each in [x for x in loop.body.body if x not in shared] + shared:
            if isinstance(each, p.Let) and not is_call(each) and inner.isdisjoint(each.args):
                common.append(each)
                inner.discard(each.out)
            elif is_call(each) or each in shared:
                pieces += [[each], []]
            else:
                pieces[-1].append(each)
        made = [{out for x in piece if (out := getattr(x, "out", None))} for piece in pieces]
        used = [{operand for each in piece for operand in each.reads()} for piece in pieces]
        if loop.is_backward:
            made[0].update(loop.taped)
        else:
            used[-1].update(loop.taped)
        carried: set[Operand] = set()
        fed: set[Operand] = set()
        for piece, own, wanted in zip(pieces, made, used, strict=True):
            carried |= (wanted - own - cells) & inner
            if piece and isinstance(let := piece[0], p.Let) and is_call(let):
                fed |= set(let.args[: 1 if let.op == "numpy_power" else None]) - inner
                fed |= {x for x in let.args if any(x is getattr(c, "out", 0) for c in common)}
                carried |= own
        constants = {each: Var(each.type) for each in fed}
        if len(pieces) == 1:
            header = f"for ({counter} = 0; {counter} < {count}; {counter}++) {{"
        else:
            header = f"for ({counter} = first; {counter} < last; {counter}++) {{"
            write(f"for (int64_t first = 0; first < {count}; first += {_STRIP}) {{")
            write(f"const int64_t last = {count} < first + {_STRIP} ? {count} : first + {_STRIP};")
        in_order = [x for x in dict.fromkeys(self._operands(loop)) if x in carried or x in fed]
        for x in in_order:
            write(f"{_c_type(x.type)} {text(constants.get(x, x))}_strip[{_STRIP}];")
        for number, (piece, own, wanted) in enumerate(zip(pieces, made, used, strict=True)):
            if piece and isinstance(let := piece[0], p.Let) and is_call(let):
                args = tuple(constants.get(each, each) for each in let.args)
                self._call(
                    p.Let(let.out, let.op, args), carried | {*constants.values()}, "last - first"
                )
                continue
            is_first, is_last = number == 0, number == len(pieces) - 1
            if not (piece or is_first or (is_last and loop.taped and not loop.is_backward)):
                continue
            is_give = piece and piece[0] in shared
            match piece:
                case [p.Give(cell, None, Var(type="f4" | "f8") as value)] if value in carried:
                    total = f"kf_total_{value.type}({text(value)}_strip, last - first)"
                    write(f"{text(cell)} += {total};")
                    continue
            hint = "KF_PARALLEL " * (loop.is_parallel and not _only_gathers(piece))
            write((self._summing(piece) if is_give else hint) + header)
            for each in common:
                self._statement(each)
            if is_first and loop.is_backward:
                self._untape(loop, slab)
            strips = [
                (x, f"{text(constants.get(x, x))}_strip[{counter} - first]") for x in in_order
            ]
            self.out += [f"{text(x)} = {at};" for x, at in strips if x in (wanted - own) & carried]
            for each in piece:
                self._statement(each)
            self.out += [
                f"{at} = {text(x)};" for x, at in strips if x in own or (is_first and x in fed)
            ]
            if is_last and not loop.is_backward:
                self._tape(loop, slab)
            write("}")
        write("}" * (len(pieces) > 1))

    def _operands(self, loop: p.Loop) -> Iterable[Operand]:
        yield from loop.taped
        for each in loop.body.body:
            yield from each.reads()
            if out := getattr(each, "out", None):
                yield out
