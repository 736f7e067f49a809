"""`jit` freezes nothing that a function reads, and skips nothing that it does."""

import collections
import dataclasses
import decimal
import enum
import functools
import io
import itertools
import math
import os
import random
import sys
import time
import types

import numpy
import pytest

import dispatch
import fusers
import ops
from dispatch.autograd import gradients
from functionalize import handles
from tests.support.scenarios import Scenarios, check, data, leaf, outcome

scenario = Scenarios()
RATE = 1.0


def scaled(x):
    return x * RATE


@scenario(hits=3)
def a_global_is_read_through_a_helper(jit):
    global RATE
    f = jit(lambda x: scaled(x) + 1)
    for RATE in (1.0, 1.0, 2.0, 2.0, 1.0):  # noqa: B007
        yield f(data(2))


@scenario(hits=6)
def attributes_are_read_however_they_are_spelled(jit):
    class Base:
        shift = 0

        @property
        def double(self):
            return 2 * self.scale

    class Model(Base):
        __slots__ = ("scale",)

        def __getitem__(self, name):
            return getattr(self, "sc" + name)

    model = Model()
    spellings = [
        lambda x: x * model.double,
        lambda x: x * model["ale"],
        lambda x: x * model.scale + model.shift,
        lambda x: x * getattr(model, "extra", 3),
    ]
    functions = list(map(jit, spellings))
    for model.scale, Base.shift in [(1, 0), (1, 0), (2, 0), (2, 5)]:
        model.extra = Base.shift
        yield [f(data(2)) for f in functions]


@scenario(hits=2)
def a_name_that_appears_later_hides_the_one_that_was_read(jit):
    class Model:
        scale = 2

    model, names = Model(), {}
    exec("def size(x): return x * len(x)", names)
    f, g = jit(lambda x: x * model.scale), jit(names["size"])
    yield f(data(2)), g(data(2)), f(data(2)), g(data(2))
    model.scale, names["len"] = 3, lambda _: 7
    yield f(data(2)), g(data(2))


@scenario(hits=1)
def containers_are_read_to_any_depth(jit):
    config = {"layers": [{"scale": 2.0}], "skip": set()}

    def fn(x):
        for number, layer in enumerate(config["layers"]):
            x = x if number in config["skip"] else x * layer.get("scale", 5)
        return x

    f = jit(fn)
    changes = [
        lambda: None,
        lambda: config["layers"][0].update(scale=-0.5),
        lambda: config["layers"].append({}),
        lambda: config["skip"].add(0),
    ]
    yield f(data(2))
    for change in changes:
        change()
        yield f(data(2))


@scenario(hits=1)
def functions_and_their_defaults_may_be_replaced(jit):
    def activation(x, slope=1):
        return x * slope

    f = jit(lambda x: activation(x))
    yield f(data(2)), f(data(2))
    activation.__defaults__ = (2,)
    yield f(data(2))
    activation.__code__ = (lambda x, slope: x + slope).__code__
    yield f(data(2))
    activation = functools.partial(ops.maximum, 0.5)
    yield f(data(2))


@scenario(hits=3)
def a_tensor_that_is_rebound_is_a_live_input(jit):
    model = types.SimpleNamespace(w=data(3))
    kept = [model.w]
    f = jit(lambda x: (x * model.w, model.w))
    for seed in range(4):
        result, same = f(data(3))
        yield result, same is model.w
        model.w = data(3, seed=seed + 1)
        kept.append(model.w)


@scenario(hits=1)
def an_array_that_is_closed_over_is_compared(jit):
    table = numpy.arange(4.0)
    f = jit(lambda x: (x * table + table[1:].sum(), table))
    for step in (0, 0, 1, 2):
        table[2] += step
        result, same = f(data(4))
        yield result, same is table


@scenario(hits=2)
def a_write_to_an_array_reaches_the_same_array_closed_over(jit):
    memory = numpy.arange(8.0)
    head = memory[:4]

    def fn(x):
        x += 0 * ops.asarray(head)[:1] + 1
        return x * 1

    f = jit(fn)
    yield f(numpy.ones(4)), f(numpy.ones(4)), f(memory[4:]), f(memory[2:6]), memory


