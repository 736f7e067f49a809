"""Talks to the worker process that runs Cython and the C compiler.

The worker keeps Cython warm, and keeps it out of the user's process.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import platform
import select
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

TIMEOUT_SECONDS = 120
HEADERS = Path(__file__).parent
# Results must not depend on the tier, so nothing here may contract or regroup arithmetic.
FLAGS = (
    *("-O3", "-shared", "-fPIC", "-w", "-fwrapv", "-fno-strict-aliasing"),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *(("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ()),
    *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),
)


class BuildError(Exception):
    """Why a loop could not be compiled."""


def compiler_command() -> list[str]:
    """`CC`, or else the first usual compiler on the path."""
    chosen = os.environ.get("CC", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise BuildError(f"CC={chosen!r} cannot be read: {error}") from None
    for command in candidates:
        if shutil.which(command[0]):
            return command
    raise BuildError(f"the C compiler {candidates[0][0]!r} was not found; install one or set CC")


class Builder:
    def __init__(self) -> None:
        includes = [f"-I{HEADERS}", f"-I{sysconfig.get_path('include')}"]
        self._command = [*compiler_command(), *FLAGS, *includes]
        self._worker: subprocess.Popen[bytes] | None = None

    def build(self, source: str) -> bytes:
        """The shared library for some Cython source."""
        # subprocess uses vfork here, which works however much memory this process holds.
        worker = self._worker = self._worker or subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        assert worker.stdin and worker.stdout
        try:
            request = memoryview(pickle.dumps((source, self._command)))
            while request:
                request = request[worker.stdin.write(request) :]
            waiting = select.poll()
            waiting.register(worker.stdout, select.POLLIN)
            if not waiting.poll(TIMEOUT_SECONDS * 1000):
                raise BuildError(f"the compiler did not finish in {TIMEOUT_SECONDS} seconds")
            with open(worker.stdout.fileno(), "rb", closefd=False) as replies:
                reply: bytes | str = pickle.load(replies)
        except BaseException as error:
            self.close()
            if isinstance(error, EOFError | OSError | ValueError | pickle.UnpicklingError):
                raise BuildError(f"the build process ended with status {worker.poll()}") from None
            raise
        if isinstance(reply, str):
            raise BuildError(reply)
        return reply

    def close(self) -> None:
        """Stop the worker and any compiler. The worker removes its files as it goes."""
        if worker := self._worker:
            with contextlib.suppress(OSError):
                os.killpg(worker.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.wait(1)
            with contextlib.suppress(OSError):
                os.killpg(worker.pid, signal.SIGKILL)
            worker.wait()
            self.disown()

    def disown(self) -> None:
        worker, self._worker = self._worker, None
        if worker and worker.stdin and worker.stdout:
            worker.stdin.close()
            worker.stdout.close()
            worker.returncode = worker.returncode or 0
