"""Whatever is wrong with the kernel cache only costs time."""

import os
import resource
import shutil
import signal
import sys
import time
from pathlib import Path

import numpy
import pytest

import fusers
from tests.support.sandbox import ROOT, Sandbox
from tests.support.workloads import compute, print_tier


def one_loop():
    print_tier()


@pytest.fixture(scope="module")
def entry(tmp_path_factory):
    """A good entry for `one_loop`."""
    box = Sandbox(tmp_path_factory.mktemp("seed"))
    assert box.run(one_loop, KEYFUSE_COMPILE="wait") == "1 tier 2"
    (path,) = box.cache.iterdir()
    return path


@pytest.fixture
def cold(sandbox):
    sandbox.env["KEYFUSE_COMPILE"] = "wait"
    return sandbox


@pytest.fixture
def warm(cold, entry):
    shutil.copytree(entry.parent, cold.cache)
    return cold


def test_second_process_finds_the_loop_and_compiles_nothing(warm):
    assert warm.run(one_loop) == "0 tier 2"


def test_damaged_entry_is_a_miss_and_is_rebuilt(warm):
    def scenario():
        from fusers.common.deferring.specialisations import forget_plans
        from fusers.cpu.routine import routine_for

        (path,) = Path("cache").iterdir()
        good = path.read_bytes()
        compute(3)
        (other,) = set(Path("cache").iterdir()) - {path}
        middle = len(good) // 2
        flipped = good[:middle] + bytes([good[middle] ^ 1]) + good[middle + 1 :]
        for damaged in (b"", good[:middle], flipped, other.read_bytes(), "pipe", "writable"):
            if damaged == "pipe":
                path.unlink()
                os.mkfifo(path)
            elif damaged == "writable":
                path.chmod(0o666)
            else:
                path.write_bytes(damaged)
            for _ in range(2):
                forget_plans()
                routine_for.cache_clear()
                fusers.reset_stats()
                print_tier()

    assert warm.run(scenario).splitlines() == ["1 tier 2", "0 tier 2"] * 6


def test_truncating_an_entry_does_not_hurt_a_process_that_uses_it(warm):
    def scenario():
        compute()
        for path in Path("cache").iterdir():
            os.truncate(path, 0)
        print_tier()

    assert warm.run(scenario) == "0 tier 2"


@pytest.mark.parametrize("what", ["Python", "NumPy"])
def test_entry_made_by_another_version_is_a_miss(warm, what):
    def scenario(what):
        if what == "Python":
            sys.version += " (another build)"
        else:
            numpy.__version__ += ".post1"
        print_tier()

    assert warm.run(scenario, what) == "1 tier 2"


def test_entry_made_on_another_processor_is_a_miss(warm, mounted):
    cpu = mounted("sed 's/^model name.*/& Mk II/' /proc/cpuinfo > cpu; mount -B cpu /proc/cpuinfo")
    assert warm.run(one_loop, under=cpu) == "1 tier 2"


def test_entry_made_by_another_keyfuse_is_a_miss(warm):
    copy = warm.folder / "elsewhere"
    shutil.copytree(ROOT / "fusers", copy / "fusers")
    warm.env["PYTHONPATH"] = f"{copy}:{ROOT}"
    assert warm.run(one_loop) == "0 tier 2"
    with open(copy / "fusers" / "cpu" / "scalars.h", "a") as header:
        header.write("/* a later release */\n")
    assert warm.run(one_loop) == "1 tier 2"


def test_several_processes_fill_one_cache_at_once(cold):
    children = [cold.start(one_loop) for _ in range(3)]
    assert all(cold.finish(child).stdout.endswith("tier 2\n") for child in children)
    assert len(list(cold.cache.iterdir())) == 1
    assert cold.run(one_loop) == "0 tier 2"


def test_writer_that_dies_half_way_leaves_nothing_that_is_loaded(cold):
    def scenario():
        def limit_files(event, args):
            if event == "open" and str(args[0]).endswith(".partial"):
                resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        sys.addaudithook(limit_files)
        compute()

    cold.finish(cold.start(scenario), -signal.SIGXFSZ)
    (partial,) = cold.cache.iterdir()
    assert partial.stat().st_size == 4096
    os.utime(partial, (time.time() - 3600,) * 2)
    assert cold.run(one_loop) == "1 tier 2"
    assert not partial.exists()


def test_missing_folder_is_made_private(cold):
    folder = cold.folder / "a b" / "it's; $(here)"
    assert cold.run(one_loop, KEYFUSE_CACHE_DIR=folder) == "1 tier 2"
    assert folder.stat().st_mode & 0o777 == 0o700
    assert len(list(folder.iterdir())) == 1


def test_folder_that_is_a_file_does_not_stop_compiling(cold):
    cold.cache.write_text("mine")
    assert cold.run(one_loop) == "1 tier 2"
    assert cold.cache.read_text() == "mine"


@pytest.mark.parametrize("option", ["ro", "size=4k"], ids=["read-only", "full"])
def test_folder_that_cannot_be_written_does_not_stop_compiling(cold, mounted, option):
    def scenario():
        print_tier()
        assert not os.listdir("cache")

    mount = mounted(f"mkdir cache; mount -t tmpfs -o mode=700,{option} none cache")
    assert cold.run(scenario, under=mount) == "1 tier 2"


def test_read_only_noexec_folders_still_serve_their_entries(warm, mounted):
    mount = mounted(
        "mv cache seed; mkdir cache; mount -t tmpfs -o mode=700,noexec none cache; cp seed/* cache"
        "; mount -o remount,ro,noexec cache; mount -t tmpfs -o noexec none tmp"
    )
    assert warm.run(one_loop, under=mount) == "0 tier 2"


def test_loops_load_where_anonymous_files_cannot_be_run(warm):
    def scenario():
        def refuse(event, args):
            if event == "ctypes.dlopen" and str(args[0]).startswith("/proc/"):
                raise PermissionError(args[0])

        sys.addaudithook(refuse)
        print_tier()
        assert "/tmp/keyfuse-" in Path("/proc/self/maps").read_text()

    assert warm.run(scenario) == "0 tier 2"
    assert not list(warm.temporary.iterdir())


@pytest.mark.parametrize("mode", [0o770, 0o1777])
def test_folder_that_others_can_write_to_is_neither_read_nor_written(warm, mode):
    (path,) = warm.cache.iterdir()
    warm.cache.chmod(mode)
    before = path.stat()
    assert warm.run(one_loop, warning="other users can write") == "1 tier 2"
    assert list(warm.cache.iterdir()) == [path]
    assert path.stat() == before


def test_size_cap_drops_the_least_recently_used_entries_and_nothing_else(cold):
    cold.cache.mkdir(0o700)
    old = [cold.cache / f"{number:064x}.so" for number in range(5)]
    mine = cold.cache / "mine.so"
    for age, path in enumerate([*old, mine], 1):
        path.write_bytes(bytes(1 << 18))
        os.utime(path, (time.time() - age,) * 2)
    assert cold.run(one_loop, KEYFUSE_CACHE_MB=1) == "1 tier 2"
    assert [path.exists() for path in [*old, mine]] == [True] * 3 + [False] * 2 + [True]
    assert cold.run(one_loop) == "0 tier 2"
