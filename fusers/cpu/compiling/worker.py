"""The build process. It reads pickled (source, command) and answers with a library or a cause.

It runs as a script that leads its own process group, and imports nothing of keyfuse. Its standard
input is a socket, for both directions. It has files only while it builds.
"""

import contextlib
import io
import os
import pickle
import select
import shutil
import signal
import subprocess
import sys
from pathlib import Path

IDLE_SECONDS = 20
_WATCH_SECONDS = 0.1
_PLAIN_C = "/* C */"
_ASCII_NAMES = {
    "unicode_start_ch_any": "_",
    "unicode_start_ch_range": "AZaz",
    "unicode_continuation_ch_any": "_",
    "unicode_continuation_ch_range": "09",
}


def _compile(source: str, command: list[str]) -> bytes | str:
    if source.startswith(_PLAIN_C):
        Path("loops.c").write_text(source)
    else:
        from Cython.Compiler import Lexicon, Main

        # Half of Cython's start would go to a scanner for names in every script of Unicode.
        vars(Lexicon).update(_ASCII_NAMES)
        Path("loops.pyx").write_text(source)
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            if Main.compile("loops.pyx").num_errors:
                return f"Cython failed: {errors.getvalue()[-500:]}"
    done = subprocess.run(
        [*command, "loops.c", "-o", "loops.so"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        env={**os.environ, "TMPDIR": os.getcwd()},
    )
    if done.returncode < 0:
        return f"{command[0]} was killed by signal {-done.returncode}"
    if done.returncode or not os.path.exists("loops.so"):
        output = done.stderr.decode(errors="replace").strip()[-500:]
        return f"{command[0]} ended with status {done.returncode} and no library. {output}"
    return Path("loops.so").read_bytes()


def _build(folder: str, source: str, command: list[str]) -> bytes | str:
    try:
        os.mkdir(folder, 0o700)
        os.chdir(folder)
        signal.setitimer(signal.ITIMER_REAL, _WATCH_SECONDS, _WATCH_SECONDS)
        return _compile(source, command)
    except Exception as error:
        return repr(error)
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        shutil.rmtree(folder, ignore_errors=True)


def main(parent: str, socket_inode: str, niceness: str, folder: str, cython_home: str) -> None:
    def watch(*_: object) -> None:
        """A parent that was killed, or left by `os._exit`, could not clear up after us."""
        if os.getppid() != int(parent) or select.select([0], [], [], 0)[0]:
            os.killpg(0, signal.SIGTERM)
            shutil.rmtree(folder, ignore_errors=True)
            os.killpg(0, signal.SIGKILL)

    # The program may have closed the socket, and a file of its own taken its place.
    if os.fstat(0).st_ino != int(socket_inode):
        return
    # Holding a pipe of the user's open would keep its reader waiting.
    os.closerange(3, 1024)
    os.nice(int(niceness))
    sys.path.append(cython_home)
    signal.signal(signal.SIGALRM, watch)
    signal.signal(signal.SIGTERM, lambda *_: None)
    with open(0, "rb", closefd=False) as requests, open(0, "wb", closefd=False) as replies:
        while select.select([0], [], [], IDLE_SECONDS)[0] and requests.peek():
            pickle.dump(_build(folder, *pickle.load(requests)), replies)
            replies.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])
