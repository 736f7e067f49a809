"""The trace cache, the attributes of a compiled function, and bad input."""

import dataclasses
import gc
import pickle
import subprocess
import sys
import weakref

import cloudpickle
import numpy
import pytest

import dispatch
import fusers
import ops
from fusers.compiled.tracing import tracer


@fusers.jit
def doubled(x, scale=2):
    """Twice `x`."""
    return x * scale


def test_a_hit_runs_no_python_and_the_cache_can_be_asked_and_cleared():
    runs, x = [], ops.ones(3)
    f = fusers.jit(lambda x: x + 1, name="bump")
    assert not f.has_trace_for(x)
    with pytest.raises(LookupError, match="bump has no trace"):
        f.graph_for(x)
    assert f(x).tolist() == [2, 2, 2]
    sys.setprofile(lambda frame, *_: runs.append(frame.f_code))
    try:
        assert f(x).tolist() == [2, 2, 2]
    finally:
        sys.setprofile(None)
    assert runs and f.__wrapped__.__code__ not in runs
    assert (f.hits, f.misses, f.has_trace_for(x)) == (1, 1, True)
    assert [node.op.name for node in f.graph_for(x).nodes] == ["ops::add"]
    for part in ("bump: 1 hits, 1 misses", "x: float64[3]", "ops::add", "loop over (3,)"):
        assert part in f.debug_info()
    f.clear_cache()
    assert not f.has_trace_for(x)
    f.enabled = False
    assert (f(x).tolist(), f.hits, f.misses) == ([2, 2, 2], 1, 1)


@pytest.mark.parametrize(
    "other",
    [
        lambda: ([ops.ones((2, 2))],),
        lambda: (ops.ones((2, 3)),),
        lambda: (ops.ones((2, 2), "f4"),),
        lambda: (ops.ones((2, 2)).T,),
        lambda: (ops.ones((2, 4))[:, ::2],),
        lambda: (ops.ones((2, 2), device="meta"),),
        lambda: (ops.ones((2, 2), requires_grad=True),),
        lambda: (ops.ones((2, 2)), None),
    ],
    ids=["nesting", "shape", "dtype", "order", "strides", "device", "gradient", "count"],
)
def test_what_a_trace_is_keyed_on(other):
    f = fusers.jit(lambda *args: None)
    f(ops.ones((2, 2)))
    assert f.has_trace_for(ops.zeros((3, 2, 2))[1].detach())
    assert not f.has_trace_for(*other())


def test_the_cache_is_bounded_and_warns_once_naming_the_argument():
    f, x = fusers.jit(lambda x, options: x * options["rate"], cache_size=20), ops.ones(1)
    with pytest.warns(fusers.JitWarning, match=r"options\['rate'\]\" was 19 and is now 20") as seen:
        for rate in [*range(20), 0, *range(20, 30)]:
            assert f(x, {"rate": rate}).item() == f(x, {"rate": rate}).item() == rate
    assert [each.filename for each in seen] == [__file__]
    assert [k for k in range(30) if f.has_trace_for(x, {"rate": k})] == [0, *range(11, 30)]


@pytest.mark.parametrize("is_passed", [True, False], ids=["argument", "closure"])
def test_a_number_that_keeps_changing_stops_the_tracing_until_it_settles(is_passed):
    f, x = (
        fusers.jit(lambda x, given: x * (given if is_passed else rate), cache_size=99),
        ops.ones(1),
    )
    with pytest.warns(fusers.JitWarning, match="keeps being traced again"):
        for rate in range(2000):
            assert f(x, rate * is_passed).item() == rate
    assert f.debug_info().count("signature") < 30
    for _ in range(3000):
        f(x, rate * is_passed)
    assert f.has_trace_for(x, rate * is_passed)


def nested_in_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.filterwarnings("ignore::fusers.JitWarning")
@pytest.mark.parametrize(
    "odd",
    [{1}, numpy.array(["a"]), numpy.ma.zeros(2), nested_in_itself(), memoryview(bytearray(8))],
    ids=lambda odd: type(odd).__name__,
)
def test_no_argument_is_refused(odd):
    f = fusers.jit(lambda x, options: (x + len(options["odd"]), options["odd"]))
    for _ in range(2):
        result, same = f(ops.ones(1), options={"plain": 1, "odd": odd})
        assert (result.tolist(), same is odd) == ([1 + len(odd)], True)


def test_bad_options_are_refused():
    with pytest.raises(TypeError, match="expected a function"):
        fusers.jit(3)
    with pytest.raises(ValueError, match="nderivs must be at least 0"):
        fusers.jit(abs, nderivs=-1)
    with pytest.raises(TypeError, match="expected tensors"):
        doubled.set_captured_vars([1.0])


def test_a_failed_trace_leaves_no_trace_and_no_key():
    def fn(x):
        x[0] = 5
        raise KeyError("stop")

    f, x, table = fusers.jit(fn), numpy.zeros(2), dispatch.dump_table("ops::add")
    with pytest.raises(KeyError, match="stop"):
        f(x)
    assert (x.tolist(), f.has_trace_for(x), dispatch.dump_table("ops::add")) == ([5, 0], 0, table)


