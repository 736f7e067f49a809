"""The programs, with NumPy or `ops` as their `np`."""

from __future__ import annotations

import functools
import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any

import ops


@functools.cache
def programs(kind: str, namespace: ModuleType) -> dict[str, Any]:
    spec = importlib.util.find_spec(f"benchmarks.loops.{kind}")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    vars(module)["np"] = namespace
    return {name: each for name, each in vars(module).items() if hasattr(each, "has_gradient")}


def with_gradient(function: Callable[..., Any]) -> Callable[..., Any]:
    """The sum of its result, and the gradient of that."""
    return ops.value_and_grad(lambda *args: ops.sum(function(*args)))
