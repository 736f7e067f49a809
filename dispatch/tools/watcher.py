"""What a watcher is told while `Watch.run` runs a function."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from dispatch.operators import Operator, dispatch_arranged
from dispatch.tensor import Tensor


class Misfit(RuntimeError):
    """A recorded graph has met values for which other operators would have been recorded."""


class Watcher:
    """It sees each pure operator just above the Fusion key, and what happens to tensors outside any
    operator. This one lets everything pass."""

    # Whether `give_up` is an error, as there is no plain function to fall back on.
    needs_graph = False
    # Whether the graph is for another runtime, where nothing will differentiate it or call SciPy.
    is_for_export = False
    # Set while the keys below, or the watcher itself, are at work.
    is_busy = False
    # What `calling` gave for a write that may have happened in place, until `written`.
    unrecorded: Any = None

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For work that is no part of the function."""
        was_busy, self.is_busy = self.is_busy, True
        try:
            yield
        finally:
            self.is_busy = was_busy

    def give_up(self, reason: str) -> None:
        """The function has done something that a graph cannot repeat."""

    def call(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        """Hand on a call to `keys`."""
        self.is_busy = True
        try:
            return dispatch_arranged(op, keys, args)
        except Exception:
            self.failed(op)
            raise
        finally:
            self.is_busy = False

    def calling(self, op: Operator, keys: int, args: tuple[Any, ...]) -> Any:
        """In place of `call`, before a scatter that may overwrite its base."""

    def failed(self, op: Operator) -> None:
        """An operator has raised. The function may yet catch that."""

    def nested(self, args: tuple[Any, ...]) -> None:
        """An operator is called while this is busy."""

    def redirecting(self, op: Operator) -> None:
        """A user's kernel for a key is about to run."""

    def viewing(self, op: Operator, args: tuple[Any, ...]) -> None:
        """A user's kernel is about to make a view."""

    def copying(self, tensor: Tensor) -> None:
        """Its value is about to be kept, by a snapshot or for backward."""

    def copied(self, snapshot: Tensor) -> None:
        """A snapshot has been taken."""

    def detached(self, snapshot: Tensor) -> None:
        """It has been cut from the backward graph."""

    def reading(self, tensor: Tensor) -> None:
        """Its elements are about to be handed to Python."""

    def lending(self, tensor: Tensor) -> None:
        """Its memory is about to be."""

    def writing(self, base: Tensor) -> None:
        """The Functionalize key is about to replace its value."""

    def written(self, base: Tensor, new: Tensor) -> None:
        """It has the value of `new`."""

    def grad_access(self, tensor: Tensor) -> None:
        """Its `.grad`, or its being a leaf, is about to be read or set."""

    def hooking(self, node: Any) -> None:
        """A node of the backward graph is about to get a hook."""

    def passing(self, node: Any) -> None:
        """Backward has reached a node."""
