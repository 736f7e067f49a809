"""Memory is shared exactly where NumPy shares it, and for no longer than someone holds it."""

import copy
import ctypes
import gc
import hashlib
import io
import pickle
import weakref
from types import SimpleNamespace

import numpy
import pytest
import scipy.linalg

import dispatch
import ops
from dispatch.tensor import value_of
from tests.support.allocations import Allocations, peak_of
from tests.support.fusion import launches_of

SIZES = [4, 6000]


def is_shared(x):
    return value_of(x if x.base is None else x.base).is_shared


def fuses_fully(x):
    return launches_of(lambda: (x * 2 + 1) * x - 3)[0] == 1


VIEWS = {
    "asarray": lambda np, a: np.asarray(a),
    "asanyarray": lambda np, a: np.asanyarray(a),
    "ascontiguousarray": lambda np, a: np.ascontiguousarray(a),
    "array without a copy": lambda np, a: np.array(a, copy=None),
    "ravel": lambda np, a: np.ravel(a),
    "reshape": lambda np, a: np.reshape(a, (-1, 2)),
    "transpose": lambda np, a: np.transpose(a),
    "flip": lambda np, a: np.flip(a),
    "split": lambda np, a: np.split(a, 2)[1],
    "atleast_3d": lambda np, a: np.atleast_3d(a),
    "real": lambda np, a: np.real(a),
    "strided": lambda np, a: np.asarray(a[::-1, ::2]),
    "trim_zeros": lambda np, a: np.trim_zeros(a),
    "frombuffer": lambda np, a: np.frombuffer(a),
    "ndarray": lambda np, a: np.ndarray(a.shape, buffer=a),
    "memoryview": lambda np, a: np.asarray(memoryview(a)),
}
COPIES = {
    "array": lambda np, a: np.array(a),
    "copy": lambda np, a: np.copy(a),
    "another dtype": lambda np, a: np.asarray(a, "f4"),
    "another order": lambda np, a: np.asarray(a, order="F"),
    "required to own": lambda np, a: np.require(a[1:], requirements="O"),
    "a list of it": lambda np, a: np.asarray([a]),
}


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("name", [*VIEWS, *COPIES])
@pytest.mark.parametrize(("maker", "viewer"), [(numpy, ops), (ops, numpy), (ops, ops)])
def test_writes_cross_in_both_directions_as_in_numpy(name, size, maker, viewer):
    def script(maker, viewer):
        whole = maker.arange(1.0, size + 1).reshape(2, -1)
        part = (VIEWS | COPIES)[name](viewer, whole)
        earlier = [whole * 2, part + 1]
        part *= 3
        whole[0] -= 7
        return [each.tolist() for each in (whole, part, *earlier)]

    assert script(maker, viewer) == script(numpy, numpy)


def test_a_write_through_asarray_reaches_a_mapped_file(tmp_path):
    mapped = numpy.memmap(tmp_path / "data", float, "w+", shape=(2, 2))
    ops.asarray(mapped).T[0] = 5
    mapped.flush()
    assert numpy.fromfile(tmp_path / "data").tolist() == [5, 0, 5, 0]


def test_a_users_view_of_an_array_follows_it():
    with dispatch.Library("sharing") as lib:
        tail = lib.define("tail(Tensor(a) x) -> Tensor(a)", kernel=lambda xp, x: x[1:])
        array = numpy.zeros(3)
        tail(array)[...] = 1
    assert array.tolist() == [0, 1, 1]


def test_a_leaf_has_memory_of_its_own():
    array = numpy.ones(3)
    leaf = ops.asarray(array, requires_grad=True)
    array[0] = 5
    assert leaf.tolist() == [1, 1, 1]
    assert not is_shared(leaf)


@pytest.mark.parametrize(
    "hold",
    [
        numpy.asarray,
        memoryview,
        numpy.from_dlpack,
        numpy.ma.masked_array,
        numpy.nditer,
        ops.ndenumerate,
        lambda x: x.data,
        lambda x: numpy.asarray(x)[::2].T,
        lambda x: x.view(">f8"),
    ],
)
def test_a_tensor_fuses_fully_again_once_its_last_holder_has_gone(hold):
    x = ops.arange(6000.0)
    holder = hold(x)
    assert is_shared(x)
    del holder
    assert not is_shared(x)
    assert fuses_fully(x)


