"""`ops.redirect`: what imports mean in a redirected package, and nowhere else."""

import importlib
import importlib.resources
import math
import pickle
import shutil
import subprocess
import sys
import zipfile

import numpy
import pytest
import scipy.linalg
import scipy.ndimage

import fusers
import ops

SPELLINGS = [
    ("import numpy", "numpy.ones"),
    ("import os, numpy as np, sys", "np.ones"),
    ("import numpy.linalg", "numpy.ones"),
    ("import numpy.fft as f", "f.fftfreq"),
    ("import numpy.random", "numpy.random.rand"),
    ("from numpy import ones as make, zeros", "make"),
    ("from numpy import *", "ones"),
    ("from numpy import random", "random.rand"),
    ("from numpy.random import *", "rand"),
    ("from numpy.lib.scimath import sqrt", "lambda n: sqrt([-1] * n)"),
    ("from numpy._core.multiarray import zeros", "zeros"),
    ("try:\n    import cupy as xp\nexcept ImportError:\n    import numpy as xp", "xp.ones"),
    ("def f(n):\n    import numpy as np\n    return np.ones(n)", "f"),
    ("def f():\n    global np\n    import numpy as np\nf()", "np.ones"),
    ("class C:\n    from numpy import ones", "C.ones"),
    ("import importlib", "importlib.import_module('num' + 'py').ones"),
    ("from importlib import import_module", "import_module('.random', 'numpy').rand"),
    ("", "__import__('numpy').ones"),
    ("exec('import numpy as np')", "np.ones"),
    ("from pylab import *", "ones"),
    ("import scipy.linalg", "scipy.linalg.hilbert"),
    ("import scipy as sp", "sp.linalg.hilbert"),
    ("from scipy import linalg", "linalg.hilbert"),
    ("from scipy.signal.windows import hann", "hann"),
    ('"""Text."""\nfrom __future__ import annotations\nimport numpy', "numpy.ones"),
]


@pytest.mark.parametrize(("imports", "function"), SPELLINGS)
def test_every_spelling_of_an_import_gives_tensors(load, imports, function):
    source = f"{imports}\nmade = ({function})(3)"
    ours, theirs = load(source), load(source, plain=True)
    assert type(ours.made) is ops.Tensor and type(theirs.made) is numpy.ndarray
    assert ours.made.shape == theirs.made.shape and ours.__doc__ == theirs.__doc__
    assert set(vars(ours)) - set(vars(theirs)) == {"__keyfuse__"}


def test_a_star_import_hides_only_what_numpy_would(load):
    assert load("grad = softmax = 5\nfrom numpy import *").grad == 5


def test_what_has_no_counterpart_is_numpys(load):
    module = load("""
        import numpy as np, numpy.ma as ma
        from numpy.exceptions import AxisError
        from numpy._core import multiarray
        missing, inner = np._NoValue, np._core.multiarray
    """)
    assert module.ma is numpy.ma and module.AxisError is numpy.exceptions.AxisError
    assert module.missing is numpy._NoValue and module.inner is module.multiarray


@pytest.mark.parametrize("line", ["from numpy import grad", "import numpy.nothing", "import mat"])
def test_a_bad_import_fails_as_it_would_have(load, line):
    with pytest.raises(ImportError) as theirs:
        load(line, plain=True)
    with pytest.raises(ImportError) as ours:
        load(line)
    assert str(ours.value) == str(theirs.value)


def package(folder, name):
    for path in ("__init__.py", "inner/__init__.py", "inner/deep.py", "other.py"):
        (folder / name / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / name / path).write_text(f"import numpy as np, {name}_beside as beside\n")
    (folder / f"{name}_beside.py").write_text("import numpy as np\n")


def test_a_package_is_redirected_whole_but_not_what_it_imports(tmp_path, monkeypatch):
    package(tmp_path, "whole")
    monkeypatch.syspath_prepend(tmp_path)
    ops.redirect("whole")
    deep = importlib.import_module("whole.inner.deep")
    assert deep.np is ops and deep.beside.np is numpy and sys.modules["numpy"] is numpy
    assert "beside" in importlib.resources.files("whole").joinpath("other.py").read_text()
    ops.redirect("whole")
    with pytest.raises(RuntimeError, match="already imported with jit=False"):
        ops.redirect("whole", jit=True)


