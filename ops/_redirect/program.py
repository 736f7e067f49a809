"""`python -m ops`: runs a program as `python` does, with its own modules redirected."""

from __future__ import annotations

import argparse
import builtins
import contextlib
import os
import pkgutil
import runpy
import sys
from collections.abc import Iterator
from types import ModuleType, TracebackType
from typing import Any

import fusers
import ops
from ops._redirect import finder

_USAGE = "%(prog)s [options] (program.py | -m module) [arguments]"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m ops",
        _USAGE,
        "Run a NumPy program on keyfuse, with no edit.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--redirect",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="redirect this package as well as the program's own modules",
    )
    parser.add_argument("--jit", action="store_true", help="compile their functions' hot loops")
    parser.add_argument("--profile", action="store_true", help="report where the time went")
    parser.add_argument("--detect-nan", action="store_true", help="stop where a NaN is made")
    parser.add_argument("--device", help="make new tensors on this device, such as cuda or meta")
    parser.add_argument("-m", dest="module", help="run a module, as python -m does")
    parser.add_argument("script", nargs="?", metavar="program.py")
    return parser


def _own_count(words: list[str]) -> int:
    """How many words are for us. Those after the program's name are the program's, whatever."""
    place = 0
    while place < len(words) and words[place].startswith("-") and words[place] != "-":
        if words[place].startswith("-m"):
            return place + 1 + (words[place] == "-m")
        place += 2 if words[place] in ("--redirect", "--device") else 1
    return place + 1


def _trimmed(traceback: TracebackType | None) -> TracebackType | None:
    """Without the frames that `python` would not have: ours, and those that called them. Python
    drops those of its own import system only if it has compiled the module itself."""
    kept: list[TracebackType] = []
    while traceback is not None:
        file = traceback.tb_frame.f_code.co_filename
        if file == __file__:
            kept.clear()
        elif file == finder.__file__ and traceback.tb_frame.f_code.co_name == "source_to_code":
            while kept and kept[-1].tb_frame.f_code.co_filename.startswith("<frozen importlib"):
                kept.pop()
            break
        elif file == finder.__file__ and not kept:
            break
        else:
            kept.append(traceback)
        traceback = traceback.tb_next
    for each in reversed(kept):
        each.tb_next, traceback = None if each is kept[-1] else traceback, each
    return kept[0] if kept else None


@contextlib.contextmanager
def _as_under_python() -> Iterator[None]:
    """An exception still goes to the interpreter, which knows how to exit on each."""
    try:
        yield
    except BaseException:
        hook = sys.excepthook

        def report(kind: Any, error: BaseException, traceback: TracebackType | None) -> None:
            sys.excepthook, traceback = hook, _trimmed(traceback)
            hook(kind, error.with_traceback(traceback), traceback)

        sys.excepthook = report
        raise


@contextlib.contextmanager
def _profiled() -> Iterator[None]:
    try:
        with fusers.profile(quiet=True) as report:
            yield
    finally:
        print(report, file=sys.stderr)


def _new_main() -> dict[str, Any]:
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    if sys.version_info < (3, 14):
        module.__annotations__ = {}
    return vars(module)


def _read(parser: argparse.ArgumentParser, path: str) -> bytes:
    try:
        with open(path, "rb") as file:
            return file.read()
    except OSError as error:
        parser.exit(2, f"{parser.prog}: can't open file {path!r}: {error.strerror}\n")


def main(words: list[str]) -> None:
    parser, count = _parser(), _own_count(words)
    given = parser.parse_args(words[:count])
    if given.script is None and given.module is None:
        parser.error("name a program, or a module with -m")
    path = given.script and os.path.abspath(given.script)
    # A folder or a zip file has a `__main__` module.
    is_file = bool(path) and pkgutil.get_importer(path) is None
    source = _read(parser, path) if is_file else b""
    folder = os.path.dirname(os.path.realpath(path)) if is_file else path or os.getcwd()
    if path:
        is_added = not (is_file and sys.flags.safe_path)
        sys.path[: not sys.flags.safe_path] = [folder] * is_added
    blocks: list[Any] = [_profiled()] if given.profile else []
    try:
        blocks += [ops.default_device(given.device)] if given.device is not None else []
        blocks += [ops.detect_nan()] if given.detect_nan else []
        for package in given.redirect:
            finder.redirect(package, given.jit)
    except (ImportError, RuntimeError, ValueError) as error:
        parser.error(str(error))
    finder.installed().program = finder.Program(folder, given.jit, path if is_file else None)
    if given.module and finder.can_redirect(given.module):
        finder.installed().packages[given.module.partition(".")[0]] = given.jit
    sys.argv[:] = [given.script or "-m", *words[count:]]
    names = _new_main()
    with _as_under_python(), contextlib.ExitStack() as stack:
        for block in blocks:
            stack.enter_context(block)
        if is_file:
            loader = finder.ScriptLoader("__main__", path, given.jit)
            names.update(__file__=path, __loader__=loader)
            if sys.version_info < (3, 15):
                names["__cached__"] = None
            exec(finder.compiled(source, path, given.jit, True), names)
        else:
            # It is what the interpreter calls. `run_module` would take `__main__` away afterwards.
            runpy._run_module_as_main(given.module or "__main__", not path)  # type: ignore[attr-defined]
