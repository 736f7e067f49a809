"""`profile` accounts for a whole block, by source line, and changes nothing."""

import inspect
import json
import sys
import threading
import time
from xml.etree import ElementTree

import numpy
import pytest

import dispatch
import fusers
import ops
from fusers import profiling
from tests.support.fusion import random_tensors


def line_with(profile, text):
    (found,) = [line for line in profile.lines if text in line.source]
    return found


def named(profile, kind):
    return [event.name for event in profile.events if event.kind == kind]


def test_it_prints_each_loop_and_writes_a_trace(tmp_path, capsys):
    (x, small), _ = random_tensors(100_000, 1000)
    fusers.evaluate()
    with fusers.profile(tmp_path / "trace.json") as profile:
        for _ in range(3):
            fusers.evaluate(ops.exp(x) * x)
        fusers.evaluate(small + small)
    fusers.evaluate(x + 1)
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [each["name"] for each in events] == [each.name for each in profile.events]
    assert named(profile, "fused") == ["exp, multiply over (100000,)"] * 3 + ["add over (1000,)"]
    assert next(each for each in events if each["cat"] == "fused")["args"]["bytes"] == 2 * x.nbytes
    assert all(each["ph"] == "X" and each["tid"] == 1 for each in events)
    printed = capsys.readouterr().out
    assert "exp, multiply over" in printed and "fusers.evaluate(ops.exp(x) * x)" in printed


def test_events_follow_one_another_from_start_to_end_and_lines_add_up_to_the_same():
    (x,), _ = random_tensors(50_000)
    with fusers.profile(quiet=True) as profile:
        for _ in range(3):
            ops.unwrap(ops.sort(x * 2) + 1).sum()
    ends = [event.start + event.duration for event in profile.events]
    assert [event.start for event in profile.events[1:]] == ends[:-1]
    assert sum(event.duration for event in profile.events) == profile.duration
    assert sum(line.duration for line in profile.lines) == profile.duration
    assert sum(profile.kinds.values()) == profile.duration


def test_deferred_work_is_charged_to_the_lines_that_asked_for_it():
    (x,), _ = random_tensors(200_000)
    with fusers.profile(quiet=True) as profile:
        cheap = x + 1
        costly = ops.exp(ops.sin(cheap))
        fusers.evaluate(costly)
    assert named(profile, "fused") == ["add, sin, exp over (200000,)"]
    assert (
        line_with(profile, "costly =").kinds["fused"] > line_with(profile, "cheap =").kinds["fused"]
    )
    assert line_with(profile, "cheap =").kinds["fused"] > 0
    assert line_with(profile, "evaluate").kinds["fused"] == 0


def test_pythons_time_goes_to_its_own_line_also_after_jit_has_traced():
    (x,), _ = random_tensors(10)

    def wait():
        time.sleep(0.02)

    with fusers.profile(quiet=True) as profile:
        fusers.jit(lambda x: x + 1)(x)
        time.sleep(0.03)
        wait()
        threading.Event().wait(0.01)
    for text, least in [("sleep(0.03)", 3e7), ("sleep(0.02)", 2e7), ("wait(0.01)", 1e7)]:
        assert line_with(profile, text).kinds["Python"] >= least
    assert {line.file for line in profile.lines} == {__file__}
    assert sys.gettrace() is None


def advice_of(work, kind):
    """What the profile says of the line that has most work of one kind."""
    work()
    with fusers.profile(quiet=True) as profile:
        for _ in range(5):
            work()
    return " ".join(max(profile.lines, key=lambda line: line.kinds[kind]).advice)


def test_it_says_why_work_did_not_fuse():
    (x,), (array,) = random_tensors(1_000_000)
    shared, places = ops.asarray(array), ops.arange(x.size)[::-1].copy()
    assert "sort cannot fuse" in advice_of(lambda: ops.sort(x), "unfused")
    assert "indexing by an array" in advice_of(lambda: x[:, None][places], "unfused")
    assert "ops.array" in advice_of(lambda: fusers.evaluate(ops.exp(shared) * shared), "fused")
    assert "one operator" in advice_of(lambda: fusers.evaluate(ops.exp(x)), "fused")
    assert "i0 has no operator" in advice_of(lambda: ops.i0(x[:100_000]), "fallback")
    with fusers.disabled():
        assert "fusion is off" in advice_of(lambda: ops.exp(x), "unfused")
    with numpy.errstate(all="raise"):
        assert "errstate" in advice_of(lambda: ops.exp(x), "fallback")
    with dispatch.Library("profiled") as library:
        slow = library.define("slow(Tensor x) -> Tensor")
        library.impl(slow, dispatch.DispatchKey.CPU, numpy.sin)
        assert "profiled::slow runs its own kernel" in advice_of(lambda: slow(x), "unfused")