def test_a_subpackage_can_be_redirected_alone(tmp_path, monkeypatch):
    package(tmp_path, "part")
    monkeypatch.syspath_prepend(tmp_path)
    assert importlib.import_module("part.other").np is numpy
    ops.redirect("part.inner")
    assert importlib.import_module("part.inner.deep").np is ops


def test_a_zipped_package_is_redirected(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("zipped/__init__.py", "")
        archive.writestr("zipped/inner.py", "import numpy as np")
    monkeypatch.syspath_prepend(tmp_path / "all.zip")
    ops.redirect("zipped")
    assert importlib.import_module("zipped.inner").np is ops


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("pytest", RuntimeError, "already imported.*--redirect pytest"),
        ("no_such_package", ModuleNotFoundError, "no_such_package"),
        ("scikit-learn", ValueError, "imported by"),
        ("", ValueError, "imported by"),
        ("numpy.ma", ValueError, "must stay"),
        ("statistics", ValueError, "must stay"),
        (math, TypeError, "name"),
    ],
)
def test_what_cannot_be_redirected_is_refused(name, error, words):
    with pytest.raises(error, match=words):
        ops.redirect(name)


def test_math_on_plain_numbers_is_math(load):
    ours = load("import math, cmath\nfrom math import *")
    assert ours.math.__all__ == [name for name in vars(math) if name[0] != "_"]
    for name, args in [("exp", [0.3]), ("log", [10**400, 7]), ("fsum", [iter([1e99, 1, -1e99])])]:
        expected = 1.0 if name == "fsum" else getattr(math, name)(*args)
        assert repr(getattr(ours, name)(*args)) == repr(expected)
    assert type(ours.sqrt(ops.arange(5).sum())) is float and ours.floor is math.floor
    assert pickle.loads(pickle.dumps(ours.exp)) is ours.exp
    with pytest.raises(ValueError):
        ours.sqrt(-1)
    with pytest.raises(ValueError):
        ops.grad(ours.sqrt)(-1.0)
    with pytest.raises(TypeError):
        ours.exp(ops.ones(3, requires_grad=True))


ONE = "acos asin asinh atan atanh cos cosh exp log log10 sin sinh sqrt tan tanh"
REAL = "cbrt degrees erf erfc exp2 expm1 fabs gamma lgamma log1p log2 radians"
TWO = "atan2 copysign fmod hypot log pow remainder"
FORMULAS = [
    *[f"math.{name}(x)" for name in f"{ONE} {REAL}".split()],
    *[f"math.{name}(2.1, x) + math.{name}(x, 3)" for name in TWO.split()],
    *[f"(cmath.{name}(x + 0.5j) * (1 + 2j)).real" for name in f"{ONE} phase".split()],
    "math.acosh(1 + x) + math.hypot(x, 1, 2 * x) + math.ldexp(x, 3) + math.modf(5 * x)[0]",
    "math.fsum(x**n for n in range(4)) + math.prod([x, x]) + math.dist((x, 1), (2, x * x))",
    "math.fsum([1e99, x * x, -1e99])",
    "cmath.rect(x, 2 * x).imag + sum(cmath.polar(x + 1j)) + math.floor(x) + math.isnan(x)",
    "float(x) ** 2 + abs(complex(x, 2 * x)) + complex(x).real",
    "np.float64(x) * np.double([x, 2 * x]).sum() + np.complex128(x).real",
    "real(x) * alias(x) * np.ones(1).dtype.type(x)",
    "np.array([x * x]).item() + np.array([[1, x]]).item(0, 1) + np.array([1, x]).item(-1)",
    "sum(np.array([[x, x * x]]).tolist()[0])",
    "x * x if isinstance(x, float) and isinstance(x, numbers.Real) and np.isscalar(x) else x",
    "x if isinstance(x, np.ndarray | abc.Iterable) or hasattr(x, '__len__') else x * x",
    "x * x if type(x) == float and type(np.sin(x)) is np.float64 else x",
    "x * x if type(x * np.ones(2)) is np.ndarray and np.ones(2).__class__ in {np.ndarray} else x",
    "np.emath.sqrt(-x).imag + np.emath.arcsin(x + 1).imag + np.emath.logn(3, x)",
]
IMPORTS = """
import cmath, math, numbers, numpy as np
from collections import abc
from numpy import float64 as real
alias = np.float64
"""


