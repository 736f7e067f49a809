"""Each graph pass before and after, and the graphs of an LSTM cell."""

from pathlib import Path

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch.tools.graph import Graph, Node
from examples.char_lstm import cell
from fusers import passes
from fusers.compiled.replaying.schedule import Schedule
from fusers.compiled.replaying.steps import describe_steps
from fusers.passes import batching, peephole
from fusers.passes.matching import schema_of
from tests.support.expected import assert_matches_file
from tests.support.functions import assert_all_equal

EXPECTED = Path(__file__).parent / "expected"


def whole_numbers(*shapes, **options):
    rng = numpy.random.default_rng(0)
    return [ops.array(rng.integers(-4, 5, shape) * 1.0, **options) for shape in shapes]


def names(graph):
    return [node.op.schema.name for node in graph.nodes]


def with_dead_code(x):
    ops.exp(x).sum()
    scratch = x.copy()
    scratch[0] = 1
    return x + 1


def with_identities(x):
    y = -ops.negative(x * 1) / 1.0 - 0
    z = x + x
    z[1:] = y[1:] * 2
    return z[1:] * 3, x + 0.0, x * 0, x - -0.0


def with_repeats(x):
    return ops.sin(x[1:]) * ops.sin(x[1:]), x + 0.0, x + -0.0, x * 1, x * True


def with_products(a, b, bias):
    return a[0] @ b[0] + bias + (a[1] @ b[1] + a[2] @ b[2])


@pytest.mark.parametrize(
    ("run_pass", "fn", "shapes"),
    [
        (passes.remove_dead_code, with_dead_code, [4]),
        (passes.simplify, with_identities, [4]),
        (passes.merge_subexpressions, with_repeats, [4]),
        (passes.batch_products, with_products, [(3, 6, 2), (3, 2, 5), 5]),
    ],
    ids=lambda each: getattr(each, "__name__", ""),
)
def test_a_pass_changes_the_graph_and_not_its_values(run_pass, fn, shapes):
    args = whole_numbers(*shapes)
    before = functionalize.capture(fn, *args)
    after = passes.check_purity(run_pass(before))
    text = f"before:\n{before}\n\nafter:\n{after}"
    assert_matches_file(text, EXPECTED / f"{run_pass.__name__}.txt")
    for got, wanted in zip(after.evaluate(args), before.evaluate(args), strict=True):
        assert numpy.asarray(got).tobytes() == numpy.asarray(wanted).tobytes()


def test_grouping_makes_loops_of_all_that_lies_between_calls():
    def fn(x, w):
        y = ops.tanh((x * 2 + 1) @ w)
        y[1:] *= 3
        return y.sum()

    args = whole_numbers((40, 30), (30, 30))
    graph = functionalize.capture(fn, *args)
    program = Schedule(graph, {}).program([each.layout for each in args], bytes(2))
    text = f"before:\n{graph}\n\nafter:\n{describe_steps(program.notes)}"
    assert_matches_file(text, EXPECTED / "group.txt")


def test_the_purity_check_refuses_writes_views_and_misordered_nodes():
    graph = functionalize.capture(lambda x: ops.sin(x + x), ops.ones(2))
    add, sin = graph.nodes
    for nodes, message in [
        ([Node(dispatch.get_op("ops::add_"), add.args, add.results), sin], "add_ writes"),
        ([add, Node(dispatch.get_op("ops::reshape"), sin.args, sin.results)], "makes a view"),
        ([sin, add], "nothing before it"),
        ([add, add, sin], "a second time"),
        ([add], "nothing makes"),
    ]:
        with pytest.raises(ValueError, match=message):
            passes.check_purity(Graph(graph.inputs, nodes, graph.outputs))


def test_the_graphs_of_an_lstm_cell():
    step = fusers.jit(lambda x, h, c, w: cell(x + h @ w, c))
    args = whole_numbers((2, 12), (2, 3), (2, 3), (3, 12), requires_grad=True)
    h, c = step(*args)
    (h * c).sum().backward()
    assert_matches_file(step.graph_for(*args), EXPECTED / "lstm_forward.txt")
    assert_matches_file(step.backward_graph_for(*args), EXPECTED / "lstm_backward.txt")


def test_a_weight_gradient_over_time_is_one_product():
    def rnn(w, xs):
        h = xs[0]
        for x in xs[1:]:
            h = ops.maximum(h @ w + x, -1)
        return h.sum()

    compiled, (xs,), found = fusers.jit(rnn), whole_numbers((6, 2, 16)), []
    for fn in (rnn, compiled, compiled):
        (w,) = whole_numbers((16, 16), requires_grad=True)
        fn(w, xs).backward()
        found.append(w.grad)
    assert_all_equal(found[1:], [numpy.asarray(found[0])] * 2)
    # Four products carry the gradient back through time.
    assert names(compiled.backward_graph_for(w, xs)).count("matmul") == 4 + 1


@pytest.mark.parametrize(
    ("fn", "shapes"),
    [
        (lambda a, b: a @ b + b @ a, [(64, 64), (64, 64)]),
        (lambda a, b: (p := a[0] @ b[0]) + a[1] @ b[1] + p * 2, [(2, 8, 2), (2, 2, 8)]),
        (lambda a, b: a[0] @ b[0] + a[1, :1] @ b[1], [(2, 8, 2), (2, 2, 8)]),
        (lambda a, b: a[0] @ b[0] + a[1].astype("f4") @ b[1].astype("f4"), [(2, 8, 2), (2, 2, 8)]),
        (lambda a, b: a @ b + a[::-1] @ b, [(2, 8, 2), (2, 2, 8)]),
    ],
    ids=["thick", "used twice", "broadcast", "two dtypes", "stacked"],
)
def test_products_stay_apart_where_batching_is_wrong_or_does_not_pay(fn, shapes):
    graph = functionalize.capture(fn, *whole_numbers(*shapes))
    assert passes.batch_products(graph) is graph


def test_a_long_sum_is_cut_into_batches(monkeypatch):
    monkeypatch.setattr(passes.batching, "_BATCH_BYTES", 0)
    compiled = fusers.jit(lambda a, b: sum(x @ y for x, y in zip(a, b, strict=True)))
    a, b = whole_numbers((9, 8, 2), (9, 2, 8))
    expected = (numpy.asarray(a) @ numpy.asarray(b)).sum(0)
    assert_all_equal([compiled(a, b), compiled(a, b)], [expected] * 2)
    assert names(compiled.graph_for(a, b)).count("matmul") == 3


def test_a_regrouped_miss_has_the_bits_of_a_hit():
    compiled = fusers.jit(lambda a, b: sum(x @ y for x, y in zip(a, b, strict=True)))
    rng = numpy.random.default_rng(0)
    a, b = rng.normal(size=(32, 40, 3)), rng.normal(size=(32, 3, 40))
    assert compiled(a, b).tobytes() == compiled(a, b).tobytes()
    assert names(compiled.graph_for(a, b)).count("matmul") == 1
    numpy.testing.assert_allclose(compiled(a, b), (a @ b).sum(0), atol=1e-12)


def test_optimize_false_keeps_the_graph_as_traced():
    x = ops.ones(4)
    for optimize, expected in ((True, 1), (False, 2)):
        compiled = fusers.jit(with_repeats, optimize=optimize)
        compiled(x)
        assert names(compiled.graph_for(x)).count("sin") == expected


def test_each_schema_that_a_pass_matches_is_an_operators():
    assert {*peephole.RULES, *batching.PRODUCTS} <= set(map(schema_of, dispatch.all_ops()))
