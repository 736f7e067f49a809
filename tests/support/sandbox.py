"""Runs a scenario in a real process that has a cache and a temporary folder of its own."""

import ast
import contextlib
import inspect
import os
import shlex
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import fusers

ROOT = Path(fusers.__file__).parents[1]
PATIENCE = 120  # seconds, after which something counts as hung
REAL_COMPILER = os.environ.get("CC", "cc")


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.01)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def _script(scenario, args):
    """The scenario's source, after the imports and the helpers of its module."""
    kept = [
        ast.unparse(node)
        for node in ast.parse(inspect.getsource(inspect.getmodule(scenario))).body
        if not getattr(node, "name", "").startswith("test_") and "pytest" not in ast.unparse(node)
    ]
    source = textwrap.dedent(inspect.getsource(scenario))
    call = f"if __name__ == '__main__':\n    {scenario.__name__}(*{args!r})\n"
    # A suite that was started in the background would pass on an ignored SIGINT.
    listen = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    return "\n".join([listen, *kept, source, call])


class Sandbox:
    def __init__(self, folder):
        self.folder, self.cache, self.temporary = folder, folder / "cache", folder / "tmp"
        self.temporary.mkdir()
        self.children = []
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(("KEYFUSE_", "OMP_"))}
        self.env |= {"KEYFUSE_CACHE_DIR": self.cache, "TMPDIR": self.temporary, "PYTHONPATH": ROOT}
        self.env["OPENBLAS_NUM_THREADS"] = 1

    def command(self, words, **env):
        child = subprocess.Popen(
            list(map(str, words)),
            cwd=self.folder,
            env={name: str(value) for name, value in (self.env | env).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.children.append(child)
        return child

    def start(self, scenario, *args, under=(), **env):
        script = self.folder / f"scenario{len(self.children)}.py"
        script.write_text(_script(scenario, args))
        return self.command([*under, sys.executable, "-Xfaulthandler", script], **env)

    def finish(self, child, status=0):
        stdout, stderr = child.communicate(timeout=PATIENCE)
        assert child.returncode == status, stdout + stderr
        return subprocess.CompletedProcess(child.args, status, stdout, stderr)

    def run(self, scenario, *args, warning=None, **options):
        """What it prints. It must succeed, with this one warning or else with none."""
        done = self.finish(self.start(scenario, *args, **options))
        if warning:
            assert done.stderr.count("Warning:") == 1 and warning in done.stderr, done.stderr
        assert "Traceback" not in done.stderr and (warning or not done.stderr), done.stderr
        return done.stdout.strip()

    def compiler(self, first):
        """Make `CC` note its own and the worker's pid, run some shell, then really compile."""
        script = self.env["CC"] = self.folder / "cc"
        lines = ["#!/bin/sh", f"cd_back=$PWD; cd {shlex.quote(str(self.folder))}"]
        lines += ["echo $$ $PPID >> pids", first, 'cd "$cd_back"', f'exec {REAL_COMPILER} "$@"\n']
        script.write_text("\n".join(lines))
        script.chmod(0o755)

    def assert_nothing_is_left(self):
        pids = (self.folder / "pids").read_text().split()
        wait_until(lambda: not any(map(is_running, pids)))
        assert not list(self.temporary.iterdir())
        assert not list(self.cache.glob("*.partial"))

    def close(self):
        for child in self.children:
            if child.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(child.pid, signal.SIGKILL)
            with child:
                pass
