"""`record`: see the calls that pass one point of the route."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from dispatch.keys import DispatchKey, DispatchKeySet
from dispatch.library import Library
from dispatch.operators import Operator
from dispatch.state import include
from dispatch.tensor import Tensor
from dispatch.tools.trees import mapped

_numbers = itertools.count()


class Call(NamedTuple):
    """One recorded call. Tensors appear as their layouts, so a record keeps no memory alive."""

    op: Operator
    args: tuple[Any, ...]
    keys: DispatchKeySet


def _described(arg: Any) -> Any:
    return arg.layout if isinstance(arg, Tensor) else arg


@contextmanager
def record(below: DispatchKey | None = None) -> Iterator[list[Call]]:
    """Collect this thread's calls as they pass just below a key, or as they start."""
    calls: list[Call] = []

    def note(op: Operator, keys: DispatchKeySet, /, *args: Any, **kwargs: Any) -> Any:
        calls.append(Call(op, mapped(_described, (*args, *kwargs.values())), keys))
        return op.redispatch(keys, *args, **kwargs)

    with Library("record") as library:
        key = library.define_key(f"Record{next(_numbers)}", below=below)
        library.fallback(key, note)
        with include(key):
            yield calls
