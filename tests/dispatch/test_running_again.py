"""A notebook's cell, or a reloaded module, may define its operators and keys again."""

import importlib
import pickle
import sys

import pytest

import dispatch
import fusers
import ops
from dispatch import DispatchKey


@pytest.fixture
def run():
    """Runs a cell, and gives the notebook's variables."""
    opened = []

    def library(name):
        opened.append(dispatch.Library(name))
        return opened[-1]

    names = {"__name__": "notebook", "Library": library, "DispatchKey": DispatchKey, "ops": ops}
    before = dispatch.all_ops()
    yield lambda cell: exec(cell, names) or names
    for each in opened:
        each.close()
    assert dispatch.all_ops() == before


SCALED = "f = lib.define('f(Tensor x) -> Tensor', expression='{0} * x', derivative='{0}')"


@pytest.mark.parametrize("size", [3, 3000])
@pytest.mark.parametrize("opening", ["", "lib = Library('cell'); "])
def test_the_new_operator_takes_the_name_and_the_old_one_goes_on_working(run, opening, size):
    names = run(f"lib = Library('cell'); {SCALED.format(2)}")
    old, x = names["f"], ops.ones(size, requires_grad=True)
    compiled = fusers.jit(eval("lambda x: f(x)", names))
    pending = old(x)
    assert compiled(x)[0] == compiled(x)[0] == 2
    new = run(opening + SCALED.format(3))["f"]
    assert dispatch.get_op("cell::f") is new
    assert (new(x)[0], compiled(x)[0], old(x)[0], pending[0]) == (3, 3, 2, 2)
    assert dispatch.get_op("cell::f_")(ops.ones(size))[0] == 3
    assert dispatch.get_op("cell::f.out")(1.0, out=ops.ones(size))[0] == 3
    pending.sum().backward()
    assert x.grad[0] == 2 and pickle.loads(pickle.dumps(new)) is new
    with pytest.raises(TypeError, match="taken its name"):
        pickle.dumps(old)


def test_a_mistake_in_the_cell_leaves_the_old_operator_and_closing_brings_it_back(run):
    old = run(f"lib = Library('cell'); {SCALED.format(2)}")["f"]
    with pytest.raises(dispatch.ExpressionError):
        run(SCALED.format("y"))
    assert dispatch.get_op("cell::f") is old
    names = run("lib = Library('cell'); lib.define('f(Tensor x, int n) -> Tensor')")
    assert dispatch.registry.find_op("cell::f_") is None
    names["lib"].close()
    assert dispatch.get_op("cell::f") is old and dispatch.get_op("cell::f_").pure is old


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_an_in_place_form_follows_the_newest_pure_form(run, order):
    lines = [
        "lib.define('g(Tensor x) -> Tensor', kernel=lambda xp, x: x + {})",
        "g_ = lib.define('g_(Tensor(a!) x) -> Tensor(a!)')",
    ]
    run("lib = Library('cell')")
    for step in (1, 2):
        names = run("\n".join(lines[place] for place in order).format(step))
        assert names["g_"](ops.zeros(1)) == step
    assert run(lines[0].format(3))["g_"](ops.zeros(1)) == 3
    assert run(lines[1])["g_"](ops.zeros(1)) == 3


def test_a_view_and_its_declared_copy(run):
    view = "v = lib.define('v(Tensor(a) x) -> Tensor(a)', kernel=lambda xp, x: x[{}:])"
    copy = "copy = lib.define('v_copy(Tensor x) -> Tensor')"
    for start in (1, 2):
        run(f"lib = Library('cell'); {view.format(start)}; {copy}")
        assert run(copy)["copy"](ops.arange(3))[0] == start


def test_a_key_is_replaced_however_often(run):
    cell = """
lib, seen = Library('cell'), []
key = lib.define_key('Counting')
lib.fallback(key, lambda op, keys, *args: seen.append(op.name) or op.redispatch(keys, *args))
"""
    for _ in range(70):
        names = run(cell)
    x = ops.ones(2)
    with dispatch.include(names["key"]):
        ops.exp(x)
    assert names["seen"] == ["ops::exp"]


def test_a_clash_within_one_run_or_with_another_module_is_still_refused(run, lib):
    lib.define("f(Tensor x) -> Tensor")
    lib.define_key("Taken")
    for cell in (
        f"lib = Library('cell'); {SCALED.format(2)}; {SCALED.format(3)}",
        "Library('demo').define('f(Tensor x) -> Tensor')",
        "Library('ops').define('exp(Tensor x) -> Tensor')",
        "lib.define_key('Taken')",
        "lib.define_key('Fusion')",
    ):
        with pytest.raises(ValueError, match="already"):
            run(cell)


def test_a_module_can_be_reloaded(tmp_path, monkeypatch):
    text = f"import dispatch\nlib = dispatch.Library('cell')\n{SCALED.format(2)}"
    (tmp_path / "my_operators.py").write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("my_operators")
    with module.lib, importlib.reload(module).lib:
        assert dispatch.get_op("cell::f") is module.f
    del sys.modules["my_operators"]
