"""Talks to the worker process that runs Cython and the C compiler.

The worker keeps Cython warm, and keeps it out of the user's process. Once a Builder is made, it
imports nothing and takes no lock but its own, so the process can fork at any moment of a build.
"""

from __future__ import annotations

import contextlib
import errno
import importlib.util
import os
import pickle
import platform
import select
import shlex
import shutil
import signal
import sys
import sysconfig
import tempfile
import threading
import time
from pathlib import Path

from fusers import settings
from fusers.common import files

HEADERS = Path(__file__).parents[1]
_WORKER = Path(__file__).with_name("worker.py")
# Results must not depend on the tier, so nothing here may contract or regroup arithmetic.
FLAGS = (
    *("-O3", "-shared", "-fPIC", "-w", "-fwrapv", "-fno-strict-aliasing", "-fopenmp-simd"),
    *("-fno-fast-math", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"),
    *(("-march=native", "-mprefer-vector-width=512") if platform.machine() == "x86_64" else ()),
    *(("-undefined", "dynamic_lookup") if sys.platform == "darwin" else ()),
)
_NICENESS = 10
# The program may close the socket during a wait, and the wait is then on some file of its own.
_WAIT_MILLISECONDS = 100


class BuildError(OSError):
    """Why a loop could not be compiled."""


def compiler_command() -> list[str]:
    """`CC`, or else the first usual compiler on the path."""
    chosen = os.environ.get("CC", "").strip()
    try:
        candidates = [shlex.split(chosen)] if chosen else [["cc"], ["gcc"], ["clang"]]
    except ValueError as error:
        raise BuildError(f"CC={chosen!r} cannot be read: {error}") from None
    for program, *options in candidates:
        if found := shutil.which(program):
            return [os.path.abspath(found), *options]
    raise BuildError(f"the C compiler {candidates[0][0]!r} was not found; install one or set CC")


def _remove(path: Path) -> None:
    """`shutil.rmtree` would hold descriptors, which the program may close."""
    with contextlib.suppress(OSError):
        if path.is_symlink() or not path.is_dir():
            return path.unlink()
        for name in files.names_in(path):
            _remove(path / name)
        path.rmdir()


def _exchange(channel: files.File, request: bytes) -> bytes | str:
    deadline, received = time.monotonic() + settings.current.compile_timeout, b""
    number = channel.number
    while time.monotonic() < deadline:
        request = channel.write(request)
        more = channel.read(1 << 18)
        if more is None:
            waiter = select.poll()
            waiter.register(number, select.POLLOUT if request else select.POLLIN)
            waiter.poll(_WAIT_MILLISECONDS)
        elif not more:
            raise EOFError
        else:
            received += more
            with contextlib.suppress(EOFError, pickle.UnpicklingError):
                return pickle.loads(received)
    raise TimeoutError


class Builder:
    def __init__(self) -> None:
        self._includes = [f"-I{HEADERS}", f"-I{sysconfig.get_path('include')}"]
        self._cython = importlib.util.find_spec("Cython")
        self.scratch = Path(tempfile.gettempdir(), f"keyfuse-{os.urandom(8).hex()}")
        self._pid: int | None = None
        self._sockets: tuple[files.File, ...] = ()
        self._changing = threading.RLock()
        self._closed = False

    def build(self, source: str, in_background: bool = False) -> bytes:
        """The shared library for some Cython source.

        A worker that is started in the background gives way to the program. One that somebody is
        waiting for must not, or a busy machine would starve it past the time limit.
        """
        request = pickle.dumps((source, [*compiler_command(), *FLAGS, *self._includes]))
        was_running = self._pid is not None
        try:
            reply = self._ask(request, _NICENESS if in_background else 0)
        except TimeoutError:
            self._stop()
            limit = settings.current.compile_timeout
            raise BuildError(
                f"the compiler did not finish in {limit} s (KEYFUSE_COMPILE_TIMEOUT)"
            ) from None
        except (EOFError, ConnectionError, pickle.UnpicklingError):
            status = self._stop()
            if was_running:  # it leaves when it has been idle for a while
                return self.build(source, in_background)
            raise BuildError(f"the build process ended with status {status}") from None
        except BaseException:
            self._stop()
            raise
        if isinstance(reply, str):
            raise BuildError(reply)
        return reply

    def _ask(self, request: bytes, niceness: int) -> bytes | str:
        with self._changing:
            if self._closed:
                raise BuildError("the interpreter is exiting")
            if self._pid is None:
                self._start(niceness)
            channel = self._sockets[0]
        return _exchange(channel, request)

    def _start(self, niceness: int) -> None:
        if not (self._cython and self._cython.origin):
            raise BuildError("Cython is not installed")
        if not sys.executable or getattr(sys, "frozen", False):
            raise BuildError("there is no Python executable to run Cython with")
        _, theirs = self._sockets = files.open_sockets()
        arguments = [_WORKER, os.getpid(), theirs.stat.st_ino, niceness, self.scratch]
        arguments.append(Path(self._cython.origin).parents[1])
        with theirs:
            # Unlike fork, this works however much memory the process holds. Without site and
            # PYTHONPATH, no module of the user's can stand in for one that Cython imports.
            self._pid = os.posix_spawn(
                sys.executable,
                [sys.executable, "-P", "-S", "-Wignore", *map(str, arguments)],
                {name: text for name, text in os.environ.copy().items() if name != "PYTHONPATH"},
                file_actions=[
                    (os.POSIX_SPAWN_DUP2, theirs.number, 0),
                    (os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0),
                    (os.POSIX_SPAWN_DUP2, 1, 2),
                ],
                setpgroup=0,  # not setsid, which many builds of Python lack
                setsigmask=(),
                setsigdef=(signal.SIGCHLD,),
            )
            if not theirs.is_open():
                raise OSError(errno.EBADF, "the program closed the build process's socket")

    def _stop(self) -> int | None:
        """Kill the worker and any compiler, and remove their files. Returns its exit status."""
        code = None
        with self._changing:
            if self._pid is not None:
                # If someone else has reaped the worker, its number may be a stranger's by now.
                with contextlib.suppress(ChildProcessError):
                    ended, status = os.waitpid(self._pid, os.WNOHANG)
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(self._pid, signal.SIGKILL)
                    status = status if ended else os.waitpid(self._pid, 0)[1]
                    code = os.waitstatus_to_exitcode(status)
                # Twice, since a dying compiler can finish making one more file.
                for _ in range(2):
                    _remove(self.scratch)
            self.disown()
        return code

    def close(self) -> None:
        """Stop for good. Any thread may call this during a build."""
        self._closed = True
        self._stop()

    def disown(self) -> None:
        """Let go of the worker without stopping it, as a forked child must."""
        sockets, self._sockets, self._pid = self._sockets, (), None
        for each in sockets:
            each.close()
