"""Writes docs/functions.md, by watching the calls in calls.txt.

python -m tests.support.function_table > docs/functions.md
"""

import ast
import collections
import contextlib
import importlib
import inspect
import textwrap
from operator import attrgetter
from unittest import mock

import numpy

import dispatch
import ops
from ops._core.door import Door
from ops._interop import fallback
from ops._interop.special_derivatives import DERIVATIVES
from ops._numpy import inspection, pathwise, series  # noqa: F401
from ops._scipy.border import form_of
from tests.support import calls
from tests.support.samples import leaves

INTRODUCTION = """\
# Which functions fuse, differentiate or fall back

This page is generated from real calls by `python -m tests.support.function_table`. Methods act as
the functions of the same name. [numpy.md](numpy.md) lists the differences from NumPy.

| Word | Meaning |
|---|---|
| fused | Made only of work that can join a loop with its neighbours. |
| view | Shares the memory of its argument, or copies in a loop where NumPy copies. |
| an operator's name | That operator runs at once in the back end; any work around it is fused. |
| at once | Made by NumPy from numbers alone. |
| fallback | Runs in NumPy. |
| gradient: none | There is no floating input, or no floating result. |

Where a function has several of these words, its arguments decide between them.
"""
FALLBACKS = "## Functions that fall back"
SCIPY = """
## SciPy

These names in `ops.scipy` differentiate and batch, within the [limits](scipy.md#limits). Of them,
the ufuncs of `special` also fuse, as do its other ufuncs. A distribution stands for its `pdf` or
`pmf`, `cdf` and `sf`, and their logarithms. Every other name runs in SciPy, and raises rather than
lose a gradient.

| Module | Differentiate |
|---|---|"""
SCIPY_MODULES = (
    "fft", "fftpack", "integrate", "interpolate", "linalg", "ndimage", "optimize", "signal",
    "sparse", "sparse.linalg", "spatial", "spatial.distance", "special", "stats",
)  # fmt: skip
SERIES = numpy.polynomial.polynomial
MODULES = {"": ops, "linalg.": ops.linalg, "fft.": ops.fft}
# These compute nothing.
LEFT_OUT = {*inspection.__all__, "empty", "empty_like", "from_dlpack", "frombuffer"}


def behind_its_door(found):
    """What all of a function's names have in common."""
    return found.function if isinstance(found, Door) and not isinstance(found, ops.ufunc) else found


def functions():
    """Each public function, with all its names."""
    names = collections.defaultdict(list)
    for prefix, module in MODULES.items():
        for name in sorted(set(module.__all__) - LEFT_OUT):
            found = getattr(module, name)
            if isinstance(found, Door | dispatch.Operator):
                names[behind_its_door(found)].append(prefix + name)
    return names


def sample_calls():
    """For each function, the calls of it that need nothing from the rest of their line."""
    found = collections.defaultdict(list)
    for case in [*calls.CASES, "np.glu(a[:, :2]), np.softmax(a), np.log_softmax(a)"]:
        for node in ast.walk(ast.parse(case)):
            if isinstance(node, ast.Call) and (name := ast.unparse(node.func)).startswith("np."):
                with contextlib.suppress(NameError):
                    gather = ast.Call(ast.Name("gather"), node.args, node.keywords)
                    arguments(ast.unparse(gather))
                    found[behind_its_door(eval(name, {"np": ops}))].append(ast.unparse(gather))
    return found


def arguments(source, requires_grad=False):
    given = {
        name: ops.array(array, requires_grad=requires_grad and array.dtype.kind in "fc").copy()
        for name, array in calls.arrays(4).items()
    }
    return eval(source, {"np": ops, "gather": lambda *args, **options: (args, options), **given})


def tensors_in(item):
    return [each for each in leaves(item) if isinstance(each, ops.Tensor)]


