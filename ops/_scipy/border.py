"""The border with SciPy, which every call through `ops.scipy` crosses.

    linalg.solve(a, b)          SciPy runs on the tensors' memory, and its arrays become tensors
    linalg.solve(a, live)       the function's *form* runs instead: the same, written in operators
    linalg.signm(live)          there is no form, so this raises

A tensor is *live* if no array can stand for it, because it carries a derivative or a batch, or is
being exported.
"""

from __future__ import annotations

import contextlib
import functools
import operator
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy

from dispatch.autograd.escapes import lost_gradient, note_read
from dispatch.kernels.errstate import is_strict
from dispatch.kernels.transforming import is_batched
from dispatch.levels import innermost
from dispatch.tensor import is_readonly
from dispatch.tools.attending import attendants
from dispatch.tools.timing import timed
from dispatch.tools.trees import mapped, objects_in
from dispatch.tools.watch import watcher
from ops._core.base import Tensor
from ops._core.convert import ARRAYS, has_gradient
from ops._core.door import Door
from ops._core.lending import DECLINED, call_on_writable_loans
from ops._core.public import door
from ops._interop.crossing import Crossing, peek
from ops._interop.fallback import is_discrete
from ops._interop.fortran import carry_back, is_fortran_routine
from ops._scipy.samples import for_each_sample, picked
from ops.random import Generator, RandomState

Function = Callable[..., Any]
_Function = TypeVar("_Function", bound=Function)

# By SciPy's function or class: its form, and whether that takes calls with nothing live too.
_FORMS: dict[Any, tuple[Function, bool]] = {}
# By the type of one of SciPy's results: what makes its methods take tensors.
ADOPTIONS: dict[type, Function] = {}
_WRITTEN = ("out", "output")
_CONTAINERS = (tuple, list, dict, deque)
NUMBERS = (float, int, complex, numpy.generic, numpy.ndarray)
_by_type: Callable[[Function], Function] = functools.lru_cache(maxsize=256)


class Standing:
    """An object of ours that stands for one of SciPy's."""

    __slots__ = ()

    def _tensors(self) -> tuple[Any, ...]:
        return ()

    def _lowered(self, lower: Function) -> Any:
        """SciPy's object. `lower` gives the array for a tensor."""
        raise NotImplementedError


def form(*originals: Any, always: bool = False) -> Callable[[_Function], _Function]:
    """Declares the form of some of SciPy's functions. It takes their arguments, and returns
    `NotImplemented` for those that it has no derivative for."""

    def declare(function: _Function) -> _Function:
        _FORMS.update(dict.fromkeys(originals, (function, always)))
        return function

    return declare


def form_of(original: Any) -> tuple[Function | None, bool]:
    return _FORMS.get(original, (None, False))


@_by_type
def _is_inert(kind: type) -> bool:
    """Whether such an object crosses as it is. Most arguments do, and small calls feel a walk."""
    is_active = issubclass(kind, (Tensor, Standing, Generator, RandomState, *_CONTAINERS))
    return not (is_active or _is_callback_type(kind))


def _leaves(items: Iterable[Any]) -> list[Any]:
    """What among these arguments is not inert, however deep."""
    found: list[Any] = []
    for item in items:
        if isinstance(item, _CONTAINERS):
            found += objects_in(item)
        elif not _is_inert(type(item)):
            found.append(item)
    return found


def _holds(test: Function, items: Iterable[Any]) -> bool:
    """Whether any tensor in these arguments passes the test."""
    for item in _leaves(items):
        if (
            test(item)
            if isinstance(item, Tensor)
            else (isinstance(item, Standing) and _holds(test, item._tensors()))
        ):
            return True
    return False


def _varies(x: Tensor) -> bool:
    return has_gradient(x) or is_batched(x)


def has_ours(*trees: Any) -> bool:
    """Whether there is a tensor or a stand-in."""
    return any([isinstance(each, (Tensor, Standing)) for each in _leaves(trees)])


def is_live(*trees: Any) -> bool:
    is_exported = (tracer := watcher()) is not None and tracer.is_for_export
    return _holds((lambda x: True) if is_exported else _varies, trees)


def has_derivative(*trees: Any) -> bool:
    return _holds(has_gradient, trees)


def constant(tree: Any) -> Any:
    """An argument that a form takes no derivative in, with new arrays and lists for its own."""

    def copied(item: Any) -> Any:
        if not isinstance(item, Tensor | numpy.ndarray):
            return item
        if has_gradient(item):
            raise lost_gradient("SciPy has no derivative in this argument, which has a gradient")
        return numpy.array(peek(item) if isinstance(item, Tensor) else item)[()]

    if type(tree) is dict:
        return {key: constant(each) for key, each in tree.items()}
    return type(tree)(map(constant, tree)) if type(tree) in (list, tuple) else mapped(copied, tree)


def refuse_replay(name: str) -> None:
    """SciPy may draw numbers, use files or keep state, and a trace would not do so again."""
    if tracer := watcher():
        tracer.give_up(f"it calls SciPy's {name}")


def _returned(item: Any) -> Any:
    """Part of a callback's result. SciPy may write to it, and keeps it past the next call."""
    if isinstance(item, Tensor):
        if has_gradient(item := picked(item)):
            note_read(item)
        return numpy.array(peek(item))[()] if not item.ndim else numpy.array(peek(item))
    return item._lowered(_returned) if isinstance(item, Standing) else item


class Callback:
    """A user's function, whose tensors reach SciPy as arrays. Its attributes show through, since
    SciPy reads and sets some, such as the `terminal` of an event."""

    __wrapped__: Function

    def __init__(self, function: Function) -> None:
        vars(self)["__wrapped__"] = function

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        result = self.__wrapped__(*args, **options)
        return result if isinstance(result, NUMBERS) else mapped(_returned, result)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)

    def __reduce__(self) -> Any:
        return Callback, (self.__wrapped__,)


