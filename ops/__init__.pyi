# For users' type checkers: NumPy's own stubs, so that whatever is clean with NumPy is clean here.

# mypy: ignore-errors
# ruff: noqa: F403, I001

# Where two stars bring one name, mypy keeps the first and pyright the last.
from ops._typed import *
from numpy import *
from ops._typed import *

from numpy import __version__ as __version__
from numpy import matlib as matlib
from numpy import matrixlib as matrixlib
from numpy import version as version

from dispatch.autograd import LostGradientError as LostGradientError
from dispatch.autograd import checkpoint as checkpoint
from dispatch.autograd import enable_grad as enable_grad
from dispatch.autograd import grad as grad
from dispatch.autograd import gradcheck as gradcheck
from dispatch.autograd import is_grad_enabled as is_grad_enabled
from dispatch.autograd import no_grad as no_grad
from dispatch.levels import BatchError as BatchError
from dispatch.transforms import custom_jvp as custom_jvp
from dispatch.transforms import custom_vjp as custom_vjp
from dispatch.transforms import hessian as hessian
from dispatch.transforms import jacfwd as jacfwd
from dispatch.transforms import jacobian as jacobian
from dispatch.transforms import jacrev as jacrev
from dispatch.transforms import jvp as jvp
from dispatch.transforms import stop_gradient as stop_gradient
from dispatch.transforms import vjp as vjp
from dispatch.transforms import vmap as vmap
from ops import scipy as scipy
from ops import special as special
from ops import tree as tree
from ops._guards.faults import NaNError as NaNError
from ops._guards.nans import detect_nan as detect_nan
from ops._guards.placing import default_device as default_device
from ops._onnx.front import register_onnx as register_onnx
from ops._onnx.front import to_onnx as to_onnx
from ops._redirect.finder import redirect as redirect
