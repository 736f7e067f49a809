"""The environment chooses the thread count and the settings, and `python -m fusers` shows them."""

import os
import sys

import pytest

SHOW_THREADS = [sys.executable, "-c", "import fusers; print(fusers.get_num_threads())"]
CORES = len(os.sched_getaffinity(0))


def threads(sandbox, under=(), **env):
    return int(sandbox.finish(sandbox.command([*under, *SHOW_THREADS], **env)).stdout)


def test_affinity_limits_the_threads(sandbox):
    assert threads(sandbox, ["taskset", "-c", min(os.sched_getaffinity(0))]) == 1


def test_omp_num_threads_limits_the_threads_unless_ours_is_set(sandbox):
    assert threads(sandbox, OMP_NUM_THREADS="1,4") == 1
    assert threads(sandbox, OMP_NUM_THREADS="1", KEYFUSE_NUM_THREADS=5) == 5
    assert threads(sandbox, OMP_NUM_THREADS="many") == threads(sandbox)


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/pod/app", {"pod/app/cpu.max": "max 100000", "pod/cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("3:cpu,cpuacct:/docker/a", {"cpu/cpu.cfs_quota_us": 9, "cpu/cpu.cfs_period_us": 9}, 1),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 256),
    ],
    ids=["v2, set above", "v2, rounded up", "v1, in a container", "v1, none"],
)
def test_container_quota_limits_the_threads(sandbox, mounted, groups, files, quota):
    (sandbox.folder / "groups").write_text(groups + "\n")
    for name, text in files.items():
        path = sandbox.folder / "tree" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"{text}\n")
    under = mounted("mount -B tree /sys/fs/cgroup; mount -B groups /proc/$$/cgroup")
    assert threads(sandbox, under) == min(quota, CORES)


@pytest.mark.parametrize(
    ("name", "text"),
    [("COMPILE", "always"), ("NUM_THREADS", "0"), ("DEBUG", "yes"), ("CACHE_MB", "-1")],
)
def test_bad_setting_is_refused_by_name(sandbox, name, text):
    done = sandbox.finish(sandbox.command(SHOW_THREADS, **{f"KEYFUSE_{name}": text}), status=1)
    assert f"ValueError: KEYFUSE_{name} must be" in done.stderr and repr(text) in done.stderr


def report(sandbox, *options, **env):
    return sandbox.finish(sandbox.command([sys.executable, "-m", "fusers", *options], **env)).stdout


def test_report_tries_the_compiler_and_names_each_part(sandbox):
    lines = dict(line.split(":", 1) for line in report(sandbox, OMP_NUM_THREADS=1).splitlines())
    assert "works" in lines["compiler"]
    assert lines["threads"].split()[0] == "1" and "OMP_NUM_THREADS 1" in lines["threads"]
    assert os.uname().machine in lines["CPU features"]
    assert lines["first tier"].split()[0].rstrip(";") in ("SSE2", "AVX2", "AVX-512", "NEON")
    assert f"{sandbox.cache}, 0 entries" in lines["cache"]
    assert "CuPy" in lines
    assert "'/missing/cc' was not found" in report(sandbox, CC="/missing/cc")


def test_clearing_the_cache_removes_only_entries(sandbox):
    sandbox.cache.mkdir(0o700)
    for name in (f"{1:064x}.so", f"{2:064x}.cubin", "mine.so"):
        (sandbox.cache / name).write_text("bytes")
    assert report(sandbox, "--clear-cache").startswith("removed 2 entries")
    assert os.listdir(sandbox.cache) == ["mine.so"]
