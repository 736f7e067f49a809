"""`capture` gives a pure graph that prints, and replays on other arguments."""

import copy
import pickle
import re
import subprocess
import sys
import textwrap

import numpy
import pytest

import dispatch
import functionalize
import ops
from tests.support.functions import assert_all_equal, random_arguments, random_function
from tests.support.manual import ROOT


def bump_tail(a):
    tail = a[1:]
    tail += 1
    return a.sum()


def test_views_and_writes_become_pure_operators():
    graph = functionalize.capture(bump_tail, ops.zeros(4))
    assert str(graph).splitlines() == [
        "graph(%0: float64[4]):",
        "  %1: float64[3] = ops::as_strided_copy(%0, [1:])",
        "  %2: float64[3] = ops::add(%1, 1)",
        "  %3: float64[4] = ops::as_strided_scatter(%0, [1:], %2)",
        "  %4: float64[] = ops::sum(%3, [0], False, float64)",
        "  return %4, %3",
    ]
    assert isinstance(graph, dispatch.Graph)
    assert not any(node.op.schema.is_view or node.op.schema.is_mutable for node in graph.nodes)


@pytest.mark.parametrize("make", [ops.array, numpy.asarray, lambda a: ops.asarray(a, copy=False)])
def test_neither_capture_nor_replay_changes_the_arguments(make):
    x = make(numpy.arange(4.0))
    total, (new,) = functionalize.capture(bump_tail, x)(x)
    assert (x.tolist(), new.tolist(), total.item()) == ([0, 1, 2, 3], [0, 2, 3, 4], 9)


@pytest.mark.parametrize("seed", range(80))
def test_random_functions_replay_as_numpy_runs_them(seed):
    graph = functionalize.capture(random_function(ops, seed), *random_arguments(ops, seed)[1])
    bases, args = random_arguments(ops, seed, 1)
    result, new_args = graph(*args)
    untouched, expected_args = random_arguments(numpy, seed, 1)
    assert_all_equal(bases, untouched)
    assert_all_equal(result, random_function(numpy, seed)(*expected_args))
    assert_all_equal(new_args, expected_args)


def test_nested_arguments_and_plain_values_come_back():
    def fn(state, scale):
        state["x"] *= scale
        return {"label": "done", "pair": (state["x"][0], None)}

    graph = functionalize.capture(fn, {"x": ops.ones(2)}, 3)
    result, (state, scale) = graph({"x": ops.full(2, 2.0)}, 3)
    assert result == {"label": "done", "pair": (6.0, None)}
    assert (state["x"].tolist(), scale) == ([6, 6], 3)


def test_replay_takes_other_strides():
    data = numpy.arange(12.0).reshape(3, 4)
    for captured_on in (ops.zeros((3, 4)), ops.zeros((4, 3)).T, ops.zeros((6, 4))[::2]):
        graph = functionalize.capture(bump_tail, captured_on)
        for given in (ops.array(data), ops.array(data.repeat(2, 1))[:, ::2]):
            total, (new,) = graph(given)
            assert total == 74
            assert_all_equal([new], [numpy.add(data, [[0], [1], [1]])])


def test_replay_refuses_arguments_that_the_graph_does_not_fit():
    x, y = ops.ones(3), ops.ones(3)
    graph = functionalize.capture(lambda a, b, n: a.add_(b) * n, x, y, 2)
    with pytest.raises(ValueError, match=r"captured on float64\[3\] on cpu, got float64\[4\]"):
        graph(ops.ones(4), y, 2)
    with pytest.raises(ValueError, match="captured on 2, got 3"):
        graph(x, y, 3)
    with pytest.raises(ValueError, match="overlap"):
        graph(x, x, 2)
    with pytest.raises(TypeError, match="nested"):
        graph([x], y, 2)


def test_replay_refuses_a_mask_that_selects_another_count():
    graph = functionalize.capture(lambda x: x[x > 0].mean(), ops.asarray([1.0, -1.0]))
    with pytest.raises(ValueError, match="depends on values"):
        graph(ops.ones(2))


def test_a_closed_over_tensor_is_read_at_each_call_even_if_it_was_also_passed():
    w = ops.ones(2)
    graph = functionalize.capture(lambda x: x * w.detach(), w)
    w *= 5
    assert graph(ops.full(2, 2.0))[0].tolist() == [10, 10]


