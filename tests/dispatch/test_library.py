import gc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from dispatch import DispatchKey, Library
from tests.support.libraries import assert_equal, both_sizes, define, watch

CPU = DispatchKey.CPU


def entry(op, key):
    return next(line for line in dispatch.dump_table(op).splitlines() if line.split()[0] == key)


def test_an_operator_is_found_by_its_full_name(lib):
    op = lib.define("scale_(Tensor(a!) self, float factor=2.0) -> Tensor(a!)")
    overload = lib.define("demo::scale_.both(Tensor(a!) self) -> ()")
    assert (op.name, overload.name) == ("demo::scale_", "demo::scale_.both")
    assert dispatch.get_op("demo::scale_") is op
    assert dispatch.get_op("demo::scale_.both") is overload
    with pytest.raises(LookupError, match="did you mean demo::scale_"):
        dispatch.get_op("demo::scale")


def test_impl_and_fallback_are_decorators_that_return_the_function(lib):
    op = lib.define("twice(Tensor x) -> Tensor")

    @lib.impl("twice", CPU)
    def twice(x):
        return 2 * x

    assert twice(2) == op(2).item() == 4


def test_close_removes_all_that_the_library_added():
    x = ops.ones(2)
    before = dispatch.all_ops(), dispatch.dump_table("ops::exp")
    for _ in range(2):
        with Library("demo") as lib:
            op = lib.define("twice(Tensor x) -> Tensor", expression="2 * x")
            lib.define("bump_(Tensor(a!) x) -> ()")
            lib.impl("ops::exp", CPU, numpy.zeros_like)
            lib.fallback(DispatchKey.Fusion, dispatch.fallthrough)
            watch(lib)
        assert (dispatch.all_ops(), dispatch.dump_table("ops::exp")) == before
    lib.close()
    with pytest.raises(RuntimeError, match=r"demo::twice: .*closed"):
        op(x)
    with pytest.raises(RuntimeError, match="closed"):
        lib.define("other() -> ()")


def test_a_closed_library_holds_on_to_no_kernel():
    def kernel(*args):
        pass

    with Library("demo") as lib:
        lib.fallback(key := lib.define_key("Held"), kernel)
        lib.impl("ops::exp", key, kernel)
        lib.impl("ops::exp", CPU, kernel)
    reference = weakref.ref(kernel)
    del kernel
    gc.collect()
    assert reference() is None


def test_libraries_may_close_in_any_order():
    owner, guest = Library("demo"), Library("guest")
    op, key = owner.define("f(Tensor x) -> Tensor"), owner.define_key("Owned")
    guest.impl(op, CPU, abs)
    guest.impl("ops::exp", key, dispatch.fallthrough)
    guest.fallback(key, dispatch.fallthrough)
    owner.close()
    guest.close()
    assert ops.exp(0).item() == 1


def test_a_failed_definition_leaves_nothing(lib):
    before = dispatch.all_ops()
    for error, rules in [
        (dispatch.ExpressionError, {"expression": "x +"}),
        (TypeError, {"expression": "x", "derivative": lambda y: y}),
        (ValueError, {"expression": "x", "role": "add"}),
        (TypeError, {"backward": abs}),
        (TypeError, {"meta": (2, 3)}),
        (TypeError, {"pure": "ops::exp"}),
        (dispatch.SchemaError, {"pure": dispatch.get_op("ops::exp")}),
        (dispatch.SchemaError, {"scatter_of": dispatch.get_op("ops::exp_")}),
        (dispatch.SchemaError, {"inverse": abs}),
        (dispatch.SchemaError, {"reduction": "add"}),
    ]:
        with pytest.raises(error, match="unusual"):
            lib.define("unusual(Tensor x) -> Tensor", **rules)
        assert dispatch.all_ops() == before


def test_bad_registrations_are_refused(lib):
    lib.define("f(Tensor x) -> Tensor", expression="x")
    for error, cause, register in [
        (ValueError, "already defined", lambda: lib.define("f(Tensor y) -> Tensor")),
        (ValueError, "a form of demo::f", lambda: lib.define("f_(Tensor(a!) x) -> ()")),
        (ValueError, "does not belong", lambda: lib.define("other::g() -> ()")),
        (LookupError, "demo::g", lambda: lib.impl("g", CPU, abs)),
        (TypeError, "DispatchKey", lambda: lib.impl("f", "CPU")),
        (TypeError, "callable", lambda: lib.impl("f", CPU, 3)),
        (TypeError, "operator or its name", lambda: lib.impl(abs, CPU, abs)),
        (ValueError, "nothing lies below", lambda: lib.impl("f", CPU, dispatch.fallthrough)),
        (ValueError, "Composite", lambda: lib.fallback(DispatchKey.Composite, abs)),
        (ValueError, "identifier", lambda: Library("a::b")),
    ]:
        with pytest.raises(error, match=cause):
            register()


