"""`%load_ext ops`: redirects the cells that follow, and the modules in the notebook's folder."""

from __future__ import annotations

import ast
import os
import warnings
from typing import Any

import numpy

from ops._redirect import finder, runtime
from ops._redirect.rewriting import RUNTIME, Rewriter


class _Cells(Rewriter):
    def __init__(self, shell: Any) -> None:
        super().__init__(jit=False, knows_gradients=True)
        self._shell = shell

    def visit_Module(self, node: ast.Module) -> ast.AST:
        # An import in the cell itself would be timed by %timeit. %reset may have removed the name.
        self._shell.user_global_ns[RUNTIME] = runtime
        return self.generic_visit(node)


def load_ipython_extension(shell: Any) -> None:
    shell.ast_transformers.append(_Cells(shell))
    finder.installed().program = finder.Program(os.getcwd())
    for name in [name for name, each in shell.user_ns.items() if each is numpy]:
        message = f"{name} was imported before %load_ext ops, and is still NumPy; import it again"
        warnings.warn(message, stacklevel=2)


def unload_ipython_extension(shell: Any) -> None:
    """Names and modules that have been imported stay as they are."""
    shell.ast_transformers[:] = [x for x in shell.ast_transformers if not isinstance(x, _Cells)]
    finder.installed().program = None