def test_what_no_pure_graph_can_do_is_refused_and_changes_nothing():
    w, before = ops.ones(2), dispatch.local_state()
    with pytest.raises(RuntimeError, match="closes over"):
        functionalize.capture(lambda x: w.add_(x), ops.ones(2))
    with pytest.raises(RuntimeError, match="reads the value"):
        functionalize.capture(lambda x: x if x.sum() > 0 else -x, w)
    assert (w.tolist(), dispatch.local_state()) == ([1, 1], before)


def test_replay_is_differentiable_and_keeps_detach_and_no_grad():
    def fn(x):
        y = x * x.detach()
        with ops.no_grad():
            y += x * 10
        return (y * y).sum()

    graph = functionalize.capture(fn, ops.ones(2))
    x = ops.asarray([1.0, 2.0])
    assert ops.grad(lambda x: graph(x)[0])(x).tolist() == ops.grad(fn)(x).tolist() == [22, 96]


def test_a_backward_inside_leaves_the_callers_gradients_alone():
    def fn(x):
        (x * x).sum().backward()
        return x.grad

    x = ops.asarray([1.0, 2.0], requires_grad=True)
    assert functionalize.capture(fn, x)(x * 2)[0].tolist() == [4, 8]
    assert x.grad is None


@pytest.mark.parametrize("where", ["above", "below"])
@pytest.mark.parametrize("anchor", ["InplaceOrView", "Functionalize", "Autograd", "Fusion"])
def test_a_users_key_acts_once_on_each_call_of_a_graph_captured_under_it(where, anchor):
    with dispatch.Library("demo") as lib:
        key = lib.define_key("Doubling", **{where: getattr(dispatch.DispatchKey, anchor)})
        lib.fallback(key, dispatch.fallthrough)
        sin = dispatch.get_op("ops::sin")
        lib.impl(sin, key, lambda keys, x: sin.redispatch(keys, x) * 2)
        with dispatch.include(key):
            graph = functionalize.capture(lambda x: ops.sin(x[1:]), ops.zeros(3))
            inside = graph(ops.ones(3))[0]
        outside = graph(ops.ones(3))[0]
    assert inside.tolist() == outside.tolist() == pytest.approx([2 * numpy.sin(1)] * 2)


def test_a_view_that_a_kernel_places_by_a_value_has_no_graph():
    with dispatch.Library("demo") as lib:
        slot = lib.define("slot(Tensor(a) x, Tensor at) -> Tensor(a)")
        lib.impl(slot, dispatch.DispatchKey.CPU, lambda x, at: x[int(at) :][:2])
        with pytest.raises(RuntimeError, match="depends on values"):
            functionalize.capture(slot, ops.zeros(4), ops.array(1))


def test_a_graph_pickles_and_copies_with_its_constants_views_and_closed_over_tensors():
    table, weights = numpy.arange(6.0).reshape(2, 3).T, ops.full(2, 3.0)

    def program(x):
        x[1:] += table[:, 0]
        x[[0, 0]] = 7
        return x[::2], (x[:2] * weights).sum()

    graph = functionalize.capture(program, ops.zeros(4))
    for clone in (pickle.loads(pickle.dumps(graph)), copy.deepcopy(graph), graph):
        (part, total), (after,) = clone(ops.ones(4))
        assert (part.tolist(), total, after.tolist()) == ([7, 2], 24, [7, 1, 2, 3])
        assert str(clone) == str(graph)


def test_a_node_and_a_refusal_name_the_users_line():
    graph = functionalize.capture(lambda x: x + 1, ops.zeros(2))
    assert "test_capture.py" in graph.nodes[0].line and "x + 1" in graph.nodes[0].line
    with pytest.raises(RuntimeError, match=r"test_capture.py:\d+: .*x.item\(\)"):
        functionalize.capture(lambda x: x.item(), ops.zeros(1))


def test_the_manual_lists_every_operator_that_a_graph_can_hold():
    text = (ROOT / "docs/onnx.md").read_text("utf-8").partition("| Kind | Operators")[2]
    listed = {x for row in text.splitlines()[3:] for x in re.findall("`(.+?)`", row.split("|")[2])}
    # In a process of its own, where no test has defined an operator or loaded SciPy's.
    program = """
        import dispatch, ops
        for op in dispatch.all_ops():
            is_whole = "decomposes" not in dispatch.dump_table(op).split("CPU")[1]
            if is_whole and not (op.is_view or op.is_mutable or op.pointwise):
                print(op.name.removeprefix("ops::"))"""
    command = [sys.executable, "-c", textwrap.dedent(program)]
    held = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert listed == {name for name in held.split() if not name.endswith("_functional")}
