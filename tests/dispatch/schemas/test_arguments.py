"""Every kind of argument is taken as it was at the call, and a failed call writes nothing."""

import collections
import dataclasses
import threading
import types

import numpy
import pytest

import dispatch
import functionalize
import ops
from dispatch import DispatchKey
from tests.support.libraries import assert_equal, both_sizes, define

both_modes = pytest.mark.parametrize("mode", [functionalize.enabled, functionalize.disabled])
Pair = collections.namedtuple("Pair", "w other")


@dataclasses.dataclass
class Record:
    w: object


class Plain:
    def __init__(self, w):
        self.w, self.itself, self.lock = w, self, threading.Lock()


def turned(lib, inverse=lambda view: ops.roll(view, -1)):
    schema = "turned(Tensor(a) x) -> Tensor(a)"
    return define(lib, schema, lambda x: numpy.roll(x, 1), inverse=inverse)


@pytest.mark.parametrize(
    ("pack", "unpack"),
    [
        (lambda w: w, lambda w: w),
        (lambda w: [(w,)], lambda w: w[0][0]),
        (lambda w: {"w": w}, lambda w: w["w"]),
        (lambda w: Pair(w, None), lambda w: w[0]),
        (lambda w: types.SimpleNamespace(w=w), lambda w: w.w),
        (lambda w: collections.deque([w]), lambda w: w[0]),
        (Record, lambda w: w.w),
        (Plain, lambda w: w.itself.w),
    ],
)
def test_a_derivative_gets_any_argument_as_it_was(lib, pack, unpack):
    schema, kernel = "weigh(Tensor x, Any w) -> Tensor", lambda x, w: x * unpack(w)
    weigh = define(lib, schema, kernel, derivative=lambda grad, w: grad * unpack(w))
    x, w = ops.ones(3, requires_grad=True), numpy.full(3, 2.0)
    loss = weigh(x, pack(w)).sum()
    w *= 5
    loss.backward()
    assert x.grad.tolist() == [2, 2, 2]


@pytest.mark.parametrize("given", [object(), len, numpy, Plain, lambda: 0, threading.Lock()])
def test_what_is_known_by_identity_reaches_a_derivative_as_itself(lib, given):
    schema = "f(Tensor x, Any what) -> Tensor"
    op = define(lib, schema, lambda x, what: x, derivative=lambda what: int(what is given))
    assert ops.grad(op)(1.0, given) == 1


def test_a_derivative_draws_what_its_kernel_drew(lib):
    schema, kernel = "f(Tensor x, Any rng) -> Tensor", lambda x, rng: x * rng.random(3)
    op = define(lib, schema, kernel, derivative=lambda rng: rng.random(3))
    x = ops.ones(3, requires_grad=True)
    y = op(x, numpy.random.default_rng(0))
    for _ in range(2):
        y.sum().backward(retain_graph=True)
    assert x.grad.tolist() == (2 * y).tolist()


def test_a_tensor_given_as_any_cannot_lose_its_gradient(lib):
    op = define(lib, "f(Tensor x, Any w) -> Tensor", lambda x, w: x)
    with pytest.raises(TypeError, match=r"demo::f: 'w' is Any.*lost"):
        op(ops.ones(1), {"w": [ops.ones(1, requires_grad=True)]})


def test_a_view_keeps_its_other_arguments_as_they_were(lib):
    schema = "picked(Tensor(a) x, Any order, Tensor[] scales) -> Tensor(a)"
    picked = define(lib, schema, lambda x, order, scales: x[order] * scales[0])
    x, order, scale = ops.arange(3), [2, 0], ops.ones(2, int)
    view = picked(x, order, [scale])
    order[0] = 1
    scale += 1
    x += 1
    assert view.tolist() == [3, 1]


def test_a_view_has_the_gradient_of_its_other_arguments(lib):
    scaled = define(
        lib,
        "scaled(Tensor(a) x, Tensor w) -> Tensor(a)",
        numpy.multiply,
        derivative={"x": lambda w: w, "w": lambda x: x},
    )
    x = ops.arange(3.0)
    assert ops.grad(lambda w: scaled(x, w)[1:].sum())(ops.ones(3)).tolist() == [0, 1, 2]


@both_modes
@both_sizes
def test_a_view_with_an_inverse_follows_shared_memory(lib, mode, size):
    array = numpy.zeros(size)
    with mode():
        view = turned(lib)(ops.asarray(array, copy=False))
        part = view[1:]
        assert not part.any()
        array[0] = 5
        assert part[0] == 5
        array[1] = 6
        view[3] = 1
    assert array[:3].tolist() == [5, 6, 1]