@scenario(hits=4)
def an_object_that_is_passed_is_read_on_each_call(jit):
    @dataclasses.dataclass
    class Parameters:
        w: ops.Tensor
        rate: float

    f = jit(lambda p, x: (p.w * x).sum() * p.rate)
    first = Parameters(data(3), 1.0)
    for step in range(3):
        first.rate = float(step // 2)
        yield f(first, data(3)), f(Parameters(data(3, seed=step), 1.0), data(3))


@scenario(hits=4)
def objects_that_compare_equal_or_by_identity_are_told_apart(jit):
    Mode = enum.Enum("Mode", "ADD SUBTRACT")
    signs = {Mode.ADD: 1, Mode.SUBTRACT: -1}
    f = jit(lambda x, mode: x * signs[mode] + (mode is Mode.ADD))
    g = jit(lambda x, number: x / float(number))
    for mode, text in [(Mode.ADD, "0"), (Mode.SUBTRACT, "-0")] * 2:
        yield f(data(2), mode), g(ops.ones(1), decimal.Decimal(text))


@scenario(hits=1)
def a_container_that_is_passed_or_reached_comes_back_as_itself(jit):
    reached, passed = [data(2)], {"x": data(2)}
    f = jit(lambda state: (state, reached))
    for _ in range(2):
        first, second = f(passed)
        yield first is passed, second is reached


def _effect(reason, make):
    """`make()` gives a function with an effect, and another that shows it."""

    def run(jit):
        effect, show = make()
        f = jit(lambda x: (effect(x), x + 1)[1])
        for seed in range(6):
            yield f(data(2, seed=seed)), show()

    run.__name__ = make.__name__
    scenario(hits=0, warning=reason)(run)


@functools.partial(_effect, "changes")
def a_counter_goes_on():
    def count(_):
        nonlocal steps
        steps += 1

    steps = 0
    return count, lambda: steps


@functools.partial(_effect, "changes history")
def a_history_gets_numbers():
    history = []
    return lambda x: history.append(x.sum()), lambda: [(type(x), x) for x in history]


@functools.partial(_effect, "changes visits")
def an_array_is_written():
    visits = numpy.zeros(2)
    return lambda _: visits.__iadd__(1), visits.copy


@functools.partial(_effect, "changes")
def buffers_are_swapped():
    def swap(x):
        state.spare[...] = state.u + x
        state.u, state.spare = state.spare, state.u

    state = types.SimpleNamespace(u=ops.zeros(2), spare=ops.zeros(2))
    return swap, lambda: state.u


@functools.partial(_effect, "changes")
def a_default_dict_fills():
    seen = collections.defaultdict(list)
    return lambda _: seen[len(seen)], lambda: len(seen)


@functools.partial(_effect, "unknown")
def text_is_printed():
    file = io.StringIO()
    return lambda _: print("step", file=file), file.getvalue


@functools.partial(_effect, "unknown")
def an_iterator_advances():
    numbers, generated = itertools.count(), (k for k in range(99))
    return lambda _: (next(numbers), next(generated)), lambda: (next(numbers), next(generated))


def _unrepeatable(name, source):
    def run(jit):
        f = jit(lambda x: x + source())
        yield len({f(ops.zeros(1)).item() for _ in range(4)})

    run.__name__ = f"{name}_is_read_on_each_call"
    scenario(hits=0, warning="unknown")(run)


_generator = numpy.random.default_rng()
_unrepeatable("numpys_generator", lambda: _generator.normal())
_unrepeatable("a_new_generator", lambda: numpy.random.default_rng().normal())
_unrepeatable("numpy_random", lambda: numpy.random.rand())
_unrepeatable("a_computed_name", lambda: getattr(numpy.random, "RAND".lower())())
_unrepeatable("random", lambda: random.random())
_unrepeatable("the_clock", lambda: time.perf_counter())
_unrepeatable("urandom", lambda: int.from_bytes(os.urandom(4)))


@scenario(hits=1)
def math_and_strings_are_harmless(jit):
    f = jit(lambda x, name: x * math.sqrt(len(f"{name}!".upper().split("B"))))
    yield f(data(2), "abc"), f(data(2), "abc")


@scenario(hits=0, warning="tell a NumPy array from a tensor")
def a_test_for_an_array_finds_one(jit):
    def mean(weights):
        return weights.mean() if isinstance(weights, numpy.ndarray) else weights

    f = jit(lambda weights: mean(weights) * 2)
    yield f(numpy.arange(3.0)), f(numpy.arange(3.0))


@scenario(hits=2)
def numpy_arguments_keep_the_gradient_of_what_is_closed_over(jit):
    w = leaf(3)
    f = jit(lambda x: x @ w)
    for _ in range(3):
        (f(numpy.eye(3)) ** 2).sum().backward()
        yield w.grad


@scenario(hits=1)
def a_result_that_feeds_another_has_its_whole_gradient(jit):
    def model(x):
        hidden = x * 2
        return hidden, (hidden * hidden).sum()

    f = jit(model)
    for seed in range(2):
        x = leaf(3, seed=seed)
        hidden, loss = f(x)
        yield gradients([loss + hidden.sum()], [hidden, x], retain_graph=True)
        hidden.register_hook(lambda grad: grad.clip(-1, 1))
        loss.backward()
        yield x.grad


@scenario(hits=0, warning="hook")
def a_hook_on_an_argument_is_added_on_each_call(jit):
    f, x = jit(lambda x: x.register_hook(ops.negative) and None), leaf(2)
    for _ in range(3):
        f(x)
        yield gradients([x.sum()], [x])


@scenario(hits=1)
def a_member_of_an_int_enum_is_a_number(jit):
    Level = enum.IntEnum("Level", "LOW HIGH")
    f = jit(lambda x, level: x * level + Level.LOW)
    yield [f(data(2), level) for level in (Level.LOW, Level.HIGH, Level.LOW)]


@scenario(hits=2)
def an_attribute_may_have_the_name_of_a_built_in_function(jit):
    layer = types.SimpleNamespace(input=2, id=3, eval=abs)
    f = jit(lambda x: layer.eval(x) * max(layer.input, layer.id))
    g = jit(lambda x: x * sum(vars(layer)[name] for name in ("id", "input")))
    yield f(data(2)), f(data(2)), g(data(2)), g(data(2))


@scenario(hits=2)
def a_cached_property_is_traced_once_it_is_filled(jit):
    class Grid:
        @functools.cached_property
        def step(self):
            return 0.5

    grid = Grid()
    f = jit(lambda x: x * grid.step)
    yield [f(data(2)) for _ in range(4)]


@scenario(hits=2)
def a_module_is_imported_by_the_first_call_and_replaced_later(jit):
    def fn(x):
        from colorsys import ONE_THIRD

        return x * ONE_THIRD

    f = jit(fn)
    sys.modules.pop("colorsys", None)
    yield [f(data(2)) for _ in range(4)]
    sys.modules["colorsys"] = types.SimpleNamespace(ONE_THIRD=3)
    yield f(data(2))
    del sys.modules["colorsys"]


@scenario(hits=2)
def a_special_method_may_be_another_function(jit):
    def doubled(method):
        return lambda self, x: 2 * method(self, x)

    class Layer:
        def forward(self, x):
            return x + 1

        __call__ = doubled(forward)

    f = jit(lambda layer, x: layer(x))
    yield f(Layer(), data(2)), f(Layer(), data(2))
    Layer.__call__ = Layer.forward
    yield f(Layer(), data(2)), f(Layer(), data(2))


@scenario(hits=0, warning="unknown")
def a_special_method_may_be_written_in_c(jit):
    class Counter:
        __call__ = itertools.count().__next__

    counter = Counter()
    f = jit(lambda x: x + counter())
    yield f(data(2)), f(data(2))


@scenario(hits=3)
def names_in_strings_and_names_of_functions_are_read(jit):
    class Options:
        size = 1

    def relu(x):
        return x

    functions = [
        jit(lambda: "{0.size}".format(Options)),  # noqa: UP030, UP032
        jit(lambda: [getattr(Options, f"rate{k}", 0) for k in range(2)]),
        jit(lambda: relu.__name__),
    ]
    yield [f() for f in functions * 2]
    Options.rate1 = 3
    yield functions[1]()
    Options.size, relu.__name__ = 2, "tanh"
    yield [f() for f in functions]


@scenario(hits=0, warning="changes")
def a_deque_that_is_not_full_grows(jit):
    f = jit(lambda recent: recent.append(1))
    for size in (1, 2):
        yield f(recent := collections.deque([1], size)), len(recent)


@scenario(hits=0, warning="is_leaf")
def a_leaf_is_told_from_a_result(jit):
    f = jit(lambda x: x.is_leaf)
    yield f(leaf(2)), f(leaf(2) * 2)


@scenario(hits=1)
def a_function_of_ops_is_compiled_as_it_is(jit):
    log = jit(ops.log)
    yield log(ops.zeros(2)), log(ops.zeros(2))
    with numpy.errstate(all="raise"):
        yield outcome(lambda: log(ops.zeros(2))), outcome(lambda: log(numpy.zeros(2)))


@scenario(hits=0, warning="memory of a NumPy array")
def a_result_shares_the_memory_of_an_array(jit):
    table = numpy.zeros(2)
    f = jit(lambda: ops.asarray(table))
    for _ in range(3):
        f()[0] += 1
        yield table


def _returned_twice(make):
    def run(jit):
        f = jit(lambda: [make(range(2))] * 2)
        yield [first is second for first, second in (f(), f())]

    run.__name__ = f"one_{make.__name__}_is_returned_twice"
    scenario(hits=0, warning="twice")(run)


_returned_twice(list)
_returned_twice(numpy.array)


@scenario(hits=0, warning="has a .grad")
def a_new_tensor_keeps_its_grad(jit):
    def fn(x):
        result = x * 2
        result.grad = x * 3
        return result

    f = jit(fn)
    yield f(data(2)).grad, f(data(2)).grad


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize("divisor", [1, 0])
def test_a_miss_leaves_numbers_wherever_it_stores_scalars(divisor):
    @dataclasses.dataclass(slots=True)
    class Record:
        loss: float = 0

    def fn(x):
        nonlocal best
        best, record.loss = x.min(), x.max()
        recent.append(x.sum())
        history.append((1, (x.mean(), x.std())))
        return 1 / divisor

    best, record, recent, history = None, Record(), collections.deque(), []
    outcome(lambda: fusers.jit(fn)(data(3)))
    assert all(isinstance(each, float) for each in (best, record.loss, *recent, *history[0][1]))


class Sized:
    def __init__(self, x):
        self.is_array = isinstance(x, numpy.ndarray)


class Multiplier:
    def __mul__(self, x):
        return type(x) is numpy.ndarray


_multiplier = Multiplier()
_dispatched = functools.singledispatch(lambda _: False)
_dispatched.register(numpy.ndarray, lambda _: True)


@pytest.mark.parametrize(
    ("test", "argument"),
    [
        (lambda x: Sized(x).is_array, numpy.ones(2)),
        (lambda x: _multiplier * x, numpy.ones(2)),
        (lambda x: _dispatched(x), numpy.ones(2)),
        (lambda x: not hasattr(x, "detach"), numpy.ones(2)),
        (lambda x: isinstance(x, float), ops.ones(2).sum()),
        (lambda x: numpy.isscalar(x), ops.ones(2).sum()),
    ],
)
def test_a_function_that_could_tell_gets_its_argument_as_it_is(test, argument):
    f = fusers.jit(test)
    with pytest.warns(fusers.JitWarning, match="from a tensor"):
        assert f(argument) and f(argument)


@scenario(hits=1, warning="tell a NumPy array from a tensor")
def a_test_for_an_array_is_added_later(jit):
    model = types.SimpleNamespace(layer=lambda x: x * 2)
    f = jit(lambda x: model.layer(x))
    yield f(numpy.ones(2)), f(numpy.ones(2))
    model.layer = lambda x: x * isinstance(x, numpy.ndarray)
    yield f(numpy.ones(2)), f(numpy.ones(2))


@scenario(hits=2)
def an_attribute_of_a_decorated_function_is_read(jit):
    @ops.no_grad()
    def helper(x):
        return x * helper.rate

    f = jit(lambda x: helper(x) + f.shift)
    for helper.rate, f.shift in [(1, 0), (1, 0), (2, 0), (2, 5), (2, 5)]:
        yield f(data(2))


@scenario(hits=0, warning="changes f.calls")
def a_function_counts_its_calls_on_itself(jit):
    @jit
    def f(x):
        f.calls += 1
        return x

    f.calls = 0
    yield f(data(2)), f(data(2)), f.calls


@scenario(hits=2)
def a_write_to_a_result_reaches_the_tensor_that_it_is(jit):
    w = data(3)
    f = jit(lambda _: w[1:])
    for _ in range(3):
        f(numpy.ones(1))[0] += 1
        yield w


@scenario(hits=0, warning="unknown")
def a_function_inside_a_ufunc_runs_on_each_call(jit):
    seen = []
    note = numpy.frompyfunc(seen.append, 1, 1)
    f = jit(lambda x: (note(1), x + 1)[1])
    yield f(data(1)), f(data(1)), seen


@pytest.mark.parametrize(("run", "hits", "warning"), scenario)
def test_jit_changes_nothing(run, hits, warning, recwarn):
    check(run, hits, warning, recwarn)


def test_a_miss_puts_back_the_hook_of_a_debugger():
    def hook(*_):
        return None

    before = sys.gettrace()
    sys.settrace(hook)
    try:
        assert fusers.jit(scaled)(ops.ones(1)) == RATE
        assert sys.gettrace() is hook
    finally:
        sys.settrace(before)


class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def labelled(**attributes):
    function = functools.partial(max)
    vars(function).update(attributes)
    return function


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (types.SimpleNamespace, lambda x, other: x == other),
        (types.SimpleNamespace, lambda x, other: x in [other]),
        (types.SimpleNamespace, lambda x, other: [other].count(x)),
        (types.SimpleNamespace, lambda x, other: len(repr(x))),
        (types.SimpleNamespace, lambda x, other: len(f"{[x]}")),
        (types.SimpleNamespace, lambda x, other: len("%s" % x)),  # noqa: UP031
        (Bag, lambda x, other: len(str(x.__reduce__()))),
        (Bag, lambda x, other: numpy.size(x)),
        (labelled, lambda x, other: x.size),
    ],
)
def test_attributes_that_c_code_reads_are_not_frozen(make, read):
    changing, other = make(size=1), make(size=1)
    f = fusers.jit(lambda x: x * read(changing, other))
    read(changing, other)
    for changing.size in (1, 1, 100):
        assert f(ops.ones(1))[0] == read(changing, other)
    assert f.hits == 1


