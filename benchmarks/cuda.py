"""keyfuse on a GPU beside plain CuPy, cupy.fuse and torch.compile: python -m benchmarks.cuda

Times are on the host's clock and include launching. Bandwidth counts the bytes that a case must
read and write once each. Arrays that fit in the GPU's cache can exceed its memory's peak.
"""

from __future__ import annotations

import argparse
import functools
import importlib
import time
from collections.abc import Callable
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy

import fusers
import ops
from dispatch.storage import get_device

ROWS = 128
COLUMNS = (1_000, 10_000, 100_000, 1_000_000)
LIBRARIES = ("keyfuse", "cupy", "cupy.fuse", "torch.compile")
Run = Callable[[], Any]


class Case(NamedTuple):
    name: str
    axis: int
    # The least traffic, in multiples of the input's bytes.
    passes: float


CASES = [
    *[Case("glu forward", axis, 1.5) for axis in (0, 1)],
    *[Case("glu backward", axis, 2.5) for axis in (0, 1)],
    Case("gelu", 1, 2),
    Case("softmax", 1, 2),
    *[Case("sum of squares", axis, 1) for axis in (0, 1)],
]


def gelu(xp: Any, x: Any) -> Any:
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def with_arrays(xp: Any, case: Case, x: Any, upstream: Any, fuse: Any = None) -> Run | None:
    """For NumPy and CuPy, which have no autograd. `fuse` decorates what cupy.fuse can take."""
    axis, decorate = case.axis, fuse or (lambda function: function)

    def gated(a: Any, b: Any) -> Any:
        return a / (1 + xp.exp(-b))

    def gated_backward(a: Any, b: Any, grad: Any, by_a: Any, by_b: Any) -> None:
        gate = 1 / (1 + xp.exp(-b))
        by_a[...] = grad * gate
        by_b[...] = grad * a * gate * (1 - gate)

    def softmax() -> Any:
        weights = xp.exp(x - x.max(axis, keepdims=True))
        return weights / weights.sum(axis, keepdims=True)

    forward, backward = decorate(gated), decorate(gated_backward)

    @decorate
    def activation(x: Any) -> Any:
        return gelu(xp, x)

    @decorate
    def squares(x: Any) -> Any:
        return xp.sum(x * x, axis=axis)

    def gradient() -> Any:
        result = xp.empty_like(x)
        backward(*xp.split(x, 2, axis), upstream, *xp.split(result, 2, axis))
        return result

    return {
        "glu forward": lambda: forward(*xp.split(x, 2, axis)),
        "glu backward": gradient,
        "gelu": lambda: activation(x),
        "softmax": None if fuse else softmax,
        "sum of squares": lambda: squares(x),
    }[case.name]


def with_keyfuse(case: Case, x: Any, upstream: Any) -> Run:
    axis, backward = case.axis, case.name == "glu backward"
    x = ops.asarray(x, device="cuda", requires_grad=backward)
    if backward:
        upstream, y = ops.asarray(upstream, device="cuda"), ops.glu(x, axis)
        fusers.evaluate(y)

    def gradient() -> Any:
        x.grad = None
        y.backward(upstream, retain_graph=True)
        return x.grad

    compute = {
        "glu forward": lambda: ops.glu(x, axis),
        "glu backward": gradient,
        "gelu": lambda: gelu(ops, x),
        "softmax": lambda: ops.softmax(x, axis),
        "sum of squares": lambda: (x * x).sum(axis),
    }[case.name]

    def run() -> Any:
        result = compute()
        fusers.evaluate(result)
        return result

    return run


def with_torch(case: Case, x: Any, upstream: Any, device: str = "cuda") -> Run:
    torch = importlib.import_module("torch")
    torch.compiler.reset()
    axis, backward = case.axis, case.name == "glu backward"
    function = {
        "gelu": lambda x: gelu(torch, x),
        "softmax": lambda x: torch.softmax(x, axis),
        "sum of squares": lambda x: (x * x).sum(axis),
    }.get(case.name, lambda x: torch.nn.functional.glu(x, axis))
    compiled = torch.compile(function, dynamic=False)
    x = torch.tensor(x, device=device, requires_grad=backward)
    if not backward:
        return lambda: compiled(x)
    upstream, y = torch.tensor(upstream, device=device), compiled(x)
    return lambda: torch.autograd.grad(y, x, upstream, retain_graph=True)[0]


