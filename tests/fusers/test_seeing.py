"""`explain` and KEYFUSE_DEBUG show what ran, and change nothing."""

import os
import re
import subprocess
import sys

import graphviz
import numpy
import pytest

import fusers
import ops
from tests.support.fusion import random_tensors


def test_explain_gives_groups_reasons_bytes_tier_and_source_without_running(compile_mode):
    compile_mode("never")
    (x,), (array,) = random_tensors((400, 500))
    y = (x * 2 + 1) / (x * x).sum(axis=0)
    fusers.reset_stats()
    text = fusers.explain(y)
    assert fusers.stats().launches == 0
    moved = [int(each.replace(",", "")) for each in re.findall(r"([\d,]+) bytes moved", text)]
    assert moved == [x.nbytes + 500 * 8, 2 * x.nbytes + 500 * 8 + 2 * 8]
    for part in ("a reduction must end", "it was asked for", "tier 1", "for i in range("):
        assert part in text
    numpy.testing.assert_allclose(numpy.asarray(y), (array * 2 + 1) / (array * array).sum(axis=0))
    assert fusers.explain(y) == "nothing is pending"


def test_explain_knows_a_compiled_loop_and_a_pending_write(compile_mode):
    compile_mode("wait")
    (x, y), _ = random_tensors(20_000, 20_000)
    fusers.evaluate(x * y - x)
    again = x * y - x
    assert "tier 2" in fusers.explain(again)
    x[1:] = y[1:] * 3
    assert "multiply" in fusers.explain(x)


def test_notebook_gets_the_graph_or_falls_back_to_text(monkeypatch, tmp_path):
    (x,), _ = random_tensors((400, 500))
    explanation = fusers.explain(ops.tanh(x) - x.max(axis=0))
    assert explanation.dot.count("subgraph cluster_") == 2
    assert explanation.dot.count("->") == 4
    monkeypatch.setattr(graphviz.Source, "pipe", lambda self, **_: f"<svg>{self.source}</svg>")
    assert "tanh" in explanation._repr_svg_()
    monkeypatch.undo()
    monkeypatch.setattr("graphviz.backend.dot_command.DOT_BINARY", tmp_path / "missing")
    assert explanation._repr_svg_() is None


def test_explain_refuses_what_is_not_a_tensor():
    with pytest.raises(TypeError, match="explain: expected tensors, got a str"):
        fusers.explain("x")


PROGRAM = """\
import fusers, ops
x = ops.arange(5000.0)
y = ops.tanh(x * 2) + 1
print(fusers.explain(y))
assert float(y[0]) == 1
"""


@pytest.mark.parametrize("level", range(4))
def test_debug_levels_climb_from_launches_to_source(level, tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    settings = {"KEYFUSE_DEBUG": str(level), "KEYFUSE_COMPILE": "wait" if level > 1 else "never"}
    settings |= {"KEYFUSE_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": os.getcwd()}
    done = subprocess.run(
        [sys.executable, tmp_path / "program.py"],
        env=os.environ | settings,
        capture_output=True,
        text=True,
        check=True,
    )
    signs = ("launch: multiply, tanh, add", "loop over (5000,)", "cdef inline void")
    assert [sign in done.stderr for sign in signs] == [level > k for k in range(3)]
    assert ("program.py:3: y = ops.tanh(x * 2) + 1" in done.stdout) == (level > 0)


def test_explain_shows_the_pending_base_of_a_write():
    (x,), _ = random_tensors(50_000)
    y = x + 1
    y[1:] = x[:-1] * 2
    shown = re.findall(r"^launch", fusers.explain(y), re.MULTILINE)
    fusers.reset_stats()
    fusers.evaluate(y)
    assert len(shown) == fusers.stats().launches == 2
