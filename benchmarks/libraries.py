"""How each library runs a workload, as its manual advises, with all pending work forced.

Each function takes a workload and NumPy inputs, and gives a step that returns the results; or
None if the library cannot express the workload.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy

from benchmarks.workloads import Workload

Step = Callable[[], tuple[Any, ...]]
_COMMON = ("tanh", "sin", "cos", "arctan2", "sqrt")


def _namespace(module: Any, **functions: Any) -> SimpleNamespace:
    return SimpleNamespace(**{name: getattr(module, name) for name in _COMMON}, **functions)


def _as_tuple(results: Any) -> tuple[Any, ...]:
    return results if isinstance(results, tuple) else (results,)


def _seeds(results: Any) -> list[numpy.ndarray]:
    rng = numpy.random.default_rng(1)
    return [rng.random(tuple(each.shape), "float32") for each in _as_tuple(results)]


def _sigmoid(x: Any) -> Any:
    return 1 / (1 + numpy.exp(-x))


def _glu(x: Any, axis: int) -> Any:
    values, gates = numpy.split(x, 2, axis)
    return values * _sigmoid(gates)


def _softmax(x: Any, axis: int) -> Any:
    weights = numpy.exp(x - x.max(axis, keepdims=True))
    return weights / weights.sum(axis, keepdims=True)


_NUMPY = _namespace(numpy, sigmoid=_sigmoid, glu=_glu, softmax=_softmax)


def with_numpy(workload: Workload, arrays: list[Any]) -> Step | None:
    return None if workload.backward else lambda: _as_tuple(workload.function(_NUMPY, *arrays))


def with_numexpr(workload: Workload, arrays: list[Any]) -> Step | None:
    import numexpr

    return (formula := workload.numexpr) and (lambda: _as_tuple(formula(numexpr, *arrays)))


def with_torch(workload: Workload, arrays: list[Any], compiled: bool = False) -> Step:
    import torch

    xp = _namespace(
        torch, sigmoid=torch.sigmoid, glu=torch.nn.functional.glu, softmax=torch.softmax
    )
    tensors = [torch.from_numpy(each).requires_grad_(workload.backward) for each in arrays]

    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _as_tuple(workload.function(xp, *inputs))

    if compiled:
        torch.compiler.reset()
        forward = torch.compile(forward, dynamic=False)
    if not workload.backward:
        return lambda: forward(*tensors)
    seeds = [torch.from_numpy(each) for each in _seeds(workload.function(_NUMPY, *arrays))]

    def step() -> tuple[Any, ...]:
        results = forward(*tensors)
        return *[each.detach() for each in results], *torch.autograd.grad(results, tensors, seeds)

    return step


def with_jax(workload: Workload, arrays: list[Any]) -> Step:
    import jax

    jax.config.update("jax_enable_x64", True)
    xp = _namespace(jax.numpy, sigmoid=jax.nn.sigmoid, glu=jax.nn.glu, softmax=jax.nn.softmax)
    inputs = [jax.numpy.array(each) for each in arrays]

    def forward(*inputs: Any) -> tuple[Any, ...]:
        return _as_tuple((workload.functional or workload.function)(xp, *inputs))

    def both(seeds: tuple[Any, ...], *inputs: Any) -> tuple[Any, ...]:
        results, backward = jax.vjp(forward, *inputs)
        return *results, *backward(seeds)

    if workload.backward:
        inputs.insert(0, tuple(map(jax.numpy.array, _seeds(workload.function(_NUMPY, *arrays)))))
    jax.block_until_ready(inputs)
    function = jax.jit(
        both if workload.backward else forward, donate_argnums=range(workload.updates)
    )

    def step() -> tuple[Any, ...]:
        results = jax.block_until_ready(function(*inputs))
        inputs[: workload.updates] = results[: workload.updates]
        return results

    return step


def with_ops(workload: Workload, arrays: list[Any]) -> Step:
    import fusers
    import ops
    from dispatch.autograd import gradients
    from dispatch.memory import empty_pool

    tensors = [ops.array(each, requires_grad=workload.backward) for each in arrays]
    seeds = (
        [ops.array(k) for k in _seeds(workload.function(_NUMPY, *arrays))]
        if workload.backward
        else []
    )
    # Memory kept from earlier workloads would flatter the first call and the peak.
    empty_pool()

    def step() -> tuple[Any, ...]:
        results = _as_tuple(workload.function(ops, *tensors))
        fusers.evaluate(*results)
        if seeds:
            grads = gradients(results, tensors, seeds)
            fusers.evaluate(*grads)
            results += tuple(grads)
        return results

    return step


# Each library, with the environment of its process.
LIBRARIES: dict[str, tuple[Callable[[Workload, list[Any]], Step | None], dict[str, str]]] = {
    "NumPy": (with_numpy, {}),
    "numexpr": (with_numexpr, {}),
    "PyTorch eager": (with_torch, {}),
    "torch.compile": (partial(with_torch, compiled=True), {}),
    "jax.jit": (with_jax, {"JAX_PLATFORMS": "cpu"}),
    "ops, never compiled": (with_ops, {"KEYFUSE_COMPILE": "never"}),
    "ops": (with_ops, {"KEYFUSE_COMPILE": "background"}),
}
