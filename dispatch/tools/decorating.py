"""Guards as decorators. A generator or coroutine is guarded each time it resumes."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

Block = AbstractContextManager[Any]


def _drive(guards: Block, frame: Any) -> Generator[Any, Any, Any]:
    """Step `frame` under `guards`."""
    step, message = frame.send, None
    while True:
        try:
            with guards:
                yielded = step(message)
        except StopIteration as stop:
            return stop.value
        try:
            step, message = frame.send, (yield yielded)
        except BaseException as error:
            step, message = frame.throw, error


@types.coroutine
def _await(guards: Block, awaitable: Any) -> Generator[Any, Any, Any]:
    return (yield from _drive(guards, awaitable))


def guarded(
    guard: Block, function: Callable[..., Any], resumption: Callable[[Block], Block]
) -> Callable[..., Any]:
    """`resumption(guard)` makes the block that one frame enters for each of its steps."""
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"a guard decorates a function, got {function!r}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive(resumption(guard), function(*args, **kwargs)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _await(resumption(guard), function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        guards, frame = resumption(guard), function(*args, **kwargs)
        step = frame.asend(None)
        while True:
            try:
                yielded = await _await(guards, step)
            except StopAsyncIteration:
                return
            try:
                step = frame.asend((yield yielded))
            except BaseException as error:
                step = frame.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