def prepared(library: str, case: Case, x: Any, upstream: Any) -> Run | None:
    if library == "keyfuse":
        return with_keyfuse(case, x, upstream)
    if library == "torch.compile":
        return with_torch(case, x, upstream)
    cupy = importlib.import_module("cupy")
    fuse = cupy.fuse if library == "cupy.fuse" else None
    return with_arrays(cupy, case, cupy.asarray(x), cupy.asarray(upstream), fuse)


def on_host(library: str, result: Any) -> Any:
    if library.startswith("cupy"):
        return importlib.import_module("cupy").asnumpy(result)
    return numpy.asarray(result if library == "keyfuse" else result.cpu())


@functools.cache
def noise(columns: int) -> Any:
    return numpy.random.default_rng(0).standard_normal((ROWS, columns), numpy.float32)


def inputs(case: Case, columns: int) -> tuple[Any, Any]:
    x = noise(columns)
    return x, numpy.split(x, 2, case.axis)[0][::-1].copy()


def seconds(run: Run, repeats: int) -> float:
    """The best of five batches. Every library here uses the default stream."""
    stream, batches = importlib.import_module("cupy").cuda.get_current_stream(), []
    for _ in range(5):
        stream.synchronize()
        start = time.perf_counter()
        for _ in range(repeats):
            run()
        stream.synchronize()
        batches.append((time.perf_counter() - start) / repeats)
    return min(batches)


def peak_bandwidth() -> float:
    """In bytes a second, or NaN if the driver does not say."""
    attributes = importlib.import_module("cupy").cuda.Device(0).attributes
    kilohertz = attributes.get("MemoryClockRate") or numpy.nan
    return 2e3 * kilohertz * attributes.get("GlobalMemoryBusWidth", 0) / 8


def main(arguments: list[str] | None = None) -> None:
    installed = [each for each in LIBRARIES if each != "torch.compile" or find_spec("torch")]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--columns", type=int, nargs="+", default=COLUMNS)
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=installed)
    parser.add_argument("--repeats", type=int, default=20)
    options = parser.parse_args(arguments)
    if options.repeats < 1 or any(each < 2 or each % 2 for each in options.columns):
        parser.error("--repeats must be positive, and --columns positive and even")
    try:
        get_device("cuda")
    except RuntimeError as error:
        parser.exit(1, f"{error}\n")
    peak = peak_bandwidth()
    print(f"float32, {ROWS} rows; microseconds, and share of the peak of {peak / 1e9:.0f} GB/s")
    print("| case | axis | columns |", " | ".join(options.libraries), "|")
    print("|---" * (3 + len(options.libraries)) + "|")
    for case in CASES:
        for columns in options.columns:
            x, upstream = inputs(case, columns)
            reference = with_arrays(numpy, case, x, upstream)
            assert reference is not None
            expected, cells = reference(), []
            slack = 1e-5 * abs(expected).max()
            for library in options.libraries:
                if (run := prepared(library, case, x, upstream)) is None:
                    cells.append("-")
                    continue
                # By rows, which stay in the host's cache.
                pairs = zip(*numpy.atleast_2d(on_host(library, run()), expected), strict=True)
                if not all(numpy.allclose(*pair, 1e-3, slack) for pair in pairs):
                    raise SystemExit(f"{library} gives a wrong result for {case}")
                taken = seconds(run, options.repeats)
                cells.append(f"{taken * 1e6:,.1f} ({case.passes * x.nbytes / taken / peak:.0%})")
            print(
                f"| {case.name} | {case.axis} | {columns:,} |", " | ".join(cells), "|", flush=True
            )


if __name__ == "__main__":
    main()
