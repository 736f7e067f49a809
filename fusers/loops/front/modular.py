"""Hashes and generators on Python's integers, whose products pass 64 bits only on the way.

h = (h * 0x100000001B3 + byte) & 0xFFFFFFFFFFFFFFFF       only the low bits matter
x = (x * a + c) % m                                        the product has at most 128
"""

from __future__ import annotations

import ast
from collections.abc import Callable

from fusers.loops.back.program import ZERO, Operand, whole
from fusers.loops.front.values import Either, Number, Value, python_int
from fusers.loops.front.writer import Writer
from fusers.loops.terms import PYTHON

# The low bits of each result depend only on the low bits of the operands.
_WRAPPING: dict[type, str] = {
    ast.Add: "add", ast.Sub: "subtract", ast.Mult: "multiply", ast.BitXor: "bitwise_xor",
    ast.BitOr: "bitwise_or", ast.LShift: "left_shift",
}  # fmt: skip


def constant_of(node: ast.expr) -> int | None:
    """The value of such as `(1 << 64) - 1`, whose parts may be too large to compute with."""
    match node:
        case ast.Constant(value) if type(value) is int:
            return int(value)
        case ast.BinOp(left, ast.Pow() | ast.LShift() | ast.Sub() as sign, right):
            x, y = constant_of(left), constant_of(right)
            if x is not None and y is not None and isinstance(sign, ast.Sub):
                return x - y
            if x in (1, 2) and y is not None and 0 <= y <= 64:
                return int(x**y) if isinstance(sign, ast.Pow) else x << y
    return None


def as_mask(node: ast.BinOp) -> ast.BinOp:
    """`x % 2**64` has a modulus that nothing here could hold."""
    if not (isinstance(node.op, ast.Mod) and constant_of(node.right) == 2**64):
        return node
    return ast.BinOp(node.left, ast.BitAnd(), ast.Constant(2**64 - 1))


def leaves(node: ast.expr) -> list[ast.expr]:
    """The operands of a tree of such operators, in the order in which Python evaluates them."""
    if not (isinstance(node, ast.BinOp) and type(node.op) in _WRAPPING) or constant_of(node):
        return [node]
    is_shift = isinstance(node.op, ast.LShift)
    return [*leaves(node.left), *([node.right] if is_shift else leaves(node.right))]


def folded(node: ast.expr, values: dict[ast.expr, Value], combine: Callable[..., Value]) -> Value:
    if node in values:
        return values[node]
    assert isinstance(node, ast.BinOp)
    return combine(node.op, folded(node.left, values, combine), folded(node.right, values, combine))


def reduced(
    w: Writer, node: ast.BinOp, values: dict[ast.expr, Value], plain: Callable[..., Value]
) -> Value:
    """`tree & mask` or `tree % modulus`, from its leaves and its right side. `plain` combines two
    values by an operator."""

    def one(*found: Value) -> Value:
        own = dict(zip(values, found, strict=True))
        return _reduced(w, node, own) or plain(
            node.op, folded(node.left, own, plain), own[node.right]
        )

    given = values.values()
    return w.cases(one, *given) if all(map(is_whole, given)) else one(*given)


def is_whole(value: Value) -> bool:
    if isinstance(value, Either):
        return all(is_whole(each) for each in value.options.values())
    return (
        isinstance(value, Number) and value.flavour == PYTHON and value.type in ("b1", "i8", "u8")
    )


def _reduced(w: Writer, node: ast.BinOp, values: dict[ast.expr, Value]) -> Value | None:
    numbers = {key: x for key, x in values.items() if isinstance(x, Number) and is_whole(x)}
    if len(numbers) < len(values) or numbers[node.right].type == "b1":
        return None
    numbers |= {
        key: python_int(w.cast(x.operand, "i8")) for key, x in numbers.items() if x.type == "b1"
    }

    def wrapped(sign: ast.operator, x: Number, y: Number) -> Value:
        first, second = w.cast(x.operand, "i8"), w.cast(y.operand, "i8")
        if isinstance(sign, ast.LShift):
            w.check(w.test("outside", second, python_int(4096).operand))
        return python_int(w.let(_WRAPPING[type(sign)], "i8", first, second))

    last = numbers[node.right]
    mask: Operand | None = last.operand if isinstance(node.op, ast.BitAnd) else None
    if isinstance(node.op, ast.Mod) and (last.known or 0) > 0 and last.known.bit_count() == 1:
        mask = whole(last.known - 1)
    grows = any(isinstance(each, ast.Mult | ast.LShift) for each in ast.walk(node.left))
    if mask is not None and (
        mask.type == "u8" or (grows if last.known is None else last.known >= 0)
    ):
        if mask.type == "i8":
            w.check(w.test("less", mask, ZERO))
        low = folded(node.left, {**numbers}, wrapped)
        assert isinstance(low, Number)
        return Number(w.let("bitwise_and", mask.type, w.cast(low.operand, mask.type), mask), PYTHON)
    if any(each.type == "u8" for each in numbers.values()):
        return None
    product, extra = node.left, list[Operand]([ZERO])
    match product:
        case ast.BinOp(first, ast.Add(), second) if second in values:
            product, extra = first, [numbers[second].operand]
    match node.op, product:
        case ast.Mod(), ast.BinOp(x, ast.Mult(), y) if x in values and y in values:
            w.check(w.test("less_equal", last.operand, ZERO))
            factors = numbers[x].operand, numbers[y].operand
            return python_int(w.let("product_remainder", "i8", *factors, *extra, last.operand))
    return None
