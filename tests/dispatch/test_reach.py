"""The scan for what a function could reach, which `vmap` makes after a write to an argument."""

from types import SimpleNamespace

from dispatch.reads.known import Known
from dispatch.reads.reading import within_reach


def test_a_scan_grows_as_what_it_finds_though_any_string_may_be_a_name(monkeypatch):
    tried, look_up = [], Known.look_up
    monkeypatch.setattr(Known, "look_up", lambda *args: tried.append(1) or look_up(*args))

    def tries(count):
        records = [SimpleNamespace(name=f"item{i}", value=[i]) for i in range(count)]
        tried.clear()
        found = within_reach(lambda key: [getattr(each, key) for each in records])
        assert {id(each.value) for each in records} <= set(map(id, found))
        return len(tried)

    assert tries(400) <= 4 * tries(100)
