"""docs/reference.md has every public name, and nothing that does not exist."""

import ast
import inspect
import pkgutil
import re

import numpy
import pytest

import dispatch
import functionalize
import fusers
import ops
from tests.support.manual import ROOT

TEXT = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
ENTRIES = re.findall(r"`((?:dispatch|functionalize|fusers|ops|Tensor)\.[\w.]+)(\(.*?\))?`", TEXT)
LISTED = {name for name, _ in ENTRIES}
# NumPy has these in only some of the versions that we support.
DROPPED = {"row_stack"}


def own_names(module):
    if module is dispatch.autograd:
        return set(module.__all__) - set(ops.__all__)
    return set(module.__all__) - ({*dir(numpy), *DROPPED} if module is ops else set())


@pytest.mark.parametrize(
    "module", [dispatch, dispatch.autograd, functionalize, fusers, ops], ids=lambda m: m.__name__
)
def test_no_public_name_is_missing(module):
    assert {f"{module.__name__}.{name}" for name in own_names(module)} - LISTED == set()


def test_no_attribute_of_a_tensor_is_missing():
    def is_in_place_form(name):
        return name.endswith("_") and isinstance(getattr(ops, name[:-1], None), ops.ufunc)

    added = set(dir(ops.Tensor)) - set(dir(numpy.ndarray))
    public = {name for name in added if not (name.startswith("_") or is_in_place_form(name))}
    assert {f"Tensor.{name}" for name in public} - LISTED == set()


def test_the_settings_are_those_that_are_read():
    sources = "".join(path.read_text("utf-8") for path in (ROOT / "fusers").rglob("*.py"))
    read = set(re.findall(r'"(KEYFUSE_\w+)"', sources))
    assert set(re.findall(r"KEYFUSE_\w+", TEXT)) == read


def resolve(name):
    return pkgutil.resolve_name(re.sub(r"^Tensor\.", "ops:Tensor.", name))


def test_every_entry_exists_with_the_parameters_and_defaults_shown():
    for name, parameters in ENTRIES:
        found = resolve(name)
        if not (parameters and inspect.isfunction(found)):
            continue
        real = inspect.signature(found).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in real.values())
        for parameter in filter(None, parameters[1:-1].split(", ")):
            word, _, default = parameter.lstrip("*").partition("=")
            assert word in real or takes_any, name
            if default and word in real:
                assert ast.literal_eval(default) == real[word].default, name