@pytest.mark.parametrize("formula", FORMULAS)
def test_code_written_for_numbers_differentiates(load, formula):
    source = f"{IMPORTS}f = lambda x: {formula}"
    ours, plain = load(source).f, load(source, plain=True).f
    expected = plain(0.37), (plain(0.37 + 1e-6) - plain(0.37 - 1e-6)) / 2e-6
    assert ours(0.37) == pytest.approx(expected[0], rel=1e-13)
    assert ops.value_and_grad(lambda x: ours(x[()]))(0.37) == pytest.approx(expected, rel=1e-7)
    leaf = ops.array([0.37], requires_grad=True)
    ours(leaf[0]).backward()
    assert leaf.grad.item() == pytest.approx(expected[1], rel=1e-7)


def test_code_that_knows_keyfuse_means_its_conversions(load):
    module = load("import ops\ndef log(x): return float(x), x.item(), x.tolist()")
    assert list(map(type, module.log(ops.array(2.0, requires_grad=True)))) == [float] * 3


def test_names_that_only_look_like_builtins_are_left_alone(load):
    module = load("""
        class Box:
            __hash__ = None
            def __call__(self, x): return "mine"
            item = view = type = import_module = __call__
        float = isinstance = box = Box()
        ndarray = 5
        found = {float(1), isinstance(2), box.item(3), box.view(ndarray), box.type(4)}
        found.add(box.import_module(5))
    """)
    assert module.found == {"mine"}


def test_a_scalar_type_casts_an_array_to_a_tensor(load):
    module = load("""
        import numpy as np
        x = np.arange(3)
        made = np.float32(x), np.uint8([1, 2]), np.float64("1.5"), np.int32(x[1]), np.float64()
        is_same = x.dtype.type is np.int64
    """)
    assert [type(each) for each in module.made[:2]] == [ops.Tensor] * 2 and module.is_same
    assert [each.dtype.char for each in module.made] == list("fBdid")


SUBCLASS = """
import abc, pickle, numpy as np
from numpy import ndarray as Base

class Units(np.ndarray, abc.ABC):
    def __new__(cls, values, unit):
        made = np.asarray(values).view(cls)
        made.unit = unit
        return made

    def __array_finalize__(self, source):
        self.unit = getattr(source, "unit", None)

    def __getitem__(self, key):
        return np.ndarray.__getitem__(self, key)

    def __array_ufunc__(self, ufunc, method, *inputs, **options):
        result = super().__array_ufunc__(ufunc, method, *map(np.asarray, inputs), **options)
        return Units(result, self.unit)

class Blank(Base):
    def __new__(cls):
        return np.ndarray.__new__(cls, (2,), int, np.arange(2))

x = Units(np.arange(3.0), "m")
made = [x[1:], np.ones(3) + x, np.sin(x), x.view(np.ndarray), x.view(type=np.ndarray), Blank()]
seen = [(type(y).__name__, y.tolist(), getattr(y, "unit", 0), isinstance(y, Base)) for y in made]
"""


def test_a_subclass_of_ndarray_derives_from_numpys(load):
    ours = load(SUBCLASS)
    assert ours.Units.__base__ is ours.Blank.__base__ is numpy.ndarray
    assert ours.seen == load(SUBCLASS, plain=True).seen


def test_a_function_binds_as_a_method_only_if_numpys_would(load):
    module = load("""
        import numpy as np
        class Backend:
            zeros, array, exp, rand, dot = np.zeros, np.array, np.exp, np.random.rand, np.dot
        backend = Backend()
        shapes = [backend.zeros(2).shape, backend.array([1, 2]).shape, backend.rand(2).shape]
    """)
    assert module.shapes == [(2,)] * 3


@pytest.mark.parametrize(
    "formula", [each for each in FORMULAS if "fsum" not in each and "floor" not in each]
)
def test_code_written_for_numbers_takes_a_batch(load, formula):
    source, x = f"{IMPORTS}f = lambda x: {formula}", numpy.array([0.37, 0.38])
    expected = [load(source, plain=True).f(each) for each in x.tolist()]
    assert ops.vmap(load(source).f)(x).tolist() == pytest.approx(expected, rel=1e-13)


HOLDER = """
import numpy as np

class Holder:
    def __init__(self, values):
        self.values, self.scale = values, 2.0

    def __array__(self, dtype=None, copy=None):
        return np.asarray(self.values * self.scale, dtype)

def total(values):
    holder = Holder(values)
    return np.sum(np.asarray(holder) * np.exp(holder))
"""


