"""A seeded slice of the fuzzer: random time loops give NumPy's values, and right gradients."""

import pytest

import fusers
from fusers.cpu import stages
from tests.fusers import fuzz


def check(seed, way):
    script = fuzz.script_for(seed, way)
    try:
        fuzz.check(script)
    except Exception as error:
        error.add_note(script)
        raise


@pytest.mark.parametrize(
    ("way", "count"), [("plain", 100), ("jit", 40), ("gradients", 120), ("transforms", 60)]
)
def test_time_loops_agree_with_numpy(way, count):
    fusers.reset_stats()
    for seed in range(count):
        check(seed, way)
    assert fusers.stats().launches > 2 * fusers.stats().plans > 0, "plans are reused"


def test_time_loops_reach_general_plans(monkeypatch):
    made, prepare = [], stages.prepare_general
    monkeypatch.setattr(stages, "prepare_general", lambda *args: made.append(1) or prepare(*args))
    for seed in range(100, 160):
        check(seed, "plain")
    assert len(made) > 20


@pytest.mark.parametrize("seed", range(2))
def test_compiled_time_loops_agree_with_numpy(seed):
    fusers.reset_stats()
    check(seed, "compiled")
    assert fusers.stats().compiled_launches


@pytest.mark.parametrize(
    "script",
    [
        "see(xp.ones(3) + (xp is numpy))",
        "keep(xp.ones(3, 'f4' if xp is numpy else 'f8'))",
        "descend(lambda x: score(x + (xp is numpy), 0), [data(0, (5,), 'f8')], 1, 'backward', 0)",
    ],
)
def test_the_fuzzer_notices_a_difference(script):
    with pytest.raises(AssertionError):
        fuzz.check(script)
