"""The public names, which must be there without the `onnx` package."""

from __future__ import annotations

from collections.abc import Callable
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from dispatch.tools.lazy import LazyModule

if TYPE_CHECKING:
    import onnx

_exporting = LazyModule("ops._onnx.exporting")


def _exporter(caller: str) -> Any:
    if find_spec("onnx") is None:
        raise ImportError(f'{caller}: needs the onnx package: pip install "keyfuse[onnx]"')
    return _exporting


def to_onnx(fn: Callable[..., Any], *args: Any) -> onnx.ModelProto:
    """`fn` as an ONNX model, for arguments of these shapes and dtypes.

    Its inputs are the tensors and arrays among `args`, which are left alone. Its outputs are the
    results, and then the new value of each argument that `fn` writes to.
    """
    return _exporter("to_onnx").export(fn, args)


def register_onnx(op: Any, rule: Callable[..., Any] | None = None) -> Any:
    """Say how an operator is exported, by `rule(g, *args)`. Without the rule, it is a decorator."""
    if rule is None:
        return lambda function: register_onnx(op, function)
    _exporter("register_onnx").register(op, rule)
    return rule


to_onnx.__module__ = register_onnx.__module__ = "ops"
