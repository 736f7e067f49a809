import pickle

import pytest

import dispatch
import ops
from dispatch import DispatchKey


def test_a_guard_of_built_in_keys_survives_pickling():
    with pickle.loads(pickle.dumps(ops.no_grad())):
        assert DispatchKey.Autograd in dispatch.local_state().excluded


def test_a_guard_of_a_users_key_is_refused():
    with dispatch.Library("pickled") as library, pytest.raises(TypeError, match="user's key"):
        pickle.dumps(dispatch.include(library.define_key("Pickled")))
