"""The build process. It reads pickled (source, command) and answers with a library or a cause.

It runs as a script and imports nothing of keyfuse. It ends when its input closes.
"""

import contextlib
import io
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path


def build(source: str, command: list[str]) -> bytes | str:
    from Cython.Compiler import Main

    with tempfile.TemporaryDirectory(prefix="keyfuse-") as folder:
        Path(folder, "loops.pyx").write_text(source)
        with contextlib.redirect_stderr(io.StringIO()) as errors:
            if Main.compile(os.path.join(folder, "loops.pyx")).num_errors:
                return f"Cython failed: {errors.getvalue()[-500:]}"
        library = Path(folder, "loops.so")
        done = subprocess.run(
            [*command, os.path.join(folder, "loops.c"), "-o", library],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, "TMPDIR": folder},
        )
        if done.returncode or not library.exists():
            output = done.stderr.decode(errors="replace").strip()[-500:]
            return f"{command[0]} ended with status {done.returncode} and no library. {output}"
        return library.read_bytes()


def main() -> None:
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    os.nice(10)
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    with contextlib.suppress(EOFError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            try:
                reply = build(*request)
            except Exception as error:
                reply = repr(error)
            pickle.dump(reply, replies)
            replies.flush()


if __name__ == "__main__":
    main()