def test_a_derived_operator_may_be_declared_once_as_it_is(lib):
    view = lib.define("odd(Tensor(a) x) -> Tensor(a)")
    assert lib.define("odd_copy(Tensor x) -> Tensor") is view.functional
    with pytest.raises(ValueError, match="already defined"):
        lib.define("odd_copy(Tensor x) -> Tensor")


@pytest.mark.parametrize(("order", "expected"), [((2, 1), [2, 1, 0]), ((1, 2), [2, 2, 0])])
def test_the_newest_kernel_wins_and_removal_restores_the_one_before(order, expected):
    libraries = [Library(f"layer{number}") for number in range(3)]
    op = libraries[0].define("which(Tensor x) -> int")
    for number, library in enumerate(libraries):
        library.impl(op, CPU, lambda x, number=number: number)
    seen = [op(0)]
    for number in order:
        libraries[number].close()
        seen.append(op(0))
    libraries[0].close()
    assert seen == expected


def test_an_entry_is_the_kernel_else_the_newest_fallback_else_an_error(lib):
    key, x = lib.define_key("Layered"), ops.zeros(())
    with dispatch.include(key):
        with pytest.raises(NotImplementedError, match=r"ops::exp: no kernel for the key Layered"):
            ops.exp(x)
        lib.impl("ops::sin", key, lambda keys, x: one)
        lib.fallback(key, dispatch.fallthrough)
        one, two = ops.cos(x), ops.cos(x) + 1
        with Library("newer") as newer:
            newer.fallback(key, lambda op, keys, *args: two)
            newer.impl("ops::cos", key, dispatch.fallthrough)
            results = [ops.sin(x), ops.tan(x), ops.cos(x)]
        results.append(ops.tan(x))
    assert [each.item() for each in results] == [1, 2, 1, 0]


def test_a_fallback_serves_operators_that_are_defined_later(lib):
    key, seen = watch(lib)
    op, x = define(lib, "late(Tensor x) -> Tensor", abs), ops.ones(1)
    with dispatch.include(key):
        op(x)
    assert seen == ["demo::late"]


@pytest.mark.parametrize("name", ["Autograd", "Functionalize", "Fusion"])
def test_a_kernel_for_a_built_in_key_gets_the_keys_below_and_tensors(lib, name):
    key, seen = getattr(DispatchKey, name), []
    op = define(lib, "f(Tensor x, *, int n=2) -> Tensor", lambda x, n: x * n)

    @lib.impl(op, key)
    def kernel(keys, *args):
        seen.append((keys.highest() < key, CPU in keys, type(args[0]), args[1]))
        return op.redispatch(keys, *args)

    assert op(ops.ones(1, requires_grad=True), n=3).item() == 3
    assert seen == [(True, True, ops.Tensor, 3)]


def test_redispatch_uses_exactly_the_keys_it_is_given(lib):
    key, seen = watch(lib)
    exp, leaf = dispatch.get_op("ops::exp"), ops.zeros(1, requires_grad=True)
    with dispatch.include(key):
        assert not exp.redispatch(dispatch.DispatchKeySet(CPU), leaf).requires_grad
    with ops.no_grad():
        assert exp.redispatch(key | DispatchKey.Autograd | CPU, leaf).requires_grad
    assert seen == ["ops::exp"]
    with pytest.raises(RuntimeError, match="no back end"):
        exp.redispatch(dispatch.DispatchKeySet(), leaf)


def test_a_back_end_may_have_a_fallback(lib):
    op = lib.define("f(Tensor x) -> Tensor")
    lib.fallback(DispatchKey.Meta, lambda op, keys, x: ops.empty_like(x, shape=5))
    assert op(ops.zeros(2, device="meta")).shape == (5,)