def test_a_class_gives_numpy_an_array_and_keyfuse_a_gradient(load):
    module, x = load(HOLDER), numpy.array([0.5, 1.0])
    holder = module.Holder(ops.array(x))
    assert numpy.asarray(holder).tolist() == [1, 2]
    assert ops.array([holder, holder]).tolist() == [[1, 2]] * 2
    assert ops.asarray(holder, "f4").dtype == "f4"
    ops.testing.assert_allclose(holder, [1, 2])
    numpy.testing.assert_allclose(ops.grad(module.total)(x), (2 + 4 * x) * numpy.exp(2 * x))
    with pytest.raises(ops.LostGradientError):
        ops.grad(lambda x: numpy.asarray(module.Holder(x)).sum())(x)


def test_jit_sees_what_a_class_reads_to_give_its_array(load):
    holder = load(HOLDER).Holder(ops.ones(2))
    shifted = fusers.jit(lambda x: x + ops.asarray(holder))
    for holder.scale in (2.0, 2.0, 2.0, 5.0):
        assert shifted(ops.ones(2)).tolist() == [1 + holder.scale] * 2


def test_two_types_compare_as_numpys_would(load):
    source = """
        import numpy as np
        items = np.ones(2), np.ones(2, ">f8"), np.ones(2).sum(), np.float64(1), 1.0, [1]
        same = [[type(a) is type(b) for a in items] + [type(b) == type(1.0)] for b in items]
        def squared(x):
            return x * x if type(x) == type(1.0) else 0 * x
    """
    module = load(source)
    assert module.same == load(source, plain=True).same
    assert ops.grad(module.squared)(3.0) == 6


def test_a_packages_compiled_functions_get_arrays(tmp_path):
    # Two of SciPy's extensions, copied, stand for a package's own.
    (tmp_path / "mixed").mkdir()
    shutil.copy(scipy.ndimage._ni_label.__file__, tmp_path / "mixed")
    shutil.copy(scipy.linalg._fblas.__file__, tmp_path / "mixed")
    (tmp_path / "main.py").write_text("""
import pickle, numpy as np, scipy.linalg, fusers
from mixed import _fblas
from mixed._ni_label import _label

labels = np.zeros(4, np.intp)
assert _label(np.array([1, 0, 1, 1]), np.ones(3, bool), output=labels) == 2
assert labels.tolist() == [1, 0, 2, 2] and pickle.loads(pickle.dumps(_label)) is _label

x = np.ones(2)
assert _fblas.dtrsv(2 * np.eye(2), x).tolist() == [0.5, 0.5] and x.tolist() == [1, 1]

doubled = fusers.jit(lambda x: x + _fblas.dasum([1.0, 2.0]))
assert [doubled(x).tolist() for _ in range(3)] == [[4, 4]] * 3 and not doubled.hits
""")
    subprocess.run([sys.executable, "-m", "ops", tmp_path / "main.py"], check=True)


@pytest.mark.parametrize("jit", [False, True])
def test_a_scalar_type_in_a_variable_keeps_the_gradient(load, jit):
    source = """
        import numpy as np
        DTYPE_FLOAT = np.dtype("d").type
        def total(x, dtype=np.float64):
            found = 0
            for i in range(5000):
                found += dtype(x[i % 2]) * DTYPE_FLOAT(x[0])
            return found / 2500
    """
    assert ops.allclose(ops.grad(load(source, jit=jit).total)(ops.array([1.0, 3.0])), [5, 1])


def test_scipys_classes_serve_where_only_a_class_will(load):
    source = """
        import scipy.sparse
        from scipy.optimize import Bounds

        class Wide(Bounds):
            def __new__(cls):
                return super(Bounds, cls).__new__(cls)

        matrix = scipy.sparse.csr_array([[1.0]])
        found = [
            type(matrix) is scipy.sparse.csr_array, matrix.__class__ is not scipy.sparse.csr_array,
            type(matrix) is scipy.sparse.csc_array, type(Bounds()) is Bounds,
            type(Wide()) is Bounds,
        ]
    """
    assert load(source).found == load(source, plain=True).found


def test_a_mapped_conversion_keeps_the_gradient(load):
    module = load("def product(x):\n    a, b = map(float, x)\n    return a * b")
    assert ops.grad(module.product)(ops.array([2.0, 3.0])).tolist() == [3, 2]
    assert type(module.product(ops.ones(2))) is float
