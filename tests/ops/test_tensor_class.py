"""`ops.Tensor` lists its members by hand, so these tests keep the list whole."""

import operator
import pickle

import numpy
import pytest

import ops


def test_every_elementwise_operator_has_its_in_place_method():
    ufuncs = {getattr(ops, name) for name in ops._elementwise.__all__}
    names = {each.__name__ for each in ufuncs if isinstance(each, ops.ufunc)}
    assert len(names) > 70
    assert {name for name in names if not hasattr(ops.Tensor, f"{name}_")} == set()


def test_every_method_goes_by_the_name_that_it_stands_under():
    members = {name: getattr(ops.Tensor, name) for name in vars(ops.Tensor)}
    doors = {name: each for name, each in members.items() if hasattr(each, "twin")}
    renamed = {name for name, door in doors.items() if door.__name__ != name}
    assert renamed == {"conj", "div_", "mul_", "sub_"}
    assert all(pickle.loads(pickle.dumps(door)) is door for door in doors.values())


def test_member_that_loads_late_can_be_set_only_if_it_is_a_property():
    x = ops.zeros(3)
    x.flat = [1, 2, 3]
    numpy.testing.assert_array_equal(numpy.asarray(x), [1, 2, 3])
    with pytest.raises(AttributeError, match="'take' is read-only"):
        x.take = None


@pytest.mark.parametrize("shape", [(6,), (3, 2)])
def test_an_iterator_sees_later_writes_and_resumes_after_a_pickle(shape):
    def program(np):
        x = np.arange(6.0).reshape(shape)[::-1]
        items = iter(x)
        first = next(items).tolist()
        x += 10
        twin = pickle.loads(pickle.dumps(items))
        return first, operator.length_hint(items), [[y.tolist() for y in z] for z in (items, twin)]

    assert program(ops) == program(numpy)