def test_a_long_trace_runs_untraced(monkeypatch):
    def count(x):
        for _ in dict.fromkeys(range(60)):
            x += 1

    monkeypatch.setattr(tracer, "LONGEST_TRACE", 50)
    f, x = fusers.jit(count), ops.zeros(2)
    with pytest.warns(fusers.JitWarning, match="more than 50 operators"):
        f(x)
    f(x)
    assert (x.tolist(), f.hits, f.misses) == ([120, 120], 0, 2)


def test_a_generator_runs_untraced_on_its_real_arguments():
    def rows(x):
        x += 1
        yield from x

    x = ops.zeros(2)
    with pytest.warns(fusers.JitWarning, match="after it returns"):
        assert list(fusers.jit(rows)(x)) == x.tolist() == [1, 1]


def test_declared_tensors_are_inputs():
    w, unused, x = ops.ones(2), ops.ones(5), ops.ones(2)
    f = fusers.jit(lambda x: x * w)
    f.set_captured_vars([w, unused])
    f(x)
    w += 1
    assert f(x).tolist() == [2, 2]
    assert [var.layout.shape for var in f.graph_for(x).inputs] == [(2,), (2,), (5,)]


@dataclasses.dataclass
class Layer:
    weight: ops.Tensor

    @fusers.jit(name="layer")
    def forward(self, x):
        return x * self.weight


def test_each_object_has_its_own_trace_which_does_not_keep_it_alive():
    first, second, x = Layer(ops.full(2, 2.0)), Layer(ops.full(2, 3.0)), ops.ones(2)
    hits = Layer.forward.hits
    assert [each.forward(x)[0] for each in (first, second, first, second)] == [2, 3, 2, 3]
    assert (first.forward.hits - hits, first.forward.name) == (2, "layer")
    assert first.forward.has_trace_for(x) and first.forward.graph_for(x).nodes
    first.weight = ops.full(2, 4.0)
    assert first.forward(x)[0] == 4
    references = weakref.ref(second), weakref.ref(second.weight)
    del second
    gc.collect()
    assert [each() for each in references] == [None, None]


@pytest.mark.parametrize("dumps", [pickle.dumps, cloudpickle.dumps])
def test_a_decorated_function_pickles_without_its_traces(dumps):
    x = ops.ones(2)
    doubled(x)
    copy = pickle.loads(dumps(doubled))
    assert (copy.misses, copy.has_trace_for(x), copy.__doc__) == (0, False, "Twice `x`.")
    assert copy(x).tolist() == [2, 2]
    assert pickle.loads(dumps(Layer(x * 3).forward))(x).tolist() == [3, 3]


def test_a_closure_pickles_with_its_tensors_and_options():
    w, x = ops.full(2, 3.0), ops.ones(2)
    f = fusers.jit(lambda x: x * w + x * w, optimize=False, name="twice")
    f(x)
    copy = pickle.loads(cloudpickle.dumps(f))
    assert (copy(x).tolist(), copy.name, len(copy.graph_for(x).nodes)) == ([6, 6], "twice", 3)


@pytest.mark.parametrize("nderivs", [0, 1, 2])
def test_nderivs_says_how_many_orders_are_compiled(nderivs):
    f = fusers.jit(lambda x: x**4 * x, nderivs=nderivs, name="f")
    third = ops.grad(ops.grad(ops.grad(f)))
    assert [third(2.0).item(), third(3.0).item()] == [240, 540]
    compiled = [f"\n{'backward of ' * order}f:" in f.debug_info() for order in (1, 2, 3)]
    assert compiled == [order <= nderivs for order in (1, 2, 3)]


@pytest.mark.parametrize(
    ("check", "error"),
    [
        (lambda x, k: x[k], IndexError),
        (lambda x, k: 2**k, ValueError),
        (lambda x, k: ops.linalg.cholesky(k[None]), numpy.linalg.LinAlgError),
    ],
)
def test_a_call_whose_result_is_unused_still_raises_on_a_hit(check, error):
    @fusers.jit
    def double(x, k):
        check(x, k)
        x *= 2

    x = ops.ones(3)
    double(x, ops.asarray([1]))
    with pytest.raises(error):
        double(x, ops.asarray([-9]))
    assert x.tolist() == [2, 2, 2]


def test_an_empty_array_that_is_written_has_no_memory_to_write_to():
    memory = numpy.ones(64)
    f = fusers.jit(lambda x: x.view("u1").reshape(4, 0, 24).__isub__(3))
    for _ in range(2):
        f(numpy.ndarray((4, 0, 3), buffer=memory))
    assert (f.hits, memory.tolist()) == (1, [1] * 64)


def test_without_ops_the_function_runs_on_its_arrays():
    program = "import numpy, fusers; print(fusers.jit(lambda x: x * 2)(numpy.ones(2)))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[2. 2.]\n" and "does not import ops" in done.stderr
