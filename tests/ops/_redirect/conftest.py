import importlib
import itertools
import sys
import textwrap

import pytest

import ops

_numbers = itertools.count()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Makes a new module of some source: redirected, unless `plain` is set."""
    monkeypatch.syspath_prepend(tmp_path)
    names = []

    def load(source, plain=False, jit=False):
        names.append(name := f"unedited{next(_numbers)}")
        (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))
        importlib.invalidate_caches()
        if not plain:
            ops.redirect(name, jit=jit)
        return importlib.import_module(name)

    yield load
    for name in names:
        sys.modules.pop(name, None)