def test_an_unaligned_view_follows_shared_memory():
    memory = numpy.zeros(4 + 8000, "u1")
    payload = ops.asarray(memory, copy=False)[4:].view("f8")
    assert payload.sum() == 0
    memory[4:].view("f8")[:] = 3
    assert payload.sum() == 3000 and (payload * 2)[0] == 6


@both_sizes
@pytest.mark.parametrize("is_read_first", [False, True])
def test_a_view_has_the_value_that_the_keys_of_the_moment_give(lib, size, is_read_first):
    key = lib.define_key("Coarse", below=DispatchKey.Functionalize)
    lib.fallback(key, dispatch.fallthrough)
    lib.impl("ops::as_strided_copy", key, lambda keys, base, region: ops.zeros(region.view.shape))
    tail = ops.full(size, 0.25)[1:]
    if is_read_first:
        tail.tolist()
    with dispatch.include(key):
        assert_equal(tail * 2, numpy.zeros(size - 1))
    assert_equal(tail, numpy.full(size - 1, 0.25))
    assert_equal(tail * 2, numpy.full(size - 1, 0.5))


def test_a_view_forgets_what_a_removed_kernel_gave():
    tail = ops.ones(3)[1:]
    with dispatch.Library("demo") as lib:
        lib.impl("ops::as_strided_copy", DispatchKey.CPU, lambda base, region: numpy.zeros(2))
        assert tail.tolist() == [0, 0]
    assert tail.tolist() == [1, 1]


def deposit(left, right):
    left += 1
    right += 10


DEPOSIT = "deposit_(Tensor(a!) left, Tensor(b!) right) -> ()"


@both_modes
@both_sizes
@pytest.mark.parametrize("kind", ["CPU", "Composite"])
def test_a_call_whose_last_store_fails_takes_back_the_first(lib, mode, size, kind):
    def refuse(view):
        raise KeyError

    op, left, right = lib.define(DEPOSIT), ops.zeros(size), ops.zeros(size)
    lib.impl(op, getattr(DispatchKey, kind), deposit)
    with mode(), pytest.raises(KeyError):
        op(left[1:], turned(lib, refuse)(right))
    assert not left.any() and not right.any()


def test_a_failed_composite_leaves_its_target_out_of_the_graph(lib):
    op, x = lib.define("f_(Tensor(a!) x, Tensor y) -> ()"), ops.zeros(2)
    lib.impl(op, DispatchKey.Composite, lambda x, y: x.add_(y)[5])
    with pytest.raises(IndexError):
        op(x, ops.ones(2, requires_grad=True))
    assert x.tolist() == [0, 0] and not x.requires_grad


def test_written_arguments_overlap_by_their_memory_and_through_an_inverse(lib):
    op, turn = define(lib, DEPOSIT, deposit), turned(lib)
    array, x = numpy.zeros(4), ops.zeros(4)
    for pair in [(array[:-1], array[1:]), (array, array), (turn(x)[:2], x[2:])]:
        with pytest.raises(ValueError, match=r"demo::deposit_: .*overlap"):
            op(*pair)
    op(array[::2], array[1::2])
    view = turn(x)
    op(view[:1], view[1:])
    assert (array.tolist(), x.tolist()) == ([1, 10, 1, 10], [10, 10, 10, 1])


@both_modes
@both_sizes
def test_an_array_that_a_mutating_kernel_keeps_is_not_the_tensor(lib, mode, size):
    kept, x = [], ops.zeros(size)
    with mode():
        define(lib, "f_(Tensor(a!) x) -> ()", kept.append)(x)
    kept[0] += 1
    assert not x.any()


@both_sizes
@pytest.mark.parametrize("axes", [[-1], [1, 0], [-2, 1], [], [2], [-3], [0, 0], [0, -2]])
def test_a_reduction_takes_the_axes_that_numpy_does(lib, size, axes):
    schema = "total(Tensor x, int[] axes, bool keepdims, dtype dtype) -> Tensor"
    total, x = lib.define(schema, reduction="add"), numpy.arange(float(size)).reshape(3, -1)
    try:
        want = x.sum(tuple(axes))
    except ValueError as error:
        with pytest.raises(type(error)):
            total(ops.array(x), axes, False, "f8")
    else:
        assert total(ops.array(x), axes, False, "f8").tolist() == want.tolist()


def test_opcheck_keeps_the_strides_of_its_arguments(lib):
    clear_ = define(lib, "clear_(Tensor(a!) x) -> ()", lambda x: x.reshape(-1).fill(0))
    dispatch.opcheck(clear_, (ops.ones((2, 3)),))
    with pytest.raises(dispatch.OpcheckError, match="Functionalize excluded"):
        dispatch.opcheck(clear_, (ops.ones((2, 4))[:, :3],))
