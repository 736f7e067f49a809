"""Guards as decorators. A generator or coroutine is guarded each time it resumes."""

import functools
import inspect
import types
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from dispatch import state


def _drive(guards: list[state.Guard], frame: Any) -> Generator[Any, Any, Any]:
    """Step `frame` under `guards`, which keeps the blocks that are open when it suspends."""
    step, message = frame.send, None
    while True:
        outer = state.resume(guards)
        try:
            yielded = step(message)
        except StopIteration as stop:
            return stop.value
        finally:
            guards[:] = state.suspend(outer)
        try:
            step, message = frame.send, (yield yielded)
        except BaseException as error:
            step, message = frame.throw, error


@types.coroutine
def _await(guards: list[state.Guard], awaitable: Any) -> Generator[Any, Any, Any]:
    return (yield from _drive(guards, awaitable))


def guarded(guard: state.Guard, function: Callable[..., Any]) -> Callable[..., Any]:
    if not callable(function) or inspect.isclass(function):
        raise TypeError(f"a guard decorates a function, got {function!r}")

    def plain(*args: Any, **kwargs: Any) -> Any:
        with guard:
            return function(*args, **kwargs)

    def generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        return (yield from _drive([guard], function(*args, **kwargs)))

    async def coroutine(*args: Any, **kwargs: Any) -> Any:
        return await _await([guard], function(*args, **kwargs))

    async def async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        guards, frame = [guard], function(*args, **kwargs)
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