def test_a_namespace_is_read_by_name_and_an_object_is_shown_by_its_address():
    state = types.SimpleNamespace(step=0, mode=1)
    f, g = fusers.jit(lambda x: x * (state.mode == 1)), fusers.jit(lambda x, bag: (x, repr(bag)))
    for state.step, bag in enumerate([Bag(), Bag(), Bag()]):
        assert g(f(ops.ones(1)), bag)[1] == repr(bag)
    assert f.hits == 2


def test_a_new_operator_empties_no_cache_until_it_has_run():
    f, x = fusers.jit(lambda x: x + 1), ops.ones(3)
    f(x)
    with dispatch.Library("late") as library:
        op = library.define("twice(Tensor x) -> Tensor", meta=lambda x: x)
        library.impl(op, dispatch.DispatchKey.CPU, lambda x: 2 * x)
        assert f.has_trace_for(x)
        g = fusers.jit(lambda x: op(x))
        assert g(x)[0] == g(x)[0] == 2 and g.hits == 1
        library.impl(op, dispatch.DispatchKey.CPU, lambda x: 3 * x)
        assert g(x)[0] == 3


@pytest.mark.parametrize("is_after", [False, True])
def test_a_handler_that_runs_as_a_miss_begins_is_not_traced(monkeypatch, is_after):
    x, tag = ops.zeros(5000), handles.tag

    def interrupted(*args):
        monkeypatch.undo()
        if is_after:
            tag(*args)
        x[0] += 1
        if not is_after:
            tag(*args)

    monkeypatch.setattr(handles, "tag", interrupted)
    doubled = fusers.jit(lambda x: x * 2)
    assert [doubled(x)[0] for _ in range(4)] == [2] * 4
    assert x[0] == 1 and doubled.hits
