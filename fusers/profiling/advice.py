"""Why a line took its time, and what to change."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Sequence

from dispatch.registry import find_op
from dispatch.tools.timing import Account, place_of

# A cause is worth a sentence if it took this share of its line.
_WORTH_SAYING = 0.2
# A line that is run so often, and so briefly each time, is a loop over elements or small arrays.
_OFTEN, _BRIEF = 1000, 50_000
_IN_LIBRARIES = ("matmul", "dot", "solve", "inv", "det", "cholesky", "eig", "svd", "qr", "lstsq")
_GATHERS = ("index", "take", "__setitem__", "at", "where", "nonzero", "flatnonzero")
_COPY_IN = "make the tensor with ops.array, which copies once, and keep no ndarray of it"


def short(site: str) -> str:
    file, number = place_of(site)
    return f"{os.path.basename(file)}:{number}" if file else "(no line)"


def _fused(account: Account) -> str:
    if account.note == "loop":
        return "jit compiled this loop: only less work in it will speed it up"
    if account.note == "shared":
        return (
            "it reads memory that an ndarray shares, so each operator runs at its call and "
            f"nothing fuses: {_COPY_IN}"
        )
    if account.note == "unplanned" and account.time > _BRIEF * account.runs:
        return (
            "its operators ran one by one, as this work had not come back often enough to pay for "
            "a plan: keep shapes the same from step to step"
        )
    if account.note == "unplanned":
        return "its arrays are too small for a loop to gain: work on many at once"
    if account.note == "alone":
        needer = "this line" if account.forced_at == account.site else short(account.forced_at)
        return (
            f"its loop has one operator, since {needer} needed the result in memory, for a read, a "
            "write or an operator that cannot fuse: do more elementwise work before that"
        )
    if 2 * account.compiled_time < account.time:
        return "it fused, and ran mostly on the first tier: a loop is compiled once it proves hot"
    return "it fused and ran compiled: only less arithmetic or a narrower dtype will speed it up"


def _unfused(account: Account) -> str:
    name = account.name
    if account.note == "disabled":
        return f"{name} ran alone because fusion is off here: leave the disabled() block"
    if account.note == "users":
        return f"{name} runs its own kernel, which no loop can hold: declare it with expression="
    if name.startswith(_IN_LIBRARIES):
        return (
            f"{name} runs in BLAS or LAPACK, outside any loop: use fewer, larger calls or float32"
        )
    if name.startswith(_GATHERS[0]) or name in _GATHERS:
        return (
            "indexing by an array or a mask ran outside any loop, and stored its operands first: "
            "slices, where(mask, a, b) and long gathers of single elements fuse"
        )
    if account.time < _BRIEF * account.runs:
        return f"{name} ran {account.runs:,} times on small arrays: work on many at once"
    if (op := find_op(f"ops::{name}")) and op.is_fusable:
        return (
            f"{name} has no loop for these operands, such as a product of floats or a wide integer"
        )
    return f"{name} cannot fuse, so its operands are stored first: call it less, or on less"


def _fallback(account: Account) -> str:
    if account.note == "scipy":
        return f"{account.name} ran in SciPy, outside any loop: call it less, or on less"
    if account.note == "errstate":
        return (
            "errstate asks for floating-point errors, so NumPy repeats each call: set it to ignore"
        )
    return (
        f"{account.name} has no operator for these arguments and ran in NumPy, with no fusion and "
        "no gradient: write it in operators"
    )


def _copy(account: Account) -> str:
    size = f"{account.nbytes / 1e6:,.1f} MB"
    if account.note == "shared":
        return f"{size} were copied at the border with NumPy: {_COPY_IN}"
    return f"{size} were copied, as a write or a read met a value still in use: drop old references"


def _planning(account: Account) -> str:
    if account.name == "load":
        return "a part of keyfuse was loaded on its first use, which happens once"
    if account.name == "compile":
        return "jit was compiling this loop, whose code is kept for later runs"
    if account.name != "plan":
        return "jit traced the function: call it again with the same shapes and dtypes to gain"
    if account.runs < 10:
        return "new work is planned once, so a longer run will not spend more on it"
    return f"{account.runs:,} plans were made, as the work keeps changing: keep shapes the same"


def _python(account: Account) -> str:
    if account.runs >= _OFTEN and account.time < _BRIEF * account.runs:
        return (
            f"it ran {account.runs:,} times with little work each: use whole arrays, or put the "
            "loop under fusers.jit, whose report() says if it compiled"
        )
    return "the time went to Python, to other libraries, or to the overhead of many small calls"


_BY_KIND = {
    "fused": _fused,
    "unfused": _unfused,
    "fallback": _fallback,
    "copy": _copy,
    "planning": _planning,
    "Python": _python,
}
KINDS = tuple(_BY_KIND)


def advice_for(accounts: Sequence[Account]) -> tuple[str, ...]:
    """A sentence for each main cause of one line's time, the largest first."""
    causes: Counter[str] = Counter()
    for account in accounts:
        causes[_BY_KIND[account.kind](account)] += account.time
    least = _WORTH_SAYING * causes.total()
    ranked = causes.most_common()
    return tuple(text for place, (text, time) in enumerate(ranked) if not place or time >= least)