@pytest.mark.parametrize(
    "make",
    [
        lambda: numpy.arange(6000.0),
        lambda: numpy.arange(12000.0).reshape(-1, 2)[:, 0],
        lambda: numpy.frombuffer(bytearray(48000)),
        lambda: numpy.asarray(ops.arange(6000.0)),
    ],
)
def test_an_array_is_adopted_once_nobody_else_holds_it(make):
    array = make()
    address, x = array.ctypes.data, ops.asarray(array)
    assert is_shared(x)
    del array
    assert not is_shared(x)
    assert fuses_fully(x)
    assert numpy.asarray(x).ctypes.data == address


@pytest.mark.parametrize("hold", [lambda a: a[1:], memoryview, ops.asarray, weakref.ref])
def test_any_other_holder_keeps_an_array_shared(hold):
    array = numpy.zeros(4)
    x, holder = ops.asarray(array), hold(array)
    del array
    x += 1
    assert numpy.asarray(holder() if callable(holder) else holder)[-1] == 1


def test_a_second_memoryview_of_one_export_keeps_it_shared():
    first = memoryview(bytearray(8))
    x = ops.asarray(first[:])
    x += 1
    assert first[0] == 1


def test_going_back_and_forth_builds_no_chain():
    x = ops.ones(6000)
    with Allocations() as memory:
        for _ in range(1000):
            x = numpy.asarray(x)
            x = ops.asarray(x)
    assert memory.held < 10_000
    assert fuses_fully(x)


def test_tensors_on_the_memory_of_a_lender_that_has_gone_stay_aliases():
    lender = ops.zeros(6000)
    arrays = numpy.asarray(lender), numpy.asarray(lender)
    del lender
    tail, whole, head = (
        ops.asarray(arrays[0][10:]),
        ops.asarray(arrays[1]),
        ops.asarray(arrays[0][:20]),
    )
    del arrays
    whole += 1
    tail += 2
    assert (head[0], head[-1], whole[-1], tail[0]) == (1, 3, 3, 3)


def test_memory_that_comes_back_is_a_view_of_its_lender():
    x = ops.arange(6000.0)
    back = ops.asarray(numpy.asarray(x)[::2])
    assert back.base is x
    assert fuses_fully(x)


@pytest.mark.parametrize(
    "address_of", [lambda x: x.ctypes.data, lambda x: x.__array_interface__["data"][0]]
)
def test_a_raw_address_holds_for_life(address_of):
    x = ops.zeros(6000)
    element = ctypes.c_double.from_address(address_of(x[1:]))
    gc.collect()
    before = x + 0
    x += 2
    assert element.value == 2
    element.value = 7
    assert (x[1], before[1]) == (7, 0)


def test_the_array_interface_is_numpys_and_pins_only_when_the_address_is_read():
    x = ops.zeros((3, 4), "i2").T[1:]
    interface = x.__array_interface__
    wanted = numpy.zeros((3, 4), "i2").T[1:].__array_interface__
    assert all(interface[key] == wanted[key] for key in wanted if key != "data")
    assert not is_shared(x)
    assert dict(interface)["data"] == (numpy.asarray(x).ctypes.data, False)


def test_the_buffer_protocol_gives_numpys_bytes():
    def script(np):
        x = np.array([[1, 2], [3, 4]], "int16")
        file, packet = io.BytesIO(), bytearray(b"head")
        file.write(x)
        packet.extend(x)
        io.BytesIO(b"\7\0").readinto(x[1])
        return file.getvalue(), packet, bytearray(x.T), hashlib.md5(x).digest(), x.data.format

    assert script(ops) == script(numpy)