def how_it_runs(function, source):
    args, options = arguments(source)
    bases = [x if x.base is None else x.base for x in tensors_in(args)]
    with (
        mock.patch.object(fallback, "Crossing", wraps=fallback.Crossing) as crossing,
        dispatch.record(below=dispatch.DispatchKey.Functionalize) as seen,
    ):
        results = tensors_in(function(*args, **options))
    if crossing.called:
        return {"fallback"}
    if any(x is base or x.base is base for x in results for base in bases):
        return {"view"}
    # A counter, such as the numbers of a mask's rows, does not cut a loop.
    at_once = {call.op.schema.name for call in seen if not call.op.is_fusable}
    if len(seen) > 1:
        at_once -= {"arange"}
    return {f"`{name}`" for name in at_once} or {"fused"} if seen else set()


def differentiates(function, source):
    args, options = arguments(source, requires_grad=True)
    try:
        results = function(*args, **options)
    except TypeError as error:
        assert "lose the gradient" in str(error)
        return False
    tracked = [x for x in tensors_in(args[:1] if results is None else results) if x.requires_grad]
    for x in tracked:
        x.real.sum().backward(retain_graph=True)
    return bool(tracked)


def listed(names):
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(names)) + ".", 100)


def names_with_forms():
    """By module, the names in `ops.scipy` that have a form, or a ufunc's derivative."""
    found = {}
    for name in SCIPY_MODULES:
        ours, theirs = (importlib.import_module(f"{top}.{name}") for top in ("ops.scipy", "scipy"))
        found[name] = [
            each
            for each in theirs.__all__
            if callable(getattr(ours, each)) and _has_form(getattr(theirs, each))
        ]
    return found


def _has_formula(item):
    return callable(item) and item in fallback.FORMULAS


def _has_form(item):
    if isinstance(item, numpy.ufunc):
        return item.__name__ in DERIVATIVES
    ours = form_of(item)[0]
    return ours not in (None, item)


def scipy_section():
    lines = [SCIPY]
    for module, names in names_with_forms().items():
        lines.append(f"| `{module}` | {', '.join(f'`{name}`' for name in sorted(names))} |")
    return lines


def page():
    rows, smooth, discrete, fallbacks, samples = [], [], [], [], sample_calls()
    for function, names in functions().items():
        if isinstance(function, ops.ufunc):
            (smooth if function.op.derivative else discrete).extend(names)
        elif inspect.isfunction(function) and function.__code__.co_name == "call":
            fallbacks += names
        else:
            assert samples[function], f"calls.txt has no call of {names}"
            runs = set().union(*[how_it_runs(function, each) for each in samples[function]])
            has_gradient = any(differentiates(function, each) for each in samples[function])
            cells = [", ".join(f"`{name}`" for name in names), ", ".join(sorted(runs)) or "at once"]
            rows.append(f"| {' | '.join(cells)} | {'yes' if has_gradient else 'none'} |")
    with_formula = {x for x in fallbacks if attrgetter(x)(numpy) in fallback.FORMULAS} | {
        "vectorize"
    }
    return "\n".join(
        [
            INTRODUCTION,
            "## Ufuncs\n\nAll of these fuse. These differentiate:\n",
            listed(smooth),
            "\nThese have integer or boolean results:\n",
            listed(discrete),
            "\n## Other functions\n\n| Function | Runs as | Gradient |\n|---|---|---|",
            *rows,
            f"\n{FALLBACKS}\n",
            "These run in NumPy, and raise rather than lose a gradient:\n",
            listed(set(fallbacks) - with_formula),
            "\nThese run in NumPy unless there is a gradient, which they keep:\n",
            listed(with_formula),
            "\nSo do these of `polynomial.polynomial`, their like in the five other families, and"
            "\nthe calls, `fit`, `deriv` and `integ` of its classes:\n",
            listed(name for name in SERIES.__all__ if _has_formula(getattr(SERIES, name))),
            "\nThese draws of `random` differentiate in their location and scale:\n",
            listed(pathwise.METHODS),
            *scipy_section(),
        ]
    )


if __name__ == "__main__":
    print(page())
