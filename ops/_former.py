"""The modules of the first release that its pickles name, and where their names are now."""

from dispatch.tools.paths import FormerModules

_MODULES = (
    "_calculus", "_contractions", "_convert", "_creation", "_diagonals", "_einsum", "_exchange",
    "_grids", "_indexing", "_inspection", "_joining", "_numerics", "_ordering", "_products",
    "_rearranging", "_reductions", "_selection", "_statistics", "_views",
)  # fmt: skip
_MOVED = {
    "_attributes._byteswap": "Tensor.byteswap",
    "_attributes._resize": "Tensor.resize",
    "_attributes._setflags": "Tensor.setflags",
    "_attributes._sort": "Tensor.sort",
    "_convert.to_device": "Tensor.to_device",
    "_gradients.detach": "Tensor.detach",
    "_gradients.register_hook": "Tensor.register_hook",
    "_gradients.requires_grad_": "Tensor.requires_grad_",
    "_gradients.retain_grad": "Tensor.retain_grad",
    "_grids._Grid": "mgrid.__class__",
    "_grids._Joiner": "r_.__class__",
    "_inspection.__array_namespace_info__": "__array_namespace_info__",
    "_methods._assign": "Tensor.copy_",
    "_methods._copy": "Tensor.copy",
    "_methods._fill": "Tensor.fill",
    "_methods._flatten": "Tensor.flatten",
    "_methods._ravel": "Tensor.ravel",
    "_methods._reshape": "Tensor.reshape",
    "_methods._transpose": "Tensor.transpose",
    "_methods._view": "Tensor.view",
    "_views.as_strided": "lib.stride_tricks.as_strided",
    "_views.sliding_window_view": "lib.stride_tricks.sliding_window_view",
}

FormerModules("ops", _MODULES, _MOVED).install()
