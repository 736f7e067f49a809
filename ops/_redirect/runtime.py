"""What the edits of `rewriting` call. A redirected module has this one as `__keyfuse__`."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy

from dispatch.tools.lazy import LazyModule
from ops._core.base import Tensor
from ops._interop.fallback import run_in_numpy
from ops._redirect import rewriting
from ops._redirect.calls import callee
from ops._redirect.mirrors import has_mirror, mirror, mirror_name, mirror_star, original
from ops._redirect.scalars import kind_of

__all__ = [
    "callee", "executable", "giving_array", "kind_of", "mirror", "mirror_name", "mirror_star",
    "on_arrays", "original", "rewritten", "with_loops",
]  # fmt: skip


_twins = LazyModule("fusers.loops.twins")


def executable(source: Any) -> Any:
    """The argument of `exec`, edited as a module is if it imports something that is redirected."""
    if not isinstance(source, str) or "import" not in source:
        return source
    try:
        tree = ast.parse(source)
    except SyntaxError:
        # `exec` will say so.
        return source
    statements = [x for x in ast.walk(tree) if isinstance(x, ast.Import | ast.ImportFrom)]
    names = [getattr(x, "module", None) or each.name for x in statements for each in x.names]
    if not any(map(has_mirror, names)):
        return source
    return compile(rewriting.rewritten(tree), "<string>", "exec", dont_inherit=True)


def giving_array(method: Any) -> Any:
    """For a class's `__array__`, from which NumPy takes no tensor. `ops` calls `for_tensors`."""
    if not isinstance(method, FunctionType):
        return method

    @functools.wraps(method)
    def giving(*args: Any, **options: Any) -> Any:
        made = method(*args, **options)
        return numpy.asarray(made) if isinstance(made, Tensor) else made

    vars(giving)["for_tensors"] = method
    return giving


def on_arrays(method: Any) -> Any:
    """For `super().__array_ufunc__` in a subclass of NumPy's array. That refuses tensors, which the
    subclass has just made with `np.asarray(self)`."""
    if not isinstance(getattr(method, "__self__", None), numpy.ndarray):
        return method
    return lambda *args, **options: run_in_numpy(method, args, options)


def rewritten(tree: ast.Module, function: FunctionType) -> ast.Module:
    """For the loop compiler: the tree of a function's file, as that was compiled."""
    loader = function.__globals__.get("__loader__")
    # A notebook has no loader.
    is_program = getattr(loader, "is_program", True)
    return rewriting.rewritten(tree, getattr(loader, "jit", False), is_program)


def with_loops(function: Callable[..., Any]) -> Callable[..., Any]:
    return _twins.with_loops(function)