@_by_type
def _is_callback_type(kind: type) -> bool:
    """SciPy tells its own callable objects and NumPy's by their types, and containers are data."""
    is_callable = any("__call__" in vars(base) for base in kind.__mro__)
    if not is_callable or issubclass(kind, type | Callback | Standing) or hasattr(kind, "__len__"):
        return False
    return {str(base.__module__).partition(".")[0] for base in kind.__mro__}.isdisjoint(
        ("numpy", "scipy")
    )


class _Crossing(Crossing):
    def __init__(self) -> None:
        super().__init__()
        # Compiled routines often refuse a read-only array, though they only read it. For each
        # such array: the copy that they get, the array, and its tensor.
        self.spares: list[tuple[Any, Any, Any]] = []
        self.has_callback = False

    def lower_all(self, item: Any, is_written: bool = False) -> Any:
        if isinstance(item, _CONTAINERS):
            return mapped(self.lower_written if is_written else self.lower, item)
        is_kept = _is_inert(type(item)) and not isinstance(item, numpy.ndarray)
        return item if is_kept else self.lower(item, is_written)

    def lower(self, item: Any, is_written: bool = False) -> Any:
        if isinstance(item, ARRAYS):
            sample = item if is_written else picked(item)
            array = super().lower(sample, is_written)
            is_number = isinstance(array, numpy.generic)
            if is_written or array is item or is_number or array.flags.writeable:
                return array
            self.spares.append((array.copy("K"), array, sample))
            return self.spares[-1][0]
        if isinstance(item, Standing):
            return item._lowered(self.lower)
        if issubclass(type(item), Generator | RandomState):
            return item._source
        if isinstance(item, Door) and getattr(numpy, item.__name__, None) is item.twin is not None:
            return item.twin
        if not _is_callback_type(type(item)):
            return item
        self.has_callback = True
        return Callback(item)


def _lifted(result: Any, lift: Function) -> Any:
    """Result objects stay SciPy's, and so do the tuples that have attributes of their own."""
    kind = type(result)
    if kind in (tuple, list):
        items = [_lifted(each, lift) for each in result]
        return result if all(map(operator.is_, items, result)) else kind(items)
    if hasattr(kind, "_make") and not hasattr(result, "__dict__"):
        return kind._make([_lifted(each, lift) for each in result])
    return _routine(result) if is_fortran_routine(result) else adopted(lift(result))


def lowered(tree: Any) -> Any:
    """Arguments as SciPy would get them."""
    return mapped(_Crossing().lower, tree)


def adopted(result: Any) -> Any:
    adopt = ADOPTIONS.get(type(result))
    return result if adopt is None else adopt(result)


def run_in_scipy(function: Function, /, *args: Any, **options: Any) -> Any:
    """Call `function` on arrays. A result that could have carried a gradient is refused."""
    name = getattr(function, "__name__", "function")
    refuse_replay(name)
    crossing = _Crossing()
    args = tuple(map(crossing.lower_all, args))
    options = {key: crossing.lower_all(item, key in _WRITTEN) for key, item in options.items()}

    def check(outcome: Any) -> None:
        if crossing.differentiable and not is_discrete(outcome):
            raise lost_gradient(
                f"{name}: runs in SciPy with these arguments, which would lose the gradient"
            )

    if crossing.differentiable:
        check([options[key] for key in _WRITTEN if isinstance(options.get(key), numpy.ndarray)])
    with contextlib.nullcontext() if is_strict() else numpy.errstate(all="ignore"):
        # The time of a callback belongs to its own lines.
        if crossing.has_callback:
            result = function(*args, **options)
        else:
            result = timed("fallback", name, "scipy", function, *args, **options)
    for attendant in attendants():
        attendant.ran_in_numpy(name, (args, options), result)
    # What gives nothing has kept or written its argument.
    check(0.0 if result is None else result)
    if result is None or is_fortran_routine(function):
        for spare, array, tensor in crossing.spares:
            if spare.tobytes() != array.tobytes():
                if is_readonly(tensor):
                    raise ValueError(f"{name}: cannot write to a read-only tensor; pass a .copy()")
                carry_back(tensor, spare)
    crossing.write_back()
    return _lifted(result, crossing.lift)


def crossed(original: Function, ours: Function | None, always: bool = False) -> Function:
    """`original` for tensors: by its form `ours` where that is needed, and otherwise in SciPy."""

    def call(*args: Any, **options: Any) -> Any:
        if not (always or watcher()):
            result = call_on_writable_loans(original, args, options, _is_inert, _lifted)
            if result is not DECLINED:
                return result
        is_ours = ours is not None and (always or is_live(*args, *options.values()))
        if ours and is_ours and (result := ours(*args, **options)) is not NotImplemented:
            return result
        if innermost() and any(_is_callback_type(type(x)) for x in (*args, *options.values())):
            return for_each_sample(lambda: run_in_scipy(original, *args, **options))
        return run_in_scipy(original, *args, **options)

    return call


@functools.cache
def _routine(original: Function) -> Door:
    """What `get_lapack_funcs` has found, with its `dtype` and the rest."""
    made = published(original, crossed(original, None), __name__, original.__name__)
    vars(made).update(vars(original))
    return made


def published(original: Function, call: Function, module: str, name: str) -> Door:
    """`call` behind a door, with the signature and help of `original`."""
    made = door(call, None, module, name, takes_any=True)
    vars(made).update(__wrapped__=original, __doc__=original.__doc__)
    return made