def test_a_loop_over_elements_is_pointed_to_jit():
    x = ops.zeros(20_000)
    with fusers.profile(quiet=True) as profile:
        for k in range(1, x.size):
            x[k] = x[k - 1] + 1
    assert "fusers.jit" in line_with(profile, "x[k] =").advice[0]


def test_a_compiled_loop_is_charged_to_its_line():
    def smooth(a):
        for i in range(1, len(a)):
            a[i] += 0.5 * a[i - 1]

    compiled, a = fusers.jit(smooth, strict=True), ops.ones(10_000)
    with fusers.profile(quiet=True) as profile:
        compiled(a)
    (line,) = [each for each in profile.lines if each.source.startswith("for i")]
    assert line.kinds["fused"] and line.kinds["planning"]


def test_time_under_a_transform_goes_to_the_users_lines():
    with fusers.profile(quiet=True) as profile:
        ops.vmap(ops.grad(lambda x: ops.sort(x)[0]))(ops.ones((3, 4)))
    assert {line.file for line in profile.lines} == {__file__}


def test_it_does_not_change_what_runs():
    (x,), _ = random_tensors(2000)

    def counts():
        fusers.reset_stats()
        fusers.evaluate(x + x)
        return fusers.stats()

    plain = counts()
    with fusers.profile(quiet=True):
        assert counts() == plain


def test_events_are_bounded_and_still_add_up(monkeypatch, tmp_path):
    monkeypatch.setattr(profiling, "MOST_EVENTS", 20)
    (x,), _ = random_tensors(1000)
    with fusers.profile(tmp_path / "trace.json", quiet=True) as profile:
        for _ in range(500):
            ops.sort(x)
    assert len(profile.events) < 30
    assert sum(event.duration for event in profile.events) == profile.duration
    assert len(json.loads((tmp_path / "trace.json").read_text())["traceEvents"]) == 20


def test_other_threads_have_tracks_of_their_own(tmp_path):
    (x,), _ = random_tensors(10_000)
    with fusers.profile(tmp_path / "trace.json", quiet=True) as profile:
        thread = threading.Thread(target=lambda: ops.sort(x))
        thread.start()
        thread.join()
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    tracks = {each["name"]: each["tid"] for each in events}
    assert sorted(tracks) == ["Python", "sort"] and sorted(tracks.values()) == [1, 2]
    assert line_with(profile, "ops.sort").kinds["unfused"]


def test_profiles_nest_and_survive_an_exception():
    (x,), _ = random_tensors(10_000)
    with fusers.profile(quiet=True) as outer:
        with pytest.raises(IndexError), fusers.profile(quiet=True) as inner:
            x[ops.full(3, x.size)]
        ops.cumsum(x)
    assert "index" in named(inner, "unfused") and "cumsum" not in named(inner, "unfused")
    assert {"index", "cumsum"} <= set(named(outer, "unfused"))
    assert sum(event.duration for event in outer.events) == outer.duration


def test_a_debuggers_hook_stays_and_work_is_still_charged_by_line():
    (x,), _ = random_tensors(10_000)

    def debugger(*_):
        pass

    sys.settrace(debugger)
    try:
        with fusers.profile(quiet=True) as profile:
            ops.sort(x), (number := inspect.currentframe().f_lineno)
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(None)
    assert [line.number for line in profile.lines if line.kinds["unfused"]] == [number]


def test_a_notebook_gets_a_table_in_which_source_stays_text():
    (x,), _ = random_tensors(100_000)
    with fusers.profile(quiet=True) as profile:
        ops.sort(x), "<script>&"
    page = ElementTree.fromstring(f"<div>{profile._repr_html_().replace('<br>', ' ')}</div>")
    assert any('"<script>&"' in (cell.text or "") for cell in page.iter("td"))


def test_a_bad_path_is_refused_before_the_work(tmp_path):
    with pytest.raises(FileNotFoundError), fusers.profile(tmp_path / "missing" / "trace.json"):
        pytest.fail("the block ran")
    with pytest.raises(TypeError, match="bool"), fusers.profile(True):
        pytest.fail("True was taken for the descriptor of standard output")


def test_the_trace_stays_where_it_was_asked_for_when_the_block_changes_directory(
    tmp_path, monkeypatch
):
    (tmp_path / "inner").mkdir()
    monkeypatch.chdir(tmp_path)
    with fusers.profile("trace.json"):
        monkeypatch.chdir("inner")
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
