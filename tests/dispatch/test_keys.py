import copy
import itertools
import operator
import pickle

import pytest

import dispatch
import ops
from dispatch import DispatchKey, DispatchKeySet
from tests.support.libraries import watch

NAMES = ["InplaceOrView", "Functionalize", "Autograd", "Fusion", "Meta", "CUDA", "CPU"]
KEYS = [getattr(DispatchKey, name) for name in NAMES]
CPU, AUTOGRAD, FUSION = DispatchKey.CPU, DispatchKey.Autograd, DispatchKey.Fusion


@pytest.mark.parametrize("name", ["or_", "and_", "xor", "sub", "le", "lt", "ge", "gt", "eq", "ne"])
def test_key_sets_have_the_algebra_of_sets(lib, name):
    keys = [CPU, FUSION, lib.define_key("Middle", above=FUSION), AUTOGRAD]
    subsets = [set(each) for size in range(5) for each in itertools.combinations(keys, size)]
    function = getattr(operator, name)
    for left, right in itertools.product(subsets, repeat=2):
        got, want = function(DispatchKeySet(*left), DispatchKeySet(*right)), function(left, right)
        assert (got if isinstance(got, bool) else set(got)) == want


def test_iteration_runs_from_the_highest_key_down():
    keys = DispatchKeySet(*reversed(KEYS))
    assert list(keys) == KEYS == sorted(KEYS, reverse=True)
    assert len(keys) == 7
    assert (keys - DispatchKey.InplaceOrView).highest() is DispatchKey.Functionalize


def test_a_set_is_a_value():
    keys = DispatchKeySet(CPU, AUTOGRAD)
    assert keys == DispatchKeySet([AUTOGRAD, CPU, CPU]) == CPU | AUTOGRAD == DispatchKeySet(keys)
    assert len({keys, copy.deepcopy(keys), pickle.loads(pickle.dumps(keys))}) == 1
    assert CPU in keys and FUSION not in keys and "CPU" not in keys
    assert repr(keys) == "DispatchKeySet(Autograd, CPU)"
    assert pickle.loads(pickle.dumps(CPU)) is CPU


def test_the_empty_set_is_false_and_has_no_highest_key():
    assert not DispatchKeySet()
    with pytest.raises(ValueError, match="empty"):
        DispatchKeySet().highest()


@pytest.mark.parametrize("make", [DispatchKeySet, dispatch.include, dispatch.exclude])
def test_only_keys_on_the_route_go_in_a_set(make):
    with pytest.raises(TypeError, match="expected a DispatchKey"):
        make("CPU")
    with pytest.raises(ValueError, match="Composite"):
        make(DispatchKey.Composite)


def test_users_keys_lie_directly_beside_their_anchor(lib):
    top = lib.define_key("Top")
    far = lib.define_key("Far", above=AUTOGRAD)
    near = lib.define_key("Near", above=AUTOGRAD)
    under = lib.define_key("Under", below=AUTOGRAD)
    lowest = lib.define_key("Lowest", above=CPU)
    expected = [top, *KEYS[:2], far, near, AUTOGRAD, under, FUSION, lowest, *KEYS[4:]]
    assert list(DispatchKeySet(*KEYS, lowest, under, near, far, top)) == expected


def test_calls_visit_users_keys_in_their_order(lib):
    visits = []

    def visitor(key):
        def visit(op, keys, *args):
            assert all(each < key for each in keys)
            visits.append(key)
            return op.redispatch(keys, *args)

        return visit

    keys = [lib.define_key(f"Above{key.name}", above=key) for key in (FUSION, KEYS[0], CPU)]
    for key in keys:
        lib.fallback(key, visitor(key))
    x = ops.ones(2)
    with dispatch.include(*keys):
        x + x
    assert visits == [keys[1], keys[0], keys[2]]


def test_a_key_is_off_until_it_is_included(lib):
    key, seen = watch(lib, above=DispatchKey.Functionalize)
    x = ops.ones(2)
    ops.cos(x)
    with dispatch.include(key):
        ops.exp(x)
        with dispatch.exclude(key):
            ops.sin(x)
    assert seen == ["ops::exp"]


def test_bad_keys_are_refused(lib):
    for name in ("CPU", "Composite", "two words", ""):
        with pytest.raises(ValueError, match="name"):
            lib.define_key(name)
    with pytest.raises(ValueError, match="above the back ends"):
        lib.define_key("Low", below=DispatchKey.Meta)
    with pytest.raises(TypeError, match="not both"):
        lib.define_key("Both", above=CPU, below=FUSION)
    with pytest.raises(TypeError, match=r"DispatchKey\.CPU"):
        lib.define_key("Text", above="Functionalize")


def test_keys_run_out_with_a_clear_error_and_come_back_on_close():
    for _ in range(2):
        with dispatch.Library("many") as lib, pytest.raises(RuntimeError, match="at most 55"):
            for number in range(57):
                lib.define_key(f"Key{number}")
        assert number > 40


def test_a_guard_may_outlive_its_key():
    lib = dispatch.Library("demo")
    key, seen = watch(lib)
    with dispatch.include(key):
        lib.close()
        assert (ops.ones(2) + 1).tolist() == [2, 2]
        assert len(dispatch.local_state().included) == 3
    assert seen == []
    with pytest.raises(ValueError, match="closed"):
        dispatch.include(key)