@pytest.mark.parametrize(
    "overwrite",
    [
        lambda a: scipy.linalg.cho_factor(a, overwrite_a=True),
        lambda a: scipy.linalg.lu_factor(a, overwrite_a=True),
        lambda a: numpy.add.at(numpy.asarray(a), (1, 0), 1),
    ],
)
def test_another_librarys_write_reaches_only_the_tensor_that_it_was_given(overwrite):
    start = numpy.asfortranarray(numpy.eye(40) * 40 + 1)
    x, leaf = ops.array(start), ops.array(start, requires_grad=True)
    copied, pending, snapshot, loss = x.copy("F"), x * 2, x.detach(), (x * leaf).sum()
    overwrite(x)
    for each in (snapshot, leaf):
        try:
            overwrite(each)
        except ValueError as error:
            # The `at` of later releases of NumPy heeds the mark on a read-only copy.
            assert "read-only" in str(error)
    loss.backward()
    for kept in (copied, pending / 2, snapshot, leaf, leaf.grad):
        assert kept.tolist() == start.tolist()
    overwrite(start)
    assert x.tolist() == start.tolist()


@pytest.mark.parametrize(
    "make", [lambda: ops.ones(3, requires_grad=True), lambda: ops.ones(3).detach()]
)
def test_a_leaf_and_a_snapshot_leave_only_as_read_only_copies(make):
    x = make()
    for array in (numpy.asarray(x), numpy.asarray(x[1:]), numpy.asarray(x.data)):
        assert not array.flags.writeable
        assert not is_shared(x)


def test_to_numpy_and_numpy_array_copy():
    x = ops.zeros(3)
    for array in (x.to_numpy(), numpy.array(x)):
        array += 1
    assert x.tolist() == [0, 0, 0]


@pytest.mark.parametrize(
    "write",
    [
        lambda x, w: x.copy_(w),
        lambda x, w: x.__iadd__(w),
        lambda x, w: x.__setitem__(0, w[0]),
        lambda x, w: x.__setitem__([0], w[:1]),
        lambda x, w: ops.multiply(w, 2, out=x),
        lambda x, w: ops.add.at(x, [0], w[:1]),
    ],
)
def test_a_differentiable_value_cannot_be_written_to_shared_memory(write):
    array, w = numpy.zeros(3), ops.ones(3, requires_grad=True)
    x = ops.asarray(array)
    with pytest.raises(ops.LostGradientError, match=r"ops\.array"):
        write(x, w)
    assert not array.any()
    del array
    write(x, w)
    assert x.requires_grad


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("has_gradient", [False, True])
@pytest.mark.parametrize(
    "view",
    [
        lambda np, a: np.real_if_close(a),
        lambda np, a: np.real_if_close(a[::-1, ::2]),
        lambda np, a: a.getfield(float, 8),
    ],
)
def test_a_view_from_a_fallback_follows_its_base(view, has_gradient, size):
    def script(np, scale):
        base = np.arange(size, dtype=complex).reshape(2, -1) * scale
        part = view(np, base)
        base *= 3
        part[0] += 1
        return base.tolist(), part.tolist()

    assert script(ops, ops.ones((), requires_grad=has_gradient)) == script(numpy, 1)


def test_iterators_see_later_writes():
    x = ops.zeros(3)
    for (place,), value in ops.ndenumerate(x):
        x[place + 1 : place + 2] = value + 1
    with ops.nditer(x, op_flags=["readwrite"]) as elements:
        for element in elements:
            element *= 2
    assert x.tolist() == [0, 2, 4]


def test_numpys_own_shuffles_keep_every_row_or_raise():
    for source in (numpy.random.RandomState(0), numpy.random.default_rng(0)):
        rows, line = ops.arange(20).reshape(10, 2), ops.arange(10)
        with pytest.warns(UserWarning, match="shuffling"), pytest.raises(TypeError, match="rows"):
            source.shuffle(rows)
        with pytest.warns(UserWarning, match="shuffling"):
            source.shuffle(line)
        assert rows.ravel().tolist() == list(range(20))
        assert sorted(line.tolist()) == list(range(10))
    rows[0], rows[1] = rows[1], rows[0]
    source, _ = rows[3], rows[2]
    rows.__setitem__(2, source)
    assert rows[:4, 0].tolist() == [2, 2, 6, 6]


def test_dlpack_never_hands_out_a_negative_stride():
    x = ops.arange(6.0).reshape(2, 3)
    with pytest.raises(BufferError, match="reversed"):
        numpy.from_dlpack(x[::-1])
    assert numpy.from_dlpack(x[::-1], copy=True).tolist() == [[3, 4, 5], [0, 1, 2]]
    assert min(numpy.from_dlpack(x[:1][::-1]).strides) >= 0


