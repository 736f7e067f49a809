"""Checks a call against the installed CuPy's signature, without making the call."""

import functools
import inspect
import re

import cupy

# Each name in CuPy that the stand-in has been asked for.
used = set()


def real(path):
    used.add(path)
    return functools.reduce(getattr, path.split("."), cupy)


def _from_docstring(text):
    """Cython puts a line such as `alloc(size_t size, stream=None) -> Pointer` first."""
    found = re.match(r"\s*[\w.]+\((.*)\)( -> .*)?$", (text or "").strip().partition("\n")[0])
    if found is None:
        return None
    parameters = []
    for each in filter(None, re.sub(r"\([^()]*\)", "None", found[1].replace("\\", "")).split(",")):
        declared, has_default, _ = each.partition("=")
        parameters.append(declared.partition(":")[0].split()[-1] + "=None" * bool(has_default))
    return inspect.signature(eval(f"lambda {', '.join(parameters)}: None"))


@functools.cache
def signature_of(path):
    target = real(path)
    try:
        signature = inspect.signature(target)
        kinds = [each.kind for each in signature.parameters.values()]
        if inspect.Parameter.VAR_POSITIONAL not in kinds:
            return signature
    except (TypeError, ValueError):
        signature = None
    return _from_docstring(target.__doc__) or signature or inspect.signature(target.__call__)


def check(path, args, options):
    try:
        signature_of(path).bind(*args, **options)
    except TypeError as error:
        raise AssertionError(f"cupy.{path}{signature_of(path)}: {error}") from None


def like(path):
    """Decorates a function, method or constructor of the stand-in, whose calls it then checks."""

    def decorate(function):
        @functools.wraps(function)
        def checked(*args, **options):
            check(path, args[function.__name__ == "__init__" :], options)
            return function(*args, **options)

        return checked

    return decorate