@both_sizes
@pytest.mark.parametrize("name", ["multiply", "sum", "concatenate", "convert", "as_strided_copy"])
def test_fusion_never_bypasses_a_users_kernel(lib, size, name):
    class Reached(Exception):
        pass

    def kernel(*args):
        raise Reached

    x = ops.arange(float(size))
    lib.impl(f"ops::{name}", CPU, kernel)
    with pytest.raises(Reached):
        ops.concatenate([(x + 1)[1:] * 2, x]).astype("f4").sum().item()


@both_sizes
def test_an_override_serves_every_spelling_and_backward(lib, size):
    x = ops.full(size, 3.0, requires_grad=True)
    y, out = x.detach().copy(), ops.zeros(size)
    lib.impl(ops.multiply, CPU, lambda x, y: x + y)
    y *= 2
    ops.multiply(2, x.detach(), out=out)
    for result in (x * 2, numpy.multiply(x, 2), y, out):
        assert_equal(result, numpy.full(size, 5.0))
    assert (x[0] * 2).item() == 5
    ops.square(x).sum().backward()
    assert_equal(x.grad, numpy.full(size, 5.0))


@both_sizes
@pytest.mark.parametrize("anchor", ["CPU", "Fusion", "Autograd", "Functionalize"])
def test_fusion_never_bypasses_a_users_key(lib, size, anchor):
    key, seen = watch(lib, above=getattr(DispatchKey, anchor))
    x = ops.zeros(size)
    with dispatch.include(key):
        result = (ops.exp(x) + 1).sum()
    assert result.item() == 2 * size
    assert seen == ["ops::exp", "ops::add", "ops::sum"]


def test_pending_work_keeps_the_kernels_it_was_called_with():
    x = ops.full(3000, 3.0)
    before = x * 2
    with Library("demo") as lib:
        lib.impl("ops::multiply", CPU, lambda x, y: x + y)
        during = x * 2
        own = lib.define("f(Tensor x) -> Tensor", expression="x - 1")(x)
        assert before[0].item() == 6
    with Library("demo") as lib:
        lib.define("f(Tensor x) -> Tensor", expression="x - 2")
        assert [each[0].item() for each in (during, own, x * 2)] == [5, 2, 6]


def test_fusion_resumes_when_an_override_is_removed():
    x = ops.arange(3000.0)
    with Library("demo") as lib:
        lib.impl("ops::exp", CPU, numpy.exp)
    fusers.evaluate()
    fusers.reset_stats()
    fusers.evaluate(ops.exp(-x) + 1)
    assert fusers.stats().launches == 1


def test_the_table_shows_each_entry_and_its_origin(lib):
    def my_kernel(x):
        return x

    op = define(lib, "f(Tensor x) -> Tensor", my_kernel)
    with Library("guest") as guest:
        watch(guest, "Logging")
        lines = dispatch.dump_table(op).splitlines()
        assert lines[0] == "demo::f(Tensor x) -> Tensor"
        table = {line.split()[0]: line.split()[1] for line in lines[1:]}
        # This key exists once another test has used `detect_nan`.
        table.pop("DetectNaN", None)
        assert table == {
            "Logging": "fallback",
            "InplaceOrView": "fallthrough",
            "Functionalize": "fallback",
            "Autograd": "fallback",
            "Fusion": "fallthrough",
            "Meta": "missing",
            "CUDA": "missing",
            "CPU": "kernel",
        }
        assert "my_kernel from demo at" in entry(op, "CPU")
        guest.impl(op, CPU, abs)
        assert f"abs from guest at {__file__}:" in entry("demo::f", "CPU")
        assert "from functionalize" in entry(ops.add, "Functionalize")


@pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
def test_a_missing_kernel_names_the_operator_and_the_key(lib, mode):
    x = ops.ones(2)
    for schema in ("f(Tensor x) -> Tensor", "g(Tensor(a!) x) -> ()", "h(Tensor(a) x) -> Tensor(a)"):
        op = lib.define(schema)
        with mode(), pytest.raises(NotImplementedError, match=f"^{op.name}: no kernel .* CPU"):
            op(x)


def test_threads_may_register_while_others_call():
    def work(number):
        for _ in range(10):
            with Library(f"thread{number}") as lib, dispatch.record() as calls:
                op = lib.define("f(Tensor x) -> Tensor", expression=f"x + {number}")
                assert op(numpy.zeros(1)).item() == number
                assert [call.op for call in calls] == [op]

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, range(3)))
