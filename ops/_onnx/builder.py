"""An ONNX graph as it is built. Rules, ours and users', add nodes through a `Builder`."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy
import onnx
from onnx import helper, numpy_helper

OPSET = 20
IR_VERSION = 9
# Shape inference reads the values of constants as small as this, such as shapes and axes.
_SMALL = 128


class Unsupported(Exception):
    """Raised by a rule, with the reason. The exporter adds the operator and the line."""


@dataclass(frozen=True)
class Value:
    """A tensor in the ONNX graph. After a node of another domain, shape and dtype are None."""

    name: str
    shape: Any
    dtype: Any

    @property
    def ndim(self) -> int:
        return len(self.shape)


def element_type(dtype: Any) -> int:
    if numpy.dtype(dtype).kind == "c":
        raise Unsupported("ONNX has no arithmetic on complex numbers")
    return helper.np_dtype_to_tensor_dtype(numpy.dtype(dtype))


def declared(value: Value) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(value.name, element_type(value.dtype), value.shape)


def _inferred(name: str, kind: onnx.TypeProto | None) -> Value:
    if kind is None or not kind.tensor_type.elem_type:
        return Value(name, None, None)
    dims = kind.tensor_type.shape.dim
    is_known = kind.tensor_type.HasField("shape") and all(x.HasField("dim_value") for x in dims)
    dtype = helper.tensor_dtype_to_np_dtype(kind.tensor_type.elem_type)
    return Value(name, tuple(each.dim_value for each in dims) if is_known else None, dtype)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.initializers: dict[str, onnx.TensorProto] = {}
        self.domains = {"": OPSET}
        # The user's line, which each new node gets for its doc string.
        self.line = ""
        # Values whose nodes fail the run where NumPy would raise. Each comes after the result whose
        # own nodes would fail too, if there is one.
        self.checks: list[tuple[Value | None, Value]] = []
        self._numbers = itertools.count()
        self._constants: dict[Any, Value] = {}

    def _fresh(self, stem: str) -> str:
        """No argument's name starts with a slash."""
        return f"/{stem}_{next(self._numbers)}"

    def constant(self, data: Any, dtype: Any = None) -> Value:
        array = numpy.asarray(data, dtype, order="C")
        element_type(array.dtype)
        key = array.dtype, array.shape, hashlib.blake2b(array.reshape(-1).view("u1").data).digest()
        if key not in self._constants:
            value = self._constants[key] = Value(self._fresh("constant"), array.shape, array.dtype)
            self.initializers[value.name] = numpy_helper.from_array(array, value.name)
        return self._constants[key]

    def op(
        self, kind: str, /, *inputs: Any, outputs: int = 1, domain: str = "", **attributes: Any
    ) -> Any:
        """Add a node, and give its result, or a tuple of them if it has more `outputs`.

        A Python number among the inputs takes the dtype of the last `Value` among them, and a list
        is a vector of int64.
        """
        like = next((each.dtype for each in inputs[::-1] if isinstance(each, Value)), None)
        given = [self._input(each, like) for each in inputs]
        names = [self._fresh(kind) for _ in range(outputs)]
        reads = [each.name if each else "" for each in given]
        node = helper.make_node(kind, reads, names, names[0], self.line, domain, **attributes)
        self.nodes.append(node)
        self.domains.setdefault(domain, 1)
        kinds = {} if domain else self._infer(node, [each for each in given if each])
        results = tuple(_inferred(name, kinds.get(name)) for name in names)
        return results[0] if outputs == 1 else results

    def _input(self, given: Any, like: Any) -> Value | None:
        if given is None or isinstance(given, Value):
            return given
        if isinstance(given, list | tuple):
            return self.constant(given, numpy.int64)
        return self.constant(given, like if type(given) in (bool, int, float) else None)

    def _infer(self, node: onnx.NodeProto, inputs: list[Value]) -> dict[str, onnx.TypeProto]:
        """This also checks the node against its schema."""
        if node.op_type in ("If", "Loop") or any(each.dtype is None for each in inputs):
            return {}
        small = [x.name for x in inputs if x.shape is not None and numpy.prod(x.shape) <= _SMALL]
        return onnx.shape_inference.infer_node_outputs(
            onnx.defs.get_schema(node.op_type, OPSET),
            node,
            {each.name: declared(each).type for each in inputs},
            {name: self.initializers[name] for name in small if name in self.initializers},
            opset_imports=[helper.make_opsetid("", OPSET)],
            ir_version=IR_VERSION,
        )

    def cast(self, x: Value, dtype: Any) -> Value:
        if x.dtype == dtype:
            return x
        if x.dtype.kind != "f" and (known := self.number(x)) is not None:
            return self.constant(known.astype(dtype))
        return self.op("Cast", x, to=element_type(dtype))

    def number(self, x: Value) -> Any:
        """The array of a 0-d constant, else None."""
        found = self.initializers.get(x.name) if x.shape == () else None
        return None if found is None else numpy_helper.to_array(found)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        return x if x.shape == tuple(shape) else self.op("Reshape", x, list(shape), allowzero=1)

    def transpose(self, x: Value, axes: Sequence[int]) -> Value:
        return x if list(axes) == sorted(axes) else self.op("Transpose", x, perm=list(axes))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        """As an assignment broadcasts, so `x` may have more leading axes of one element."""
        x = self.reshape(x, x.shape[max(x.ndim - len(shape), 0) :])
        return x if x.shape == tuple(shape) else self.op("Expand", x, list(shape))

    def slice(self, x: Value, ranges: dict[int, range]) -> Value:
        """The indices in `ranges` along some axes."""
        cuts = {axis: span for axis, span in ranges.items() if span != range(x.shape[axis])}
        if not cuts:
            return x
        spans = [span or range(0) for span in cuts.values()]
        # To ONNX a negative stop counts from the end, unless it is far before the start.
        stops = [span.stop if span.stop >= 0 else -(1 << 62) for span in spans]
        starts, steps = [span.start for span in spans], [span.step for span in spans]
        return self.op("Slice", x, starts, stops, list(cuts), steps)

    def concatenate(self, pieces: Sequence[Value], axis: int) -> Value:
        pieces = [each for each in pieces if each.shape[axis]] or pieces[:1]
        return pieces[0] if len(pieces) == 1 else self.op("Concat", *pieces, axis=axis)

    def arange(self, size: int) -> Value:
        return self.op("Range", self.constant(0, numpy.int64), size, 1)

    def place(self, index: Value, size: int) -> Value:
        """An index as a place from 0. One that is out of range makes the model's run fail."""
        return self.op("Gather", self.arange(size), index)

    def either(self, test: Value, chosen: Callable[[], Value], other: Value) -> Value:
        """`chosen()` if the 0-d `test` holds, else `other`. Its nodes run only then."""
        branches, outer = {}, self.nodes
        for name, build in [("then_branch", chosen), ("else_branch", lambda: other)]:
            self.nodes = []
            result = self.op("Identity", build())
            branches[name] = helper.make_graph(
                self.nodes, self._fresh(name), [], [declared(result)]
            )
        self.nodes = outer
        return Value(self.op("If", test, **branches).name, other.shape, other.dtype)

    def total(
        self, count: int, term: Callable[[Value], Value], shape: Sequence[int], dtype: Any
    ) -> Value:
        """The sum of `term(k)` for `k` below `count`, in a loop that is not unrolled."""
        zeros = self.broadcast(self.constant(0, dtype), shape)
        kinds = [((), numpy.dtype(numpy.int64)), ((), numpy.dtype(bool)), (zeros.shape, dtype)]
        trip, goes_on, before = inputs = [Value(self._fresh("carried"), *each) for each in kinds]
        outer, self.nodes = self.nodes, []
        outputs = [self.op("Identity", goes_on), self.op("Add", before, term(trip))]
        ends = [list(map(declared, each)) for each in (inputs, outputs)]
        body, self.nodes = helper.make_graph(self.nodes, self._fresh("body"), *ends), outer
        loop = self.op("Loop", self.constant(count, numpy.int64), None, zeros, body=body)
        return Value(loop.name, zeros.shape, zeros.dtype)
