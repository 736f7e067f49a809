"""Pickling and copying. A tensor travels as a NumPy array, without its history or its aliases."""

from __future__ import annotations

from copy import deepcopy
from typing import Any

import numpy

from dispatch.autograd.escapes import note_read, note_unpickled
from dispatch.autograd.leaves import gradient_holder
from dispatch.autograd.node import cut
from dispatch.autograd.tape import make_leaf
from dispatch.data.scalars import as_numbers
from dispatch.data.sharing import can_lend, is_holdable, lend
from dispatch.tensor import freeze, is_readonly, is_scalar, read
from dispatch.tools.callers import users_frame
from ops._core.base import Tensor
from ops._core.convert import asarray, copy, is_only_fortran
from ops._primitives.creation import empty

FORMAT = 1
# A true value of `is_leaf`, for a tensor that is a leaf only since it was pickled.
_HAD_HISTORY = 2


def _is_between_processes() -> bool:
    frame = users_frame()
    return frame is not None and str(frame.f_globals.get("__name__")).startswith("multiprocessing.")


def restore(
    version: int, values: Any, device: str, scalar: bool, is_leaf: int, grad: Any
) -> Tensor:
    """Pickles name this function, so it stays in this module and reads every version."""
    if version != FORMAT:
        raise ValueError(f"this tensor was pickled by a newer keyfuse, in format {version}")
    if device == "meta":
        tensor = empty(*values, device=device)
    else:
        # A buffer that came out of band may be read-only or unaligned.
        must_copy = None if values.flags.writeable and is_holdable(values) else True
        tensor = asarray(values, values.dtype.newbyteorder("="), device=device, copy=must_copy)
    if is_leaf:
        tensor = make_leaf(cut(tensor))
        tensor.grad = grad
        note_unpickled(tensor, is_leaf == _HAD_HISTORY and _is_between_processes())
    return as_numbers(freeze(tensor, True)) if scalar else tensor


def _values(x: Tensor) -> Any:
    """A contiguous array, which protocol 5 can send without a copy, in the order NumPy keeps."""
    if x.device == "meta":
        return x.shape, x.dtype
    order: Any = "F" if is_only_fortran(x) else "C"
    if x.device == "cpu" and can_lend(x) and not is_readonly(x):
        return numpy.asarray(lend(x), order=order)
    # An array that is not writable would have to be copied when it is loaded.
    return numpy.array(read(x), order=order)


def reduce(x: Tensor) -> tuple[Any, ...]:
    # What another process makes of it may come back in any form.
    note_read(x, "read" if _is_between_processes() else "pickle")
    is_leaf = x.requires_grad and (x.is_leaf or _HAD_HISTORY)
    grad = gradient_holder(x).value
    return restore, (FORMAT, _values(x), x.device, is_scalar(x), is_leaf, grad)


def shallow_copy(x: Tensor) -> Tensor:
    """A leaf gives a new leaf. Any other tensor's copy passes its gradient back to it."""
    if x.requires_grad and x.is_leaf:
        return asarray(x, requires_grad=True)
    return x if is_scalar(x) else copy(x)


def deep_copy(x: Tensor, memo: dict[int, Any]) -> Tensor:
    result = memo[id(x)] = shallow_copy(x)
    if x.requires_grad and x.is_leaf:
        result.grad = deepcopy(gradient_holder(x).value, memo)
    return result