def test_from_dlpack_asks_the_producer_for_host_memory():
    class OnAccelerator:
        def __dlpack_device__(self):
            return 10, 0

        def __dlpack__(self, *, dl_device=None, max_version=None, **_):
            assert dl_device == (1, 0)
            return numpy.arange(3.0).__dlpack__(max_version=max_version)

    assert ops.from_dlpack(OnAccelerator(), device="cpu").tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "statement",
    [
        "x *= 2",
        "x[1:] += 1",
        "x[::2] -= private[::2]",
        "x[mask] = 0",
        "x[::-1].T.reshape(1000, -1).sort()",
        "np.greater(x, 5, out=x)",
        "np.multiply(array, 2, out=array)",
        "np.hypot(x, array, out=x)",
    ],
)
def test_writing_in_place_to_shared_memory_takes_no_second_copy(statement):
    def names(np):
        array = numpy.arange(1e6)
        given = {"np": np, "array": array, "x": np.asarray(array), "mask": array > 5}
        return given | {"private": np.arange(1e6)}

    ours, theirs = names(ops), names(numpy)
    assert peak_of(lambda: exec(statement, ours)) < ours["array"].nbytes / 4
    exec(statement, theirs)
    numpy.testing.assert_allclose(ours["array"], theirs["array"], rtol=1e-15)


@pytest.mark.parametrize("statement", ["x[1:] += x[:-1]", "x += array[::-1]", "x -= array[5:6]"])
def test_an_overlapping_write_to_shared_memory_reads_the_old_values(statement):
    results = []
    for np in (ops, numpy):
        array = numpy.arange(1e5)
        exec(statement, {"array": array, "x": np.asarray(array)})
        results.append(array)
    numpy.testing.assert_array_equal(*results)


def test_loading_takes_no_second_copy(tmp_path):
    array = numpy.ones(1_000_000)
    numpy.save(tmp_path / "x.npy", array)
    numpy.savez(tmp_path / "x.npz", x=array)
    pickled = pickle.dumps(ops.array(array), 5)
    with ops.load(tmp_path / "x.npz") as archive:
        for read in (
            lambda: ops.load(tmp_path / "x.npy"),
            lambda: archive["x"],
            lambda: ops.fromfile(tmp_path / "x.npy"),
            lambda: pickle.loads(pickled),
        ):
            assert peak_of(read) < 1.3 * array.nbytes
            assert fuses_fully(read())


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_a_pickled_or_copied_tensor_shares_nothing(protocol):
    array = numpy.zeros(6000)
    x = ops.asarray(array)
    for other in (pickle.loads(pickle.dumps(x, protocol)), copy.copy(x), copy.deepcopy(x)):
        other += 1
        assert not is_shared(other)
    assert not array.any()


@pytest.mark.parametrize("key", [..., (slice(None), slice(1, None, 2)), (1, 2, ...), slice(0)])
def test_an_object_may_pass_on_a_tensors_array_interface(key):
    def script(np):
        x = np.arange(12.0).reshape(4, 3).T[key]
        array = numpy.asarray(SimpleNamespace(__array_interface__=x.__array_interface__))
        before = x + 0
        array += 1
        x *= 2
        return array.tolist(), x.tolist(), before.tolist()

    assert script(ops) == script(numpy)


def test_the_modes_of_copy_are_numpys():
    x, modes = ops.ones(3), numpy._CopyMode
    assert ops.array(x, copy=modes.IF_NEEDED) is x and ops.array(x, copy=modes.NEVER) is x
    assert not ops.shares_memory(ops.asarray(x, copy=modes.ALWAYS), x)
    assert ops.array([1], float, copy=modes.IF_NEEDED).tolist() == [1]
    with pytest.raises(ValueError, match="copy"):
        ops.array(x, "f4", copy=modes.NEVER)


def test_an_empty_mask_that_numpy_would_take_for_integers_is_refused():
    array, mask = numpy.zeros((0, 3)), ops.zeros((0, 3), bool)
    with pytest.raises(IndexError, match="empty mask"):
        array[mask]
    assert array[numpy.asarray(mask)].shape == ops.asarray(array)[mask].shape == (0,)
